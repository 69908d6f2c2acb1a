"""What a run wrote, as recorded in its table. Results are known by this record, never by their names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData
from spatialdata import SpatialData

from boms._keys import FORMAT_VERSION, UNS, ResultKeys
from boms._version import __version__

_SLOTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns")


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

    @property
    def table(self) -> str:
        return ResultKeys(self.key).table

    @property
    def elements(self) -> list[str]:
        """The elements that the run made; the points only gained columns."""
        return [*self.shapes, *self.labels, self.table]

    @classmethod
    def of(cls, table: AnnData) -> "Run | None":
        """The run that wrote `table`, if one did."""
        record = table.uns.get(UNS)
        if not isinstance(record, Mapping) or "written" not in record:
            return None
        if record["format_version"] > FORMAT_VERSION:
            raise ValueError(f"These results were written by the newer boms {record['version']}. Upgrade boms.")
        written = record["written"]
        names = (_strings(written[kind]) for kind in ("points", "columns", "shapes", "labels"))
        points, columns, shapes, labels = names
        return cls(
            str(written["key"]), points, columns, shapes, labels, dict(record["params"]), record.get("n_molecules")
        )

    def record_in(self, table: AnnData) -> None:
        """Write the record into a finished table."""
        table.uns[UNS] = record = {"format_version": FORMAT_VERSION, "version": __version__, "params": self.params}
        record["n_molecules"] = self.n_molecules
        record["written"] = {
            "key": self.key,
            "points": self.points,
            "columns": self.columns,
            "shapes": self.shapes,
            "labels": self.labels,
            "slots": _filled_slots(table),
        }


def _strings(values: Any) -> list[str]:
    return [str(value) for value in np.atleast_1d(values)]  # lists come back from zarr as arrays


def _filled_slots(table: AnnData) -> list[str]:
    slots = [f"{slot}[{name!r}]" for slot in _SLOTS for name in getattr(table, slot) if name is not None]
    return slots + ["raw"] * (table.raw is not None)


def runs(sdata: SpatialData) -> list[Run]:
    """The segmentations in `sdata`. A copy of a table under another name is the user's, and no run."""
    found = ((name, Run.of(table)) for name, table in sdata.tables.items())
    return [run for name, run in found if run is not None and run.table == name]


def user_additions(table: AnnData) -> list[str]:
    """The slots of a run's table that were filled after the run, such as `obs['leiden']`."""
    own = set(_strings(table.uns[UNS]["written"]["slots"]))
    return [slot for slot in _filled_slots(table) if slot not in own]
