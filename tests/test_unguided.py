"""Maxima of likelihoods with no guide. Thinned Poisson counts are Poisson, but no filter knows that."""

import re

import numpy as np
import pytest
from scipy import stats

from benchmarks.epidemics import exact_peak
from smc_engine import fit
from smc_engine.fitting.polynomials import regress
from smc_engine.fitting.surfaces import Frame
from tests.fits import codes

THINNED = ["a ~ lognormal(1, 2)", "b ~ lognormal(0, 2)", "y[t] ~ binomial(n[t], 0.3)"]
DOSES = np.linspace(0.3, 4, 12)
COUNTS = np.array([3, 5, 10, 8, 13, 12, 16, 13, 17, 19, 16, 20])


def test_a_frame_straightens_a_curved_ridge():
    along, across, other = np.random.default_rng(1).normal(size=(3, 4000))
    cloud = np.array([along + 0.2 * along**2 + 0.03 * across, along - 0.2 * along**2, 1e6 * other])
    frame = Frame(cloud)
    units = frame.units(cloud)
    assert frame.points(units) == pytest.approx(cloud)
    assert np.cov(units) == pytest.approx(np.eye(3), abs=1e-6)
    assert abs(np.corrcoef(units, across)[-1, :-1]).max() > 0.5  # 0.05 among principal components


@pytest.mark.parametrize("size", [1, 3, 12])
def test_a_regression_knows_the_error_of_its_curvature(size):
    random = np.random.default_rng(size)
    points = random.normal(size=(size, 600))
    heights = -((points - 0.2) ** 2).sum(axis=0) + random.normal(0, 0.3, 600)
    fitted = regress(points, heights, np.full(600, 0.3), random)
    peaks, _, curvatures = fitted.climb(np.zeros(size), reach=2)
    errors = curvatures[1:].std(axis=0)
    assert (abs(curvatures[0] - 2 * np.eye(size)) < 4 * errors).all()
    assert errors.max() < 0.15
    assert (abs(peaks[:, 0] - 0.2) < 4 * peaks[:, 1:].std(axis=1)).all()


def test_sds_along_a_ridge_are_within_a_tenth_or_say_how_rough_they_are():
    def height(a, b):
        return stats.poisson.logpmf(COUNTS, 0.3 * a * DOSES / (b + DOSES)).sum()

    model = [*THINNED, "n[t] ~ poisson(a * u[t] / (b + u[t]))"]
    result = fit(model, {"u": DOSES, "y": COUNTS}, method="mle", seed=1)
    values, sds = np.transpose([(p.value, p.sd) for p in result.parameters.values()])
    best, exact = exact_peak(height, values, sds)
    assert result.diagnostics.reliable
    assert height(*values) > best - 0.05
    stated = re.findall(r"([\d.]+) for", " ".join(p.message for p in result.diagnostics.problems))
    assert abs(np.log(sds / exact)).max() < np.log(max(map(float, stated), default=1.1)) < 0.4


def test_a_noisy_ridge_with_no_peak_is_not_called_reliable():
    result = fit([*THINNED, "n[t] ~ poisson(a * b)"], COUNTS[4:], method="mle", seed=1)
    assert codes(result) == ["not_identified"]
    assert 0.3 * result.theta["a"] * result.theta["b"] == pytest.approx(COUNTS[4:].mean(), rel=0.03)


def test_a_noisy_maximum_can_be_at_the_end_of_a_range():
    model = [*THINNED, "n[t] ~ negative_binomial(a, b)"]
    result = fit(model, [3, 4, 5] * 4, method="mle", seed=1)
    assert (codes(result), result.diagnostics.reliable) == (["on_boundary"], True)
    assert result.parameters["a"].sd == pytest.approx((4 / 12) ** 0.5 / 0.3, rel=0.1)
