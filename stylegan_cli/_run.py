"""`stylegan run`."""

import os
import signal
import subprocess
import sys

import click

from dnnlib._paths import usual_path
from stylegan_cli._forks import PARTS, environment
from stylegan_cli.common import HELP


@click.command(context_settings=HELP | {"allow_interspersed_args": False})
@click.option(
    "--keep",
    type=click.Choice(PARTS),
    metavar="PART",
    multiple=True,
    help=f"Keep the fork's own version of this part. One of {', '.join(PARTS)}.",
)
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module, as in python -m.")
@click.argument("script", type=usual_path, metavar="SCRIPT")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(keep: tuple[str, ...], is_module: bool, script: str, arguments: tuple[str, ...]) -> None:
    """Run a script of a StyleGAN fork on a current PyTorch, without editing it.

    Our operators, gradient fixes and sampler take the place of the fork's, also in the processes that it starts. All
    that follows SCRIPT goes to the script.

    \b
    stylegan run train.py --outdir=runs --data=faces.zip --gpus=2
    stylegan run --keep=bias_act generate.py --network=model.pkl
    """
    if not is_module and not os.path.isfile(script):  # noqa: PTH113
        raise click.UsageError(
            f"There is no file {script}. Write stylegan run in place of python, as in: stylegan run train.py --gpus=1"
        )
    command = [sys.executable, "-m" if is_module else "--", script, *arguments]
    if os.name != "nt":  # The script takes this process over, and with it the signals and the exit status.
        os.execve(sys.executable, command, environment(keep))
    with subprocess.Popen(command, env=environment(keep)) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The console sends Ctrl-C to the script too.
    sys.exit(process.returncode)
