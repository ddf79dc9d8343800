"""`smc run`: from a file to a fit, a forecast and a table or chart, with no server."""

import re
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from service.problems import Problem, from_engine, from_validation
from service.render import render
from service.series import SeriesQuery, SeriesResponse, read_series
from service.settings import Settings
from service.tasks import TASKS
from service.tasks.json_text import read_json, write_json
from smc_engine import Control, Outline, SmcError, outline_model, with_error

Json = dict[str, Any]

_LEVELS = [0.05, 0.25, 0.75, 0.95]
_USUAL_HORIZON = 20
_MOST_ROWS = 12
_BAR = 30
_PARAMETER = re.compile(rf"\b({'|'.join(SeriesQuery.model_fields)})=(?=(\w)|)")


def in_shell_words(message: str) -> str:
    """With `skip_rows=7` as `--skip-rows 7`, and without advice on requests."""
    message = _PARAMETER.sub(lambda m: f"--{m[1].replace('_', '-')}{' ' * bool(m[2])}", message)
    message = re.sub(r" (Send it as the body|\(curl ).*", "", message)
    message = message.replace("to skip_rows", "to --skip-rows")
    return re.sub(r'prior: \["(.*?)"\]', r"the line \1", message).replace("in theta", "in --theta")


def _compute(task_name: str, request: Json, label: str, settings: Settings) -> Json:
    def show(done: float) -> None:
        bar = "#" * round(_BAR * done)
        if live:
            print(f"\r{label} [{bar:.<{_BAR}}] {done:4.0%}", end="", file=sys.stderr, flush=True)

    task, live = TASKS[task_name], sys.stderr.isatty()
    plan = task.plan_for(request, settings.text_limits)
    control = Control(max_bytes=settings.max_memory_bytes, on_progress=show)
    print(label, end="" if live else "\n", file=sys.stderr, flush=True)
    try:
        return dict(read_json(task.answer(plan, control).to_json()))
    finally:
        print(f"\r{' ' * (len(label) + _BAR + 8)}\r" * live, end="", file=sys.stderr, flush=True)


def _model(given: str) -> str:
    """A file's equations, or else what was given: a built-in's name, or equations."""
    names_a_file = not re.search(r"[~=\n]", given) and (
        re.search(r"[./\\]", given) or Path(given).is_file()
    )
    return Path(given).read_text("utf-8-sig") if names_a_file else given


def _steps(table: SeriesResponse, outline: Outline, horizon: int | None) -> tuple[Json, Json]:
    """The request's fields for the past and for the forecast.

    A forecast needs its covariates, so it takes the last rows, in which nothing is observed.
    """
    series, index = dict(table.series), table.index  # type: ignore[arg-type]
    if not outline.covariates:
        ahead = _USUAL_HORIZON if horizon is None else horizon
        return {"series": series, "index": index}, {"horizon": ahead}
    observed = zip(
        *(series[name] for name in series if name not in outline.covariates), strict=True
    )
    end = max((t for t, row in enumerate(observed, 1) if set(row) != {None}), default=0)
    known = table.read_as.rows - end
    if horizon and horizon > known:
        raise SmcError(
            f"A forecast of {horizon:,} step(s) needs {', '.join(outline.covariates)} for each. "
            f"Add those as last rows with no observation; the file has {known:,}."
        )
    ahead = known if horizon is None else horizon
    past = {"series": {name: series[name][:end] for name in series}, "index": index and index[:end]}
    future = {name: series[name][end : end + ahead] for name in outline.covariates}
    return past, {"horizon": ahead, "future": future if ahead else None}


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def _table(title: str, rows: Mapping[str, Json]) -> Iterator[str]:
    """Of each distribution, its centre, its sd and its middle 90%."""
    names = list(rows)[:_MOST_ROWS]
    width = max(map(len, [title, *names])) + 2
    shown = [key for key in ("value", "mean", "sd", "0.05", "0.95") if key in rows[names[0]]]
    headings = (f"{float(key):.0%}" if key[0] == "0" else key for key in shown)
    yield f"\n{title:{width}}" + "".join(f"{heading:>12}" for heading in headings)
    for name in names:
        yield f"  {name:{width - 2}}" + "".join(f"{_number(rows[name][key]):>12}" for key in shown)
    if len(rows) > len(names):
        yield f"  and {len(rows) - len(names):,} more"


def _last(summaries: Json | None, prefix: str = "") -> Json:
    return {
        prefix + name: {
            key: (summary | summary["quantiles"])[key][-1] for key in ("mean", "sd", "0.05", "0.95")
        }
        for name, summary in (summaries or {}).items()
    }


def _reading(table: SeriesResponse) -> Iterator[str]:
    span = f", {table.index[0]} to {table.index[-1]}" if table.index else ""
    yield f"{table.read_as.rows:,} steps{span}"
    for each in table.read_as.taken[:_MOST_ROWS]:
        how = "" if each.transform == "none" else f", as {each.transform.replace('_', ' ')}"
        yield f"  {each.name} is column '{each.column}'{how}"
    yield from (f"  {in_shell_words(note)}" for note in table.read_as.notes)


def _summary(fitted: Json | None, filtered: Json) -> Iterator[str]:
    if fitted:
        posterior = "log_evidence" in fitted
        rows = {name: one | one.get("quantiles", {}) for name, one in fitted["parameters"].items()}
        yield from _table("Posterior" if posterior else "Maximum likelihood", rows) if rows else ()
    if states := _last(filtered["filtered"]):
        yield from _table(f"At {(filtered.get('index') or ['the last step'])[-1]}", states)
    if forecast := filtered.get("forecast"):
        steps = len(next(iter(forecast.values()))["mean"])
        sums = _last(filtered.get("forecast_cumulative"), "sum of ")
        yield from _table(f"{steps:,} step(s) later", _last(forecast) | sums)
    total, answer = (
        ("log_evidence", fitted) if fitted and posterior else ("log_likelihood", fitted or filtered)
    )
    verdict = "Reliable" if filtered["diagnostics"]["reliable"] else "NOT RELIABLE"
    yield (
        f"\n{verdict}. {total.replace('_', ' ').capitalize()} {with_error(**answer[total])}; "
        f"{filtered['method']} filter; seed {filtered['seed']}."
    )
    remarks = (
        fitted["diagnostics"]["problems"] if fitted and fitted["diagnostics"]["reliable"] else []
    )
    for problem in filtered["diagnostics"]["problems"] + remarks:
        yield textwrap.fill(problem["message"], 100, initial_indent="! ", subsequent_indent="  ")


def _analyse(given: Namespace, settings: Settings) -> None:
    model = _model(given.model)
    outline = outline_model(model, settings.text_limits)
    options = {name: getattr(given, name) for name in SeriesQuery.model_fields}
    query = SeriesQuery(**{name: value for name, value in options.items() if value is not None})
    data = sys.stdin.buffer.read() if given.file == "-" else Path(given.file).read_bytes()
    control = Control(max_bytes=settings.max_memory_bytes)
    table = read_series(data, query, settings.max_unpacked_bytes, control, outline)
    print(*_reading(table), sep="\n", flush=True)

    past, ahead = _steps(table, outline, given.horizon)
    fitted, request = None, {"model": model, "theta": dict(given.theta), "seed": given.seed, **past}
    if not request["theta"].keys() >= set(outline.parameters):
        fitted = _compute("fit", request | {"method": given.method}, "Fitting", settings)
        request |= {"theta": request["theta"] | fitted["theta"], "seed": fitted["seed"]}
        request |= {"draws": fitted.get("draws"), "fit_diagnostics": fitted["diagnostics"]}
    request |= ahead | {"quantiles": _LEVELS}
    if ahead["horizon"]:
        request["cumulative"] = [name for name in outline.returns if name in past["series"]]
    filtered = _compute("filter", request, "Filtering", settings)
    print(*_summary(fitted, filtered), sep="\n", flush=True)

    for path in given.output:
        if (suffix := path.suffix[1:].lower()) == "json":
            whole = filtered | {"fit": fitted, "read_as": table.read_as.model_dump()}
            path.write_bytes(write_json(whole))
        else:
            path.write_bytes(render("filter", request, filtered, suffix))
        print(f"Wrote {path}")


def run(given: Namespace, settings: Settings) -> None:
    """Exits with the cause if it cannot finish."""
    try:
        return _analyse(given, settings)
    except SmcError as error:
        cause = from_engine(error).detail
    except ValidationError as error:
        cause = from_validation(error.errors()).detail
    except Problem as error:
        cause = error.detail
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}."
    except UnicodeDecodeError:
        cause = f"{given.model} is not a text file in UTF-8."
    sys.exit(f"smc run: {in_shell_words(cause)}")
