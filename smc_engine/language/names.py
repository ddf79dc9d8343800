"""What each name in the statements is: an index, a known number, an array, or one with a time."""

import graphlib
from collections.abc import Sequence
from dataclasses import dataclass

from smc_engine.caching import cached_property
from smc_engine.language.folding import rewrite
from smc_engine.language.functions import CONSTANTS
from smc_engine.language.lines import RESERVED, Source, references
from smc_engine.language.slices import Over, is_slice, name_slices
from smc_engine.language.statements import (
    Entry,
    Equation,
    Extent,
    IndexRange,
    Statement,
    Substeps,
    is_relative,
)
from smc_engine.language.syntax import Expression, Reference, walk

MAX_INDEX = 10**9
MAX_AXES = 8


def entry_name(name: str, position: Sequence[int]) -> str:
    return f"{name}[{','.join(map(str, position))}]" if position else name


def split_entry(name: str) -> tuple[str, tuple[int, ...]]:
    """The reverse of `entry_name`, which also takes spaces. Any other text has no position."""
    array, _, inside = name.partition("[")
    try:
        if inside.endswith("]"):
            return array.strip(), tuple(map(int, inside[:-1].split(",")))
    except ValueError:
        pass
    return name, ()


@dataclass(frozen=True)
class Array:
    """A name in the user's text. A scalar has no axes."""

    name: str
    axes: tuple[range, ...]
    timed: bool
    definition: Source | None  # the first line that has it on the left

    @property
    def first_entry(self) -> str:
        return entry_name(self.name, [axis[0] for axis in self.axes])

    def has(self, position: Sequence[int]) -> bool:
        return len(position) == len(self.axes) and all(map(range.__contains__, self.axes, position))

    def __str__(self) -> str:
        """As a line that declares it."""
        parts = ["t"] * self.timed + [f"{axis[0]}..{axis[-1]}" for axis in self.axes]
        return f"{self.name}[{', '.join(parts)}]" if parts else self.name


class Names:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self.equations = [name_slices(s) for s in statements if isinstance(s, Equation)]
        self.definitions: dict[str, list[Equation]] = {}
        for equation in self.equations:
            for target in equation.targets:
                self.definitions.setdefault(target.name, []).append(equation)
        self.left = {id(target) for equation in self.equations for target in equation.targets}
        self.mentions = [
            (equation, node if isinstance(node, Entry) else Entry(node.name, ()))
            for equation in self.equations
            for node in equation.nodes
            if isinstance(node, Entry | Reference)
            and node.name not in RESERVED
            and not is_slice(node)
        ]
        self.indices: dict[str, range] = {}
        self.declared: dict[str, tuple[range, ...]] = {}
        self.substeps = 1
        self._declare(statements)
        self.timed = self._find_timed()
        self.ranks = self._find_ranks(statements)

    @cached_property
    def numbers(self) -> dict[str, float]:
        """The derived parameters that are plain numbers. The expansion adds arrays' entries."""
        known = dict(CONSTANTS)
        formulas = {
            name: equation.arguments[0]
            for name, (equation, *_) in self.definitions.items()
            if not equation.law
            and not any(isinstance(node, Over) for node in equation.nodes)
            and not any(isinstance(node, Entry) and node.arguments for node in equation.nodes)
        }
        needs = {name: [r.name for r in references([value])] for name, value in formulas.items()}
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError:
            order = list(needs)  # the cycle is reported with the others, by line
        for name in order:
            if name in formulas and isinstance(value := _known(formulas[name], known), float):
                known[name] = value
        return known

    def _whole(self, formula: Expression, source: Source) -> int:
        value = _known(formula, self.numbers)
        if not isinstance(value, float):
            unknown = next((f"{r.name} is not" for r in references([value])), "this is not")
            raise source.error(
                f"A size must be known from the model's text, as n is after 'n = 4', and {unknown}.",
                code="unknown_size",
            )
        if not value.is_integer() or abs(value) > MAX_INDEX:
            raise source.error(f"{value:g} must be a whole number, of at most {MAX_INDEX:,}.")
        return int(value)

    def _range(self, ends: tuple[Expression, Expression], source: Source) -> range:
        low, high = (self._whole(end, source) for end in ends)
        if high < low:
            raise source.error(f"The range {low}..{high} is empty. The lower end comes first.")
        return range(low, high + 1)

    def _declare(self, statements: Sequence[Statement]) -> None:
        first: dict[str, Source] = {}

        def claim(name: str, source: Source) -> None:
            if name in first:
                raise source.error(f"{name} is already declared on line {first[name].number}.")
            first[name] = source

        for statement in statements:
            if isinstance(statement, IndexRange):
                for name in statement.names:
                    claim(name, statement)
                    self.indices[name] = self._range(statement.ends, statement)
            elif isinstance(statement, Extent):
                claim(statement.name, statement)
                axes = tuple(self._range(ends, statement) for ends in statement.ends)
                self.declared[statement.name] = axes
            elif isinstance(statement, Substeps):
                claim("The number of sub-steps", statement)
                self.substeps = self._whole(statement.count, statement)
                if self.substeps < 1:
                    raise statement.error(f"substeps must be 1 or more, not {self.substeps}.")
        for equation, entry in self.mentions:
            if entry.name in self.indices and (entry.arguments or id(entry) in self.left):
                line = first[entry.name].number
                raise equation.error(f"'{entry.name}' is an index, from line {line}.")
        self.mentions = [pair for pair in self.mentions if pair[1].name not in self.indices]

    def _find_timed(self) -> set[str]:
        """Whatever is seen at [t] or near it, and what is defined and seen only at [0]."""
        entries = [entry for _, entry in self.mentions if entry.arguments]
        elsewhere = {entry.name for entry in entries if entry.arguments[0] != 0.0}
        starts = {entry.name for entry in entries} - elsewhere - self.declared.keys()
        relative = {entry.name for entry in entries if is_relative(entry.arguments[0])}
        return relative | (starts & self.definitions.keys())

    def _find_ranks(self, statements: Sequence[Statement]) -> dict[str, int]:
        """Each name's number of axes, time aside, in the order of first mention."""
        ranks = {s.name: (len(s.ends), s.number) for s in statements if isinstance(s, Extent)}
        for equation, entry in self.mentions:
            if entry.arguments:
                ranks.setdefault(entry.name, (len(self.subscripts(entry)), equation.number))
        for equation, entry in self.mentions:
            name, timed = entry.name, entry.name in self.timed
            rank, line = ranks.get(name, (0, 0))
            if not timed and any(map(is_relative, entry.arguments)):
                raise equation.error(f"The time comes first, as in {name}[t, a].")
            if timed and not rank and not entry.arguments:
                raise equation.error(
                    f"'{name}' has an index elsewhere. Did you mean {name}[t] or {name}[t-1]?"
                )
            if len(entry.arguments) != rank + timed:
                form = ", ".join(["t"] * timed + [":"] * rank)
                raise equation.error(
                    f"'{name}' has {len(entry.arguments)} index(es) here, but line {line} makes it "
                    f"{name}[{form}]."
                )
            if rank > MAX_AXES:
                raise equation.error(f"'{name}' has {rank} axes; the limit is {MAX_AXES}.")
        return {entry.name: ranks.get(entry.name, (0, 0))[0] for _, entry in self.mentions}

    def subscripts(self, entry: Entry) -> tuple[Expression, ...]:
        """Without the time."""
        return entry.arguments[entry.name in self.timed :]

    def free_indices(self, *formulas: Expression) -> list[str]:
        found = (r.name for r in references(formulas) if is_slice(r) or r.name in self.indices)
        return list(dict.fromkeys(found))

    def is_static(self, formula: Expression) -> bool:
        """Whether indices and known numbers alone give its value."""
        return all(
            is_slice(r) or r.name in self.indices or r.name in self.numbers
            for r in references([formula])
        ) and not any(isinstance(node, Entry) for node in walk(formula))


def _known(formula: Expression, numbers: dict[str, float]) -> Expression:
    def replace(node: Expression) -> Expression | None:
        if isinstance(node, Entry):
            return Reference(node.name)
        return numbers.get(node.name) if isinstance(node, Reference) else None

    return rewrite(formula, replace)
