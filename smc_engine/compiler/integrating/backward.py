"""A step back through integrated states, for their smoothed laws or for whole paths.

A normal state x = mean + factor × z goes back as z. From one z to the one before is a rotation, so
no error grows, as it would in x wherever observations without noise have pinned the state down.
"""

import itertools
from collections.abc import Mapping, Sequence

from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.integrating.forward import Forward, fold, mixing_row
from smc_engine.compiler.integrating.mixtures import mixing_law
from smc_engine.compiler.integrating.reports import JointDraw, affine_part, chooser, closed_rows
from smc_engine.compiler.integrating.structure import Structure
from smc_engine.compiler.laws import Law, draw_level
from smc_engine.compiler.linear import Normals, triangle
from smc_engine.compiler.step import Site
from smc_engine.compiler.translation import formula

# A path's memory: whether it has begun, its z or the mean and factor of z, and its finite state or
# each state's probability.
_BEGUN, _STATE = "begun", "state"
# Where a factor has nothing on its diagonal, the state must match to this share of its size.
_MATCH = 1e-9


def _z_rows(structure: Structure) -> list[str]:
    return [f"z({name})" for name in structure.normal_states]


def memory_rows(structure: Structure, drawing: bool) -> list[str]:
    chain = structure.chain
    if drawing:
        return [_BEGUN, *_z_rows(structure), _STATE]
    return [_BEGUN, *_z_rows(structure), *structure.factor_rows, *chain.rows[: len(chain.states)]]


def recall(
    structure: Structure, graph: Graph, memory: Mapping[str, Node], kept: Mapping[str, Node]
) -> dict[str, Node]:
    """The memory, which at the last step is the filter's own law or a draw from it."""
    chain, drawing, first = structure.chain, _STATE in memory, {}
    masses = [graph.apply("exp", kept[row]) for row in chain.rows[: len(chain.states)]]
    if drawing:
        first = {row: graph.draw("draw_normal", (), 1) for row in _z_rows(structure)}
        if masses:
            numbers = [graph.literal(k) for k in range(len(masses))]
            first[_STATE] = chooser(graph, masses, draw_level(graph, None))(numbers)
    else:
        diagonal = (triangle(k + 1) - 1 for k in range(len(structure.normal_states)))
        first = {structure.factor_rows[entry]: graph.literal(1) for entry in diagonal}
        first |= zip(chain.rows, masses, strict=False)
    begun = memory[_BEGUN]
    recalled = {row: graph.apply("where", begun, memory[row], node) for row, node in first.items()}
    return {**memory, **recalled}


class Backward(Forward):
    """The step again from some ancestor, with the draws and the new rows that the filter `kept`."""

    def __init__(
        self,
        structure: Structure,
        graph: Graph,
        rows: Mapping[str, Node],
        kept: Mapping[str, Node],
        memory: Mapping[str, Node],
        shared: bool,
    ) -> None:
        super().__init__(structure, structure.update, graph, rows, shared)
        self._kept, self._memory = kept, memory
        self._scores: list[Node] = []
        self.take_step()

    def weigh(self, score: Node, guard: Node | None) -> None:
        self._scores.append(self.graph.apply("where", guard, score, 0.0) if guard else score)

    def plain(self, site: Site) -> None:
        if self.split.reads(site.value) & self.split.drawn:
            self._scores.append(self.score(site, self._kept))
        else:
            super().plain(site)

    def mixing(self, site: Site, law: Law, location: int) -> Node:
        w = self._kept[mixing_row(site.name)]
        self._scores.append(mixing_law(law).log_density(w))  # its df may depend on the ancestor
        return w

    def _state_weights(self) -> list[Node]:
        """The smoothed probability of each finite state after the step."""
        chain, graph = self.structure.chain, self.graph
        if not chain.variables:
            return [graph.literal(1)]
        if _STATE in self._memory:
            return [graph.apply("equal", self._memory[_STATE], k) for k in range(len(chain.states))]
        return [self._memory[chain.probability_row(state)] for state in chain.states]

    def weigh_path(self) -> tuple[list[Node], dict[str, Node]]:
        """The log-densities of all that the path holds at this step, and its memory in these terms."""
        graph, structure, kept, z = self.graph, self.structure, self._kept, _z_rows(self.structure)
        new, _ = self.condition([], carry=True)
        if structure.chain.variables:
            pairs = zip(self._state_weights(), structure.chain.rows, strict=False)
            self._scores += [graph.apply("where", here, new[row], 0.0) for here, row in pairs]
        memory = dict(self._memory)
        for row, name in enumerate(structure.normal_states):
            entries = structure.factor_rows[triangle(row) : triangle(row + 1)]
            own = (
                graph.apply("multiply", kept[e], self._memory[z[k]]) for k, e in enumerate(entries)
            )
            here = (
                graph.apply("multiply", new[e], memory[z[k]]) for k, e in enumerate(entries[:-1])
            )
            names = {"kept": kept[name], "mean": new[name], "old": self._memory[z[row]]}
            names |= {"sd": new[entries[-1]], "old_sd": kept[entries[-1]]}
            names |= {"own": fold(graph, "add", own), "here": fold(graph, "add", here)}
            names["rest"] = formula(graph, "(kept - mean) + (own - here)", names)
            names["z"] = memory[z[row]] = formula(graph, "where(sd > 0, rest / sd, old)", names)
            pinned = f"sd == 0 and old_sd == 0 and abs(rest) <= {_MATCH} * (abs(kept) + abs(own))"
            text = f"where(sd > 0 and old_sd > 0, -0.5 * z^2 - log(sd), log({pinned}))"
            self._scores.append(formula(graph, text, names))
        return self._scores, memory

    def _smooth_branches(self) -> list[Node]:
        graph = self.graph
        weights = dict(zip(self.structure.chain.states, self._state_weights(), strict=True))
        text, probabilities = "where(weight > 0, weight * exp(own - all), 0)", []
        for branch, target in zip(self.branches, self.targets, strict=True):
            names = {
                "weight": weights[target],
                "own": branch.log_weight,
                "all": self.log_masses[target],
            }
            probabilities.append(formula(graph, text, names))
        return probabilities

    def _given_next_state(self, later: Normals, nodes: Sequence[Node], drawing: bool) -> list[int]:
        """Rows in `later`, whose first are the next z, for the z before the step and for `nodes`."""
        graph, size = self.graph, len(self.structure.normal_states)
        rows = [*map(self.normals.standard, range(size)), *map(self.affine.row, nodes)]
        solution, zero = self.solve([*self.state_rows, *rows]), graph.literal(0)
        for _ in rows:
            if drawing:
                later.add(graph.draw("draw_normal", (), 1), {})
            else:
                later.add(zero, {}, graph.literal(1))
        return [
            later.add(
                solution.mean(self.first_unobserved + row),
                {column: solution.factor(row, column) for column in range(row + 1)},
            )
            for row in range(size, size + len(rows))
        ]

    def draw(self, names: Sequence[str]) -> tuple[Mapping[str, Node], dict[str, Node]]:
        """The variables on one path, and its new memory."""
        graph, z, joint = self.graph, _z_rows(self.structure), JointDraw(self, names)
        later = Normals(graph, [], [], shared=False)
        for row in z:
            later.add(self._memory[row], {})
        solution = later.condition({}, others=self._given_next_state(later, joint.normals, True))
        values = [solution.mean(position) for position in range(len(z) + len(joint.normals))]
        pick = chooser(graph, self._smooth_branches(), draw_level(graph, None))
        numbers = {state: graph.literal(k) for k, state in enumerate(self.structure.chain.states)}
        memory = {
            _BEGUN: graph.literal(1),
            _STATE: pick([numbers[b.source] for b in self.branches]),
        }
        drawn = joint.values(values[len(z) :], pick, itertools.repeat(None))
        return drawn, memory | dict(zip(z, values, strict=False))

    def average(
        self, names: Sequence[str], levels: Sequence[float | None]
    ) -> tuple[Mapping[str, Node], dict[str, Node]]:
        """The rows of the variables' smoothed laws, and the new memory."""
        graph, structure, z = self.graph, self.structure, _z_rows(self.structure)
        nodes = list(
            dict.fromkeys(node for name in names for node in affine_part(self.split, name))
        )
        means, factor = ([self._memory[row] for row in rows] for rows in (z, structure.factor_rows))
        later = Normals(graph, means, factor, self.shared)
        rows = self._given_next_state(later, nodes, False)
        solution, size = later.condition({}, rows[: len(z)], rows[len(z) :], recurrent=True), len(z)
        entries = (solution.factor(i, j) for i in range(size) for j in range(i + 1))
        memory = dict(
            zip(
                [*z, *structure.factor_rows],
                [*map(solution.mean, range(size)), *entries],
                strict=True,
            )
        )
        probabilities = self._smooth_branches()
        for state in structure.chain.states:
            own = (
                p for p, b in zip(probabilities, self.branches, strict=True) if b.source == state
            )
            memory[structure.chain.probability_row(state)] = fold(graph, "add", own)
        moments = {n: (solution.mean(k), solution.variance(k)) for k, n in enumerate(nodes, size)}
        rows_by_name = closed_rows(
            self,
            names,
            levels,
            moments,
            lambda some: fold(graph, "add", (probabilities[k] for k in some)),
        )
        return rows_by_name, memory | {_BEGUN: graph.literal(1)}
