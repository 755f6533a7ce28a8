"""Frames of videos that FFmpeg has encoded."""

from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import encode, fail, succeed, write_files
from source_checks import PIXELS, cached_files, labels, pictures

from dnnlib.errors import UserError
from stylegan.data.sources import open_source
from training.dataset import ImageFolderDataset

pytestmark = pytest.mark.usefixtures("cache")


def write_video(path, frames, rate=10, times=None, codec="libx264", pixels="yuv420p", prepare=None, **options):
    """`times` count in frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as video:
        stream = video.add_stream(codec, rate, options=options)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *frames[0].shape[:2], pixels
        if prepare:
            prepare(stream)
        for time, values in zip(times or range(len(frames)), frames, strict=True):
            kind = "gray16le" if values.ndim == 2 else "rgb24"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(values), kind)
            if options.get("colorspace") == "bt709":
                frame = frame.reformat(format=pixels, dst_colorspace="ITU709")
            frame.pts = time
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def counting(count):
    return [np.full((16, 16, 3), 6 * number, np.uint8) for number in range(count)]


def numbers(data, **options):
    return [round(np.mean(frame) / 6) for frame in pictures(data, **options)]


@pytest.mark.parametrize(
    ("fps", "expected"), [(None, [0, 5, 10, 15, 20]), (0.5, [0, 20]), (3, [0, 4, 7, 10, 14, 17, 20]), (99, range(23))]
)
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_frames_are_taken_by_the_clock(fps, expected, suffix, tmp_path):
    assert numbers(write_video(tmp_path / f"a{suffix}", counting(23), qp="4"), fps=fps) == list(expected)


def test_the_videos_own_rate_takes_every_frame_though_their_times_are_rounded(tmp_path):
    assert numbers(write_video(tmp_path / "a.mkv", counting(31), 30, qp="0"), fps=30) == list(range(31))


def test_frames_that_are_stored_out_of_order_keep_their_times_in_avi(tmp_path):
    path = write_video(tmp_path / "a.avi", counting(23), **{"x264-params": "b-adapt=0:scenecut=0:bframes=3:qp=1"})
    assert numbers(path) == [0, 5, 10, 15, 20]


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    path = write_video(tmp_path / "a.mkv", counting(6), prepare=lambda one: one.metadata.update(title="Cafe"), qp="0")
    assert path.read_bytes().count(b"Cafe") == 1
    path.write_bytes(path.read_bytes().replace(b"Cafe", "Café".encode("latin-1")))
    assert numbers(path) == [0, 5]


def test_a_varying_rate_and_a_late_start(tmp_path):
    path = write_video(tmp_path / "a.mkv", counting(6), times=[53, 54, 55, 93, 95, 103], qp="0")
    assert numbers(path.rename(tmp_path / "download"), fps=1) == [0, 3, 5]


@pytest.mark.parametrize(("frames", "pixels"), [(PIXELS, "bgr0"), (PIXELS[..., 0].astype(np.uint16) * 13, "gray16le")])
def test_lossless_frames_stay_exact(frames, pixels, tmp_path):
    assert pictures(write_video(tmp_path / "a.avi", frames, codec="ffv1", pixels=pixels), fps=10) == frames.tolist()


@pytest.mark.parametrize(
    ("colorspace", "pixels"), [("bt709", "yuv420p"), ("smpte170m", "yuv420p"), ("smpte170m", "yuvj420p")]
)
def test_colours_follow_the_videos_own_matrix_and_range(colorspace, pixels, tmp_path):
    path = write_video(
        tmp_path / "a.mp4",
        [np.full((16, 16, 3), (30, 200, 60), np.uint8)],
        pixels=pixels,
        colorspace=colorspace,
        qp="0",
    )
    assert np.abs(np.array(pictures(path)) - (30, 200, 60)).max() <= 3


def test_frames_are_shaped_and_turned_as_a_player_shows_them(tmp_path):
    frame = np.zeros((16, 32, 3), np.uint8)
    frame[:, :16] = 255

    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert np.shape(pictures(write_video(tmp_path / "wide.mp4", [frame], prepare=widen))) == (1, 16, 48, 3)
    # A phone that is held upright writes this matrix into the track's header: a quarter turn clockwise.
    data = bytearray(write_video(tmp_path / "a.mp4", [frame], qp="0").read_bytes())
    start = data.index(b"tkhd") + 44
    data[start : start + 36] = np.array([0, 2**16, 0, -(2**16), 0, 0, 0, 0, 2**30], ">i4").tobytes()
    (tmp_path / "a.mp4").write_bytes(data)
    assert (np.array(pictures(tmp_path / "a.mp4"))[0, :, 0, 0] > 128).tolist() == [True] * 16 + [False] * 16


def test_a_folder_of_videos_has_classes_and_each_is_decoded_once(tmp_path, cache):
    write_video(tmp_path / "set/dog/a.MOV", counting(7))
    before, copies = open_source(tmp_path / "set").picture_states(), cached_files(cache)
    write_video(tmp_path / "set/cat/a.mp4", counting(3))
    source = open_source(tmp_path / "set")
    assert list(source.names) == ["cat/a.mp4#0", "dog/a.MOV#0", "dog/a.MOV#1"]
    assert labels(tmp_path / "set") == ([0, 1, 1], ["cat", "dog"])
    assert np.isin(source.picture_states(), before).tolist() == [False, True, True]
    assert copies.items() < cached_files(cache).items()
    assert not np.isin(open_source(tmp_path / "set", fps=1).picture_states(), before).any()


@pytest.mark.parametrize(("table", "last"), [("a.mkv,oak\nb.mkv,elm", 0), ("a.mkv#0,oak\nb.mkv#0,elm\nb.mkv#1,oak", 1)])
def test_a_table_labels_videos_or_their_frames(table, last, tmp_path):
    write_video(tmp_path / "clips/a.mkv", counting(3))
    write_video(tmp_path / "clips/b.mkv", counting(8))
    (tmp_path / "clips/labels.csv").write_text(table)
    dataset = ImageFolderDataset(tmp_path / "clips", use_labels=True)
    assert [label.argmax() for _, label in dataset] == [1, 0, last]
    assert "2 frames are taken from each second" in succeed("info", tmp_path / "clips")


def test_beside_pictures_videos_are_read_only_on_request(tmp_path):
    path = write_files(tmp_path / "set", {"a.png": encode(PIXELS[0])})
    with pytest.raises(UserError, match="is not read as video"):
        open_source(path, fps=1)
    write_video(path / "a.mp4", counting(3))
    assert (list(open_source(path).names), list(open_source(path, fps=1).names)) == (["a.png"], ["a.mp4#0"])
    for fps in (0, -1, float("nan"), float("inf")):
        with pytest.raises(UserError, match="Give a rate above 0"):
            open_source(path, fps=fps)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_what_is_left_of_a_damaged_video_is_used_with_a_warning(suffix, tmp_path):
    path = write_video(tmp_path / f"set/a{suffix}", [*PIXELS] * 10, qp="0", g="1")
    assert "Warning: skipped" not in succeed("info", path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (tmp_path / "set/b.mp4").write_bytes(b"nothing of the kind")
    output = succeed("info", tmp_path / "set")
    assert f"skipped a{suffix}#6, which is missing: the video is damaged or cut short after 2." in output
    assert "skipped b.mp4#0" in output


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "private.mp4", counting(3))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    assert "the video is damaged" in fail("info", tmp_path / "a.mp4")
