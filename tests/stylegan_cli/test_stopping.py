"""Commands that read data are stopped by real signals, half-way through what they write."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import tarfile
import threading
import time
import zipfile

import numpy as np
import pytest
from helpers import ROOT, encode, write_files

from dnnlib._signals import _REPEAT_SECONDS, Terminated, exiting_on_signals
from stylegan.data.sources import _webdataset, tars

PICTURE = encode(np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8))

pytestmark = [pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals"), pytest.mark.usefixtures("cache")]


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "photos.zip", {f"{index}.png": PICTURE for index in range(500)})


def stopped(number, folder, pattern, *arguments):
    """The exit code of a command that gets the signal once a file that fits `pattern` has grown past 64 KiB."""

    def is_writing():
        with contextlib.suppress(FileNotFoundError):
            return any(path.stat().st_size >= 2**16 for path in folder.glob(pattern))

    command = [sys.executable, "-m", "stylegan_cli", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        while not is_writing():
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.002)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[0]
    return process.returncode


@pytest.mark.parametrize(
    ("name", "dest", "pattern", "code"),
    [
        ("SIGTERM", "old.zip", ".*.partial", 143),
        ("SIGHUP", "new", ".*.partial/*/*.png", 129),
        ("SIGINT", "new.zip", ".*.partial", 1),
    ],
)
@pytest.mark.long
def test_a_stopped_dataset_tool_leaves_things_as_they_were(name, dest, pattern, code, photos, tmp_path):
    out = write_files(tmp_path / "out", {"old.zip": "earlier"})
    flags = f"--source={photos}", f"--dest={out / dest}", "--resolution=512"
    assert stopped(signal.Signals[name], out, pattern, "dataset", *flags) == code
    assert {path.name: path.read_text() for path in out.iterdir()} == {"old.zip": "earlier"}


def test_a_stop_while_a_tar_is_unpacked_leaves_no_half_of_it_in_the_cache(cache, tmp_path):
    member = tarfile.TarInfo()
    member.size = len(PICTURE)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for index in range(5000):
            member.name = f"{index}.png"
            archive.addfile(member, io.BytesIO(PICTURE))
    flags = f"--source={tmp_path / 'a.tar'}", f"--dest={tmp_path / 'a.zip'}"
    assert stopped(signal.SIGTERM, cache, "datasets/*/.*.partial", "dataset", *flags) == 143
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM", "SIGINT"])
def test_a_repeated_signal_does_not_cut_the_cleaning_short(name):
    number, done = signal.Signals[name], []

    def work():
        try:
            signal.raise_signal(number)
            done.append("work")
        finally:
            signal.raise_signal(number)
            done.append("cleaning")

    with pytest.raises(KeyboardInterrupt if name == "SIGINT" else Terminated), exiting_on_signals():
        work()
    assert done == ["cleaning"]


def test_ctrl_c_can_be_caught_on_purpose_and_works_again_afterwards():
    with exiting_on_signals():
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
            time.sleep(3 * _REPEAT_SECONDS)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("name", "code"), [("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_that_arrives_inside_a_finalizer_still_stops_the_work(name, code):
    done = []

    class Unclosed(io.RawIOBase):
        def close(self):
            signal.raise_signal(signal.Signals[name])

    def work():
        try:
            Unclosed()
            for _ in range(1000):
                time.sleep(0.01)
            done.append("work")
        finally:
            time.sleep(3 * _REPEAT_SECONDS)
            done.append("cleaning")

    threads = set(threading.enumerate())
    with pytest.raises(Terminated) as stop, exiting_on_signals():
        work()
    assert (stop.value.code, done) == (code, ["cleaning"])
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize(
    "read", [lambda path: tars._repack(path, "a.tar", io.BytesIO()), lambda path: list(_webdataset._records(path, "a"))]
)
def test_the_files_of_a_tar_are_not_left_to_finalizers(read, tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in "ab":
            archive.addfile(tarfile.TarInfo(name))
    contents, extract = [], tarfile.TarFile.extractfile
    monkeypatch.setattr(tarfile.TarFile, "extractfile", lambda *given: contents.append(extract(*given)) or contents[-1])
    read(tmp_path / "a.tar")
    assert [content.closed for content in contents] == [True, True]


@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT"])
def test_signals_that_nohup_or_a_shell_turned_off_stay_off(name, request):
    before = signal.signal(signal.Signals[name], signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.Signals[name], before))  # Later tests' processes inherit it.
    with exiting_on_signals():
        assert signal.getsignal(signal.Signals[name]) == signal.SIG_IGN


def test_a_stop_while_an_archive_has_a_member_open_is_still_a_stop(tmp_path):
    archive = zipfile.ZipFile(tmp_path / "a.zip", "w")
    with archive.open("a.png", "w"), pytest.raises(Terminated), exiting_on_signals(), archive:
        signal.raise_signal(signal.SIGTERM)
    archive.close()
    with pytest.raises(ValueError, match="no stop"), exiting_on_signals():
        raise ValueError("no stop")
