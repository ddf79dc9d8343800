"""Random models that mix every kind of line, and what two methods say of them."""

import re

import numpy as np

from smc_engine import particle_filter, simulate, smooth

STEPS, AHEAD, LEVEL = 6, 2, 0.3
_STATES = ("normal",) * 4 + ("computed",) * 2 + ("bernoulli", "categorical", "binomial") * 2
_STATES += ("lognormal", "product", "heavy", "poisson")
_SENSORS = ("normal",) * 4 + ("lognormal", "heavy", "bernoulli", "categorical", "poisson")
_FINITE = ("bernoulli", "categorical", "binomial")


class MixedModel:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.seed, self.theta, self.lagged = seed, {}, set()
        family = self.pick(
            [_STATES, _STATES, _STATES[:6], ("computed", *_FINITE), ("term", *_FINITE[:2])]
        )
        self.kinds = {f"x{k}": self.pick(family) for k in range(random.integers(1, 4))}
        self.states = list(self.kinds)
        self.sensors = [f"y{k}" for k in range(random.integers(1, 3))]
        self.kinds |= {name: self.pick(_SENSORS) for name in self.sensors}
        self.lines = ["substeps 2"] * self.chance(0.12)
        order = [*random.permutation(list(self.kinds))] if self.chance(0.3) else list(self.kinds)
        for place, name in enumerate(order):
            self.lines.append(f"{name}[t] {self.law(name, order[:place])}")
            if self.chance(0.08):
                self.lines.append(f"{name}[1] {self.law(name, order[:place])}")
        if self.chance(0.3):
            a, b = (self.pick(order) for _ in range(2))
            self.lines.append(f"shown[t] = tanh({a}[t]) * {self.read(b, 0)}")
        if self.chance(0.2):
            self.lines.append(f"spare[t] ~ normal({self.read(self.pick(order), 0)}, 1)")
        if self.chance(0.15):
            mean = self.mean("v", order)
            self.lines += [
                f"v[t, :] ~ multivariate_normal({mean}, C[:, :])",
                "v[t, 1..2]",
                "C[1..2, 1..2]",
            ]
            self.theta["C"] = [[2, 0.8], [0.8, 1.5]]
            self.sensors += ["v[1]", "v[2]"]
        starts = {name: f"{name}[0] {self.start(name)}" for name in sorted(self.lagged)}
        self.lines.append("load_seen[t] = load[t]")
        text = " ".join([*self.lines, *starts.values()])
        self.theta = {k: v for k, v in self.theta.items() if re.search(rf"\b{k}\b", text)}
        load = random.uniform(0.5, 1.5, STEPS + AHEAD)
        self.future, self.series = {"load": load[STEPS:]}, {"load": load[:STEPS]}
        drawn = simulate(
            [*self.lines, *starts.values()],
            self.theta,
            STEPS,
            series=self.series,
            observed=self.sensors,
            seed=seed,
        )
        conditioned = [name for name in self.sensors if self.chance(0.3)]
        if any(re.match(r"(x|y.\[1).*y.\[t-", line) for line in self.lines):
            conditioned = []  # a state cannot read from before the series
        self.lines += [line for name, line in starts.items() if name not in conditioned]
        for name in self.sensors:
            column = self.series[name] = np.array(drawn.series[name])
            first = 2 * (name in conditioned and name in starts)
            column[first:][random.random(STEPS - first) < self.pick([0, 0.3])] = np.nan

    def chance(self, p):
        return bool(self.random.random() < p)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def number(self, low, high):
        value = round(self.random.uniform(low, high), 2)
        if self.chance(0.6):
            return f"({value})"
        self.theta[name := f"c{len(self.theta)}"] = value
        return name

    def read(self, name, lag):
        self.lagged |= {name} if lag else set()
        text = f"{name}[t{-lag or ''}]"
        if self.kinds[name] in ("lognormal", "product"):
            return f"log({text})"
        return (
            f"tanh({text})"
            if self.chance(0.07) or (self.kinds[name] == "heavy" and self.chance(0.3))
            else text
        )

    def sources(self, name, earlier):
        found = [(other, 0) for other in earlier if self.chance(0.6 if name[0] != "x" else 0.3)]
        for other in self.kinds:
            if self.kinds[other] != "term" and self.chance(
                0.8 if other == name and name[0] == "x" else 0.12
            ):
                found.append((other, self.pick([1, 1, 1, 2])))
        return found

    def mean(self, name, earlier):
        terms = [self.number(-0.5, 0.5)]
        for source in self.sources(name, earlier):
            factor = self.pick(["", "", "", " * load[t]", " * (t > 2)"])
            terms.append(f"{self.number(-0.7, 0.7)} * {self.read(*source)}{factor}")
        return " + ".join(terms)

    def law(self, name, earlier):
        kind, mean, sd = self.kinds[name], self.mean(name, earlier), self.number(0.6, 1.2)
        if self.chance(0.15) and (sources := self.sources(name, earlier)):
            sd = f"{sd} * (1 + 0.4 * tanh({self.read(*sources[0])}))"
        if kind == "normal" and name[0] == "x" and self.chance(0.1):
            sd += " * (t % 1 == 0)"
        p = f"logistic({mean})"
        return {
            "normal": f"~ normal({mean}, {sd})",
            "term": f"~ normal({mean}, {sd})",
            "computed": f"= {mean}",
            "lognormal": f"~ lognormal({mean}, 0.4 * {sd})",
            "product": f"= 1.3 * exp(0.4 * ({mean}))",
            "heavy": f"~ {self.pick(['student_t(9, ', 'laplace('])}{mean}, {sd})",
            "bernoulli": f"~ bernoulli({p})",
            "categorical": f"~ categorical(0.7 * {p}, 0.3, 0.7 * (1 - {p}))",
            "binomial": f"~ binomial(2, {p})",
            "poisson": f"~ poisson(3 * {p})",
        }[kind]

    def start(self, name):
        if self.kinds[name] in ("lognormal", "product"):
            return self.pick(["= 1.5", "~ lognormal(0, 0.3)", "~ gamma(9, 9)"])
        if self.kinds[name] in (*_FINITE, "poisson"):
            return self.pick(["= 1", "~ bernoulli(0.4)", "= 0"])
        return self.pick(
            ["= 0.5", "~ normal(0.2, 1)", "~ normal(0.2, 1)", "~ bernoulli(0.4)", "~ laplace(0, 1)"]
        )

    def answers(self, method, count):
        """The filter's answer, and every summary by its group and variable."""
        given = {"model": self.lines, "theta": self.theta, "series": self.series, "N": count}
        given |= {"method": method, "quantiles": [LEVEL], "seed": self.seed + len(method)}
        sums = [self.states[0], self.sensors[0]]
        answer = particle_filter(
            **given, predict=True, horizon=AHEAD, future=self.future, cumulative=sums
        )
        hindsight = smooth(**given, paths=min(count, 2000))
        groups = {"smoothed": hindsight.smoothed}
        for group in "filtered", "predicted", "forecast", "forecast_cumulative":
            groups[group] = getattr(answer, group)
        summaries = {(g, name): own for g, part in groups.items() for name, own in part.items()}
        return answer, hindsight, summaries

    def in_parts(self, count):
        checkpoint = None
        for first, end in (0, 2), (2, 4), (4, STEPS):
            part = {name: column[first:end] for name, column in self.series.items()}
            answer = particle_filter(
                self.lines, self.theta, part, N=count, resume=checkpoint, checkpoint=True, seed=1
            )
            checkpoint = answer.checkpoint
        return answer
