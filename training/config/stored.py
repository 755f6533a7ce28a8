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
from stylegan.formats.runs import STATS, snapshots
from training import checkpoint, run_files
from training.config.settings import RULES, Settings, spelling

FILE_NAME = "settings.json"

_VERSION = 1
# These say how long, where and with what reports a run goes. Runs that differ only in them are the same run.
_CIRCUMSTANCES = {
    *("outdir", "kimg", "tick", "snap", "keep", "checkpoint_minutes", "grid", "metrics", "metric_samples"),
    *("device", "gpus", "batch_gpu", "precision", "allow_tf32", "nobench", "cuda_graphs", "workers", "timeout"),
}
# These shape the state in a checkpoint, or only matter at the start.
_FIXED = {
    *("cfg", "generator", "edition", "resolution", "channels", "cond", "seed", "desc", "fp32", "nhwc"),
    *("cbase", "cmax", "map_depth", "z_dim", "w_dim", "g_layers", "g_architecture", "d_architecture", "mbstd_group"),
    *("freezed", "freezeg", "freezem", "g_class", "d_class", "g_args", "d_args"),
}


def record_of(asked: Settings, full: Settings, options: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """`asked` is what the command gave, and `full` what became of that."""
    networks = {key: {k: v for k, v in options[key].items() if k != "class_name"} for key in ("G_kwargs", "D_kwargs")}
    settings = _values(full) | {"device": asked.device, "resolution": options["training_set_kwargs"]["resolution"]}
    return {
        "version": _VERSION,
        "asked": _values(asked),
        "settings": settings,
        "networks": networks,
        "data": _shape(dataset),
    }


def _shape(dataset: Dataset) -> dict[str, int]:
    return {"channels": dataset.num_channels, "classes": dataset.label_dim}


def _values(settings: Settings) -> dict[str, Any]:
    """Paths are made whole, so that the run can be carried on from any folder."""
    values = {name: getattr(settings, name) for name in RULES}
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
        if settings.resume and Path(settings.resume) in checkpoint.find(Path(settings.resume).parent):
            raise UserError(f"{settings.resume} is a checkpoint. To carry on with its run, give --resume its folder.")
        files = Path(settings.outdir).glob(f"[0-9]*/{FILE_NAME}") if carry_on else ()
        runs = (cls._read(file.parent) for file in sorted(files, reverse=True))
        return next((run for run in runs if run._was_started_with(settings)), None)

    @classmethod
    def _read(cls, path: Path) -> "StoredRun":
        if not (path / FILE_NAME).exists():
            raise UserError(f"{path} is no run that can be carried on: it has no {FILE_NAME}. {_way_out(path)}")
        record = text.parse((path / FILE_NAME).read_bytes(), "JSON", path / FILE_NAME)
        if not isinstance(record, dict) or not {"version", "asked", "settings", "networks", "data"} <= record.keys():
            raise InputError(f"{path / FILE_NAME} is damaged. Restore it, or move the run away.")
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
        for name in sorted(stated.keys() & _FIXED):
            if stated[name] not in (own.get(name), self.record["asked"].get(name)):
                raise UserError(
                    f"{spelling(name)}={stated[name]} cannot change in the middle of a run, and {self.path} has "
                    f"{spelling(name)}={own.get(name)}. Leave it out. Or: {_way_out(self.path)}"
                )
        for name in ("g_class", "d_class"):
            if own.get(name) not in (None, getattr(asked, name)) and not trust.is_trusted():
                raise UserError(f"{self.path} names the class {own[name]}. Give its --config again, or --trust-code.")
        if not checkpoint.find(self.path) and len(run_files.read_records(self.path / STATS)) > 1:
            raise UserError(f"{self.path} has lost its checkpoints. {_way_out(self.path)}")

        values = own | {name: value for name, value in stated.items() if name not in _FIXED}
        if "batch_gpu" not in stated:  # No more at once than is known to fit.
            share = max(values["batch"] // values["gpus"], 1)
            values["batch_gpu"] = share if share <= own["batch_gpu"] else math.gcd(share, own["batch_gpu"])
        if stated.get("aug", own["aug"]) != own["aug"]:
            outdated = ("p", "target", "augpipe") if stated["aug"] == "noaug" else ("p", "target")
            values |= {name: stated.get(name) for name in outdated}
        return Settings(**values, stated=stated)

    def reshape(self, options: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
        """`options` with the run's networks, which a model file may have shaped."""
        for name, count in self.record["data"].items():
            if (now := _shape(dataset)[name]) != count:
                raise UserError(
                    f"The data has {now} {name}, and {self.path} was trained on {count}. {_way_out(self.path)}"
                )
        kept = self.record["networks"]
        return options | {
            key: kept[key] | {"class_name": options[key]["class_name"]} for key in ("G_kwargs", "D_kwargs")
        }


def _names_a_run(settings: Settings) -> bool:
    """A folder of pictures may have the name of a published model."""
    if settings.resume is None or not Path(settings.resume).is_dir():
        return False
    return settings.resume not in PUBLISHED or Path(settings.resume, FILE_NAME).exists()


def _way_out(path: Path) -> str:
    last = snapshots(path)[-1:]
    return f"--resume={last[0] if last else 'a snapshot'} starts a new run from its weights."
