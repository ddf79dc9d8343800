"""Plans a study's cells, runs them, and judges the outcome."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc_engine.checks import check_choice, check_count
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.results import Array, Diagnostics, Problem, diagnose
from smc_engine.runtime.control import RESULT_BYTES, Computation, Control, Cost, Plan
from smc_engine.runtime.seeds import choose_seed, key_for
from smc_engine.shown import Shown
from smc_engine.studies.grid import Request, describe, expand
from smc_engine.studies.parts import Budget, Parts, Piece, blaming
from smc_engine.studies.planning import REQUEST_SECONDS, Part, Planner, planning_seconds
from smc_engine.studies.summaries import Spread, slope, summarize
from smc_engine.studies.tasks import IGNORED, IGNORED_SILENTLY, TASKS

DEFAULT_REPLICATES = 100
MAX_REPLICATES = 10**7
_MIN_REPLICATES = 20
_SUMMARY = Cost(1e-4, 12 * RESULT_BYTES)  # of one estimate in one cell
# A few long cells are cut into slices of their runs, so that many machines can share them. A slice
# is long enough to be worth planning and to keep threads busy, and hands on every run's estimates.
_MOST_SLICES, _SLICE_SECONDS, _SLICE_RUNS, _MOST_SLICED_VALUES = 256, 2.0, 8, 2_000_000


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


def _check_truth(truth: Mapping[str, float], cells: Iterable[Sequence[str]]) -> None:
    names = list(dict.fromkeys(name for estimates in cells for name in estimates))
    for name, value in truth.items():
        if name not in names:
            hint = did_you_mean(name, names) or f" There are: {', '.join(names[:20])}."
            raise SmcError(f"truth has '{name[:60]}', which is not an estimate.{hint}")
        if not math.isfinite(value):
            raise SmcError(f"truth.{name} must be finite.")


class _Study:
    """Each cell is `slices` parts, in the grid's order."""

    def __init__(
        self,
        task: str,
        grid: list[tuple[dict[str, Any], Request]],
        replicates: int,
        truth: Mapping[str, float],
        values: bool,
        seed: int,
        limits: TextLimits,
        translate: Callable[[Request], Request],
        planning: float,
    ) -> None:
        self._task, self._grid, self._replicates, self._seed = task, grid, replicates, seed
        self._truth, self._values, self._limits, self._translate = truth, values, limits, translate
        self._names: dict[int, tuple[str, ...]] = {}  # of the estimates, by the cell
        self._slices = 1
        self._planner = Planner(len(grid), planning, self._part)
        if len(self._names) == len(grid):
            _check_truth(truth, self._names.values())
        longest = max(part.plan.cost.seconds for part in self._planner.parts.values())
        slices = min(_MOST_SLICES // len(grid), replicates // _SLICE_RUNS, longest / _SLICE_SECONDS)
        estimates = len(grid) * max(map(len, self._names.values()))
        if slices >= 2 and estimates * replicates <= _MOST_SLICED_VALUES:
            self._slices = int(slices)
            self._planner = Planner(len(grid) * self._slices, planning, self._part)

    def plan(self) -> Plan[StudyResult]:
        return Parts(self._budget, self._planner.plan, self._join).as_plan(self._planner.cost)

    def _budget(self, control: Control) -> Budget:
        budget = self._planner.budget(control)
        _check_truth(self._truth, self._names.values())
        return budget

    def _part(self, number: int) -> Part:
        cell, own = divmod(number, self._slices)
        (settings, varied), whole = self._grid[cell], self._slices == 1
        count, place = len(range(own, self._replicates, self._slices)), describe(settings)
        with blaming(place if settings else None):
            fields = self._translate(varied)
            ignored = [name for name in IGNORED if fields.get(name)]
            used = {k: v for k, v in fields.items() if k not in IGNORED + IGNORED_SILENTLY}
            key = key_for(self._seed, cell) if whole else key_for(self._seed, cell, own)
            replication = TASKS[self._task](used, count, key, self._limits)
        names = self._names[cell] = replication.names

        def execute(control: Control) -> Piece:
            with blaming(place if settings else None):
                runs = replication.plan.execute(control)
            columns = dict(zip(names, runs.values, strict=True))
            estimates = self._summaries(columns, control) if whole else columns
            return {"empty": runs.empty, "ignored": ignored, "estimates": estimates}

        answer = Cost(
            len(names) * (_SUMMARY.seconds + count * (1e-8 + 2e-7 * self._values)),
            len(names) * (_SUMMARY.bytes + count * RESULT_BYTES * (self._values or not whole)),
        )
        return Part(Plan(replication.plan.cost + Cost(0, 100 * count), execute), answer)

    def _summaries(self, columns: Mapping[str, Array], control: Control) -> Piece:
        summaries = {}
        for name, column in columns.items():
            summaries[name] = summarize(column, self._truth.get(name), self._values).as_piece()
            control.on_progress(1)
        return summaries

    def _cell(self, settings: dict[str, Any], pieces: Sequence[Piece], control: Control) -> Cell:
        estimates = pieces[0]["estimates"]
        if len(pieces) > 1:
            runs = {
                n: np.concatenate([piece["estimates"][n] for piece in pieces]) for n in estimates
            }
            estimates = self._summaries(runs, control)
        spreads = {name: Spread.from_piece(piece) for name, piece in estimates.items()}
        return Cell(settings, sum(piece["empty"] for piece in pieces), spreads)

    def _join(self, pieces: Sequence[Piece], control: Control) -> StudyResult:
        cells = [
            self._cell(settings, pieces[cell * self._slices : (cell + 1) * self._slices], control)
            for cell, (settings, _) in enumerate(self._grid)
        ]
        problems = [*_problems(cells, self._replicates)]
        if ignored := sorted({name for piece in pieces for name in piece["ignored"]}):
            message = f"A study does not report {', '.join(ignored)}, so it left that out."
            problems.append(Problem("ignored_fields", message, spoils=False))
        return StudyResult(
            self._seed, self._task, self._replicates, cells, _convergence(cells), diagnose(problems)
        )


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
    check_choice("task", task, list(TASKS))
    replicates = check_count("replicates", replicates, 1, MAX_REPLICATES)
    grid = expand(request, vary or {})
    if seed is None:
        with blaming(describe(grid[0][0]) if vary else None):
            seed = translate(grid[0][1]).get("seed")
    varied = sum(max(map(planning_seconds, listed)) for listed in (vary or {}).values())
    planning = REQUEST_SECONDS + planning_seconds(request) + varied
    return _Study(
        task, grid, replicates, truth or {}, values, choose_seed(seed), limits, translate, planning
    ).plan()
