"""The programs and the memory that a search needs for one stretch: time 0, a cloud, or the steps."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smc_engine.caching import cached_property
from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, Node, ancestors
from smc_engine.compiler.guiding import Steering, expand
from smc_engine.compiler.integrating.forward import fold
from smc_engine.kernels.guides import EXPANSION_LANES
from smc_engine.kernels.machine import TABLE_STEPS
from smc_engine.kernels.packs import WIDTH
from smc_engine.kernels.riccati import Stretch
from smc_engine.runtime.machines import bind
from smc_engine.statespace.methods.guided import Guided
from smc_engine.statespace.methods.steering import walk_with

_LEAST_PROBABILITY = 1e-8  # below it, derivatives through its logarithm would cancel
_ROLLING_NANOSECONDS = 4.0  # for an instruction on a single path


@dataclass(frozen=True)
class _Step:
    """A step along one path. Its graph's inputs are the carried rows, and then the noises."""

    graph: Graph
    inputs: int
    noises: int
    rows: list[Node]
    cost: Node
    made: list[Node]  # the values that come straight from the noises


@dataclass(frozen=True)
class Calculus:
    steering: Steering
    inputs: int
    rows: int
    state_rows: NDArray[np.int64]
    rolling: Program
    expanding: Program
    places: NDArray[np.int64]
    move_count: int
    linear: bool  # whether the following states are affine in the variables

    @property
    def size(self) -> int:
        return len(self.steering.noises) + len(self.steering.before)

    def _floats(self) -> dict[str, int]:
        """For each step."""
        noises, after, size = len(self.steering.noises), len(self.steering.states), self.size
        return {
            "path": self.rows + noises,
            "trial": self.rows + noises,
            "moves": (after + self.steering.bent * size) * size,
            "costs": (size + 1) * size,
            "gains": noises * (len(self.steering.before) + 1),
            "spreads": noises * noises,
            "values": (after + 1) * after,
            "factors": after * after,
        }

    @property
    def step_bytes(self) -> int:
        return 8 * (sum(self._floats().values()) + self.steering.table_rows)

    @cached_property
    def step_seconds(self) -> float:
        """For one step of one Newton iteration."""
        instructions = sum(code.length for code in self.rolling.code.values())
        algebra = 90 + 2 * len(self.places) + (len(self.steering.states) + 1) * self.size**2
        return 1e-9 * (_ROLLING_NANOSECONDS * instructions + self.expanding.nanoseconds + algebra)

    def allocate(self, steps: int) -> Stretch:
        steering = self.steering
        return Stretch(
            steps=steps,
            noises=len(steering.noises),
            steered=len(steering.steered),
            states=len(steering.before),
            following=len(steering.states),
            bent=steering.bent,
            state_rows=self.state_rows,
            inputs=self.inputs,
            rows=self.rows,
            rolling=bind(self.rolling, WIDTH, 1),
            expanding=bind(self.expanding, EXPANSION_LANES, 1),
            places=self.places,
            move_count=self.move_count,
            derivatives=len(self.places),
            changes=np.zeros((self.size + 2, self.size)),
            series_rows=steering.first_row,
            guide=np.zeros((steering.table_rows, steps + TABLE_STEPS)),
            guide_stride=steps + TABLE_STEPS,
            **{name: np.zeros((steps + 1, floats)) for name, floats in self._floats().items()},
        )


def _calculus(
    steering: Steering, carried: Sequence[str], parameters: int, write: Callable[[Graph], _Step]
) -> Calculus:
    step = write(Graph())
    rolling = assemble(step.graph, step.rows or [step.cost], parameters)
    step = write(graph := _StepsAsLanes(step.inputs + step.noises))
    state_rows = [carried.index(name) for name in steering.states]
    variables = [
        *range(step.inputs, step.inputs + step.noises),
        *state_rows[: len(steering.before)],
    ]
    following = [step.rows[row] for row in state_rows]
    moves, costs = expand(
        graph, [*map(graph.input, variables)], following, steering.bent, step.cost, step.made
    )
    for row in range(step.inputs + step.noises + steering.first_row):
        graph.input(row)  # the kernel fills them all
    expanding = assemble(graph, [*moves.values(), *costs.values(), step.cost], parameters)
    places = np.array([*moves, *costs], np.int64)
    return Calculus(
        steering,
        step.inputs,
        len(carried),
        np.array(state_rows, np.int64),
        rolling,
        expanding,
        places,
        len(moves),
        linear=not set(ancestors(moves.values())).intersection(map(graph.input, variables)),
    )


class _StepsAsLanes(Graph):
    """The series' rows differ from lane to lane, so they are inputs, from `first` on."""

    def __init__(self, first: int) -> None:
        super().__init__()
        self._first = first

    def series(self, row: int) -> Node:
        return self.input(self._first + row)


@functools.lru_cache(maxsize=32)
def step_calculus(method: Guided, start: bool) -> Calculus:
    steering, sites = method.steerings[not start], method.sites.start if start else method.sites
    assert sites

    def write(graph: Graph) -> _Step:
        inputs = map(graph.input, itertools.count())
        rows = {name: graph.parameter(row, name) for row, name in enumerate(sites.parameters)}
        before = dict(zip([] if start else method.carried, inputs, strict=False))
        noises = dict(zip(steering.noises, inputs, strict=False))
        for name in steering.probabilities & before.keys():
            before[name] = graph.apply("log", graph.apply("max", before[name], _LEAST_PROBABILITY))
        new, cost = walk_with(method.plain, sites, graph, rows | before, noises)
        values = (new[name] for name in noises)
        made = [node.arguments[0] if node.operation == "exp" else node for node in values]
        return _Step(
            graph,
            len(before),
            len(noises),
            [
                steering.state(graph, name, new) if name in new else graph.literal(0)
                for name in method.carried
            ],
            cost,
            made,
        )

    return _calculus(steering, method.carried, len(sites.parameters), write)


@functools.lru_cache(maxsize=16)
def cloud_calculus(method: Guided) -> Calculus:
    """Particles as a normal law. Its parameters are the carried rows, and the states' loadings."""
    carried, states = method.carried, method.steerings[1].states

    def write(graph: Graph) -> _Step:
        numbers = (graph.parameter(row, "") for row in itertools.count())
        rows = dict(zip(carried, numbers, strict=False))
        noises = [graph.input(row) for row in range(len(states))]
        for name in states:
            terms = [graph.apply("multiply", *pair) for pair in zip(noises, numbers, strict=False)]
            rows[name] = fold(graph, "add", [rows[name], *terms])
        return _Step(graph, 0, len(states), list(rows.values()), graph.literal(0), [])

    steering = Steering(
        (), states, states, integrated=0, probabilities=frozenset(), first_row=0, start=True
    )
    return _calculus(steering, carried, len(carried) + len(states) ** 2, write)
