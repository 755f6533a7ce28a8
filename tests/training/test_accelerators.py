"""What a GPU asks of the code, shown without one. A meta tensor has no values, so any wait for the device raises."""

import copy
import dataclasses
import functools

import pytest
import torch
from conformance import error, snapshot
from helpers import meta_trainer, python
from test_augment import SPEC
from test_augment import test_fixed_draws_match_the_reference as matches_the_reference
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import stylegan
from dnnlib.errors import UserError
from stylegan import cross_check
from stylegan.augment import geometry
from stylegan.networks.precision import use_precision
from torch_utils.ops import conv2d_gradfix
from torch_utils.ops.bias_act import bias_act
from torch_utils.ops.filtered_lrelu import filtered_lrelu
from training.loss import StyleGAN2Loss

pytestmark = pytest.mark.long

aten = torch.ops.aten


class StrictDevice(TorchDispatchMode):
    """Refuses what CUDA or MPS would, and the meta device lets pass."""

    def __init__(self):
        super().__init__()
        self.seen, self.uploads = set(), 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        given, made = (
            [t for t in tree_leaves(part) if isinstance(t, torch.Tensor)] for part in ((args, kwargs), result)
        )
        on_device = [tensor for tensor in given + made if tensor.is_meta]
        assert torch.float64 not in {tensor.dtype for tensor in on_device}, op
        if on_device and op in (aten._to_copy.default, aten.copy_.default):
            self.uploads += any(tensor.is_cpu for tensor in given)
        elif on_device:
            assert not any(tensor.is_cpu and tensor.ndim for tensor in given), op
        if op in (aten.convolution.default, aten.mm.default, aten.addmm.default, aten.bmm.default):
            assert len({tensor.dtype for tensor in given}) == 1, op
        self.seen |= {(op.name(), tensor.dtype) for tensor in made}
        return result


@functools.cache
def warm_trainer(preset, path):
    """A trainer that has taken a step on the kernels `path`, and so has sent its constants to the device."""
    if preset == "stylegan2":  # Augmentation is the same code in all families, so one tries all of it.
        flags = {"augpipe": "bgcfnc", "diffaugment": "color,translation,cutout"}
    else:
        flags = {"augpipe": "blit", "g_layers": 5}
    trainer, batch = meta_trainer(preset, 32, aug="ada", **flags)
    trainer.step(*batch)
    trainer.options = dataclasses.replace(trainer.options, ada_interval=1)
    return trainer, batch


MODES = [*((name, "native") for name in ("fp32", "tf32", "fp16", "bf16")), ("auto", "portable")]
IN_EVERY_TEST_RUN = {"stylegan2": ("fp32", "fp16", "bf16", "auto"), "stylegan3-t": ("fp32", "fp16"), "stylegan3-r": ()}


@pytest.mark.parametrize(
    ("preset", "precision", "path"),
    [
        pytest.param(preset, precision, path, marks=() if precision in usual else pytest.mark.slow)
        for preset, usual in IN_EVERY_TEST_RUN.items()
        for precision, path in MODES
    ],
)
def test_all_phases_run_with_no_mix_up_and_no_wait(preset, precision, path, monkeypatch):
    monkeypatch.setenv("STYLEGAN_KERNELS", path)
    trainer, batch = warm_trainer(preset, path)
    trainer.iteration = 0
    with use_precision(precision), StrictDevice() as device:
        trainer.step(*batch)
    assert device.uploads == 0  # From ordinary memory, a copy waits too.
    half = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision, torch.float32)
    assert {dtype for name, dtype in device.seen if name == "aten::convolution"} == {half, torch.float32}
    assert (("stylegan::upfirdn2d", half) in device.seen) == (path == "native")
    assert ("aten::sign", torch.float32) in device.seen
    assert not conv2d_gradfix.enabled


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.double(),
        lambda x: x.index_select(0, torch.tensor([0])),
    ],
)
def test_the_strict_device_notices_mistakes(mistake):
    with pytest.raises((AssertionError, RuntimeError, NotImplementedError)), StrictDevice():
        mistake(torch.ones(2, device="meta"))


def test_sampling_sends_no_float64():
    G = snapshot("sg3t_rgb")["G_ema"].to("meta")
    with pytest.raises(NotImplementedError, match="copy out of meta"), StrictDevice() as device:
        next(stylegan.generate(G, [1], rotate=30, truncation_psi=0.5))
    assert ("aten::_to_copy", torch.uint8) in device.seen  # It got as far as fetching the pixels.


@pytest.mark.parametrize("case", SPEC["cases"], ids=lambda case: case["name"])
def test_augmentation_that_reads_no_value_matches_the_reference(case, monkeypatch):
    monkeypatch.setattr(geometry, "can_read_freely", lambda tensor: False)
    matches_the_reference(case, None, monkeypatch)


def test_gradfix_keeps_path_length_right_for_a_lone_sample():
    def gradients(gradfix):
        G = snapshot("sg2_rgb")["G"].train().requires_grad_(True)
        torch.manual_seed(0)
        loss = StyleGAN2Loss("cpu", G, None, pl_weight=2, pl_no_weight_grad=True)
        with conv2d_gradfix.enable(gradfix):
            loss.accumulate_gradients("Greg", None, None, torch.randn(2, G.z_dim), torch.zeros(2, 0), 1, 0)
        return torch.cat([p.grad.flatten() for name, p in G.named_parameters() if name.endswith("weight")])

    assert error(gradients(True), gradients(False)) < 1e-4


@pytest.mark.parametrize("name", ["sg2_rgb", "sg3t_cond_gray"])
def test_a_device_that_draws_flat_grey_is_caught(name, monkeypatch):
    monkeypatch.setattr(cross_check, "DOUBTED_DEVICES", {"cpu"})
    sound = snapshot(name)["G_ema"]
    faulty, options = copy.deepcopy(sound), {"class_idx": 0 if sound.c_dim else None}
    # The fault stays with this object, as a device's would, and shows only in batches.
    faulty.register_forward_hook(lambda G, _, images: images * (G is not faulty or len(images) == 1))
    assert len(list(stylegan.generate(sound, range(2), **options))) == 2
    assert len(list(stylegan.generate(faulty, range(1), **options))) == 1
    with pytest.raises(UserError, match=r"another image .* --device=cpu"):
        next(stylegan.generate(faulty, range(2), **options))


@pytest.mark.parametrize("preset", ["stylegan2", "stylegan3-t"])
def test_parameters_have_the_strides_that_fused_adam_demands(preset):
    trainer, _ = meta_trainer(preset, 32)
    for name, parameter in [*trainer.G.named_parameters(), *trainer.D.named_parameters()]:
        assert parameter.stride() == torch.empty(parameter.shape, device="meta").stride(), name


@pytest.mark.parametrize("op", [bias_act, lambda x, b: filtered_lrelu(x, b=b, up=2)])
def test_a_bias_on_another_device_never_reaches_a_kernel(op):
    with pytest.raises(ValueError, match="the bias is on cpu and the input on meta"):
        op(torch.ones(1, 2, 4, 4, device="meta"), torch.ones(2))


PRECISION_SWITCHES = """
import torch, stylegan
matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
def inside(name, read):
    with stylegan.use_precision(name):
        return read()

torch.set_float32_matmul_precision("medium")
read = lambda: (torch.get_float32_matmul_precision(), cudnn.allow_tf32)
assert [inside("fp32", read), inside("tf32", read), read()] == [("highest", False), ("high", True), ("medium", True)]
if hasattr(cudnn, "conv"):
    matmul.fp32_precision, cudnn.conv.fp32_precision = "tf32", "ieee"
    read = lambda: (matmul.fp32_precision, cudnn.conv.fp32_precision)
    assert [inside("fp32", read), inside("tf32", read), read()] == [("ieee",) * 2, ("tf32",) * 2, ("tf32", "ieee")]
print("restored")
"""


def test_precision_works_with_both_of_pytorchs_sets_of_switches():
    assert python("-c", PRECISION_SWITCHES).endswith("restored\n")
