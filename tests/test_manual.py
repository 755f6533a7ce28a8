"""The manual's examples run, its links and quoted messages exist, and its site has the generated references."""

import ast
import re
import shutil
import sys

import manual
import numpy as np
import pytest
from conformance import read
from helpers import ROOT, encode, photographs, python, succeed, write_files
from local_hub import serve_hub
from runs import flags

import stylegan
from stylegan.formats.published import PUBLISHED
from stylegan_cli.main import main
from training.config.settings import RULES

PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
PACKAGES = "dnnlib", "torch_utils", "stylegan", "stylegan_cli", "metrics", "training"
SOURCES = [path for package in PACKAGES for path in ROOT.glob(f"{package}/**/*.py")]
# The first has no examples. Those of the other two measure the machine, and only their flags are checked.
NOT_FOLLOWED = "docs/papers.md", "docs/performance.md", "docs/kernels.md"
QUICK = "README.md", "docs/guides/photographs.md", "docs/guides/own-loss.md"
FOLLOWED = [
    pytest.param(page, marks=[] if page in QUICK else [pytest.mark.slow]) for page in PAGES if page not in NOT_FOLLOWED
]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The working directory of a reader who has a clone, and a folder of photographs."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    photographs(tmp_path / "photos", 12)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def add_what_the_pages_assume(folder, server, monkeypatch):
    """The guides make their own files. The other pages name models and data that the reader is taken to have."""
    for name, stand_in in {"ffhq256": "sg2_rgb", "stylegan3-t-ffhqu-256x256": "sg3t_rgb"}.items():
        server.files[name] = read(f"networks/{stand_in}.pkl")
        monkeypatch.setitem(PUBLISHED, name, f"{server.root}/{name}")
    for name in ("held_out", "samples", "pets/cat", "pets/dog"):
        photographs(folder / name, 10)
    scans = np.random.default_rng(0).integers(4096, size=(12, 16, 16), dtype=np.uint16)
    rows = (f"{index}.png,{'fm'[index % 2]},{30 + 2 * index}" for index in range(len(scans)))
    files = {f"scans/{index}.png": encode(scan) for index, scan in enumerate(scans)}
    files |= {"patients.csv": "\n".join(["file,sex,age", *rows]), "photo.jpg": (folder / "photos/0.jpg").read_bytes()}
    write_files(folder, files | dict.fromkeys(["model.pkl", "tuned.pkl"], server.files["ffhq256"]))


@pytest.mark.parametrize("page", FOLLOWED)
def test_the_examples_run(page, readers_folder, request, monkeypatch):
    if page != "README.md" and "guides" not in page:
        add_what_the_pages_assume(readers_folder, request.getfixturevalue("server"), monkeypatch)
    if page == "docs/sharing.md":
        succeed("train", *flags(readers_folder), "--outdir=training-runs")
        serve_hub(request.getfixturevalue("server"), readers_folder / "hub", monkeypatch)
        (readers_folder / "path/to").mkdir(parents=True)
        (readers_folder / "path/to/clone").symlink_to(ROOT)

    assert manual.follow(ROOT / page, monkeypatch) > 0
    if "guides" in page:
        promised = re.findall(r"`(out/[\w/.-]+)`", text_of(page))
        assert promised
        assert [path for path in promised if not (readers_folder / path).exists()] == []


@pytest.mark.parametrize("page", PAGES)
def test_commands_have_the_flags_that_are_shown(page):
    for text in (text for language, text in manual.blocks(ROOT / page) if language == "sh"):
        for arguments in filter(None, map(manual.our_arguments, manual.command_lines(text))):
            manual.check_flags(arguments)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_in_a_repository_browser(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", text_of(target))
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_pages_that_the_code_names_exist():
    texts = map(text_of, [*SOURCES, *ROOT.glob("configs/*.toml")])
    named = {page for text in texts for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named
    assert named - set(PAGES) == set()


def test_troubleshooting_quotes_messages_that_exist():
    nodes = (node for path in SOURCES for node in ast.walk(ast.parse(path.read_bytes())))
    texts = "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    ours = text_of("docs/troubleshooting.md").partition("## Errors of NVIDIA's code")[0]
    quoted = re.findall(r"(?m)^\| `(.*?)` \|", ours)
    assert len(quoted) > 20
    assert [part for message in quoted for part in message.split("…") if part.strip() not in texts] == []


@pytest.mark.slow
def test_the_site_has_the_whole_interface_and_needs_no_other_host(tmp_path):
    pytest.importorskip("mkdocs")
    from browser import Page, chromium

    python("-m", "mkdocs", "build", "--strict", f"--site-dir={tmp_path}")
    expected = {
        "index": ["make demo"],
        "reference/commands": [
            *(f"stylegan {name}" for name in main.commands),
            *(name for command in main.commands.values() for flag in command.params for name in _shown_names(flag)),
        ],
        "reference/settings": [name for name, rule in RULES.items() if not rule.is_flag],
        "reference/api": [f"stylegan.{name}" for name in stylegan.__all__],
    }
    with chromium() as browser:
        page = Page(browser, f"{tmp_path.as_uri()}/")
        for name, phrases in expected.items():
            page.tab.goto((tmp_path / f"{name}.html").as_uri())
            text = page.tab.inner_text("article")
            assert [phrase for phrase in phrases if phrase not in text] == []
        assert page.foreign == []


def _shown_names(flag):
    return [] if flag.param_type_name != "option" or flag.hidden else flag.opts
