"""Settings meet the data: everything is checked here, before a run directory exists."""

import contextlib
import copy
import dataclasses
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dnnlib.errors import UserError
from metrics.metric_main import check_metrics
from stylegan.choices import PIPELINES
from stylegan.data.dataset import Dataset
from stylegan.devices import check_gpus, parse_device, pick_device
from stylegan.networks.discriminator import fitting_group
from training.config.data import open_data
from training.config.derived import _takes_papers_batch, complete
from training.config.origin import Origin
from training.config.presets import _is_left_to_the_preset
from training.config.settings import Settings
from training.config.stored import StoredRun, record_of
from training.config.translation import loop_options
from training.options import TrainingOptions
from training.trainer import build_networks
from training.transfer import learning_parameters

_MIN_FILTERED_SIDE = 32


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start."""

    outdir: str
    description: str
    options: dict[str, Any]  # The keywords of `training_loop`, but for `run_dir`.
    summary: dict[str, str]
    notes: list[str]
    record: dict[str, Any]  # What the run keeps, so that it can be carried on.
    run_dir: Path | None = None  # That of the run to carry on.
    fit_batch_gpu: bool = False  # The user has not given --batch-gpu, so the devices' memory decides.


def plan_run(settings: Settings, dry_run: bool = False, carry_on: bool = False) -> Plan:
    """Check the settings against each other, the data and the file to resume from, which a dry run does not fetch.

    With `carry_on`, the plan is for the newest run that was started with these settings, if there is one.
    """
    asked, origin = settings, None
    if stored := StoredRun.find(settings, carry_on):
        settings = stored.settings(settings)
    elif settings.resume is not None:
        origin = Origin.read(settings.resume, dry_run)
        settings = origin.settle(settings) if origin else settings
    elif settings.cfg == "finetune":
        raise UserError("The preset finetune needs a model to start from. Add one, such as --resume=ffhq256.")
    notes = _check_augmentation(settings)
    if settings.resume and not (origin or stored):
        notes.append(
            f"Warning: {settings.resume} is not on this machine, so the networks shown are those of the flags."
        )
    check_metrics(settings.metrics or (), can_move=settings.generator != "stylegan2" or settings.g_class is not None)
    if not dry_run:
        check_gpus(settings.device, settings.gpus)  # Or `auto` would start days of work on the CPU.
    find = parse_device if dry_run and settings.device != "auto" else pick_device
    settings = dataclasses.replace(settings, device=str(find(settings.device)))
    if settings.cuda_graphs and not settings.device.startswith("cuda"):
        raise UserError(
            f"--cuda-graphs needs an NVIDIA GPU, and the device is {settings.device}. Give --cuda-graphs=0."
        )

    dataset, dataset_kwargs, data_summary, data_notes = open_data(
        settings, dry_run, origin.G.img_resolution if origin else None
    )
    notes += data_notes
    with contextlib.closing(dataset):
        full: Any = complete(settings, dataset.resolution, on_cuda=settings.device.startswith("cuda"))
        options = loop_options(full, dataset_kwargs)
        options = origin.reshape(options, full) if origin else stored.reshape(options, dataset) if stored else options
        networks = _skeletons(TrainingOptions(**options), dataset)
    origin_summary, origin_notes = origin.account(*networks, full) if origin else ({}, [])
    notes += origin_notes
    if "imgfilter" in PIPELINES[full.augpipe or "bgc"] and dataset.resolution < _MIN_FILTERED_SIDE:
        raise UserError(f"--augpipe={full.augpipe} needs at least {_MIN_FILTERED_SIDE} px. Use --augpipe=bgc.")
    if not full.d_class and (group := fitting_group(full.mbstd_group, full.batch_gpu)) != full.mbstd_group:
        notes.append(f"Note: --mbstd-group={full.mbstd_group} does not divide {full.batch_gpu} images; using {group}.")

    def chosen(name: str) -> str:
        basis = "as in the paper" if name == "batch" and _takes_papers_batch(full) else f"for {dataset.resolution} px"
        return f" (chosen {basis}; --{name} sets it)" if getattr(settings, name) is None else ""

    summary = {
        **data_summary,
        "Generator": full.g_class or full.generator,
        **origin_summary,
        "Device": full.device if full.gpus == 1 else f"{full.device}, {full.gpus} processes",
        "Batch size": f"{full.batch}{chosen('batch')}",
        "R1 gamma": f"{full.gamma:g}{chosen('gamma')}",
        "Training duration": f"{full.kimg:g} kimg",
    }
    parts = [full.cfg, dataset.name, f"gpus{full.gpus}", f"batch{full.batch}", f"gamma{full.gamma:g}", full.desc]
    description = re.sub(r'[/\\:*?"<>|]', "_", "-".join(filter(None, parts)))
    record = record_of(asked, full, options, dataset)
    if stored:
        record["asked"] = stored.record["asked"]
        record["settings"]["device"] = asked.stated.get("device", stored.record["settings"]["device"])
    fits = _is_left_to_the_preset(asked, "batch_gpu") and (stored is None or stored.record.get("fit_batch_gpu", False))
    record["fit_batch_gpu"] = fits
    return Plan(full.outdir, description, options, summary, notes, record, stored.path if stored else None, fits)


def _check_augmentation(s: Settings) -> list[str]:
    """A flag that has no effect is an error in the older edition. The newer one lets it pass, and we say so."""
    strict = s.edition == "stylegan2-ada"
    if strict and s.aug == "fixed" and s.p is None:
        raise UserError("--aug=fixed needs a strength. Add one, such as --p=0.2.")
    notes = []
    for name, modes in (("p", ["fixed"]), ("target", ["ada"]), ("augpipe", ["ada", "fixed"])):
        if getattr(s, name) is not None and s.aug not in modes:
            message = f"--{name} has no effect with --aug={s.aug}. Leave it out, or use --aug={modes[0]}."
            if strict:
                raise UserError(message)
            notes.append(f"Note: {message}")
    return notes


def _skeletons(options: TrainingOptions, dataset: Dataset) -> tuple[Any, Any]:
    is_ours = all(
        kwargs["class_name"].startswith("training.networks") for kwargs in (options.G_kwargs, options.D_kwargs)
    )
    try:
        with torch.device("meta") if is_ours else torch.random.fork_rng(devices=[]):  # Others may need real data.
            G, D = build_networks(options, dataset)
    except (ImportError, AttributeError, TypeError) as error:
        raise UserError(
            f"Cannot build the networks: {error}. Check g_args and d_args, and that g_class and d_class name classes "
            "that can be imported from here and take c_dim, img_resolution and img_channels."
        ) from error
    except ValueError as error:
        reason = str(error).replace("channel_base", "--cbase")
        advice = " A file's width is fixed, so lower --resolution instead." if options.resume_pkl else ""
        raise UserError(f"Cannot build the networks: {reason}.{advice}") from error
    if not is_ours:
        try:
            pickle.dumps(copy.deepcopy(G.requires_grad_(False)))
        except Exception as error:  # Found now, it costs no training.
            raise UserError(f"The generator cannot be saved in a snapshot: {error}. Change its class.") from error
    learning_parameters(G, options.freeze_mapping, options.freeze_G_layers)
    return G, D
