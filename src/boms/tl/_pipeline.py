"""All steps for one sample, as `boms segment` and a study take them. The command line imports this, so it is light."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boms
from boms._log import logger

if TYPE_CHECKING:
    from spatialdata import SpatialData

#: The arguments of `boms.io.read`.
READING = (
    *("x", "y", "z", "feature_key", "count_key", "microns_per_unit", "decimal", "scratch"),
    *("image", "mask", "pixel_size", "origin"),
)


def read_input(source: Any, options: dict[str, Any]) -> SpatialData:
    """Read `source`, taking the reading options out of `options`."""
    from boms.io._readers.store import is_store

    reading = {name: options.pop(name) for name in READING if name in options}
    if isinstance(source, Path) and is_store(source):  # for this run only: the store keeps its own
        options |= {name: reading.pop(name) for name in ("feature_key", "count_key") if name in reading}
    return boms.io.read(source, **reading)


def has_all_cores(n_jobs: int | None) -> bool:
    """Whether the work is done on this machine, and may take all of it."""
    from boms._engine.executor import active_executor

    return n_jobs in (None, -1) and not active_executor(None).on_cluster


@dataclass(frozen=True)
class Steps:
    """Which of the optional steps are taken."""

    decontaminate: bool = True
    measure: bool = True
    copy_images: bool = True

    def reading_ahead(self, sdata: SpatialData, n_jobs: int | None) -> AbstractContextManager[None]:
        """Meanwhile, idle cores decode what the steps will need of the stains."""
        from boms._engine.ahead import in_spare_time
        from boms.io._readers.images.pyramids import early_reads

        is_needed = (self.measure or self.copy_images) and has_all_cores(n_jobs)
        return in_spare_time(early_reads([*sdata.images.values()], self.copy_images) if is_needed else ())

    def analyse(self, sdata: SpatialData, **arguments: Any) -> None:
        """Segment with these arguments, and describe the cells."""
        from boms.tl._intensities.views import NoImageError

        key, n_jobs = arguments.get("key_added", "boms"), arguments.get("n_jobs")
        boms.tl.segment(sdata, **arguments)
        if self.decontaminate:
            boms.tl.decontaminate(sdata, key, overwrite=arguments.get("overwrite", False), n_jobs=n_jobs)
        if self.measure and sdata.images:
            try:
                boms.tl.measure(sdata, key, n_jobs=n_jobs)
            except NoImageError as error:
                logger.info("No intensities are measured. %s", error)

    def save(self, sdata: SpatialData, store: Path, *, overwrite: bool) -> None:
        """Images that are not copied stay in `sdata`, for the report."""
        left_out = {} if self.copy_images else dict(sdata.images)
        for name in left_out:
            del sdata.images[name]
        try:
            boms.io.save(sdata, store, overwrite=overwrite)
        finally:
            sdata.images.update(left_out)
