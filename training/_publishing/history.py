"""What is known of how a model came about: its training, its scores, and the models that it descends from.

All of it is published, so it holds numbers, plain words and public names, and never a path or URL.
"""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dnnlib import text
from dnnlib.download import local_path
from dnnlib.errors import InputError, first_line
from dnnlib.notices import notify
from metrics.catalogue import METRICS
from stylegan._sharing import folder, hub
from stylegan.formats import _resolver, published
from stylegan.runs import Run, read_records
from training.config._methods import unused_settings
from training.reports.evaluation import _judge_among

NVIDIA = "NVIDIA's own"
"""Stands for the licence of NVIDIA's models, for which the Hub has no identifier."""

_SETTINGS = (
    *("cfg", "batch", "gpus", "gamma", "glr", "dlr", "ema_kimg", "pl_weight", "style_mixing_prob", "mirror"),
    *("aug", "augpipe", "p", "target", "diffaugment", "freezeg", "freezem", "freezed", "seed"),
    *("minutes", "critic", "critic_only", "fit_first", "anchor", "g_optimizer"),
)
# A run of the reference has no settings.json. This is where its training_options.json keeps some of the settings.
_OPTIONS = {
    "batch": ("batch_size",),
    "gpus": ("num_gpus",),
    "gamma": ("loss_kwargs", "r1_gamma"),
    "glr": ("G_opt_kwargs", "lr"),
    "dlr": ("D_opt_kwargs", "lr"),
    "ema_kimg": ("ema_kimg",),
    "target": ("ada_target",),
    "seed": ("random_seed",),
}
_MOST_ANCESTORS = 50  # Files that were overwritten or renamed can make a cycle.


class Ancestor(NamedTuple):
    name: str | None  # A published name or a repository of the Hub. A local file's name is not published.
    licence: str | None
    is_on_hub: bool = False


@dataclasses.dataclass
class History:
    kimg: float | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    scores: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    ancestors: list[Ancestor] = dataclasses.field(default_factory=list)  # The nearest first.


def history_of(location: str) -> History:
    """The history of the model at `location`, which has already been resolved."""
    if _is_shared(location):
        history = _stored_history(location)
        if hub.is_address(location) or _licence_on_card(location):  # Its licence also applies to the new copy.
            history.ancestors.insert(0, _as_ancestor(location))
        return history
    if (path := local_path(location)) and (run := _run_of(path)):
        kimg, scores = _kimg_and_scores(run, path)
        return History(kimg, _settings(run), scores, _ancestors(run))
    return History(ancestors=[_as_ancestor(location)])  # A file outside its run is its own only known ancestor.


def _run_of(path: Path) -> Run | None:
    """The run that wrote this file, or `None` if there is none or the file was only copied into its folder."""
    run = Run(path.parent)
    return run if run.options_file.exists() and path in (*run.snapshots, *run.checkpoints, run.best_file) else None


def _settings(run: Run) -> dict[str, Any]:
    if not (values := run.settings):
        options = text.read_json(run.options_file)
        for name, (*outer, key) in _OPTIONS.items():
            values[name] = (options.get(outer[0], {}) if outer else options).get(key)
    unused = unused_settings(values)
    used = (name for name in _SETTINGS if name not in unused)
    shown = {name: values.get(name) for name in used if values.get(name) or values.get(name) == 0}
    return {name: value for name, value in shown.items() if re.fullmatch(r"[\w.,+-]+", str(value))}


def _kimg_and_scores(run: Run, path: Path) -> tuple[float | None, list[dict[str, Any]]]:
    """How long this particular network was trained, and its own scores, which need not be the run's best or last."""
    records = [record for file in run.score_files() for record in read_records(file)]
    own = [record for record in records if record.get("snapshot_pkl") == path.name]
    kimg: float | None
    if path == run.best_file:
        best = _best_record(run)
        kimg = best["kimg"] if best else None
        # What was scored under this name before that time was an earlier best.
        own = [record for record in own if best and record.get("timestamp", 0) > best["timestamp"]]
        own += [record for record in records if best and record.get("snapshot_pkl") == best["snapshot_pkl"]]
    elif path in run.checkpoints:
        kimg = run.nimg_of(path) / 1000
        own = [record for record in records if record.get("kimg") == kimg]
    else:
        number = re.fullmatch(r"network-snapshot-(\d+)", path.stem)
        kimg = int(number[1]) if number else None
    latest = {
        (name, record.get("num_real"), record.get("num_gen")): value
        for record in sorted(own, key=lambda record: record.get("timestamp", 0))
        for name, value in record["results"].items()
    }
    return kimg, [
        {"metric": name, "value": value, "num_real": real, "num_gen": generated}
        for (name, real, generated), value in latest.items()
    ]


def _best_record(run: Run) -> dict[str, Any] | None:
    """The score that made a snapshot the best. As in training, only scores with the same method are compared."""
    names = (name for name in text.read_json(run.options_file).get("metrics", ()) if name in METRICS)
    own = {name: [record for record in read_records(run.score_file(name)) if "kimg" in record] for name in names}
    judge = _judge_among((name for name in own if own[name]), run.settings.get("critic", "none"))
    if judge is None or (better := METRICS[judge].better) is None:
        return None
    methods = [[record.get(fact) for fact in ("detector", "num_real", "num_gen")] for record in own[judge]]
    alike = [record for record, method in zip(own[judge], methods, strict=True) if method == methods[-1]]
    values = [next(iter(record["results"].values())) for record in alike]
    return dict(zip(values, alike, strict=True))[better(values)]


def _ancestors(run: Run) -> list[Ancestor]:
    """The models that a run derives from. Earlier local runs count as the author's own, and are traced further back."""
    for _ in range(_MOST_ANCESTORS):
        if not (origin := run.settings.get("resume") or text.read_json(run.options_file).get("resume_pkl")):
            return []
        location = published.resolve(origin)
        if _is_shared(location):
            try:
                return [_as_ancestor(location), *_stored_history(location).ancestors]
            except InputError as error:
                notify(f"Warning: {error}")
                break
        if not (earlier := _run_named(location)):
            return [_as_ancestor(location)]
        run = earlier
    is_on_hub = hub.is_address(location)
    return [Ancestor(hub.parse(location).repository if is_on_hub else None, None, is_on_hub)]


def _run_named(location: str) -> Run | None:
    """The run that a file or `RUN:best` belongs to. The file itself may have been deleted to save space."""
    try:
        path = _resolver.named_path(location)
    except InputError:
        return None
    if path is None or not (run := Run(path.parent)).options_file.exists():
        return None
    return run if _run_of(path) or not path.exists() else None


def _as_ancestor(location: str) -> Ancestor:
    if hub.is_address(location):
        return Ancestor(hub.parse(location).repository, _licence_on_card(location), is_on_hub=True)
    if _is_shared(location):
        return Ancestor(None, _licence_on_card(location))
    # NVIDIA's files are known by their names, since users download them by hand too.
    file = re.split(r"[/\\=]", location)[-1]
    name = next((name for name, url in published.PUBLISHED.items() if url.endswith(f"/{file}")), None)
    return Ancestor(name, name and NVIDIA)


def _is_shared(location: str) -> bool:
    path = local_path(location)
    return _resolver.is_shared(path.parent if path and path.name == hub.WEIGHTS else location)


def _beside(location: str, name: str) -> Path | None:
    """A file of the repository or folder that a shared model is in."""
    if (path := local_path(location)) is None:
        return hub.download(location, name)
    return file if (file := (path if path.is_dir() else path.parent) / name).is_file() else None


def _stored_history(location: str) -> History:
    if not (config := folder.read_config(_beside(location, folder.CONFIG))):
        return History()
    try:
        stored = config["history"]
        return History(**stored | {"ancestors": [Ancestor(*one) for one in stored["ancestors"]]})
    except (KeyError, TypeError) as error:
        raise InputError(
            f"The {folder.CONFIG} of {location} is damaged. Export the model again, or delete it."
        ) from error


def _licence_on_card(location: str) -> str | None:
    """The licence that the model card states. Authors edit the card, so it is more current than the config."""
    from huggingface_hub import metadata_load

    if not (card := _beside(location, folder.CARD)):
        return None
    try:
        metadata: Mapping[str, Any] = metadata_load(card) or {}
    except Exception as error:  # The parser of YAML has errors of its own.
        raise InputError(f"Cannot read the licence in {card}: {first_line(error)}. Correct its header.") from error
    licence = metadata.get("license_name") or metadata.get("license")
    return " and ".join(map(str, licence)) if isinstance(licence, list) else licence and str(licence)
