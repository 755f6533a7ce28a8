"""The project as a stranger gets it: built, and installed far from the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers import ROOT, pixels_of, python, write_files

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="uses the layout of a POSIX environment"),
]


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel_made_from_the_sdist(folder):
    python("-m", "build", "--no-isolation", f"--outdir={folder}", ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of the working tree as it is, committed or not."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit --message=all"):
        run("git", *command.split(), cwd=folder)
    return f"git+{folder.as_uri()}"


def install(source, prefix):
    """A new environment borrows this one's dependencies. The hook that leads to the checkout is not followed there."""
    venv.create(prefix)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"
    run(prefix / "bin/python", "-m", "pip", "install", *options, source, cwd=prefix)
    return packages


def test_a_platform_wheel_runs_native_kernels_without_a_compiler(tmp_path):
    python("-m", "build", "--wheel", "--no-isolation", f"--outdir={tmp_path}", ROOT, HATCH_BUILD_HOOKS_ENABLE=1)
    (wheel,) = tmp_path.glob("*-py3-none-*_*.whl")
    install(wheel, prefix := tmp_path / "env")
    bare = {"cwd": tmp_path, "PATH": str(prefix / "bin"), "DNNLIB_CACHE_DIR": str(tmp_path / "cache")}
    assert os.environ["STYLEGAN_KERNELS"] == "native"
    assert "kernels-default-float" in run("python", ROOT / "tests/torch_utils/check_prebuilt.py", **bare)
    run("stylegan", "train", "--config=demo", "--kimg=0.016", "--device=cpu", **bare)
    assert not [*tmp_path.glob("cache/kernels/cpu*")]


@pytest.mark.parametrize("source", [wheel_made_from_the_sdist, git_url])
def test_the_demo_trains_and_samples_on_native_kernels(source, tmp_path):
    packages = install(source(tmp_path / "source"), prefix := tmp_path / "env")
    work = write_files(tmp_path / "work", {"training.py": "1 / 0", "metrics.py": "1 / 0"})
    interpreter, command = prefix / "bin/python", prefix / "bin/stylegan"

    assert run(interpreter, "-c", "import stylegan; print(stylegan.__file__)", cwd=work).startswith(str(packages))
    assert not (packages / "configs").exists()
    for path in ROOT.glob("torch_utils/kernels/*/*.*"):
        assert path.suffix == ".pyc" or (packages / path.relative_to(ROOT)).exists()
    assert os.environ["STYLEGAN_KERNELS"] == "native"
    program = [command] if source is git_url else [interpreter, "-m", "stylegan_cli"]
    output = run(*program, "train", "--config=demo", "--kimg=0.016", "--device=cpu", cwd=work)
    suggested = shlex.split(output.splitlines()[-1])  # An installed package has no generate.py.
    assert suggested[: len(program) + 1] == [*map(str, program), "generate"]
    run(*suggested, cwd=work)
    assert pixels_of(*work.glob("out/0*/seed0000.png")).shape == (32, 32, 3)
