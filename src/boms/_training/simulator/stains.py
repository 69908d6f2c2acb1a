"""What a microscope makes of the nuclei and membranes."""

import numpy as np
from numpy.random import Generator

from boms._method.network.inputs import brightness_levels
from boms._training.simulator.cells import N_TYPES, Layout, walls
from boms._training.simulator.fields import FINE, blurred, log_uniform, smooth_noise
from boms._types import Floats, Ints


def nuclear_stain(rng: Generator, layout: Layout, chromatin: Floats, debris: Floats) -> Floats:
    in_cell = layout.label > 0
    glow = rng.uniform(0, 0.35) ** 2 * (in_cell + 0.5 * debris) * np.exp(0.4 * smooth_noise(rng, 7))
    out_of_plane = np.roll(chromatin, rng.integers(FINE, size=2), (0, 1)) * ~layout.bare
    out_of_plane *= np.maximum(smooth_noise(rng, 25), 0) * rng.uniform(0, 0.45) ** 2
    haze = blurred(chromatin * log_uniform(rng, 0.05, 1.5) + out_of_plane * 1.5, rng.uniform(1.5, 4))
    if rng.random() < 0.4:  # light from the whole depth of the section
        haze += blurred((chromatin + 0.3 * in_cell)[::4, ::4], rng.uniform(1, 2.5)).repeat(4, 0).repeat(
            4, 1
        ) * rng.uniform(0.2, 2)
    specks = np.maximum(smooth_noise(rng, rng.uniform(3, 6)) - 2.3, 0) * (debris + 0.3 * rng.random() ** 3)
    focus = rng.uniform(*[(0.25, 0.55), (0.5, 1.4), (1.4, 5)][rng.choice(3, p=[0.7, 0.26, 0.04])])
    return _photograph(rng, blurred(chromatin + glow + specks, focus) + haze)


def membrane_stain(rng: Generator, layout: Layout, nucleus: Ints, debris: Floats) -> Floats:
    kind, n = layout.cells["type"], len(layout.cells)
    marked = rng.lognormal(0, 0.5, N_TYPES) * (rng.random(N_TYPES) < rng.uniform(0.3, 1))
    of_wall = np.r_[0, marked[kind] * rng.lognormal(0, 0.4, n)].astype(np.float32)[layout.label]
    of_body = (0.3 * marked * rng.random(N_TYPES) + rng.uniform(0.03, 0.3))[kind] * rng.lognormal(0, 0.3, n)
    wall = walls(layout.label) * of_wall * np.exp(rng.uniform(0.2, 0.8) * smooth_noise(rng, rng.uniform(6, 16)))
    oblique = np.clip(0.5 + 0.5 * smooth_noise(rng, 14), 0, 1)
    body = np.r_[0, of_body].astype(np.float32)[layout.label] * np.where(nucleus > 0, rng.uniform(0.35, 1), 1)
    fibres = np.maximum(smooth_noise(rng, rng.uniform(6, 16)) + rng.uniform(-1, 1), 0).clip(0, 1) * ~layout.bare
    body += (layout.label == 0) * (rng.uniform(0, 0.25) * fibres + 0.3 * debris)
    body *= np.exp(rng.uniform(0.1, 0.35) * smooth_noise(rng, rng.uniform(2.5, 6)))
    sharp = blurred(wall * (1 - oblique) + body, rng.uniform(0.3, 0.7))
    return _photograph(rng, sharp + blurred(wall * (oblique + 0.3), rng.uniform(0.8, 1.6)))


def _photograph(rng: Generator, light: Floats) -> Floats:
    light = light * np.exp(rng.uniform(0, 0.35) * smooth_noise(rng, 150))
    noise = log_uniform(rng, 0.005, 0.1)
    light += noise * np.sqrt(light + 0.2) * rng.standard_normal(light.shape, np.float32)
    if rng.random() < 0.3:  # few grey values, with the background cut off
        step = log_uniform(rng, 0.02, 0.2)
        light = np.floor(np.maximum(light, 0) / step) * step
    return light


def over_usual(rng: Generator, image: Floats) -> Floats:
    """As `segment` scales a stain, but off by as much as one part of a slide differs from the whole."""
    dark, level = brightness_levels(image[::3, ::3])
    return (image - dark) / max(level * rng.lognormal(0, 0.3), 1e-3) + rng.exponential(0.04) * (rng.random() < 0.4)
