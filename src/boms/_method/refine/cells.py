"""Each molecule follows the network's flow, and joins the nearest centre. Lengths are in bandwidths."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from boms._kernels import vector
from boms._kernels.nearby import nearest_mode
from boms._kernels.strips import Strips
from boms._method.geometry.frame import Frame
from boms._method.geometry.grid import Grid
from boms._method.meanshift.modes import TALLEST_STRIP
from boms._method.network.architecture import OFFSET_UNIT
from boms._method.network.centres import Centres, Seeds
from boms._method.network.embedding import PIXELS_PER_BANDWIDTH
from boms._method.network.prediction import Predictor, grid_round
from boms._method.nuclei.evidence import Nuclei, Stains
from boms._types import Bools, Floats, Ints

_FOLLOWED = 0.85  # of a flow; where two cells' flows end in one place, the molecule's own place then decides
_REACH = 2.0  # from where a flow ends to a centre
_LEAST_INSIDE = -2.4  # log odds. Low, as a cell's molecules spill over the outline that the network draws
_OWNED = 0.75  # a centre this near a given nucleus's is that nucleus's
_DEPTH_WEIGHT = 0.7  # flows have not drawn molecules together in z, so it counts for less
_FEWEST_IN_LAYER = 5


@dataclass(frozen=True)
class Votes:
    """What the network says of each molecule."""

    aim: Floats  # (3, n): where its flow ends
    spread: Floats  # how far from there its cell's centre may be
    inside: Floats  # the log odds that it lies in a cell


@dataclass(frozen=True)
class Assignment:
    """Each molecule's cell, 0 for none, with the evidence for it."""

    cell: Ints
    has_nucleus: Bools  # per cell
    share: Floats  # of the nearest cell in it, against the others
    distance: Floats  # from its aim to that cell's centre
    peak: Floats  # how clear that centre is


def predict(
    position: Floats,
    gene: Ints,
    frame: Frame,
    predictor: Predictor,
    stains_on: Callable[[Grid], Stains | None],
    flat: bool,
) -> tuple[Votes, Seeds]:
    """Thick tissue is seen as overlapping layers, each as deep as a cell."""
    votes = Votes(position.copy(), np.ones(len(gene), np.float32), np.full(len(gene), -np.inf, np.float32))
    seeds = [Seeds(position[:, :0], position[:, :0], votes.spread[:0], np.zeros(0, bool))]
    for seen, own in [(slice(None), slice(None))] if flat else _layers(position[2]):
        grid, pixels = grid_round(np.ascontiguousarray(position[:, seen]), frame.origin[:2], frame.unit)
        stains = stains_on(grid)
        prediction = predictor(grid.shape, pixels, gene[seen], stains)
        dx, dy, spread, _, inside = vector.planes.sample(prediction.planes[:5], np.ascontiguousarray(pixels[:, own]))
        rows = own if flat else seen[own]  # type: ignore[index]
        votes.aim[:2, rows] += np.array([dx, dy]) * (_FOLLOWED * OFFSET_UNIT / PIXELS_PER_BANDWIDTH)
        votes.spread[rows], votes.inside[rows] = np.exp(spread) / PIXELS_PER_BANDWIDTH, inside
        seeds.append(Seeds.of(prediction, None if stains is None else stains.present, grid.start))
        if not flat:
            depth = _mean_depth(pixels, position[2, seen], grid.shape) * np.float32(_DEPTH_WEIGHT)
            at_seeds = seeds[-1].start[:2] * PIXELS_PER_BANDWIDTH - np.array(grid.start, np.float32)[:, None]
            seeds[-1].start[2] = position[2, seen].mean()
            seeds[-1].aim[2] = vector.planes.sample(depth, at_seeds)[0]
            votes.aim[2, rows] = vector.planes.sample(depth, np.ascontiguousarray(pixels[:, own]))[0]
    return votes, Seeds.join(seeds)


def _layers(z: Floats) -> Iterator[tuple[Ints, Bools]]:
    """The molecules within a bandwidth of each whole depth, and which of them are nearest to it."""
    nearest = np.rint(z)
    depths, counts = np.unique(nearest, return_counts=True)
    for depth in depths[counts >= _FEWEST_IN_LAYER]:
        seen = np.flatnonzero(np.abs(z - depth) < 1)
        yield seen, nearest[seen] == depth


def _mean_depth(pixels: Floats, z: Floats, shape: tuple[int, int]) -> Floats:
    """An image of the mean z round each pixel."""
    middle = np.rint(np.median(z))
    sums = vector.planes.splat(
        pixels, np.arange(len(z), dtype=np.int32), np.array([np.ones_like(z), z - middle]), *shape
    )
    sums = vector.planes.blur(vector.planes.blur(sums, 1), 2)
    return sums[1:] / (sums[0] + np.float32(1e-3)) + middle


def assign(votes: Votes, centres: Centres, nuclei: Nuclei | None, frame: Frame, rows: Ints) -> Assignment:
    """Cells 1..a are those of the given nuclei, whose `of_molecule[rows]` are in the order of `votes`."""
    position, peak, has_nucleus = centres.position, centres.peak, centres.has_nucleus
    label = np.arange(1, len(peak) + 1, dtype=np.int32)
    in_nucleus = np.zeros(len(rows), np.int32) if nuclei is None else nuclei.of_molecule.take(rows)
    if nuclei is not None and (n := len(nuclei.centres)):
        depth = np.bincount(in_nucleus, votes.aim[2], n + 1) / np.maximum(np.bincount(in_nucleus, minlength=n + 1), 1)
        anchors = frame.enter(*nuclei.centres.T)
        anchors[2] = depth[1:]
        owner = _owners(position, anchors, nuclei.covariances / frame.unit**2)
        position, peak, owner = position[:, owner >= 0], peak[owner >= 0], owner[owner >= 0]
        label = np.r_[1 : n + 1, np.where(owner > 0, owner, label[: len(owner)] + n)].astype(np.int32)
        position, peak = np.hstack([anchors, position]), np.r_[np.ones(n, np.float32), peak]
        has_nucleus = np.arange(len(peak)) < n
    elif nuclei is not None:
        has_nucleus = np.zeros(len(peak), bool)
    if not len(peak):
        nothing = np.zeros(len(rows), np.float32)
        return Assignment(np.zeros(len(rows), np.int32), has_nucleus, nothing, nothing + _REACH, nothing)

    modes = Strips(np.ascontiguousarray(position), TALLEST_STRIP)
    cell, distance, share = nearest_mode(modes, label.take(modes.order), votes.aim, votes.spread, _REACH)
    peak = np.r_[np.float32(0), peak].take(cell)
    cell *= votes.inside > _LEAST_INSIDE
    anchored = in_nucleus > 0
    cell[anchored], share[anchored], peak[anchored] = in_nucleus[anchored], 1, 1
    return Assignment(cell, has_nucleus, share, distance, peak)


def _owners(centres: Floats, anchors: Floats, covariances: Floats) -> Ints:
    """For each centre, 1 + the nucleus that it lies in or next to, or 0; or -1 if it stands for two nuclei."""
    (distance, second), (nearest, _) = (pair.T for pair in KDTree(anchors.T).query(centres.T, 2))
    (dx, dy, dz), (xx, xy, yy) = centres - anchors[:, nearest], covariances[nearest].T
    is_within = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy < 4 * (xx * yy - xy * xy)) & (np.abs(dz) < 1)
    return np.where(second < 2 * distance, -1, nearest + 1) * (is_within | (distance < _OWNED))
