"""How likely each cell radius is, given the curves: small networks that slide along the logarithm of distance.

Sliding makes the answer the same at every scale. `python -m boms._training.cell_size` fits the weights.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.special import softmax

from boms._method.scale.curves import Curves
from boms._types import Floats

BUNDLED = Path(__file__).with_name("evidence.npz")
STRIDES = (1, 2, 5, 10)  # of each layer's look to either side, in steps
_REACH = 1 + sum(STRIDES)
_SLOPE = 3  # makes slopes about as large as levels
_FAINT = 0.02  # stronger contrasts enter by their logarithm
_USUAL_DEPTH, _RARE_DEPTHS = 50, (2.5, 600)  # molecules within a cell radius; beyond these, all are equally rare
_FINER = 4  # radii to each step of the curves


def as_input(n_nearby: Floats, contrasts: Floats) -> NDArray[np.float32]:
    """Curves as (..., steps, curves), compressed, and continued at both ends as far as the layers look."""
    depth = np.log(n_nearby[..., None] + 0.2) / 3 - 1
    values = np.concatenate([depth, np.arcsinh(contrasts.swapaxes(-1, -2) / _FAINT) / 2], axis=-1, dtype=np.float32)
    return values.take(np.arange(-_REACH, values.shape[-2] + _REACH), axis=-2, mode="clip")


def scores(x: Any, weights: Mapping[str, Any]) -> Any:
    """Each network's log odds at each step, from `as_input`. For NumPy's arrays and torch's alike."""
    slopes = _SLOPE * (x[..., 2:, :] - x[..., :-2, :])
    x = x[..., 1:-1, :] @ weights["levels"] + slopes @ weights["slopes"] + weights["bias"]
    for layer, stride in enumerate(STRIDES):
        active, n = x.clip(min=0), x.shape[-2] - 2 * stride
        x = x[..., stride:-stride, :] + weights[f"bias_{layer}"]
        for side in range(3):
            x = x + active[..., side * stride : side * stride + n, :] @ weights[f"layer_{layer}_{side}"]
    return (x.clip(min=0) @ weights["last"])[..., 0]


@cache
def _weights() -> dict[str, NDArray[np.float32]]:
    with np.load(BUNDLED, allow_pickle=False) as archive:
        return {name: archive[name].astype(np.float32) for name in archive}


def chances_of_radii(curves: Curves) -> tuple[Floats, Floats, Floats]:
    """Radii in even ratios, the molecules within each, and each one's probability if nothing else is known."""
    coarse = np.log(curves.distances)
    fine = np.linspace(coarse[0], coarse[-1], _FINER * (len(coarse) - 1) + 1)
    odds = CubicSpline(coarse, scores(as_input(curves.n_nearby, curves.contrasts), _weights()).mean(axis=0))(fine)
    n_nearby = np.interp(fine, coarse, curves.n_nearby)
    # The simulator has far more very sparse and very deep tissue than microscopes give.
    return np.exp(fine), n_nearby, softmax(odds - rarity(n_nearby) / 2)


def rarity(n_nearby: Floats) -> Floats:
    """The log odds against cells of each depth that the chances hold: about half learned, and half added."""
    return np.log(np.clip(n_nearby, *_RARE_DEPTHS) / _USUAL_DEPTH) ** 2 / 2
