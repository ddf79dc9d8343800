"""Shows whether a change left every computation's seeded output as it was, to the last bit.

Run `python -m benchmarks.recording FILE` before the change, which writes the file, and again after
it, which compares. The numbers depend on the processor, so no recording is kept in the repository.
"""

import dataclasses
import hashlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import smc_engine as smc

_VOLATILITY = {"phi": 0.95, "sigma": 0.17, "beta": 0.39}
_MODELS: dict[str, tuple[dict[str, float], str]] = {
    "stochastic-volatility": (_VOLATILITY, "eur-sek"),
    "stochastic-volatility-t": (_VOLATILITY | {"nu": 15}, "eur-sek"),
    "stochastic-volatility-leverage": (_VOLATILITY | {"rho": -0.1}, "eur-sek"),
    "local-level": ({"level_sd": 38, "noise_sd": 123, "start": 1100}, "nile"),
    "sir": ({"beta": 2.5, "gamma": 0.6, "size": 20}, "influenza"),
}
_TRACKER = [
    "position[0] ~ normal(0, 2)",
    "speed[0] ~ normal(1, 0.5)",
    "speed[t] ~ normal(speed[t-1] + push[t], 0.2)",
    "position[t] = position[t-1] + speed[t]",
    "radar[t] ~ normal(position[t], 1)",
    "bearing[t] ~ von_mises(atan2(10, position[t]), 400)",
]
_TRACK: dict[str, list[float | None]] = {
    "radar": [1.2, None, 2.9, 4.4, None],
    "bearing": [1.46, 1.38, None, 1.17, 1.09],
    "push": [0, 0.1, 0, 0, -0.1],
}
_NO_STATE = ["m ~ normal(900, 300)", "s ~ lognormal(5, 1)", "y[t] ~ normal(m, s)"]
_TARGET = {"log_density": "-x[0]^2 / 2 - 2 * (x[1] - sin(x[0]))^2"}
_PROPOSAL = {"family": "student_t", "df": 3, "loc": 0, "scale": [1.2, 1]}


def _resumed(method: str, seed: int) -> object:
    returns = smc.load_dataset("eur-sek").series
    first = smc.particle_filter(
        None, _VOLATILITY, returns[:150], N=1500, method=method, checkpoint=True, seed=seed
    )
    return smc.particle_filter(series=returns[150:260], resume=first.checkpoint, checkpoint=True)


def _cases() -> Iterator[tuple[str, Callable[..., object]]]:
    ahead: dict[str, Any] = {"quantiles": [0.05, 0.5], "predict": True, "horizon": 3, "N": 1500}
    for name, (theta, series) in _MODELS.items():
        run = partial(smc.particle_filter, name, theta, series, cumulative=["y"], **ahead)
        for method in ("bootstrap",) if name == "sir" else ("bootstrap", "sqmc"):
            yield f"filter {name} {method}", partial(run, method=method)
        yield f"smooth {name}", partial(smc.smooth, name, theta, series, N=1000, paths=2)
        yield f"simulate {name}", partial(smc.simulate, name, theta, 200)
    for scheme in "systematic", "stratified", "residual", "multinomial":
        run = partial(smc.particle_filter, _TRACKER, None, _TRACK, future={"push": [0, 0, 1]})
        yield f"filter with gaps, {scheme}", partial(run, resampling=scheme, **ahead)
        yield f"resample {scheme}", partial(smc.resample, np.arange(900.0), scheme=scheme)
    yield "smooth with gaps", partial(smc.smooth, _TRACKER, None, _TRACK, N=2000, quantiles=[0.1])
    run = partial(smc.particle_filter, "sir", *_MODELS["sir"], method="bootstrap")
    yield "tolerance", partial(run, tolerance=0.05)
    for method in "bootstrap", "sqmc":
        yield f"resume {method}", partial(_resumed, method)
    for method in "posterior", "mle":
        yield f"fit no state, {method}", partial(smc.fit, _NO_STATE, "nile", method=method)
        yield f"fit sir, {method}", partial(smc.fit, "sir", "influenza", method=method)
        short = smc.load_dataset("eur-sek").series[:80]
        yield f"fit volatility, {method}", partial(smc.fit, series=short, method=method)
    extras: dict[str, Any] = {"expectations": {"upper": "x[1] > 1"}, "histogram": {"bins": 9}}
    yield "importance", partial(smc.importance_sampling, _TARGET, _PROPOSAL, **extras)
    for method in "importance", "tempering":
        run_constant = partial(smc.normalizing_constant, _TARGET, _PROPOSAL, method=method, N=2000)
        yield f"constant by {method}", run_constant
    requests: dict[str, dict[str, Any]] = {
        "filter": {"theta": _VOLATILITY, "series": "eur-sek"},
        "importance-sampling": {"target": _TARGET, "proposal": _PROPOSAL},
        "normalizing-constant": {"target": _TARGET, "proposal": _PROPOSAL},
    }
    for task, request in requests.items():
        yield (
            f"study {task}",
            partial(smc.study, task, request, replicates=8, vary={"N": [50, 200]}),
        )


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(name): _plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def record() -> dict[str, str]:
    """A digest of each field of each case's result."""
    return {
        f"{name}: {field}": hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
        for name, compute in _cases()
        for field, value in _plain(compute(seed=7)).items()
    }


def main(path: Path) -> int:
    now = record()
    if not path.exists():
        path.write_text(json.dumps(now, indent=0))
        print(f"Recorded {len(now)} fields.")
        return 0
    before = json.loads(path.read_text())
    changed = [name for name, digest in before.items() if now.get(name) != digest]
    print(*changed, f"{len(changed)} of {len(before)} fields changed.", sep="\n")
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
