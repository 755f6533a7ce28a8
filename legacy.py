"""Loads network pickles under the names that NVIDIA's code uses. Run as a script, it is `stylegan convert`."""

from typing import IO, Any

from stylegan.formats.snapshot import read_snapshot
from stylegan.formats.tensorflow import convert_discriminator as convert_tf_discriminator
from stylegan.formats.tensorflow import convert_generator as convert_tf_generator

__all__ = ["convert_tf_discriminator", "convert_tf_generator", "load_network_pkl"]


def load_network_pkl(f: IO[bytes], force_fp16: bool = False) -> dict[str, Any]:
    """Read an open model file into a dict of `G`, `D`, `G_ema`, `augment_pipe` and `training_set_kwargs`.

    No code in the file is run unless `STYLEGAN_TRUST_CODE=1` is set. `force_fp16` lets networks that were trained in
    float32 use half precision at their four highest resolutions.
    """
    return read_snapshot(f, force_fp16=force_fp16, needs_discriminator=False)


if __name__ == "__main__":
    from stylegan_cli.convert import convert

    convert()
