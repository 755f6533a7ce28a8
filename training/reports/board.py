"""A run's TensorBoard file. PyTorch's writer works on a thread, where a full disk ends in a traceback or a hang."""

import io
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event as Record
from tensorboard.compat.proto.event_pb2 import SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dnnlib.files import append, staged
from stylegan.events import Event, Grid, Scores, Start, Tick
from stylegan.runs import Run

_SIDE = 1024  # Viewers get a corner of each grid: whole ones would add tens of megabytes apiece.


class Board:
    """Writes one event file. A TensorBoard that is already open forgets its steps from `purge_step` on."""

    def __init__(self, run_dir: Path, purge_step: int | None) -> None:
        self._path = Run(run_dir).new_board_file()
        self._opening = [Record(wall_time=time.time(), file_version="brain.Event:2")]
        if purge_step is not None:
            self._opening.append(Record(step=purge_step, session_log=SessionLog(status=SessionLog.START)))

    def add_scalars(self, values: Mapping[str, float], step: int, seconds: float) -> None:
        self._add((Summary.Value(tag=name, simple_value=value) for name, value in values.items()), step, seconds)

    def add_sheet(self, tag: str, sheet: np.ndarray, step: int, resolution: int) -> None:
        """Add the top left corner of a grid of images, each of which has the side `resolution`."""
        side = max(_SIDE, 2 * resolution)
        corner = sheet[:side, :side]
        height, width, channels = corner.shape
        Image.fromarray(corner[:, :, 0] if channels == 1 else corner).save(png := io.BytesIO(), "PNG")
        image = Summary.Image(height=height, width=width, colorspace=channels, encoded_image_string=png.getvalue())
        self._add([Summary.Value(tag=tag, image=image)], step, time.time())

    def _add(self, values: Iterable[Any], step: int, seconds: float) -> None:
        records = RecordWriter(data := io.BytesIO())
        for event in (*self._opening, Record(wall_time=seconds, step=step, summary=Summary(value=values))):
            records.write(event.SerializeToString())
        append(self._path, data.getvalue())
        self._opening = []


class _TensorBoard:
    """A callback. `side` is an image's longer side. If grids will be deleted, each gets a file of its own."""

    def __init__(self, side: int, will_delete_grids: bool) -> None:
        self._side, self._will_delete_grids, self._seconds = side, will_delete_grids, 0.0

    def __call__(self, event: Event) -> None:
        step = int(event.kimg)
        if isinstance(event, Start):
            self._board = Board(event.run.path, step + 1 if event.is_resumed else None)
        self._board._path = event.run.path / self._board._path.name  # The folder may have been renamed.
        match event:
            case Tick():
                self._seconds = event.statistics["Timing/total_sec"]
                self._board.add_scalars(event.statistics, step, self._seconds)
            case Scores():
                self._board.add_scalars({f"Metrics/{key}": v for key, v in event.values.items()}, step, self._seconds)
            case Grid(is_real=False) if self._will_delete_grids:
                path, board = event.run.board_grid_file(step), Board(event.run.path, None)
                path.parent.mkdir(exist_ok=True)
                with staged(path, empties_old=True) as board._path:
                    board.add_sheet("Images/fakes", event.pixels, step, self._side)
            case Grid():
                self._board.add_sheet(
                    "Images/reals" if event.is_real else "Images/fakes", event.pixels, step, self._side
                )
