"""`stylegan run` on a stand-in fork that has each of the faults that stop real ones."""

import json
import subprocess
import sys

import pytest
from helpers import fail, write_files

pytestmark = pytest.mark.long

FORK = {
    "dnnlib/__init__.py": "NAME = 'the fork'",
    "legacy.py": "def load_network_pkl(file, custom=False): return custom",
    "training/networks.py": "NAME = 'the fork'",
    "torch_utils/__init__.py": "",
    "torch_utils/gen_utils.py": "NAME = 'the fork'",
    "torch_utils/custom_ops.py": "def get_plugin(*names, **options): raise RuntimeError('nvcc was not found')",
    "torch_utils/ops/__init__.py": "",
    "torch_utils/ops/conv2d_gradfix.py": "from pkg_resources_of_old import parse_version\nenabled = False",
    "torch_utils/ops/grid_sample_gradfix.py": """
import torch
operator = torch._C._jit_get_operation('aten::cudnn_convolution_backward_weight')[0].overloads
def grid_sample(input, grid): return operator(input, grid)
""",
    "torch_utils/ops/bias_act.py": """
from .. import custom_ops
def bias_act(x, b=None, act='linear'): return custom_ops.get_plugin('bias_act_plugin').bias_act(x, b, act)
def doubled(x): return 2 * bias_act(x, act='relu')
""",
    "torch_utils/misc.py": """
import torch
def own_helper(): return 'the fork'
class InfiniteSampler(torch.utils.data.Sampler):
    def __init__(self, dataset, rank=0, num_replicas=1, shuffle=True, seed=0, window_size=0.5):
        super().__init__(dataset)
""",
    "train.py": """
import json, sys, torch
import dnnlib, legacy
from torch_utils import gen_utils, misc
from torch_utils.ops import bias_act, conv2d_gradfix, grid_sample_gradfix
from training import networks

def work(rank, arguments):
    conv2d_gradfix.enabled = True
    weight = torch.ones(1, 1, 1, 1, requires_grad=True)
    optimiser, data = torch.optim.Adam([weight], lr=0.5, betas=[0, 0.99]), torch.ones(4, 1, 2, 2)
    images = next(iter(torch.utils.data.DataLoader(data, 2, sampler=misc.InfiniteSampler(data)))).requires_grad_()
    warped = grid_sample_gradfix.grid_sample(images, torch.zeros(2, 1, 1, 2))
    score = bias_act.bias_act(conv2d_gradfix.conv2d(warped, weight), act='lrelu')
    torch.autograd.grad(score.sum(), images, create_graph=True)[0].square().sum().backward()
    optimiser.step()
    owners = {dnnlib.NAME, networks.NAME, gen_utils.NAME, misc.own_helper()}
    owners.add(legacy.load_network_pkl(0, custom='the fork'))
    found = [weight.item(), bias_act.doubled(torch.ones(1)).item(), list(owners), arguments]
    with open('found.json', 'w') as file:
        json.dump(found, file)

if __name__ == '__main__':
    torch.multiprocessing.spawn(work, (sys.argv[1:],))
    sys.exit(3)
""",
}


def in_fork(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def test_a_fork_trains_in_a_spawned_worker_and_keeps_all_that_is_its_own(tmp_path):
    fork = write_files(tmp_path / "a fork", FORK)
    assert "pkg_resources_of_old" in in_fork(fork, "-c", "import torch_utils.ops.conv2d_gradfix").stderr
    done = in_fork(fork, "-m", "stylegan_cli", "run", "train.py", "--keep", "a b", "--help")
    assert done.returncode == 3, done.stderr
    found = json.loads((fork / "found.json").read_text())
    assert found == [pytest.approx(0.5), pytest.approx(2 * 2**0.5), ["the fork"], ["--keep", "a b", "--help"]]
    for part in ("ops.bias_act", "ops.conv2d_gradfix", "ops.grid_sample_gradfix", "misc.InfiniteSampler"):
        assert done.stderr.count(f"replaced torch_utils.{part}\n") == 1
    assert "kept the fork's torch_utils.ops.bias_act.doubled" in done.stderr
    assert all((fork / name).read_text() == text for name, text in FORK.items())


def test_a_part_can_be_kept(tmp_path):
    fork = write_files(tmp_path / "fork", FORK | {"short.py": "from torch_utils.ops import conv2d_gradfix"})
    done = in_fork(fork, "-m", "stylegan_cli", "run", "--keep=conv2d_gradfix", "short.py")
    assert "No module named 'pkg_resources_of_old'" in done.stderr


def test_a_missing_script_is_named():
    assert "There is no file python. Write stylegan run in place of python" in fail("run", "python", "train.py")
