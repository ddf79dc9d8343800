"""Which entries each array has.

A declaration or an index on a line's left fixes an axis. One that `:` or a variable runs along must
be settled before the expansion too: by the axes that it is paired with, by the values that the
variable can take, or by the entries that the text and `theta` name. Any other axis is as long as
what the expansion reads of it.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from smc_engine.caching import cached_property
from smc_engine.language.names import MAX_INDEX, Array, Names
from smc_engine.language.slices import ALONG_TARGET, EACH, Over, is_slice
from smc_engine.language.spans import Span, Spans, hull, is_bounded
from smc_engine.language.statements import JOINT, MULTIVARIATE_NORMAL, Entry, Equation
from smc_engine.language.syntax import Expression, Reference

Axis: TypeAlias = tuple[str, int]  # an array, and which of its axes


@dataclass(frozen=True)
class Given:
    """What `theta` shows of an array: its nested lists' lengths, or the ends of its named entries."""

    name: str
    lengths: tuple[int, ...] = ()
    ends: tuple[tuple[int, int], ...] = ()


@dataclass(eq=False)
class _Group:
    """Axes that are equally long."""

    axes: dict[Axis, Equation] = field(default_factory=dict)  # each with a line that needs it
    keys: list[Hashable] = field(default_factory=list)
    drawn: list[str] = field(
        default_factory=list
    )  # the categorical variables that it gives outcomes
    length: int = 0


def _as_range(span: Span) -> range:
    return range(math.ceil(max(span[0], -MAX_INDEX)), math.floor(min(span[1], MAX_INDEX)) + 1)


def _undeclared(subscripts: list[Expression]) -> str:
    bare = [s.name for s in subscripts if isinstance(s, Reference) and s.name != "t"]
    return f" If {bare[0]} is an index, declare it: '{bare[0]} in 1..3'." if bare else ""


class Extents:
    def __init__(self, names: Names, given: Iterable[Given]) -> None:
        self._names = names
        self.fixed: dict[Axis, range] = {
            (name, axis): values
            for name, axes in names.declared.items()
            for axis, values in enumerate(axes)
        }
        self.read: defaultdict[Axis, set[int]] = defaultdict(set)  # by the expansion
        self._named: defaultdict[Axis, list[Span]] = defaultdict(list)
        self._picks: defaultdict[Axis, list[Expression]] = defaultdict(list)
        self._groups: dict[Hashable, _Group] = {}
        self._lengths: dict[Axis, int] = {}
        self._spans = Spans(names, self._outcomes)
        self._collect()
        groups = list(dict.fromkeys(self._groups.values()))
        self.settled = dict.fromkeys(axis[0] for group in groups for axis in group.axes)
        for array in given:
            if array.name in self.settled and array.name not in names.timed:
                self._lengths |= {(array.name, k): size for k, size in enumerate(array.lengths)}
                for axis, ends in enumerate(array.ends):
                    self._named[array.name, axis].append(ends)
        # A categorical variable's values come from an axis, and settle those that it picks along.
        for group in sorted(groups, key=lambda group: any(a in self._picks for a in group.axes)):
            self._settle(group)

    def _join(self, *keys: Hashable) -> _Group:
        for key in keys:
            self._groups.setdefault(key, _Group(keys=[key]))
        groups = dict.fromkeys(self._groups[key] for key in keys)
        largest, *others = sorted(groups, key=lambda group: -len(group.keys))
        for other in others:
            largest.axes |= other.axes
            largest.keys += other.keys
            largest.drawn += other.drawn
            largest.length = largest.length or other.length
            self._groups |= dict.fromkeys(other.keys, largest)
        return largest

    def _collect(self) -> None:
        names, spans, left = self._names, Spans(self._names, lambda _: math.inf), defaultdict(list)
        indexed: set[Axis] = set()
        for equation, entry in names.mentions:
            on_left = id(entry) in names.left
            for number, subscript in enumerate(names.subscripts(entry)):
                axis = entry.name, number
                if isinstance(subscript, Reference) and is_slice(subscript):
                    self._join(axis, (id(equation), subscript.name)).axes.setdefault(axis, equation)
                elif not names.is_static(subscript):
                    if on_left:
                        raise equation.error(
                            "An index on the left must follow from indices and numbers."
                            + _undeclared([subscript])
                        )
                    if not self._is_lookup(subscript):
                        self._join(axis).axes.setdefault(axis, equation)
                        self._picks[axis].append(subscript)
                elif is_bounded(span := spans.of(subscript)):
                    if on_left:
                        left[axis].append(span)
                        indexed |= {axis} if names.free_indices(subscript) else set()
                    if on_left or span[0] == span[1] or isinstance(subscript, Reference):
                        self._named[axis].append(span)
        for axis in indexed:
            self.fixed.setdefault(axis, _as_range(hull(left[axis])))
        for equation in names.equations:
            self._pair_with_targets(equation)

    @cached_property
    def _tables(self) -> set[str]:
        """The arrays that `=` lines fill from indices and numbers."""
        names = self._names
        return {
            name
            for name, equations in names.definitions.items()
            if name not in names.timed
            and all(not line.law and names.is_static(line.arguments[0]) for line in equations)
        }

    def _is_lookup(self, subscript: Expression) -> bool:
        if not isinstance(subscript, Entry) or subscript.name not in self._tables:
            return False
        return all(map(self._names.is_static, subscript.arguments))

    def _pair_with_targets(self, equation: Equation) -> None:
        several = [a for a in equation.arguments if isinstance(a, Over) and a.name == EACH]
        keys = [(id(equation), index) for argument in several for index in argument.indices]
        if equation.law == "categorical" and keys and len(equation.arguments) == 1:
            self._join(*keys).drawn.append(equation.targets[0].name)
        elif equation.law == MULTIVARIATE_NORMAL or (
            equation.law in JOINT and keys and len(equation.arguments) == 2
        ):
            if (along := (id(equation), ALONG_TARGET)) in self._groups:
                self._join(*keys, along)
            elif len(equation.targets) > 1:
                self._join(*keys).length = len(equation.targets)

    def _outcomes(self, equation: Equation) -> float:
        return sum(
            self._groups[id(equation), argument.indices[0]].length or math.inf
            if isinstance(argument, Over) and argument.name == EACH
            else 1
            for argument in equation.arguments
        )

    def _evidence(self, axis: Axis, from_zero: bool) -> range:
        """The entries that are named or can be picked, if there are any."""
        picked = filter(is_bounded, map(self._spans.of, self._picks.get(axis, ())))
        low, high = hull([*self._named.get(axis, ()), *picked])
        if low > high:
            return range(0)
        counted = any(a < b for a, b in self._named.get(axis, ())) or axis in self._picks
        return _as_range((low if counted else min(low, 0 if from_zero else 1), high))

    def _picked_length(self, variables: list[str]) -> int:
        """The length of an axis along which one of these variables picks."""
        for axis, subscripts in self._picks.items():
            if any(isinstance(s, Entry) and s.name in variables for s in subscripts):
                named = len(self._evidence(axis, True))
                if length := len(self.fixed.get(axis, ())) or self._lengths.get(axis) or named:
                    return length
        return 0

    def _settle(self, group: _Group) -> None:
        fixed = {axis: self.fixed[axis] for axis in group.axes if axis in self.fixed}
        own = {axis: self._evidence(axis, bool(group.drawn)) for axis in group.axes} | fixed
        model = next(iter(fixed.values()), None) or max(own.values(), key=len, default=range(0))
        listed = next((self._lengths[axis] for axis in group.axes if axis in self._lengths), 0)
        length = len(model) if fixed else group.length or max(listed, len(model))
        if not fixed and not group.length and not listed:
            length = max(length, self._picked_length(group.drawn))
        only_picked = len(group.keys) == 1
        for axis, equation in group.axes.items():
            if not length or (only_picked and not model):
                name, rank = axis[0], self._names.ranks[axis[0]]
                example = Array(name, (range(1, 4),) * rank, name in self._names.timed, None)
                raise equation.error(
                    f"Nothing says which entries {name} has. Declare them in a line such as "
                    f"'{example}'.{_undeclared(self._picks.get(axis, []))}",
                    code="unknown_size",
                )
            first = model.start if model else 0 if group.drawn else 1
            values, mine = range(first, first + length), own[axis]
            if len(mine) == length:
                values = mine
            elif axis in fixed or (mine and not (mine[0] in values and mine[-1] in values)):
                other = next((a for a in group.axes if len(own[a]) == length), axis)[0]
                raise equation.error(
                    f"{axis[0]} has the entries {mine[0]}..{mine[-1]} along ':', which do not pair up "
                    f"with the {length} of {other if other != axis[0] else 'the other side'}."
                )
            self.fixed[axis] = values
        group.length = length
        if group.drawn:
            self._spans = Spans(self._names, self._outcomes)

    def slice_length(self, equation: Equation, index: str) -> int:
        return self._groups[id(equation), index].length

    def arrays(self) -> dict[str, Array]:
        """Once the expansion has said what it read."""

        def values(axis: Axis) -> range:
            if axis in self.fixed:
                return self.fixed[axis]
            named = self._named.get(axis, [])
            low, high = hull([*named, *((value, value) for value in self.read.get(axis, ()))])
            # Where no index says otherwise, a list starts at 1 even if that entry is not read.
            counted = any(a < b for a, b in named)
            return _as_range((low if counted else min(low, 1), max(high, min(low, 1))))

        names = self._names
        return {
            name: Array(
                name,
                tuple(values((name, axis)) for axis in range(rank)),
                name in names.timed,
                names.definitions[name][0] if name in names.definitions else None,
            )
            for name, rank in names.ranks.items()
        }
