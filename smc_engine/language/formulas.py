"""One statement's formulas, made ready to be written out for any values of the indices."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from smc_engine.errors import ModelError
from smc_engine.language import folding
from smc_engine.language.distributions import Constraint
from smc_engine.language.extents import Extents
from smc_engine.language.lines import TIME, Budget, Requirement, lagged
from smc_engine.language.names import MAX_INDEX, Names, entry_name, split_entry
from smc_engine.language.slices import EACH, Over, is_slice
from smc_engine.language.statements import Entry, Equation, is_relative
from smc_engine.language.syntax import NOW, Call, Chain, Expression, Reference, walk

# A tree is walked once and becomes closures, since a formula may be written out 10,000 times.
Writer: TypeAlias = Callable[[], Expression]
Time: TypeAlias = str | int | None  # of the line being written: NOW, a step, or none


class Formulas:
    def __init__(self, equation: Equation, names: Names, extents: Extents, budget: Budget) -> None:
        self._equation, self._names, self._extents, self._budget = equation, names, extents, budget
        self.values: dict[str, float] = {}  # of the indices
        self.time: Time = None
        self.requirements: list[Requirement] = []  # that the picks written so far bring
        # Turns a value and its requirements into a line of their own, and names that.
        self.set_apart: Callable[[Expression, list[Requirement]], Expression] = lambda v, _: v
        self._tests: list[tuple[Expression, bool]] = []  # of the `where`s around this point
        # A line without arrays stays exactly as it was written.
        self._folds = any(
            isinstance(node, Over) or (isinstance(node, Entry) and names.subscripts(node))
            for node in equation.nodes
        ) or bool(names.free_indices(*equation.targets))

    def index_values(self, index: str) -> range:
        if index.startswith(":"):
            return range(self._extents.slice_length(self._equation, index))
        if index not in self._names.indices:
            raise ModelError(f"'{index}' is not an index. Declare it: '{index} in 1..3'.")
        return self._names.indices[index]

    def repeats(self, indices: Sequence[str]) -> int:
        return math.prod(len(self.index_values(index)) for index in indices)

    def each(self, indices: Sequence[str]) -> Iterator[None]:
        """Sets the indices to each of their values in turn, the last one fastest."""
        values = self.values
        for chosen in itertools.product(*(map(float, self.index_values(i)) for i in indices)):
            values.update(zip(indices, chosen, strict=True))
            yield
        for index in indices:
            del values[index]

    def size(self, node: Expression) -> int:
        """The terms that writing it out takes: names, numbers and calls."""
        if isinstance(node, Chain):
            return sum(map(self.size, [node.first, *(operand for _, operand in node.rest)]))
        if not isinstance(node, Call):
            return 1
        inner = sum(map(self.size, node.arguments))
        if isinstance(node, Over):
            return inner * self.repeats(node.indices)
        return 1 + inner - len(node.arguments) * isinstance(node, Entry)

    def writer(self, node: Expression, bound: frozenset[str], fold: bool = False) -> Writer:
        """`bound` are the indices that have a value at this point."""
        fold = fold or self._folds
        if isinstance(node, float):
            return lambda: node
        if isinstance(node, Reference):
            return self._name(node, bound, fold)
        if isinstance(node, Chain):
            operands = [node.first, *(operand for _, operand in node.rest)]
            writers = [self.writer(operand, bound, fold) for operand in operands]
            return self._chain([symbol for symbol, _ in node.rest], writers, fold)
        if isinstance(node, Entry):
            return self._entry(node, bound)
        if isinstance(node, Over):
            several, name = self.several(node, bound), node.name
            if name == "sum":
                return lambda: folding.added(several())
            return lambda: folding.call(name, *several())
        return self._call(node.name, [self.writer(a, bound, fold) for a in node.arguments], fold)

    def several(self, node: Expression, bound: frozenset[str]) -> Callable[[], list[Expression]]:
        """The values of a formula over indices, or the one value of any other."""
        if not isinstance(node, Over):
            write = self.writer(node, bound)
            return lambda: [write()]
        indices = node.indices
        if taken := bound.intersection(indices):
            raise ModelError(f"The index {min(taken)} is in use here already. Sum over another.")
        write = self.writer(node.arguments[0], bound.union(indices))
        return lambda: [write() for _ in self.each(indices)]

    def argument(self, node: Expression, bound: frozenset[str]) -> Callable[[], list[Expression]]:
        """A distribution's argument, which a `:` turns into several."""
        if isinstance(node, Over) and node.name == EACH:
            return self.several(node, bound)
        write = self.writer(node, bound)
        return lambda: [write()]

    def _name(self, node: Reference, bound: frozenset[str], fold: bool) -> Writer:
        name, values = node.name, self.values
        if name in bound:
            return lambda: values[name]
        if name in self._names.indices:
            raise ModelError(
                f"The index {name} has no value here. Put it on the left, or write sum({name}, ...)."
            )
        if node == TIME:
            return self._step_number
        value = self._names.numbers.get(name, node) if fold else node
        return lambda: value

    def _step_number(self) -> Expression:
        if self.time is None:
            raise ModelError("A parameter cannot depend on t.")
        return TIME

    @staticmethod
    def _chain(symbols: list[str], writers: list[Writer], fold: bool) -> Writer:
        first, rest = writers[0], list(zip(symbols, writers[1:], strict=True))
        if not fold:
            return lambda: Chain(first(), tuple([(symbol, write()) for symbol, write in rest]))
        if symbols[0] not in ("*", "and") or "%" in symbols:
            return lambda: folding.chain(symbols, [write() for write in writers])

        def product() -> Expression:
            """Stops at a leading zero, so that (i > 1) * x[i-1] never reads x[0]."""
            if isinstance(leading := first(), float) and not leading:
                return 0.0
            return folding.chain(symbols, [leading, *[write() for _, write in rest]])

        return product

    def _call(self, name: str, writers: list[Writer], fold: bool) -> Writer:
        if name == "total":
            return lambda: self._total(writers[0])
        if not fold:
            return lambda: Call(name, tuple([write() for write in writers]))
        if name != "where":
            return lambda: folding.call(name, *[write() for write in writers])

        def choose() -> Expression:
            if isinstance(test := writers[0](), float):
                return writers[1 if test else 2]()
            branches = []
            for holds, write in (True, writers[1]), (False, writers[2]):
                self._tests.append((test, holds))
                branches.append(write())
                self._tests.pop()
            return folding.where(test, *branches)

        return choose

    def _total(self, write: Writer) -> Expression:
        if self.time is None or (isinstance(self.time, int) and self.time <= 0):
            raise ModelError("total() sums over a row's sub-steps, so it needs a [t] line.")
        count, value = len(self.requirements), write()
        if own := self.requirements[count:]:  # which must hold at every sub-step
            del self.requirements[count:]
            value = self.set_apart(value, own)
        return Call("total", (value,))

    def whole(self, value: Expression, what: str) -> int:
        if not isinstance(value, float):
            unknown = next((str(r) for r in walk(value) if isinstance(r, Reference)), "")
            hint = f" If {unknown} is an index, declare it: '{unknown} in 1..3'."
            raise ModelError(
                f"{what} must follow from indices and numbers.{hint * unknown.isidentifier()}"
            )
        if not value.is_integer() or abs(value) > MAX_INDEX:
            raise ModelError(f"{what} is {value:g}, but must be a whole number.")
        return int(value)

    def time_writer(self, entry: Entry, bound: frozenset[str]) -> Callable[[], tuple[bool, int]]:
        """Whether the entry's time counts from t, and how far."""
        written, what = entry.arguments[0], f"The time in {entry.name}[...]"
        if relative := is_relative(written):
            written = _without_time(written)
        write = self.writer(written, bound, fold=True)
        if not self._names.free_indices(written) and self._names.is_static(written):
            fixed = relative, self.whole(write(), what)
            return lambda: fixed
        return lambda: (relative, self.whole(write(), what))

    def _at(self, name: str, relative: bool, offset: int) -> Reference:
        """A variable at a time, if the line being written may read that."""
        now = self.time
        if isinstance(now, int) and now > 0 and not relative and offset <= now:
            substeps = self._names.substeps
            return lagged(name, now * substeps - offset * (substeps if offset > 0 else 1))
        if offset <= 0 and now is not None and relative == (now == NOW or int(now) > 0):
            return lagged(name, -offset) if relative else Reference(name, offset)
        shown = Reference(name, (f"t{offset:+}" if offset else NOW) if relative else offset)
        if now is None:
            raise ModelError(f"A parameter cannot depend on {shown}.")
        if now == NOW or int(now) > 0:
            raise ModelError(
                f"A [{now}] line reads parameters, [t] and earlier steps, not {shown}."
            )
        raise ModelError(f"A [0] line reads parameters and other starts, not {shown}.")

    def position_writers(self, entry: Entry, bound: frozenset[str]) -> list[Writer]:
        def writer(axis: int, subscript: Expression) -> Writer:
            write = self.writer(subscript, bound, fold=True)
            if not isinstance(subscript, Reference) or not is_slice(subscript):
                return write
            first, values = self._extents.fixed[entry.name, axis].start, self.values
            return lambda: first + values[subscript.name]

        return [writer(*pair) for pair in enumerate(self._names.subscripts(entry))]

    def checked(self, name: str, position: Sequence[Expression]) -> str:
        """The name of an array's entry, which must be one that it has."""
        what = f"An index of {name}"
        whole = [self.whole(value, what) for value in position]
        for axis, value in enumerate(whole):
            if (values := self._extents.fixed.get((name, axis))) is None:
                self._extents.read[name, axis].add(value)
            elif value not in values:
                raise ModelError(
                    f"{entry_name(name, whole)} is out of range: index {axis + 1} of {name} runs "
                    f"from {values[0]} to {values[-1]}."
                )
        return entry_name(name, whole)

    def _entry(self, entry: Entry, bound: frozenset[str]) -> Writer:
        array, writers = entry.name, self.position_writers(entry, bound)
        when = self.time_writer(entry, bound) if array in self._names.timed else None
        numbers = {} if when else self._names.numbers
        known: dict[tuple[object, ...], Expression] = {}

        def at(position: list[Expression]) -> Expression:
            for axis, value in enumerate(position):
                if not isinstance(value, float):
                    return self._pick(array, axis, position, at)
            if when is None:
                name = self.checked(array, position)
                return numbers[name] if name in numbers else Reference(name)
            if (key := (self.time, time := when(), *position)) not in known:
                known[key] = self._at(self.checked(array, position), *time)
            return known[key]

        return lambda: at([write() for write in writers])

    def _counts_from_zero(self, variable: Reference) -> bool:
        equations = self._names.definitions.get(split_entry(variable.name)[0], ())
        return any(equation.law in ("categorical", "bernoulli") for equation in equations[:3])

    def _pick(
        self,
        array: str,
        axis: int,
        position: list[Expression],
        at: Callable[[list[Expression]], Expression],
    ) -> Expression:
        """A search by halves for the entry that a variable names."""
        chooser, what = position[axis], f"index {axis + 1} of {array}"
        if (values := self._extents.fixed.get((array, axis))) is None:
            return float(self.whole(chooser, what.capitalize()))
        self._budget.spend(len(values) * (3 + self.size(chooser)), self._equation)
        checked = chooser
        for test, holds in reversed(self._tests):
            harmless = float(values[0])
            checked = folding.where(test, *((checked, harmless) if holds else (harmless, checked)))
        wanted = f"a whole number from {values[0]} to {values[-1]}"
        if values[0] > 0 and isinstance(chooser, Reference) and self._counts_from_zero(chooser):
            wanted += "; categorical and bernoulli count from 0"
        constraint = Constraint(wanted, values[0], values[-1], whole=True)
        self.requirements.append(Requirement(checked, what, constraint))

        def among(part: range) -> Expression:
            if len(part) == 1:
                return at([*position[:axis], float(part[0]), *position[axis + 1 :]])
            half = len(part) // 2
            below = folding.binary(chooser, "<", float(part[half]))
            return folding.where(below, among(part[:half]), among(part[half:]))

        return among(values)


def _without_time(subscript: Expression) -> Expression:
    """What a relative time adds to t."""
    if not isinstance(subscript, Chain):
        return 0.0
    if subscript.first == TIME:
        return Chain(0.0, subscript.rest)
    rest = list(subscript.rest)
    rest[rest.index(("+", TIME))] = "+", 0.0
    return Chain(subscript.first, tuple(rest))
