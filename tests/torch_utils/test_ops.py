import pytest
import torch
from conformance import error, table, tensors, under

from torch_utils.ops import (
    bias_act,
    conv2d_gradfix,
    conv2d_resample,
    filtered_lrelu,
    fma,
    grid_sample_gradfix,
    upfirdn2d,
)
from training import networks_stylegan2, networks_stylegan3

CASES = table("ops/cases.json")
OPERATIONS = {
    "bias_act": bias_act.bias_act,
    "upfirdn2d": upfirdn2d.upfirdn2d,
    "filter2d": upfirdn2d.filter2d,
    "upsample2d": upfirdn2d.upsample2d,
    "downsample2d": upfirdn2d.downsample2d,
    "conv2d_resample": conv2d_resample.conv2d_resample,
    "filtered_lrelu": filtered_lrelu.filtered_lrelu,
    "modulated_conv2d_sg2": networks_stylegan2.modulated_conv2d,
    "modulated_conv2d_sg3": networks_stylegan3.modulated_conv2d,
    "grid_sample": grid_sample_gradfix.grid_sample,
}


def cases(*operations):
    listed = [pytest.param(op, case, id=f"{op}-{case['name']}") for op in operations for case in CASES[op]]
    return pytest.mark.parametrize(("operation", "case"), listed)


def check(operation, case, device="cpu"):
    data = under(case["name"] + "/", tensors(f"ops/{operation}.safetensors"))
    data = {name: tensor.to(device) for name, tensor in data.items()}
    inputs = {name: data[f"in.{name}"].clone().requires_grad_(name in case["grad"]) for name in case["inputs"]}
    y = OPERATIONS[operation](**inputs, **case["args"])
    assert error(y, data["y"]) < 1e-5

    dy = data["dy"].float().clone().requires_grad_()
    first = torch.autograd.grad(y, [inputs[name] for name in case["grad"]], dy, create_graph=True)
    first = dict(zip(case["grad"], first, strict=True))
    for name, grad in first.items():
        assert error(grad, data[f"grad.{name}"]) < 3e-5, name

    projection = sum((first[name] * data[f"v.{name}"].float()).sum() for name in case["v"])
    leaves = {name: inputs[name] for name in case["v"]} | {"dy": dy}
    second = torch.autograd.grad(projection, list(leaves.values()), materialize_grads=True)
    for name, grad in zip(leaves, second, strict=True):
        assert error(grad, data.get(f"grad2.{name}", torch.zeros_like(grad))) < 3e-5, name


@cases(*OPERATIONS)
def test_values_and_two_derivatives_match_the_reference(operation, case, kernel_path):
    check(operation, case)


@cases("conv2d_resample", "modulated_conv2d_sg2", "modulated_conv2d_sg3")
def test_convolutions_match_with_gradfix(operation, case, monkeypatch):
    monkeypatch.setattr(conv2d_gradfix, "enabled", True)
    check(operation, case)


@cases("grid_sample")
def test_sampling_matches_where_pytorch_has_no_second_derivative(operation, case, monkeypatch):
    monkeypatch.setattr(grid_sample_gradfix, "_has_second_derivative", lambda: False)
    check(operation, case)


@cases("setup_filter")
def test_setup_filter(operation, case):
    expected = tensors("ops/setup_filter.safetensors")[case["name"] + "/y"]
    assert error(upfirdn2d.setup_filter(**case["args"]), expected) < 1e-6


def test_gradfix_can_skip_weight_gradients(monkeypatch):
    monkeypatch.setattr(conv2d_gradfix, "enabled", True)
    x, weight = torch.randn(2, 3, 5, 5, requires_grad=True), torch.randn(4, 3, 3, 3, requires_grad=True)
    with conv2d_gradfix.no_weight_gradients():
        conv2d_gradfix.conv2d(x, weight).sum().backward()
    assert weight.grad is None
    assert x.grad.any()
    conv2d_gradfix.conv2d(x, weight).sum().backward()
    assert weight.grad.any()


def test_fma_broadcasts_and_differentiates_twice():
    a, b, c = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 3, 4), (3, 1), (4,)])
    torch.testing.assert_close(fma.fma(a, b, c), a * b + c)
    assert torch.autograd.gradgradcheck(fma.fma, (a, b, c))
