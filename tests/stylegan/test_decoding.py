import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import encode, fail, npy, write_files
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from dnnlib.errors import InputError
from stylegan.data.decoding import decode, read_picture
from stylegan.data.errors import BadPicture
from stylegan.data.recipe import Recipe
from training.dataset import ImageFolderDataset

pillow_heif.register_heif_opener()

NOISE = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
SMOOTH = np.asarray(Image.fromarray(NOISE[:4, :4]).resize((64, 64), Image.Resampling.BICUBIC))
GREY = SMOOTH[:, :, 0]


def read(data, side=64, name="a.png", **options):
    recipe = Recipe(**{"size": (side, side), "channels": 3} | options)
    return decode(io.BytesIO(data), name, recipe)[0].transpose(1, 2, 0)


def distance(a, b):
    return np.abs(np.atleast_3d(a).astype(int) - np.atleast_3d(b)).mean()


def png(width, height, bits, colour_type, rows=b"", key=None):
    """Write the kinds of file that Pillow cannot."""
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))]
    chunks += [(b"tRNS", key)] * bool(key) + [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data)) for kind, data in chunks
    )


def tiff(array, **options):
    tifffile.imwrite(buffer := io.BytesIO(), array, **options)
    return buffer.getvalue()


FORMS = {
    "palette": (encode(Image.fromarray(GREY).convert("RGB").quantize()), GREY, 0),
    "cmyk": (encode(Image.fromarray(SMOOTH).convert("CMYK"), "jpeg", quality=98), SMOOTH, 1),
    "heic": (encode(SMOOTH, "heif", quality=95, chroma=444), SMOOTH, 3),
    "avif": (encode(SMOOTH, "avif", quality=95), SMOOTH, 3),
    "16-bit png": (encode(GREY * np.uint16(257)), GREY, 0),
    "16-bit pgm": (b"P5 64 64 65535\n" + (GREY * np.uint16(257)).astype(">u2").tobytes(), GREY, 0),
    "16-bit colour tiff": (tiff(SMOOTH * np.uint16(257), photometric="rgb"), SMOOTH, 0),
    "16-bit negative tiff": (tiff(~GREY * np.uint16(257), photometric="miniswhite"), GREY, 0),
    "npy that overshoots 0..1": (npy(np.where(GREY == 255, 1.25, GREY / 255)), GREY, 0),
    "float tiff": (encode(GREY / np.float32(255), "tiff"), GREY, 0),
    "float colour tiff": (tiff(SMOOTH / np.float32(255), photometric="rgb"), SMOOTH, 0),
    "animation": (encode(GREY, "gif", save_all=True, append_images=[Image.fromarray(~GREY)]), GREY, 0),
    "damaged profile": (encode(SMOOTH, icc_profile=b"nonsense"), SMOOTH, 0),
    "damaged exif": (encode(SMOOTH, exif=b"Exif\0\0nonsense"), SMOOTH, 0),
    "npy CHW in -1..1": (npy(SMOOTH.transpose(2, 0, 1) / 127.5 - 1), SMOOTH, 0),
    "npy in 0..255": (npy(SMOOTH[None].astype(np.float16)), SMOOTH, 0),
    "npy of int64": (npy(np.asfortranarray(GREY, np.int64)), GREY, 0),
    "npy of booleans": (npy(GREY > 99), (GREY > 99) * 255, 0),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_picture(form):
    data, expected, tolerance = FORMS[form]
    assert distance(read(data), expected) <= tolerance


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp", "tiff", "avif", "heif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_are_upright_and_centred_however_they_are_reduced(orientation, kind):
    stored = Image.fromarray(NOISE).resize((203, 137), Image.Resampling.BICUBIC)
    stored.getexif()[0x0112] = orientation
    expected = ImageOps.fit(ImageOps.exif_transpose(stored), (16, 16), Image.Resampling.LANCZOS)
    options = {"exif": stored.getexif().tobytes()} | ({} if kind in ("png", "tiff") else {"quality": 95})
    assert distance(read(encode(np.asarray(stored), kind, **options), 16), expected) < 2


def test_a_photograph_is_turned_even_if_pillow_could_not_write_its_other_exif_tags():
    orientation, text_as_resolution = (0x0112, 3, 1, b"\0\6\0\0"), (0x011A, 2, 3, b"72\0\0")
    tags = b"".join(struct.pack(">HHI4s", *tag) for tag in (orientation, text_as_resolution))
    data = encode(NOISE, exif=b"Exif\0\0MM\0*\0\0\0\x08\0\2" + tags + bytes(4))
    assert np.array_equal(read(data, 8), np.rot90(NOISE, -1))


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exchanged = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    assert distance(read(encode(SMOOTH, icc_profile=exchanged)), SMOOTH[:, :, ::-1]) < 0.5
    assert distance(read(encode(SMOOTH, icc_profile=srgb)), SMOOTH) == 0


def test_transparency_is_white_or_is_kept_and_hidden_colour_does_not_bleed():
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[:, ::2], pixels[:, 1::2] = (255, 0, 0, 255), (0, 255, 0, 0)
    assert read(encode(pixels), 8)[0, :2].tolist() == [[255, 0, 0], [255, 255, 255]]
    assert np.abs(read(encode(pixels), 4, channels=4)[1, 1].astype(int) - [255, 0, 0, 128]).max() < 8


@pytest.mark.parametrize(
    "data",
    [
        png(2, 1, 4, 0, b"\0\x53", key=b"\0\x05"),
        png(2, 1, 16, 0, b"\0\x12\x34\x12\x35", key=b"\x12\x34"),
        png(2, 1, 16, 2, b"\0" + b"\x12\x34" * 3 + b"\x34\x34" * 3, key=b"\x12\x34" * 3),
    ],
    ids=["4-bit", "16-bit", "48-bit"],
)
def test_colour_keys_of_every_depth(data):
    assert read(data, size=(2, 1), channels=4)[0, :, 3].tolist() == [0, 255]


def test_a_bright_array_takes_the_range_of_its_set(tmp_path):
    files = {"a.npy": npy(np.full((8, 8), -1.0)), "b.npy": npy(np.full((8, 8), 0.2))}
    assert [image.max() for image, _ in ImageFolderDataset(write_files(tmp_path, files))] == [0, 153]


def test_transforms():
    wide = np.random.default_rng(1).integers(0, 256, (25, 40, 3), np.uint8)

    def resized(part, size, method=Image.Resampling.LANCZOS):
        return np.asarray(Image.fromarray(part).resize(size, method))

    data = encode(wide)
    assert np.array_equal(read(data, 8), resized(wide[:, 7:32], (8, 8)))
    assert np.array_equal(
        read(data, 8, transform="stretch", resize_filter="box"), resized(wide, (8, 8), Image.Resampling.BOX)
    )
    borders = [(1, 2), (0, 0), (0, 0)]
    assert np.array_equal(read(data, 8, transform="pad"), np.pad(resized(wide, (8, 5)), borders, constant_values=255))
    strip = read(data, size=(32, 16), transform="center-crop-wide")
    assert np.array_equal(strip, np.pad(resized(wide[2:22], (32, 16)), [(8, 8), (0, 0), (0, 0)]))
    with pytest.raises(BadPicture, match="too small or too wide"):
        read(data, size=(32, 24), transform="center-crop-wide")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "is empty"),
        (encode(SMOOTH, "jpeg")[:900], "cut short"),
        (npy(SMOOTH)[:900], "cut short"),
        (npy(np.array([print], object)), "pickled objects"),
        (npy(np.full((8, 8), np.nan)), "NaN or infinite"),
        (npy(SMOOTH / 54 - 2.1), "with --window=LO,HI"),
        (npy(np.zeros(9)), "not an image"),
        (npy(np.zeros((2, 8, 8, 3))), "a stack of 2"),
    ],
    ids=range(8),
)
def test_bad_pictures_have_their_reasons(data, reason, tmp_path):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(InputError, match=reason):
        read_picture(tmp_path / "a", Recipe((8, 8), 3))


@pytest.mark.parametrize("side", [17_000, 100_000])
def test_a_giant_picture_is_refused_from_its_header(side, tmp_path):
    path = write_files(tmp_path / "a", {"a.png": encode(NOISE), "giant.png": png(side, side, 1, 0)})
    output = fail("info", path)
    assert "giant.png" in output
    assert "limit of 268 megapixels" in output


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(list(FORMS)), st.integers(0, 300), st.binary(min_size=1, max_size=2), st.booleans())
def test_damage_gives_a_picture_or_a_reason(form, place, garbage, cut):
    data = FORMS[form][0]
    try:
        assert read(data[:place] + garbage + (b"" if cut else data[place + len(garbage) :]), 8).shape == (8, 8, 3)
    except (BadPicture, InputError):
        return
