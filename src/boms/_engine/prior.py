"""What the engine asks of a prior, which tells it where nuclei lie. `boms._priors` has the kinds."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from boms._engine.blocks import Census, RowLoader
from boms._method.alignment.picture import Picture
from boms._method.geometry.boxes import Box
from boms._method.geometry.grid import Grid
from boms._method.nuclei.evidence import Evidence, Flows, Nuclei
from boms._types import Floats, Ints

Sketch = Callable[[], Picture]  # picklable, and reads only when it is called


class PriorWindow(Protocol):
    """One tile's share of a prior. It is sent to the tile's task, so it must be small and picklable."""

    def evidence(self, xy: Floats, ids: Ints | None, /) -> Evidence:
        """What the network is to see round the molecules."""

    def nuclei(self, xy: Floats, ids: Ints | None, /) -> Nuclei | None:
        """The nuclei among and round the molecules. `ids` are theirs from a prior that is a points column."""

    def flows(self, xy: Floats, ids: Ints | None, /) -> Flows:
        """The flows among and round the molecules."""


class FittedPrior(Protocol):
    """A prior that has learned what it needs from the whole tissue."""

    @property
    def nucleus_radius(self) -> float | None:
        """A typical nucleus's radius, if the prior shows it."""

    @property
    def is_blank(self) -> bool:
        """Whether it shows no nuclei at all."""

    @property
    def flaw(self) -> str | None:
        """What makes it worse than none, in words that follow its name."""

    @property
    def sketch(self) -> Callable[[Grid], Sketch] | None:
        """Its nuclei on a coarse grid; None if it cannot be out of place."""

    def window(self, box: Box, /) -> PriorWindow:
        """The share of the tile that covers `box`."""


class Prior(Protocol):
    """A prior in the frame of the molecules."""

    name: str
    coordinate_system: str | None  # where it was placed against the molecules
    column: str | None  # the points column, if it is one
    is_stain: bool

    def overlaps(self, box: Box, /) -> bool:
        """Whether the prior has data in `box`."""

    def fit(self, boxes: Sequence[Box], cell_radius: float, /) -> FittedPrior:
        """Learn the scale from `boxes` that hold tissue. `cell_radius` may be off by a factor of two."""


@dataclass(frozen=True)
class Mosaic:
    """Priors of one kind that lie side by side."""

    fields: Sequence[tuple[Box, Iterable[Prior]]]  # each field's bounds and its priors, the likeliest first
    is_stain: bool


Offered = Prior | Mosaic
# Which of some overlapping samples a prior shows, going by their molecules. The flag says whether it was named.
Owners = Callable[[Prior, Sequence[str], bool], list[str]]


@dataclass(frozen=True)
class Alternatives:
    """Further priors, the likeliest first: to fall back on, or a stain to see beside given nuclei."""

    nuclei: Iterable[Offered] = ()
    stains: Iterable[Offered] = ()
    named: Collection[str] = ()  # all that the user named, if that is more than the first choice
    loaders_with: Callable[[str], Sequence[RowLoader]] | None = None  # loaders that also read this column of nuclei
    shares: Callable[[Census, Owners], list[Share]] | None = None  # with samples, these are the offer instead


class Share(NamedTuple):
    """Samples that have the same priors on offer."""

    samples: Sequence[str]
    prior: Offered | None
    others: Alternatives
