"""Lists what a release offered and the project in the current folder no longer does.

It compares public functions, classes, methods and their parameters, and every command's flags. It cannot see behaviour.
The native kernels' plumbing and the inside of the command-line package are not offered, and are left out.

    python .ci/released.py tests/released/interface-1.json    checks against a release
    python .ci/released.py > tests/released/interface-2.json  records the present interface, for a new release
"""

import importlib
import inspect
import json
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

PACKAGES = ("dnnlib", "torch_utils", "stylegan", "metrics", "training")
INTERNAL = ("torch_utils.kernels",)
COMMAND = "stylegan_cli.main:main"
EXTRA = ("legacy:load_network_pkl", "stylegan_cli.explorer:serve", COMMAND)

Parameters = list[tuple[str, str, bool]]
"""Each one's name, its kind, and whether it is required."""


def parameters(thing: Any) -> Parameters | None:
    try:
        return [(p.name, p.kind.name, p.default is p.empty) for p in inspect.signature(thing).parameters.values()]
    except (TypeError, ValueError):
        return None


def flags(path: str, command: Any) -> Iterator[str]:
    for option in command.params:
        yield from (f"{path} {flag}" for flag in option.opts if isinstance(option, click.Option))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from flags(f"{path} {name}", subcommand)


def public_names(module_name: str) -> Iterator[str]:
    module = importlib.import_module(module_name)
    own = [name for name, v in vars(module).items() if callable(v) and getattr(v, "__module__", None) == module_name]
    for name in {*own, *getattr(module, "__all__", ())}:
        if not name.startswith("_"):
            yield f"{module_name}:{name}"
            members = vars(thing) if inspect.isclass(thing := getattr(module, name)) else {}
            for member, value in members.items():
                if not member.startswith("_") and (inspect.isfunction(value) or isinstance(value, property)):
                    yield f"{module_name}:{name}.{member}"


def interface() -> dict[str, Any]:
    files = (file for package in PACKAGES for file in Path(package).rglob("*.py"))
    modules = (".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files)
    public = (module for module in modules if not module.startswith(INTERNAL) and "._" not in module)
    names = sorted({*EXTRA, *(name for module in public for name in public_names(module))})
    return {
        "names": {name: parameters(pkgutil.resolve_name(name)) for name in names},
        "flags": sorted(flags("stylegan", pkgutil.resolve_name(COMMAND))),
    }


def accepts(new: Parameters, old: Parameters) -> bool:
    """Whether every call that fitted the old parameters fits the new."""
    kinds = {kind for _, kind, _ in new}
    new_places, old_places = ([name for name, kind, _ in side if kind.startswith("POSITIONAL")] for side in (new, old))
    new_names, old_names = (
        {name: is_required for name, kind, is_required in side if not kind.startswith("VAR")} for side in (new, old)
    )
    return (
        (new_places[: len(old_places)] == old_places or "VAR_POSITIONAL" in kinds)
        and (old_names.keys() <= new_names.keys() or "VAR_KEYWORD" in kinds)
        and all(old_names.get(name) for name, is_required in new_names.items() if is_required)
    )


def breaks(released: dict[str, Any]) -> Iterator[str]:
    for name, old in released["names"].items():
        try:
            new = parameters(pkgutil.resolve_name(name))
        except (ImportError, AttributeError):
            yield f"gone: {name}"
        else:
            if old is not None and new is not None and not accepts(new, old):
                yield f"other parameters: {name}"
    present = set(flags("stylegan", pkgutil.resolve_name(COMMAND)))
    yield from (f"gone: {flag}" for flag in released["flags"] if flag not in present)


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    if len(sys.argv) == 1:
        print(json.dumps(interface()))
        sys.exit()
    release = json.loads(Path(sys.argv[1]).read_bytes())
    found = list(breaks(release))
    print(*found, f"{len(found)} broken of {len(release['names'])} names and {len(release['flags'])} flags", sep="\n")
    sys.exit(bool(found))
