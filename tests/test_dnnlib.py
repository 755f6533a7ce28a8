import hashlib
import http.server
import pickle
import sys
import threading

import numpy as np
import pytest
from conformance import read

import dnnlib
import stylegan
from dnnlib.errors import InputError


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Answers each request with the next of `replies`: (status, headers, body)."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = self.server.replies.pop(0)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("DNNLIB_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url = f"http://127.0.0.1:{running.server_port}/a.pkl"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def test_a_download_is_retried_and_then_cached_under_the_references_name(server, tmp_path):
    whole = read("networks/sg2_rgb.pkl")
    named = {"Content-Disposition": 'attachment; filename="my net.pkl"'}
    server.replies = [
        (503, {}, b""),
        (200, {}, b""),
        (200, {"Content-Length": len(whole)}, whole[:99]),
        (200, named, whole),
    ]
    assert stylegan.load(server.url).img_resolution == 32
    with dnnlib.util.open_url(server.url) as file:  # The server has no replies left.
        assert file.read() == whole
    name = hashlib.md5(server.url.encode()).hexdigest() + "_my_net.pkl"
    assert [path.name for path in (tmp_path / "downloads").iterdir()] == [name]


@pytest.mark.parametrize(
    ("reply", "message"), [((404, {}, b""), "404"), ((200, {"Content-Type": "text/html"}, b"<html>"), "is a web page")]
)
def test_a_refusal_is_explained_and_not_cached(reply, message, server, tmp_path):
    server.replies = [reply]
    with pytest.raises(InputError, match=message):
        dnnlib.util.open_url(server.url)
    assert not list(tmp_path.glob("downloads/*"))


def test_paths_and_file_urls_are_local(tmp_path):
    path = tmp_path / "a b"
    assert dnnlib.util.open_url(path.as_uri(), return_filename=True) == str(path)
    assert [
        dnnlib.util.is_url(text) for text in ("https://a.example/b", "http://localhost/b", str(path), path.as_uri(), 3)
    ] == [True] + [False] * 4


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
