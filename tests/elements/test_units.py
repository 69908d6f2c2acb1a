import pandas as pd
import pytest
from tissues import as_sdata, molecules

import boms
from boms._elements.units import find_microns_per_unit


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, None),
        ({"qv": 30.0}, None),
        ({"qv": 30.0, "feature_name": "A", "overlaps_nucleus": 1}, 1),
        ({"barcode_id": 1, "fov": 1}, 1),
        ({"barcode_id": 1, "fov": 1, "global_x": 1.0}, None),  # x is then in a field's pixels
        ({"target": "A", "x_local_px": 4200.0, "x": 1e5}, 0.12028),
        ({"target": "A", "x_local_px": 5400.0}, 0.18),
        ({"target": "A", "x_global_px": 1e5, "x": 4200.0}, 0.12028),
        ({"target": "A", "x_global_px": 1e5, "x": 5400.0}, 0.18),
    ],
)
def test_units_that_a_vendors_columns_imply(columns, expected):
    sdata = as_sdata(pd.DataFrame({"x": [0.0], "y": 0.0, "gene": "A"}).assign(**columns))
    assert find_microns_per_unit(sdata, "transcripts") == expected


def test_given_units_come_before_recorded_ones_and_those_before_implied_ones():
    sdata = as_sdata(molecules().assign(qv=30.0, overlaps_nucleus=0))
    for recorded, given, expected in [
        ({"other": 3}, None, 1),
        ({"transcripts": 2}, None, 2),
        ({"transcripts": 2}, 4, 4),
    ]:
        sdata.attrs["boms"] = {"microns_per_unit": recorded}
        assert find_microns_per_unit(sdata, "transcripts", given) == expected


@pytest.mark.parametrize("recorded", [2, {"transcripts": -1}, {"transcripts": "2"}])
def test_a_bad_record_is_named(recorded):
    sdata = as_sdata(molecules())
    sdata.attrs["boms"] = {"microns_per_unit": recorded}
    with pytest.raises(ValueError, match=r"attrs\['boms'\]\['microns_per_unit'\]"):
        boms.tl.segment(sdata)


def test_a_run_stores_its_units():
    sdata = as_sdata(molecules())
    sdata.attrs["boms"] = {"microns_per_unit": {"transcripts": 0.9}}
    boms.tl.segment(sdata)
    assert sdata["boms_table"].uns["boms"]["params"]["microns_per_unit"] == 0.9
