import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path

import lmdb
import numpy as np
import pytest
import torchvision
from helpers import encode, fail, npy, succeed, write_files
from torch.utils.data import DataLoader

from stylegan.data import codecs
from training.dataset import ImageFolderDataset

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 3, 32, 32), np.uint8)
PNGS = [encode(picture.transpose(1, 2, 0)) for picture in PIXELS]
CLASSES = [0, 0, 1, 1, 1]
FILES = {f"set/{'ab'[label]}/{index}.png": PNGS[index] for index, label in enumerate(CLASSES)}

pytestmark = pytest.mark.usefixtures("cache")


def contents(source, use_labels=True):
    """Read the images as a data loader in another process would."""
    dataset = pickle.loads(pickle.dumps(ImageFolderDataset(source, use_labels=use_labels)))
    pixels, labels = map(np.stack, zip(*dataset, strict=True))
    return pixels.tolist(), labels.argmax(1).tolist() if labels.size else None


def tar(files, mode="w:gz", links=()):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return buffer.getvalue()


def idx(array):
    return gzip.compress(struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes())


def cifar(first=None):
    batches = [
        {"data": picture.reshape(1, -1), "labels": [label]} for picture, label in zip(PIXELS, CLASSES, strict=True)
    ]
    parts = {f"data_batch_{index + 1}": batch for index, batch in enumerate([first or batches[0], *batches[1:]])}
    parts |= {"batches.meta": {b"label_names": [b"cat", b"dog"]}, "test_batch": batches[0]}
    return tar({f"cifar-10-batches-py/{name}": pickle.dumps(part, 2) for name, part in reversed(parts.items())})


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_tars(mode, tmp_path):
    (tmp_path / "a").write_bytes(tar({f"./{name}": data for name, data in FILES.items()}, mode))
    assert contents(tmp_path / "a") == (PIXELS.tolist(), CLASSES)


def test_archives_are_known_by_their_content(tmp_path):
    inner = write_files(tmp_path / "a.zip", FILES).rename(tmp_path / "zip.tar")
    (tmp_path / "tar.zip").write_bytes(
        tar(FILES | {"backup.zip": write_files(tmp_path / "b.zip", {"a": "b"}).read_bytes()}, "w")
    )
    assert contents(inner) == contents(tmp_path / "tar.zip") == (PIXELS.tolist(), CLASSES)


@pytest.mark.parametrize("container", ["a", "a.zip"])
def test_pictures_from_the_web_are_found_without_a_suffix(container, tmp_path):
    assert codecs.is_picture("a.heic")  # That also sets up Pillow for writing it.
    kinds = ["avif", "bmp", "gif", "heif", "jpeg", "png", "webp"]
    files = {kind: encode(PIXELS[0, 0], kind) for kind in kinds}
    path = write_files(tmp_path / container, files | {"raw.pef": encode(PIXELS[0, 0], "tiff"), "P": "P", "none": ""})
    dataset = ImageFolderDataset(path, resize=True)
    assert (len(dataset), dataset.report().source.names) == (len(kinds), kinds)


def test_archive_members_never_become_paths(tmp_path):
    secret = write_files(tmp_path / "private", {"a.png": PNGS[4]}) / "a.png"
    files = {"../../../up.png": PNGS[0], f"{tmp_path}/absolute.png": PNGS[1]}
    (tmp_path / "a.tgz").write_bytes(tar(files, links=[("link.png", str(secret))]))
    assert contents(tmp_path / "a.tgz", False)[0] == PIXELS[:2].tolist()
    assert "skipped link.png" in succeed("info", tmp_path / "a.tgz")
    assert list(tmp_path.rglob("*.png")) == [secret]


def test_finders_unmarked_utf8_and_explorers_backslashes(tmp_path):
    path = write_files(tmp_path / "a.zip", {"x\\XX\\a.png": PNGS[0], "x\\b\\a.png": PNGS[1], "__MACOSX/x/._a.png": "x"})
    path.write_bytes(path.read_bytes().replace(b"\\XX\\", "\\é\\".encode()))
    assert ImageFolderDataset(path, use_labels=True).class_names == ["b", "é"]


def test_a_damaged_member_is_skipped_and_a_nameless_picture_is_found(tmp_path):
    path = write_files(tmp_path / "a.zip", {"a.png": PNGS[0], "download?id=7": PNGS[1], "LICENSE": "text"})
    path.write_bytes(path.read_bytes().replace(PNGS[0][-4:], b"oops", 1))
    assert contents(path)[0] == PIXELS[1:2].tolist()
    assert "skipped a.png" in succeed("info", path)


def link(folder, targets):
    if os.name == "nt":
        pytest.skip("links need privileges")
    for name, target in targets.items():
        (folder / name).symlink_to(target)


def test_links_are_followed_but_not_in_circles(tmp_path):
    path, elsewhere = write_files(tmp_path / "a", {"a.png": PNGS[0]}), write_files(tmp_path / "b", {"b.png": PNGS[1]})
    link(path, {"more": elsewhere, "loop": path, "dead.png": "nowhere", "self.png": "self.png", "x.png": "a.png/x"})
    link(path, {"one": "other", "other": "one"})
    assert contents(path, False)[0] == PIXELS[:2].tolist()
    output = succeed("info", path)
    assert all(f"skipped {name}.png" in output for name in ("dead", "self", "x"))


@pytest.mark.parametrize(
    "targets",
    [
        {"set/a/see": "../b", "set/b/see": "../a"},
        {"set/0-latest": "b"},
        {"set/a/up": "../.."},
        {"set/a/parent": "..", "set/b/here": "."},
    ],
    ids=["siblings", "another name", "above the set", "within the set"],
)
def test_links_between_folders_change_neither_pictures_nor_classes(targets, tmp_path):
    link(write_files(tmp_path / "home", FILES | {"private/a.png": PNGS[0]}), targets)
    assert contents(tmp_path / "home/set") == (PIXELS.tolist(), CLASSES)
    assert f"not followed: {', '.join(targets).replace('set/', '')}." in succeed("info", tmp_path / "home/set")


def test_classes_that_are_links_keep_their_own_pictures(tmp_path):
    store = write_files(tmp_path / "store", FILES | {"set/c/0.png": PNGS[0]}) / "set"
    (path := tmp_path / "chosen").mkdir()
    link(store, {"a/see": "../b", "b/up": ".."})
    link(path, {"cat": store / "a", "dog": store / "b", "puppy": store / "b"})
    assert contents(path) == (PIXELS.tolist(), CLASSES)
    assert ImageFolderDataset(path, use_labels=True).class_names == ["cat", "dog"]


def test_a_set_that_is_a_link_does_not_take_in_the_folder_around_that_link(tmp_path):
    home, store = write_files(tmp_path / "home", {"a.png": PNGS[0]}), write_files(tmp_path / "store", FILES)
    link(tmp_path, {"home/photos": store / "set", "store/set/a/home": home})
    assert contents(home / "photos") == (PIXELS.tolist(), CLASSES)


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        (PIXELS, PIXELS),
        (PIXELS.transpose(0, 2, 3, 1) / 255, PIXELS),
        (PIXELS[:, None] / np.float32(127.5) - 1, PIXELS),
        (PIXELS[:3, 0], PIXELS[:3, :1]),
    ],
    ids=["NCHW", "NHWC in 0..1", "N1CHW in -1..1", "NHW"],
)
def test_stacks(stack, expected, tmp_path):
    np.save(tmp_path / "a.npy", stack)
    assert contents(tmp_path / "a.npy")[0] == expected.tolist()


@pytest.mark.parametrize(("dtype", "level", "proof", "expected"), [(float, 0.2, -1, 153), (np.int32, 255, 9999, 1)])
def test_one_picture_settles_the_range_of_a_stack(dtype, level, proof, expected, tmp_path):
    stack = np.full((9, 8, 8), level, dtype)
    stack[-1, 0, 0] = proof
    np.save(tmp_path / "a.npy", stack)
    assert ImageFolderDataset(tmp_path / "a.npy")[0][0].max() == expected


def test_rosinalitys_database_gives_its_largest_pictures(tmp_path):
    with lmdb.open(str(tmp_path / "a")) as database, database.begin(write=True) as transaction:
        for key, value in {b"8-00000": PNGS[1], b"32-00000": PNGS[0], b"length": b"1"}.items():
            transaction.put(key, value)
    assert contents(tmp_path / "a")[0] == PIXELS[:1].tolist()


def test_a_folder_of_stacks(tmp_path):
    files = {"a/x.npy": npy(PIXELS[:2]), "b/x.npy": npy(PIXELS[2:]), "b/labels.npy": npy(np.arange(3))}
    assert contents(write_files(tmp_path / "a", files)) == (PIXELS.tolist(), CLASSES)


MNIST = {
    "train-images-idx3-ubyte.gz": idx(PIXELS[:, 0, :28, :28]),
    "train-labels-idx1-ubyte.gz": idx(np.uint8(CLASSES)),
}
PADDED = np.pad(PIXELS[:, :1, :28, :28], [(0, 0), (0, 0), (2, 2), (2, 2)]).tolist()


@pytest.mark.parametrize("name", ["", "train-images-idx3-ubyte.gz"])
def test_mnist(name, tmp_path):
    assert contents(write_files(tmp_path / "a", MNIST) / name) == (PADDED, CLASSES)


def test_cifar(tmp_path):
    (path := tmp_path / "cifar-10-python.tar.gz").write_bytes(cifar())
    assert contents(path) == (PIXELS.tolist(), CLASSES)
    assert "cat (2), dog (3)" in succeed("info", path)


def test_cifar_as_python_2_pickled_it():
    from stylegan.formats.safe_pickle import load_data

    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x02\x85" + dtype
    assert load_data(io.BytesIO(b"\x80\x02}U\x04data" + array + b"\x89U\x02\xff\x80tbs."))["data"].tolist() == [
        255,
        128,
    ]


def test_cifars_pickles_are_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.tar.gz").write_bytes(cifar(Trap()))
    assert "Nothing in it was run" in fail("info", tmp_path / "a.tar.gz")
    assert not (tmp_path / "ran").exists()


def test_lsun(tmp_path):
    with lmdb.open(str(tmp_path / "cat_lmdb")) as database, database.begin(write=True) as transaction:
        for key, value in {b"b": PNGS[1], b"a": PNGS[0], b"c": b"junk"}.items():
            transaction.put(key, value)
    dataset = ImageFolderDataset(tmp_path / "cat_lmdb")
    assert contents(tmp_path / "cat_lmdb") == (PIXELS[:2].tolist(), None)
    assert next(iter(DataLoader(dataset, 2, num_workers=1)))[0].tolist() == PIXELS[:2].tolist()


@pytest.fixture
def fashion(server, monkeypatch):
    server.files = MNIST | {name.replace("train", "t10k"): data for name, data in MNIST.items()}
    sums = [(name, hashlib.md5(data).hexdigest()) for name, data in server.files.items()]
    monkeypatch.setattr(torchvision.datasets.FashionMNIST, "mirrors", [f"{server.root}/"])
    monkeypatch.setattr(torchvision.datasets.FashionMNIST, "resources", sums)


@pytest.mark.usefixtures("fashion")
def test_a_set_from_torchvision_that_is_stopped_in_unpacking_is_not_left_in_part(cache, monkeypatch):
    def unpack_half(archive, *_):
        Path(archive).with_suffix("").write_bytes(b"half")
        raise KeyboardInterrupt

    root = write_files(cache / "torchvision", {"other/kept": "earlier"})
    with monkeypatch.context() as patch:
        patch.setattr("torchvision.datasets.utils.extract_archive", unpack_half)
        with pytest.raises(KeyboardInterrupt):
            ImageFolderDataset("torchvision:FashionMNIST")
    assert {path.name for path in root.rglob("*")} - {".lock"} == {"other", "kept"}
    assert contents("torchvision:FashionMNIST") == (PADDED, CLASSES)


@pytest.mark.usefixtures("fashion")
def test_torchvisions_sets(server):
    assert "does not download" in succeed("train", "-n", "--data=torchvision:FashionMNIST")
    assert server.sent == 0
    assert contents("torchvision:FashionMNIST") == (PADDED, CLASSES)
    assert "T-shirt/top (2), Trouser (3)" in succeed("info", "torchvision:fashionmnist:test")
    assert "Try torchvision:CIFAR10" in fail("info", "torchvision:CIFAR-10")


def bomb():
    """The sizes in its directory add up to 7.5 GiB."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for index in range(5):
            archive.writestr(f"{index}.png", PNGS[index])
            archive.filelist[-1].file_size = 3 * 2**29
    return buffer.getvalue()


REFUSED = {
    "empty.zip": (b"", "is empty"),
    "page.zip": (b"<!DOCTYPE html>", "is a web page"),
    "cut.zip": (bomb()[:4000], "cut short"),
    "bomb.zip": (bomb(), "unpacks to at least 7.5 GiB"),
    "cut.tar.gz": (tar(FILES)[:9000], "cut short"),
    "cut-at-the-start.tgz": (tar(FILES)[:30], "cut short"),
    "cut-without-a-suffix": (bomb()[:4000], "cut short"),
    "page.tar": (b"<!DOCTYPE html>", "is a web page"),
    "cut-in-a-member.tar": (tar(FILES, "w")[:5000], "cut short"),
    "cut-between-members.tar": (tar(FILES, "w")[:4096], "cut short"),
    "cut.npy": (npy(PIXELS)[:5000], "whole .npy file"),
    "table.npy": (npy(np.zeros((5, 784))), "has the shape [5, 784]"),
    "cut-images-idx3-ubyte.gz": (idx(PIXELS[:, 0])[:900], "cut short"),
    "one.png": (PNGS[0], "is one image"),
    "faces.h5": (b"\x89HDF", "cut short"),
    "faces.nii": (b"\x5c\x01", "not in a format that can be read"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_source_is_refused_by_name(name, cache, tmp_path):
    (tmp_path / name).write_bytes(REFUSED[name][0])
    output = fail("train", f"--data={tmp_path / name}", f"--outdir={tmp_path / 'runs'}")
    assert name in output
    assert REFUSED[name][1] in output
    assert not (tmp_path / "runs").exists()
    assert not [path for path in cache.rglob("*") if path.is_file() and path.name != ".lock"]
