"""Cells that the user gave. They stay as they are, and those that were found only add to them.

The molecules wait on the shelf, and are gone through by partition, by tile, and at last by cell.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import shapely
from dask.task_spec import List

from boms._engine.ahead import map_ahead
from boms._engine.blocks import Block, Census, Cloud, Renumbering, RowLoader, load_block
from boms._engine.columns import RowValues, as_columns, row_values
from boms._engine.executor import Executor, Graph
from boms._engine.gathering import Gathering
from boms._engine.shelf import Shelved, ShelvedColumn
from boms._engine.tallies import Cells, Found
from boms._engine.tiling import Tile, tile_pieces
from boms._log import logger
from boms._method.counts import Crosstab
from boms._method.geometry.frame import Frame
from boms._method.geometry.polygons import without_overlaps
from boms._method.model import Model
from boms._method.nuclei.in_cells import majority
from boms._method.refine.merging import Merged, nearest_cell
from boms._types import Column, Ints, Objects

_LARGEST = 8  # bandwidths, as the radius of the cell that the usual molecule lies in


@dataclass(frozen=True)
class GivenCells:
    """The cells 1..n of another segmentation."""

    name: str
    cell: ShelvedColumn  # of each input row
    ids: Column
    sample: Objects
    polygons: Objects  # in the molecules' frame; None for a cell that has none
    radius: float  # of the cell that the usual molecule lies in

    def check_size(self, bandwidth: float) -> None:
        if self.radius > _LARGEST * bandwidth:
            raise ValueError(
                f"`cells`: those of {self.name!r} are about {self.radius:.3g} in radius, but this tissue's are about "
                f"{bandwidth:.3g}. Give single cells, not regions or classes; or else set `spatial_bandwidth`."
            )


@dataclass(frozen=True)
class _Partition:
    block: Block  # with the given cells in place of nuclei
    renumber: Renumbering  # of the genes alone
    found: list[ShelvedColumn | None]  # for each row: its cell, confidence and nucleus

    @classmethod
    def of(
        cls, given: GivenCells, found: Found, loaders: Sequence[RowLoader], census: Census, keep_z: bool, index: int
    ) -> _Partition:
        """The molecules are read again, as tiles let go of theirs."""
        block, renumber, shelved = load_block(loaders[index]), census.renumberings[index], {}
        own = slice(int(renumber.first_row), int(renumber.first_row) + census.lengths[index])
        cell = np.asarray(given.cell[own])
        for sample, whole in block.clouds.items():
            cloud = replace(whole, z=whole.z if keep_z else None).with_depth()
            before = cell.take(cloud.row)
            before *= np.r_[False, given.sample == sample].take(before)  # not for control probes of another sample
            shelved[sample] = replace(cloud, nucleus=before).shelved()
        columns = [None if each is None else each[own] for each in found[:3]]
        return cls(Block(shelved, block.summary), replace(renumber, first_row=np.uint32(0)), columns)

    def _found(self, n_columns: int) -> list[Any]:
        return [None if each is None else np.asarray(each) for each in self.found[:n_columns]]

    def pairs(self, n_genes: int) -> Iterator[tuple[Ints, Ints]]:
        """The given and the found cell of each gene molecule."""
        [found] = self._found(1)
        for cloud, given in self._molecules():
            is_gene = cloud.gene < n_genes
            yield given[is_gene], found.take(cloud.row[is_gene]).astype(np.int32)

    def _molecules(self) -> Iterator[tuple[Cloud, Ints]]:
        """Of each sample, with their given cells."""
        for cloud in map(self.renumber, self.block.clouds.values()):
            assert cloud.nucleus is not None
            yield cloud, cloud.nucleus

    def offers(self, merged: Merged) -> Block:
        """The molecules of given cells; and with its number negated, those that are offered to one."""
        offer, shelved = merged.offers(*self._found(2)), {}
        for sample, cloud in self.block.clouds.items():
            assert cloud.nucleus is not None
            cell = merged.of_given.take(cloud.nucleus)
            cell = np.where(cell > 0, cell, -offer.take(cloud.row))
            shelved[sample] = Cloud(cloud.x, cloud.y, cloud.gene, cloud.row, nucleus=cell).take(cell != 0).shelved()
        return Block(shelved, self.block.summary)

    def decide(self, merged: Merged, taken: Ints, gathering: Gathering) -> tuple[Shelved, Shelved | None]:
        """Each row's cell and confidence. `taken` has the given cell that took it in, or 0."""
        found, sureness, nucleus = self._found(3)
        cell, confidence = np.zeros(len(found), np.uint32), None if sureness is None else sureness.copy()
        for cloud, given in self._molecules():
            rows = cloud.row.astype(np.intp)
            cell[rows] = own = merged.cells(given, found.take(rows), taken.take(rows))
            if confidence is not None:  # where the method would have chosen otherwise, its odds turn
                turned = rows[~merged.agrees(own, found.take(rows))]
                confidence[turned] = 1 - sureness.take(turned)
            sure = None if confidence is None else confidence.take(rows)
            gathering.add(replace(cloud, nucleus=nucleus.take(rows)), own, sure, given > 0)
        return Shelved(cell), None if confidence is None else Shelved(confidence)


def with_given_cells(
    given: GivenCells,
    found: Found,
    loaders: Sequence[RowLoader],
    census: Census,
    tiles: list[Tile],
    model: Model,
    executor: Executor,
) -> Found:
    """The cells that were `found` have any size."""
    load = partial(_Partition.of, given, found, loaders, census, model.settings.z_scale is not None)
    partitions, cells = list(map_ahead(load, range(len(loaders)), executor.n_threads)), found.cells
    merged = _merged(partitions, given, len(cells), model)
    taken = _taken_in(partitions, merged, census, tiles, model, executor)

    gathering, n_taken, decided = Gathering(merged.sizes), 0, []
    for part in taken.parts:
        [own] = part.load()
        n_taken += int(np.count_nonzero(own))
        decided.append(partitions.pop(0).decide(merged, own, gathering))
    holder = majority(gathering.in_nuclei(len(cells.nuclei.cell)))[1:]
    nuclei = replace(cells.nuclei, cell=np.where(holder > 0, holder, merged.of_found.take(cells.nuclei.cell)))
    outlined = np.r_[given.polygons[merged.kept], cells.polygons[merged.missed]]
    tallies, polygons = gathering.counted(outlined, nuclei, model, executor.n_threads)

    n_kept, is_empty = len(merged.kept), np.isnan(tallies.centres[:, 0])
    polygons[n_kept:] = without_overlaps(polygons[n_kept:], polygons[:n_kept])
    tallies.centres[is_empty, :2] = shapely.get_coordinates(shapely.point_on_surface(polygons[is_empty]))
    logger.info(
        "Kept %s cells of %r, which took in %s loose molecules, and added %s.",
        *(f"{n_kept:,}", given.name, f"{n_taken:,}", f"{len(merged.missed):,}"),
    )
    sample = np.r_[given.sample[merged.kept], cells.sample[merged.missed]]
    nuclei = nuclei.of_cells(np.arange(len(polygons) + 1))
    sureness = [own for _, own in decided if own is not None]
    return Found(
        ShelvedColumn([own for own, _ in decided], np.uint32),
        ShelvedColumn(sureness, np.float32) if sureness else None,
        None,
        Cells(sample, tallies, polygons, nuclei, given.ids[merged.kept]),
    )


def _merged(partitions: Sequence[_Partition], given: GivenCells, n_found: int, model: Model) -> Merged:
    shared = Crosstab()
    for partition in partitions:
        for pair in partition.pairs(model.n_genes):
            shared.add(*pair)
    table = shared.whole((len(given.ids) + 1, n_found + 1))
    return Merged.of(table, shapely.is_geometry(given.polygons), model.settings.min_molecules)


def _taken_in(
    partitions: Sequence[_Partition],
    merged: Merged,
    census: Census,
    tiles: list[Tile],
    model: Model,
    executor: Executor,
) -> ShelvedColumn:
    """For each row, the given cell that takes it in, or 0."""
    graph, block_ends = Graph(), np.cumsum(census.lengths)
    blocks = [graph.add(partition.offers, merged) for partition in partitions]
    tasks = [
        graph.add(_taken_in_tile, List(*own), tile, model.settings.spatial_bandwidth, block_ends)
        for tile, own in zip(tiles, tile_pieces(graph, blocks, census, tiles, model.halo, False, True), strict=True)
    ]
    [taken] = as_columns(executor.run(graph, tasks, "merging"), census.lengths, [np.int32(0)], {})
    return taken


def _taken_in_tile(pieces: Sequence[Shelved], tile: Tile, bandwidth: float, block_ends: Ints) -> RowValues:
    cloud = Cloud.of(*pieces)
    assert cloud.nucleus is not None
    cell, position = cloud.nucleus, Frame((*tile.core[:2], 0.0), bandwidth).enter(cloud.x, cloud.y)
    members, offered = np.flatnonzero(cell > 0), np.flatnonzero((cell < 0) & cloud.within(tile.core))
    nearest = nearest_cell(position.take(offered, axis=1), position.take(members, axis=1), cell.take(members))
    taken = offered[nearest == -cell.take(offered)]
    return row_values(block_ends, cloud.row.take(taken), -cell.take(taken))
