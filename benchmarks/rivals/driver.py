"""What the Python drivers share."""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

Array = Any
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
# The volatility model, and the importance samplers' sizes.
PHI, SIGMA, BETA, START_SD = 0.98, 0.16, 0.7, 0.8
REPLICATES, DIMENSION = 8000, 1000


def serve(prepare: Callable[..., Callable[[int], Any]]) -> None:
    """Answers the request: `prepare(**request)` gives the work, as a function of the seed.

    The work returns its finished results, the estimate first. Its first call, which may compile, is
    not timed.
    """
    request, times, estimates = json.load(sys.stdin), [], []
    repeats = request.pop("repeats")
    work = prepare(**request)
    for seed in range(repeats + 1):
        started = time.perf_counter()
        results = work(seed)
        times.append(time.perf_counter() - started)
        estimates.append(float(results[0]))
    print(json.dumps({"seconds": statistics.median(times[1:]), "estimates": estimates}))
