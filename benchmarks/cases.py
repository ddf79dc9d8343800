"""What `benchmarks.features` times: each computation and option, with its baseline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from benchmarks import baselines
from benchmarks.baselines import RANDOM, VOLATILITY, VOLATILITY_THETA, Array, HandModel, bootstrap
from smc_engine import load_dataset, simulate
from smc_engine.runtime.clouds import SCHEMES

Request = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    task: str
    usual: int  # also run at a tenth and at ten times this size
    request: Callable[[int], Request]
    baseline: Callable[[int], object]


def _sized(request: Request) -> Callable[[int], Request]:
    return lambda count: request | {"N": count}


# Each distribution's arguments at a positive `v`: in the language, and for scipy.stats.
_LAWS: dict[str, tuple[str, Any, Callable[[Array], tuple[Any, ...]]]] = {
    "normal": ("v, v", stats.norm, lambda v: (v, v)),
    "uniform": ("-9 * v, 9 * v", stats.uniform, lambda v: (-9 * v, 18 * v)),
    "student_t": ("5, 0, v", stats.t, lambda v: (5, 0, v)),
    "cauchy": ("0, v", stats.cauchy, lambda v: (0, v)),
    "laplace": ("0, v", stats.laplace, lambda v: (0, v)),
    "lognormal": ("0, v", stats.lognorm, lambda v: (v,)),
    "half_normal": ("v", stats.halfnorm, lambda v: (0, v)),
    "exponential": ("v", stats.expon, lambda v: (0, 1 / v)),
    "gamma": ("3 * v, 2", stats.gamma, lambda v: (3 * v, 0, 0.5)),
    "inverse_gamma": ("3, v", stats.invgamma, lambda v: (3, 0, v)),
    "beta": ("2 * v, 3", stats.beta, lambda v: (2 * v, 3)),
    "von_mises": ("0, 4 * v", stats.vonmises, lambda v: (4 * v,)),
    "bernoulli": ("v / (1 + v)", stats.bernoulli, lambda v: (v / (1 + v),)),
    "categorical": ("1 / (1 + v), v / (1 + v)", stats.bernoulli, lambda v: (v / (1 + v),)),
    "binomial": ("80, v / (1 + v)", stats.binom, lambda v: (80, v / (1 + v))),
    "poisson": ("20 * v", stats.poisson, lambda v: (20 * v,)),
    "negative_binomial": ("20 * v, 4", stats.nbinom, lambda v: (4, 1 / (1 + 5 * v))),
}
_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    **{
        f"{name}(v)": getattr(np, name)
        for name in [
            "exp",
            "log",
            "log1p",
            "expm1",
            "sqrt",
            "abs",
            "floor",
            "sin",
            "cos",
            "tan",
            "tanh",
        ]
    },
    "logistic(v)": special.expit,
    "logit(v / 99)": lambda v: special.logit(v / 99),
    "lgamma(v)": special.gammaln,
    "atan2(v, 2 - v)": lambda v: np.arctan2(v, 2 - v),
    "min(v, 1) + max(v, 2)": lambda v: np.minimum(v, 1) + np.maximum(v, 2),
    "where(v > 1, v, -v)": lambda v: np.where(v > 1, v, -v),
    "v^1.7": lambda v: v**1.7,
    "v % 0.7": lambda v: v % 0.7,
}
_DRIVER = ["x[0] ~ normal(0, 0.3)", "x[t] ~ normal(0.8 * x[t-1], 0.2)"]


def _filter_case(
    name: str, request: Request, model: HandModel, usual: int = 10_000, **options: Any
) -> Case:
    return Case(
        name,
        "filter",
        usual,
        _sized({"method": "bootstrap"} | request),
        partial(bootstrap, model, request["series"], **options),
    )


def _driven(
    name: str,
    lines: list[str],
    extra: Callable[[Array], Array],
    score: Callable[[Array, float], Array],
) -> Case:
    """A model in which v = exp(x) drives a second variable and the observation."""

    def move(x: Array) -> Array:
        state = 0.8 * x[0] + 0.2 * RANDOM.standard_normal(x.shape[1])
        return np.stack([state, v := np.exp(state), extra(v)])

    model = [*_DRIVER, "v[t] = exp(x[t])", *lines]
    series = simulate(model, None, 100, observed=["y"], seed=21).series["y"].tolist()
    hand = HandModel(lambda count: RANDOM.normal(0, 0.3, (1, count)), move, score)
    return _filter_case(name, {"model": model, "series": series}, hand)


def _at_time_t(text: str) -> str:
    return "".join(c + "[t]" * (c == "v") for c in text)


def _law_case(name: str) -> Case:
    text, law, arguments = _LAWS[name]
    density = law.logpmf if hasattr(law, "logpmf") else law.logpdf
    lines = [f"{variable}[t] ~ {name}({_at_time_t(text)})" for variable in "zy"]
    return _driven(
        name,
        lines,
        lambda v: law.rvs(*arguments(v), random_state=RANDOM),
        lambda x, y: density(y, *arguments(x[1])),
    )


def _function_case(text: str) -> Case:
    lines = [f"z[t] = {_at_time_t(text)}", "y[t] ~ normal(x[t], 1)"]
    return _driven(text, lines, _FUNCTIONS[text], lambda x, y: -0.5 * (y - x[0]) ** 2)


def _state_space() -> Iterator[Case]:
    returns = simulate(theta=VOLATILITY_THETA, T=100_000, seed=22).series["y"].tolist()
    base = {"theta": VOLATILITY_THETA, "series": returns[:250]}
    yield _filter_case("volatility", base, VOLATILITY)
    for scheme in SCHEMES:
        request = base | {"resampling": scheme, "ess_threshold": 1}
        yield _filter_case(
            f"{scheme} at every step", request, VOLATILITY, scheme=scheme, threshold=2
        )
    levels = [0.05, 0.5, 0.95]
    yield _filter_case("three quantiles", base | {"quantiles": levels}, VOLATILITY, levels=levels)
    yield _filter_case("sqmc", base | {"method": "sqmc"}, VOLATILITY, threshold=2)
    yield _filter_case("predict and forecast", base | {"predict": True, "horizon": 10}, VOLATILITY)
    yield Case(
        "long series, N = 100",
        "filter",
        10_000,
        lambda steps: base | {"series": returns[:steps], "N": 100},
        lambda steps: bootstrap(VOLATILITY, returns[:steps], 100),
    )
    cases = load_dataset("influenza").series.tolist()
    yield _filter_case(
        "sir",
        {"model": "sir", "theta": [2.5, 0.6, 20], "series": cases},
        baselines.EPIDEMIC,
        100_000,
    )
    ring = [
        f"x{k}[0] ~ normal(0, 1)\nx{k}[t] ~ normal(0.6 * x{k}[t-1] + 0.3 * x{(k + 1) % 10}[t-1], 0.5)"
        for k in range(10)
    ]
    ring.append(f"y[t] ~ normal({' + '.join(f'x{k}[t]' for k in range(10))}, 3)")
    hand = HandModel(
        lambda count: RANDOM.standard_normal((10, count)),
        lambda x: 0.6 * x + 0.3 * np.roll(x, -1, axis=0) + 0.5 * RANDOM.standard_normal(x.shape),
        lambda x, y: -0.5 * ((y - x.sum(axis=0)) / 3) ** 2,
    )
    yield _filter_case(
        "ten states",
        {"model": ring, "series": simulate(ring, None, 100, seed=23).series["y"].tolist()},
        hand,
    )
    yield Case(
        "smoother",
        "smooth",
        10_000,
        _sized(base),
        partial(baselines.smooth_volatility, returns[:250]),
    )
    yield Case(
        "simulation",
        "simulate",
        10_000,
        lambda steps: {"theta": VOLATILITY_THETA, "T": steps},
        baselines.simulate_volatility,
    )
    weights = RANDOM.dirichlet(np.ones(1_000_000))
    for scheme in SCHEMES:
        yield Case(
            f"resample, {scheme}",
            "resample",
            100_000,
            partial(lambda s, n: {"weights": weights[:n], "scheme": s}, scheme),
            partial(lambda s, n: baselines.resample(weights[:n] / weights[:n].sum(), s), scheme),
        )
    yield Case(
        "study of the filter",
        "study",
        100,
        lambda runs: {"task": "filter", "request": base | {"N": 200}, "replicates": runs},
        lambda runs: [bootstrap(VOLATILITY, returns[:250], 200) for _ in range(runs)],
    )


def _regression(steps: int) -> Request:
    random = np.random.default_rng(24)
    load = random.normal(size=steps)
    model = ["a ~ normal(0, 5)", "b ~ normal(0, 5)", "y[t] ~ poisson(exp(a + b * load[t]))"]
    return {
        "model": model,
        "series": {"load": load.tolist(), "y": random.poisson(np.exp(1 + load / 2)).tolist()},
    }


def _regression_by_hand(steps: int, posterior: bool) -> object:
    """SciPy's optimizer, and then a random walk long enough for 1,000 effective draws."""
    load, counts = map(np.array, _regression(steps)["series"].values())

    def cost(theta: Array) -> float:
        return -float(stats.poisson.logpmf(counts, np.exp(theta[0] + theta[1] * load)).sum())

    best = optimize.minimize(cost, [0, 0])
    theta, level, root = best.x, best.fun, 1.7 * np.linalg.cholesky(np.asarray(best.hess_inv))
    for _ in range(8000 * posterior):
        proposed = theta + root @ RANDOM.standard_normal(2)
        if (proposed_level := cost(proposed)) < level + RANDOM.exponential():
            theta, level = proposed, proposed_level
    return theta


def _normal(sd: float, mean: float = 0) -> Request:
    return {"family": "normal", "mean": mean, "sd": sd}


def _weighing(
    name: str,
    target: Request,
    score: Callable[[Array], Array],
    size: int,
    usual: int,
    sd: float = 1.5,
    bins: int = 0,
    task: str = "importance-sampling",
) -> Case:
    def by_hand(count: int) -> object:
        return baselines.importance(
            lambda: RANDOM.normal(0, sd, (count, size)),
            lambda x: score(x) - np.sum(stats.norm.logpdf(x, 0, sd), axis=1),
            bins,
        )

    histogram = {"histogram": {"bins": bins, "coordinates": list(range(size))}} if bins else {}
    return Case(
        name,
        task,
        usual,
        _sized({"target": target, "proposal": _normal(sd), "D": size} | histogram),
        by_hand,
    )


def _integration() -> Iterator[Case]:
    def standard(x: Array) -> Array:
        return np.sum(stats.norm.logpdf(x), axis=1)

    def two_modes(x: Array) -> Array:
        return np.logaddexp(np.log(0.3) + standard(x + 1), np.log(0.7) + standard(x - 1))

    def banana(x: Array) -> Array:
        return -((x[:, 1:] - x[:, :-1] ** 2) ** 2).sum(axis=1) - x[:, 0] ** 2

    for size in 1, 10, 100, 1000, 10_000:
        yield _weighing(
            f"importance, D = {size:,}",
            _normal(1),
            standard,
            size,
            min(10**6, 10**7 // size),
            1 + 0.5 / size**0.5,
        )
    mixture = {
        "family": "mixture",
        "weights": [0.3, 0.7],
        "components": [_normal(1, -1), _normal(1, 1)],
    }
    yield _weighing("mixture, D = 3", mixture, two_modes, 3, 10**6)
    cov = 0.7 * np.eye(30) + 0.01
    correlated = {"family": "multivariate_normal", "mean": [0] * 30, "cov": cov.tolist()}
    yield _weighing(
        "multivariate normal, D = 30",
        correlated,
        stats.multivariate_normal(None, cov).logpdf,
        30,
        10**5,
        1,
    )
    for size in 1, 2:
        yield _weighing(f"histogram in {size}-D", _normal(1), standard, size, 10**6, bins=50)
    expression = {"log_density": "-sum((x[1:] - x[:-1]^2)^2) - x[0]^2"}
    yield _weighing(
        "normalizing constant, D = 2", expression, banana, 2, 10**6, task="normalizing-constant"
    )


def all_cases() -> Iterator[Case]:
    yield from _state_space()
    yield from map(_law_case, _LAWS)
    yield from map(_function_case, _FUNCTIONS)
    yield from _integration()
    fits: dict[str, Request] = {
        "posterior": {"ess": 1000},
        "mle": {"method": "mle"},
        "mle from a start": {"method": "mle", "start": {"a": 0, "b": 0}},
    }
    for name, options in fits.items():
        by_hand = partial(_regression_by_hand, posterior=name == "posterior")
        request = partial(lambda extra, steps: _regression(steps) | extra, options)
        yield Case(f"regression, {name}", "fit", 1000, request, by_hand)
