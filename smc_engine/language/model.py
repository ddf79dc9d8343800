"""Checked lines to a model: what each name is, and in which order lines can be computed."""

import functools
import graphlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from smc_engine.errors import ModelError, did_you_mean
from smc_engine.language.lines import Line, read_lines
from smc_engine.language.syntax import (
    BEFORE,
    DEFAULT_LIMITS,
    NOW,
    TextLimits,
)


@dataclass(frozen=True, eq=False)
class Model:
    """Checked equations. In each group of lines, a line comes after those that it reads."""

    lines: tuple[Line, ...]
    constants: dict[str, Line]  # priors and derived parameters
    initial: dict[str, Line]
    dynamic: dict[str, Line]
    parameters: tuple[str, ...]  # not the derived ones
    covariates: tuple[str, ...]
    carried: tuple[str, ...]  # read at [t-1]

    @property
    def equations(self) -> list[str]:
        return [line.text for line in self.lines]

    @property
    def text(self) -> str:
        """The equations, each on its own line number."""
        by_number = {line.number: line.text for line in self.lines}
        return "\n".join(by_number.get(number + 1, "") for number in range(max(by_number)))

    @functools.cached_property
    def variables(self) -> list[str]:
        """Whatever has a [t] line, as written."""
        return [line.target.name for line in self.lines if line.target.index == NOW]

    @functools.cached_property
    def random_variables(self) -> list[str]:
        return [name for name in self.variables if self.dynamic[name].distribution]

    @property
    def observables(self) -> list[str]:
        """The `~` variables that no other variable reads."""
        read = {
            reference.name
            for name, line in self.dynamic.items()
            for reference in line.reads
            if reference.name != name
        }
        return [name for name in self.random_variables if name not in read]

    def reader_of(self, name: str) -> Line:
        """The first line that mentions `name`."""
        return next(
            line for line in self.lines if any(r.name == name for r in (*line.reads, line.target))
        )

    @functools.cached_property
    def needed_parameters(self) -> tuple[str, ...]:
        """Those that the states and observations depend on; the rest appear in priors only."""
        lines = [*self.initial.values(), *self.dynamic.values()]
        needed = {reference.name for line in lines for reference in line.reads}
        for name, line in reversed(self.constants.items()):
            if name in needed and not line.distribution:
                needed |= {reference.name for reference in line.reads}
        return tuple(name for name in self.parameters if name in needed)


def _in_order(lines: Iterable[Line], index: object) -> dict[str, Line]:
    group: dict[str, Line] = {}
    for line in lines:
        first = group.setdefault(line.target.name, line) if line.target.index == index else line
        if first is not line:
            raise line.error(f"{line.target} is already defined on line {first.number}.")
    needs = {
        name: [r.name for r in line.reads if r.index == index and r.name in group]
        for name, line in group.items()
    }
    try:
        return {name: group[name] for name in graphlib.TopologicalSorter(needs).static_order()}
    except graphlib.CycleError as error:
        cycle = [group[name] for name in reversed(error.args[1])]
        path = " needs ".join(str(line.target) for line in cycle[:12])
        hint = " Did you mean [t-1]?" if index == NOW else ""
        raise cycle[0].error(f"The definition is circular: {path}.{hint}") from None


def check_model(lines: Sequence[Line]) -> Model:
    constants, initial, dynamic = (_in_order(lines, index) for index in (None, 0, NOW))
    mentions = [(line, reference) for line in lines for reference in (line.target, *line.reads)]
    indexed = {reference.name for _, reference in mentions if reference.index is not None}
    for line, reference in mentions:
        name = reference.name
        if reference.index is None and name in indexed:
            raise line.error(
                f"'{name}' has an index elsewhere. Did you mean {name}[t] or {name}[t-1]?"
            )
        if reference.index in (BEFORE, 0) and name not in initial:
            hint = "" if name in dynamic else did_you_mean(name, dynamic)
            raise line.error(f"{reference} is read, but no line gives the start {name}[0].{hint}")
    if not dynamic:
        raise ModelError("The model has no [t] line, such as y[t] ~ normal(0, 1).")
    read = {reference.name for line in lines for reference in line.reads}
    for name, line in initial.items():
        if name not in dynamic and name not in read:
            raise line.error(f"Nothing uses {name}[0].{did_you_mean(name, dynamic)}")

    def names(*indices: object) -> list[str]:
        return list(dict.fromkeys(r.name for _, r in mentions if r.index in indices))

    derived = {name for name, line in constants.items() if not line.distribution}
    parameters = tuple(name for name in names(None) if name not in derived)
    covariates = tuple(name for name in names(NOW, BEFORE) if name not in dynamic)
    return Model(
        tuple(lines), constants, initial, dynamic, parameters, covariates, tuple(names(BEFORE))
    )


@functools.lru_cache(maxsize=32)
def parse_model(equations: str, limits: TextLimits = DEFAULT_LIMITS) -> Model:
    return check_model(read_lines(equations, limits))
