"""A checked model: scalar lines that read parameters, [t], [t-1] and [0], in computable order."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from smc_engine.caching import cached_property
from smc_engine.errors import ModelError, did_you_mean
from smc_engine.language.conditioning import Conditioning, condition, not_before
from smc_engine.language.custom_density import CUSTOM_DENSITY, column_of, read_columns
from smc_engine.language.extents import Extents, Given
from smc_engine.language.first_steps import merge_first_steps, step_of
from smc_engine.language.indices import expand_indices
from smc_engine.language.lines import Budget, Line, Source
from smc_engine.language.names import Array, Names, split_entry
from smc_engine.language.ordering import in_order
from smc_engine.language.statements import Statement, not_replaced, read_statements
from smc_engine.language.syntax import BEFORE, DEFAULT_LIMITS, NOW, Reference, TextLimits
from smc_engine.language.unrolling import unroll


@dataclass(frozen=True, eq=False)
class Model:
    """In each group of lines, a line comes after those that it reads."""

    lines: tuple[Line, ...]
    constants: dict[str, Line]  # priors and derived parameters
    initial: dict[str, Line]
    dynamic: dict[str, Line]
    parameters: tuple[str, ...]  # not the derived ones
    covariates: tuple[str, ...]  # the columns that lines read, hidden ones included
    carried: tuple[str, ...]  # read at [t-1]
    # How these relate to what the user wrote:
    statements: tuple[Statement, ...]
    limits: TextLimits
    arrays: dict[str, Array]  # every name, in the order of first mention
    numbers: dict[str, Source]  # entries that are written in as numbers, and so have no line
    substeps: int
    # Where each covariate comes from: the user's column, and how many sub-steps before a row's end.
    feeds: dict[str, tuple[str, int]]
    branches: dict[str, tuple[str, ...]]  # hidden `~` lines that observe a variable in its place
    conditioning: Conditioning
    final: frozenset[str]  # the names that no other variable's [t] line reads

    @property
    def equations(self) -> list[str]:
        return [statement.text for statement in self.statements]

    @property
    def text(self) -> str:
        """The equations, each on its own line number. Parsed again, they give the same model."""
        by_number = {statement.number: statement.text for statement in self.statements}
        return "\n".join(by_number.get(number + 1, "") for number in range(max(by_number)))

    @cached_property
    def variables(self) -> list[str]:
        """Whatever the user gave a [t] line, as written."""
        visible = (line for line in self.lines if line.target.index == NOW and not line.hidden)
        return _by_array(line.target.name for line in visible)

    @cached_property
    def random_variables(self) -> list[str]:
        return [n for n in self.variables if self.dynamic[n].distribution or n in self.branches]

    @cached_property
    def named_covariates(self) -> tuple[str, ...]:
        """The covariates as the user knows them."""
        names = (name for name, _ in self.feeds.values() if name not in self.dynamic)
        return tuple(_by_array(names))

    @cached_property
    def undrawable(self) -> list[str]:
        """The variables that have a density only."""
        return [
            name
            for name in self.random_variables
            for own in self.branches.get(name, (name,))
            if self.dynamic[own].distribution is CUSTOM_DENSITY
        ]

    @property
    def observables(self) -> list[str]:
        """The `~` variables that no other variable reads."""
        return [name for name in self.random_variables if split_entry(name)[0] in self.final]

    def scoring(self, observed: Iterable[str]) -> tuple[str, ...]:
        """The lines that score these variables' columns, which may be hidden ones."""
        return tuple(own for name in observed for own in self.branches.get(name, (name,)))

    def entries(self, names: str | Iterable[str]) -> list[str]:
        """The names, with an array's replaced by those of its variables, and spaces removed."""
        names = [names] if isinstance(names, str) else names
        by_array: dict[str, list[str]] = {}
        for variable in self.variables:
            by_array.setdefault(split_entry(variable)[0], []).append(variable)
        return [entry for name in names for entry in by_array.get(name, [name.replace(" ", "")])]

    def reader_of(self, name: str) -> Line:
        """The first line that mentions `name`."""
        known = {name, *(column for column, feed in self.feeds.items() if feed[0] == name)}
        return next(
            line for line in self.lines if any(r.name in known for r in (*line.reads, line.target))
        )

    @cached_property
    def needed_parameters(self) -> tuple[str, ...]:
        """Those that the states and observations depend on; the rest appear in priors only."""
        lines = [*self.initial.values(), *self.dynamic.values()]
        needed = {reference.name for line in lines for reference in line.reads}
        for name, line in reversed(self.constants.items()):
            if name in needed and not line.distribution:
                needed |= {reference.name for reference in line.reads}
        return tuple(name for name in self.parameters if name in needed)

    def with_statements(self, statements: Sequence[Statement]) -> "Model":
        """With `statements` in place of its own for the same names, or beside them."""
        return build_model([*statements, *not_replaced(self.statements, statements)], self.limits)


def _by_array(names: Iterable[str]) -> list[str]:
    """Without repeats, and with each array's entries together and in order, where its first was."""
    groups: dict[str, set[tuple[tuple[int, ...], str]]] = {}
    for name in names:
        array, position = split_entry(name)
        groups.setdefault(array, set()).add((position, name))
    return [name for group in groups.values() for _, name in sorted(group)]


def _check_use(lines: Sequence[Line], names: Names) -> None:
    dynamic = [line.target.name for line in lines if line.target.index == NOW and not line.hidden]
    if not dynamic:
        raise ModelError("The model has no [t] line, such as y[t] ~ normal(0, 1).")
    used = {name for equation in names.equations for name in equation.reads}
    used |= {split_entry(name)[0] for name in dynamic}
    defined = set(dynamic)
    for line in lines:
        name = split_entry(line.target.name)[0]
        if step_of(line) and line.target.name not in defined:
            general = Reference(line.target.name, NOW)
            raise line.error(f"{line.target} replaces the line for {general}, but there is none.")
        if line.target.index == 0 and not line.hidden and name not in used:
            raise line.error(f"Nothing uses {line.target}.{did_you_mean(name, dynamic)}")


def _final_names(names: Names) -> frozenset[str]:
    read: set[str] = set()
    for equation in names.equations:
        if (first := equation.targets[0]).name in names.timed and first.arguments[0] != 0.0:
            read |= equation.reads - {target.name for target in equation.targets}
    return frozenset(names.timed - read)


def build_model(
    statements: Sequence[Statement], limits: TextLimits, given: tuple[Given, ...] = ()
) -> Model:
    """Runs the passes. `given` says what `theta` shows of arrays whose size the text leaves open."""
    names, budget = Names(statements), Budget(limits.terms)
    extents = Extents(names, given)
    written, numbers = expand_indices(names, extents, budget)
    _check_use(written, names)
    unrolled = unroll(written, names.substeps, budget)
    lines, conditioning = condition(written, replace(unrolled, lines=read_columns(unrolled.lines)))
    lines, branches = merge_first_steps(lines)
    constants, initial, dynamic = (in_order(lines, index) for index in (None, 0, NOW))
    arrays = extents.arrays()
    if any(array.name in extents.settled for array in given):
        # The text must give the same model without theta, as it does in a checkpoint.
        sizes = [str(arrays[name]) for name in extents.settled if name not in names.declared]
        last = max(statement.number for statement in statements)
        roomy = replace(limits, characters=last + sum(map(len, sizes)) + len(sizes))
        statements = [*statements, *read_statements([""] * last + sizes, roomy)]
    mentions = [reference for line in lines for reference in (line.target, *line.reads)]

    def mentioned(*indices: object) -> list[str]:
        return list(dict.fromkeys(r.name for r in mentions if r.index in indices))

    derived = {name for name, line in constants.items() if not line.distribution}
    covariates = tuple(name for name in mentioned(NOW, BEFORE) if name not in dynamic)
    sources = unrolled.origins | {column_of(name): (name, 0) for name in dynamic}
    return Model(
        lines=tuple(lines),
        constants=constants,
        initial=initial,
        dynamic=dynamic,
        parameters=tuple(_by_array(n for n in mentioned(None) if n not in derived)),
        covariates=covariates,
        carried=tuple(mentioned(BEFORE)),
        statements=tuple(statements),
        limits=limits,
        arrays=arrays,
        numbers=numbers,
        substeps=names.substeps,
        feeds={name: sources.get(name, (name, 0)) for name in covariates},
        branches=branches,
        conditioning=conditioning,
        final=_final_names(names),
    )


@functools.lru_cache(maxsize=32)
def parse_model(
    equations: str, limits: TextLimits = DEFAULT_LIMITS, given: tuple[Given, ...] = ()
) -> Model:
    return build_model(read_statements(equations, limits), limits, given)


@functools.lru_cache(maxsize=32)
def conditioned_on(model: Model, observed: frozenset[str]) -> Model:
    """The model with no observed variable scored in the rows that are conditioned on."""
    others = observed - model.conditioning.needed.keys()
    if not model.conditioning.rows or not others:
        return model
    changed = {name: not_before(model.dynamic[name], model.conditioning.rows) for name in others}
    lines = (
        changed.get(line.target.name, line) if line.target.index == NOW else line
        for line in model.lines
    )
    return replace(model, lines=tuple(lines), dynamic=model.dynamic | changed)
