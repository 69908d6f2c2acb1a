"""The size of cells, in whatever units the molecules come.

Two molecules are likelier to lie close together while they can share a cell, so the density of pairs falls with
distance and levels off at about a cell's width. That bend gives a radius. Mean shift on a patch then corrects it:
distinct cells pull it to their own size, and where they are not distinct it stays.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft

from boms._kernels.strips import Strips
from boms._method.geometry.frame import Frame
from boms._method.meanshift import modes as meanshift
from boms._method.meanshift.expression import (
    fit_loadings,
    reduced_expression,
    sample_neighbourhoods,
    suitable_neighbors,
)
from boms._method.scale.spacing import neighbourhood_radius
from boms._method.scale.thickness import cell_height

_PIXEL = 0.6  # in molecule spacings
_LONGEST_LAG, _WIDEST_IMAGE = 400, 1536  # a wider tissue is folded onto itself, which only adds unrelated pairs
_BEND = (0.9, 1.45, 2.0)  # distances, in trial radii, at which the bend is measured
_USUAL_NEARBY, _DEEP_NEARBY, _DEEPEST_NEARBY = 60, 4000, 15_000  # molecules within a radius
_DISTINCT = 0.1  # strength of the bend from which cells stand apart
_PATCH, _PATCH_NEARBY = 40_000, 250  # molecules in the patch, and the most that it keeps per cell
_CORRECTIONS = 4
_PATCH_BANDWIDTH = 0.9  # in cell radii
# The radius of mean shift's groups over its bandwidth in tissue without distinct cells, in 2-D and in 3-D.
_FOUND_OVER_TRIED = {2: 1.21, 3: 1.05}


def estimate_scale(
    x: np.ndarray, y: np.ndarray, z: np.ndarray | None, gene: np.ndarray, z_scale: float | str | None
) -> tuple[float, float | None]:
    """The cell radius, and `z_scale` with "auto" settled. Gene codes go by abundance."""
    gene, extent = gene.astype(np.int32), float(max(np.ptp(x), np.ptp(y))) or 1.0
    frame = Frame((float(np.median(x)), float(np.median(y)), 0.0), extent)
    depth = None if z is None or z_scale is None else np.nan_to_num(z)
    position = frame.enter(x, y)
    tie = gene if depth is None else np.unique(depth, return_inverse=True)[1].astype(np.int32) * np.int32(31) + gene
    order = Strips(position, 2.0**-8, tie).order  # an order that depends on the molecules alone
    xy, gene = position[:2].take(order, axis=1).T, gene.take(order)

    radius, strength = _radius_at_bend(xy, gene)
    depth, height = None if depth is None else depth.take(order), None
    if depth is not None and isinstance(z_scale, str):
        height = cell_height(xy / (radius / 2), depth)
    if depth is None or (isinstance(z_scale, str) and height is None):
        return extent * _correct_radius(xy, None, gene, radius, strength > _DISTINCT), None

    def scale_at(radius: float) -> float:
        """A given scale, or the one that makes cells round: offsets within a ball have a median of half its radius."""
        return float(z_scale or 0) if height is None else extent * radius / (2 * height)

    # Stacked cells blur the bend outwards, so thick tissue starts smaller; mean shift corrects best upwards.
    radius = _correct_radius(xy, lambda trial: depth * (scale_at(trial) / extent), gene, radius * 2**-0.75, False)
    return extent * radius, scale_at(radius)


def round_ratio(ratio: float, steps_per_octave: int = 16) -> float:
    """Round to fixed steps, so that the same tissue in other units gets the very same value despite rounding."""
    return float(2 ** (np.round(np.log2(ratio) * steps_per_octave) / steps_per_octave))


def _pair_density(xy: np.ndarray, gene: np.ndarray, pixel: float) -> tuple[np.ndarray, np.ndarray]:
    """By distance in pixels from 1: the density of pairs of different genes, and the molecules within it."""
    place = (xy - xy.min(axis=0)) / pixel
    steps = np.diff(np.unique(place[:, 0]))
    if len(steps) and np.median(steps) > 0.1:  # positions on a lattice would beat against the pixels
        place = place + np.random.default_rng(0).uniform(0, np.median(steps), place.shape)
    place = place.astype(np.int64)
    extent = place.max(axis=0) + 1
    lag = int(min(_LONGEST_LAG, 0.3 * extent.min()))
    shape = [fft.next_fast_len(int(min(side + lag, _WIDEST_IMAGE)), real=True) for side in extent]
    index = place[:, 0] % shape[0] * shape[1] + place[:, 1] % shape[1]
    # Pairs are taken between parts of the panel: close pairs of one gene are mostly artefacts of decoding.
    part = np.minimum(gene % 8, 7 - gene % 8) if gene.max() >= 5 else np.arange(len(gene)) % 4
    earlier, power = np.zeros((), np.complex64), np.zeros((), np.float32)
    for rows in (part == number for number in range(4)):
        spectrum = fft.rfft2(np.bincount(index[rows], minlength=shape[0] * shape[1]).astype(np.float32).reshape(shape))
        earlier, power = earlier + spectrum, power + (spectrum * earlier.conj()).real
    down, across = np.arange(-lag, lag + 1), np.arange(lag + 1)
    pairs = fft.irfft2(power, shape)[np.ix_(down, across)]
    rings = np.rint(np.hypot(down[:, None], across)).astype(np.intp).ravel()
    density = (np.bincount(rings, pairs.ravel()) / np.bincount(rings))[1 : lag + 1]
    density = np.maximum(density, 1e-3) * len(gene) / max((len(gene) ** 2 - (np.bincount(part) ** 2).sum()) / 2, 1)
    return density, np.cumsum(density * 2 * np.pi * across[1:])


def _radius_at_bend(xy: np.ndarray, gene: np.ndarray) -> tuple[float, float]:
    """The radius, and the strength of the bend."""
    pixel = round_ratio(_PIXEL * neighbourhood_radius(xy, np.pi), 2)
    density, within = _pair_density(xy, gene, pixel)
    octaves = np.arange(0.5, np.log2(max(len(density), 1) / (1.1 * _BEND[2])), 0.125)
    if len(octaves) < 8:  # too little tissue to show the bend
        return _usual_radius(xy), 1
    distance = np.arange(1, len(density) + 1)
    fine = np.geomspace(1, len(density), 200)
    smoothers = (np.exp(-0.5 * (np.log(fine / (at * 2 ** octaves[:, None])) / 0.22) ** 2) for at in _BEND)
    near, middle, far = ((w * np.interp(fine, distance, density)).sum(axis=1) / w.sum(axis=1) for w in smoothers)
    bend = np.maximum((near - 2 * middle + far) / near - 0.005, 1e-4)

    n_nearby = np.interp(2**octaves, distance, within)
    octave = _choose_bend(octaves, bend, n_nearby, gene.max() + 1)
    if octave is None:
        return _usual_radius(xy), 0

    # Packed cells bend the curve faintly and early, and sparsely sampled ones late.
    # The offsets were fitted to tissue of known cell size.
    strength = float(np.interp(octave, octaves, bend)) + 0.005
    faintness = max(np.log2(_DISTINCT / strength), 0)
    sparseness = max(np.tanh(np.log(100 / np.interp(octave, octaves, n_nearby)) / 1.5), 0)
    return round_ratio(pixel * 2 ** (octave - 0.345 + 0.21 * faintness - 0.17 * sparseness)), strength


def _usual_radius(xy: np.ndarray) -> float:
    return round_ratio(neighbourhood_radius(xy, min(_USUAL_NEARBY, len(xy) / 2)))


def _choose_bend(octaves: np.ndarray, bend: np.ndarray, n_nearby: np.ndarray, n_genes: int) -> float | None:
    """The bend that cells make, if one shows.

    Organelles bend the curve too, but more follows, from the cell. So do niches and the edges of the tissue, and more
    strongly; so a bend of thousands of molecules is taken for cells only if no smaller one shows at all.
    """
    peak = bend - 0.68 * np.interp(octaves + 0.66, octaves, bend)
    score = np.log(np.maximum(peak, 1e-4))
    score -= 0.7 * np.hypot(1, np.log(n_nearby / _USUAL_NEARBY)) + 3 * np.maximum(np.log(20 / n_nearby), 0)
    clear = (peak > 0.3 * bend) & (bend > 0.003 * np.clip(n_nearby / _USUAL_NEARBY, 1, 10) ** 0.7)
    candidates = clear & (n_nearby > 16) & (n_nearby < _DEEP_NEARBY)
    if not candidates.any():
        candidates = (peak > 0.3 * bend) & (bend > 0.04) & (n_nearby >= _DEEP_NEARBY) & (n_nearby < _DEEPEST_NEARBY)
    if not candidates.any():
        return None
    expected = _USUAL_NEARBY * np.clip(n_genes / 300, 1, 4)  # larger panels see more of each cell
    plausible = 0.7 * np.log(np.maximum(peak, 1e-4)) - 0.7 * np.hypot(1, np.log(n_nearby / expected))
    octave = octaves[candidates][plausible[candidates].argmax()]
    score = np.where(np.abs(octaves - octave) < 1.1, score, -np.inf)
    for _ in range(8):
        octave = np.average(octaves, weights=np.exp(3.7 * (score - score.max()) - 0.55 * (octaves - octave) ** 2))
    return float(octave)


def _correct_radius(
    xy: np.ndarray, z_at: Callable[[float], np.ndarray] | None, gene: np.ndarray, radius: float, distinct: bool
) -> float:
    """`z_at` gives z in the units of `xy`, for a trial radius."""
    n_nearby = 1 / neighbourhood_radius(xy / radius, 1) ** 2
    rows = np.arange(0, len(xy), int(n_nearby / _PATCH_NEARBY) + 1)
    if len(rows) > _PATCH:
        distance = np.abs(xy[rows] - xy[len(xy) // 2]).max(axis=1)
        rows = rows[distance <= np.partition(distance, _PATCH)[_PATCH]]
    x, y, gene = *xy[rows].T, gene[rows]
    origin, first, loadings = (float(np.median(x)), float(np.median(y)), 0.0), radius, None
    for _ in range(_CORRECTIONS):
        z = None if z_at is None else z_at(radius)[rows]
        strips = Strips(Frame(origin, _PATCH_BANDWIDTH * radius).enter(x, y, z), meanshift.FIRST_STRIP_HEIGHT, gene)
        ordered, n_nearby = gene.take(strips.order), meanshift.molecules_within_bandwidth(strips)
        k = suitable_neighbors(n_nearby, 0)
        if loadings is None:
            loadings = fit_loadings(sample_neighbourhoods(strips, ordered, k)[:2500], int(gene.max()) + 1, 20)
        shortcuts = meanshift.Shortcuts(0.15, 0.15, 0.04)
        start = reduced_expression(strips, ordered, k, loadings, shortcuts.start_radius)
        modes = meanshift.converge(meanshift.steps(start, 0.6, 15, shortcuts))
        group = meanshift.link_modes(modes.position).take(modes.parent)
        found = _typical_radius(strips.position[:2].astype(np.float64), group)
        step = np.log2(max(found, 0.1) / _FOUND_OVER_TRIED[2 if z is None else 3])
        if abs(step) < (0.03 if distinct else 0.11):  # faint cells leave only drift
            break
        radius = round_ratio(np.clip(radius * 2**step, first / 2, first * 2))
    return radius


def _typical_radius(position: np.ndarray, group: np.ndarray) -> float:
    """The radius of a disc that spreads as a group does: a trimmed mean over molecules, less scraps."""
    size = np.maximum(np.bincount(group), 1)
    variance = sum(np.bincount(group, axis**2) / size - (np.bincount(group, axis) / size) ** 2 for axis in position)
    group = group[size[group] >= np.median(size[group]) / 2]
    radii = np.sort(np.sqrt(2 * np.maximum(variance, 0))[group])
    return float(radii[len(radii) // 4 : len(radii) - len(radii) // 4].mean())
