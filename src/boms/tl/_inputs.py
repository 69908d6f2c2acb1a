"""From the arguments of `segment` to what the engine takes. A study's survey and training start in the same way."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any

from spatialdata import SpatialData

from boms._checks import NUMBER, check
from boms._elements.given import read_given_cells
from boms._elements.lookup import find_points
from boms._elements.points.layout import Layout
from boms._elements.points.loaders import PartitionLoader, Selection
from boms._elements.units import common_microns_per_unit
from boms._engine.parameters import Options
from boms._engine.prior import Alternatives, Offered
from boms._engine.run import Segmentation, run
from boms._keys import ResultKeys
from boms._method.network.runtime import Network
from boms._method.network.weights import read_weights
from boms._priors.choice import Offer


def options_of(arguments: Mapping[str, Any], **others: Any) -> Options:
    """Refuses bad values. `arguments` are named as those of `segment`, and `others` as the fields of `Options`."""
    check(min_qv=(arguments["min_qv"], NUMBER.or_none))
    given = {field.name: arguments[field.name] for field in fields(Options) if field.name in arguments}
    if given.get("outline_threshold", 1) is None:
        given["outline_threshold"] = math.inf
    if arguments.get("model") is not None:
        given["network"] = Network(read_weights(arguments["model"]))
    is_auto = isinstance(arguments["prior"], str) and arguments["prior"] == "auto"
    return Options(**given, prior_is_named=not is_auto, **others)


@dataclass(frozen=True)
class Inputs:
    """The molecules, the options in their units, and the priors on offer."""

    layout: Layout
    options: Options
    offer: Offer
    loaders: list[list[PartitionLoader]]  # of each points element
    prior: Offered | None
    others: Alternatives

    @classmethod
    def of(cls, sdata: SpatialData, arguments: Mapping[str, Any], options: Options) -> Inputs:
        keys, system = find_points(sdata, arguments["points_key"]), arguments["coordinate_system"]
        selection = Selection(**{field.name: arguments.get(field.name) for field in fields(Selection)})
        names = ResultKeys(arguments.get("key_added", "boms"))
        layout = Layout.of(sdata, keys, selection, system, arguments.get("region"), names)
        microns = common_microns_per_unit(sdata, keys, system, options.microns_per_unit)
        offer = Offer(layout.sdata, keys, arguments["channel"], arguments["membrane_channel"], system, options.network)
        loaders, prior, others = offer.with_loaders(arguments["prior"], layout.selection)
        return cls(layout, replace(options, microns_per_unit=microns), offer, loaders, prior, others)

    @property
    def n_partitions(self) -> dict[str, int]:
        """Of each points element."""
        return {key: len(each) for key, each in zip(self.layout.keys, self.loaders, strict=True)}

    @property
    def for_engine(self) -> tuple[list[PartitionLoader], Options, Offered | None, Alternatives]:
        """The arguments of `run` and `prepare`."""
        return list(chain(*self.loaders)), self.options, self.prior, self.others

    def segmented(self, cells: str | None) -> Segmentation:
        """Refuses a result that has no cell. `cells` names those to start from."""
        found = run(*self.for_engine, given=None if cells is None else read_given_cells(self.layout, cells))
        if not len(found.cells):
            settings = found.model.settings
            raise ValueError(
                f"No cell was found: no group of molecules reached `min_molecules` ({settings.min_molecules}) with "
                f"`spatial_bandwidth` {settings.spatial_bandwidth:.4g}. Lower the first or raise the second, unless "
                "the molecules are only background."
            )
        return found
