"""Random numbers and smooth random images."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from boms._method.network.inputs import STAIN_DETAIL
from boms._types import Floats, Ints

SIDE = 192
FINE = SIDE * STAIN_DETAIL

Y, X = (np.indices((FINE, FINE), np.float32) + 0.5) / STAIN_DETAIL


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng: Generator, length: float) -> Floats:
    """Noise of unit variance whose bumps are about `length` apart."""
    knots = int(2 * SIDE / length) + 4
    distance = (
        np.linspace(1.5, knots - 2.5, FINE, dtype=np.float32)[:, None] - np.arange(knots, dtype=np.float32)
    ) / 0.8
    weights = np.exp(-0.5 * np.minimum(distance**2, 40))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return weights @ rng.standard_normal((knots, knots), np.float32) @ weights.T


def blurred(image: NDArray[np.number | np.bool_], width: float) -> Floats:
    return ndimage.gaussian_filter(image.astype(np.float32), width * STAIN_DETAIL, truncate=2.5)


def window(x: float, y: float, reach: float) -> tuple[slice, slice]:
    """The image's pixels within `reach` of a point, along both axes."""
    rows, columns = (
        slice(max(int((v - reach) * STAIN_DETAIL), 0), int((v + reach) * STAIN_DETAIL) + 1) for v in (y, x)
    )
    return rows, columns


def pixel_at(x: Floats, y: Floats) -> tuple[Ints, Ints]:
    row, column = ((v * STAIN_DETAIL).astype(np.intp).clip(0, FINE - 1) for v in (y, x))
    return row, column


def ellipse_axes(dx: Floats, dy: Floats, radius: float, stretch: float, angle: float) -> tuple[Floats, Floats]:
    """Offsets in units of an ellipse's two half axes, which are `radius` times and over `stretch`."""
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    long, short = float(radius * stretch), float(radius / stretch)
    return dx * (cos / long) + dy * (sin / long), dy * (cos / short) - dx * (sin / short)
