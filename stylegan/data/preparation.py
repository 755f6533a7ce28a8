"""Decoding every picture once, to find the bad and the repeated ones and to keep the pixels that took work."""

from stylegan.data._findings import Findings, decode_all
from stylegan.data._pixel_file import PixelFile
from stylegan.data._workshop import Workshop

__all__ = ["Findings", "PixelFile", "Workshop", "decode_all"]
