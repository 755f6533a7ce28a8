"""`--cuda-graphs`, on a stand-in that treats operators as a graph treats kernels. `test_gpu.py` has the real thing."""

import contextlib

import pytest
import torch
from helpers import fail
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dnnlib.errors import UserError
from stylegan.augment import geometry
from stylegan.data.dataset import Dataset
from torch_utils import training_stats
from training.config.translation import options_for_shape
from training.trainer import Trainer


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def address(tensor):
    return tensor.untyped_storage().data_ptr()


class Graph(TorchDispatchMode):
    """Recording leaves no trace. A replay runs no Python of the recorded code, and uses the same memory again."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.steps, self.overwritten = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        if op._schema.is_mutable:
            self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in tensors(args[0])]
        result = op(*args, **kwargs or {})
        read = set(map(address, tensors(args)))
        if op._schema.is_mutable or not read.issuperset(map(address, tensors(result))):
            # `data` holds on to the memory without a reference that would change what autograd does.
            fixed = [part.data if isinstance(part, torch.Tensor) else part for part in args]
            self.steps.append((op, fixed, kwargs or {}, [tensor.data for tensor in tensors(result)]))
        return result

    def replay(self):
        Graph.replays += 1
        with torch.no_grad():
            for op, args, kwargs, results in self.steps:
                for target, value in zip(results, tensors(op(*args, **kwargs)), strict=True):
                    target.copy_(value)

    def pool(self):
        return 0, 1


@contextlib.contextmanager
def capture(graph, pool, capture_error_mode):
    with torch.random.fork_rng([]), graph:
        yield
    for tensor, before in reversed(graph.overwritten):
        tensor.data.copy_(before)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(geometry, "can_read_freely", lambda tensor: False)
    monkeypatch.setattr(Graph, "replays", 0)


def trainer_for(preset, device="cpu", **flags):
    sizes = {"batch": 4, "batch_gpu": 2, "cbase": 128, "cmax": 4, "d_reg_interval": 2, "ada_kimg": 0.1, "target": 0}
    return Trainer(
        options_for_shape(16, cfg=preset, **sizes | flags), Dataset("noise", [1, 3, 16, 16]), torch.device(device)
    )


def train(preset, steps=5, device="cpu", **flags):
    """The weights, the running averages and the statistics after some steps."""
    collector, trainer = training_stats.Collector(), trainer_for(preset, device, **flags)
    for _ in range(steps):
        trainer.step(torch.rand(4, 3, 16, 16, device=device), torch.zeros(4, 0, device=device))
    collector.update()
    return [tensor.cpu() for tensor in tensors(trainer.state_dict())], collector.as_dict()


@pytest.mark.parametrize(
    ("preset", "flags", "replays"),
    [
        ("stylegan2", {"g_reg_interval": 2}, 12),
        ("stylegan3-r", {"g_layers": 3, "blur_init_sigma": 2, "blur_fade_kimg": 0.008}, 5),  # Once the blur is gone.
    ],
)
def test_replayed_steps_equal_ordinary_ones(stand_in, preset, flags, replays):
    (got, got_statistics), (expected, statistics) = (train(preset, cuda_graphs=on, **flags) for on in (True, False))
    assert Graph.replays == replays
    assert all(torch.equal(a, b) for a, b in zip(got, expected, strict=True))
    assert got_statistics == statistics


def test_a_network_that_waits_for_the_device_is_named(stand_in):
    trainer, batch = trainer_for("stylegan2", cuda_graphs=True), (torch.rand(4, 3, 16, 16), torch.zeros(4, 0))
    trainer.D.register_forward_hook(lambda D, _, scores: scores * scores.max().item())
    trainer.step(*batch)
    with pytest.raises(UserError, match=r"(?s)Cannot record Gmain .* --cuda-graphs=0"):
        trainer.step(*batch)


def test_the_flag_needs_a_gpu(tmp_path):
    assert "--cuda-graphs needs" in fail(
        "train", "--cfg=demo", "--cuda-graphs=1", "--device=cpu", f"--outdir={tmp_path}"
    )
    assert not any(tmp_path.iterdir())
