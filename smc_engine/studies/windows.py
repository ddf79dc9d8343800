"""Stretches of a series as requests of their own, which hold nothing that came later."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from smc_engine.language.model import Model
from smc_engine.language.syntax import DEFAULT_LIMITS, MAX_NESTING, TextLimits
from smc_engine.models.catalog import load_dataset
from smc_engine.results import Array
from smc_engine.statespace import columns, inputs, labels
from smc_engine.statespace.inputs import Data, Index, Series

# A comment, a subscript that begins with t, or t as a number.
_TIME = re.compile(r"#.*|\b(\w+)\s*\[\s*t\b|\bt\b")
_STEPS = re.compile(r"\bsteps? [0-9]{1,12}(?:(?:, | to )[0-9]{1,12})*\b")


def shifted(model: Model, steps: int) -> str:
    """The model's text, for a series that starts `steps` later: its `t` counts on from there."""

    def replacement(found: re.Match[str]) -> str:
        array = model.arrays.get(found[1] or "")
        is_number = not found[0].startswith("#") and not (array and array.timed)
        return f"{found[0][:-1]}(t + {steps})" if is_number else found[0]

    return _TIME.sub(replacement, model.text) if steps else model.text


@dataclass(frozen=True)
class Windows:
    model: Model
    data: Data
    given: Mapping[str, Array]  # by entry; a covariate may have a value for each sub-step
    limits: TextLimits

    @classmethod
    def of(cls, model: Model, series: Series, index: Index, limits: TextLimits) -> "Windows":
        data = inputs.resolve_series(model, series, index)
        values = load_dataset(series).series if isinstance(series, str) else series
        named = labels.named_columns(values, "series")
        named = named or {data.roles.observed[0].partition("[")[0]: values}
        # The text has passed its limits as it was sent, and may have grown a little since.
        longest = max(limits.characters, DEFAULT_LIMITS.characters, len(shifted(model, data.steps)))
        roomy = TextLimits(longest, MAX_NESTING)
        return cls(model, data, columns.entry_columns(model, named, "series"), roomy)

    def rows(self, start: int, stop: int) -> dict[str, Any]:
        """Arguments for the rows in range(start, stop)."""
        steps = self.data.steps
        series = {
            name: column[start * len(column) // steps : stop * len(column) // steps]
            for name, column in self.given.items()
        }
        return {"series": series, "limits": self.limits}

    def retold(self, message: str, start: int) -> str:
        """A message about the rows from `start` on, with the whole series' steps and labels."""

        def replacement(found: re.Match[str]) -> str:
            text = re.sub("[0-9]+", lambda number: str(start + int(number[0])), found[0])
            alone = text.removeprefix("step ")
            known = alone.isdigit() and 0 < int(alone) <= self.data.steps
            return self.data.describe(int(alone) - 1) if known else text

        return _STEPS.sub(replacement, message)

    def request(self, start: int, stop: int) -> dict[str, Any]:
        return {"model": shifted(self.model, start), **self.rows(start, stop)}
