import collections
import functools

import pytest
import torch
from conformance import error, from_pixels, snapshot, table, tensors, under

from torch_utils import training_stats
from training.loss import StyleGAN2Loss

SPEC = table("training/cases.json")
CASES = [pytest.param(name, case, id=f"{name}-{case['name']}") for name in SPEC for case in SPEC[name]["phases"]]


def gradient_errors(got, expected):
    """Of all parameters together, and of the worst one."""
    misses = {name: (got[name].double() - grad).norm() for name, grad in expected.items()}
    overall = torch.stack([grad.double().norm() for grad in expected.values()]).norm()
    worst = max(miss / max(expected[name].norm(), 1e-3 * overall) for name, miss in misses.items())
    return torch.stack(list(misses.values())).norm() / overall, worst


@pytest.mark.parametrize(
    ("kernel_path", "dtype"),
    [
        ("native", torch.float32),
        ("native", torch.float64),
        ("portable", torch.float32),
        pytest.param("portable", torch.float64, marks=pytest.mark.slow),  # PyTorch's float64 convolutions are slow.
    ],
    indirect=["kernel_path"],
    ids=str,
)
@pytest.mark.parametrize(("name", "case"), CASES)
def test_phase_matches_the_reference(name, case, dtype, kernel_path, monkeypatch):
    data, contents = tensors(f"training/{name}.phases.safetensors"), snapshot(name)
    expected = under(case["name"] + "/", data)
    G, D = (contents[key].to(dtype).train() for key in "GD")
    G.synthesis.forward = functools.partial(G.synthesis.forward, noise_mode="const")
    monkeypatch.setattr(torch, "randn_like", lambda like: data["pl_noise"].to(like.dtype))
    pipe = None
    if "augment_percentile" in case:
        pipe = functools.partial(contents["augment_pipe"].to(dtype), debug_percentile=case["augment_percentile"])
    loss = StyleGAN2Loss("cpu", G, D, pipe, **case["loss"])
    loss.pl_mean = torch.tensor(case.get("pl_mean", 0), dtype=dtype)
    network = contents[case["phase"][0]].requires_grad_(True)

    reported = collections.defaultdict(list)
    monkeypatch.setattr(training_stats, "_watchers", {key: [reported[key].append] for key in under("stat.", expected)})
    inputs = from_pixels(data["real_img"], dtype), *(data[key].to(dtype) for key in ("real_c", "gen_z", "gen_c"))
    loss.accumulate_gradients(case["phase"], *inputs, case["gain"], case["cur_nimg"])

    limits = {"grad_all": 1e-3, "grad_each": 5e-3, "other": 1e-4}
    limits = {key: max(limit, 5 * case["float32_error"][key]) for key, limit in limits.items()}
    if dtype == torch.float64:
        limits = dict.fromkeys(limits, 1e-5)
    grads = {key: parameter.grad for key, parameter in network.named_parameters()}
    assert [key for key, grad in grads.items() if grad is None] == case["no_grad"]
    overall, worst = gradient_errors(grads, under("grad.", expected))
    assert overall < limits["grad_all"]
    assert worst < limits["grad_each"]
    for key, values in under("stat.", expected).items():
        assert error(torch.cat(reported[key]), values.flatten()) < limits["other"], key
    state = G.state_dict() | {"pl_mean": loss.pl_mean}
    for key, value in under("after.", expected).items():
        assert error(state[key], value) < 1e-5, key
    assert loss.blur_sigma(case["cur_nimg"]) == pytest.approx(case.get("blur_sigma", 0))


@pytest.mark.parametrize("letter", "GD")
def test_joint_phase_is_the_sum_of_its_parts(letter, monkeypatch):
    data = tensors("training/sg3t_rgb.phases.safetensors")
    monkeypatch.setattr(torch, "randn_like", lambda like: data["pl_noise"][: len(like)])

    def gradient(*phases):
        contents = snapshot("sg3t_rgb")
        network, loss = (
            contents[letter].requires_grad_(True),
            StyleGAN2Loss("cpu", contents["G"], contents["D"], pl_weight=2),
        )
        for phase in phases:
            z, c = data["gen_z"][:2], data["gen_c"][:2]
            loss.accumulate_gradients(letter + phase, from_pixels(data["real_img"][:2]), None, z, c, 1, 0)
        return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])

    both = gradient("both")
    assert error(both, gradient("main", "reg")) < 1e-5 < error(both, gradient("main"))


def test_style_mixing_cuts_the_whole_batch_at_one_uniform_place():
    G = snapshot("sg2_rgb")["G"]
    G.synthesis.forward = lambda ws, **_: None
    loss, z, w_avg = (
        StyleGAN2Loss("cpu", G, None, style_mixing_prob=0.7),
        torch.randn(3, G.z_dim),
        G.mapping.w_avg.clone(),
    )
    cuts = collections.Counter()
    unmixed = G.mapping(z, None)
    for _ in range(1000):
        kept = (loss.run_G(z, None)[1] == unmixed).all(2)
        cut = int(kept[0].sum())
        assert kept.tolist() == [[row < cut for row in range(G.num_ws)]] * 3
        cuts[cut] += 1
    assert cuts == pytest.approx({**dict.fromkeys(range(1, 8), 100), 8: 300}, abs=45)
    assert torch.equal(G.mapping.w_avg, w_avg)
