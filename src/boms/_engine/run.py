"""A whole segmentation: load, fit what is global on a survey, segment each tile, number the cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from dask.task_spec import List, TaskRef

from boms._engine import memory
from boms._engine.blocks import Census, RowLoader, Summary, load_block, summary_of
from boms._engine.checks import Check
from boms._engine.choosing import match_tile, sketch_of_tile, without_wrong_regions
from boms._engine.chosen import Chosen, Placed
from boms._engine.columns import as_columns
from boms._engine.executor import Executor, Graph, Handle, active_executor
from boms._engine.given import GivenCells, with_given_cells
from boms._engine.judging import Bench
from boms._engine.parameters import Options, choose_bandwidth, fit_model, measure_scale
from boms._engine.prior import Alternatives, Mosaic, Offered
from boms._engine.shelf import ShelvedColumn
from boms._engine.stitching import TileCells, claim_cells, contested_of, settle_cells
from boms._engine.survey import gather_survey
from boms._engine.tallies import Cells, Found, Tallies
from boms._engine.tiling import Occupancy, Squares, Tile, occupancy, plan_tiles, sizes_with_halos, tile_pieces
from boms._log import logger
from boms._method.geometry.boxes import intersection, meet, padded
from boms._method.model import Model
from boms._method.nuclei.in_cells import CellNuclei
from boms._method.tile import Modes
from boms._types import Floats

_MANY_ROWS = 5_000_000
_MOST_REPEATS = 4
_HOUR_OF_MOLECULES = 1_000_000_000  # for one core


@dataclass(frozen=True)
class Segmentation:
    """Ids for every input row, and what is known of each of the cells 1..n."""

    cell: ShelvedColumn
    confidence: ShelvedColumn | None
    cells: Cells
    modes: list[Modes]
    census: Census
    model: Model
    priors: dict[str, list[str]]  # the names of those that were used, nuclei before stains, and the samples of each
    checks: dict[str, Check]


class Prepared(NamedTuple):
    """The loaded molecules, and all that is fitted before the first tile."""

    blocks: list[Handle]
    census: Census
    model: Model
    prior: Chosen | None
    squares: Squares
    occupancies: list[Occupancy]
    checks: dict[str, Check]


def prepare(
    executor: Executor,
    loaders: Sequence[RowLoader],
    options: Options,
    prior: Offered | None,
    others: Alternatives | None = None,
) -> Prepared:
    """The steps that segmenting and training share."""
    blocks, census = load_blocks(executor, loaders)
    _check_census(census, options)
    survey = gather_survey(executor, blocks, census)
    graph, others = Graph(), others or Alternatives()
    has_prior = prior is not None or others.shares is not None
    [scale] = executor.run(graph, [graph.add(measure_scale, survey, options, has_prior)], "measuring")
    checks: dict[str, Check] = {}
    fitted_prior = None
    if has_prior:
        given = options.spatial_bandwidth
        radius = scale.radius if given is None else float(np.clip(scale.radius, given / 3, 3 * given))
        bench = Bench(executor, blocks, census, radius, checks)
        fitted_prior = bench.choose(survey, prior, others, options.prior_is_named, both=options.refine)
        column = fitted_prior and next(filter(None, (part.source.column for part in fitted_prior.parts)), None)
        loaded = None if prior is None or isinstance(prior, Mosaic) else prior.column
        if column and column != loaded and others.loaders_with is not None:
            blocks.clear()
            blocks, census = load_blocks(executor, others.loaders_with(column))
    squares = Squares(scale.origin, choose_bandwidth(scale, options, fitted_prior, checks))

    graph = Graph()
    fit = graph.add(fit_model, survey, census, options, scale, squares.bandwidth, fitted_prior is not None)
    occupied = [graph.add(occupancy, block, squares, weight=1) for block in blocks]
    model, *occupancies = executor.run(graph, [fit, *occupied], "fitting")
    return Prepared(blocks, census, model, fitted_prior, squares, occupancies, checks)


def run(
    loaders: Sequence[RowLoader],
    options: Options,
    prior: Offered | None = None,
    others: Alternatives | None = None,
    *,
    given: GivenCells | None = None,
    keep_modes: bool = False,
) -> Segmentation:
    """Segment the rows that `loaders` give, one after the other."""
    executor = active_executor(options.n_jobs)
    prepared = prepare(executor, loaders, options, prior, others)
    blocks, census, model, _, squares, occupancies, checks = prepared
    if given is not None:
        given.check_size(squares.bandwidth)
    tiles = plan_tiles(occupancies, squares, model.halo, options.tile_size)
    sizes = sizes_with_halos(tiles, model.halo)
    _check_work(sizes, census, model)
    memory.limit_threads(int(sizes.max()), executor)
    if options.verbose:
        logger.info("%s molecules of %d genes; %s", f"{census.n_molecules:,}", census.n_genes, model.settings)

    fitted_prior = checked_by_region(executor, prepared, tiles)
    used: dict[str, list[str]] = {}
    for part in sorted(fitted_prior.parts if fitted_prior else [], key=lambda part: part.source.is_stain):
        used.setdefault(part.source.name, []).extend(part.samples)
    # A given cell with few molecules still needs its nucleus, so then small cells are left out only afterwards.
    in_tiles = model if given is None else replace(model, settings=replace(model.settings, min_molecules=1))
    kept = keep_modes, given is not None
    graph, settled = _tile_graph(blocks, census, tiles, in_tiles, fitted_prior, *kept, not executor.on_cluster)
    del prepared, occupancies, blocks
    parts = executor.run(graph, settled, "segmenting")
    del graph
    modes = [part.modes for part in parts if part.modes is not None]
    found = _join(parts, tiles, census, model, given is not None)
    if given is not None:
        found = with_given_cells(given, found, loaders, census, tiles, model, Executor(options.n_jobs))
    return Segmentation(found.cell, found.confidence, found.cells, modes, census, model, used, checks)


def load_blocks(executor: Executor, loaders: Sequence[RowLoader]) -> tuple[list[Handle], Census]:
    """Load every partition. Of many, three go first, to tell whether all will fit."""
    available, n = memory.available_memory(), len(loaders)
    probes = [n // 4, n // 2, 3 * n // 4] if n > 8 else []
    blocks: dict[int, Handle] = {}
    summaries: dict[int, Summary] = {}
    for batch in filter(None, (probes, [i for i in range(n) if i not in probes])):
        graph = Graph()
        loads = [graph.add(load_block, loaders[i], weight=1) for i in batch]
        loaded, summarised = executor.keep(graph, loads, [graph.add(summary_of, load) for load in loads], "reading")
        blocks.update(zip(batch, loaded, strict=True))
        summaries.update(zip(batch, summarised, strict=True))
        sizes = [summary.size for summary in summaries.values()]
        memory.check_job_fits(sum(sizes) + min(sizes) * (n - len(sizes)), max(sizes), available, executor)
    return [blocks[i] for i in range(n)], Census.of([summaries[i] for i in range(n)])


def _check_census(census: Census, options: Options) -> None:
    reasons = {
        "rows lack a gene, position or count, are below `min_qv` or masked, and stay unassigned": census.n_invalid_rows,
        "molecules are control probes or excluded": census.n_controls,
    }
    left_out = "; ".join(f"{n:,} {reason}" for reason, n in reasons.items() if n)
    if not census.n_rows:
        raise ValueError("There are no molecules to segment: the input has no rows.")
    if not census.n_molecules:
        raise ValueError(
            f"There are no molecules to segment: {left_out}. Check `min_qv`, `exclude`, `mask_key` and `region`."
        )
    if census.n_molecules < (least := options.n_neighbors or 30):
        raise ValueError(
            f"There are only {census.n_molecules} molecules, fewer than the {least} of one neighbourhood. "
            "Use a larger region, or set a smaller `n_neighbors`."
        )
    if options.verbose and left_out:
        logger.info("%s", left_out)


def _check_work(sizes: Floats, census: Census, model: Model) -> None:
    repeats = sizes.sum() / (census.n_molecules + census.n_controls)
    if repeats > _MOST_REPEATS and sizes.sum() > _HOUR_OF_MOLECULES:
        raise ValueError(
            f"This would run for hours: with `spatial_bandwidth` {model.settings.spatial_bandwidth:.4g}, the tiles' "
            f"halos repeat each molecule {repeats:.0f} times. Set a smaller bandwidth, or a larger `tile_size`."
        )


def checked_by_region(executor: Executor, prepared: Prepared, tiles: list[Tile]) -> Chosen | None:
    """The prior without the regions in which it does not fit the molecules."""
    if prepared.prior is None:
        return None
    asked = executor, prepared.blocks, prepared.census, tiles
    return Chosen([_check_regions(*asked, part, prepared.checks) for part in prepared.prior.parts])


def _check_regions(
    executor: Executor, blocks: list[Handle], census: Census, tiles: list[Tile], prior: Placed, checks: dict[str, Check]
) -> Placed:
    """A pass of its own, as the evidence for a region reaches further than a tile's halo."""
    tiles = [tile for tile in tiles if tile.sample in prior.samples and prior.reaches(tile.core)]
    if prior.liking is None or not tiles:
        return prior
    if prior.field is not None:
        tiles = [replace(tile, core=intersection(tile.core, prior.field) or tile.core) for tile in tiles]
    graph = Graph()
    matches = [
        graph.add(match_tile, List(*own), prior.liking, *sketch_of_tile(prior, tile.core), weight=tile.n_molecules)
        for tile, own in zip(tiles, tile_pieces(graph, blocks, census, tiles, 0, False, False), strict=True)
        if own
    ]
    return without_wrong_regions(prior, executor.run(graph, matches, "checking"), checks)


def _tile_graph(
    blocks: list[Handle],
    census: Census,
    tiles: list[Tile],
    model: Model,
    prior: Chosen | None,
    keep_modes: bool,
    keep_nuclei: bool,
    consume: bool,
) -> tuple[Graph, list[TaskRef]]:
    graph = Graph()
    boxes = np.array([padded(tile.core, model.halo) for tile in tiles])
    samples = np.array([tile.sample for tile in tiles], object)
    pieces = tile_pieces(graph, blocks, census, tiles, model.halo, model.settings.z_scale is not None, consume)
    shared_model = graph.add(as_is, model)  # as a task, it goes to each worker once and not with every tile
    contested: list[TaskRef] = []
    settled, block_ends = [], np.cumsum(census.lengths)
    for index, tile in enumerate(tiles):
        box = padded(tile.core, model.halo)
        own = prior and prior.of_sample(tile.sample)
        window = own and own.window(box)
        claims = graph.add(claim_cells, List(*pieces[index]), tile, shared_model, window, keep_modes)
        earlier = np.flatnonzero((samples[:index] == tile.sample) & meet(boxes[:index], box))
        rivals = List(*(contested[other] for other in earlier))
        kept = block_ends, keep_nuclei
        settled.append(graph.add(settle_cells, claims, rivals, shared_model, *kept, weight=tile.n_molecules))
        contested.append(graph.add(contested_of, claims))
    return graph, settled


def as_is(model: Model) -> Model:
    return model


def _join(parts: list[TileCells], tiles: list[Tile], census: Census, model: Model, keep_nuclei: bool) -> Found:
    sizes, refined = [len(part.polygons) for part in parts], model.settings.refine
    firsts = np.cumsum([0, *sizes[:-1]])
    blanks: list[np.generic] = [np.uint32(0), *[np.float32(1)] * refined]  # rows left out by rule are surely in no cell
    shifts = {0: firsts}
    if keep_nuclei:
        shifts[len(blanks)] = np.cumsum([0, *(len(part.nuclei.cell) for part in parts)])
        blanks.append(np.int32(0))
    columns = as_columns([part.rows for part in parts], census.lengths, blanks, shifts)
    if census.n_rows > _MANY_ROWS:  # a small run in a full process would only lose time
        memory.return_freed_memory()
    nuclei = CellNuclei(
        np.concatenate([part.nuclei.polygons for part in parts]),
        np.concatenate([part.nuclei.cell + first for part, first in zip(parts, firsts, strict=True)]),
        np.zeros(0, np.int32),
    )
    sample = np.repeat(np.array([tile.sample for tile in tiles], object), sizes)
    polygons, tallies = np.concatenate([part.polygons for part in parts]), [part.tallies for part in parts]
    cells = Cells(sample, Tallies.join(tallies), polygons, nuclei)
    return Found(columns[0], columns[1] if refined else None, columns[-1] if keep_nuclei else None, cells)
