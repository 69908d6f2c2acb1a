"""Time `boms segment FOLDER -o OUT.zarr` from start to exit, beside version 0.1.0, on full-size vendors' folders.

python benchmarks/whole_job.py [OLD] [--layouts xenium merscope] [--folders KEEP_HERE] [--parts 8]

All four layouts take about 25 GB of temporary space, and a store up to 12 GB more.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import common
import vendor_folders

import boms


def write_folder(layout, root, parts):
    slide, draft = vendor_folders.SLIDE, Path(tempfile.mkdtemp(dir=root))
    if parts > 1 and not (slide := root / "slide").exists():
        slide.mkdir()
        vendor_folders.write_part(slide, parts)
    vendor_folders.WRITERS[layout](slide, draft)
    draft.rename(root / layout)


def folder_of(layout, root, parts):
    own = root / f"1_of_{parts}"
    if not (own / layout).exists():
        own.mkdir(parents=True, exist_ok=True)
        if layout == "xenium_with_masks":
            folder_of("xenium", root, parts)
        common.apart(write_folder, layout, own, parts)  # a child process starts from its parent's peak memory
    return own / layout


def run(version, folder, *options):
    """Seconds by the clock and on the CPU, and gigabytes of peak memory and of the store."""
    python, environment = common.python_of(version)
    with tempfile.TemporaryDirectory(dir=folder.parent) as out:
        command = [python, "-m", "boms", "segment", folder, "-o", Path(out) / "cells.zarr", "--quiet", *options]
        start, process = time.perf_counter(), subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        size = sum(path.stat().st_size for path in Path(out).rglob("*")) / 1e9
    return seconds, usage.ru_utime + usage.ru_stime, common.peak_gigabytes(usage), size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", nargs="?", type=Path, help=common.OLD_HELP)
    parser.add_argument("--layouts", nargs="+", choices=vendor_folders.WRITERS, default=list(vendor_folders.WRITERS))
    parser.add_argument("--folders", type=Path, help="where the vendors' folders are kept between runs")
    parser.add_argument("--parts", type=int, default=1, help="use one of this many strips of the slide")
    given = parser.parse_args()
    this = Path(boms.__file__).parents[1]
    cases = [("0.1.0", given.old, [])] if given.old else []
    cases += [("this version", this, []), ("with --no-copy-images", this, ["--no-copy-images"])]

    common.header("Folder", "Run", "Seconds", "Speed over 0.1.0", "CPU seconds", "Peak GB", "Store, GB")
    with tempfile.TemporaryDirectory() as temporary:
        root = given.folders or Path(temporary)
        for layout in given.layouts:
            folder, old_seconds = folder_of(layout, root, given.parts), None
            for label, version, options in cases:
                seconds, cpu, peak, size = run(version, folder, *options)
                speed = f"{old_seconds / seconds:.2f}x" if old_seconds else ""
                common.row(layout, label, f"{seconds:.1f}", speed, f"{cpu:.1f}", f"{peak:.2f}", f"{size:.2f}")
                old_seconds = seconds if label == "0.1.0" else old_seconds


if __name__ == "__main__":
    main()
