"""Linear-Gaussian models get exact answers, however their lines are spelled."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import linalg, stats

from smc_engine import SmcError, fit, load_dataset, particle_filter, simulate, smooth
from tests.oracles import LINEAR, Joint, assert_within, kalman

STEPS, AHEAD, LEVEL = 7, 3, 0.1
SPELLINGS = (
    "{c} * {x}",
    "{x} * ({c})",
    "{x} / (1 / ({c}))",
    "-({x} * -({c}))",
    "({x} + 3) * ({c}) - 3 * ({c})",
    "where(t > 0, {c} * {x}, -{x})",
    "log(exp({x})^({c}))",
)


class RandomModel:
    """Drawn and computed variables with lags, a covariate, and sensors that may have no noise."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.states = [f"x{k}" for k in range(random.integers(1, 5))]
        self.sensors = [f"y{k}" for k in range(random.integers(1, 4))]
        self.theta, self.terms, self.sds = {}, {}, {}
        self.load = random.uniform(0.5, 1.5, STEPS + AHEAD)
        self.lines = [f"{name}[0] ~ normal(0.3, 1.5)" for name in self.states + self.sensors]
        names = self.states + self.sensors
        for place, name in enumerate(names):
            past = [(other, lag) for other in names for lag in (1, 2)]
            sources = [(other, 0) for other in names[:place]] + past
            chosen = [source for source in sources if random.random() < 0.3]
            if name == "y0":
                chosen = list(dict.fromkeys([("x0", 0), *chosen]))
            # x0 always has noise, so y0 can go without.
            quiet = (
                name != "x0" and (name in self.states or name == "y0") and random.random() < 0.35
            )
            self.sds[name] = 0 if quiet else random.uniform(0.3, 1.5)
            self.terms[name] = [
                (*source, random.uniform(-0.8, 0.8), random.random() < 0.3) for source in chosen
            ]
            mean = " + ".join(["0.2 * load[t]", *(self._spell(*term) for term in self.terms[name])])
            law = f"~ normal({mean}, {self.sds[name]} * load[t])" if self.sds[name] else f"= {mean}"
            self.lines.append(f"{name}[t] {law}")
        self.lines = [*random.permutation(self.lines).tolist()]
        self.series = {name: random.normal(size=STEPS) for name in self.sensors}
        for column in self.series.values():
            column[1:][random.random(STEPS - 1) < random.choice([0, 0.3])] = np.nan
        self.series["load"] = self.load[:STEPS]

    def _spell(self, name, lag, coefficient, varying):
        if self.random.random() < 0.5:
            self.theta[key := f"c{len(self.theta)}"] = coefficient
            coefficient = key
        factor = f"{coefficient} * load[t]" if varying else coefficient
        return self.random.choice(SPELLINGS).format(c=factor, x=f"{name}[t{-lag or ''}]")

    def unroll(self):
        joint, values = Joint(100), {}
        for name in self.terms:
            values[name, 0], values[name, -1] = joint.normal(0.3, 1.5), joint.normal(0.3, 1.5)
        for step, load in enumerate(self.load, 1):
            for name, terms in self.terms.items():
                parts = (
                    c * (load if varying else 1) * values[other, step - lag]
                    for other, lag, c, varying in terms
                )
                values[name, step] = joint.normal(
                    sum(parts, joint.constant(0.2 * load)), self.sds[name] * load
                )
                if name in self.series and step <= STEPS:
                    joint.observe(step, values[name, step], self.series[name][step - 1])
        return joint, values


def assert_normal(summary, laws):
    mean, sd = np.transpose(laws)
    scale = 1e-8 * (1 + np.abs(laws).max())
    np.testing.assert_allclose([summary.mean, summary.sd], [mean, sd], rtol=0, atol=scale)
    np.testing.assert_allclose(
        summary.quantiles[LEVEL], mean + sd * stats.norm.ppf(LEVEL), rtol=0, atol=3 * scale
    )
    assert not summary.se.any()


@pytest.mark.parametrize("seed", range(40))
def test_every_output_of_a_random_linear_model_is_exact(seed):
    model = RandomModel(seed)
    joint, values = model.unroll()
    given = {
        "model": model.lines,
        "theta": model.theta,
        "series": model.series,
        "quantiles": [LEVEL],
    }
    ahead = {"horizon": AHEAD, "future": {"load": model.load[STEPS:]}, "cumulative": ["x0", "y0"]}
    answer, hindsight = particle_filter(**given, **ahead, predict=True), smooth(**given)
    assert (answer.method, answer.N, answer.log_likelihood.se) == ("exact", 1, 0)
    assert sorted(answer.integrated) == model.states
    assert answer.diagnostics.reliable
    assert answer.log_likelihood.value == pytest.approx(joint.log_likelihood(), rel=1e-7)
    past, coming = range(1, STEPS + 1), range(STEPS + 1, STEPS + AHEAD + 1)
    for name in model.states:
        assert_normal(answer.filtered[name], [joint.law(values[name, t], t) for t in past])
        assert_normal(hindsight.smoothed[name], [joint.law(values[name, t]) for t in past])
    for name in model.sensors:
        assert_normal(answer.predicted[name], [joint.law(values[name, t], t - 1) for t in past])
    for name in model.terms:
        assert_normal(answer.forecast[name], [joint.law(values[name, t]) for t in coming])
    for name in ahead["cumulative"]:
        sums = np.cumsum([values[name, t] for t in coming], axis=0)
        assert_normal(answer.forecast_cumulative[name], [joint.law(total) for total in sums])


@pytest.mark.parametrize("seed", range(40, 48))
def test_sampled_paths_have_the_joint_law(seed):
    model, count = RandomModel(seed), 3000
    joint, values = model.unroll()
    paths = smooth(model.lines, model.theta, model.series, paths=count, seed=seed).paths
    mix = np.random.default_rng(seed).normal(size=(len(model.states), STEPS))
    drawn = sum(paths[name] @ weights for name, weights in zip(model.states, mix, strict=True))
    mean, sd = joint.law(
        sum(
            w * values[name, t]
            for name, row in zip(model.states, mix, strict=True)
            for t, w in enumerate(row, 1)
        )
    )
    assert abs(drawn.mean() - mean) <= 4 * sd / np.sqrt(count) + 1e-9
    assert abs(drawn.std() - sd) <= 4 * sd / np.sqrt(2 * count) + 1e-9


@pytest.mark.parametrize("seed", range(48, 60))
def test_a_series_in_parts_gives_the_same_answer_wherever_its_gaps_fall(seed):
    model = RandomModel(seed)
    whole, checkpoint = particle_filter(model.lines, model.theta, model.series), None
    for first, end in (0, 1), (1, 4), (4, STEPS):
        part = {name: column[first:end] for name, column in model.series.items()}
        answer = particle_filter(model.lines, model.theta, part, resume=checkpoint, checkpoint=True)
        checkpoint = answer.checkpoint
        assert answer.method == "exact"
        np.testing.assert_allclose(
            answer.filtered["x0"].mean, whole.filtered["x0"].mean[first:end], atol=1e-10
        )
    assert answer.log_likelihood.value == pytest.approx(whole.log_likelihood.value, rel=1e-11)


NONLINEAR = (
    "{x}^2",
    "{x} * {x}",
    "abs({x})",
    "floor({x})",
    "round({x})",
    "{x} % 7",
    "max({x}, -50)",
    "({x} > 0)",
    "(not {x})",
    "where({x} > 0, 1, 2)",
    "where(t > 100, sin({x}), {x})",
    "where(t < 100, {x}, 1 / {x})",
    "1e-12 * exp({x})",
    "{x} * x0[t-1]",
    "load[t] / ({x} + 99)",
    "log(exp({x}) + 1)",
)


@pytest.mark.parametrize("seed", range(3 * len(NONLINEAR)))
def test_one_nonlinear_term_is_never_taken_for_linear(seed):
    model = RandomModel(100 + seed)
    hidden = NONLINEAR[seed % len(NONLINEAR)].format(x="x0[t-1]")
    # It goes into a mean, an sd, or a line of its own, somewhere that the observations depend on.
    number = next(
        k for k, line in enumerate(model.lines) if line.startswith(("x0[t]", "y0[t]")[seed % 2])
    )
    line = model.lines[number]
    if seed % 3 == 0:
        model.lines[number] = line.replace("0.2 * load[t]", f"0.2 * load[t] + {hidden}", 1)
    elif seed % 3 == 1 and "~" in line:
        model.lines[number] = f"{line[:-1]} + tanh({hidden})^2)"
    else:
        model.lines[number] = line.replace("0.2 * load[t]", "0.2 * load[t] + odd[t]", 1)
        model.lines.append(f"odd[t] = {hidden}")
        number = len(model.lines) - 1
    with pytest.raises(SmcError) as caught:
        particle_filter.plan(model.lines, model.theta, model.series, method="exact")
    assert (caught.value.code, caught.value.line) == ("exact_unsupported", number + 1)


def test_the_nile_matches_the_kalman_filter_with_and_without_gaps(post):
    flow = load_dataset("nile").series.copy()
    model = [
        "x[0] ~ normal(1000, 500)",
        "x[t] ~ normal(x[t-1], sqrt(1469.1))",
        "y[t] ~ normal(x[t], sqrt(15099))",
    ]
    answer = post("filter", model=model, series="nile")
    assert answer["log_likelihood"] == {"value": pytest.approx(-639.714458, abs=1e-6), "se": 0}
    assert (answer["method"], answer["integrated"], answer["N"], set(answer["ess"])) == (
        "exact",
        ["x"],
        1,
        {1},
    )
    flow[20:40] = flow[60:80] = np.nan
    answer, exact = smooth(model, None, flow), kalman(flow, 1, 1469.1, 1, 15099, 1000, 500**2)
    assert answer.log_likelihood.value == pytest.approx(-387.755744, abs=1e-6)
    np.testing.assert_allclose(answer.smoothed["x"].mean, exact.smoothed[:, 0], rtol=1e-10)
    np.testing.assert_allclose(answer.smoothed["x"].sd, exact.smoothed_sd[:, 0], rtol=1e-10)


def test_a_very_wide_start_beside_tiny_noise_keeps_six_digits_over_a_long_series():
    steps, noise = 100_000, 1e-3
    model = [
        "level[0] ~ normal(0, 1e6)",
        "slope[0] ~ normal(0, 1e6)",
        "slope[t] = slope[t-1]",
        "level[t] = level[t-1] + slope[t-1]",
        f"y[t] ~ normal(level[t], {noise})",
    ]
    times = np.arange(1, steps + 1)
    series = 5 + 1e-3 * times + noise * np.random.default_rng(1).normal(size=steps)
    # A Bayesian regression on (1, t), in exact fractions.
    y, ratio = [*map(Fraction, series)], (Fraction(noise) / 10**6) ** 2
    a, b, c = steps + ratio, sum(range(steps + 1)), sum(t * t for t in range(steps + 1)) + ratio
    p, q = sum(y), sum(t * value for t, value in enumerate(y, 1))
    determinant = a * c - b * b
    start, slope = (c * p - b * q) / determinant, (a * q - b * p) / determinant
    squares = sum(value * value for value in y) - start * p - slope * q
    log_likelihood = -0.5 * (
        steps * np.log(2 * np.pi * noise**2)
        + np.log(float(determinant / ratio**2))
        + float(squares) / noise**2
    )
    answer, hindsight = particle_filter(model, None, series), smooth(model, None, series)
    assert answer.log_likelihood.value == pytest.approx(log_likelihood, abs=1e-4)
    slope_sd = noise * np.sqrt(float(a / determinant))
    for summary, entry in (answer.filtered["slope"], -1), (hindsight.smoothed["slope"], 0):
        assert summary.sd[entry] == pytest.approx(slope_sd, rel=1e-6)
        assert summary.mean[entry] == pytest.approx(float(slope), rel=1e-6)
    first = hindsight.smoothed["level"]
    assert first.mean[0] == pytest.approx(float(start + slope), rel=1e-6)
    assert first.sd[0] == pytest.approx(
        noise * np.sqrt(float((c - 2 * b + a) / determinant)), rel=1e-6
    )


ARMA = [
    "e[0] ~ stationary",
    "y[0] ~ stationary",
    "e[t] ~ normal(0, sd)",
    "y[t] = 2 + a * y[t-1] + b * y[t-2] + e[t] + m * e[t-1]",
]


def test_a_stationary_arma_without_noise_has_its_toeplitz_law():
    theta, steps = {"a": 0.5, "b": 0.3, "m": 0.4, "sd": 0.7}, 150
    series = simulate(ARMA, theta, steps, seed=1).series["y"]
    series[[100, 140]] = np.nan
    response = np.zeros(3000)  # to one shock
    for lag in range(len(response)):
        response[lag] = (
            (lag == 0) + 0.4 * (lag == 1) + 0.5 * response[lag - 1] + 0.3 * response[lag - 2]
        )
    cov = 0.7**2 * linalg.toeplitz([response[: 3000 - k] @ response[k:] for k in range(steps)])
    seen = ~np.isnan(series)
    exact = stats.multivariate_normal.logpdf(series[seen] - 10, cov=cov[np.ix_(seen, seen)])
    answer = smooth(ARMA, theta, series)
    assert answer.log_likelihood.value == pytest.approx(exact, abs=1e-8)
    # Long before the gaps, rounding is all that is left of the shocks' variance.
    with_shocks = 0.7**2 * linalg.toeplitz(np.eye(steps)[0], response[:steps])[:, seen]
    gains = np.linalg.solve(cov[np.ix_(seen, seen)], with_shocks.T).T
    np.testing.assert_allclose(answer.smoothed["e"].mean, gains @ (series[seen] - 10), atol=1e-8)
    variances = 0.7**2 - (gains * with_shocks).sum(axis=1)
    np.testing.assert_allclose(answer.smoothed["e"].sd ** 2, variances, atol=1e-8)


def test_stationary_also_starts_states_that_are_drawn():
    lines = ["x[t] ~ normal(1 + phi * x[t-1], 0.3)", "y[t] ~ poisson(exp(x[t]))"]
    answer = particle_filter(
        ["x[0] ~ stationary", *lines], {"phi": 0.9}, [np.nan], N=50_000, seed=1
    )
    assert_within(answer.filtered["x"], 10)
    assert answer.filtered["x"].sd[0] == pytest.approx(
        0.3 / np.sqrt(0.19), rel=4 / np.sqrt(100_000)
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x[t] ~ normal(x[t-1], 1)", "no single stationary law"),
        ("x[t] ~ normal(-1.01 * x[t-1], 1)", "no single stationary law"),
        ("x[t] ~ normal(sin(x[t-1]), 1)", "line 2 is not linear"),
        ("x[t] ~ normal(0.5 * x[t-1] + t, 1)", "depends on t"),
        ("x[t] ~ laplace(0.5 * x[t-1], 1)", "line 2 is neither"),
        ("x[t] ~ normal(0.5 * x[t-1], -1)", "Line 2.*sd is -1"),
        ("x[t] ~ normal(z[t-1], 1)\nz[0] = 0\nz[t] = x[t-1]", r"z\[0\] must be stationary too"),
    ],
)
def test_a_step_with_no_stationary_law_is_refused_with_the_cause(line, cause):
    with pytest.raises(SmcError, match=cause):
        particle_filter(["x[0] ~ stationary", line, "y[t] ~ normal(x[t], 1)"], None, [1])


def test_sub_steps_are_integrated_too():
    model = [
        "substeps 4",
        "x[0] ~ normal(0, 1)",
        "x[t] ~ normal(0.9 * x[t-1], 0.5)",
        "y[t] ~ normal(total(x[t]), 1)",
    ]
    series, joint = [1.0, -2.0, 4.0], Joint(20)
    x = joint.normal(0, 1)
    for step, value in enumerate(series, 1):
        total = sum(x := joint.normal(0.9 * x, 0.5) for _ in range(4))
        joint.observe(step, joint.normal(total, 1), value)
    answer = particle_filter(model, None, series, method="exact")
    assert answer.log_likelihood.value == pytest.approx(joint.log_likelihood(), abs=1e-10)
    assert answer.filtered["x"].mean[-1] == pytest.approx(joint.law(x)[0], abs=1e-10)


@pytest.mark.parametrize(
    "lines",
    [
        [
            "X[t] ~ lognormal(0.2 * log(K) + 0.8 * log(X[t-1]), 0.3)",
            "Y[t] ~ lognormal(log(X[t]), 0.1)",
        ],
        [
            "e[t] ~ lognormal(0, 0.3)",
            "X[t] = K^0.2 * X[t-1]^0.8 * e[t]",
            "Y[t] ~ lognormal(log(X[t]), 0.1)",
        ],
        [
            "e[t] ~ normal(0, 0.3)",
            "X[t] = X[t-1] * exp(0.2 * log(K / X[t-1]) + e[t])",
            "Y[t] ~ lognormal(2 * log(sqrt(X[t])), 0.1)",
        ],
    ],
)
def test_a_model_that_is_linear_in_its_logarithm_is_exact(lines):
    series = np.array([2.5, 3.1, np.nan, 4.0, 2.2])
    given = {
        "model": ["X[0] = 2", *lines],
        "theta": {"K": 3},
        "series": series,
        "quantiles": [LEVEL],
    }
    answer = particle_filter(**given, horizon=1, predict=True)
    exact = kalman(np.log(np.r_[series, np.nan] / 3), 0.8, 0.09, 1, 0.01, np.log(2 / 3), 0)
    assert answer.log_likelihood.value == pytest.approx(
        exact.log_likelihood - np.nansum(np.log(series)), abs=1e-10
    )
    for summary, mean, sd in [
        (answer.filtered["X"], exact.filtered[:-1], exact.filtered_sd[:-1]),
        (answer.forecast["Y"], exact.filtered[-1:], np.hypot(exact.filtered_sd[-1:], 0.1)),
        (smooth(**given).smoothed["X"], exact.smoothed[:-1], exact.smoothed_sd[:-1]),
    ]:
        law = stats.lognorm(sd[:, 0], scale=3 * np.exp(mean[:, 0]))
        found = [summary.mean, summary.sd, summary.quantiles[LEVEL]]
        np.testing.assert_allclose(found, [law.mean(), law.std(), law.ppf(LEVEL)], rtol=1e-9)
        assert not summary.se.any()


def test_a_function_with_no_closed_form_is_drawn_and_has_an_error_bar():
    lines = ["square[t] = x[t]^2", "up[t] = x[t] > x[t-1]", "count[t] ~ poisson(exp(x[t]))"]
    series, joint = [1, -0.5, 2], Joint(10)
    states = [joint.normal(0, 1)]
    for step, value in enumerate([*series, np.nan], 1):
        states.append(joint.normal(0.5 * states[-1], 1))
        joint.observe(step, joint.normal(states[-1], 1), value)
    answer = particle_filter([*LINEAR, *lines], None, series, horizon=1, quantiles=[0.5], seed=1)
    hindsight = smooth([*LINEAR, *lines], None, series, seed=1)
    assert (answer.method, answer.log_likelihood.se, answer.integrated) == (
        "exact",
        0,
        ("x", "square", "up"),
    )
    for found, steps, given in [
        (answer.filtered, (1, 2, 3), lambda t: t),
        (answer.forecast, (4,), lambda t: t),
        (hindsight.smoothed, (1, 2, 3), lambda t: np.inf),
    ]:
        mean, sd = np.transpose([joint.law(states[t], given(t)) for t in steps])
        rise = np.transpose([joint.law(states[t] - states[t - 1], given(t)) for t in steps])
        assert_within(found["square"], mean**2 + sd**2)
        assert_within(found["up"], stats.norm.cdf(rise[0] / rise[1]))
        assert_within(found["count"], np.exp(mean + sd**2 / 2))
        np.testing.assert_allclose(found["x"].mean, mean)
    # The draws lie on a lattice: independent ones would leave an error of sd / 100.
    assert np.all(answer.filtered["square"].se < answer.filtered["square"].sd / 400)


def test_a_forecast_that_cannot_be_integrated_is_drawn_from_the_exact_state():
    model = [*LINEAR, "size[t] = abs(x[t])"]
    answer = particle_filter(model, None, [1, -0.5, 2], horizon=2, cumulative=["size"], seed=1)
    mean, sd = np.array([0.515221, 0.257610]), np.array([1.064331, 1.132784])
    assert_within(answer.forecast["x"], mean)
    assert_within(
        answer.forecast_cumulative["size"], stats.foldnorm(mean / sd, scale=sd).mean().cumsum()
    )


@pytest.mark.parametrize(
    ("lines", "settings", "code"),
    [
        (["y[t] = x[t]"], {"method": "bootstrap"}, "invalid_series"),
        (["y[t] ~ normal(x[t], 0)"], {"resampling": "residual"}, "invalid_argument"),
        (["y[t] = sin(x[t])"], {}, "invalid_series"),
    ],
)
def test_no_noise_where_nothing_is_integrated_says_how_to_rewrite_it(lines, settings, code):
    with pytest.raises(SmcError, match=r"without noise.*y\[t\] ~ normal\(rest, sd\)") as caught:
        particle_filter([*LINEAR[:2], *lines], None, [0.5], **settings)
    assert (caught.value.code, caught.value.line) == (code, 3)


def test_a_value_that_earlier_ones_fix_has_no_density():
    model = [
        "a[0] ~ normal(0, 1)",
        "b[0] ~ normal(0, 3)",
        "a[t] = a[t-1]",
        "b[t] = b[t-1]",
        "y[t] = 0.3 * a[t] + 0.7 * b[t]",
    ]
    with pytest.raises(SmcError, match="given the earlier ones, is 0") as caught:
        particle_filter(model, None, [1, 1])
    assert (caught.value.line, caught.value.step) == (5, 2)


@pytest.mark.parametrize(
    ("theta", "line"), [({"a": 1, "s": -1}, 2), ({"a": -1, "s": 1}, 2), ({"a": 1, "s": 3}, 3)]
)
def test_an_invalid_argument_names_its_own_line(theta, line):
    model = ["x[0] = 0", "x[t] ~ normal(sqrt(a) * x[t-1], s)", "y[t] ~ normal(x[t], 2 - s)"]
    with pytest.raises(SmcError, match="It depends on") as caught:
        particle_filter(model, theta, [1, 2])
    assert (caught.value.code, caught.value.line) == ("invalid_argument", line)


def test_a_posterior_keeps_its_mass_where_the_noise_is_small():
    series = 50 + np.cumsum(np.random.default_rng(3).normal(size=25))
    answer = fit("local-level", series, theta={"level_sd": 1, "start": 50}, seed=1)
    logs, step = np.linspace(-45, 3, 600, retstep=True)
    sds = np.exp(logs)
    heights = [kalman(series, 1, 1, 1, sd**2, 50, sd**2).log_likelihood for sd in sds]
    weights = np.exp(heights) * stats.norm.pdf(logs, 0, 10) * step
    assert answer.likelihood == "exact"
    assert_within(answer.log_evidence, np.log(weights.sum()))
    assert_within(answer.parameters["noise_sd"], weights @ sds / weights.sum())


def test_a_start_too_wide_for_floats_is_refused():
    model = ["x[0] ~ normal(0, wide)", "x[t] ~ normal(0.9 * x[t-1], 0.3)", "y[t] ~ normal(x[t], 1)"]

    def flat_value(wide):
        return particle_filter(model, {"wide": wide}, [1, 2, 0]).log_likelihood.value + np.log(wide)

    assert flat_value(1e12) == pytest.approx(flat_value(1e6), abs=1e-6)
    with pytest.raises(SmcError, match="make the start narrower"):
        flat_value(1e20)


@pytest.mark.parametrize(
    ("sensor", "cause"), [("x[t] / u, 1", "other units"), ("x[t], u", "1e-142")]
)
def test_units_whose_squares_underflow_are_refused(sensor, cause):
    model = ["x[0] = 0", "x[t] ~ normal(x[t-1], u)", f"y[t] ~ normal({sensor})"]
    with pytest.raises(SmcError, match=cause):
        particle_filter(model, {"u": 1e-150}, [0])


def test_an_exponential_may_be_observed_without_noise():
    model = ["X[0] = 1", "e[t] ~ normal(0, 0.5)", "X[t] = X[t-1] * exp(e[t])", "y[t] = 2 * X[t]"]
    series = np.array([2.5, 3.1, 1.9])
    exact = stats.lognorm.logpdf(series, 0.5, scale=[2, *series[:-1]]).sum()
    assert particle_filter(model, None, series).log_likelihood.value == pytest.approx(exact)


def test_a_gap_in_a_row_that_is_conditioned_on_keeps_its_law():
    model = ["y[t] ~ normal(y[t-1], 1)", "z[0] = 2", "z[t] ~ normal(0.5 * z[t-1], 1)"]
    answer = particle_filter(model, None, {"y": [0, 0], "z": [np.nan, 1]}, method="exact")
    exact = stats.norm.logpdf([0, 1], [0, 0.5], [1, np.sqrt(1.25)])
    assert answer.log_likelihood_steps.tolist() == [0, pytest.approx(exact.sum())]
