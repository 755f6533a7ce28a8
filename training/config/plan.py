"""Planning a run: the settings are checked against the data and completed before the run's folder is made."""

import contextlib
import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dnnlib.errors import UserError
from dnnlib.extras import require
from metrics.metric_main import check_metrics
from stylegan._families import FAMILIES
from stylegan._shapes import ImageShape, base_keyword, image_size
from stylegan.choices import PIPELINES
from stylegan.devices import check_gpus, parse_device, pick_device
from stylegan.networks.discriminator import fitting_group
from stylegan.runs import Run, numbered_runs
from training.config import _quick
from training.config._config import Config, Constructors
from training.config._constructors import configure
from training.config._early_checks import check_loss, try_networks
from training.config._fingerprint import Fingerprint
from training.config._memory_check import check_memory
from training.config._methods import check_methods
from training.config._resumed_data import reopen_data
from training.config._summary import overview_of, summary_of
from training.config.data import open_data
from training.config.derived import complete
from training.config.origin import Origin
from training.config.presets import _is_left_to_the_preset
from training.config.settings import Settings
from training.config.stored import StoredRun, record_of, with_newest_run
from training.config.translation import _options_of

_MIN_FILTERED_SIDE = 32
_MAX_DESCRIPTION_BYTES = 249  # A folder's name may have 255 bytes, and the run's number takes six.


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start."""

    outdir: str
    description: str
    options: dict[str, Any]  # `config` as the keywords of `training_loop`. A program may edit them before launching.
    summary: dict[str, str]
    notes: list[str]
    record: dict[str, Any]  # The contents of settings.json, from which the run can be resumed.
    run_dir: Path | None = None  # The folder of the run to resume, if this is not a new one.
    fit_batch_gpu: bool = False  # The user has not given --batch-gpu, so the devices' memory decides.
    config: Config | None = None
    fingerprint: Fingerprint | None = None
    known_runs: frozenset[Run] | None = None  # The runs that `--continue` has looked at.
    overview: dict[str, str] | None = None  # The short form of `summary`, for the console. A dry run has none.
    # The model to fine-tune, under its location, so that it is not read again. The trainer takes it out.
    preloaded: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False, compare=False)


def plan_run(settings: Settings, dry_run: bool = False, carry_on: bool = False) -> Plan:
    """Check the settings against each other, the data and the file to resume from, which a dry run does not fetch.

    With `carry_on`, the plan is for the run that was started with these settings and this data, if there is one.
    """
    asked = settings = with_newest_run(settings)
    origin = None
    known_runs = frozenset(numbered_runs(Path(settings.outdir))) if carry_on else None
    stored, notes = StoredRun._find(settings, carry_on, dry_run)
    if stored:
        settings = stored.settings(settings)
    elif settings.resume is not None:
        origin = Origin.read(settings.resume, dry_run)
        settings = origin.settle(settings) if origin else settings
    elif settings.cfg == "finetune":
        raise UserError("The preset finetune needs a model to start from. Add one, such as --resume=ffhq256.")
    notes += _check_augmentation(settings)
    if settings.resume and not (origin or stored):
        notes.append(
            f"Warning: {settings.resume} is not on this machine, so the networks shown are those of the flags."
        )
    can_move = FAMILIES[settings.generator].is_alias_free or settings.g_class is not None
    check_metrics(settings.metrics or (), can_move)
    require(f"--log-to={','.join(settings.log_to or ())}", *settings.log_to or ())
    if not dry_run:
        check_gpus(settings.device, settings.gpus)  # Otherwise `auto` might start days of work on the CPU.
    find = parse_device if dry_run and settings.device != "auto" else pick_device
    settings = dataclasses.replace(settings, device=str(find(settings.device)))
    if settings.cuda_graphs and not settings.device.startswith("cuda"):
        raise UserError(
            f"--cuda-graphs needs an NVIDIA GPU, and the device is {settings.device}. Give --cuda-graphs=0."
        )

    is_quick = settings.cfg == "quick" and not stored
    choices: dict[str, str] = {}
    largest_side = _quick.largest_side(settings) if is_quick else None
    dataset, dataset_kwargs, data_summary, data_notes = (
        reopen_data(stored, settings, dry_run)
        if stored
        else open_data(settings, dry_run, image_size(origin.G) if origin else None, largest_side=largest_side)
    )
    notes += data_notes
    with contextlib.closing(dataset):
        size = ImageShape(*dataset.image_shape).size
        if is_quick:
            settings, choices, quick_notes = _quick.choose(settings, dataset, dry_run)
            notes += quick_notes
        notes += check_methods(settings, dry_run)
        full = complete(settings, size, on_cuda=settings.device.startswith("cuda"))
        config = configure(full, dataset_kwargs)
        keywords = vars(config.constructors)
        if origin:
            keywords = _with_base(origin.reshape(keywords, full), origin._base_for(size))
        elif stored:
            keywords = stored.reshape(keywords, dataset)
        config = dataclasses.replace(config, constructors=Constructors(**keywords))
        networks: tuple[Any, Any] = try_networks(config, dataset)
        if not dry_run:  # A dry run may be a rehearsal for a larger machine.
            check_memory(config, dataset.image_shape, *networks)
    notes += check_loss(full, config)
    origin_summary, origin_notes = origin.account(*networks, full) if origin else ({}, [])
    notes += origin_notes
    if "imgfilter" in PIPELINES[full.augpipe or "bgc"] and min(size) < _MIN_FILTERED_SIDE:
        raise UserError(f"--augpipe={full.augpipe} needs at least {_MIN_FILTERED_SIDE} px. Use --augpipe=bgc.")
    if not full.d_class and (group := fitting_group(full.mbstd_group, full.batch_gpu)) != full.mbstd_group:
        notes.append(f"Note: --mbstd-group={full.mbstd_group} does not divide {full.batch_gpu} images; using {group}.")

    summary = data_summary | summary_of(settings, full, config, size, choices | origin_summary)
    record = record_of(asked, full, keywords, dataset)
    record = stored.renewed(record, asked) if stored else record
    fits = _is_left_to_the_preset(asked, "batch_gpu") and (stored is None or stored.record.get("fit_batch_gpu", False))
    record["fit_batch_gpu"] = fits
    return Plan(
        full.outdir,
        _description(full, dataset.name),
        _options_of(config),
        summary,
        notes,
        record,
        run_dir=stored.path if stored else None,
        fit_batch_gpu=fits,
        config=config,
        fingerprint=Fingerprint.of(dataset),
        known_runs=known_runs,
        preloaded={str(config.start.resume): origin.snapshot} if origin else {},
        overview=None if dry_run else overview_of(summary, full, networks[0]),
    )


def _description(full: Settings, data_name: str) -> str:
    """What follows the number in the name of the run's folder."""
    parts = [full.cfg, data_name, f"gpus{full.gpus}", f"batch{full.batch}", f"gamma{full.gamma:g}", full.desc]
    name = re.sub(r'[/\\:*?"<>|\x00-\x1f\x7f]', "_", "-".join(filter(None, parts)))
    return name.encode(errors="ignore")[:_MAX_DESCRIPTION_BYTES].decode(errors="ignore")


def _with_base(keywords: dict[str, Any], base: tuple[int, int] | None) -> dict[str, Any]:
    chosen = base_keyword(base) if base else {}
    return keywords | {key: {**chosen, **keywords[key]} for key in ("G_kwargs", "D_kwargs")}


def _check_augmentation(s: Settings) -> list[str]:
    """A flag that has no effect is an error in the older edition. In the newer one it only earns a note."""
    strict = s.edition == "stylegan2-ada"
    if strict and s.aug == "fixed" and s.p is None:
        raise UserError("--aug=fixed needs a probability. Add one, such as --p=0.2.")
    notes = []
    for name, modes in (("p", ["fixed"]), ("target", ["ada"]), ("augpipe", ["ada", "fixed"])):
        if getattr(s, name) is not None and s.aug not in modes:
            message = f"--{name} has no effect with --aug={s.aug}. Leave it out, or use --aug={modes[0]}."
            if strict:
                raise UserError(message)
            notes.append(f"Note: {message}")
    return notes
