"""Blurring mean shift in space and expression (Eq. 2-7), and the linkage of its modes. Lengths are in h_s."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from boms._kernels import vector
from boms._kernels.nearby import single_linkage
from boms._kernels.strips import LATTICE, Strips
from boms._method.geometry.frame import Frame
from boms._method.geometry.grid import values_at
from boms._method.meanshift.expression import (
    SMALL_INPUT,
    Particles,
    fit_loadings,
    reduced_expression,
    sample_neighbourhoods,
)
from boms._method.nuclei.evidence import Flows
from boms._types import Floats, Ints

FIRST_STRIP_HEIGHT = 0.5
TALLEST_STRIP = 2.0
LINK_DISTANCE = 0.25
FLOW_STEP = 0.1  # longer steps overshoot a nucleus

Steer = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class Shortcuts:
    """When molecules are treated as one. With the defaults, none are: the published algorithm to the letter."""

    start_radius: float = 0  # molecules this close share one expression vector from the start
    merge_radius: float = 0  # particles this close merge,
    merge_tolerance: float = 0  # if their cosine distance is within this
    kept_variance: float = 1  # share, of that in all the principal components

    @classmethod
    def suited_to(cls, n_molecules: int, n_nearby: float) -> Shortcuts:
        """`n_nearby` is the usual number of molecules within a bandwidth: a start radius pays only in dense tissue."""
        if n_molecules <= SMALL_INPUT:
            return cls(0, 0.02, 0.001)
        return cls(min(round(n_nearby / 15) / 100, 0.15), 0.1, 0.04, 0.92)


def molecules_within_bandwidth(strips: Strips) -> float:
    """The median number round a molecule. A kernel density counts a neighbour as a half on average."""
    density = vector.density.density(strips, np.zeros(len(strips), np.int32), len(strips) // 1500 + 1)
    return 2 * float(np.median(density)) - 1


def follow_flows(flows: Flows, frame: Frame, alpha: float) -> Steer:
    """Where there is a flow, a step is `alpha` of mean shift's and the rest of the flow's."""

    def steer(before: Floats, after: Floats) -> Floats:
        column, row = np.floor((frame.leave(before[:2]) - flows.origin) / flows.pixel).astype(np.intp).T
        flow = np.stack([values_at(flows.vectors[..., axis], row, column) for axis in (0, 1)])
        guided = alpha * (after[:2] - before[:2]) + (1 - alpha) * FLOW_STEP * flow
        after[:2] = np.where(flow.any(axis=0), before[:2] + np.rint(guided / LATTICE) * LATTICE, after[:2])
        return after

    return steer


def steps(
    start: Particles, range_bandwidth: float, n_iter: int, shortcuts: Shortcuts, steer: Steer | None = None
) -> Iterator[Particles]:
    """`start`, and the particles after each iteration. Each step overwrites the features of the one before.

    `steer` takes positions before and after a step and gives the ones to use.
    """
    yield start
    kernels = vector.shift
    position, features, mass, spare = start.position, start.features, start.mass, np.empty_like(start.features)
    for iteration in range(n_iter):
        # Taller strips keep the kernel's blocks compact as particles thin out.
        strips = Strips(position, TALLEST_STRIP / 2 if iteration < 4 else TALLEST_STRIP)
        slack = min(1 + 0.15 * iteration, 1.3)  # once particles are on their way, merging them matters less
        limits = slack * shortcuts.merge_radius, slack * shortcuts.merge_tolerance
        mass, length, parent = kernels.merge(strips, features, mass, *limits, spare)
        position = kernels.shift(strips, spare, length, mass, range_bandwidth, features)
        if steer is not None:
            position = steer(strips.position, position)
        yield Particles(position, features[: len(mass)], mass, parent)


def converge(states: Iterator[Particles]) -> Particles:
    """The last of `states`, with the particle of each molecule as `parent`."""
    parents = []
    for last in states:
        parents.append(last.parent)
    owner = parents.pop()
    for parent in reversed(parents):
        owner = owner.take(parent)
    return Particles(last.position, last.features.copy(), last.mass, owner)


def link_modes(position: Floats) -> Ints:
    """Groups 1..n of modes, by single linkage."""
    strips = Strips(position, FIRST_STRIP_HEIGHT)
    group = np.empty(position.shape[1], np.int32)
    group[strips.order] = single_linkage(strips, LINK_DISTANCE) + 1
    return group


def trajectories(
    xy: Floats,
    gene: Ints,
    n_genes: int,
    *,
    spatial_bandwidth: float,
    range_bandwidth: float,
    n_neighbors: int,
    n_iter: int,
) -> Floats:
    """Where each molecule is before the first iteration and after each, as an (n_iter + 1, n, 2) array."""
    frame = Frame.around(xy, spatial_bandwidth)
    strips = Strips(frame.enter(*xy.T), FIRST_STRIP_HEIGHT, gene.astype(np.int32))
    gene = gene.astype(np.int32)[strips.order]
    loadings = fit_loadings(sample_neighbourhoods(strips, gene, n_neighbors), n_genes)
    owner: Ints = np.argsort(strips.order)
    path = []
    shortcuts = Shortcuts.suited_to(len(gene), 0)
    for particles in steps(reduced_expression(strips, gene, n_neighbors, loadings), range_bandwidth, n_iter, shortcuts):
        owner = particles.parent[owner]
        path.append(frame.leave(particles.position[:2, owner]))
    return np.stack(path)
