"""One computation for each of many names."""

import csv
import io
import pickle

import pandas as pd
import pytest

from service.render import represent
from service.tasks.batch import BATCHED
from smc_engine import (
    VIEWS,
    Control,
    Cost,
    Failure,
    LimitError,
    Plan,
    SmcError,
    batch,
    particle_filter,
)
from tests.test_render import LINEAR, PLAIN

UNSEEDED = {"model": LINEAR["model"], "series": [1, 2], "method": "bootstrap", "N": 1000}
COLLAPSING = {"model": ["x[t] ~ normal(0, 1)", "y[t] ~ uniform(x[t] - 1, x[t] + 1)"]}
MIXED = {
    "task": "filter",
    "request": UNSEEDED,
    "each": {
        "plain": {},
        "=few": {"N": 10, "series": [3, None, 1]},
        "typo": {"seris": [1]},
        "collapse": COLLAPSING | {"series": [0, 1e6]},
        "exact": {"method": None, "N": None, "horizon": 1},
    },
    "seed": 1,
}


@pytest.mark.parametrize("task", [task.name for task in BATCHED])
def test_each_task_gives_its_own_answer_a_table_and_a_picture(post, task):
    body = {"task": task, "request": PLAIN[task], "each": {"a": {"seed": None}, "b": {"seed": 7}}}
    answer = post("batch", **body)
    for result in answer["results"].values():
        assert result == post(task, **PLAIN[task] | {"seed": result["seed"]})
    assert answer["results"]["b"]["seed"] == 7
    alone = represent(task, PLAIN[task], answer["results"]["b"], "csv").body.splitlines()
    assert len(represent("batch", body, answer, "csv").body.splitlines()) == 2 * len(alone) - 1
    assert VIEWS["batch"].figure(body, answer).axes


def test_one_failure_does_not_fail_the_rest(post, refuse):
    answer = post("batch", **MIXED)
    results = answer["results"]
    assert (list(results), answer["failed"]) == (list(MIXED["each"]), ["typo", "collapse"])
    assert results["collapse"] == refuse("filter", **UNSEEDED | MIXED["each"]["collapse"])
    assert (results["typo"]["status"], results["typo"]["code"]) == (422, "unknown_field")
    assert "Did you mean 'series'" in results["typo"]["detail"]
    assert (results["plain"]["method"], results["exact"]["method"]) == ("bootstrap", "exact")
    problems = {
        problem["code"]: problem["message"] for problem in answer["diagnostics"]["problems"]
    }
    assert "2 of 5: typo, collapse" in problems["failed_requests"]
    assert "1 of 5: =few" in problems["unreliable_results"]
    assert not answer["diagnostics"]["reliable"]


def test_the_table_has_each_names_rows_and_verdict(client):
    rows = list(csv.DictReader(io.StringIO(client.post("/v1/batch?format=csv", json=MIXED).text)))
    assert [(row["name"], row["t"], row["y"], row["result_reliable"]) for row in rows[1:7]] == [
        ("plain", "2", "2", "true"),
        ("'=few", "1", "3", "false"),
        ("'=few", "2", "", "false"),
        ("'=few", "3", "1", "false"),
        ("typo", "", "", "false"),
        ("collapse", "", "", "false"),
    ]
    assert [row["name"] for row in rows if row["error"]] == ["typo", "collapse"]
    for each in MIXED["each"], {"typo": {"seris": [1]}}:
        assert client.post("/v1/batch?format=svg", json=MIXED | {"each": each}).is_success


def test_a_names_seed_is_its_own_whatever_else_the_batch_holds():
    def seeds(names, seed=1):
        results = batch(
            "resample", {"weights": [1]}, {name: {} for name in names}, seed=seed
        ).results
        return {name: result.seed for name, result in results.items()}

    assert seeds("cb").items() <= seeds("abc").items()
    assert len({*seeds("abc").values(), *seeds("abc", seed=2).values()}) == 6


def test_a_checkpoint_keeps_its_seed():
    first = particle_filter(**UNSEEDED, checkpoint=True, seed=5)
    result = batch("filter", {"series": [3]}, {"a": {"resume": first.checkpoint}}).results["a"]
    assert result.seed == 5


def test_python_gets_results_failures_and_a_frame():
    table = pd.DataFrame({"y": [1.0, 2.0]}, pd.to_datetime(["2024-01-02", "2024-01-03"]))
    each = {"a": {"series": table}, "b": {"series": table.y * 2}, "c": {"colour": 1}}
    result = pickle.loads(pickle.dumps(batch("filter", {"model": LINEAR["model"]}, each)))
    alone = particle_filter(LINEAR["model"], series=table)
    assert result.results["a"].log_likelihood == alone.log_likelihood
    assert isinstance(result.results["c"], Failure)
    frame = result.to_frame()
    assert frame[["name", "index", "y"]].to_numpy()[2].tolist() == ["b", "2024-01-02", 2.0]
    assert "colour" in frame["error"].iloc[-1]
    assert len(result.plot().axes) == 2
    assert len(repr(result).splitlines()) < 15


@pytest.mark.parametrize(
    ("fields", "count", "limit"),
    [
        ({"task": "filter", "request": UNSEEDED | {"series": [1] * 1000, "N": 10**6}}, 900, "work"),
        ({"task": "simulate", "request": {"theta": [0.9, 0.2, 1], "T": 10**6}}, 50, "memory"),
    ],
)
def test_limits_count_the_whole_batch_and_are_checked_first(client, fields, count, limit):
    limits = {"max_seconds": 300, "max_bytes": 4e9}
    Control(**limits).claim(batch.plan(**fields, each={"one": {}}).cost)
    each, progress = {str(k): {} for k in range(count)}, []
    with pytest.raises(LimitError):
        batch.plan(**fields, each=each).run(Control(**limits, on_progress=progress.append))
    assert not progress
    headers = {"Prefer": "respond-async"} if limit == "memory" else {}
    response = client.post("/v1/batch", json=fields | {"each": each}, headers=headers)
    assert (response.status_code, response.json()["code"]) == (422, f"{limit}_limit")


def test_one_costly_request_among_many_is_refused_before_any_runs():
    ran = []

    def planner(fields):
        return Plan(Cost(fields["seconds"], 0), ran.append)

    each = {str(k): {"seconds": 1e3 * (k == 1)} for k in range(3000)}
    plan = batch.plan("filter", each=each, planner=planner)
    assert plan.cost.seconds < 100
    with pytest.raises(LimitError, match="core-seconds"):
        plan.run(Control(100))
    assert not ran


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"each": {}}, "at least one name"),
        ({"each": {"a": [1, 2]}}, "each.a"),
        ({"each": {"a" * 201: {}}}, "at most 200 characters"),
        ({"each": {str(k): {} for k in range(10_001)}}, "the limit is 10,000"),
        ({"task": "batch"}, "task"),
    ],
)
def test_bad_input_names_its_cause(refuse, fields, cause):
    assert cause in refuse("batch", **MIXED | fields)["detail"]
    with pytest.raises(SmcError, match=cause):
        batch(**MIXED | fields)
