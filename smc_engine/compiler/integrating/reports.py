"""From the laws that an integrating step carries to each variable's mean, variance and quantiles."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from smc_engine.compiler.graph import Graph, Node, ancestors
from smc_engine.compiler.integrating.forward import Forward, Moments, fold
from smc_engine.compiler.integrating.split import Form, Split
from smc_engine.compiler.last_draw import chances_below
from smc_engine.compiler.laws import draw_level
from smc_engine.compiler.step import Site
from smc_engine.compiler.substitution import Variation
from smc_engine.compiler.translation import formula

Probability = Callable[[list[int]], Node]  # of the branches with these numbers

_NEARLY = 1 - 1e-12  # rounding must not put a level past the total that it equals


def variance_row(name: str) -> str:
    return f"variance({name})"


def quantile_row(name: str, level: float | None) -> str:
    """With no level, the row of a random one, which is a draw."""
    return f"quantile({name}, {level})"


def shortfall_row(name: str, level: float) -> str:
    return f"shortfall({name}, {level})"


def chance_rows(name: str) -> tuple[str, str]:
    """Of a value below the observed one, and of one up to it."""
    return f"below({name})", f"upto({name})"


@dataclass(frozen=True)
class Marginal:
    mean: Node
    variance: Node
    quantile: Callable[[Node], Node]
    # The mean beyond a quantile, given the tail's direction as ±1, its mass and the quantile.
    shortfall: Callable[[Node, Node, Node], Node]
    chances: Callable[[Node], tuple[Node, Node]]  # of a value below this one, and of one up to it


def affine_part(split: Split, name: str) -> list[Node]:
    """The node whose moments give the variable's law, if there is one."""
    node, form = split.step.sites[name].value, split.form(name)
    if form == Form.LOGNORMAL:
        return [split.step.factors[node][1]]
    return [node] if form == Form.NORMAL else []


def _finite(graph: Graph, values: Iterable[Node], probability: Probability) -> Marginal:
    """From each branch's value."""
    grouped = defaultdict(list)
    for number, value in enumerate(values):
        grouped[value].append(number)
    masses = {value: probability(numbers) for value, numbers in grouped.items()}

    def expectation(text: str, **names: Node) -> Node:
        text = f"where(p > 0, p * ({text}), 0)"
        return fold(
            graph,
            "add",
            (formula(graph, text, names | {"v": v, "p": p}) for v, p in masses.items()),
        )

    @functools.cache
    def upto(value: Node) -> Node:
        below = (
            graph.apply("where", graph.apply("less_equal", v, value), p, 0.0)
            for v, p in masses.items()
        )
        return fold(graph, "add", below)

    def quantile(level: Node) -> Node:
        least = graph.apply("multiply", level, _NEARLY)
        enough = (
            graph.apply("where", graph.apply("less", upto(v), least), math.inf, v) for v in masses
        )
        return fold(graph, "min", enough, math.inf)

    def shortfall(side: Node, tail: Node, q: Node) -> Node:
        excess = expectation("side * max(side * (v - q), 0)", side=side, q=q)
        return graph.apply("add", q, graph.apply("divide", excess, tail))

    def chances(bound: Node) -> tuple[Node, Node]:
        return expectation("v < bound", bound=bound), upto(bound)

    mean = expectation("v")
    return Marginal(mean, expectation("(v - mean)^2", mean=mean), quantile, shortfall, chances)


def _normal(graph: Graph, mean: Node, variance: Node) -> Marginal:
    sd = graph.apply("sqrt", variance)

    def value(text: str, **names: Node) -> Node:
        return formula(graph, text, names | {"m": mean, "sd": sd})

    beyond = "m + side * sd * (exp(-0.5 * normal_quantile(tail)^2) / sqrt(2 * pi) / tail)"
    return Marginal(
        mean,
        variance,
        lambda u: value("m + sd * normal_quantile(u)", u=u),
        lambda side, tail, q: value(beyond, side=side, tail=tail),
        lambda bound: chances_below(graph, (mean, sd), bound),
    )


def _lognormal(graph: Graph, scale: Node, log_mean: Node, log_variance: Node) -> Marginal:
    def value(text: str, **names: Node) -> Node:
        given = "mean = s * exp(m + v / 2); sd = sqrt(v) * where(s < 0, -1, 1);"
        return formula(graph, given + text, names | {"s": scale, "m": log_mean, "v": log_variance})

    def chances(bound: Node) -> tuple[Node, Node]:
        spread = "where(y / s > 0, normal_cdf((log(y / s) - m) / sd), s < 0)"
        text = f"where(v > 0 and s != 0, {spread}, mean {{}} y)"
        return value(text.format("<"), y=bound), value(text.format("<="), y=bound)

    beyond = "mean * normal_cdf(normal_quantile(tail) + side * sd) / tail"
    return Marginal(
        value("mean"),
        value("mean^2 * expm1(v)"),
        lambda u: value("s * exp(m + sd * normal_quantile(u))", u=u),
        lambda side, tail, q: value(beyond, side=side, tail=tail),
        chances,
    )


def marginal(walk: Forward, name: str, moments: Moments, probability: Probability) -> Marginal:
    """Of a variable whose law has a closed form."""
    graph, node, form = walk.graph, walk.step.sites[name].value, walk.split.form(name)
    if form == Form.FINITE:
        return _finite(graph, (branch.image(node) for branch in walk.branches), probability)
    mean, variance = moments[affine_part(walk.split, name)[0]]
    if form == Form.LOGNORMAL:
        return _lognormal(graph, walk.image(walk.step.factors[node][0]), mean, variance)
    return _normal(graph, mean, variance)


def closed_rows(
    walk: Forward,
    names: Iterable[str],
    levels: Sequence[float | None],
    moments: Moments,
    probability: Probability,
    columns: Mapping[str, Node] | None = None,
) -> dict[str, Node]:
    """Each variable's own row holds its mean.

    A step ahead has `columns`, if only none. It gets shortfalls too, and the chances of their values.
    """
    graph, rows = walk.graph, {}
    for name in names:
        if walk.split.form(name) == Form.KNOWN:
            rows[name] = walk.image(walk.step.sites[name].value)
            continue
        law = marginal(walk, name, moments, probability)
        rows[name], rows[variance_row(name)] = law.mean, law.variance
        for level in levels:
            u = draw_level(graph, None) if level is None else graph.literal(level)
            rows[quantile_row(name, level)] = quantile = law.quantile(u)
            if level and columns is not None:
                side, tail = map(graph.literal, (1, 1 - level) if level > 0.5 else (-1, level))
                rows[shortfall_row(name, level)] = law.shortfall(side, tail, quantile)
        if columns and name in columns:
            rows |= zip(chance_rows(name), law.chances(columns[name]), strict=True)
    return rows


def chooser(graph: Graph, weights: Sequence[Node], level: Node) -> Callable[[Sequence[Node]], Node]:
    """A function that picks the same entry of any list, each with a chance of its weight's share."""
    *edges, total = itertools.accumulate(weights, functools.partial(graph.apply, "add"))
    tests = [graph.apply("less", graph.apply("multiply", level, total), edge) for edge in edges]

    def pick(values: Sequence[Node]) -> Node:
        picked = values[-1]
        for test, value in zip(reversed(tests), reversed(values[:-1]), strict=True):
            picked = picked if value is picked else graph.apply("where", test, value, picked)
        return picked

    return pick


class JointDraw:
    """Draws some variables together, once the `normals` that they are functions of have values."""

    def __init__(self, walk: Forward, names: Sequence[str]) -> None:
        self._walk, split, step = walk, walk.split, walk.step
        self._targets = {name: step.sites[name].value for name in names}
        self._late: list[Site] = []
        nodes = list(self._targets.values())
        self._reads = split.reads(*nodes)
        for site in reversed(step.random):
            if split.reads(site.value) & self._reads & split.late:
                self._late.insert(0, site)
                nodes += site.inputs
                self._reads |= split.reads(*site.inputs)
        inner = [
            part
            for node in ancestors(nodes)
            if not split.is_normal(node)
            for part in node.arguments
        ]
        found = (
            n for n in (*nodes, *inner) if split.reads(n) & split.gaussian and split.is_normal(n)
        )
        self.normals = list(dict.fromkeys(found))

    @property
    def needs_branch(self) -> bool:
        return bool(self._reads & self._walk.split.finite)

    def values(
        self,
        normals: Sequence[Node],
        pick: Callable[[Sequence[Node]], Node] | None,
        lattice: Iterator[int | None],
    ) -> Mapping[str, Node]:
        walk, split, step = self._walk, self._walk.split, self._walk.step
        images = dict(zip(self.normals, normals, strict=True))
        for leaf in (*step.before.values(), *(site.value for site in step.random)):
            if pick and split.reads(leaf) & self._reads & split.finite:
                images[leaf] = pick([branch.image(leaf) for branch in walk.branches])
        image = Variation(
            walk.image, step.graph, split.gaussian | split.finite | split.late, images
        )
        for site in self._late:
            law, column = walk.law(site, image), walk.column(site)
            walk.require(site, image)
            law.check(scored=False, guard=walk.guard(site))
            value = law.draw(lattice=next(lattice))
            image.images[site.value] = (
                walk.graph.apply("where", walk.present(column), column, value) if column else value
            )
        return {name: image(node) for name, node in self._targets.items()}


def drawn_row(walk: Forward, name: str, quasi: bool) -> Node:
    """A draw from the variable's filtered law; with `quasi`, the lanes together form a lattice."""
    graph, joint = walk.graph, JointDraw(walk, [name])
    lattice = itertools.count() if quasi else itertools.repeat(None)
    solution, normals, noise = walk.solve([walk.affine.row(node) for node in joint.normals]), [], []
    for row in range(len(joint.normals)):
        noise.append(graph.apply("normal_quantile", draw_level(graph, next(lattice))))
        terms = (graph.apply("multiply", solution.factor(row, k), z) for k, z in enumerate(noise))
        normals.append(fold(graph, "add", [solution.mean(walk.first_unobserved + row), *terms]))
    pick = None
    if joint.needs_branch:
        weights = [walk.probability([number]) for number in range(len(walk.branches))]
        pick = chooser(graph, weights, draw_level(graph, next(lattice)))
    return joint.values(normals, pick, lattice)[name]
