import io

import numpy as np
import pandas as pd
import pytest
import shapely
from geopandas import GeoDataFrame
from matplotlib import pyplot
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.quiver import Quiver
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from scipy.spatial import KDTree
from spatialdata import SpatialData
from spatialdata.models import Image2DModel, Labels2DModel, PointsModel, ShapesModel
from spatialdata.transformations import Affine, Translation

import boms
from boms._elements.points.columns import with_columns
from boms._vendors import is_control
from boms.pl import _rasters
from boms.pl._colors import GREY, contrast

REGION = (20, 30, 80, 70)
TURNED = np.array([[0, -0.5, 100], [0.5, 0, 10], [0, 0, 1]])


def dots(ax):
    layers = [each for each in ax.collections if isinstance(each, PathCollection)]
    return np.vstack([each.get_offsets() for each in layers]), np.vstack([each.get_facecolors() for each in layers])


def lines(ax):
    return [line for each in ax.collections if isinstance(each, LineCollection) for line in each.get_segments()]


def polygons(ax):
    return np.array([shapely.Polygon(line) for line in lines(ax)])


def rows_drawn(ax, sdata):
    """The drawn molecules' rows, and their colours."""
    frame = sdata["transcripts"].compute()
    xy, colors = dots(ax)
    return frame.iloc[KDTree(frame[["x", "y"]]).query(xy)[1]], colors[:, :3]


def turned():
    return {"global": Affine(TURNED, ("x", "y"), ("x", "y"))}


def test_components_are_clipped_as_in_the_paper():
    values = np.array([-2.0, 2, 0, 0, 0, 0, 0, 0])  # of mean 0 and deviation 1
    assert contrast(values[:, None])[:3].tolist() == [[0, 102, 102], [255, 102, 102], [102, 102, 102]]


def test_expression_colours_tell_types_apart_without_a_run():
    sdata = boms.datasets.tissue(80)
    rows, colors = rows_drawn(boms.pl.molecules(sdata), sdata)
    assert len(rows) == (~is_control(sdata["transcripts"].compute()["gene"])).sum()
    within = pd.DataFrame(colors).groupby(rows["true_type"].to_numpy()).transform("mean") - colors
    assert within.to_numpy().var() < 0.3 * colors.var(axis=0).mean()
    _, noisy = rows_drawn(boms.pl.molecules(sdata, n_neighbors=2), sdata)
    assert np.abs(noisy - colors).mean() > 0.1


def test_a_cell_has_one_colour_in_every_region(segmented):
    seen = []
    for region in (None, REGION):
        rows, colors = rows_drawn(boms.pl.molecules(segmented, "cell", key="true_cell", region=region), segmented)
        seen.append(pd.DataFrame(colors).assign(cell=rows["true_cell"].to_numpy()))
    palette = pd.concat(seen).drop_duplicates().set_index("cell")
    assert palette.index.is_unique
    assert len(palette.drop_duplicates()) > 0.9 * len(palette)
    np.testing.assert_allclose(palette.loc[0], GREY / 255)


def test_confidence_is_on_a_fixed_scale():
    boms.tl.segment(sdata := boms.datasets.tissue(30))
    spread = np.linspace(0.3, 0.8, len(sdata["transcripts"]), dtype=np.float32)
    sdata["transcripts"] = with_columns(sdata["transcripts"], {"boms_confidence": spread})
    rows, colors = rows_drawn(boms.pl.molecules(sdata, "confidence", cmap="gray"), sdata)
    np.testing.assert_allclose(colors[:, 0], rows["boms_confidence"], atol=0.01)


def test_cells_take_their_table_row_colour_in_any_row_order():
    sdata = boms.datasets.tissue(40)
    sdata["true_table"] = table = sdata["true_table"][::-1].copy()
    table.uns["cell_type_colors"] = ["#ff0000"] + ["#0000ff"] * 5
    rows, colors = rows_drawn(boms.pl.molecules(sdata, "cell_type", key="true_cells"), sdata)
    first = rows["true_type"] == table.obs["cell_type"].cat.categories[0]
    assert (colors[first, 0] == 1).mean() > 0.95 > 0.05 > (colors[~first, 0] == 1).mean()


def test_gene_names_stay_text(frame, from_frame):
    names = [r"$\bad{$", "_hidden"]
    renamed = frame.assign(gene=frame["gene"].cat.rename_categories({"AIF1": names[0], "BANK1": names[1]}))
    ax = boms.pl.molecules(sdata := from_frame(renamed), names, title=names[0], unit=names[0])
    ax.figure.canvas.draw()
    assert [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()] == names
    rows, colors = rows_drawn(ax, sdata)
    np.testing.assert_array_equal(np.ptp(colors, axis=1) > 0, rows["gene"].isin(names))


@pytest.mark.parametrize(("scale", "unit", "label"), [(1, "µm", "10 µm"), (1e-3, None, "0.01 units")])
def test_region_axes_and_scale_bar(frame, from_frame, scale, unit, label):
    region, given = np.multiply(REGION, scale), pyplot.subplots()[1]
    sdata = from_frame(frame.assign(x=frame["x"] * scale, y=frame["y"] * scale))
    ax = boms.pl.molecules(sdata, region=region, unit=unit, ax=given)
    assert ax is given
    np.testing.assert_allclose([*ax.get_xlim(), *ax.get_ylim()], region[[0, 2, 3, 1]])
    assert len(dots(ax)[0]) == (frame["x"].between(20, 80) & frame["y"].between(30, 70) & ~is_control(frame.gene)).sum()
    (bar,) = ax.findobj(AnchoredSizeBar)
    assert bar.txt_label.get_text() == label
    assert bar.size_bar.get_children()[0].get_width() == pytest.approx(10 * scale)


def test_a_stray_molecule_does_not_shrink_the_tissue(frame, from_frame):
    frame = frame.copy()
    frame.loc[0, "x"], frame.loc[1, "y"] = 1e7, np.nan
    assert 100 < boms.pl.molecules(from_frame(frame)).get_xlim()[1] < 200


def test_many_molecules_become_pixels_in_the_right_place(from_frame, seen_at):
    x, y = np.random.default_rng(0).uniform(0, 100, (2, 150_000))
    frame = pd.DataFrame({"x": x, "y": y, "gene": pd.Categorical(np.where(y < 30, "a", "b"))})
    ax = boms.pl.molecules(from_frame(frame[(x < 60) | (y < 60)]), "gene", size=9)
    assert not ax.collections
    expected = [(31, 119, 180), (255, 127, 14), (255, 255, 255)]
    np.testing.assert_allclose(seen_at(ax, [(20, 10), (20, 80), (80, 80)]), expected, atol=30)
    ax.set(xlim=(40, 80), ylim=(70, 20))
    np.testing.assert_allclose(seen_at(ax, [(50, 27), (50, 33), (63, 63)]), expected, atol=60)
    ax.figure.savefig(svg := io.BytesIO(), format="svg")
    assert len(svg.getvalue()) < 2_000_000


def test_a_run_is_drawn_with_its_stored_outlines(segmented):
    drawn = polygons(boms.pl.cells(segmented))
    assert shapely.equals(drawn, segmented["boms_boundaries"].geometry.to_numpy()).all()


@pytest.mark.parametrize("key", ["true_cell", "true_cells"])
def test_any_segmentation_is_outlined(segmented, key):
    drawn, truth = polygons(boms.pl.cells(segmented, key)), segmented["true_cells"].geometry.to_numpy()
    assert len(drawn) == len(truth)
    assert shapely.contains(truth, shapely.centroid(drawn)).all()


def test_shapes_and_labels_follow_their_transformations(frame, from_frame):
    mask = np.zeros((120, 160), np.uint32)
    mask[20:40, 100:140] = 70_000
    circle = GeoDataFrame({"radius": [10.0, np.nan]}, geometry=shapely.points([(120, 30), (50, 50)]))
    circles = ShapesModel.parse(circle.fillna(1), transformations=turned())
    circles["radius"] = circle["radius"]
    sdata = from_frame(frame, labels={"mask": Labels2DModel.parse(mask, dims=("y", "x"), transformations=turned())})
    sdata.shapes.data["circles"] = circles
    for key, bounds in (("mask", (80, 60, 90, 80)), ("circles", (80, 65, 90, 75))):
        (drawn,) = polygons(boms.pl.cells(sdata, key, color=None))
        np.testing.assert_allclose(drawn.bounds, bounds, atol=0.5)


@pytest.mark.parametrize("piece", [4096, 50])
def test_the_stain_follows_its_transformation(frame, from_frame, seen_at, monkeypatch, piece):
    monkeypatch.setattr(_rasters, "_READ", piece)
    pixels = np.zeros((2, 120, 160), np.uint16)
    pixels[1, 20:40, 100:140] = pixels[0, 80:100, 20:40] = 900
    image = Image2DModel.parse(pixels, c_coords=["other", "DAPI"], dims=("c", "y", "x"), transformations=turned())
    sdata = from_frame(frame, images={"stains": image})
    for channel, dark in ((None, [True, False, False]), ("other", [False, True, False])):
        ax = boms.pl.cells(sdata, "true_cell", color=None, channel=channel, outline_color="none")
        assert (seen_at(ax, [(85, 70), (55, 25), (10, 10)])[:, 0] < 100).tolist() == dark


def test_segmentations_share_molecules_and_view(segmented):
    axes = boms.pl.segmentations(segmented, ["boms", "true_cells", "boms_labels"], region=REGION, ncols=2)
    assert [ax.get_title() for ax in axes] == ["boms", "true_cells", "boms_labels"]
    assert len(axes[0].figure.axes) == 3
    for ax in axes:
        np.testing.assert_array_equal(dots(ax)[1], dots(axes[0])[1])
        assert 10 < len(lines(ax)) < 40


def test_fields_of_view_are_drawn_in_one_frame(frame):
    right = frame["x"] > 60
    parts = {"a": (frame[~right], 0), "b": (frame[right].assign(x=frame["x"] - 60), 60)}
    fields = {
        name: PointsModel.parse(
            rows.reset_index(drop=True),
            feature_key="gene",
            transformations={"global": Translation([shift, 0], ("x", "y"))},
        )
        for name, (rows, shift) in parts.items()
    }
    boms.tl.segment(sdata := SpatialData(points=fields), ["a", "b"])
    xy, _ = dots(boms.pl.cells(sdata, region=(70, 30, 100, 60)))
    assert len(xy) > 300
    assert KDTree(frame[["x", "y"]]).query(xy)[0].max() < 1e-3


def test_samples_are_never_drawn_over_each_other(frame, from_frame):
    sdata = from_frame(pd.concat([frame.assign(slide="a"), frame[frame["x"] < 60].assign(slide="b")]))
    boms.tl.segment(sdata, sample_key="slide")
    with pytest.raises(ValueError, match="Choose one with `sample`"):
        boms.pl.cells(sdata)
    assert len(lines(boms.pl.cells(sdata, sample="b"))) == len(sdata["boms_boundaries_b"])


@pytest.mark.parametrize("prior", ["auto", "true_cells", "true_cell"])
def test_flows_point_at_the_cells_centres(segmented, prior):
    (arrows,) = boms.pl.flows(segmented, prior, region=REGION).findobj(Quiver)
    centres = segmented["true_table"].obsm["spatial"]
    distance, nearest = KDTree(centres).query(arrows.XY)
    inwards = (centres[nearest] - arrows.XY) / distance[:, None]
    cosines = (inwards * np.column_stack([arrows.U, arrows.V])).sum(axis=1)
    assert np.median(cosines[(distance > 2) & (distance < 5)]) > 0.9


def test_trajectories_lead_from_molecules_to_centres():
    sdata = boms.datasets.tissue(80)
    paths = np.array(lines(boms.pl.trajectories(sdata, n_paths=50, n_iter=12)))
    assert paths.shape == (50, 13, 2)
    assert KDTree(sdata["transcripts"].compute()[["x", "y"]]).query(paths[:, 0])[0].max() < 1e-3
    start, end = (np.median(KDTree(sdata["true_table"].obsm["spatial"]).query(paths[:, i])[0]) for i in (0, -1))
    assert end < 1.5 < 3 < start


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("cells", {"region": (0, 50, 0, 50)}, "x_min, y_min, x_max, y_max"),
        ("cells", {"region": (900, 900, 950, 950)}, "No molecule lies near"),
        ("cells", {"key": "nope"}, "No segmentation 'nope'"),
        ("cells", {"image": "nope"}, "`image` must be"),
        ("cells", {"channel": "nope"}, "No image has the `channel`"),
        ("molecules", {"color": "nope"}, "`color` must be"),
        ("molecules", {"color": None}, "`color` must"),
        ("molecules", {"n_neighbors": 0}, "n_neighbors"),
        ("molecules", {"sample": "a"}, "sample_key"),
        ("segmentations", {"keys": []}, "`keys` is empty"),
        ("trajectories", {"spatial_bandwidth": -1}, "spatial_bandwidth"),
        ("flows", {"region": (0, 0, 1e5, 1e5)}, "wider than"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_figure(segmented, function, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(boms.pl, function)(segmented, **arguments)
    assert not pyplot.get_fignums()
