"""Routes through W are read from what the synthesis network is given, and films are decoded again."""

import io
import json
import wave

import av
import numpy as np
import PIL.Image
import pytest
import torch
from generators import generator, generator_file
from helpers import fail, pixels_of, succeed

import stylegan
from dnnlib.errors import UserError
from stylegan import Edit, Keyframe
from stylegan.tools.projection import psnr

RATE = 44100


@pytest.fixture
def G():
    return generator("sg2_rgb")


def route(G, film):
    seen = []
    with G.synthesis.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
        assert len(list(film)) == len(film)
    return torch.cat(seen)


def speeds(ws):
    return (ws.roll(-1, 0) - ws).flatten(1).norm(dim=1)


def distance_to(ws, points):
    return torch.cdist(points.flatten(1), ws.flatten(1)).amin(1)


def sound(path, *tones, seconds=2):
    """Each tone is a frequency, a start and an end."""
    t = np.arange(seconds * RATE) / RATE
    samples = sum((0.4 * np.sin(2 * np.pi * hz * t) * ((start <= t) & (t < end)) for hz, start, end in tones), 0 * t)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((32767 * samples).astype("<i2").tobytes())
    return path


@pytest.mark.parametrize(("options", "count"), [({"constant_speed": True}, 5), ({"path": "circle"}, 3)])
def test_the_speed_is_constant_and_the_seeds_are_passed(G, options, count):
    plain, even = (
        speeds(route(G, stylegan.interpolate(G, range(count), w_frames=60, **more))) for more in ({}, options)
    )
    assert even.max() / even.min() < 1.05 < 1.3 < plain.max() / plain.min()
    ws = route(G, stylegan.interpolate(G, range(count), w_frames=60, **options))
    assert distance_to(ws, stylegan.map_seeds(G, range(count))).max() <= 0.51 * even.max()


def test_a_circle_through_equally_distant_points_is_round(G):
    points = torch.eye(G.w_dim)[:3, None].expand(-1, G.num_ws, -1)
    ws = route(G, stylegan.interpolate(G, range(3), points=points, path="circle", w_frames=8))
    torch.testing.assert_close((ws - points.mean(0)).norm(dim=2), torch.full(ws.shape[:2], (2 / 3) ** 0.5))
    with pytest.raises(UserError, match="three keyframes, and there are 4"):
        stylegan.interpolate(G, range(4), path="circle")


@pytest.mark.parametrize("constant_speed", [False, True])
def test_keyframes_are_reached_on_time_and_held(constant_speed):
    G = generator("sg3t_cond_gray")
    point, edits = stylegan.map_seeds(G, [9], class_idx=0), [Edit("pca", 0, 2)]
    keyframes = [
        Keyframe(1, 0, seconds=1),
        Keyframe(1, 2, 0.5, edits, hold=0.6, seconds=0.4),
        Keyframe(point, seconds=1),
    ]
    ws = route(G, stylegan.animate(G, keyframes, fps=5, constant_speed=constant_speed))
    second = stylegan.map_seeds(G, [1], 0.5, 2) + stylegan.edit_offset(G, edits)
    expected = torch.cat([stylegan.map_seeds(G, [1], class_idx=0), *[second] * 4, point])
    assert len(ws) == 15
    torch.testing.assert_close(ws[[0, 5, 6, 7, 8, 10]], expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(route(G, stylegan.animate(G, keyframes, fps=5, loop=False))[10:], point)


TOML = """
[[keyframe]]
seed = 4
trunc = 0.5
hold = 1
[[keyframe]]
edit = "pca1:2:0-1"
seconds = 0.5
[[keyframe]]
w = "poses/me.npy"
edit = []
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_keyframe_file_carries_values_forward(G, tmp_path, encoding):
    (tmp_path / "poses").mkdir()
    np.save(tmp_path / "poses/me.npy", w := stylegan.map_seeds(G, [8])[0].numpy())
    (tmp_path / "a.toml").write_text(TOML, encoding, newline="\r\n")
    first, second, third = stylegan.read_keyframes(G, tmp_path / "a.toml")
    assert first == Keyframe(4, None, 0.5, hold=1)
    assert second == Keyframe(4, None, 0.5, [Edit("pca", 1, 2, [0, 1])], seconds=0.5)
    assert np.array_equal(third.source, w)
    assert (third.edits, third.seconds) == ([], 0.5)

    flags = f"--network={generator_file(tmp_path, 'sg2_rgb')}", "--fps=2", "--w-frames=2", "--once"
    succeed("video", *flags, f"--keyframes={tmp_path / 'a.toml'}", f"--output={tmp_path / 'v1.2'}/")
    frames = [pixels_of(path) for path in sorted(tmp_path.glob("v1.2/*.png"))]
    assert len(frames) == 6
    assert psnr(frames[2], next(stylegan.generate(G, [4], truncation_psi=0.5))) > 50


@pytest.mark.parametrize(
    ("keyframes", "message"),
    [
        ([], "must hold keyframes"),
        ([{"seed": 1}, {"sead": 2}], "Keyframe 2 of .* there is no key 'sead'"),
        ([{"seed": "1"}], 'Write it as in "seed": 7'),
        ([{"seed": True}], "seed cannot be True"),
        ([{"trunc": float("nan")}], "trunc cannot be nan"),
        ([{"seed": 1, "w": "a.npz"}], "has no seed"),
        ([{"w": "missing.npz"}], "Keyframe 1 of .* Cannot read"),
        ([{"w": "poses\new.npz"}], "Write it with / instead"),
        ([{"edit": "smile"}], "is not an edit"),
        ([{"seconds": 0}], "Keyframe 1: seconds must be"),
        ([{"seed": 1}, {"class": 1}], "Keyframe 2: This network has no classes"),
    ],
)
def test_a_mistake_names_its_keyframe(G, tmp_path, keyframes, message):
    (tmp_path / "a.json").write_text(json.dumps(keyframes))
    with pytest.raises(UserError, match=message):
        stylegan.animate(G, stylegan.read_keyframes(G, tmp_path / "a.json"))


def test_a_mistake_in_toml_gets_an_example_in_toml(G, tmp_path):
    (tmp_path / "a.toml").write_text('[[keyframe]]\nseed = "1"')
    with pytest.raises(UserError, match="Write it as in seed = 7"):
        stylegan.read_keyframes(G, tmp_path / "a.toml")


@pytest.mark.parametrize("has_keyframes", [False, True])
def test_bass_moves_coarse_styles_and_treble_fine_ones(G, tmp_path, has_keyframes):
    options = {"audio": sound(tmp_path / "a.wav", (60, 0.5, 1), (6000, 1.5, 2), seconds=3), "fps": 20}
    if has_keyframes:
        film = stylegan.animate(G, [Keyframe(1)], **options)
    else:
        film = stylegan.interpolate(G, range(4), w_frames=40, **options)
    ws = route(G, film)
    assert len(ws) == 60
    coarse, fine = (ws[:, row].diff(dim=0).norm(dim=1) for row in (0, -1))
    assert max(coarse[:8].sum(), coarse[40:].sum(), fine[:28].sum()) < 0.1 * min(coarse[9:20].sum(), fine[29:40].sum())
    assert (coarse.argmax() + 1, fine.argmax() + 1) == (10, 30)  # The frames of the onsets.


def mp3(rate):
    with av.open(file := io.BytesIO(), "w", format="mp3") as media:
        stream = media.add_stream("libmp3lame", rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.sin(np.arange(rate, dtype=np.float32) / 9)[None] / 2, "fltp", "mono")
        frame.rate = rate
        media.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def test_songs_as_people_have_them(G, tmp_path):
    tag = (b"TAG" + "Café".encode("latin-1")).ljust(128, b"\0")
    for data, seconds in ((mp3(RATE) + tag, 1), (mp3(RATE) + bytes(2000), 1), (mp3(RATE) + mp3(22050), 2)):
        (tmp_path / "a.mp3").write_bytes(data)
        film = stylegan.interpolate(G, [0], audio=tmp_path / "a.mp3", fps=10)
        assert len(film) == pytest.approx(10 * seconds, abs=2)
    (tmp_path / "a.mp3").write_bytes(b"")
    with pytest.raises(UserError, match="Cannot read sound"):
        stylegan.interpolate(G, [0], audio=tmp_path / "a.mp3")


def test_a_gif_keeps_the_keyframes_times_and_a_class_may_be_named_by_a_number(tmp_path):
    G = generator("sg3t_cond_gray")
    G.class_names = ["1", "2", "3", "4"]
    stylegan.export(tmp_path / "g.pkl", G)
    (tmp_path / "a.json").write_text('[{"seed": 5, "class": 1, "seconds": 0.2}]')
    flags = f"--network={tmp_path / 'g.pkl'}", f"--keyframes={tmp_path / 'a.json'}"
    succeed("video", *flags, f"--output={tmp_path / 'a.gif'}")
    with PIL.Image.open(tmp_path / "a.gif") as gif:
        assert psnr(np.atleast_3d(gif.convert("L")), next(stylegan.generate(G, [5], class_idx="1"))) > 40
        assert gif.n_frames * gif.info["duration"] == 200
    np.save(tmp_path / "w.npy", np.zeros(G.w_dim))
    (tmp_path / "a.json").write_text('[{"w": "w.npy"}, {"class": 2}]')
    assert "a class needs a seed" in fail("video", *flags, f"--output={tmp_path / 'a.gif'}")


def test_frames_go_into_a_linked_folder(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    stylegan.write_video(tmp_path / "link", [np.zeros((8, 8, 1), np.uint8)])
    assert [path.name for path in (tmp_path / "elsewhere").iterdir()] == ["frame000000.png"]


def test_silence_stands_still(G, tmp_path):
    ws = route(G, stylegan.interpolate(G, range(3), audio=sound(tmp_path / "a.wav"), fps=3))
    torch.testing.assert_close(ws, stylegan.map_seeds(G, [0]).expand_as(ws))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a.mov", "h264"), ("a.webm", "vp9"), ("a.prores.mov", "prores")]
)
def test_the_sound_is_kept_in_time(tmp_path, name, codec):
    song, network = sound(tmp_path / "a.wav", (440, 1, 2)), generator_file(tmp_path, "sg2_rgb")
    succeed(
        "video", f"--network={network}", "--seeds=0-2", "--fps=10", f"--audio={song}", f"--output={tmp_path / name}"
    )
    with av.open(str(tmp_path / name)) as video:
        assert video.streams.video[0].codec_context.name == codec
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(frames) == 20
    assert psnr(frames[0], next(stylegan.generate(stylegan.load(network), [0]))) > 17
    with av.open(str(tmp_path / name)) as video:
        mono = av.AudioResampler("flt", "mono", RATE)
        samples = np.concatenate([part.to_ndarray()[0] for one in video.decode(audio=0) for part in mono.resample(one)])
    assert np.flatnonzero(np.abs(samples) > 0.1)[[0, -1]] / RATE == pytest.approx([1, 2], abs=0.02)
    assert np.abs(np.fft.rfft(samples[RATE : 2 * RATE], RATE)).argmax() == 440


def test_prores_and_frames_keep_transparency(tmp_path):
    frame = np.full((16, 16, 4), (200, 30, 60, 100), np.uint8)
    stylegan.write_video(tmp_path / "a.prores.mov", [frame])
    with av.open(str(tmp_path / "a.prores.mov")) as video:
        assert np.abs(next(video.decode(video=0)).to_ndarray(format="rgba").astype(int) - frame).max() <= 2
    stylegan.write_video(tmp_path / "frames", [frame], audio=sound(tmp_path / "a.wav"))
    assert np.array_equal(pixels_of(tmp_path / "frames/frame000000.png"), frame)
    assert (tmp_path / "frames/audio.wav").read_bytes() == (tmp_path / "a.wav").read_bytes()


def test_mistakes_leave_no_file(tmp_path):
    flags, song = (
        ("video", f"--network={generator_file(tmp_path, 'sg2_rgb')}", "--seeds=0-2"),
        sound(tmp_path / "a.wav"),
    )
    stylegan.write_video(tmp_path / "mute.mp4", [np.zeros((8, 8, 3), np.uint8)])
    (tmp_path / "list.txt").write_text("ffconcat version 1.0\nfile a.wav\n")
    before, output = set(tmp_path.iterdir()), f"--output={tmp_path / 'a.mp4'}"
    assert "A GIF has no sound" in fail(*flags, f"--audio={song}", f"--output={tmp_path / 'a.gif'}")
    assert "has no sound" in fail(*flags, f"--audio={tmp_path / 'mute.mp4'}", output)
    assert "Cannot read sound" in fail(*flags, f"--audio={tmp_path / 'list.txt'}", output)
    assert "No such file" in fail(*flags, f"--audio={tmp_path / 'missing.mp3'}", output)
    assert "would be overwritten" in fail(
        *flags, f"--audio={tmp_path / 'mute.mp4'}", f"--output={tmp_path / 'mute.mp4'}"
    )
    assert "is in the way" in fail(*flags, f"--output={tmp_path}")
    assert "cannot use --audio" in fail(*flags, "--time-lapse", f"--audio={song}", output)
    assert set(tmp_path.iterdir()) == before


def test_mixing_takes_projected_pictures(G, tmp_path):
    np.savez(tmp_path / "me.npz", w=stylegan.map_seeds(G, [5, 6]).numpy())
    flags = "mix", f"--network={generator_file(tmp_path, 'sg2_rgb')}", f"--outdir={tmp_path}", "--styles=0-1"
    succeed(*flags, f"--row-w={tmp_path / 'me.npz'}", "--rows=1", "--cols=2")
    expected = dict(stylegan.mix_styles(G, [5, 6, 1], [2], [0, 1]))
    assert psnr(pixels_of(tmp_path / "proj01-2.png"), expected[6, 2]) > 50
    assert psnr(pixels_of(tmp_path / "grid.png"), stylegan.mixing_grid(expected, [5, 6, 1], [2])) > 50
    assert "Give --rows or --row-w" in fail(*flags, "--cols=2")
