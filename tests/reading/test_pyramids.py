"""The levels of large stains, and how often their pixels are decoded."""

import errno
import pickle
import shutil
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tifffile
from spatialdata import get_pyramid_levels, read_zarr

import boms
from boms._elements.rasters import reading
from boms.io._readers.images import pyramids, tiff, windows

PIXELS = np.random.default_rng(0).integers(2**16, size=(2, 301, 1103), dtype=np.uint16)
STORED = PIXELS[:, :300:2, :1102:2] // 3
CORNERS = pd.DataFrame({"x": [0.5, 1102], "y": [0.5, 300], "gene": "A"})
TILED = {"tile": (32, 32), "compression": "zlib", "photometric": "minisblack"}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(tiff, "CHUNK", 64)
    monkeypatch.setattr(pyramids, "CHUNK", 64)


@pytest.fixture
def decoded(monkeypatch):
    """How often each window of each level and plane is decoded."""
    counts, decode = Counter(), tiff.Tiff._decode

    def counting(self, page, sheet, sample, rows, columns, target):
        if target.size > 1:  # opening a file tries one pixel
            counts[self.level, page.offset, rows, columns] += 1
        decode(self, page, sheet, sample, rows, columns, target)

    monkeypatch.setattr(tiff.Tiff, "_decode", counting)
    return counts


def read(folder, second=None, options=TILED):
    with tifffile.TiffWriter(folder / "t.ome.tif") as file:
        metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "CD45"]}}
        file.write(PIXELS, subifds=int(second is not None), metadata=metadata, **options)
        if second is not None:
            file.write(second, subfiletype=1, **options)
    return boms.io.read(CORNERS, image=folder / "t.ome.tif", pixel_size=1, scratch=folder)


def means(pixels, step):
    rows, columns = (side // step for side in pixels.shape[1:])
    return pixels[:, : rows * step, : columns * step].reshape(2, rows, step, columns, step).mean(axis=(2, 4)).round()


@pytest.mark.parametrize("options", [TILED, {"rowsperstrip": 7, "compression": "lzw"}, {}])
@pytest.mark.parametrize("stored", [None, STORED, PIXELS[:, ::3, ::3]], ids=["none", "half", "third"])
def test_every_level_reaches_the_store(tmp_path, stored, options):
    boms.io.save(read(tmp_path, stored, options), tmp_path / "t.zarr")
    first, second, third, *_ = get_pyramid_levels(read_zarr(tmp_path / "t.zarr")["morphology"])
    np.testing.assert_array_equal(first, PIXELS)
    np.testing.assert_array_equal(second, STORED if stored is STORED else means(PIXELS, 2))
    np.testing.assert_array_equal(third, means(second.to_numpy(), 4))
    assert third.c.to_numpy().tolist() == ["DAPI", "CD45"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t.ome.tif", "t.zarr"]


def test_no_tile_is_decoded_twice_and_the_finest_only_for_the_store(tmp_path, decoded):
    sdata = read(tmp_path, STORED)
    second = get_pyramid_levels(sdata["morphology"], n=1)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(np.asarray, [second] * 3):
            np.testing.assert_array_equal(found, STORED)
    assert {level for level, *_ in decoded} == {1}
    boms.io.save(sdata, tmp_path / "t.zarr")
    assert set(decoded.values()) == {1}
    assert sum(len(rows) * len(columns) for *_, rows, columns in decoded) == PIXELS.size + STORED.size


@pytest.mark.parametrize("stored", [None, STORED], ids=["none", "half"])
def test_a_small_stain_is_decoded_once_on_the_first_level_too(tmp_path, decoded, stored):
    sdata = read(tmp_path, stored)
    for job in pyramids.early_reads([sdata["morphology"]]):
        job()
    assert sum(len(rows) * len(columns) for *_, rows, columns in decoded) == PIXELS.size
    np.testing.assert_array_equal(get_pyramid_levels(sdata["morphology"], n=0)[:, 9:, 50:], PIXELS[:, 9:, 50:])
    boms.io.save(sdata, tmp_path / "t.zarr")
    n_decoded = sum(len(rows) * len(columns) * n for (*_, rows, columns), n in decoded.items())
    assert n_decoded == PIXELS.size + np.size(stored if stored is STORED else [])


def test_early_reads_leave_nothing_of_the_second_level_to_decode(tmp_path, monkeypatch, decoded):
    monkeypatch.setattr(reading, "_SMALL_RASTER", 0)
    image = read(tmp_path, STORED)["morphology"]
    second = get_pyramid_levels(image, n=1)
    second[0, :40, :40].compute()
    for job in pyramids.early_reads([image]):
        job()
    assert sum(len(rows) * len(columns) * n for (*_, rows, columns), n in decoded.items()) == STORED.size
    decoded.clear()
    np.testing.assert_array_equal(second, STORED)
    assert not decoded


@pytest.mark.parametrize("options", [TILED, {"rowsperstrip": 7, "compression": "lzw"}])
def test_of_a_large_first_level_only_what_was_read_early_is_kept(tmp_path, monkeypatch, decoded, options):
    monkeypatch.setattr(reading, "_SMALL_RASTER", 0)
    monkeypatch.setattr(pyramids, "_LARGEST_KEPT", 0)
    image = read(tmp_path, STORED, options)["morphology"]
    for job in pyramids.early_reads([image], with_finest=True):
        job()
        if len(early := {window for window in decoded if window[0] == 0}) == 3:
            break
    for _ in range(2):
        np.testing.assert_array_equal(get_pyramid_levels(image, n=0), PIXELS)
    assert {window for window, n in decoded.items() if window[0] == 0 and n != 2} == early
    assert {decoded[window] for window in early} == {1}


def test_early_reads_end_where_nothing_can_be_kept(tmp_path, monkeypatch, decoded):
    image = read(tmp_path, STORED)["morphology"]
    usage = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    for job in pyramids.early_reads([image]):
        job()
    assert decoded.total() == 1


@pytest.mark.parametrize("fault", ["little room", "full", "gone", "another process"])
def test_pixels_are_right_without_the_scratch_file(tmp_path, monkeypatch, decoded, fault):
    def refuse(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sdata = read(tmp_path, STORED)
    second = get_pyramid_levels(sdata["morphology"], n=1).data
    if fault == "little room":
        usage = shutil.disk_usage(tmp_path)._replace(free=STORED.nbytes)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    elif fault == "full":
        monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    elif fault == "gone":
        second = windows.Kept(tiff.Tiff.open(tmp_path / "t.ome.tif").second_level(), (1, 32, 32), tmp_path / "gone")
    else:
        second = pickle.loads(pickle.dumps(second))
    for _ in range(2):
        np.testing.assert_array_equal(second[:, 5:, 40:500], STORED[:, 5:, 40:500])
    assert max(decoded.values()) == 2


def test_a_damaged_second_level_is_an_error(tmp_path):
    read(tmp_path, STORED)
    path = tmp_path / "t.ome.tif"
    with tifffile.TiffFile(path) as file:
        offset = file.series[0].levels[1].keyframe.dataoffsets[3]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(50))
    with pytest.raises(ValueError, match=r"Cannot read the image .*t\.ome\.tif"):
        boms.io.save(boms.io.read(CORNERS, image=path, pixel_size=1), tmp_path / "t.zarr")
    assert list(tmp_path.iterdir()) == [path]


def test_sides_that_do_not_divide_evenly_do_not_stretch_a_level(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_SMALL_RASTER", 0)
    raster = reading.Raster(read(tmp_path)["morphology"], [0], np.eye(3))
    np.testing.assert_array_equal(raster.level_for(8).placement.matrix, np.diag([8, 8, 1]))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64"])
def test_saturated_pixels_stay_bright_on_coarser_levels(dtype):
    largest = np.iinfo(dtype).max
    np.testing.assert_allclose(windows.block_means(np.full((1, 4, 4), largest, dtype), 4), [[[largest]]], 1e-6)


def test_a_crop_of_a_coarse_level_decodes_little_beyond_itself(tmp_path, decoded):
    third = get_pyramid_levels(read(tmp_path, STORED)["morphology"], n=2)
    np.testing.assert_array_equal(third[0, :8, :8], means(STORED, 4)[0, :8, :8])
    assert sum(len(rows) * len(columns) for *_, rows, columns in decoded) <= 64**2
