import io
import json
import subprocess
import sys
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dnnlib import text
from dnnlib._messages import inform, routed
from dnnlib._shell import flag
from dnnlib.errors import InputError
from dnnlib.logger import Logger

AWKWARD = st.text("\\\"'#/ \n\r\tbfnrtu0C:é$")


@settings(derandomize=True, max_examples=200)
@given(st.dictionaries(AWKWARD, AWKWARD | st.lists(AWKWARD)))
def test_valid_json_has_its_standard_meaning(values):
    assert text.parse(json.dumps(values).encode(), "JSON", "file") == values


def test_valid_toml_has_its_standard_meaning():
    written = r"""a = "x\ny\t\U0001F600" # "\q"
b = 'say "c:\d"'
c = '''"\d"'''
d = "\\\\server\\share"
"""
    assert text.parse(written.encode(), "TOML", "file") == tomllib.loads(written)


@pytest.mark.parametrize(("language", "layout"), [("JSON", '{"data": "%s"}'), ("TOML", '# It\'s\ndata = "%s"')])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *[(path, path) for path in (r"C:\data\x", r"C:\new\table", r"C:\Users\u", r"\\server\share", r"\\nas\new")],
        (r"C:\\new\\table", r"C:\new\table"),
        (r"C:\\data\new", r"C:\data\new"),
        (r"\\\\server\\share", r"\\server\share"),
    ],
)
def test_windows_paths_need_no_doubled_backslashes(language, layout, written, meant):
    assert text.parse((layout % written).encode(), language, "file", ["data"]) == {"data": meant}


def test_a_windows_path_leaves_the_other_values_of_a_valid_file_alone():
    assert text.parse(rb'{"data": "C:\new", "desc": "a\r"}', "JSON", "", ["data"]) == {"data": r"C:\new", "desc": "a\r"}


@pytest.mark.parametrize(("language", "layout"), [("JSON", "%s"), ("TOML", "a = %s")])
@pytest.mark.parametrize("depth", [102, 100_000])
def test_nesting_has_a_limit(language, layout, depth):
    with pytest.raises(InputError, match="limit of 100 levels"):
        text.parse((layout % ("[" * depth + "]" * depth)).encode(), language, "file")


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
def test_a_flag_survives_the_shell():
    value = 'my cat\'s "$5" `x` *;\\ é'
    assert subprocess.check_output(["sh", "-c", f"printf %s {flag('data', value)}"], text=True) == f"--data={value}"


def test_what_the_console_cannot_encode_is_escaped_there_and_whole_in_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "cp1252", newline=""))
    with routed(prints=True):
        inform("é猫")
        with Logger(tmp_path / "log"):
            inform("é犬")
    assert shown.getvalue() == b"\xe9\\u732b\n\xe9\\u72ac\n"
    assert (tmp_path / "log").read_text("utf-8") == "é犬\n"
