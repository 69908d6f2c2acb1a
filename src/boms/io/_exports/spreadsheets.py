"""CSV that a spreadsheet cannot mistake for formulas."""

import gzip
from collections.abc import Iterable
from io import BufferedIOBase
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?\d+(\.\d*)?$"


def create(path: Path) -> BufferedIOBase:
    """A new binary file, compressed if its name says so. Higher levels take several times longer to save a fifth."""
    return gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) if path.suffix.lower() == ".gz" else path.open("wb")


def write_tables(tables: Iterable[pa.Table], path: Path) -> None:
    """Write tables with the same columns under one header."""
    with create(path) as file:
        for position, table in enumerate(tables):
            header = _as_plain_text(pa.array(table.column_names)).to_pylist()
            plain = pa.table([_as_plain_text(column.combine_chunks()) for column in table.columns], names=header)
            csv.write_csv(plain, file, csv.WriteOptions(include_header=position == 0, batch_size=65536))


def _as_plain_text(values: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would evaluate; quotes alone do not stop it."""
    if pa.types.is_boolean(values.type):  # R reads Arrow's "true" as text, while every reader knows this spelling
        return pc.if_else(values, "TRUE", "FALSE")
    if pa.types.is_dictionary(values.type):
        return _as_plain_text(values.dictionary).take(values.indices)
    if values.type not in (pa.string(), pa.binary()):
        return values
    text = values.cast(pa.string())
    formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
