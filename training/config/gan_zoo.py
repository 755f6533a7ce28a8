"""pytorch_GAN_zoo's configuration files and command line."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from dnnlib._shell import quoted
from dnnlib.errors import UserError
from training._commands import command

_MODELS = ("stylegan", "pgan", "dcgan", "ppgan")
_RENAMED = {
    "miniBatchSize": ["batch"],
    "baseLearningRate": ["glr", "dlr"],
    "dimLatentVector": ["z_dim"],
    "dimOutput": ["channels"],
}
_DEFAULT_BATCH, _DEFAULT_SCALES = 16, 8


def is_config(values: Mapping[str, Any]) -> bool:
    return "pathDB" in values or isinstance(values.get("config"), dict)


def translate(values: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return our settings, and the keys that have no counterpart here."""
    top = {key: value for key, value in values.items() if value is not None}
    inner = top.pop("config", {})
    if not isinstance(inner, dict):
        raise UserError('config must be an object, such as {"miniBatchSize": 16}.')
    if "pathDB" not in top and (misspelt := difflib.get_close_matches("pathdb", {key.lower() for key in top}, n=1)):
        raise UserError(f"There is no key {misspelt[0]!r}. Did you mean pathDB?")
    inner = {key: value for key, value in inner.items() if value is not None}
    settings = {"data": top.pop("pathDB")} if "pathDB" in top else {}
    if "imagefolderDataset" in top:
        settings["cond"] = top.pop("imagefolderDataset")
    for key in _RENAMED.keys() & inner.keys():
        settings |= dict.fromkeys(_RENAMED[key], inner.pop(key))
    try:
        if "logisticGradReal" in inner:
            settings["gamma"] = 2.0 * inner.pop("logisticGradReal")
        # Its StyleGAN grows from 8 px, doubling for as long as every list has an entry.
        if scales := min((len(inner[key]) for key in ("maxIterAtScale", "depthScales") if key in inner), default=0):
            scales = scales if "maxIterAtScale" in inner else min(scales, _DEFAULT_SCALES)
            settings["resolution"] = 4 << scales
            if widths := inner.pop("depthScales", [])[:scales]:
                settings |= {"cmax": max(widths), "cbase": widths[-1] * settings["resolution"]}
            if steps := inner.pop("maxIterAtScale", [])[:scales]:
                settings["kimg"] = sum(steps) * settings.get("batch", _DEFAULT_BATCH) / 1000
    except TypeError as error:
        raise UserError(
            "logisticGradReal and miniBatchSize must be numbers, and maxIterAtScale and depthScales lists of numbers."
        ) from error
    return settings, [*top, *(f"config.{key}" for key in inner)]


def refuse_command(arguments: Sequence[str]) -> None:
    """If these are arguments such as `StyleGAN -c FILE --restart`, raise an error that gives our command."""
    previous = ["", *arguments]
    positional = (
        now
        for before, now in zip(previous, arguments, strict=False)
        if "=" in before or before[:1] != "-" or before == "--restart"
    )
    if not any(word.lower() in _MODELS for word in positional) and "--restart" not in arguments:
        return
    after = dict(zip(previous, arguments, strict=False)) | dict(word.split("=", 1) for word in arguments if "=" in word)
    ours = {"-c": ("-c", "--config"), "--desc": ("-n", "--name"), "--outdir": ("-d", "--dir")}
    words = []
    for flag, theirs in ours.items():
        if value := next((after[name] for name in theirs if name in after), None):
            words.append(flag + ("=" if flag[1] == "-" else " ") + quoted(value))
    raise UserError(
        "That is pytorch_GAN_zoo's command line. Its configuration files work here, with no model name:\n\n"
        f"    {command('train')} {' '.join(words or ['-c CONFIG.json'])}\n\n"
        "Each command starts a new run, as --restart does there. Here -n means a dry run. The file is read "
        "as for its StyleGAN, so for PGAN add a --resolution of half the one that it gives."
    )
