"""Parameters that all samples share, so that a difference between samples is not one of their segmentations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any

from spatialdata import SpatialData

from boms._engine.checks import Check, outcome
from boms._engine.executor import active_executor
from boms._engine.parameters import Options
from boms._engine.run import prepare
from boms.tl._inputs import Inputs, options_of
from boms.tl._segment import with_defaults

# A sample keeps its own size if it is this many times off the study's. Unknown units may well differ.
_APART, _APART_IN_UNKNOWN_UNITS = 2.0, 1.5
_USUAL_BANDWIDTH = 4.0  # micrometres


@dataclass(frozen=True)
class Estimate:
    """What `segment` would choose for one sample by itself."""

    bandwidth: float  # in micrometres where the units are known
    min_molecules: int
    n_neighbors: int
    microns_per_unit: float | None
    size_check: Check | None  # None where the bandwidth was given

    @property
    def is_sure(self) -> bool:
        return self.size_check is None or self.size_check["verdict"] == "pass"


@dataclass(frozen=True)
class Shared:
    """The parameters of a study."""

    spatial_bandwidth: float
    min_molecules: int
    n_neighbors: int
    in_micrometres: bool

    @classmethod
    def among(cls, estimates: Sequence[Estimate]) -> Shared:
        """The medians, of the samples with known units and a sure size if there are any."""
        known = [each for each in estimates if each.microns_per_unit] or list(estimates)
        voters = [each for each in known if each.is_sure] or known
        sizes = sorted(each.bandwidth for each in voters)
        # Of two samples one may be in the wrong units, and a mean would then suit neither.
        middle = sizes[(len(sizes) - 1) // 2], sizes[len(sizes) // 2]
        bandwidth = min(middle, key=lambda size: _ratio(size, _USUAL_BANDWIDTH))
        alike = [each for each in voters if _ratio(each.bandwidth, bandwidth) <= _APART]
        return cls(
            bandwidth,
            median_low(each.min_molecules for each in alike),
            median_low(each.n_neighbors for each in alike),
            bool(known[0].microns_per_unit),
        )

    def suits(self, own: Estimate) -> bool:
        ratio = _ratio(own.bandwidth, self.spatial_bandwidth)
        if own.microns_per_unit and self.in_micrometres:
            return ratio <= _APART or not own.is_sure
        return ratio <= _APART_IN_UNKNOWN_UNITS

    def applied_to(self, own: Estimate) -> tuple[dict[str, Any], Check | None]:
        """The arguments of `segment` in the sample's own units, and the check of its cell size."""
        if own.size_check is None and self.in_micrometres and not own.microns_per_unit:
            raise ValueError(
                "`spatial_bandwidth` is in micrometres, but this sample's units are unknown. Give `microns_per_unit`."
            )
        size, unit = own.size_check, own.microns_per_unit or 1
        if self.suits(own):
            bandwidth, least, n_neighbors = self.spatial_bandwidth, self.min_molecules, self.n_neighbors
        else:
            bandwidth, least, n_neighbors = own.bandwidth, own.min_molecules, own.n_neighbors
        if size is not None and bandwidth != self.spatial_bandwidth:
            message = (
                f"The cells look {own.bandwidth / self.spatial_bandwidth:.2g} times as wide as in the rest of the "
                "study, so this sample has parameters of its own. Check its `microns_per_unit`, or give one "
                "`spatial_bandwidth` for all."
            )
            size = size | outcome(float(size["value"]), "warn", message)
        return {"spatial_bandwidth": bandwidth / unit, "min_molecules": least, "n_neighbors": n_neighbors}, size


def _ratio(a: float, b: float) -> float:
    return math.exp(abs(math.log(a / b)))


def checked_options(arguments: Mapping[str, Any]) -> Options:
    """Refuses bad values."""
    if unknown := [name for name in arguments if name not in with_defaults({})]:
        raise TypeError(
            f"A study has no argument {unknown[0]!r}. It takes those of `boms.tl.segment` and `boms.io.read`."
        )
    return options_of(with_defaults(arguments), verbose=False)


def estimate(sdata: SpatialData, arguments: Mapping[str, Any]) -> Estimate:
    """Take the steps of `segment` up to the first tile. A given `spatial_bandwidth` is in micrometres."""
    given = with_defaults(arguments)
    inputs = Inputs.of(sdata, given, checked_options(arguments))
    microns, bandwidth = inputs.options.microns_per_unit, given["spatial_bandwidth"]
    options = replace(inputs.options, spatial_bandwidth=bandwidth and bandwidth / (microns or 1))
    prepared = prepare(active_executor(options.n_jobs), *replace(inputs, options=options).for_engine)
    settings = prepared.model.settings
    return Estimate(
        float(given["spatial_bandwidth"] or settings.spatial_bandwidth * (microns or 1)),
        settings.min_molecules,
        settings.n_neighbors,
        microns,
        prepared.checks.get("cell_size"),
    )
