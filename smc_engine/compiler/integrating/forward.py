"""A step of the Kalman filter and of the forward algorithm, given whatever is still drawn."""

import functools
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from smc_engine.compiler.graph import Check, Graph, Node
from smc_engine.compiler.integrating import mixtures
from smc_engine.compiler.integrating.affinity import AffineRows
from smc_engine.compiler.integrating.chains import Branch, State, branch_out
from smc_engine.compiler.integrating.split import Kind, Split, split_arguments
from smc_engine.compiler.integrating.structure import Structure
from smc_engine.compiler.laws import Law
from smc_engine.compiler.linear import Normals, Solution
from smc_engine.compiler.step import Site
from smc_engine.compiler.translation import formula
from smc_engine.compiler.walk import Walk
from smc_engine.kernels.row_algebra import ROUNDING
from smc_engine.language.distributions import DISTRIBUTIONS

Moments = dict[Node, tuple[Node, Node]]  # the mean and variance of a step's affine nodes


def mixing_row(name: str) -> str:
    return f"mixing({name})"


def fold(graph: Graph, operation: str, nodes: Iterable[Node], empty: float = 0) -> Node:
    """In pairs, whose instructions the processor can overlap."""
    level = list(nodes) or [graph.literal(empty)]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        level = [graph.apply(operation, *pair) for pair in pairs] + level[len(level) & -2 :]
    return level[0]


class Forward(Walk):
    """Call `take_step`, and then `condition` once."""

    def __init__(
        self,
        structure: Structure,
        split: Split,
        graph: Graph,
        rows: Mapping[str, Node],
        shared: bool,
    ) -> None:
        """`shared` promises that all lanes have the same rows, and that nothing is drawn into them."""
        step = split.step
        super().__init__(step, graph, rows, scored=split.scored)
        self.structure, self.split, self.shared = structure, split, shared
        states = structure.normal_states if step.before else ()
        factor = [rows[name] for name in structure.factor_rows] if states else []
        self.normals = Normals(graph, [rows[name] for name in states], factor, shared)
        leaves = [step.before[name] for name in states]
        leaves += [site.value for site in step.random if split.reads(site.value) & split.gaussian]
        self.affine = AffineRows(self.normals, step.graph, self.image, leaves)
        for row, name in enumerate(states):
            self.affine.bind(step.before[name], row)
        self.draws: dict[str, Node] = {}  # what a smoother must keep, by row
        self.branches: list[Branch] = []
        self._observed: dict[int, tuple[Node, Node]] = {}  # by row: whether it is seen, and as what
        self._observed_sites: list[tuple[Site, Node]] = []  # each with its own sd

    def weigh(self, score: Node, guard: Node | None) -> None:
        self.graph.add_log_weight(score, guard)

    def _seen(self, site: Site) -> Node:
        seen = self.guard(site, self.present(self.image(site.column or site.value)))
        assert seen
        return seen

    def plain(self, site: Site) -> None:
        column = self.column(site)
        if column and not self.split.reads(site.value) & self.split.drawn:
            self.require(site)
            self.weigh(self.law(site).score(column, self._seen(site)), self._seen(site))
        else:
            self.realize(site)
            self.draws[site.name] = self.image(site.value)

    def mixing(self, site: Site, law: Law, location: int) -> Node:
        if not (column := self.column(site)):
            return mixtures.draw_mixing(law)
        prior = self.normals.condition({}, others=[location])
        surprise = self.graph.apply("subtract", column, prior.mean(0))
        w, log_weight = mixtures.propose_mixing(law, surprise, prior.variance(0))
        self.weigh(log_weight, self._seen(site))
        return w

    def _gaussian(self, site: Site) -> None:
        assert site.law
        graph, form, column = self.graph, mixtures.NORMAL_FORMS[site.law.name], self.column(site)
        offset, terms = self.affine.form(split_arguments(site)[0][0])
        law, when = self.law(site), self.guard(site)
        # Any part of the mean that is not finite makes this sum so.
        parts = dict.fromkeys(part for part in (offset, *terms.values()) if not part.is_literal())
        law = replace(law, arguments=law.arguments | {form.location: fold(graph, "add", parts)})
        self.require(site)
        law.check(scored=bool(column), guard=when, blurred=True)
        names = dict(law.arguments)
        if form.mixing:
            w = self.mixing(site, law, self.normals.add(offset, terms))
            names["w"] = self.draws[mixing_row(site.name)] = w
        sd = formula(graph, form.sd, names)
        if when:
            offset, sd = (
                graph.apply("where", when, offset, column or 0.0),
                graph.apply("where", when, sd, 0.0),
            )
            terms = {row: graph.apply("where", when, term, 0.0) for row, term in terms.items()}
        row = self.normals.add(offset, terms, sd)
        if not self.split.known(site):
            self.affine.bind(site.value, row)
        if column:
            self._observed[row] = self._seen(site), column
            self._observed_sites.append((site, sd))

    def _computed(self, site: Site) -> None:
        """The exponential of an observed logarithm is the observation itself, unrounded."""
        split, column = self.split, self.column(site)
        if not split.reads(*site.requirements) & split.finite:
            self.require(site)
        if column and not split.reads(site.value) & (split.gaussian | split.late):
            value = self.graph.apply("where", self.present(column), column, self.image(site.value))
            self.image.images[site.value] = value

    def _score_branch(self, branch: Branch, sites: Iterable[Site]) -> Node:
        graph, log_weight = self.graph, branch.log_weight
        for site in sites:
            self.require(site, branch.image)
            if site.law and (column := self.column(site)):
                score = self.law(site, branch.image).score(column, self._seen(site))
                score = graph.apply("where", self._seen(site), score, 0.0)
                log_weight = graph.apply("add", log_weight, score)
        return log_weight

    def _enumerate(self) -> None:
        split, chain, zero = self.split, self.structure.chain, self.graph.literal(0)
        summed = [site for site in self.step.random if split.reads(site.value) & split.finite]
        scored = [
            site
            for site in self.step.sites.values()
            if site not in summed
            and (
                split.kinds[site.name] == Kind.FINITE
                if site.law
                else split.reads(*site.requirements) & split.finite
            )
        ]
        for state in chain.states if self.step.before else [()]:
            # It is added last, since the rest may not depend on any row.
            before = self.rows[chain.probability_row(state)] if state else zero
            for branch in branch_out(self, summed, chain.trunk(self, state, zero)):
                log_weight = self._score_branch(branch, scored)
                log_weight = self.graph.apply("add", before, log_weight)
                self.branches.append(replace(branch, log_weight=log_weight))

    def take_step(self) -> None:
        self.derive_parameters()
        for site in self.step.sites.values():
            if not site.law:
                self._computed(site)
                continue
            if self.split.known(site):
                self.image.images[site.value] = self.image(site.column or site.value)
            if site.log_factor and self.scored:
                self.weigh(self.image(site.log_factor), self._seen(site))
            if (kind := self.split.kinds[site.name]) == Kind.PLAIN:
                self.plain(site)
            elif kind == Kind.GAUSSIAN:
                self._gaussian(site)
        self._enumerate()
        if not self.log_evidence.is_literal(0):
            self.weigh(self.log_evidence, None)

    @functools.cached_property
    def targets(self) -> list[State]:
        """Of the branches. A prediction has none: its states may depend on what it cannot know."""
        chain = self.structure.chain
        return [chain.target(self.step, branch) if self.scored else () for branch in self.branches]

    @functools.cached_property
    def log_masses(self) -> dict[State, Node]:
        """Of each state that the step reaches, jointly with the observations."""
        groups = defaultdict(list)
        for target, branch in zip(self.targets, self.branches, strict=True):
            groups[target].append(branch.log_weight)
        return {target: fold(self.graph, "log_add", group) for target, group in groups.items()}

    @functools.cached_property
    def log_evidence(self) -> Node:
        return fold(self.graph, "log_add", self.log_masses.values(), -math.inf)

    def probability(self, branches: Iterable[int]) -> Node:
        """Of some of the branches together. Where they make up whole states, those are summed."""
        graph, groups = self.graph, defaultdict(list)
        for number in branches:
            groups[self.targets[number]].append(self.branches[number].log_weight)
        logs = (fold(graph, "log_add", group) for group in groups.values())
        return fold(
            graph,
            "add",
            (graph.apply("exp", graph.apply("subtract", log, self.log_evidence)) for log in logs),
        )

    def solve(
        self, factored: Sequence[int], others: Sequence[int] = (), recurrent: bool = False
    ) -> Solution:
        """Given the observations, which come first in the solution."""
        graph = self.graph
        # Only an observation without noise can leave nothing of a variance.
        bare = fold(
            graph, "either", (graph.apply("equal", sd, 0.0) for _, sd in self._observed_sites)
        )
        rounding = graph.apply("multiply", bare, ROUNDING)
        return self.normals.condition(
            self._observed, factored, others, rounding=rounding, recurrent=recurrent
        )

    @property
    def first_unobserved(self) -> int:
        return len(self._observed)

    @functools.cached_property
    def state_rows(self) -> list[int]:
        """Of the normal states after the step. A running sum starts at 0."""
        sites, zero = self.step.sites, self.graph.literal(0)
        return [
            self.affine.row(sites[name].value) if name in sites else self.normals.add(zero, {})
            for name in self.structure.normal_states
        ]

    def _score_observations(self, solution: Solution) -> None:
        graph = self.graph
        for position, (site, _) in enumerate(self._observed_sites):
            line, seen, sd = (
                site.line,
                self._seen(site),
                graph.apply("sqrt", solution.variance(position)),
            )
            subject = "the sd of this observation, given the earlier ones,"
            check = Check(subject, "positive and finite", line.place, line.number, scored=True)
            graph.require(sd, math.ulp(0), sys.float_info.max, check, seen)
            law = Law.of(graph, line, DISTRIBUTIONS["normal"], (solution.mean(position), sd))
            self.weigh(law.score(self.image(site.column or site.value), seen), seen)

    def condition(self, wanted: Iterable[Node], carry: bool) -> tuple[dict[str, Node], Moments]:
        """Score the observations. Returns the new rows, if they are carried, and the wanted moments."""
        states, rows = (
            self.state_rows if carry else [],
            {node: self.affine.row(node) for node in wanted},
        )
        others = list(dict.fromkeys(row for row in rows.values() if row not in states))
        solution = self.solve(
            states, others, recurrent=carry and bool(self.step.before) and not self.draws
        )
        self._score_observations(solution)
        at = {
            row: position for position, row in enumerate([*states, *others], self.first_unobserved)
        }
        moments = {
            node: (solution.mean(at[row]), solution.variance(at[row])) for node, row in rows.items()
        }
        if not carry:
            return {}, moments
        structure, sites = self.structure, self.step.sites
        means = (solution.mean(self.first_unobserved + k) for k in range(len(states)))
        factor = (solution.factor(i, j) for i in range(len(states)) for j in range(i + 1))
        new = dict(
            zip([*structure.normal_states, *structure.factor_rows], [*means, *factor], strict=True)
        )
        new |= self._chain_rows()
        plain = (name for name in structure.rows if name not in new and name in sites)
        return new | {name: self.image(sites[name].value) for name in plain}, moments

    def _chain_rows(self) -> dict[str, Node]:
        chain, graph, new = self.structure.chain, self.graph, {}
        for state in chain.states if chain.variables else ():
            mass = self.log_masses.get(state)
            log_p = (
                graph.apply("subtract", mass, self.log_evidence)
                if mass
                else graph.literal(-math.inf)
            )
            new[chain.probability_row(state)] = log_p
        for row, (name, key) in chain.value_rows.items():
            place, node = chain.variables.index(name), self.step.sites[name].value
            pairs = zip(self.targets, self.branches, strict=True)
            # An impossible state is still checked, so it gets a value that the variable can have.
            branch = next((b for target, b in pairs if target[place] == key), self.branches[0])
            new[row] = branch.image(node)
        return new
