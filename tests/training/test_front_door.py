"""`stylegan.train`, `stylegan.evaluate`, `Run` and the callbacks."""

import inspect
import logging
import re

import numpy as np
import PIL.Image
import pytest
import torch
from helpers import photographs, pixels_of, python, succeed, write_dataset
from runs import SMALL, assert_same_state, flags, last_state, only_run

import stylegan
from dnnlib.errors import UserError
from stylegan import events
from stylegan.data._from_python import as_path
from stylegan.data.image_folder import ImageFolderDataset
from training.config._constructors import configure
from training.config.derived import complete
from training.config.options import TrainingOptions
from training.config.presets import load_settings
from training.config.translation import _as_config, _options_of

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)
SCORED = {"metrics": "fd_resnet18", "metric_samples": 10, "subset": 10}


def train(folder, data="demo", **changes):
    return stylegan.train(**SMALL | {"data": data, "outdir": folder / "runs"} | changes)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """A finished run, and all that its callback was told."""
    seen = []
    data = photographs(tmp_path_factory.mktemp("photos"), 12)
    return train(tmp_path_factory.mktemp("scored"), data, callbacks=[seen.append], **SCORED), seen


@pytest.mark.long
def test_it_trains_as_the_command_does_but_quietly(tmp_path, capsys, caplog):
    succeed("train", *flags(tmp_path / "command"))
    capsys.readouterr()
    with caplog.at_level(logging.INFO, "stylegan"):
        run = train(tmp_path, callbacks=[lambda event: torch.rand(3)])
    assert capsys.readouterr() == ("", "")
    assert_same_state(run.path, only_run(tmp_path / "command"))
    for text in (run.log_file.read_text(), caplog.text):
        assert re.findall(r"tick (\d) ", text) == list("012345")
    train(tmp_path, kimg=0.004, verbose=True)
    assert "tick 0 " in capsys.readouterr().out


@pytest.mark.long
def test_callbacks_are_told_everything_in_order(scored):
    run, seen = scored
    letters = {events.Start: "(", events.Grid: "g", events.Tick: "t", events.Snapshot: "s", events.Scores: "m"}
    assert "".join(letters.get(type(event), ")") for event in seen) == "(gtgsttgsmttgsmtgsm)"
    assert seen[0] == events.Start(run, 0, 0.06, is_resumed=False)
    assert seen[-1] == events.End(run, 0.06, "finished")
    ticks, grids, scores = ([e for e in seen if type(e) is kind] for kind in (events.Tick, events.Grid, events.Scores))
    assert [tick.losses["G"] for tick in ticks] == [tick["Loss/G/loss"] for tick in run.statistics]
    assert np.array_equal(grids[-1].pixels, pixels_of(run.grids[-1]))
    assert run.scores == {"fd_resnet18": {event.kimg: event.values["fd_resnet18"] for event in scores}}
    assert all(len(repr(event)) < 300 for event in seen)  # `callbacks=[print]` gives a line for each.


def test_a_run_names_its_models(scored, tmp_path):
    run, seen = scored
    again = stylegan.Run(str(run.path))
    assert (again, again.latest.name, again.settings["cmax"]) == (run, "network-snapshot-000000.pkl", 4)
    assert [event for event in seen if type(event) is events.Snapshot][-1].path == run.latest

    def constant(source):
        return stylegan.load(source).synthesis.b4.const

    assert torch.equal(constant(run), constant(run.latest))
    assert torch.equal(constant(f"{run.path.parent}:latest"), constant(run.latest))
    assert torch.equal(constant(f"{run}:best"), constant(run.best))
    assert f"Using {run.best}" in succeed("train", "-n", "--data=demo", f"--resume={run}:best")
    unscored = train(tmp_path, kimg=0.004)
    assert unscored.best is None
    with pytest.raises(UserError, match="has no best snapshot"):
        stylegan.load(f"{unscored}:best")
    with pytest.raises(UserError, match=f"not the folder of a training run.*{re.escape(str(unscored))}"):
        _ = stylegan.Run(tmp_path / "runs").scores


def test_evaluate_scores_generators_files_and_images(scored, tmp_path):
    run, _ = scored
    data, G, few = run.settings["data"], stylegan.load(run), {"metrics": ["fd_resnet18"], "samples": 10}
    before = sorted(run.path.iterdir()), run.scores
    during = {"fd_resnet18": pytest.approx(run.scores["fd_resnet18"][0.06], rel=1e-3)}
    assert stylegan.evaluate(G, data=data, **few) == during
    assert stylegan.evaluate(run, **few) == during
    assert (sorted(run.path.iterdir()), run.scores) == before

    def score(generated):
        return stylegan.evaluate(generated, data)["fd_resnet18"]

    reals = ImageFolderDataset(data, 8, resize=True)
    assert score([image for image, _ in reals]) < 0.1 < 10 < score(np.stack(list(stylegan.generate(G, range(12)))))
    assert score(data) < 0.1
    with pytest.raises(UserError, match="ppl2_wend needs the generator itself"):
        stylegan.evaluate(data, data, "ppl2_wend")
    with pytest.raises(UserError, match=r"Give them with data\."):
        stylegan.evaluate(G, **few)


class Pictures(torch.utils.data.Dataset):
    classes = "even", "odd"

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, index):
        return PIL.Image.fromarray(PIXELS[index]), index % 2


FORMS = {
    "array": lambda: PIXELS,
    "tensor in -1..1": lambda: torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1,
    "list": lambda: list(PIXELS),
    "arrays with labels": lambda: (PIXELS, np.arange(6) % 2),
    "tensor dataset": lambda: torch.utils.data.TensorDataset(torch.tensor(PIXELS / 255), torch.arange(6) % 2),
    "dictionaries": lambda: [{"image": image, "label": index % 2} for index, image in enumerate(PIXELS)],
    "dataset": Pictures,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.long
def test_images_in_memory_arrive_unchanged(form, tmp_path):
    has_labels = form not in ("array", "tensor in -1..1", "list")
    run = train(tmp_path, FORMS[form](), kimg=0.004, cond=has_labels)
    dataset = ImageFolderDataset(run.settings["data"], resize=True, use_labels=True)
    assert np.array_equal([image.transpose(1, 2, 0) for image, _ in dataset], PIXELS)
    if has_labels:
        assert [label.argmax() for _, label in dataset] == [0, 1] * 3
    assert getattr(stylegan.load(run), "class_names", None) == (["even", "odd"] if form == "dataset" else None)


@pytest.mark.parametrize("mode", ["P", "L", "RGB"])
def test_a_transparent_colour_counts_in_memory_as_in_a_file(mode, tmp_path):
    (image := PIL.Image.new("RGB", (8, 8))).putpixel((1, 1), (102, 102, 102))
    image.convert(mode).save(tmp_path / "a.png", transparency=(0, 0, 0) if mode == "RGB" else 0)
    with PIL.Image.open(tmp_path / "a.png") as opened:
        pixels, _ = ImageFolderDataset(as_path([opened]), channels=3)[0]
    assert pixels[0, :2, :2].tolist() == [[255, 255], [255, 102]]


def test_a_run_on_images_in_memory_is_found_again_by_their_content(tmp_path):
    data = ImageFolderDataset(write_dataset(tmp_path / "a", 8, classes=3), use_labels=True)
    first = train(tmp_path, data, cond=True, kimg=0.004, carry_on=True)
    assert train(tmp_path, data, cond=True, kimg=0.008, carry_on=True) == first
    assert stylegan.train(resume=first, kimg=0.012) == first
    assert (last_state(first.path)["trainer"]["nimg"], stylegan.load(first).c_dim) == (12, 3)
    assert train(tmp_path, PIXELS, kimg=0.004, carry_on=True) != train(tmp_path, ~PIXELS, kimg=0.004, carry_on=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch": 6, "batch_gpu": 4}, "^batch_gpu=4 must divide 6, each device's share of batch=6"),
        ({"cfg": "stylegan2-ada", "aug": "noaug"}, '^target has no effect with aug="noaug". Leave .* aug="ada"'),
        ({"resolution": (100, 60)}, '^resolution="100x60" is not a size'),
        ({"kimgs": 1}, "Did you mean kimg"),
        ({"data": PIXELS[0]}, r"shape \[8, 8, 3\]"),
        ({"data": ["a.png"]}, "Item 0 of the data is a str"),
        ({"data": []}, "is empty"),
        ({"data": iter(PIXELS)}, "has a length"),
        ({"data": (PIXELS, [0, 1])}, "6 images and 2 labels"),
        ({"data": torch.utils.data.DataLoader(Pictures())}, "the loader's dataset"),
        ({"callbacks": ["wandb"]}, "callbacks must be functions"),
        ({"gpus": 2, "loss_terms": [lambda batch: batch.fakes]}, "cannot be sent to other processes"),
    ],
)
def test_mistakes_are_named_in_keywords_and_make_no_run(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(tmp_path, **changes)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("kind", "nimg"), [(events.Tick, 16), (events.Snapshot, 28), (events.Step, 16)])
def test_a_callback_can_finish_the_run(kind, nimg, tmp_path):
    def stop(event):
        if isinstance(event, kind) and event.kimg > 0.005:
            raise events.StopTraining

    stop.wants_steps = True
    run = train(tmp_path, callbacks=[stop])
    state = last_state(run.path)["trainer"]
    assert state["nimg"] == nimg
    assert torch.equal(stylegan.load(run).synthesis.b4.const, state["G_ema"]["synthesis.b4.const"])


@pytest.mark.parametrize("gpus", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_callback_that_fails_loses_no_training(gpus, tmp_path):
    seen = []
    with pytest.raises(ZeroDivisionError, match="can be resumed from"):
        train(tmp_path, gpus=gpus, callbacks=[lambda event: 1 / (event.kimg < 0.01), seen.append])
    assert seen[-1] == events.End(stylegan.Run(only_run(tmp_path)), 0.02, "stopped")
    assert last_state(only_run(tmp_path))["trainer"]["nimg"] == 20


@pytest.mark.parametrize("flags", [{}, {"aug": "fixed", "p": 0.0, "grid": 3, "log_to": "mlflow", "ema_rampup": 0}])
def test_the_references_dictionary_loses_nothing_that_the_trainer_reads(flags):
    options = _options_of(configure(complete(load_settings("stylegan3-r", **flags), 64, on_cuda=False), {}))
    assert _options_of(_as_config(TrainingOptions(**options))) == options
    assert options.get("settings") == ({"log_to": ["mlflow"]} if flags else None)


@pytest.mark.parametrize("name", [name for name in stylegan.__all__ if name != "events"])
def test_public_functions_document_their_arguments(name):
    thing = getattr(stylegan, name)
    arguments = inspect.signature(thing).parameters if inspect.isfunction(thing) else ()
    documented = re.findall(r"(?m)^    \**(\w+): ", inspect.getdoc(thing).partition("Args:")[2])
    assert [argument for argument in arguments if argument not in documented] == []


def test_a_users_module_that_hides_ours_is_named(tmp_path):
    (tmp_path / "metrics.py").write_text("1 / 0")
    output = python("-c", "import stylegan\ntry: stylegan.train\nexcept ImportError as e: print(e)", cwd=tmp_path)
    assert output.startswith(f"{tmp_path / 'metrics.py'} hides the metrics package")
