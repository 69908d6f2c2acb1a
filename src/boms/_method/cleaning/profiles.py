"""The pure profiles of the cell types."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from boms._types import Floats, Ints

_MOST_TYPES, _FEWEST_TYPES = 32, 8  # to start from
_CELLS_PER_TYPE = 25
_AXES = 30
_FULL_CELL = 30  # molecules; smaller cells are less likely to found a type
_ALIKE = 0.07  # a squared distance between the square roots of two profiles, which is 2 at most
_MOST_SPILLED = 0.6


@dataclass(frozen=True)
class Types:
    """Each array has a column for each type."""

    profiles: Floats  # (genes, types) frequencies
    floors: Floats  # the part of them that is not from counts
    totals: Floats  # molecules behind each profile

    @classmethod
    def of(cls, counts: Floats, frequency: Floats) -> Types:
        """A gene gets half a molecule more, or what the tissue's `frequency` would give the type if that is less."""
        added = np.minimum(0.5, frequency[:, None] * (counts.sum(axis=0) + 1))
        totals = (counts + added).sum(axis=0)
        return cls(*(values.astype(np.float32) for values in ((counts + added) / totals, added / totals, totals)))


def first_types(counts: sparse.csr_array) -> Floats:
    """The (cells, types) membership by spherical k-means, on the leading axes of the square roots of frequencies."""
    counts = counts.copy()
    counts.sum_duplicates()
    sizes, rng = counts.sum(axis=1), np.random.default_rng(0)
    roots = sparse.csr_array(counts / sizes[:, None]).sqrt()
    mean = roots.mean(axis=0)
    axes = rng.normal(size=(counts.shape[1], min(_AXES, counts.shape[1])))
    for _ in range(4):
        axes = np.linalg.qr(roots.T @ (roots @ axes - mean @ axes))[0]
    points = _unit_rows(roots @ axes - mean @ axes)

    n_types = int(np.clip(len(points) // _CELLS_PER_TYPE, _FEWEST_TYPES, _MOST_TYPES))
    centres, gap = [], np.ones(len(points))
    for _ in range(n_types):
        chance = gap**2 * np.minimum(sizes, _FULL_CELL) + 1e-12
        centres.append(points[rng.choice(len(points), p=chance / chance.sum())])
        gap = np.minimum(gap, 1 - points @ centres[-1])
    middles = np.array(centres)
    for _ in range(10):
        membership = np.eye(n_types, dtype=np.float32)[(points @ middles.T).argmax(axis=1)]
        middles = _unit_rows(membership.T @ points)
    return membership[:, membership.any(axis=0)]


def _unit_rows(values: Floats) -> Floats:
    return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-12)


def distinct_types(types: Types, exposure: Floats) -> Ints:
    """For each type: itself, or another that it is only a contaminated form of, such as "T cell among acini".

    `exposure[t, s]` is the share of the molecules in cells of type t that come from neighbours of type s. A type is
    dropped if another, with up to twice that exposure, looks like it. So on clean tissue only duplicates are.
    """
    profiles, exposure = types.profiles.astype(np.float64), exposure.copy()
    noise = np.minimum(profiles, 0.25 / types.totals).sum(axis=0)  # the distance that sampling alone gives
    stands_for = np.arange(profiles.shape[1])

    def nearest(t: int) -> tuple[float, int]:
        others = np.setdiff1d(stands_for, t)
        if not len(others):
            return np.inf, t
        share, pure = exposure[t, others].sum() + 1e-9, profiles[:, others]
        spilled, roots = (pure @ exposure[t, others] / share)[:, None], np.sqrt(profiles[:, t])
        distances = [
            2 - 2 * roots @ np.sqrt((1 - a) * pure + a * spilled) - noise[t] - (1 - a) * noise[others]
            for a in np.linspace(0, min(_MOST_SPILLED, 2 * share), 5)
        ]
        least = np.min(distances, axis=0)
        return least.min(), others[least.argmin()]

    for t in np.argsort([nearest(t)[0] for t in range(len(stands_for))], kind="stable"):
        distance, other = nearest(t)
        if distance < _ALIKE:
            stands_for[stands_for == t] = other
            exposure[:, other] += exposure[:, t]
    return stands_for
