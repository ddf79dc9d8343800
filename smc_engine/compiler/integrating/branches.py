"""The ways through one step's finite sites, each with its own values, weight and checks."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from smc_engine.compiler.graph import Bounds, Graph, Node
from smc_engine.compiler.integrating.affinity import DroppingZeros
from smc_engine.compiler.laws import Law
from smc_engine.compiler.step import Site
from smc_engine.compiler.substitution import Substitution
from smc_engine.compiler.translation import formula
from smc_engine.compiler.walk import Walk

Key: TypeAlias = "float | tuple[Key, ...]"
State: TypeAlias = tuple[Key, ...]
Given: TypeAlias = tuple[tuple[Node, Node], ...]  # finite leaves, each with its value

_MAX_TRIALS = 64
_MAX_SITES = 64  # in a step; each is a level of recursion
_LOG_NEGLIGIBLE = math.log(1e-9)  # the chance of a branch that no particle would ever take
_LOG_TOTAL_ERROR = 1e-9  # what rounding may leave of a law's log-masses, summed


class TooManyError(Exception):
    def __init__(self, site: Site | None = None) -> None:
        self.site = site  # the one whose own values are too many, if that is the cause


class _Picking(DroppingZeros):
    """Copies only the side of a `where` that is taken, so that a pick costs no more than its entry."""

    def __call__(self, node: Node) -> Node:
        waiting = [node]
        while waiting:
            if (part := waiting.pop()) in self:
                continue
            needed = part.arguments
            if part.operation == "where":
                test = self._known(needed[0]) if needed[0] in self else None
                if not test:
                    needed = needed[:1]
                elif test.is_literal():
                    needed = (needed[1 if test.value else 2],)
            if missing := [inner for inner in needed if inner not in self]:
                waiting += [part, *missing]
            elif len(needed) < len(part.arguments):
                self.images[part] = self._known(needed[0])
            else:
                self.images[part] = self.copy(part, [*map(self._known, needed)])
        return self._known(node)

    def _known(self, node: Node) -> Node:
        return self.images.get(node) or self._parent(node)


class BranchImage(Substitution):
    """Branches that agree on the leaves that a node reads share its copy."""

    def __init__(self, walk: Walk, given: Given, shared: dict[Given, Substitution]) -> None:
        super().__init__(walk.graph, {})
        self._walk, self._given, self._shared = walk, given, shared

    def also(self, leaf: Node, value: Node) -> "BranchImage":
        return BranchImage(self._walk, (*self._given, (leaf, value)), self._shared)

    def given(self, leaves: int) -> Given:
        leaves_of = self._walk.step.graph.leaves_of
        return tuple(pair for pair in self._given if leaves_of(pair[:1]) & leaves)

    def __call__(self, node: Node) -> Node:
        source = self._walk.step.graph
        if (given := self.given(source.leaves_of([node]))) not in self._shared:
            images = dict(given)
            self._shared[given] = _Picking(
                self._walk.image, source, source.leaves_of(images), images
            )
        return self._shared[given](node)


@dataclass(frozen=True)
class Branch:
    """One value for each finite variable before the step, and for each finite site in it."""

    source: State
    image: BranchImage
    keys: Mapping[Node, Key]  # by leaf
    log_weight: Node


class BranchChecks:
    """As on a particle, an invalid argument is an error only on a branch that has weight."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._log_weights: dict[Bounds, dict[Node, None]] = defaultdict(dict)

    @contextmanager
    def held(self) -> Iterator[list[Bounds]]:
        """The checks that the block makes, for `add`."""
        self._graph.deferred = checks = list[Bounds]()
        try:
            yield checks
        finally:
            self._graph.deferred = None

    def add(self, checks: Iterable[Bounds], log_weight: Node) -> None:
        for check in checks:
            self._log_weights[check][log_weight] = None

    def make(self) -> None:
        """Values that all lanes share are screened first, so that a valid step weighs no branch."""
        graph = self._graph
        suspect = graph.any_outside(b[:3] for b in self._log_weights if not b[0].level)
        for (node, low, high, check, guard), log_weights in self._log_weights.items():
            if not node.level:
                guard = graph.apply("both", suspect, guard) if guard else suspect
            largest = functools.reduce(functools.partial(graph.apply, "max"), log_weights)
            counts = graph.apply("less", _LOG_NEGLIGIBLE, largest)
            valid = min(max(low, 0), high)
            graph.require(graph.apply("where", counts, node, valid), low, high, check, guard)


def or_impossible(graph: Graph, log_density: Node) -> Node:
    """What invalid arguments give, on a branch that is excused, must not spoil the others."""
    return graph.apply("where", graph.apply("less", log_density, math.inf), log_density, -math.inf)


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


def _switched(
    graph: Graph, log_masses: Mapping[float, Node], when: Node, column: Node | None
) -> dict[float, Node]:
    """A site that is off is not scored. Where it is missing too, it keeps its law if that is valid."""
    names, idle = {"on": when}, "log(k == 0)"
    if column:
        total = functools.reduce(functools.partial(graph.apply, "log_add"), log_masses.values())
        names |= {"y": column, "total": total}
        idle = f"where(y == y, 0, where(abs(total) < {_LOG_TOTAL_ERROR}, mass, {idle}))"
    text = f"where(on, mass, {idle})"
    return {
        k: formula(graph, text, names | {"k": graph.literal(k), "mass": mass})
        for k, mass in log_masses.items()
    }


class Branching:
    """The ways through a step's finite `sites`."""

    def __init__(self, walk: Walk, sites: Sequence[Site]) -> None:
        if len(sites) > _MAX_SITES:
            raise TooManyError
        self.walk, self._sites, self.checks = walk, sites, BranchChecks(walk.graph)
        self._demanding = [s for s in walk.step.sites.values() if s.requirements and not s.when]
        self._broken: dict[tuple[Site, Given], list[Bounds]] = {}
        self._images: dict[Given, Substitution] = {}
        self._ways: dict[tuple[Site, Given], tuple[list[Bounds], dict[float, Node]]] = {}

    def image(self, given: Given) -> BranchImage:
        return BranchImage(self.walk, given, self._images)

    def _is_dead_end(self, branch: Branch) -> bool:
        """Whether it plainly breaks a requirement, as by stepping past an array's last entry."""
        leaves_of = self.walk.step.graph.leaves_of
        finite = leaves_of(branch.keys)
        for site in self._demanding:
            if (reads := leaves_of(site.requirements)) and not reads & ~finite:
                if (case := (site, branch.image.given(reads))) not in self._broken:
                    with self.checks.held() as checks:
                        self.walk.require(site, branch.image)
                    self._broken[case] = [check for check in checks if check[0].is_literal()]
                if self._broken[case]:
                    self.checks.add(self._broken[case], branch.log_weight)
                    return True
        return False

    def _weigh_values(
        self, site: Site, image: Substitution
    ) -> tuple[list[Bounds], dict[float, Node]]:
        """The site's checks, and each value's log-mass. An observed site keeps only its own value."""
        walk, graph = self.walk, self.walk.graph
        law, column, when = walk.law(site, image), walk.column(site), walk.guard(site)
        with self.checks.held() as checks:
            walk.require(site, image)
            law.check(scored=False, guard=when)
        masses = {k: or_impossible(graph, mass) for k, mass in _log_masses(site, law).items()}
        if when:
            masses = _switched(graph, masses, when, column)
        if column:
            for value, mass in masses.items():
                names = {"k": graph.literal(value), "mass": mass, "y": column}
                masses[value] = formula(graph, "mass + log(y == k or y != y)", names)
        for check in checks:
            if check[0].name:  # a parameter itself, which then needs no check at each step
                graph.require(*check)
        return [check for check in checks if not check[0].name], masses

    def __call__(self, trunk: Branch, place: int = 0) -> Iterator[Branch]:
        """Every way on from `trunk`."""
        if place == len(self._sites):
            if not self._is_dead_end(trunk):
                yield trunk
            return
        graph, site = self.walk.graph, self._sites[place]
        case = site, trunk.image.given(self.walk.step.graph.leaves_of(site.inputs))
        if case not in self._ways:
            self._ways[case] = self._weigh_values(site, trunk.image)
        checks, masses = self._ways[case]
        self.checks.add(checks, trunk.log_weight)
        for value, log_mass in masses.items():
            image = trunk.image.also(site.value, graph.literal(value))
            log_weight = graph.apply("add", trunk.log_weight, log_mass)
            keys = {**trunk.keys, site.value: float(value)}
            yield from self(Branch(trunk.source, image, keys, log_weight), place + 1)
