"""The forecast of a run's length, on a clock that only moves by what each phase is said to cost."""

import types

import pytest
from test_faults import small_trainer

from training.reports import forecast

COSTS = {"Gmain": 1, "Greg": 2, "Dmain": 1.5, "Dreg": 16}  # A step costs 4 on average, and most steps cost 2.5.


@pytest.fixture
def simulate(monkeypatch):
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(forecast, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))

    def simulate(seconds_per_unit, steps, first_iteration=0, cold_seconds=0, kimg=8, d_starts=0):
        """Returns the seconds left after each step. `seconds_per_unit` is a function of the iteration."""
        trainer, left, warm = small_trainer(kimg=kimg), [], set()
        trainer.iteration, trainer.nimg = first_iteration, 8 * first_iteration
        forecaster = forecast._Forecaster(trainer)
        for _ in range(steps):
            for phase in trainer.phases:
                phase.is_active = phase.name.startswith("G") or trainer.iteration >= d_starts
            for phase in (phase for phase in trainer.phases if trainer.iteration % phase.interval == 0):
                if not phase.is_active:
                    continue
                phase.stopwatch._seconds = COSTS[phase.name] * seconds_per_unit(trainer.iteration)
                clock.now += phase.stopwatch._seconds + cold_seconds * (phase.name not in warm)
                warm.add(phase.name)
            trainer.iteration, trainer.nimg = trainer.iteration + 1, trainer.nimg + 8
            forecaster.after_step()
            if trainer.iteration % 50 == 0:
                forecaster.after_tick()
            left.append(forecaster.seconds_left)
        return left

    return simulate


@pytest.mark.parametrize("first_iteration", [0, 37])
def test_cold_steps_do_not_count_and_regularisers_count_in_their_share(first_iteration, simulate, capsys):
    left = simulate(lambda _: 0.1, 300, first_iteration, cold_seconds=60)
    assert left[30:] == pytest.approx([0.4 * (1000 - first_iteration - done) for done in range(31, 301)])
    (line,) = capsys.readouterr().out.splitlines()
    # The four cold phases have taken 4 minutes, and the 1,000 or 963 steps take 0.4 seconds each.
    expected = "8 kimg should take roughly 10m 4" if first_iteration == 0 else "7.704 kimg should take roughly 10m 2"
    assert line.startswith(f"Training for {expected}")


def test_a_slow_run_is_warned_of_after_three_steps(simulate, capsys):
    assert simulate(lambda _: 10, 3, kimg=800) == [None, None, pytest.approx(40 * (100_000 - 3))]
    assert "would take roughly 46 days" in (warning := capsys.readouterr().err)
    assert "--cfg=quick" in warning


def test_the_forecast_is_corrected_when_the_speed_changes(simulate, capsys):
    left = simulate(lambda iteration: 0.3 if iteration < 100 else 0.1, 400)
    assert (left[50], left[-1]) == pytest.approx((1.2 * 949, 0.4 * 600))
    first, *corrections = capsys.readouterr().out.splitlines()
    assert "roughly 20m" in first
    assert 1 <= len(corrections) <= 3
    assert corrections[-1] == "At the current speed, roughly 5m 28s of training are left."  # Truly 5m 20s.


def test_a_new_stage_is_forecast_before_the_next_tick(simulate, capsys):
    simulate(lambda _: 0.1, 149, d_starts=100)
    first, correction = capsys.readouterr().out.splitlines()
    assert "roughly 2m 30s" in first
    assert "At the current speed, roughly 5m 4" in correction
