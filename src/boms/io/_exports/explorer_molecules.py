"""The molecules of an export for Xenium Explorer: a pyramid of tiles and maps of density, made a tile at a time.

The layout is the one that Sopa writes, which needs about 150 bytes of memory for each molecule.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd

from boms._engine.shelf import Shelved
from boms._types import Floats, Ints
from boms.io._exports.zipped_zarr import write_array, write_group

# Sides in micrometres. A tile is made of whole bins.
_TILE, _BIN, _METRICS_BIN = 250.0, 10.0, 20.0
_THINNING = 4  # from one level to the next, whose tiles are twice as wide
_QUALITY = 40
_NONE = 2**16 - 1
_N_KINDS = 9  # of probes, of which genes are the first

_Tiles = dict[tuple[int, int], list[Shelved]]  # by column and row: x, y, gene and a serial number


def write_molecules(path: Path, batches: Iterable[tuple[Floats, Ints]], genes: Sequence[str], corner: Floats) -> None:
    """From batches of positions between 0 and `corner` in micrometres, and places in `genes`."""
    tiles, density, rng = _in_tiles(batches), _Density(len(genes), corner), np.random.default_rng(0)
    sizes: list[dict[str, int]] = []
    with ZipFile(path, "w") as file:
        for level in count():
            coarser: _Tiles = defaultdict(list)
            is_last = tiles.keys() <= {(0, 0)}
            write_group(file, f"grids/{level}")
            sizes.append({})
            for column, row in sorted(tiles):
                pieces = zip(*(piece.load() for piece in tiles.pop((column, row))), strict=True)
                x, y, gene, _ = arrays = [np.concatenate(each) for each in pieces]
                _write_tile(file, f"grids/{level}/{column},{row}", *arrays)
                sizes[level][f"{column},{row}"] = len(x)
                if not level:
                    density.add(x, y, gene)
                kept = np.sort(rng.choice(len(x), -(-len(x) // _THINNING), replace=False, shuffle=False))
                coarser[column // 2, row // 2].append(Shelved(*(each[kept] for each in arrays)))
            if is_last:
                break
            tiles = coarser
        write_group(file, "grids", _grid_attributes(sizes))
        density.write(file, genes)
        for name in ("gene_category", "codeword_category"):
            write_array(file, name, np.tile(np.arange(_N_KINDS) == 0, (len(genes), 1)))
        write_group(file, "", _attributes(genes, sum(sizes[0].values())) | density.metrics_attributes)


def _in_tiles(batches: Iterable[tuple[Floats, Ints]]) -> _Tiles:
    tiles: _Tiles = defaultdict(list)
    n_molecules = 0
    for xy, gene in batches:
        x, y = xy.T.clip(0).astype(np.float32)
        arrays = x, y, gene.astype(np.uint16), np.arange(n_molecules, n_molecules + len(x), dtype=np.uint32)
        keys = pd.Series(_places(x, _TILE) << 32 | _places(y, _TILE))
        for key, rows in keys.groupby(keys).indices.items():
            tiles[divmod(int(key), 2**32)].append(Shelved(*(each.take(rows) for each in arrays)))
        n_molecules += len(x)
    return tiles


def _places(values: Floats, side: float) -> Ints:
    return (values.astype(np.float64) / side).astype(np.int64)


def _write_tile(file: ZipFile, path: str, x: Floats, y: Floats, gene: Ints, serial: Ints) -> None:
    z, ones, none = np.zeros_like(x), np.ones((len(x), 1), np.uint8), np.full(len(x), _NONE, np.uint16)
    z[0] = 1e-4  # Sopa found that Explorer misreads a tile whose z is all zero
    ids = np.column_stack([serial, none])
    write_group(file, path)
    for name, values in {
        "location": np.column_stack([x, y, z]),
        "gene_identity": gene[:, None],
        "codeword_identity": np.column_stack([gene, none]),
        "quality_score": ones * np.float32(_QUALITY),
        "valid": ones,
        "status": ones,
        "id": ids,
        "uuid": ids,
    }.items():
        write_array(file, f"{path}/{name}", values)


class _Density:
    """Counts in bins: of each gene, as a sparse matrix with a row for each gene and row of bins, and of all."""

    def __init__(self, n_genes: int, corner: Floats) -> None:
        self._n_columns, self._n_rows = (_places(corner, _BIN) + 2).tolist()
        self._sizes = np.zeros(n_genes * self._n_rows, np.int64)
        self._entries: list[Shelved] = []
        self._totals: Floats = np.zeros(tuple(_places(corner, _METRICS_BIN)[::-1] + 2), np.float32)

    def add(self, x: Floats, y: Floats, gene: Ints) -> None:
        """A whole tile. They must come from left to right, so that the columns of each row ascend."""
        row = gene.astype(np.int64) * self._n_rows + _places(y, _BIN)
        keys, counts = np.unique(row * self._n_columns + _places(x, _BIN), return_counts=True)
        row, column = np.divmod(keys, self._n_columns)
        rows, first, sizes = np.unique(row, return_index=True, return_counts=True)
        place_in_row = np.arange(len(row)) + np.repeat(self._sizes[rows] - first, sizes)
        self._sizes[rows] += sizes
        narrow = (each.astype(np.uint16) for each in (place_in_row, column, counts.clip(max=_NONE)))
        self._entries.append(Shelved(row.astype(np.uint32), *narrow))
        bins = _places(y, _METRICS_BIN) * self._totals.shape[1] + _places(x, _METRICS_BIN)
        np.add.at(self._totals.ravel(), bins, np.float32(1))

    def _by_row(self, starts: Ints) -> Iterator[Ints]:
        """The columns, and then the counts."""
        for which in range(2):
            values = np.empty(starts[-1], np.uint16)
            for row, place_in_row, *given in (piece.load() for piece in self._entries):
                values[starts.take(row) + place_in_row] = given[which]
            yield values

    def write(self, file: ZipFile, genes: Sequence[str]) -> None:
        grid = {"grid_size": [_BIN, _BIN], "rows": self._n_rows, "cols": self._n_columns}
        write_group(file, "density")
        write_group(file, "density/gene", grid | {"origin": {"x": 0.0, "y": 0.0}, "gene_names": genes})
        write_array(file, "density/gene/indptr", starts := np.r_[0, np.cumsum(self._sizes)], np.uint32)
        for name, values in zip(("indices", "data"), self._by_row(starts), strict=True):
            write_array(file, f"density/gene/{name}", values)
        # All molecules, the decoded ones, and two kinds of control
        write_array(file, "metrics_density", self._totals[..., None] * np.array([1, 1, 0, 0], np.float32))

    @property
    def metrics_attributes(self) -> dict[str, object]:
        return {
            f"metrics_density_{axis}_{name}": value
            for axis, n in zip("yx", self._totals.shape, strict=True)
            for name, value in {"count": n, "origin": 0.0, "spacing": _METRICS_BIN}.items()
        }


def _grid_attributes(sizes: list[dict[str, int]]) -> dict[str, object]:
    return {
        "number_levels": len(sizes),
        "grid_size": [_TILE],
        "grid_zip": False,
        "grid_key_names": ["grid_x_loc", "grid_y_loc"],
        "grid_keys": [list(level) for level in sizes],
        "grid_number_objects": [list(level.values()) for level in sizes],
        "grid_array_shapes": [[{}] * len(level) for level in sizes],
    }


def _attributes(genes: Sequence[str], n_molecules: int) -> dict[str, object]:
    return {
        "name": "RnaDataset",
        "major_version": 4,
        "minor_version": 1,
        "data_format": 0,
        "dataset_uuid": "boms",
        "spatial_units": "micron",
        "coordinate_space": "refined-final_global_micron",
        "number_rnas": n_molecules,
        "number_genes": len(genes),
        "gene_names": genes,
        "gene_index_map": {name: place for place, name in enumerate(genes)},
        "codeword_count": len(genes),
        "codeword_gene_names": genes,
        "codeword_gene_mapping": list(range(len(genes))),
    }
