"""Limits, overload and shutdown, on a server with little room."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from benchmarks.deployment import Api, until, volatility
from benchmarks.harness import serving
from service.capacity import Lane, MemoryBudget
from service.problems import Unavailable

LIMITS = {
    "threads": 1,
    "max_body_bytes": 1_000_000,
    "max_memory_bytes": 300_000_000,
    "max_total_memory_bytes": 340_000_000,
    "max_direct_seconds": 1000,
    "max_job_seconds": 3000,
    "max_running": 1,
    "max_waiting": 1,
    "max_queued_jobs": 1,
    "job_retention_seconds": 1,
}
RUNNING, WAITING = (f'smc_requests_{state}{{lane="large"}}' for state in ("running", "waiting"))


def steps(count, particles=1_000_000):
    """About a core-second for every 100 steps."""
    return volatility(particles, series=[0] * count)


@pytest.fixture(scope="module")
def tight():
    with serving(**LIMITS) as running:
        yield running


@pytest.fixture(scope="module")
def api(tight):
    with Api(tight) as connected:
        yield connected


@contextmanager
def left_waiting(server, body):
    """A request whose client hangs up at the end of the block."""
    content = json.dumps(body)
    head = f"POST /v1/filter HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{content}".encode())
        yield


def problem(response, status, code):
    assert (response.status_code, response.json()["code"]) == (status, code), response.text[:300]
    assert response.headers["content-type"] == "application/problem+json"
    assert ("retry-after" in response.headers) == (status == 503)
    return response.json()["detail"]


@pytest.mark.parametrize("path", ["/v1/filter", "/v1/series"])
def test_the_limit_on_a_body(api, path):
    detail = problem(api.post(path, content=bytes(1_000_001)), 413, "body_too_large")
    assert "1,000,000 bytes" in detail
    assert "1,000,001" in detail
    problem(api.post(path, content=iter([bytes(600_000)] * 2)), 413, "body_too_large")


def test_the_limit_on_memory(api):
    body = steps(2, particles=100_000_000)
    for response in (api.post("/v1/filter", json=body), api.offer(body)):
        assert re.search(r"about [\d,]{5,} MB.* 300 MB", problem(response, 422, "memory_limit"))
    problem(api.post("/v1/series", content=b"\n" * 999_999), 422, "memory_limit")


def test_too_much_work_is_sent_to_a_job_which_has_its_own_limit(api):
    detail = problem(api.post("/v1/filter", json=steps(200_000)), 422, "work_limit")
    assert re.search(r"about [\d,.]+ core-seconds.* 1,000.*Prefer: respond-async.* 3,000", detail)
    api.delete(f"/v1/jobs/{api.submit(steps(200_000))}").raise_for_status()
    assert "3,000" in problem(api.offer(steps(200_000, 2_500_000)), 422, "work_limit")
    detail = problem(api.post("/v1/filter", json=steps(200_000, 2_500_000)), 422, "work_limit")
    assert detail.endswith(
        "1,000.00. That is too much for a job as well, which may take 3,000 core-seconds."
    )


def test_a_full_lane_refuses_its_own_kind_and_empties_when_the_clients_leave(tight, api):
    with left_waiting(tight, steps(50_000)), left_waiting(tight, steps(50_000)):
        until(lambda: api.metric(WAITING) == 1)
        problem(api.post("/v1/filter", json=steps(50_000)), 503, "overloaded")
        assert api.post("/v1/filter", json=volatility(500)).status_code == 200
        assert api.metric(RUNNING) == 1
    until(lambda: api.metric(RUNNING) == api.metric("smc_memory_reserved_bytes") == 0, seconds=20)


def test_a_request_that_grows_leaves_the_lane_of_small_ones(tight, api):
    with left_waiting(tight, volatility(None, tolerance=0.006)):
        until(lambda: api.metric(RUNNING) == 1, seconds=20)
        assert api.post("/v1/filter", json=volatility(500)).status_code == 200
    until(lambda: api.metric(RUNNING) == 0)


def test_a_job_holds_memory_and_the_queue_is_bounded(api):
    api.under_way(running := api.submit(steps(10_000, 4_000_000)))
    detail = problem(api.post("/v1/filter", json=steps(2, 4_000_000)), 503, "overloaded")
    assert "of 340 MB" in detail
    assert api.post("/v1/filter", json=volatility(500)).status_code == 200
    queued = api.submit(volatility(500))
    problem(api.offer(volatility(500)), 503, "queue_full")

    api.delete(f"/v1/jobs/{running}")
    until(lambda: api.get(f"/v1/jobs/{queued}").status_code == 404)  # it has run, and expired
    assert api.get("/v1/jobs").json()["jobs"] == []
    assert api.post("/v1/filter", json=steps(2, 4_000_000)).status_code == 200


def test_sigterm_finishes_what_it_can_and_hands_the_job_back(tmp_path):
    settings = {"data_dir": tmp_path, "threads": 1, "worker_timeout_seconds": 600}
    with (
        serving(drain_seconds=3, max_job_attempts=1, **settings) as server,
        Api(server) as api,
        ThreadPoolExecutor() as pool,
    ):
        api.under_way(job := api.submit(steps(50_000)))
        events = pool.submit(api.get, f"/v1/jobs/{job}/events")
        endless = pool.submit(api.post, "/v1/filter", json=steps(20_000))
        until(lambda: api.metric(RUNNING) == 1)
        short = pool.submit(api.post, "/v1/filter", json=volatility(50_000))
        until(lambda: api.metric(RUNNING) == 2 or short.done())
        server.process.terminate()
        assert short.result().status_code == events.result().status_code == 200
        problem(endless.result(), 503, "shutting_down")
        assert server.process.wait(30) == 0
        assert "traceback" not in server.log.read_text().lower()
    with serving(max_job_attempts=1, **settings) as server, Api(server) as api:
        until(lambda: (now := api.job(job))["status"] == "running" and now["progress"] > 0, 20)


def test_a_lane_serves_in_order_of_arrival():
    lane = Lane("large", width=2, depth=3)
    turns = [lane.join() for _ in range(5)]
    with pytest.raises(Unavailable):
        lane.join()
    lane.leave(turns[2])  # gives up while it waits
    assert [turn.is_set() for turn in turns] == [True, True, False, False, False]
    lane.leave(turns[1])
    assert [turn.is_set() for turn in turns[3:]] == [True, False]


def test_large_holders_leave_memory_for_small_ones():
    memory = MemoryBudget(total=1_000_000_000, each=4_000_000_000)
    assert memory.hold("first", memory.each)
    assert not memory.hold("second", 70_000_000)
    assert memory.hold("small", 60_000_000)
    memory.release("first")
    assert memory.hold("second", 70_000_000)
    assert memory.used == 130_000_000
