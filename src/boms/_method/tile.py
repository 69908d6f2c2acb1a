"""The whole method on one tile."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from boms._kernels.nearby import nearest_label
from boms._kernels.strips import Strips
from boms._method.geometry.frame import Frame
from boms._method.meanshift import modes as meanshift
from boms._method.meanshift.expression import Particles, expression_round, reduced_expression
from boms._method.model import Model
from boms._method.network.centres import find_centres
from boms._method.nuclei.evidence import Evidence, Flows, Nuclei
from boms._method.nuclei.in_cells import CellNuclei
from boms._method.refine.cells import assign
from boms._method.refine.confidence import confidence_of
from boms._method.refine.regions import draw_regions
from boms._method.refine.votes import in_depth, in_section
from boms._types import Bools, Floats, Ints, Objects

# A control probe lies in a cell if one of its nearest molecules does, and is near enough (in bandwidths).
_CONTROL_NEIGHBOURS = 3
_CONTROL_REACH = 0.5


@dataclass(frozen=True)
class Modes:
    """Where mean shift took the molecules."""

    position: Floats  # (modes, 2 or 3), in the molecules' coordinates
    features: Floats
    of_molecule: Ints
    rows: Ints | None = None

    def of_rows(self, chosen: Bools, rows: Ints) -> Modes:
        return replace(self, of_molecule=self.of_molecule[chosen], rows=rows[chosen])


@dataclass(frozen=True)
class Labels:
    """Cells 1..n of a tile's molecules, 0 for background."""

    cell: Ints
    confidence: Floats | None
    outlines: Objects  # per cell; None where the network's field drew none
    nuclei: CellNuclei
    modes: Modes | None


class TilePrior(NamedTuple):
    """What a prior can tell of a tile's molecules. Each takes time, so it is asked for only where it is used."""

    evidence: Callable[[], Evidence]
    nuclei: Callable[[], Nuclei | None]
    flows: Callable[[], Flows]


def label_tile(position: Floats, gene: Ints, frame: Frame, model: Model, prior: TilePrior | None) -> Labels:
    """Segment molecules at `position` in `frame`. Control probes, coded `model.n_genes`, only follow."""
    settings, is_gene = model.settings, gene < model.n_genes
    cell, confidence = np.zeros(len(gene), np.int32), np.ones(len(gene), np.float32) if settings.refine else None
    rows, controls = np.flatnonzero(is_gene), np.flatnonzero(~is_gene)
    if not len(rows):
        return Labels(cell, confidence, np.zeros(0, object), CellNuclei.none(len(cell)), None)
    gene = gene.take(rows).astype(np.int32)
    strips = Strips(position.take(rows, axis=1) if len(controls) else position, meanshift.FIRST_STRIP_HEIGHT, gene)
    rows, gene = rows.take(strips.order), gene.take(strips.order)

    steer, modes, outlines, nuclei = None, None, None, None
    if prior is not None and settings.alpha is not None:
        steer = meanshift.follow_flows(prior.flows(), frame, settings.alpha)
    if model.predictor is None or confidence is None:
        particles = _published(strips, gene, model, steer)
        group = meanshift.link_modes(particles.position).take(particles.parent)
        mode_of = np.zeros(len(cell), np.int32)
        mode_of[rows] = particles.parent
        modes = Modes(
            frame.leave(particles.position[: 2 if settings.z_scale is None else 3]), particles.features, mode_of
        )
        n_cells = int(group.max())
        group *= np.bincount(group).take(group) >= settings.min_molecules
    else:
        evidence = Evidence() if prior is None else prior.evidence()
        predict = in_section if settings.z_scale is None else in_depth
        votes, seeds, field = predict(strips.position, gene, frame, model.predictor, evidence.stains_on)
        expression_at = None
        if model.loadings is not None:
            expression_at = partial(expression_round, strips, gene, settings.n_neighbors, model.loadings)
        centres = find_centres(seeds, settings.n_iter, settings.range_bandwidth, expression_at, steer)
        anchors = evidence.anchors and replace(evidence.anchors, of_molecule=evidence.anchors.of_molecule.take(rows))
        found = assign(votes, centres, anchors, frame)
        n_cells = int(found.label.max(initial=0))
        if field is not None and n_cells:
            regions = draw_regions(field, found, anchors, model.origin)
            found, outlines, nuclei = regions.found, regions.outlines, regions.nuclei
        if evidence.anchors is not None:
            given = evidence.anchors
            nuclei = CellNuclei(given.polygons, given.leaders[1:], given.of_molecule)
        elif nuclei is not None:
            nuclei = nuclei.among(rows, len(cell))
        group = found.cell
        group *= np.bincount(group).take(group) >= settings.min_molecules
        confidence[rows] = confidence_of(votes, found, gene, model.predictor.embedding, field)
    cell[rows] = group
    if nuclei is None and outlines is None and prior is not None and (seen := prior.nuclei()) is not None:
        nuclei = CellNuclei.by_majority(seen.polygons, seen.of_molecule * is_gene, cell)
    outlines = np.full(n_cells, None) if outlines is None else outlines

    if len(controls):
        numbers = np.arange(1, len(rows) + 1, dtype=np.int32) * (group > 0)
        near = nearest_label(strips, numbers, position.take(controls, axis=1), _CONTROL_REACH, _CONTROL_NEIGHBOURS)
        controls, near = controls[near > 0], rows[near[near > 0] - 1]
        cell[controls] = cell[near]
        if confidence is not None:
            confidence[controls] = confidence[near]
    return Labels(cell, confidence, outlines, nuclei or CellNuclei.none(len(cell)), modes)


def _published(strips: Strips, gene: Ints, model: Model, steer: meanshift.Steer | None) -> Particles:
    settings = model.settings
    assert model.loadings is not None  # only the network can do without
    start = reduced_expression(strips, gene, settings.n_neighbors, model.loadings, model.shortcuts.start_radius)
    states = meanshift.steps(start, settings.range_bandwidth, settings.n_iter, model.shortcuts, steer)
    del start  # the features are most of a tile's memory
    return meanshift.converge(states)
