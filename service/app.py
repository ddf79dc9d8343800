"""Puts the application together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline

import smc_engine
from service import handlers, listings, outlines, routes
from service.access import Guard
from service.delivery import Delivery
from service.direct import Gate
from service.jobs import Jobs
from service.jobs import routes as job_routes
from service.metrics import Metrics
from service.observing import Observer
from service.openapi import ERROR_RESPONSES, complete_document
from service.prefix import Prefix
from service.problems import Problem
from service.series import route as series_route
from service.settings import Settings
from service.web import mount_playground

_DESCRIPTION = """
Particle filters, importance sampling and model fitting, for any model written as equations.
Open an endpoint and press **Execute**: every example runs as it stands.
If the service has an API key, first press **Authorize** and enter it.

`se` is always the Monte Carlo standard error, and `sd` the spread of a distribution.
`diagnostics.reliable` says whether the error bars hold.
"""


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings()
    gate = Gate(settings)
    jobs = Jobs(settings, gate.memory)
    metrics = Metrics(gate)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        smc_engine.set_threads(settings.threads)
        smc_engine.load_kernels()
        jobs.start()
        yield
        jobs.stop()

    app = FastAPIOffline(
        title="Sequential Monte Carlo",
        description=_DESCRIPTION,
        version=version("smc-service"),
        redoc_url=None,
        responses=ERROR_RESPONSES,
        lifespan=lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # `Observer` costs less
        swagger_ui_parameters={
            "tryItOutEnabled": True,
            "syntaxHighlight": False,  # it takes seconds on a long answer
            "validatorUrl": None,
        },
    )
    handlers.install(app)
    app.add_middleware(Delivery, memory=gate.memory)
    app.add_middleware(Guard, settings=settings)
    if settings.path_prefix:
        app.add_middleware(Prefix, prefix=settings.path_prefix)
    app.add_middleware(Observer, metrics=metrics)  # added last, so it sees every request first
    app.state.gate = gate
    routes.add_routes(app.router, gate, jobs)
    app.include_router(series_route.make_router(gate), tags=["Files"])
    app.include_router(job_routes.make_router(jobs, gate))
    app.include_router(listings.router)
    app.include_router(outlines.make_router(gate))
    mount_playground(app)

    @app.get("/health", tags=["Service"], summary="Ready to serve", operation_id="health")
    async def health() -> dict[str, str]:
        """The service starts to listen only when its kernels are ready."""
        return {"status": "ok"}

    @app.get(
        "/metrics",
        tags=["Service"],
        summary="Prometheus metrics",
        operation_id="metrics",
        response_class=PlainTextResponse,
    )
    async def report() -> Response:
        try:
            return metrics.response(*await jobs.ask(jobs.store.counts, seconds=2))
        except Problem:
            return metrics.response(None, 0)

    complete_document(app, needs_key=settings.api_key is not None)
    return app
