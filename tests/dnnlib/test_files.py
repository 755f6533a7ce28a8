import os
import subprocess
import sys

import pytest
from helpers import ROOT

from dnnlib import files


def test_what_a_killed_writer_left_goes_when_the_file_is_written_again(tmp_path):
    program = "import os, sys, dnnlib.files as f\nwith f.atomic_write(sys.argv[1]): os._exit(0)"
    for name in ("a", "b"):
        subprocess.run([sys.executable, "-c", program, tmp_path / name], check=True, cwd=ROOT)
    with files.atomic_write(tmp_path / "a"):
        files._partial_files.cache_clear()
        with files.atomic_write(tmp_path / "a"):  # A writer that is alive keeps its file.
            assert len(list(tmp_path.glob(".*.partial"))) == 3
    assert len(list(tmp_path.glob(".*.partial"))) == 1


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_discarding_a_link_spares_the_contents(link, tmp_path):
    (tmp_path / "kept").write_text("weights")
    link(tmp_path / "kept", tmp_path / "link")
    files.discard(tmp_path / "link")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "weights"}


def test_a_file_that_was_set_aside_returns_unless_its_successor_has_come(tmp_path):
    for name in (".a.replaced", ".b.replaced", "b"):
        (tmp_path / name).write_text(name)
    files.remove_leftovers(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": ".a.replaced", "b": "b"}
