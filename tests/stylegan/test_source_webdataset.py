"""Tars as the `webdataset` library writes them."""

import json
import tarfile

import numpy as np
import pytest
import webdataset
from helpers import fail, succeed, write_files
from source_checks import CLASSES, PIXELS, cached_files, labels, picture, pictures

from dnnlib.errors import UserError
from stylegan.data.sources import name_of, open_source

pytestmark = pytest.mark.usefixtures("cache")


def write_shard(path, rows=range(6), **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, webdataset.TarWriter(file, compress=path.suffix == ".gz") as writer:
        for row in rows:
            sample = {"png": PIXELS[row], "cls": CLASSES[row], "mask.png": PIXELS[0], "txt": "a pet"} | fields
            writer.write({"__key__": f"{row:04d}"} | {key: v for key, v in sample.items() if v is not None})
    return path


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_shards_give_one_picture_and_the_class_of_each_sample(suffix, tmp_path):
    write_shard(tmp_path / f"set/train-008{suffix}", range(4))
    write_shard(tmp_path / f"set/train-009{suffix}", range(4, 6))
    write_shard(tmp_path / f"set/val-000{suffix}")
    ranged = f"{tmp_path}/set/train-{{008..009}}{suffix}"
    for data in (tmp_path / "set", ranged, tmp_path / f"set/val-000{suffix}"):
        assert (pictures(data), labels(data)) == (PIXELS.tolist(), (CLASSES, None))
        assert "0000.mask.png" in open_source(data).notes[0]
    assert name_of(ranged) == "train"
    assert "3 classes" in succeed("info", ranged)
    assert f"train-010{suffix} does not exist" in fail("info", ranged.replace("009", "010"))


def test_a_range_of_shards_may_lie_in_a_folder_whose_name_has_a_hash_sign(tmp_path):
    for number in (0, 1):
        write_shard(tmp_path / f"set#2/a-{number}.tar", range(3 * number, 3 * number + 3))
    assert pictures(f"{tmp_path}/set#2/a-{{0..1}}.tar") == PIXELS.tolist()


def test_shards_are_downloaded(server, tmp_path):
    server.files |= {
        f"a-{n}.tar": write_shard(tmp_path / "a.tar", range(3 * n, 3 * n + 3)).read_bytes() for n in (0, 1)
    }
    assert pictures(f"{server.root}/a-{{0..1}}.tar") == PIXELS.tolist()


def test_plain_shards_are_not_copied_and_a_new_one_leaves_the_others_alone(tmp_path, cache):
    write_shard(tmp_path / "set/1.tar", range(2, 6))
    before, indexes = open_source(tmp_path / "set").picture_states(), cached_files(cache)
    assert sum(path.stat().st_size for path in indexes) < PIXELS[0].nbytes
    write_shard(tmp_path / "set/0.tar", range(2))
    assert np.isin(open_source(tmp_path / "set").picture_states(), before).tolist() == [False] * 2 + [True] * 4
    assert indexes.items() < cached_files(cache).items()


def test_shards_are_no_classes_but_their_folders_are(tmp_path):
    for name in ("cat/0.tar", "cat/1.tar", "dog/0.tar"):
        write_shard(tmp_path / "set" / name, [0], cls=None)
    assert labels(tmp_path / "set/cat") is None
    assert labels(tmp_path / "set") == ([0, 0, 1], ["cat", "dog"])
    entries = {"cat/0.tar/0000.png": 2, "cat/1.tar/0000.png": 0, "dog/0.tar/0000.png": 1}
    write_files(tmp_path / "set", {"dataset.json": json.dumps({"labels": entries})})
    assert labels(tmp_path / "set") == ([2, 0, 1], None)


@pytest.mark.parametrize(
    ("value", "message"), [(None, r"no \.cls file for 1\.tar/0001\.png"), (-1, "'-1', which is not a")]
)
def test_a_sample_without_a_class_is_named(value, message, tmp_path):
    write_shard(tmp_path / "set/0.tar", [0])
    write_shard(tmp_path / "set/1.tar", [1], cls=value)
    with pytest.raises(UserError, match=message):
        labels(tmp_path / "set")


@pytest.mark.parametrize("name", ["0.tar", "0.tar.gz"])
def test_a_shard_that_is_cut_short_is_refused(name, tmp_path, cache):
    path = write_shard(tmp_path / "set" / name)
    path.write_bytes(path.read_bytes()[:3000])
    assert "is damaged or cut short" in fail("info", tmp_path / "set")
    assert not cached_files(cache)


def test_tables_and_links_in_tars_are_kept(tmp_path):
    tables = {"labels.csv": b"a,b", "LABELS.TSV": b"a\tb", "metadata.jsonl": b"{}"}
    path = write_shard(tmp_path / "set/0.tar", [3])
    with tarfile.open(path, "a") as archive:
        archive.add(write_files(tmp_path / "tables", tables), ".")
        link = tarfile.TarInfo("0004.png")
        link.type, link.linkname = tarfile.LNKTYPE, "0003.png"
        archive.addfile(link)
    for source, prefix in ((open_source(path), ""), (open_source(path.parent), "0.tar/")):
        assert {name: source.open_file(prefix + name).read() for name in tables} == tables
        assert picture(source, 1).tolist() == PIXELS[3].tolist()
