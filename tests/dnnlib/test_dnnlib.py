import pickle
import sys

import numpy as np
import pytest

import dnnlib


def test_easydict():
    options = pickle.loads(pickle.dumps(dnnlib.EasyDict(a=1)))
    options.b = options.a + 1
    del options.a
    assert options == {"b": 2}
    assert not hasattr(options, "a")


@pytest.mark.parametrize(
    ("seconds", "full", "brief"),
    [(59.4, "59s", "59s"), (65, "1m 05s", "1m 05s"), (3723, "1h 02m 03s", "1h 02m"), (183840, "2d 03h 04m", "2d 03h")],
)
def test_durations(seconds, full, brief):
    assert (dnnlib.util.format_time(seconds), dnnlib.util.format_time_brief(seconds)) == (full, brief)


def test_dotted_names():
    assert dnnlib.util.get_obj_by_name("np.linalg.norm") is np.linalg.norm
    assert dnnlib.util.construct_class_by_name(1, denominator=2, class_name="fractions.Fraction") == 0.5


def test_logger_copies_both_streams_until_it_closes(tmp_path, capsys):
    with dnnlib.util.Logger(tmp_path / "log"):
        print("out")
        print("err", file=sys.stderr)
    print("after")
    assert (tmp_path / "log").read_text() == "out\nerr\n"
    assert capsys.readouterr().out == "out\nerr\nafter\n"
