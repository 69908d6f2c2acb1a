"""How likely each source is for a molecule at some place, before its gene is looked at."""

from dataclasses import dataclass

import numpy as np

from boms._kernels import vector
from boms._types import Floats, Ints

_DAMPING = 3.0  # added to the information, so that what the data cannot tell stays as it is
_LONGEST_STEP = 0.7
_LARGEST_LOG_ODDS = 10.0


@dataclass(frozen=True)
class Places:
    """Where the molecules of some groups lie against their sources, of which the first is the group itself."""

    starts: Ints  # of each group
    sources: Ints  # (groups, sources)
    height: Floats  # (groups, sources)
    distances: list[Floats]  # (molecules, sources): in the plane, and maybe in depth

    def of_groups(self, start: int, stop: int) -> Places:
        return Places(self.starts[start : stop + 1], self.sources[start:stop], self.height[start:stop], self.distances)

    def of_molecules(self, rows: Ints) -> Places:
        """Each as a group of its own."""
        group, starts = np.searchsorted(self.starts, rows, "right") - 1, np.arange(len(rows) + 1, dtype=np.int32)
        return Places(starts, self.sources[group], self.height[group], [each[rows] for each in self.distances])


@dataclass(frozen=True)
class Spill:
    """A multinomial logit, whose features are the height and the distances of `Places`.

    Odds are against the molecule's own group. Each array has a slope for each feature, the last two a constant first.
    """

    of_neighbour: Floats  # on a neighbour's odds, by its own features
    to_neighbours: Floats  # on all neighbours' odds, by the features of the molecule's group
    to_surroundings: Floats  # on the odds of the surroundings at large, by the same

    @classmethod
    def start(cls, n_features: int) -> Spill:
        """For height, distance and maybe depth: about the ratio of the sources' densities, with depth ignored."""
        slopes = np.array([1.0, -3.0, 0.0])[:n_features]
        return cls(
            slopes, np.array([-1.0, -1.0, 2.0, 0.0])[: n_features + 1], np.array([-2.5, 0, 1, 0])[: n_features + 1]
        )

    def write_odds(self, places: Places, out: Floats) -> None:
        """Of each source, with the surroundings in the first column, into the rows of these places' molecules."""
        slopes = np.zeros((3, 4), np.float32)  # without a depth, the last column stays 0
        slopes[:, : len(self.to_neighbours)] = np.r_[0, self.of_neighbour], self.to_neighbours, self.to_surroundings
        features = places.height, places.distances[0], places.distances[-1]
        vector.sources.log_odds(places.starts, places.sources, *features, slopes, _LARGEST_LOG_ODDS, out)
        own = out[places.starts[0] : places.starts[-1]]
        np.exp(own, out=own)

    def improved(self, places: Places, own_rate: Floats, rates: Floats) -> Spill:
        """One step of Fisher scoring on the likelihood of the genes, whose frequency in each source is `rates`.

        `places` are of single molecules.
        """
        odds, features = np.empty_like(rates), [places.height, *places.distances]
        self.write_odds(places, odds)
        odds = odds.astype(np.float64)
        posterior = odds * rates
        gain = posterior / (own_rate + posterior.sum(axis=1))[:, None] - odds / (1 + odds.sum(axis=1))[:, None]
        own = np.column_stack([np.ones(len(gain)), *(feature[:, 0] for feature in features)])
        by_neighbour = [np.einsum("ij,ij->i", gain[:, 1:], feature[:, 1:]) for feature in features]
        scores = np.column_stack([*by_neighbour, own * gain[:, 1:].sum(axis=1)[:, None], own * gain[:, :1]])
        step = np.linalg.solve(scores.T @ scores + _DAMPING * np.eye(scores.shape[1]), scores.sum(axis=0))
        step /= max(1, np.abs(step).max() / _LONGEST_STEP)
        steps = np.split(step, [len(features), 2 * len(features) + 1])
        return Spill(*(values + change for values, change in zip(vars(self).values(), steps, strict=True)))
