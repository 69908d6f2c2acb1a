"""One type for each column of a table. Arrow parses text; the rules here keep it from changing a value."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from boms._engine.ahead import map_ahead
from boms._vendors import plain
from boms.io._readers.tables.parquet import is_number
from boms.io._readers.tables.raw import Batches, RawTable

_MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "null"])
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_DECIMAL_COMMA = r"(?i)^[+-]?\d*,\d+(e[+-]?\d+)?$"
# A column of a text file takes the first of these that holds all its values.
_TYPES = (pa.int64(), pa.uint64(), pa.float64(), pa.bool_(), pa.string())


class _WiderTypeError(Exception):
    """A later row does not fit the type given to earlier ones, so the table must be read again."""


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _with_nulls(text: pa.Array) -> pa.Array:
    is_missing = pc.is_in(pc.ascii_lower(text), _MISSING)
    return pc.if_else(is_missing, None, text) if is_missing.true_count else text


def _with_points(text: pa.Array, decimal: str) -> pa.Array:
    # Beside decimal commas a point separates thousands, and must not pass for a decimal one.
    return text if decimal == "." else pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")


def _decimal_mark(columns: Sequence[pa.Array], expect_whole: bool) -> str:
    """The decimal mark that these numbers use; an error if theirs could as well separate thousands."""
    text = pc.utf8_trim_whitespace(pa.chunked_array(columns, pa.string())).drop_null()
    mark = "," if _any_match(text, _DECIMAL_COMMA) else "."
    marked = text.filter(pc.match_substring_regex(text, _DECIMAL_COMMA if mark == "," else r"\."))
    if len(marked) and pc.all(pc.match_substring_regex(marked, rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")).as_py():
        whole = text.filter(pc.match_substring_regex(text, r"^\d{3}$")).to_pylist()
        # 987 beside 1.234, and nothing like 987.654: the point is likely that of 1234.
        if mark == "," or expect_whole or max(map(float, whole), default=-1e3) > max(map(float, marked.to_pylist())):
            raise ValueError(
                f"The mark in {marked[0].as_py()!r} could be a decimal one or separate thousands. "
                f'Pass decimal="{mark}" if it is decimal, or else save the table without separators.'
            )
    return mark


def _as_numbers(text: pa.Array, name: str, decimal: str, first_row: int) -> pa.Array:
    try:
        return _with_points(text, decimal).cast(pa.float64())
    except pa.ArrowInvalid:  # blanks and padding are allowed
        numbers = _with_points(_with_nulls(pc.utf8_trim_whitespace(text)), decimal)
    if (bad := pc.index(pc.match_substring_regex(numbers, _NUMBER), False).as_py()) >= 0:
        raise ValueError(
            f"{text[bad].as_py()!r} in data row {first_row + bad + 1:,} is not a plain number, as {name} must be "
            f"(the decimal mark is {decimal!r}; no thousands separators). Correct or delete that row."
        )
    return numbers.cast(pa.float64())


def _exactly(text: pa.Array, to: pa.DataType, is_id: bool, decimal: str) -> pa.Array | None:
    """`text` as that type, or None if that would drop leading zeros or digits, or make an id a float."""
    if pa.types.is_integer(to):
        if is_id and pc.any(pc.ends_with(text, f"{decimal}0")).as_py():
            text = pc.replace_substring_regex(text, f"[{decimal}]0$", "")
        if pc.any(pc.and_(pc.starts_with(text, "0"), pc.not_equal(text, "0"))).as_py():
            return None
    elif pa.types.is_floating(to):
        # The pattern is slow, and matches nothing that has a point.
        if is_id or _any_match(text.filter(pc.invert(pc.match_substring(text, "."))), r"^[+-]?(0\d+|\d{16,})$"):
            return None
        text = _with_points(text, decimal)
    try:
        return text.cast(to)
    except pa.ArrowInvalid:
        return None


def _narrowest(text: pa.Array, name: str, decimal: str, start: pa.DataType) -> pa.Array:
    """`text` in the first type from `start` on that holds it."""
    kinds = _TYPES[_TYPES.index(start) : -1]
    filled = _with_nulls(text) if kinds else text
    converted = (_exactly(filled, kind, plain(name).endswith("id"), decimal) for kind in kinds)
    return next((values for values in converted if values is not None), text)


def _common_type(kind: pa.DataType, is_numeric: bool) -> pa.DataType:
    """A type that suits every batch of an already typed column."""
    if is_numeric and not is_number(kind):
        return pa.string()
    return pa.dictionary(pa.int32(), kind.value_type, kind.ordered) if pa.types.is_dictionary(kind) else kind


def convert[T](
    raw: RawTable,
    consume: Callable[[Batches], T],
    names: Sequence[str],
    numeric: Sequence[str],
    *,
    verbatim: Sequence[str] = (),
    decimal: str | None = None,
    expect_whole: bool = False,
) -> T:
    """Hand `consume` the rows under `names`, with `numeric` columns as numbers and `verbatim` ones untouched.

    If a late row of a text file needs a wider type, `consume` is interrupted and called again from the first row.
    """
    narrowest = {name: _TYPES[0] for name in names if raw.text and name not in (*numeric, *verbatim)}

    def prepared() -> Iterator[tuple[pa.RecordBatch, str, int]]:
        """Each batch under `names`, with the decimal mark and the number of rows before it."""
        schema, mark, row = None, decimal, 0
        for batch in filter(len, raw.batches()):
            if schema is None:
                kinds = zip(names, batch.schema.types, strict=True)
                schema = pa.schema([(name, _common_type(kind, name in numeric)) for name, kind in kinds])
            batch = batch.rename_columns(names).cast(schema)
            mark = mark or _decimal_mark([batch[name][:50_000] for name in written(batch)], expect_whole)
            yield batch, mark, row
            row += len(batch)

    def written(batch: pa.RecordBatch) -> list[str]:
        return [name for name in numeric if not is_number(batch[name].type)]

    def typed(batch: pa.RecordBatch, mark: str, row: int) -> pa.RecordBatch:
        columns = dict(zip(names, batch.columns, strict=True))
        columns |= {name: _as_numbers(batch[name], name, mark, row) for name in written(batch)}
        columns |= {name: _narrowest(batch[name], name, mark, narrowest[name]) for name in narrowest}
        return pa.record_batch(columns)

    def batches() -> Batches:
        # The first batch sets the types, so it is done alone.
        rest = prepared()
        for first in islice(rest, 1):
            batch = typed(*first)
            narrowest.update({name: batch[name].type for name in narrowest})
            yield batch
        for batch in map_ahead(lambda each: typed(*each), rest):
            if wider := {name: batch[name].type for name in narrowest if batch[name].type != narrowest[name]}:
                narrowest.update(wider)
                raise _WiderTypeError
            yield batch

    while True:
        try:
            return consume(batches())
        except _WiderTypeError:
            continue
