"""The critic, fitting, shared fakes, phased labels and Muon: alone, together, resumed and replayed."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import fail, succeed
from runs import SMALL, assert_same_state, flags, last_state, only_run
from test_graphs import Graph, stand_in  # noqa: F401

import stylegan
from dnnlib.errors import UserError
from stylegan._shapes import ImageShape
from stylegan.data.dataset import Dataset
from stylegan.formats import checkpoint_file
from stylegan.perception import detectors
from stylegan.perception._backbones import load_backbone
from torch_utils import training_stats
from training._muon import Muon, orthogonalized
from training.config.translation import options_for_shape
from training.loss import StyleGAN2Loss
from training.methods import _fitting
from training.methods._labels import phased_in
from training.methods._moments import MomentMatch, moments_of
from training.methods._placement import place
from training.trainer import Trainer

CPU = torch.device("cpu")
# In eight steps: two of fitting, of which one snaps, one of D alone, two of moments alone, and three with the heads.
EVERYTHING = {
    **{"critic": "resnet18", "critic_warmup": 0.5, "fit_first": 0.25, "fit_snap": 0.5, "anchor": 1},
    **{"share_fakes": True, "g_optimizer": "muon", "lr_decay": 0.5},
}


class Blocks(Dataset):
    """Eight images of coarse noise."""

    def __init__(self, channels=3, height=16, width=16, classes=0):
        super().__init__("blocks", [8, channels, height, width], use_labels=classes > 0)
        coarse = np.random.default_rng(0).integers(256, size=(8, channels, 2, 2), dtype=np.uint8)
        self.pixels, self.classes = coarse.repeat(height // 2, 2).repeat(width // 2, 3), classes

    def _load_raw_image(self, raw_idx):
        return self.pixels[raw_idx]

    def _load_raw_labels(self):
        return np.arange(8) % self.classes


@pytest.fixture(autouse=True)
def _short_head_start(monkeypatch):
    monkeypatch.setattr(_fitting, "_HEAD_START", 1)


def trainer_for(dataset=None, device=CPU, **settings):
    dataset = Blocks() if dataset is None else dataset
    sizes = {"batch": 4, "cbase": 256, "cmax": 16, "z_dim": 16, "w_dim": 16, "kimg": 0.032, "d_reg_interval": 2}
    options = options_for_shape(ImageShape(*dataset.image_shape).size, **sizes | settings)
    return Trainer(options, dataset, device)


def advance(trainer, steps):
    for _ in range(steps):
        items = [trainer.dataset[(3 * trainer.iteration + offset) % 8] for offset in range(4)]
        pixels, labels = (torch.from_numpy(np.stack(part)) for part in zip(*items, strict=True))
        trainer.step(pixels / 127.5 - 1, labels)
    return trainer


def assert_same(a, b):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("dataset", "settings"),
    [
        (Blocks(classes=2), {"phase_in_labels": True, "batch_gpu": 2}),
        (Blocks(1, 16, 24), {"cfg": "stylegan3-t", "g_layers": 3, "critic_only": True}),
        pytest.param(Blocks(4), {"critic_only": True, "batch_gpu": 1}, marks=pytest.mark.slow),
    ],
    ids=["classes beside D", "grey rectangles in StyleGAN3", "transparency one at a time"],
)
@pytest.mark.long
def test_a_run_that_is_restored_in_every_stage_ends_as_an_unbroken_one(dataset, settings):
    straight, broken = advance(trainer_for(dataset, **EVERYTHING, **settings), 8), None
    for steps in (1, 1, 2, 2, 2):
        state = broken and checkpoint_file.decode(checkpoint_file.encode(broken.state_dict()))
        broken = trainer_for(dataset, **EVERYTHING, **settings)
        if state:
            broken.load_state_dict(state)
        advance(broken, steps)
    assert_same(broken, straight)
    assert all(phase.skips.take_count() == 0 for phase in straight.phases)
    moments = {name: straight.parts[f"{name}_opt"].state_dict().values() for name in ("fitting", "critic")}
    steps_taken = {name: max(int(one["step"]) for one in kept) for name, kept in moments.items()}
    assert steps_taken == {"fitting": 2, "critic": 3}


@pytest.mark.slow
@pytest.mark.parametrize("alone", [False, True])
def test_replayed_steps_equal_ordinary_ones_in_every_stage(stand_in, alone, capsys):  # noqa: F811
    settings = EVERYTHING | {"critic_only": alone, "phase_in_labels": True, "batch_gpu": 2}
    replayed, ordinary = (
        advance(trainer_for(Blocks(classes=2), cuda_graphs=on, **settings), 8) for on in (True, False)
    )
    assert "Note" not in capsys.readouterr().err
    assert Graph.replays > 8
    assert_same(replayed, ordinary)


@pytest.mark.slow
def test_two_ranks_stay_alike_and_write_a_standard_snapshot(tmp_path):
    """The run fails if any player's weights differ between the ranks."""
    settings = EVERYTHING | {"critic_only": True, "subset": 8, "cmax": 16, "cbase": 128, "kimg": 0.032, "minutes": 30}
    succeed("train", *flags(tmp_path, **settings), "--gpus=2")
    assert int(last_state(only_run(tmp_path))["trainer"]["critic_opt"][0]["step"]) == 3
    assert next(stylegan.generate(stylegan.load(only_run(tmp_path)), [0])).shape == (8, 8, 3)


@pytest.mark.long
def test_a_stopped_run_is_resumed_exactly_and_can_be_fine_tuned(tmp_path, capsys):
    def stop(event):
        if isinstance(event, stylegan.events.Tick) and event.number == 2:
            raise stylegan.events.StopTraining

    settings = SMALL | EVERYTHING | {"critic_only": True, "subset": 8, "kimg": 0.04}
    straight = stylegan.train(**settings, outdir=tmp_path / "straight")
    stopped = stylegan.train(**settings, outdir=tmp_path / "stopped", callbacks=[stop])
    assert last_state(stopped.path)["trainer"]["nimg"] == 28
    assert_same_state(stylegan.train(resume=stopped.path).path, straight.path)

    tuning = "train", "--data=demo", f"--resume={straight.latest}", "--dry-run"
    assert "has no discriminator for this run" in succeed(*tuning)
    assert "has no discriminator" not in succeed(*tuning, "--cfg=quick")


def test_shared_fakes_halve_the_passes_through_the_generator():
    def passes(**settings):
        trainer, made, judged = trainer_for(aug="noaug", pl_weight=0, gamma=0, **settings), [], []
        trainer.G.synthesis.register_forward_hook(lambda _, __, images: made.append(images.detach()))
        trainer.D.register_forward_pre_hook(lambda _, inputs: judged.append(inputs[0].detach()))
        advance(trainer, 1)
        assert trainer.G.mapping.w_avg.any()
        return len(made), torch.equal(made[0], judged[1])

    assert passes() == (2, False)
    assert passes(share_fakes=True) == (1, True)


class Secretive(StyleGAN2Loss):
    def accumulate_gradients(self, **inputs):
        super().accumulate_gradients(**inputs)


def test_a_loss_that_hides_its_fakes_cannot_share_them():
    with pytest.raises(UserError, match=r"Secretive does not show its fakes.*--share-fakes=0"):
        advance(trainer_for(loss_class=Secretive, share_fakes=True), 1)


def test_fitting_teaches_each_class_its_own_pictures():
    trainer = trainer_for(
        Blocks(height=8, width=8, classes=2), fit_first=1, fit_jitter=0.1, glr=0.03, kimg=0.6, z_dim=4
    )
    fitting = trainer._objective.terms[0].owner
    advance(trainer, 150)
    z = torch.randn(64, 4)
    c = torch.eye(2).repeat(32, 1)
    owners = fitting._owners(z, c)
    assert (owners % 2).tolist() == [0, 1] * 32
    assert len(owners.unique()) == 8
    drawn, real = trainer.G(fitting._drawn_to(owners, z, 0), c), torch.from_numpy(trainer.dataset.pixels) / 127.5 - 1
    assert torch.equal(torch.cdist(drawn.flatten(1), real.flatten(1)).argmin(1), owners)
    assert not trainer.players["D"].optimizer.state


@pytest.mark.parametrize(("share", "last_phase"), [(0.5, "Gmain"), (1, "fitmain")])
def test_an_extended_run_stays_in_its_last_stage(share, last_phase):
    finished, longer = advance(trainer_for(fit_first=share, kimg=0.016), 4), trainer_for(fit_first=share, kimg=1)
    longer.load_state_dict(finished.state_dict())
    assert next(phase.name for phase in advance(longer, 1).phases if phase.is_active) == last_phase


def test_similar_pictures_get_neighbouring_directions_and_fair_shares():
    angles = torch.arange(24) * torch.pi / 12
    pixels = torch.stack([angles.cos(), angles.sin()], 1)[:, :, None, None].expand(-1, -1, 8, 8)
    directions = place(pixels, torch.zeros(24), 2)
    assert (directions * directions.roll(1, 0)).sum(1).min() > 0.8
    shares = (torch.randn(24_000, 2) @ directions.T).argmax(1).bincount()
    assert 400 < shares.min() < shares.max() < 2000


def test_labels_are_random_at_first_and_true_from_the_middle_on():
    trainer, labels = trainer_for(Blocks(classes=2), kimg=1), torch.eye(2)[:1].expand(4000, -1)
    agreement = []
    for trainer.nimg in (0, 250, 375, 500):
        agreement.append(phased_in(trainer, labels)[:, 0].mean().item())
    assert agreement == pytest.approx([0.5, 0.5, 0.75, 1], abs=0.03)


def test_matching_moments_leads_to_the_real_mean_and_covariance():
    real = (torch.randn(4000, 3) @ torch.tensor([[2.0, 1, 0], [0, 1, -1], [0, 0, 0.7]]) + 5)[:, :, None, None]
    match, maps = MomentMatch(3), torch.randn(160, 3, 1, 1, requires_grad=True)
    match.set_target(*moments_of(real))
    optimizer = torch.optim.Adam([maps], 0.05)
    for _ in range(400):
        optimizer.zero_grad()
        match(maps).backward()
        optimizer.step()
    torch.testing.assert_close(maps.mean(0), real.mean(0), atol=0.1, rtol=0)
    torch.testing.assert_close(maps.flatten(1).T.cov(), real.flatten(1).T.cov(), atol=0.15, rtol=0)

    before = {name: value.clone() for name, value in match.state_dict().items()}
    assert match(maps * torch.nan).isnan()
    torch.testing.assert_close(match.state_dict(), before, atol=0, rtol=0)


def test_the_fast_backbone_has_the_values_and_gradients_of_the_published_one():
    images, net = torch.rand(2, 3, 64, 96).mul(2).sub(1).requires_grad_(), detectors.load("resnet18", CPU).network
    x = net.maxpool(net.bn1(net.conv1(detectors._standardised(127.5 * (images + 1)))).relu())
    expected, got = (
        [x := stage(x) for stage in (net.layer1, net.layer2, net.layer3)],
        load_backbone("resnet18", CPU)(images),
    )
    torch.testing.assert_close(got, expected, atol=1e-3, rtol=1e-3)
    slopes = [torch.autograd.grad(maps[2].square().sum(), images)[0] for maps in (got, expected)]
    assert (slopes[0] - slopes[1]).norm() < 0.01 * slopes[1].norm()  # Rounding flips a few of the ReLUs.


@pytest.mark.long
def test_the_dinov2_critic_moves_the_generator_and_its_heads():
    collector = training_stats.Collector()
    trainer = trainer_for(Blocks(1, 16, 24), critic="dinov2", critic_only=True, critic_warmup=0)
    before = [tensor.clone() for tensor in (trainer.G.synthesis.b4.const, next(trainer.parts["critic"].parameters()))]
    advance(trainer, 1)
    after = trainer.G.synthesis.b4.const, next(trainer.parts["critic"].parameters())
    assert not any(map(torch.equal, before, after))
    collector.update()
    assert collector["Loss/critic/loss"] == pytest.approx(2, abs=0.5)  # The hinge loss of an undecided critic.


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_orthogonalizing_keeps_the_directions_and_evens_out_their_lengths(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    core = left.T @ orthogonalized(left * torch.logspace(0, -2, 16) @ right) @ right.T
    assert 0.6 < core.diag().min() < core.diag().max() < 1.25
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-3, rtol=0)


def test_muon_solves_an_ill_conditioned_problem_sooner_than_adam():
    inputs = torch.randn(256, 32) * torch.logspace(0, -1, 32) @ torch.linalg.qr(torch.randn(32, 32)).Q
    targets = inputs @ torch.randn(32, 32)

    def error(kind):
        weight, bias = torch.zeros(32, 32, requires_grad=True), torch.ones(32, requires_grad=True)
        optimizer = kind([weight, bias], lr=0.03 if kind is Muon else 0.06, betas=(0.0, 0.99))
        for _ in range(60):
            optimizer.zero_grad()
            (loss := F.mse_loss(F.linear(inputs, weight, bias), targets)).backward()
            optimizer.step()
        return loss.item()

    assert error(Muon) < error(torch.optim.Adam) / 2


def test_the_network_that_is_trained_against_does_not_choose_the_best_snapshot(tmp_path):
    settings = {"critic": "resnet18", "subset": 8, "kimg": 0.008, "metrics": "kd_resnet18", "metric_samples": 10}
    assert "does not choose network-best.pkl" in succeed("train", *flags(tmp_path, **settings))
    run = stylegan.Run(only_run(tmp_path))
    assert run.scores["kd_resnet18"]
    assert run.best is None


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["--critic-only=1"], "Add --critic=resnet18"),
        (["--phase-in-labels=1"], "needs labels"),
        (["--fit-first=2"], "at most 1"),
        (["--minutes=0"], "above 0"),
    ],
)
def test_methods_that_cannot_work_are_refused(given, message):
    assert message in fail("train", "--data=demo", "--dry-run", *given)


def test_settings_without_effect_are_named():
    planned = "train", "--data=demo", "--dry-run"
    assert "--critic-weight has no effect without --critic" in succeed(*planned, "--critic-weight=2")
    assert "--gamma has no effect with --critic-only=1" in succeed(*planned, "--cfg=quick", "--gamma=2")
