"""Odd but usable input."""

import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tissues import accuracy, as_sdata, assert_consistent, column, labels_of, molecules, segmented

import boms
from boms._vendors import is_control

CONTROLS = [
    "NegControlProbe_00042",
    "NegControlCodeword_0500",
    "antisense_PROKR2",
    "BLANK_0006",
    "UnassignedCodeword_0001",
    "DeprecatedCodeword_0002",
    "Intergenic_Region_1",
    "Blank-12",
    "NegPrb10",
    "FalseCode7",
    "Negative3",
    "SystemControl9",
]


@pytest.fixture
def frame():
    frame = molecules()
    return frame[~is_control(frame["gene"].astype(str))].astype({"gene": str}).reset_index(drop=True)


def with_rows(frame, extra):
    return pd.concat([frame, extra], ignore_index=True).astype({"gene": "category"})


def test_unusable_rows_are_kept_unassigned_and_counted(frame, caplog):
    frame = frame.assign(qv=40.0, wanted=True)
    changes = [{"gene": None}, {"x": np.nan}, {"y": np.inf}, {"qv": 19.9}, {"wanted": False}]
    extra = pd.concat([frame[:100].assign(**change) for change in changes])
    with caplog.at_level(logging.INFO, "boms"):
        sdata = segmented(with_rows(frame, extra), mask_key="wanted")
    np.testing.assert_array_equal(column(sdata), np.r_[labels_of(frame), np.zeros(500)])
    assert list(sdata["boms_table"].var_names) == sorted(set(frame["gene"]))
    assert "500 rows" in caplog.text
    assert_consistent(sdata)


def test_controls_follow_the_cell_they_lie_in_and_lookalikes_stay_genes(frame):
    lookalikes = ["NEGR1", "NANOG", "NA", "HLA-A/B"]
    frame["gene"] = frame["gene"].replace(dict(zip(frame["gene"].unique()[:4], lookalikes, strict=True)))
    expected = labels_of(frame)
    sdata = segmented(with_rows(frame, frame[:600].assign(gene=CONTROLS * 50)))
    labels = column(sdata)
    np.testing.assert_array_equal(labels[:-600], expected)
    assert (labels[-600:] == expected[:600]).mean() > 0.95
    assert set(sdata["boms_table"].var_names) == set(frame["gene"])
    assert_consistent(sdata)


def test_choice_of_excluded_features(frame):
    gene = frame["gene"][0]
    frame = with_rows(frame.assign(is_gene=True), frame[:50].assign(gene=["Odd", "Blank-1"] * 25, is_gene=False))

    def left_out(**options):
        return set(frame["gene"]) - set(segmented(frame, **options)["boms_table"].var_names)

    assert left_out() == {"Odd", "Blank-1"}
    assert left_out(exclude=None) == set()
    assert left_out(exclude=[gene]) == {gene}
    assert left_out(exclude=["controls", gene]) == {gene, "Odd", "Blank-1"}


@pytest.mark.parametrize("n_genes", [1, 2, 18_000])
def test_panel_sizes(frame, n_genes):
    frame["gene"] = pd.Categorical(np.random.default_rng(0).integers(n_genes, size=len(frame)).astype(str))
    sdata = segmented(frame)
    assert_consistent(sdata)
    assert accuracy(frame["true_cell"], column(sdata)) > 0.6


def test_gene_column_is_found_without_a_feature_key(frame):
    sdata = as_sdata(frame.rename(columns={"gene": "Feature_Name"}), feature_key=None)
    boms.tl.segment(sdata)
    np.testing.assert_array_equal(column(sdata), labels_of(frame))


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_100000_molecules_on_one_spot(frame, refine, jitter):
    rng = np.random.default_rng(0)
    x, y = 50 + rng.normal(0, jitter, (2, 100_000))
    sdata = segmented(
        with_rows(frame, frame.sample(100_000, replace=True, random_state=0).assign(x=x, y=y)), refine=refine
    )
    assert_consistent(sdata)
    assert accuracy(frame["true_cell"], column(sdata)[: len(frame)]) > 0.7
    assert jitter or len(set(column(sdata)[len(frame) :])) == 1


def test_duplicates_share_a_label(frame):
    first, second = np.split(labels_of(with_rows(frame, frame)), 2)
    np.testing.assert_array_equal(first, second)
    assert accuracy(frame["true_cell"], first) > 0.7


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize(("dx", "dy"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_cells_on_a_point_or_a_line(dx, dy, refine):
    along, cell = np.tile(np.linspace(-1, 1, 40), 20), np.repeat(np.arange(20), 40)
    frame = pd.DataFrame({"x": cell % 5 * 20 + dx * along, "y": cell // 5 * 20 + dy * along, "gene": cell % 3})
    sdata = segmented(frame, spatial_bandwidth=5, refine=refine)
    assert_consistent(sdata)
    assert accuracy(cell + 1, column(sdata)) == 1


def test_a_few_planes_are_2d_unless_asked(frame):
    z = np.r_[-1, np.random.default_rng(0).integers(7, size=len(frame) - 1)].astype(float)
    sdata = segmented(frame.assign(z=z))
    assert sdata["boms_table"].uns["boms"]["params"]["z_scale"] is None
    np.testing.assert_array_equal(column(sdata), labels_of(frame))
    np.testing.assert_array_equal(column(sdata, "z"), z)
    assert segmented(frame.assign(z=z), z_scale=10)["boms_table"].n_obs > 2 * sdata["boms_table"].n_obs


def test_more_than_65535_cells():
    cell = np.repeat(np.arange(260 * 260), 4)
    x, y = np.random.default_rng(0).normal(0, 0.1, (2, len(cell))) + 2 * np.stack(np.divmod(cell, 260))
    frame = pd.DataFrame({"x": x, "y": y, "gene": cell % 3})
    sdata = segmented(frame, spatial_bandwidth=1, n_neighbors=4, min_molecules=2, refine=False)
    assert sdata["boms_table"].n_obs == 260 * 260
    assert_consistent(sdata)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**16),
    n=st.integers(60, 1500),
    n_genes=st.sampled_from([1, 3, 70]),
    lattice=st.sampled_from([1e-6, 0.5, 3]),
    bandwidth=st.sampled_from([None, 3, 8]),
    z_scale=st.sampled_from([None, 1]),
    tile_size=st.sampled_from([None, 20]),
    refine=st.booleans(),
)
def test_any_clumpy_tissue_gives_consistent_cells_in_any_order(
    seed, n, n_genes, lattice, bandwidth, z_scale, tile_size, refine
):
    rng = np.random.default_rng(seed)
    position = rng.uniform(-40, 40, (n // 50, 3))[rng.integers(n // 50, size=n)] + rng.normal(0, 2, (n, 3))
    frame = pd.DataFrame(np.round(position / lattice) * lattice, columns=list("xyz"))
    frame["gene"] = np.where(rng.random(n) < 0.05, "Blank-1", rng.integers(n_genes, size=n).astype(str))
    options = {"spatial_bandwidth": bandwidth, "min_molecules": 2, "z_scale": z_scale, "tile_size": tile_size}
    options["refine"] = refine
    sdata, order = segmented(frame, **options), rng.permutation(n)
    assert_consistent(sdata)
    np.testing.assert_array_equal(labels_of(frame.iloc[order], **options), column(sdata)[order])
    assert frame.assign(cell=column(sdata)).groupby(list(frame.columns))["cell"].nunique().max() == 1
