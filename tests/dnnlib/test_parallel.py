import time

from dnnlib.parallel import ordered_map


def test_results_keep_their_order():
    def square(number):
        time.sleep(0.002 * (number % 16 == 0))
        return number**2

    assert list(ordered_map(square, range(150), "")) == [number**2 for number in range(150)]


def test_work_does_not_run_far_ahead_of_a_slow_reader():
    started = []
    results = ordered_map(started.append, range(10_000), "")
    next(results)
    time.sleep(0.05)
    results.close()
    assert 1 <= len(started) <= 64
