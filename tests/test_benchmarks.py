"""The benchmarks' workers also run in the released commit, so they may use only the names that it has."""

import pytest

from benchmarks.turns import RELEASED, ROOT, checkout_of, full_hash, take_turns

WORKERS = {
    "benchmarks.stepper": {"resolution": 8, "cfg": "demo", "aug": "noaug", "device": "cpu"},
    "benchmarks.workloads": {"name": "generate-stylegan2"},
}


@pytest.mark.slow
@pytest.mark.parametrize("module", WORKERS)
def test_a_worker_runs_here_and_in_the_released_commit(module):
    if not full_hash(RELEASED):
        pytest.skip("needs the git history")
    with checkout_of(RELEASED) as released:
        results = take_turns(module, [(folder, WORKERS[module]) for folder in (ROOT, released)], turns=1)
    time = "ms" if module == "benchmarks.stepper" else "part 0"
    assert [turn[time] > 0 for (turn,) in results] == [True, True]
