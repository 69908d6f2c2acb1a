import numpy as np
import pandas as pd
import pytest
from spatialdata import SpatialData
from spatialdata.models import Image2DModel, PointsModel
from spatialdata.transformations import Affine, get_transformation

import boms

pytestmark = pytest.mark.parametrize("refine", [False, True])


@pytest.fixture(scope="module")
def tissue():
    return boms.datasets.tissue(300, molecules_per_cell=80)


def cells(sdata, **options):
    return boms.tl.segment(sdata, copy=True, **options)["transcripts"]["boms_cell"].compute().to_numpy()


def agreement(a, b):
    """The lower of the two shares of assigned molecules that lie in the other's best-matching cell."""
    shared = pd.crosstab(a[(a > 0) & (b > 0)], b[(a > 0) & (b > 0)]).to_numpy()
    return min(shared.max(1).sum() / (a > 0).sum(), shared.max(0).sum() / (b > 0).sum())


def with_image(tissue, change, to_old_pixels, points=None, **options):
    matrix = get_transformation(tissue["dapi"]).to_affine_matrix(("x", "y"), ("x", "y")) @ to_old_pixels
    placed = {"global": Affine(matrix, ("x", "y"), ("x", "y"))}
    image = Image2DModel.parse(change(tissue["dapi"].to_numpy()), dims="cyx", transformations=placed, **options)
    return SpatialData(
        images={"dapi": image}, points={"transcripts": tissue["transcripts"] if points is None else points}
    )


def test_the_image_helps_and_its_grid_does_not_matter(tissue, refine):
    plain = cells(tissue, refine=refine)
    truth = tissue["transcripts"]["true_cell"].compute().to_numpy()
    assert agreement(plain, truth) > agreement(cells(tissue, refine=refine, prior=None), truth)
    width = tissue["dapi"].sizes["x"]
    turned = with_image(tissue, lambda a: np.rot90(a, axes=(1, 2)), [[0, -1, width], [1, 0, 0], [0, 0, 1]])
    finer = with_image(tissue, lambda a: a.repeat(3, 1).repeat(3, 2), np.diag([1 / 3, 1 / 3, 1]), scale_factors=[2])
    second = with_image(tissue, lambda a: np.r_[a[:, ::-1], a], np.eye(3), c_coords=["18S", "DAPI"])
    for sdata in (turned, finer, second):
        assert agreement(cells(sdata, refine=refine), plain) >= 0.97


def test_points_in_other_units_meet_the_image(tissue, refine):
    frame = tissue["transcripts"].compute()[["x", "y", "gene"]]
    frame[["x", "y"]] = frame[["x", "y"]].astype(float) * 4.7 - 3000
    placed = {"global": Affine(np.linalg.inv([[4.7, 0, -3000], [0, 4.7, -3000], [0, 0, 1]]), ("x", "y"), ("x", "y"))}
    points = PointsModel.parse(frame, feature_key="gene", transformations=placed)
    moved = with_image(tissue, np.copy, np.eye(3), points)
    assert agreement(cells(moved, refine=refine), cells(tissue, refine=refine)) >= 0.97


def test_small_tiles_give_the_cells_of_one(tissue, refine):
    assert agreement(cells(tissue, refine=refine, tile_size=70), cells(tissue, refine=refine)) >= 0.999


def test_transcripts_alone_where_the_image_ends(tissue, refine):
    part = with_image(tissue, lambda a: a[..., : a.shape[2] // 3], np.eye(3))
    x = tissue["transcripts"]["x"].compute().to_numpy()
    beyond = x > np.quantile(x, 0.6)
    assert agreement(cells(part, refine=refine)[beyond], cells(tissue, refine=refine, prior=None)[beyond]) >= 0.97


def test_an_image_elsewhere_is_an_error_only_if_named(tissue, refine, caplog):
    far = with_image(tissue, np.copy, [[1, 0, 9000], [0, 1, 0], [0, 0, 1]])
    far.attrs = tissue.attrs  # the units
    with pytest.raises(ValueError, match="does not overlap"):
        cells(far, refine=refine, prior="dapi")
    assert np.array_equal(cells(far, refine=refine), cells(tissue, refine=refine, prior=None))
    assert "does not overlap" in caplog.text
