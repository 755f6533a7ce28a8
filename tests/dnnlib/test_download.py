import hashlib
import os

import pytest
from conformance import read

import dnnlib
import stylegan
from dnnlib.errors import InputError

BODY = os.urandom(300_000)


def fetch(url, **options):
    with dnnlib.util.open_url(url, **options) as file:
        return file.read()


def downloads(cache):
    return [path.name for path in cache.glob("downloads/*") if path.is_file()]


def test_a_download_is_retried_and_then_cached_under_the_references_name(server, cache):
    whole, url = read("networks/sg2_rgb.pkl"), f"{server.root}/a.pkl"
    named = {"Content-Disposition": 'attachment; filename="my net.pkl"'}
    server.replies = [
        (503, {}, b""),
        (200, {}, b""),
        (200, {"Content-Length": len(whole)}, whole[:99]),
        (200, named, whole),
    ]
    assert stylegan.load(url).img_resolution == 32
    assert fetch(url) == whole  # The server has no replies left.
    assert downloads(cache) == [hashlib.md5(url.encode()).hexdigest() + "_my_net.pkl"]


@pytest.mark.parametrize(
    ("reply", "message"), [((404, {}, b""), "404"), ((200, {"Content-Type": "text/html"}, b"<html>"), "is a web page")]
)
def test_a_refusal_is_explained_and_not_cached(reply, message, server, cache):
    server.replies = [reply]
    with pytest.raises(InputError, match=message):
        fetch(f"{server.root}/a")
    assert not downloads(cache)


def test_a_download_that_keeps_breaking_off_is_resumed(server):
    server.files, server.cuts = {"a": BODY}, [2**16] * 3
    assert fetch(f"{server.root}/a", num_attempts=1) == BODY
    assert server.sent == len(BODY)


@pytest.mark.parametrize(("later", "resent"), [(BODY, 0), (BODY[::-1], 2**17)], ids=["same", "changed"])
def test_a_later_process_resumes_only_the_same_version(later, resent, server, cache):
    server.files, server.cuts = {"a": BODY}, [2**17, 0]
    with pytest.raises(InputError, match="Cannot download"):
        fetch(f"{server.root}/a", num_attempts=1)
    assert not downloads(cache)
    server.files = {"a": later}
    assert fetch(f"{server.root}/a") == later
    assert server.sent == len(BODY) + resent


def test_a_server_may_send_less_of_a_range_than_was_asked_for(server):
    tag = {"ETag": f'"{hashlib.sha256(BODY).hexdigest()}"'}
    server.files = {"a": BODY}
    server.replies = [
        (200, tag | {"Content-Length": len(BODY)}, BODY[: 2**16]),
        (206, tag | {"Content-Range": f"bytes {2**16}-{2**17 - 1}/{len(BODY)}"}, BODY[2**16 : 2**17]),
    ]
    assert fetch(f"{server.root}/a") == BODY
    assert server.sent == len(BODY)


@pytest.mark.parametrize("can_resume", [True, False])
def test_a_stopped_download_keeps_only_what_the_next_can_use(can_resume, server, cache, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    server.files, server.replies, server.cuts = {"a": BODY}, [] if can_resume else [(200, {}, BODY)], [2**16]
    with monkeypatch.context() as patch:
        patch.setattr("tqdm.tqdm.update", stop)
        with pytest.raises(KeyboardInterrupt):
            fetch(f"{server.root}/a")
    assert not downloads(cache)
    assert any(path.suffix != ".lock" for path in cache.glob("downloads/.incomplete/*")) == can_resume
    assert fetch(f"{server.root}/a") == BODY
    assert server.sent == len(BODY) + (0 if can_resume else 2**16)
    assert all(path.suffix == ".lock" for path in cache.glob("downloads/.incomplete/*"))


def test_a_download_that_is_no_model_says_where_it_is_kept(server, cache):
    server.files = {"a.pkl": b"version https://git-lfs"}
    with pytest.raises(InputError, match=r"kept as .*downloads.*a\.pkl; delete that"):
        stylegan.load(f"{server.root}/a.pkl")


def test_without_the_cache_nothing_is_kept(server, cache):
    server.files = {"a": BODY}
    assert fetch(f"{server.root}/a", cache=False) == BODY
    assert not cache.exists()


def test_paths_and_file_urls_are_local(tmp_path):
    path = tmp_path / "a b"
    assert dnnlib.util.open_url(path.as_uri(), return_filename=True) == str(path)
    texts = "https://a.example/b", "http://localhost/b", str(path), path.as_uri(), 3
    assert [dnnlib.util.is_url(text) for text in texts] == [True] + [False] * 4
