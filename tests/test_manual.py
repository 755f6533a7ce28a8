"""The commands that the manual shows are run, in their order, and its links and messages are looked up."""

import ast
import re
import shlex
import subprocess

import pytest
from conformance import read
from helpers import ROOT, photographs, succeed

from stylegan.formats.published import PUBLISHED

SCRIPTS = {
    "train.py": "train",
    "generate.py": "generate",
    "calc_metrics.py": "metrics",
    "gen_video.py": "video",
    "style_mixing.py": "mix",
    "projector.py": "project",
    "avg_spectra.py": "spectra",
}
# The last of two equal flags counts. These change how long a command takes, and not what it does.
BRIEFLY = {
    "train": "--kimg=0.004 --batch=4 --batch-gpu=4 --gpus=1 --device=cpu --resolution=16 --metrics=none -c a.toml",
    "metrics": "--metric-samples=10",
    "video": "--w-frames=2",
    "project": "--num-steps=2 --loss=resnet18",
}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    return [shlex.split(line, comments=True) for line in "".join(blocks).replace("\\\n", "").splitlines()]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/tools.md", pytest.param("docs/recipes.md", marks=pytest.mark.slow)]
)
def test_the_commands_run(page, tmp_path, server, monkeypatch):
    for name, stand_in in {"ffhq256": "sg2_rgb", "stylegan3-t-ffhqu-256x256": "sg3t_rgb"}.items():
        server.files[name] = read(f"networks/{stand_in}.pkl")
        monkeypatch.setitem(PUBLISHED, name, f"{server.root}/{name}")
    (tmp_path / "model.pkl").write_bytes(server.files["ffhq256"])
    (tmp_path / "tuned.pkl").write_bytes(server.files["ffhq256"])
    (photographs(tmp_path / "photos", 12) / "0.jpg").rename(tmp_path / "photo.jpg")
    (tmp_path / "a.toml").write_text("grid = 2")
    monkeypatch.chdir(tmp_path)

    assert commands(page)
    for program, *arguments in commands(page):
        if program == "make":  # These two are what runs the tests.
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
            continue
        name, flags = SCRIPTS[arguments[0]] if program == "python" else arguments[0], arguments[1:]
        assert program == "stylegan" or (ROOT / arguments[0]).exists()
        if name == "train":
            succeed(name, *flags, "--dry-run")
            flags += [] if any(flag.startswith("--resume") for flag in flags) else ["--cbase=128", "--cmax=4"]
        tuning = ["--tune-steps=1"] * any(flag.startswith("--tune-steps") for flag in flags)
        succeed(name, *flags, *BRIEFLY.get(name, "").split(), *tuning)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_troubleshooting_quotes_messages_that_exist():
    sources = [
        path
        for package in ("dnnlib", "torch_utils", "stylegan*", "metrics", "training")
        for path in ROOT.glob(f"{package}/**/*.py")
    ]
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_bytes())))
    texts = "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    ours = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8").partition("## Errors of NVIDIA's code")[0]
    quoted = re.findall(r"(?m)^\| `(.*?)` \|", ours)
    assert len(quoted) > 20
    assert [part for message in quoted for part in message.split("…") if part.strip() not in texts] == []
