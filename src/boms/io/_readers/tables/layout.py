"""Recognising the columns of a transcript table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from boms import _vendors
from boms._vendors import GENE_COLUMNS, POSITION_COLUMNS, plain


@dataclass(frozen=True)
class TableOptions:
    """What the user has said about a table."""

    x: str | None = None
    y: str | None = None
    z: str | None = None
    feature_key: str | None = None
    count_key: str | None = "auto"
    decimal: str | None = None
    scratch: Path | None = None


@dataclass(frozen=True)
class Layout:
    """The name that each column of a table is given, and the roles among them."""

    names: list[str]
    gene: str
    count: str | None  # a row stands for this many molecules

    @property
    def numeric(self) -> list[str]:
        """The columns that must hold numbers."""
        return [name for name in self.names if name in ("x", "y", "z", "qv", self.count)]


class UnknownColumnsError(ValueError):
    """The header lacks a position or a gene."""


def _find(header: Sequence[str], wanted: str) -> int | None:
    found = [i for i, name in enumerate(header) if plain(name) == plain(wanted)]
    if len(found) > 1:
        raise ValueError(f"The columns {[header[i] for i in found]} could each be {wanted!r}. Rename or name one.")
    return found[0] if found else None


def _first(header: Sequence[str], candidates: Sequence[str]) -> int | None:
    return next((i for name in candidates if (i := _find(header, name)) is not None), None)


def _named(header: Sequence[str], name: str, argument: str) -> int:
    found = header.index(name) if header.count(name) == 1 else _find(header, name)
    if found is None:
        raise UnknownColumnsError(f"`{argument}`: there is no column {name!r}. The columns are {list(header)}.")
    return found


def _roles(header: Sequence[str], options: TableOptions) -> dict[str, int]:
    present = {plain(name) for name in header}
    known = [names for names in POSITION_COLUMNS if present & set(map(plain, names[:2]))]
    described = [
        (x, y, _vendors.axis_twin(x, "z", header) or "z")
        for x, y in _vendors.position_pairs(header)
        if _vendors.is_named_like_x(x)
    ]
    x, y, z = [*known, *described, POSITION_COLUMNS[-1]][0]
    # A vendor's z is in the units of its own x and y, not of any that the user chose instead.
    usual = {"x": [x], "y": [y], "z": ["z"] if options.x else [z, "z"], "feature_key": GENE_COLUMNS}
    roles = {}
    for role, candidates in usual.items():
        name = getattr(options, role)
        found = _first(header, candidates) if name is None else _named(header, name, role)
        if found is None and role != "z":
            if len(header) < 3:
                raise UnknownColumnsError(
                    f"A gene, x and y take three columns, split by commas, semicolons or tabs. It has {header!r:.200}."
                )
            what = "gene" if role == "feature_key" else candidates[0]
            raise UnknownColumnsError(f"There is no {what} column among {list(header)}. Name it with `{role}`.")
        if found is not None:
            roles[role] = found
    if options.z is None and list(roles.values()).count(roles.get("z", -1)) > 1:
        del roles["z"]
    if len(set(roles.values())) < len(roles):
        raise ValueError("`x`, `y`, `z` and `feature_key` must be different columns.")
    return roles


def _count(header: Sequence[str], count_key: str | None, others: Sequence[int]) -> int | None:
    if count_key == "auto":
        return _first(["" if i in others else name for i, name in enumerate(header)], _vendors.COUNT_COLUMNS)
    found = None if count_key is None else _named(header, count_key, "count_key")
    if found in others:
        raise ValueError("`count_key` must not be the column of a position or of the gene.")
    return found


def recognise(header: Sequence[str], options: TableOptions) -> Layout:
    """Positions become x, y and z. Other columns keep their names, or gain `_raw` where a name is taken."""
    header = [name.strip() or f"column_{i + 1}" for i, name in enumerate(header)]
    roles = _roles(header, options)
    gene = roles.pop("feature_key")
    cell_id = {plain(x): name for x, name in _vendors.CELL_ID_COLUMNS.items()}.get(plain(header[roles["x"]]))
    spellings = {plain(name): name for name in (*_vendors.RESPELLED_COLUMNS, cell_id) if name}
    spellings |= {plain(name): name for name in GENE_COLUMNS if plain(name) == plain(header[gene])}

    count = _count(header, options.count_key, [gene, *roles.values()])

    names = {index: axis for axis, index in roles.items()}
    taken = {"x", "y", "z", "X", "Y", "Z"}
    for index in dict.fromkeys([gene, *range(len(header))]):
        if index not in names:
            name = header[index]
            if name != options.feature_key and (usual := spellings.get(plain(name), name)) not in header:
                name = usual
            while name in taken:
                name += "_raw"
            names[index] = name
            taken.add(name)
    return Layout([names[i] for i in range(len(header))], names[gene], None if count is None else names[count])
