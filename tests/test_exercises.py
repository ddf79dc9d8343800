"""Sends each request of docs/exercises.md, and checks the table below it against its exact values."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from smc_engine import load_dataset
from tests import oracles
from tests.test_importance import CONSTANT, INTERVAL, SAMPLING, normal

PAGE = (Path(__file__).parent.parent / "docs" / "exercises.md").read_text()
REQUEST = re.compile(r"`POST /v1/([a-z-]+)`\s+```json\n(.*?)```(.*?)(?=`POST /v1/|\Z)", re.DOTALL)
ROW = re.compile(r"^\|[^|]*\| `([^`]+)` \| ([^|]+) \| ([^|]+) \|$", re.MULTILINE)


def follow(answer, steps):
    for step in steps:
        answer = answer[int(step) if isinstance(answer, list) else step]
    return answer


def spread(values):
    squares = (values - np.mean(values)) ** 2
    return np.std(values, ddof=1), stats.sem(squares) / (2 * np.std(values))


def measure(answer, field):
    """The number at `field`, and its standard error. A study must have been asked for `values`."""
    if call := re.fullmatch(r"(mean|sd|sum)\((\w+)\)", field):
        values = np.array(answer[call[2]], float)
        mean = values.mean(), stats.sem(values)
        return {"mean": mean, "sd": spread(values), "sum": (values.sum(), 1e-12)}[call[1]]
    *path, last = re.findall(r"-?\w+", field)
    parent = follow(answer, path)
    value = follow(parent, [last])
    if isinstance(value, bool):
        return value, 0
    if isinstance(value, dict):
        return np.ravel(value["value"])[0], np.ravel(value["se"])[0]
    if last == "empty_runs":
        return value, math.sqrt(value * (1 - value / answer["replicates"]))
    if path == ["convergence"]:
        logs = np.log([cell["settings"]["N"] for cell in answer["cells"]])
        return value, 1 / math.sqrt(2 * answer["replicates"] * len(logs) * logs.var())
    if path[0] == "cells":
        return spread(np.array(parent["values"])) if last == "sd" else (value, parent["se"])
    if path[-1] == "sd":  # of equally weighted normal particles
        return value, value / math.sqrt(2 * answer["N"])
    return value, follow(answer, [*path[:-1], "se", last])


def ask(post, task, body, rows):
    needs_values = task == "study" and any(field.endswith(".sd") for field, *_ in rows)
    return post(task, **json.loads(body) | ({"values": True} if needs_values else {}))


@pytest.mark.parametrize("position", range(PAGE.count("```json")))
def test_each_request_gives_the_exact_values_beside_it(post, position):
    task, body, text = REQUEST.findall(PAGE)[position]
    rows = ROW.findall(text)
    assert len(rows) == text.count("\n|") - 2 > 0
    answer = ask(post, task, body, rows)
    for field, shown, exact in rows:
        value, se = measure(answer, field)
        assert abs(value - json.loads(exact)) <= 4 * se, field
        assert abs(json.loads(shown.split(" ± ")[0]) - json.loads(exact)) <= 4 * se, field


def test_a_proposal_that_misses_part_of_the_interval_is_refused(refuse):
    proposal = {"family": "uniform", "low": 0, "high": 3}
    for task in SAMPLING, CONSTANT:
        assert refuse(task, target=INTERVAL, proposal=proposal)["code"] == "proposal_misses_target"


def test_one_sample_takes_all_the_weight_in_a_thousand_dimensions(post):
    answer = post(
        SAMPLING, target=normal(), proposal=normal(0, 2), D=1000, N=10, samples=True, seed=1
    )
    assert np.isfinite(answer["log_weights"]).all()
    assert sum(answer["weights"]) == pytest.approx(1)
    assert 1 <= answer["ess"] < 2
    assert not answer["diagnostics"]["reliable"]


def test_the_exact_likelihood_on_the_page_is_that_of_a_grid_filter():
    exact = oracles.volatility(load_dataset("eur-sek").series, 0.95, 0.17, 0.39)
    assert f"| {exact.log_likelihood:.4f} |" in PAGE
