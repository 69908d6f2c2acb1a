"""Tables in which a row stands for several molecules."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from boms._elements.points.counts import are_counts, as_counts
from boms._vendors import STEREOSEQ_EXONS
from boms.io._readers.tables.layout import Layout
from boms.io._readers.tables.raw import BATCH_ROWS, Batches, RawTable


def holds_counts(raw: RawTable, layout: Layout) -> bool:
    """Whether the column that is named like a count is one."""
    first = next(filter(len, raw.batches()), None)
    if first is None or layout.count is None:
        return True
    written = first[layout.names.index(layout.count)].to_pandas().astype(str).str.replace(",", ".")
    return are_counts(pd.to_numeric(written, errors="coerce").dropna(), layout.count)


def one_row_per_molecule(batches: Batches, count: str) -> Batches:
    """Repeat each row `count` times. That column becomes 1, so that its sum holds and nothing is repeated twice."""
    for batch in batches:
        ends = np.cumsum(as_counts(batch[count].to_pandas().rename(count)), dtype=np.int64)
        for start in range(0, ends[-1], BATCH_ROWS):
            molecule = np.arange(start, min(start + BATCH_ROWS, ends[-1]))
            row = np.searchsorted(ends, molecule, side="right")
            columns = dict(zip(batch.schema.names, batch.take(row).columns, strict=True))
            columns[count] = np.ones(len(row), np.uint8)
            if (exons := columns.get(STEREOSEQ_EXONS)) is not None and pa.types.is_integer(exons.type):
                columns[STEREOSEQ_EXONS] = pc.greater_equal(exons, ends[row] - molecule).cast(pa.uint8())
            yield pa.record_batch(columns)
