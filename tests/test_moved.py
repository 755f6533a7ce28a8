"""Released modules answer to their old names. `.ci/released.py` checks the functions and classes in them."""

import importlib
import importlib.metadata
import pkgutil

import pytest
from helpers import python, write_files

import stylegan
from stylegan._moved import MOVED


@pytest.mark.parametrize("old", MOVED)
def test_an_old_name_is_the_same_module(old):
    package, _, name = old.rpartition(".")
    assert getattr(importlib.import_module(package), name) is pkgutil.resolve_name(MOVED[old])
    assert importlib.import_module(old) is importlib.import_module(MOVED[old])


def test_a_users_own_training_package_keeps_its_modules(tmp_path):
    write_files(tmp_path, {"training/__init__.py": "", "training/options.py": "print('mine')"})
    assert python("-c", "import stylegan, training.options", cwd=tmp_path) == "mine\n"


def test_the_version_is_that_of_the_distribution():
    assert stylegan.__version__ == importlib.metadata.version("stylegan-evergreen")
