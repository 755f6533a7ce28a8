"""What a training run shows on the console, and the help of the commands."""

import os
import re
import shlex
import subprocess
import sys

import click
import pytest
from helpers import ROOT, pixels_of, succeed, write_dataset
from PIL import Image
from runs import flags, only_run

from stylegan_cli.main import COMMANDS, main
from training._commands import SCRIPTS, command, in_users_form


def on_a_terminal(*arguments, cwd):
    """Run Python with a terminal for its output, and return all that it writes there."""
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 160))
    with subprocess.Popen([sys.executable, *arguments], cwd=cwd, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        written = b""
        with open(ours, "rb", 0) as terminal:  # noqa: PTH123
            try:
                while chunk := terminal.read(4096):
                    written += chunk
            except OSError:  # Linux reports the end of a terminal's output as an error.
                pass
    assert process.returncode == 0, written
    return written.decode()


def visible_lines(written):
    """The lines that remain on a terminal, where a carriage return lets later text overwrite the line."""
    return [line.rstrip("\r").rpartition("\r")[2].rstrip() for line in written.split("\n")[:-1]]


@pytest.mark.long
def test_the_demo_prints_a_screenful_and_a_bar_and_ends_with_a_command_that_works(tmp_path):
    """As in `make demo`, train.py is followed by generate.py. Only the run is shorter."""
    written = on_a_terminal(ROOT / "train.py", "--cfg=demo", "--minutes=0.01", "--outdir=my runs/$5", cwd=tmp_path)
    lines, (run,) = visible_lines(written), (tmp_path / "my runs/$5").iterdir()
    assert re.search(r"\d+%\|.*\| 0\.0/0\.01 min, \ds left", written)
    assert not any("%|" in line for line in lines)
    assert [line.partition(":")[0] for line in lines[:9]] == [
        *("Data", "Read as", "Model", "Methods", "Batch size", "Device", "Length", "Results", "")
    ]

    assert shlex.split(lines[-1])[1:3] == [str(ROOT / "generate.py"), f"--network={run.relative_to(tmp_path)}"]
    sampling = subprocess.run(lines[-1], shell=True, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert pixels_of(tmp_path / "out" / run.name / "grid.png").shape == (128, 128, 3)
    printed = lines + (sampling.stdout + sampling.stderr).splitlines()
    assert len([line for line in printed if not line.startswith("tick ")]) <= 30

    log = (run / "log.txt").read_bytes().decode()
    assert not re.search(r"[\r\x1b]|%\|", log)
    assert re.findall(r"(?m)^tick .*\d", log) == [line for line in lines if line.startswith("tick ")]
    assert {"Samples:             samples.png", "Animation:           morph.gif"} < set(lines)
    with Image.open(run / "samples.png") as samples, Image.open(run / "morph.gif") as morph:
        assert (samples.size, morph.size, morph.n_frames) == ((1152, 768), (384, 192), 75)


@pytest.mark.parametrize("verbose", [False, True])
def test_details_go_to_the_log_and_to_verbose_while_warnings_always_show(verbose, tmp_path):
    data = write_dataset(tmp_path / "a", 8)
    (data / "00000/broken.png").write_text("no image")
    small = flags(tmp_path, data=str(data), kimg=0.008, metrics="fd_resnet18", metric_samples=10)
    output = succeed("train", *small, *["--verbose"] * verbose)
    log = (only_run(tmp_path) / "log.txt").read_text()
    for detail in ('"G_kwargs": {', "synthesis.b8.conv0", "b4.mbstd", "Training duration:"):
        assert (log.count(detail), output.count(detail)) == (1, verbose), detail
    for essential in ("Warning: skipped 00000/broken.png", "tick 1 ", '{"results": {"fd_resnet18": '):
        assert (log.count(essential), output.count(essential)) == (1, 1), essential
    assert f"--network={only_run(tmp_path) / 'network-best.pkl'}" in shlex.split(output.splitlines()[-1])


@pytest.mark.parametrize("labels", ["class\na\nb", "sex,age\nf,20.5\nm,61.5"])
def test_the_next_command_of_a_conditional_run_has_a_label(labels, tmp_path, monkeypatch):
    monkeypatch.chdir(write_dataset(tmp_path / "a", 8, images=2).parent)
    files = "file", "00000/img00000000.png", "00000/img00000001.png"
    (tmp_path / "a.csv").write_text("\n".join(map(",".join, zip(files, labels.split(), strict=True))))
    output = succeed("train", *flags(tmp_path, data="a", labels="a.csv", kimg=0.004))
    program, *arguments = shlex.split(output.splitlines()[-1])
    assert program == "stylegan"
    assert "Wrote 16 images" in succeed(*arguments)


@pytest.mark.skipif(os.name == "nt", reason="the expected commands are quoted for a POSIX shell")
@pytest.mark.parametrize(
    ("started", "is_on_path", "generate", "info"),
    [
        ("my env/stylegan", True, "stylegan generate", "stylegan info"),
        ("my env/stylegan", False, "'my env/stylegan' generate", "'my env/stylegan' info"),
        (ROOT / "train.py", True, f"python {shlex.quote(str(ROOT / 'generate.py'))}", "python -m stylegan_cli info"),
        (
            "lib/stylegan_cli/__main__.py",
            False,
            *(f"'my env/python' -m stylegan_cli {n}" for n in ("generate", "info")),
        ),
        ("train.py", True, "stylegan generate", "stylegan info"),  # A user's own script of that name.
    ],
    ids=["installed", "installed but not activated", "checkout", "module", "another program"],
)
def test_commands_are_suggested_in_the_form_that_the_user_has(
    started, is_on_path, generate, info, tmp_path, monkeypatch
):
    for folder in ("my env", "system"):
        (tmp_path / folder).mkdir()
        for name in ("python", "stylegan"):
            (tmp_path / folder / name).touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / ("my env" if is_on_path else "system")))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "my env/python"))
    monkeypatch.setattr(sys, "argv", [str(started)])
    assert (command("generate"), command("info")) == (generate, info)
    assert in_users_form("python generate.py --seeds=0") == f"{generate} --seeds=0"
    assert f"  {generate} --network=" in succeed("generate", "--help")
    assert f" {generate} --network=" in succeed("info", ROOT / "tests/released/run-1/export.safetensors")


def test_every_script_runs_the_command_that_it_stands_for():
    for name, script in SCRIPTS.items():
        assert f"from stylegan_cli.{name} import {name}" in (ROOT / script).read_text()


def test_help_is_grouped_by_topic():
    _, *sections = re.split(r"(?m)^(?=[A-Z][\w ,']+:$)", succeed("train", "--help"))
    topics = {section.partition(":")[0]: re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", section) for section in sections}
    assert topics["Basics"][:2] == ["--data", "--cfg"]
    assert topics["Augmentation"] == ["--aug", "--p", "--target", "--augpipe", "--DiffAugment"]
    assert topics["Other options"] == ["--help"]
    assert sum(map(len, topics.values())) == len(main.commands["train"].params) + 1
    assert re.search(r"Using a model:\n  generate +Make images with a trained network\.\n", succeed("--help"))


@pytest.mark.parametrize("one", [*COMMANDS, *main.commands["spectra"].commands.values()], ids=lambda one: one.name)
def test_every_option_has_help_that_names_no_script(one):
    texts = [option.help for option in one.params if isinstance(option, click.Option)]
    assert all(texts)
    assert one.name == "run" or not re.search(r"\w\.py\b", " ".join([one.help, *texts]))
    if getattr(one, "topics", None) and one is not main.commands["spectra"]:
        assert re.search(r"Other options:\n  -h, --help .*\n$", succeed(one.name, "--help"))
