"""Our snapshots in other people's folders, where the source that they carry is all the code there is."""

import ast
import functools
import importlib
import io
import pickle
import pickletools
import shutil

import pytest
import stock_reader
import torch
from conformance import SNAPSHOTS, error, read, snapshot, tensors
from helpers import ROOT, python, record_of

from stylegan.formats.known_sources import is_known
from stylegan.formats.snapshot import read_snapshot, write_snapshot
from stylegan.networks import discriminator, sources, stylegan2, stylegan3
from stylegan.networks.arguments import arguments_of, is_standard
from torch_utils import misc, persistence

pytestmark = pytest.mark.long

TEXTS = sources.STYLEGAN2, sources.STYLEGAN3, sources.AUGMENT
RECTANGLES = {"wide-2": (stylegan2, {"init_res": [3, 5]}), "tall-3": (stylegan3, {"init_res": [4, 2], "num_layers": 4})}
# The two snapshots that are left out differ from others here only in the program that wrote them.
NAMES = [*(name for name in SNAPSHOTS if name not in ("sg2ada_rgb", "sg3t_rgb")), *RECTANGLES]


@pytest.fixture(autouse=True)
def _no_kernels_to_build(monkeypatch):
    monkeypatch.setenv("STYLEGAN_KERNELS", "portable")


@functools.cache
def networks(name):
    """Built by our constructors, so that they hold nothing that only the reference's files have."""
    if name in RECTANGLES:
        family, options = RECTANGLES[name]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            G = family.Generator(8, 0, 8, 16, 3, channel_max=4, **options).eval().requires_grad_(False)
            return {"G_ema": G, "D": discriminator.Discriminator(0, 16, 3, channel_max=4, init_res=options["init_res"])}
    fresh = {}
    for key, network in snapshot(name).items():
        if isinstance(network, torch.nn.Module):
            fresh[key] = type(network)(*network.init_args, **network.init_kwargs).eval().requires_grad_(False)
            misc.copy_params_and_buffers(network, fresh[key])
    return fresh


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    for name in NAMES:
        write_snapshot(folder / f"{name}.pkl", networks(name))
    return {name: folder / f"{name}.pkl" for name in NAMES}


def found_by(edition, files):
    python(ROOT / "tests/stock_reader.py", edition, *files.values(), cwd=next(iter(files.values())).parent)
    return {name: torch.load(f"{path}.found", weights_only=False) for name, path in files.items()}


@pytest.mark.parametrize("edition", [pytest.param("older", marks=pytest.mark.slow), "newer"])
def test_a_stock_reader_computes_what_we_do_and_finds_all_that_the_reference_stores(edition, files):
    class Raw(pickle.Unpickler):
        def find_class(self, module, symbol):
            return dict if symbol == "_reconstruct_persistent_obj" else super().find_class(module, symbol)

    def compare(record, modules, path=""):
        state, module = record["state"], modules[path]
        assert (module["class"], module["frozen"]) == (record["class_name"], True)
        for key in (key for key in state if not key.startswith("_") and key != "training"):
            assert module["attributes"][key] == pytest.approx(persistence.without_numpy(state[key])), f"{path}.{key}"
        stored = {key: t.sum().item() for key, t in (state["_parameters"] | state["_buffers"]).items() if t is not None}
        assert module["tensors"] == pytest.approx(stored)
        for child, inner in state["_modules"].items():
            compare(inner, modules, f"{path}.{child}".lstrip("."))

    found = found_by(edition, files)
    for name in NAMES:
        contents = networks(name)
        for key, expected in stock_reader.use(contents["G_ema"], contents["D"]).items():
            assert error(found[name]["opened"][key], expected) < 2e-4, (name, key)
            assert key == "gradient" or error(found[name]["rebuilt"][key], expected) < 2e-4, (name, key)
    for name in ("sg2_gray_resnet", "sg2_rgb", "sg3r_rgb"):
        for key, record in Raw(io.BytesIO(read(f"networks/{name}.pkl"))).load().items():
            if key in found[name]:
                compare(record, found[name][key])
    keywords = found["sg2_rgb"]["keywords"]  # For the reader's own Generator, which tools pass them to.
    if edition == "older":
        widths = {"channel_base": 256, "channel_max": 16}
        assert keywords["synthesis_kwargs"] == widths | {"num_fp16_res": 4, "conv_clamp": 256}
    else:
        assert keywords == snapshot("sg2_rgb")["G_ema"].init_kwargs


def test_a_copy_of_our_two_packages_runs_the_source_only_if_it_is_trusted(files, tmp_path):
    for package in ("torch_utils", "dnnlib"):
        shutil.copytree(ROOT / package, tmp_path / package)
    script = """
import os, pickle, sys, torch
sys.modules.update(dict.fromkeys(["stylegan", "training"]))
def load(path):
    return pickle.load(open(path, "rb"))["G_ema"]
try:
    load(sys.argv[1])
except Exception as error:
    print(error)
os.environ["STYLEGAN_TRUST_CODE"] = "1"
torch.save([load(path)(torch.ones(1, 8), None, noise_mode="const") for path in sys.argv[1:]], "images.pt")
"""
    paths = [files[name] for name in RECTANGLES]
    assert "set STYLEGAN_TRUST_CODE=1" in python("-c", script, *paths, cwd=tmp_path)
    for images, name in zip(torch.load(tmp_path / "images.pt"), RECTANGLES, strict=True):
        assert error(images, networks(name)["G_ema"](torch.ones(1, 8), noise_mode="const")) < 2e-4


def test_files_suit_the_oldest_readers(files):
    for path in files.values():
        opcodes = [(opcode.name, argument) for opcode, argument, _ in pickletools.genops(path.read_bytes())]
        assert opcodes[0] == ("PROTO", 4)
        assert not any(isinstance(argument, str) and argument.startswith("numpy") for _, argument in opcodes)
        assert all(sum(argument == text for _, argument in opcodes) <= 1 for text in TEXTS)


@pytest.mark.parametrize("text", TEXTS, ids=["stylegan2", "stylegan3", "augment"])
def test_the_source_is_python_37_and_needs_only_what_every_reader_has(text):
    tree = ast.parse(text, feature_version=(3, 7))
    annotated = (node.value for node in ast.walk(tree) if isinstance(node, ast.AnnAssign))
    tuples = (ast.get_source_segment(text, value) for value in annotated if isinstance(value, ast.Tuple))
    assert all(written.startswith("(") for written in tuples)  # Python 3.7 demands that, and `ast` does not know.
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    allowed = {"__future__", "collections", "importlib", "math", "typing", "numpy", "scipy", "torch", "torch_utils"}
    assert {name.partition(".")[0] for name in imported} <= allowed
    defined = [node.name for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    assert len(defined) == len(set(defined))


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_the_plain_networks_give_the_results_of_the_reference_and_the_gradients_of_the_fast_ones(name):
    fast, data, plain = snapshot(name), tensors(f"networks/{name}.safetensors"), {}
    for key in ("G_ema", "D"):
        home = importlib.import_module(type(fast[key]).__module__.replace(".networks.", ".networks.plain."))
        plain[key] = getattr(home, type(fast[key]).__name__)(**arguments_of(fast[key]))
        plain[key].load_state_dict(fast[key].state_dict())
        assert not is_standard(plain[key])
    assert error(plain["G_ema"](data["z"], data["c"], noise_mode="const"), data["img_const"]) < 2e-4

    def gradients(G, D):
        weights = {**dict(G.requires_grad_().named_parameters("G")), **dict(D.requires_grad_().named_parameters("D"))}
        score = D(G(data["z"], data["c"], noise_mode="const"), data["c"]).sum()
        return torch.cat([g.flatten() for g in torch.autograd.grad(score, [weights[k] for k in sorted(weights)])])

    assert error(gradients(plain["G_ema"], plain["D"]), gradients(fast["G_ema"], fast["D"])) < 1e-3


def test_our_source_of_any_release_is_known_and_an_edited_one_is_not(capsys):
    later = sources._with_header("# Another release.\n")
    assert all(map(is_known, (*TEXTS, later, sources.STYLEGAN2.replace("\n", "\r\n"))))
    assert not is_known(sources.STYLEGAN2.replace("1e-8", "1e-2"))
    G = snapshot("sg2_rgb")["G_ema"]
    for file in (ROOT / "tests/released").glob("*/*.pkl"), [io.BytesIO(pickle.dumps(record_of(G, module_src=later)))]:
        assert {is_standard(read_snapshot(one, trust_code=True)["G_ema"]) for one in file} == {True}
    assert "no known release" not in "".join(capsys.readouterr())
