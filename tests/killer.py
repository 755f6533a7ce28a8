"""Trains once in peace, and once with 20 stops at random moments, after each of which the data or the runs move.

Usage: killer.py FOLDER FLAG... The images are in FOLDER/photos.
"""

import contextlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

from stylegan_cli.train import train

GENTLE_SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP


def start(outdir, data):
    if pid := os.fork():
        return pid
    os.setsid()
    fork = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda _: fork
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    status = train([*sys.argv[2:], f"--outdir={outdir}", f"--data={data}", "--continue"], standalone_mode=False)
    sys.stdout.flush()
    os._exit(status or 0)


def wait_for(condition, pid):
    while not condition():
        assert os.waitpid(pid, os.WNOHANG) == (0, 0), "the run ended before it could be killed"
        time.sleep(0.0002)


if __name__ == "__main__":
    whole, broken, photos = (Path(sys.argv[1], name) for name in ("whole", "broken", "photos"))
    # One step here does the imports and the kernels' self-checks for all the forks.
    warm_up = f"--outdir={sys.argv[1]}/warm", f"--data={photos}", "--gpus=1", "--kimg=0.001"
    train([*sys.argv[2:], *warm_up], standalone_mode=False)
    sys.stdout.flush()
    assert os.waitpid(start(whole, photos), 0)[1] == 0
    random.seed(0)
    stops, in_mid_save = [], 0

    def files(pattern):
        return set(broken.glob(f"[0-9]*/{pattern}"))

    def at_random_until(condition, pid):
        """Some way into a step. However fast the machine is, the run gets no further than its next checkpoint."""
        deadline = time.monotonic() + random.uniform(0, 0.1)
        wait_for(lambda: time.monotonic() > deadline or condition(), pid)

    def progress():
        before = files("checkpoint-*")
        return lambda: files("checkpoint-*") - before

    for turn in range(20):
        pid = start(broken, photos)
        if turn % 4 != 0:  # Every fourth dies as it starts.
            wait_for(progress(), pid)
        if turn % 4 == 1:
            wait_for(lambda: files(".*.partial"), pid)
        else:
            at_random_until(progress(), pid)
        number = signal.SIGKILL if turn % 4 < 2 else GENTLE_SIGNALS[turn % 3]
        if number == signal.SIGKILL:
            with contextlib.suppress(ProcessLookupError):  # It may not have its group yet.
                os.killpg(pid, number)
        (os.kill if number == signal.SIGKILL else os.killpg)(pid, number)
        stops.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        in_mid_save += bool(files(".*.partial"))

        if turn % 3 == 0:  # As to a cluster's scratch space.
            photos = shutil.copytree(photos, photos.with_name(f"copy-{turn}"))
        else:
            photos = photos.rename(photos.with_name(f"photos-{turn}"))
        if broken.exists():
            broken = broken.rename(broken.with_name(f"broken-{turn}"))
        for run in broken.glob("[0-9]*"):
            run.rename(run.with_name(f"00000-renamed-{turn}"))
    assert os.waitpid(start(broken, photos), 0)[1] == 0
    print(json.dumps([stops, in_mid_save]))
