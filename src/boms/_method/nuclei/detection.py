"""The built-in nucleus detector: ellipses fitted to the edges of a stain.

Blobs of four sizes each start an ellipse, which climbs to where the brightness rises inwards along its whole outline.
Of those that collide, the best supported stay. Texture inside a nucleus seldom closes an outline, so it is not split
as by a watershed. Lengths are in working pixels, in which a typical nucleus has the radius `grid.RADIUS`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from boms._kernels import ellipses as kernel
from boms._method.geometry.grid import RADIUS, shrink

_BORDER = 36  # more than the kernel needs, and a multiple of the coarse grids
_BACKGROUND_BLOCK = 4
_BACKGROUND_BLOCKS = 13
_DIM = 0.3  # below this share of the usual brightness, differences count rather than ratios
_MEMBRANE_WEIGHT = 0.6
_EDGE_BLUR = 1.15
_HALF_EDGE = 0.13  # the slope, in log brightness per pixel, that counts as half an edge
_SEED_RADII = (3.0, 4.5, 6.75, 10.0)
_SEED_CONTRAST = 0.015
_MIN_AXIS = 2.9
_SKEW_COST = 0.75
_USUAL_RADIUS = 5.0
_SIZE_PENALTY = 0.6
_BRIGHTNESS_BONUS = 0.2
_MIN_STRENGTH = 0.1
_NOISE_STRENGTH = 0.5  # what the best ellipse in overwhelming noise reaches
_COST = 0.07
_FAINTEST = (0.08, 0.2)  # of the usual brightness: always too faint, and never
_SPACING = 0.83
_JOIN_SPACING = 1.5


@dataclass(frozen=True)
class Levels:
    """What is usual in one image."""

    nucleus: float  # brightness of a nucleus above its background
    noise: float = 0.0  # spread of the background, in the same units
    size: float = 1.0  # radius of a nucleus over `grid.RADIUS`; near 1
    step: float = 0.0  # between neighbouring grey values, where they are few
    membrane: float | None = None  # brightness of a membrane above its background


@dataclass(frozen=True)
class Detections:
    ellipses: np.ndarray  # (n, 5): column, row, and a, b, s of the matrix [[a, s], [s, b]] that maps a circle to it
    support: np.ndarray  # how well the outline follows edges, from 0 to about 1
    brightness: np.ndarray  # at the centre, above the background

    @property
    def radii(self) -> np.ndarray:
        return _radii(self.ellipses)


def detect_nuclei(stain: np.ndarray, levels: Levels, membrane: np.ndarray | None = None) -> Detections:
    """Find the nuclei in a float32 image on a working grid."""
    signal = above_background(np.pad(stain, _BORDER, mode="edge"))
    relief = np.log(signal / np.float32(levels.nucleus) + np.float32(_DIM))
    found = _seeds(relief, levels.size)
    if membrane is not None and levels.membrane:
        walls = above_background(np.pad(membrane, _BORDER, mode="edge")) / np.float32(levels.membrane)
        relief -= _MEMBRANE_WEIGHT * np.log1p(2 * walls)
    relief = ndimage.gaussian_filter(relief, _EDGE_BLUR * levels.size, truncate=3)
    field = _edge_field(relief, _HALF_EDGE / levels.size)

    support = kernel.fit(field, found, _MIN_AXIS * levels.size, _SKEW_COST)
    # A long or mottled nucleus is first found in pieces; each pair of neighbours proposes their union.
    unions = _unions(found[_choose(found, support, relief, levels)])
    support = np.r_[support, kernel.fit(field, unions, _MIN_AXIS * levels.size, _SKEW_COST)]
    found = np.r_[found, unions]
    chosen = _choose(found, support, relief, levels)
    found = found[chosen]
    brightness = _at_centres(signal, found)
    # Patches one grey value above the background have crisp outlines, but are no nuclei.
    bright = brightness > np.clip(1.5 * levels.step, *np.multiply(_FAINTEST, levels.nucleus))
    found[:, :2] -= _BORDER
    return Detections(found[bright], support[chosen][bright], brightness[bright])


def above_background(image: np.ndarray) -> np.ndarray:
    """The image less whatever is much wider than a nucleus: the camera's offset, haze, uneven light."""
    coarse = ndimage.grey_opening(shrink(image, _BACKGROUND_BLOCK, _BACKGROUND_BLOCK), _BACKGROUND_BLOCKS)
    background = ndimage.gaussian_filter(coarse, 1).repeat(_BACKGROUND_BLOCK, 0).repeat(_BACKGROUND_BLOCK, 1)
    return np.maximum(image - background, 0)


def ellipse_covariances(ellipses: np.ndarray) -> np.ndarray:
    """The xx, xy and yy moments over each ellipse's area."""
    a, b, s = ellipses[:, 2:].T
    return np.column_stack([a * a + s * s, s * (a + b), b * b + s * s]) / 4


def _seeds(relief: np.ndarray, size: float) -> np.ndarray:
    """A circle on each peak of a difference of Gaussians, at each size."""
    half = shrink(relief, 2, 2)
    radii = size * np.array(_SEED_RADII)
    sigmas = np.r_[radii, 1.5 * radii[-1]] / 4.5
    sharp = ndimage.gaussian_filter(half, sigmas[0], truncate=3)
    circles = []
    for radius, more_blur in zip(radii, np.sqrt(np.diff(sigmas**2)), strict=True):
        soft = ndimage.gaussian_filter(sharp, more_blur, truncate=3)
        blobs, sharp = sharp - soft, soft
        across = np.maximum(np.maximum(blobs[:, :-2], blobs[:, 2:]), blobs[:, 1:-1])
        highest = np.maximum(np.maximum(across[:-2], across[2:]), across[1:-1])
        row, column = np.nonzero((blobs[1:-1, 1:-1] == highest) & (highest > _SEED_CONTRAST))
        shape = np.broadcast_to((radius, radius, 0), (len(row), 3))
        circles.append(np.column_stack([2 * column + 2.5, 2 * row + 2.5, shape]))
    return np.ascontiguousarray(np.concatenate(circles))


def _edge_field(relief: np.ndarray, half_edge: float) -> np.ndarray:
    """The gradient, with its length saturating at 1, so that one bright edge cannot make up for a missing one."""
    down, across = np.gradient(relief)
    scale = np.sqrt(down * down + across * across) + np.float32(half_edge)
    return np.stack([across / scale, down / scale], axis=-1)


def _radii(ellipses: np.ndarray) -> np.ndarray:
    return np.sqrt(ellipses[:, 2] * ellipses[:, 3] - ellipses[:, 4] ** 2)


def _at_centres(image: np.ndarray, ellipses: np.ndarray) -> np.ndarray:
    return image[(ellipses[:, 1] + 0.5).astype(int), (ellipses[:, 0] + 0.5).astype(int)]


def _choose(ellipses: np.ndarray, support: np.ndarray, relief: np.ndarray, levels: Levels) -> np.ndarray:
    """The indices of the ellipses that stay."""
    usual = _USUAL_RADIUS * levels.size
    threshold = max(_MIN_STRENGTH, _NOISE_STRENGTH * levels.noise / (levels.noise + 0.2 * levels.nucleus))
    oddness = np.log(_radii(ellipses) / usual) ** 2
    strength = support * np.exp(_BRIGHTNESS_BONUS * _at_centres(relief, ellipses) - _SIZE_PENALTY * oddness)
    order = np.argsort(-strength, kind="stable")[: np.count_nonzero(strength > threshold)]
    girth = (ellipses[order, 2] + ellipses[order, 3]) / (2 * usual)
    return order[kernel.pack(ellipses[order], strength[order] ** 1.5 * girth**0.7 - _COST, _SPACING)]


def _unions(ellipses: np.ndarray) -> np.ndarray:
    """For each pair of near neighbours, the ellipse with the moments of both together."""
    pairs = KDTree(ellipses[:, :2]).query_pairs(5 * RADIUS, output_type="ndarray")
    first, second = ellipses[pairs[np.lexsort(pairs.T)].T]
    (dx, dy), (a, b, s) = (first - second)[:, :2].T, (first + second)[:, 2:].T
    near = np.hypot(b * dx - s * dy, a * dy - s * dx) < _JOIN_SPACING * (a * b - s * s)
    first, second, dx, dy = first[near], second[near], dx[near], dy[near]

    share = (1 / (1 + (_radii(second) / _radii(first)) ** 2))[:, None]
    moments = share * ellipse_covariances(first) + (1 - share) * ellipse_covariances(second)
    xx, xy, yy = 4 * (moments + share * (1 - share) * np.column_stack([dx * dx, dx * dy, dy * dy])).T
    root = np.sqrt(xx * yy - xy * xy)
    shape = np.column_stack([xx + root, yy + root, xy]) / np.sqrt(xx + yy + 2 * root)[:, None]
    # Eighths of a pixel are exact in floating point wherever the image was cut.
    centre = second[:, :2] + np.round(8 * share * np.column_stack([dx, dy])) / 8
    return np.ascontiguousarray(np.column_stack([centre, shape]))
