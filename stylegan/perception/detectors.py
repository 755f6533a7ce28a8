"""The detectors, which turn images into features. All take NCHW RGB images of any size, with values from 0 to 255.

Inception and VGG-16 accept the same keyword arguments as the reference's detector files.
"""

import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dnnlib.errors import UserError
from stylegan.perception import weights
from stylegan.perception.weights import Unavailable, read_tensors
from torch_utils.misc import constant

_LPIPS_TAPS = (3, 8, 15, 22, 29)  # The last ReLU of each of VGG's five stages.
_MIN_SIDE, _PIXEL_WEIGHT = 64, 1.0  # For ResNet-18 as a perceptual loss.


def _standardised(images: Tensor) -> Tensor:
    """Standardise images with ImageNet's mean and standard deviation."""
    mean, deviation = constant([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], device=images.device)[:, :, None, None]
    return (images / 255 - mean) / deviation


def _resized(images: Tensor, side: int) -> Tensor:
    # Most releases of PyTorch cannot resize with antialiasing on MPS.
    source = images.cpu() if images.is_mps else images
    return F.interpolate(source.float(), (side, side), mode="bicubic", antialias=True).clamp(0, 255).to(images.device)


def _unit_features(x: Tensor, gain: Tensor | float) -> Tensor:
    """Normalise the features at each position, and flatten them so that a squared distance averages over positions."""
    unit = x / (torch.linalg.vector_norm(x, dim=1, keepdim=True) + 1e-10)
    return (unit * gain).flatten(1) / (x.shape[2] * x.shape[3]) ** 0.5


def _with_weights(
    build: Callable[[], nn.Module], path: Path, convert: Callable[[dict[str, Tensor]], dict[str, Tensor]] = dict
) -> Any:
    with torch.device("meta"):
        network = build()
    network.load_state_dict(convert(read_tensors(path)), assign=True)
    return network


def _as_in_torchvision(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert timm's VGG-16 weights, which store the dense layers as convolutions under other names."""
    for timm_name, torchvision_name in {
        "pre_logits.fc1": "classifier.0",
        "pre_logits.fc2": "classifier.3",
        "head.fc": "classifier.6",
    }.items():
        if f"{timm_name}.weight" in tensors:
            tensors[f"{torchvision_name}.weight"] = tensors.pop(f"{timm_name}.weight").flatten(1)
            tensors[f"{torchvision_name}.bias"] = tensors.pop(f"{timm_name}.bias")
    return tensors


class Inception(nn.Module):
    """TensorFlow's Inception-v3 of 2015-12-05, with which published FID is computed, in torch-fidelity's port."""

    def __init__(self, path: Path) -> None:
        from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

        super().__init__()
        torch.save(read_tensors(path), checked := io.BytesIO())  # torch-fidelity would unpickle the file itself.
        checked.seek(0)
        self.network = FeatureExtractorInceptionV3("inception", ["2048", "logits_unbiased", "logits"], checked)

    def forward(self, images: Tensor, return_features: bool = False, no_output_bias: bool = False) -> Tensor:
        features, unbiased, logits = self.network(
            images if images.dtype == torch.uint8 else images.round().clamp(0, 255).byte()
        )
        return features if return_features else (unbiased if no_output_bias else logits).softmax(1)


class Vgg16(nn.Module):
    """torchvision's VGG-16. We compute LPIPS ourselves, because torch-fidelity's always downloads unchecked weights."""

    def __init__(self, path: Path) -> None:
        from torchvision.models import vgg16

        super().__init__()
        self.network = _with_weights(vgg16, path, _as_in_torchvision)

    def forward(
        self, images: Tensor, return_features: bool = False, resize_images: bool = True, return_lpips: bool = False
    ) -> Tensor:
        """Return class probabilities, features, or vectors whose squared distance is LPIPS (Zhang et al. 2018)."""
        from torch_fidelity.interpolate_compat_tensorflow import interpolate_bilinear_2d_like_tensorflow1x as resize

        x = _standardised(resize(images.float(), size=(224, 224), align_corners=False) if resize_images else images)
        if not return_lpips:
            x = self.network.avgpool(self.network.features(x)).flatten(1)
            return self.network.classifier[:5](x) if return_features else self.network.classifier(x).softmax(1)
        parts, gains = [], iter(load("lpips", images.device).buffers())
        for index, layer in enumerate(self.network.features[: _LPIPS_TAPS[-1] + 1]):
            x = layer(x)
            if index in _LPIPS_TAPS:
                parts.append(_unit_features(x, next(gains)))
        return torch.cat(parts, 1)

    def perceptual(self, images: Tensor) -> Tensor:
        return self(images, resize_images=False, return_lpips=True)


class LpipsGains(nn.Module):
    """The square roots of LPIPS's weights for each channel."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        tensors = read_tensors(path)
        for stage in range(len(_LPIPS_TAPS)):
            self.register_buffer(f"stage{stage}", tensors[f"lin{stage}.model.1.weight"].sqrt())


class ResNet18(nn.Module):
    """ResNet-18 at 64 px, where a CPU processes hundreds of images a second. It cannot see finer detail."""

    def __init__(self, path: Path) -> None:
        from torchvision.models import resnet18

        super().__init__()
        self.network = _with_weights(resnet18, path)
        self.network.fc = nn.Identity()

    def forward(self, images: Tensor, return_features: bool = True) -> Tensor:
        return self.network(_standardised(_resized(images, 64)).contiguous(memory_format=torch.channels_last))

    def textures(self, images: Tensor) -> Tensor:
        """Average the second stage over each quadrant. This tells similar images apart better than the last stage."""
        net, x = self.network, _standardised(_resized(images, 64)).contiguous(memory_format=torch.channels_last)
        stages = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1, net.layer2)
        return F.avg_pool2d(stages(x), 4).flatten(1)

    def perceptual(self, images: Tensor) -> Tensor:
        """Return LPIPS-like vectors with equal weights. They include the pixels, since the first layer has a stride."""
        net, shorter = self.network, min(images.shape[2:])
        size = [length * max(shorter, _MIN_SIDE) // shorter for length in images.shape[2:]]
        x = _standardised(F.interpolate(images, size, mode="bilinear"))
        parts = [x.flatten(1) * (_PIXEL_WEIGHT / x[0].numel()) ** 0.5]
        for stage in (nn.Sequential(net.conv1, net.bn1, net.relu), nn.Sequential(net.maxpool, net.layer1), net.layer2):
            parts.append(_unit_features(x := stage(x), 1))
        return torch.cat(parts, 1)


class Dinov2(nn.Module):
    """DINOv2's class token, computed at 224 px."""

    def __init__(self, path: Path) -> None:
        try:
            from transformers import Dinov2Model
        except ImportError as error:
            raise Unavailable("The dinov2 detector needs another package. Run: pip install transformers") from error

        super().__init__()
        if path.name != weights.HUB_FILE:
            raise Unavailable(
                f"Name the dinov2 weights {weights.HUB_FILE}, put config.json beside them, and give the folder."
            )
        self.network, report = Dinov2Model.from_pretrained(path.parent, use_safetensors=True, output_loading_info=True)
        if report["missing_keys"]:
            raise ValueError(f"it has no {min(report['missing_keys'])}")

    def forward(self, images: Tensor, return_features: bool = True) -> Tensor:
        return self.network(pixel_values=_standardised(_resized(images, 224))).pooler_output


_CLASSES: dict[str, Callable[[Path], nn.Module]] = {
    "inception": Inception,
    "vgg16": Vgg16,
    "lpips": LpipsGains,
    "resnet18": ResNet18,
    "dinov2": Dinov2,
}


def load(name: str, device: torch.device) -> Any:
    """Load a frozen detector, whose attribute `identity` names its weights. Raise `Unavailable` if that fails."""
    return _load(name, weights.location(name), device)


@functools.cache
def _load(name: str, _location: str, device: torch.device) -> Any:
    """Load the detector once. `_location` is only part of the cache key, so that other weights are loaded anew."""
    path, identity = weights.fetch(name)
    try:
        with torch.random.fork_rng(devices=[]):
            detector: Any = _CLASSES[name](path)
    except UserError:
        raise
    except Exception as error:  # A parser fed arbitrary bytes can fail in any way.
        raise Unavailable(
            f"{path} does not hold the {name} detector ({type(error).__name__}: {str(error)[:200]}). "
            f"The right weights are those of {weights.PUBLISHED[name].location}."
        ) from error
    detector.identity = identity
    return detector.requires_grad_(False).eval().to(device)
