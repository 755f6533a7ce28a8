"""Models on the Hugging Face Hub, as `hf://OWNER/NAME[@REVISION][/FILE]`."""

import contextlib
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dnnlib.errors import InputError, UserError, first_line
from dnnlib.notices import some_of
from stylegan.runs import MODEL_SUFFIXES

PREFIX = "hf://"
WEIGHTS = "model.safetensors"

_ADDRESS = re.compile(r"hf://(?:models/)?([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.+))?", re.ASCII)
_LOG_IN = "run: hf auth login"


class Address(NamedTuple):
    repository: str
    revision: str | None
    file: str | None


def is_address(location: str) -> bool:
    """Return whether `location` refers to a model on the Hub, rather than a dataset. It may still be malformed."""
    return location.startswith(PREFIX) and not location.startswith(f"{PREFIX}datasets/")


def parse(location: str) -> Address:
    if not is_address(location) or not (match := _ADDRESS.fullmatch(location.rstrip("/"))):
        raise InputError(f"{location} names no model. Write hf://OWNER/NAME, and a file in it if you like.")
    return Address(match[1], match[2] and urllib.parse.unquote(match[2]), match[3])


def is_cached(location: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    repository, revision, file = parse(location)
    with _with_clear_errors(location):
        return isinstance(try_to_load_from_cache(repository, file or WEIGHTS, revision=revision), str)


def download_model(location: str) -> Path:
    """Download a model file into the Hub's cache and return its path. Offline, the cached copy is used."""
    from huggingface_hub import HfApi

    repository, revision, file = parse(location)
    if path := download(location, file or WEIGHTS):
        return path
    with _with_clear_errors(location):
        listed = HfApi().list_repo_files(repository, revision=revision)
    models = sorted(name for name in listed if PurePosixPath(name).suffix.lower() in MODEL_SUFFIXES)
    if not models:
        raise InputError(f"{location} has no model file, only {some_of(listed, 8) or 'an empty folder'}.")
    if not file and len(models) == 1 and (path := download(location, models[0])):
        return path
    problem = f"has no {file}" if file else "has several models"
    example = f"{location.rstrip('/').removesuffix(f'/{file}')}/{models[0]}"
    raise InputError(f"{repository} {problem}. Name one of {some_of(models, 8)}, as in {example}")


def download(location: str, file: str) -> Path | None:
    """Download one file of the repository that `location` names. Return `None` if the repository has no such file."""
    from huggingface_hub import HfApi, errors

    repository, revision, _ = parse(location)
    with _with_clear_errors(location):
        try:
            return Path(HfApi().hf_hub_download(repository, file, revision=revision))
        except errors.LocalEntryNotFoundError:  # The Hub did not answer.
            raise
        except errors.EntryNotFoundError:
            return None


def checked_destination(name: str) -> str:
    """Return `name` as `OWNER/NAME`, after checking it and the token so that an export fails early if it must."""
    from huggingface_hub import get_token
    from huggingface_hub.utils import validate_repo_id

    repository = name.strip().removeprefix(PREFIX).rstrip("/")
    try:
        validate_repo_id(repository)
    except ValueError as error:
        raise UserError(f"Cannot push to {name!r}. Write OWNER/NAME. {first_line(error)}") from error
    if "/" not in repository:
        raise UserError(f"Cannot push to {name!r}. Write OWNER/NAME, where OWNER is your account or organisation.")
    if not get_token():
        raise UserError(f"Pushing to {repository} needs a token that may write. Set HF_TOKEN, or {_LOG_IN}")
    return repository


def upload(folder: Path, names: Sequence[str], repository: str, private: bool) -> str:
    """Synchronise the files with these names to the repository, leave its other files alone, and return its URL."""
    from huggingface_hub import HfApi

    api = HfApi()
    try:
        url = api.create_repo(repository, private=private or None, exist_ok=True)
        if private and not api.model_info(repository).private:
            raise UserError(f"{repository} exists and is public, so nothing was pushed. Make it private on its page.")
        api.upload_folder(
            repo_id=repository,
            folder_path=folder,
            allow_patterns=list(names),
            delete_patterns=list(names),
            commit_message="Export from Evergreen StyleGAN",
        )
    except UserError:
        raise
    except Exception as error:  # Releases of the Hub's library raise the errors of different HTTP libraries.
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            raise UserError(f"Your token may not write to {repository}. Check the owner, or {_LOG_IN}") from error
        raise UserError(f"Cannot push to {repository}: {' '.join(str(error).split())[:400]}") from error
    return str(url)


@contextlib.contextmanager
def _with_clear_errors(location: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise InputError(f"{location} is gated. Accept its terms on its page, and {_LOG_IN}") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(f"The Hub has no model {location}. Check the name or, if it is private, {_LOG_IN}") from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"The Hub has no such revision as that of {location}. Check what follows the @.") from error
    except Exception as error:  # Releases of the Hub's library raise the errors of different HTTP libraries.
        raise InputError(
            f"Cannot download {location}: {first_line(error).rstrip('.')}. Try again, or fetch the file yourself and "
            "give its path."
        ) from error
