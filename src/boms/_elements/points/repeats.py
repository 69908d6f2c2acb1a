"""What the fields of one or more samples have imaged twice, found with two fields in memory at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import shapely

from boms._codes import Register, encode
from boms._elements.points.molecules import Molecules
from boms._engine.checks import Check, Verdict, outcome
from boms._engine.shelf import Shelved, ShelvedColumn
from boms._method.geometry.overlap import Field, meetings, outline_of
from boms._types import Bools, Floats, Ints

_MOST_UNLIKE = 1 / 3  # of a field. A narrower overlap that does not agree is taken for a poorly placed field


class _Rows(NamedTuple):
    xy: Floats
    gene: Ints
    sample: Ints
    valid: Bools
    weight: Ints  # the molecules that each stands for, if it counts


class _Waiting(NamedTuple):
    """One sample's molecules in one points element."""

    key: str
    outline: shapely.Geometry
    molecules: Shelved  # x, y and gene
    rows: Shelved  # in the element, and their weights


@dataclass(frozen=True)
class Repeats:
    counted: dict[str, ShelvedColumn]  # of each element, the wanted rows that no other field counts in their place
    n_twice: int  # of the wanted molecules
    n_wanted: int
    unlike: list[tuple[str, str, float]]  # overlapping fields that do not agree, and the larger share of either there

    @classmethod
    def among(
        cls,
        batches: Iterable[Molecules],
        sample_key: str | None,
        allowed: Callable[[Molecules], Bools],
        wanted: Mapping[str, ShelvedColumn],
    ) -> Repeats:
        """All `allowed` rows tell how fields overlap, also where only some of an element's are `wanted`."""
        genes, counted, n_wanted = Register(), {}, 0
        tissues: dict[tuple[int, int], list[_Waiting]] = defaultdict(list)
        for (key, frame), rows in _by_element(batches, sample_key, allowed, genes):
            counted[key] = Shelved(is_wanted := np.asarray(wanted.get(key, np.ones(len(rows.gene), bool))))
            weight = rows.weight * is_wanted
            n_wanted += int(weight.sum())
            for sample in np.unique(rows.sample).tolist():
                xy = rows.xy[own := np.flatnonzero(rows.valid & (rows.sample == sample))]
                shelved = Shelved(*xy.T.copy(), rows.gene[own]), Shelved(own.astype(np.uint32), weight[own])
                tissues[frame, sample].append(_Waiting(key, outline_of(xy.astype(np.float64)), *shelved))

        lost, unlike = _given_up(tissues.values(), np.argsort(np.argsort(genes.values)))
        n_twice = 0
        for key, pieces in lost.items():
            twice, weight = map(np.concatenate, zip(*(piece.load() for piece in pieces), strict=True))
            n_twice += int(weight[np.unique(twice, return_index=True)[1]].sum())
            (left := counted[key].load()[0].copy())[twice] = False
            counted[key] = Shelved(left)
        return cls({key: ShelvedColumn([own], bool) for key, own in counted.items()}, n_twice, n_wanted, unlike)

    @property
    def unrelated(self) -> tuple[str, str] | None:
        """The first two elements that lie on top of each other and show different tissue."""
        return next(((first, second) for first, second, share in self.unlike if share > _MOST_UNLIKE), None)

    def refuse_unrelated(self) -> None:
        if names := self.unrelated:
            raise ValueError(
                f"The points {names[0]!r} and {names[1]!r} lie on top of each other, but do not show the same tissue. "
                'If each element is a sample, pass sample_key="points_key", or name a column of samples. If they '
                "are fields of view, check their transformations and `coordinate_system`."
            )

    @property
    def checks(self) -> dict[str, Check]:
        """None if no fields overlap."""
        if not (self.n_twice or self.unlike):
            return {}
        message = f"Fields overlap: {self.n_twice:,} molecules were imaged twice, and count once."
        if self.unlike:
            message += (
                f" {self.unlike[0][0]!r} and {self.unlike[0][1]!r} do not show the same tissue where they overlap. "
                "Check their transformations; if they are different samples, give `sample_key`."
            )
        verdict: Verdict = "warn" if self.unlike else "pass"
        return {"overlap": outcome(self.n_twice / max(self.n_wanted, 1), verdict, message, n_molecules=self.n_twice)}


def _by_element(
    batches: Iterable[Molecules], sample_key: str | None, allowed: Callable[[Molecules], Bools], genes: Register
) -> Iterator[tuple[tuple[str, int], _Rows]]:
    """Each element's name and frame, and its rows. Genes and samples have the same numbers in all."""
    samples = Register()

    def pieces() -> Iterator[tuple[tuple[str, int], list[Ints | Floats | Bools]]]:
        for batch in batches:
            sample = np.zeros(len(batch.gene), np.int32)
            if sample_key is not None:
                sample = samples.recoded(*encode(batch.columns[sample_key]))
            gene, is_allowed = genes.recoded(batch.gene, batch.genes), allowed(batch)
            weight = (batch.counted & is_allowed) * (np.uint8(1) if batch.count is None else batch.count)
            rows = _Rows(batch.xy, gene, sample, batch.valid & is_allowed, weight)
            for key, frame, own in zip(batch.points_keys, batch.frames, batch.slices, strict=True):
                yield (key, frame), [each[own] for each in rows]

    for element, own in groupby(pieces(), lambda piece: piece[0]):
        yield element, _Rows(*map(np.concatenate, zip(*(rows for _, rows in own), strict=True)))


def _given_up(
    tissues: Iterable[list[_Waiting]], by_name: Ints
) -> tuple[dict[str, list[Shelved]], list[tuple[str, str, float]]]:
    """By element, the rows that another field counts and their weights; and the fields that do not agree."""
    lost, unlike = defaultdict[str, list[Shelved]](list), []
    for fields in tissues:
        for met in meetings([each.outline for each in fields], partial(_field, fields, by_name)):
            first, second = pair = [fields[index] for index in met.fields]
            if met.unlike_share:
                unlike.append((first.key, second.key, met.unlike_share))
            for field, given_up in zip(pair, met.given_up, strict=False):
                lost[field.key].append(Shelved(*(each[given_up] for each in field.rows.load())))
    return lost, unlike


def _field(fields: list[_Waiting], by_name: Ints, index: int) -> Field:
    x, y, gene = fields[index].molecules.load()
    return Field(np.stack([x, y], axis=1, dtype=np.float64), by_name.take(gene), fields[index].outline)
