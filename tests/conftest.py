import contextlib
import gc
import os
import shutil
import signal

import pytest
import torch
from hypothesis import settings
from local_server import serving

from dnnlib._messages import routed
from torch_utils import training_stats
from torch_utils.kernels.cpu.library import library
from torch_utils.kernels.errors import BuildError
from training.reports import curves

# A kernel that fails to build must fail the tests, not send them down the portable path.
os.environ.setdefault("STYLEGAN_KERNELS", "native")

# The trackers must not reach their makers, not even with usage statistics or error reports.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


def pytest_configure(config):
    """Hundreds of kernels that only tests need stay out of the user's cache."""
    os.environ.setdefault("DNNLIB_CACHE_DIR", str(config.rootpath / ".pytest_cache/dnnlib"))
    if not hasattr(config, "workerinput"):
        shutil.rmtree(config.rootpath / ".pytest_cache/dnnlib/datasets", ignore_errors=True)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Build the CPU kernels before the workers start, or each of them would build its own copy."""
    with contextlib.suppress(BuildError):  # The tests that need the kernels will report it.
        for dtype in torch.float32, torch.float64, torch.bfloat16:
            library(dtype)


def pytest_sessionstart():
    """The tests may have been started under nohup or in the background, and children inherit ignored signals."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_collection_finish():
    """With Python's defaults, collecting garbage takes 7% of the tests' time, much of it on imported libraries."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    yield
    training_stats._pending.clear()  # What a test reported from the meta device could never be read.


@pytest.fixture(autouse=True)
def _printed_messages():
    """pytest takes over logging, so the library's messages would not reach `capsys`."""
    with routed(prints=True):
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, for a test that looks into it."""
    monkeypatch.setenv("DNNLIB_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(cache, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as running:
        yield running


@pytest.fixture(params=["native", "portable"])
def kernel_path(request, monkeypatch):
    monkeypatch.setenv("STYLEGAN_KERNELS", request.param)
    return request.param


@pytest.fixture(scope="module", autouse=True)
def _later_imports_frozen_too():
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _plots_only_on_request(request, monkeypatch):
    """Drawing curves.png takes longer than a whole test run trains, so only tests that use `plots` draw it."""
    if "plots" not in request.fixturenames:
        monkeypatch.setattr(curves, "plot", lambda run_dir: None)


@pytest.fixture
def plots():
    """The test's runs draw curves.png, as real ones do."""
