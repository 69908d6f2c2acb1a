import numpy as np
import pytest
from scipy.spatial import KDTree

from boms._method.nuclei.flows import flows_from_array, flows_from_mask, mask_from_flows


def vectors_at(flows, xy):
    column, row = np.floor((xy - flows.origin) / flows.pixel).astype(int).T
    return flows.vectors[row, column]


FORMS = {
    "length 1": lambda s: s.image(s.flows()),
    "length 5, noisy": lambda s: s.image(5 * s.flows() + np.random.default_rng(0).normal(0, 0.1, (2, 720, 720))),
    "coarser": lambda s: s.image(s.flows()[:, 1::3, 1::3], s.matrix @ np.diag([3, 3, 1])),
    "x first": lambda s: s.image(s.flows()[::-1], c_coords=["dx", "dy"]),
    "turned": lambda s: s.image(
        np.rot90(np.stack([-s.flows()[1], s.flows()[0]]), axes=(1, 2)), s.matrix @ [[0, -1, 720], [1, 0, 0], [0, 0, 1]]
    ),
}


def assert_points_to_centres(scene, flows, reach):
    distance, nearest = KDTree(scene.centres).query(scene.xy)
    vectors = vectors_at(flows, scene.xy)
    cosine = (vectors * (scene.centres[nearest] - scene.xy)).sum(1) / distance
    assert np.quantile(cosine[(distance > 1.5) & (distance < scene.radii[nearest] + reach)], 0.03) > 0.85
    lengths = np.linalg.norm(vectors, axis=1)
    assert np.allclose(lengths[lengths > 0], 1, atol=1e-5)
    return lengths, distance - scene.radii[nearest]


@pytest.mark.parametrize("form", FORMS)
def test_a_flow_image_gives_unit_flows_and_nuclei(scene, form):
    window = scene.fit(FORMS[form](scene)).fitted.window(scene.box)
    lengths, beyond_edge = assert_points_to_centres(scene, window.flows(scene.xy), reach=-0.5)
    assert not lengths[beyond_edge > 1.5].any()
    scene.assert_all_found(window.nuclei(scene.xy), agreement=0.9)


def test_there_is_no_flow_outside_the_image(scene):
    flows = scene.fit(scene.image(scene.flows()[:, :, :340])).fitted.window(scene.box).flows(scene.xy)
    x = flows.origin[0] + (np.flatnonzero(flows.vectors.any(axis=(0, 2))) + 0.5) * flows.pixel
    assert 84 < x.max() <= 85


@pytest.mark.parametrize("kind", ["stain", "labels", "column"])
def test_flows_from_nuclei_reach_the_cytoplasm(scene, kind):
    run = scene.fit(*{"stain": [scene.image()], "labels": [scene.labels()], "column": [None, scene.truth]}[kind])
    assert_points_to_centres(scene, run.fitted.window(scene.box).flows(scene.xy, run.ids), reach=1.2)


def test_flows_lead_round_the_bend_of_a_curved_object():
    row, column = np.mgrid[:90, :90]
    ring = np.abs(np.hypot(row - 45, column - 45) - 20) < 4
    mask = np.where(ring & (column < 58), 1, 2 * (np.hypot(row - 45, column - 42) < 7)).astype(np.int32)
    vectors = flows_from_mask(mask)
    position = np.argwhere(mask == 1)[:, ::-1].astype(float)
    for _ in range(200):
        position += 0.5 * vectors[tuple(np.rint(position).astype(int).T[::-1])]
    assert np.mean(np.linalg.norm(position - np.median(position, axis=0), axis=1) < 2) > 0.9


def test_touching_objects_come_back_from_their_flows():
    centres = np.array([[20, 20], [31, 20], [25, 30]])
    distance, nearest = KDTree(centres).query(np.moveaxis(np.mgrid[:50, :50], 0, -1))
    mask = np.where(distance < 7, nearest + 1, 0)
    back = mask_from_flows(flows_from_mask(mask))
    assert back.max() == 3
    assert len(set(zip(mask[mask > 0], back[mask > 0], strict=True))) == 3


def test_an_array_of_flows_is_dy_then_dx_with_one_unit_per_pixel():
    array = np.zeros((2, 4, 6))
    array[:, 1, 5], array[:, 2, 0], array[:, 3, 3] = (3, -4), (0.1, 0.1), np.nan
    flows = flows_from_array(array)
    assert np.allclose(vectors_at(flows, np.array([[5.9, 1.9]])), [-0.8, 0.6])
    assert np.count_nonzero(flows.vectors) == 2
    with pytest.raises(ValueError, match=r"\(2, height, width\)"):
        flows_from_array(np.zeros((4, 6, 2)))
