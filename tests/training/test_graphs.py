"""`--cuda-graphs`, on a stand-in that treats operators as a graph treats kernels.

`test_null_gpu.py` has PyTorch's real capture, and `test_gpu.py` the real thing.
"""

import contextlib
import random

import numpy as np
import pytest
import torch
from helpers import fail
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stylegan.augment import geometry
from stylegan.data.dataset import Dataset
from stylegan.networks.discriminator import Discriminator
from torch_utils import training_stats
from torch_utils._optimisations import switched_off
from training.config.translation import options_for_shape
from training.hardware import graphs
from training.trainer import Trainer

pytestmark = pytest.mark.long

PLAIN = {
    "aug": "noaug",
    "batch_gpu": 4,
}  # A quarter of the operators, for tests that are not about ADA or accumulation.


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def address(tensor):
    return tensor.untyped_storage().data_ptr()


class Graph(TorchDispatchMode):
    """Recording leaves no trace. A replay runs no Python of the recorded code, and uses the same memory again."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.steps, self.overwritten, self.kept = [], [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        if op._schema.is_mutable:
            self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in tensors(args[0])]
        result = op(*args, **kwargs or {})
        read = set(map(address, tensors(args)))
        if "empty" in op.name():
            self.kept.append(result.data)
        elif op._schema.is_mutable or not read.issuperset(map(address, tensors(result))):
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


class Recorder:
    """Stands in for `training.hardware._capture.Recorder`."""

    on_own_stream = refusing_waits = measuring_memory = staticmethod(contextlib.nullcontext)

    def __init__(self, device):
        pass

    def check_usable(self, reason):
        pass

    @contextlib.contextmanager
    def recording(self, pool):
        with switched_off("direct_calls"), Graph() as graph:
            yield graph
        for tensor, before in reversed(graph.overwritten):
            tensor.data.copy_(before)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(graphs, "Recorder", Recorder)
    monkeypatch.setattr(geometry, "can_read_freely", lambda tensor: False)
    monkeypatch.setattr(Graph, "replays", 0)


def trainer_for(preset, device="cpu", **flags):
    sizes = {"batch": 4, "batch_gpu": 2, "cbase": 128, "cmax": 4, "d_reg_interval": 2, "ada_kimg": 0.1, "target": 0}
    return Trainer(
        options_for_shape(16, cfg=preset, **sizes | flags), Dataset("noise", [1, 3, 16, 16]), torch.device(device)
    )


def train(preset, steps=5, device="cpu", meddle=lambda trainer: None, **flags):
    """The weights, the running averages and the statistics after some steps. `meddle` is called before each."""
    collector, trainer = training_stats.Collector(), trainer_for(preset, device, **flags)
    for _ in range(steps):
        meddle(trainer)
        trainer.step(torch.rand(4, 3, 16, 16, device=device), torch.zeros(4, 0, device=device))
    collector.update()
    return [tensor.cpu() for tensor in tensors(trainer.state_dict())], collector.as_dict()


def assert_same_course(preset, **options):
    def run(on):
        random.seed(0)
        return train(preset, cuda_graphs=on, **options)

    (got, got_statistics), (expected, statistics) = run(True), run(False)
    assert all(torch.equal(a, b) for a, b in zip(got, expected, strict=True))
    assert got_statistics == statistics


@pytest.mark.parametrize(
    ("preset", "flags", "replays"),
    [
        ("stylegan2", {"g_reg_interval": 2}, 4 + 16),  # The rehearsals, and every phase of five steps.
        ("stylegan3-r", {"g_layers": 3, "blur_init_sigma": 2, "blur_fade_kimg": 0.012}, 2 * 3 + 13),  # And again.
    ],
)
def test_replayed_steps_equal_ordinary_ones(stand_in, preset, flags, replays, capsys):
    assert_same_course(preset, **flags)
    assert Graph.replays == replays
    assert "Note" not in capsys.readouterr().err


class Moody(Discriminator):
    def __init__(self, habit, **shapes):
        super().__init__(**shapes, channel_max=4)
        self.habit, self.calls, self.generator = habit, 0, np.random.default_rng(0)

    def forward(self, img, c):
        scores = super().forward(img, c)
        if self.habit == "counts":
            self.calls += 1
            return scores + self.calls
        if self.habit == "has a generator":
            return scores + self.generator.random() / 1000
        return scores * (scores.max().item() if self.habit == "reads" else random.random())


def add_hook(trainer):
    if trainer.iteration == 0:
        trainer.D.b8.register_forward_hook(lambda *_: None)


def move_a_weight(trainer):
    if trainer.iteration == 2:
        trainer.D.b4.fc.weight.data = trainer.D.b4.fc.weight.data / 2


def change_gamma(trainer):
    if trainer.iteration == 2:
        trainer.loss.r1_gamma = 100.0


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"d_class": "test_graphs.Moody", "d_args": {"habit": "reads"}}, "operation not permitted"),
        ({"d_class": "test_graphs.Moody", "d_args": {"habit": "counts"}}, "keeps state"),
        ({"d_class": "test_graphs.Moody", "d_args": {"habit": "draws"}}, "draws random numbers"),
        ({"d_class": "test_graphs.Moody", "d_args": {"habit": "has a generator"}}, "draws random numbers"),
        ({"meddle": move_a_weight}, "changed between two steps"),
        ({"meddle": add_hook}, "has hooks"),
        ({"meddle": change_gamma}, "changed between two steps"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_replayed_takes_ordinary_steps_after_one_note(stand_in, options, reason, capsys):
    assert_same_course("stylegan2", steps=4, **options)
    (note,) = [line for line in capsys.readouterr().err.splitlines() if "CUDA graphs" in line]
    assert reason in note


@pytest.mark.parametrize("lost", ["stylegan::bias_act_gradient", "aten::lerp_.Scalar", "aten::softplus"])
def test_a_replay_that_differs_is_never_used(stand_in, lost, monkeypatch, capsys):
    """The recording loses an operator that only the gradients, a running average or the reports depend on."""
    replay = Graph.replay

    def lossy(graph):
        for _, _, _, results in (step for step in graph.steps if step[0].name() == lost and "lerp" not in lost):
            results[0].zero_()
        graph.steps = [step for step in graph.steps if step[0].name() != lost]
        replay(graph)

    monkeypatch.setattr(Graph, "replay", lossy)
    assert_same_course("stylegan2", steps=2, **PLAIN)
    assert capsys.readouterr().err.count("gave other values than an ordinary step") == 1


def test_steps_that_follow_no_seed_are_not_recorded(stand_in, monkeypatch, capsys):
    hidden, forward = random.Random(0), Discriminator.forward
    monkeypatch.setattr(Discriminator, "forward", lambda D, *inputs, **named: forward(D, *inputs) * hidden.random())
    train("stylegan2", steps=2, cuda_graphs=True, **PLAIN)
    assert capsys.readouterr().err.count("two ordinary steps from the same state differ") == 1
    assert Graph.replays == 0


def test_the_flag_needs_a_gpu(tmp_path):
    assert "--cuda-graphs needs" in fail(
        "train", "--cfg=demo", "--cuda-graphs=1", "--device=cpu", f"--outdir={tmp_path}"
    )
    assert not any(tmp_path.iterdir())
