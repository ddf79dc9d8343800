"""Plans a study's cells, runs them, and judges the outcome."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from smc_engine.checks import check_choice, check_count
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Diagnostics, Problem, diagnose
from smc_engine.runtime.control import RESULT_BYTES, Computation, Control, Cost, Plan
from smc_engine.runtime.seeds import choose_seed, key_for
from smc_engine.shown import Shown
from smc_engine.studies.grid import Request, expand
from smc_engine.studies.planning import Planner, blaming, cell_seconds, describe
from smc_engine.studies.summaries import Spread, slope, summarize
from smc_engine.studies.tasks import IGNORED, IGNORED_SILENTLY, TASKS, Replication, beside

DEFAULT_REPLICATES = 100
MAX_REPLICATES = 10**7
_MIN_REPLICATES = 20
_SUMMARY = Cost(1e-4, 12 * RESULT_BYTES)  # of one estimate in one cell


@dataclass(frozen=True)
class Cell:
    settings: dict[str, Any]
    empty_runs: int
    estimates: dict[str, Spread]


@dataclass(frozen=True)
class StudyResult(Shown, task="study"):
    seed: int
    task: str
    replicates: int
    cells: list[Cell]
    convergence: dict[str, float] | None  # each estimate's slope of log sd against log N
    diagnostics: Diagnostics


def _problems(cells: Sequence[Cell], replicates: int) -> Iterator[Problem]:
    """Whether the study's own means and errors hold. The single runs may well be poor."""
    if replicates < _MIN_REPLICATES:
        yield Problem(
            "too_few_replicates",
            f"Standard errors from {replicates} replicates are rough. Use {_MIN_REPLICATES} or more.",
        )
    if empty := sum(cell.empty_runs for cell in cells):
        yield Problem(
            "empty_runs",
            f"{empty:,} run(s) ended with no weight. They count as 0 for Z and plain estimates, "
            "and are left out of logarithms and self-normalized estimates. None was redrawn.",
            spoils=False,
        )
    spreads = [(cell, *named) for cell in cells for named in cell.estimates.items()]
    for cell, name, spread in spreads:
        defined = replicates - cell.empty_runs
        if spread.count < defined or spread.count < _MIN_REPLICATES <= replicates:
            yield Problem(
                "undefined_summary",
                f"In {describe(cell.settings)}, '{name}' is a finite number in only {spread.count:,} "
                f"of {replicates:,} runs, and its summary is of those alone. Raise N if runs are "
                "empty; otherwise look for an overflow or a NaN.",
            )
            break
    for cell, name, spread in spreads:
        # Among a few normal values, one has a large share by chance.
        if spread.count and spread.largest_share > 0.2 + 12 / spread.count:
            yield Problem(
                "heavy_tailed_estimate",
                f"In {describe(cell.settings)}, one run makes up {spread.largest_share:.0%} of the "
                f"variance of '{name}', so its mean, sd and rmse may be far off. The quantiles "
                "hold. Raise replicates or N.",
            )
            break


def _convergence(cells: Sequence[Cell]) -> dict[str, float] | None:
    if len({cell.settings.get("N") for cell in cells} - {None}) < 2:
        return None
    # Cells share their settings' values, which may be long, so each is written out once.
    distinct = {id(value): value for cell in cells for value in cell.settings.values()}
    texts = {key: repr(value) for key, value in distinct.items()}
    sized = [
        (cell, tuple(texts[id(value)] for name, value in cell.settings.items() if name != "N"))
        for cell in cells
        if cell.settings["N"]
    ]
    return {
        name: slope(
            (group, cell.settings["N"], cell.estimates[name].sd)
            for cell, group in sized
            if name in cell.estimates
        )
        for name in dict.fromkeys(name for cell in cells for name in cell.estimates)
    }


def _check_truth(truth: Mapping[str, float], parts: Iterable[Replication]) -> None:
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    for name, value in truth.items():
        if name not in names:
            hint = did_you_mean(name, names) or f" There are: {', '.join(names[:20])}."
            raise SmcError(f"truth has '{name[:60]}', which is not an estimate.{hint}")
        if not math.isfinite(value):
            raise SmcError(f"truth.{name} must be finite.")


@Computation
def study(
    task: str,
    request: Request,
    *,
    replicates: int = DEFAULT_REPLICATES,
    vary: Mapping[str, Sequence[Any]] | None = None,
    truth: Mapping[str, float] | None = None,
    values: bool = False,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
    translate: Callable[[Request], Request] = dict,
) -> Plan[StudyResult]:
    """Repeat a computation with independent random numbers, in each cell of a grid of settings.

    Args:
        task: "importance-sampling", "normalizing-constant" or "filter".
        request: That computation's arguments, by name.
        replicates: The number of runs in each cell.
        vary: Values to try for each field, as in {"N": [10, 100], "proposal.mean": [0, 2]}.
        truth: Exact values by the estimate's name, which add its bias and rmse.
        values: Also return every run's estimates.
        seed: Makes the result repeatable. By default the request's, or else one is chosen.
        translate: Checks each cell's request, and turns it into the computation's arguments.
    """
    replicate = TASKS[check_choice("task", task, list(TASKS))]
    replicates, truths = check_count("replicates", replicates, 1, MAX_REPLICATES), truth or {}
    grid, ignored = expand(request, vary or {}), set[str]()
    if seed is None:
        with blaming(grid[0][0]):
            seed = translate(grid[0][1]).get("seed")
    chosen_seed = choose_seed(seed)

    def plan_cell(cell: int) -> Replication:
        settings, varied = grid[cell]
        with blaming(settings):
            fields = translate(varied)
            ignored.update(name for name in IGNORED if fields.get(name))
            used = {k: v for k, v in fields.items() if k not in IGNORED + IGNORED_SILENTLY}
            return replicate(used, replicates, key_for(chosen_seed, cell), limits)

    def summaries(estimates: int) -> Cost:
        return Cost(
            estimates * (_SUMMARY.seconds + replicates * (1e-8 + 2e-7 * values)),
            estimates * (_SUMMARY.bytes + replicates * RESULT_BYTES * values) + 100 * replicates,
        )

    planner = Planner(len(grid), cell_seconds(request, vary or {}), plan_cell, summaries)
    if len(first := planner.first()) == len(grid):
        _check_truth(truths, first.values())

    def run_cell(settings: dict[str, Any], part: Replication, control: Control) -> Cell:
        with blaming(settings):
            runs = part.plan.execute(control)
        spreads = {}
        for name, column in zip(part.names, runs.values, strict=True):
            spreads[name] = summarize(column, truths.get(name), values)
            control.on_progress(1)
        return Cell(settings, runs.empty, spreads)

    def execute(control: Control) -> StudyResult:
        start = (len(grid) - len(first)) * planner.seconds / cost.seconds
        parts = planner.rest(first, control.span(0, start))
        _check_truth(truths, parts.values())
        whole, running = planner.cost(parts), control.span(start, 1)
        own = [parts[cell].plan.cost for cell in range(len(grid))]
        seconds, largest = sum(c.seconds for c in own), max(c.bytes for c in own)
        cells, done = [], 0.0
        for cell, (settings, _) in enumerate(grid):
            others = Cost(whole.seconds - own[cell].seconds, whole.bytes - largest)
            share = running.span(
                done / seconds, min((done := done + own[cell].seconds) / seconds, 1)
            )
            cells.append(run_cell(settings, parts[cell], beside(share, others)))
        problems = [*_problems(cells, replicates)]
        if ignored:
            message = f"A study does not report {', '.join(sorted(ignored))}, so it left that out."
            problems.append(Problem("ignored_fields", message, spoils=False))
        convergence = _convergence(cells)
        return StudyResult(chosen_seed, task, replicates, cells, convergence, diagnose(problems))

    cost = planner.cost(first)
    return Plan(cost, execute)
