"""How vendors and users spell columns, control probes and "no cell"."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

GENE_COLUMNS = ("feature_name", "gene", "target", "geneID", "gene_name", "feature", "name")
#: Columns that say how many molecules a row stands for, in lower case and the likeliest first.
COUNT_COLUMNS = ("midcount", "midcounts", "umicount", "umicounts", "umi_count", "umi", "umis", "count", "counts")

#: Cell ids that mean "in no cell", in lower case.
UNASSIGNED_MARKS = frozenset(
    {"", "0", "-1", "0.0", "-1.0", "unassigned", "background", "nan", "na", "<na>", "none", "null", "false"}
)

_CONTROL = re.compile(
    r"NegControl|(antisense|Intergenic|UnassignedCodeword|DeprecatedCodeword)_|BLANK[-_]|NegPrb|FalseCode"
    r"|(Negative|SystemControl)\d",
    re.IGNORECASE,
)


def is_control(names: Iterable[str]) -> NDArray[np.bool_]:
    """Which names are a vendor's control probes or blank codewords."""
    return np.array([_CONTROL.match(name) is not None for name in names], dtype=bool)
