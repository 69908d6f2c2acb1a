"""Checks of users' arguments, so that every function words its refusals alike."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Rule:
    """What an argument must be, as a test and in words."""

    holds: Callable[[Any], bool]
    wanted: str

    @property
    def or_none(self) -> Rule:
        """The same rule for an argument that may be left out."""
        return Rule(lambda value: value is None or self.holds(value), self.wanted)


def is_number(value: object) -> bool:
    """Whether `value` is a real number. Booleans and NaN are not."""
    return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)


def is_integer(value: object) -> bool:
    """Whether `value` is an integer. Booleans are not."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def number(least: float, most: float = math.inf) -> Rule:
    """A number within limits, both included."""
    return Rule(lambda value: is_number(value) and least <= value <= most, f"a number{_limits(least, most)}")


def integer(least: int, most: float = math.inf) -> Rule:
    """An integer within limits, both included."""
    return Rule(lambda value: is_integer(value) and least <= value <= most, f"an integer{_limits(least, most)}")


def one_of(*choices: str | None) -> Rule:
    """One of a few words."""
    return Rule(lambda value: isinstance(value, str | None) and value in choices, " or ".join(map(repr, choices)))


def _limits(least: float, most: float) -> str:
    return f", {least} or more" if most == math.inf else f" from {least} to {most}"


NUMBER = Rule(is_number, "a number")
POSITIVE = Rule(lambda value: is_number(value) and 0 < value < math.inf, "a positive number")
BOOLEAN = Rule(lambda value: isinstance(value, bool | np.bool_), "True or False")
# What SpatialData accepts as the name of an element or of a table's column.
NAME = Rule(
    lambda value: isinstance(value, str) and re.fullmatch(r"(?!__|_$|\.\.?$)[\w.-]+", value) is not None,
    "a name of letters, digits, '_', '-' and '.'",
)


def check(**arguments: tuple[object, Rule]) -> None:
    """Refuse, in one error, all arguments that break their rule: `check(size=(size, POSITIVE))`."""
    errors = [
        f"`{name}` must be {rule.wanted}, got {value!r}."
        for name, (value, rule) in arguments.items()
        if not rule.holds(value)
    ]
    if errors:
        raise ValueError(" ".join(errors))


def check_new_name(name: str, existing: Iterable[object], what: str) -> None:
    """Refuse a name that a store cannot hold, or that is among `existing`. Some file systems ignore letter case."""
    check(key_added=(name, NAME))
    for other in existing:
        if str(other).lower() == name.lower():
            raise ValueError(f"{name!r} would replace the {what} {other!r}. Choose another `key_added`.")
