"""The settings that a run keeps in its directory, so that it can be resumed."""

import contextlib
import dataclasses
import math
import os
from pathlib import Path
from typing import Any

from dnnlib import text, trust
from dnnlib._shell import flag
from dnnlib.errors import InputError, UserError
from stylegan.data._label_files import find_table_again
from stylegan.data.dataset import Dataset
from stylegan.data.sources import absolute, is_here
from stylegan.formats._resolver import is_shared
from stylegan.formats.published import PUBLISHED
from stylegan.runs import Run, holds_runs, newest_run, numbered_runs, read_records
from training.config._constructors import STOCK_LOSS, stock_loss_keywords
from training.config._matching import RunMatcher, digest_of
from training.config._own_code import CLASS_SETTINGS, needs_objects, storable
from training.config.data import absolute_table_path
from training.config.sections import Methods
from training.config.settings import RULES, Settings, spelling

_VERSION = 1
_CIRCUMSTANCES = {name for name, rule in RULES.items() if rule.role == "circumstance"}
_FIXED = {name for name, rule in RULES.items() if rule.role == "fixed"}
_CODE = (*CLASS_SETTINGS, "loss_terms")
_NETWORKS = "G_kwargs", "D_kwargs"
# The values that apply to runs from before these settings existed.
_IF_UNRECORDED = {"bits": 8, "label_rules": 1, "g_optimizer": "adam", **dataclasses.asdict(Methods())}


def record_of(asked: Settings, full: Settings, options: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """The contents of settings.json. `asked` is what the command gave, and `full` has the derived values too."""
    networks = {key: {k: v for k, v in options[key].items() if k != "class_name"} for key in _NETWORKS}
    values = _values(asked)
    data = options["training_set_kwargs"]
    settings = _values(full) | {"device": asked.device, "resolution": data["resolution"]}
    settings |= {"window": data.get("window"), "bits": data.get("bits", 8)}
    return {
        "version": _VERSION,
        "asked": values,
        "origin_digest": digest_of(values["resume"]),
        "settings": settings,
        "networks": storable("networks", networks),
        "data": _shape(dataset),
        "label_attributes": data.get("attributes"),
    }


def with_relative_data_path(record: dict[str, Any], run_dir: Path) -> dict[str, Any]:
    """`record` with the data's path relative to the run, which finds the data again if both are moved together."""
    if Path(data := record.get("settings", {}).get("data") or "").is_absolute():
        with contextlib.suppress(ValueError):  # On Windows, it may be on another drive.
            return record | {"data_from_run": os.path.relpath(data, run_dir)}
    return record


def _shape(dataset: Dataset) -> dict[str, int]:
    return {"channels": dataset.num_channels, "classes": dataset.label_dim}


def _values(settings: Settings) -> dict[str, Any]:
    """The settings as JSON values. Paths are made absolute, so that the run can be resumed from any folder."""
    values = {name: storable(name, getattr(settings, name)) for name in RULES}
    for name in ("data", "resume"):
        if values[name] and values[name] not in ("demo", *(PUBLISHED if name == "resume" else ())):
            values[name] = absolute(values[name])
    return values | {"labels": values["labels"] and absolute_table_path(values["labels"])}


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """An existing run, and the contents of its settings.json."""

    path: Path
    record: dict[str, Any]
    uses_own_data: bool = True  # False if `--continue` has recognised the given data as the run's, perhaps moved.

    @classmethod
    def find(cls, settings: Settings, carry_on: bool) -> "StoredRun | None":
        """The run that `--resume` names or, with `carry_on`, the one that was started with these settings and data."""
        return cls._find(settings, carry_on, dry_run=False)[0]

    @classmethod
    def _find(cls, settings: Settings, carry_on: bool, dry_run: bool) -> tuple["StoredRun | None", list[str]]:
        """Like `find`, but also return notes on the runs that were passed over."""
        if _names_a_run(settings):
            return cls._read(Path(str(settings.resume))), []
        home = Run(Path(settings.resume or "").parent)
        if settings.resume and Path(settings.resume) in home.checkpoints and home.settings_file.exists():
            raise UserError(f"{settings.resume} is a checkpoint. To resume its run, give --resume its folder.")
        if not carry_on or not (found := numbered_runs(Path(settings.outdir))):
            return None, []
        runs = (cls._read(run.path) for run in reversed(found) if run.settings_file.exists())
        run, uses_own_data, notes = RunMatcher(settings, _values(settings), dry_run).match(runs)
        return run and dataclasses.replace(run, uses_own_data=uses_own_data), list(notes)

    @classmethod
    def _read(cls, path: Path) -> "StoredRun":
        if not (file := Run(path).settings_file).exists():
            raise UserError(f"{path} is not a run that can be resumed: it has no {file.name}. {_way_out(path)}")
        record = text.read_json(file)
        if not isinstance(record, dict) or not {"version", "asked", "settings", "networks", "data"} <= record.keys():
            raise InputError(f"{file} is damaged. Restore it, or move the run away.")
        if record["version"] > _VERSION or not record["settings"].keys() <= RULES.keys():
            raise InputError(f"{path} was made by a later release. Upgrade to resume it.")
        return cls(path, record | {"settings": _IF_UNRECORDED | record["settings"]})

    def has_only_snapshots(self) -> bool:
        """Whether the run has snapshots but no checkpoint. It cannot resume, and a restart would overwrite them."""
        run = Run(self.path)
        return not run.checkpoints and bool(run.snapshots) and len(read_records(run.stats_file)) > 1

    def way_out(self) -> str:
        """A sentence that tells how to start a new run from this one's weights."""
        return _way_out(self.path)

    def renewed(self, record: dict[str, Any], asked: Settings) -> dict[str, Any]:
        """A new `record` of this run, which still remembers the command that first started it."""
        moved = {} if self.uses_own_data else {name: _values(asked)[name] for name in ("data", "labels")}
        device = asked.stated.get("device", self.record["settings"]["device"])
        return record | {
            "asked": self.record["asked"] | moved,
            "origin_digest": self.record.get("origin_digest"),
            "settings": record["settings"] | {"device": device},
        }

    def settings(self, asked: Settings) -> Settings:
        """The run's stored settings, with the changes that `asked` states and that a resumed run allows."""
        own, stated = self.record["settings"], dict(asked.stated)
        if _names_a_run(asked):
            del stated["resume"]
        else:
            stated = {name: value for name, value in stated.items() if name in _CIRCUMSTANCES}
            stated |= {} if self.uses_own_data else {"data": asked.data}
            stated |= {"labels": asked.labels} if asked.labels and not self.uses_own_data else {}
        if (unrecorded := self._unrecorded_loss()) and self._is_given_again(
            "loss_class", unrecorded["class_name"], asked
        ):
            stated.pop("loss_class", None)
        for name in sorted(stated.keys() & _FIXED):
            if (now := storable(name, stated[name])) not in (own.get(name), self.record["asked"].get(name)):
                raise UserError(
                    f"{spelling(name)}={now} cannot change in the middle of a run, and {self.path} has "
                    f"{spelling(name)}={own.get(name)}. Leave it out. Or: {_way_out(self.path)}"
                )
        if self.has_only_snapshots():
            raise UserError(f"{self.path} has lost its checkpoints. {_way_out(self.path)}")

        changed = {name: value for name, value in stated.items() if name not in _FIXED}
        if len(limits := changed.keys() & {"kimg", "minutes"}) == 1:  # The one that is given replaces the other.
            changed |= {"minutes": None} if "kimg" in limits else {"kimg": Settings.kimg}
        values = own | changed | ({} if "data" in changed else {"data": self._own_data()})
        if own.get("labels") and "labels" not in changed:
            values["labels"] = find_table_again(own["labels"], self.record["settings"]["data"], values["data"])
        for name in (name for name in own if name not in changed and own[name]):
            if (name in _CODE or needs_objects(own[name])) and self._is_given_again(name, own[name], asked):
                values[name] = getattr(asked, name)
        if "batch_gpu" not in stated:  # Take no more images at once than are known to fit.
            share = max(values["batch"] // values["gpus"], 1)
            values["batch_gpu"] = share if share <= own["batch_gpu"] else math.gcd(share, own["batch_gpu"])
        if stated.get("aug", own["aug"]) != own["aug"]:
            outdated = ("p", "target", "augpipe") if stated["aug"] == "noaug" else ("p", "target")
            values |= {name: stated.get(name) for name in outdated}
        return Settings(**values, stated=stated)

    def _own_data(self) -> str:
        """The path of the run's data: where it was, or else at the same place relative to the run."""
        if not Path(data := self.record["settings"]["data"]).is_absolute() or is_here(data):
            return data
        relative = self.record.get("data_from_run")
        if relative and is_here(moved := os.path.abspath(self.path / relative)):  # noqa: PTH100
            return moved
        raise UserError(f"{self.path} was trained on {data}, which is no longer there. Add --data with its new place.")

    def _is_given_again(self, name: str, stored: Any, asked: Settings) -> bool:
        """Whether the user has supplied the run's own code once more. If not, it must be code that may be imported."""
        if storable(name, getattr(asked, name)) == stored:
            return True
        if needs_objects(stored):
            raise UserError(
                f"{self.path} was started from Python with {name}={stored}, which a file cannot hold. Resume it with "
                f"stylegan.train, and pass {name} again."
            )
        if not trust.is_trusted():
            code = ", ".join(term["name"] for term in stored) if name == "loss_terms" else stored
            raise UserError(
                f"{self.path} was trained with your own code: its {name} is {code}. Give that {name} or its --config "
                "again, or let the run import it with --trust-code."
            )
        return False

    def _unrecorded_loss(self) -> dict[str, Any] | None:
        """The keywords of a loss that a program put straight into a plan's options, and so is not in the settings."""
        if self.record["settings"].get("loss_class") or not (file := Run(self.path).options_file).exists():
            return None
        keywords = text.read_json(file).get("loss_kwargs", {})
        if keywords.get("class_name", STOCK_LOSS) == STOCK_LOSS:
            return None
        if needs_objects(keywords):
            raise UserError(f"{self.path} has a loss that a file cannot hold, {keywords}. {_way_out(self.path)}")
        return keywords

    def reshape(self, options: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
        """`options` with the run's networks, which a model file may have shaped, and with its loss."""
        for name, count in self.record["data"].items():
            if (now := _shape(dataset)[name]) != count:
                raise UserError(
                    f"The data has {now} {name}, and {self.path} was trained on {count}. {_way_out(self.path)}"
                )
        options = dict(options)
        for key in _NETWORKS:
            now = options[key]
            kept = {name: now[name] if needs_objects(v) else v for name, v in self.record["networks"][key].items()}
            options[key] = kept | {"class_name": now["class_name"]}
        if unrecorded := self._unrecorded_loss():
            before = {"class_name": STOCK_LOSS, **stock_loss_keywords(Settings(**self.record["settings"]))}
            changed = {name: value for name, value in options["loss_kwargs"].items() if value != before.get(name)}
            options["loss_kwargs"] = unrecorded | changed
        return options


def with_newest_run(settings: Settings) -> Settings:
    """`--resume=latest`, and `--resume` with a folder of runs, mean the newest run there that has saved anything."""
    if settings.resume == "latest" and not Path("latest").exists():
        folder = Path(settings.outdir)
        if not holds_runs(str(folder)):
            raise UserError(
                f"--resume=latest finds no run in {folder}. Give --continue instead, which also starts one."
            )
    elif _names_a_run(settings) and not Run(folder := Path(str(settings.resume))).settings_file.exists():
        if not holds_runs(str(folder)):
            return settings
    else:
        return settings
    return settings.with_stated(resume=str(newest_run(folder).path))


def _names_a_run(settings: Settings) -> bool:
    """Whether `--resume` names a run's folder. A folder that only shares a published model's name does not count."""
    if settings.resume is None or not Path(settings.resume).is_dir() or is_shared(settings.resume):
        return False
    return settings.resume not in PUBLISHED or Run(settings.resume).settings_file.exists()


def _way_out(path: Path) -> str:
    last = Run(path).snapshots[-1:]
    return f"{flag('resume', last[0]) if last else '--resume with a snapshot'} starts a new run from its weights."
