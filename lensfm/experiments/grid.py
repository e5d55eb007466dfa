"""A search space of finitely many points, of which none is tried twice."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

Params = dict[str, Any]


@dataclass(frozen=True)
class Grid:
    choices: dict[str, Sequence[Any]]
    own: Params  # the entry's own values, which the first trial has

    @classmethod
    def of(cls, space: Mapping[str, BaseDistribution], settings: Params) -> Self | None:
        """Return the space as a grid, or None if it has a range of real numbers."""
        choices: dict[str, Sequence[Any]] = {}
        for key, each in space.items():
            if isinstance(each, CategoricalDistribution):
                choices[key] = list(dict.fromkeys(each.choices))
            elif isinstance(each, IntDistribution):
                choices[key] = range(each.low, each.high + 1)
            else:
                return None
        return cls(choices, {key: settings.get(key) for key in space})

    @property
    def n_trials(self) -> int:
        """The number of points, and one more if the entry itself is none of them."""
        is_inside = all(self.own[key] in values for key, values in self.choices.items())
        return math.prod(map(len, self.choices.values())) + (not is_inside)

    def without_repeats(self, proposed: list[Params], tried: list[Params]) -> list[Params]:
        """Replace each proposal that was made before by the grid's first point that was not."""
        seen, batch = [self.own | params for params in tried], []
        points = (dict(zip(self.choices, p, strict=True)) for p in product(*self.choices.values()))
        for params in proposed:
            is_new = self.own | params not in seen
            batch.append(params if is_new else next(each for each in points if each not in seen))
            seen.append(self.own | batch[-1])
        return batch
