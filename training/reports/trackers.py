"""Callbacks for Weights & Biases and MLflow. `--log-to` uses them as they are; pass one yourself to set its options.

Both send the settings, every tick's statistics, the scores and the grids. A run that is resumed continues in the same
entry. If a tracker cannot be reached at the start, that is an error. Later it only earns a warning.
"""

import abc
import json
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from dnnlib import text
from dnnlib.errors import UserError, first_line
from dnnlib.extras import require
from dnnlib.notices import notify_once
from stylegan.events import End, Event, Grid, Scores, Start, Tick
from stylegan.runs import Run
from training.runs.files import write_text

__all__ = ["MLflow", "WeightsAndBiases"]

_PROJECT = "stylegan"
_LARGEST_SIDE = 2048  # Trackers get a corner of each grid. Whole ones can take tens of megabytes.


class _Tracker(abc.ABC):
    package: str

    def __init__(self) -> None:
        require(f"--log-to={self.package}", self.package)

    def __call__(self, event: Event) -> None:
        try:
            self._handle(event)
        except Exception as error:
            if isinstance(event, Start):
                raise UserError(
                    f"Cannot start logging to {self.package}: {first_line(error).rstrip('.')}. Fix that, or "
                    f"leave {self.package} out of --log-to."
                ) from error
            notify_once(f"Warning: cannot log to {self.package}: {first_line(error).rstrip('.')}. Training goes on.")

    def _handle(self, event: Event) -> None:
        match event:
            case Start():
                file = event.run.trackers_file
                ids = text.read_json(file) if file.exists() else {}
                ids[self.package] = self._start(event.run, ids.get(self.package))
                write_text(file, json.dumps(ids))
            case Tick():
                self._log_numbers(event.statistics, event.kimg)
            case Scores():
                self._log_numbers({f"Metrics/{key}": value for key, value in event.values.items()}, event.kimg)
            case Grid():
                corner = event.pixels[:_LARGEST_SIDE, :_LARGEST_SIDE]
                self._log_image("reals" if event.is_real else "fakes", corner, event.kimg)
            case End():
                self._end(event.outcome)

    @abc.abstractmethod
    def _start(self, run: Run, earlier_id: str | None) -> str:
        """Open the tracker's entry for the run, and return its id."""

    @abc.abstractmethod
    def _log_numbers(self, values: Mapping[str, float], kimg: float) -> None: ...

    @abc.abstractmethod
    def _log_image(self, name: str, pixels: np.ndarray, kimg: float) -> None: ...

    @abc.abstractmethod
    def _end(self, outcome: str) -> None: ...


class WeightsAndBiases(_Tracker):
    """Reports to Weights & Biases, with kimg along the x axis. If `wandb.init` has been called, that run is used.

    Args:
        **options: For `wandb.init`. The project is `$WANDB_PROJECT`, or else `stylegan`.
    """

    package = "wandb"

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = options

    def _start(self, run: Run, earlier_id: str | None) -> str:
        import wandb

        self._is_borrowed = wandb.run is not None
        defaults: dict[str, Any] = {
            "project": os.environ.get("WANDB_PROJECT", _PROJECT),
            "name": os.environ.get("WANDB_NAME", run.path.name),
            "dir": os.environ.get("WANDB_DIR", run.path),
            "settings": wandb.Settings(console="off"),  # Otherwise it takes over the streams that feed the run's log.
            **({"id": earlier_id, "resume": "allow"} if earlier_id else {}),
        }
        self._run = wandb.run or wandb.init(**defaults | self._options)
        self._run.config.update(run.settings, allow_val_change=True)
        # The tracker's own steps cannot go back, as a run does when it is resumed from an earlier checkpoint.
        self._run.define_metric("*", step_metric="kimg")
        return self._run.id

    def _log_numbers(self, values: Mapping[str, Any], kimg: float) -> None:
        self._run.log({**values, "kimg": kimg})

    def _log_image(self, name: str, pixels: np.ndarray, kimg: float) -> None:
        import wandb

        self._log_numbers({f"Images/{name}": wandb.Image(_as_picture(pixels))}, kimg)

    def _end(self, outcome: str) -> None:
        if not self._is_borrowed:
            self._run.finish(exit_code=int(outcome == "failed"))


class MLflow(_Tracker):
    """Reports to MLflow. Its steps count images. If `mlflow.start_run` has been called, that run is used.

    Args:
        experiment: The experiment's name. The default is `$MLFLOW_EXPERIMENT_NAME`, or else `stylegan`.
        tracking_uri: The server or database. The default is MLflow's own, which `$MLFLOW_TRACKING_URI` sets.
    """

    package = "mlflow"

    def __init__(self, experiment: str | None = None, tracking_uri: str | None = None) -> None:
        super().__init__()
        self._experiment, self._tracking_uri = experiment, tracking_uri

    def _start(self, run: Run, earlier_id: str | None) -> str:
        import mlflow
        from mlflow.entities import Param

        self._client = client = mlflow.MlflowClient(self._tracking_uri)
        active = mlflow.active_run()
        self._is_borrowed = active is not None
        entry = active or self._earlier_entry(earlier_id) or self._new_entry(run)
        self._id = entry.info.run_id
        client.update_run(self._id, "RUNNING")
        # MLflow lets no parameter change, so a resumed run keeps its first ones there.
        fresh = {name: value for name, value in run.settings.items() if name not in entry.data.params}
        client.log_batch(self._id, params=[Param(name, str(value)) for name, value in fresh.items()])
        return self._id

    def _earlier_entry(self, run_id: str | None) -> Any:
        from mlflow.exceptions import MlflowException

        try:
            return run_id and self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            notify_once("Note: MLflow does not know the earlier part of this run, so it starts a new entry.")
            return None

    def _new_entry(self, run: Run) -> Any:
        name = self._experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        found = self._client.get_experiment_by_name(name)
        experiment_id = found.experiment_id if found else self._client.create_experiment(name)
        return self._client.create_run(experiment_id, run_name=run.path.name)

    def _log_numbers(self, values: Mapping[str, float], kimg: float) -> None:
        from mlflow.entities import Metric

        now, step = round(1000 * time.time()), round(1000 * kimg)
        self._client.log_batch(self._id, metrics=[Metric(name, value, now, step) for name, value in values.items()])

    def _log_image(self, name: str, pixels: np.ndarray, kimg: float) -> None:
        self._client.log_image(self._id, _as_picture(pixels), f"grids/{name}{round(1000 * kimg):09d}.png")

    def _end(self, outcome: str) -> None:
        if not self._is_borrowed:
            self._client.set_terminated(self._id, {"stopped": "KILLED"}.get(outcome, outcome.upper()))


def _as_picture(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


_BY_NAME: dict[str, type[_Tracker]] = {"wandb": WeightsAndBiases, "mlflow": MLflow}
