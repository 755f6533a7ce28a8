"""Opens paths and URLs alike. Downloads are cached, and an interrupted download resumes."""

import contextlib
import email.message
import hashlib
import io
import os
import re
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dnnlib._messages import inform
from dnnlib.errors import InputError
from dnnlib.files import exclusive, make_cache_dir_path, named_errors

if TYPE_CHECKING:
    import requests

_TIMEOUT_SEC = 60
_MAX_NAME = 128  # File systems allow 255 bytes, and a name may be a whole URL.


def is_url(obj: object, allow_file_urls: bool = False) -> bool:
    """Whether `obj` is a string with a scheme and a host name that contains a dot."""
    if not isinstance(obj, str) or "://" not in obj:
        return False
    try:
        parts = urllib.parse.urlsplit(obj)
    except ValueError:
        return False
    return allow_file_urls if parts.scheme == "file" else bool(parts.scheme) and "." in parts.netloc


def local_path(source: str | os.PathLike[str]) -> Path | None:
    """Return the local file that `source` names, or `None` if it has to be downloaded."""
    source = os.fspath(source)
    if source.startswith("file://"):
        return Path(urllib.request.url2pathname(urllib.parse.urlsplit(source).path))
    return None if re.match(r"[a-z]+://", source) else Path(os.path.expanduser(source))  # noqa: PTH111


def open_url(
    url: str | os.PathLike[str],
    cache_dir: str | None = None,
    num_attempts: int = 10,
    verbose: bool = True,
    return_filename: bool = False,
    cache: bool = True,
) -> Any:
    """Open a path or a URL for binary reading.

    Args:
        url: A path, a `file://` URL, or a URL to download.
        cache_dir: The folder for downloads. The default is `downloads` in the cache.
        num_attempts: How many attempts in a row may fail before `InputError` is raised.
        verbose: Whether to announce the download and show a progress bar.
        return_filename: Return the path of the local copy instead of a file object.
        cache: Whether to keep the download for later calls.
    """
    if return_filename and not cache:
        raise ValueError("return_filename=True needs cache=True: without the cache there is no file")
    path = local_path(url)
    if path is None and not cache:
        with tempfile.TemporaryDirectory() as folder:
            return io.BytesIO(_fetch(os.fspath(url), Path(folder), num_attempts, verbose).read_bytes())
    path = path or _fetch(os.fspath(url), _folder(cache_dir), num_attempts, verbose)
    return str(path) if return_filename else path.open("rb")


def find_local(source: str | os.PathLike[str], cache_dir: str | None = None) -> Path | None:
    """Return the path that `source` names or its finished download, or `None` if it is not downloaded yet."""
    return local_path(source) or min(_folder(cache_dir).glob(_cache_prefix(os.fspath(source)) + "*"), default=None)


@contextlib.contextmanager
def naming_the_download(source: str) -> Iterator[None]:
    """If the block raises `InputError` about a downloaded file, add the cached copy's path to it."""
    try:
        yield
    except InputError as error:
        if local_path(source) is None and (kept := find_local(source)):
            raise InputError(f"{error} The download is kept as {kept}; delete that to download it again.") from error
        raise


def _folder(cache_dir: str | None) -> Path:
    return Path(cache_dir or make_cache_dir_path("downloads"))


def _cache_prefix(url: str) -> str:
    return hashlib.md5(url.encode(), usedforsecurity=False).hexdigest() + "_"


def _fetch(url: str, folder: Path, attempts: int, verbose: bool) -> Path:
    """Download into `.incomplete`, where a later attempt or process can resume, and move the finished file out."""
    if found := find_local(url, str(folder)):
        return found
    partial = folder / ".incomplete" / _cache_prefix(url)
    with exclusive(partial.with_suffix(".lock"), f"Waiting for another process to download {url}"):
        if found := find_local(url, str(folder)):
            return found
        try:
            return partial.replace(folder / (partial.name + _download(url, partial, attempts, verbose)))
        finally:
            if not _resumable_version(partial):
                partial.unlink(missing_ok=True)
                _version_file(partial).unlink(missing_ok=True)


def _download(url: str, partial: Path, attempts: int, verbose: bool) -> str:
    """Finish downloading into `partial`, and return the file's name. Any progress resets the count of failures."""
    import requests  # The import takes 0.1 s, and most runs download nothing.

    reason, failures, furthest = "num_attempts is 0", 0, _size(partial)
    while failures < attempts:
        time.sleep(min(0.25 * failures, 2))
        try:
            with requests.get(url, headers=_headers(partial), stream=True, timeout=_TIMEOUT_SEC) as response:
                _receive(response, partial, verbose)
                return _file_name(response, url)
        except (requests.RequestException, EOFError) as error:
            reason = str(error)
            refused = isinstance(error, requests.HTTPError) and response.status_code in (400, 401, 403, 404, 410)
            if refused or isinstance(error, ValueError):  # A `ValueError` means that the address is malformed.
                break
        failures, furthest = (0, _size(partial)) if _size(partial) > furthest else (failures + 1, furthest)
    raise InputError(f"Cannot download {url}: {reason}. Check the address, or fetch the file and pass its path.")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _version_file(partial: Path) -> Path:
    """This file holds the server's ETag or date for `partial`, so that two versions are never spliced."""
    return partial.with_suffix(".version")


def _resumable_version(partial: Path) -> str:
    """Return the version of the bytes in `partial`, or an empty string if they cannot be resumed."""
    return _version_file(partial).read_text() if _size(partial) and _version_file(partial).exists() else ""


def _headers(partial: Path) -> dict[str, str]:
    version = _resumable_version(partial)
    resume = {"Range": f"bytes={_size(partial)}-", "If-Range": version} if version else {}
    return {"Accept-Encoding": "identity", **resume}


def _version(response: "requests.Response") -> str:
    tag = response.headers.get("ETag", "")
    version = tag if tag.startswith('"') else response.headers.get("Last-Modified", "")
    return "" if response.headers.get("Content-Encoding", "identity") != "identity" else version


def _receive(response: "requests.Response", partial: Path, verbose: bool) -> None:
    from tqdm import tqdm

    start, total = 0, int(response.headers.get("Content-Length", 0)) or None
    if response.status_code in (206, 416):
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        same = _version(response) in ("", response.request.headers.get("If-Range"))
        if not (span and same and int(span[1]) == _size(partial)):
            partial.unlink(missing_ok=True)
            raise EOFError("the server cannot resume the interrupted download")
        start, total = int(span[1]), int(span[2])
    response.raise_for_status()
    if response.headers.get("Content-Type", "").startswith("text/html"):
        # If a sign-in or confirmation page were cached, it would be mistaken for the file from then on.
        raise InputError(f"{response.url} is a web page, not a file. Download the file in a browser and pass its path.")
    if verbose:
        inform(f"{'Resuming' if start else 'Downloading'} {response.url}")
    bar = tqdm(total=total, initial=start, unit="B", unit_scale=True, leave=False, disable=None if verbose else True)
    with bar, named_errors(partial), partial.open("ab" if start else "wb") as file:
        if not start:
            _version_file(partial).write_text(_version(response))
        for chunk in response.iter_content(1 << 16):
            bar.update(file.write(chunk))
    if response.status_code == 206 and _size(partial) != total:  # A server may send less of a range than was asked for.
        raise EOFError("the server sent only a part of the file")
    if not _size(partial):
        raise EOFError("the server sent an empty file")


def _file_name(response: "requests.Response", url: str) -> str:
    header = email.message.Message()
    header["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    return re.sub(r"[^A-Za-z0-9._-]", "_", header.get_filename() or url)[-_MAX_NAME:]
