"""The constants of refinement. They have no units, and one set serves every tissue."""

from dataclasses import dataclass


@dataclass
class Tuning:
    # Mean shift, which supplies the first cells. Fragments are easier to join than merged cells are to cut.
    bandwidth: float = 0.85  # in cell radii
    range_bandwidth: float = 0.35
    n_rounds: int = 3  # of joining and cutting
    n_sweeps: int = 3  # of EM, before and after each

    # A cell's density falls off as 1 / (1 + slope * u + u^4), with u the squared Mahalanobis distance over `edge`.
    size: float = 1.27  # the prior's radius, in cell radii
    edge: float = 2.5
    slope: float = 1.1
    reach: float = 9  # squared Mahalanobis distance beyond which a cell has no say
    shape_share: float = 0.5  # the round prior counts as this share of a cell's molecules,
    shape_count: float = 7  # and this many more
    widest: float = 3  # variance, in the prior's
    density_power: float = 1.2  # above 1, so that thin cells made of background fade away

    # A cell on a nucleus.
    nucleus_pull: float = 0.65  # of the cell's centre towards the nucleus's
    nucleus_shape: float = 3  # the prior is this much of the nucleus's covariance,
    nucleus_margin: float = 0.35  # and this much of the round one
    anchored_share: float = 2  # in place of `shape_share`
    anchored_power: float = 0.55  # in place of `density_power`
    nucleus_odds: float = 35  # for a molecule within the nucleus
    anchored_doubt: float = 0.7  # on the odds against a label, when confidence is given
    nucleus_reach: float = 0.72  # molecules this near its centre, in cell radii, start in its cell

    # A cell without a nucleus, where the prior would have shown one.
    unseen_trust: float = 0.57
    unseen_cost: float = 11

    # Expression.
    type_count: float = 110  # molecules that a cell's type counts for, with a panel of 400 genes
    type_temper: float = 0.25
    type_smoothing: float = 300  # molecules of average expression added to each type
    ambient: float = 0.38  # share of a cell's molecules that follow the whole tissue's frequencies

    # Background.
    least_background: float = 0.003  # of the typical density
    background_gain: float = 0.9  # on the local density of molecules that were background in the last round

    # Joining and cutting, in nats.
    cell_cost: float = 9.6
    cut_cost: float = 0.5
    space_weight: float = 1.65
    gene_weight: float = 1.2
    too_large: float = 27
    too_small: float = 1
    elongation: float = 3
    cut_from: float = 1  # variance, in the prior's
    join_within: float = 2.0  # between centres, in cell radii
    # Evidence is discounted by (100 / n_nearby) to this power, so that deeply sampled cells stay whole.
    evidence_power: float = 0.7


TUNING = Tuning()
