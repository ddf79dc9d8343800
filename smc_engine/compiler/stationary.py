"""`x[0] ~ stationary`: the start that a linear-Gaussian step, or a finite chain's, leaves as it is."""

from collections.abc import Sequence
from dataclasses import replace

from smc_engine.compiler.graph import Graph, Node, ancestors
from smc_engine.compiler.integrating.affinity import AffineRows, Affinity
from smc_engine.compiler.integrating.branches import State, TooManyError
from smc_engine.compiler.integrating.chains import (
    FINITE_LAWS,
    MAX_STATES,
    Chain,
    explore,
    trial_walk,
)
from smc_engine.compiler.integrating.forward import fold
from smc_engine.compiler.linear import Normals, Solution
from smc_engine.compiler.step import Site, Step
from smc_engine.compiler.substitution import Substitution
from smc_engine.compiler.walk import Walk
from smc_engine.kernels.gaussian import VANISHED
from smc_engine.language.distributions import DISTRIBUTIONS, Constraint, categorical
from smc_engine.language.lines import Line, Requirement

_NEEDS = "stationary needs linear equations with normal noise, or a chain of whole numbers"
_MAX_VARIABLES = 400  # the work grows with their cube
_FORGOTTEN = Constraint("0. These parameters give the states no single stationary law", 0, VANISHED)


class _Start:
    """Adds sites to the start's graph."""

    def __init__(self, step: Step, graph: Graph, parameters: dict[str, Node]) -> None:
        self.step, self.graph, self.lines = step, graph, step.model.initial
        self.walk: Walk = trial_walk(step)
        trial = self.walk.rows
        self.image = Substitution(graph, {trial[name]: leaf for name, leaf in parameters.items()})
        self.sites: dict[str, Site] = {}

    def behind(self, name: str, group: Sequence[str]) -> list[Site]:
        """The random sites that the variable's step reads, which must be the same at all times."""
        step, line = self.step, self.lines[name]
        if name not in step.sites or name in step.model.covariates:
            raise line.error(f"stationary needs a line for {name}[t].")
        nodes, found = [step.sites[name].value], list[Site]()
        for site in reversed(step.random):
            if step.reads(nodes, [site.value]):
                found.insert(0, site)
                nodes += site.arguments
        for other, leaf in step.before.items():
            if other not in group and step.reads(nodes, [leaf]):
                raise line.error(f"It depends on {other}, so {other}[0] must be stationary too.")
        if any(node.operation == "series" for node in ancestors(nodes)):
            raise line.error("Its step depends on t or a covariate, so it has no stationary law.")
        return found

    def _define(self, line: Line, solution: Solution, values: dict[str, Node]) -> None:
        """Variables of the start, after a check that their step is stable."""
        subject = "what the distant past leaves of itself"
        check = replace(line, requirements=(Requirement(0.0, subject, _FORGOTTEN),))
        left, name = self.image(solution.variance(0)), f"stable({line.target.name})"
        self.sites = {name: Site(name, check, left, requirements=(left,))} | self.sites
        self.sites |= {name: Site(name, self.lines[name], node) for name, node in values.items()}

    def _noise(self, name: str, line: Line, arguments: Sequence[Node], finite: bool) -> Node:
        law = categorical(len(arguments)) if finite else DISTRIBUTIONS["normal"]
        site = Site(f"stationary({name})", line, self.graph.unknown(), law, tuple(arguments))
        self.sites[site.name] = site
        return site.value

    def _check(self, site: Site, arguments: Sequence[Node]) -> None:
        """A mistake in a [t] line is named there, before it spoils the start."""
        assert site.law
        pairs = list(zip(site.law.parameters.items(), arguments, strict=True))
        wanted = [
            Requirement(
                0.0,
                f"{site.law.name}'s {name}",
                replace(rule, low=0) if rule.zero_when_drawn else rule,
            )
            for (name, rule), _ in pairs
        ]
        values, name = tuple(map(self.image, arguments)), f"valid({site.name}, {len(self.sites)})"
        line = replace(site.line, requirements=tuple(wanted))
        self.sites[name] = Site(name, line, values[0], requirements=values)

    def gaussian(self, names: Sequence[str], sites: Sequence[Site]) -> None:
        step, graph, first = self.step, self.graph, self.lines[names[0]]
        before = {row: step.before[name] for row, name in enumerate(names) if name in step.before}
        leaves = [*before.values(), *(site.value for site in sites)]
        affinity = Affinity(step.graph, step.graph.leaves_of(leaves))
        for site in (*sites, *(step.sites[name] for name in names)):
            mean, *others = site.arguments or (site.value,)
            if not affinity.holds(mean) or step.reads(others, leaves):
                raise first.error(f"{_NEEDS}, and line {site.line.number} is not linear.")
        normals = Normals.transition(self.walk.graph, len(names))
        rows = AffineRows(normals, step.graph, self.walk.image, leaves)
        for row, leaf in before.items():
            rows.bind(leaf, row)
        for site in sites:
            (offset, terms), sd = rows.form(site.arguments[0]), self.walk.image(site.arguments[1])
            rows.bind(site.value, normals.add(offset, terms, sd))
            self._check(site, [fold(self.walk.graph, "add", [offset, *terms.values()]), sd])
        solution = normals.stationary([rows.row(step.sites[name].value) for name in names])
        standard, values = [graph.literal(0), graph.literal(1)], {}
        noise = [self._noise(name, self.lines[name], standard, finite=False) for name in names]
        for row, name in enumerate(names):
            parts = (
                graph.apply("multiply", self.image(solution.factor(row, k)), noise[k])
                for k in range(row + 1)
            )
            values[name] = fold(graph, "add", [self.image(solution.mean(row)), *parts])
        self._define(first, solution, values)

    def _recurrent(
        self, chain: Chain, sites: Sequence[Site], seed: float
    ) -> dict[State, list[tuple[State, Node]]]:
        """The moves between the states that are still there after long, from all values at `seed`."""
        moves = explore(chain, self.walk, sites, [(seed,) * len(chain.variables)])
        while (reached := {target for own in moves.values() for target, _ in own}) != moves.keys():
            moves = {state: own for state, own in moves.items() if state in reached}
        return moves

    def finite(self, names: Sequence[str], sites: Sequence[Site]) -> None:
        graph, trial, first = self.graph, self.walk.graph, self.lines[names[0]]
        chain = Chain(tuple(names))
        try:
            moves, others = (self._recurrent(chain, sites, seed) for seed in (0.0, 1.0))
        except TooManyError:
            raise first.error(
                f"stationary takes a chain of up to {MAX_STATES} joint values."
            ) from None
        states = list(moves)
        if moves.keys() != others.keys() or any(isinstance(k, tuple) for s in states for k in s):
            raise first.error(f"{_NEEDS}, and the equations do not say which numbers these are.")
        # The last state has what the others leave. Staying put half the time ends any period.
        size, last = max(1, len(states) - 1), states[-1]
        chances = {
            (source, target): fold(
                trial, "add", (trial.apply("exp", p) for to, p in own if to == target)
            )
            for source, own in moves.items()
            for target in dict.fromkeys(to for to, _ in own)
        }
        normals, rows, zero = Normals.transition(trial, size), [], trial.literal(0)
        for target in states[:size]:
            inflow, terms = chances.get((last, target), zero), {}
            for row, source in enumerate(states[:size]):
                change = trial.apply("subtract", chances.get((source, target), zero), inflow)
                terms[row] = trial.apply(
                    "multiply", trial.apply("add", change, source == target), 0.5
                )
            rows.append(normals.add(trial.apply("multiply", inflow, 0.5), terms))
        solution = normals.stationary(rows)
        shares = [graph.apply("max", self.image(solution.mean(row)), 0.0) for row in range(size)]
        rest = graph.apply("subtract", 1.0, fold(graph, "add", shares))
        shares = [graph.apply("min", graph.apply("max", p, 0.0), 1.0) for p in (*shares, rest)]
        index, values = self._noise(names[0], first, shares[: len(states)], finite=True), {}
        for place, name in enumerate(names):
            keys = [graph.literal(state[place]) for state in states]  # type: ignore[arg-type]
            values[name] = keys[-1]
            for number, key in enumerate(keys[:-1]):
                values[name] = graph.apply(
                    "where", graph.apply("equal", index, number), key, values[name]
                )
        self._define(first, solution, values)


def stationary_sites(step: Step, graph: Graph, parameters: dict[str, Node]) -> dict[str, Site]:
    """For the start, whose graph and parameters these are. They read nothing else of it."""
    names = [name for name, line in step.model.initial.items() if line.stationary]
    if not names:
        return {}
    start, first = _Start(step, graph, parameters), step.model.initial[names[0]]
    if len(names) > _MAX_VARIABLES:
        raise first.error(f"stationary takes up to {_MAX_VARIABLES} variables, lags included.")
    behind = {name: start.behind(name, names) for name in names}
    finite = {
        name for name in names if any(s.law and s.law.name in FINITE_LAWS for s in behind[name])
    }
    for _ in names:  # what follows from a finite variable, as its lags do, is finite
        past = [step.before[name] for name in finite if name in step.before]
        finite |= {
            name
            for name in names
            if not behind[name] and step.reads([step.sites[name].value], past)
        }
    for is_finite, laws, solve in (
        (True, FINITE_LAWS, start.finite),
        (False, ("normal",), start.gaussian),
    ):
        if group := [name for name in names if (name in finite) == is_finite]:
            used = {site for name in group for site in behind[name]}
            sites = [replace(site, when=None) for site in step.random if site in used]
            others = [
                step.before[name] for name in names if name not in group and name in step.before
            ]
            for site in (*sites, *(step.sites[name] for name in group)):
                if (site.law and site.law.name not in laws) or step.reads(site.inputs, others):
                    raise start.lines[group[0]].error(
                        f"{_NEEDS}, and line {site.line.number} is neither."
                    )
            solve(group, sites)
    return start.sites
