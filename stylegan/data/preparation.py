"""Decodes every image once, to find damaged and duplicate ones and to cache the pixels that needed converting."""

from stylegan.data._findings import Findings, decode_all
from stylegan.data._pixel_file import PixelFile
from stylegan.data._workshop import Workshop

__all__ = ["Findings", "PixelFile", "Workshop", "decode_all"]
