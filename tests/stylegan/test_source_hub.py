"""Hugging Face data sets: the files that `datasets` writes, and a stand-in for the Hub on the loopback address."""

import hashlib
import io
import json
import re
import shutil
import socket
import urllib.parse

import local_server
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encode, fail, succeed, write_files
from source_checks import CLASSES, PIXELS, cached_files, labels, pictures

from dnnlib.errors import UserError
from stylegan.data.errors import NotFetched
from stylegan.data.sources import name_of, open_source

PNGS = list(map(encode, PIXELS))
NAMES = ["tabby", "beagle", "koi"]
COMMIT = "c0" * 20
SET = "hf://datasets/someone/pets"

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture(autouse=True)
def _only_this_machine(monkeypatch):
    """Should a release of the Hub's library find its address elsewhere, the tests fail and do not reach the Hub."""
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **keywords):
        assert host == "127.0.0.1", f"{host} is not the test's server"
        return look_up(host, *arguments, **keywords)

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(socket, "getaddrinfo", guarded)


def hugging_face_set(rows=slice(None), **classes):
    import datasets

    classes = classes or {"species": CLASSES}
    features = {"image": datasets.Image(), "mask": datasets.Image(), "text": datasets.Value("string")}
    features |= {column: datasets.ClassLabel(names=NAMES) for column in classes}
    columns = {"image": PNGS, "mask": PNGS[::-1], "text": ["a pet"] * 6} | classes
    return datasets.Dataset.from_dict({key: columns[key][rows] for key in features}, datasets.Features(features))


def parquet(rows=slice(None), **classes):
    hugging_face_set(rows, **classes).to_parquet(buffer := io.BytesIO(), batch_size=2)
    return buffer.getvalue()


def shards():
    return {
        "data/train-00000-of-00002.parquet": parquet(slice(4)),
        "data/train-00001-of-00002.parquet": parquet(slice(4, 6)),
        "data/test-00000-of-00001.parquet": parquet(species=[-1] * 6),
        "README.md": b"Pets",
        "banner.png": PNGS[0],
    }


def test_a_folder_of_shards_gives_its_training_split(tmp_path):
    path = write_files(tmp_path / "pets", shards())
    assert (pictures(path), labels(path)) == (PIXELS.tolist(), (CLASSES, NAMES))
    assert labels(path, [5, 0]) == ([2, 0], NAMES)
    assert "not data/test-00000-of-00001.parquet" in open_source(path).notes[-1]
    assert pictures(f"{path}#mask") == PIXELS[::-1].tolist()
    assert "tabby (2)" in succeed("info", path)
    with pytest.raises(UserError, match="no label for image 0"):
        labels(path / "data/test-00000-of-00001.parquet")


def test_a_set_that_was_saved_to_disk(tmp_path):
    import datasets

    datasets.DatasetDict(train=hugging_face_set(), test=hugging_face_set(slice(1))).save_to_disk(str(tmp_path / "a"))
    assert (pictures(tmp_path / "a"), labels(tmp_path / "a")) == (PIXELS.tolist(), (CLASSES, NAMES))


def test_one_of_several_columns_of_classes_has_to_be_named(tmp_path):
    (path := tmp_path / "a.parquet").write_bytes(parquet(fine=CLASSES, coarse=CLASSES[::-1]))
    with pytest.raises(UserError, match=r"a\.parquet#image,fine"):
        labels(path)
    assert labels(f"{path}#,coarse") == (CLASSES[::-1], NAMES)
    with pytest.raises(UserError, match="no column 'size'"):
        labels(f"{path}#image,size")


def test_plain_tables_and_their_faults(tmp_path):
    pq.write_table(pa.table({"jpg": PNGS, "label": ["b", "a"] * 3}), path := tmp_path / "download")
    assert (pictures(path), labels(path)) == (PIXELS.tolist(), ([1, 0] * 3, ["a", "b"]))
    path.write_bytes(path.read_bytes()[:-50])
    assert "download is damaged or cut short" in fail("info", path)
    pq.write_table(pa.table({"url": ["a.png"]}), path)
    assert "no column of image files, only url" in fail("info", path)
    pq.write_table(pa.table({"image": [{"bytes": PNGS[0]}, None, {"bytes": None, "path": "/a/b.png"}]}), path)
    output = succeed("info", path)
    assert "image 1, which is empty" in output
    assert "image 2, which is not in the table, which only has its path, /a/b.png" in output


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    """It has one data set, whose files are `server.files`. Those that were downloaded gather in `server.fetched`."""

    def answer(handler):
        path = urllib.parse.unquote(handler.path.partition("?")[0])
        status, headers = 200, {"X-Repo-Commit": COMMIT}
        if "someone/pets" not in path:
            status, headers, body = 404, {"X-Error-Code": "RepoNotFound"}, b""
        elif "/resolve/" in path:
            body = server.files[name := path.partition(f"{COMMIT}/")[2]]
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()}"'
            server.fetched.update([name] * (handler.command == "GET"))
        elif "/tree/" in path:
            listed = [
                {"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in server.files.items()
            ]
            body = json.dumps([{"type": "directory", "path": "data", "oid": "0"}, *listed]).encode()
        elif path.endswith(("/pets", "/revision/refs/convert/parquet")):
            body = json.dumps({"id": "someone/pets", "sha": COMMIT}).encode()
        else:
            status, headers, body = 404, {"X-Error-Code": "RevisionNotFound"}, b""
        handler.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body * (handler.command == "GET"))

    server.fetched = set()
    for method in ("do_GET", "do_HEAD"):
        monkeypatch.setattr(local_server.Handler, method, answer, raising=False)
    settings = {"ENDPOINT": server.root, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": False}
    settings |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_DISABLE_TELEMETRY": True}
    for name, value in settings.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    template = server.root + "/{repo_id}/resolve/{revision}/{filename}"  # It is made from the endpoint at import.
    for module in ("constants", "file_download"):
        monkeypatch.setattr(f"huggingface_hub.{module}.HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    return server


def test_only_the_training_split_is_downloaded_and_only_once(hub, tmp_path, cache):
    hub.files |= shards()
    with pytest.raises(NotFetched):
        open_source(SET, dry_run=True)
    assert not hub.fetched
    assert not cached_files(cache)
    assert pictures(SET) == PIXELS.tolist()
    assert hub.fetched == {name for name in hub.files if "train" in name}
    files, hub.files = hub.files, {}
    assert (pictures(SET, dry_run=True), labels(SET), name_of(SET)) == (PIXELS.tolist(), (CLASSES, NAMES), "pets")
    hub.files = files
    shutil.rmtree(tmp_path / "hub")
    assert pictures(f"{SET}#mask") == PIXELS[::-1].tolist()


@pytest.mark.parametrize("path", ["/data/train-00001-of-00002.parquet", "@refs/convert/parquet/data/*-00001-of-00002*"])
def test_a_path_or_a_pattern_in_a_set(hub, path):
    hub.files |= shards()
    assert pictures(SET + path) == PIXELS[4:].tolist()


def test_a_set_of_picture_files_or_in_an_archive(hub, tmp_path):
    files = {f"{'ab'[index // 3]}/{index}.png": data for index, data in enumerate(PNGS)}
    hub.files |= {f"data/train/{name}": data for name, data in files.items()} | {"data/test/a/0.png": PNGS[0]}
    hub.files["packed/all.zip"] = write_files(tmp_path / "a.zip", files).read_bytes()
    for data in (f"{SET}/data/", f"{SET}/packed"):
        assert (pictures(data), labels(data)) == (PIXELS.tolist(), ([0, 0, 0, 1, 1, 1], ["a", "b"]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("hf://someone/pets", "Write hf://datasets/OWNER/NAME"),
        ("hf://datasets/someone/cats", "The Hub has no hf://datasets/someone/cats"),
        (f"{SET}@v9", "no such revision"),
        (f"{SET}/medium", "There is no medium in"),
        (f"{SET}/*.py", "A loading script is never run"),
        (SET, "several subsets, in large, small"),
    ],
)
def test_what_cannot_be_read_is_not_downloaded(hub, data, message):
    hub.files |= {f"{size}/train-00000-of-00001.parquet": b"PAR1" for size in ("small", "large")} | {"pets.py": b"#"}
    with pytest.raises(UserError, match=re.escape(message)):
        open_source(data)
    assert not hub.fetched
