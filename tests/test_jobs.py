"""The jobs API, on a real server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.deployment import Api, volatility
from service.tasks import TASKS

ENDLESS = volatility(1_000_000, series=[0.1] * 50_000)  # minutes of work


@pytest.fixture(scope="module")
def api(server):
    with Api(server) as connected:
        yield connected


@pytest.mark.parametrize("task", TASKS)
def test_every_task_runs_as_a_job_and_gives_the_direct_answer(api, task):
    body = {**next(iter(TASKS[task].examples.values())), "seed": None}
    response = api.offer(body, task)
    job = response.json()
    assert (response.status_code, job["task"]) == (202, task)
    assert response.headers["location"] == f"/v1/jobs/{job['id']}"
    assert not api.differs(job["id"], body, task)
    assert api.job(job["id"])["progress"] == 1


def test_a_job_resumes_a_checkpoint_with_its_seed(api, post):
    first = post("filter", **volatility(1000, checkpoint=True))
    body = {"resume": first["checkpoint"], "series": [0.3]}
    assert not api.differs(api.submit(body), body)


@pytest.mark.parametrize(
    ("format", "start"), [("csv", b"t,"), ("png", b"\x89PNG"), ("svg", b"<?xml")]
)
def test_a_result_comes_in_any_format(api, format, start):
    body = volatility(1000, series=[0.1, -0.4], seed=3)
    api.ended(job := api.submit(body))
    stored = api.get(f"/v1/jobs/{job}/result?format={format}")
    assert stored.content.startswith(start)
    assert stored.content == api.post(f"/v1/filter?format={format}", json=body).content


@pytest.mark.parametrize(("query", "hint"), [("format=pdf", "'csv'"), ("fromat=csv", "'format'")])
def test_a_wrong_format_is_refused(api, query, hint):
    response = api.post(f"/v1/filter?{query}", json=volatility(10))
    assert response.status_code == 422
    assert hint in response.json()["detail"]


def test_a_mistake_is_refused_at_submission(api):
    before = api.get("/v1/jobs").json()["jobs"]
    response = api.offer(volatility(100, model="x[t] ~ norml(0, 1)"))
    assert (response.status_code, response.json()["code"]) == (422, "invalid_model")
    assert len(api.get("/v1/jobs").json()["jobs"]) == len(before)


def test_a_failed_job_has_the_direct_error(api, refuse):
    model = ["x[t] ~ normal(0, 1)", "y[t] ~ uniform(x[t] - 1, x[t] + 1)"]
    body = {"model": model, "series": [0, 1e6], "seed": 1}
    job = api.ended(api.submit(body))
    assert (job["status"], job["error"]["code"]) == ("failed", "particle_collapse")
    result = api.get(f"/v1/jobs/{job['id']}/result")
    assert (result.status_code, result.json()) == (422, refuse("filter", **body))


def test_retries_with_one_key_make_one_job(api):
    key = {"Idempotency-Key": "quarterly report"}
    with ThreadPoolExecutor(6) as pool:
        jobs = list(pool.map(lambda _: api.offer(volatility(100), **key).json(), range(6)))
    assert len({(job["id"], job["seed"]) for job in jobs}) == 1
    other = api.offer(volatility(200), **key)
    assert (other.status_code, other.json()["code"]) == (422, "idempotency_key_reused")


def test_cancelling_or_deleting_makes_way_for_the_next_job(api):
    first, second, third = (api.submit(ENDLESS) for _ in range(3))
    last = api.submit(volatility(100))
    api.under_way(first)
    assert api.job(second)["status"] == "queued"
    assert api.get(f"/v1/jobs/{first}/result").json()["code"] == "job_not_finished"
    for job in (second, first):
        assert api.post(f"/v1/jobs/{job}/cancel").json()["status"] == "cancelled"
    api.under_way(third)
    assert api.delete(f"/v1/jobs/{third}").status_code == 204

    assert api.ended(last, seconds=20)["status"] == "succeeded"
    assert api.job(second)["started_at"] is None
    assert api.get(f"/v1/jobs/{first}/result").json()["code"] == "job_cancelled"
    assert api.get(f"/v1/jobs/{third}").status_code == 404
    assert api.post(f"/v1/jobs/{last}/cancel").json()["status"] == "succeeded"


def test_events_follow_a_job_to_its_end(api):
    job, events = api.submit(ENDLESS), []
    with api.stream("GET", f"/v1/jobs/{job}/events") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        for line in stream.iter_lines():
            if line.startswith("data:"):
                events.append(json.loads(line[5:]))
                if len({event["progress"] for event in events}) == 3:
                    api.post(f"/v1/jobs/{job}/cancel")
    progress = [event["progress"] for event in events]
    assert progress == sorted(progress)
    assert events[-1]["status"] == "cancelled"


def test_a_client_that_has_the_last_event_is_told_not_to_reconnect(api):
    api.ended(job := api.submit({"weights": [1]}, "resample"))
    path = f"/v1/jobs/{job}/events"
    event = dict(line.split(": ", 1) for line in api.get(path).text.strip().splitlines())
    assert json.loads(event["data"])["status"] == "succeeded"
    again = api.get(path, headers={"Last-Event-ID": event["id"]})
    assert (again.status_code, again.content) == (204, b"")


def test_pages_cover_each_job_once_though_more_arrive(api):
    newest = [api.submit({"weights": [1]}, "resample") for _ in range(5)][::-1]
    first = api.get("/v1/jobs?limit=3").json()
    api.ended(api.submit({"weights": [1]}, "resample"))
    second = api.get("/v1/jobs", params={"limit": 2, "cursor": first["next_cursor"]}).json()
    assert [job["id"] for job in first["jobs"] + second["jobs"]] == newest
    everything = api.get("/v1/jobs?status=succeeded&limit=1000").json()
    assert {job["status"] for job in everything["jobs"]} == {"succeeded"}
    assert everything["next_cursor"] is None


@pytest.mark.parametrize("path", ["0" * 32, "%00", "0" * 32 + "/events", "x/result"])
def test_an_unknown_job(api, path):
    response = api.get(f"/v1/jobs/{path}")
    assert (response.status_code, response.json()["code"]) == (404, "job_not_found")
