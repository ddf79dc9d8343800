"""Graph to instructions: what is needed, when it can be skipped, and where each value lives."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smc_engine.compiler.graph import TICK_NODES, Graph, Level, Node, tick
from smc_engine.compiler.operations import OPERATIONS, SYSTEMS
from smc_engine.kernels import gaussian, matrices  # noqa: F401  (they add to INSTRUCTIONS)
from smc_engine.kernels.instructions import IN_PLACE, INSTRUCTIONS
from smc_engine.kernels.machine import Area, Code, Instruction, Operand
from smc_engine.kernels.packs import WIDTH

# About this many numbers in each register keep a program within the first-level cache.
_BLOCK = 512
_CHECKS_WORTH_SCREENING = 6  # fewer take no longer to make than to screen
_PRODUCTS = ("multiply", "strong_multiply")
_LEAVES = ("literal", "parameter", "series", "coordinates", "matrix", "input", "slice", "result")
# An enum's member is slow to look up.
_VARYING, _UNIFORMS, _REGISTERS = Level.VARYING, Area.UNIFORM, Area.REGISTER
_BY_STEP = frozenset({Area.SERIES, Area.TABLE})

_Steps = dict[Node, tuple[str, tuple[Node, ...]]]


@dataclass(frozen=True)
class Program:
    """Instructions, and how many rows of each area they use. It holds no state."""

    code: dict[Level, Code]
    rows: Counter[Area]
    literals: list[float]  # the first uniforms; the parameters follow, and then `shared_rows`
    parameter_count: int
    shared_rows: NDArray[np.int64]
    constants: list[tuple[int, NDArray[np.float64]]]  # rows of the fixed area to fill
    checks: list[Node]  # the `require` with each tag, counted from 1
    lanes: int  # a program with vectors runs on exactly this many; others on any multiple of WIDTH
    nanoseconds: float  # for one lane
    workspace: int  # the floats that its linear systems take in each frame,
    presets: list[tuple[int, NDArray[np.float64]]]  # and where they begin with what


def _screen_checks(graph: Graph) -> None:
    """Skip the checks of uniform values at a step where all hold, which is found for many at once."""
    checks = [e for e in graph.effects if e.operation == "require" and not e.arguments[0].level]
    if len(checks) < _CHECKS_WORTH_SCREENING:
        return
    suspect = graph.any_outside(check.arguments for check in checks)
    for check in checks:
        check.guard = graph.apply("both", suspect, check.guard) if check.guard else suspect


def _find_guards(graph: Graph, outputs: Sequence[Node]) -> dict[Node, Node | None]:
    """The nodes that are needed, each with the uniform that must be true for it to be."""
    guards = dict.fromkeys(outputs) | {effect: effect.guard for effect in graph.effects}
    for node in reversed(graph.nodes):
        if node not in guards:
            continue
        wanted = [guards[node]] * len(node.arguments)
        if node.operation == "where" and not node.arguments[0].level and not wanted[0]:
            wanted[1:] = node.arguments[0], graph.apply("equal", node.arguments[0], 0.0)
        for argument, guard in zip(node.arguments, wanted, strict=True):
            agreed = argument.level is _VARYING and guards.get(argument, guard) is guard
            guards[argument] = guard if agreed else None
    waiting = [guard for guard in guards.values() if guard]
    while waiting:
        if (node := waiting.pop()) not in guards:
            guards[node] = None
            waiting += node.arguments
    return guards


def _fuse(needed: list[Node], outputs: Sequence[Node]) -> _Steps:
    """Each instruction's operation and arguments, with products folded into their only sum."""
    uses = Counter([*outputs, *(argument for node in needed for argument in node.arguments)])
    steps = {
        node: (node.operation, node.arguments) for node in needed if node.operation not in _LEAVES
    }
    for node in needed:
        if node.operation == "add" and node.level == Level.VARYING:
            for product, term in node.arguments, node.arguments[::-1]:
                alike = (product.level, product.width) == (node.level, node.width)
                if product.operation in _PRODUCTS and uses[product] == 1 and alike:
                    steps[node] = (f"{product.operation}_add", (*product.arguments, term))
                    del steps[product]
                    break
    return steps


def _whole(node: Node) -> Node:
    return _whole(node.arguments[0]) if node.operation == "slice" else node


def _last_uses(steps: _Steps, outputs: Sequence[Node]) -> dict[Node, list[Node]]:
    """For each instruction, the values that no later one reads."""
    seen, ending = set(map(_whole, outputs)), dict[Node, list[Node]]()
    for node, (_, arguments) in reversed(steps.items()):
        for part in map(_whole, arguments):
            if part not in seen:
                seen.add(part)
                ending.setdefault(node, []).append(part)
    return ending


@functools.lru_cache(maxsize=4096)
def _operand(area: Area, row: int, mask: int) -> Operand:
    """Programs share these, which are slow to make."""
    return Operand(area=area, row=row, mask=mask)


class _Assembler:
    def __init__(self, graph: Graph, outputs: Sequence[Node], parameter_count: int) -> None:
        self.always = graph.literal(1)
        self.guards = _find_guards(graph, outputs) | {self.always: None}
        # Uniforms go first, since a guard may have been built after the nodes that it guards.
        needed = (node for node in graph.nodes if node in self.guards)
        self.needed = sorted(needed, key=lambda node: node.level)
        widest = max(node.width for node in self.needed)
        self.lanes = max(WIDTH, _BLOCK >> (widest - 1).bit_length())
        self.literals = [node for node in self.needed if node.is_literal()]
        self.first_shared = len(self.literals) + parameter_count
        self.homes = {node: (Area.UNIFORM, row) for row, node in enumerate(self.literals)}
        self.rows = Counter({Area.REGISTER: 1})  # drivers use the first as scratch
        self.shared: dict[int, int] = {}  # a table row's place among the shared uniforms
        self.code: dict[Level, list[Instruction]] = {level: [] for level in Level}
        self.unused = self.operand(*self.homes[self.always])
        self.checks: list[Node] = []
        self.constants: list[tuple[int, NDArray[np.float64]]] = []
        self.nanoseconds, self.workspace = 0.0, 0
        self.presets: list[tuple[int, NDArray[np.float64]]] = []
        # Drivers fill every input, whether or not the program came to need it.
        for node in (*self.needed, *(node for node in graph.nodes if node.operation == "input")):
            if node.operation == "parameter":
                self.homes[node] = Area.UNIFORM, len(self.literals) + node.value
            elif node.operation in ("series", "input"):
                area = Area.SERIES if node.operation == "series" else Area.INPUT
                self.homes[node] = area, node.value
                self.rows[area] = max(self.rows[area], node.value + node.width)
            elif node.operation == "coordinates":
                self.fix(node, node.value[:, None])
            elif node.operation == "matrix":  # all lanes read the same entries, so they lie packed
                self.fix(
                    node, np.resize(node.value, (-(-len(node.value) // self.lanes), self.lanes))
                )

    def fix(self, node: Node, rows: NDArray[np.float64]) -> None:
        self.homes[node] = self.allocate(Area.FIXED, len(rows))
        self.constants.append((self.homes[node][1], rows))

    def allocate(self, area: Area, width: int) -> tuple[Area, int]:
        self.rows[area] += width
        return area, self.rows[area] - width

    def home(self, node: Node, level: Level) -> tuple[Area, int]:
        """Where code of `level` finds the node."""
        if node.operation == "slice":
            area, row = self.home(node.arguments[0], level)
            return area, row + node.value
        area, row = home = self.homes[node]
        if not level or area not in _BY_STEP:
            return home
        if area == Area.SERIES:
            _, row = in_table = self.allocate(Area.TABLE, 1)
            self.emit(Level.UNIFORM, "copy", (node,), in_table)
            self.homes[node] = in_table
        return _UNIFORMS, self.first_shared + self.shared.setdefault(row, len(self.shared))

    def operand(self, area: Area, row: int, repeated: bool = False) -> Operand:
        return _operand(area, row, 0 if area is _UNIFORMS else self.lanes - 1 if repeated else -1)

    def emit(
        self,
        level: Level,
        operation: str,
        arguments: Sequence[Node],
        out: tuple[Area, int],
        node: Node | None = None,
    ) -> None:
        width = max([(node or self.always).width, *[part.width for part in arguments]])
        operands = [self.operand(*self.home(part, level), part.width < width) for part in arguments]
        a, b, c = *operands, *[self.unused] * (3 - len(operands))
        if node and operation == "require":
            self.checks.append(node)
        _, guard = self.home((node and self.guards[node]) or self.always, level)
        function, tag = INSTRUCTIONS[operation].address, len(self.checks)
        self.code[level].append(
            Instruction(
                function=function,
                guard=guard,
                width=width,
                tag=tag,
                out=self.operand(*out),
                a=a,
                b=b,
                c=c,
            )
        )
        elements = width * (width + 1) / 4 if operation == "triangular_product" else width
        self.nanoseconds += (level is _VARYING) * elements * OPERATIONS[operation].nanoseconds

    def emit_system(self, node: Node, results: Sequence[Node]) -> None:
        """`results` have their homes already."""

        def place(part: Node) -> tuple[int, int, int]:
            area, row = self.home(part, Level.VARYING)
            return area, row, 0 if area == Area.UNIFORM else -1

        places = {part: place(part) for part in dict.fromkeys(node.arguments)}
        # The first is always fetched, or a system of plain numbers would never be worked out.
        first, *rest = node.arguments
        operands = [
            places[first],
            *(part.value if part.is_literal() else places[part] for part in rest),
        ]
        outputs = {result.value: place(result) for result in results}
        system, numbers = node.value.struct(operands, outputs, self.workspace)
        self.presets.append((self.workspace, numbers))
        self.workspace = system.end
        _, guard = self.home(self.guards[node] or self.always, Level.VARYING)
        function = INSTRUCTIONS[node.operation].address
        self.code[Level.VARYING].append(Instruction(function=function, guard=guard, system=system))
        self.nanoseconds += node.value.nanoseconds

    def emit_all(self, outputs: Sequence[Node]) -> None:
        steps = _fuse(self.needed, outputs)
        places = [(node, self.allocate(Area.OUTPUT, node.width)) for node in outputs]
        direct = {node: place for node, place in places if node.level == Level.VARYING}
        ending = _last_uses(steps, outputs)
        free = defaultdict(list, {1: [(Area.REGISTER, 0)]})
        results = defaultdict(list)
        for node in self.needed:
            if node.operation == "result":
                results[node.arguments[0]].append(node)

        def new_home(node: Node) -> tuple[Area, int]:
            if node in direct:
                return direct[node]
            spare = free[node.width]
            return spare.pop() if spare else self.allocate(Area.REGISTER, node.width)

        for number, (node, (operation, arguments)) in enumerate(steps.items(), 1):
            if not number % TICK_NODES:
                tick()
            ended = [part for part in ending.get(node, ()) if self.homes[part][0] is _REGISTERS]
            if operation in SYSTEMS:
                self.homes |= {result: new_home(result) for result in results[node]}
                self.emit_system(node, results[node])
                free[1] += [self.homes[part] for part in ended]
                continue
            overwritable = []
            if ended and operation in IN_PLACE and "slice" not in [a.operation for a in arguments]:
                overwritable = [part for part in ended if part.width == node.width]
            if operation in ("require", "add_log_weight"):
                out = Area.LOG_WEIGHT, 0
            elif node.level is not _VARYING:
                out = self.allocate(Area.FIXED if node.level else Area.TABLE, node.width)
            elif overwritable and node not in direct:
                out = self.homes[overwritable[0]]
            else:
                out = new_home(node)
            self.emit(node.level, operation, arguments, out, node)
            self.homes[node] = out
            for part in ended:
                if self.homes[part] != out:
                    free[part.width].append(self.homes[part])
        for node, place in places:
            if self.home(node, Level.VARYING) != place:
                self.emit(Level.VARYING, "copy", (node,), place)


def assemble(graph: Graph, outputs: Sequence[Node], parameter_count: int = 0) -> Program:
    """A program that performs the graph's effects and writes `outputs` to consecutive rows."""
    _screen_checks(graph)
    assembler = _Assembler(graph, outputs, parameter_count)
    assembler.emit_all(outputs)
    return Program(
        code={
            level: Code(instructions=instructions, length=len(instructions))
            for level, instructions in assembler.code.items()
        },
        rows=assembler.rows,
        literals=[node.value for node in assembler.literals],
        parameter_count=parameter_count,
        shared_rows=np.array(list(assembler.shared), np.int64),
        constants=assembler.constants,
        checks=assembler.checks,
        lanes=assembler.lanes,
        nanoseconds=assembler.nanoseconds,
        workspace=assembler.workspace,
        presets=assembler.presets,
    )
