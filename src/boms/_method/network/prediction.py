"""What the network says of a piece of tissue."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from boms._kernels.strips import Strips
from boms._method.geometry.grid import Grid, square_keys
from boms._method.network.architecture import OFFSET_UNIT, STRIDE
from boms._method.network.embedding import PIXELS_PER_BANDWIDTH, Embedding
from boms._method.network.inputs import network_inputs
from boms._method.network.runtime import Network
from boms._method.nuclei.evidence import Stains
from boms._types import Floats, Ints

_MARGIN = 2 * STRIDE  # pixels round the molecules
_PATCH = 96  # pixels along a patch of the first pass
_PATCHES = (20, 60)  # the fewest and the most; between them, a share of the tissue
_PATCH_SHARE = 0.15
# A network that has learned real tissue finds centres well enough for each pass to improve on the last.
PASSES_AFTER_TUNING = 3


@dataclass(frozen=True)
class Prediction:
    """The network's images, in the order of `OUTPUTS`."""

    planes: Floats

    @property
    def centre(self) -> Floats:
        """How near each pixel is to a cell's centre, from 0 to 1."""
        return expit(self.planes[3])

    @property
    def nucleus(self) -> Floats:
        """The log odds that each pixel lies in a nucleus."""
        return self.planes[5]

    def near_centres(self, least: float) -> tuple[Ints, Floats]:
        """The flat indices of the pixels whose `centre` is above `least`, and their values."""
        pixels = np.flatnonzero(self.planes[3] > np.float32(logit(least)))
        return pixels, expit(self.planes[3].take(pixels))

    def flows_at(self, pixels: Ints) -> Floats:
        """The x and y, in pixels, from those with these flat indices to their cells' centres."""
        return OFFSET_UNIT * self.planes[:2].reshape(2, -1).take(pixels, axis=1)


@dataclass(frozen=True)
class Predictor:
    """A network, with what it needs to know of one tissue's genes."""

    network: Network
    embedding: Embedding

    def __call__(self, shape: tuple[int, int], position: Floats, gene: Ints, stains: Stains | None) -> Prediction:
        """`position` is (2, n), in pixels."""
        return Prediction(self.network(network_inputs(shape, position, gene, self.embedding, stains)))

    @classmethod
    def fit(cls, network: Network, strips: Strips, gene: Ints, n_genes: int, n_neighbors: int, flat: bool) -> Predictor:
        """Lengths are in bandwidths, and `gene` is in strip order."""
        plain = cls(network, Embedding.fit(strips, gene, n_genes, n_neighbors, flat))
        n_passes = 1 if network.digest == Network.bundled().digest else PASSES_AFTER_TUNING
        return plain.with_centrality(strips.position[:2] * PIXELS_PER_BANDWIDTH, gene, n_passes) if flat else plain

    def with_centrality(self, position: Floats, gene: Ints, n_passes: int = 1) -> Predictor:
        """A first pass over some patches shows which genes lie near the centres of cells, and so mark nuclei."""
        square = square_keys(position, _PATCH)
        runs = np.flatnonzero(np.r_[True, square[1:] != square[:-1]])  # few, as strips keep neighbours together
        squares, of_run = np.unique(square[runs], return_inverse=True)
        counts = np.bincount(of_run, np.diff(np.r_[runs, len(square)]))
        wanted = int(np.clip(_PATCH_SHARE * len(squares), *_PATCHES))
        # Evenly from the fuller half, which holds most molecules and all the common kinds of tissue.
        fullest = np.argsort(-counts, kind="stable")[: max(len(squares) // 2, wanted)]
        patches = []
        for chosen in squares[fullest[:: len(fullest) // wanted or 1][:wanted]]:
            rows = np.flatnonzero(square == chosen)
            corner = np.floor(position[:, rows[:1]] / _PATCH) * _PATCH
            patches.append((position.take(rows, axis=1) - corner, gene.take(rows)))
        predictor = self
        for _ in range(n_passes):
            seen = [
                (within, genes, predictor((_PATCH, _PATCH), within, genes, None).centre) for within, genes in patches
            ]
            predictor = Predictor(self.network, self.embedding.centred_on(seen))
        return predictor


def grid_round(position: Floats, origin: tuple[float, float], bandwidth: float) -> tuple[Grid, Floats]:
    """The network's grid round molecules, whose positions are in bandwidths from `origin`; and those in its pixels."""
    pixels = position[:2] * np.float32(PIXELS_PER_BANDWIDTH)
    first = (np.floor(pixels.min(axis=1) / STRIDE) * STRIDE - _MARGIN).astype(int)
    columns, rows = (np.ceil(pixels.max(axis=1) / STRIDE) * STRIDE + _MARGIN - first).astype(int).tolist()
    pixels -= first[:, None].astype(np.float32)
    return Grid(origin, bandwidth / PIXELS_PER_BANDWIDTH, (int(first[0]), int(first[1])), (rows, columns)), pixels
