"""Lists the joint values that whole-numbered states can take, and the ways from one to the next.

A carried variable's key is its value where that is a plain number. Otherwise, as for
y[t] - mu[s[t]], the key is those of the finite variables that it reads, and a row holds its value.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.integrating.branches import Branch, Branching, Key, State, TooManyError
from smc_engine.compiler.step import Site, Step
from smc_engine.compiler.walk import Walk

FINITE_LAWS = ("bernoulli", "categorical", "binomial")
# Past these, building the program takes several seconds.
MAX_STATES, MAX_BRANCHES = 256, 4096
_MAX_KEY_CHARACTERS = 2000  # a variable that remembers its whole past has a key without end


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

    @cached_property
    def value_rows(self) -> dict[str, tuple[str, Key]]:
        pairs = (pair for state in self.states for pair in zip(self.variables, state, strict=True))
        return {self.value_row(*pair): pair for pair in pairs if isinstance(pair[1], tuple)}

    @cached_property
    def rows(self) -> list[str]:
        return [*map(self.probability_row, self.states), *self.value_rows] if self.variables else []

    def trunk(self, branching: Branching, state: State, log_weight: Node) -> Branch:
        """Before any of the step's sites."""
        walk = branching.walk
        leaves = [walk.step.before[name] for name in self.variables if walk.step.before]
        values = (
            walk.rows.get(self.value_row(name, key)) or walk.graph.unknown()
            if isinstance(key, tuple)
            else walk.graph.literal(key)
            for name, key in zip(self.variables, state, strict=False)
        )
        image = branching.image(tuple(zip(leaves, values, strict=False)))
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
    waiting, count, branch_out = list(seeds), 0, Branching(walk, sites)
    for state in waiting:
        if state in found:
            continue
        if any(len(str(key)) > _MAX_KEY_CHARACTERS for key in state):
            raise TooManyError
        found[state] = []
        for branch in branch_out(chain.trunk(branch_out, state, walk.graph.literal(0))):
            found[state].append((chain.target(walk.step, branch), branch.log_weight))
            if (count := count + 1) > MAX_BRANCHES or len(found) > MAX_STATES:
                raise TooManyError
        waiting += [target for target, _ in found[state]] * onwards
    if not any(found.values()):  # left to the particles, which will name the mistake
        raise TooManyError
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
