"""A step of the Kalman filter and of the forward algorithm, given whatever is still drawn."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Bounds, Graph, Node
from smc_engine.compiler.integrating import mixtures, precision
from smc_engine.compiler.integrating.affinity import AffineRows
from smc_engine.compiler.integrating.branches import (
    Branch,
    BranchChecks,
    Branching,
    Given,
    State,
    or_impossible,
)
from smc_engine.compiler.integrating.split import Kind, Split, split_arguments
from smc_engine.compiler.integrating.structure import Structure, widest_row
from smc_engine.compiler.laws import Law
from smc_engine.compiler.linear import Normals, Solution
from smc_engine.compiler.step import Site
from smc_engine.compiler.translation import formula
from smc_engine.compiler.walk import Walk
from smc_engine.kernels.row_algebra import ROUNDING
from smc_engine.language.distributions import DISTRIBUTIONS

Moments = dict[Node, tuple[Node, Node]]  # the mean and variance of a step's affine nodes
_Held = tuple[tuple[Node, tuple[Bounds, ...]], ...]


def mixing_row(name: str) -> str:
    return f"mixing({name})"


def fold(graph: Graph, operation: str, nodes: Iterable[Node], empty: float = 0) -> Node:
    """In pairs, whose instructions the processor can overlap."""
    level = list(nodes) or [graph.literal(empty)]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        level = [graph.apply(operation, *pair) for pair in pairs] + level[len(level) & -2 :]
    return level[0]


def _add_last(graph: Graph, total: Node, term: Node) -> Node:
    """Terms that all lanes share are summed first, which is done for many steps at once."""
    if total.operation == "add" and total.level and not (term.level or total.arguments[0].level):
        shared, total = total.arguments
        term = graph.apply("add", shared, term)
    return graph.apply("add", total, term)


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
        self.targets: list[State] = []  # of the branches
        self.log_masses: dict[State, Node] = {}  # of the targets, jointly with the observations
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
            return mixtures.mixing_law(law).draw()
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
        slopes = fold(graph, "add", dict.fromkeys(c for c in terms.values() if not c.is_literal()))
        whole = slopes if offset.is_literal(0) else graph.apply("add", offset, slopes)
        law = replace(law, arguments=law.arguments | {form.location: whole})
        self.require(site)
        law.check(scored=bool(column), guard=when, blurred=True)
        precision.require_moderate(
            graph, site.line, [slopes, *filter(Node.is_literal, terms.values())], when
        )
        names = dict(law.arguments)
        if form.mixing:
            w = self.mixing(site, law, self.normals.add(offset, terms))
            names["w"] = self.draws[mixing_row(site.name)] = w
        sd = formula(graph, form.sd, names)
        if when:
            idle = column or graph.literal(0)
            if column and not self.split.known(site):
                # Where it is off and missing too, it keeps its law if that is valid.
                names = {"on": when, "y": column, "whole": whole, "sd": sd}
                when = formula(graph, "on or (y != y and abs(whole) + abs(sd) < inf)", names)
                idle = formula(graph, "where(y == y, y, 0)", names)
            offset = graph.apply("where", when, offset, idle)
            sd = graph.apply("where", when, sd, 0.0)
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

    def _score_branch(
        self, branch: Branch, sites: Iterable[Site], checks: BranchChecks
    ) -> tuple[Node, _Held]:
        """The observations' log-density, and each site's checks with that of those before it."""
        graph, total, held = self.graph, self.graph.literal(0), []
        for site in sites:
            with checks.held() as own:
                held.append((total, own))
                self.require(site, branch.image)
                if site.law and (column := self.column(site)):
                    score = self.law(site, branch.image).score(column, self._seen(site))
                    score = graph.apply("where", self._seen(site), or_impossible(graph, score), 0.0)
                    total = graph.apply("add", total, score)
        return total, tuple((earlier, tuple(own)) for earlier, own in held)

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
        graph, branch_out = self.graph, Branching(self, summed)
        reads = split.reads(*(node for site in scored for node in site.inputs))
        scores: dict[Given, tuple[Node, _Held]] = {}
        pending: dict[tuple[State, Node, _Held], list[Node]] = {}
        for state in chain.states if self.step.before else [()]:
            log_weight = self.rows[chain.probability_row(state)] if state else zero
            for branch in branch_out(chain.trunk(branch_out, state, log_weight)):
                if (case := branch.image.given(reads)) not in scores:
                    scores[case] = self._score_branch(branch, scored, branch_out.checks)
                score, held = scores[case]
                # A prediction carries nothing on, and its states may depend on what it cannot know.
                self.targets.append(chain.target(self.step, branch) if self.scored else ())
                group = self.targets[-1], score, held
                pending.setdefault(group, []).append(branch.log_weight)
                joint = _add_last(graph, branch.log_weight, score)
                self.branches.append(replace(branch, log_weight=joint))
        nothing = graph.literal(-math.inf)
        for (target, score, held), log_weights in pending.items():
            prior = fold(graph, "log_add", log_weights, -math.inf)
            for earlier, checks in held:
                possible = graph.apply("less", nothing, earlier)
                branch_out.checks.add(checks, graph.apply("where", possible, prior, nothing))
            mass = _add_last(graph, prior, score)
            self.log_masses[target] = graph.apply(
                "log_add", self.log_masses.get(target, nothing), mass
            )
        branch_out.checks.make()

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

    @cached_property
    def log_evidence(self) -> Node:
        return fold(self.graph, "log_add", self.log_masses.values(), -math.inf)

    @cached_property
    def _branch_counts(self) -> Counter[State]:
        return Counter(self.targets)

    def probability(self, branches: Iterable[int]) -> Node:
        """Of some of the branches together. Where they make up whole states, those are summed."""
        graph, groups, sizes = self.graph, defaultdict(list), self._branch_counts
        for number in branches:
            groups[self.targets[number]].append(self.branches[number].log_weight)
        logs = (
            self.log_masses[target] if len(own) == sizes[target] else fold(graph, "log_add", own)
            for target, own in groups.items()
        )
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

    @cached_property
    def state_rows(self) -> list[int]:
        """Of the normal states after the step. A running sum starts at 0."""
        sites, zero = self.step.sites, self.graph.literal(0)
        return [
            self.affine.row(sites[name].value) if name in sites else self.normals.add(zero, {})
            for name in self.structure.normal_states
        ]

    def _score_observations(self, solution: Solution) -> dict[str, Node]:
        """Returns the new rows of their widest variances."""
        graph, new = self.graph, {}
        for position, (site, own_sd) in enumerate(self._observed_sites):
            line, seen, variance = site.line, self._seen(site), solution.variance(position)
            sd = graph.apply("sqrt", variance)
            precision.require_in_range(graph, line, sd, seen)
            if widest := self.rows.get(row := widest_row(site.name)):
                new[row] = precision.require_digits(graph, line, variance, own_sd, widest, seen)
            law = Law.of(graph, line, DISTRIBUTIONS["normal"], (solution.mean(position), sd))
            self.weigh(law.score(self.image(site.column or site.value), seen), seen)
        return new

    def condition(self, wanted: Iterable[Node], carry: bool) -> tuple[dict[str, Node], Moments]:
        """Score the observations. Returns the new rows, if they are carried, and the wanted moments."""
        states = self.state_rows if carry else []
        rows = {node: self.affine.row(node) for node in wanted}
        others = list(dict.fromkeys(row for row in rows.values() if row not in states))
        solution = self.solve(
            states, others, recurrent=carry and bool(self.step.before) and not self.draws
        )
        widest = self._score_observations(solution)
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
        new |= self._chain_rows() | widest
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
            # An impossible state is still stepped from, so it gets a value that the variable can have.
            branch = next((b for target, b in pairs if target[place] == key), self.branches[0])
            new[row] = branch.image(node)
        return new
