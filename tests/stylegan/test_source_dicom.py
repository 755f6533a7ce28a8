"""DICOM files that pydicom writes, and the scanners' files that it ships."""

import io
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from helpers import encode, fail, succeed, write_files
from pydicom import uid
from source_checks import PIXELS, labels, pictures

from stylegan.data import codecs
from stylegan.data.sources import _dicom_files, open_source

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
DEEP = PIXELS[..., 0].astype(np.uint16) * 16

pytestmark = pytest.mark.usefixtures("cache")


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def dicom(values, kind="MONOCHROME2", syntax=None, **elements):
    dataset = item(SOPClassUID=uid.CTImageStorage, **elements)
    dataset.set_pixel_data(values, kind, 8 if values.itemsize == 1 else 12)
    if syntax and syntax.is_compressed:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def rescaled(slope, intercept):
    return item(PixelValueTransformationSequence=[item(RescaleSlope=slope, RescaleIntercept=intercept)])


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (dicom(DEEP[0]), DEEP[:1]),
        (dicom(DEEP, RescaleSlope=1, RescaleIntercept=-1024), DEEP - 1024.0),
        (dicom(DEEP, RescaleSlope=0.5, RescaleIntercept=0.25), DEEP / 2 + 0.25),
        (dicom(DEEP, RescaleSlope=100, RescaleIntercept=0), DEEP * 100.0),
        (dicom(DEEP, "MONOCHROME1"), 4095 - DEEP),
        (dicom(DEEP.astype(np.int16) - 2048, "MONOCHROME1"), 2047.0 - DEEP),
        (dicom(DEEP, syntax=uid.RLELossless), DEEP),
        (dicom(DEEP, syntax=uid.DeflatedExplicitVRLittleEndian), DEEP),
        (dicom(DEEP, SharedFunctionalGroupsSequence=[rescaled(2, -5)]), 2.0 * DEEP - 5),
        (
            dicom(DEEP[:2], PerFrameFunctionalGroupsSequence=[rescaled(1, 7), rescaled(3, 0)]),
            [DEEP[0] + 7, DEEP[1] * 3],
        ),
        (dicom(PIXELS, "RGB"), PIXELS),
    ],
    ids=lambda _: "",
)
def test_frames_come_in_their_own_units(data, expected, tmp_path):
    (tmp_path / "IM0001").write_bytes(data)
    assert pictures(tmp_path / "IM0001") == np.array(expected).tolist()
    assert codecs.open_picture(io.BytesIO(data), "IM0001").tolist() == expected[0].tolist()


@pytest.mark.parametrize("name", ["bigendian", "implicit", "jp2klossless", "RLE"])
def test_every_encoding_of_a_scan_gives_the_same_values(name):
    assert pictures(SAMPLES / f"MR_small_{name}.dcm") == [
        pydicom.dcmread(SAMPLES / "MR_small.dcm").pixel_array.tolist()
    ]


def test_scanners_files(tmp_path):
    assert np.min(pictures(SAMPLES / "CT_small.dcm")) == 128 - 1024
    assert np.shape(pictures(SAMPLES / "examples_palette.dcm")) == (1, 350, 800, 3)
    assert pictures(SAMPLES / "SC_ybr_full_422_uncompressed.dcm")[0][5][50] == pytest.approx([255, 0, 0], abs=2)
    old = (SAMPLES / "MR_small_implicit.dcm").read_bytes()
    (tmp_path / "bare.dcm").write_bytes(old[144 + int.from_bytes(old[140:144], "little") :])
    assert pictures(tmp_path / "bare.dcm") == pictures(SAMPLES / "MR_small.dcm")


@pytest.mark.parametrize("container", ["set", "set.zip", "set.tar"])
def test_a_study_with_any_names_and_other_files(container, tmp_path):
    large = np.tile(DEEP[2:], (1, 8, 8))  # Longer than the start of a zip's member, which is all that is sniffed.
    files = {"ill/1.2.840.7": dicom(DEEP[0]), "ill/IM2.IMA": dicom(DEEP[1]), "well/a.DCM": dicom(large[:1])}
    files |= {"well/b": dicom(large[1:]), "well/z.png": encode(PIXELS[0]), "LICENSE": b"Free"}
    others = {"DICOMDIR": "dicomdirtests/DICOMDIR", "plan.dcm": "rtplan.dcm"}
    files |= {name: (SAMPLES / sample).read_bytes() for name, sample in others.items()}
    path = write_files(tmp_path / container.removesuffix(".tar"), files)
    path = shutil.make_archive(str(path), "tar", path) if container.endswith(".tar") else path
    assert pictures(path) == [*DEEP[:2].tolist(), *large.tolist(), PIXELS[0].tolist()]
    assert labels(path, [1, 3, 5, 6]) == ([0, 1, 1, 1], ["ill", "well"])
    source = open_source(path)
    assert (source.names[2], source.names[4], source.file_of(4)) == ("well/a.DCM", "well/b#1", "well/b")
    assert source.ignored == ["DICOMDIR", "LICENSE", "plan.dcm"]


def test_only_the_headers_of_new_files_are_read(tmp_path, monkeypatch):
    before = open_source(write_files(tmp_path / "set", {"b": dicom(DEEP[:2])})).picture_states()
    read, read_header = [], _dicom_files.read_header
    monkeypatch.setattr(_dicom_files, "read_header", lambda file, name: (read.append(name), read_header(file, name))[1])
    after = open_source(write_files(tmp_path / "set", {"a": dicom(DEEP[0])})).picture_states()
    assert (read, np.isin(after, before).tolist()) == ([f"{tmp_path}/set/a"], [False, True, True])


def test_damaged_files_are_skipped_with_a_warning(tmp_path):
    sound = dicom(PIXELS[0], "RGB")
    files = {
        "a.dcm": sound,
        "late": sound[:-99],
        "early.dcm": sound[:400],
        "text.dcm": b"no scan at all",
        "none.dcm": b"",
    }
    output = succeed("info", write_files(tmp_path / "set", files))
    assert [name for name in files if f"skipped {name}, which is damaged" in output] == list(files)[1:]


@pytest.mark.skipif(pydicom.pixels.get_decoder(uid.JPEGLSLossless).is_available, reason="a decoder is installed")
def test_a_missing_decoder_is_named():
    assert "Run: pip install 'pylibjpeg[all]'" in fail("info", SAMPLES / "MR_small_jpeg_ls_lossless.dcm")
