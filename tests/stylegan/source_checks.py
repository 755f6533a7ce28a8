"""Checks that the tests of every kind of source share."""

import contextlib
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stylegan.data import codecs
from stylegan.data.sources import open_source

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
CLASSES = [0, 2, 1, 1, 0, 2]


def picture(source, index):
    stored = source.read(index)
    if isinstance(stored, np.ndarray):
        return stored
    with stored:
        return np.asarray(codecs.open_picture(stored, source.describe(index)))


def pictures(data, **options):
    """Read the images as the threads of another process would, after this process has used the source."""
    with contextlib.closing(open_source(data, **options)) as source:
        picture(source, 0)
        with contextlib.closing(pickle.loads(pickle.dumps(source))) as copy, ThreadPoolExecutor(3) as pool:
            return [found.tolist() for found in pool.map(lambda index: picture(copy, index), range(len(copy.names)))]


def labels(data, kept=None):
    with contextlib.closing(open_source(data)) as source:
        found = source.labels(np.arange(len(source.names)) if kept is None else np.array(kept))
        return found and (found.values.tolist(), found.class_names)


def cached_files(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*") if path.is_file() and path.name != ".lock"}
