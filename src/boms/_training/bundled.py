"""The command that makes the bundled network: `python -m boms._training.bundled NUCLEI_FOLDER`."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from boms._files import atomic_output
from boms._method.network.prediction import Predictor
from boms._method.network.runtime import Network
from boms._method.network.weights import BUNDLED, Weights, write_weights
from boms._training.fitting import fit, random_weights
from boms._training.simulator.nuclei import Library
from boms._training.simulator.tissue import random_tissue

_RATE = 0.005
_FIRST_PASS_AFTER = 0.1  # of the steps; the network is then good enough to show which genes lie centrally


def train_on_simulations(library: Library, n_tissues: int, n_steps: int, seed: int) -> Weights:
    samples = [random_tissue(np.random.default_rng([seed, i]), library) for i in tqdm(range(n_tissues), "simulating")]
    with tqdm(total=n_steps, desc="training") as bar:

        def after_step(loss: float, weights: Callable[[], Weights]) -> None:
            bar.update()
            if bar.n == int(_FIRST_PASS_AFTER * n_steps):
                network = Network(weights())
                for index, sample in enumerate(samples):
                    predictor = Predictor(network, sample.embedding).with_centrality(sample.position, sample.gene)
                    samples[index] = replace(sample, embedding=predictor.embedding)

        return fit(random_weights(seed), samples, n_steps=n_steps, rate=_RATE, seed=seed, after_step=after_step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nuclei", type=Path, help="subfolders of TIFF files, each with a stain and then its mask")
    parser.add_argument("--out", type=Path, default=BUNDLED)
    parser.add_argument("--tissues", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)  # their number would change the rounding
    with threadpool_limits(1):
        weights = train_on_simulations(Library.read(options.nuclei), options.tissues, options.steps, options.seed)
    with atomic_output(options.out, overwrite=True) as draft, draft.open("wb") as file:
        write_weights(weights, file)


if __name__ == "__main__":
    main()
