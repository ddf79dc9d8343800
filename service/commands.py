"""The options of `smc`. Each subcommand imports its own libraries, since a server's take a second."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError
from threadpoolctl import threadpool_limits

import smc_engine
from service.series import SeriesQuery
from service.settings import Settings

_SUFFIXES = (".json", ".csv", ".png", ".svg")


def _settings(**given: Any) -> Settings:
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        messages = {
            str(e["loc"][0]): e["msg"].removeprefix("Value error, ") for e in error.errors()
        }
        sys.exit("\n".join(f"SMC_{name.upper()}: {text}" for name, text in messages.items()))


def _output(text: str) -> Path:
    """Checked before the work, so that none is lost to a slip."""
    if (path := Path(text)).suffix.lower() not in _SUFFIXES:
        raise argparse.ArgumentTypeError(f"'{text}' must end in one of {', '.join(_SUFFIXES)}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder '{path.parent}'")
    return path


def _fixed_value(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name.replace(" ", ""), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=NUMBER, such as phi=0.95") from None


def _add_run_options(run: argparse.ArgumentParser) -> None:
    built_ins = ", ".join(smc_engine.built_in_models())
    add = run.add_argument
    add("file", metavar="FILE", help="CSV, TSV or XLSX; - for standard input")
    add(
        "--model",
        metavar="NAME_OR_FILE",
        default=smc_engine.DEFAULT_MODEL,
        help=f"a file of equations, or one of: {built_ins}; default %(default)s",
    )
    add("--horizon", metavar="H", type=int, help="steps to forecast; default 20")
    add("--method", choices=("posterior", "mle"), default="posterior", help="of the fit")
    add(
        "--theta",
        metavar="NAME=NUMBER",
        type=_fixed_value,
        action="append",
        default=[],
        help="hold a parameter fixed; repeat it for several",
    )
    add("--seed", type=int, help="makes the result repeatable")
    add(
        "-o",
        "--output",
        metavar="OUT",
        type=_output,
        action="append",
        default=[],
        help=f"a file to write, by its suffix: {', '.join(_SUFFIXES)}; repeat it for several",
    )
    reading = run.add_argument_group("reading the file")
    for name, field in SeriesQuery.model_fields.items():
        if name != "model":
            reading.add_argument(
                f"--{name.replace('_', '-')}",
                action="append" if get_origin(field.annotation) is list else "store",
                help=(field.description or "").replace("`", ""),
            )


def chosen_command() -> Callable[[], None]:
    parser = argparse.ArgumentParser(prog="smc", description="Sequential Monte Carlo as a service.")
    commands = parser.add_subparsers(dest="command", required=True)
    serve = commands.add_parser("serve", help="start the HTTP service")
    serve.add_argument("--host", help="default 127.0.0.1; any other address needs a key")
    serve.add_argument("--port", type=int, help="default 8000")
    worker = commands.add_parser("worker", help="run jobs from SMC_DATABASE_URL or SMC_DATA_DIR")
    worker.set_defaults(run_jobs=True)
    run = commands.add_parser("run", help="fit, filter and forecast a file, with no server")
    _add_run_options(run)
    given = parser.parse_args()
    threadpool_limits(1)  # the matrices here are small, and BLAS threads would spin on our cores
    if given.command != "run":
        from service import serving

        options = {name: value for name, value in vars(given).items() if name != "command"}
        return partial(serving.run, given.command, _settings(**options))
    if any(path.resolve() == Path(given.file).resolve() for path in given.output):
        run.error("the output would overwrite FILE")
    from service import shell

    return partial(shell.run, given, _settings())
