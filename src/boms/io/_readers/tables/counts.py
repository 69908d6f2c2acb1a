"""Tables in which a row stands for several molecules."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boms._vendors import STEREOSEQ_EXONS
from boms.io._readers.tables.raw import BATCH_ROWS, Batches


def one_row_per_molecule(batches: Batches, count: str) -> Batches:
    """Repeat each row `count` times. That column becomes 1, so that its sum holds and nothing is repeated twice."""
    for batch in batches:
        counts = batch[count].to_numpy(zero_copy_only=False)
        if len(bad := counts[~((counts >= 0) & (counts < 2**31) & (counts == np.floor(counts)))]):
            raise ValueError(f"{count} must be a whole number of molecules, got {bad[0]}.")
        ends = np.cumsum(counts, dtype=np.int64)
        for start in range(0, ends[-1], BATCH_ROWS):
            molecule = np.arange(start, min(start + BATCH_ROWS, ends[-1]))
            row = np.searchsorted(ends, molecule, side="right")
            columns = dict(zip(batch.schema.names, batch.take(row).columns, strict=True))
            columns[count] = np.ones(len(row), np.uint8)
            if (exons := columns.get(STEREOSEQ_EXONS)) is not None and pa.types.is_integer(exons.type):
                columns[STEREOSEQ_EXONS] = pc.greater_equal(exons, ends[row] - molecule).cast(pa.uint8())
            yield pa.record_batch(columns)
