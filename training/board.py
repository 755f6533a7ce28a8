"""A run's TensorBoard file. PyTorch's writer works on a thread, where a full disk ends in a traceback or a hang."""

import io
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dnnlib.files import append

_SIDE = 1024  # TensorBoard gets a corner of each sheet: whole ones would add tens of megabytes apiece.


class Board:
    """A viewer that is already open forgets its steps from `purge_step` on."""

    def __init__(self, run_dir: Path, purge_step: int | None) -> None:
        self._path = run_dir / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"  # Viewers read them by name.
        self._opening = [Event(wall_time=time.time(), file_version="brain.Event:2")]
        if purge_step is not None:
            self._opening.append(Event(step=purge_step, session_log=SessionLog(status=SessionLog.START)))

    def add_scalars(self, values: Mapping[str, float], step: int, seconds: float) -> None:
        self._add((Summary.Value(tag=name, simple_value=value) for name, value in values.items()), step, seconds)

    def add_sheet(self, tag: str, sheet: np.ndarray, step: int, resolution: int) -> None:
        corner = sheet[: max(_SIDE, 2 * resolution), : max(_SIDE, 2 * resolution)]
        height, width, channels = corner.shape
        Image.fromarray(corner[:, :, 0] if channels == 1 else corner).save(png := io.BytesIO(), "PNG")
        image = Summary.Image(height=height, width=width, colorspace=channels, encoded_image_string=png.getvalue())
        self._add([Summary.Value(tag=tag, image=image)], step, time.time())

    def _add(self, values: Iterable[Any], step: int, seconds: float) -> None:
        records = RecordWriter(data := io.BytesIO())
        for event in (*self._opening, Event(wall_time=seconds, step=step, summary=Summary(value=values))):
            records.write(event.SerializeToString())
        append(self._path, data.getvalue())
        self._opening = []
