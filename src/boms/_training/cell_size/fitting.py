"""Examples with a known cell radius, and the networks that fit them."""

from typing import NamedTuple

import numpy as np
import torch

from boms._method.scale.curves import STEPS_PER_OCTAVE, measure_curves
from boms._method.scale.evidence import STRIDES, as_input, scores
from boms._training.cell_size.tissue import nested_tissue, random_tissue, random_view
from boms._types import Floats

_ORDINARY, _NESTED, _VIEWS = 2000, 400, 2  # tissues, and views of each
_NETWORKS, _WIDTH = 8, 24
_STEPS, _BATCH = 800, 64
_BLUR = 0.5  # steps; a radius is not defined more exactly
_BEND, _GAIN = 0.25, 0.5  # natural logarithms of factors; see `_distorted`


class Examples(NamedTuple):
    """The fields of many `Curves`, stacked, and the step at which the radius lies in each."""

    n_nearby: Floats
    contrasts: Floats
    steps: Floats


def simulate_examples() -> Examples:
    examples = []
    for seed in range(_ORDINARY + _NESTED):
        rng = np.random.default_rng(seed)
        tissue = random_tissue(rng) if seed < _ORDINARY else nested_tissue(rng)
        for place, radius in filter(None, (random_view(rng, tissue) for _ in range(_VIEWS))):
            curves = measure_curves(place.real, place.imag)
            examples.append(
                (curves.n_nearby, curves.contrasts, STEPS_PER_OCTAVE * np.log2(radius / curves.distances[0]))
            )
    return Examples(*(np.array(field, np.float32) for field in zip(*examples, strict=True)))


def fit_networks(examples: Examples) -> dict[str, Floats]:
    """The weights of all networks, stacked."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    fitted = [_fit_one(examples, seed) for seed in range(_NETWORKS)]
    return {name: np.array([one[name].detach().numpy() for one in fitted], np.float16) for name in fitted[0]}


def _distorted(rng: np.random.Generator, contrasts: Floats) -> Floats:
    """Real tissue is fainter or clearer than the simulator's, by factors that change slowly with distance."""
    n, n_curves, length = contrasts.shape
    bumps = np.exp(-0.5 * ((np.arange(0, length, 6)[:, None] - np.arange(length)) / 4) ** 2)
    change = _BEND * rng.normal(size=(n, n_curves, len(bumps))) @ bumps + rng.normal(-_GAIN / 2, _GAIN, (n, 1, 1))
    return contrasts * np.exp(change)


def _fit_one(examples: Examples, seed: int) -> dict[str, torch.Tensor]:
    torch.manual_seed(seed)
    rng, (n, n_contrasts, length) = np.random.default_rng(seed), examples.contrasts.shape
    first = 1 + n_contrasts, _WIDTH
    shapes = {"levels": first, "slopes": first, "bias": (1, _WIDTH), "last": (_WIDTH, 1)}
    for layer in range(len(STRIDES)):
        shapes |= {f"bias_{layer}": (1, _WIDTH)} | {f"layer_{layer}_{side}": (_WIDTH, _WIDTH) for side in range(3)}
    weights = {name: (torch.randn(shape) * 0.1).requires_grad_() for name, shape in shapes.items()}
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=_STEPS, pct_start=0.1)
    wanted = torch.softmax(-0.5 * ((torch.arange(length) - torch.tensor(examples.steps)[:, None]) / _BLUR) ** 2, dim=1)
    for _ in range(_STEPS):
        rows = rng.integers(n, size=_BATCH)
        curves = torch.from_numpy(as_input(examples.n_nearby[rows], _distorted(rng, examples.contrasts[rows])))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores(curves, weights), wanted[rows]).backward()
        optimiser.step()
        schedule.step()
    return weights
