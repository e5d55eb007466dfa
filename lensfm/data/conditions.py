"""Conditions such as `Quantity>0` or `genres=Comedy|Drama`, and the rows that meet them."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lensfm.core.arrays import Array
from lensfm.core.errors import LensfmError, suggest
from lensfm.data.ids import as_id, as_text

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


@dataclass(frozen=True)
class Condition:
    """It holds if it does for any one of the values, or with `!=` if none of them is equal."""

    name: str
    sign: str
    values: list[Any]

    @staticmethod
    def parse(text: str) -> "Condition":
        parts = re.fullmatch(r"(.+?)(<=|>=|!=|=|<|>)=?(.+)", text)
        if not parts:
            raise LensfmError(f"{text!r} should be like genres=Comedy, genres!=Horror or year>1990")
        return Condition(parts[1].strip(), parts[2], parts[3].split("|"))

    @property
    def compares_sizes(self) -> bool:
        return self.sign in _COMPARISONS

    def on_numbers(self, numbers: Array, as_number: Callable[[Any], float] = float) -> Array:
        """Tell which numbers meet the condition. NaN is equal to nothing, and in no range."""
        compare, met = _COMPARISONS.get(self.sign, operator.eq), np.zeros(len(numbers), bool)
        for value in self.values:
            try:
                met |= compare(numbers, as_number(value))
            except (ValueError, TypeError):
                raise LensfmError(f"{self.name!r} holds numbers, and {value!r} is none") from None
        return ~met if self.sign == "!=" else met

    def named_labels(self, labels: Sequence[str], holder: str) -> Array:
        """Tell which labels the values name, in any case. Asking for an unknown one is an error."""
        if self.compares_sizes:
            raise LensfmError(f"{self.name!r} holds categories, so it takes only = and !=")
        folded, named = (
            np.array([label.casefold() for label in labels]),
            np.zeros(len(labels), bool),
        )
        for value in self.values:
            text = as_id(value) or as_text(value)
            if not (is_equal := folded == text.casefold()).any():
                hint = "put | between values" if "," in text else suggest(text, labels[:1000])
                raise LensfmError(f"no {holder} has the {self.name} {text!r}; {hint}")
            named |= is_equal
        return named
