"""Each way to install gives a working command, in a new environment without extras. Needs `build` and `uv`."""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest
from shared_data import DATA, needs_shared

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).resolve().parents[2]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sources(*patterns):
    return {path.relative_to(PROJECT / "src").as_posix() for p in patterns for path in PROJECT.glob(f"src/boms/**/{p}")}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The project as it is now, committed to a new repository. Its .gitignore keeps earlier builds out."""
    folder = tmp_path_factory.mktemp("repository") / "boms"
    shutil.copytree(PROJECT, folder, ignore=shutil.ignore_patterns(".git", ".venv*"))
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "Test", cwd=folder)
    run("git", "clean", "-dfx", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def distributions(repository):
    run(sys.executable, "-m", "build", cwd=repository)
    (wheel,), (sdist,) = repository.glob("dist/*.whl"), repository.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{repository.as_uri()}"}


@pytest.fixture(scope="module", params=["wheel", "sdist", "git"])
def command(request, repository, distributions, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    venv.create(folder, with_pip=True)
    scripts = folder / ("Scripts" if os.name == "nt" else "bin")
    run(sys.executable, "-m", "uv", "pip", "install", "-p", folder, "-r", repository / "pyproject.toml", cwd=folder)
    run(scripts / "python", "-m", "pip", "install", distributions[request.param], cwd=folder)
    yield scripts / "boms"
    shutil.rmtree(folder)


def test_sdist_holds_cython_sources_and_no_generated_code(distributions):
    with tarfile.open(distributions["sdist"]) as sdist:
        names = {name.partition("/src/")[2] for name in sdist.getnames()}
    assert {name for name in names if name.endswith((".pyx", ".pxd", ".c", ".so"))} == sources("*.pyx", "*.pxd")


def test_wheel_holds_modules_stubs_and_templates(distributions):
    with zipfile.ZipFile(distributions["wheel"]) as wheel:
        names = {name for name in wheel.namelist() if name.startswith("boms/")}
    uncompiled = {name for name in names if not name.endswith((".so", ".pyd"))}
    assert uncompiled == sources("*.py", "*.pyi", "*.html", "*.md", "*.npz", "py.typed")


def test_demo(command, tmp_path):
    assert "cells" in run(command, "demo", cwd=tmp_path).lower()
    assert (tmp_path / "boms_demo.png").read_bytes().startswith(b"\x89PNG")


@needs_shared
def test_segment_a_xenium_folder(command, tmp_path):
    run(command, "segment", DATA / "vendor" / "xenium_v1_sfe", "-o", "cells.zarr", cwd=tmp_path)
    count = "import spatialdata; print(spatialdata.read_zarr('cells.zarr')['boms_table'].n_obs)"
    assert int(run(command.with_name("python"), "-c", count, cwd=tmp_path)) > 10
    assert "<img" in (tmp_path / "cells_report.html").read_text(encoding="utf-8")
