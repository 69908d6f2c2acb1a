"""The fit of a prior to the tissue as a whole, and the shift at which it is best.

Density follows cells, genes differ in their liking for the nucleus, and expression changes at the borders of cells.
So images of the molecules correlate with one of their own nuclei. Far shifts show how much of that chance can give.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from boms._kernels import vector
from boms._method.alignment.picture import PIXELS_PER_RADIUS, Picture, detail, surroundings
from boms._types import Bools, Floats, Ints

PATCH = 64  # pixels along a patch
_REACH = 4 * PIXELS_PER_RADIUS  # the largest shift that is sought
_GENE_GROUPS = 12
# Scores are chi-squared with 13 degrees of freedom. Chance reaches the first at one shift in 50,000, and the second
# must hold against all the shifts within reach.
_MATCH, _MATCH_ELSEWHERE = 45.0, 80.0
_STRONGEST = 0.85
_RIDGE = 0.05
_FEWEST_FAR = 1500  # far shifts with a fair overlap; a smaller tissue does not show what chance can do
_FULLEST = 0.55  # mean brightness; whole cells fill more, and their picture says little
_LEAST_SHIFT = 0.5  # pixels; the method does not mind less, and the same tissue on another grid must not differ
_SHIFT_STEP = 0.125
_HILL = 3  # pixels round the best shift
_PLAIN_CORRELATION = 0.35  # cells in rows match at far shifts too, which spoils the score but not the correlation
_ENOUGH_STRUCTURE = 250.0  # about twice the most at which a real crop with its nuclei in place scored below `_MATCH`
_UNSURE = 50  # molecules of the mean liking that are added to each gene's


@dataclass(frozen=True)
class Patch:
    """The molecules and the prior on one square of `PATCH` pixels."""

    pixel: Ints  # of each molecule, row by row
    gene: Ints
    surveyed: Bools  # the pixels whose molecules are all here
    picture: Picture


@dataclass(frozen=True)
class Alignment:
    """`fits` is None where the data cannot tell."""

    fits: bool | None
    score: float  # in standard deviations of chance
    shift: tuple[float, float] = (0.0, 0.0)  # x and y in pixels, by which the prior must move
    liking: Floats | None = None  # how much denser each gene is where the picture's detail is 1, as a share


def align(patches: Sequence[Patch], n_genes: int) -> Alignment:
    """Genes are numbered from the most abundant."""
    patches = [patch for patch in patches if patch.picture.near_nuclei.take(patch.pixel).any()]
    if not patches:
        return Alignment(None, 0.0)
    counts = np.bincount(np.concatenate([patch.gene for patch in patches]), minlength=n_genes)
    group = np.minimum(np.cumsum(counts) * _GENE_GROUPS // (counts.sum() + 1), np.arange(n_genes))
    nuclei = np.array([patch.picture.detail for patch in patches])
    maps = np.array([_molecule_maps(patch, group) for patch in patches])
    density = maps[:, :-1].sum(axis=1)

    near = np.array([patch.picture.near_nuclei for patch in patches])
    are_nuclei = np.array([patch.picture.brightness for patch in patches])[near].clip(0, 1).mean() < _FULLEST

    def fitting(score: float, x: float = 0.0, y: float = 0.0) -> Alignment:
        moved = np.roll(nuclei, (round(y), round(x)), axis=(1, 2))
        return Alignment(True, _deviations(score), (x, y), _liking(patches, moved, n_genes) if are_nuclei else None)

    scores, far = _scores(maps, density, _without_rows(nuclei))
    row, column = np.unravel_index(np.where(far, 0, scores).argmax(), scores.shape)
    peak, in_place = scores[row, column], scores[PATCH // 2, PATCH // 2]
    at_peak = _correlation(density, np.roll(nuclei, (row - PATCH // 2, column - PATCH // 2), axis=(1, 2)))
    by_chance = scores[far].max()
    least = max(_MATCH, by_chance) if at_peak > _PLAIN_CORRELATION else max(_MATCH_ELSEWHERE, 2 * by_chance)
    if peak > least and peak > in_place + _MATCH:
        # The top may be flat, so the middle of the whole hill is surer than its highest point.
        place = np.indices(scores.shape)
        hill = np.maximum(scores - peak / 4, 0) * (np.hypot(place[0] - row, place[1] - column) <= _HILL)
        y, x = np.round(((place * hill).sum(axis=(1, 2)) / hill.sum() - PATCH // 2) / _SHIFT_STEP) * _SHIFT_STEP
        if np.hypot(x, y) >= _LEAST_SHIFT:
            return fitting(peak, float(x), float(y))
    if in_place > max(_MATCH, by_chance):
        return fitting(in_place)
    can_tell = are_nuclei and scores.any() and _structure(density * near) > _ENOUGH_STRUCTURE
    can_tell = can_tell and _correlation(density, nuclei) < _PLAIN_CORRELATION
    return Alignment(False if can_tell else None, _deviations(in_place))


def _molecule_maps(patch: Patch, group: Ints) -> Floats:
    """The detail in the density of each group of genes, and in how fast these change."""
    counts = np.bincount(group[patch.gene] * PATCH**2 + patch.pixel, minlength=_GENE_GROUPS * PATCH**2)
    maps = counts.reshape(-1, PATCH, PATCH).astype(np.float32)
    maps /= np.sqrt(surroundings(maps.sum(axis=0, keepdims=True)) + np.float32(0.5))  # noise is then alike everywhere
    change = np.sqrt(np.square(np.gradient(vector.planes.blur(maps, 1), axis=(1, 2))).sum(axis=(0, 1)))
    return detail(np.concatenate([maps, change[None]]), patch.surveyed & patch.picture.covered)


def _without_rows(nuclei: Floats) -> Floats:
    """With the strongest waves cut down. Cells in rows make those, and match at any shift by a whole row."""
    waves = fft.rfft2(nuclei)
    strength = np.abs(waves)
    most = np.quantile(strength, _STRONGEST, axis=(1, 2), keepdims=True).astype(np.float32) + np.float32(1e-9)
    return fft.irfft2(waves / np.maximum(strength / most, 1))


def _cross_correlation(maps: Floats, nuclei: Floats) -> Floats:
    """For (patches, maps, ...) and (patches, ...): each map's sum over the patches. No shift is in the middle."""
    return fft.fftshift(fft.irfft2((fft.rfft2(maps) * fft.rfft2(nuclei).conj()[:, None]).sum(axis=0)), axes=(1, 2))


def _scores(maps: Floats, density: Floats, nuclei: Floats) -> tuple[Floats, Bools]:
    """How far the correlations at each shift lie from those of chance, squared; and which shifts are far."""
    far = np.hypot(*(np.indices((PATCH, PATCH)) - PATCH // 2)) > _REACH
    products = _cross_correlation(maps, nuclei).astype(np.float64)
    # Chance gives less at the shifts where a small tissue and its nuclei overlap less.
    overlap = _cross_correlation(density[:, None] ** 2, nuclei**2)[0].astype(np.float64)
    overlap = np.maximum(overlap, 1e-12)
    covariance = np.einsum("is,js->ij", products[:, far], products[:, far]) / overlap[far].sum()
    covariance += _RIDGE * np.diag(np.diag(covariance))
    if overlap[far].sum() ** 2 < _FEWEST_FAR * (overlap[far] ** 2).sum():
        return np.zeros_like(overlap), far
    inverse = np.linalg.pinv(covariance, 1e-6, hermitian=True)
    scores = (np.einsum("ij,jyx->iyx", inverse, products) * products).sum(axis=0)
    return scores / np.maximum(overlap, overlap[~far].mean()), far


def _deviations(score: float) -> float:
    return float(np.sqrt(max(score - _GENE_GROUPS - 1, 0)))


def _correlation(a: Floats, b: Floats) -> float:
    return float((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum() + 1e-12))


def _structure(density: Floats) -> float:
    """How much there is to match. Noise is unrelated between neighbouring pixels, and cells are not."""
    likeness = (_correlation(density[:, 1:], density[:, :-1]) + _correlation(density[..., 1:], density[..., :-1])) / 2
    by_chance = -0.045  # what taking away the surroundings does to noise
    return np.count_nonzero(np.abs(density) > 1e-3) * max(likeness - by_chance, 0) ** 2


def _liking(patches: Sequence[Patch], nuclei: Floats, n_genes: int) -> Floats:
    gene = np.concatenate([patch.gene for patch in patches])
    under = np.concatenate([plane.take(patch.pixel) for patch, plane in zip(patches, nuclei, strict=True)])
    sums, squares = np.bincount(gene, under, n_genes), np.bincount(gene, under**2, n_genes)
    return (sums + _UNSURE * sums.sum() / len(gene)) / (squares + _UNSURE * squares.sum() / len(gene))
