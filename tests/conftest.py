import os

import pytest
import torch
from hypothesis import settings

# A kernel that fails to build must fail the tests, not send them down the portable path.
os.environ.setdefault("STYLEGAN_KERNELS", "native")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["native", "portable"])
def kernel_path(request, monkeypatch):
    monkeypatch.setenv("STYLEGAN_KERNELS", request.param)
    return request.param
