"""Restates a step in logarithms, where a lognormal model is a linear one."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.step import Site, Step
from smc_engine.compiler.substitution import Substitution
from smc_engine.compiler.translation import formula
from smc_engine.language.distributions import DISTRIBUTIONS


def logarithm_of(name: str) -> str:
    return f"log({name})"


def sign_of(name: str) -> str:
    return f"sign({name})"


class _Factoring(Substitution):
    """Notes which copies are scale × exp(exponent), and opens up their logarithms."""

    def __init__(self, graph: Graph, images: Mapping[Node, Node]) -> None:
        super().__init__(graph, images)
        self.factors: dict[Node, tuple[Node, Node]] = {}

    def exponential(self, scale: Node, exponent: Node) -> Node:
        node = self.graph.apply("exp", exponent)
        node = node if scale.is_literal(1) else self.graph.apply("multiply", scale, node)
        self.factors[node] = scale, exponent
        return node

    def split(self, node: Node) -> tuple[Node, Node]:
        return self.factors.get(node) or (node, self.graph.literal(0))

    def _factor(self, name: str, arguments: list[Node]) -> tuple[Node, Node] | None:
        apply, one, (first, *rest) = self.graph.apply, self.graph.literal(1), arguments
        if name == "exp":
            return (one, first) if self.graph.leaves_of([first]) else None
        if name == "power" and first.is_literal() and first.value > 0:
            return self._factor("exp", [apply("multiply", apply("log", first), rest[0])])
        if not any(node in self.factors for node in (rest if name == "where" else arguments)):
            return None
        (scale, exponent), (other_scale, other) = self.split(first), self.split(arguments[-1])
        if name in ("multiply", "divide"):
            joined = apply("add" if name == "multiply" else "subtract", exponent, other)
            return apply(name, scale, other_scale), joined
        if name in ("negate", "abs"):
            return apply(name, scale), exponent
        if name in ("power", "sqrt") and first in self.factors:
            power = rest[0] if rest else self.graph.literal(0.5)
            scale = scale if scale is one else apply("power", scale, power)
            return scale, apply("multiply", power, exponent)
        if name == "where":
            scale, exponent = self.split(rest[0])
            return apply(name, first, scale, other_scale), apply(name, first, exponent, other)
        return None

    def copy(self, node: Node, arguments: list[Node]) -> Node:
        graph = self.graph
        if node.operation == "log" and arguments[0] in self.factors:
            scale, exponent = self.factors[arguments[0]]
            return (
                exponent
                if scale.is_literal(1)
                else graph.apply("add", graph.apply("log", scale), exponent)
            )
        image = super().copy(node, arguments)
        if arguments and (factors := self._factor(node.operation, arguments)):
            self.factors.setdefault(image, factors)
        return image


def copy_site(site: Site, image: Substitution) -> Site:
    if site.law:
        image.images[site.value] = image.graph.unknown()
    return replace(
        site,
        value=image(site.value),
        arguments=tuple(map(image, site.arguments)),
        column=site.column and image(site.column),
        when=site.when and image(site.when),
        requirements=tuple(map(image, site.requirements)),
    )


def _as_normal(original: Site, site: Site, image: _Factoring) -> list[Site]:
    """A lognormal site as a normal one, and its exponential."""
    graph = image.graph
    normal = replace(site, name=logarithm_of(site.name), law=DISTRIBUTIONS["normal"])
    if site.column:
        names = {"y": site.column}
        normal = replace(
            normal,
            column=formula(graph, "log(where(y <= 0, 1, y))", names),
            log_factor=formula(graph, "where(y <= 0, -inf, -log(y))", names),
        )
    value = image.images[original.value] = image.exponential(graph.literal(1), site.value)
    return [normal, Site(site.name, replace(site.line, requirements=()), value, column=site.column)]


def _restate(step: Step, carried: Collection[str], start: Step | None) -> Step:
    graph = Graph(literal=True)
    parameters = {name: graph.parameter(leaf.value, name) for name, leaf in step.parameters.items()}
    series = tuple(graph.series(leaf.value) for leaf in step.series)
    originals = (*step.parameters.values(), *step.series)
    image = _Factoring(graph, dict(zip(originals, (*parameters.values(), *series), strict=True)))
    before: dict[str, Node] = {}
    for name, leaf in step.before.items():
        if name in carried:
            sign, log = before[sign_of(name)], before[logarithm_of(name)] = (
                graph.unknown(),
                graph.unknown(),
            )
            image.images[leaf] = image.exponential(sign, log)
        else:
            image.images[leaf] = before[name] = graph.unknown()
    derived = tuple(copy_site(site, image) for site in step.derived)
    sites: dict[str, Site] = {}
    for name, original in step.sites.items():
        site = copy_site(original, image)
        lognormal = bool(site.law and site.law.name == "lognormal")
        if (
            site.column
            and site.law
            and site.law.name == "normal"
            and site.arguments[1].is_literal(0)
        ):
            # Without noise, an observed exponential is a lognormal with an sdlog of 0.
            scale, exponent = image.split(site.arguments[0])
            signs = graph.leaves_of(before[sign_of(own)] for own in carried)
            if graph.leaves_of([exponent]) and not graph.leaves_of([scale]) & ~signs:
                mean = formula(graph, "log(s) + e", {"s": scale, "e": exponent})
                site, lognormal = replace(site, arguments=(mean, site.arguments[1])), True
        sites |= {s.name: s for s in (_as_normal(original, site, image) if lognormal else [site])}
        if name in carried:
            names = dict(zip("se", image.split(sites[name].value), strict=True))
            line = replace(site.line, requirements=())
            sites[sign_of(name)] = Site(
                sign_of(name), line, formula(graph, "(s > 0) - (s < 0)", names)
            )
            log = formula(graph, "e + log(where(s == 0, 1, abs(s)))", names)
            sites.setdefault(logarithm_of(name), Site(logarithm_of(name), line, log))
    return Step(step.model, graph, parameters, derived, series, before, sites, start, image.factors)


def in_logarithms(step: Step, allowed: Collection[str] | None = None) -> Step:
    """Lognormal sites become normal ones, and exponentials are carried as a sign and a logarithm.

    Only the `allowed` variables, by default all, are carried so.
    """
    assert step.start
    both = step, step.start
    laws = {site.law.name for one in both for site in one.random if site.law}
    operations = {node.operation for one in both for node in one.graph.nodes}
    if "lognormal" not in laws and not operations & {"exp", "power"}:
        return step
    carried: set[str] = set()
    while True:
        start = _restate(step.start, carried, None)
        restated = _restate(step, carried, start)
        found = {
            name
            for one in (restated, start)
            for name in step.before.keys() & one.sites.keys()
            if one.sites[name].value in one.factors and (allowed is None or name in allowed)
        }
        if found <= carried:
            return restated
        carried |= found
