"""A kernel with its compile-time constants filled in."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

FOLDER = Path(__file__).parent

_STORAGE = {torch.float32: "float", torch.float64: "double", torch.float16: "Half", torch.bfloat16: "BFloat16"}


@dataclass(frozen=True, eq=False)
class Variant:
    """`name` is that of the kernel and of its `.cu` file, whose opening comment lists the constants that it needs.

    `of` makes each variant once, so they compare by identity, which is quick.
    """

    name: str
    real: torch.dtype
    threads: int
    definitions: str

    @classmethod
    @functools.cache
    def of(cls, name: str, real: torch.dtype, threads: int, **constants: Any) -> "Variant":
        """A dtype becomes a type, a number a constant (`tile_rows` is `kTileRows`), and text a macro."""
        lines = []
        for key, value in {"Real": real, "threads": threads, **constants}.items():
            if isinstance(value, torch.dtype):
                lines.append(f"using {key} = {'struct ' * (value.itemsize < 4)}{_STORAGE[value]};")
            elif isinstance(value, str):
                lines.append(f"#define {key.upper()} {value}")
            else:
                lines.append(f"constexpr int k{key.title().replace('_', '')} = {int(value)};")
        return cls(name, real, threads, "\n".join(lines))

    def source(self) -> str:
        files = ("common.cuh", f"{self.name}.cu")
        return "\n".join([self.definitions, *(f'#line 1 "{name}"\n{read(name)}' for name in files)])

    @functools.cached_property
    def parameters(self) -> dict[str, str]:
        """Each parameter's `struct` code, in order. They are read from the source, so the two cannot disagree."""
        scalars = {"int": "i", "Index": "q", "Real": "d" if self.real == torch.float64 else "f"}
        (signature,) = re.findall(rf"\n\s*{self.name}\((.*?)\) {{", read(f"{self.name}.cu"), re.DOTALL)
        declarations = re.sub(r"<.*?>", "", signature).split(",")
        return {text.split()[-1]: "P" if "*" in text else scalars[text.split()[0]] for text in declarations}


def read(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")
