"""How well a network finds the known cells of the tissue that was held out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boms._engine.executor import Executor, Graph
from boms._kernels.strips import LATTICE
from boms._method.agreement import contingency, matched_f1
from boms._method.geometry.frame import Frame
from boms._method.geometry.grid import Grid
from boms._method.model import Model
from boms._method.network.runtime import Network
from boms._method.nuclei.evidence import Evidence, Flows, Stains
from boms._method.tile import TilePrior, label_tile
from boms._training.slides import HeldOut, Slide
from boms._types import Ints

STAINS = ("none", "nuclear", "both")  # by their number
_FEWEST_MOLECULES, _LEAST_OVERLAP = 10, 0.5  # as in `metrics.f1`


def held_out_scores(slides: Sequence[Slide], network: Network, executor: Executor) -> dict[str, tuple[float, int]]:
    """The F1, and the number of known cells behind it, for each choice of `STAINS` that some square allows."""
    graph, cases = Graph(), []
    for slide in slides:
        model = replace(slide.model, predictor=slide.predictor(network))
        for square in slide.held_out:
            for n_stains in range(square.n_stains + 1):
                cases.append((STAINS[n_stains], graph.add(_cells, square, model, n_stains, weight=1)))
    pairs: dict[str, list[Ints]] = {}
    for (stains, _), pair in zip(cases, executor.run(graph, [task for _, task in cases], "scoring"), strict=True):
        pairs.setdefault(stains, []).append(pair)
    return {stains: _pooled_score(parts) for stains, parts in pairs.items()}


def _cells(square: HeldOut, model: Model, n_stains: int) -> Ints:
    """The known and the found cell of each scored molecule."""

    def stains_on(grid: Grid) -> Stains | None:
        stains = square.evidence.stains_on(grid)
        return stains and replace(stains, planes=stains.planes[:n_stains])

    def no_flows() -> Flows:
        raise AssertionError("Flows act only where `alpha` is given.")

    evidence = replace(square.evidence, stains_on=stains_on) if n_stains else Evidence()
    frame, cloud = Frame((*square.grid.box[:2], 0.0), model.settings.spatial_bandwidth, 1.0, LATTICE), square.cloud
    prior = TilePrior(lambda: evidence, lambda: evidence.anchors, no_flows)
    found = label_tile(frame.enter(cloud.x, cloud.y), cloud.gene, frame, model, prior).cell
    return np.array([square.cell, found])[:, square.is_scored]


def _pooled_score(parts: list[Ints]) -> tuple[float, int]:
    first = np.zeros((2, 1), np.int32)
    renumbered = [first]
    for part in parts:
        renumbered.append((part + first) * (part > 0))
        first = first + part.max(axis=1, initial=0, keepdims=True)
    known, found = np.hstack(renumbered)
    score = matched_f1(contingency(known, found), _FEWEST_MOLECULES, _LEAST_OVERLAP, complete=False)
    return np.nan if score is None else score, int((np.bincount(known)[1:] >= _FEWEST_MOLECULES).sum())
