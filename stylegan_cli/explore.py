"""`stylegan explore`."""

from pathlib import Path
from typing import Any

import click

from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, parse_path


@click.command(cls=Command, context_settings=HELP | {"show_default": True})
@click.argument("sources", nargs=-1)
@click.option("--browse-dir", metavar="DIR", help="Another folder of models or runs to offer.")
@click.option(
    "--capture-dir",
    type=parse_path,
    metavar="DIR",
    default="_screenshots",
    help="The folder in which the Save button puts images.",
)
@click.option("--host", default="127.0.0.1", help="The address to listen on. Anyone who reaches it can use the page.")
@click.option(
    "--port", type=click.IntRange(1, 65535), help="The port to listen on.  [default: the first free one from 7860]"
)
@flags.computing
@flags.detector_flag
@flags.model_flags
def explore(sources: tuple[str, ...], browse_dir: str | None, capture_dir: Path, **options: Any) -> None:
    """Explore models in a browser.

    SOURCES are model files, URLs, published names, and folders of models or runs.

    \b
    stylegan explore training-runs
    """
    if not sources and not browse_dir:
        raise click.UsageError("Name a model file or a folder, such as training-runs.")
    from stylegan_cli.explorer import serve

    with serve([*sources, *filter(None, [browse_dir])], capture_dir=capture_dir, **options) as page:
        click.echo(f"The explorer is at {page.local_url}. Ctrl-C stops it.")
        page.block_thread()
