"""Molecules as the engine holds them: one compact block per input partition."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boms._engine.shelf import Shelved
from boms._method.geometry.boxes import Box, enclose, within
from boms._types import Bools, Column, Floats, Ints


@dataclass(frozen=True)
class Rows:
    """Every row of one partition, as arrays."""

    x: Floats
    y: Floats
    gene: Ints  # codes into `genes`, -1 for none
    genes: Column
    control: Bools  # per name in `genes`
    valid: Bools  # False rows stay unassigned
    z: Floats | None = None
    sample: Ints | None = None  # codes into `samples`
    samples: Sequence[str] = ("",)
    nucleus: Ints | None = None  # ids from a prior column
    count: Ints | None = None  # the molecules that each row stands for; one by default


RowLoader = Callable[[], Rows]


@dataclass(frozen=True)
class Cloud:
    """Some valid molecules of one sample."""

    x: Floats
    y: Floats
    gene: Ints
    row: Ints
    z: Floats | None = None
    nucleus: Ints | None = None
    count: Ints | None = None  # while it is set, an entry is a row that stands for this many molecules

    def __len__(self) -> int:
        return len(self.x)

    @property
    def xy(self) -> Floats:
        return np.stack([self.x, self.y], axis=1, dtype=np.float64)

    @property
    def box(self) -> Box:
        return float(self.x.min()), float(self.y.min()), float(self.x.max()), float(self.y.max())

    def take(self, rows: NDArray[np.integer | np.bool_]) -> Cloud:
        """The molecules that a mask or an index selects."""
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return replace(self, **{name: values.take(rows) for name, values in vars(self).items() if values is not None})

    def one_per_molecule(self) -> Cloud:
        """With each entry as often as it counts. The copies lie next to each other, and keep their `row`."""
        return (
            self if self.count is None else replace(self, count=None).take(np.repeat(np.arange(len(self)), self.count))
        )

    def with_depth(self) -> Cloud:
        """Without the molecules that lack a z, if there is one. In 2-D they count like any other."""
        return self if self.z is None else self.take(np.isfinite(self.z))

    def within(self, box: Box) -> Bools:
        return within(self.x, self.y, box)

    def shelved(self) -> Shelved:
        return Shelved(*vars(self).values())

    @classmethod
    def of(cls, *pieces: Shelved) -> Cloud:
        return cls.join([cls(*piece.load()) for piece in pieces])

    @classmethod
    def join(cls, clouds: Sequence[Cloud]) -> Cloud:
        if len(clouds) == 1:
            return clouds[0]
        columns = {field.name: [getattr(cloud, field.name) for cloud in clouds] for field in fields(cls)}
        return cls(**{name: np.concatenate(parts) for name, parts in columns.items() if parts[0] is not None})


@dataclass(frozen=True)
class Summary:
    """What the client learns of a block."""

    n_rows: int
    n_valid_rows: int
    genes: pd.DataFrame  # by name: control, count, and leftmost (the least x)
    boxes: dict[str, Box]  # by sample

    @property
    def size(self) -> int:
        """Its rows, or its molecules where a row stands for several."""
        return max(self.n_rows, int(self.genes["count"].sum()))


@dataclass(frozen=True)
class Block:
    """A partition's valid molecules by sample, with the partition's own gene codes and row numbers."""

    shelved: dict[str, Shelved]
    summary: Summary

    @property
    def clouds(self) -> dict[str, Cloud]:
        return {sample: Cloud.of(piece) for sample, piece in self.shelved.items()}


def load_block(loader: RowLoader) -> Block:
    rows = loader()
    gene: Ints = rows.gene.astype(np.int16 if len(rows.genes) < 2**15 else np.int32)
    cloud = Cloud(rows.x, rows.y, gene, np.arange(len(gene), dtype=np.uint32), rows.z, rows.nucleus, rows.count)
    cloud = cloud.take(rows.valid)
    leftmost = np.full(len(rows.genes), np.inf, cloud.x.dtype)
    codes = cloud.gene.astype(np.intp)
    np.minimum.at(leftmost, codes, cloud.x)
    counts = np.bincount(codes, cloud.count, len(rows.genes)).astype(np.int64)
    # Hundreds of blocks would each keep thousands of names of their own.
    names = pd.Index([sys.intern(name) if type(name) is str else name for name in rows.genes], object)
    genes = pd.DataFrame({"control": rows.control, "count": counts, "leftmost": leftmost}, names)

    clouds = {rows.samples[0]: cloud} if rows.sample is None else {}
    if rows.sample is not None:
        groups = pd.Series(cloud.row).groupby(rows.sample[rows.valid]).indices
        clouds = {rows.samples[code]: cloud.take(members) for code, members in groups.items()}
    clouds = {sample: cloud for sample, cloud in clouds.items() if len(cloud)}
    summary = Summary(len(gene), len(codes), genes, {sample: cloud.box for sample, cloud in clouds.items()})
    return Block({sample: cloud.shelved() for sample, cloud in clouds.items()}, summary)


def summary_of(block: Block) -> Summary:
    return block.summary


@dataclass(frozen=True)
class Renumbering:
    """Takes a block's gene codes and row numbers to the whole input's, and its rows to molecules."""

    codes: Ints
    first_row: np.uint32 | np.uint64  # wide enough for all rows

    def __call__(self, cloud: Cloud) -> Cloud:
        return replace(cloud, gene=self.codes.take(cloud.gene), row=cloud.row + self.first_row).one_per_molecule()


@dataclass(frozen=True)
class Census:
    """What is known of the whole input once it is loaded.

    Genes that occur are coded 0..n_genes-1 by abundance and position, not by name, so that renaming them changes no
    label. All control probes share the code `n_genes`.
    """

    panel: pd.Index  # the table's genes, sorted
    columns: Ints  # place in `panel` of each gene code
    n_molecules: int
    n_controls: int
    n_invalid_rows: int
    lengths: list[int]
    renumberings: list[Renumbering]
    boxes: list[dict[str, Box]]

    @property
    def n_genes(self) -> int:
        return len(self.columns)

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)

    @property
    def samples(self) -> dict[str, Box]:
        """The box round each sample, in order of name."""
        found: dict[str, list[Box]] = {}
        for boxes in self.boxes:
            for sample, box in boxes.items():
                found.setdefault(sample, []).append(box)
        return {sample: enclose(found[sample]) for sample in sorted(found)}

    def sources(self, names: Sequence[str]) -> dict[str, list[str]]:
        """For each sample in order of name: those of the `names`, one for each block, that it has molecules in."""
        found: dict[str, dict[str, None]] = {}
        for name, boxes in zip(names, self.boxes, strict=True):
            for sample in boxes:
                found.setdefault(sample, {})[name] = None
        return {sample: list(found[sample]) for sample in sorted(found)}

    @classmethod
    def of(cls, summaries: Sequence[Summary]) -> Census:
        genes = summaries[0].genes
        if len(summaries) > 1:
            stacked = pd.concat([summary.genes for summary in summaries])
            genes = stacked.groupby(level=0).agg({"control": "any", "count": "sum", "leftmost": "min"})
        control, count, leftmost = (genes[name].to_numpy() for name in ("control", "count", "leftmost"))
        panel = genes.index[~control]
        columns = np.lexsort((leftmost[~control], -count[~control]))[: np.count_nonzero(count[~control])]
        codes = np.full(len(genes), len(columns), np.int16 if len(columns) < 2**15 else np.int32)
        codes[np.flatnonzero(~control)[columns]] = np.arange(len(columns))

        lengths = [summary.n_rows for summary in summaries]
        row_type = np.uint32 if sum(lengths) < 2**32 else np.uint64
        renumberings = [
            Renumbering(codes[genes.index.get_indexer(summary.genes.index)], row_type(first))
            for summary, first in zip(summaries, np.cumsum([0, *lengths[:-1]]), strict=True)
        ]
        boxes = [summary.boxes for summary in summaries]
        n_molecules, n_controls = int(count[~control].sum()), int(count[control].sum())
        n_invalid_rows = sum(summary.n_rows - summary.n_valid_rows for summary in summaries)
        return cls(panel, columns, n_molecules, n_controls, n_invalid_rows, lengths, renumberings, boxes)
