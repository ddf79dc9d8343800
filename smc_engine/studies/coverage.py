"""Whether observations pass their forecast quantiles as often, and as independently, as they should.

The likelihood-ratio tests are Kupiec's (1995) and Christoffersen's (1998).
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, xlogy

from smc_engine.results import Array, Summary


@dataclass(frozen=True)
class Coverage:
    count: int  # of forecasts whose observation is there
    expected: float
    exceptions: int  # observations beyond the quantile, on its nearer side
    kupiec_p: float  # of the exceptions' number
    christoffersen_p: float  # of their independence from one observation to the next
    conditional_coverage_p: float  # of both at once


def _log_likelihood(exceptions: NDArray[np.bool_], rate: float | None = None) -> float:
    """Of independent trials, by default at the rate that suits them best."""
    hits, count = int(exceptions.sum()), len(exceptions)
    rate = hits / max(count, 1) if rate is None else rate
    return float(xlogy(hits, rate) + xlogy(count - hits, 1 - rate))


def judge(exceptions: NDArray[np.bool_], rate: float) -> Coverage:
    """`exceptions` are in order of time, and each should have the chance `rate`."""
    count, before, after = len(exceptions), exceptions[:-1], exceptions[1:]
    frequency = 2 * (_log_likelihood(exceptions) - _log_likelihood(exceptions, rate))
    markov = _log_likelihood(after[before]) + _log_likelihood(after[~before])
    clustering = 2 * (markov - _log_likelihood(after))

    def p_value(statistic: float, degrees: int, least: int) -> float:
        return float(chdtrc(degrees, max(statistic, 0))) if count >= least else math.nan

    return Coverage(
        count=count,
        expected=count * rate,
        exceptions=int(exceptions.sum()),
        kupiec_p=p_value(frequency, 1, least=1),
        christoffersen_p=p_value(clustering, 1, least=2),
        conditional_coverage_p=p_value(frequency + clustering, 2, least=2),
    )


def coverage(predicted: Summary, values: Array, discrete: bool) -> dict[float, Coverage]:
    """A count can equal its quantile, and is then an exception by the randomized PIT's lot."""
    tests = {}
    for level, quantiles in predicted.quantiles.items():
        seen, edge = values, quantiles
        if discrete and predicted.pit is not None:
            seen, edge = predicted.pit, np.full(len(values), level)
        beyond = seen < edge if level <= 0.5 else seen > edge
        rate = level if level <= 0.5 else round(1 - level, 15)
        tests[level] = judge(beyond[~np.isnan(seen + edge)], rate)
    return tests
