"""Builds jointly normal variables into a graph, for the instructions in `kernels.gaussian`."""

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Graph, Node
from smc_engine.kernels.linear_system import PLACE_WORDS, UNUSED, LinearSystem
from smc_engine.kernels.packs import WIDTH, whole_packs

Place = tuple[int, int, int]
_FILLER = float(np.uint64(0x7FF8_0000_0000_0001).view(np.float64))  # a NaN that no arithmetic makes
_PACK_NANOSECONDS = 0.7  # for a multiply-add of packs in memory
_OPERAND_NANOSECONDS = 2.0  # to fetch or store one
_SHARED_LANES = 64  # estimates charge a step for this many lanes beside its particles


def triangle(size: int) -> int:
    return size * (size + 1) // 2


@dataclass(frozen=True)
class Layout:
    """All about a `LinearSystem` but its numbers. `sources` and `columns` are of the later rows."""

    shared: bool
    states: int
    observed: int
    factored: int
    results: int
    recurrent: bool
    sources: tuple[tuple[int, ...], ...]
    columns: tuple[int, ...]
    repeats: int = 0  # for `stationary`, about how many doublings

    @cached_property
    def _extents(self) -> list[int]:
        """In floats. A result takes up the columns of the pivots before it."""
        extents = list(range(1, self.states + 1))
        for sources, column in zip(self.sources, self.columns, strict=True):
            extents.append(max([column + 1, *(extents[source] for source in sources)]))
        reach = 2 * self.states * bool(self.repeats)
        for row in range(-self.results, 0):
            extents[row] = max(extents[row], reach)
            reach = extents[row] if row + self.results < self.observed + self.factored else reach
        return [whole_packs(extent) if self.shared else WIDTH * extent for extent in extents]

    @cached_property
    def nanoseconds(self) -> float:
        """For one lane."""
        extents, terms = self._extents, [source for row in self.sources for source in row]
        pivots = enumerate(extents[len(extents) - self.results :][: self.observed + self.factored])
        floats = sum(2 * (extent + WIDTH) * (self.results - pivot) for pivot, extent in pivots)
        floats = (1 + 2 * self.repeats) * floats + sum(extents[source] for source in terms)
        algebra = floats / WIDTH * _PACK_NANOSECONDS
        moved = triangle(self.states) + triangle(self.factored) + 2 * (len(terms) + len(extents))
        once = self.shared or self.repeats
        return moved * _OPERAND_NANOSECONDS / WIDTH + algebra / (_SHARED_LANES if once else WIDTH)

    def struct(
        self, operands: Sequence[Place | float], outputs: Mapping[int, Place], start: int
    ) -> tuple[LinearSystem, NDArray[np.float64]]:
        """Also what its workspace, which lies from `start` on, must begin with. The rest is 0."""
        rows, counts = len(self._extents), [0] * (self.states + 1) + [*map(len, self.sources)]
        span, results, unit = max(self._extents), self.results, 1 if self.shared else WIDTH
        sizes = {
            "inputs_at": unit * len(operands),
            "matrix_at": (rows + 1) * span,
            "gains_at": unit * (self.observed + self.factored) * (results + 1),
            "variances_at": unit * results,
            "removed_at": unit * (results + 1),
            "factor_at": unit * triangle(self.factored),
            "means_at": unit * rows,
        }
        *starts, end = itertools.accumulate(map(whole_packs, sizes.values()), initial=start)
        lengths = {
            "first_sd": 1 + triangle(self.states),
            "first_coefficient": len(self.sources),
            "first_presence": sum(counts),
            "first_value": self.observed,
            "first_offset": self.observed,
        }
        places = np.full((2 * results + triangle(self.factored), PLACE_WORDS), UNUSED, np.int64)
        places[list(outputs)] = list(outputs.values())
        firsts = dict(zip(lengths, itertools.accumulate(lengths.values()), strict=True))
        slots = [slot for slot, operand in enumerate(operands) if isinstance(operand, tuple)]
        # An operand's bits are never those of the filler, so the first pack finds a change.
        numbers = [_FILLER if isinstance(operand, tuple) else operand for operand in operands]
        system = LinearSystem(
            shared=self.shared,
            states=self.states,
            rows=rows,
            results=results,
            observed=self.observed,
            factored=self.factored,
            recurrent=self.recurrent,
            span=span,
            extents=np.array(self._extents, np.int64),
            columns=np.array([UNUSED] * self.states + list(self.columns), np.int64),
            first_terms=np.cumsum(counts, dtype=np.int64),
            sources=np.fromiter(itertools.chain(*self.sources), np.int64),
            operands=np.array([operands[slot] for slot in slots], np.int64),
            slots=np.array(slots, np.int64),
            fetched=len(slots),
            fetched_for_covariances=bisect.bisect_left(slots, firsts["first_value"]),
            end=end,
            outputs=places,
            **firsts,
            **dict(zip(sizes, starts, strict=True)),
        )
        return system, np.repeat(numbers, unit)


@dataclass(frozen=True)
class Solution:
    """Positions count through the observed rows, the factored ones and the others."""

    graph: Graph
    node: Node

    def mean(self, position: int) -> Node:
        return self.graph.result(self.node, position)

    def variance(self, position: int) -> Node:
        return self.graph.result(self.node, self.node.value.results + position)

    def factor(self, row: int, column: int) -> Node:
        """Counted within the factored rows."""
        return self.graph.result(self.node, 2 * self.node.value.results + triangle(row) + column)


@dataclass(frozen=True)
class _Row:
    offset: Node
    terms: Mapping[int, Node]
    sd: Node | None = None
    column: int | None = None  # one of the state's, in place of a new one


class Normals:
    """Normal variables that are affine in a state and in each other. Each is known by its row."""

    def __init__(
        self, graph: Graph, means: Sequence[Node], factor: Sequence[Node], shared: bool
    ) -> None:
        """The state takes the first rows. `factor` is its lower triangle, row after row.

        `shared` promises that all lanes have the same numbers.
        """
        self.graph, self._factor, self._shared = graph, factor, shared
        self._states, self._rows = len(means), [_Row(mean, {}) for mean in means]
        self._zero, self._one = graph.literal(0), graph.literal(1)

    def add(self, offset: Node, terms: Mapping[int, Node], sd: Node | None = None) -> int:
        """offset + Σ coefficient × row + sd × a new standard normal."""
        self._rows.append(_Row(offset, terms, None if sd and sd.is_literal(0) else sd))
        return len(self._rows) - 1

    def standard(self, column: int) -> int:
        """One of the standard normals behind the state."""
        self._rows.append(_Row(self._zero, {}, self._one, column))
        return len(self._rows) - 1

    def _needed(self, results: Iterable[int]) -> list[int]:
        """The later rows behind `results`, in the order in which those come to need them."""
        found: dict[int, None] = {}
        for result in results:
            fresh, waiting = set(), [result]
            while waiting:
                row = waiting.pop()
                if row >= self._states and row not in found and row not in fresh:
                    fresh.add(row)
                    waiting += self._rows[row].terms
            found |= dict.fromkeys(sorted(fresh))
        return list(found)

    def _instruction(
        self, name: str, results: Sequence[int], given: Sequence[Node], **layout: int
    ) -> Solution:
        """`given` are the operands that are not the rows': the rounding, presences and values."""
        needed = self._needed(results)
        numbers = {row: number for number, row in enumerate([*range(self._states), *needed])}
        rows = [self._rows[row] for row in needed]
        rows += [_Row(self._zero, {})] * (self._states * (name == "stationary"))  # as scratch
        rows += [_Row(self._zero, {row: self._one}) for row in results]
        fresh = itertools.count(self._states)
        columns = [
            UNUSED if not row.sd else next(fresh) if row.column is None else row.column
            for row in rows
        ]
        shape = Layout(
            shared=self._shared,
            states=self._states,
            results=len(results),
            sources=tuple(tuple(numbers[source] for source in row.terms) for row in rows),
            columns=tuple(columns),
            **layout,  # type: ignore[arg-type]
        )
        operands = [given[0], *self._factor, *(row.sd or self._zero for row in rows)]
        operands += [coefficient for row in rows for coefficient in row.terms.values()]
        operands += [*given[1:], *(row.offset for row in (*self._rows[: self._states], *rows))]
        return Solution(self.graph, self.graph.system(name, shape, operands))

    def condition(
        self,
        observed: Mapping[int, tuple[Node, Node]],
        factored: Sequence[int] = (),
        others: Sequence[int] = (),
        *,
        rounding: Node | None = None,
        recurrent: bool = False,
    ) -> Solution:
        """`observed` has, by row, whether the row is seen and its value.

        What an observation leaves of a variance is taken for 0 below the share `rounding`.
        """
        presences, values = ([pair[part] for pair in observed.values()] for part in (0, 1))
        return self._instruction(
            "condition",
            [*observed, *factored, *others],
            [rounding or self._zero, *presences, *values],
            observed=len(observed),
            factored=len(factored),
            recurrent=recurrent,
        )

    @classmethod
    def transition(cls, graph: Graph, size: int) -> "Normals":
        """A state to build the rows of `stationary` on."""
        identity = [graph.literal(i == j) for i in range(size) for j in range(i + 1)]
        return cls(graph, [graph.literal(0)] * size, identity, shared=False)

    def stationary(self, following: Sequence[int]) -> Solution:
        """The law of a state whose next values are `following`. See `gaussian.stationary`."""
        return self._instruction(
            "stationary",
            following,
            [self._zero],
            observed=0,
            factored=len(following),
            recurrent=False,
            repeats=12,
        )
