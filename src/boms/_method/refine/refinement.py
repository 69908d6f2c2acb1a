"""After mean shift: anchor cells on nuclei, join and cut them, settle their borders and separate background.

Every step looks only at a cell's surroundings, so it works tile by tile. Lengths are in bandwidths, and molecules are
in strip order. Labels 1..a are the nuclei's.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from boms._kernels import vector
from boms._kernels.nearby import members_of
from boms._kernels.strips import Strips
from boms._method.geometry.frame import Frame
from boms._method.meanshift.modes import TALLEST_STRIP
from boms._method.nuclei.evidence import Nuclei
from boms._method.refine.mixture import Mixture
from boms._method.refine.tuning import TUNING

_FIRST_BACKGROUND = 0.1
_DEEPEST = 128  # squares of background, either side of z = 0


@dataclass(frozen=True)
class Anchors:
    """A tile's nuclei, in its frame."""

    ellipses: np.ndarray  # (a, 5): x, y, xx, xy, yy
    of_molecule: np.ndarray
    seen: np.ndarray

    @classmethod
    def of(cls, nuclei: Nuclei | None, frame: Frame, rows: np.ndarray) -> "Anchors":
        if nuclei is None:
            return cls(np.zeros((0, 5)), np.zeros(len(rows), np.int32), np.zeros(len(rows), bool))
        ellipses = np.hstack([(nuclei.centres - frame.origin[:2]) / frame.unit, nuclei.covariances / frame.unit**2])
        return cls(ellipses, nuclei.of_molecule.take(rows), nuclei.seen.take(rows))

    def __len__(self) -> int:
        return len(self.ellipses)


@dataclass(frozen=True)
class _Cells:
    """Labels, with each one's molecules."""

    label: np.ndarray
    members: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, label: np.ndarray, n_anchors: int) -> "_Cells":
        return cls(label, *members_of(label, max(int(label.max()), n_anchors)))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.label, values, len(self.sizes)) / np.maximum(self.sizes, 1)

    def unseen(self, anchors: Anchors) -> np.ndarray:
        """How far each cell lacks a nucleus that the prior would have shown, from 0 to 1."""
        if not len(anchors):
            return np.zeros(len(self.sizes))
        return self.mean(anchors.seen) * (np.arange(len(self.sizes)) > len(anchors))


def refine(
    strips: Strips, gene: np.ndarray, group: np.ndarray, anchors: Anchors, mixture: Mixture, min_molecules: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From mean shift's groups to labels, the probability of each, and which labels have a nucleus."""
    tuning, squares = mixture.tuning, _Squares(strips, mixture.flat)
    expression = mixture.profiles, mixture.log_profiles
    label, outside = _seed(strips, group, anchors), np.full(len(gene), _FIRST_BACKGROUND)
    frequency = mixture.frequency.take(gene)
    for round_ in range(TUNING.n_rounds + 1):
        if round_:
            cells = _Cells.of(label, len(anchors))
            label = _join_and_cut(
                strips,
                cells,
                anchors,
                vector.moves.Scorer(strips, gene, cells.members, cells.starts, *expression, tuning),
            )
        least = min_molecules if round_ == TUNING.n_rounds else min_molecules / 2
        cells = _Cells.of(_drop_small(label, least, len(anchors)), len(anchors))
        background = squares.spread(
            TUNING.least_background * tuning["typical_density"]
            + TUNING.background_gain * mixture.profile_volume * squares.density(outside)
        )
        label, confidence, outside = vector.borders.settle(
            strips,
            gene,
            cells.label,
            cells.members,
            cells.starts,
            anchors.of_molecule,
            anchors.ellipses,
            TUNING.unseen_trust ** cells.unseen(anchors),
            background * frequency,
            mixture.frequency,
            *expression,
            tuning,
            TUNING.n_sweeps,
        )
    if len(anchors):
        confidence = _anchored_confidence(label, confidence, outside, anchors)
    _unite_duplicates(strips, label, confidence)
    cells = _Cells.of(label, len(anchors))
    small = (cells.sizes < min_molecules * (1 + cells.unseen(anchors))).take(label) & (label > 0)
    label[small], confidence[small] = 0, np.maximum(outside[small], 0.5)
    return label, np.clip(confidence, 0, 1), np.arange(label.max()) < len(anchors)


class _Squares:
    """A coarse grid for the density of background, on which overlapping tiles agree."""

    def __init__(self, strips: Strips, flat: bool) -> None:
        place = np.floor(strips.position[: 2 if flat else 3] / TALLEST_STRIP)
        if not flat:
            place[2] = np.clip(place[2], -_DEEPEST, _DEEPEST)
        place = (place - place.min(axis=1, keepdims=True)).astype(np.intp)
        self.shape = tuple(place.max(axis=1) + 1)
        self.square = np.ravel_multi_index(tuple(place), self.shape)

    def density(self, weights: np.ndarray) -> np.ndarray:
        mass = np.bincount(self.square, weights, np.prod(self.shape)).reshape(self.shape)
        return np.maximum(ndimage.uniform_filter(mass, 3, mode="constant"), 0) / TALLEST_STRIP ** len(self.shape)

    def spread(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32).take(self.square)


def _seed(strips: Strips, group: np.ndarray, anchors: Anchors) -> np.ndarray:
    """Each nucleus takes the molecules in and near it; mean shift's groups keep the rest."""
    if not len(anchors):
        return group
    reach = TUNING.nucleus_reach / TUNING.bandwidth
    nearest = KDTree(anchors.ellipses[:, :2]).query(strips.position[:2].T, distance_upper_bound=reach)[1]
    label = np.where(nearest < len(anchors), nearest + 1, group + len(anchors))
    return np.where(anchors.of_molecule > 0, anchors.of_molecule, label).astype(np.int32)


def _drop_small(label: np.ndarray, least: float, n_anchors: int) -> np.ndarray:
    kept = np.bincount(label, minlength=n_anchors + 1) >= least
    kept[: n_anchors + 1] = True
    return ((np.cumsum(kept) - 1) * kept).astype(np.int32).take(label)


def _join_and_cut(strips: Strips, cells: _Cells, anchors: Anchors, scorer: "vector.moves.Scorer") -> np.ndarray:
    """Make each move that is the best one for the cells in it. Two nuclei never join, and none is cut."""
    label, n_labels = cells.label, len(cells.sizes)
    anchored = np.arange(n_labels) <= len(anchors)
    cost = TUNING.cell_cost + TUNING.unseen_cost * (
        cells.unseen(anchors) + anchored
    )  # of a cell without a nucleus here

    present = np.flatnonzero(cells.sizes[1:]) + 1
    centres = np.column_stack([cells.mean(axis) for axis in strips.position])[present]
    pairs = present[KDTree(centres).query_pairs(TUNING.join_within / TUNING.bandwidth, output_type="ndarray")]
    pairs = np.ascontiguousarray(pairs[~anchored[pairs[:, 1]]], np.int32)
    first, second = pairs.T
    join_gain = scorer.joins(pairs) + np.where(anchored[first], cost[second], np.maximum(cost[first], cost[second]))
    cut_gain, side = scorer.cuts()
    cut_gain -= cost + TUNING.cut_cost

    best = np.maximum(cut_gain, 0)
    np.maximum.at(best, first, join_gain)
    np.maximum.at(best, second, join_gain)
    takes_any = anchored & (cut_gain <= 0)  # a nucleus may gather several fragments at once
    joined = (join_gain > 0) & (join_gain >= best[second]) & ((join_gain >= best[first]) | takes_any[first])
    target = np.arange(n_labels, dtype=np.int32)
    target[second[joined]] = first[joined]

    cut = (cut_gain > 0) & (cut_gain >= best)
    rows = np.flatnonzero(cut.take(label))
    nucleus_side = np.bincount(anchors.of_molecule[rows], 2.0 * side[rows] - 1, n_labels) > 0
    rows = rows[(side[rows] != nucleus_side[label[rows]]) & (anchors.of_molecule[rows] == 0)]
    result = target.take(label)
    result[rows] = (n_labels - 1 + np.cumsum(cut))[label[rows]]
    return result


def _anchored_confidence(label: np.ndarray, share: np.ndarray, outside: np.ndarray, anchors: Anchors) -> np.ndarray:
    """Borders between nuclei are surer than their broad profiles say; but a nucleus does not rule out background."""
    anchored = (label > 0) & (label <= len(anchors))
    doubt = 1 - share + outside * (TUNING.nucleus_odds - 1) * (anchored & (anchors.of_molecule == label))
    return share / (share + doubt * np.where(anchored, TUNING.anchored_doubt, 1))


def _unite_duplicates(strips: Strips, label: np.ndarray, confidence: np.ndarray) -> None:
    """Molecules on one spot all take the label of the surest among them."""
    repeats = (strips.position[:, 1:] == strips.position[:, :-1]).all(axis=0)
    rows = np.flatnonzero(np.r_[repeats, False] | np.r_[False, repeats])
    opens = ~np.r_[False, repeats][rows]
    spot = np.cumsum(opens) - 1
    surest = rows[np.lexsort((-confidence[rows], spot))[opens]][spot]
    confidence[rows] = np.where(label[rows] == label[surest], confidence[rows], 1 - confidence[rows])
    label[rows] = label[surest]
