"""Training images.

A source (`sources`) lists pictures and hands out their bytes. A `survey` of their headers suggests a `recipe`, by which
`decoding` turns each into pixels. `preparation` does that once for each of them, into the `cache`.
`image_folder.ImageFolderDataset` ties these together; it and `dataset` alone need PyTorch.
"""

from pathlib import Path

DEMO = Path(__file__).with_name("emoji-faces-64.zip")
"""110 Twemoji faces (CC BY 4.0), which `--data=demo` stands for."""
