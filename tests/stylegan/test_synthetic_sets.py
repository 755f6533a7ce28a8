import collections
import csv
import json

import numpy as np
import PIL.Image
import pytest
from generators import generator, generator_file
from helpers import ROOT, fail, pixels_of, succeed

import stylegan
from dnnlib.errors import UserError
from stylegan.data.image_folder import ImageFolderDataset
from stylegan.networks import stylegan2
from stylegan.tools._image_files import recorded_class
from stylegan.tools.projection import psnr

SCANS = ROOT / "tests/released/run-2/export.safetensors"


def with_classes(*names):
    G = stylegan2.Generator(8, len(names), 8, 8, 3, channel_max=8).requires_grad_(False)
    for name, weight in G.named_parameters():
        weight += name.endswith("noise_strength")
    G.class_names = list(names)
    return G


@pytest.fixture
def pets(tmp_path):
    stylegan.export(tmp_path / "pets.pkl", with_classes("cat", "dog", "eel"))
    return tmp_path / "pets.pkl"


def manifest(folder):
    with (folder / "manifest.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def record(path):
    with PIL.Image.open(path) as image:
        return image.info if image.format == "PNG" else json.loads(image.getexif()[270])


@pytest.mark.parametrize(
    ("mix", "counts"),
    [
        ([], {"cat": 4, "dog": 4, "eel": 4}),
        (["--class-mix=cat:3,dog:1"], {"cat": 9, "dog": 3}),
        (["--class-mix=0=25%, eel=75%"], {"cat": 3, "eel": 9}),
        (["--class-mix=dog,eel"], {"dog": 6, "eel": 6}),
        (["--class=1"], {"dog": 12}),
    ],
)
def test_a_set_has_its_mix_and_can_be_trained_on(pets, tmp_path, mix, counts):
    out, G = tmp_path / "set", stylegan.load(pets)
    succeed("generate", f"--network={pets}", "--count=12", "--first-seed=5", "--trunc=0.7", f"--outdir={out}", *mix)
    rows = manifest(out)
    assert collections.Counter(row["class"] for row in rows) == counts
    for seed, row in enumerate(rows, 5):
        assert (row["file"], row["seed"]) == (f"{row['class']}/seed{seed:07d}.png", str(seed))
        (expected,) = stylegan.generate(G, [seed], class_idx=row["class"], truncation_psi=0.7)
        assert psnr(pixels_of(out / row["file"]), expected) > 50
        assert (
            record(out / row["file"]).items() >= {"Seed": str(seed), "Class": row["class"], "Model": "pets.pkl"}.items()
        )
    if len(counts) > 1:
        assert ImageFolderDataset(out, use_labels=True).class_names == list(counts)


def test_an_interrupted_set_is_resumed_and_extended(pets, tmp_path):
    G, options = stylegan.load(pets), {"class_mix": {"cat": 2, "eel": 1}, "noise_mode": "random"}

    def interrupt(done):
        if done >= 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stylegan.generate_set(G, tmp_path / "a", 9, batch=2, progress=interrupt, **options)
    (path := tmp_path / "a/manifest.csv").write_text(path.read_text("utf-8-sig").strip())  # As an editor saves it.
    assert [stylegan.generate_set(G, tmp_path / "a", count, batch=3, **options) for count in (9, 11, 5)] == [5, 2, 0]
    stylegan.generate_set(G, tmp_path / "b", 11, **options)
    assert manifest(tmp_path / "a") == manifest(tmp_path / "b")
    for row in manifest(tmp_path / "a"):
        assert psnr(*(pixels_of(tmp_path / name / row["file"]) for name in "ab")) > 50

    with pytest.raises(UserError, match="another truncation"):
        stylegan.generate_set(G, tmp_path / "a", 12, truncation_psi=0.5, **options)
    with pytest.raises(UserError, match="another model"):
        stylegan.generate_set(with_classes("cat", "dog", "eel"), tmp_path / "a", 12, **options)
    path.write_text(path.read_text().replace(",", ";"))
    with pytest.raises(UserError, match="Save it as CSV UTF-8"):
        stylegan.generate_set(G, tmp_path / "a", 12, **options)


def test_a_set_is_resumed_only_with_its_own_edit(pets, tmp_path):
    flags = "generate", f"--network={pets}", f"--outdir={tmp_path / 'set'}"
    succeed(*flags, "--count=1", "--edit=pca0:2:0")
    for edit in ("pca0:-2:0", "pca0:2:1"):
        assert "another edit" in fail(*flags, "--count=2", f"--edit={edit}")
    assert "already had the other 1" in succeed(*flags, "--count=2", "--edit=pca0:2:0")


def test_names_of_classes_stay_text(tmp_path):
    stylegan.generate_set(with_classes("../up", "=1+1", "Cat", "cat", "nul", "猫"), tmp_path / "set", 6)
    rows = manifest(tmp_path / "set")
    assert [row["file"].split("/")[0] for row in rows] == ["up", "1_1", "Cat", "cat_2", "nul_", "猫"]
    assert [row["class"] for row in rows] == ["../up", "'=1+1", "Cat", "cat", "nul", "猫"]
    assert record(tmp_path / "set" / rows[-1]["file"])["Class"] == "猫"


def test_attributes_that_the_mix_leaves_open_vary(tmp_path):
    flags = "--count=8", "--class-mix=sex=F:3,sex=m,age=50:1", "--format=png16"
    succeed("generate", f"--network={SCANS}", f"--outdir={tmp_path}", *flags)
    ages = {sex: [float(row["age"]) for row in manifest(tmp_path) if row["sex"] == sex] for sex in "fm"}
    assert (len(ages["f"]), ages["m"]) == (6, [50, 50])
    assert len(set(ages["f"])) > 3
    file = tmp_path / manifest(tmp_path)[0]["file"]
    (expected,) = stylegan.generate(stylegan.load(SCANS), [0], class_idx=record(file)["Class"], data_units=True)
    assert np.abs(pixels_of(file) - expected).max() <= 0.51


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--count=2", "--seeds=1"], "Leave out --seeds"),
        (["--seeds=1", "--class-mix=cat"], "Give its size as --count"),
        (["--count=2", "--class-mix=cow:1"], "one of cat, dog, eel"),
        (["--count=2", "--class-mix=cat:1,dog"], "Give each label a weight"),
        (["--count=2", "--class-mix=cat:1,0:2"], "names a class twice"),
        (["--count=2", "--class-mix=cat:-1"], "must not be negative"),
        (["--count=2", "--first-seed=4294967295"], "seeds from 0 to"),
    ],
)
def test_mistakes_write_nothing(pets, tmp_path, flags, message):
    assert message in fail("generate", f"--network={pets}", f"--outdir={tmp_path / 'out'}", *flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [({"rotate": 30}, "Only StyleGAN3"), ({"noise_mode": "rand", "noise_seed": 1}, "no noise mode 'rand'")],
)
def test_a_refused_call_leaves_no_settings_that_would_block_the_corrected_one(tmp_path, mistake, message):
    with pytest.raises(UserError, match=message):
        stylegan.generate_set(G := with_classes("cat"), tmp_path / "set", 1, **mistake)
    assert not (tmp_path / "set").exists()
    assert stylegan.generate_set(G, tmp_path / "set", 1) == 1


def test_a_set_does_not_mingle_with_other_files(pets, tmp_path):
    assert "already holds other files" in fail("generate", f"--network={pets}", f"--outdir={tmp_path}", "--count=1")


@pytest.mark.parametrize("kind", ["png", "jpg", "webp", "npy"])
def test_another_class_does_not_overwrite_the_first(pets, tmp_path, kind):
    flags = "generate", f"--network={pets}", f"--outdir={tmp_path / 'out'}", "--seeds=3", f"--format={kind}"
    assert "Warning" not in succeed(*flags, "--class=cat") + succeed(*flags, "--class=0")
    assert f"kept under names such as seed0003-cat.{kind}" in succeed(*flags, "--class=dog")
    classes = {path.stem: recorded_class(path) for path in tmp_path.glob(f"out/*.{kind}")}
    assert classes == {"seed0003": "dog", "seed0003-cat": "cat"}


def test_a_noise_seed_repeats_whatever_the_batch():
    G = with_classes("cat")

    def draw(seeds=(1, 1, 2), **options):
        return np.stack(list(stylegan.generate(G, seeds, class_idx=0, **options))).astype(int)

    plain = draw()
    for mode in ("const", "random"):
        seeded = draw(noise_mode=mode, noise_seed=3)
        assert np.abs(seeded[2] - draw([2], noise_mode=mode, noise_seed=3)).max() <= 1
        assert min(np.abs(seeded - other).mean() for other in (plain, draw(noise_mode=mode, noise_seed=4))) > 5
    assert np.array_equal(draw(), plain)
    ws = stylegan.map_seeds(generator("sg2_rgb"), [1, 1])
    a, b = stylegan.synthesize(generator("sg2_rgb"), ws, noise_mode="random", noise_seed=0)
    assert not np.array_equal(a, b)


def test_flags_without_effect_say_so(tmp_path):
    flags = f"--network={generator_file(tmp_path, 'sg3t_rgb')}", f"--outdir={tmp_path / 'out'}"
    output = succeed("generate", *flags, "--count=1", "--noise-seed=1", "--noise-mode=random", "--class-mix=a:1")
    assert "--noise-mode and --noise-seed will be ignored" in output
    assert "--class-mix is ignored" in output
    assert "--noise-mode will be ignored" in succeed("mix", *flags, "--rows=1", "--cols=2", "--noise-mode=none")
