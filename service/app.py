"""Puts the application together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

import smc_engine
from service import handlers, listings, routes, series
from service.openapi import ERROR_RESPONSES, add_request_schemas
from service.settings import Settings

_DESCRIPTION = """
Particle filters, importance sampling and model fitting, for any model written as equations.
Open an endpoint and press **Execute**: every example runs as it stands.

`se` is always the Monte Carlo standard error, and `sd` the spread of a distribution.
`diagnostics.reliable` says whether the error bars hold.
"""


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        smc_engine.set_threads(settings.threads)
        smc_engine.load_kernels()
        yield

    app = FastAPIOffline(
        title="Sequential Monte Carlo",
        description=_DESCRIPTION,
        version=version("smc-service"),
        redoc_url=None,
        responses=ERROR_RESPONSES,
        lifespan=lifespan,
        swagger_ui_parameters={
            "tryItOutEnabled": True,
            "syntaxHighlight": False,  # it takes seconds on a long answer
            "validatorUrl": None,
        },
    )
    handlers.install(app, settings.max_body_bytes)
    app.include_router(routes.make_router(settings))
    app.include_router(series.make_router(settings.max_unpacked_bytes), tags=["Files"])
    app.include_router(listings.router)

    @app.get("/health", tags=["Service"], summary="Ready to serve", operation_id="health")
    async def health() -> dict[str, str]:
        """The service starts to listen only when its kernels are ready."""
        return {"status": "ok"}

    add_request_schemas(app)
    return app
