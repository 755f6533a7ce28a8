"""Small runs, in this process or in others."""

import contextlib
import json
import os
import runpy
import signal
import subprocess
import sys
import time
from unittest import mock

import psutil
import pytest
import torch
from helpers import ROOT

import stylegan
from stylegan.formats import checkpoint_file
from training.runs import checkpoint

# A tick is three steps. ADA, path length and R1 all take part, at intervals that no tick or snapshot lines up with.
SMALL = {
    **{"data": "demo", "resolution": 8, "cbase": 64, "cmax": 4, "z_dim": 8, "w_dim": 8, "map_depth": 2, "grid": 2},
    **{"batch": 4, "gamma": 1, "tick": 0.012, "snap": 2, "kimg": 0.06, "device": "cpu", "metrics": "none"},
    **{"target": 0.01, "ada_kimg": 0.2, "d_reg_interval": 5},
}


def flags(folder, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "small.json").write_text(json.dumps(SMALL | changes))
    return f"--config={folder / 'small.json'}", f"--outdir={folder / 'runs'}"


def run_script(name, *arguments):
    """Run one of the checkout's scripts as `__main__`, but in this process, which saves importing PyTorch again."""
    with mock.patch.object(sys, "argv", [name, *map(str, arguments)]), pytest.raises(SystemExit) as ended:
        runpy.run_path(str(ROOT / name), run_name="__main__")
    assert ended.value.code == 0


def only_run(folder):
    (run,) = folder.glob("runs/[0-9]*")
    return run


def statistics(run):
    return [json.loads(line) for line in (run / "stats.jsonl").read_text().splitlines()]


def last_state(run):
    return checkpoint_file.decode(checkpoint.find(run)[0].read_bytes())


def saved_nimg(folder):
    return max((int(path.stem[-10:]) for path in folder.glob("runs/*/checkpoint-*.safetensors")), default=0)


def assert_same_state(a, b):
    for key in ("trainer", "ranks"):
        torch.testing.assert_close(last_state(a)[key], last_state(b)[key], atol=0, rtol=0)


def assert_is_the_current_model(source, run):
    torch.testing.assert_close(stylegan.load(source).state_dict(), last_state(run)["trainer"]["G_ema"], atol=0, rtol=0)


def wait_until(condition, *processes, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in processes), [process.output() for process in processes]
        time.sleep(0.01)
    return result


@contextlib.contextmanager
def started(log, *arguments, program=(ROOT / "train.py",), **options):
    """A process in a group of its own, of which nothing is left after the block."""
    with log.open("w") as output:
        command = [sys.executable, *map(str, (*program, *arguments))]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
        process = subprocess.Popen(
            command, stdout=output, stderr=output, start_new_session=True, env=environment, cwd=ROOT, **options
        )
    process.output = log.read_text
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
