"""What else can be wrong with a filter's answer: its summaries, or the series' unit."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from smc_engine.compiler.lowering import build_step
from smc_engine.compiler.step import Step
from smc_engine.errors import SmcError
from smc_engine.results import Array, Problem, Summary
from smc_engine.runtime.control import UNLIMITED
from smc_engine.statespace.degeneracy import too_few
from smc_engine.statespace.design import MIN_PARTICLES, Design
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import Bootstrap, Shape
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.state import Trace

_MIN_TAIL_PARTICLES = 5
_SUSPECT_SCALE_RATIO = 15
_MISTYPED_SHARE = 0.04  # of prices that may be 0 or less; one in 25 steps


def summary_problems(groups: Mapping[str, Mapping[str, Summary]], ess: float) -> Iterator[Problem]:
    """`groups` are the parts of a result by name, and `ess` the smallest behind them."""
    levels: set[float] = set()
    for group, summaries in groups.items():
        for name, summary in summaries.items():
            levels.update(summary.quantiles)
            if not math.isfinite(np.add.reduce(summary.sd)):
                entry = int(np.isfinite(summary.sd).argmin())
                yield Problem(
                    "undefined_summary",
                    f"{group}.{name} is not finite for some particles, first at entry {entry + 1}, so its "
                    "summary is null there. Look for an overflow, or a log or root of a negative number.",
                )
    tail = min((min(level, 1 - level) for level in levels), default=1)
    if tail * ess < _MIN_TAIL_PARTICLES <= ess:
        yield Problem(
            "rough_quantile",
            f"At some steps fewer than {_MIN_TAIL_PARTICLES} effective particles lie beyond the most "
            "extreme quantile, so it is rough there. Raise N.",
            spoils=False,
        )


def drawing_problems(groups: Mapping[str, Mapping[str, Summary]], draws: int) -> list[Problem]:
    """For an exact run, in which what has no closed form rests on `draws` draws, if on any."""
    few = [too_few(draws)] if 0 < draws < MIN_PARTICLES else []
    return [*few, *summary_problems(groups, draws or np.inf)]


@functools.lru_cache(maxsize=32)
def _centred(step: Step) -> list[str]:
    names = []
    for site in step.observed:
        assert site.law
        arguments = dict(zip(site.law.parameters, site.arguments, strict=True))
        centre = arguments.get("mean", arguments.get("loc"))
        names += [site.name] * bool(
            centre and centre.is_literal(0) and site.law.support[0] == "-inf"
        )
    return names


def centred_columns(data: Data) -> Iterator[tuple[str, Array]]:
    """The observed values of each variable that the model centres on zero, as it does returns."""
    for name in _centred(build_step(data.model, data.observed)):
        column = data.columns[name]
        yield name, column[~np.isnan(column)]


def price_problems(data: Data) -> Iterator[Problem]:
    for name, values in centred_columns(data):
        positive = values[values > 0]
        if len(positive) >= max(3, (1 - _MISTYPED_SHARE) * len(values)):
            steady = np.median(np.abs(np.diff(np.log(positive)))) < 0.05
            if len(values) >= 20 or (steady and np.ptp(values) > 0):
                yield Problem(
                    "looks_like_prices",
                    f"{'Every' if len(positive) == len(values) else 'Nearly every'} {name} is positive, but "
                    "the model centres it on zero. If these are prices, use their percent log-returns, "
                    "100 × log(price / previous price).",
                )


def _expected_size(design: Design, theta: Mapping[str, float], name: str) -> float:
    """The median of |name| that the model expects at the first step."""
    first = {other: column[:1] for other, column in design.data.columns.items()}
    data = replace(design.data, steps=1, columns=first)
    shape = Shape((name,), (0.75,), scored=False)
    method = Bootstrap(design.method.step)
    probe = FilterRun(Design(data, method, shape, 500), theta, key=0)
    probe.start()
    try:
        probe.finish(UNLIMITED)
    except SmcError:
        return np.nan
    return float(probe.summaries()[name].quantiles[0.75][0])


def _scale_problems(design: Design, theta: Mapping[str, float], trace: Trace) -> Iterator[Problem]:
    """Returns in another unit than the parameters assume."""
    data = design.data
    for name, values in centred_columns(data):
        first = np.abs(values[values != 0][:20])
        if len(first) < 3 or data.steps_before:
            continue
        size = float(np.sort(first)[len(first) // 2])
        # Where the scale is right, log density + log |y| averages -2; only otherwise is it worth a probe.
        if np.log(size) + trace.opening.sum() / max(1, len(trace.opening)) > -3.5:
            continue
        expected = _expected_size(design, theta, name)
        if expected > 0 and abs(np.log(size / expected)) > np.log(_SUSPECT_SCALE_RATIO):
            yield Problem(
                "scale_mismatch",
                f"The first values of {name} are about {size:.2g} in size, but the model expects about "
                f"{expected:.2g}. The likely cause is the unit: decimal returns against percent or basis "
                "points. Rescale the series or the scale parameter, such as beta, or fit the model.",
            )


def unit_problems(design: Design, theta: Mapping[str, float], trace: Trace) -> list[Problem]:
    """Signs that the series is not what the model takes it for."""
    return [*price_problems(design.data)] or [*_scale_problems(design, theta, trace)]
