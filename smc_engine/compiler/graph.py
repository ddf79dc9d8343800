"""The computation graph. It simplifies each node as it is built, and shares equal ones."""

import math
import operator
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smc_engine.compiler.operations import OPERATIONS
from smc_engine.errors import ModelError

TICK_NODES = 4096  # about 30 ms of building
_tick: ContextVar[Callable[[], None]] = ContextVar("tick", default=lambda: None)


def tick() -> None:
    _tick.get()()


@contextmanager
def ticking(report: Callable[[], None]) -> Iterator[None]:
    """Programs that are built in the block call `report` now and then, which may raise."""
    token = _tick.set(report)
    try:
        yield
    finally:
        _tick.reset(token)


class Level(IntEnum):
    """How often a value changes, and so how often it is computed."""

    UNIFORM = 0  # at most once a step
    FIXED = 1  # from coordinate to coordinate, but not from particle to particle
    VARYING = 2


@dataclass(frozen=True)
class Check:
    """What a failed `require` tells the user: "{subject} is {value}, but must be {requirement}"."""

    subject: str
    requirement: str
    place: str = ""  # such as "Line 3 (x[t] ~ ...)"
    line: int | None = None
    scored: bool = False  # whether it is about the law of an observation


@dataclass(eq=False, slots=True)
class Node:
    order: int
    operation: str  # an instruction's name, "slice", or a kind of leaf
    arguments: tuple["Node", ...]
    level: Level
    width: int = 1  # the number of coordinates
    value: Any = None  # a literal's number, a leaf's row, a slice's start, or a `Check`
    name: str = ""  # a parameter's
    guard: "Node | None" = None  # an effect happens only while this uniform is not 0

    def is_literal(self, value: float | None = None) -> bool:
        return self.operation == "literal" and value in (None, self.value)

    def parameters(self) -> list[str]:
        """The names of the parameters that the node depends on."""
        return [node.name for node in ancestors([self]) if node.name]


Bounds = tuple[Node, float, float, Check, Node | None]  # the arguments of `Graph.require`


def ancestors(nodes: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """`nodes` and all that they are computed from, arguments first, stopping short of `known`."""
    seen = {node for node in nodes if node not in known}
    waiting = list(seen)
    while waiting:
        for argument in waiting.pop().arguments:
            if argument not in seen and argument not in known:
                seen.add(argument)
                waiting.append(argument)
    return sorted(seen, key=_order)


_order = operator.attrgetter("order")
_UNIFORM = Level.UNIFORM  # an enum's member is slow to look up


def _rank(node: Node) -> tuple[bool, Level, int]:
    return node.operation != "literal", node.level, node.order


class Graph:
    def __init__(self, single_lane: bool = False, literal: bool = False) -> None:
        """With a single lane, noise that needs no argument is drawn ahead, with steps as lanes.

        A `literal` graph is not simplified, since the best form depends on what its leaves become.
        """
        self._noise_level = Level.UNIFORM if single_lane else Level.VARYING
        self._literal = literal
        self._leaves: list[int] = []
        self._unknowns = 0
        self.nodes: list[Node] = []  # each after its arguments
        self.effects: list[Node] = []
        self.deferred: list[Bounds] | None = None  # while it is a list, `require` only adds to it
        self._known: dict[tuple[Any, ...], Node] = {}

    def _new(self, operation: str, arguments: tuple[Node, ...], level: Level, **rest: Any) -> Node:
        self.nodes.append(Node(len(self.nodes), operation, arguments, level, **rest))
        return self.nodes[-1]

    def _shared(
        self, operation: str, arguments: tuple[Node, ...], level: Level, **rest: Any
    ) -> Node:
        key = (operation, arguments, *rest.values())
        if key not in self._known:
            self._known[key] = self._new(operation, arguments, level, **rest)
        return self._known[key]

    def literal(self, value: float) -> Node:
        known = self._known.get(("literal", (), value))
        return known or self._shared("literal", (), _UNIFORM, value=float(value) + 0.0)

    def parameter(self, row: int, name: str) -> Node:
        return self._shared("parameter", (), Level.UNIFORM, value=row, name=name)

    def series(self, row: int) -> Node:
        return self._shared("series", (), Level.UNIFORM, value=row)

    def unknown(self) -> Node:
        """A leaf that stands for a variable, until a substitution gives it a value."""
        self._unknowns += 1
        return self._new("unknown", (), Level.VARYING, value=self._unknowns - 1)

    def leaves_of(self, nodes: Iterable[Node]) -> int:
        """The unknowns that any of `nodes` depends on, as a set of bits."""
        leaves, found = self._leaves, 0
        for node in nodes:
            if node.order >= len(leaves):
                self._trace_leaves()
            found |= leaves[node.order]
        return found

    def _trace_leaves(self) -> None:
        leaves = self._leaves[:]  # requests share a step's graph, so the list is never half done
        for node in self.nodes[len(leaves) :]:
            bits = 1 << node.value if node.operation == "unknown" else 0
            for argument in node.arguments:
                bits |= leaves[argument.order]
            leaves.append(bits)
        self._leaves[:] = leaves

    def coordinates(self, values: NDArray[np.float64]) -> Node:
        """A constant with one value for each coordinate."""
        return self._new("coordinates", (), Level.FIXED, width=len(values), value=values)

    def triangular_product(self, matrix: NDArray[np.float64], vector: Node) -> Node:
        """The lower triangle of a constant matrix, times `vector`."""
        entries = self._new(
            "matrix", (), Level.FIXED, value=matrix[np.tri(len(matrix), dtype=bool)]
        )
        level = max(vector.level, Level.FIXED)
        return self._new("triangular_product", (entries, vector), level, width=len(matrix))

    def input(self, row: int, width: int = 1, name: str = "") -> Node:
        return self._shared("input", (), Level.VARYING, width=width, value=row, name=name)

    def draw(self, operation: str, arguments: tuple[Node, ...], width: int) -> Node:
        level = Level.VARYING if arguments else self._noise_level
        return self._new(operation, arguments, level, width=width)

    def system(self, operation: str, layout: Hashable, operands: Iterable[Node]) -> Node:
        """An instruction with any number of operands and of `result`s. See `linear.Layout`."""
        return self._shared(operation, tuple(operands), Level.VARYING, value=layout)

    def result(self, system: Node, position: int) -> Node:
        return self._shared("result", (system,), Level.VARYING, value=position)

    def slice(self, whole: Node, start: int, width: int) -> Node:
        if width == whole.width:
            return whole
        return self._shared("slice", (whole,), whole.level, width=width, value=start)

    def require(
        self, node: Node, low: float, high: float, check: Check, guard: Node | None
    ) -> None:
        """Fail with `check` where the node is outside [low, high] on a lane that has weight."""
        key = ("require", node, low, high, guard)
        outcomes = node.arguments[1:] if node.operation == "where" else (node,)
        settled = all(part.is_literal() and low <= part.value <= high for part in outcomes)
        if self.deferred is not None and not settled:
            self.deferred.append((node, low, high, check, guard))
        elif key not in self._known and not settled:
            arguments = (node, self.literal(low), self.literal(high))
            self._known[key] = self._effect("require", arguments, guard, check)

    def any_outside(self, ranges: Iterable[Sequence[Node | float]]) -> Node:
        """Whether in some triple of a node, a low and a high, the node is out of that range."""
        valid = self.literal(1)
        for node, low, high in ranges:
            valid = self.apply("both", valid, self.apply("between", low, node, high))
        return self.apply("equal", valid, 0.0)

    def add_log_weight(self, node: Node, guard: Node | None) -> None:
        self._effect("add_log_weight", (node,), guard, None)

    def _effect(
        self, name: str, arguments: tuple[Node, ...], guard: Node | None, value: Any
    ) -> Node:
        width = arguments[0].width
        effect = self._new(name, arguments, Level.VARYING, width=width, value=value, guard=guard)
        self.effects.append(effect)
        return effect

    def apply(self, operation: str, *operands: Node | float) -> Node:
        """An elementwise instruction. A single value is repeated to match a vector."""
        arguments = [item if isinstance(item, Node) else self.literal(item) for item in operands]
        width, level, plain = 1, _UNIFORM, True
        for node in arguments:
            if node.width != 1:
                if width not in (1, node.width):
                    shorter, longer = sorted([node.width, width])
                    raise ModelError(
                        f"Vectors of length {shorter} and {longer} cannot be combined."
                    )
                width = node.width
            level = node.level if node.level > level else level
            plain = plain and node.operation == "literal"
        if not self._literal and (simpler := self._simplify(operation, arguments, plain)):
            return simpler
        # As `_shared`, without its keywords: most of the time that a new model takes is spent here.
        key = operation, tuple(arguments)
        if (found := self._known.get(key)) is None:
            found = self._known[key] = Node(len(self.nodes), operation, key[1], level, width)
            self.nodes.append(found)
            if not found.order % TICK_NODES:
                tick()
        return found

    def _simplify(self, name: str, arguments: list[Node], plain: bool) -> Node | None:
        """Also puts `arguments`, which are `plain` if all are literals, in their standard order."""
        operation = OPERATIONS[name]
        if operation.commutative and _rank(arguments[0]) > _rank(arguments[1]):
            arguments.reverse()
        if plain and operation.fold:
            folded = operation.fold(*(node.value for node in arguments))
            return None if math.isnan(folded) else self.literal(folded)
        return operation.simplify(self, *arguments) if operation.simplify else None

    def sum(self, node: Node, depth: int = 4) -> Node:
        """Over the coordinates. Single values move outside, which saves passes over the vector."""
        if node.width == 1:
            return node
        a, b = self.literal(1), node
        if node.operation == "negate":
            return self.apply("negate", self.sum(node.arguments[0], depth))
        if depth and node.operation in ("add", "multiply"):
            first, second = sorted(node.arguments, key=lambda part: (part.width, part.level))
            if node.operation == "add" and (first.width == 1 or first.level < second.level):
                repeats = node.width / first.width
                lesser = self.apply("multiply", self.sum(first, depth - 1), repeats)
                return self.apply("add", lesser, self.sum(second, depth - 1))
            if node.operation == "multiply" and first.is_literal() and first.value:
                return self.apply("multiply", first, self.sum(second, depth - 1))
        if node.operation == "multiply":
            a, b = node.arguments
        return self._shared("dot", (a, b), node.level)

    def all(self, node: Node) -> Node:
        return self.apply("equal", self.sum(self.apply("equal", node, 0.0)), 0.0)
