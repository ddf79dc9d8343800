"""What containers, clusters and old systems do to the service."""

import asyncio
import sqlite3
import tempfile

import httpx
import pytest
from pydantic import ValidationError

from service.app import create_app
from service.settings import Settings
from smc_engine.kernels import jit


def nothing(count: int) -> None:
    pass


@pytest.mark.parametrize("warm", [True, False])
def test_a_cache_that_cannot_be_written_to_is_read_or_done_without(
    warm, tmp_path, monkeypatch, caplog
):
    def read_only(*_, **__):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(jit, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(jit, "KERNELS", [])
    monkeypatch.setattr(jit.Kernel, "_cache_works", True)
    if warm:
        jit.Kernel(nothing)(1)
    # Numba tries a folder with this. Permissions would not stop a test that runs as root.
    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    (kernel := jit.Kernel(nothing))(1)
    assert kernel._compiled.cache_hits == warm
    assert ("SMC_CACHE_DIR" in caplog.text) == (not warm)


def test_the_port_that_kubernetes_injects_is_not_ours(monkeypatch):
    monkeypatch.setenv("SMC_PORT", "tcp://10.96.0.7:80")
    assert (Settings().port, Settings(port=9000).port) == (8000, 9000)
    monkeypatch.setenv("SMC_PORT", "80a")
    with pytest.raises(ValidationError, match="port"):
        Settings()


def test_with_an_old_sqlite_jobs_are_refused_by_name_and_the_rest_works(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    app = create_app(Settings(data_dir=tmp_path))

    async def use():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
        async with app.router.lifespan_context(app), client:
            direct = await client.post("/v1/resample", json={"weights": [1]})
            return direct, await client.get("/metrics"), await client.get("/v1/jobs")

    direct, metrics, jobs = asyncio.run(use())
    assert (direct.status_code, metrics.status_code, jobs.status_code) == (200, 200, 501)
    assert "SQLite 3.35" in jobs.json()["detail"]
