"""The probability that a molecule's label is right."""

import numpy as np
from scipy.special import expit, logit

from boms._method.refine.cells import Assignment
from boms._method.refine.votes import Votes
from boms._types import Floats

# Of `evidence`, for molecules in a cell and for the others. Fitted on simulated tissue by `boms._training.confidence`.
_IN_CELL = (-0.282, 0.121, 0.408, -0.816, -0.046, -0.541)
_IN_BACKGROUND = (-1.061, -0.028, -0.635, -0.34, 0.459, 0.247)


def evidence(votes: Votes, found: Assignment) -> list[Floats | float]:
    share, inside = logit(found.share.clip(0.01, 0.995)), votes.inside.clip(-8, 8)
    return [1.0, share, inside, np.log(votes.spread), found.peak, found.distance]


def confidence_of(votes: Votes, found: Assignment) -> Floats:
    terms = evidence(votes, found)
    in_cell, in_background = (
        sum(w * term for w, term in zip(ws, terms, strict=True)) for ws in (_IN_CELL, _IN_BACKGROUND)
    )
    return expit(np.where(found.cell > 0, in_cell, in_background))
