import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import spatialdata as sd
from spatialdata.models import PointsModel

from boms._elements.points.columns import partitions, read_columns, with_columns

N = 3000
DERIVED = {
    "as read": lambda points: points,
    "projected": lambda points: points[["x", "y", "gene", "row"]],
    "filtered": lambda points: points[points["x"] > 0.3],
    "repartitioned": lambda points: points[["x", "y", "gene", "row"]].repartition(npartitions=3),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(N), "y": rng.random(N), "gene": pd.Categorical(rng.choice(list("abc"), N))})
    frame = frame.assign(row=np.arange(N), **{f"wide{i}": 0.0 for i in range(12)})
    repeated_index = dd.from_pandas(frame, npartitions=7).reset_index(drop=True)
    path = tmp_path_factory.mktemp("columns") / "points.zarr"
    sd.SpatialData(points={"points": PointsModel.parse(repeated_index, feature_key="gene")}).write(path)
    return path


@pytest.mark.parametrize("kind", DERIVED)
def test_added_column_stays_with_its_rows(stored, kind, tmp_path):
    original = sd.read_zarr(stored)["points"]
    points = DERIVED[kind](original)
    points.attrs.update(original.attrs)
    result = with_columns(points, {"copy": read_columns(points, ["row"])["row"].to_numpy()})

    sd.SpatialData(points={"points": result}).write(tmp_path / "again.zarr")
    views = [
        result,
        result[["copy", "row"]],
        result.partitions[1],
        result[result["y"] > 0.5],
        pickle.loads(pickle.dumps(result)),
        sd.read_zarr(tmp_path / "again.zarr")["points"],
        sd.bounding_box_query(result, ("x", "y"), [0, 0], [0.5, 0.5], "global"),
    ]
    for view in views:
        frame = view.compute()
        assert len(frame) > 0
        np.testing.assert_array_equal(frame["copy"], frame["row"])
    assert dict(result.attrs) == dict(original.attrs)


def test_backing_files_stay_visible(stored):
    points = sd.read_zarr(stored)["points"]
    once = with_columns(points, {"a": np.arange(N)})
    twice = with_columns(once, {"a": np.zeros(N)})
    for result in (once, twice, twice[twice["x"] > 0.5], twice.assign(b=1).optimize()):
        assert set(sd.get_dask_backing_files(result)) == set(sd.get_dask_backing_files(points))
    assert partitions(twice)[0].source is partitions(once)[0].source
    assert not twice["a"].compute().any()


def test_wrong_length_is_refused(stored):
    with pytest.raises(ValueError, match="5 values for 3000 points"):
        with_columns(sd.read_zarr(stored)["points"], {"a": np.arange(5)})


def test_file_read_by_row_group(tmp_path):
    pd.DataFrame({"x": np.arange(100.0), "y": 0.0}).to_parquet(tmp_path / "vendor.parquet", row_group_size=30)
    points = PointsModel.parse(dd.read_parquet(tmp_path / "vendor.parquet", split_row_groups=True))
    frame = with_columns(points, {"row": np.arange(100)}).compute()
    np.testing.assert_array_equal(frame["row"], frame["x"])
