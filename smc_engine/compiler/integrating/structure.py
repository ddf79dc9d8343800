"""Decides which of a step's variables need no particles.

Every normal variable starts as a candidate, and so does every one with few values. A candidate is
struck off when some line uses it in a way that cannot be integrated, until no line does.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Node, ancestors
from smc_engine.compiler.integrating.affinity import Affinity, union
from smc_engine.compiler.integrating.branches import TooManyError
from smc_engine.compiler.integrating.chains import (
    FINITE_LAWS,
    MAX_BRANCHES,
    MAX_STATES,
    Chain,
    find_chain,
)
from smc_engine.compiler.integrating.logarithms import in_logarithms, logarithm_of
from smc_engine.compiler.integrating.mixtures import NORMAL_FORMS
from smc_engine.compiler.integrating.reversal import with_terms_folded
from smc_engine.compiler.integrating.split import Kind, Split, split_arguments
from smc_engine.compiler.step import Site, Step

# An exact filter's work grows with the cube of its Gaussian variables, and its program with the square.
MAX_GAUSSIAN_STATES, MAX_GAUSSIAN_SITES = 400, 2000
# With particles that work is done for each of them. Past these it costs a thousand plain particles.
_MAX_SHARED_SITES, _MAX_SHARED_BRANCHES = 64, 128
_MAX_CHOICES = 16  # between factors, each of which takes two searches; then all factors are drawn


@dataclass(frozen=True)
class Obstacle:
    site: Site
    cause: str


@dataclass
class _Block:
    """The candidates of one kind."""

    struck: set[Node] = field(default_factory=set)
    leaves: dict[Step, int] = field(default_factory=dict)  # of the step and of its start
    carried: list[str] = field(default_factory=list)


def _relevant(step: Step, carried: list[str]) -> int:
    """The unknowns that an observation, a requirement or a carried variable depends on."""
    leaves_of, needed = step.graph.leaves_of, 0
    for site in reversed(step.sites.values()):
        needed |= leaves_of([site.value] if site.name in carried else ())
        if not site.law:
            needed |= leaves_of(site.requirements)
        elif site.column or needed & leaves_of([site.value]):
            needed |= leaves_of(site.inputs)
    return needed


class _Search:
    def __init__(self, step: Step, gaps: frozenset[str]) -> None:
        assert step.start
        self.step, self.steps = step, (step.start, step)
        self.gaps = gaps | set(map(logarithm_of, gaps))
        self.relevant = {one: _relevant(one, list(step.before)) for one in self.steps}
        self.gaussian, self.finite, self.chain = _Block(), _Block(), Chain()
        self.obstacles: list[Obstacle] = []
        self._products: dict[Step, list[tuple[int, int]]] = {}

    def uncertain(self, one: Step, site: Site) -> bool:
        """Whether something that matters depends on a value of the site that is not given."""
        given = site.column and site.name not in self.gaps
        return not given and bool(self.relevant[one] & one.graph.leaves_of([site.value]))

    def _gather(self, block: _Block, laws: tuple[str, ...], taken: list[str]) -> None:
        """The candidate sites, and the carried variables that they reach."""
        for one in self.steps:
            sites = (
                s for s in one.random if s.law and s.law.name in laws and self.uncertain(one, s)
            )
            block.leaves[one] = one.graph.leaves_of(
                s.value for s in sites if s.value not in block.struck
            )
        before, reached = self.step.before, set[str]()
        free = [name for name in before if before[name] not in block.struck and name not in taken]
        while fresh := [
            name
            for one in self.steps
            for name in free
            if name not in reached
            and name in one.sites
            and one.graph.leaves_of([one.sites[name].value]) & block.leaves[one]
        ]:
            reached.update(fresh)
            block.leaves[self.step] |= self.step.graph.leaves_of(before[name] for name in fresh)
        block.carried = [name for name in free if name in reached]

    def _strike(self, block: _Block, one: Step, leaves: int) -> None:
        unknowns = (*one.before.values(), *(site.value for site in one.random))
        block.struck.update(leaf for leaf in unknowns if one.graph.leaves_of([leaf]) & leaves)

    def _blame(self, one: Step, site: Site, leaves: int, cause: str) -> None:
        if not self.obstacles:
            named = [*one.before.items(), *((other.name, other.value) for other in one.random)]
            name = next(name for name, leaf in named if one.graph.leaves_of([leaf]) & leaves)
            self.obstacles.append(Obstacle(site, cause.format(name)))

    def _takes_integrated(self, one: Step, site: Site, leaves: int) -> bool:
        """Whether the site is one of `leaves`, or else is only ever scored."""
        scored = site.column and not self.uncertain(one, site)
        return bool(scored or one.graph.leaves_of([site.value]) & leaves)

    def _consumers(self, one: Step) -> Iterator[Site]:
        """Last first, so that what is struck off passes to its parents within one round."""
        for site in reversed(one.sites.values()):
            if not site.law or site.column or self.uncertain(one, site):
                yield site

    def _nonlinear_uses(self, one: Step) -> int:
        """The Gaussian candidates that must go. Products of two are noted, since either may."""
        leaves, leaves_of = self.gaussian.leaves[one], one.graph.leaves_of
        affinity, certain = Affinity(one.graph, leaves), 0
        for site in self._consumers(one):
            affine, fixed = list[Node](), [*site.requirements]
            if site.name in self.step.before:
                (affine if site.name in self.gaussian.carried else fixed).append(site.value)
            if site.law:
                remaining = leaves & ~certain & ~leaves_of(fixed)
                normal = site.law.name in NORMAL_FORMS and self._takes_integrated(
                    one, site, remaining
                )
                location, others = split_arguments(site) if normal else ([], site.arguments)
                affine, fixed = [*affine, *location], [*fixed, *others]
            own = [leaves_of(fixed) & leaves, 0]
            for node in affine:
                own = [a | b for a, b in zip(own, affinity.obstacles(node), strict=True)]
            if any(own) and not self.obstacles:
                inner = set(ancestors([*affine, *fixed]))
                lines = (s for s in one.sites.values() if not s.law and s.value in inner)
                first = next((s for s in lines if not affinity.holds(s.value)), site)
                cause = "this line uses {} other than as a term in a normal mean"
                self._blame(one, first, own[0] or own[1], cause)
            certain |= own[0]
        self._products[one] = affinity.products
        return certain

    def _sampled_uses(self, one: Step) -> int:
        """The finite candidates that something drawn, or Gaussian, depends on."""
        leaves, leaves_of, struck = self.finite.leaves[one], one.graph.leaves_of, 0
        for site in self._consumers(one):
            apart = site.name in self.step.before and site.name not in self.finite.carried
            own = leaves_of([site.value] if apart else ()) & leaves
            gaussian = leaves_of([*site.inputs, site.value]) & self.gaussian.leaves[one]
            if site.law and (
                gaussian or not self._takes_integrated(one, site, leaves & ~struck & ~own)
            ):
                own |= leaves_of(site.inputs) & leaves
            if own:
                self._blame(one, site, own, "this line ties a continuous state to the discrete {}")
            struck |= own
        return struck

    def _narrow(
        self,
        block: _Block,
        laws: tuple[str, ...],
        taken: list[str],
        misuses: Callable[[Step], int],
    ) -> None:
        while True:
            self._gather(block, laws, taken)
            found = {one: misuses(one) for one in self.steps if block.leaves[one]}
            if not any(found.values()):
                return
            for one, leaves in found.items():
                self._strike(block, one, leaves)

    def sites(self, block: _Block) -> list[Site]:
        return [
            site
            for one in self.steps
            for site in one.random
            if one.graph.leaves_of([site.value]) & block.leaves[one]
        ]

    def give_up(self, block: _Block, cause: str, site: Site | None = None) -> None:
        sites = [site] if site else self.sites(block)
        block.struck.update(site.value for site in sites)
        self.obstacles.append(Obstacle(sites[-1], cause))

    def _narrow_gaussian(self) -> int:
        """Returns how many candidates are left."""
        self._narrow(self.gaussian, tuple(NORMAL_FORMS), [], self._nonlinear_uses)
        return sum(map(int.bit_count, self.gaussian.leaves.values()))

    def find_gaussian(self) -> None:
        """Of two candidates that multiply each other, keep the one with which more are left."""
        for choices in itertools.count():
            self._narrow_gaussian()
            left = [one for one in self.steps if self.gaussian.leaves[one] and self._products[one]]
            if not left:
                return
            one, struck, outcomes = left[0], self.gaussian.struck, []
            pairs = [*self._products[one], *(pair[::-1] for pair in self._products[one])]
            for kept in pairs[0] if choices < _MAX_CHOICES else [-1]:
                self.gaussian.struck = set(struck)
                self._strike(self.gaussian, one, union(other for own, other in pairs if own & kept))
                outcomes.append((self._narrow_gaussian(), self.gaussian.struck))
            _, self.gaussian.struck = max(outcomes, key=lambda outcome: outcome[0])

    def find_finite(self) -> None:
        while True:
            self._narrow(self.finite, FINITE_LAWS, self.gaussian.carried, self._sampled_uses)
            try:
                if any(self.finite.leaves.values()):
                    self.chain = find_chain(self.step, self.finite.carried, self.finite.leaves)
                return
            except TooManyError as error:
                cause = (
                    f"the discrete states take over {MAX_STATES} joint values, "
                    f"or change in over {MAX_BRANCHES:,} ways"
                )
                self.give_up(
                    self.finite,
                    "this line has too many values" if error.site else cause,
                    error.site,
                )

    def first_obstacle(self) -> Obstacle | None:
        """The root cause of there being anything to draw."""
        for one in reversed(self.steps):
            for site in one.random:
                assert site.law
                name, form = site.law.name, NORMAL_FORMS.get(site.law.name)
                blurred = one.graph.leaves_of(site.inputs) & self.gaussian.leaves[one]
                if self.uncertain(one, site) and not form and name not in FINITE_LAWS:
                    missing = " where it is missing" * bool(site.column)
                    return Obstacle(site, f"{site.name} has to be drawn from {name}{missing}")
                if (
                    form
                    and form.mixing
                    and (self.uncertain(one, site) or (site.column and blurred))
                ):
                    return Obstacle(
                        site, f"{name} is normal only given a spread that has to be drawn"
                    )
        return self.obstacles[0] if self.obstacles else None

    def run(self) -> None:
        self.find_gaussian()
        size = len(self.sites(self.gaussian)) + len(self.step.observed)
        states = len(self.gaussian.carried)
        if any(self.gaussian.leaves.values()) and (
            states > MAX_GAUSSIAN_STATES or size > MAX_GAUSSIAN_SITES
        ):
            limits = (
                f"{MAX_GAUSSIAN_STATES} normal states, or {MAX_GAUSSIAN_SITES:,} normal variables"
            )
            self.give_up(self.gaussian, f"the model has over {limits} in a step")
            self.find_gaussian()
        self.find_finite()
        if not self.first_obstacle():
            return
        if self.sites(self.gaussian) and max(states, size // 2) > _MAX_SHARED_SITES:
            self.give_up(self.gaussian, "")
            self.find_gaussian()
        if self.chain.branches > _MAX_SHARED_BRANCHES:
            self.chain = Chain()
            self.give_up(self.finite, "")
            self.find_finite()


def widest_row(name: str) -> str:
    """See `precision.require_digits`."""
    return f"widest({name})"


@dataclass(frozen=True, eq=False)
class Structure:
    """A step, restated in logarithms where that helps, and what is integrated out of it."""

    step: Step
    normal_states: tuple[str, ...]  # the carried variables that are jointly normal
    chain: Chain
    obstacle: Obstacle | None  # None if nothing has to be drawn
    start: Split
    update: Split
    prediction: Split  # with nothing observed

    @property
    def integrates(self) -> bool:
        return bool(self.start.chosen or self.update.chosen)

    def split(self, start: bool, scored: bool) -> Split:
        return self.start if start else self.update if scored else self.prediction

    @cached_property
    def factor_rows(self) -> list[str]:
        """Of the normal states' Cholesky factor, whose lower triangle is carried."""
        names = self.normal_states
        return [f"factor({a}, {b})" for row, a in enumerate(names) for b in names[: row + 1]]

    @cached_property
    def rows(self) -> list[str]:
        """What is carried. A normal state's own row holds its mean."""
        own = [name for name in self.step.before if name not in self.chain.variables]
        sensors = self.step.observed if self.normal_states else ()
        widest = (widest_row(s.name) for s in sensors if self.update.kinds[s.name] == Kind.GAUSSIAN)
        return [*own, *self.factor_rows, *self.chain.rows, *widest]


def _search(step: Step, gaps: frozenset[str]) -> _Search:
    search = _Search(in_logarithms(step), gaps)
    search.find_gaussian()
    restated = [name for name in step.before if name not in search.step.before]
    useful = [name for name in restated if logarithm_of(name) in search.gaussian.carried]
    if useful != restated:
        search = _Search(in_logarithms(step, useful), gaps)
    search.run()
    return search


@functools.lru_cache(maxsize=32)
def find_structure(step: Step, gaps: frozenset[str]) -> Structure:
    """`gaps` are the observed variables that are missing somewhere."""
    search = _search(step, gaps)
    if search.first_obstacle() and search.finite.struck:
        folded = with_terms_folded(step)
        if folded is not step and not (other := _search(folded, gaps)).first_obstacle():
            search = other

    def split(one: Step, scored: bool) -> Split:
        gaussian, finite = search.gaussian.leaves[one], search.finite.leaves[one]
        return Split(one, gaussian, finite, search.relevant[one], search.gaps, scored)

    start, restated_step = search.steps
    return Structure(
        restated_step,
        tuple(search.gaussian.carried),
        search.chain,
        search.first_obstacle(),
        split(start, True),
        split(restated_step, True),
        split(restated_step, False),
    )
