"""Zarr 2 in a zip file, as Xenium Explorer reads it. The library takes milliseconds for each of thousands of arrays."""

import json
from collections.abc import Mapping
from zipfile import ZipFile

import numpy as np
from numcodecs import Blosc
from numpy.typing import NDArray

_CODEC = Blosc("zstd", 1)
_MOST_ROWS = 2**26  # in a chunk, as Blosc takes under 2 GB


def write_group(file: ZipFile, path: str, attributes: Mapping[str, object] | None = None) -> None:
    """The root's `path` is empty."""
    file.writestr(f"{path}/.zgroup".lstrip("/"), json.dumps({"zarr_format": 2}))
    if attributes is not None:
        file.writestr(f"{path}/.zattrs".lstrip("/"), json.dumps(attributes))


def write_array(file: ZipFile, path: str, values: NDArray[np.generic], dtype: type | None = None) -> None:
    """As `dtype`, to which it is converted a chunk at a time."""
    stored, rows = np.dtype(dtype or values.dtype), int(np.clip(len(values), 1, _MOST_ROWS))
    layout = {"shape": values.shape, "chunks": (rows, *values.shape[1:]), "dtype": stored.str, "order": "C"}
    coding = {"compressor": _CODEC.get_config(), "filters": None, "fill_value": stored.type(0).item()}
    file.writestr(f"{path}/.zarray", json.dumps({"zarr_format": 2, "dimension_separator": "."} | layout | coding))
    for start in range(0, len(values), rows):
        chunk = np.zeros((rows, *values.shape[1:]), stored)
        chunk[: len(values) - start] = values[start : start + rows]
        file.writestr(f"{path}/{start // rows}{'.0' * (values.ndim - 1)}", _CODEC.encode(chunk))
