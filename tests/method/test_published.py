"""The kernels against a plain NumPy transcription of the paper's equations."""

from pathlib import Path

import numpy as np
import pytest
import shapely
from scipy.cluster.hierarchy import fclusterdata
from scipy.spatial.distance import cdist
from tissues import agreement

from boms._kernels import vector
from boms._kernels.strips import Strips
from boms._method.geometry.frame import Frame
from boms._method.geometry.outlines import kernel_density, outlines
from boms._method.geometry.polygons import rasterize
from boms._method.meanshift import modes as meanshift
from boms._method.meanshift.expression import fit_loadings, reduced_expression, sample_neighbourhoods
from boms._method.nuclei.evidence import Flows

H_S, H_R, K = 5.0, 0.4, 20


@pytest.fixture(params=vector.instruction_sets(), autouse=True)
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("BOMS_SIMD", request.param)
    assert request.param in vector.shift.__file__


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_the_best_build_for_this_cpu_is_found():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert vector.instruction_sets()[0] == (
        "avx512" if "avx512vl" in flags else "avx2" if "avx2" in flags else "baseline"
    )


def blobs(axes, n_genes, seed=0):
    rng = np.random.default_rng(seed)
    cell = rng.integers(12, size=700)
    position = rng.uniform(0, 45 if axes == 2 else 25, (12, axes))[cell] + rng.normal(0, 2, (700, axes))
    profiles = rng.dirichlet(np.full(n_genes, 0.2), 12)
    return position, np.array([rng.choice(n_genes, p=profiles[c]) for c in cell], np.int32)


def plain_nge(position, gene, n_genes):
    nearest = np.argsort(cdist(position, position), axis=1, kind="stable")[:, :K]
    counts = np.eye(n_genes)[gene][nearest].sum(axis=1)
    centred = counts - counts.mean(axis=0)
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:50].T if n_genes > 50 else centred


def plain_modes(position, features, n_iter, alpha=1, flow=0):
    for _ in range(n_iter):
        weights = np.maximum(1 - cdist(position, position) ** 2 / H_S**2, 0) * (
            cdist(features, features, "cosine") <= H_R
        )
        weights /= weights.sum(axis=1, keepdims=True)
        position, features = position + alpha * (weights @ position - position) + (1 - alpha) * flow, weights @ features
    return position, features


def start_of(position, gene, n_genes):
    frame = Frame((0.0, 0.0, 0.0), H_S)
    strips = Strips(frame.enter(*position.T), 0.5, gene)
    loadings = fit_loadings(sample_neighbourhoods(strips, gene[strips.order], K), n_genes)
    return frame, np.argsort(strips.order), reduced_expression(strips, gene[strips.order], K, loadings)


@pytest.mark.parametrize("n_iter", [1, 3, 30])
@pytest.mark.parametrize("n_genes", [12, 60])
@pytest.mark.parametrize("axes", [2, 3])
def test_modes_match_the_equations(axes, n_genes, n_iter):
    position, gene = blobs(axes, n_genes)
    expected, expected_features = plain_modes(position, plain_nge(position, gene, n_genes), n_iter)

    frame, place, start = start_of(position, gene, n_genes)
    found = meanshift.converge(meanshift.steps(start, H_R, n_iter, meanshift.Shortcuts()))
    particle = found.parent[place]
    assert np.abs(frame.leave(found.position[:axes])[particle] - expected).max() < 1e-3 * H_S
    lengths = np.linalg.norm(found.features[particle], axis=1)
    np.testing.assert_allclose(lengths, np.linalg.norm(expected_features, axis=1), rtol=1e-3)
    linked = fclusterdata(expected, H_S / 4, "distance", method="single")
    assert agreement(linked, meanshift.link_modes(found.position)[particle]) == 1


def test_flows_take_their_share_of_each_step():
    position, gene = blobs(2, 12)
    direction = np.array([0.6, -0.8])
    expected, _ = plain_modes(position, plain_nge(position, gene, 12), 3, 0.3, direction * meanshift.FLOW_STEP * H_S)

    frame, place, start = start_of(position, gene, 12)
    everywhere = Flows(np.tile(direction.astype(np.float32), (10, 10, 1)), (-50.0, -50.0), 20.0)
    steer = meanshift.follow_flows(everywhere, frame, 0.3)
    found = meanshift.converge(meanshift.steps(start, H_R, 3, meanshift.Shortcuts(), steer))
    assert np.abs(frame.leave(found.position[:2])[found.parent[place]] - expected).max() < 1e-3 * H_S


@pytest.mark.parametrize("k", [1, 7, 50, 900])
@pytest.mark.parametrize("step", [1, 5])
def test_neighbours_are_exact_despite_ties_and_outliers(k, step):
    rng = np.random.default_rng(1)
    points = np.r_[rng.integers(0, 12, (800, 3)), [[900, 0, 0], [0, -500, 3]]].astype(np.float32)
    strips = Strips(np.ascontiguousarray(points.T), 1)
    ordered = strips.position.T
    queries = Strips(np.ascontiguousarray(strips.position[:, ::step]), 1)
    expected = np.argsort(cdist(queries.position.T, ordered, "sqeuclidean"), axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(vector.neighbours.nearest(queries, strips, k), np.sort(expected, axis=1))


def test_truncated_pca_keeps_the_variance_of_the_exact_one():
    position, gene = blobs(2, 400)
    _, place, start = start_of(position, gene, 400)
    exact, found = plain_nge(position, gene, 400), start.features[start.parent[place]]
    np.testing.assert_allclose(np.abs(found[:, :5]), np.abs(exact[:, :5]), atol=0.02)
    assert found.var(axis=0).sum() > 0.99 * exact.var(axis=0).sum()


def test_vectors_that_centring_leaves_empty_count_as_similar():
    position, _ = blobs(2, 12)
    frame, place, start = start_of(position, np.zeros(700, np.int32), 1)
    found = meanshift.converge(meanshift.steps(start, H_R, 3, meanshift.Shortcuts()))
    expected, _ = plain_modes(position, np.ones((700, 1)), 3)
    assert np.abs(frame.leave(found.position[:2])[found.parent[place]] - expected).max() < 1e-3 * H_S


def test_outlines_are_hulls_of_the_dense_molecules():
    xy, gene = blobs(2, 4)
    labels = gene + 1
    density = (np.maximum(1 - cdist(xy, xy) ** 2 / H_S**2, 0) * (labels[:, None] == labels)).sum(axis=1)
    np.testing.assert_allclose(kernel_density(xy, labels, H_S), density, rtol=1e-4)
    for label, polygon in enumerate(outlines(xy, labels, H_S, 1.5), 1):
        dense = (labels == label) & (density >= density[labels == label].mean() / 1.5)
        assert 3 <= dense.sum() < (labels == label).sum()
        assert polygon.equals(shapely.MultiPoint(xy[dense]).convex_hull)


def test_contested_pixels_go_to_the_nearest_cell():
    ring = shapely.Point(8.1, 9.2).buffer(7).difference(shapely.Point(6, 9).buffer(2))
    polygons = np.array([ring, shapely.MultiPolygon([shapely.box(10.2, -3, 19.1, 12.3), shapely.box(1, 17, 4, 40)])])
    rows, columns = np.mgrid[:40, :44]
    x, y = (columns + 0.5) * 0.5 - 1, (rows + 0.5) * 0.5 + 2
    distance = [
        np.where(shapely.contains_xy(p, x, y), np.hypot(x - p.centroid.x, y - p.centroid.y), np.inf) for p in polygons
    ]
    expected = np.where(np.isfinite(distance).any(axis=0), np.array([70000, 5])[np.argmin(distance, axis=0)], 0)
    np.testing.assert_array_equal(rasterize(polygons, np.array([70000, 5]), (-1, 2), 0.5, (40, 44)), expected)
