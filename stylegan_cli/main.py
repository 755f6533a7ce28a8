"""The `stylegan` command, which gathers all the others."""

import click

from stylegan_cli._blend import blend
from stylegan_cli._compare import compare
from stylegan_cli._help import TopicGroup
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

_TOPICS: dict[str, list[click.Command]] = {
    "Training": [train, dataset, metrics, compare],
    "Using a model": [generate, video, mix, project, blend, explore],
    "Inspecting and sharing": [info, spectra, export, convert],
    "Troubleshooting and other people's code": [doctor, run],
}
COMMANDS = [command for commands in _TOPICS.values() for command in commands]


@click.group(
    cls=TopicGroup,
    commands=COMMANDS,
    topics={heading: [command.name for command in commands] for heading, commands in _TOPICS.items()},
    context_settings=HELP,
)
@click.version_option(package_name="stylegan-evergreen")
def main() -> None:
    """Train and sample StyleGAN2 and StyleGAN3. Add --help to any command to see its options.

    \b
    stylegan train --cfg=demo
    stylegan generate --network=training-runs --seeds=0-15 --grid --outdir=out
    """
