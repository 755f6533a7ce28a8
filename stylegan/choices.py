"""The values that options may take. This module imports nothing, so commands can list them without loading PyTorch."""

ARCHITECTURES = ("orig", "skip", "resnet")
NOISE_MODES = ("const", "random", "none")
PRECISIONS = ("auto", "fp32", "tf32", "fp16", "bf16")
TRANSFORMS = ("center-crop", "center-crop-wide", "pad", "stretch")

_TRANSFORMS = {
    "blit": ("xflip", "rotate90", "xint"),
    "geom": ("scale", "rotate", "aniso", "xfrac"),
    "color": ("brightness", "contrast", "lumaflip", "hue", "saturation"),
    "filter": ("imgfilter",),
    "noise": ("noise",),
    "cutout": ("cutout",),
}
PIPELINES = _TRANSFORMS | {"bgcfnc"[:count]: sum(list(_TRANSFORMS.values())[:count], ()) for count in range(2, 7)}
"""The transforms that each `--augpipe` turns on: one group, or the first few groups by their initials."""
