"""The priors that passed their checks: moved into place, and silent where they are wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
import shapely

from boms._engine.mosaic import MosaicWindow
from boms._engine.prior import FittedPrior, Prior, PriorWindow
from boms._method.alignment.regions import SQUARE
from boms._method.geometry.boxes import Box, enclose, intersection, padded
from boms._method.geometry.grid import Grid, values_at
from boms._method.nuclei.evidence import Evidence, Flows, Nuclei, Stains
from boms._types import Bools, Floats, Ints


@dataclass(frozen=True)
class Placed:
    """One prior, and what its check found."""

    source: Prior
    fitted: FittedPrior
    lattice: Grid  # of the check, in the frame of the molecules
    coverage: float = 1.0  # the share of the molecules that lie near its nuclei
    shift: tuple[float, float] = (0.0, 0.0)  # by which it must move
    liking: Floats | None = None  # of each gene for its nuclei, where the molecules showed it
    wrong: Ints | None = None  # the column and row of each square of the lattice in which it does not fit
    field: Box | None = None  # its bounds, if it is one of several side by side
    samples: tuple[str, ...] = ()  # that it serves

    def reaches(self, box: Box) -> bool:
        return self.field is None or intersection(self.field, box) is not None

    def window(self, box: Box) -> PriorWindow:
        x, y = self.shift
        window = self.fitted.window((box[0] - x, box[1] - y, box[2] - x, box[3] - y))
        if self.wrong is None and not (x or y):
            return window
        side = SQUARE * self.lattice.pixel
        squares = Grid(self.lattice.anchor, side).over(padded(box, side))
        wrong = np.zeros(squares.shape, bool)
        if self.wrong is not None:
            index = self.wrong - squares.start
            column, row = index[((index >= 0) & (index < squares.shape[::-1])).all(axis=1)].T
            wrong[row, column] = True
        return _Corrected(window, self.shift, squares, wrong)


def moved(grid: Grid, shift: tuple[float, float]) -> Grid:
    """The pixels of a prior that come to lie under `grid` when it moves by `shift`."""
    return replace(grid, anchor=(grid.anchor[0] - shift[0], grid.anchor[1] - shift[1]))


@dataclass(frozen=True)
class _Corrected:
    window: PriorWindow
    shift: tuple[float, float]
    squares: Grid
    wrong: Bools

    def evidence(self, xy: Floats, ids: Ints | None) -> Evidence:
        evidence = self.window.evidence(xy - self.shift, ids)

        def stains_on(grid: Grid) -> Stains | None:
            stains = evidence.stains_on(moved(grid, self.shift))
            return stains and replace(stains, present=stains.present & self._is_right_on(grid))

        return Evidence(self._in_place(evidence.anchors), stains_on)

    def nuclei(self, xy: Floats, ids: Ints | None) -> Nuclei | None:
        return self._in_place(self.window.nuclei(xy - self.shift, ids))

    def flows(self, xy: Floats, ids: Ints | None) -> Flows:
        flows = self.window.flows(xy - self.shift, ids)
        origin = flows.origin[0] + self.shift[0], flows.origin[1] + self.shift[1]
        is_right = self._is_right_on(Grid(origin, flows.pixel, shape=flows.vectors.shape[:2]))
        return Flows(flows.vectors * is_right[..., None], origin, flows.pixel)

    def _in_place(self, nuclei: Nuclei | None) -> Nuclei | None:
        if nuclei is None:
            return None
        centres, polygons = nuclei.centres + self.shift, shapely.transform(nuclei.polygons, lambda xy: xy + self.shift)
        is_right = ~values_at(self.wrong, *self.squares.pixel_of(centres))
        return replace(nuclei, centres=centres, polygons=polygons).take(is_right)

    def _is_right_on(self, grid: Grid) -> Bools:
        diagonal = grid.to_frame(np.arange(max(grid.shape))[:, None])
        row, column = self.squares.pixel_of(diagonal)
        wrong = self.wrong.take(row[: grid.shape[0]], 0, mode="clip").take(column[: grid.shape[1]], 1, mode="clip")
        return ~wrong


@dataclass(frozen=True)
class Chosen:
    """For each sample: given nuclei or a stain, or both. Each of the two may come as several fields."""

    parts: Sequence[Placed]

    @property
    def nucleus_radius(self) -> float | None:
        radii = ([radius for part in kind if (radius := part.fitted.nucleus_radius)] for kind in self._kinds)
        return next(map(median, filter(None, radii)), None)

    @property
    def _kinds(self) -> list[list[Placed]]:
        kinds = ([part for part in self.parts if part.source.is_stain == is_stain] for is_stain in (False, True))
        return list(filter(None, kinds))

    def of_sample(self, sample: str) -> Chosen | None:
        return Chosen(own) if (own := [part for part in self.parts if sample in part.samples]) else None

    def window(self, box: Box) -> PriorWindow:
        """Of priors that serve the same samples."""
        windows = [_window_of(kind, box) for kind in self._kinds]
        return windows[0] if len(windows) == 1 else _NucleiAndStain(*windows)


def _window_of(fields: Sequence[Placed], box: Box) -> PriorWindow:
    near = [each for each in fields if each.reaches(box)] or fields[:1]
    if len(fields) == 1:
        return near[0].window(box)
    boxes = [enclose(np.reshape(each.field or box, (2, 2)) + each.shift) for each in near]
    return MosaicWindow([each.window(box) for each in near], boxes, fields[0].source.is_stain)


@dataclass(frozen=True)
class _NucleiAndStain:
    """The nuclei anchor the cells, and the network sees the stain. Where there is none, it sees the nuclei."""

    given: PriorWindow
    stain: PriorWindow

    def evidence(self, xy: Floats, ids: Ints | None) -> Evidence:
        given, stain = self.given.evidence(xy, ids), self.stain.evidence(xy, ids)

        def stains_on(grid: Grid) -> Stains | None:
            seen = stain.stains_on(grid)
            if seen is None:
                return given.stains_on(grid)
            drawn = None if seen.present.all() else given.stains_on(grid)
            return seen if drawn is None else seen.filled_from(drawn)

        return Evidence(given.anchors, stains_on)

    def nuclei(self, xy: Floats, ids: Ints | None) -> Nuclei | None:
        return self.given.nuclei(xy, ids)

    def flows(self, xy: Floats, ids: Ints | None) -> Flows:
        return self.given.flows(xy, ids)
