"""A row that stands for several molecules counts that often, everywhere."""

import numpy as np
import pytest
from tissues import as_sdata, column, molecules, segmented, state_of

import boms


@pytest.fixture(scope="module")
def binned():
    """Rows with a count, and the same molecules with a row each."""
    frame = molecules().round({"x": 0, "y": 0})
    frame["gene"] = frame["gene"].astype(str)
    rows = frame.groupby(["x", "y", "gene"], as_index=False).agg(n=("x", "size"), true_cell=("true_cell", "first"))
    rows["n"] *= 1 + np.arange(len(rows)) % 2
    return rows, rows.loc[rows.index.repeat(rows["n"])].drop(columns="n")


@pytest.mark.parametrize(("name", "options"), [("UMI", {}), ("MIDCount", {"tile_size": 50}), ("n", {"count_key": "n"})])
def test_rows_with_counts_give_the_cells_of_their_molecules(binned, name, options):
    rows, spelled_out = binned
    sdata = as_sdata(rows.rename(columns={"n": name}), 3)
    boms.tl.segment(sdata, **options)
    expected = segmented(spelled_out, tile_size=options.get("tile_size"))
    table = sdata["boms_table"]
    assert table.uns["boms"]["params"]["count_key"] == name
    assert np.mean(np.repeat(column(sdata), rows["n"]) == column(expected)) > 0.999
    in_cells = np.bincount(column(sdata), rows["n"])[1:]
    np.testing.assert_array_equal(table.obs["n_molecules"] + table.obs["n_controls"], in_cells)
    assert (boms.tl.aggregate(sdata, "boms").X != table.X).nnz == 0


def test_scores_and_background_weigh_rows_by_their_counts(binned):
    rows, spelled_out = binned
    both = [
        as_sdata(frame.assign(square=1 + frame["x"] // 10 * 100 + frame["y"] // 10))
        for frame in (rows.rename(columns={"n": "count"}), spelled_out)
    ]
    weighted, expected = (boms.tl.compare(sdata, ["true_cell", "square"]) for sdata in both)
    assert weighted.equals(expected)
    assert not boms.tl.compare(both[0], ["true_cell", "square"], count_key=None).equals(expected)
    for sdata in both:
        boms.pp.filter_background(sdata, threshold=2)
    kept, expected = (column(sdata, "boms_foreground") for sdata in both)
    np.testing.assert_array_equal(np.repeat(kept, rows["n"]), expected)


def test_report_counts_molecules_and_not_rows(binned, tmp_path):
    rows, spelled_out = binned
    page = boms.pl.report(segmented(rows, count_key="n", exclude=None), tmp_path / "report.html", n_fields=0)
    assert f">{len(spelled_out):,}<" in page.read_text()


@pytest.mark.parametrize(
    ("values", "options"), [({"count": 3}, {"count_key": None}), ({"umi": "ACGT"}, {}), ({"counts": 812.3}, {})]
)
def test_columns_that_are_no_counts(values, options):
    table = segmented(molecules().assign(**values), **options)["boms_table"]
    assert table.uns["boms"]["params"]["count_key"] is None
    assert 0.8 < table.X.sum() / len(molecules()) <= 1


def test_rows_of_no_molecule_stay_unassigned():
    counts = np.arange(len(molecules())) % 3
    labels = column(segmented(molecules().assign(count=counts.astype(str))))
    assert not labels[counts == 0].any()
    assert labels[counts > 0].astype(bool).mean() > 0.8


@pytest.mark.parametrize("bad", [-1, 0.5, np.nan, np.inf])
def test_bad_counts_are_refused(bad):
    sdata = as_sdata(molecules().assign(Count=np.r_[bad, np.ones(len(molecules()) - 1)]))
    before = state_of(sdata)
    with pytest.raises(ValueError, match=r"'Count' must hold whole numbers.*count_key=None"):
        boms.tl.segment(sdata)
    assert state_of(sdata) == before


def test_counts_too_large_for_memory_are_refused():
    sdata = as_sdata(molecules().assign(umi=2**30))
    with pytest.raises(ValueError, match='count_key="umi" if that is right'):
        boms.tl.segment(sdata)
    with pytest.raises(MemoryError):
        boms.tl.segment(sdata, count_key="umi")
    with pytest.raises(MemoryError):
        boms.tl.compare(sdata, ["true_cell"], count_key="umi")
