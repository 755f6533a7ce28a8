"""Trains once in peace, and once with SIGKILL at 20 random moments. Usage: killer.py FOLDER FLAG..."""

import contextlib
import json
import multiprocessing
import os
import random
import signal
import sys
import time
from pathlib import Path

from stylegan_cli.train import train


def start(outdir):
    if pid := os.fork():
        return pid
    os.setsid()
    fork = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda _: fork
    train([*sys.argv[2:], f"--outdir={outdir}", "--continue"], standalone_mode=False)
    sys.stdout.flush()
    os._exit(0)


def wait_for(condition, pid):
    while not condition():
        assert os.waitpid(pid, os.WNOHANG) == (0, 0), "the run ended before it could be killed"
        time.sleep(0.0002)


if __name__ == "__main__":
    whole, broken = Path(sys.argv[1], "whole"), Path(sys.argv[1], "broken")
    # One step here does the imports and the kernels' self-checks for all the forks.
    train([*sys.argv[2:], f"--outdir={sys.argv[1]}/warm", "--gpus=1", "--kimg=0.001"], standalone_mode=False)
    sys.stdout.flush()
    assert os.waitpid(start(whole), 0)[1] == 0
    random.seed(0)
    kills = in_mid_save = 0

    def files(pattern):
        return set(broken.glob(f"[0-9]*/{pattern}"))

    def at_random_until(condition, pid):
        """Some way into a step. However fast the machine is, the run gets no further than its next checkpoint."""
        deadline = time.monotonic() + random.uniform(0, 0.1)
        wait_for(lambda: time.monotonic() > deadline or condition(), pid)

    def progress():
        before = files("checkpoint-*")
        return lambda: files("checkpoint-*") - before

    while kills < 20:
        pid = start(broken)
        if kills % 4 != 0:  # Every fourth dies as it starts.
            wait_for(progress(), pid)
        if kills % 4 == 1:
            wait_for(lambda: files(".*.partial"), pid)
        else:
            at_random_until(progress(), pid)
        with contextlib.suppress(ProcessLookupError):  # It may not have its group yet.
            os.killpg(pid, signal.SIGKILL)
        os.kill(pid, signal.SIGKILL)
        kills += os.waitpid(pid, 0)[1] == signal.SIGKILL
        in_mid_save += bool(files(".*.partial"))
    assert os.waitpid(start(broken), 0)[1] == 0
    print(json.dumps([kills, in_mid_save]))
