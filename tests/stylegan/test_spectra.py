import numpy as np
import pytest
import torch
from generators import generator_file
from helpers import encode, fail, pixels_of, succeed, write_files

import stylegan
from stylegan.images import to_pixels
from stylegan.tools.spectra import Spectrum, pictures_of
from stylegan.tools.spectrum_plots import decibels, slices


@pytest.fixture
def pictures():
    return np.random.RandomState(0).randint(256, size=(5, 16, 16, 3), dtype=np.uint8)


@pytest.fixture
def data(tmp_path, pictures):
    return write_files(tmp_path / "data", {f"{index}.png": encode(each) for index, each in enumerate(pictures)})


def test_stats(data, pictures):
    assert succeed("spectra", "stats", f"--source={data}").endswith(
        f"--mean={pictures.mean():g} --std={pictures.std():g}\n"
    )


def test_calc_follows_the_definition(tmp_path, data, pictures):
    dest = tmp_path / "new/real.npz"
    succeed("spectra", "calc", f"--source={data}", f"--dest={dest}", "--mean=120", "--std=70", "--beta=5", "--interp=2")
    window = np.kaiser(16, 5) / np.linalg.norm(np.kaiser(16, 5))
    planes = (pictures.transpose(0, 3, 1, 2) - 120.0) / 70 * np.outer(window, window)
    with np.load(dest) as stored:
        assert stored["image_size"] == 16
        assert stored["spectrum"].dtype == np.float64
        np.testing.assert_allclose(stored["spectrum"], (np.abs(np.fft.fft2(planes, (32, 32))) ** 2).mean((0, 1)))


def test_a_network_draws_z_and_then_its_class(tmp_path):
    network = generator_file(tmp_path, "sg3t_cond_gray")
    G, random = stylegan.load(network), np.random.RandomState(7 + 2)
    z, c = torch.from_numpy(random.randn(1, G.z_dim)), torch.eye(G.c_dim)[[random.randint(G.c_dim)]]
    count, pictures = pictures_of(str(network), 3, 7)
    assert count == 3
    assert np.array_equal(list(pictures)[2].permute(1, 2, 0), to_pixels(G(z, c))[0])
    assert "--num" in fail("spectra", "stats", f"--source={network}")


def test_a_wave_peaks_at_its_frequency():
    wave = 128 + 100 * torch.cos(torch.arange(32) * 2 * torch.pi * 5 / 32).expand(1, 32, 32)
    spectrum = stylegan.average_spectrum([wave], 128, 70)
    levels = decibels(spectrum)
    assert levels.shape == (129, 129)
    assert levels[64, 64:].argmax() == 5 * 4
    along_x, diagonal = (axes.lines[0] for axes in slices({"wave": spectrum}).axes)
    assert along_x.get_xdata()[along_x.get_ydata().argmax()] == 5
    assert diagonal.get_xdata()[-1] == pytest.approx(32 / 2**0.5)


def test_plots(tmp_path, pictures):
    files = [tmp_path / name for name in ("real.npz", "_$x^$.npz", "other.npz")]
    for file, interp in zip(files, (4, 4, 2), strict=True):
        stylegan.average_spectrum(torch.from_numpy(pictures).permute(0, 3, 1, 2), 128, 70, interp=interp).save(file)
    succeed("spectra", "heatmap", files[0], f"--save={tmp_path / 'heat.png'}", "--dpi=50")
    succeed("spectra", "slices", *files[:2], f"--save={tmp_path / 'slices.png'}")
    assert pixels_of(tmp_path / "heat.png").shape[:2] == (250, 300)
    assert pixels_of(tmp_path / "slices.png").std() > 10
    assert "differ in size" in fail("spectra", "slices", *files, f"--save={tmp_path / 'no.png'}")
    assert "names no format" in fail("spectra", "heatmap", files[0], f"--save={tmp_path / 'no.doc'}")
    Spectrum(np.ones((5, 7)), 4).save(files[0])
    assert "does not fit" in fail("spectra", "heatmap", files[0], f"--save={tmp_path / 'no.png'}")
    assert "Cannot read" in fail("spectra", "heatmap", tmp_path / "heat.png", f"--save={tmp_path / 'no.png'}")
    assert not list(tmp_path.glob("no.*"))


def test_without_a_screen_the_way_out_is_named(tmp_path):
    import matplotlib

    matplotlib.use("agg")
    assert "--save=" in fail("spectra", "heatmap", tmp_path / "a.npz")


def test_a_run_stands_for_its_network_and_no_input_is_overwritten(tmp_path, data):
    network = generator_file(tmp_path, "sg2_rgb").rename(data / "network-snapshot-000000.pkl")
    assert succeed("spectra", "stats", f"--source={data}", "--num=2").endswith(
        succeed("spectra", "stats", f"--source={network}", "--num=2")
    )
    flags = "spectra", "calc", f"--source={network}", "--num=1", "--mean=0", "--std=1"
    assert "must name an .npz" in fail(*flags, f"--dest={network}")
    assert "not a number" in fail(*flags, f"--dest={tmp_path / 'a.npz'}", "--beta=nan")
