"""`stylegan metrics`."""

import functools
from typing import Any

import click

from stylegan import _limits
from stylegan.choices import parse_names
from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, Count, parse_path


@click.command(cls=Command, context_settings=HELP | {"show_default": True})
@click.option("--network", metavar="FILE", help="A file, a URL, a published name, a run, or RUN:best.")
@click.option("--generated", metavar="PATH", help="Pictures to score, in place of a network.")
@click.option("--metrics", "names", metavar="NAMES", default="fid50k_full", help="Comma-separated.")
@click.option("--data", metavar="PATH", help="The real pictures, if not where the snapshot says.")
@click.option("--labels", metavar="FILE", help="Their table of labels, if it is not where the snapshot says.")
@click.option("--held-out", metavar="PATH", help="Real pictures that were not trained on: memorisation's baseline.")
@click.option("--sheet", type=parse_path, metavar="FILE", help="Where memorisation shows the closest samples.")
@click.option("--mirror", type=bool, metavar="BOOL", help="Add their mirror images, for the metrics that allow it.")
@click.option(
    "--metric-samples",
    "num_samples",
    type=Count(limit=_limits.METRIC_SAMPLES),
    help="Pictures to generate, if not the metric's own count.",
)
@click.option("--seed", type=Count(0, _limits.METRIC_SEED), default=0, help="Of those pictures.")
@click.option("--gpus", type=Count(limit=_limits.PROCESSES), default=1, help="Processes to share the work.")
@flags.computing
@click.option("--verbose", type=bool, metavar="BOOL", default=True, help="Show progress.")
@flags.detector_flag
@flags.model_flags
def metrics(network: str | None, names: str, gpus: int, **options: Any) -> None:
    """Score a trained network, or a set of generated pictures. Each result is a line of JSON.

    \b
    Published:  fid50k_full kid50k_full pr50k3_full fid50k kid50k pr50k3 is50k
                ppl2_wend ppl_zfull ppl_wfull ppl_zend ppl_wend eqt50k_int eqt50k_frac eqr50k
    Small sets: kd_dinov2 fd_dinov2 kd_resnet18 fd_resnet18 memorisation

    \b
    python calc_metrics.py --network=network-best.pkl --data=photos/ --metrics=kd_resnet18,memorisation
    python calc_metrics.py --generated=samples/ --data=photos/ --held-out=unseen/ --metrics=memorisation
    """
    from metrics.scoring import score
    from training.cluster.processes import run_on_devices

    run_on_devices(functools.partial(score, network, parse_names(names), **options), options["device"], gpus)
