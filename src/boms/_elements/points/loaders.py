"""Points elements as the engine's loaders: a picklable call per partition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import dask.dataframe as dd
import numpy as np
import pandas as pd

from boms._codes import encode
from boms._elements.lookup import require_column
from boms._elements.points.columns import Partition, partitions
from boms._elements.points.fields import refuse_stacked_fields
from boms._elements.points.molecules import Exclude, RowReader, as_float
from boms._elements.transforms import into_first_frame
from boms._engine.blocks import Rows
from boms._types import Bools, Ints

_XENIUM_COLUMNS = {"qv", "overlaps_nucleus"}


class NucleusIds(Protocol):
    """How a prior that is a points column gives each row its nucleus."""

    @property
    def columns(self) -> list[str]: ...

    def __call__(self, frame: pd.DataFrame) -> Ints: ...


@dataclass(frozen=True)
class Selection:
    """The user's choice of columns and rows."""

    feature_key: str | None
    count_key: str | None
    min_qv: float | None
    exclude: Exclude
    mask_key: str | None
    sample_key: str | None
    z_scale: float | str | None
    counted_key: str | None = None  # a second mask, which the run has made itself

    @property
    def reading(self) -> dict[str, Any]:
        """As arguments of `molecule_batches`."""
        return {name: getattr(self, name) for name in ("feature_key", "count_key", "min_qv", "exclude")}

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.mask_key, self.counted_key, self.sample_key) if name is not None]

    def allows(self, frame: pd.DataFrame, n_rows: int) -> Bools:
        """The rows that no mask leaves out."""
        allowed = np.ones(n_rows, bool)
        for name in filter(None, (self.mask_key, self.counted_key)):
            allowed &= frame[name].to_numpy(bool, na_value=False)
        return allowed


@dataclass(frozen=True)
class PartitionLoader:
    partition: Partition
    reader: RowReader
    selection: Selection
    with_z: bool
    nucleus_ids: NucleusIds | None

    def __call__(self) -> Rows:
        sample_key = self.selection.sample_key
        names = [*self.reader.columns, *["z"] * self.with_z, *self.selection.columns]
        names += self.nucleus_ids.columns if self.nucleus_ids else []
        frame = self.partition.load(list(dict.fromkeys(names)))
        rows = self.reader(frame)
        rows.valid[:] &= self.selection.allows(frame, len(frame))
        if self.with_z:
            rows = replace(rows, z=as_float(frame["z"]).astype(np.float32, copy=False))
        if sample_key is not None:
            sample, samples = encode(frame[sample_key])
            rows = replace(rows, sample=sample, samples=list(samples), valid=rows.valid & (sample >= 0))
        return replace(rows, nucleus=self.nucleus_ids(frame)) if self.nucleus_ids else rows


def loaders_of(
    elements: Sequence[dd.DataFrame], selection: Selection, system: str | None, nucleus_ids: NucleusIds | None
) -> list[list[PartitionLoader]]:
    """The loaders of each element, in the first one's frame."""
    with_z = selection.z_scale is not None and all("z" in points.columns for points in elements)
    if not with_z and selection.z_scale not in (None, "auto"):
        raise ValueError("`z_scale` asks for 3-D, but the points have no column 'z'. Pass z_scale=None.")
    if selection.z_scale == "auto" and any(_XENIUM_COLUMNS & set(points.columns) for points in elements):
        with_z = False  # its z is finely resolved, but its sections are thin
    loaders = []
    for points, matrix in zip(elements, into_first_frame(elements, system), strict=True):
        check_columns(points, selection, nucleus_ids)
        reader = RowReader.of(
            points, selection.feature_key, selection.count_key, selection.min_qv, selection.exclude, matrix
        )
        loaders.append([PartitionLoader(part, reader, selection, with_z, nucleus_ids) for part in partitions(points)])
    return loaders


def check_columns(points: dd.DataFrame, selection: Selection, nucleus_ids: NucleusIds | None) -> None:
    """Refuse a choice of columns that the points do not allow."""
    if selection.sample_key is not None:
        require_column(points, selection.sample_key, "sample_key")
    elif selection.mask_key is None and not set(points.columns) >= _XENIUM_COLUMNS:  # Xenium has no local positions
        refuse_stacked_fields(points)
    if selection.mask_key is not None:
        require_column(points, selection.mask_key, "mask_key")
        if not pd.api.types.is_bool_dtype(dtype := points.dtypes[selection.mask_key]):
            raise ValueError(f"`mask_key`: the column {selection.mask_key!r} must be boolean, but is {dtype}.")
    for name in nucleus_ids.columns if nucleus_ids else ():
        require_column(points, name, "prior")
