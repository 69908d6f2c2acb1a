"""How vendors and users spell columns, units, control probes and "no cell"."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

GENE_COLUMNS = ("feature_name", "gene", "target", "geneID", "gene_name", "feature", "name")
#: The names of x, y and z, the most specific first: MERSCOPE also has a plain x and y, which are pixels in one field.
XENIUM_POSITION = ("x_location", "y_location", "z_location")
MERSCOPE_POSITION = ("global_x", "global_y", "global_z")
COSMX_POSITION = ("x_global_px", "y_global_px", "z")
POSITION_COLUMNS = (XENIUM_POSITION, MERSCOPE_POSITION, COSMX_POSITION, ("x", "y", "z"))
COSMX_LOCAL_POSITION = ("x_local_px", "y_local_px")
#: Beside `global_x`, any of these columns, or this file name, shows that a table is MERSCOPE's.
MERSCOPE_COLUMNS = ("global_z", "barcode_id", "transcript_id", "fov")
MERSCOPE_TABLE = "detected_transcripts"
#: Columns that name a molecule's field of view, as `plain` gives them.
FIELD_COLUMNS = ("fov", "fovid", "fovname", "fovindex", "field", "fieldid", "fieldofview", "tile", "tileid")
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

#: Micrometres in a unit of position, for the platforms that use other units.
COSMX_MICRONS = 0.12028
EARLY_COSMX_MICRONS = 0.18
STEREOSEQ_MICRONS = 0.5
MOLECULAR_CARTOGRAPHY_MICRONS = 0.138
#: The size of a pixel of Xenium's images, and the stains of its segmentation kit in the order of their files.
XENIUM_PIXEL_MICRONS = 0.2125
XENIUM_CHANNELS = ("DAPI", "ATP1A1/CD45/E-Cadherin", "18S", "alphaSMA/Vimentin")
#: Width and height of a field of view in pixels.
COSMX_FIELD = (4256, 4256)
EARLY_COSMX_FIELD = (5472, 3648)
EARLY_COSMX_CONTROL = "NegPrb"
#: Micrometres in each unit of length, in lower case. Case folding turns the micro sign into a Greek mu.
MICRONS = {
    **dict.fromkeys(["um", "\u03bcm", "micron", "microns"], 1.0),
    **dict.fromkeys(["micrometer", "micrometers", "micrometre", "micrometres"], 1.0),
    **{"nm": 1e-3, "mm": 1e3, "cm": 1e4, "inch": 25_400.0},
}
_POSITION_WORDS = "global|stitched|abs|absolute|slide|local|spot|pos|position|coord|coordinate|location|px|pixels?|in|c"

#: Cell ids that mean "in no cell", in lower case.
UNASSIGNED_MARKS = frozenset(
    {"", "0", "-1", "0.0", "-1.0", "unassigned", "background", "nan", "na", "<na>", "none", "null", "false"}
)

_CONTROL = re.compile(
    r"NegControl|(antisense|Intergenic|UnassignedCodeword|DeprecatedCodeword)_|BLANK[-_]|NegPrb|FalseCode"
    r"|(Negative|SystemControl|Blank)\d"
    # What decoders and clean-up tools write for a spot that is of no gene.
    r"|(N{3,}|background|blank|duplicated?|infeasible|un(assigned|called|decoded|known|matched)"
    r"|no[-_ ]?(call|gene|match)|not[-_ ]?decoded)$",
    re.IGNORECASE,
)


def plain(name: str) -> str:
    """A column name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def axis_twin(x: str, axis: str, names: Iterable[str]) -> str | None:
    """The one of `names` that is `x` with another letter for its axis: "global_y" for "global_x" and "y"."""
    name = plain(x)
    twins = {name[:i] + axis + name[i + 1 :] for i, letter in enumerate(name) if letter == "x"}
    return next((other for other in names if plain(other) in twins), None)


def position_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """The columns that differ only by an x and a y. Those with a unit come first, and "local" ones last."""
    pairs = [(x, y) for x in names if (y := axis_twin(x, "y", names))]
    return sorted(pairs, key=lambda pair: ("local" in plain(pair[0]), microns_in_name(pair[0]) is None))


def is_named_like_x(name: str) -> bool:
    """Whether a name is an x among words of position and units, as in "x_um" or "Global X pos"."""
    words = f"({_POSITION_WORDS}|{'|'.join(MICRONS)})*"
    return re.fullmatch(f"{words}x{words}", plain(name)) is not None


def is_position_of_another_thing(name: str) -> bool:
    """Whether a column such as "cell_x" places something other than the molecule."""
    return re.search("cell|nucle|centr|center", plain(name)) is not None


def microns_in_name(x: str) -> float | None:
    """Micrometres in the unit that a name such as "x_um" or "X (nm)" states."""
    units = "|".join(MICRONS)
    found = re.search(rf"(?:^|[\W_x])({units})(?:$|[\W_x])", re.sub("(?<=[a-z])(?=[A-Z][a-z])", "_", x).casefold())
    return MICRONS[found[1]] if found else None


def is_control(names: Iterable[str]) -> NDArray[np.bool_]:
    """Which names are control probes, blank codewords or marks for "no gene" of a decoder."""
    return np.array([_CONTROL.match(name) is not None for name in names], dtype=bool)
