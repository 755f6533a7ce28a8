"""Loading settings in layers: flags override a config file, which overrides a preset."""

import contextlib
import math
import numbers
import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from dnnlib import text
from dnnlib._paths import usual_path
from dnnlib.errors import UserError
from dnnlib.notices import notify
from stylegan._families import FAMILIES
from stylegan._shapes import as_resolution, as_size
from stylegan._window import as_window, window_text
from stylegan.choices import parse_names
from training.config import _earlier_run, gan_zoo, sections
from training.config._fork_settings import fork_setting
from training.config.settings import RULES, Settings, check, kind_of

_INSTALLED = Path(__file__).with_name("presets")
_FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "configs"

_PATH_KEYS = ("data", "outdir", "resume", "labels", "pathDB")
_ANY_FAMILY = ("auto", "finetune")
# The demo has no discriminator, and suits only its own faces. With any of these, the plain preset `tiny` runs instead.
_BEYOND_THE_DEMO = {
    *("resume", "generator", "g_class", "g_args", "freezeg", "freezem", "dlr", "g_reg_interval", "d_reg_interval"),
    *(f.name for part in (sections.Loss, sections.Discriminator, sections.Augmentation) for f in fields(part)),
}
_OLDER_EDITION_ONLY = {"subset", "augpipe", "nhwc", "allow_tf32"}
# A trained network needs no warm-up, and starts to overfit a new dataset at once.
_FINE_TUNING: dict[str, Any] = {"ada_kimg": 100, "ema_rampup": 0, "blur_init_sigma": 0}


def preset_names() -> list[str]:
    """The names that `--cfg` takes."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_settings(config: str | os.PathLike[str] | None = None, **flags: Any) -> Settings:
    """Combine a preset, a config file and flags into checked settings.

    Args:
        config: A TOML or JSON file, or the name of a preset.
        **flags: Settings that override it. A value of `None` counts as not given.
    """
    flags = _normalised({name: value for name, value in flags.items() if value is not None})
    if config is not None and config in preset_names() and not Path(config).is_file():
        if flags.setdefault("cfg", config) != config:
            raise UserError(f"--cfg={flags['cfg']} and --config={config} are both presets. Give only one.")
        config = None
    given = ({} if config is None else read_config(Path(config).expanduser())) | flags
    if {"batch", "batch_gpu"} <= given.keys() and "batch_gpu" not in flags and flags.keys() & {"batch", "gpus"}:
        given["batch_gpu"] = math.gcd(
            given["batch_gpu"], given["batch"] // given.get("gpus", 1)
        )  # Fit the file's value to the flags.
    return _layered(given, "auto")


def for_family(settings: Settings, generator: str) -> Settings:
    """Adapt `settings` to this kind of generator, if their preset does not insist on a kind of its own."""
    if settings.cfg == "quick" and "generator" not in settings.stated:
        return replace(settings, generator=generator)
    if not FAMILIES[generator].is_alias_free or settings.cfg not in _ANY_FAMILY:
        return settings
    return _layered(dict(settings.stated), generator)


def _is_left_to_the_preset(settings: Settings, name: str) -> bool:
    """Whether the value was neither stated, nor set afterwards in Python."""
    preset = _layered(dict(settings.stated), "auto")
    return name not in settings.stated and getattr(settings, name) in (None, getattr(preset, name))


def _layered(given: dict[str, Any], in_place_of_auto: str) -> Settings:
    name = given.get("cfg", Settings.cfg)
    if name == "stylegan2" and (not {"gpus", "batch", "gamma"} <= given.keys() or _OLDER_EDITION_ONLY & given.keys()):
        name = "stylegan2-ada"  # Both editions have a preset of this name, and only the newer requires those flags.
    if name == "demo" and (_BEYOND_THE_DEMO & given.keys() or given.get("data", "demo") != "demo"):
        name = "tiny"
    preset = _read_preset(name, in_place_of_auto)
    for limit, other in (("kimg", "minutes"), ("minutes", "kimg")):
        if limit in given:
            preset.pop(other, None)
    if "batch" in given:
        preset.pop("batch_gpu", None)
    elif "batch_gpu" in preset:
        preset["batch_gpu"] = math.gcd(preset["batch_gpu"], preset["batch"] // given.get("gpus", 1))
    if given.get("resume") == "noresume":
        del given["resume"]
    if given.get("labels") or given.get("label_columns"):
        preset["cond"] = True
    if (preset | given).get("diffaugment"):
        preset["aug"] = "noaug"
    return Settings(**preset | (_FINE_TUNING if "resume" in given else {}) | given, stated=given)


def _read_preset(name: str, in_place_of_auto: str) -> dict[str, Any]:
    """A preset's values, including those that it inherits from the preset that its own `cfg` names."""
    if name not in preset_names():
        raise UserError(f"There is no preset {name!r}. Choose from {', '.join(preset_names())}, or use --config=FILE.")
    values = read_config(_FOLDER / f"{in_place_of_auto if name == 'auto' else name}.toml")
    return (_read_preset(values.pop("cfg"), in_place_of_auto) if "cfg" in values else {}) | values


def read_config(path: Path) -> dict[str, Any]:
    """The checked settings in a file. Keys may be spelt with hyphens or underscores."""
    try:
        data = path.read_bytes()
    except OSError as error:
        presets = ", ".join(preset_names())
        raise UserError(f"Cannot read {path}: {error.strerror}. --config takes a file or one of {presets}.") from error
    values = text.parse(data, "JSON" if path.suffix.lower() == ".json" else "TOML", path, _PATH_KEYS)
    try:
        if not isinstance(values, dict):
            raise UserError('It should hold one object, such as {"batch": 16}.')
        unused: list[str] = []
        if _earlier_run.is_options(values):
            values, unused = _earlier_run.translate(values, path)
            notify(f"Note: {path} is a run's training_options.json. A new run starts with that run's settings.")
        elif gan_zoo.is_config(values):
            values, unused = gan_zoo.translate(values)
            used = ", ".join(f"{key}={value}" for key, value in sorted(values.items()))
            notify(f"Note: {path} is a pytorch_GAN_zoo configuration. It sets {used or 'nothing'}.")
        if unused:
            notify(f"Warning: these keys have no counterpart and are ignored: {', '.join(unused)}.")
        values = _normalised({key: value for key, value in values.items() if value is not None})
    except UserError as error:
        raise UserError(f"In {path}: {error}") from error
    return values | {name: _located(values[name], path) for name in ("data", "resume") if name in values}


def _located(written: str, config: Path) -> str:
    """Find a path relative to the working directory, or else relative to the config file that names it."""
    spelt = written.replace("\\", "/")
    places = () if written == "demo" or not written else (written, spelt, str(config.parent / spelt))
    return next(filter(os.path.exists, places), written)


def _normalised(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the settings, and convert those that are written as on a command line to their usual types."""
    values: dict[str, Any] = {}
    for key, value in given.items():
        if (name := key.replace("-", "_")) in values:
            raise UserError(f"{name} is set twice. Keep one.")
        if name in RULES or not (of_a_fork := fork_setting(key)):
            values[name] = value
        elif not of_a_fork.is_idle_at(value):
            raise UserError(of_a_fork.refusal(key))
    values = {name: _in_usual_form(name, value) if name in RULES else value for name, value in values.items()}
    check(values)
    return values


def _in_usual_form(name: str, value: Any) -> Any:
    kind = kind_of(name)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):  # Such as NumPy's, from a sweep.
        is_whole = isinstance(value, numbers.Integral) or (kind is int and float(value).is_integer())
        value = int(value) if is_whole else float(value)  # type: ignore[call-overload]
    if name == "resolution":
        with contextlib.suppress(UserError):  # `check` says what is wrong with it.
            return as_resolution(as_size(value))
    if name == "window":
        with contextlib.suppress(UserError):
            return window_text(as_window(value))
    if name in ("outdir", "resume", "labels") and isinstance(value, str):
        return usual_path(value)
    if kind is list and isinstance(value, str | tuple):
        return parse_names(value) if isinstance(value, str) else list(value)
    return bool(value) if kind is bool and value in (0, 1) else value
