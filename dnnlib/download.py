"""Opening paths and URLs alike, with a download cache."""

import email.message
import hashlib
import io
import os
import re
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from dnnlib.errors import InputError
from dnnlib.files import atomic_write, make_cache_dir_path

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
    """The file that `source` names on this machine, or `None` if it has to be downloaded."""
    source = os.fspath(source)
    if source.startswith("file://"):
        return Path(urllib.request.url2pathname(urllib.parse.urlsplit(source).path))
    return None if re.match(r"[a-z]+://", source) else Path(source)


def open_url(
    url: str | os.PathLike[str],
    cache_dir: str | None = None,
    num_attempts: int = 10,
    verbose: bool = True,
    return_filename: bool = False,
    cache: bool = True,
) -> Any:
    """A binary file object for a path or URL or, with `return_filename`, the path of its local copy."""
    if return_filename and not cache:
        raise ValueError("return_filename=True needs cache=True: without the cache there is no file")
    path = local_path(url)
    if path is None:
        url = os.fspath(url)
        folder = Path(cache_dir or make_cache_dir_path("downloads")) if cache else None
        found = sorted(folder.glob(_cache_prefix(url) + "*")) if folder else []
        result = found[0] if found else _download(url, folder, num_attempts, verbose)
        if not isinstance(result, Path):
            return result
        path = result
    return str(path) if return_filename else path.open("rb")


def _cache_prefix(url: str) -> str:
    return hashlib.md5(url.encode(), usedforsecurity=False).hexdigest() + "_"


def _download(url: str, folder: Path | None, attempts: int, verbose: bool) -> Path | BinaryIO:
    import requests  # Takes 0.1 s, and most runs download nothing.

    reason = "num_attempts is 0"
    for attempt in range(attempts):
        time.sleep(min(0.25 * attempt, 2))
        try:
            with requests.get(url, stream=True, timeout=_TIMEOUT_SEC) as response:
                response.raise_for_status()
                if folder is None:
                    buffer = io.BytesIO()
                    _copy_body(response, buffer, verbose)
                    buffer.seek(0)
                    return buffer
                folder.mkdir(parents=True, exist_ok=True)
                path = folder / (_cache_prefix(url) + _file_name(response, url))
                with atomic_write(path) as file:
                    _copy_body(response, file, verbose)
                return path
        except (requests.RequestException, EOFError) as error:
            reason = str(error)
            refused = isinstance(error, requests.HTTPError) and response.status_code in (400, 401, 403, 404, 410)
            if refused or isinstance(error, ValueError):  # The latter is a malformed address.
                break
    raise InputError(f"Cannot download {url}: {reason}. Check the address, or fetch the file and pass its path.")


def _file_name(response: "requests.Response", url: str) -> str:
    header = email.message.Message()
    header["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    return re.sub(r"[^A-Za-z0-9._-]", "_", header.get_filename() or url)[-_MAX_NAME:]


def _copy_body(response: "requests.Response", file: BinaryIO, verbose: bool) -> None:
    from tqdm import tqdm

    if response.headers.get("Content-Type", "").startswith("text/html"):
        # Cached, a sign-in or confirmation page would stand in for the file for ever.
        raise InputError(f"{response.url} is a web page, not a file. Download the file in a browser and pass its path.")
    if verbose:
        print(f"Downloading {response.url}", flush=True)
    size = int(response.headers.get("Content-Length", 0)) or None
    with tqdm(total=size, unit="B", unit_scale=True, leave=False, disable=None if verbose else True) as bar:
        for chunk in response.iter_content(1 << 20):
            bar.update(file.write(chunk))
    if file.tell() == 0:
        raise EOFError("the server sent an empty file")
