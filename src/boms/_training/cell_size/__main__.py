"""Simulate tissue, fit the networks to its curves, and write the bundled weights. Takes three minutes on one core."""

import numpy as np

from boms._method.scale.evidence import BUNDLED
from boms._training.cell_size.fitting import fit_networks, simulate_examples

np.savez_compressed(BUNDLED, allow_pickle=False, **fit_networks(simulate_examples()))
