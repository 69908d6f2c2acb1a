"""The probability that a molecule's label is right."""

import numpy as np
from scipy.special import expit, logit

from boms._method.refine.cells import Assignment
from boms._method.refine.votes import Votes
from boms._types import Floats

# Of `evidence`, for molecules in a cell and for the others. Fitted on simulated tissue by `boms._training.confidence`.
_IN_CELL = (0.012, 0.044, 0.414, -0.131, 0.363, -0.473, -0.857, -0.074, -0.136, 0.087)
_IN_BACKGROUND = (0.796, -0.041, -0.884, 0.306, 1.287, 0.378, -0.252, 0.08, -0.043, 0.3)


def evidence(votes: Votes, found: Assignment) -> list[Floats | float]:
    """The last three let a molecule's place count for more where the cells themselves are clear."""
    share, inside, centre = logit(found.share.clip(0.01, 0.9999)), votes.inside.clip(-8, 8), votes.centre.clip(-8, 8)
    spread = np.log(votes.spread)
    return [
        1.0,
        share,
        inside,
        centre,
        spread,
        found.peak,
        found.distance,
        share * spread,
        inside * spread,
        centre * spread,
    ]


def confidence_of(votes: Votes, found: Assignment) -> Floats:
    terms = evidence(votes, found)
    in_cell, in_background = (
        sum(w * term for w, term in zip(ws, terms, strict=True)) for ws in (_IN_CELL, _IN_BACKGROUND)
    )
    return expit(np.where(found.cell > 0, in_cell, in_background))
