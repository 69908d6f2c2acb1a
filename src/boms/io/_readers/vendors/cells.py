"""Giving types to columns of text, without a guess that could change a value."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from boms.io._readers.tables.layout import plain

_MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "null"])
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_DECIMAL_COMMA = r"(?i)^[+-]?\d*,\d+(e[+-]?\d+)?$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2}%s\d{3}$"
# A column takes the first of these that holds all its values.
_TYPES = (pa.int64(), pa.uint64(), pa.float64(), pa.bool_(), pa.string())


class WidenedTypeError(Exception):
    """A later row does not fit the type given to earlier ones, so the table must be read again."""


def _any(mask: pa.Array) -> bool:
    return bool(pc.any(mask).as_py())


def _filled(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _MISSING), None, text)


def _with_points(text: pa.Array, decimal: str) -> pa.Array:
    if decimal == ".":
        return text
    # Beside decimal commas a point separates thousands, and must not pass for a decimal one.
    return pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")


def _decimal_mark(columns: Sequence[pa.Array], expect_whole: bool) -> str:
    """The decimal mark that these numbers use; an error if theirs could as well separate thousands."""
    text = pc.utf8_trim_whitespace(pa.chunked_array(columns, pa.string())).drop_null()
    commas = text.filter(pc.match_substring_regex(text, _DECIMAL_COMMA))
    mark = "," if len(commas) else "."
    has_mark = pc.match_substring(text, mark)
    marked = commas if len(commas) else text.filter(has_mark)
    if len(marked) and pc.all(pc.match_substring_regex(marked, _THOUSANDS % f"[{mark}]")).as_py():
        whole = text.filter(pc.match_substring_regex(text, r"^\d{3}$"))
        # 987 beside 1.234 and nothing like 987.654: the points are likely those of 1234.
        is_gapped = (
            mark == "." and len(whole) and max(map(float, whole.to_pylist())) > max(map(float, marked.to_pylist()))
        )
        if mark == "," or expect_whole or is_gapped:
            raise ValueError(
                f"The mark in {marked[0].as_py()!r} could be a decimal one or separate thousands. "
                f'Pass decimal="{mark}" if it is decimal, or else save the table without separators.'
            )
    return mark


def _measure(text: pa.Array, name: str, decimal: str, first_row: int) -> pa.Array:
    if decimal == ".":
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            pass  # blanks, padding or something worse: look closer
    numbers = _with_points(_filled(text), decimal)
    bad = pc.index(pc.match_substring_regex(numbers, _NUMBER), False).as_py()
    if bad >= 0:
        raise ValueError(
            f"{text[bad].as_py()!r} in data row {first_row + bad + 1:,} is not a plain number, as {name} must be "
            f"(the decimal mark is {decimal!r}; no thousands separators). Correct or delete that row."
        )
    return numbers.cast(pa.float64())


def _cast(text: pa.Array, to: pa.DataType, is_id: bool, decimal: str) -> pa.Array | None:
    """`text` as that type, or None if a value would be lost."""
    try:
        if pa.types.is_integer(to):
            if is_id and _any(pc.ends_with(text, f"{decimal}0")):
                text = pc.replace_substring_regex(text, f"[{decimal}]0$", "")
            padded = pc.and_(pc.starts_with(text, "0"), pc.not_equal(text, "0"))
            return None if _any(padded) else text.cast(to)
        if pa.types.is_floating(to):
            if is_id or _any(pc.match_substring_regex(text, r"^[+-]?(0\d+|\d{16,})$")):
                return None
            return _with_points(text, decimal).cast(to)
        return text.cast(to)
    except pa.ArrowInvalid:
        return None


class Typer:
    """Types one table's batches alike. `measures` must be numbers, and `texts` stay text."""

    def __init__(
        self, measures: Sequence[str], texts: Sequence[str], decimal: str | None, *, expect_whole: bool = False
    ) -> None:
        self._measures, self._texts, self._decimal, self._expect_whole = measures, texts, decimal, expect_whole
        self._ranks: dict[str, int] = {}

    def convert(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        written = {name: batch[name] for name in batch.schema.names if pa.types.is_string(batch[name].type)}
        if self._decimal is None:
            sample = [written[name][:50_000] for name in self._measures if name in written]
            self._decimal = _decimal_mark(sample, self._expect_whole)
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, text in written.items():
            if name in self._measures:
                columns[name] = _measure(text, name, self._decimal, first_row)
            elif name not in self._texts:
                columns[name] = self._narrowest(text, name, self._decimal, is_first=first_row == 0)
        return pa.record_batch(columns)

    def _narrowest(self, text: pa.Array, name: str, decimal: str, *, is_first: bool) -> pa.Array:
        before = self._ranks.get(name, 0)
        last = len(_TYPES) - 1
        filled = _filled(text) if before < last else None
        for rank in range(before, last):
            if (values := _cast(filled, _TYPES[rank], plain(name).endswith("id"), decimal)) is not None:
                break
        else:
            rank, values = last, text
        self._ranks[name] = rank
        if rank != before and not is_first:
            raise WidenedTypeError
        return values
