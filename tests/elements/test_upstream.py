"""The private APIs of other libraries still behave as `_upstream` assumes."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from spatialdata import SpatialData, get_dask_backing_files
from tissues import as_points

from boms._elements import _upstream

FRAME = pd.DataFrame({"x": [0.0, 1.0], "y": [2.0, 3.0]})


def load(*_):
    return FRAME


def test_has_no_inputs():
    frame = dd.from_pandas(FRAME)
    assert _upstream.has_no_inputs(frame)
    assert not _upstream.has_no_inputs(frame[frame["x"] > 0])


def test_mapped_iterables():
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(load, [1, 2], ["a", "b"], meta=FRAME)
    assert _upstream.mapped_iterables(frame, load) == [[1, 2], ["a", "b"]]
    assert _upstream.mapped_iterables(frame, print) is None
    assert _upstream.mapped_iterables(frame.map_partitions(load, meta=FRAME), load) is None


def test_parquet_piece(tmp_path):
    file = str(tmp_path.resolve() / "part.0.parquet")
    frame = dd.from_map(load, [_upstream.parquet_piece(file)], meta=FRAME, label="read_parquet", enforce_metadata=False)
    assert get_dask_backing_files(frame) == [file]


def test_held_value():
    array = da.from_array(np.arange(4), chunks=2)
    np.testing.assert_array_equal(_upstream.held_value(dict(array.__dask_graph__())[array.name, 1]), [2, 3])
    doubled = array * 2
    assert not isinstance(_upstream.held_value(dict(doubled.__dask_graph__())[doubled.name, 1]), np.ndarray)


def test_put_unvalidated():
    sdata = SpatialData(points={name: as_points(FRAME, feature_key=None) for name in "ab"})
    unparsed = dd.from_pandas(FRAME)
    _upstream.put_unvalidated(sdata, "points", {"a": unparsed})
    assert list(sdata.points) == ["a", "b"]
    assert sdata["a"] is unparsed


@pytest.mark.filterwarnings("ignore:Writing to zarr v2")
def test_zarr_v2_format(tmp_path):
    sdata = SpatialData(points={"a": as_points(FRAME, feature_key=None)})
    sdata.write(tmp_path / "a.zarr", sdata_formats=_upstream.zarr_v2_format())
    assert (tmp_path / "a.zarr/points/a/.zgroup").exists()
    assert not list(tmp_path.rglob("zarr.json"))
