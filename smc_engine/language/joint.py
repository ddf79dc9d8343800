"""Laws of several variables, as chains of scalar laws that each depend on the variables before."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from smc_engine.errors import ModelError
from smc_engine.language.distributions import (
    COUNT,
    DISTRIBUTIONS,
    EXITS,
    NEAR_ONE,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Constraint,
    Distribution,
)
from smc_engine.language.folding import added, binary, call, chain, where
from smc_engine.language.lines import (
    LAW_TERMS,
    LINE_TERMS,
    TIME,
    Budget,
    Line,
    Requirement,
    references,
)
from smc_engine.language.syntax import NOW, Expression, Reference

_SYMMETRIC = Constraint("0, since the matrix must be symmetric", low=0, high=0)
_ASYMMETRY = 1e-6  # that rounding may leave, as a correlation
# A pivot within these shares of its variance is what rounding has left of 0.
_ZERO_PIVOT = (-1e-9, 1e-13)
# This share stands in for it as a divisor. Rounding then passes on nothing, while an entry that a
# semidefinite matrix could not have makes a later pivot negative.
_IN_PLACE_OF_ZERO = 1e-6


class Helpers:
    """Collects the lines that one repeat of a user's line becomes."""

    def __init__(self, origin: Line, budget: Budget) -> None:
        self.lines: list[Line] = []
        self.origin, self.budget = origin, budget

    def _at_origin(self, name: str) -> Reference:
        """As the origin reads a variable of its own time."""
        time = self.origin.target.index
        return Reference(name, NOW if isinstance(time, int) and time > 0 else time)

    def require(self, value: Expression, subject: str, wanted: Constraint) -> list[Requirement]:
        if not isinstance(value, float):
            return [Requirement(value, subject, wanted)]
        if not wanted.low <= value <= wanted.high or (wanted.whole and not value.is_integer()):
            raise ModelError(f"{subject} is {value:.10g}, but must be {wanted.description}.")
        return []

    def hold(self, value: Expression, requirements: Sequence[Requirement] = ()) -> Expression:
        """A name for `value`: a hidden derived parameter, or a hidden variable if it has a time."""
        if isinstance(value, float | Reference) and not requirements:
            return value
        origin, formulas = self.origin, [value, *(r.value for r in requirements)]
        self.budget.spend(LINE_TERMS, origin)
        name = f"{origin.target}({len(self.lines) + 1})"
        timed = any(r.index is not None or r == TIME for r in references(formulas))
        target = self._at_origin(name) if timed else Reference(name)
        once = timed and target.index != origin.target.index
        when = binary(TIME, "==", float(str(origin.target.index))) if once else None
        self.lines.append(origin.helper(target, value, requirements=tuple(requirements), when=when))
        return target

    def draw(
        self,
        name: str,
        law: Distribution,
        *arguments: Expression,
        requirements: Sequence[Requirement] = (),
    ) -> Reference:
        self.budget.spend(LAW_TERMS, self.origin)
        self.lines.append(
            self.origin.changed(
                target=Reference(name, self.origin.target.index),
                distribution=law,
                arguments=arguments,
                requirements=(*self.origin.requirements, *requirements),
            )
        )
        return self._at_origin(name)


def _factor(
    helpers: Helpers, matrix: list[list[Expression]], names: Sequence[str], subject: str
) -> tuple[list[dict[int, Expression]], list[Expression]]:
    """L, by rows and without its zeros, and D of the matrix's L D Lᵀ. A covariance may be singular."""
    singular = subject == "covariance"
    wanted = (
        replace(NON_NEGATIVE, description="0 or more: the covariance is not positive semidefinite")
        if singular
        else replace(POSITIVE, description="positive: the precision is not positive definite")
    )
    lower: list[dict[int, Expression]] = []
    pivots: list[Expression] = []

    @functools.cache
    def divisor(j: int) -> Expression:
        if not singular:
            return pivots[j]
        small = binary(binary(_IN_PLACE_OF_ZERO, "*", matrix[j][j]), "+", 1e-300)
        return helpers.hold(where(binary(pivots[j], ">", 0.0), pivots[j], small))

    for i, row in enumerate(matrix):
        scaled: dict[int, Expression] = {}  # this row of L D
        lower.append({})
        checks: list[Requirement] = []
        for j in range(i + 1):
            shared = [binary(scaled[k], "*", lower[j][k]) for k in scaled if k in lower[j]]
            helpers.budget.spend(2 * len(shared), helpers.origin)
            rest = chain("-" * len(shared), [row[j], *shared])
            if j == i:
                break
            if row[j] != matrix[j][i]:
                gap = binary(row[j], "-", matrix[j][i])
                bound = chain("**", [_ASYMMETRY**2, row[i], matrix[j][j]])
                excess = where(binary(binary(gap, "*", gap), "<=", bound), 0.0, gap)
                what = f"the {subject} of {names[i]} and {names[j]} less its mirror image"
                checks += helpers.require(excess, what, _SYMMETRIC)
            if rest != 0.0:
                scaled[j] = helpers.hold(rest)
                lower[i][j] = helpers.hold(binary(scaled[j], "/", divisor(j)))
        if singular and shared:
            low, high = (binary(share, "*", row[i]) for share in _ZERO_PIVOT)
            rest = helpers.hold(rest)
            rest = where(chain(["<=", "<="], [low, rest, high]), 0.0, rest)
        checks += helpers.require(rest, f"what the {subject} leaves to {names[i]} alone", wanted)
        pivots.append(helpers.hold(rest, checks))
    return lower, pivots


def multivariate_normal(
    helpers: Helpers,
    names: Sequence[str],
    means: list[Expression],
    entries: list[Expression],
    precision: bool,
) -> None:
    size, subject = len(names), "precision" if precision else "covariance"
    if len(entries) != size**2 or len(means) not in (1, size):
        raise ModelError(
            f"The left side has {size} variable(s), the mean {len(means)} and the {subject} "
            f"{len(entries)} entries. Put ':' on the left for all of an array's entries."
        )
    matrix = [entries[row * size : (row + 1) * size] for row in range(size)]
    means = means * (size // len(means))
    if precision:
        # Factored backwards, it gives each variable's regression on those before it.
        last = size - 1
        columns, pivots = _factor(
            helpers, [row[::-1] for row in matrix[::-1]], names[::-1], subject
        )
        weights = [
            {
                j: call("-", columns[last - j][last - i])
                for j in range(i)
                if last - i in columns[last - j]
            }
            for i in range(size)
        ]
        sds = [binary(1.0, "/", call("sqrt", pivot)) for pivot in pivots[::-1]]
    else:
        weights, pivots = _factor(helpers, matrix, names, subject)
        sds = [call("sqrt", pivot) for pivot in pivots]
    needed = {j for row in weights for j in row}
    residuals: dict[int, Expression] = {}
    for i, name in enumerate(names):
        mean = added([means[i], *(binary(w, "*", residuals[j]) for j, w in weights[i].items())])
        mean = helpers.hold(mean) if i in needed and not precision else mean
        value = helpers.draw(name, DISTRIBUTIONS["normal"], mean, sds[i])
        if i in needed:
            residuals[i] = helpers.hold(binary(value, "-", means[i] if precision else mean))


def _share(part: Expression, whole: Expression) -> Expression:
    return where(binary(part, ">", 0.0), binary(part, "/", whole), 0.0)


def _exit_chances(
    helpers: Helpers, rates: Sequence[Expression], tails: Sequence[Expression]
) -> list[tuple[Expression, ...]]:
    """Of taking each exit and of passing it, for one who has passed those before."""
    total = tails[0]
    leaving = helpers.hold(call("-", call("expm1", call("-", total))))
    staying = call("exp", call("-", total))
    if len(rates) == 1:
        return [(leaving, staying)]

    def taking(rate: Expression) -> Expression:
        return binary(leaving, "*", binary(rate, "/", total))

    staying = helpers.hold(staying)
    later = (helpers.hold(binary(staying, "+", taking(tail))) for tail in tails[1:])
    return [
        (
            where(binary(rate, ">", 0.0), binary(taking(rate), "/", reaching), 0.0),
            binary(passing, "/", reaching),
        )
        for rate, (reaching, passing) in zip(rates, pairwise([1.0, *later, staying]), strict=True)
    ]


def multinomial(
    helpers: Helpers, names: Sequence[str], count: Expression, parts: list[Expression], rates: bool
) -> None:
    """`parts` are probabilities or, for `euler_multinomial`, rates for a step."""
    law, part = ("euler_multinomial", "rate") if rates else ("multinomial", "probability")
    if len(parts) != len(names):
        raise ModelError(
            f"{law} takes n and one {part} for each of the {len(names)} variable(s) on its left, "
            f"but has {len(parts)}."
        )
    checks = helpers.require(count, f"{law}'s n", COUNT)
    parts = [helpers.hold(value) for value in parts]
    for name, value in zip(names, parts, strict=True):
        checks += helpers.require(
            value, f"the {part} of {name}", NON_NEGATIVE if rates else PROBABILITY
        )
    # Sums from the end, so that no probability is a small difference of large ones.
    tails = [parts[-1]]
    for value in parts[-2::-1]:
        tails.append(helpers.hold(binary(value, "+", tails[-1])))
    total, left = tails[-1], helpers.hold(count)
    if rates:
        chances = _exit_chances(helpers, parts, tails[::-1])
    else:
        checks += helpers.require(total, "the sum of the probabilities", NEAR_ONE)
        chances = [(_share(value, tail),) for value, tail in zip(parts, tails[::-1], strict=True)]
    for position, (name, chance) in enumerate(zip(names, chances, strict=True)):
        drawn = helpers.draw(
            name,
            EXITS if rates else DISTRIBUTIONS["binomial"],
            left,
            *chance,
            requirements=() if position else checks,
        )
        if position < len(names) - 1:
            # An observed count can pass what is left, on a particle that it thereby rules out.
            left = helpers.hold(call("max", binary(left, "-", drawn), 0.0))
