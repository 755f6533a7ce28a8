"""The values that options may take. Commands can list them without loading PyTorch."""

from dnnlib.errors import UserError

ARCHITECTURES = ("orig", "skip", "resnet")
CHANNEL_ORDERS = ("auto", "rgb", "bgr")
CHANNEL_ORDER_VARIABLE = "STYLEGAN_CHANNEL_ORDER"
CRITICS = ("none", "resnet18", "dinov2")
DETECTORS = ("inception", "vgg16", "lpips", "resnet18", "dinov2")
DIFFAUGMENT_STEPS = ("color", "translation", "cutout")
DIRECTION_METHODS = ("pca", "sefa")
FILM_PATHS = ("spline", "circle")
IMAGE_FORMATS = ("png", "png16", "npy", "jpg", "webp")
NOISE_MODES = ("const", "random", "none")
PERCEPTUAL_LOSSES = ("lpips", "resnet18")
PRECISIONS = ("auto", "fp32", "tf32", "fp16", "bf16")
SPACES = ("w", "w+")
TRACKERS = ("wandb", "mlflow")
TRANSFORMS = ("center-crop", "center-crop-wide", "pad", "stretch")

_AUGMENTATION_GROUPS = {
    "blit": ("xflip", "rotate90", "xint"),
    "geom": ("scale", "rotate", "aniso", "xfrac"),
    "color": ("brightness", "contrast", "lumaflip", "hue", "saturation"),
    "filter": ("imgfilter",),
    "noise": ("noise",),
    "cutout": ("cutout",),
}
PIPELINES = _AUGMENTATION_GROUPS | {
    "bgcfnc"[:count]: sum(list(_AUGMENTATION_GROUPS.values())[:count], ()) for count in range(2, 7)
}
"""The augmentations that each `--augpipe` turns on: one group, or the first few groups, named by their initials."""


def detector_variable(name: str) -> str:
    """The environment variable that says where a detector's weights are."""
    return f"STYLEGAN_DETECTOR_{name.upper()}"


def parse_names(text: str) -> list[str]:
    """Parse a comma-separated list of names. `none` is the empty list."""
    return [] if text.strip().lower() == "none" else [name.strip() for name in text.split(",") if name.strip()]


def parse_policy(policy: str) -> list[str]:
    """Parse a comma-separated list of DiffAugment's steps."""
    steps = parse_names(policy)
    if unknown := [step for step in steps if step not in DIFFAUGMENT_STEPS]:
        raise UserError(f"DiffAugment has no step {unknown[0]!r}. List some of {','.join(DIFFAUGMENT_STEPS)}.")
    return steps
