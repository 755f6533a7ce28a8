"""A signal that stops a build is a stop, and no failure of the build."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
from helpers import ROOT

from dnnlib._signals import Terminated
from torch_utils import kernels
from torch_utils.kernels import build
from torch_utils.kernels.cpu import library
from torch_utils.kernels.errors import BuildError
from torch_utils.ops.upfirdn2d import upfirdn2d

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX processes and limits")

# For each line of input, this starts the real build with the handlers that the line names, and says how it ended.
BUILDER = """
import json, signal, sys, torch
from dnnlib._signals import exiting_on_signals
from torch_utils import custom_ops, kernels
from torch_utils.ops.upfirdn2d import upfirdn2d
custom_ops.verbosity = "none"
for line in sys.stdin:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    with exiting_on_signals():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if "note" in line else ():
            signal.signal(number, lambda *_: None)
        if "nohup" in line:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        try:
            ending = repr(upfirdn2d(torch.ones(1, 1, 2, 2), None))
        except BaseException as error:
            ending = repr(error)
    print(json.dumps([ending, len(kernels._failures), len(kernels._verdicts)]), flush=True)
"""
ENDINGS = {signal.SIGINT: "KeyboardInterrupt()", signal.SIGTERM: "Terminated(143)", signal.SIGHUP: "Terminated(129)"}


class Builder:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def start(self, handlers):
        print(handlers, file=self.process.stdin, flush=True)
        return self.compiling()

    def compiling(self, other_than=None):
        """The ninja process, once it has started a compiler."""
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(self.process.pid).children():
                    if child != other_than and child.name() == "ninja" and child.children():
                        return child
            time.sleep(0.005)
        pytest.fail("no build started")

    def assert_stopped_by(self, number):
        assert json.loads(self.process.stdout.readline()) == [ENDINGS[number], 0, 0]
        assert not [*self.folder.glob("tmp/*"), *self.folder.glob("cache/kernels/*")]
        assert not psutil.Process(self.process.pid).children()


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builder")
    (folder / "tmp").mkdir()
    variables = {"DNNLIB_CACHE_DIR": str(folder / "cache"), "TMPDIR": str(folder / "tmp"), "STYLEGAN_KERNELS": "auto"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, "-c", BUILDER]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, start_new_session=True, **pipes) as process:
        yield Builder(process, folder)


@pytest.mark.parametrize("handlers", ["raise", "note"])  # As in most commands, and as in the trainer.
@pytest.mark.parametrize("number", ENDINGS)
@pytest.mark.long
def test_a_signal_to_the_process_group(builder, number, handlers):
    builder.start(handlers)
    os.killpg(builder.process.pid, number)
    builder.assert_stopped_by(number)


def test_a_signal_to_python_alone_ends_the_build_too(builder):
    builder.start("raise")
    builder.process.terminate()
    builder.assert_stopped_by(signal.SIGTERM)


def test_a_signal_to_ninja_alone(builder):
    builder.start("note").terminate()
    builder.assert_stopped_by(signal.SIGTERM)


def test_under_nohup_the_build_goes_on_after_a_hangup(builder):
    first = builder.start("note nohup")
    os.killpg(builder.process.pid, signal.SIGHUP)
    builder.compiling(other_than=first)
    os.killpg(builder.process.pid, signal.SIGINT)
    builder.assert_stopped_by(signal.SIGINT)


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ("kill -TERM $$", Terminated),
        ("exit 130", KeyboardInterrupt),
        ("kill -KILL $$", BuildError),
        ("false", BuildError),
    ],
)
def test_only_a_signal_to_stop_is_a_stop(script, kind):
    with pytest.raises(kind):
        build.run(["sh", "-c", script], "a kernel", "")
    with pytest.raises((KeyboardInterrupt, Terminated) if kind is not BuildError else kind):
        build.run_ninja({}, [build.Step(["sh", "-c", script], [], "out")], "a kernel", "")


def test_the_next_call_after_a_stop_runs_the_kernels(monkeypatch):
    monkeypatch.setenv("STYLEGAN_KERNELS", "auto")
    for module, name in ((kernels, "_verdicts"), (kernels, "_failures"), (library, "_libraries")):
        monkeypatch.setattr(module, name, {})
    with monkeypatch.context() as stopped:
        stopped.setenv("CXX", "sh -c 'kill -TERM $$'")
        with pytest.raises(Terminated):
            upfirdn2d(torch.ones(1, 1, 2, 2), None)
    assert upfirdn2d(torch.ones(1, 1, 2, 2), None, gain=3).sum() == 12
    assert [*kernels._verdicts.values()] == [True]
