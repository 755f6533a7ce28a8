import gc

import pytest

from training.reports import curves


def pytest_collection_finish():
    """With Python's defaults, collecting garbage takes 7% of these tests' time, much of it on imported libraries."""
    gc.freeze()
    gc.set_threshold(50_000)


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
