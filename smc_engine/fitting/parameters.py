"""A model's free parameters as points of an unbounded space, and their prior there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from smc_engine.compiler.assembler import assemble
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.scope import Scope
from smc_engine.compiler.translation import formula
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.language.model import Model
from smc_engine.language.statements import Equation, Statement, Substeps, is_relative
from smc_engine.language.syntax import Reference
from smc_engine.results import Array
from smc_engine.runtime.machines import Evaluator
from smc_engine.runtime.seeds import draw_key

MAX_FREE_PARAMETERS = 50


@dataclass(frozen=True)
class _Chart:
    """Formulas between a parameter x, with bounds `low` and `high`, and its coordinate u."""

    value: str
    coordinate: str
    log_slope: str = "0"


# For no finite bound, a lower one, both, and an upper one. These push the bounds out to infinity,
# as a sampler needs.
_STRETCHED = (
    _Chart("u", "x"),
    _Chart("low + exp(u)", "log(x - low)", "u"),
    _Chart(
        "near = (high - low) / (1 + exp(abs(u))); where(u < 0, low + near, high - near)",
        "log(x - low) - log(high - x)",
        "log(high - low) - abs(u) - 2 * log1p(exp(-abs(u)))",
    ),
    _Chart("high - exp(u)", "log(high - x)", "u"),
)
# These turn back just short of each bound, so a maximum on a bound is an ordinary smooth peak.
_FOLDED = (
    _Chart("u", "x"),
    _Chart("low + u^2 + 1e-100", "sqrt(x - low)"),
    _Chart(
        "a = sin(u)^2; b = cos(u)^2;"
        "where(a < b, low + (high - low) * a + (1e-12 * min(abs(low), high - low) + 1e-100),"
        " high - (high - low) * b - (1e-12 * min(abs(high), high - low) + 1e-100))",
        "atan2(sqrt(x - low), sqrt(high - x))",
    ),
    _Chart("high - u^2 - 1e-100", "sqrt(high - x)"),
)


def with_priors(model: Model, statements: Sequence[Statement]) -> Model:
    """The model with `statements` in place of its own for the same names, or beside them."""
    known = [name for name, array in model.arrays.items() if not array.timed]
    equations = [statement for statement in statements if isinstance(statement, Equation)]
    read = {name for equation in equations for name in equation.reads}
    for statement in statements:
        if isinstance(statement, Substeps):
            raise statement.error("prior takes lines for parameters only.")
    for equation in equations:
        for target in equation.targets:
            name, timed = target.name, any(map(is_relative, target.arguments))
            if name not in known and (name in model.arrays or timed):
                raise equation.error(
                    f"prior takes lines for parameters only, and {name} is not one."
                )
            if equation.law and name not in known and name not in read:
                raise equation.error(
                    f"The model has no parameter '{name}'.{did_you_mean(name, known)}"
                )
    return model.with_statements(statements) if statements else model


class Space:
    """Points are columns, with a row for each of `free`. Values have a row for each of `names`."""

    def __init__(self, model: Model, fixed: Mapping[str, float], folded: bool = False) -> None:
        self.model, self.fixed = model, fixed
        self._folded, self._charts = folded, _FOLDED if folded else _STRETCHED
        bare = [name for name in model.parameters if name not in model.constants]
        self.free = [
            name
            for name in (*bare, *model.constants)
            if name in model.parameters and name not in fixed
        ]
        self.priors = {name: model.constants[name] for name in self.free if name not in bare}
        self.derived = [name for name, line in model.constants.items() if not line.distribution]
        self.names = [*model.parameters, *self.derived]
        self.bounds = dict.fromkeys(self.free, 0)  # how many are finite
        for name, line in self.priors.items():
            assert line.distribution
            if line.distribution.discrete:
                raise line.error(
                    f"A fit needs continuous priors, and {line.distribution.name} is discrete. "
                    f"Fix {name} in theta at each value in turn, and compare the log evidence.",
                    code="discrete_prior",
                )
        if not 1 <= len(self.free) <= MAX_FREE_PARAMETERS:
            raise SmcError(
                f"A fit takes 1 to {MAX_FREE_PARAMETERS} free parameters, but there are "
                f"{len(self.free)}. With none, the filter's log-likelihood is the log evidence."
            )
        self._forward, self._backward = self._program(False), self._program(True)

    @property
    def estimated(self) -> list[str]:
        """The free parameters as written, and those derived from them."""
        found = set(self.free)
        for name in self.derived:
            if any(read.name in found for read in self.model.constants[name].reads):
                found.add(name)
        hidden = {name for name in self.derived if self.model.constants[name].hidden}
        return [name for name in self.names if name in found and name not in hidden]

    def _program(self, backward: bool) -> Evaluator:
        """From points to values and the log prior, or back from the free parameters' values."""
        scope = Scope(graph := Graph())
        scope.define({name: graph.literal(value) for name, value in self.fixed.items()})
        coordinates: list[Node] = []
        log_prior = graph.literal(0)
        for name in dict.fromkeys(
            [*(n for n in self.free if n not in self.priors), *self.model.constants]
        ):
            if name in self.derived:
                scope.compute(self.model.constants[name])
            if name not in self.free:
                continue
            given = graph.input(self.free.index(name))
            law = scope.law(self.priors[name]) if name in self.priors else None
            ends = dict(zip(("low", "high"), law.support(), strict=True)) if law else {}
            closed = [
                k for k, end in ends.items() if not (end.is_literal() and np.isinf(end.value))
            ]
            self.bounds[name] = len(closed)
            chart = self._charts[3 if closed == ["high"] else len(closed)]
            if not backward:
                value = formula(graph, chart.value, ends | {"u": given})
            elif law:
                law.check(scored=True)
                value = formula(graph, "where(x == x, x, new)", {"x": given, "new": law.draw()})
            else:
                value = given
            scope.define({name: value})
            coordinates.append(formula(graph, chart.coordinate, ends | {"x": value}))
            if law and not self._folded:
                names = ends | {
                    "u": given,
                    "x": value,
                    "sum": log_prior,
                    "p": law.log_density(value),
                }
                text = f"where(low < x < high, sum + p + ({chart.log_slope}), -inf)"
                log_prior = formula(graph, text, names)
        values = [scope.values[Reference(name, None)] for name in self.names]
        return Evaluator(assemble(graph, coordinates if backward else [*values, log_prior]))

    def values(self, points: Array) -> tuple[Array, Array]:
        """Also the points' log prior: -inf where a value rounds onto a bound, 0 if `folded`."""
        rows = self._forward(points)
        return rows[:-1], np.where(np.isfinite(rows[-1]), rows[-1], -np.inf)

    def rows(self, values: Array, names: Sequence[str]) -> Array:
        return values[[self.names.index(name) for name in names]]

    def points(self, free_values: Array, key: int = 0) -> Array:
        """A value that is NaN is drawn from its prior. One outside its bounds gives NaN."""
        return self._backward(free_values, key)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        blank = np.full((len(self.free), count), np.nan)
        return self.points(blank, draw_key(random))

    def gaps(self, point: Array) -> Array:
        """How far each coordinate of a folded point is from the nearest bound."""
        bounds, quarter = np.array(list(self.bounds.values())), np.pi / 2
        around = np.abs(point - quarter * np.round(point / quarter))
        return np.asarray(np.choose(bounds, [np.full(len(point), np.inf), np.abs(point), around]))
