"""The name that the stylegan3 edition gives to `generate.py`, with the helpers that scripts import from it."""

from stylegan.tools.sampling import make_transform
from stylegan_cli.common import parse_range, parse_vec2
from stylegan_cli.generate import generate

__all__ = ["make_transform", "parse_range", "parse_vec2"]

if __name__ == "__main__":
    generate()
