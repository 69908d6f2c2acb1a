"""Parquet files and DataFrames."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from spatialdata import read_zarr

import boms
from boms.io._readers.tables import parquet, raw

BIG = 1128247002301012491


def read(source, **options):
    return boms.io.read(source, **options)["transcripts"]


def numbered(n):
    return pd.DataFrame({"x": np.arange(n, dtype="float32"), "y": 0, "gene": [f"g{i // 5}" for i in range(n)]})


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(parquet, "PARTITION_ROWS", 100)
    monkeypatch.setattr(raw, "BATCH_ROWS", 25)


@pytest.mark.parametrize(
    "genes",
    [
        pa.array(["7", None, "12"]),
        pa.array(["7", "", "12"], pa.large_string()),
        pa.array([b"7", None, b"12"]),
        pa.array([7, None, 12]),
        pa.array(["7", None, "12"]).dictionary_encode(),
    ],
    ids=lambda genes: str(genes.type),
)
@pytest.mark.parametrize("as_frame", [False, True])
def test_genes_in_any_encoding(tmp_path, genes, as_frame):
    spots = pa.table({"x": [1, 2, 3], "y": [4, 5, 6], "gene": genes})
    pq.write_table(spots, tmp_path / "t.parquet")
    points = read(spots.to_pandas() if as_frame else tmp_path / "t.parquet")
    assert points.attrs["spatialdata_attrs"]["feature_key"] == "gene"
    assert points["gene"].cat.categories.tolist() == ["12", "7"]
    assert points.compute()["gene"].cat.codes.tolist() == [1, -1, 0]


def test_every_column_survives_a_store_exactly(tmp_path):
    columns = {
        "transcript_id": pa.array([2**64 - 1, 1], pa.uint64()),
        "cell_id": pa.array([BIG, None]),
        "fov_name": pa.array([b"A1", b"B2"]),
        "blob": pa.array([b"\xff\x00", b"a"]),
        "is_gene": pa.array([True, None]),
        "kind": pa.array(["b", "a"]).dictionary_encode(),
    }
    spots = pa.table({"x_location": [1.5, 2.5], "y_location": [3, 4], "feature_name": [b"A", b"B"], **columns})
    pq.write_table(spots, tmp_path / "t.parquet", row_group_size=1)
    boms.io.read(tmp_path / "t.parquet").write(tmp_path / "t.zarr")
    stored = pa.Table.from_pandas(read_zarr(tmp_path / "t.zarr")["transcripts"][["transcript_id", "cell_id"]].compute())
    assert stored["cell_id"].to_pylist() == [BIG, None]
    written = pq.read_table(tmp_path / "t.zarr/points/transcripts/points.parquet").to_pydict()
    expected = {name: values.to_pylist() for name, values in columns.items()} | {"fov_name": ["A1", "B2"]}
    assert {name: written[name] for name in columns} == expected


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize("row_group_size", [7, 150, 1000])
def test_partitions_are_bounded_and_in_order(tmp_path, row_group_size):
    frame = numbered(1000)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=row_group_size)
    points = read(tmp_path / "t.parquet", scratch=tmp_path)
    lengths = points.map_partitions(len).compute()
    assert lengths.max() <= 200
    assert lengths[:-1].min() >= 100
    assert points.compute().astype({"gene": str}).to_dict("list") == frame.to_dict("list")
    assert points["x"].compute().index.tolist() == list(range(1000))
    assert len(points.partitions[0].compute()["gene"].cat.categories) == 200


def test_parquet_folder_in_the_order_of_its_parts(tmp_path):
    frame = numbered(120)
    dd.from_pandas(frame, npartitions=12).query("x < 20 or x >= 30").to_parquet(tmp_path / "t.parquet")
    points = read(tmp_path / "t.parquet").compute()
    assert list(points) == ["x", "y", "gene"]
    assert points["x"].tolist() == [*range(20), *range(30, 120)]


def test_dataframe_rows_stay_in_order_and_it_is_not_changed():
    frame = pd.DataFrame(
        {"X": ["1.5", "2", ""], "Y": [1, 2, 3], "Gene": ["B", "A", None], "cell": [BIG, "UNASSIGNED", None], 5: 0.5},
        index=[9, 2, 2],
    )
    before = frame.copy()
    points = read(frame).compute()
    pd.testing.assert_frame_equal(frame, before)
    np.testing.assert_array_equal(points[["x", "y", "5"]], [[1.5, 1, 0.5], [2, 2, 0.5], [np.nan, 3, 0.5]])
    assert points["cell"].tolist() == [str(BIG), "UNASSIGNED", pd.NA]


def test_dask_frame_with_unknown_categories_and_an_empty_first_partition():
    frame = dd.from_pandas(numbered(2000), npartitions=4).query("x >= 500").astype({"gene": "category"})
    assert read(frame).compute()["gene"].tolist() == [f"g{i // 5}" for i in range(500, 2000)]


def test_cut_parquet_is_named(tmp_path):
    path = tmp_path / "t.parquet"
    path.write_bytes(numbered(100).to_parquet()[:-100])
    with pytest.raises(ValueError, match=r"Cannot read .*t\.parquet"):
        read(path)


def test_a_file_replaced_after_reading_is_not_mixed_in(tmp_path):
    numbered(100).to_parquet(tmp_path / "t.parquet")
    points = read(tmp_path / "t.parquet")
    numbered(50).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=r"t\.parquet.*has changed"):
        points.compute()


@pytest.mark.parametrize(
    ("source", "options", "error", "cause"),
    [
        ("absent.csv", {}, FileNotFoundError, "absent.csv does not exist"),
        (7, {}, TypeError, "a path or a DataFrame"),
        (numbered(0), {}, ValueError, "no molecules"),
        (numbered(5), {"x": "y"}, ValueError, "different columns"),
        (numbered(5), {"decimal": ";"}, ValueError, "`decimal`"),
        (numbered(5), {"pixel_size": 0}, ValueError, "`pixel_size` must be a positive"),
        (numbered(5), {"pixel_size": 2}, ValueError, "neither is given"),
        (numbered(5), {"origin": (1,)}, ValueError, "`origin`"),
    ],
)
def test_bad_arguments(source, options, error, cause):
    with pytest.raises(error, match=cause):
        read(source, **options)


@pytest.mark.usefixtures("small_partitions")
def test_worker_processes_read_tables_and_images(tmp_path, monkeypatch):
    import tifffile

    distributed = pytest.importorskip("distributed")
    monkeypatch.chdir(tmp_path)
    numbered(1000).to_csv("t.csv", index=False)
    tifffile.imwrite("t.tif", np.ones((64, 1000), "uint8"), compression="zlib")
    sdata = boms.io.read("t.csv", image="t.tif", pixel_size=1, scratch=".")
    monkeypatch.chdir("..")
    cluster = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.Client(**cluster):
        assert sdata["transcripts"].compute()["x"].tolist() == list(range(1000))
        assert sdata["morphology"].data.sum().compute() == 64_000
