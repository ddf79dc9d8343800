"""What /metrics reports, in Prometheus's text format."""

from collections.abc import Mapping
from functools import partial

from fastapi import Response
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from service.direct import Gate

_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 100, 300)


class Metrics:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        gauge = partial(Gauge, registry=registry)
        self._requests = Counter(
            "smc_requests", "Requests answered.", ["method", "route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "smc_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=_BUCKETS
        )
        self._running = gauge("smc_requests_running", "Direct requests at work.", ["lane"])
        self._waiting = gauge("smc_requests_waiting", "Direct requests in a queue.", ["lane"])
        self._reserved = gauge("smc_memory_reserved_bytes", "Estimated memory of all work.")
        gauge("smc_memory_budget_bytes", "The most that can be reserved.").set(gate.memory.total)
        self._database = gauge("smc_database_up", "Whether the job database answers.")
        self._jobs = gauge("smc_jobs", "Jobs in the database.", ["status"])
        self._workers = gauge("smc_workers", "Live processes that run jobs.")

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def response(self, jobs: Mapping[str, int] | None, workers: int) -> Response:
        """`jobs` are counted by status, or None while the database does not answer."""
        for lane in self._gate.lanes:
            self._running.labels(lane.name).set(lane.running)
            self._waiting.labels(lane.name).set(lane.waiting)
        self._reserved.set(self._gate.memory.used)
        self._database.set(jobs is not None)
        self._workers.set(workers)
        self._jobs.clear()
        for status, count in (jobs or {}).items():
            self._jobs.labels(status).set(count)
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
