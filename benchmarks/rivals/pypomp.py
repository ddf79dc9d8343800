"""pypomp's own measles model on our series and covariates, in its default float32."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
import pypomp
from pypomp.models.measles import model_001

from benchmarks.rivals.driver import serve

_DAY = 1 / 365.25
_START = 1950 - 2 * _DAY  # it finds the school terms from the time
_COUNTS = {"S_0": 100_754, "E_0": 175, "I_0": 174}


def prepare(N: int, series: dict[str, Any], theta: dict[str, float]) -> Callable[[int], Any]:
    times = _START + _DAY * np.arange(len(series["pop"]) + 1)
    covariates = {name: [*series[name], series[name][-1]] for name in ("pop", "birthrate")}
    start = _COUNTS | {"R_0": series["pop"][0] - sum(_COUNTS.values())}
    model = pypomp.Pomp(
        ys=pd.DataFrame({"cases": series["cases"]}, times[7::7], dtype=float),
        theta=pypomp.PompParameters({k: float(value) for k, value in (theta | start).items()}),
        covars=pd.DataFrame(covariates, times),
        t0=_START,
        nstep=7,
        statenames=model_001.statenames,
        accumvars=model_001.accumvars,
        rinit=model_001.rinit,
        rproc=model_001.rproc,
        dmeas=model_001.dmeas,
    )

    def run(seed: int) -> list[float]:
        model.pfilter(J=N, key=jax.random.key(seed), thresh=1.0)
        return [float(model.results_history[-1].logLiks.mean())]

    return run


if __name__ == "__main__":
    serve(prepare)
