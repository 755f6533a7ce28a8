"""`stylegan metrics`."""

import functools
from typing import Any

import click

from stylegan import _limits
from stylegan.choices import parse_names
from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, Count, parse_path

_TOPICS = {
    "What to score": ["network", "generated", "metrics", "metric-samples", "seed"],
    "The real images": ["data", "labels", "mirror"],
    "Memorisation": ["held-out", "sheet"],
    "Running": ["gpus", "device", "precision", "verbose"],
}


@click.command(cls=Command, topics=_TOPICS, context_settings=HELP | {"show_default": True})
@click.option("--network", metavar="FILE", help=flags.MODEL_HELP)
@click.option("--generated", metavar="PATH", help="A set of generated images to score, instead of a network.")
@click.option(
    "--metrics", "names", metavar="NAMES", default="fid50k_full", help="The metrics to compute, separated by commas."
)
@click.option(
    "--data", metavar="PATH", help="The real images. The default is the data that the snapshot was trained on."
)
@click.option("--labels", metavar="FILE", help="The table of the real images' labels, if it has moved since training.")
@click.option(
    "--held-out",
    metavar="PATH",
    help="Real images that were not used in training, as a baseline for the memorisation metric.",
)
@click.option(
    "--sheet",
    type=parse_path,
    metavar="FILE",
    help="Save a grid of the samples that are closest to training images, each beside its match.",
)
@click.option(
    "--mirror",
    type=bool,
    metavar="BOOL",
    help="Add the mirror images of the real images, for the metrics that allow it.",
)
@click.option(
    "--metric-samples",
    "num_samples",
    type=Count(limit=_limits.METRIC_SAMPLES),
    help="How many images to generate. By default each metric uses its standard number.",
)
@click.option("--seed", type=Count(0, _limits.METRIC_SEED), default=0, help="The random seed of the generated images.")
@click.option(
    "--gpus",
    type=Count(limit=_limits.PROCESSES),
    default=1,
    help="The number of processes that share the work, each with a GPU or a share of the CPU.",
)
@flags.computing
@click.option("--verbose", type=bool, metavar="BOOL", default=True, help="Show progress.")
@flags.detector_flag
@flags.model_flags
def metrics(network: str | None, names: str, gpus: int, **options: Any) -> None:
    """Score a trained network, or a set of generated images.

    Each result is printed as a line of JSON. These are the metrics:

    \b
    Published:  fid50k_full kid50k_full pr50k3_full fid50k kid50k pr50k3 is50k
                ppl2_wend ppl_zfull ppl_wfull ppl_zend ppl_wend eqt50k_int eqt50k_frac eqr50k
    Small sets: kd_dinov2 fd_dinov2 kd_resnet18 fd_resnet18 memorisation

    \b
    stylegan metrics --network=network-best.pkl --data=photos/ --metrics=kd_resnet18,memorisation
    stylegan metrics --generated=samples/ --data=photos/ --held-out=unseen/ --metrics=memorisation
    """
    from metrics.scoring import score
    from training.cluster.processes import run_on_devices

    run_on_devices(functools.partial(score, network, parse_names(names), **options), options["device"], gpus)
