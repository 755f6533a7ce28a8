"""`--minutes`, `--cfg=quick` and the demo."""

import itertools
import types

import numpy as np
import pytest
from helpers import fail, model_file, photographs, succeed, write_dataset
from runs import SMALL, last_state
from test_methods import advance, trainer_for

import stylegan
from training import _clock
from training.config._methods import methods_summary
from training.config.plan import plan_run
from training.config.presets import load_settings

TIMED = {name: value for name, value in SMALL.items() if name not in ("kimg", "tick", "snap")}


@pytest.fixture
def _a_second_per_step(monkeypatch):
    monkeypatch.setattr(_clock, "time", types.SimpleNamespace(perf_counter=itertools.count().__next__))


def steps_of(run):
    return last_state(run.path)["trainer"]["iteration"]


@pytest.mark.usefixtures("_a_second_per_step")
@pytest.mark.long
def test_a_timed_run_ends_on_time_and_counts_its_minutes_over_restarts(tmp_path):
    shares = []

    def follow(event):
        if isinstance(event, stylegan.events.Step):
            shares.append(event.progress)

    follow.wants_steps, kinds = True, []
    run = stylegan.train(**TIMED, minutes=0.2, outdir=tmp_path, callbacks=[follow, lambda e: kinds.append(type(e))])
    assert shares == pytest.approx(list(np.arange(13) / 12), abs=1e-6)  # The first step is not counted.
    assert kinds.count(stylegan.events.Snapshot) == 5
    assert "--minutes=0.4" in succeed("info", run.path)
    assert "A higher --minutes takes it further" in succeed("train", f"--resume={run.path}")
    assert steps_of(stylegan.train(resume=run.path, minutes=0.25)) == 13 + 1 + 3
    assert steps_of(stylegan.train(resume=run.path, kimg=0.08)) == 20
    assert steps_of(stylegan.train(resume=run.path, minutes=0.05)) == 20 + 1 + 3


@pytest.mark.usefixtures("_a_second_per_step")
def test_schedules_are_fitted_to_the_time():
    settings = {"kimg": 100, "blur_init_sigma": 2, "ema_kimg": 10, "ema_rampup": 0, "lr_decay": 0.5, "glr": 0.01}
    settings |= {"g_reg_interval": 0, "pl_weight": 0}
    timed, untimed = (advance(trainer_for(**settings, minutes=minutes), 12) for minutes in (0.2, None))
    assert (timed.loss.blur_sigma(timed.nimg), round(untimed.loss.blur_sigma(untimed.nimg))) == (0, 2)
    assert timed.ada.step > 1000 * untimed.ada.step
    rates = [trainer.players["G"].optimizer.param_groups[0]["lr"] for trainer in (timed, untimed)]
    assert rates == pytest.approx([0.01 * (1 / 3 + 0.02), 0.01])
    lags = [(one.G_ema.synthesis.b4.const - one.G.synthesis.b4.const).norm() for one in (timed, untimed)]
    assert lags[0] < lags[1] / 5


def test_a_stated_limit_replaces_the_presets_own():
    def limits(**given):
        settings = load_settings(**given)
        return settings.kimg, settings.minutes

    assert limits(cfg="demo", kimg=40) == (40, None)
    assert limits(cfg="low_shot", minutes=600) == (25000, 600)
    assert limits(cfg="quick", kimg=40, minutes=3) == (40, 3)


def planned(data, **given):
    return plan_run(load_settings(cfg="quick", data=str(data), **{"device": "cpu"} | given), dry_run=True)


def test_quick_follows_the_data_the_time_and_the_device(tmp_path):
    unaligned = write_dataset(tmp_path / "noise", resolution=256)
    short, long, card = (
        planned(unaligned, **given).config for given in ({"minutes": 5}, {"minutes": 90}, {"device": "cuda"})
    )
    assert [config.constructors.training_set_kwargs["resolution"] for config in (short, long, card)] == [32, 64, 128]
    assert short.networks.cbase < long.networks.cbase < card.networks.cbase
    assert (short.methods.critic, short.methods.critic_only, short.methods.fit_first) == ("resnet18", True, 0)
    assert (card.methods.critic, card.methods.critic_only) == ("dinov2", False)

    faces = planned("demo", minutes=600, cmax=24, batch=6)
    assert faces.config.constructors.training_set_kwargs["resolution"] == 64  # They are never enlarged.
    assert (faces.config.networks.cmax, faces.config.schedule.batch) == (24, 6)
    assert "--fit-first=0.15" in faces.summary["Chosen for you"]
    assert "--cmax" not in faces.summary["Chosen for you"]
    assert planned("demo", fit_first=0).config.methods.anchor == 0


def test_a_run_that_only_fits_says_that_it_has_no_use_for_a_critic():
    plan = plan_run(load_settings(cfg="demo", critic="resnet18", device="cpu"), dry_run=True)
    assert plan.summary["Methods"] == "reconstruction for 100% of the run"
    assert "Note: --critic has no effect while the run only fits (--fit-first=1)." in plan.notes


@pytest.mark.parametrize(("critic_only", "place"), [(True, "in place of"), (False, "beside")])
def test_the_summary_says_whether_the_critic_replaces_the_discriminator(critic_only, place):
    settings = load_settings(cfg="tiny", critic="resnet18", critic_only=critic_only, fit_first=0.2, anchor=1)
    assert methods_summary(settings)["Methods"].split(", ") == [
        "reconstruction for 20% of the run",
        "a reconstruction loss afterwards",
        f"a resnet18 critic {place} the discriminator",
    ]


def test_quick_goes_on_without_a_backbone_but_a_stated_critic_is_needed(tmp_path):
    (tmp_path / "a.toml").write_text("showcase = false")
    missing = f"--detector=resnet18={tmp_path / 'gone.safetensors'}"
    command = (
        "train",
        "--cfg=quick",
        f"--data={photographs(tmp_path / 'photos', 8)}",
        "--resolution=8",
        missing,
        "-c",
        tmp_path / "a.toml",
    )
    command += "--kimg=0.016", "--device=cpu", f"--outdir={tmp_path / 'runs'}"
    assert "Cannot get the resnet18 detector" in fail(*command, "--critic=resnet18")
    assert not (tmp_path / "runs").exists()
    assert "Warning: training goes on without the resnet18 critic" in succeed(*command)
    assert "Resuming from" in succeed(*command, "--continue")
    (run,) = (tmp_path / "runs").iterdir()
    assert stylegan.Run(run).settings["critic"] == "none"


@pytest.mark.parametrize("own", [{"data": "photos"}, {"loss_terms": [len]}, {"aug": "ada"}, {"resume": "model.pkl"}])
def test_the_demo_with_anything_of_ones_own_is_the_plain_recipe(own):
    settings = load_settings(cfg="demo", **own)
    assert (settings.fit_first, settings.minutes, settings.kimg, settings.gamma) == (0, None, 18, 10)


def test_fine_tuning_keeps_the_models_size_also_with_a_prepared_set(tmp_path):
    flags = f"--resume={model_file(tmp_path, 'sg2_rgb')}", f"--data={write_dataset(tmp_path / 'a.zip', 64)}"
    assert "Read as:             32x32" in succeed("train", "--cfg=quick", *flags, "--dry-run")


@pytest.mark.parametrize(("kimg", "half_life"), [(3, 0.5), (16, 2.5)])
def test_the_average_keeps_up_with_short_fine_tuning(kimg, half_life, tmp_path):
    source, data = model_file(tmp_path, "sg2_rgb"), write_dataset(tmp_path / "a.zip", 32)
    flags = f"--resume={source}", f"--data={data}", f"--kimg={kimg}", "--device=cpu"
    assert f'"ema_kimg": {half_life},' in succeed("train", "--cfg=quick", *flags, "--dry-run")
