"""A model's step as ordered sites in one graph. Every method, and every question, starts here."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Graph, Node
from smc_engine.language.distributions import Distribution
from smc_engine.language.lines import Line
from smc_engine.language.model import Model

STEP_NUMBER_ROW = 0  # of the series; the observed columns follow, and then the covariates


@dataclass(frozen=True, eq=False)
class Site:
    """One line. Later sites read `value`: a leaf if the site has a law, and else its formula."""

    name: str
    line: Line
    value: Node
    law: Distribution | None = None
    arguments: tuple[Node, ...] = ()  # in the law's order
    column: Node | None = None  # NaN at a step where the variable is not observed
    when: Node | None = None  # where this is 0, the site is neither checked nor scored
    requirements: tuple[Node, ...] = ()  # the values of the line's
    log_factor: Node | None = None  # added to the score, where the column has been transformed

    @property
    def inputs(self) -> tuple[Node, ...]:
        return *(self.arguments if self.law else (self.value,)), *self.requirements


@dataclass(frozen=True, eq=False)
class Step:
    """From t - 1 to t or, with nothing `before`, time 0. Its graph is as the user wrote it."""

    model: Model
    graph: Graph
    parameters: dict[str, Node]  # the needed ones
    derived: tuple[Site, ...]  # parameters that are computed from those
    series: tuple[Node, ...]  # t, the observed columns and the covariates
    before: dict[str, Node]  # each carried variable at t - 1
    sites: dict[str, Site]  # each after those that it reads
    start: "Step | None"
    # The nodes that are known to be scale × exp(exponent), with those two.
    factors: Mapping[Node, tuple[Node, Node]] = field(default_factory=dict)

    @cached_property
    def random(self) -> list[Site]:
        return [site for site in self.sites.values() if site.law]

    @cached_property
    def observed(self) -> list[Site]:
        return [site for site in self.random if site.column]

    def reads(self, nodes: Iterable[Node], leaves: Iterable[Node]) -> bool:
        """Whether any of `nodes` depends on any of `leaves`."""
        return bool(self.graph.leaves_of(nodes) & self.graph.leaves_of(leaves))

    @cached_property
    def unread(self) -> frozenset[str]:
        """The random variables on which nothing depends, in this step or the next."""
        read = self.graph.leaves_of(node for site in self.sites.values() for node in site.inputs)
        return frozenset(
            site.name
            for site in self.random
            if site.name not in self.before and not read & self.graph.leaves_of([site.value])
        )

    @cached_property
    def states(self) -> list[Site]:
        """The unobserved random variables, leaving out a sensor that is merely absent."""
        return [site for site in self.random if not site.column and site.name not in self.unread]

    @cached_property
    def random_starts(self) -> list[str]:
        """The carried variables that are uncertain at time 0."""
        assert self.start
        start, draws = self.start, [site.value for site in self.start.random]
        return [
            name
            for name in self.before
            if name in start.sites and start.reads([start.sites[name].value], draws)
        ]

    def carriers(self, site: Site) -> list[str]:
        """The carried variables that hold `site`'s value: itself, or functions of it."""
        carried = (other for other in self.sites.values() if other.name in self.before)
        return [other.name for other in carried if self.reads([other.value], [site.value])]

    def deterministic_memory(self, states: Collection[str]) -> list[str]:
        """The carried `=` variables that hold on to earlier values of `states`, or of a random start."""
        computed = [self.sites[name] for name in self.before if name in self.sites]
        computed = [site for site in computed if not site.law]
        uncertain = {*states, *(site.name for site in computed if site.name in self.random_starts)}
        now = self.graph.leaves_of(site.value for site in self.random if site.name in uncertain)
        while True:
            past = self.graph.leaves_of(
                self.before[name] for name in uncertain & self.before.keys()
            )
            reads = {site.name: self.graph.leaves_of([site.value]) for site in computed}
            found = {name for name, leaves in reads.items() if leaves & (now | past)}
            if found <= uncertain:
                return [name for name, leaves in reads.items() if leaves & past]
            uncertain |= found


def running_sum(name: str) -> str:
    """The variable that sums `name` over the steps. No user's variable can have this name."""
    return f"sum({name})"
