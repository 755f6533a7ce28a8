"""Losses, terms, critics and averages of one's own."""

import json

import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, fail, succeed
from runs import SMALL, assert_same_state, flags, last_state, only_run
from test_faults import BATCH, small_trainer
from test_graphs import PLAIN, Graph, assert_same_course, stand_in  # noqa: F401

import stylegan
from dnnlib.errors import UserError
from training.averages import Average
from training.config.plan import plan_run
from training.config.presets import load_settings
from training.launch import launch
from training.loss import StyleGAN2Loss
from training.losses import Loss, LossResult, LossTerm

CRITIC = {"name": "examples.patch_critic.PatchCritic", "weight": 0.5, "args": {"width": 4}}


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


def train(folder, **changes):
    return stylegan.train(**SMALL | {"outdir": folder / "runs"} | changes)


class Hinge(Loss):
    """Its margin grows with every call, so a resumed run only matches if that state comes back."""

    def __init__(self, device, G, D, augment_pipe, tells_scores=True):
        self.D, self.augment, self.tells_scores, self.margin = D, augment_pipe, tells_scores, 1.0

    def compute(self, phase, batch):
        if not phase.main:
            return None
        self.margin += 0.01
        on_fakes = self.D(self.augment(batch.fakes), batch.gen_c)
        if phase.player == "G":
            return LossResult(-on_fakes)
        on_reals = self.D(self.augment(batch.real_img), batch.real_c)
        value = F.softplus(self.margin + on_fakes) + F.softplus(self.margin - on_reals)
        return LossResult(value, on_reals + 100 if self.tells_scores else None)

    def state_dict(self):
        return {"margin": self.margin}

    def load_state_dict(self, state):
        self.margin = state["margin"]


class Doubled(StyleGAN2Loss):
    """In the reference's style."""

    def accumulate_gradients(self, phase, real_img, real_c, gen_z, gen_c, gain, cur_nimg):
        super().accumulate_gradients(phase, real_img, real_c, gen_z, gen_c, gain * (1 + ("reg" in phase)), cur_nimg)


class Silent:
    def __init__(self, G, **others):
        self.G = G

    def accumulate_gradients(self, phase, gen_z, **others):
        if phase == "Gmain":
            self.G(gen_z).mean().backward()


class SlowAverage(LossTerm):
    def setup(self, trainer):
        trainer.add_part("G_slow", Average(trainer.G, half_life_kimg=0.1), is_shared=True)

    def compute(self, phase, batch):
        return None


def brightness(batch, target=1):
    return (batch.fakes - target).square().mean((1, 2, 3))


@pytest.mark.parametrize("loss_class", [None, Hinge, Doubled])
def test_a_term_adds_its_weighted_gradient_and_reuses_the_fakes(loss_class):
    def moments(*weights):
        terms = [{"name": brightness, "weight": weight, "args": {"target": 2}} for weight in weights]
        trainer = small_trainer(cfg="stylegan3-t", g_layers=3, loss_class=loss_class, loss_terms=terms, glr=0)
        calls = []
        trainer.G.synthesis.register_forward_hook(lambda *_: calls.append(1))
        trainer.step(*BATCH)
        assert trainer.ada.evidence[1] == (8 if loss_class is Hinge else 16)  # From Dmain, and from Dreg with its R1.
        return torch.cat([state["exp_avg"].flatten() for state in trainer.state_dict()["G_opt"].values()]), len(calls)

    (plain, passes), (once, more_passes), (thrice, _) = moments(), moments(1), moments(1, 2)
    assert (once - plain).norm() > 0.1 * plain.norm()
    assert (thrice - plain - 3 * (once - plain)).norm() < 1e-4 * thrice.norm()
    assert more_passes == passes + (loss_class is Doubled)  # Such a loss keeps its fakes to itself.


@pytest.mark.parametrize(
    "own",
    [
        {"loss_terms": [CRITIC, "test_extending.SlowAverage"]},
        {"loss_class": "test_extending.Hinge"},
        {"loss_class": "test_extending.Doubled"},
    ],
    ids=["a second critic and average", "a loss with state", "the reference's style"],
)
@pytest.mark.slow
def test_own_code_comes_back_when_a_run_is_resumed(own, tmp_path):
    succeed("train", *flags(tmp_path / "whole", kimg=0.032, **own))
    succeed("train", *flags(tmp_path, kimg=0.016, **own))
    resume = "train", f"--resume={only_run(tmp_path)}", "--kimg=0.032"
    assert "was trained with your own code" in fail(*resume)
    first = last_state(only_run(tmp_path))["trainer"]
    succeed(*resume, "--trust-code")
    assert_same_state(only_run(tmp_path), only_run(tmp_path / "whole"))
    last = last_state(only_run(tmp_path))["trainer"]
    assert "Hinge" not in str(own) or last["augment_pipe"]["p"] > 0  # Its scores always ask ADA for more.
    if "loss_terms" in own:
        assert not torch.equal(first["patches"]["0.weight"], last["patches"]["0.weight"])
        constants = [
            state[key]["synthesis.b4.const"] for state, key in ((first, "G_slow"), (last, "G_slow"), (last, "G"))
        ]
        assert 0 < (constants[1] - constants[0]).norm() < (constants[2] - constants[0]).norm()
        assert {"Loss/G/PatchCritic", "Loss/patches/PatchCritic"} < stylegan.Run(only_run(tmp_path)).statistics[
            -1
        ].keys()


def test_objects_must_be_passed_again(tmp_path):
    own = {
        "loss_terms": [lambda batch: brightness(batch)],
        "loss_class": Hinge,
        "loss_args": {"tells_scores": torch.ones(1)},
    }
    whole, run = train(tmp_path / "whole", kimg=0.016, **own), train(tmp_path, kimg=0.008, **own)
    for lacking in ("loss_terms", "loss_args"):
        with pytest.raises(UserError, match=f"pass {lacking} again"):
            stylegan.train(resume=run, kimg=0.016, trust_code=True, **own | {lacking: None})
    with pytest.raises(UserError, match=r"loss_class=test_extending\.Doubled cannot change"):
        stylegan.train(resume=run, kimg=0.016, **own | {"loss_class": Doubled})
    assert train(tmp_path, kimg=0.016, carry_on=True, **own) == run
    assert_same_state(run.path, whole.path)


def test_a_loss_that_was_put_into_the_plan_is_not_replaced_by_the_stock_one(tmp_path):
    def started(folder, kimg):
        plan = plan_run(load_settings(**SMALL | {"outdir": folder, "kimg": kimg}))
        plan.options["loss_kwargs"] = {"class_name": "test_extending.Doubled", "r1_gamma": 7}
        return launch(plan)

    whole, run = started(tmp_path / "whole", 0.032), started(tmp_path, 0.008)
    assert "its loss_class is test_extending.Doubled" in fail("train", f"--resume={run}", "--kimg=0.016")
    stylegan.train(resume=run, kimg=0.016, loss_class=Doubled)
    succeed("train", f"--resume={run}", "--kimg=0.032", "--trust-code")
    assert_same_state(run, whole)
    assert '"r1_gamma": 3' in succeed("train", "-n", f"--resume={run}", "--gamma=3", "--trust-code")


def test_ada_never_freezes_in_silence(capsys):
    for keywords in ({"loss_class": Silent}, {"loss_class": Hinge, "loss_args": {"tells_scores": False}}):
        trainer = small_trainer(**keywords)
        trainer.iteration = 3
        if keywords["loss_class"] is Silent:
            trainer.step(*BATCH)
    assert "Silent gives no scores of real images" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"LossResult\.real_scores"):
        trainer.step(*BATCH)


def test_a_term_that_is_not_finite_skips_the_step():
    trainer = small_trainer(loss_terms=[lambda batch: brightness(batch) + torch.inf], pl_weight=0)
    before = trainer.G.synthesis.b4.const.clone()
    trainer.step(*BATCH)
    assert torch.equal(trainer.G.synthesis.b4.const, before)
    assert [phase.skips.take_count() for phase in trainer.phases] == [1, 0, 0, 0]


class Idle(SlowAverage):
    def setup(self, trainer):
        trainer.add_player("idle", torch.nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"loss_terms": ["no_such.term"]}, "Cannot import no_such.term"),
        ({"loss_terms": [{"name": brightness, "wieght": 1}]}, "loss_terms must be"),
        ({"loss_terms": [{"name": brightness, "args": {"aim": 1}}]}, "unexpected keyword argument 'aim'"),
        ({"loss_terms": [lambda batch: batch.fakes.detach()]}, "does not depend on the weights of G"),
        ({"loss_terms": [lambda batch: None]}, "returned nothing"),
        ({"loss_terms": [Idle]}, "Nothing trains idle"),
        ({"loss_class": Hinge(None, None, None, None)}, "not an instance"),
        ({"loss_class": Hinge, "loss_args": {"margin": 1}}, "Cannot build the loss"),
    ],
)
def test_mistakes_are_named(own, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(tmp_path, **own)


def test_a_second_critic_is_replayed_as_a_graph(stand_in, capsys):  # noqa: F811
    assert_same_course("stylegan2", steps=2, loss_terms=[CRITIC], **PLAIN)
    assert (Graph.replays, "Note" in capsys.readouterr().err) == (5 + 8, False)
    with pytest.raises(UserError, match="supports_cuda_graphs"):
        small_trainer(loss_terms=[brightness], cuda_graphs=True)


@pytest.mark.parametrize("name", ["symmetry", pytest.param("patch_critic", marks=pytest.mark.slow)])
def test_the_examples_run(name, tmp_path):
    """On two ranks, the run fails unless the critic's weights stay the same on both."""
    ranks = "--gpus=2" if name == "patch_critic" else "--gpus=1"
    brief = "--resolution=8", "--cmax=4", "--kimg=0.016", "--device=cpu", f"--outdir={tmp_path / 'runs'}"
    assert f"examples.{name}." in succeed("train", f"--config=examples/{name}.toml", ranks, *brief)
    options = json.loads(stylegan.Run(only_run(tmp_path)).options_file.read_text())
    term = options["settings"]["loss_terms"][0]["name"].rpartition(".")[2]
    assert stylegan.Run(only_run(tmp_path)).statistics[-1][f"Loss/G/{term}"] > 0
