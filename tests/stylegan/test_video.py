"""Videos are decoded again, and their frames compared with the generator's images."""

import importlib.util
import weakref

import av
import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest
import torch
from generators import generator, generator_file
from helpers import fail, succeed
from scipy.interpolate import interp1d

import gen_video
import stylegan
from dnnlib.errors import UserError
from stylegan.images import as_rgb, enlarge, to_pixels
from stylegan.tools.animation import keyframe_seeds
from stylegan.tools.projection import psnr


def decoded(path):
    if path.suffix == ".gif":
        with PIL.Image.open(path) as gif:
            assert gif.info["loop"] == 0
            return np.stack([np.asarray(frame.convert("RGB")) for frame in PIL.ImageSequence.Iterator(gif)])
    with av.open(str(path)) as video:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
@pytest.mark.parametrize(("name", "class_idx"), [("sg2_rgb", None), ("sg3t_cond_gray", 1)])
def test_a_video_passes_through_its_seeds_and_loops(tmp_path, suffix, name, class_idx):
    path, flags = tmp_path / f"new/walk{suffix}", [] if class_idx is None else [f"--class={class_idx}"]
    network = generator_file(tmp_path, name)
    succeed(
        "video",
        f"--network={network}",
        "--seeds=1-6",
        "--grid=2x1",
        "--w-frames=12",
        "--scale=4",
        f"--output={path}",
        *flags,
    )
    frames = decoded(path)
    assert len(frames) == 3 * 12
    for index, seeds in enumerate([(1, 4), (2, 5), (3, 6)]):
        expected = np.hstack(list(stylegan.generate(generator(name), seeds, class_idx=class_idx)))
        assert psnr(frames[12 * index], enlarge(as_rgb(expected), 4)) > 25
    # The first step is from the last frame to the first.
    steps = np.abs(frames.astype(int) - np.roll(frames, 1, 0)).mean((1, 2, 3))
    assert 0 < steps[0] < 1.5 * max(steps[1], steps[-1])


def test_mp4_is_h264_at_60_frames_a_second(tmp_path):
    stylegan.write_video(tmp_path / "a.mp4", [np.full((16, 32, 3), (200, 30, 60), np.uint8)] * 3)
    with av.open(str(tmp_path / "a.mp4")) as video:
        stream = video.streams.video[0]
        assert (stream.codec_context.name, stream.average_rate, stream.codec_context.pix_fmt) == ("h264", 60, "yuv420p")
    assert np.abs(decoded(tmp_path / "a.mp4").astype(int) - (200, 30, 60)).max() <= 3


@pytest.mark.parametrize("count", [1, 2, 5])
def test_the_path_is_the_references_spline(count):
    G, seen = generator("sg2_rgb"), []
    G.synthesis.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    list(stylegan.interpolate(G, range(count), w_frames=4, truncation_psi=0.7))
    ws = stylegan.map_seeds(G, range(count), 0.7).numpy()
    spline = interp1d(np.arange(-2 * count, 3 * count), np.tile(ws, (5, 1, 1)), "cubic", axis=0)
    np.testing.assert_allclose(torch.cat(seen), spline(np.arange(4 * count) / 4), atol=1e-5)


def test_seeds_are_repeated_shuffled_and_dealt_in_runs():
    assert keyframe_seeds([7, 8, 9], (2, 1), 2).tolist() == [[7, 8], [9, 7]]
    assert keyframe_seeds(range(6), shuffle_seed=3)[0].tolist() == np.random.RandomState(3).permutation(6).tolist()
    with pytest.raises(UserError, match="multiple of 4 seeds, not 6"):
        keyframe_seeds(range(6), (2, 2))


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_frames_are_not_kept(tmp_path, suffix):
    made, most = [], []

    def frames():
        for index in range(200):
            made.append(weakref.ref(frame := np.full((32, 32, 3), index, np.uint8)))
            most.append(sum(each() is not None for each in made))
            yield frame

    stylegan.write_video(tmp_path / f"a{suffix}", frames())
    assert max(most) < 8
    assert len(decoded(tmp_path / f"a{suffix}")) == 200


def test_a_time_lapse_shows_each_snapshot_of_the_newest_run(tmp_path):
    G, expected = generator("sg2_rgb"), []
    for run, count in (("00000-a", 1), ("00001-b", 3)):
        (tmp_path / run).mkdir()
        for kimg in range(count):
            G.synthesis.b4.torgb.bias += 0.2
            stylegan.export(tmp_path / run / f"network-snapshot-{kimg:06d}.pkl", G)
            expected.append(stylegan.tile(np.stack(list(stylegan.generate(G, range(4))))))
    succeed("video", f"--network={tmp_path}", "--seeds=0-3", "--time-lapse", f"--output={tmp_path / 'a.gif'}")
    nearest = [np.argmax([psnr(frame, each) for each in expected]) for frame in decoded(tmp_path / "a.gif")]
    assert nearest == [1, 2, 3]
    assert np.array_equal(next(stylegan.generate(stylegan.load(tmp_path), [0])), next(stylegan.generate(G, [0])))


def test_mistakes_leave_no_file(tmp_path, monkeypatch):
    flags = "video", f"--network={generator_file(tmp_path, 'sg3t_cond_gray')}", "--seeds=0-1"
    assert "names no video format" in fail(*flags, f"--output={tmp_path / 'a.avi'}")
    assert "Choose a --class" in fail(*flags, f"--output={tmp_path / 'a.mp4'}")
    assert "holds no network-snapshot" in fail(*flags, "--time-lapse", f"--output={tmp_path / 'a.mp4'}")
    with pytest.raises(UserError, match="one size"):
        stylegan.write_video(tmp_path / "a.mp4", [np.zeros((side, 8, 3), np.uint8) for side in (8, 16)])
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "Run: pip install av" in fail(*flags, f"--output={tmp_path / 'a.mp4'}")
    assert [path.suffix for path in tmp_path.iterdir()] == [".safetensors"]


@pytest.mark.parametrize(("seeds", "w_frames"), [([], 5), ([1, 2], 0)])
def test_a_video_without_frames_is_refused(seeds, w_frames):
    with pytest.raises(UserError, match="at least one keyframe"):
        stylegan.interpolate(generator("sg2_rgb"), seeds, w_frames=w_frames)


def test_transparency_goes_over_white():
    assert as_rgb(np.array([[[10, 20, 30, 255], [10, 20, 30, 0]]], np.uint8)).tolist() == [[[10, 20, 30], [255] * 3]]


def test_the_references_functions(tmp_path):
    G = generator("sg2_rgb")
    gen_video.gen_interp_video(
        G, tmp_path / "a.mp4", range(4), w_frames=3, kind="linear", grid_dims=(2, 1), bitrate="2M"
    )
    assert decoded(tmp_path / "a.mp4").shape == (6, G.img_resolution, 2 * G.img_resolution, 3)
    images = torch.randn(6, 3, 4, 5)
    assert np.array_equal(gen_video.layout_grid(images, grid_h=2), stylegan.tile(to_pixels(images), 3))
