"""Log-returns from prices, across the days on which there was no price."""

from typing import NamedTuple

import numpy as np

from service.problems import Problem
from service.series.schema import Transform
from service.series.table import Column, Floats, Integers, Report, quoted

_SCALES: dict[Transform, float] = {"log_returns": 1.0, "percent_log_returns": 100.0}


class Source(NamedTuple):
    column: Column
    values: Floats
    transform: Transform


def apply_transforms(
    sources: list[Source], positions: Integers, context: list[Column], report: Report
) -> tuple[list[Floats], Integers]:
    """Each source's series over the rows at `positions`, and which of those rows remain.

    A row with no price in any transformed column is left out, and so is the first row with one,
    which has no return. `context` holds the columns that describe a skipped row.
    """
    prices = [source for source in sources if source.transform != "none"]
    if not prices:
        series = [np.append(source.values, np.nan)[positions] for source in sources]
        return series, np.arange(len(positions))

    priced = np.zeros(len(positions), bool)
    for column, values, _ in prices:
        if len(negative := positions[values[positions] < 0]):
            raise column.refuse(
                int(negative.min()),
                "negative_price",
                "is negative, so it is no price. If the column holds returns, use transform=none.",
                override="transform",
            )
        if np.count_nonzero(values[positions] > 0) < 2:
            detail = (
                f"Column {quoted(column.name)} has fewer than the two prices that a return needs."
            )
            raise Problem(422, "no_data", detail, column=column.name)
        priced |= values[positions] > 0
    report.skip_positions(positions[~priced], "no_price", context)

    kept = np.flatnonzero(priced)[1:]
    series = [
        values[positions] if how == "none" else _SCALES[how] * _log_returns(values[positions])
        for _, values, how in sources
    ]
    return [values[kept] for values in series], kept


def _log_returns(prices: Floats) -> Floats:
    """The return since the latest earlier price; NaN on a row that has no price."""
    returns = np.full(len(prices), np.nan)
    priced = np.flatnonzero(prices > 0)
    returns[priced[1:]] = np.diff(np.log(prices[priced]))
    return returns
