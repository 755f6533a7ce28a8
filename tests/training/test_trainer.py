import copy
import functools

import numpy as np
import pytest
import torch
from conformance import SNAPSHOTS, from_pixels, read, table, tensors, under

from stylegan.choices import PIPELINES
from torch_utils import distributed, training_stats
from training.ada import AdaController
from training.config.options import TrainingOptions
from training.dataset import Dataset
from training.trainer import Trainer

CPU = torch.device("cpu")
DATASET = Dataset("shapes only", [8, 3, 32, 32])


def trainer_like(name, loss=(), glr=0.002, dlr=0.002, **options):
    def architecture(key):
        return {k: v for k, v in SNAPSHOTS[name][key].items() if k not in ("c_dim", "img_resolution", "img_channels")}

    adam = {"class_name": "torch.optim.Adam", "betas": [0, 0.99], "eps": 1e-8}
    options = TrainingOptions(
        G_kwargs=architecture("G_kwargs"),
        D_kwargs=architecture("D_kwargs"),
        G_opt_kwargs=adam | {"lr": glr},
        D_opt_kwargs=adam | {"lr": dlr},
        loss_kwargs={"class_name": "training.loss.StyleGAN2Loss", **dict(loss)},
        **options,
    )
    return Trainer(options, DATASET, CPU)


def flat(values, names):
    return torch.cat([values[name].flatten() for name in names]).double()


@pytest.mark.parametrize("name", ["sg2_rgb", "sg3t_rgb"])
def test_two_iterations_match_the_reference(name, kernel_path, tmp_path, monkeypatch):
    spec, data = table("training/cases.json")[name]["steps"], tensors(f"training/{name}.steps.safetensors")
    (tmp_path / "start.pkl").write_bytes(read(f"networks/{name}.pkl"))
    same = (
        "batch_size",
        "batch_gpu",
        "G_reg_interval",
        "D_reg_interval",
        "ema_kimg",
        "ema_rampup",
        "glr",
        "dlr",
        "loss",
    )
    trainer = trainer_like(
        name,
        resume_pkl=str(tmp_path / "start.pkl"),
        resume_kimg=spec["start_nimg"] / 1000,
        **{k: spec[k] for k in same},
    )
    trainer.loss.pl_mean.fill_(spec["pl_mean"])
    start = copy.deepcopy(trainer.state_dict())

    trainer.G.synthesis.forward = functools.partial(trainer.G.synthesis.forward, noise_mode="const")
    runs = dict.fromkeys((step, phase) for step, phase, _ in spec["schedule"])
    inputs = iter([(data[f"step{step}.{phase}.gen_z"], data[f"step{step}.{phase}.gen_c"]) for step, phase in runs])
    trainer.draw_inputs = lambda count: next(inputs)
    if "step0.Greg.pl_noise" in data:
        noise = iter(data["step0.Greg.pl_noise"].split(spec["batch_gpu"] // 2))
        monkeypatch.setattr(torch, "randn_like", lambda like: next(noise))
    schedule, accumulate = [], trainer.loss.accumulate_gradients

    def logged(**arguments):
        schedule.append([trainer.iteration, arguments["phase"], arguments["gain"]])
        accumulate(**arguments)

    trainer.loss.accumulate_gradients = logged
    for step in range(2):
        trainer.step(from_pixels(data[f"step{step}.real_img"]), data[f"step{step}.real_c"])

    assert schedule == spec["schedule"]
    for phase in trainer.phases:
        for key, value in spec["adam"][phase.name[0]].items():
            assert phase.optimizer.defaults[key] == pytest.approx(value)
    assert trainer.loss.pl_mean.item() == pytest.approx(data["final.pl_mean"].item(), rel=1e-3)
    for key in ("G", "D", "G_ema"):
        network, expected = getattr(trainer, key), under(f"final.{key}.", data)
        got, names = network.state_dict(), [name for name, _ in network.named_parameters()]
        miss = flat(got, names) - flat(expected, names)
        assert miss.norm() / (flat(expected, names) - flat(start[key], names)).norm() < 2e-2, key
        assert (miss.abs() > 1e-4).float().mean() < 0.01, key
        for buffer in expected.keys() - set(names):
            torch.testing.assert_close(got[buffer], expected[buffer], atol=1e-4, rtol=1e-4)


def test_a_restored_trainer_continues_bit_for_bit(tmp_path):
    augmentation = {"class_name": "training.augment.AugmentPipe", **dict.fromkeys(PIPELINES["bgc"], 1)}
    options = {"augment_kwargs": augmentation, "augment_p": 0.3, "ada_target": 0.1, "ada_kimg": 1, "G_reg_interval": 2}
    new = functools.partial(trainer_like, "sg2_rgb", {"pl_weight": 2, "style_mixing_prob": 0.9}, **options)
    batches = [(torch.rand(4, 3, 32, 32), torch.zeros(4, 0)) for _ in range(6)]

    whole = new()
    for index, batch in enumerate(batches):
        if index == 3:  # Between two of ADA's adjustments.
            torch.save(whole.state_dict(), tmp_path / "state.pt")
        whole.step(*batch)
    expected = whole.state_dict()

    resumed = new(random_seed=1)
    resumed.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    for batch in batches[3:]:
        resumed.step(*batch)
    torch.testing.assert_close(
        resumed.state_dict() | {"G_opt": 0, "D_opt": 0}, expected | {"G_opt": 0, "D_opt": 0}, atol=0, rtol=0
    )
    assert abs(resumed.augment_p - 0.3) == pytest.approx(4 * 4 / 1000)


def test_ada_follows_the_mean_sign_of_real_scores_between_0_and_1():
    controller, p, history = AdaController(target=0.6, step=0.25), torch.zeros(()), []
    for rounds in ([[1, 1], [1, 1]], [[1] * 9, [-1]], [[1, 1, 1, -1]], [[-1]], [[-1]]):
        training_stats.report("Loss/signs/real", [-1] * 50)  # Nobody is listening.
        with controller.listening():
            for signs in rounds:
                training_stats.report("Loss/signs/real", signs)
        controller.adjust(p)
        history.append(p.item())
    assert history == [0.25, 0.5, 0.25, 0, 0]
    controller.evidence += 1
    controller.adjust(p.fill_(0.9))
    assert p == 1


def test_gradients_lose_nan_and_infinity_but_are_not_clipped():
    reached, missed = torch.nn.Parameter(torch.zeros(6)), torch.nn.Parameter(torch.zeros(1))
    reached.grad = torch.tensor([np.nan, np.inf, -np.inf, 1e7, 1, 2])
    assert not distributed.average_gradients([reached, missed])
    assert reached.grad.tolist() == [0, 1e5, -1e5, 1e7, 1, 2]
    assert missed.grad is None
    reached.grad[:4] = np.nan  # With most of it lost, the rest is no guide.
    assert distributed.average_gradients([reached])
    assert not reached.grad.any()


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("loss", [1, np.nan])
def test_finite_gradients_get_their_parameters_layout_and_are_kept_unless_the_loss_is_not_finite(is_transposed, loss):
    parameter, values = torch.nn.Parameter(torch.zeros(2, 3)), torch.arange(6.0).view(2, 3)
    parameter.grad = values.T.contiguous().T if is_transposed else values.clone()
    assert distributed.average_gradients([parameter], loss=torch.tensor(float(loss))) == (loss != 1)
    assert parameter.grad.is_contiguous()
    assert torch.equal(parameter.grad, values * (loss == 1))


def test_with_ramp_up_the_average_starts_as_the_generator():
    trainer = trainer_like("sg2_rgb")
    before = trainer.G.synthesis.b4.const.clone()
    trainer.step(torch.rand(4, 3, 32, 32), torch.zeros(4, 0))
    assert not torch.equal(trainer.G.synthesis.b4.const, before)
    torch.testing.assert_close(trainer.G_ema.state_dict(), trainer.G.state_dict())
