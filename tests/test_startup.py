"""What happens in a fresh process: imports, and the first use of the kernels."""

from helpers import python, write_files

RESAMPLE = """
import torch
from torch_utils.ops.upfirdn2d import upfirdn2d
try:
    print([upfirdn2d(torch.ones(1, 1, 2, 2), None, gain=3).sum().item() for _ in range(2)])
except Exception as error:
    print(type(error).__name__, error)
"""


def test_kernels_are_built_once(tmp_path):
    first, second = (
        python("-c", RESAMPLE, DNNLIB_CACHE_DIR=tmp_path / "a b", STYLEGAN_KERNELS="native") for _ in range(2)
    )
    assert first.startswith("Building the CPU kernels")
    assert second == "[12.0, 12.0]\n"
    assert [path.suffix for path in (tmp_path / "a b/kernels").iterdir()] == [".so"]


def test_without_a_compiler_auto_warns_once_and_native_fails(tmp_path):
    auto, native = (python("-c", RESAMPLE, CXX=tmp_path / "none", STYLEGAN_KERNELS=mode) for mode in ("auto", "native"))
    assert auto.count("Using portable PyTorch operators") == 1
    assert auto.endswith("[12.0, 12.0]\n")
    assert native.startswith("BuildError Cannot build the CPU kernels")
    assert "apt install g++" in native


def test_help_needs_no_pytorch():
    assert python("-c", "import sys, stylegan, stylegan_cli.main; print('torch' in sys.modules)") == "False\n"
    assert "generate" in python("-m", "stylegan_cli", "--help")


def test_the_library_works_beside_a_users_own_modules(tmp_path):
    write_files(tmp_path, {"training.py": "1 / 0", "metrics.py": "1 / 0"})
    assert python("-c", "import stylegan; print(stylegan.load.__name__)", cwd=tmp_path) == "load\n"


def test_a_foreign_torch_utils_is_named(tmp_path):
    write_files(tmp_path, {"torch_utils/__init__.py": ""})
    output = python("-c", "try: import stylegan\nexcept ImportError as error: print(error)", cwd=tmp_path)
    assert output.startswith(f"{tmp_path / 'torch_utils/__init__.py'} hides")
