"""SpatialData's reader, without the messages that tell the user nothing."""

import logging
import warnings
from collections.abc import Iterable
from pathlib import Path

from spatialdata import SpatialData, read_zarr


def read_elements(store: Path, selection: Iterable[str] = ()) -> SpatialData:
    reader_log = logging.getLogger("ome_zarr.reader")  # remarks on each labels element that it has no parent image
    level = reader_log.level
    reader_log.setLevel(logging.ERROR)
    try:
        return read_zarr(store, selection=tuple(selection) or None)
    finally:
        reader_log.setLevel(level)


def read_quietly(store: Path, selection: Iterable[str] = ()) -> SpatialData:
    """Without repeating the warnings that the user saw on opening the store."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return read_elements(store, selection)
