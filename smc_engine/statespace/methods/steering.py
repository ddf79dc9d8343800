"""Which of a method's draws a guide can steer, and which carried rows it must look at."""

from collections.abc import Container, Mapping

import numpy as np

from smc_engine.compiler.assembler import assemble
from smc_engine.compiler.graph import Graph, Node, ancestors
from smc_engine.compiler.guiding import Steering, take_cost
from smc_engine.compiler.step import STEP_NUMBER_ROW, Site, Step
from smc_engine.compiler.substitution import Substitution
from smc_engine.compiler.walk import noise_row
from smc_engine.runtime.machines import Evaluator
from smc_engine.statespace.methods.method import Method, Rows, Shape

_STEPS_TRIED = np.arange(1.0, 65)


def walk_with(
    method: Method, step: Step, graph: Graph, rows: Rows, noises: Rows
) -> tuple[Rows, Node]:
    """The new rows and the cost, with nothing drawn: a site that has no noise takes a typical value."""
    given = {noise_row(site.name): noises.get(site.name, graph.literal(0)) for site in step.random}
    return method.rewrite(graph, {**rows, **given}, Shape(), start=not step.start), take_cost(graph)


def _still(step: Step) -> set[str]:
    """The normal sites whose sd is a function of t that seems always to be 0, as at most sub-steps.

    It is only for speed: they are then drawn from their own laws.
    """
    clock, graph, sds = step.series[STEP_NUMBER_ROW : STEP_NUMBER_ROW + 1], Graph(), {}
    image = Substitution(graph, dict.fromkeys(clock, graph.input(0)))
    for site in step.random:
        if site.law and site.law.of_noise:
            leaves = (node for node in ancestors(site.arguments[1:]) if not node.arguments)
            if all(leaf.is_literal() or leaf in clock for leaf in leaves):
                sds[site.name] = image(site.arguments[1])
    if all(sd.is_literal() for sd in sds.values()):
        return {name for name, sd in sds.items() if sd.is_literal(0)}
    values = Evaluator(assemble(graph, list(sds.values())))(_STEPS_TRIED[None])
    return {name for name, row in zip(sds, values, strict=True) if not row.any()}


class _Dependence:
    """What the new rows and the cost read, in a step or at time 0."""

    def __init__(self, method: Method, step: Step) -> None:
        graph, still = Graph(), _still(step)
        self.sites = [
            s
            for s in step.random
            if s.law
            and (s.law.of_noise or s.law.outline[1] != "0")
            and s.name not in still
            and (method.gaps or not s.column)
        ]
        noises = {site.name: graph.unknown() for site in self.sites}
        before = {name: graph.unknown() for name in (method.carried if step.start else ())}
        parameters = {name: graph.parameter(row, name) for row, name in enumerate(step.parameters)}
        new, cost = walk_with(method, step, graph, parameters | before, noises)
        carried = {name: new[name] for name in method.carried if name in new}

        def bits(nodes: Mapping[str, Node]) -> dict[str, int]:
            return {name: graph.leaves_of([node]) for name, node in nodes.items()}

        self.noises, self.before, self.new = bits(noises), bits(before), bits(carried)
        self.cost = graph.leaves_of([cost])
        self.draws = any(
            node.operation.startswith("draw_") for node in ancestors([cost, *carried.values()])
        )

    def needed(self, rows: set[str]) -> int:
        """The unknowns behind the cost and these new rows."""
        found = self.cost
        for name in rows & self.new.keys():
            found |= self.new[name]
        return found

    def reached(self, rows: set[str]) -> set[str]:
        """The new rows that depend on a noise, or on these old ones."""
        leaves = sum(self.noises.values()) + sum(self.before.get(name, 0) for name in rows)
        return {name for name, reads in self.new.items() if reads & leaves}


def can_steer(site: Site) -> bool:
    return bool(site.law and site.law.of_noise and not site.column)


def find_steerings(
    method: Method, step: Step, normal_states: Container[str], probabilities: frozenset[str]
) -> tuple[Steering, Steering] | None:
    """Of time 0 and of `step`, whose sites the method walks. None if it draws what is not a site."""
    assert step.start
    first, later = _Dependence(method, step.start), _Dependence(method, step)
    if first.draws or later.draws:
        return None
    reached, needed = first.reached(set()), set[str]()
    while fresh := later.reached(reached) - reached:
        reached |= fresh
    while (leaves := later.needed(needed)) and (
        fresh := {name for name, bit in later.before.items() if bit & leaves} - needed
    ):
        needed |= fresh
    kept = [name for name in method.carried if name in reached & needed]
    laws = [name for name in kept if name not in step.before or name in normal_states]
    states = (*(name for name in kept if name not in laws), *laws)

    def steering(part: _Dependence, one: Step) -> Steering:
        leaves = part.needed(needed)
        sites = [site for site in part.sites if part.noises[site.name] & leaves]
        steered, outlined = (
            tuple(s.name for s in sites if can_steer(s) == can) for can in (True, False)
        )
        return Steering(
            steered,
            outlined,
            states,
            len(laws),
            probabilities.intersection(states),
            len(one.series),
            start=not one.start,
        )

    return steering(first, step.start), steering(later, step)
