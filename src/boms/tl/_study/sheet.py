"""The samples of a study, from a sample sheet, a DataFrame or a mapping."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from spatialdata import SpatialData

from boms._codes import as_text
from boms._files import StrPath
from boms._vendors import plain
from boms.io._readers.errors import naming
from boms.io._readers.tables.conversion import convert
from boms.io._readers.tables.layout import UnknownColumnsError
from boms.io._readers.tables.raw import RawTable, open_table

# A `type` statement would hide the members from `help` and the manual.
Source: TypeAlias = StrPath | SpatialData  # noqa: UP040
Samples: TypeAlias = StrPath | pd.DataFrame | Mapping[Any, Source | Mapping[str, Any]]  # noqa: UP040

_FILES = ("image", "mask")
_NUMBERS = ("microns_per_unit", "pixel_size", "origin_x", "origin_y")
_NAMES = ("x", "y", "z", "feature_key", "decimal", "points_key", "channel", "coordinate_system")
_NAMES_OR_NONE = ("count_key", "prior", "membrane_channel")
_ROLES = {plain(name): name for name in ("sample", "path", *_FILES, *_NUMBERS, *_NAMES, *_NAMES_OR_NONE)}
_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")
_LONGEST_NAME = 200  # bytes; file systems allow 255, with the suffixes


@dataclass(frozen=True)
class Sample:
    name: str
    source: Path | SpatialData | None  # None where the sheet leaves the path empty
    options: dict[str, Any]  # of reading and segmenting, for this sample alone

    @property
    def stem(self) -> str:
        """The name as that of a file, which is neither hidden nor in another folder, and no pattern for Dask."""
        return re.sub(r"[^\w .+(),-]|^\.", "_", self.name)


@dataclass(frozen=True)
class Sheet:
    samples: list[Sample]
    annotations: pd.DataFrame  # the other columns, by sample
    path: Path | None


def read_sheet(samples: Samples) -> Sheet:
    """Paths are relative to the sheet, or without one to the working folder."""
    path: Path | None = None
    objects: dict[int, SpatialData] = {}
    if isinstance(samples, Mapping):
        table, objects = _from_mapping(samples)
    elif isinstance(samples, pd.DataFrame):
        table = samples
    elif isinstance(samples, str | os.PathLike):
        table = path = _sheet_file(Path(samples).expanduser().absolute())
    else:
        raise TypeError(f"`samples` must be a sample sheet, a DataFrame or a mapping, got {type(samples).__name__}.")
    with naming(f"the sample sheet {path}" if path else "`samples`"):
        rows = _typed_rows(open_table(table, _require_columns))
        roles = [name for name in rows.column_names if name in _ROLES.values()]
        folder = path.parent if path else Path.cwd()
        found = [_sample(row, folder, objects.get(i)) for i, row in enumerate(rows.select(roles).to_pylist())]
        _check_names(found)
    annotations = {name: _annotation(rows[name]) for name in rows.column_names if name not in roles}
    return Sheet(found, pd.DataFrame(annotations, pd.RangeIndex(len(found))).set_axis([s.name for s in found]), path)


def _sheet_file(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"The sample sheet {path} does not exist.")
    if path.is_dir() or path.suffix.lower() in _WORKBOOKS:
        raise ValueError(f"{path} is no sample sheet. Save one as CSV, with the columns `sample` and `path`.")
    return path


def _from_mapping(samples: Mapping[Any, Any]) -> tuple[pd.DataFrame, dict[int, SpatialData]]:
    """The rows of a sheet, and by their number the samples that are objects and not paths."""
    rows: list[dict[str, Any]] = []
    objects = {}
    for name, given in samples.items():
        row = {**given, "sample": name} if isinstance(given, Mapping) else {"sample": name, "path": given}
        if isinstance(source := row.get("path"), SpatialData):
            objects[len(rows)] = row.pop("path")
        elif not isinstance(source, str | os.PathLike):
            raise TypeError(f"The sample {name!r} needs a path or a SpatialData, got {type(source).__name__}.")
        if isinstance(row.get("origin"), list | tuple):
            row["origin_x"], row["origin_y"] = row.pop("origin")
        rows.append(row | {option: "none" for option in _NAMES_OR_NONE if row.get(option, "") is None})
    columns = dict.fromkeys(["sample", "path", *(column for row in rows for column in row)])
    return pd.DataFrame(rows, columns=list(columns), dtype=object), objects


def _require_columns(header: Sequence[str]) -> None:
    if not {"sample", "path"} <= set(map(plain, header)):
        raise UnknownColumnsError(f"It needs the columns `sample` and `path`, and has {list(header)!r:.300}.")


def _typed_rows(raw: RawTable) -> pa.Table:
    """Columns without a name, such as row numbers, are dropped."""
    names = [_ROLES.get(plain(name), name.strip()) or f" {i}" for i, name in enumerate(raw.header)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"It has several columns {repeated[0]!r}. Rename or delete all but one.")
    numeric = [name for name in names if name in _NUMBERS]
    verbatim = [name for name in names if name in _ROLES.values() and name not in numeric]
    batches = convert(raw, list, names, numeric, verbatim=verbatim, decimal=_decimal_mark(raw))
    if not batches:
        raise ValueError("It lists no sample.")
    return pa.Table.from_batches(batches).select([name for name in names if not name.startswith(" ")])


def _decimal_mark(raw: RawTable) -> str:
    """A sheet has too few numbers to tell 1,234 by, but only locales with decimal commas save semicolons."""
    if raw.text is None:
        return "."
    cells = [cell for batch in raw.batches() for column in batch.columns for cell in column.to_pylist()]
    with_comma = [cell for cell in cells if re.fullmatch(r"[+-]?\d+,\d+", cell)]
    if raw.text.delimiter != ";":
        with_comma = [cell for cell in with_comma if not re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell)]
    return "," if len(with_comma) > sum(bool(re.fullmatch(r"[+-]?\d+\.\d+", cell)) for cell in cells) else "."


def _sample(row: dict[str, Any], folder: Path, given: SpatialData | None) -> Sample:
    cells = {
        name: value if name in _NUMBERS else as_text(value).strip() for name, value in row.items() if value is not None
    }
    # R writes NA into empty cells.
    options = {name: value for name, value in cells.items() if value != "" and (value != "NA" or name == "sample")}
    name, path = options.pop("sample", None), options.pop("path", None)
    if name is None:
        raise ValueError(f"A row has no `sample`: {cells}.")
    for option, value in options.items():
        if option in _NAMES_OR_NONE:
            options[option] = {"none": None, "auto": "auto"}.get(value.lower(), value)
        elif option in _FILES:
            options[option] = False if value.lower() in ("none", "no", "false") else _located(value, folder)
    if {"origin_x", "origin_y"} & set(options):
        options["origin"] = options.pop("origin_x", 0.0), options.pop("origin_y", 0.0)
    source = given if path is None else _located(path, folder)
    return Sample(unicodedata.normalize("NFC", name), source, options)


def _located(text: str, folder: Path) -> Path:
    """A sheet that was written on Windows has backslashes."""
    path, with_slashes = (folder / Path(each).expanduser() for each in (text, PureWindowsPath(text).as_posix()))
    return with_slashes if os.path.exists(with_slashes) and not os.path.exists(path) else path  # noqa: PTH110


def _check_names(samples: Iterable[Sample]) -> None:
    seen: dict[str, Sample] = {}
    for sample in samples:
        if len(sample.stem.encode()) > _LONGEST_NAME:
            raise ValueError(f"The name {sample.name!r} is too long for a file. Shorten it.")
        other = seen.setdefault(sample.stem.casefold(), sample)
        if other is not sample:
            raise ValueError(
                f"The samples {other.name!r} and {sample.name!r} would both be saved as {sample.stem}.zarr. "
                "Give each a name of its own."
            )


def _annotation(column: pa.ChunkedArray) -> pd.Series:
    """Numbers stay numbers, and the rest become categories in the sheet's order. An empty cell is a missing value."""
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if is_number or (pa.types.is_boolean(column.type) and not pc.any(column.is_null()).as_py()):
        return column.to_pandas()
    texts = [None if value is None else as_text(value) or None for value in column.to_pylist()]
    return pd.Series(pd.Categorical(texts, pd.Index([*filter(None, dict.fromkeys(texts))], dtype=object)))
