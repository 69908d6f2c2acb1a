"""Delimited text: DuckDB finds the dialect and splits the cells; this finds the table among them."""

import glob
import re
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from boms.io._readers.tables.layout import UnknownColumnsError

BATCH_ROWS = 250_000
_HEADER_WITHIN = 50
_DIALECT: dict[str, Any] = {
    "header": False,
    "all_varchar": True,
    "quotechar": '"',
    "escapechar": '"',
    "comment": "",
    "hive_partitioning": False,
    "null_padding": True,  # for titles and `#` lines
    "parallel": True,  # the serial scanner silently drops every row after an unclosed quote
    "na_values": "\x01",  # so empty cells come as "" and absent ones as null, which tells a cut row from a blank one
}


def _reason(error: Exception) -> str:
    message = str(error)
    if "not utf-8" in message.lower():
        return "It is not UTF-8 text. Save it as CSV UTF-8."
    if re.search("sniffing|state machine|quoted new lines|unterminated quote", message):
        line = re.search(r"Error on Line: (\d+)", message)
        return (
            f"Its rows cannot be told apart{f' from line {line[1]} on' if line else ''}. "
            "Look for an unclosed quote, a line break inside a cell, or Windows and Unix line ends in one file."
        )
    return " ".join(re.split(r"\n\n|\nPossible", message)[0].split())[:300] + ". The file is cut short or damaged."


def _cells(path: Path) -> Iterator[pa.RecordBatch]:
    import duckdb

    # Unless limited, DuckDB keeps what it has read of the file in memory.
    settings = {"autoinstall_known_extensions": False, "temp_directory": "", "memory_limit": "400MB", "threads": 2}
    try:
        with duckdb.connect(config=settings) as connection:  # type: ignore[arg-type]
            connection.execute("SET enable_progress_bar = false")
            yield from connection.read_csv(glob.escape(str(path.absolute())), **_DIALECT).to_arrow_reader(BATCH_ROWS)
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        raise ValueError(_reason(error)) from error


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[+-]?[\d.,]*\d(e[+-]?\d+)?", cell, re.IGNORECASE) is not None


def _without_header(rows: list[list[str]]) -> list[str]:
    kinds = [[_is_number(cell) for cell in row[:4]] for row in rows]
    is_numbered = len(rows) > 4 and [row[:1] for row in rows[2:5]] in ([["2"], ["3"], ["4"]], [["3"], ["4"], ["5"]])
    is_molecular_cartography = 2 * kinds.count([True, True, True, False]) > len(rows) and not is_numbered
    known = ["x", "y", "z", "gene"] if is_molecular_cartography else []
    return known + [f"column_{i + 1}" for i in range(len(known), len(rows[0]))]


def _top_rows(first: pa.RecordBatch) -> list[list[str]]:
    """The first rows, without the empty column that a trailing separator makes."""
    rows = [[cell.strip() for cell in row.values() if cell is not None] for row in first[:_HEADER_WITHIN].to_pylist()]
    width = max((i + 1 for row in rows for i, cell in enumerate(row) if cell), default=0)
    return [row[:width] for row in rows]


class Header(NamedTuple):
    names: list[str]
    skipped: int  # rows above the data
    is_written: bool


def find_header(path: Path, check: Callable[[list[str]], object]) -> Header:
    """The first row that `check` takes for a header, or else names by position."""
    rows = _top_rows(next(_cells(path), pa.record_batch({})))
    filled = [i for i, row in enumerate(rows) if any(row)]
    if not filled:
        raise ValueError("The file is empty.")
    candidates = [Header(row, i + 1, True) for i, row in enumerate(rows)]
    likeliest = next((i for i in filled if sum(map(bool, rows[i])) > 2), filled[0])
    if any(map(_is_number, rows[likeliest])):
        candidates.append(Header(_without_header([rows[i] for i in filled if i >= likeliest]), likeliest, False))
        likeliest = -1
    refusals = []
    for header in candidates:
        try:
            check(header.names)
        except UnknownColumnsError as refusal:
            refusals.append(refusal)
        else:
            return header
    raise refusals[likeliest]


def _shown(columns: list[pa.Array], row: int) -> str:
    return " | ".join(cell for column in columns if (cell := column[row].as_py()) is not None)[:200]


def _has_content(columns: list[pa.Array]) -> pa.Array:
    return reduce(pc.or_, (pc.not_equal(column, "").fill_null(False) for column in columns))


def text_batches(path: Path, names: list[str], skipped: int) -> Iterator[pa.RecordBatch]:
    """The rows under the header, as trimmed text, without blank ones."""
    batches = _cells(path)
    last = None
    for batch in chain([next(batches)[skipped:]], batches):
        columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
        if not pc.all(keep := _has_content(columns)).as_py():
            columns = [column.filter(keep) for column in columns]
        named, beyond = columns[: len(names)], columns[len(names) :]
        if named[-1].null_count:
            row = _shown(columns, pc.index(named[-1].is_null(), True).as_py())
            raise ValueError(f"The row {row!r} has fewer cells than the header. Is the file cut short?")
        if beyond and (long := pc.index(_has_content(beyond), True).as_py()) >= 0:
            raise ValueError(
                f"The row {_shown(columns, long)!r} has more cells than the header has names. "
                "Name every column, and quote values that hold the separator."
            )
        if len(named[0]):
            last = named
            yield pa.record_batch(named, names=names)
    if last is not None and re.match(r"( \| )*(grand )?(totals?|sum)\b:?( \||$)", row := _shown(last, -1), re.I):
        raise ValueError(f"The last row, {row!r}, is a total and not a molecule. Delete it.")
