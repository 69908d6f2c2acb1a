"""Nuclei: single ones cut from annotated images or made up, and whole annotated images to grow cells on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from numpy.random import Generator
from scipy import ndimage

from boms._method.network.inputs import STAIN_DETAIL
from boms._method.nuclei.masks import mask_moments, separate_objects
from boms._training.simulator.cells import CELL, N_TYPES, Layout, grow
from boms._training.simulator.fields import FINE, X, Y, ellipse_axes, smooth_noise, window
from boms._types import Floats, Ints

_STAMP = 48  # pixels across a cut-out nucleus, which is made round
_STAMP_RADIUS = 16
_STAMPS_PER_IMAGE = 12


@dataclass(frozen=True)
class Library:
    """Stains with their annotated nuclei, in one list for each source, and stamps of single nuclei."""

    sources: list[list[tuple[Floats, Ints]]]
    stamps: Floats  # (n, _STAMP, _STAMP): brightness over the mean, and 0 outside the nucleus

    @classmethod
    def read(cls, folder: Path) -> Library:
        """Each subfolder is a source, and each TIFF in it holds an image and then its mask."""
        sources = [
            [(image.astype(np.float32), separate_objects(mask)) for image, mask in map(tifffile.imread, files)]
            for source in sorted(folder.iterdir())
            if (files := sorted(source.glob("*.tif")))
        ]
        if not sources:
            raise ValueError(f"{folder} has no subfolder of TIFF files, each with an image and its mask.")
        return cls(sources, np.array([stamp for source in sources for pair in source for stamp in _stamps(*pair)]))


def _ellipses(mask: Ints) -> tuple[Floats, ...]:
    """The x, y, radius, stretch and angle of a mask's objects 1..n, in its pixels."""
    _, centres, covariances = mask_moments(mask)
    xx, xy, yy = covariances.T
    mean, half = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    radius, stretch = 2 * (mean**2 - half**2) ** 0.25, ((mean + half) / (mean - half)) ** 0.25
    return *(centres.T + 0.5), radius, stretch, np.arctan2(2 * xy, xx - yy) / 2


def _stamps(image: Floats, mask: Ints) -> list[Floats]:
    across, along = (np.indices((_STAMP, _STAMP)) - _STAMP / 2 + 0.5) / _STAMP_RADIUS
    dark, stamps = np.quantile(image, 0.1), []
    for number, (x, y, radius, stretch, angle) in enumerate(zip(*_ellipses(mask), strict=True), 1):
        if radius > 7 and 2 * radius < min(x, y, mask.shape[1] - x, mask.shape[0] - y):
            offset = radius * (along * stretch + 1j * across / stretch) * np.exp(1j * angle)
            at = [y - 0.5 + offset.imag, x - 0.5 + offset.real]
            pixels = np.maximum(ndimage.map_coordinates(image, at, order=1) - dark, 1e-3)
            pixels *= ndimage.map_coordinates(mask, at, order=0) == number
            stamps.append(pixels / pixels[pixels > 0].mean())
        if len(stamps) == _STAMPS_PER_IMAGE:
            break
    return stamps


def draw_nuclei(rng: Generator, layout: Layout, library: Library, mess: float) -> tuple[Floats, Ints]:
    """The chromatin of the cells' nuclei, and which cell's nucleus is at each pixel."""
    chromatin, owner = np.zeros((FINE, FINE), np.float32), np.zeros((FINE, FINE), np.int32)
    present = np.unique(layout.label[layout.label > 0])
    if not len(present):
        return chromatin, owner
    shapes = _ellipses(np.searchsorted(np.r_[0, present], layout.label).astype(np.int32))
    of_type = rng.lognormal(0, 0.25, N_TYPES)
    rim_of_type, mottling = rng.uniform(-0.3, 0.7, N_TYPES), rng.uniform(0.05, 0.4, N_TYPES)
    missing = rng.uniform(0.1, 1.2) * rng.uniform(0, 1.2, N_TYPES)
    grain, spread = smooth_noise(rng, rng.uniform(1.8, 6)), rng.uniform(0.15, 0.45)
    if rng.random() < 0.25:  # bright clumps of chromatin, as in the mouse
        grain = 2 * np.maximum(smooth_noise(rng, rng.uniform(3.5, 7)), 0.2) - 1
    stamped, intrusion, off_centre = rng.uniform(0.1, 0.9), rng.uniform(0.2, 1), rng.uniform(0.15, 0.6)
    for number, x, y, radius, stretch, angle in zip(present, *shapes, strict=True):
        cell = layout.cells[number - 1]
        kind, ratio = cell["type"], min(cell["nucleus"] * rng.lognormal(0, 0.14), 1.05)
        if rng.random() < (missing[kind] * (0.92 - cell["nucleus"]) if mess else 0.2):
            continue
        brightness = of_type[kind] * rng.lognormal(0, spread) * (0.65 / ratio * 9 / radius) ** 0.3
        brightness *= rng.uniform(0.2, 0.8) if cell["cap"] else 1
        if rng.random() < 0.1:  # only its cap is in the section
            ratio, brightness = ratio * rng.uniform(0.55, 0.95), brightness * rng.uniform(0.2, 0.7)
        radius /= STAIN_DETAIL
        play = radius * (1 - ratio) * rng.normal(0, off_centre, 2).clip(-0.9, 0.9)
        offset = (play[0] * stretch + 1j * play[1] / stretch) * np.exp(1j * angle)
        offset -= cell["basal"] * radius * (stretch - ratio) * np.exp(1j * cell["angle"])
        x, y = float(x / STAIN_DETAIL + offset.real), float(y / STAIN_DETAIL + offset.imag)
        radius, stretch = max(radius * ratio, 1.2), stretch ** rng.uniform(0.3, 1.05)
        near = window(x, y, 1.4 * radius * stretch)
        u, v = ellipse_axes(X[near] - x, Y[near] - y, radius, stretch, angle + rng.normal(0, 0.15))
        if rng.random() < stamped:
            column, row = ((w * _STAMP_RADIUS + _STAMP / 2).astype(np.intp).clip(0, _STAMP - 1) for w in (u, v))
            pixels = library.stamps[rng.integers(len(library.stamps))][row, column]
        else:
            squared = u * u + v * v
            pixels = (squared < 1 + 0.08 * grain[near]) * (1 + rim_of_type[kind] * (2.5 * squared**2 - 0.8))
        pixels = np.maximum(pixels, 0) * np.exp(mottling[kind] * grain[near])
        own = (layout.label[near] == number) | (layout.label[near] == 0)
        chromatin[near] += brightness * pixels * np.where(own, 1, intrusion)
        owner[near][own & (pixels > 0)] = number
    return chromatin, owner


def without_fragments(rng: Generator, layout: Layout, nucleus: Ints, mess: float) -> Ints:
    """The cells to find. In messy tissue, cytoplasm without a nucleus is mostly a scrap of another cell."""
    is_cell = np.bincount(nucleus.ravel(), minlength=len(layout.cells) + 1) > 0
    is_cell[1:] |= rng.random(len(layout.cells)) > np.minimum(mess * 2.5 * layout.cells["relief"], 0.9)
    return np.where(nucleus > 0, nucleus, layout.label * is_cell[layout.label])


def on_annotated_image(rng: Generator, library: Library) -> tuple[Layout, Floats, Ints]:
    """Cells round the nuclei of a real stain: their layout, the stain, and which cell's nucleus is at each pixel."""
    source = library.sources[rng.integers(len(library.sources))]
    image, mask = source[rng.integers(len(source))]
    zoom = np.median(_ellipses(mask)[2]) / (STAIN_DETAIL * 3.1 * rng.lognormal(0, 0.2))
    turn = rng.uniform(0, 2 * np.pi)
    matrix = zoom * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    placing = {"offset": rng.uniform(0, mask.shape), "output_shape": (FINE, FINE), "mode": "mirror"}
    stain = ndimage.affine_transform(ndimage.gaussian_filter(image, 0.3 * zoom), matrix, order=1, **placing)
    owner = separate_objects(ndimage.affine_transform(mask, matrix, order=0, **placing))

    x, y, radius, stretch, angle = _ellipses(owner)
    cells = np.zeros(len(x), CELL)
    cells["x"], cells["y"], cells["angle"] = x / STAIN_DETAIL, y / STAIN_DETAIL, angle
    cells["type"] = rng.choice(N_TYPES, len(cells), p=rng.dirichlet(np.full(N_TYPES, 0.3)))
    margin = rng.uniform(0.6, 3.2) * rng.lognormal(0, 0.3, N_TYPES)[cells["type"]] * rng.lognormal(0, 0.3, len(cells))
    cells["radius"], cells["stretch"], cells["reach"] = (
        radius / STAIN_DETAIL + margin,
        stretch**0.8,
        rng.uniform(1, 1.3),
    )
    cells["relief"] = rng.uniform(0.2, 1)
    bare = np.zeros((FINE, FINE), bool)
    label, rim = grow(rng, cells, bare)
    unseen = cells.copy()
    unseen["x"], unseen["y"] = rng.normal([cells["x"], cells["y"]], 10)
    return Layout(cells, np.where(owner > 0, owner, label), rim, bare, unseen), stain, owner
