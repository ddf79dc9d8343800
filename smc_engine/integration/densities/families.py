"""The normalized densities. Their arguments have been checked by `description`."""

import functools
import math
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Check, Graph, Node
from smc_engine.compiler.laws import Law
from smc_engine.compiler.translation import formula
from smc_engine.language.distributions import DISTRIBUTIONS, Distribution
from smc_engine.results import Array

_LARGEST = sys.float_info.max


@dataclass(frozen=True, eq=False)
class Density(ABC):
    place: str  # the field that described it, for messages
    dimension: int

    @abstractmethod
    def log_density(self, graph: Graph, x: Node) -> Node:
        """One value for each point `x`, which has `dimension` coordinates. It may be NaN."""

    def checked_log_density(self, graph: Graph, x: Node) -> Node:
        """The same, but NaN and +inf stop the program with an error that names the field."""
        score = self.log_density(graph, x)
        requirement = (
            "a number or -inf. Where the density is zero, write where(inside, ..., log(0))"
        )
        check = Check("the log-density at a sampled point", requirement, self.place)
        graph.require(score, -math.inf, _LARGEST, check, None)
        return score


class Family(Density):
    """A density that integrates to 1 (or sums to 1, if discrete) and can be drawn from."""

    @property
    @abstractmethod
    def discrete(self) -> bool: ...

    @abstractmethod
    def draw(self, graph: Graph) -> Node: ...

    def draw_scored(self, graph: Graph) -> tuple[Node, Node]:
        """A draw, and its log-density."""
        x = self.draw(graph)
        score = self.log_density(graph, x)
        requirement = "finite. Its parameters are too extreme for floating point"
        check = Check("the log-density of one of its own draws", requirement, self.place)
        graph.require(score, -_LARGEST, _LARGEST, check, None)
        return x, score

    @abstractmethod
    def boxes(self) -> Array:
        """Boxes whose union holds the support: boxes × (low, high) × coordinates."""


def _constant(graph: Graph, values: Array) -> Node:
    alike = (values == values[0]).all()
    return graph.literal(values[0]) if alike else graph.coordinates(values)


def _normal_score(graph: Graph, standard: Node, log_volume: float) -> Node:
    constant = graph.literal(-log_volume - standard.width * math.log(2 * math.pi) / 2)
    return formula(graph, "c - 0.5 * sum(z^2)", {"z": standard, "c": constant})


@dataclass(frozen=True, eq=False)
class Independent(Family):
    """Each coordinate follows one distribution of the table, with arguments of its own."""

    distribution: Distribution
    arguments: dict[str, Array]  # each of length 1 or `dimension`

    @property
    def discrete(self) -> bool:
        return self.distribution.discrete

    def law(self, graph: Graph) -> Law:
        nodes = {name: _constant(graph, values) for name, values in self.arguments.items()}
        return Law(graph, self.distribution, nodes, self.place, width=self.dimension)

    def log_density(self, graph: Graph, x: Node) -> Node:
        law = self.law(graph)
        scores = law.log_density(x)
        if self.distribution.periodic:
            low, high = law.support()
            scores = graph.apply("where", graph.apply("between", low, x, high), scores, -math.inf)
        return graph.sum(scores)

    def draw(self, graph: Graph) -> Node:
        return self.law(graph).draw()

    def draw_scored(self, graph: Graph) -> tuple[Node, Node]:
        if self.distribution is not DISTRIBUTIONS["normal"]:
            return super().draw_scored(graph)
        # The standard draw gives the density without undoing the shift and the scale.
        standard = graph.draw("draw_normal", (), self.dimension)
        x = formula(graph, "mean + sd * z", self.law(graph).arguments | {"z": standard})
        log_volume = self.dimension * float(np.log(self.arguments["sd"]).mean())
        return x, _normal_score(graph, standard, log_volume)

    def boxes(self) -> Array:
        ends = self.law(Graph()).support()
        return np.array([[np.broadcast_to(end.value, self.dimension) for end in ends]])


@dataclass(frozen=True, eq=False)
class MultivariateNormal(Family):
    mean: Array
    factor: Array  # the covariance's lower Cholesky factor

    @property
    def discrete(self) -> bool:
        return False

    @cached_property
    def _inverse_factor(self) -> Array:
        # SciPy takes long to import, but NumPy's general inverse does eight times the work.
        from scipy.linalg import lapack

        return np.asarray(lapack.dtrtri(self.factor, lower=1)[0], float)

    def _score(self, graph: Graph, standard: Node) -> Node:
        return _normal_score(graph, standard, float(np.log(self.factor.diagonal()).sum()))

    def log_density(self, graph: Graph, x: Node) -> Node:
        offset = graph.apply("subtract", x, _constant(graph, self.mean))
        return self._score(graph, graph.triangular_product(self._inverse_factor, offset))

    def draw(self, graph: Graph) -> Node:
        return self.draw_scored(graph)[0]

    def draw_scored(self, graph: Graph) -> tuple[Node, Node]:
        standard = graph.draw("draw_normal", (), self.dimension)
        offset = graph.triangular_product(self.factor, standard)
        return graph.apply("add", offset, _constant(graph, self.mean)), self._score(graph, standard)

    def boxes(self) -> Array:
        return np.full((1, 2, self.dimension), [[-np.inf], [np.inf]])


@dataclass(frozen=True, eq=False)
class Mixture(Family):
    weights: Array  # positive, with sum 1
    components: tuple[Family, ...]

    @property
    def discrete(self) -> bool:
        return self.components[0].discrete

    def log_density(self, graph: Graph, x: Node) -> Node:
        terms = [
            graph.apply("add", component.log_density(graph, x), math.log(weight))
            for weight, component in zip(self.weights, self.components, strict=True)
        ]
        # The peak stays finite, so that a point outside every component gets log(0) and not NaN.
        peak = functools.reduce(
            functools.partial(graph.apply, "max"), terms, graph.literal(-_LARGEST)
        )
        shares = [graph.apply("exp", graph.apply("subtract", term, peak)) for term in terms]
        total = functools.reduce(functools.partial(graph.apply, "add"), shares)
        return graph.apply("add", peak, graph.apply("log", total))

    def draw(self, graph: Graph) -> Node:
        level, x = graph.draw("draw_uniform", (), 1), self.components[0].draw(graph)
        for passed, component in zip(self.weights.cumsum(), self.components[1:], strict=False):
            x = graph.apply("where", graph.apply("less", passed, level), component.draw(graph), x)
        return x

    def boxes(self) -> Array:
        return np.concatenate([component.boxes() for component in self.components])
