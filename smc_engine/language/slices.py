"""Gives each `:` an index of its own, so that later passes know of indices only.

The n-th `:` in a pair of brackets is the n-th axis of what surrounds it: the left side, a `sum`,
`min` or `max` of one formula, or a distribution's argument that stands for several.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from smc_engine.language.statements import (
    COLON,
    JOINT,
    MULTINOMIALS,
    MULTIVARIATE_NORMAL,
    Entry,
    Equation,
)
from smc_engine.language.syntax import Call, Chain, Expression, Reference

EACH = "each"
ALONG_TARGET = ":"  # the index along a joint law's variables


@dataclass(frozen=True)
class Over(Call):
    """One formula for every value of `indices`: their sum, min or max, or `EACH` as an argument."""

    indices: tuple[str, ...] = ()


def is_slice(subscript: Expression) -> bool:
    return isinstance(subscript, Reference) and subscript.name.startswith(":")


def _axes(formula: Expression) -> int:
    """How many `:` one pair of brackets has at most, outside any reduction."""
    if isinstance(formula, Chain):
        return max(map(_axes, [formula.first, *(operand for _, operand in formula.rest)]))
    if not isinstance(formula, Call) or _reduces(formula):
        return 0
    own = formula.arguments.count(COLON)
    return max([own, *map(_axes, formula.arguments)])


def _reduces(call: Call) -> bool:
    alone = len(call.arguments) == 1 and not isinstance(call, Entry)
    return alone and call.name in ("sum", "min", "max")


class _Namer:
    def __init__(self, equation: Equation) -> None:
        self._equation, self._count = equation, 0

    def fresh(self, count: int) -> tuple[str, ...]:
        self._count += count
        return tuple(f":{number}" for number in range(self._count - count, self._count))

    def over(self, name: str, formula: Expression, indices: tuple[str, ...]) -> Expression:
        return Over(name, (self.named(formula, indices),), indices=indices)

    def named(self, node: Expression, indices: Sequence[str]) -> Expression:
        if isinstance(node, Chain):
            rest = [(symbol, self.named(operand, indices)) for symbol, operand in node.rest]
            return Chain(self.named(node.first, indices), tuple(rest))
        if not isinstance(node, Call):
            return node
        if _reduces(node):
            return self.over(node.name, node.arguments[0], self.fresh(_axes(node.arguments[0])))
        if (count := node.arguments.count(COLON)) and count != len(indices):
            raise self._equation.error(
                f"{node.name} has {count} ':', but {len(indices) or 'none'} can stand here. Give the "
                "left side as many, or reduce it with sum, min or max."
            )
        unused = iter(indices)
        arguments = [
            Reference(next(unused)) if argument == COLON else self.named(argument, indices)
            for argument in node.arguments
        ]
        if node.name == "sum" and not isinstance(node, Entry):
            names = [index.name for index in arguments[:-1] if isinstance(index, Reference)]
            if len(set(names)) < len(arguments) - 1:
                raise self._equation.error(
                    "sum() takes indices and then one formula: sum(b, x[b])."
                )
            return Over("sum", (arguments[-1],), indices=tuple(names))
        return replace(node, arguments=tuple(arguments))

    def several(self, formula: Expression, indices: Sequence[str]) -> Expression:
        """An argument that is one value or, with a `:`, one for each entry."""
        if not _axes(formula):
            return self.named(formula, indices)
        return self.over(EACH, formula, self.fresh(1))


def name_slices(equation: Equation) -> Equation:
    namer, law, arguments = _Namer(equation), equation.law, equation.arguments
    if law not in JOINT and not any(
        node == COLON or (isinstance(node, Call) and node.name == "sum") for node in equation.nodes
    ):
        return equation
    count = max(target.arguments.count(COLON) for target in equation.targets)
    if law in JOINT and (count > 1 or (count and len(equation.targets) > 1)):
        raise equation.error(f"{law} has on its left one name with one ':', or several names.")
    indices = (ALONG_TARGET,) * count if law in JOINT else namer.fresh(count)
    targets = [namer.named(target, indices) for target in equation.targets]
    entries = tuple(target for target in targets if isinstance(target, Entry))
    if law == MULTIVARIATE_NORMAL:
        if _axes(arguments[1]) != 2:
            raise equation.error(
                "multivariate_normal takes a matrix, as in y[t, :] ~ multivariate_normal(mean[t, :], "
                "cov[:, :])."
            )
        matrix = namer.over(EACH, arguments[1], namer.fresh(2))
        named = [namer.several(arguments[0], ()), matrix]
    elif law in MULTINOMIALS:
        named = [namer.named(arguments[0], ()), *(namer.several(a, ()) for a in arguments[1:])]
    elif law == "categorical":
        named = [namer.several(argument, indices) for argument in arguments]
    else:
        named = [namer.named(argument, indices) for argument in arguments]
    return replace(equation, targets=entries, arguments=tuple(named))
