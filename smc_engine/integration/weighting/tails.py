"""A probe for what a run may have missed, past its largest weight."""

import functools
import math

import numpy as np

from smc_engine.compiler.assembler import assemble
from smc_engine.compiler.graph import Graph
from smc_engine.integration.densities import sampler
from smc_engine.integration.densities.expression import build
from smc_engine.integration.densities.families import Mixture
from smc_engine.integration.weighting.run import Design
from smc_engine.integration.weighting.sums import Sums
from smc_engine.results import Array
from smc_engine.runtime.control import Control
from smc_engine.runtime.machines import Evaluator
from smc_engine.runtime.seeds import generator

_ROUNDING = 1e-9  # log-weights closer than this are equal
_PROBE_POINTS, _PROBE_NUMBERS = 4096, 2**17


@functools.lru_cache(maxsize=8)
def _cauchy_points(dimension: int) -> tuple[Array, Array]:
    """Points of the standard multivariate Cauchy distribution, and the log-volume of each."""
    count = min(_PROBE_POINTS, max(16, _PROBE_NUMBERS // dimension))
    if dimension == 1:
        points = np.tan(np.pi * ((np.arange(count) + 0.5) / count - 0.5))[None]
    else:
        normals = generator(0).standard_normal((dimension + 1, count))
        points = normals[1:] / normals[0]
    power = (dimension + 1) / 2
    log_density = math.lgamma(power) - power * np.log(np.pi * (1 + (points**2).sum(axis=0)))
    return points, -log_density - math.log(count)


def _unseen_mass(sums: Sums, log_weights: Array, masses: Array) -> Array:
    """Of each point that outweighs every sample, the mass that the proposal does not stand for."""
    heavier = log_weights > sums.log_peak[0] + _ROUNDING
    return np.asarray(masses[heavier] * -np.expm1(sums.log_z[0] - log_weights[heavier]))


def unseen_shares(design: Design, sums: Sums, control: Control) -> tuple[float, Array]:
    """What the terms larger than any that was sampled add to Z (relative) and to each mean.

    It integrates over heavy-tailed points around the run's own mean. A NaN there counts as zero.
    """
    dimension, graph = design.target.dimension, Graph()
    x = graph.input(0, dimension)
    outputs = [design.target.log_density(graph, x), design.proposal.log_density(graph, x)]
    outputs += [build(expression, graph, x) for expression in design.expectations.values()]
    evaluate, (standard, log_volumes) = (
        Evaluator(assemble(graph, outputs)),
        _cauchy_points(dimension),
    )
    means, discrete = sums.normalized_mean[0, :, None], design.proposal.discrete
    with np.errstate(all="ignore"):
        scale = np.maximum(sums.sd[0, :dimension, None], discrete)
        points = means[:dimension] + scale * standard
        points = points.round() if discrete else points
        log_target, log_proposal, *values = evaluate(points, 0, control)
        log_weights = log_target - log_proposal
        masses = np.exp(log_target - sums.log_z[0] + log_volumes + np.log(scale).sum())
        unseen = _unseen_mass(sums, log_weights, masses).sum()
        if isinstance(design.target, Mixture):  # its own draws find a mode however far it lies
            count = len(masses)
            own = sampler(design.target)(count, 0, control)
            drawn = np.subtract(*evaluate(own, 0, control)[:2])
            found = np.sort(_unseen_mass(sums, drawn, np.full(count, 1 / count)))
            unseen = max(unseen, found[:-2].sum())  # a point or two are chance
        deviations = np.abs(np.vstack([points, *values]) - means)
        terms = np.exp(log_weights - sums.log_z[0]) / design.count * deviations
        beyond = (terms > 1.001 * sums.largest_term[0, :, None]) & (masses > 0)
        return float(unseen), (masses * deviations).sum(axis=1, where=beyond)
