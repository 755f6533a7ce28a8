"""Reads training images from folders, archives, arrays, videos and other sources.

Most programs need only `image_folder.ImageFolderDataset`, which runs these steps. First, a source (`sources`) lists the
images and reads their bytes. A `survey` of their headers then suggests a `recipe`: the size, channels and crop to
use. Finally `preparation` decodes each image once by that recipe (`decoding`), and keeps the pixels in the `cache`.
"""

from pathlib import Path

DEMO = Path(__file__).with_name("emoji-faces-64.zip")
"""110 Twemoji faces (CC BY 4.0), which `--data=demo` stands for."""
