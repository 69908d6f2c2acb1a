"""The molecules that a picture shows, read once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from spatialdata import SpatialData

from boms._codes import as_text, encode
from boms._elements.batches import HELD, Batches
from boms._elements.lookup import find_feature_key, require_column, require_sdata
from boms._elements.points.molecules import holds
from boms._elements.points.regions import as_box, empty_region, longest_side, tissue_box
from boms._elements.runs.lookup import first_run, params_of, present_runs, run_on
from boms._elements.runs.record import runs
from boms._elements.segmentations import label_column, segmented_points
from boms._elements.transforms import Frame, frames_of, matrix_between, shared_systems
from boms._elements.units import find_microns_per_unit
from boms._method.geometry.boxes import Box, padded
from boms._types import Bools, Column, Floats, Ints, Objects
from boms.pl._canvas import Unit
from boms.pl._gathering import Totals, gather

_MARGIN = 0.15  # of a region's side, so that neighbourhoods and cells at its edge are whole


@dataclass(frozen=True)
class Scene:
    """The counted molecules in and just round `box`, in the own frame of the first points element."""

    sdata: SpatialData
    points_keys: list[str]
    coordinate_system: str | None
    box: Box
    xy: Floats
    gene: Ints
    genes: Objects
    columns: Mapping[str, pd.Series]
    cells: Mapping[str, Ints]  # per segmentation, each molecule's cell as a code, 0 for none
    ids: Mapping[str, Column]  # per segmentation, code i stands for ids[i - 1]
    microns_per_unit: float | None
    totals: Totals  # of all that was read, whatever has been left out since
    share: float  # of the molecules, that are here
    reread: Callable[[Sequence[Box]], Scene]

    @classmethod
    def read(
        cls,
        sdata: SpatialData,
        keys: Sequence[str] = (),
        *,
        labelled: bool = False,
        masked: bool = False,
        thinned: bool = False,
        columns: Sequence[str] = (),
        region: Any = None,
        sample: str | None = None,
        points_key: str | Sequence[str] | None = None,
        feature_key: str | None = None,
        coordinate_system: str | None = None,
    ) -> Scene:
        """A run among `keys` decides which molecules count. Only with `labelled` are they looked up in elements.

        `masked` leaves out what the run's `mask_key` does. `thinned` keeps a random share of very many molecules.
        """
        points_keys = points_to_show(sdata, keys, points_key)
        elements = [sdata.points[name] for name in points_keys]
        stored = {key: label_column(sdata, key, points_keys) for key in keys}
        params = params_of(sdata, keys, points_keys)
        feature_key = find_feature_key(elements[0], feature_key or params.get("feature_key"))
        coordinate_system = coordinate_system or params.get("coordinate_system")
        count_key = params.get("count_key") if params else "auto"
        sample_key, run = params.get("sample_key"), run_on(sdata, keys, points_keys)
        if sample is not None and not sample_key:
            raise ValueError("`sample` chooses among the samples of a run with `sample_key`, and there is none.")
        columns = list(dict.fromkeys([*columns, *filter(None, [sample_key])]))
        for points in elements:
            for name in columns:
                require_column(points, name, "color")

        def scene_of(boxes: Sequence[Box] | None, most: float) -> Scene:
            batches = Batches(
                sdata,
                [key for key in keys if labelled or stored[key]],
                points_keys,
                feature_key=feature_key,
                count_key=count_key,
                min_qv=params.get("min_qv") if params else 20,
                exclude=params.get("exclude") if params else "controls",
                columns=columns,
                masks=[run.counted_key, run.params.get("mask_key") if masked else None] if run else [],
                coordinate_system=coordinate_system,
                boxes=boxes and list(map(_with_margin, boxes)),
            )
            found = gather(batches, columns, most)
            if not found.n_rows and boxes:
                raise empty_region(boxes[0])
            if not len(found.xy):
                raise ValueError(
                    "There is no molecule to show: all are control probes, poor calls, without a position or outside "
                    "the run's `region`."
                )
            ids = {key: own for key, (_, own) in batches.cells.items()}
            rows = found.xy, found.gene, batches.genes[0], found.columns, found.cells, ids
            microns = find_microns_per_unit(sdata, points_keys[0], params.get("microns_per_unit"))
            source = found.totals, found.share, partial(scene_of, most=np.inf)
            scene = cls(sdata, points_keys, coordinate_system, (0, 0, 1, 1), *rows, microns, *source)
            scene = scene if sample is None else scene.of_sample(sample_key, sample)
            return replace(scene, box=boxes[0] if boxes else tissue_box(scene.xy))

        return scene_of(None if region is None else [as_box(region)], HELD if thinned else np.inf)

    def closer(self, boxes: Sequence[Box]) -> list[Scene]:
        """All the molecules in and round each box, also if these are only some."""
        whole = self.reread(boxes) if self.share < 1 and boxes else self
        return [whole.within(box) for box in boxes]

    @property
    def points(self) -> Any:
        return self.sdata.points[self.points_keys[0]]

    @cached_property
    def visible(self) -> Bools:
        return holds(self.box, self.xy)

    def unit(self, name: str | None) -> Unit:
        """The points' own unit if the user names it, else micrometres if they are known."""
        if name or self.microns_per_unit is None:
            return Unit(name or "units", 1.0)
        return Unit("µm", self.microns_per_unit)

    def take(self, wanted: Bools | Ints) -> Scene:
        """The scene with only the molecules that a mask or an index selects."""
        if wanted.dtype == bool and wanted.all():
            return self
        return replace(
            self,
            xy=self.xy[wanted],
            gene=self.gene[wanted],
            columns={name: pd.Series(values.array[wanted]) for name, values in self.columns.items()},
            cells={key: codes[wanted] for key, codes in self.cells.items()},
        )

    def within(self, box: Box) -> Scene:
        return replace(self.take(holds(_with_margin(box), self.xy)), box=box)

    def of_sample(self, sample_key: Any, sample: Any) -> Scene:
        codes, names = encode(self.columns[sample_key])
        scene = self.take(np.append(names == as_text(sample), False)[codes])
        if not len(scene.xy):
            raise ValueError(f"`sample`: no molecule here is of {sample!r}. The samples are {list(names)}.")
        reread = self.reread  # and not `self`, which would keep all samples in memory
        return replace(scene, reread=lambda boxes: reread(boxes).of_sample(sample_key, sample))

    def refuse_mixed_samples(self, keys: Sequence[str]) -> None:
        """Unrelated samples may have the same coordinates, and would be drawn over each other."""
        run = run_on(self.sdata, keys, self.points_keys) or run_on(self.sdata, _run_keys(self.sdata), self.points_keys)
        present: Any = []
        if run and (sample_key := run.params.get("sample_key")):
            codes, names = encode(self.columns[sample_key])
            present = names[np.unique(codes[codes >= 0])]
        elif run:
            present = [name for name, part in run.samples.items() if set(part.points) & set(self.points_keys)]
        if len(present) > 1:
            raise ValueError(f"The molecules are of several samples: {list(present)}. Choose one with `sample`.")
        if len(set(frames_of(self.frame.points))) > 1:
            raise ValueError(f"The points {self.points_keys} share no coordinate system. Choose with `points_key`.")

    @cached_property
    def frame(self) -> Frame:
        """An image may be in the coordinate system of the outlines of the sample that is shown."""
        own = [run.shapes[0] for run in present_runs(self.sdata) if len(run.samples) == 1]
        systems = [each for name in own if name in self.sdata.shapes for each in shared_systems([self.sdata[name]])]
        return Frame([self.sdata.points[key] for key in self.points_keys], self.coordinate_system, systems)

    def matrix_from(self, element: Any) -> Floats:
        """The 3 x 3 matrix from an element's own frame to the scene's."""
        placed = self.frame.place(element)
        return matrix_between(element, self.points, self.coordinate_system) if placed is None else placed.matrix


def _run_keys(sdata: SpatialData) -> list[str]:
    return [run.key for run in runs(sdata)]


def _with_margin(box: Box) -> Box:
    return padded(box, _MARGIN * longest_side(box))


def points_to_show(sdata: SpatialData, keys: Sequence[str], points_key: str | Sequence[str] | None) -> list[str]:
    """The named points elements, else those of a run among `keys` or of any run, else the only one."""
    require_sdata(sdata)
    if points_key is None and not first_run(sdata, keys) and len({run.suffix for run in runs(sdata)}) > 1:
        raise ValueError(f"There are concatenated runs: {_run_keys(sdata)}. Choose one with `key` or `sample`.")
    return segmented_points(sdata, [*keys, *_run_keys(sdata)], points_key)
