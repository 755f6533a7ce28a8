"""Images with more than 8 bits, windows, and padding."""

import io

import numpy as np
import png
import pytest
import tifffile
from helpers import encode, fail, npy, succeed, write_files
from PIL import Image

from stylegan.data.decoding import decode
from stylegan.data.recipe import Recipe
from training.dataset import ImageFolderDataset

SCAN = np.random.RandomState(0).randint(0, 4096, (8, 8, 4)).astype(np.uint16)
TWELVE_BITS = (0, 4095)


def png16(values, **options):
    height, width, channels = values.shape
    writer = png.Writer(width, height, greyscale=channels < 3, alpha=channels % 2 == 0, bitdepth=16, **options)
    writer.write(buffer := io.BytesIO(), values.reshape(height, -1).tolist())
    return buffer.getvalue()


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def decoded(data, size=(8, 8), channels=3, **options):
    return decode(io.BytesIO(data), "a", Recipe(size, channels, **options))[0]


def opaque(values):
    return np.dstack([values, np.full((8, 8), 65535, np.uint16)])


@pytest.mark.parametrize(
    ("channels", "data"),
    [
        (1, png16(SCAN[..., :1])),
        (1, png16(opaque(SCAN[..., :1]))),
        (3, png16(SCAN[..., :3])),
        (3, png16(SCAN[..., :3], interlace=True)),
        (3, png16(opaque(SCAN[..., :3]))),
        (1, tiff(SCAN[..., 0].astype(np.int16))),
        (3, tiff(SCAN[..., :3], photometric="rgb")),
        (3, tiff(SCAN[..., :3], photometric="rgb", byteorder=">")),
        (3, tiff(SCAN[..., :3], photometric="rgb", compression="zlib")),
        (3, tiff(SCAN[..., :3].transpose(2, 0, 1), photometric="rgb", planarconfig="separate")),
        (3, tiff(SCAN[..., :3].transpose(2, 0, 1), photometric="rgb", planarconfig="separate", compression="zlib")),
        (3, tiff(SCAN[..., :3].astype(np.float32), photometric="rgb")),
        (3, npy(SCAN[..., :3].astype(np.float64))),
    ],
    ids=range(13),
)
def test_every_one_of_twelve_bits_reaches_training(channels, data, tmp_path):
    path = write_files(tmp_path / "a", {"a.tif": data})
    dataset = ImageFolderDataset(path, channels=channels, window="0,4095", bits=None)
    image = dataset[0][0]
    assert (image.dtype, dataset.value_range) == (np.float32, [0, 4095])
    assert np.array_equal((image * 4095 / 255).round(), SCAN[..., :channels].transpose(2, 0, 1))


def test_without_a_window_the_type_gives_the_range_and_a_warning_says_so(tmp_path):
    path = write_files(tmp_path / "a", {"a.png": png16(SCAN[..., :1])})
    dataset = ImageFolderDataset(path, bits=None)
    assert np.array_equal((dataset[0][0][0] * 257).round(), SCAN[..., 0])
    assert dataset.value_range == [0, 65535]
    assert ImageFolderDataset(path)[0][0].dtype == np.uint8
    assert "use only 6% of the range" in succeed("info", path, "--transform=pad", "--resolution=16x8")
    assert "Warning" not in succeed("info", path, "--window=auto")


@pytest.mark.parametrize(
    ("bright", "window", "warning"),
    [
        (encode((SCAN[..., 0] >> 4).astype(np.uint8)), None, "4 of the images come out nearly black. The set has 4"),
        (encode((SCAN[..., 0] >> 4).astype(np.uint8)), "0,4095", "1 of the images come out nearly black. The set"),
        (png16(SCAN[..., :1] << 4), None, "4 of the images come out nearly black. If they should be brighter"),
    ],
    ids=range(3),
)
def test_a_few_bright_pictures_do_not_hide_the_black_ones(bright, window, warning, tmp_path):
    scans = {f"{number}.png": png16(SCAN[..., number : number + 1]) for number in range(4)}
    dataset = ImageFolderDataset(write_files(tmp_path / "a", scans | {"bright.png": bright}), window=window)
    assert warning in " ".join(dataset.report().notes())


def test_an_automatic_window_ignores_hot_pixels_and_takes_any_units(tmp_path):
    stack = np.random.RandomState(0).uniform(-1000, 2000, (20, 32, 32)).astype(np.int16)
    stack[0, 0, 0] = 30000
    np.save(tmp_path / "ct.npy", stack)
    assert "--window=auto" in fail("info", tmp_path / "ct.npy")
    assert ImageFolderDataset(tmp_path / "ct.npy", window="auto").value_range == [-1000, 2000]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("transform", ["center-crop", "pad"])
def test_deep_pictures_are_turned_cropped_and_blended_as_others_are(channels, transform):
    smooth = Image.fromarray((SCAN[:3, :4] // 32 + 96).astype(np.uint8)).resize((40, 24), Image.Resampling.BILINEAR)
    (exif := Image.Exif())[0x112] = 6
    data, options = encode(smooth, exif=exif), {"channels": channels, "transform": transform}
    usual, windowed = decoded(data, **options), decoded(data, **options, window=(0, 255), bits=16)
    np.testing.assert_allclose(windowed / 257, usual, atol=3)
    assert np.array_equal(decoded(data, **options, bits=16), usual.astype(int) * 257)


def test_values_beyond_the_window_are_clipped_and_white_may_be_zero():
    ramp = np.tile(np.arange(0, 800, 100, dtype=np.uint16), (8, 1))
    expected = np.array([0, 0, 0, 85, 170, 255, 255, 255])
    assert np.array_equal(decoded(tiff(ramp), window=(200, 500))[0, 0], expected)
    assert np.array_equal(decoded(tiff(ramp, photometric="miniswhite"), window=(200, 500))[0, 0], 255 - expected)


@pytest.mark.parametrize("window", [None, TWELVE_BITS])
def test_the_padding_has_the_colour_that_was_chosen(window):
    pixels = decoded(png16(SCAN[:4, :, :3]), transform="pad", padding="#ff8000", window=window)
    assert pixels[:, 0, 0].tolist() == [255, 128, 0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--window=4095,0", "the lower first"),
        ("--window=0,5,4095", "such as 0,4095"),
        ("--padding=black", "--transform=pad"),
        ("--padding=blak --transform=pad", "is not a colour"),
    ],
)
def test_wrong_options_are_explained(flags, message):
    assert message in fail("info", "demo", *flags.split())
    assert message in fail("train", "--data=demo", "--dry-run", *flags.split())
