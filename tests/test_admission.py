"""What happens before a computation runs: its planning, and the claim for its representation."""

import asyncio
import json
import threading
import time
import tracemalloc
from dataclasses import replace

import pytest

from benchmarks.deployment import AS_JOB, until
from service import interrupts
from service.app import create_app
from service.capacity import MemoryBudget
from service.interrupts import Interrupted, Interrupter
from service.jobs import Jobs
from service.jobs.schema import Submission
from service.render import rendering_bytes
from service.settings import Settings
from service.tasks import TASKS

NORMAL = {"family": "normal", "mean": 0, "sd": 1}
DENSITIES = {"target": NORMAL, "proposal": NORMAL, "N": 100}


class Endless:
    """Plans for half a minute, without a callback, unless it is stopped."""

    active = False

    def __call__(self, request, limits):
        self.active, end = True, time.monotonic() + 30
        try:
            while time.monotonic() < end:
                time.sleep(0.01)
        finally:
            self.active = False


@pytest.fixture
def endless(monkeypatch):
    monkeypatch.setitem(TASKS, "simulate", replace(TASKS["simulate"], plan=(plan := Endless())))
    return plan


async def exchange(app, task, body, incoming, format="json", headers=()):
    """The answer's status. Its body is not kept, so that all memory in use is the service's."""
    scope = {"type": "http", "method": "POST", "path": f"/v1/{task}", "client": ("127.0.0.1", 1)}
    scope["query_string"] = f"format={format}".encode()
    scope["headers"] = [(name.lower().encode(), headers[name].encode()) for name in headers]
    statuses = []

    async def send(message):
        statuses.append(message.get("status"))

    incoming.put_nowait({"type": "http.request", "body": json.dumps(body).encode()})
    await app(scope, incoming.get, send)
    return statuses[0]


def post(app, task, body, format):
    return asyncio.run(exchange(app, task, body, asyncio.Queue(), format))


@pytest.mark.parametrize("headers", [{}, AS_JOB], ids=["direct", "submission"])
@pytest.mark.parametrize(("ending", "status"), [("the client leaves", 499), ("SIGTERM", 503)])
def test_long_planning_leaves_the_small_lane_and_can_be_stopped(endless, headers, ending, status):
    app = create_app(Settings(max_running=1, drain_seconds=0))
    gate, incoming = app.state.gate, asyncio.Queue()

    async def visit():
        answering = asyncio.create_task(exchange(app, "simulate", {}, incoming, headers=headers))
        await asyncio.to_thread(until, lambda: gate.large.running and endless.active, 10)
        assert gate.small.running == 0
        if ending == "SIGTERM":
            gate.drain()
        else:
            incoming.put_nowait({"type": "http.disconnect"})
        return await asyncio.wait_for(answering, 10)

    assert (asyncio.run(visit()), endless.active, gate.memory.used) == (status, False, 0)


def test_a_job_can_be_cancelled_while_it_is_planned(endless, tmp_path):
    jobs = Jobs(Settings(data_dir=tmp_path), MemoryBudget(10**9, 10**9))
    jobs.start()
    try:
        job = asyncio.run(jobs.submit(Submission("simulate", b"{}", 1, None, None)))
        until(lambda: endless.active, 10)
        jobs.store.cancel(job.id)
        until(lambda: not endless.active, 10)
    finally:
        jobs.stop()


def test_an_interruption_that_comes_as_the_call_ends_lands_inside_it(monkeypatch):
    interrupter, decided = Interrupter(), threading.Event()
    other, raise_in = threading.Thread(target=interrupter.interrupt), interrupts._raise_in

    def late(*arguments):
        decided.set()
        time.sleep(0.1)
        raise_in(*arguments)

    monkeypatch.setattr(interrupts, "_raise_in", late)
    try:  # not `pytest.raises`, which would also take a second one
        outcome = interrupter.call(lambda: (other.start(), decided.wait()))
    except Interrupted:
        outcome = "interrupted"
    other.join()
    interrupter.interrupt()
    assert (outcome, interrupter.call(lambda: 7)) == ("interrupted", 7)


@pytest.mark.parametrize("attempts", [1, 2])
def test_a_swallowed_interruption_can_be_repeated_and_voids_the_result(attempts):
    interrupter, swallowed = Interrupter(), []

    def stubborn():
        for _ in range(attempts):
            try:
                interrupter.interrupt()
            except Interrupted:
                swallowed.append(1)
        return "perhaps wrong"

    with pytest.raises(Interrupted):
        interrupter.call(stubborn)
    assert len(swallowed) == attempts


@pytest.mark.parametrize("format", ["csv", "png"])
def test_a_format_is_refused_for_memory_before_the_work_or_not_at_all(format, monkeypatch):
    task, runs = TASKS["resample"], []

    def watched(request, limits):
        plan = task.plan(request, limits)
        return replace(plan, execute=lambda control: runs.append(1) or plan.execute(control))

    monkeypatch.setitem(TASKS, "resample", replace(task, plan=watched))
    app, statuses = create_app(Settings(max_memory_bytes=40_000_000)), []
    for count in (200_000, 330_000, 480_000):  # each fits as JSON
        statuses.append(post(app, "resample", {"weights": [1], "N": count}, format))
    assert set(statuses) == {200, 422}
    assert len(runs) == statuses.count(200)


@pytest.mark.parametrize(
    ("task", "body"),
    [
        ("simulate", {"theta": [0.9, 0.2, 1], "T": 40_000}),
        ("smooth", {"theta": [0.9, 0.2, 1], "series": [1, 2], "N": 10_000, "paths": 10_000}),
        (
            "filter",
            {"theta": [0.9, 0.2, 1], "series": "eur-sek", "N": 1000, "horizon": 1, "paths": 600},
        ),
        (
            "study",
            {"task": "normalizing-constant", "request": DENSITIES, "replicates": 10_000}
            | {"values": True, "vary": {"target": [{"log_density": "-x^2" + " " * 2000}]}},
        ),
    ],
    ids=["long", "wide", "mostly empty", "repetitive"],
)
def test_a_table_stays_within_what_was_claimed_before_the_work(task, body, monkeypatch):
    app, claims = create_app(Settings()), []
    hold = app.state.gate.memory.hold
    monkeypatch.setattr(
        app.state.gate.memory, "hold", lambda who, size: claims.append(size) or hold(who, size)
    )
    post(app, "resample", {"weights": [1]}, "csv")  # the first request builds the routes
    claims.clear()
    tracemalloc.start()
    try:
        assert post(app, task, body, "csv") == 200
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < max(claims)


def test_the_paths_in_a_batch_count_towards_its_table():
    shared = {"series": [1] * 10_000, "horizon": 1, "paths": 1000}
    each = {"a": {}, "wrong": {"paths": "many"}, "worse": {"series": {"y": 3}}}
    batch = {"task": "filter", "request": shared, "each": each}
    assert rendering_bytes(batch, "csv") >= rendering_bytes(shared, "csv") > 8 * 10_000 * 1000
