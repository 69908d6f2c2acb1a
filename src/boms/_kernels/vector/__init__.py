"""Kernels that are compiled once per instruction set, and the choice between them."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # their stubs describe every build
    from boms._kernels.vector import density, likeness, neighbours, planes, products, shift, sources

__all__ = ["density", "instruction_sets", "likeness", "neighbours", "planes", "products", "shift", "sources"]

# The CPU features that each build needs, as NumPy names them.
_NEEDS: dict[str, set[str]] = {"avx512": {"X86_V4"}, "avx2": {"X86_V3"}, "baseline": set()}


@cache
def instruction_sets() -> list[str]:
    """Those that were built and that this CPU runs, fastest first."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    features = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return [name for name, needed in _NEEDS.items() if needed <= features and find_spec(f"{__name__}.{name}.shift")]


def __getattr__(module: str) -> Any:
    """A kernel module, built for the best instruction set or for the one named in `BOMS_SIMD`."""
    if module not in __all__:
        raise AttributeError(module)
    available = instruction_sets()
    if not available:
        raise ImportError("The compiled kernels of boms are missing. Install the package with pip.")
    name = os.environ.get("BOMS_SIMD") or available[0]
    if name not in available:
        raise ValueError(f"BOMS_SIMD is {name!r}, but this machine runs {available}.")
    return import_module(f"{__name__}.{name}.{module}")
