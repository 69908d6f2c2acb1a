"""A study from its sheet to its report, one sample at a time."""

import gc
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData
from anndata.io import read_elem
from spatialdata import SpatialData

import boms
from boms._checks import BOOLEAN, NAME, check
from boms._elements.runs.ownership import independent_copy
from boms._elements.runs.record import amend_record, user_additions
from boms._files import StrPath, is_taken, require_writable
from boms._keys import ResultKeys
from boms._log import logger
from boms._version import __version__
from boms.io._readers.store import is_store
from boms.io._store.digests import digest
from boms.io._store.journal import open_group, recover
from boms.io._store.location import stores_read_by
from boms.io._store.locks import locked
from boms.pl._report.study import Entry, study_report
from boms.tl._pipeline import READING, Steps, read_input
from boms.tl._study.joining import Part, write_joined
from boms.tl._study.ledger import Ledger, Saved, fingerprint, state_of
from boms.tl._study.sharing import Shared, checked_options, estimate
from boms.tl._study.sheet import Sample, Samples, Sheet, read_sheet

TABLE, REPORT = "cells.h5ad", "report.html"
_REMEDY = "Move it, or replace it with overwrite=True."
_WORK = ".boms-study"
_NO_EFFECT_ON_RESULTS = ("n_jobs", "scratch")
_FILE_ARGUMENTS = ("image", "mask", "model")


@dataclass(frozen=True)
class Outcome:
    folder: Path
    flagged: list[str]  # the samples with a warning, a failed check or an outlying figure
    n_cells: dict[str, int]  # of the samples that are in the table
    problems: dict[str, str]  # of those that are not


def run_study(samples: Samples, path: StrPath, steps: Steps, overwrite: bool, arguments: Mapping[str, Any]) -> Outcome:
    """All that can be refused is refused before any work."""
    check(
        key_added=(arguments.get("key_added", "boms"), NAME),
        overwrite=(overwrite, BOOLEAN),
        **{name: (value, BOOLEAN) for name, value in asdict(steps).items()},
    )
    checked_options(
        {name: value for name, value in arguments.items() if name == "microns_per_unit" or name not in READING}
    )
    arguments = {
        name: Path(value).expanduser() if name in _FILE_ARGUMENTS and value else value
        for name, value in arguments.items()
    }
    sheet, folder = read_sheet(samples), Path(path).expanduser().resolve()
    _refuse_replacing_inputs(sheet, folder, arguments)
    require_writable(folder / TABLE, overwrite=True)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(work := folder / _WORK):
        ledger = Ledger.of(folder, overwrite=overwrite)
        study = _Study(sheet, folder, steps, overwrite, arguments, ledger)
        study.refuse_replacing_work()
        shutil.rmtree(work, ignore_errors=True)  # what a killed run left
        work.mkdir()
        try:
            return study.run()
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _refuse_replacing_inputs(sheet: Sheet, folder: Path, arguments: Mapping[str, Any]) -> None:
    inputs: list[object] = [sheet.path, *arguments.values()]
    for sample in sheet.samples:
        inputs += [sample.source, *sample.options.values()]
        if isinstance(sample.source, SpatialData):
            lazy = (*sample.source.points.values(), *sample.source.images.values(), *sample.source.labels.values())
            inputs += [store for element in lazy for store in stores_read_by(element)]
    stores = [folder / f"{sample.stem}.zarr" for sample in sheet.samples]
    for source in {each.resolve() for each in inputs if isinstance(each, Path)}:
        if folder == source or (is_store(source) and folder.is_relative_to(source)):
            raise ValueError(f"The output would be written into the input {source}. Choose another folder.")
        if store := next((store for store in stores if source.is_relative_to(store.resolve())), None):
            raise ValueError(f"Writing {store} would replace the input {source}. Choose another folder.")


def _counts_digest(table: AnnData) -> str:
    return digest([table.obs_names, table.var_names, table.X])


@contextmanager
def _quietly() -> Iterator[None]:
    """A sample's messages are given once, when it is segmented."""
    level = logger.level
    logger.setLevel(max(level, logging.ERROR))
    try:
        yield
    finally:
        logger.setLevel(level)


@dataclass
class _Study:
    sheet: Sheet
    folder: Path
    steps: Steps
    overwrite: bool
    arguments: Mapping[str, Any]
    ledger: Ledger
    problems: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return self.arguments.get("key_added", "boms")

    def refuse_replacing_work(self) -> None:
        table, report = self.folder / TABLE, self.folder / REPORT
        require_writable(report, overwrite=self.overwrite or self.ledger.path.exists())
        if table.exists() and not self.overwrite and state_of(table) not in self.ledger.tables:
            raise FileExistsError(f"{table} is not as a study left it, and may hold your work. {_REMEDY}")

    def run(self) -> Outcome:
        samples, fingerprints, parts = self.sheet.samples, {}, []
        for number, sample in enumerate(samples, 1):
            with self._isolated(sample):
                fingerprints[sample.name] = self._survey(sample, f"Sample {number} of {len(samples)}")
        shared = self.ledger.share(list(fingerprints.values())) if fingerprints else None
        for number, sample in enumerate(samples, 1):
            if shared and sample.name in fingerprints:
                with self._isolated(sample):
                    heading = f"Sample {number} of {len(samples)}"
                    parts.append(self._finish(sample, heading, fingerprints[sample.name], shared))
        if not parts or not shared:
            name, problem = next(iter(self.problems.items()))
            raise ValueError(f"No sample could be segmented. The first, {name!r}: {problem}")
        self._write_table(parts, shared)
        flagged = self._write_report(parts, shared)
        return Outcome(self.folder, flagged, {part.name: part.cells.n_obs for part in parts}, self.problems)

    @contextmanager
    def _isolated(self, sample: Sample) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever is wrong with one sample, the others go on
            is_explained = isinstance(error, ValueError | OSError | MemoryError) and str(error)
            self.problems[sample.name] = str(error) if is_explained else f"{type(error).__name__}: {error}"
            logger.error("The sample %r is left out: %s", sample.name, self.problems[sample.name])
            logger.debug("Its traceback:", exc_info=True)

    @contextmanager
    def _opened(self, sample: Sample) -> Iterator[tuple[SpatialData, dict[str, Any]]]:
        """The sample, and its arguments for `segment`. The parquet copy of a text table lasts no longer."""
        options = {**self.arguments, **sample.options}
        try:
            # On Windows and NFS a folder cannot go while the stains' scratch file in it is open.
            parent = options.pop("scratch", None) or self.folder / _WORK
            with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as scratch:
                if isinstance(sample.source, SpatialData):
                    if unused := set(options) & set(READING) - {"feature_key", "count_key", "microns_per_unit"}:
                        raise ValueError(f"It is a SpatialData, and `{min(unused)}` applies to files.")
                    yield independent_copy(sample.source), options
                else:
                    options["scratch"] = scratch
                    yield read_input(sample.source, options), options
        finally:
            gc.collect()  # Dask's graphs are full of cycles, and would keep this sample in memory beside the next

    def _survey(self, sample: Sample, heading: str) -> str:
        """The sample's fingerprint, under which the ledger then has its estimate."""
        if sample.source is None:
            raise ValueError("Its `path` is empty.")
        if isinstance(sample.source, Path) and not sample.source.exists():
            raise FileNotFoundError(f"{sample.source} does not exist.")
        relevant = {name: value for name, value in self.arguments.items() if name not in _NO_EFFECT_ON_RESULTS}
        token = fingerprint(sample.source, relevant | sample.options | {"version": __version__}, self.folder)
        if token not in self.ledger.estimates:
            logger.info("%s, %r: estimating its cell size.", heading, sample.name)
            with _quietly(), self._opened(sample) as (sdata, options):
                self.ledger.estimates[token] = estimate(sdata, options)
            self.ledger.write()
        return token

    def _finish(self, sample: Sample, heading: str, token: str, shared: Shared) -> Part:
        store, report = self.folder / f"{sample.stem}.zarr", self._report_of(sample)
        parameters, size_check = shared.applied_to(self.ledger.estimates[token])
        made_from = digest([token, parameters, asdict(self.steps)])
        if (table := self._finished_table(sample, store, made_from)) is not None:
            logger.info("%s, %r, is finished and unchanged.", heading, sample.name)
            if not report.exists():
                self._draw(sample, store)
            return Part.of(sample.name, store, ResultKeys(self.key).table, table)

        logger.info("%s, %r: segmenting.", heading, sample.name)
        with self._opened(sample) as (sdata, options), self.steps.reading_ahead(sdata, options.get("n_jobs")):
            self.steps.analyse(sdata, **options | parameters, overwrite=self.overwrite)
            table = sdata.tables[ResultKeys(self.key).table]
            if size_check is not None:
                amend_record(table, checks={"cell_size": size_check})
            self.ledger.stores[sample.stem] = None
            self.ledger.write()
            report.unlink(missing_ok=True)
            self.steps.save(sdata, store, overwrite=True)
            self.ledger.stores[sample.stem] = Saved(made_from, state_of(store), _counts_digest(table))
            self.ledger.write()
            self._draw(sample, sdata)
        return Part.of(sample.name, store, ResultKeys(self.key).table, table)

    def _finished_table(self, sample: Sample, store: Path, made_from: str) -> AnnData | None:
        """None if the sample is to be segmented. Refuses if that would replace anything but this study's own work."""
        saved, is_ours = self.ledger.stores.get(sample.stem), sample.stem in self.ledger.stores
        if not is_ours:
            for path in (store, self._report_of(sample)):
                require_writable(path, overwrite=self.overwrite)
        if not is_taken(store):
            return None
        if not is_store(store):
            raise FileExistsError(f"{store} exists and is not a SpatialData store. Move it.")
        recover(store)
        name = f"tables/{ResultKeys(self.key).table}"
        table = read_elem(open_group(store, name)) if is_ours and (store / name).exists() else None
        if saved and saved.made_from == made_from and table is not None and _counts_digest(table) == saved.counts:
            return table
        has_work = state_of(store) != saved.files if saved else table is not None and user_additions(table)
        if has_work and not self.overwrite:
            raise FileExistsError(
                f"It must be segmented again, but {store} has changed and may hold your work. {_REMEDY}"
            )
        return None

    def _report_of(self, sample: Sample) -> Path:
        return self.folder / f"{sample.stem}_report.html"

    def _draw(self, sample: Sample, source: SpatialData | Path) -> None:
        """A sample keeps its cells even if they cannot be drawn."""
        try:
            sdata = source if isinstance(source, SpatialData) else boms.io.read(source)
            boms.pl.report(sdata, self._report_of(sample), key=self.key, title=sample.name)
        except Exception as error:
            logger.warning("The sample %r has no report of its own: %s", sample.name, error)

    def _write_table(self, parts: list[Part], shared: Shared) -> None:
        failed = pd.DataFrame({"problem": pd.Series(self.problems, dtype=object)})
        record = {
            "version": __version__,
            "shared": asdict(shared),
            "failed": failed.set_axis(failed.index.astype(object)),
        }
        draft, table = self.folder / _WORK / TABLE, self.folder / TABLE
        write_joined(parts, self.sheet.annotations, record, draft)
        self.refuse_replacing_work()  # again, as hours may have passed
        self.ledger.tables = [state_of(table), state_of(draft)]
        self.ledger.write()
        draft.replace(table)

    def _write_report(self, parts: list[Part], shared: Shared) -> list[str]:
        cells, entries = {part.name: part.cells for part in parts}, []
        for sample in self.sheet.samples:
            link = report.name if sample.name in cells and (report := self._report_of(sample)).exists() else None
            entries.append(Entry(sample.name, cells.get(sample.name), self.problems.get(sample.name), link))
        return study_report(entries, self.sheet.annotations, asdict(shared), self.folder / REPORT)
