import numpy as np
import pytest
import shapely
from geopandas import GeoDataFrame
from spatialdata.models import Labels2DModel, ShapesModel
from spatialdata.transformations import Affine

import boms
from boms._elements.points.loaders import Selection, loaders_of
from boms._engine.executor import Executor
from boms._engine.parameters import Options
from boms._engine.run import prepare
from boms._method.geometry.grid import Grid
from boms._method.geometry.polygons import rasterize
from boms._training.annotations import annotated, painter_of
from boms._training.samples import TARGETS
from boms._training.slides import cut_slide

SELECTION = Selection(None, None, None, "controls", None, None, None)
BANDWIDTH = 4


@pytest.fixture(scope="module")
def tissue():
    sdata = boms.datasets.tissue(150, molecules_per_cell=100)
    cells = sdata["true_cells"].geometry.to_numpy()
    # Both lie in their own frames, with x and y swapped and in half micrometres.
    swapped = shapely.transform(cells, lambda xy: 2 * xy[:, ::-1] + 40)
    matrix = [[0, 0.5, -20], [0.5, 0, -20], [0, 0, 1]]
    mask = rasterize(swapped, np.arange(len(cells)) + 2**31, (0, 0), 1, (500, 500))
    broken = [shapely.Polygon([(900, 0), (910, 9), (910, 0), (900, 9)])]
    for name, parse, data in (
        ("mask", lambda data, **placed: Labels2DModel.parse(data, dims=("y", "x"), **placed), mask),
        ("swapped", ShapesModel.parse, GeoDataFrame(geometry=[*swapped, *broken])),
    ):
        sdata[name] = parse(data, transformations={"global": Affine(matrix, ("x", "y"), ("x", "y"))})
    return sdata


def painter(sdata, cells):
    return painter_of(sdata, cells, ["transcripts"], SELECTION, None, BANDWIDTH)


@pytest.mark.parametrize(("cells", "least"), [("swapped", 1), ("mask", 0.99), ("true_cell", 0.9)])
def test_every_form_of_the_cells_gives_the_same_image(tissue, cells, least):
    grid = Grid((10.0, 20.0), 0.5, (0, 0), (200, 240))
    expected, found = (painter(tissue, name)(grid).ravel() for name in ("true_cells", cells))
    assert expected.max() > 40
    assert boms.metrics.f1(expected, found, min_molecules=50, complete=True) >= least


@pytest.mark.parametrize("cells", ["true_cells", "mask"])
def test_there_are_no_cells_far_from_them(tissue, cells):
    assert not painter(tissue, cells)(Grid((5000.0, 0.0), 0.5, (0, 0), (16, 16))).any()


def test_lumens_and_glass_are_background_but_tissue_without_known_cells_is_unknown():
    rows, columns = np.indices((300, 700))
    lumen = np.hypot(rows - 150, columns - 100) < 45
    in_cell = (columns < 200) & ~lumen & (rows % 10 > 1)
    density = (columns < 400).astype(float)
    in_nucleus = (columns >= 400) & (columns < 550) & (rows % 12 < 5)  # tissue whose molecules were left out
    known = annotated(in_cell, density, in_nucleus)
    assert known[10:-10, 5:195].all()
    assert not known[:, 200:550].any()
    assert known[:, 580:].all()


def test_cells_count_only_among_molecules():
    columns = np.indices((200, 400))[1]
    known = annotated(columns >= 0, (columns < 200).astype(float), columns < 0)
    np.testing.assert_array_equal(known, columns < 200)


def test_no_held_out_molecule_is_trained_on_and_flows_point_at_the_cells(tissue):
    executor = Executor(1)
    [loaders] = loaders_of([tissue["transcripts"]], SELECTION, None, None)
    prepared = prepare(executor, loaders, Options(spatial_bandwidth=BANDWIDTH), None)
    slide = cut_slide(prepared, painter(tissue, "true_cells"), 3, np.random.default_rng(0), executor)
    [held] = slide.held_out
    assert len(slide.samples) == 2

    points = tissue["transcripts"].compute().reset_index(drop=True)
    assert boms.metrics.f1(points["true_cell"][held.cloud.row], held.cell) > 0.9
    scored = held.cloud.xy[held.is_scored]
    core = shapely.box(*scored.min(axis=0) + 2, *scored.max(axis=0) - 2)
    genes = points[~points["gene"].astype(str).str.match("Neg|BLANK")]
    n_shared = 0
    for sample in slide.samples:
        xy = placed_in_tissue(sample, genes[["x", "y"]].to_numpy(float), slide.model.origin)
        column, row = sample.position.astype(int).clip(0, len(sample.label) - 1)
        targets = dict(zip(TARGETS, sample.targets[:, row, column].astype(float), strict=True))
        is_held = shapely.contains_xy(core, *xy.T)
        n_shared += is_held.sum()
        assert not targets["known"][is_held].any()
        assert targets["known"][~is_held].mean() > 0.7

        cell = sample.label[row, column]
        ends = np.array([column + targets["dx"], row + targets["dy"]]) + 0.5
        column, row = ends.astype(int).clip(0, len(sample.label) - 1)
        assert (sample.label[row, column] == cell)[cell > 0].mean() > 0.98
    assert n_shared > 100


def placed_in_tissue(sample, xy, origin):
    """The sample's molecules in micrometres. Its square is one of the four that overlap at the origin."""
    within = sample.position.T * 240 / len(sample.label)
    known = shapely.STRtree(shapely.points(xy))
    for corner in ((-40, -40), (-200, -40), (-40, -200), (-200, -200)):
        placed = within + corner + origin
        if known.query(shapely.points(placed[:20]), "dwithin", 1e-3).shape[1] >= 20:
            return placed
    pytest.fail("the sample's molecules are not the tissue's")
