import gc

import pytest

from training.reports import curves


def pytest_collection_finish():
    """Every full garbage collection would otherwise walk through all imported libraries, for half a second."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _plots_only_on_request(request, monkeypatch):
    """Drawing curves.png takes longer than a whole test run trains, so only tests that use `plots` draw it."""
    if "plots" not in request.fixturenames:
        monkeypatch.setattr(curves, "plot", lambda run_dir: None)


@pytest.fixture
def plots():
    """The test's runs draw curves.png, as real ones do."""
