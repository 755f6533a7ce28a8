"""Released modules that have moved. Importing one under its old name gives the module in its new place."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "stylegan.animation": "stylegan.tools.animation",
    "stylegan.directions": "stylegan.tools.directions",
    "stylegan.formats.runs": "stylegan.runs",
    "stylegan.inspection": "stylegan.tools.inspection",
    "stylegan.mixing": "stylegan.tools.mixing",
    "stylegan.projection": "stylegan.tools.projection",
    "stylegan.projection.search": "stylegan.tools.projection.search",
    "stylegan.projection.target": "stylegan.tools.projection.target",
    "stylegan.projection.tuning": "stylegan.tools.projection.tuning",
    "stylegan.sampling": "stylegan.tools.sampling",
    "stylegan.spectra": "stylegan.tools.spectra",
    "stylegan.spectrum_plots": "stylegan.tools.spectrum_plots",
    "training.board": "training.reports.board",
    "training.checkpoint": "training.runs.checkpoint",
    "training.checkpoint_file": "stylegan.formats.checkpoint_file",
    "training.curves": "training.reports.curves",
    "training.device": "training.hardware.device",
    "training.evaluation": "training.reports.evaluation",
    "training.forecast": "training.reports.forecast",
    "training.graphs": "training.hardware.graphs",
    "training.grids": "training.reports.grids",
    "training.health": "training.reports.health",
    "training.interrupts": "training.runs.interrupts",
    "training.options": "training.config.options",
    "training.processes": "training.cluster.processes",
    "training.reporting": "training.runs.directory",
    "training.run_files": "training.runs.files",
    "training.ticks": "training.reports.ticks",
    "training.torchrun": "training.cluster.torchrun",
    "training.transfer": "training.runs.transfer",
    "training.trial": "training.hardware.trial",
}


def moved_module(package: str, name: str) -> ModuleType:
    """Import a moved module by its old name. Packages call this from `__getattr__`, so that `package.name` works."""
    if f"{package}.{name}" not in MOVED:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return importlib.import_module(f"{package}.{name}")


class _Redirection:
    """An import finder and loader that serves each old name with the module in its new place."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # A user's own `training` package may have modules of these names. Only ours has imported `moved_module`.
        is_ours = name in MOVED and "moved_module" in vars(sys.modules[name.partition(".")[0]])
        return ModuleSpec(name, self) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


sys.meta_path.insert(0, _Redirection())
