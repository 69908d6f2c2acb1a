"""Checking the priors on offer against the molecules, and choosing among those that pass."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from boms._engine.blocks import Cloud
from boms._engine.checks import Check, Verdict, outcome, prior_check_name
from boms._engine.chosen import Placed, moved
from boms._engine.prior import Alternatives, FittedPrior, Mosaic, Offered, Prior, Sketch
from boms._engine.shelf import Shelved
from boms._log import logger
from boms._method.alignment.picture import PIXELS_PER_RADIUS
from boms._method.alignment.regions import MARGIN, Matches, Regions, matches
from boms._method.alignment.shift import PATCH, Patch, align
from boms._method.geometry.boxes import Box, enclose
from boms._method.geometry.grid import Grid
from boms._types import Floats

_PATCHES = 16
_LARGEST_NUCLEUS = 4  # in cell radii, whose estimate may be well off
_MOST = 0.5  # a prior near this share of the molecules needs no rival; one with less of its rival's share is dropped
_MISPLACED = "Check its transformation and `coordinate_system`"


@dataclass
class _UnfitError(Exception):
    """A prior is to be left out."""

    finding: str
    remedy: str | None = None
    score: float = 0.0


@dataclass
class Judge:
    """Holds priors against the surveyed molecules, and keeps a record."""

    molecules: Cloud  # where they really lie
    boxes: Sequence[Box]  # that hold them
    tissues: Sequence[Box]  # round each of their samples
    n_genes: int
    cell_radius: float
    checks: dict[str, Check]
    share: float  # of all the run's molecules, that these stand for
    within: Callable[[Box], Judge | None]  # of these samples' molecules in a box

    def choose(self, prior: Offered, is_named: bool, others: Alternatives, both: bool) -> list[Placed]:
        """The best nuclei and the best stain if `both` can be used, else the better of the two."""
        named = others.named or ([prior.name] if is_named and not isinstance(prior, Mosaic) else [])
        nuclei = self._best(chain([] if prior.is_stain else [prior], others.nuclei), named)
        stain = []
        if both or not nuclei or (_coverage(nuclei) < _MOST and not is_named):
            stain = self._best(chain([prior] if prior.is_stain else [], others.stains), named)
        if nuclei and stain:
            if not is_named and _coverage(nuclei) < _MOST * _coverage(stain):
                self._pass_over(nuclei, stain)
                nuclei = []
            elif not both:
                stain = []
        if not (nuclei or stain):
            logger.warning("No prior is left; using transcripts alone.")
        elif not is_named:
            used = " and ".join(_listed([str(part.source) for part in kind]) for kind in (nuclei, stain) if kind)
            logger.info("Using %s as the prior; prior=None uses transcripts alone.", used)
        return nuclei + stain

    def confirms(self, prior: Prior) -> float:
        """The prior's score if it matches these molecules, else 0. Nothing is recorded."""
        try:
            fitted = self._fit(prior)
        except _UnfitError:
            return 0.0
        found = None if fitted.sketch is None else align(self._patches(prior, fitted), self.n_genes)
        return found.score if found and found.fits else 0.0

    def leave_out(self, prior: Prior, is_named: bool, finding: str, remedy: str | None, score: float = 0.0) -> None:
        """If it was named and there is a `remedy`, the run is refused instead."""
        message = self._record(prior, "fail", finding, score)
        if is_named and remedy:
            raise ValueError(f"{message} {remedy}, or use transcripts alone with prior=None.") from None
        logger.warning("%s It is left out.", message)

    def _best(self, priors: Iterable[Offered], named: Collection[str]) -> list[Placed]:
        passed = []
        for prior in priors:
            if placed := self._try_fields(prior, named) if isinstance(prior, Mosaic) else self._try(prior, named):
                passed.append(placed)
                if _coverage(placed) >= _MOST:
                    break
        # The earlier is kept unless another shows much more.
        most = max(map(_coverage, passed), default=0)
        best = next((each for each in passed if _coverage(each) >= _MOST * most), [])
        for each in passed:
            if each is not best:
                self._pass_over(each, best)
        return best

    def _pass_over(self, placed: Sequence[Placed], better: Sequence[Placed]) -> None:
        names, others = (_listed([repr(part.source.name) for part in parts]) for parts in (placed, better))
        message = (
            f"{names} has nuclei near {_coverage(placed):.0%} of the molecules, and "
            f"{others} near {min(_coverage(better), 1):.0%}, so it is left out."
        )
        logger.info("%s", message)
        for part in placed:
            self.checks[check_name(part.source)] |= {"verdict": "fail", "message": message}

    def _record(self, prior: Prior, verdict: Verdict, finding: str, score: float = 0.0, **details: float) -> str:
        message = f"The prior {prior.name!r} {finding}."
        self.checks[check_name(prior)] = outcome(round(score, 2), verdict, message, **details)
        return message

    def _try(self, prior: Prior, named: Collection[str]) -> list[Placed]:
        try:
            return [self._place(prior, self._fit(prior))]
        except _UnfitError as unfit:
            self.leave_out(prior, prior.name in named, unfit.finding, unfit.remedy, unfit.score)
            return []

    def _try_fields(self, mosaic: Mosaic, named: Collection[str]) -> list[Placed]:
        """Fields without molecules, such as those outside a region, are no fault unless all are."""
        parts, empty = [], []
        for box, priors in mosaic.fields:
            if (judge := self.within(box)) is None:
                empty.append(priors)
                continue
            for part in judge._best(priors, named):
                parts.append(replace(part, field=box, coverage=part.coverage * judge.share / self.share))
        if len(empty) == len(mosaic.fields):
            return self._best(chain(*empty), named)
        if empty:
            logger.info("Skipping the priors of %d fields, which have no molecules.", len(empty))
        return parts

    def _fit(self, prior: Prior) -> FittedPrior:
        if not any(map(prior.overlaps, self.tissues)):
            raise _UnfitError(f"does not overlap the molecules in {prior.coordinate_system!r}", _MISPLACED)
        fitted = prior.fit(self.boxes, self.cell_radius)
        if fitted.is_blank:
            raise _UnfitError("shows no nuclei where the molecules lie")
        if fitted.flaw is not None:
            raise _UnfitError(fitted.flaw, "Name another")
        if (size := (fitted.nucleus_radius or 0) / self.cell_radius) > _LARGEST_NUCLEUS:
            raise _UnfitError(f"holds objects {size:.0f} times as wide as a cell, which are no nuclei", "Name another")
        return fitted

    def _place(self, prior: Prior, fitted: FittedPrior) -> Placed:
        placed, record = Placed(prior, fitted, self._lattice), partial(self._record, prior)
        if fitted.sketch is None:
            record("pass", "needs no check of its position")
            return placed
        patches = self._patches(prior, fitted)
        found = align(patches, self.n_genes)
        if found.fits is False:
            finding = "does not match the molecules: it may be flipped, wrongly scaled or far out of place"
            raise _UnfitError(finding, _MISPLACED, found.score)
        x, y = (step * self._lattice.pixel for step in found.shift)
        details = {"shift_x": x, "shift_y": y, "coverage": self._coverage(prior, patches)}
        if found.fits is None:
            logger.info("%s", record("warn", "is used, though the molecules cannot confirm it", found.score, **details))
        elif x or y:
            finding = f"lies beside the molecules, and is moved by {x:.3g} in x and {y:.3g} in y"
            logger.warning("%s", record("warn", finding, found.score, **details))
        else:
            record("pass", "matches the molecules", found.score, **details)
        return replace(placed, coverage=details["coverage"], shift=(x, y), liking=found.liking)

    @cached_property
    def _lattice(self) -> Grid:
        return Grid(enclose(self.boxes)[:2], self.cell_radius / PIXELS_PER_RADIUS)

    @cached_property
    def _squares(self) -> dict[Grid, Cloud]:
        """The molecules of each square of `PATCH` pixels that has any, from the fullest."""
        row, column = replace(self._lattice, pixel=PATCH * self._lattice.pixel).pixel_of(self.molecules.xy)
        packed = row.clip(0, 2**30) << 32 | column.clip(0, 2**30)
        order = np.argsort(packed, kind="stable")
        starts = np.flatnonzero(np.diff(packed[order], prepend=-1))
        return {
            replace(
                self._lattice, start=(int(column[rows[0]]) * PATCH, int(row[rows[0]]) * PATCH), shape=(PATCH,) * 2
            ): (self.molecules.take(rows))
            for rows in sorted(np.split(order, starts[1:]), key=len, reverse=True)
        }

    def _patches(self, prior: Prior, fitted: FittedPrior) -> list[Patch]:
        """Evenly from the fuller half of the squares that the prior reaches."""
        assert fitted.sketch is not None
        reached = [grid for grid in self._squares if prior.overlaps(grid.box)]
        fullest = reached[: max(len(reached) // 2, _PATCHES)]
        patches = []
        for grid in fullest[:: len(fullest) // _PATCHES or 1][:_PATCHES]:
            surveyed = np.zeros(grid.shape, bool)
            for corners in np.reshape(self.boxes, (-1, 2, 2)):
                rows, columns = np.clip(grid.pixel_of(corners), 0, PATCH)
                surveyed[slice(*rows), slice(*columns)] = True
            cloud = self._squares[grid]
            pixel = np.ravel_multi_index(grid.pixel_of(cloud.xy), grid.shape, mode="clip")
            patches.append(Patch(pixel, cloud.gene, surveyed, fitted.sketch(grid)()))
        return patches

    def _coverage(self, prior: Prior, patches: Sequence[Patch]) -> float:
        reached = sum(len(cloud) for grid, cloud in self._squares.items() if prior.overlaps(grid.box))
        near = sum(np.count_nonzero(patch.picture.near_nuclei.take(patch.pixel)) for patch in patches)
        return reached / len(self.molecules) * near / max(sum(len(patch.pixel) for patch in patches), 1)


def _coverage(parts: Sequence[Placed]) -> float:
    return sum(part.coverage for part in parts)


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} with {len(names) - 1} more beside it"


def check_name(prior: Prior) -> str:
    return prior_check_name(prior.name)


def sketch_of_tile(placed: Placed, core: Box) -> tuple[Grid, Sketch]:
    assert placed.fitted.sketch is not None  # or the genes' liking would not be known
    grid = placed.lattice.over(core)
    return grid, placed.fitted.sketch(moved(grid.grown(MARGIN), placed.shift))


def match_tile(pieces: Sequence[Shelved], liking: Floats, grid: Grid, sketch: Sketch) -> Matches:
    cloud = Cloud.of(*pieces)
    cloud = cloud.take(cloud.gene < len(liking))
    return matches(cloud.xy, liking.take(cloud.gene), grid, sketch())


def without_wrong_regions(placed: Placed, parts: Sequence[Matches], checks: dict[str, Check]) -> Placed:
    regions, check = Regions.of(parts), checks[check_name(placed.source)]
    check["wrong_share"] = regions.wrong_share
    if not regions.wrong.any():
        return placed
    message = (
        f"The prior {placed.source.name!r} does not match {regions.wrong_share:.1%} of the molecules, as where a field "
        "of a mosaic is flipped or shifted. It is not used there."
    )
    logger.warning("%s", message)
    check |= {"verdict": "warn", "message": f"{check['message']} {message}" if any(placed.shift) else message}
    return replace(placed, wrong=regions.squares[regions.wrong])
