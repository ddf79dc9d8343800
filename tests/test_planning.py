"""Estimates follow the work, and a study's limits apply before its cells are all planned."""

import tracemalloc

import pytest

from smc_engine import Control, LimitError, SmcError, fit, study
from smc_engine.runtime import blocks
from smc_engine.studies import planning
from tests.oracles import assert_within

NORMAL = {"family": "normal", "mean": 0, "sd": 1}
SMALL = {"target": NORMAL, "proposal": NORMAL | {"sd": 2}, "N": 50}
CONSTANT = "normalizing-constant"


class Counter(list):
    """A study's `translate`, which sees each cell that is planned."""

    def __call__(self, request):
        self.append(request)
        return request


def test_a_study_far_past_the_limit_is_refused_after_a_few_cells():
    parts = [NORMAL | {"mean": k / 10} for k in range(150)]
    target = {"family": "mixture", "weights": [1] * 150, "components": parts}
    request, planned = SMALL | {"target": target, "N": 10**8}, Counter()
    vary = {"proposal.mean": list(range(1000))}
    with pytest.raises(LimitError, match="core-seconds"):
        study.plan(CONSTANT, request, vary=vary, translate=planned).run(Control(86_400))
    assert len(planned) < 10


def test_a_costly_cell_that_was_not_among_the_first_is_refused_before_any_runs():
    planned, sizes = Counter(), [10, 10**11] + [10] * 2000
    plan = study.plan(CONSTANT, SMALL, vary={"N": sizes}, translate=planned)
    assert plan.cost.seconds < 100
    with pytest.raises(LimitError, match="core-seconds"):
        plan.run(Control(100))
    assert len(planned) < 300


def test_planning_the_cells_can_be_stopped():
    planned = Counter()
    plan = study.plan(CONSTANT, SMALL, vary={"N": list(range(1, 2001))}, translate=planned)
    at_first = len(planned)

    def stop(_):
        if len(planned) > at_first:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        plan.run(Control(on_progress=stop))
    assert len(planned) == at_first + 1 < 200


def test_when_a_cell_is_planned_changes_neither_the_answer_nor_the_errors(monkeypatch):
    def run(sds, **fields):
        progress = []
        plan = study.plan(CONSTANT, SMALL, vary={"proposal.sd": sds}, seed=1, **fields)
        result = repr(plan.run(Control(on_progress=progress.append)))
        assert progress == pytest.approx(sorted(progress))
        return result

    at_once = run([1, 2, 3, 4, 5, 6])
    monkeypatch.setattr(planning, "_AT_ONCE_SECONDS", 0)
    monkeypatch.setattr(planning, "_KEPT_SECONDS", 0)
    assert run([1, 2, 3, 4, 5, 6]) == at_once
    with pytest.raises(SmcError, match=r"proposal\.sd = -2"):
        run([1, -2, 3])
    with pytest.raises(SmcError, match="Did you mean 'Z'"):
        run([1, 2, 3], truth={"z": 1})


def fit_sums(free, derived, **fields):
    """One noisy observation of the sum of `free` standard normals."""
    names = [f"a{k}" for k in range(free)]
    model = [f"{name} ~ normal(0, 1)" for name in names] + ["y[t] ~ normal(total, 1)"]
    model += [f"total = {' + '.join(names)}"] + [f"b{k} = total - {k}" for k in range(derived)]
    return fit.plan(model, [3.0], draws=10, seed=1, **fields)


@pytest.mark.parametrize(("free", "derived", "ess"), [(1, 400, 5000), (8, 0, 50_000)])
def test_a_fits_memory_is_small_and_near_what_it_claims(free, derived, ess):
    plan, claims = fit_sums(free, derived, ess=ess), []
    tracemalloc.start()
    try:
        plan.run(Control(on_claim=claims.append))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < claims[-1].bytes < 3 * peak < 120e6


def test_a_fit_in_many_blocks_is_right_and_can_be_stopped_between_its_summaries(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_NUMBERS", 50_000)
    progress = []
    result = fit_sums(3, 200, ess=5000).run(Control(on_progress=progress.append))
    for k in 0, 77, 199:
        assert_within(result.parameters[f"b{k}"], 3 * 3 / 4 - k)
        assert result.draws[f"b{k}"] == pytest.approx(result.draws["total"] - k)
    assert len(set(progress)) > 200
