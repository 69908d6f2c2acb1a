"""How vendors and users spell columns, control probes and "no cell"."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

GENE_COLUMNS = ("feature_name", "gene", "target", "geneID", "gene_name", "feature", "name")
#: The names of x, y and z, the most specific first: MERSCOPE also has a plain x and y, which are pixels in one field.
XENIUM_POSITION = ("x_location", "y_location", "z_location")
MERSCOPE_POSITION = ("global_x", "global_y", "global_z")
COSMX_POSITION = ("x_global_px", "y_global_px", "z")
POSITION_COLUMNS = (XENIUM_POSITION, MERSCOPE_POSITION, COSMX_POSITION, ("x", "y", "z"))
COSMX_LOCAL_POSITION = ("x_local_px", "y_local_px")
#: The column of the vendor's own cells, by the name of x.
CELL_ID_COLUMNS = {XENIUM_POSITION[0]: "cell_id", MERSCOPE_POSITION[0]: "cell_id", COSMX_POSITION[0]: "cell_ID"}
STEREOSEQ_COUNTS = ("MIDCount", "MIDCounts", "UMICount")
STEREOSEQ_EXONS = "ExonCount"
#: Other code finds these columns by name, so the reader gives them this spelling whatever the file's.
RESPELLED_COLUMNS = (
    *("qv", "is_gene", "overlaps_nucleus", "transcript_id", "fov", "CellComp"),
    *(*COSMX_LOCAL_POSITION, *STEREOSEQ_COUNTS, STEREOSEQ_EXONS),
)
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


def plain(name: str) -> str:
    """A column name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def is_control(names: Iterable[str]) -> NDArray[np.bool_]:
    """Which names are a vendor's control probes or blank codewords."""
    return np.array([_CONTROL.match(name) is not None for name in names], dtype=bool)
