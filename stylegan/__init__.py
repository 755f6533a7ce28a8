"""StyleGAN2 and StyleGAN3 as a library.

```python
run = stylegan.train("photos/", cfg="quick")
G = stylegan.load(run.latest, device="auto")
stylegan.save_image(stylegan.tile(stylegan.generate(G, seeds=range(16))), "samples.png")
```
"""

import importlib
import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stylegan._moved import moved_module

if TYPE_CHECKING:
    from metrics._front_door import evaluate
    from stylegan import events
    from stylegan._protocol import Generator
    from stylegan._shapes import ImageShape
    from stylegan.formats.video_file import write_video
    from stylegan.images import save_image, tile
    from stylegan.loading import export, load
    from stylegan.networks.precision import use_precision
    from stylegan.runs import Run
    from stylegan.tools._blending import blend
    from stylegan.tools._keyframe_file import read_keyframes
    from stylegan.tools._keyframes import Keyframe, animate
    from stylegan.tools._synthetic_set import generate_set
    from stylegan.tools.animation import interpolate, time_lapse
    from stylegan.tools.directions import Edit, edit_offset, find_directions
    from stylegan.tools.mixing import mix_styles, mixing_grid
    from stylegan.tools.projection import project, project_many, read_target, tune
    from stylegan.tools.sampling import generate, map_seeds, synthesize
    from stylegan.tools.spectra import average_spectrum
    from training._front_door import train
    from training._publishing import share
    from training.reports._comparison import compare

__version__ = "0.1.0"

__all__ = [
    "Edit",
    "Generator",
    "ImageShape",
    "Keyframe",
    "Run",
    "animate",
    "average_spectrum",
    "blend",
    "compare",
    "edit_offset",
    "evaluate",
    "events",
    "export",
    "find_directions",
    "generate",
    "generate_set",
    "interpolate",
    "load",
    "map_seeds",
    "mix_styles",
    "mixing_grid",
    "project",
    "project_many",
    "read_keyframes",
    "read_target",
    "save_image",
    "share",
    "synthesize",
    "tile",
    "time_lapse",
    "train",
    "tune",
    "use_precision",
    "write_video",
]

_EXPORTS = {
    "metrics._front_door": ["evaluate"],
    "stylegan._protocol": ["Generator"],
    "stylegan._shapes": ["ImageShape"],
    "stylegan.formats.video_file": ["write_video"],
    "stylegan.images": ["save_image", "tile"],
    "stylegan.loading": ["export", "load"],
    "stylegan.networks.precision": ["use_precision"],
    "stylegan.runs": ["Run"],
    "stylegan.tools._blending": ["blend"],
    "stylegan.tools._keyframe_file": ["read_keyframes"],
    "stylegan.tools._keyframes": ["Keyframe", "animate"],
    "stylegan.tools._synthetic_set": ["generate_set"],
    "stylegan.tools.animation": ["interpolate", "time_lapse"],
    "stylegan.tools.directions": ["Edit", "edit_offset", "find_directions"],
    "stylegan.tools.mixing": ["mix_styles", "mixing_grid"],
    "stylegan.tools.projection": ["project", "project_many", "read_target", "tune"],
    "stylegan.tools.sampling": ["generate", "map_seeds", "synthesize"],
    "stylegan.tools.spectra": ["average_spectrum"],
    "training._front_door": ["train"],
    "training._publishing": ["share"],
    "training.reports._comparison": ["compare"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
# Users often have their own modules named `metrics` or `training`. That is an error only once they use a function that
# needs our package of that name.
_NEEDED_PACKAGES = {name: ["metrics", "training"] for name in ("train", "share", "compare")} | {"evaluate": ["metrics"]}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, because importing PyTorch takes seconds."""
    if name == "events":
        return importlib.import_module("stylegan.events")
    if name not in _MODULE_OF:
        return moved_module(__name__, name)
    _check_not_shadowed(_NEEDED_PACKAGES.get(name, ()))
    return getattr(importlib.import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _check_not_shadowed(packages: Iterable[str]) -> None:
    """Raise `ImportError` if a module of the user's shadows one of these packages of ours."""
    for package in packages:
        spec = importlib.util.find_spec(package)
        if spec and spec.origin and Path(spec.origin).resolve().parent != Path(__file__).resolve().parents[1] / package:
            raise ImportError(
                f"{spec.origin} hides the {package} package of Evergreen StyleGAN. "
                "Rename it, work in another folder, or take its folder off PYTHONPATH."
            )


_check_not_shadowed(["dnnlib", "torch_utils"])
