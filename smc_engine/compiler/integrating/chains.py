"""Lists the joint values that whole-numbered states can take, and the ways from one to the next.

A carried variable's key is its value where that is a plain number. Otherwise, as for
y[t] - mu[s[t]], the key is those of the finite variables that it reads, and a row holds its value.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.laws import Law
from smc_engine.compiler.step import Site, Step
from smc_engine.compiler.substitution import Substitution, Variation
from smc_engine.compiler.translation import formula
from smc_engine.compiler.walk import Walk

Key: TypeAlias = "float | tuple[Key, ...]"
State: TypeAlias = tuple[Key, ...]

FINITE_LAWS = ("bernoulli", "categorical", "binomial")
# Past these, building the program takes over a second.
MAX_STATES, MAX_BRANCHES, _MAX_TRIALS = 256, 4096, 64


class TooManyError(Exception):
    def __init__(self, site: Site | None = None) -> None:
        self.site = site  # the one whose own values are too many, if that is the cause


@dataclass(frozen=True)
class Branch:
    """One value for each finite variable before the step, and for each finite site in it."""

    source: State
    image: Substitution
    keys: Mapping[Node, Key]  # by leaf
    log_weight: Node


def _log_masses(site: Site, law: Law) -> dict[float, Node]:
    """Of each value that is not plainly impossible."""
    graph, arguments = law.graph, list(law.arguments.values())
    if law.distribution.name == "binomial":
        if not (arguments[0].is_literal() and 0 <= arguments[0].value <= _MAX_TRIALS):
            raise TooManyError(site)
        return {k: law.log_density(graph.literal(k)) for k in range(int(arguments[0].value) + 1)}
    if law.distribution.name == "bernoulli":
        masses = [graph.apply("subtract", 1.0, arguments[0]), arguments[0]]
    else:
        total = functools.reduce(functools.partial(graph.apply, "add"), arguments)
        masses = [p if p.is_literal(0) else graph.apply("divide", p, total) for p in arguments]
    possible = [k for k, mass in enumerate(masses) if site.when or not mass.is_literal(0)]
    return {k: graph.apply("log", masses[k]) for k in possible}


def branch_out(walk: Walk, sites: Sequence[Site], trunk: Branch) -> Iterator[Branch]:
    """Every way on from `trunk` through `sites`. An observed one keeps only its own value."""
    if not sites:
        yield trunk
        return
    site, graph, source = sites[0], walk.graph, walk.step.graph
    law, column = walk.law(site, trunk.image), walk.column(site)
    walk.require(site, trunk.image)
    law.check(scored=False, guard=walk.guard(site))
    for value, log_mass in _log_masses(site, law).items():
        names = {"k": graph.literal(value), "mass": log_mass}
        if when := walk.guard(site):
            idle = "0" if column else "log(k == 0)"
            names["mass"] = formula(graph, f"where(when, mass, {idle})", names | {"when": when})
        if column:
            names["mass"] = formula(graph, "mass + log(y == k or y != y)", names | {"y": column})
        own = source.leaves_of([site.value])
        image = Variation(trunk.image, source, own, {site.value: names["k"]})
        log_weight = graph.apply("add", trunk.log_weight, names["mass"])
        keys = {**trunk.keys, site.value: float(value)}
        yield from branch_out(walk, sites[1:], Branch(trunk.source, image, keys, log_weight))


@dataclass(frozen=True)
class Chain:
    variables: tuple[str, ...] = ()  # the carried ones
    states: tuple[State, ...] = ((),)
    branches: int = 0  # in a step

    @staticmethod
    def value_row(name: str, key: Key) -> str:
        return f"{name}|{key}"

    def probability_row(self, state: State) -> str:
        """It holds a logarithm, so that no evidence can rule a state out by underflow."""
        return (
            f"P({', '.join(f'{n}: {key}' for n, key in zip(self.variables, state, strict=True))})"
        )

    @functools.cached_property
    def value_rows(self) -> dict[str, tuple[str, Key]]:
        pairs = (pair for state in self.states for pair in zip(self.variables, state, strict=True))
        return {self.value_row(*pair): pair for pair in pairs if isinstance(pair[1], tuple)}

    @functools.cached_property
    def rows(self) -> list[str]:
        return [*map(self.probability_row, self.states), *self.value_rows] if self.variables else []

    def trunk(self, walk: Walk, state: State, log_weight: Node) -> Branch:
        """Before any of the step's sites."""
        leaves = [walk.step.before[name] for name in self.variables if walk.step.before]
        values = (
            walk.rows.get(self.value_row(name, key)) or walk.graph.unknown()
            if isinstance(key, tuple)
            else walk.graph.literal(key)
            for name, key in zip(self.variables, state, strict=False)
        )
        source, images = walk.step.graph, dict(zip(leaves, values, strict=False))
        image = Variation(walk.image, source, source.leaves_of(leaves), images)
        return Branch(state, image, dict(zip(leaves, state, strict=False)), log_weight)

    def target(self, step: Step, branch: Branch) -> State:
        def key(name: str) -> Key:
            if name not in step.sites:
                return 0.0  # where a running sum starts
            node = step.sites[name].value
            if (value := branch.image(node)).is_literal():
                return float(value.value)
            return tuple(own for leaf, own in branch.keys.items() if step.reads([node], [leaf]))

        return tuple(map(key, self.variables))


def trial_walk(step: Step) -> Walk:
    """One in which nothing is known but what the equations say."""
    graph = Graph()
    rows = {name: graph.parameter(leaf.value, name) for name, leaf in step.parameters.items()}
    walk = Walk(step, graph, rows | {name: graph.unknown() for name in step.before}, scored=False)
    walk.image.images |= {site.value: graph.unknown() for site in step.random}
    return walk


def explore(
    chain: Chain, walk: Walk, sites: Sequence[Site], seeds: Iterable[State], onwards: bool = True
) -> dict[State, list[tuple[State, Node]]]:
    """The target and log-probability of each branch from the `seeds`, and from all they lead to."""
    found: dict[State, list[tuple[State, Node]]] = {}
    waiting, count = list(seeds), 0
    for state in waiting:
        if state in found:
            continue
        found[state] = []
        for branch in branch_out(walk, sites, chain.trunk(walk, state, walk.graph.literal(0))):
            found[state].append((chain.target(walk.step, branch), branch.log_weight))
            if (count := count + 1) > MAX_BRANCHES or len(found) > MAX_STATES:
                raise TooManyError
        waiting += [target for target, _ in found[state]] * onwards
    return found


def find_chain(step: Step, variables: Sequence[str], leaves: Mapping[Step, int]) -> Chain:
    """`leaves` are the finite ones of the step and of its start."""
    assert step.start
    chain, seeds = Chain(tuple(variables)), [()]
    for one in step.start, step:
        sites = [site for site in one.random if one.graph.leaves_of([site.value]) & leaves[one]]
        found = explore(chain, trial_walk(one), sites, seeds, onwards=one is step)
        seeds = [target for target, _ in found.get((), [])]  # type: ignore[misc]
    return Chain(chain.variables, tuple(found), sum(map(len, found.values())))
