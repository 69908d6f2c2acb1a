"""Random tissue of any depth, extent and outline, as the places of its molecules. Lengths are in about cell radii.

The network's simulator draws images of one size and a usual depth. Telling cells from clumps within them and from
niches of them takes tissue from ten cells to thousands, with 2 to 20,000 molecules each.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial import KDTree

from boms._training.simulator.fields import log_uniform

Places = NDArray[np.complex128]  # x + iy
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_TYPES, _SECTORS = 10, 16
_MOST_MOLECULES, _MOST_CELLS = 180_000, 1300


@dataclass(frozen=True)
class Tissue:
    place: Places
    cell: Indices  # -1 for none
    radii: Floats  # of the disc that spreads as each cell does
    side: float


def random_tissue(rng: Generator) -> Tissue:
    depth = np.clip(rng.lognormal(np.log(55), 1.1), 3, 20_000) if rng.random() < 0.92 else log_uniform(rng, 3, 20_000)
    if is_cultured := rng.random() < 0.06:  # few, deep and alike
        depth = log_uniform(rng, 1000, 20_000)
    is_plain = rng.random() < 0.13  # distinct, round cells with little between them
    taken = rng.uniform(0.05, 1) if rng.random() < 0.5 else 1.0
    n_cells = np.clip(_MOST_MOLECULES / 4 / depth, 12, _MOST_CELLS * taken**0.5)
    side = np.sqrt(np.pi * n_cells * rng.uniform(0.5, 1.5) / taken)
    layers = rng.choice([1, 2, 4], p=[0.92, 0.05, 0.03])
    side /= layers**0.25
    types = _Types(rng, side, is_plain)
    sheets = [_sheet(rng, side, taken, types, is_plain) for _ in range(layers)]
    centre, kind, outline = (np.concatenate(parts) for parts in zip(*sheets, strict=True))
    if len(centre) < 4:
        return random_tissue(rng)

    kind *= not is_cultured
    rate = types.depth[kind] * rng.lognormal(0, rng.uniform(0.05, 0.55), len(kind))
    for length in () if is_plain else (10, 25, 70):
        rate *= np.exp(rng.uniform(0, 0.8) ** 2 * _field(rng, centre, length * rng.lognormal(0, 0.3)))
    expected = rate[:, None] * outline**2
    expected *= min(depth * len(kind), _MOST_MOLECULES) / expected.sum()
    place, cell = _fill(rng, centre, outline, expected, is_plain)
    place = place if is_plain else _clumped(rng, place, cell)
    if len(place) < 30:
        return random_tissue(rng)

    mess = 0 if is_plain or is_cultured else rng.random()
    drifted = rng.random(len(place)) < mess * rng.uniform(0, 0.4)
    place += _normal(rng, len(place)) * np.where(
        drifted, log_uniform(rng, 0.3, 1.5), rng.uniform(0, 0.03 + 0.1 * mess) * (not is_cultured)
    )
    share = log_uniform(rng, 0.005, 0.25) if is_plain or rng.random() < 0.7 else log_uniform(rng, 0.2, 1.6)
    loose = _background(rng, int(share * min(len(place), _MOST_MOLECULES / 2)), side, mess)
    place, cell = np.r_[place, loose], np.r_[cell, np.full(len(loose), -1)]
    if rng.random() < 0.45:
        kept = _resolved(rng, place, min(log_uniform(rng, 0.04, 0.4), rng.uniform(0.3, 1.2) / np.sqrt(depth)))
        place, cell = place[kept], cell[kept]

    twice = rng.random(len(place)) < rng.uniform(0, 0.7) ** 2 * (rng.random() < 0.35)  # decoded in two planes
    place = np.r_[
        place, place[twice] + _normal(rng, int(twice.sum())) * log_uniform(rng, 0.02, 0.6) / np.sqrt(depth + 20)
    ]
    return Tissue(place, np.r_[cell, cell[twice]], _radii(outline), side)


def random_view(rng: Generator, tissue: Tissue) -> tuple[Places, float] | None:
    """A part of the tissue, perhaps thinned or rounded, and its cells' typical radius. None if too little is left."""
    if rng.random() < 0.4 and len(tissue.radii) > 40:
        tissue = _mirrored(tissue)
    half = tissue.side / 2 * (1 if rng.random() < 0.55 else log_uniform(rng, min(12 / tissue.side, 1), 1))
    place = tissue.place - complex(*rng.uniform(half, tissue.side - half + 1e-9, 2))
    kept = (np.abs(place.real) < half) & (np.abs(place.imag) < half * min(rng.uniform(0.3, 4), 1))
    if rng.random() < 0.15:  # cores, or fields of view
        pitch = log_uniform(rng, 12, 80)
        x, y = (np.abs(v % pitch - pitch / 2) for v in (place.real, place.imag))
        kept &= (np.hypot(x, y) if rng.random() < 0.5 else np.maximum(x, y)) < pitch * rng.uniform(0.25, 0.49)
    if rng.random() < 0.35:
        kept &= rng.random(len(kept), np.float32) < log_uniform(rng, 0.12, 0.6)
    place, cell = place[kept], tissue.cell[kept]
    counts = np.bincount(cell + 1, minlength=len(tissue.radii) + 1)[1:]
    if len(place) < 30 or counts @ counts <= 2.5 * counts.sum():
        return None
    if rng.random() < 0.15:  # whole pixels, or the spots of an array
        pixel = log_uniform(rng, 0.02, 0.5)
        place = np.round(place / pixel) * pixel
    # Between the typical cell and the typical molecule's cell.
    return place, float(np.exp(np.average(np.log(tissue.radii), weights=np.sqrt(counts))))


def nested_tissue(rng: Generator) -> Tissue:
    """Tissue whose nests or layers, with little between them, could pass for large cells."""
    tissue = random_tissue(rng)
    if len(tissue.place) > 100 * len(tissue.radii) or tissue.side < 30:
        return nested_tissue(rng)
    tissue = _mirrored(tissue)
    if len(tissue.place) < 60_000:
        tissue = _mirrored(tissue)
    height = _field(rng, tissue.place, min(log_uniform(rng, 20, 150), tissue.side), 8)
    inside = height - rng.uniform(0, 1.2) if rng.random() < 0.6 else rng.uniform(0.15, 0.6) - np.abs(height)
    in_nest = inside > rng.normal(0, rng.uniform(0, 0.25), len(inside))
    kept = in_nest | (rng.random(len(inside)) < log_uniform(rng, 0.01, 0.5))
    return Tissue(tissue.place[kept], tissue.cell[kept], tissue.radii, tissue.side)


def _mirrored(tissue: Tissue) -> Tissue:
    """Four times the area, so that cells are often a tiny part of the whole, as on a slide."""
    rows = np.flatnonzero((tissue.place.real > 0) & (tissue.place.imag > 0))
    place = tissue.place[rows]
    place = np.r_[place, -place, place.conj(), -place.conj()] + tissue.side * (1 + 1j)
    return Tissue(place, np.tile(tissue.cell[rows], 4), tissue.radii, 2 * tissue.side)


def _normal(rng: Generator, n: int) -> Places:
    return rng.standard_normal(2 * n).view(np.complex128)


def _anywhere(rng: Generator, n: int, side: float) -> Places:
    return rng.uniform(0, side, 2 * n).view(np.complex128)


def _field(rng: Generator, place: Places, length: float, n_waves: int = 12) -> Floats:
    """Smooth noise of unit variance, from waves of about this length."""
    waves = np.exp(2j * np.pi * rng.random(n_waves)) * rng.lognormal(np.log(2 * np.pi / length), 0.55, n_waves)
    phase = np.outer(place.real, waves.real) + np.outer(place.imag, waves.imag) + rng.uniform(0, 7, n_waves)
    return np.cos(phase.astype(np.float32)).sum(axis=1, dtype=np.float64) * np.sqrt(2 / n_waves)


class _Types:
    """Kinds of cell, which lie in niches and in small nests."""

    def __init__(self, rng: Generator, side: float, is_plain: bool) -> None:
        variety = rng.uniform(0, 0.5) if is_plain else 1
        self.rng, self.side = rng, side
        self.radius = rng.lognormal(0, variety * rng.uniform(0.05, 0.28), _TYPES).clip(0.6, 1.6)
        self.depth = rng.lognormal(0, variety * rng.uniform(0.1, 0.9), _TYPES)
        self.stretch = 1 + variety * rng.exponential(rng.uniform(0.05, 0.35), _TYPES)
        self.occupancy = np.where(rng.random(_TYPES) < 0.6 * variety * rng.random(), rng.uniform(0.1, 0.8, _TYPES), 1)

    def at(self, place: Places) -> Indices:
        rng, n, length = self.rng, len(place), log_uniform(self.rng, 10, 100)
        liking = np.array([_field(rng, place, length * rng.lognormal(0, 0.5), 6) for _ in range(_TYPES)]).T
        liking = liking + rng.normal(0, rng.uniform(0, 1), _TYPES)
        liking *= log_uniform(rng, 1, 15) if rng.random() < 0.85 else 0.3
        kind = (liking + rng.gumbel(size=liking.shape)).argmax(axis=1)
        if rng.random() < 0.5:
            seeds = place[: int(self.side**2 / (np.pi * log_uniform(rng, 4, 60))) + 1]
            kind = np.where(rng.random(n) < rng.uniform(0.3, 1), kind[_tree(seeds).query(_xy(place))[1]], kind)
        return kind


def _xy(place: Places) -> Floats:
    return np.column_stack([place.real, place.imag])


def _tree(place: Places) -> KDTree:
    return KDTree(_xy(place), balanced_tree=False, compact_nodes=False)


def _sheet(rng: Generator, side: float, taken: float, types: _Types, is_plain: bool) -> tuple[Places, Indices, Floats]:
    """One layer of cells: their centres, types, and outlines as a distance in each direction."""
    if on_lattice := rng.random() < (0.35 if is_plain else 0.05):
        pitch = rng.uniform(1.7, 2.2) / np.sqrt(taken)
        row, column = np.indices((int(side / pitch) + 1,) * 2).reshape(2, -1)
        centre = pitch * (column + rng.choice([0, 0.5]) * (row % 2) + 1j * row + 0.3 + 0.3j)
        centre = rng.permutation(centre + _normal(rng, len(centre)) * pitch * rng.uniform(0, 0.2))
    else:
        centre = _anywhere(rng, int(side**2 * rng.uniform(0.6, 1.3) * taken**0.5) + 8, side)
    kind = types.at(centre)
    radius = types.radius[kind] * rng.lognormal(0, rng.uniform(0, 0.15) + 0.17 * (not is_plain), len(kind))
    if not on_lattice:
        kept = _apart(centre, radius * rng.uniform(0.5, 0.85))
        clustering = rng.uniform(0, 2) * _field(rng, centre, log_uniform(rng, 6, 80)) + rng.normal(size=len(kind))
        kept &= (clustering <= np.quantile(clustering, taken**0.8)) & (rng.random(len(kind)) < types.occupancy[kind])
        if rng.random() < 0.45 and not is_plain:  # lumens and bare glass
            kept &= _field(rng, centre, log_uniform(rng, 8, 100)) < rng.uniform(-0.7, 1.5)
        centre, kind, radius = centre[kept], kind[kept], radius[kept]

    angle = (np.arange(_SECTORS) + 0.5) * 2 * np.pi / _SECTORS
    turned = angle - (_field(rng, centre, 30) + rng.normal(0, rng.uniform(0.2, 2), len(kind)))[:, None]
    stretch = (types.stretch[kind] ** rng.gamma(3, 1 / 3, len(kind))).clip(1, 2.5)[:, None]
    walled = len(centre) > 7 and rng.random() < 0.9
    outline = radius[:, None] / np.hypot(np.cos(turned) / stretch, np.sin(turned) * stretch)
    outline *= rng.uniform(1, 2 if taken == 1 and walled else 1.15)
    outline *= 1 + rng.uniform(0, 0.2) * np.cos(3 * angle + rng.uniform(0, 7, (len(kind), 1)))
    if walled:  # cells stop where they meet, or a little beyond
        other = _tree(centre).query(_xy(centre), range(2, 8))[1]
        offset = centre[other] - centre[:, None]
        wall = np.abs(offset) * radius[:, None] / (radius[:, None] + radius[other]) * rng.normal(1.03, 0.06)
        towards = np.cos((angle - np.angle(offset)[..., None]).astype(np.float32))
        outline = np.minimum(outline, (wall[..., None] / np.maximum(towards, 1e-3)).min(axis=1))
    return centre, kind, outline


def _apart(centre: Places, reach: Floats) -> NDArray[np.bool_]:
    """Keep each in turn, unless it overlaps an earlier one that was kept."""
    first, second = _tree(centre).query_pairs(2 * np.quantile(reach, 0.9), output_type="ndarray").T
    overlap = np.abs(centre[first] - centre[second]) < reach[first] + reach[second]
    first, second, kept = first[overlap], second[overlap], np.ones(len(centre), bool)
    for _ in range(7):
        kept = np.bincount(second[kept[first]], minlength=len(centre)) == 0
    return kept


def _radii(outline: Floats) -> Floats:
    area = (outline**2).sum(axis=1)
    middle = 2 / 3 * (outline**3 * np.exp(2j * np.pi * np.arange(_SECTORS) / _SECTORS)).sum(axis=1) / area
    return np.sqrt((outline**4).sum(axis=1) / area - 2 * np.abs(middle) ** 2)


def _fill(rng: Generator, centre: Places, outline: Floats, expected: Floats, is_plain: bool) -> tuple[Places, Indices]:
    """Molecules in order of cell: their places and their cells. Nuclei hold more of them, or fewer."""
    sector = np.repeat(np.arange(expected.size), rng.poisson(expected).ravel())
    cell, n = sector // _SECTORS, len(sector)
    power = (0.5 + 0.25 * rng.random() ** 2 * rng.lognormal(0, 0.4, len(centre)))[cell]
    radial = rng.random(n) ** power
    angle = ((sector % _SECTORS + rng.random(n)) * (2 * np.pi / _SECTORS)).astype(np.float32)
    direction, edge = np.cos(angle) + 1j * np.sin(angle), outline.ravel()[sector]
    nucleus = rng.uniform(0.35, 0.75) * rng.lognormal(0, 0.15, len(centre)) * _radii(outline)
    middle = _normal(rng, len(centre)) * rng.uniform(0, 0.25)
    offset = radial * edge * direction
    nuclear = np.abs(offset - middle[cell]) < nucleus[cell]
    enrichment = rng.normal(rng.normal(0.1, 0.2), rng.uniform(0.05, 0.35), len(centre))[cell] * (not is_plain)
    moved = rng.random(n) < enrichment * np.where(nuclear, -1.5, 0.7)
    inside = middle[cell] + nucleus[cell] * np.sqrt(radial) * direction
    offset[moved] = np.where(nuclear, (0.55 + 0.45 * rng.random(n)) * edge * direction, inside)[moved]
    return centre[cell] + offset, cell


def _clumped(rng: Generator, place: Places, cell: Indices) -> Places:
    """Gather some molecules round others of their cell, as organelles and sites of transcription do."""
    counts = np.bincount(cell)
    is_large = len(cell) > 800 * len(counts)  # so that its compartments are resolved, at several sizes
    for width in np.array([0.2, 0.09, 0.025])[rng.random(3) < (1 if is_large else 0.55)] * rng.lognormal(0, 0.3):
        moved = np.flatnonzero(rng.random(len(cell)) < rng.uniform(0, 0.9) * width**0.4)
        per_cell = int(log_uniform(rng, 0.5, 3) / width) + 1
        seeds = (np.cumsum(counts) - counts)[:, None] + (rng.random((len(counts), per_cell)) * counts[:, None]).astype(
            int
        )
        seed = seeds[cell[moved], rng.integers(per_cell, size=len(moved))]
        place[moved] = place[seed] + width * _normal(rng, len(moved))
    if len(cell) > 200 * len(counts) and rng.random() < 0.6:  # a few spots with many copies of one gene
        moved = np.flatnonzero(rng.random(len(cell)) < log_uniform(rng, 0.02, 0.3))
        per_cell = int(np.mean(counts) * len(moved) / len(cell) / log_uniform(rng, 3, 40)) + 1
        seed = (np.cumsum(counts) - counts)[cell[moved]] + rng.integers(per_cell, size=len(moved)) * counts[
            cell[moved]
        ] // per_cell
        width = log_uniform(rng, 0.15, 1) / np.sqrt(np.mean(counts))
        place[moved] = place[seed] + width * _normal(rng, len(moved))
    return place


def _background(rng: Generator, n: int, side: float, mess: float) -> Places:
    """Even, or uneven like neuropil and the caps of cells outside the section."""
    place = _anywhere(rng, n, side)
    if n and rng.random() < mess:
        width = log_uniform(rng, 0.08, 0.7)
        seeds = _anywhere(rng, int(side**2 / width * log_uniform(rng, 0.05, 1)) + 1, side)
        weight = np.exp(rng.uniform(0, 0.8) * _field(rng, seeds, log_uniform(rng, 4, 60)))
        gathered = np.repeat(seeds, rng.multinomial(int(n * rng.uniform(0.2, 1)), weight / weight.sum()))
        place[: len(gathered)] = gathered + width * _normal(rng, len(gathered))
    return place


def _resolved(rng: Generator, place: Places, width: float) -> Indices:
    """Of molecules that are too close for a microscope to tell apart, one is left."""
    kept, holder = np.arange(len(place)), np.empty(2**20, np.int32)
    for turn in np.exp(2j * np.pi * rng.random(3)):
        column, row = np.floor(_xy(place[kept] * (turn / width))).astype(np.intp).T
        pixel = (column * 1021 + row) % len(holder)
        holder[pixel] = kept
        kept = kept[holder[pixel] == kept]
    return kept
