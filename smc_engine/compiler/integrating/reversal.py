"""Folds normal terms into the observations that they enter, which frees the regimes behind them.

In y = mu[s] + e with e ~ normal(0, sd[s]), y is normal given s, and e is so given s and y. The joint
law is the same, but nothing waits for e any more (arc reversal; Shachter and Kenley 1989).
"""

from dataclasses import replace

from smc_engine.compiler.derivatives import Derivatives
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.integrating.affinity import Affinity
from smc_engine.compiler.integrating.logarithms import copy_site
from smc_engine.compiler.step import Site, Step
from smc_engine.compiler.substitution import Substitution, Variation
from smc_engine.compiler.translation import formula
from smc_engine.language.distributions import NON_NEGATIVE
from smc_engine.language.lines import Requirement

_MAX_REVERSALS = 16  # each copies the step


def _is_normal(site: Site) -> bool:
    return bool(site.law and site.law.name == "normal")


def _following(step: Step, term: Site, sensor: Site) -> list[Site]:
    """The sites that depend on `term`, other than through `sensor`."""
    leaves_of, found = step.graph.leaves_of, []
    leaves = leaves_of([term.value])
    for site in step.sites.values():
        if site not in (term, sensor) and leaves_of(site.inputs) & leaves:
            found.append(site)
            leaves |= leaves_of([site.value] if site.law else ())
    return found


def _can_fold(step: Step, term: Site, sensor: Site) -> bool:
    (mean, sd), own = sensor.arguments, [term.value]
    if term.column or term.when or not _is_normal(term) or not step.reads([mean], own):
        return False
    following = _following(step, term, sensor)
    carried = any(site.name in step.before for site in (term, *following))
    return (
        (sd.is_literal(0) or not carried)
        and not step.reads([sd, *sensor.requirements], own)
        and not step.reads(sensor.inputs, (site.value for site in following if site.law))
        and Affinity(step.graph, step.graph.leaves_of(own)).holds(mean)
    )


def _sd_check(site: Site, sd: Node, name: str) -> Site:
    """Squaring would hide a negative one."""
    line = replace(site.line, requirements=(Requirement(0.0, "normal's sd", NON_NEGATIVE),))
    return Site(f"valid({name})", line, sd, requirements=(sd,))


def _swap(step: Step, term: Site, sensor: Site, image: Substitution) -> list[Site]:
    graph, own = image.graph, step.graph.leaves_of([term.value])
    (mean, sd), stand_in = sensor.arguments, graph.unknown()
    names = {"m": image(term.arguments[0]), "r": image(term.arguments[1]), "s": image(sd)}
    free, expected = (
        Variation(image, step.graph, own, {term.value: value}) for value in (stand_in, names["m"])
    )
    names["b"] = Derivatives(graph, [stand_in])(free(mean)).get(stand_in, graph.literal(0))
    names["a"], names["sd"] = expected(mean), formula(graph, "sqrt(s^2 + (b * r)^2)", names)
    seen = copy_site(replace(sensor, arguments=()), image)
    seen = replace(seen, arguments=(names["a"], names["sd"]))
    names |= {"y": seen.value, "on": seen.when or graph.literal(1)}
    given = (
        formula(graph, "where(on and sd > 0, m + b * (r / sd)^2 * (y - a), m)", names),
        formula(graph, "where(on and sd > 0, r * (s / sd), r)", names),
    )
    if sd.is_literal(0) and not seen.when:
        # Written without the term's own law, so that it forgets the earlier regimes.
        rest = Variation(image, step.graph, own, {term.value: graph.literal(0)})(mean)
        value = formula(graph, "(y - rest) / b", names | {"rest": rest})
        folded = Site(term.name, term.line, value, requirements=(*map(image, term.requirements),))
        image.images[term.value] = folded.value
    else:
        folded = replace(copy_site(term, image), arguments=given)
    pair = f"{term.name}, {sensor.name}"
    checks = _sd_check(term, names["r"], f"{pair}, 1"), _sd_check(sensor, names["s"], f"{pair}, 2")
    return [checks[0], replace(checks[1], when=seen.when), seen, folded]


def _reverse(step: Step, term: Site, sensor: Site) -> Step:
    graph = Graph(literal=True)
    parameters = {name: graph.parameter(leaf.value, name) for name, leaf in step.parameters.items()}
    series = tuple(graph.series(leaf.value) for leaf in step.series)
    before = {name: graph.unknown() for name in step.before}
    originals = (*step.parameters.values(), *step.series, *step.before.values())
    copies = (*parameters.values(), *series, *before.values())
    image = Substitution(graph, dict(zip(originals, copies, strict=True)))
    derived = tuple(copy_site(site, image) for site in step.derived)
    order, moved = list(step.sites.values()), {term, *_following(step, term, sensor)}
    earlier = [site for site in order[: order.index(sensor)] if site not in moved]
    sites = [copy_site(site, image) for site in earlier]
    sites += _swap(step, term, sensor, image)
    done = {*earlier, term, sensor}
    sites += [copy_site(site, image) for site in order if site not in done]
    by_name = {site.name: site for site in sites}
    return Step(step.model, graph, parameters, derived, series, before, by_name, step.start)


def with_terms_folded(step: Step) -> Step:
    """Each observed normal takes in the terms that leave no uncertainty to a later step."""
    for _ in range(_MAX_REVERSALS):
        pairs = (
            (term, sensor)
            for sensor in filter(_is_normal, step.observed)
            for term in reversed(step.random)
            if _can_fold(step, term, sensor)
        )
        if not (pair := next(pairs, None)):
            break
        step = _reverse(step, *pair)
    return step
