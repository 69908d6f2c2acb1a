"""The size and brightness of the nuclei in a stain, from a few patches of it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from boms._method.geometry.boxes import Box
from boms._method.geometry.grid import RADIUS, Grid, lattice_for
from boms._method.nuclei.detection import Levels, above_background, detect_nuclei

_ROUNDS = 6
_SETTLED = 0.02
_MEASURED_TO_TYPICAL = 0.91  # the weighted mean below favours large nuclei
_RADIUS_RANGE = (1 / 6, 2.0)  # in cell radii, which are themselves rough
_MIN_SIGNAL_TO_NOISE = 3.0


def calibrate_stain(
    patches_at: Callable[[Grid], Sequence[np.ndarray]], tissue: Box, cell_radius: float, image_pixel: float
) -> tuple[Grid, Levels] | None:
    """The working lattice and the image's levels on it; None if the patches hold nothing but noise.

    `patches_at(lattice)` gives (channels, rows, columns) patches: the stain and, optionally, a membrane stain. The
    detector finds nuclei of about the right size even when set to half or twice that, so repeating it converges.
    """
    low = max(_RADIUS_RANGE[0] * cell_radius, 2 * image_pixel)
    high = max(_RADIUS_RANGE[1] * cell_radius, low)
    radius = max(0.7 * cell_radius, low)  # from above, as a coarse grid is cheap and sees more
    settled, levels = False, None
    for turn in range(_ROUNDS + 1):
        lattice = lattice_for(tissue, radius)
        patches = [patch for patch in patches_at(lattice) if np.ptp(patch[0]) > 0]
        if not patches:
            return None
        stains = [patch[0] for patch in patches]
        nucleus = levels.nucleus if levels else _bright_level(stains)
        levels = Levels(nucleus, _noise(stains), radius / lattice.pixel / RADIUS, _grey_step(stains))
        if not nucleus:
            return None
        if settled or turn == _ROUNDS:
            break
        measured = _measure(stains, levels)
        if measured is None:
            return None
        previous, radius = radius, float(np.clip(measured[0] * lattice.pixel, low, high))
        settled, levels = abs(radius / previous - 1) < _SETTLED, Levels(measured[1] or nucleus)
    if levels is None or levels.nucleus < _MIN_SIGNAL_TO_NOISE * levels.noise:
        return None
    membranes = [patch[1] for patch in patches if len(patch) > 1]
    return lattice, replace(levels, membrane=_bright_level(membranes) if membranes else None)


def _measure(stains: Sequence[np.ndarray], levels: Levels) -> tuple[float, float] | None:
    """The typical radius, in pixels, and brightness of what the detector finds. The clearest count most."""
    found = [detect_nuclei(stain, levels) for stain in stains]
    radii = np.concatenate([each.radii for each in found])
    if not len(radii):
        return None
    brightness = np.concatenate([each.brightness for each in found])
    support = np.concatenate([each.support for each in found])
    # Means, not medians, so that a slightly different image gives only slightly different values.
    radius = _MEASURED_TO_TYPICAL * np.exp(np.average(np.log(radii), weights=support**5 * radii))
    return float(radius), float(np.average(np.sqrt(brightness), weights=support**3 * radii**2) ** 2)


def _bright_level(images: Sequence[np.ndarray]) -> float:
    """The usual brightness of what stands out, however little of the area that is."""
    signal = np.concatenate(
        [ndimage.gaussian_filter(above_background(image), 1.5)[::2, ::2].ravel() for image in images]
    )
    level = float(np.quantile(signal, 0.995))
    for _ in range(3):
        level = float(np.quantile(signal[signal >= level / 4], 0.7))
    return level


def _grey_step(images: Sequence[np.ndarray]) -> float:
    """The difference between the two commonest values, if the background consists of such plateaus."""
    values, counts = np.unique(np.concatenate([image[::3, ::3].ravel() for image in images]), return_counts=True)
    commonest = np.argsort(counts)[-2:]
    return float(np.ptp(values[commonest])) if counts[commonest[0]] > 0.005 * counts.sum() else 0.0


def _noise(images: Sequence[np.ndarray]) -> float:
    """The spread of the pixels in the calmest places, at the scale of an edge."""
    steps = np.concatenate([np.abs(np.diff(ndimage.gaussian_filter(image, 1), 2, axis=1)).ravel() for image in images])
    return float(np.quantile(steps, 0.25)) * 13  # for white noise, its standard deviation
