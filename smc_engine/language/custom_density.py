"""`y[t] ~ log_density(formula)`: the formula reads y's column, and is the line's one argument."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace

from smc_engine.language.distributions import Constraint, Distribution
from smc_engine.language.folding import binary, rewrite, where
from smc_engine.language.lines import Line
from smc_engine.language.syntax import NOW, Expression, Reference

CUSTOM_DENSITY = Distribution(
    "log_density",
    {"formula": Constraint("a number below infinity", low=-math.inf, high=sys.float_info.max)},
    "formula",
    sampler="inf - inf",  # no request that would use a draw gets this far
)


def column_of(name: str) -> str:
    """The hidden covariate that repeats an observed variable's column, gaps included."""
    return f"{name}(observed)"


def read_columns(lines: Sequence[Line]) -> list[Line]:
    """The lines with each such variable read from its column, which breaks the circle."""
    columns: dict[Expression, Expression] = {}
    for line in lines:
        if line.distribution is CUSTOM_DENSITY:
            if line.hidden:
                raise line.error(
                    "log_density cannot be drawn from, and a line reads this variable between rows."
                )
            name = line.target.name
            columns[Reference(name, NOW)] = Reference(column_of(name), NOW)

    def swap(formula: Expression) -> Expression:
        return rewrite(
            formula, lambda node: columns.get(node) if isinstance(node, Reference) else None
        )

    def changed(line: Line) -> Line:
        arguments = [swap(argument) for argument in line.arguments]
        if line.distribution is CUSTOM_DENSITY:
            column = columns[Reference(line.target.name, NOW)]
            arguments = [where(binary(column, "==", column), arguments[0], 0.0)]
        requirements = tuple(replace(r, value=swap(r.value)) for r in line.requirements)
        return line.changed(arguments=tuple(arguments), requirements=requirements)

    return [
        changed(line)
        if line.distribution is CUSTOM_DENSITY or (columns and columns.keys() & line.reads)
        else line
        for line in lines
    ]
