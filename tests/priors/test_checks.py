"""Priors against the molecules, through `segment`."""

import numpy as np
import pandas as pd
import pytest
import shapely
from geopandas import GeoDataFrame
from scipy import ndimage
from shared_data import needs_shared, tool
from spatialdata import SpatialData, read_zarr
from spatialdata.models import Image2DModel, Labels2DModel, PointsModel, ShapesModel
from spatialdata.transformations import Affine, get_transformation
from tissues import agreement

import boms
from boms.metrics import f1

SIDE, PIXEL, BANDWIDTH = 300, 0.5, 4.5


class Tissue:
    """Round cells at random places, of which the first genes lie in the nuclei."""

    def __init__(self):
        rng = np.random.default_rng(0)
        centres = np.zeros((0, 2))
        for spot in rng.uniform(6, SIDE - 6, (3000, 2)):
            if not (np.hypot(*(centres - spot).T) < 10.5).any():
                centres = np.r_[centres, [spot]]
        self.centres, self.radii = centres, rng.uniform(2.5, 3.3, len(centres))
        self.truth = np.repeat(np.arange(len(centres)), 70) + 1
        profiles = rng.dirichlet(np.full(20, 0.4), 3)[rng.integers(3, size=len(centres))]
        gene = np.concatenate([rng.choice(20, 70, p=profile) for profile in profiles])
        distance = np.where(gene < 4, 3, 5.6) * np.sqrt(rng.random(len(gene)))
        angle = rng.uniform(0, 2 * np.pi, len(gene))
        self.xy = centres[self.truth - 1] + distance[:, None] * np.c_[np.cos(angle), np.sin(angle)]
        self.frame = pd.DataFrame({"x": self.xy[:, 0], "y": self.xy[:, 1], "gene": [f"G{each}" for each in gene]})
        self.nucleus = self.truth * (distance < self.radii[self.truth - 1])

        seeds = np.zeros((int(SIDE / PIXEL),) * 2, np.int32)
        seeds[tuple((centres[:, ::-1] / PIXEL).astype(int).T)] = np.arange(len(centres)) + 1
        away, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
        owner = seeds[tuple(nearest)]
        self.mask = owner * (away * PIXEL < self.radii[owner - 1])
        self.stain = ndimage.gaussian_filter(900.0 * (self.mask > 0), 1) + rng.normal(100, 10, seeds.shape)

    @staticmethod
    def placed(shift=(0, 0), pixel=PIXEL):
        return {"global": Affine([[pixel, 0, shift[0]], [0, pixel, shift[1]], [0, 0, 1]], ("x", "y"), ("x", "y"))}

    def image(self, pixels=None, channels=("DAPI",), **placement):
        pixels = self.stain if pixels is None else pixels
        pixels = pixels.reshape(-1, *pixels.shape[-2:])
        return Image2DModel.parse(pixels, dims="cyx", c_coords=list(channels), transformations=self.placed(**placement))

    def circles(self, centres=None, radius=None, **columns):
        centres = self.centres if centres is None else centres
        radius = self.radii[: len(centres)] if radius is None else np.full(len(centres), radius)
        return ShapesModel.parse(GeoDataFrame({"radius": radius, **columns}, geometry=shapely.points(centres)))

    def sdata(self, frame=None, **elements):
        points = PointsModel.parse(self.frame if frame is None else frame, feature_key="gene", npartitions=2)
        return SpatialData.init_from_elements({"transcripts": points, **elements})


class Result:
    def __init__(self, sdata, **options):
        self.sdata = boms.tl.segment(sdata, copy=True, **{"spatial_bandwidth": BANDWIDTH, **options})
        self.cell = self.sdata["transcripts"]["boms_cell"].compute().to_numpy()
        record = self.sdata["boms_table"].uns["boms"]
        self.params, self.checks = record["params"], record["checks"]


@pytest.fixture(scope="module")
def tissue():
    return Tissue()


@pytest.fixture(scope="module")
def alone(tissue):
    return Result(tissue.sdata())


@pytest.fixture(scope="module")
def stained(tissue):
    return Result(tissue.sdata(dapi=tissue.image()))


def test_a_stain_in_place_passes_and_the_record_is_stored(stained, tmp_path):
    check = stained.checks["prior_dapi"]
    assert (check["verdict"], check["shift_x"], check["shift_y"], check["wrong_share"]) == ("pass", 0, 0, 0)
    assert check["value"] > 10
    boms.io.save(stained.sdata, tmp_path / "a.zarr")
    assert read_zarr(tmp_path / "a.zarr")["boms_table"].uns["boms"]["checks"] == stained.checks


BAD = {
    "flipped": (lambda t: t.image(t.stain[::-1]), "does not match"),
    "twice the size": (lambda t: t.image(pixel=2 * PIXEL), "does not match"),
    "far off": (lambda t: t.image(shift=(60, 0)), "does not match"),
    "blurred": (lambda t: t.image(ndimage.gaussian_filter(t.stain, 5.5 / PIXEL)), "too blurred"),
    "mirrored outlines": (lambda t: t.circles(t.centres[:, ::-1]), "does not match"),
    "a region": (lambda t: t.circles(np.array([[150.0, 150.0]]), 90.0), "are no nuclei"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_prior_is_left_out_or_refused(tissue, alone, fault, caplog):
    make, finding = BAD[fault]
    sdata = tissue.sdata(nuclei=make(tissue))
    result = Result(sdata)
    assert np.array_equal(result.cell, alone.cell)
    assert (result.params["prior"], result.checks["prior_nuclei"]["verdict"]) == (None, "fail")
    assert finding in caplog.text
    with pytest.raises(ValueError, match=finding):
        Result(sdata, prior="nuclei")


def test_a_prior_that_is_left_out_sets_no_size(tissue):
    free = {"spatial_bandwidth": None, "microns_per_unit": 1}
    result = Result(tissue.sdata(dapi=tissue.image(pixel=3 * PIXEL)), **free)
    assert result.params == Result(tissue.sdata(), **free).params


def test_the_next_candidate_is_tried(tissue, stained):
    wrong = {"nuclei": tissue.circles(tissue.centres[:, ::-1]), "a": tissue.image(tissue.stain.T)}
    result = Result(tissue.sdata(b=tissue.image(), **wrong))
    assert result.params["prior"] == "b"
    assert np.array_equal(result.cell, stained.cell)


def test_a_column_follows_outlines_that_failed(tissue):
    frame = tissue.frame.assign(nucleus=tissue.nucleus)
    result = Result(tissue.sdata(frame, nuclei=tissue.circles(tissue.centres[:, ::-1])))
    assert result.params["prior"] == "nucleus"
    assert np.array_equal(result.cell, Result(tissue.sdata(frame)).cell)


KINDS = {
    "stain": lambda t, shift: t.image(shift=shift),
    "labels": lambda t, shift: Labels2DModel.parse(t.mask, dims="yx", transformations=t.placed(shift)),
    "shapes": lambda t, shift: t.circles(t.centres + shift),
}


@pytest.mark.parametrize(("kind", "refine"), [*((kind, True) for kind in KINDS), ("shapes", False)])
def test_a_small_shift_is_corrected(tissue, kind, refine):
    result, plain = (
        Result(tissue.sdata(nuclei=KINDS[kind](tissue, shift)), refine=refine) for shift in ((7.3, -4.1), (0, 0))
    )
    check = result.checks["prior_nuclei"]
    assert check["verdict"] == "warn"
    assert (check["shift_x"], check["shift_y"]) == pytest.approx((-7.3, 4.1), abs=0.5)
    assert f1(tissue.truth, result.cell) > f1(tissue.truth, plain.cell) - 0.02


def test_a_slight_shift_is_left_alone(tissue):
    check = Result(tissue.sdata(dapi=tissue.image(shift=(0.4, -0.3)))).checks["prior_dapi"]
    assert (check["verdict"], check["shift_x"], check["shift_y"]) == ("pass", 0, 0)


@pytest.mark.parametrize("kind", ["stain", "shapes"])
def test_one_flipped_field_falls_back_to_transcripts_in_any_tiling(tissue, alone, kind):
    stain, centres = tissue.stain.copy(), tissue.centres.copy()
    stain[:300, :300] = stain[:300, :300][::-1]
    in_field = (centres < 150).all(axis=1)
    centres[in_field, 1] = 150 - centres[in_field, 1]
    sdata = tissue.sdata(nuclei=tissue.image(stain) if kind == "stain" else tissue.circles(centres))
    result, tiled = Result(sdata), Result(sdata, tile_size=130)
    check = result.checks["prior_nuclei"]
    assert check["verdict"] == "warn"
    assert check["wrong_share"] == tiled.checks["prior_nuclei"]["wrong_share"] == pytest.approx(0.25, abs=0.07)
    assert agreement(result.cell, tiled.cell) > 0.999
    deep = (tissue.xy < 110).all(axis=1)
    assert f1(alone.cell[deep], result.cell[deep]) > 0.97
    table = result.sdata["boms_table"]
    assert not table.obs["has_nucleus"][(table.obsm["spatial"] < 110).all(axis=1)].any()
    assert table.obs["has_nucleus"][(table.obsm["spatial"] > 190).any(axis=1)].mean() > 0.9


def test_too_little_evidence_refuses_nothing(tissue):
    corner = tissue.frame[(tissue.xy < 45).all(axis=1)].reset_index(drop=True)
    scattered = np.random.default_rng(0).uniform(0, SIDE, tissue.xy.shape)
    for frame in (corner, tissue.frame.assign(x=scattered[:, 0], y=scattered[:, 1])):
        result = Result(tissue.sdata(frame, nuclei=tissue.circles(tissue.centres[:, ::-1])), prior="nuclei")
        assert (result.params["prior"], result.checks["prior_nuclei"]["verdict"]) == ("nuclei", "warn")


def test_a_tiny_tissue_is_never_moved(tissue):
    for corner in range(0, 240, 40):
        strip = tissue.frame[((tissue.xy > corner) & (tissue.xy < (corner + 50, corner + 14))).all(axis=1)]
        check = Result(tissue.sdata(strip.reset_index(drop=True), nuclei=tissue.circles())).checks["prior_nuclei"]
        assert (check["shift_x"], check["shift_y"]) == (0, 0)


def test_whole_cells_that_fill_the_tissue_are_not_refused(tissue):
    nearest = ndimage.distance_transform_edt(tissue.mask == 0, return_distances=False, return_indices=True)
    cells = Labels2DModel.parse(tissue.mask[tuple(nearest)], dims="yx", transformations=tissue.placed())
    assert f1(tissue.truth, Result(tissue.sdata(cells=cells), prior="cells").cell) > 0.95


def test_cells_in_rows_are_judged_too():
    sdata = boms.datasets.tissue(300)
    matrix, pixels = get_transformation(sdata["dapi"]).to_affine_matrix(("x", "y"), ("x", "y")), sdata["dapi"].data
    matrix[:2, 2] += 6, 3
    placed = {"global": Affine(matrix, ("x", "y"), ("x", "y"))}
    sdata["dapi"] = Image2DModel.parse(pixels, dims="cyx", c_coords=["DAPI"], transformations=placed)
    check = Result(sdata).checks["prior_dapi"]
    assert (check["shift_x"], check["shift_y"]) == pytest.approx((-6, -3), abs=0.6)
    sdata["dapi"] = Image2DModel.parse(pixels[:, ::-1], dims="cyx", c_coords=["DAPI"], transformations=placed)
    assert Result(sdata).params["prior"] is None


def test_blank_channels_are_left_out(tissue, alone, stained, caplog):
    noise = np.random.default_rng(0).normal(100, 10, tissue.stain.shape)
    assert np.array_equal(Result(tissue.sdata(dapi=tissue.image(noise)), prior="dapi").cell, alone.cell)
    assert "shows no nuclei" in caplog.text
    image = tissue.image(np.stack([tissue.stain, noise]), ("DAPI", "Membrane"))
    assert np.array_equal(Result(tissue.sdata(dapi=image)).cell, stained.cell)


def test_a_few_annotated_nuclei_do_not_beat_a_stain(tissue, stained, caplog):
    few = tissue.circles(tissue.centres[(tissue.centres < 50).all(axis=1)])
    result = Result(tissue.sdata(dapi=tissue.image(), nuclei_annotated=few))
    assert result.params["prior"] == "dapi"
    assert np.array_equal(result.cell, stained.cell)
    assert "Using 'dapi'" in caplog.text
    assert Result(tissue.sdata(nuclei_annotated=few, nuclei_found=tissue.circles())).params["prior"] == "nuclei_found"


def test_the_size_of_markers_changes_nothing(tissue):
    tiny, small = (
        Result(tissue.sdata(nuclei=tissue.circles(radius=radius)), spatial_bandwidth=None, microns_per_unit=1)
        for radius in (0.001, 1.0)
    )
    assert np.array_equal(tiny.cell, small.cell)
    assert f1(tissue.truth, tiny.cell) > 0.95


def test_nuclei_anchor_while_the_stains_are_seen_and_params_repeat_it(tissue, caplog):
    walls = ndimage.gaussian_filter(100.0 * (np.abs(ndimage.distance_transform_edt(tissue.mask == 0) - 5) < 1), 1)
    image = tissue.image(np.stack([tissue.stain, walls]), ("DAPI", "Membrane"))
    sdata = tissue.sdata(nuclei=tissue.circles(), stains=image)
    both = Result(sdata)
    assert [both.params[name] for name in ("prior", "channel", "membrane_channel")] == ["nuclei", "DAPI", "Membrane"]
    assert "Using 'nuclei' and 'stains'" in caplog.text
    assert np.array_equal(Result(sdata, **both.params).cell, both.cell)
    inside = tissue.nucleus > 0
    assert f1(tissue.nucleus[inside], both.cell[inside]) > 0.999
    for less in ({"membrane_channel": None}, {"prior": "nuclei"}):
        assert not np.array_equal(Result(sdata, **less).cell, both.cell)


@pytest.mark.parametrize("held_in", ["column", "index"])
def test_nuclei_that_share_an_id_anchor_one_cell(tissue, held_in):
    distances = np.hypot(*(tissue.centres[:, None] - tissue.centres).T) + 1e3 * np.eye(len(tissue.centres))
    ids = np.arange(len(tissue.centres)) + 1
    neighbour, distant = distances[0].argmin(), np.argsort(distances[0])[-2]
    ids[[neighbour, distant]] = 1
    shapes = tissue.circles(cell_id=ids) if held_in == "column" else tissue.circles().set_axis(ids)
    cell = Result(tissue.sdata(nuclei=shapes)).cell
    first, second, third = (np.bincount(cell[tissue.truth == each + 1]).argmax() for each in (0, neighbour, distant))
    assert 0 < first == second != third
    assert cell.max() >= len(ids) - 1


def test_an_id_that_all_nuclei_share_joins_none(tissue):
    plain, alike = (Result(tissue.sdata(nuclei=tissue.circles(**columns))) for columns in ({}, {"cell_id": "nucleus"}))
    assert np.array_equal(alike.cell, plain.cell)


@needs_shared
@pytest.mark.parametrize("name", ["merscope_brain", "xenium_breast"])
def test_real_stains_pass_everywhere(name):
    check = Result(tool("load").load(name, images=True)[0]).checks["prior_morphology"]
    assert (check["verdict"], check["wrong_share"]) == ("pass", 0)
