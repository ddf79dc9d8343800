"""The `smc` command."""

import argparse
import sys

import uvicorn
from pydantic import ValidationError
from threadpoolctl import threadpool_limits

from service.app import create_app
from service.settings import Settings


def _settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        sys.exit("\n".join(f"SMC_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="smc", description="Sequential Monte Carlo as a service.")
    commands = parser.add_subparsers(dest="command", required=True)
    serve = commands.add_parser("serve", help="start the HTTP service")
    serve.add_argument("--host", default="127.0.0.1")
    serve.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    threadpool_limits(1)  # the matrices here are small, and BLAS threads would spin on our cores
    uvicorn.run(create_app(_settings()), host=arguments.host, port=arguments.port)
