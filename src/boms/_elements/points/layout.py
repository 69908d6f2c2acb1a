"""The points elements of a run: which are samples, which are fields of one tissue, and which of their rows count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import shapely
from spatialdata import SpatialData

from boms._codes import encode
from boms._elements.lookup import require_column, sharing_elements
from boms._elements.pairing import distinct_parts
from boms._elements.points.columns import (
    Added,
    Partition,
    each_partition,
    map_partitions,
    partition_lengths,
    with_columns,
)
from boms._elements.points.loaders import Selection, check_columns
from boms._elements.points.molecules import molecule_batches, positions
from boms._elements.points.repeats import Repeats
from boms._elements.points.scope import Area, Region
from boms._elements.runs.record import runs
from boms._elements.transforms import Frame, frames_of, into_first_frame, shared_systems
from boms._engine.checks import Check
from boms._engine.shelf import Shelved, ShelvedColumn
from boms._keys import EACH_ELEMENT, ResultKeys
from boms._log import logger
from boms._method.geometry.containment import covers
from boms._types import Floats


@dataclass(frozen=True)
class Layout:
    """`sdata` is a view whose points have the `columns` that `selection` names."""

    sdata: SpatialData
    keys: list[str]
    selection: Selection
    system: str | None
    area: Area | None = None
    columns: list[str] = field(default_factory=list)
    checks: dict[str, Check] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        sdata: SpatialData,
        keys: list[str],
        selection: Selection,
        system: str | None,
        region: Region | None,
        names: ResultKeys,
    ) -> Layout:
        layout = cls(sdata, keys, selection, system)._with_samples(names.sample)
        if region is not None:
            layout = replace(layout, area=Area.of(sdata, region, layout.frames[0]))
        return layout._with_counted(names.counted)

    @property
    def elements(self) -> list[dd.DataFrame]:
        return [self.sdata.points[key] for key in self.keys]

    @property
    def frames(self) -> list[Frame]:
        """That of each element."""
        return frames_of(self.elements, self.system)

    def _with_column(
        self, name: str, values: Mapping[str, Added], role: str, lengths: Mapping[str, list[int]]
    ) -> Layout:
        points = {
            key: with_columns(self.sdata.points[key], {name: values[key]}, lengths=lengths.get(key))
            for key in self.keys
        }
        view = sharing_elements(self.sdata, points={**self.sdata.points, **points})
        change: dict[str, Any] = {role: name}
        selection = replace(self.selection, **change)
        return replace(self, sdata=view, selection=selection, columns=[*self.columns, name])

    def _with_samples(self, column: str) -> Layout:
        """Elements that are samples get a column of their names."""
        sample_key, frames = self.selection.sample_key, self.frames
        distinct = list(dict.fromkeys(frames))
        has_written = any(column in run.columns for run in runs(self.sdata))  # as when a run is repeated
        if sample_key == EACH_ELEMENT and EACH_ELEMENT not in self.elements[0].columns:
            names = distinct_parts(self.keys)
        elif sample_key is None and len(distinct) > 1:
            are_single = len(distinct) == len(frames)
            own = distinct_parts(self.keys if are_single else [shared_systems(each.points)[0] for each in distinct])
            names = [own[distinct.index(frame)] for frame in frames]
            logger.info("The points share no coordinate system, so they are the unrelated samples %s.", own)
        else:
            if len(distinct) > 1:
                self._refuse_spread_samples(str(sample_key))
            return replace(self, columns=[column]) if sample_key == column and has_written else self
        kinds, values = pd.Index(sorted(set(names)), dtype=object), {}
        lengths = {key: partition_lengths(self.sdata.points[key]) for key in self.keys}
        for key, name in zip(self.keys, names, strict=True):
            parts = [Shelved(np.full(n, kinds.get_loc(name), np.int16)) for n in lengths[key]]
            values[key] = ShelvedColumn(parts, np.int16, pd.CategoricalDtype(kinds))
        return self._with_column(column, values, "sample_key", lengths)

    def _refuse_spread_samples(self, sample_key: str) -> None:
        seen: dict[str, tuple[Frame, str]] = {}
        for key, points, frame in zip(self.keys, self.elements, self.frames, strict=True):
            require_column(points, sample_key, "sample_key")
            encoded = (encode(part[sample_key]) for part in each_partition(points, [sample_key]))
            for name in sorted({name for codes, names in encoded for name in names[np.unique(codes[codes >= 0])]}):
                if (first := seen.setdefault(name, (frame, key)))[0].points[0] is not frame.points[0]:
                    raise ValueError(
                        f"`sample_key`: {name!r} is in the points {first[1]!r} and {key!r}, which share no coordinate "
                        "system. Give each sample a name of its own, or leave `sample_key` out."
                    )

    def _with_counted(self, column: str) -> Layout:
        """Where rows are outside the region or imaged twice, a column says which take part."""
        if self.area is None and len(self.keys) == 1:
            return self
        for points in self.elements:
            check_columns(points, self.selection, None)
        inside = self._inside_region() if self.area else {}
        lengths = {key: list(map(len, own.parts)) for key, own in inside.items()}
        reached = [key for key in self.keys if not inside or any(part.load()[0].any() for part in inside[key].parts)]
        if not reached:
            raise ValueError(
                "No molecule lies in `region`. A box is (x_min, y_min, x_max, y_max). Like a polygon, it is in the "
                "points' own units; a shapes element must be in a coordinate system with the points."
            )
        counted, checks = self._without_repeats(reached, inside) if len(reached) > 1 else ({}, {})
        if self.area is None and not checks:
            return self
        return replace(self._with_column(column, inside | counted, "counted_key", lengths), checks=checks)

    def _inside_region(self) -> dict[str, ShelvedColumn]:
        """Each element's rows in the region, with a part for each partition."""
        assert self.area is not None
        inside, frames = {}, self.frames
        areas = {frame: self.area.within(frame) for frame in dict.fromkeys(frames)}
        matrices = into_first_frame(self.elements, self.system)
        for key, points, frame, matrix in zip(self.keys, self.elements, frames, matrices, strict=True):
            inside[key] = ShelvedColumn(list(map_partitions(partial(_rows_in, areas[frame], matrix), points)), bool)
        return inside

    def _without_repeats(
        self, keys: Sequence[str], inside: Mapping[str, ShelvedColumn]
    ) -> tuple[dict[str, ShelvedColumn], dict[str, Check]]:
        selection = self.selection
        batches = molecule_batches(
            self.sdata, keys, **selection.reading, columns=selection.columns, coordinate_system=self.system
        )
        repeats = Repeats.among(
            batches, selection.sample_key, lambda batch: selection.allows(batch.columns, len(batch.xy)), inside
        )
        repeats.refuse_unrelated()
        for check in repeats.checks.values():
            (logger.info if check["verdict"] == "pass" else logger.warning)("%s", check["message"])
        return repeats.counted, repeats.checks


def _rows_in(area: shapely.Geometry, matrix: Floats | None, partition: Partition) -> Shelved:
    return Shelved(covers(area, positions(partition.load(["x", "y"]), matrix)))
