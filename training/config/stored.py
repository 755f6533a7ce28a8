"""The settings that a run keeps in its directory, so that it can be carried on."""

import dataclasses
import math
import os
from pathlib import Path
from typing import Any

from dnnlib import text, trust
from dnnlib.errors import InputError, UserError
from stylegan.data.dataset import Dataset
from stylegan.data.sources import resolve
from stylegan.formats.published import PUBLISHED
from stylegan.runs import Run, numbered_runs, read_records
from training.config._constructors import STOCK_LOSS, stock_loss_keywords
from training.config._own_code import CLASS_SETTINGS, needs_objects, storable
from training.config.settings import RULES, Settings, spelling

_VERSION = 1
_CIRCUMSTANCES = {name for name, rule in RULES.items() if rule.role == "circumstance"}
_FIXED = {name for name, rule in RULES.items() if rule.role == "fixed"}
_CODE = (*CLASS_SETTINGS, "loss_terms")
_NETWORKS = "G_kwargs", "D_kwargs"


def record_of(asked: Settings, full: Settings, options: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """`asked` is what the command gave, and `full` what became of that."""
    networks = {key: {k: v for k, v in options[key].items() if k != "class_name"} for key in _NETWORKS}
    settings = _values(full) | {"device": asked.device, "resolution": options["training_set_kwargs"]["resolution"]}
    return {
        "version": _VERSION,
        "asked": _values(asked),
        "settings": settings,
        "networks": storable("networks", networks),
        "data": _shape(dataset),
    }


def _shape(dataset: Dataset) -> dict[str, int]:
    return {"channels": dataset.num_channels, "classes": dataset.label_dim}


def _values(settings: Settings) -> dict[str, Any]:
    """Paths are made whole, so that the run can be carried on from any folder."""
    values = {name: storable(name, getattr(settings, name)) for name in RULES}
    for name in ("data", "resume"):
        if (
            values[name]
            and values[name] not in ("demo", *(PUBLISHED if name == "resume" else ()))
            and Path(path := resolve(values[name])).exists()
        ):
            values[name] = os.path.abspath(path)  # noqa: PTH100
    return values


@dataclasses.dataclass(frozen=True)
class StoredRun:
    path: Path
    record: dict[str, Any]

    @classmethod
    def find(cls, settings: Settings, carry_on: bool) -> "StoredRun | None":
        """The run that `--resume` names or, with `carry_on`, the newest that was started with these settings."""
        if _names_a_run(settings):
            return cls._read(Path(str(settings.resume)))
        if settings.resume and Path(settings.resume) in Run(Path(settings.resume).parent).checkpoints:
            raise UserError(f"{settings.resume} is a checkpoint. To carry on with its run, give --resume its folder.")
        found = numbered_runs(Path(settings.outdir)) if carry_on else []
        runs = (cls._read(run.path) for run in reversed(found) if run.settings_file.exists())
        return next((run for run in runs if run._was_started_with(settings)), None)

    @classmethod
    def _read(cls, path: Path) -> "StoredRun":
        if not (file := Run(path).settings_file).exists():
            raise UserError(f"{path} is no run that can be carried on: it has no {file.name}. {_way_out(path)}")
        record = text.parse(file.read_bytes(), "JSON", file)
        if not isinstance(record, dict) or not {"version", "asked", "settings", "networks", "data"} <= record.keys():
            raise InputError(f"{file} is damaged. Restore it, or move the run away.")
        if record["version"] > _VERSION or not record["settings"].keys() <= RULES.keys():
            raise InputError(f"{path} was made by a later release. Upgrade to carry it on.")
        return cls(path, record)

    def _was_started_with(self, settings: Settings) -> bool:
        asked, now = self.record["asked"], _values(settings)
        if now["resume"] and not Path(now["resume"]).exists() and asked["resume"]:
            now["resume"] = asked["resume"] if Path(asked["resume"]).name == Path(now["resume"]).name else None
        return all(asked.get(name, getattr(Settings, name)) == now[name] for name in now.keys() - _CIRCUMSTANCES)

    def settings(self, asked: Settings) -> Settings:
        """The run's own, but for what was stated now."""
        own, stated = self.record["settings"], dict(asked.stated)
        if _names_a_run(asked):
            del stated["resume"]
        else:
            stated = {name: value for name, value in stated.items() if name in _CIRCUMSTANCES}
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
        if not (run := Run(self.path)).checkpoints and len(read_records(run.stats_file)) > 1:
            raise UserError(f"{self.path} has lost its checkpoints. {_way_out(self.path)}")

        changed = {name: value for name, value in stated.items() if name not in _FIXED}
        values = own | changed
        for name in (name for name in own if name not in changed and own[name]):
            if (name in _CODE or needs_objects(own[name])) and self._is_given_again(name, own[name], asked):
                values[name] = getattr(asked, name)
        if "batch_gpu" not in stated:  # No more at once than is known to fit.
            share = max(values["batch"] // values["gpus"], 1)
            values["batch_gpu"] = share if share <= own["batch_gpu"] else math.gcd(share, own["batch_gpu"])
        if stated.get("aug", own["aug"]) != own["aug"]:
            outdated = ("p", "target", "augpipe") if stated["aug"] == "noaug" else ("p", "target")
            values |= {name: stated.get(name) for name in outdated}
        return Settings(**values, stated=stated)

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
        """A program can put its own loss straight into a plan's options. Then only those tell of it."""
        if self.record["settings"].get("loss_class") or not (file := Run(self.path).options_file).exists():
            return None
        keywords = text.parse(file.read_bytes(), "JSON", file).get("loss_kwargs", {})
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


def _names_a_run(settings: Settings) -> bool:
    """A folder of pictures may have the name of a published model."""
    if settings.resume is None or not Path(settings.resume).is_dir():
        return False
    return settings.resume not in PUBLISHED or Run(settings.resume).settings_file.exists()


def _way_out(path: Path) -> str:
    last = Run(path).snapshots[-1:]
    return f"--resume={last[0] if last else 'a snapshot'} starts a new run from its weights."
