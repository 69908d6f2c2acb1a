"""Which store an object comes from. `read_zarr` keeps a relative path, and the working folder may change."""

from pathlib import Path

from spatialdata import SpatialData, get_dask_backing_files

from boms.io._readers.store import is_store
from boms.io._store.digests import Element

_LAZY_KINDS = ("images", "labels", "points")


def _backing_files(element: Element) -> list[Path]:
    try:
        return [Path(file) for file in get_dask_backing_files(element)]
    except ValueError:  # a file read by row group, as a vendor's may be and a store's never is
        return []


def stores_read_by(element: Element) -> set[Path]:
    """The stores whose files a lazy element reads."""
    folders = {folder for file in _backing_files(element) for folder in file.parents}
    return {folder.parent for folder in folders if folder.name in _LAZY_KINDS and is_store(folder.parent)}


def reads_molecules_of(sdata: SpatialData, store: Path) -> bool:
    """Whether any points of `sdata` are read from `store`, also through a link in it."""
    folders = [element.resolve() for element in store.glob("points/*")]
    files = (file for points in sdata.points.values() for file in _backing_files(points))
    return any(file.is_relative_to(folder) for file in files for folder in folders)


def _meant_elsewhere(sdata: SpatialData) -> set[Path]:
    """The stores that a relative `sdata.path` meant in an earlier working folder, by the molecules' full paths."""
    if sdata.path is None or (path := Path(sdata.path)).is_absolute() or reads_molecules_of(sdata, path):
        return set()
    ending = tuple(part for part in path.parts if part != "..")
    stores = {store for points in sdata.points.values() for store in stores_read_by(points)}
    return {store for store in stores if store.parts[-len(ending) :] == ending}


def own_store(sdata: SpatialData) -> Path:
    """The store that `sdata.path` named when it was set."""
    path = Path(sdata.path)
    if path.is_absolute():
        return path.resolve()
    candidates = _meant_elsewhere(sdata) | ({path.resolve()} if is_store(path) else set())
    if len(candidates) != 1:
        problem = f"may mean {' or '.join(sorted(map(str, candidates)))}" if candidates else "is not there"
        raise ValueError(
            f"`sdata.path` is the relative path {path}, which {problem}. Has the working folder changed? "
            "Give the store's full `path`."
        )
    return candidates.pop()


def has_lost_its_files(sdata: SpatialData, element: Element) -> bool:
    """Whether a lazy element's files are no longer where it looks. A raster would read as zeros, with no error."""
    files = _backing_files(element)
    if not all(file.exists() for file in files):
        return True
    return bool(files and _meant_elsewhere(sdata)) and files[0].is_relative_to(Path(sdata.path).resolve())
