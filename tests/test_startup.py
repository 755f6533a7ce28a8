"""What happens in a fresh process: what is imported, and what is not."""

import warnings

import pytest
from helpers import python, write_files


def test_help_needs_no_pytorch():
    assert python("-c", "import sys, stylegan, stylegan_cli.main; print('torch' in sys.modules)") == "False\n"
    assert "generate" in python("-m", "stylegan_cli", "--help")


@pytest.mark.long
def test_the_library_works_beside_a_users_own_modules(tmp_path):
    write_files(tmp_path, {"training.py": "1 / 0", "metrics.py": "1 / 0"})
    assert python("-c", "import stylegan; print(stylegan.load.__name__)", cwd=tmp_path) == "load\n"


def test_a_foreign_torch_utils_is_named(tmp_path):
    write_files(tmp_path, {"torch_utils/__init__.py": ""})
    output = python("-c", "try: import stylegan\nexcept ImportError as error: print(error)", cwd=tmp_path)
    assert output.startswith(f"{tmp_path / 'torch_utils/__init__.py'} hides")


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning, UserWarning])
def test_deprecations_in_our_code_fail_the_tests(category):
    with pytest.raises(category):
        warnings.warn_explicit("This is deprecated.", category, "loss.py", 1, module="training.loss")
