"""`stylegan.share`: writing a model and its history as a folder for other people, and uploading that to the Hub."""

import contextlib
import dataclasses
import os
import re
import tempfile
from pathlib import Path

from dnnlib._messages import inform
from dnnlib._shell import flag
from dnnlib.download import local_path
from dnnlib.errors import UserError
from dnnlib.notices import notify
from stylegan._sharing import folder, hub
from stylegan._sharing import page as web_page
from stylegan._sharing.files import export_file
from stylegan._sharing.grid import sample_grid
from stylegan.formats import _resolver, safetensors_file
from stylegan.formats._standard_twins import with_standard_twins
from stylegan.formats.snapshot import read_snapshot
from stylegan.images import save_image
from training._commands import command
from training._publishing.card import model_card
from training._publishing.history import History, history_of
from training.config._methods import trains_discriminator


def share(
    network: str | os.PathLike[str],
    dest: str | os.PathLike[str] | None = None,
    *,
    push: str | None = None,
    private: bool = False,
    licence: str | None = None,
    generator_only: bool = False,
    truncation_psi: float = 1,
    page: bool = True,
    web_runtime: str | os.PathLike[str] | None = None,
) -> None:
    """Write a model as a repository of the Hugging Face Hub: weights, samples, a model card and a web page.

    Args:
        network: Anything that `stylegan.load` takes. If it is a run's, the card has that run's settings and scores.
        dest: The folder to write. Without it, a `network` that is already such a folder is pushed as it is.
        push: The repository to upload the folder to, as `"owner/name"`.
        private: Whether that repository is to be private.
        licence: The licence for the model card, as the Hub spells it, such as `"cc-by-4.0"`.
        generator_only: Leave out all but the averaged generator. The file is smaller, but fine-tunes less well.
        truncation_psi: The truncation of the samples, and the one that the page starts with.
        page: Whether to write the web page, which needs the `onnx` extra.
        web_runtime: Where the page gets ONNX Runtime Web in place of a public CDN: a URL, or a folder to copy it from.
    """
    if not isinstance(network, str | os.PathLike):
        raise UserError("A model is shared from its file or its run. Give that, or save it with stylegan.export first.")
    if dest is None and push is None:
        raise UserError("Give a folder to write, a repository to push to, or both.")
    if private and push is None:
        raise UserError("Only a repository of the Hub can be private. Give one to push to, as OWNER/NAME.")
    if web_runtime is not None and not page:
        raise UserError("Only the web page needs a runtime, and it is left out. Leave out the runtime too.")
    if licence is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.+_-]*", licence := licence.strip().lower()):
        raise UserError(f"The Hub has no licence {licence!r}. Give an identifier such as cc-by-4.0, mit or other.")
    repository = None if push is None else hub.checked_destination(push)
    runtime = None if web_runtime is None else os.fspath(web_runtime)
    options = _Options(repository, licence, generator_only, truncation_psi, page, runtime)

    with contextlib.ExitStack() as stack:
        source = local_path(network)
        if dest is None and source and _resolver.is_shared(source) and (source / folder.CARD).exists():
            if options != _Options(repository):
                raise UserError(f"{source} is pushed as it is. To change it, also give a new folder to write.")
            place = source
        else:
            place = Path(stack.enter_context(tempfile.TemporaryDirectory()) if dest is None else dest).expanduser()
            _write(network, place, options)
            if dest is not None:
                inform(f"Wrote {place}")
        if repository:
            try:
                inform(f"Pushed to {hub.upload(place, folder.FILES, repository, private)}")
            except UserError as error:
                if dest is None:
                    raise
                again = f"{command('export')} {flag('network', place)} --push={repository}{' --private' * private}"
                raise UserError(f"{error}\nThe folder is complete. To push it, run: {again}") from error


@dataclasses.dataclass(frozen=True)
class _Options:
    repository: str | None
    licence: str | None = None
    generator_only: bool = False
    truncation_psi: float = 1
    has_page: bool = True
    runtime: str | None = None


def _write(network: str | os.PathLike[str], place: Path, options: _Options) -> None:
    folder.check_free(place)
    runtime = web_page.find_runtime(options.runtime) if options.has_page else None
    location = _resolver.resolve(network)
    contents = with_standard_twins(read_snapshot(location, needs_discriminator=not options.generator_only))
    if (G := contents["G_ema"]) is None:
        raise UserError(f"{location} has no generator to share. Use a file that has one.")
    history, psi = history_of(location), options.truncation_psi
    has_untrained_discriminator = not trains_discriminator(history.settings)
    if options.generator_only or has_untrained_discriminator:
        contents["D"] = None
    elif safetensors_file.can_hold(G) and contents["D"] is not None and not safetensors_file.can_hold(contents["D"]):
        raise UserError("The discriminator needs code of its own, which a folder cannot hold. Add --generator-only.")
    title = options.repository.partition("/")[2] if options.repository else place.resolve().name

    with folder.writing(place, dataclasses.asdict(history)) as stage:
        export_file(stage / hub.WEIGHTS, contents, generator_only=options.generator_only)
        grid = sample_grid(G.requires_grad_(False).eval(), psi)
        save_image(grid.pixels, stage / folder.GRID)
        card = model_card(
            contents,
            history,
            grid,
            title=title,
            repository=options.repository,
            licence=options.licence,
            truncation_psi=psi,
            has_page=options.has_page,
        )
        (stage / folder.CARD).write_text(card, encoding="utf-8", errors="replace")
        if runtime is not None:
            inform("Converting the generator for the web page")
            web_page.write_page(stage, G, title, psi, runtime)
    _warn_of_terms(history, options.licence)


def _warn_of_terms(history: History, licence: str | None) -> None:
    for ancestor in history.ancestors:
        if ancestor.licence is None or ancestor.licence != licence:
            notify(
                f"Warning: the weights derive from {ancestor.name or 'a model file of unrecorded origin'}, whose "
                f"licence is {ancestor.licence or 'not known'}. The card says so. Check that you may share them."
            )
