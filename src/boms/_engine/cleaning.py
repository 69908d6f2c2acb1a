"""A whole decontamination: learn the pure profiles on a survey, then decide each molecule in the tile that holds it.

The ids that the loaders give, in `Rows.nucleus`, are the cells 1..n to start from.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from dask.task_spec import List

from boms._engine import memory
from boms._engine.blocks import Cloud, RowLoader
from boms._engine.columns import RowValues, as_columns, row_values
from boms._engine.executor import Executor, Graph
from boms._engine.run import as_is, load_blocks
from boms._engine.shelf import Shelved, ShelvedColumn, ShelvedMatrix
from boms._engine.survey import SURVEYED, Survey, gather_survey
from boms._engine.tiling import Squares, Tile, occupancy, plan_tiles, sizes_with_halos, tile_pieces
from boms._method.cleaning.fitting import fit_contamination
from boms._method.cleaning.layout import PATCH, REACH, Layout, usual_spread
from boms._method.cleaning.mixture import Contamination
from boms._method.cleaning.moves import likeliest_cells
from boms._method.counts import count_matrix
from boms._method.geometry.frame import Frame
from boms._types import Floats, Ints

FEWEST_CELLS = 10
_HALO = REACH + 2  # in cell radii: from a molecule to its cell's centre, to a source's centre, and to that one's edge
_SURVEYED_SHARE, _LARGEST_SURVEY = 16, 3_000_000  # deep slides need more molecules for as many cells


@dataclass(frozen=True)
class Cleaner:
    """What every tile is given."""

    origin: tuple[float, float]
    radius: float  # of the median cell
    z_scale: float | None  # makes the median cell as deep as it is wide; None where z tells nothing
    n_genes: int
    model: Contamination | None = None  # None if there were too few cells to learn from

    def layout(self, cloud: Cloud, near: tuple[float, float]) -> Layout:
        assert cloud.nucleus is not None
        step = PATCH * self.radius  # so that all tiles have the same patches
        x, y = self.origin + step * np.round((np.array(near) - self.origin) / step)
        z = None if self.z_scale is None else _filled(cloud.z)
        position = Frame((x, y, 0.0), self.radius, self.z_scale or 1.0).enter(cloud.x, cloud.y, z)
        return Layout.of(position, cloud.gene, cloud.nucleus, self.n_genes, has_z=z is not None)


@dataclass(frozen=True)
class Tally:
    """Where the gene molecules of a region went. A cell has a row in each tile that it reaches into."""

    ids: Ints
    counts: ShelvedMatrix  # a row for each of `ids`, a column for each gene of the panel
    of_cells: Ints  # for each of `ids`: the molecules that it held, and those that left
    of_genes: Shelved  # the same for each gene
    moves: Ints  # how many went to a neighbour, went to no cell, and were taken in from none

    @classmethod
    def of(cls, before: Ints, after: Ints, column: Ints, n_columns: int) -> Tally:
        places, ids = pd.factorize(np.r_[np.zeros(1, before.dtype), before, after], sort=True)
        before, after = np.split(places[1:], 2)
        held, moved = before > 0, before != after
        kinds = held, held & moved
        return cls(
            ids[1:],
            ShelvedMatrix.of(count_matrix(after, column, len(ids) - 1, n_columns)),
            np.column_stack([np.bincount(before[rows], minlength=len(ids))[1:] for rows in kinds]),
            Shelved(*(np.bincount(column[rows], minlength=n_columns) for rows in kinds)),
            np.array([np.count_nonzero(moved & rows) for rows in (held & (after > 0), after == 0, ~held)]),
        )

    @classmethod
    def join(cls, parts: Sequence[Tally]) -> Tally:
        return cls(
            np.concatenate([part.ids for part in parts]),
            ShelvedMatrix.join([part.counts for part in parts]),
            np.concatenate([part.of_cells for part in parts]),
            Shelved(*reduce(np.add, (np.array(part.of_genes.load()) for part in parts))),
            np.sum([part.moves for part in parts], axis=0),
        )


@dataclass(frozen=True)
class Cleaned:
    cell: ShelvedColumn  # of every input row
    tally: Tally
    panel: pd.Index
    lengths: list[int]
    cleaner: Cleaner


def clean(executor: Executor, loaders: Sequence[RowLoader]) -> Cleaned:
    """Decontaminate the rows that `loaders` give, one after the other."""
    memory.return_freed_memory()
    blocks, census = load_blocks(executor, loaders)
    if not census.n_molecules:
        raise ValueError("There are no molecules to decontaminate.")
    size = int(np.clip(census.n_molecules // _SURVEYED_SHARE, SURVEYED, _LARGEST_SURVEY))
    survey, graph = gather_survey(executor, blocks, census, size=size, with_ids=True), Graph()
    [cleaner] = executor.run(graph, [graph.add(_fit, survey, census.n_genes)], "fitting")
    del survey, graph
    memory.return_freed_memory()

    squares, halo, graph = Squares(cleaner.origin, cleaner.radius), _HALO * cleaner.radius, Graph()
    occupancies = executor.run(graph, [graph.add(occupancy, block, squares) for block in blocks], "planning")
    tiles = plan_tiles(occupancies, squares, halo, None)
    memory.limit_threads(int(sizes_with_halos(tiles, halo).max()), executor)
    graph = Graph()
    pieces = tile_pieces(graph, blocks, census, tiles, halo, cleaner.z_scale is not None, not executor.on_cluster)
    shared = graph.add(as_is, cleaner), graph.add(as_is, census.columns), len(census.panel), np.cumsum(census.lengths)
    tasks = [
        graph.add(_clean_tile, List(*own), tile, *shared, weight=tile.n_molecules)
        for tile, own in zip(tiles, pieces, strict=True)
    ]
    rows, tallies = zip(*executor.run(graph, tasks, "decontaminating"), strict=True)
    del graph, blocks
    [cell] = as_columns(rows, census.lengths, [np.uint32(0)], {})
    memory.return_freed_memory()
    return Cleaned(cell, Tally.join(tallies), census.panel, census.lengths, cleaner)


def _filled(z: Floats | None) -> Floats | None:
    """Molecules without a z are taken to lie at the usual one."""
    if z is None or (known := np.isfinite(z)).all():
        return z
    return np.where(known, z, np.median(z[known]) if known.any() else 0)


def _fit(survey: Survey, n_genes: int) -> Cleaner:
    cloud = survey.cloud
    assert cloud.nucleus is not None
    spread = (usual_spread(cloud.x, cloud.nucleus) + usual_spread(cloud.y, cloud.nucleus)) / 2
    if not spread or np.count_nonzero(np.unique(cloud.nucleus)) < FEWEST_CELLS:
        left, top, right, bottom = cloud.box
        return Cleaner(survey.origin, max(right - left, bottom - top) / 100 or 1.0, None, n_genes)
    depth = 0 if cloud.z is None else usual_spread(cloud.z, cloud.nucleus)
    cleaner = Cleaner(survey.origin, 2 * spread**0.5, (spread / depth) ** 0.5 if depth else None, n_genes)
    model = fit_contamination(cleaner.layout(cloud, survey.origin))
    return Cleaner(cleaner.origin, cleaner.radius, cleaner.z_scale, n_genes, model)


def _clean_tile(
    pieces: Sequence[Shelved], tile: Tile, cleaner: Cleaner, columns: Ints, n_columns: int, block_ends: Ints
) -> tuple[RowValues, Tally]:
    """The rows of the tile's core that have a cell, and their cells. Control probes stay where they are."""
    cloud = Cloud.of(*pieces)
    assert cloud.nucleus is not None
    is_gene, in_core, cell = cloud.gene < cleaner.n_genes, cloud.within(tile.core), cloud.nucleus.copy()
    if cleaner.model is not None and cell[is_gene].any():
        cell[is_gene] = likeliest_cells(cleaner.layout(cloud.take(is_gene), tile.core[:2]), cleaner.model)
    counted, placed = is_gene & in_core, in_core & (cell > 0)
    tally = Tally.of(cloud.nucleus[counted], cell[counted], columns[cloud.gene[counted]], n_columns)
    return row_values(block_ends, cloud.row[placed], cell[placed]), tally
