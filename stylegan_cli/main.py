"""All commands under one name."""

import click

from stylegan_cli._blend import blend
from stylegan_cli._compare import compare
from stylegan_cli._run import run
from stylegan_cli.common import HELP
from stylegan_cli.convert import convert, export
from stylegan_cli.dataset import dataset
from stylegan_cli.doctor import doctor
from stylegan_cli.explore import explore
from stylegan_cli.generate import generate
from stylegan_cli.info import info
from stylegan_cli.metrics import metrics
from stylegan_cli.mix import mix
from stylegan_cli.project import project
from stylegan_cli.spectra import spectra
from stylegan_cli.train import train
from stylegan_cli.video import video

COMMANDS = [
    train,
    generate,
    video,
    mix,
    project,
    blend,
    compare,
    dataset,
    metrics,
    convert,
    export,
    spectra,
    explore,
    info,
    doctor,
    run,
]


@click.group(commands=COMMANDS, context_settings=HELP)
@click.version_option(package_name="stylegan-evergreen")
def main() -> None:
    """Train and sample StyleGAN2 and StyleGAN3."""
