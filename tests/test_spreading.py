"""Jobs that are cut into shares, and spread over the workers."""

import json
from functools import partial

import numpy as np
import pytest
import sqlalchemy as sa

from benchmarks import spreading
from benchmarks.deployment import Api, volatility, working
from service.jobs.ledger import Ledger
from service.jobs.schema import Submission
from service.jobs.shares import Shares, cut
from service.jobs.store import Store
from service.jobs.tables import METADATA, SHARES, make_engine
from service.problems import Problem
from service.settings import Settings
from smc_engine import Budget, Control, Cost, LimitError, Plan, study
from smc_engine.studies import request as studies
from smc_engine.studies.parts import Parts
from tests.test_jobs import ENDLESS
from tests.test_study import GOOD, unbiased


@pytest.fixture(scope="module")
def api(server):
    with Api(server) as connected:
        yield connected


def test_a_killed_workers_share_moves_on_and_its_finished_ones_stay(server, api):
    worker = partial(working, data_dir=server.log.parent, threads=1, worker_timeout_seconds=1)
    api.under_way(busy := api.submit(ENDLESS))
    free = partial(api.post, f"/v1/jobs/{busy}/cancel")
    found = spreading.kill_during(api, spreading.filters(4), worker, 1, 1, [server.log], free)
    assert (found.shares, found.finished_twice) == (4, 0)
    assert not found.progress_fell
    assert not found.differs


def test_a_spread_study_gives_the_direct_answer(server, api):
    body = {"task": "filter", "request": volatility(1000), "replicates": 60, "values": True}
    body |= {"vary": {"theta[0]": [0.9, 0.95]}}
    assert not api.differs(job := api.submit(body, "study"), body, "study")
    assert len(spreading.logged([server.log], "share ended", job)) == 2


def test_a_spread_backtest_gives_the_direct_answer(server, api):
    body = volatility(30_000, window=600, refit_every=42, quantiles=[0.01])
    assert not api.differs(job := api.submit(body, "backtest"), body, "backtest")
    assert len(spreading.logged([server.log], "share ended", job)) > 1


def test_cancelling_a_spread_job_makes_way_for_the_next_which_waits_its_turn(server, api):
    long = api.submit(spreading.filters(60, particles=500_000), "batch")
    short = api.submit({"weights": [1]}, "resample")
    api.under_way(long)
    assert api.job(short)["status"] == "queued"
    api.post(f"/v1/jobs/{long}/cancel")
    assert api.ended(short, seconds=20)["status"] == "succeeded"
    assert spreading.logged([server.log], "share started", long).total() <= 2


def test_shares_cover_the_parts_in_order_and_are_neither_tiny_nor_countless():
    random = np.random.default_rng(1)
    for count, scale in (1, 1), (7, 1e-3), (300, 0.05), (10_000, 9):
        seconds = random.exponential(scale, count)
        shares = list(cut(seconds))
        assert [part for share in shares for part in share] == list(range(count))
        assert len(shares) <= 501
        assert all(seconds[share].sum() >= 0.025 for share in shares[:-1])
        assert len(shares) == 1 or seconds[shares[0]].sum() >= 0.25


@pytest.fixture
def stored(tmp_path):
    """A job in three shares of 1, 1 and 2 s, with 4 s beside them."""
    engine = make_engine(sa.URL.create("sqlite", database=str(tmp_path / "jobs.sqlite")))
    METADATA.create_all(engine)
    store, ledger = Store(engine, Settings()), Ledger(engine)
    job = store.add(Submission("batch", b"{}", 1, None, None), lambda *_: None).id
    shares = Shares(engine, ledger.worker)
    for _ in range(2):  # as when two workers have the job by mistake
        shares.create(job, Budget([1, 1, 2], Cost(4, 0)), [range(k, k + 1) for k in range(3)])
    yield job, store, ledger, shares, engine
    engine.dispose()


def test_the_error_of_a_spread_job_is_its_first_whichever_is_met_first(stored):
    job, _, _, shares, _ = stored
    shares.fail(job, 2, Problem(422, "late", "."))
    shares.store(job, 0, b"[]", 0)
    assert (shares.completion(job).error, shares.completion(job).complete) == (None, False)
    shares.fail(job, 1, Problem(422, "early", ".", step=7))
    assert shares.completion(job).error.details() == Problem(422, "early", ".", step=7).details()


def test_a_share_learns_what_the_others_have_claimed_and_is_stored_once(stored):
    job, store, _, shares, _ = stored
    assert shares.begin(job, 2).other_seconds == 6
    for content in b"[1]", b"[2]":
        shares.store(job, 0, content, more_seconds=10)
    assert (shares.begin(job, 2).other_seconds, shares.begin(job, 0).open) == (16, False)
    assert store.get(job).progress == 0.25
    for number in 1, 2:
        shares.store(job, number, b"[]", 0)
    assert (shares.completion(job).complete, shares.pieces(job)) == (True, [b"[1]", b"[]", b"[]"])


def test_a_spread_job_is_queued_again_only_when_no_worker_has_a_share(stored):
    job, store, ledger, shares, engine = stored
    shares.begin(job, 0)
    Shares(engine, "other").begin(job, 1)
    shares.report(job, 0, 0.5)
    ledger.sign_off()
    assert store.get(job).status == "running"
    ledger.show_as_queued(["other"])
    assert (store.get(job).status, store.get(job).progress) == ("queued", 0.125)
    assert [shares.begin(job, number).attempts for number in (0, 1)] == [1, 2]
    store.cancel(job)
    assert shares.begin(job, 0) is None
    with engine.connect() as connection:
        assert not connection.execute(sa.select(SHARES)).all()


def test_parts_that_outgrow_their_estimates_share_one_limit():
    ran = []

    def grow(number, control):
        control.claim(Cost(3, 0))
        ran.append(number)
        return {}

    parts = Parts(
        lambda _: Budget([1] * 4, Cost(0, 0)),
        lambda number: Plan(Cost(1, 0), partial(grow, number)),
        lambda pieces, _: pieces,
    )
    with pytest.raises(LimitError, match=r"about 10\.00 core-seconds"):
        parts.as_plan(Cost(4, 0)).run(Control(max_seconds=9))
    assert ran == [0, 1]


def test_a_long_cell_is_sliced_and_its_slices_may_run_in_any_order(monkeypatch):
    monkeypatch.setattr(studies, "_SLICE_SECONDS", 1e-4)
    monkeypatch.setattr(studies, "_MOST_SLICES", 6)
    plan = partial(
        study.plan,
        "normalizing-constant",
        GOOD,
        vary={"N": [50, 200]},
        replicates=1000,
        values=True,
    )
    whole = plan(seed=1).run()
    count = len(plan(seed=1).parts.budget(Control()).seconds)
    pieces = [plan(seed=1).parts.plan(number).run() for number in reversed(range(count))][::-1]
    pieces = json.loads(json.dumps(pieces, default=np.ndarray.tolist))
    joined = plan(seed=1).parts.join(pieces, Control())
    assert count == 6
    for one, other in zip(whole.cells, joined.cells, strict=True):
        np.testing.assert_equal(vars(one.estimates["Z"]), vars(other.estimates["Z"]))
        assert len(set(one.estimates["Z"].values)) == 1000
        assert unbiased(vars(one.estimates["Z"]), 4)
