import json
import re

import pytest
from conformance import table
from helpers import ROOT, fail, succeed, write_dataset

from training.config.options import TrainingOptions
from training.config.presets import preset_names
from training.config.settings import RULES

NEWER, OLDER = table("cli/train_stylegan3.json"), table("cli/train_stylegan2_ada.json")
WE_ACCEPT = ("gamma was not given", "per-GPU batch is below the minibatch-std group", "GPU count is not a power of two")
MESSAGES = {
    "the dataset has no labels": "--cond=1 needs labels",
    "batch does not divide evenly among the GPUs": "--batch=32 must be a multiple of --gpus=3",
    "batch is not a whole number of per-GPU rounds": "--batch-gpu=5 must divide 32",
    "unknown metric": "no metric 'nonesuch'",
    "fixed augmentation without a probability": "--aug=fixed needs a probability",
    "a probability without fixed augmentation": "--p has no effect with --aug=ada",
    "a pipeline although augmentation is off": "--augpipe has no effect with --aug=noaug",
    "subset larger than the dataset": "--subset=9 is more than the 8 images",
}
DATA = "--data=datasets/tiny32.zip"


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flags")
    for name, sizes in NEWER["datasets"].items():
        write_dataset(folder / name, **sizes)
    return folder


@pytest.fixture(autouse=True)
def _work_there(workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    yield
    assert [path.name for path in workplace.iterdir()] == ["datasets"]  # A dry run creates nothing.


def options_of(*flags):
    output = succeed("train", "--dry-run", *flags)
    return json.JSONDecoder().raw_decode(output, output.index("{"))[0]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[" ".join(case["args"][1:]) for case in cases])


@each(NEWER["cases"])
def test_stylegan3_flags_give_its_options(case):
    expected = case["training_options"] | {"device": "cuda", "precision": "auto"}
    assert options_of(*case["args"], "--device=cuda") == expected


def in_newer_terms(options):
    """The older edition's options, with its defaults written out and the newer edition's nesting."""
    options = json.loads(json.dumps(options).replace("training.networks.", "training.networks_stylegan2."))
    options["G_kwargs"] |= options["G_kwargs"].pop("synthesis_kwargs")
    options["G_kwargs"]["mapping_kwargs"]["w_avg_beta"] = 0.995
    options["loss_kwargs"] = {"style_mixing_prob": 0.9, "pl_weight": 2, "w_avg_every_pass": True} | options[
        "loss_kwargs"
    ]
    return {"G_reg_interval": 4, "device": "cuda"} | options


def meaning(options):
    options = vars(TrainingOptions(**options)) | {"run_dir": None}
    for network in ("G_kwargs", "D_kwargs"):
        options[network] = {"num_fp16_res": 4, "conv_clamp": 256} | options[network] | {"fused_modconv_default": None}
    options["D_kwargs"]["block_kwargs"].setdefault("freeze_layers", 0)
    options["training_set_kwargs"].setdefault("random_seed", options["random_seed"])
    options["loss_kwargs"] = {k: v for k, v in options["loss_kwargs"].items() if v and k != "pl_no_weight_grad"}
    return options


@each(OLDER["cases"])
def test_older_flags_mean_the_same(case):
    assert meaning(options_of(*case["args"], "--device=cuda")) == meaning(in_newer_terms(case["training_options"]))


@each(NEWER["rejected"] + OLDER["rejected"])
def test_lines_that_the_reference_rejects(case):
    if case["reason"] in WE_ACCEPT:
        options = options_of(*case["args"])
        assert options["batch_size"] == options["num_gpus"] * options["batch_gpu"]
    else:
        assert MESSAGES[case["reason"]] in fail("train", "--dry-run", *case["args"])


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_needs_only_data(preset):
    flags = [DATA, "--resume=ffhq256"] if preset == "finetune" else [DATA]
    assert options_of(*flags, f"--cfg={preset}") == options_of(*flags, f"--config={preset}")


def test_batch_and_gamma_follow_the_resolution_and_are_printed():
    output = succeed("train", "-n", "--data=datasets/rgb256.zip", "--cfg=stylegan3-t")
    assert re.search(r"Batch size: +32 \(chosen as in the paper", output)
    assert re.search(r"R1 gamma: +2 \(chosen for 256 px", output)
    assert re.search(r"Batch size: +16 \(chosen for 256 px", succeed("train", "-n", "--data=datasets/rgb256.zip"))


@pytest.mark.parametrize(
    ("flags", "ramp_up"),
    [(["--gpus=1"], 0.05), ([], None), (["--gpus=1", "--augpipe=bg"], None), (["--gpus=1", "--cbase=64"], 0.05)],
)
def test_stylegan2_is_the_newer_preset_only_with_all_of_its_flags(flags, ramp_up):
    assert options_of(DATA, "--cfg=stylegan2", "--batch=8", "--gamma=1", *flags).get("ema_rampup", 0.05) == ramp_up


def test_fixed_presets_shrink_their_micro_batches_for_many_gpus():
    assert options_of(DATA, "--cfg=cifar", "--gpus=8")["batch_gpu"] == 8


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.toml", 'cfg = "stylegan3-r"\nbatch = 8\nblur_fade_kimg = 2\nmap-depth = 3\nmirror = 1', "utf-8"),
        (
            "a.toml",
            'cfg = "stylegan3-r"\r\nbatch = 8\r\nblur_fade_kimg = 2\r\nmap_depth = 3\r\nmirror = true',
            "utf-8-sig",
        ),
        (
            "a.json",
            '{"cfg": "stylegan3-r", "batch": 8, "blur_fade_kimg": 2, "map_depth": 3.0, "mirror": true}',
            "utf-16",
        ),
    ],
)
def test_flags_win_over_a_file_which_wins_over_its_preset(name, text, encoding, tmp_path):
    (tmp_path / name).write_bytes(text.encode(encoding))
    options = options_of(DATA, "-c", tmp_path / name, "--batch=16", "--kimg=0.5")
    assert (options["batch_size"], options["total_kimg"], options["training_set_kwargs"]["xflip"]) == (16, 0.5, True)
    assert (options["loss_kwargs"]["blur_fade_kimg"], options["loss_kwargs"]["blur_init_sigma"]) == (2, 10)
    assert options["G_kwargs"]["mapping_kwargs"] == {"num_layers": 3}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", "gama = 1", "no setting 'gama'. Did you mean gamma?"),
        ("a.toml", 'batch = "8"', "batch must be a whole number, not '8'"),
        ("a.toml", "batch = true", "batch must be a whole number"),
        ("a.toml", "gamma = nan", "gamma must be a number"),
        ("a.toml", "batch = ", "is not valid TOML"),
        ("a.toml", "map-depth = 1\nmap_depth = 2", "map_depth is set twice"),
        ("a.json", '{"batch": 1, "batch": 2}', "batch is set twice"),
        ("a.json", "[]", "should hold one object"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    output = fail("train", "-n", DATA, "-c", tmp_path / name)
    assert message in output
    assert name in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give --data"),
        (["--data=nowhere"], "nowhere does not exist"),
        ([DATA, "-c", "missing.toml"], "Cannot read missing.toml"),
        ([DATA, "--cfg=cifar", "--config=demo"], "are both presets"),
        ([DATA, "--kimg=0"], "kimg must be above 0"),
        ([DATA, "--resolution=50"], "nearest such sizes are 48"),
        ([DATA, "--resolution=4"], "at least 8"),
        ([DATA, "--cbase=16"], "--cbase=16 leaves no channels at 32 px"),
        ([DATA, "--resolution=16", "--augpipe=filter"], "needs at least 32 px"),
        ([DATA, "--fp32=1", "--precision=bf16"], "Give only one"),
        ([DATA, "--device=abacus"], "Unknown device 'abacus'"),
    ],
)
def test_mistakes_name_the_way_out(flags, message):
    assert message in fail("train", "-n", *flags)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", r'data = "my images\new"'),
        ("a.toml", r"data = 'my images\new'"),
        ("a.json", r'{"data": ".\my images\new"}'),
        ("a.json", r'{"data": "my images\\new\\"}'),
        ("a.json", r'{"pathDB": "my images\new"}'),
    ],
)
def test_windows_paths_beside_a_config_file_are_found(name, text, tmp_path):
    data = write_dataset(tmp_path / "my images/new")
    (tmp_path / name).write_text(text)
    assert data.samefile(options_of("-c", tmp_path / name)["training_set_kwargs"]["path"])


def test_a_gan_zoo_configuration_is_translated(tmp_path):
    inner = {"miniBatchSize": 8, "baseLearningRate": 0.003, "dimLatentVector": 64, "dimOutput": 1, "GDPP": True}
    inner |= {"logisticGradReal": 5, "maxIterAtScale": [1000, 2000, 9], "depthScales": [64, 32]}
    (tmp_path / "a.json").write_text(json.dumps({"pathDB": DATA[7:], "config": inner, "miniBatchScheduler": {"0": 4}}))
    options = options_of("-c", tmp_path / "a.json")
    assert (options["batch_size"], options["total_kimg"], options["loss_kwargs"]["r1_gamma"]) == (8, 24, 10)
    assert options["G_opt_kwargs"]["lr"] == options["D_opt_kwargs"]["lr"] == 0.003
    assert options["G_kwargs"].items() >= {"z_dim": 64, "channel_base": 512, "channel_max": 64}.items()
    assert options["training_set_kwargs"].items() >= {"resolution": 16, "channels": 1}.items()
    assert "ignored: miniBatchScheduler, config.GDPP." in succeed("train", "-n", "-c", tmp_path / "a.json")


def test_gan_zoos_command_is_answered_with_ours():
    assert "stylegan train -c maps.json --desc=maps\n" in fail(
        "train", "StyleGAN", "-c", "maps.json", "--restart", "-n", "maps"
    )
    succeed("train", "-n", DATA, "--desc", "stylegan")


def test_the_manual_lists_every_setting_that_has_no_flag():
    manual = (ROOT / "docs/training.md").read_text()
    assert [name for name, rule in RULES.items() if not rule.is_flag and f"`{name}`" not in manual] == []
