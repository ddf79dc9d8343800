"""A model's free parameters as points of an unbounded space, and their prior there."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, Level, Node
from smc_engine.compiler.lowering import build_step
from smc_engine.compiler.scope import Scope
from smc_engine.compiler.translation import formula
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.language.model import Model
from smc_engine.language.statements import Equation, Statement, Substeps, is_relative
from smc_engine.results import Array
from smc_engine.runtime.machines import Evaluator
from smc_engine.runtime.seeds import draw_key

MAX_FREE_PARAMETERS = 50
_FEW_LANES = 64  # a search asks for some tens of points at a time


@dataclass(frozen=True)
class _Chart:
    """Formulas between a parameter x, with bounds `low` and `high`, and its coordinate u."""

    value: str
    coordinate: str
    log_slope: str = "0"


# For no finite bound, a lower one, both, and an upper one. They push the bounds out to infinity.
_CHARTS = (
    _Chart("u", "x"),
    _Chart("low + exp(u)", "log(x - low)", "u"),
    _Chart(
        "near = (high - low) / (1 + exp(abs(u))); where(u < 0, low + near, high - near)",
        "log(x - low) - log(high - x)",
        "log(high - low) - abs(u) - 2 * log1p(exp(-abs(u)))",
    ),
    _Chart("high - exp(u)", "log(high - x)", "u"),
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


def _natural_bounds(model: Model, name: str) -> tuple[float, float]:
    """Of a parameter that a line takes as it stands for an sd, a probability or the like, or roots."""
    step, low, high = build_step(model), -math.inf, math.inf
    assert step.start
    for part in (step, step.start) if name in step.parameters else ():
        node = part.parameters[name]
        if any(n.operation == "sqrt" and n.arguments[0] is node for n in part.graph.nodes):
            low = max(low, 0)
        for site in part.random:
            assert site.law
            for argument, wanted in zip(site.arguments, site.law.parameters.values(), strict=True):
                if argument is node and 0 <= wanted.low < 1e-300 and not wanted.whole:
                    low, high = max(low, 0), min(high, 1 if wanted.high == 1 else math.inf)
    return low, high


@dataclass(frozen=True)
class Charts:
    """Writes the way between a space's points and the parameters into a graph."""

    model: Model
    fixed: tuple[tuple[str, float], ...]
    free: tuple[str, ...]

    def write(self, graph: Graph, given: Sequence[Node], backward: bool = False) -> "Written":
        """From coordinates or, `backward`, from the free parameters' values."""
        model, scope = self.model, Scope(graph)
        scope.define({name: graph.literal(value) for name, value in self.fixed})
        coordinates, bounds, log_prior = [], {}, graph.literal(0)
        for name in dict.fromkeys(
            [*(n for n in self.free if n not in model.constants), *model.constants]
        ):
            line = model.constants.get(name)
            if line and not line.distribution:
                scope.compute(line)
            if name not in self.free:
                continue
            value = own = given[self.free.index(name)]
            law = scope.law(line) if line else None
            support = law.support() if law else map(graph.literal, _natural_bounds(model, name))
            ends = dict(zip(("low", "high"), support, strict=True))
            closed = [
                k for k, end in ends.items() if not (end.is_literal() and np.isinf(end.value))
            ]
            bounds[name], chart = len(closed), _CHARTS[3 if closed == ["high"] else len(closed)]
            if not backward:
                value = formula(graph, chart.value, ends | {"u": own})
            elif law:
                law.check(scored=True)
                value = formula(graph, "where(x == x, x, new)", {"x": own, "new": law.draw()})
            scope.define({name: value})
            coordinates.append(formula(graph, chart.coordinate, ends | {"x": value}))
            if law:
                names = ends | {"u": own, "x": value, "sum": log_prior, "p": law.log_density(value)}
                text = f"where(low < x < high, sum + p + ({chart.log_slope}), -inf)"
                log_prior = formula(graph, text, names)
        values = {reference.name: node for reference, node in scope.values.items()}
        return Written(values, coordinates, log_prior, bounds)


@dataclass(frozen=True)
class Written:
    values: dict[str, Node]  # of every parameter
    coordinates: list[Node]
    log_prior: Node
    bounds: dict[str, int]  # how many of a free parameter's are finite


@dataclass(frozen=True)
class _Programs:
    values: Program  # from coordinates to all values, and the log prior
    parameters: Program  # to those that the likelihood needs
    coordinates: Program  # from the free parameters' values
    bounds: dict[str, int]
    varying: list[str]  # the names whose values the coordinates move


@functools.lru_cache(maxsize=16)
def _programs(charts: Charts, names: tuple[str, ...]) -> _Programs:
    def written(backward: bool) -> tuple[Graph, Written]:
        graph = Graph()
        return graph, charts.write(graph, [*map(graph.input, range(len(charts.free)))], backward)

    (graph, made), (other, back) = written(False), written(True)
    needed = assemble(graph, [made.values[name] for name in charts.model.needed_parameters])
    return _Programs(
        assemble(graph, [*(made.values[name] for name in names), made.log_prior]),
        replace(needed, lanes=_FEW_LANES),
        assemble(other, back.coordinates),
        made.bounds,
        [name for name in names if made.values[name].level == Level.VARYING],
    )


class Space:
    """Points are columns, with a row for each of `free`. Values have a row for each of `names`."""

    def __init__(self, model: Model, fixed: Mapping[str, float]) -> None:
        self.model, self.fixed = model, fixed
        bare = [name for name in model.parameters if name not in model.constants]
        unknown = set(model.parameters) - fixed.keys()
        self.free = [name for name in (*bare, *model.constants) if name in unknown]
        self.priors = {name: model.constants[name] for name in self.free if name not in bare}
        self.derived = [name for name, line in model.constants.items() if not line.distribution]
        self.names = [*model.parameters, *self.derived]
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
        self.charts = Charts(model, tuple(fixed.items()), tuple(self.free))
        programs = _programs(self.charts, tuple(self.names))
        self.bounds, self._forward = programs.bounds, Evaluator(programs.values)
        hidden = {name for name in self.derived if model.constants[name].hidden}
        # The free parameters as written, and those derived from them:
        self.estimated = [name for name in programs.varying if name not in hidden]
        self._backward, self._needed = map(Evaluator, (programs.coordinates, programs.parameters))

    def values(self, points: Array) -> tuple[Array, Array]:
        """Also the points' log prior: -inf where a value rounds onto a bound."""
        rows = self._forward(points)
        return rows[:-1], np.where(np.isfinite(rows[-1]), rows[-1], -np.inf)

    def parameters(self, points: Array) -> Array:
        """The rows of the model's `needed_parameters`."""
        return self._needed(points)

    def rows(self, values: Array, names: Sequence[str]) -> Array:
        return values[[self.names.index(name) for name in names]]

    def points(self, free_values: Array, key: int = 0) -> Array:
        """A value that is NaN is drawn from its prior. One outside its bounds gives NaN."""
        return self._backward(free_values, key)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        blank = np.full((len(self.free), count), np.nan)
        return self.points(blank, draw_key(random))
