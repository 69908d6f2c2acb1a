"""What each command does. Outputs are checked before any work, and before the seconds that imports take."""

from __future__ import annotations

import gc
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import boms
from boms._files import atomic_output, existing_parent, is_taken, require_writable
from boms._keys import ResultKeys
from boms._optional import require
from boms.io._readers.store import is_store
from boms.io._store.locks import require_unlocked
from boms.tl._pipeline import Steps, has_all_cores, read_input

if TYPE_CHECKING:
    from spatialdata import SpatialData


def _check_output(path: Path, overwrite: bool, *inputs: Path) -> None:
    for source in inputs:
        if source.resolve().is_relative_to(path.resolve()):
            raise ValueError(f"Writing {path} would replace the input {source}. Choose another path.")
        if is_store(source) and path.resolve().is_relative_to(source.resolve()):
            raise ValueError(f"{path} is inside the store {source}. Choose a path outside it.")
    require_writable(path, overwrite=overwrite)


def _load_libraries() -> None:
    """Collecting garbage among the modules' lasting objects would slow the imports, the work and the exit."""
    gc.disable()
    try:
        import_module("boms.io._read")
    finally:
        gc.freeze()
        gc.enable()


def _read(path: Path, options: dict[str, Any]) -> SpatialData:
    """Read `path`, taking the reading options out of `options`."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    _load_libraries()
    return read_input(path, options)


def _steps(options: dict[str, Any]) -> Steps:
    """Takes its options out of `options`."""
    return Steps(**{step.name: options.pop(step.name) for step in fields(Steps) if step.name in options})


def _check_model(path: Path, argument: str) -> None:
    """Reading a slide takes minutes, so a bad model file is refused first."""
    from boms._method.network.weights import read_weights

    read_weights(path, argument)


def _cluster(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    client = require("distributed", extra="cluster").Client
    try:
        return client(address)
    except OSError as error:
        raise ConnectionError(f"No Dask scheduler answers at {address}: {error}") from error


def _summary(sdata: SpatialData, key: str) -> dict[str, str]:
    from boms._elements.runs.lookup import require_run
    from boms._elements.runs.summary import summarise

    run = require_run(sdata, key)
    assert run.n_molecules is not None  # the run has just been made
    return summarise(run, sdata.tables[run.table].obs, run.n_molecules)


def _warnings(sdata: SpatialData, key: str) -> dict[str, str]:
    from boms._elements.runs.checks import findings

    found = findings(sdata.tables[ResultKeys(key).table])
    labels = {
        verdict: ", ".join(each.label.lower() for each in found if each.verdict == verdict)
        for verdict in ("fail", "warn")
    }
    rows = {"Failed checks": labels["fail"], "Checks with a warning": labels["warn"]}
    return {label: value for label, value in rows.items() if value} or {"Checks": "none found a problem"}


def _print_rows(rows: dict[str, Any]) -> None:
    print("\n".join(f"{label:<30}{value}" for label, value in rows.items()), flush=True)


def _page(sdata: SpatialData, key: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        return boms.pl.report(sdata, Path(folder) / "report.html", key=key).read_bytes()


def _page_meanwhile(sdata: SpatialData, key: str) -> Callable[[], bytes]:
    """Starts on the report, as it and the save each leave cores idle. It gets its own of all that a save changes."""
    from boms._elements.lookup import sharing_elements
    from boms._elements.runs.views import sharing_matrices

    tables = {name: sharing_matrices(table) for name, table in sdata.tables.items()}
    view = sharing_elements(sdata, tables=tables, shapes={name: each.copy() for name, each in sdata.shapes.items()})
    pool = ThreadPoolExecutor(1, thread_name_prefix="boms-report")
    page = pool.submit(_page, view, key)
    pool.shutdown(wait=False)
    return page.result


def segment(
    input: Path,
    output: Path,
    overwrite: bool,
    report: Path | Literal[False] | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> None:
    """Read, find and describe the cells, save and report."""
    key = options.get("key_added", "boms")
    steps = _steps(options)
    inputs = [path for path in (input, options.get("image"), options.get("mask"), options.get("model")) if path]
    in_place = is_store(input) and input.resolve() == output.resolve()
    if in_place and not steps.copy_images:
        raise ValueError(f"`copy_images=False` is for a new store, and {output} already holds its images.")
    if not in_place:
        _check_output(output, overwrite, *inputs)
        if is_taken(output) and not is_store(output):
            raise FileExistsError(f"{output} exists and is not a SpatialData store. Choose another path.")
    if report is None:
        whole = output.resolve() if output.name in ("", "..") else output
        report = whole.with_name(f"{whole.stem}{'' if key == 'boms' else f'_{key}'}_report.html")
    if report:
        _check_output(report, overwrite, *inputs, output)
        if report.resolve().is_relative_to(output.resolve()) or report.is_dir():
            raise ValueError(f"The report must be a file outside {output}, got {report}.")

    if is_store(output):
        require_unlocked(output)

    if "model" in options:
        _check_model(options["model"], "model")

    # Beside the output there is room, and a cluster's workers have access.
    options.setdefault("scratch", existing_parent(output))
    sdata = _read(input, options)
    if in_place and not overwrite and ResultKeys(key).table in sdata.tables:
        raise FileExistsError(
            f"{output} already has results under {key!r}. Choose another `key_added`, or overwrite=True."
        )
    with _cluster(scheduler), steps.reading_ahead(sdata, options.get("n_jobs")):
        steps.analyse(sdata, overwrite=overwrite, **options)
        # Saving in place replaces the files that the report reads.
        is_early = report and not in_place and has_all_cores(options.get("n_jobs"))
        page = _page_meanwhile(sdata, key) if is_early else None
        steps.save(sdata, output, overwrite=overwrite)
    _print_rows(_summary(sdata, key) | _warnings(sdata, key) | {"Store": output})
    if report:
        with atomic_output(report, overwrite=overwrite) as draft:
            draft.write_bytes(page() if page else _page(sdata, key))
        _print_rows({"Report": report})


def cohort(sheet: Path, output: Path, overwrite: bool, scheduler: str | None = None, **options: Any) -> None:
    """Run a study. It ends as an error if any sample was left out, but only after the others are written."""
    if not sheet.exists():
        raise FileNotFoundError(f"{sheet} does not exist.")
    _load_libraries()
    from boms.tl._study.running import REPORT, TABLE, run_study

    with _cluster(scheduler):
        done = run_study(sheet, output, _steps(options), overwrite, options)
    n_samples = len(done.n_cells) + len(done.problems)
    _print_rows(
        {
            "Samples": f"{len(done.n_cells)} of {n_samples}",
            "Cells": f"{sum(done.n_cells.values()):,}",
            "Samples that need attention": ", ".join(done.flagged) or "none",
            "Table": output / TABLE,
            "Report": output / REPORT,
        }
    )
    if done.problems:
        raise ValueError(f"Left out: {', '.join(done.problems)}. The report says why; a rerun tries only those again.")


def train(inputs: list[Path], cells: str, output: Path, overwrite: bool, **options: Any) -> None:
    """Read the slides, train, and print the scores on held-out tissue."""
    files = [options[name] for name in ("image", "mask") if options.get(name)]
    if files and len(inputs) > 1:
        raise ValueError("`image` and `mask` belong to one input. To train on several, save each as a store first.")
    _check_output(output, overwrite, *inputs, *files)
    if isinstance(options.get("start"), Path):
        _check_model(options["start"], "start")
    require("boms._training.fitting", extra="train")

    options.setdefault("scratch", existing_parent(output))
    remaining = [dict(options) for _ in inputs]
    slides = [_read(path, own) for path, own in zip(inputs, remaining, strict=True)]
    shared = {name: value for name, value in remaining[0].items() if all(name in own for own in remaining)}
    if any(own.keys() != shared.keys() for own in remaining):
        raise ValueError("With options that name columns, the inputs must be all stores or all other files.")
    scores = boms.tl.train(slides, cells, output, overwrite=overwrite, **shared)
    print(f"Cell F1 on held-out tissue\n{scores.reset_index().to_string(index=False, float_format='{:.3f}'.format)}")
    _print_rows({"Model": output})


def compare(input: Path, keys: list[str], overwrite: bool, output: Path | None = None, **options: Any) -> None:
    """Print the scores, a segmentation to a column."""
    if output:
        _check_output(output, overwrite, input)
        if not output.name.lower().endswith((".csv", ".csv.gz")):
            raise ValueError(f"The scores are written as CSV, so {output} must end in .csv.")
    sdata = _read(input, options)
    scores = boms.tl.compare(sdata, keys, **options)
    shown = scores.map("{:.3f}".format, na_action="ignore").fillna("-").T.rename_axis(columns=None)
    for name in scores.columns[scores.columns.str.match("n_|median_")]:
        shown.loc[name] = scores[name].map("{:,.0f}".format)
    print(f"Scored against {scores.attrs['reference']}\n{shown.to_string()}")
    if output:
        import pyarrow as pa

        from boms.io._exports.spreadsheets import write_tables

        with atomic_output(output, overwrite=overwrite) as draft:
            write_tables([pa.Table.from_pandas(scores.reset_index(), preserve_index=False)], draft)


def export(input: Path, output: Path, overwrite: bool, **options: Any) -> None:
    """Write one of the formats of `boms.io.export`."""
    _check_output(output, overwrite, input)
    boms.io.export(_read(input, {}), output, overwrite=overwrite, **options)


def _demo_names() -> Iterator[Path]:
    yield Path("boms_demo.png")
    yield from (Path(f"boms_demo_{number}.png") for number in count(2))


def demo(overwrite: bool, output: Path | None = None) -> None:
    """Segment the bundled tissue, and show the cells beside the true ones."""
    output = output or next(name for name in _demo_names() if overwrite or not name.exists())
    _check_output(output, overwrite)
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure

    if output.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{output} must end in .png, .pdf, .svg or another picture format.")
    sdata = boms.datasets.tissue()
    boms.tl.segment(sdata)
    figure = Figure(figsize=(13, 6.5), layout="constrained")
    panels = boms.pl.segmentations(sdata, ["boms", "true_cells"], ax=figure.subplots(1, 2))
    for panel, title in zip(panels, ("Cells found by boms", "True cells of the simulated tissue"), strict=True):
        panel.set_title(title)
    with atomic_output(output, overwrite=overwrite) as draft:
        figure.savefig(draft, dpi=130)
    f1 = boms.metrics.f1(*(sdata["transcripts"][name].compute() for name in ("true_cell", "boms_cell")))
    truth = f"{len(sdata['true_cells']):,}, found with an F1 of {f1:.3f}"
    _print_rows(_summary(sdata, "boms") | {"True cells": truth, "Picture": output})
