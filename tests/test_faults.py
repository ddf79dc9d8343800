"""Short versions of `benchmarks.faults`."""

import os
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from benchmarks import faults
from benchmarks.deployment import Api, pgbouncer_program, postgres, postgres_programs, until
from benchmarks.harness import serving


@pytest.fixture(scope="module")
def database():
    if postgres_programs() is None and not os.environ.get("SMC_REQUIRE_POSTGRES"):
        pytest.skip("PostgreSQL is not installed, so several machines are not tested")
    with postgres() as running:
        yield running


def assert_endured(outage):
    assert outage.refusal == "503 database_unavailable 5"
    assert (outage.direct_status, outage.lost_or_different) == (200, 0)


def test_killing_the_service_loses_no_job():
    survival = faults.kill_the_service(kills=2, longest_life=0.6)
    assert survival.accepted > 0
    assert survival.lost_or_different == 0


def test_a_dead_workers_job_moves_to_a_live_one(database):
    survival = faults.kill_workers(database, kills=1)
    assert (survival.interrupted, survival.lost_or_different) == (1, 0)


def test_jobs_work_through_pgbouncer(database):
    if pgbouncer_program() is None and not os.environ.get("SMC_REQUIRE_POSTGRES"):
        pytest.skip("PgBouncer is not installed")
    with (
        database.pooled() as url,
        serving(database_url=url, threads=1) as server,
        Api(server) as api,
        ThreadPoolExecutor(6) as pool,
    ):
        until(lambda: api.get("/v1/jobs").is_success)
        jobs = pool.map(lambda _: api.ended(api.submit({"weights": [1]}, "resample")), range(12))
        assert {job["status"] for job in jobs} == {"succeeded"}
        assert "prepared statement" not in server.log.read_text()


def test_the_service_starts_without_its_database_and_outlasts_a_crash_of_it(database):
    database.crash()
    with serving(database_url=database.new_database(), threads=1) as server, Api(server) as api:
        assert api.get("/v1/jobs").json()["code"] == "database_unavailable"
        database.start()
        assert_endured(faults.endure(api, lambda: faults.crashed(database), seconds=0.5))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_the_service_outlasts_a_disk_that_takes_no_writes():
    @contextmanager
    def no_writes():
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
        yield
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)

    with serving(threads=1) as server, Api(server) as api:
        assert_endured(faults.endure(api, no_writes, seconds=1.5))
