"""A run's state as a value, and stopping in the middle of a step."""

import numpy as np
import pytest

import smc_engine
from smc_engine import Control, TextLimits
from smc_engine.runtime import slicing
from smc_engine.statespace.design import design_filter
from smc_engine.statespace.inputs import resolve_inputs
from smc_engine.statespace.methods import choose_method
from smc_engine.statespace.run import FilterRun

THETA = {"phi": 0.95, "sigma": 0.17, "beta": 0.39}


@pytest.mark.parametrize("method", ["bootstrap", "sqmc"])
def test_a_run_that_goes_back_to_an_earlier_state_repeats_itself(method):
    data, theta = resolve_inputs("stochastic-volatility", THETA, "eur-sek", None, TextLimits())
    run = FilterRun(design_filter(data, choose_method(method, data), 300), theta, key=5)
    run.start()
    run.advance(90)
    earlier = run.state()
    run.advance(130)
    first = run.state()
    run.restore(earlier)
    assert run.entry == earlier.steps == 90
    run.advance(130)
    again = run.state()
    assert (again.log_likelihood, again.window) == (first.log_likelihood, first.window)
    assert np.array_equal(again.rows["x"], first.rows["x"])
    assert not np.array_equal(again.rows["x"], earlier.rows["x"])


class StopError(Exception):
    pass


ONE_STEP = {"theta": THETA, "series": [0.3], "N": 50_000}
PLANS = {
    "bootstrap": lambda: smc_engine.particle_filter.plan(**ONE_STEP, quantiles=[0.5], seed=1),
    "sqmc": lambda: smc_engine.particle_filter.plan(**ONE_STEP, method="sqmc", seed=1),
    "smooth": lambda: smc_engine.smooth.plan(**ONE_STEP, seed=1),
    "study": lambda: smc_engine.study.plan("filter", ONE_STEP, replicates=3, seed=1),
}


@pytest.mark.parametrize("name", PLANS)
def test_a_step_that_outlasts_a_slice_reports_and_stops_from_within(name, monkeypatch):
    whole = PLANS[name]().run()
    monkeypatch.setattr(slicing, "SLICE_SECONDS", 1e-5)
    reports = []
    watched = PLANS[name]().run(Control(on_progress=reports.append))
    assert repr(watched) == repr(whole)
    assert len(reports) > 20
    for last in (2, len(reports) // 2, len(reports) - 5):
        calls = []

        def stop(done, calls=calls, last=last):
            calls.append(done)
            if len(calls) >= last:
                raise StopError

        with pytest.raises(StopError):
            PLANS[name]().run(Control(on_progress=stop))
        assert len(calls) <= last + smc_engine.get_threads()
