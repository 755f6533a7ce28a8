"""Loading network pickles, under the reference's name. As a script it is `stylegan convert`."""

from typing import IO, Any

from stylegan.formats.snapshot import read_snapshot


def load_network_pkl(f: IO[bytes], force_fp16: bool = False) -> dict[str, Any]:
    """The dict of `G`, `D`, `G_ema`, `augment_pipe` and `training_set_kwargs` in a pickle. No code in it is run."""
    return read_snapshot(f, force_fp16=force_fp16)


if __name__ == "__main__":
    from stylegan_cli.convert import convert

    convert()
