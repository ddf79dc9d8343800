"""The CPU time of each representation of a long filter result: `python -m benchmarks.formats`."""

import json
import statistics
import time

import numpy as np

import smc_engine
from service.render import Format, represent
from service.tasks.filter import FILTER

STEPS = 100_000
THETA = {"phi": 0.98, "sigma": 0.16, "beta": 0.7}
FORMATS: tuple[Format, ...] = ("png", "svg", "csv")


def main() -> None:
    returns = smc_engine.simulate(theta=THETA, T=STEPS, seed=1).series["y"]
    hours = np.datetime64("2010-01-01T00:00") + np.arange(STEPS) * np.timedelta64(1, "h")
    request = {"theta": THETA, "series": returns.tolist(), "index": hours.astype(str).tolist()}
    request |= {"N": 1000, "quantiles": [0.05, 0.95], "seed": 1}
    plan = FILTER.plan_for(request, smc_engine.TextLimits())
    result = json.loads(FILTER.answer(plan, smc_engine.Control()).model_dump_json())
    for format in FORMATS:
        seconds = []
        for _ in range(4):
            started = time.process_time()
            size = len(represent("filter", request, result, format).body)
            seconds.append(time.process_time() - started)
        print(
            f"{format} of {STEPS:,} dated steps: {statistics.median(seconds[1:]):.2f} s "
            f"({seconds[0]:.2f} s the first time), {size / 1e6:.2f} MB"
        )


if __name__ == "__main__":
    main()
