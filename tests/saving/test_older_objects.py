"""Saving an object that was read before someone else saved into its store."""

import pytest
from saving.results import add_results, contents, files, vendor_data
from spatialdata import SpatialData, read_zarr
from spatialdata.transformations import Translation, get_transformation, set_transformation

import boms

each_reader = pytest.mark.parametrize("read", [boms.io.read, read_zarr], ids=["boms", "read_zarr"])


def annotate(sdata, name="boms_table", **columns):
    for column, value in columns.items():
        sdata[name].obs[column] = value


def stored_values(store, column, name="boms_table"):
    return set(read_zarr(store, selection=("shapes", "tables"))[name].obs[column])


@pytest.fixture
def annotated(saved):
    annotate(sdata := read_zarr(saved), cell_type="unknown", note="old")
    boms.io.save(sdata)
    return saved


@each_reader
def test_what_it_did_not_change_stays_as_stored(annotated, read):
    colleague, older = read(annotated), read(annotated)
    annotate(colleague, cell_type="curated", score=1.5)
    del colleague["boms_table"].obs["note"]
    colleague["boms_boundaries"]["checked"] = True
    set_transformation(colleague["boms_boundaries"], Translation([3, 4], ("x", "y")))
    boms.io.save(colleague, overwrite=True)
    curated = contents(annotated)

    add_results(older, 20, key="other")
    boms.io.save(older, overwrite=True)
    assert curated.items() < contents(annotated).items()

    annotate(older, leiden="0")
    older["boms_table"].X = older["boms_table"].X / 2
    older["boms_boundaries"]["size"] = 2
    boms.io.save(older)
    stored = read_zarr(annotated)
    first = stored["boms_table"].obs.iloc[0]
    assert first.drop(["cell_id", "n_molecules", "region"]).to_dict() == {
        "cell_type": "curated",
        "score": 1.5,
        "leiden": "0",
    }
    assert (stored["boms_table"].X != older["boms_table"].X).nnz == 0
    assert list(stored["boms_boundaries"]) == ["geometry", "checked", "size"]
    assert get_transformation(stored["boms_boundaries"]) == Translation([3, 4], ("x", "y"))


@each_reader
@pytest.mark.parametrize("column", ["cell_type", "new"])
def test_a_true_conflict_is_refused(annotated, read, column):
    colleague, older = read(annotated), read(annotated)
    annotate(colleague, **{column: "theirs"}, note="new")
    boms.io.save(colleague)
    before = files(annotated)
    annotate(older, **{column: "ours"})
    with pytest.raises(ValueError, match=rf"obs\['{column}'\] of 'boms_table', which changed in the store after"):
        boms.io.save(older)
    assert files(annotated) == before
    boms.io.save(older, overwrite=True)
    assert (stored_values(annotated, column), stored_values(annotated, "note")) == ({"ours"}, {"new"})


@each_reader
def test_changes_one_after_another_are_no_conflict(annotated, read):
    sdata = read(annotated)
    for value in ("first", "unknown"):
        annotate(sdata, cell_type=value)
        boms.io.save(sdata)
        assert stored_values(annotated, "cell_type") == {value}
    annotate(copy := sdata.subset(["transcripts", "boms_boundaries", "boms_table"]), cell_type="copied")
    boms.io.save(copy, annotated)
    assert stored_values(annotated, "cell_type") == {"copied"}


def test_results_that_spatialdata_wrote_are_protected_too(tmp_path):
    add_results(sdata := vendor_data())
    annotate(sdata, cell_type="unknown")
    sdata.write(store := tmp_path / "data.zarr")
    older = read_zarr(store)
    for value in ("draft", "curated"):
        annotate(colleague := read_zarr(store), cell_type=value)
        boms.io.save(colleague)
    annotate(older, leiden="0")
    boms.io.save(older)
    assert (stored_values(store, "cell_type"), stored_values(store, "leiden")) == ({"curated"}, {"0"})


@each_reader
def test_what_another_program_wrote_stays(annotated, read):
    colleague, older = read_zarr(annotated), read(annotated)
    annotate(colleague, cell_type="curated")
    colleague.delete_element_from_disk("boms_table")
    colleague.write_element("boms_table")
    annotate(older, leiden="0")
    boms.io.save(older)
    assert (stored_values(annotated, "cell_type"), stored_values(annotated, "leiden")) == ({"curated"}, {"0"})


def test_overwriting_reverts_no_other_element(annotated):
    sdata = read_zarr(annotated)
    sdata["vendor_table"], sdata.attrs["donor"] = sdata["boms_table"].copy(), "unknown"
    boms.io.save(sdata)
    colleague, older = boms.io.read(annotated), boms.io.read(annotated)
    annotate(colleague, "vendor_table", cell_type="curated")
    colleague.attrs["donor"] = "D1"
    colleague["nuclei"] = colleague["nuclei"].iloc[:1]
    set_transformation(colleague["dapi"], Translation([3, 4], ("x", "y")))
    boms.io.save(colleague, overwrite=True)
    curated = contents(annotated)
    add_results(older, 20, key="other")
    boms.io.save(older, overwrite=True)
    assert curated.items() < contents(annotated).items()
    assert read_zarr(annotated).attrs == {"donor": "D1"}


def test_a_column_is_not_put_on_other_rows(annotated):
    colleague, older = boms.io.read(annotated), boms.io.read(annotated)
    colleague["boms_table"] = colleague["boms_table"][::-1].copy()
    boms.io.save(colleague)
    assert contents(annotated) == contents(colleague)
    annotate(older, rank=range(16))
    with pytest.raises(ValueError, match=r"obs_names.* changed in the store"):
        boms.io.save(older)


def test_removed_elements_do_not_come_back(store, caplog):
    older, colleague = boms.io.read(store), read_zarr(store)
    for name in ("dapi", "nuclei"):
        del colleague[name]
        colleague.delete_element_from_disk(name)
    boms.io.save(older)
    assert "the removal of 'nuclei'" in caplog.text
    assert not {"dapi", "nuclei"} & contents(store).keys()
    boms.io.save(older, overwrite=True)
    assert {"dapi", "nuclei"} & contents(store).keys() == {"nuclei"}  # the image's pixels are gone


@each_reader
def test_ids_never_go_beside_the_table_of_another_run(annotated, tmp_path, read):
    older, colleague = read(annotated), read(annotated)
    add_results(colleague, 20)
    boms.io.save(colleague, overwrite=True)
    newer = contents(annotated)
    points = older["transcripts"]
    crop = SpatialData(points={"transcripts": points[points.x < 20]}, tables=dict(older.tables))

    for sdata in (older, crop):
        with pytest.raises(ValueError, match="were replaced after this object was read"):
            boms.io.save(sdata, tmp_path / "copy.zarr")
    with pytest.raises(ValueError, match="were replaced after this object was read"):
        boms.io.export(older, tmp_path / "ranger", format="xeniumranger")
    assert [path.name for path in tmp_path.iterdir()] == [annotated.name]
    boms.io.save(older, overwrite=True)
    boms.io.save(crop, annotated, overwrite=True)
    assert contents(annotated) == newer


def test_a_new_run_on_part_of_a_store_is_saved_elsewhere(saved, tmp_path):
    sdata = read_zarr(saved)
    sdata["transcripts"] = sdata["transcripts"][sdata["transcripts"].x < 20]
    add_results(sdata, 20)
    expected = contents(sdata)
    boms.io.save(sdata, tmp_path / "crop.zarr")
    assert contents(tmp_path / "crop.zarr") == expected


def test_ids_are_not_saved_without_their_table(saved):
    sdata, before = read_zarr(saved), files(saved)
    add_results(sdata, 20)
    del sdata["boms_table"]
    with pytest.raises(ValueError, match="'boms_table' would no longer fit"):
        boms.io.save(sdata, overwrite=True)
    assert files(saved) == before


def test_two_new_runs_under_one_key_conflict(store):
    first, second = boms.io.read(store), boms.io.read(store)
    add_results(first, 10)
    add_results(second, 20)
    boms.io.save(first)
    with pytest.raises(ValueError, match="changed in the store after this object was read"):
        boms.io.save(second)
    assert contents(store) == contents(first)
