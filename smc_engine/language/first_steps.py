"""Lines such as `x[1] ~ ...`, merged into the [t] line that they replace at one step."""

from collections.abc import Sequence
from dataclasses import replace

from smc_engine.language.distributions import DISTRIBUTIONS, Distribution, categorical
from smc_engine.language.folding import binary, call, chain, where
from smc_engine.language.lines import TIME, Line, Requirement
from smc_engine.language.syntax import NOW, Expression, Reference

_FINITE = ("bernoulli", "categorical")


def step_of(line: Line) -> int:
    """The step at which a line replaces the [t] line, or 0 if it is not such a line."""
    return max(line.target.index, 0) if isinstance(line.target.index, int) else 0


def _probabilities(line: Line, count: int) -> tuple[Expression, ...]:
    first = line.arguments[0]
    if not line.distribution:
        return tuple(binary(first, "==", float(outcome)) for outcome in range(count))
    own = (
        (binary(1.0, "-", first), first)
        if line.distribution.name == "bernoulli"
        else line.arguments
    )
    return (*own, *[0.0] * (count - len(own)))


def _one_family(
    lines: Sequence[Line],
) -> tuple[Distribution | None, list[tuple[Expression, ...]]] | None:
    """A law that can stand for each of the lines', and their arguments under it."""
    laws = [line.distribution for line in lines if line.distribution]
    if not laws or (len(laws) == len(lines) and all(law == laws[0] for law in laws)):
        return lines[0].distribution, [line.arguments for line in lines]
    if all(law.name == "normal" for law in laws):
        return DISTRIBUTIONS["normal"], [(*line.arguments, 0.0)[:2] for line in lines]
    if all(law.name in _FINITE for law in laws):
        count = max(2, *(len(law.parameters) for law in laws))
        return categorical(count), [_probabilities(line, count) for line in lines]
    return None


def _only_while(test: Expression, line: Line) -> list[Requirement]:
    def guarded(requirement: Requirement) -> Requirement:
        constraint = requirement.constraint
        harmless = float(min(max(1, constraint.low), constraint.high))
        return replace(requirement, value=where(test, requirement.value, harmless))

    return [guarded(requirement) for requirement in line.requirements]


def _merge(general: Line, special: list[Line]) -> list[Line]:
    """The variable's line comes first, and any hidden branches after it."""
    lines, name = [*special, general], general.target.name
    tests = [binary(TIME, "==", float(step_of(line))) for line in special]
    tests.append(call("not", chain(["or"] * (len(tests) - 1), tests)))

    def select(values: Sequence[Expression]) -> Expression:
        # A sum of exclusive terms would be flatter, but would let another step's NaN through.
        def among(first: int, last: int) -> Expression:
            if first == last:
                return where(tests[first], values[first], values[-1])
            middle = (first + last + 1) // 2
            below = binary(TIME, "<", float(step_of(special[middle])))
            return where(below, among(first, middle - 1), among(middle, last))

        return among(0, len(special) - 1)

    checks = tuple(r for pair in zip(tests, lines, strict=True) for r in _only_while(*pair))
    if family := _one_family(lines):
        law, arguments = family
        merged = tuple(select(values) for values in zip(*arguments, strict=True))
        steps = ", ".join(f"line {line.number} at step {step_of(line)}" for line in special[:3])
        context = general.context + ", " * bool(general.context) + steps
        return [
            general.changed(
                distribution=law, arguments=merged, requirements=checks, context=context
            )
        ]
    branches, values = [], []
    for test, line in zip(tests, lines, strict=True):
        target = Reference(f"{name}(at {line.target.index})", NOW)
        values.append(target if line.distribution else line.arguments[0])
        if line.distribution:
            when = test if line.when is None else binary(test, "and", line.when)
            branches.append(line.changed(target=target, hidden=True, when=when, requirements=()))
    merged_line = general.changed(
        distribution=None, arguments=(select(values),), requirements=checks
    )
    return [merged_line, *branches]


def merge_first_steps(lines: Sequence[Line]) -> tuple[list[Line], dict[str, tuple[str, ...]]]:
    """Also, for each variable whose lines are all laws but of different families, its branches."""
    special: dict[str, list[Line]] = {}
    for line in sorted(filter(step_of, lines), key=step_of):
        special.setdefault(line.target.name, []).append(line)
    merged, branches = [], {}
    for line in lines:
        if line.target.index == NOW and (own := special.pop(line.target.name, None)):
            merged += (made := _merge(line, own))
            if len(made) == len(own) + 2:
                branches[line.target.name] = tuple(branch.target.name for branch in made[1:])
        elif not step_of(line):
            merged.append(line)
    return merged, branches
