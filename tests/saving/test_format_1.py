"""A store that boms 0.1.0 wrote. `format_1/make_store.py` made it."""

import json
import shutil
from pathlib import Path

import anndata
import pandas as pd
import pytest
from saving.results import contents

import boms
from boms.io._store.digests import full_resolution


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format_1/store.zip", tmp_path / "old")
    return tmp_path / "old"


def test_it_opens_whole_and_exports_as_it_did(old, tmp_path, caplog):
    sdata, facts = boms.io.read(old / "tissue.zarr"), json.loads((old / "facts.json").read_text())
    assert sorted(name for _, name, _ in sdata.gen_elements()) == facts["elements"]
    assert {name: int(full_resolution(sdata[name]).to_numpy().sum()) for name in facts["pixel_sums"]} == facts[
        "pixel_sums"
    ]
    assert sdata.attrs["donor"] == "D1"
    record = sdata["boms_table"].uns["boms"]
    assert (record["version"], record["format_version"]) == ("0.1.0", 1)

    for name in ("molecules.parquet", "cells.h5ad", "cells.geojson"):
        boms.io.export(sdata, tmp_path / name)
    now, then = (pd.read_parquet(folder / "molecules.parquet").to_dict("list") for folder in (tmp_path, old))
    assert now == then
    now, then = (anndata.read_h5ad(folder / "cells.h5ad") for folder in (tmp_path, old))
    assert (now.X != then.X).nnz == 0
    assert now.obs.astype(str).to_dict() == then.obs.astype(str).to_dict()
    now, then = (json.loads((folder / "cells.geojson").read_text()) for folder in (tmp_path, old))
    assert now == then
    boms.io.export(sdata, tmp_path / "matrix", format="10x")
    assert len(pd.read_csv(tmp_path / "matrix/cells.csv.gz")) == len(then["features"]) > 10
    boms.io.save(sdata)
    assert "Nothing new to save" in caplog.text


def test_it_takes_a_new_run_beside_and_in_place_of_its_own(old):
    store = old / "tissue.zarr"
    sdata, before = boms.io.read(store), contents(store)
    boms.tl.segment(sdata, key_added="new")
    boms.io.save(sdata)
    assert before.items() < contents(store).items()

    boms.tl.segment(sdata, prior=None, spatial_bandwidth=3, overwrite=True)
    expected = contents(sdata)
    with pytest.raises(ValueError, match=r"would lose obs\['cell_type'\]"):
        boms.io.save(sdata)
    boms.io.save(sdata, overwrite=True)
    assert contents(store) == expected
