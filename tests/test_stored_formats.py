"""What earlier releases stored must still open. Add a fixture for each new format; change none."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.deployment import Api
from benchmarks.harness import serving
from benchmarks.spreading import logged
from service.jobs.tables import FORMAT
from smc_engine.statespace import checkpoint

FIXTURES = Path(__file__).parent / "fixtures"
# Every fixture runs this model. The Kalman filter gives the log-likelihood of y = [1, -0.5, 2].
MODEL = ["x[0] ~ normal(0, 1)", "x[t] ~ normal(0.5 * x[t-1], 1)", "y[t] ~ normal(x[t], 1)"]
LOG_LIKELIHOOD = -5.287464


def assert_exact(estimate):
    assert abs(estimate["value"] - LOG_LIKELIHOOD) < max(4 * estimate["se"], 1e-6)  # its rounding


@pytest.mark.parametrize("version", range(1, checkpoint.VERSION + 1))
def test_a_stored_checkpoint_resumes(post, version):
    stored = (FIXTURES / f"checkpoint-{version}.txt").read_text().strip()
    answer = post("filter", resume=stored, series=[2])
    method, count = ("bootstrap", 200) if version == 1 else ("exact", 1)
    assert (answer["seed"], answer["method"], answer["N"]) == (1, method, count)
    assert_exact(answer["log_likelihood"])


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_stored_jobs_are_read_and_finished(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.executescript((FIXTURES / f"jobs-{version}.sql").read_text())
        # The dead worker's last heartbeat has run out, whatever this machine's date.
        database.executescript("UPDATE smc_workers SET alive_until = 0")
    with serving(data_dir=tmp_path, job_retention_seconds=1e10) as server, Api(server) as api:
        queued, interrupted, done = (job["id"] for job in api.get("/v1/jobs").json()["jobs"])
        stored = api.get(f"/v1/jobs/{done}/result")
        assert stored.content.hex().upper() in (FIXTURES / f"jobs-{version}.sql").read_text()
        assert stored.json()["T"] == 1
        assert api.get(f"/v1/jobs/{done}/result?format=csv").status_code == 200
        retry = api.offer(
            {"model": MODEL, "series": [1], "seed": 1}, **{"Idempotency-Key": "first"}
        )
        assert retry.json()["id"] == done
        for job in (interrupted, queued):
            seed = api.ended(job)["seed"]
            result = api.get(f"/v1/jobs/{job}/result").json()
            assert result["seed"] == seed
            for answer in result["results"].values() if "results" in result else [result]:
                assert_exact(answer["log_likelihood"])
        redone = logged([server.log], "share started", interrupted)
        assert redone == ({} if version == 1 else {1: 1, 2: 1})  # share 0 was stored


def test_a_job_fails_clearly_if_it_is_too_new_or_kills_its_workers(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.executescript((FIXTURES / "jobs-1.sql").read_text())
        database.executescript(
            f"""
            UPDATE smc_workers SET alive_until = 0;
            UPDATE smc_jobs SET attempts = 50 WHERE status = 'running';
            UPDATE smc_jobs SET format = {FORMAT + 1} WHERE status = 'queued';
            """
        )
    with serving(data_dir=tmp_path, job_retention_seconds=1e10) as server, Api(server) as api:
        jobs = api.get("/v1/jobs?limit=2").json()["jobs"]
        codes = [api.ended(job["id"])["error"]["code"] for job in jobs]
    assert codes == ["unsupported_job", "too_many_attempts"]


def test_a_worker_that_died_while_handing_out_shares_is_followed_by_another(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.executescript((FIXTURES / "jobs-2.sql").read_text())
        # The batch's own workflow had not returned, and its third child was not enqueued yet.
        database.executescript(
            """
            UPDATE smc_workers SET alive_until = 0;
            CREATE TEMP TABLE batch AS SELECT id FROM smc_jobs WHERE task = 'batch';
            UPDATE workflow_status SET status = 'PENDING' WHERE workflow_uuid IN batch;
            DELETE FROM workflow_output WHERE workflow_uuid IN batch;
            DELETE FROM operation_outputs WHERE function_id = 3;
            DELETE FROM workflow_input WHERE workflow_uuid LIKE '%.2';
            DELETE FROM workflow_status WHERE workflow_uuid LIKE '%.2';
            """
        )
    with serving(data_dir=tmp_path, job_retention_seconds=1e10) as server, Api(server) as api:
        (job,) = (job["id"] for job in api.get("/v1/jobs").json()["jobs"] if job["task"] == "batch")
        assert api.ended(job)["status"] == "succeeded"
        assert logged([server.log], "share started", job) == {1: 1, 2: 1}
