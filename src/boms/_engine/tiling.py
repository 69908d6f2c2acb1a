"""Cutting the tissue into tiles that follow its density. The cuts depend on data and parameters, never on threads."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from dask.task_spec import TaskRef

from boms._engine.blocks import Block, Census, Cloud, Renumbering
from boms._engine.executor import Graph, Handle
from boms._engine.shelf import Shelved
from boms._method.geometry.boxes import Box, enclose, meet, padded
from boms._types import Floats, Ints, Numbers

SQUARE = 4  # side of the squares that tiles are made of, in bandwidths
_WIDEST = 220  # in bandwidths: bounds a tile's image, and the rounding of positions within it
_ONE_TILE = 40_000
_SMALL_TILE, _LARGE_TILE = 180_000, 400_000
_LIMIT = 2**30  # of a square's index; molecules further off than that stay unassigned

Occupancy = dict[str, tuple[Ints, Ints]]


@dataclass(frozen=True)
class Tile:
    sample: str
    core: Box
    n_molecules: int


@dataclass(frozen=True)
class Squares:
    """Squares that start at `origin`."""

    origin: tuple[float, float]
    bandwidth: float

    def of(self, cloud: Cloud) -> Ints:
        """The column and row of each molecule's square, packed into one integer."""
        packed = np.zeros(len(cloud), np.int64)
        for values, origin in zip((cloud.x, cloud.y), self.origin, strict=True):
            index = np.subtract(values, origin, dtype=np.float64)
            index /= SQUARE * self.bandwidth
            packed <<= 32
            packed += np.clip(np.floor(index, out=index), -_LIMIT, _LIMIT, out=index).astype(np.int64) + _LIMIT
        return packed

    @staticmethod
    def unpack(packed: Ints) -> Ints:
        """The (2, n) columns and rows that `of` packed."""
        return np.stack([packed >> 32, packed & 0xFFFFFFFF]) - _LIMIT

    def box(self, low: Ints, high: Ints) -> Box:
        x0, y0, x1, y1 = (np.r_[low, high + 1] * (SQUARE * self.bandwidth) + np.tile(self.origin, 2)).tolist()
        return x0, y0, x1, y1


def occupancy(block: Block, squares: Squares) -> Occupancy:
    """Each sample's occupied squares and their numbers of molecules."""
    return {
        sample: np.unique(np.repeat(squares.of(cloud), 1 if cloud.count is None else cloud.count), return_counts=True)
        for sample, cloud in block.clouds.items()
    }


def plan_tiles(occupancies: Sequence[Occupancy], squares: Squares, halo: float, tile_size: float | None) -> list[Tile]:
    """Halve each sample until its parts are small enough, and shrink each to the squares that hold molecules."""
    total = sum(int(counts.sum()) for part in occupancies for _, counts in part.values())
    most = np.clip(total / 8, _SMALL_TILE, _LARGE_TILE)
    widest = min(_WIDEST, np.inf if tile_size is None else tile_size / squares.bandwidth) / SQUARE
    narrowest = 4 * halo / (SQUARE * squares.bandwidth)  # narrower tiles would be mostly halo

    def halve(indices: Ints, counts: Numbers) -> Iterator[tuple[Box, int]]:
        low, high, n = indices.min(axis=1), indices.max(axis=1), int(counts.sum())
        axis = int(np.argmax(high - low))
        side, along = high[axis] - low[axis] + 1, indices[axis]
        too_full = n > min(most, max(_ONE_TILE, 0.9 * total)) and (side > narrowest or n > 4 * _LARGE_TILE)
        if side == 1 or not (too_full or side > widest):
            yield squares.box(low, high), n
            return
        cut = low[axis] + side // 2
        if too_full and side < 2**20:
            cut = low[axis] + 1 + np.abs(np.cumsum(np.bincount(along - low[axis], counts))[:-1] - n / 2).argmin()
        for half in (along < cut, along >= cut):
            yield from halve(indices[:, half], counts[half])

    tiles = []
    for sample in sorted({sample for part in occupancies for sample in part}):
        parts = [part[sample] for part in occupancies if sample in part]
        packed, place = np.unique(np.concatenate([packed for packed, _ in parts]), return_inverse=True)
        counts = np.bincount(place, np.concatenate([counts for _, counts in parts]))
        indices = squares.unpack(packed)
        if (near := (np.abs(indices) < _LIMIT).all(axis=0)).any():
            tiles += [Tile(sample, core, n) for core, n in halve(indices[:, near], counts[near])]
    return tiles


def sizes_with_halos(tiles: Sequence[Tile], halo: float) -> Floats:
    """About how many molecules each tile works on, if its surroundings are as dense as itself."""
    counts, cores = np.array([tile.n_molecules for tile in tiles]), np.array([tile.core for tile in tiles])
    return np.minimum(counts * (1 + 2 * halo / (cores[:, 2:] - cores[:, :2])).prod(axis=1), counts.sum())


def tile_pieces(
    graph: Graph, blocks: Sequence[Handle], census: Census, tiles: list[Tile], halo: float, keep_z: bool, consume: bool
) -> list[list[TaskRef]]:
    """For each tile, its molecules from each block."""
    boxes = np.array([padded(tile.core, halo) for tile in tiles])
    samples = np.array([tile.sample for tile in tiles], object)
    pieces: list[list[TaskRef]] = [[] for _ in tiles]
    for block, renumber, block_boxes in zip(blocks, census.renumberings, census.boxes, strict=True):
        for sample, box in block_boxes.items():
            if not len(reached := np.flatnonzero((samples == sample) & meet(boxes, box))):
                continue
            split = graph.add(split_block, block, renumber, sample, boxes[reached], keep_z, consume)
            for number, index in enumerate(reached.tolist()):
                pieces[index].append(graph.add(operator.getitem, split, number))
    return pieces


def split_block(
    block: Block, renumber: Renumbering, sample: str, boxes: Floats, keep_z: bool, consume: bool
) -> list[Shelved]:
    """The block's molecules in each box. Boxes near in the list lie near in space, so the search halves each time.

    With `consume` they leave the block, so that memory falls as tiles finish. A cluster may need them again.
    """

    def descend(cloud: Cloud, boxes: Floats) -> list[Shelved]:
        if len(boxes) <= 4:
            return [renumber(cloud.take(cloud.within(box))).shelved() for box in boxes]
        halves = np.array_split(boxes, 2)
        return [piece for half in halves for piece in descend(cloud.take(cloud.within(enclose(half))), half)]

    cloud = Cloud.of(block.shelved.pop(sample) if consume else block.shelved[sample])
    return descend(cloud if keep_z else replace(cloud, z=None), boxes)
