"""What a run wrote, as recorded in its table. Results are known by this record, never by their names."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from boms._engine.checks import prior_check_name
from boms._keys import FORMAT_VERSION, INSTANCE, UNS, ResultKeys
from boms._version import __version__

_LISTS = ("points", "labels", "nuclei", "priors")
_SLOTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns")


@dataclass(frozen=True)
class Part:
    """The elements of one sample."""

    points: list[str]
    shapes: str
    labels: list[str]
    nuclei: list[str]
    priors: list[str]

    def suffixed(self, suffix: str) -> Part:
        points, labels, nuclei, priors = (_suffixed(getattr(self, kind), suffix) for kind in _LISTS)
        return Part(points, self.shapes + suffix, labels, nuclei, priors)


@dataclass(frozen=True)
class Run:
    """The columns and elements of one segmentation."""

    key: str
    points: list[str]
    columns: list[str]
    shapes: list[str]
    labels: list[str]
    params: dict[str, Any]
    n_molecules: int | None = None  # that took part; version 0.1.0 did not record it
    nuclei: list[str] = field(default_factory=list)
    samples: dict[str, Part] = field(default_factory=dict)  # version 0.1.0 did not record them
    suffix: str = ""  # that `spatialdata.concatenate` gave its elements, and that `key` ends with
    is_recorded: bool = True  # False where a joined table has lost the parameters and checks

    @property
    def keys(self) -> ResultKeys:
        """The names that it was written under. Its points columns still have them."""
        return ResultKeys(self.key.removesuffix(self.suffix))

    @property
    def table(self) -> str:
        return self.keys.table + self.suffix

    @property
    def priors(self) -> list[str]:
        """The elements or columns that `params["prior"]` names."""
        return [] if (prior := self.params.get("prior")) is None else _strings(prior)

    @property
    def counted_key(self) -> str | None:
        """The points column that tells which rows took part, if it left some out for where they lie."""
        return self.keys.counted if self.keys.counted in self.columns else None

    def prior_check(self, table: AnnData, name: str) -> dict[str, Any]:
        """What the check of an element found; nothing if it was not checked."""
        checks = table.uns[UNS].get("checks", {}) if name.endswith(self.suffix) else {}
        return checks.get(prior_check_name(name.removesuffix(self.suffix)), {})

    def of_samples(self, samples: Mapping[str, Part]) -> Run:
        """With the elements of these samples alone."""
        parts = samples.values()
        points, labels, nuclei, _ = ([name for part in parts for name in getattr(part, kind)] for kind in _LISTS)
        points = [name for name in dict.fromkeys([*self.points, *points]) if name in points]
        shapes = [part.shapes for part in parts]
        return replace(self, points=points, shapes=shapes, labels=labels, nuclei=nuclei, samples=dict(samples))

    def suffixed(self, suffix: str) -> Run:
        """With the names that its elements have after `spatialdata.concatenate`."""
        kinds = ("points", "shapes", "labels", "nuclei")
        names: dict[str, Any] = {kind: _suffixed(getattr(self, kind), suffix) for kind in kinds}
        params = self.params | {"points_key": names["points"]}
        if system := params.get("coordinate_system"):
            params["coordinate_system"] = system + suffix
        if self.priors:
            params["prior"] = _suffixed(self.priors, suffix)
        samples = {name: part.suffixed(suffix) for name, part in self.samples.items()}
        return replace(self, key=self.key + suffix, params=params, samples=samples, suffix=suffix, **names)

    @property
    def elements(self) -> list[str]:
        """The elements that the run made; the points only gained columns."""
        return [*self.shapes, *self.labels, *self.nuclei, self.table]

    def added_columns(self, name: str, shapes: pd.DataFrame) -> list[str]:
        """The columns of one of its shapes elements that the run did not write."""
        own = ("geometry", INSTANCE) if name in self.nuclei else ("geometry",)
        return [column for column in shapes.columns if column not in own]

    @classmethod
    def of(cls, table: AnnData) -> Run | None:
        """The run that wrote `table`, if one did."""
        record = table.uns.get(UNS)
        if not isinstance(record, Mapping) or "written" not in record:
            return None
        if record["format_version"] > FORMAT_VERSION:
            raise ValueError(f"These results were written by the newer boms {record['version']}. Upgrade boms.")
        written = record["written"]
        names = (_strings(written[kind]) for kind in ("points", "columns", "shapes", "labels"))
        points, columns, shapes, labels = names
        params, nuclei = dict(record["params"]), _strings(written.get("nuclei", []))
        samples = {name: Part(**part) for name, part in json.loads(str(written.get("samples", "{}"))).items()}
        run = cls(str(written["key"]), points, columns, shapes, labels, params, record.get("n_molecules"), nuclei)
        return replace(run, samples=samples, suffix=written.get("suffix", ""), is_recorded="is_joined" not in record)

    def record_in(self, table: AnnData, checks: Mapping[str, Mapping[str, float | str]] | None = None) -> None:
        """Write the record into a finished table."""
        written = {
            "key": self.key,
            "points": self.points,
            "columns": self.columns,
            "shapes": self.shapes,
            "labels": self.labels,
            "nuclei": self.nuclei,
            "slots": [*_filled_slots(table), f"uns[{UNS!r}]"],
        }
        if self.samples:  # as text, since a store would take a sample's name for a path
            written["samples"] = json.dumps({name: asdict(part) for name, part in self.samples.items()})
        if self.suffix:
            written["suffix"] = self.suffix
        record = {
            **({} if self.is_recorded else {"is_joined": True}),
            "format_version": FORMAT_VERSION,
            "version": __version__,
            "params": self.params,
            "checks": checks or {},
        }
        table.uns[UNS] = _plain(record | {"n_molecules": self.n_molecules, "written": written})


def amend_record(
    table: AnnData, *, slots: Iterable[str] = (), columns: Iterable[str] = (), **entries: Mapping[str, object]
) -> None:
    """Add what a later step wrote to a run's record, and keep the rest, such as the digests of the last save.

    `slots` are named as by `table_slots`, and `columns` are of the points. Each of `entries` is merged into the entry
    of its name. The record is replaced and not changed, as slices of the table share it.
    """
    record = table.uns[UNS]
    written = dict(record["written"])
    for kind, names in (("slots", slots), ("columns", columns)):
        written[kind] = list(dict.fromkeys([*_strings(written[kind]), *names]))
    merged = {name: _plain({**record.get(name, {}), **entry}) for name, entry in entries.items()}
    table.uns[UNS] = {**record, **merged, "written": written}


def _plain(value: object) -> object:
    """`value` in types that a table can store. The names that spatialdata-io gives are members of an enum."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    return value.value if isinstance(value, Enum) else value


def _strings(values: Any) -> list[str]:
    return [str(value) for value in np.atleast_1d(values)]  # lists come back from zarr as arrays


def _suffixed(names: Iterable[str], suffix: str) -> list[str]:
    return [name + suffix for name in names]


def table_slots(table: AnnData) -> dict[str, tuple[str, str]]:
    """For each column, layer and so on of a table: the attribute that holds it, and its key there."""
    return {f"{slot}[{str(key)!r}]": (slot, key) for slot in _SLOTS for key in getattr(table, slot) if key is not None}


def _filled_slots(table: AnnData) -> list[str]:
    return [*table_slots(table), *["raw"] * (table.raw is not None)]


def recorded_slots(table: AnnData) -> set[str]:
    """The slots of a run's table that the run filled."""
    return set(_strings(table.uns[UNS]["written"]["slots"]))


def linked_regions(table: AnnData) -> list[str]:
    """The elements that a table annotates."""
    return _strings(table.uns.get("spatialdata_attrs", {}).get("region", []))


def is_joined(table: AnnData, keys: ResultKeys) -> bool:
    """Whether a table annotates outlines that `spatialdata.concatenate` has renamed, and has no record of that."""
    regions, record = linked_regions(table), table.uns.get(UNS)
    recorded = record.get("written", {}).get("shapes", []) if isinstance(record, Mapping) else []
    is_renamed = all(region.startswith(keys.boundaries) and "-" in region[len(keys.boundaries) :] for region in regions)
    return bool(regions) and is_renamed and set(regions).isdisjoint(_strings(recorded))


def runs(sdata: SpatialData) -> list[Run]:
    """The segmentations in `sdata`. A copy of a table under another name is the user's, and no run.

    One that was concatenated has a suffix on its table and on what that annotates, and is known by its key with it.
    """
    found = []
    for name, table in sdata.tables.items():
        keys = ResultKeys(name.removesuffix(ResultKeys("").table))
        if (name == keys.table and is_joined(table, keys)) or (run := Run.of(table)) is None:
            continue
        if name == run.table:
            found.append(run)
        elif name.startswith(f"{run.table}-") and (regions := set(linked_regions(table))):
            renamed = run.suffixed(name.removeprefix(run.table))
            found += [renamed] * (regions <= set(renamed.elements))
    return found


def user_additions(table: AnnData) -> list[str]:
    """The slots of a run's table that were filled after the run, such as `obs['leiden']`."""
    own = recorded_slots(table)
    return [slot for slot in _filled_slots(table) if slot not in own]
