"""`stylegan convert`, which has the flags of the reference's `legacy.py`, and `stylegan export`."""

import os
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from stylegan_cli import flags
from stylegan_cli.common import HELP, Command, parse_path


@click.command(cls=Command, context_settings=HELP)
@click.option("--source", metavar="FILE", required=True, help=flags.MODEL_HELP)
@click.option("--dest", type=parse_path, metavar="FILE", required=True, help="The file to write, usually a .pkl.")
@click.option(
    "--force-fp16",
    type=bool,
    metavar="BOOL",
    default=False,
    help="Let the layers of the highest resolutions run in half precision.",
)
@flags.model_flags
def convert(source: str, dest: Path, force_fp16: bool) -> None:
    """Save any model file as a snapshot, without the code that was embedded in it.

    \b
    stylegan convert --source=tensorflow-model.pkl --dest=model.pkl
    """
    from stylegan.formats.snapshot import SUFFIXES, export_snapshot, read_snapshot, write_snapshot

    write = export_snapshot if dest.suffix.lower() in SUFFIXES else write_snapshot
    write(dest, read_snapshot(source, force_fp16))
    click.echo(f"Wrote {dest}")


@click.command(cls=Command, context_settings=HELP)
@flags.network
@click.option(
    "--dest",
    metavar="FILE|FOLDER/",
    help="The file to write: .pkl, .safetensors, .onnx, or .pt for rosinality's code. A path that ends in / "
    "gives a folder with the weights, a model card and a web page.",
)
@click.option(
    "--generator-only",
    is_flag=True,
    help="Leave out the discriminator and everything else that sampling does not need.",
)
@flags.truncation
@click.option(
    "--onnx-inputs", metavar="NAMES", help="The inputs of an .onnx file: z or w, optionally followed by ,truncation."
)
@click.option("--push", metavar="OWNER/NAME", help="Upload the folder to the Hugging Face Hub.")
@click.option("--private", is_flag=True, help="Make that repository private.")
@click.option(
    "--licence",
    "--license",
    "licence",
    metavar="NAME",
    help="The licence to state on the model card, such as cc-by-4.0.",
)
@click.option("--page/--no-page", default=True, help="Whether the folder gets a web page, which needs the onnx extra.")
@click.option(
    "--web-runtime", metavar="DIR|URL", help="Where the web page loads ONNX Runtime Web from, instead of a public CDN."
)
@flags.model_flags
def export(
    network: str, dest: str | None, generator_only: bool, truncation_psi: float, onnx_inputs: str | None, **sharing: Any
) -> None:
    """Save a model for other people and programs, without any paths of this machine in it.

    \b
    stylegan export --network=training-runs --dest=model.safetensors --generator-only
    stylegan export --network=training-runs --dest=my-model/ --push=me/my-model
    """
    if not dest and sharing["push"] is None:
        raise click.UsageError("Give --dest a file or a FOLDER/, or give --push a Hugging Face repository.")
    if not dest or dest.endswith(("/", os.sep)) or parse_path(dest).is_dir():
        if onnx_inputs is not None:
            raise click.UsageError("--onnx-inputs is for a --dest that ends in .onnx. A folder's graphs are fixed.")
        from training._publishing import share

        share(network, dest or None, generator_only=generator_only, truncation_psi=truncation_psi, **sharing)
        return

    from stylegan._sharing.files import export_file
    from stylegan.formats.snapshot import SUFFIXES, read_snapshot

    context, path = click.get_current_context(), parse_path(dest)
    if path.suffix.lower() not in SUFFIXES:
        raise click.UsageError(
            f"The suffix of {dest} names no format. Use one of {', '.join(SUFFIXES)}, or write {dest}/ for a folder."
        )
    for option in context.command.params:
        if option.name in sharing and context.get_parameter_source(option.name) != ParameterSource.DEFAULT:
            given = (option.secondary_opts or option.opts)[0]
            raise click.UsageError(f"{given} is for a folder, and {dest} is a file. Give --dest=FOLDER/.")
    needs_discriminator = not generator_only and path.suffix.lower() != ".onnx"
    contents = read_snapshot(network, needs_discriminator=needs_discriminator)
    export_file(path, contents, generator_only=generator_only, truncation_psi=truncation_psi, onnx_inputs=onnx_inputs)
    click.echo(f"Wrote {path}")
