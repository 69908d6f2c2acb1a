import anndata
import pytest
from tissues import molecules, segmented

import boms
from boms._elements.tables import find_table
from boms._vendors import is_control


@pytest.fixture(scope="module")
def sdata():
    return segmented(molecules())


def test_a_runs_column_names_the_run(sdata, tmp_path):
    assert find_table(sdata, "boms_cell") is sdata["boms_table"]
    boms.io.export(sdata, tmp_path / "cells.h5ad", key="boms_cell")
    assert anndata.read_h5ad(tmp_path / "cells.h5ad").shape == sdata["boms_table"].shape


def test_log_report_and_scores_agree_on_the_share_in_cells(tmp_path, caplog):
    sdata = segmented(molecules())
    assert sdata["boms_table"].uns["boms"]["n_molecules"] == (~is_control(molecules()["gene"])).sum()
    share = f"{boms.tl.compare(sdata, ['boms']).loc['boms', 'fraction_assigned']:.1%}"
    assert f"hold {share} of" in caplog.text
    assert share in boms.pl.report(sdata, tmp_path / "report.html", n_fields=0).read_text(encoding="utf-8")
