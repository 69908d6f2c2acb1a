"""Molecules that come in any order, sorted on the shelf by cell, so that each cell is counted and outlined whole."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import shapely
from scipy import sparse

from boms._engine.ahead import map_ahead
from boms._engine.blocks import Cloud
from boms._engine.shelf import Shelved
from boms._engine.tallies import Tallies
from boms._method.counts import Crosstab
from boms._method.geometry.outlines import outlines
from boms._method.model import Model
from boms._method.nuclei.in_cells import CellNuclei, numbering
from boms._types import Bools, Floats, Ints, Objects

_GROUP = 2**20  # molecules
_STRAYS = 4.0  # the `outline_threshold` of a cell that is given without an outline: only its strays lie outside


class Gathering:
    """The molecules of the cells 1..n, in groups of cells that follow each other."""

    def __init__(self, sizes: Ints) -> None:
        """Each cell will have at least `sizes` molecules. No group is without any."""
        full = np.flatnonzero(sizes)
        group = (np.cumsum(sizes[full]) - sizes[full]) // _GROUP
        self._ends = np.r_[0, full[1:][np.diff(group) > 0], len(sizes)]
        group_sizes = np.diff(self._ends)
        self._group = np.r_[0, np.repeat(np.arange(len(group_sizes)), group_sizes)]
        self._group = self._group.astype(np.min_scalar_type(len(group_sizes)))  # which sorts in linear time
        self._pieces: list[list[tuple[Shelved, Shelved]]] = [[] for _ in group_sizes]
        self._in_nuclei = Crosstab()

    def add(self, cloud: Cloud, cell: Ints, confidence: Floats | None, is_outlined: Bools) -> None:
        """A cell that has no outline will get one round its molecules that are `is_outlined`."""
        assert cloud.nucleus is not None
        inner = np.flatnonzero(cloud.nucleus)
        self._in_nuclei.add(cloud.nucleus.take(inner), cell.take(inner))
        members = np.flatnonzero(cell)
        group = self._group.take(cell.take(members))
        sizes, members = np.bincount(group), members.take(np.argsort(group, kind="stable"))
        for pieces, rows in zip(self._pieces, np.split(members, np.cumsum(sizes)), strict=False):
            if len(rows):
                labels = (None if each is None else each.take(rows) for each in (cell, confidence, is_outlined))
                pieces.append((cloud.take(rows).shelved(), Shelved(*labels)))

    def in_nuclei(self, n_nuclei: int) -> sparse.csr_matrix:
        """How many molecules of each nucleus are in each cell. The first row and column are for none."""
        return self._in_nuclei.whole((n_nuclei + 1, len(self._group)))

    def counted(self, polygons: Objects, nuclei: CellNuclei, model: Model, n_threads: int) -> tuple[Tallies, Objects]:
        """The cells' tallies, and their `polygons` with a hull for each None. Only once."""
        count = partial(self._count, polygons, nuclei, model)
        tallies, outlined = zip(*map_ahead(count, enumerate(pairwise(self._ends)), n_threads), strict=True)
        return Tallies.join(list(tallies)), np.concatenate(outlined)

    def _count(
        self, polygons: Objects, nuclei: CellNuclei, model: Model, group: tuple[int, tuple[int, int]]
    ) -> tuple[Tallies, Objects]:
        index, (first, end) = group
        pieces, self._pieces[index] = self._pieces[index], []
        cloud, labels = Cloud.of(*(own for own, _ in pieces)), zip(*(own.load() for _, own in pieces), strict=True)
        cell, confidence, is_outlined = (None if each[0] is None else np.concatenate(each) for each in labels)
        assert cell is not None
        assert cloud.nucleus is not None
        cell, polygons = cell - np.int32(first), polygons[first:end].copy()
        if len(bare := np.flatnonzero(shapely.is_missing(polygons))):
            hull = numbering(bare, len(polygons)).take(cell) * is_outlined * (cloud.gene < model.n_genes)
            polygons[bare] = outlines(cloud.xy, hull, model.settings.spatial_bandwidth, _STRAYS)
        nuclei = replace(nuclei, cell=nuclei.cell - first, of_molecule=cloud.nucleus)
        return Tallies.of(cloud, cell, len(polygons), confidence, nuclei, model), polygons
