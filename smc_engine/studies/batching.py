"""`batch`: one computation for each of many named requests."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from smc_engine.checks import check_choice
from smc_engine.errors import LimitError, SmcError
from smc_engine.fitting import fit
from smc_engine.integration.importance import importance_sampling
from smc_engine.integration.normalizing import normalizing_constant
from smc_engine.language.syntax import DEFAULT_LIMITS, TextLimits
from smc_engine.render.plain import plain_request
from smc_engine.results import Diagnostics, Problem, diagnose
from smc_engine.runtime.control import RESULT_BYTES, Computation, Control, Cost, Plan
from smc_engine.runtime.seeds import SEED_LIMIT, choose_seed, key_for
from smc_engine.sampling.resampling import resample
from smc_engine.shown import Call, Shown
from smc_engine.statespace.filtering import particle_filter
from smc_engine.statespace.simulation import simulate
from smc_engine.statespace.smoothing import smooth
from smc_engine.studies.backtesting import backtest
from smc_engine.studies.grid import Request
from smc_engine.studies.parts import Parts, Piece, concerns_the_whole
from smc_engine.studies.planning import REQUEST_SECONDS, Part, Planner, planning_seconds
from smc_engine.studies.request import study
from smc_engine.studies.tasks import call

MAX_REQUESTS, MAX_NAME_CHARACTERS = 10_000, 200
_NAMES_SHOWN = 10
_COMPUTATIONS: dict[str, Computation[..., Any]] = {
    "filter": particle_filter,
    "smooth": smooth,
    "simulate": simulate,
    "fit": fit,
    "backtest": backtest,
    "importance-sampling": importance_sampling,
    "normalizing-constant": normalizing_constant,
    "study": study,
    "resample": resample,
}


@dataclass(frozen=True)
class Failure:
    """The `SmcError` that a request would have raised alone."""

    code: str
    detail: str
    line: int | None
    step: int | None


@dataclass(frozen=True)
class BatchResult(Shown, task="batch"):
    seed: int
    task: str
    results: dict[str, Any]  # by name: the computation's result, or a Failure
    failed: list[str]
    diagnostics: Diagnostics

    @property
    def _call(self) -> Call:
        """Each result holds its own arguments, with its own copy of the data."""
        shown = {name: own for name, own in self.results.items() if isinstance(own, Shown)}
        return Call({"each": {n: plain_request(own._call.arguments) for n, own in shown.items()}})

    @_call.setter
    def _call(self, _: Call) -> None:
        return None


def _failure(error: SmcError) -> Piece:
    if concerns_the_whole(error):
        raise error
    return {"failure": vars(Failure(error.code, error.detail, error.line, error.step))}


def _seed_for(seed: int, name: str) -> int:
    """From the name, so that a result does not depend on which others the batch holds."""
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).digest()
    return key_for(seed, int.from_bytes(digest[:8])) % SEED_LIMIT


def _length(series: Any) -> int:
    if isinstance(series, Mapping):
        return min(map(_length, series.values()), default=0)
    return len(series) if hasattr(series, "__len__") and not isinstance(series, str) else 0


def _least_numbers(task: str, request: Request) -> int:
    """In the answer to a checked request. What else it holds is counted when it has been made."""

    def count(field: str) -> int:
        return int(value) if isinstance(value := request.get(field), int | float) else 0

    steps = (count("T") or _length(request.get("series"))) * (task != "fit")
    each_step = 2 + count("paths") * (task == "smooth") + _length(request.get("quantiles"))
    ahead = count("horizon") * (each_step + count("paths"))
    draws = count("draws") * (task == "fit")
    return 50 + steps * each_step + ahead + draws + 3 * count("samples") * count("N")


def _listed(names: Sequence[str], count: int) -> str:
    shown = ", ".join(name[:60] for name in names[:_NAMES_SHOWN])
    return f"{len(names):,} of {count:,}: {shown}{', and more' * (len(names) > _NAMES_SHOWN)}"


def _join(seed: int, task: str, pieces: Mapping[str, Piece]) -> BatchResult:
    results = {
        name: Failure(**piece["failure"]) if "failure" in piece else piece["result"]
        for name, piece in pieces.items()
    }
    problems = []
    if failed := [name for name, piece in pieces.items() if "failure" in piece]:
        message = f"Failed, {_listed(failed, len(pieces))}. {failed[0][:60]}: "
        problems.append(Problem("failed_requests", message + results[failed[0]].detail))
    if flagged := [name for name, piece in pieces.items() if not piece.get("reliable", True)]:
        message = f"Unreliable, {_listed(flagged, len(pieces))}. Their own diagnostics say why."
        problems.append(Problem("unreliable_results", message))
    return BatchResult(seed, task, results, failed, diagnose(problems))


def _check_each(each: Mapping[str, Request]) -> None:
    if not isinstance(each, Mapping) or not each:
        raise SmcError(
            'each needs at least one name with its fields, as in {"a": {"series": [1]}}.'
        )
    if len(each) > MAX_REQUESTS:
        raise LimitError(f"each has {len(each):,} names; the limit is {MAX_REQUESTS:,}.")
    for name, fields in each.items():
        if not isinstance(name, str) or len(name) > MAX_NAME_CHARACTERS:
            raise SmcError(
                f"each has {str(name)[:60]}, but a name must be text of at most "
                f"{MAX_NAME_CHARACTERS} characters."
            )
        if not isinstance(fields, Mapping):
            raise SmcError(f'each.{name[:60]} must give fields by name, as in {{"series": [1]}}.')


@Computation
def batch(
    task: str,
    request: Request | None = None,
    each: Mapping[str, Request] | None = None,
    *,
    seed: int | None = None,
    limits: TextLimits = DEFAULT_LIMITS,
    planner: Callable[[Request], Plan[Any]] | None = None,
) -> Plan[BatchResult]:
    """Run a computation once for each name. One that fails leaves a `Failure`, and the rest go on.

    Args:
        task: "filter", "smooth", "simulate", "fit", "backtest", "importance-sampling",
            "normalizing-constant", "study" or "resample".
        request: The arguments that all share, by name.
        each: By name, the arguments that replace the request's. None removes one.
        seed: With its name, this gives a seed to each request that has none.
        planner: Plans one request, in place of the task's own function.
    """
    computation = _COMPUTATIONS[check_choice("task", task, list(_COMPUTATIONS))]
    shared, each, chosen = request or {}, {} if each is None else each, choose_seed(seed)
    _check_each(each)
    names = list(each)
    own_limits = {} if computation is resample else {"limits": limits}
    plan_one = planner or (lambda fields: call(computation.plan, **{**own_limits, **fields}))

    def part(number: int) -> Part:
        name = names[number]
        fields = {k: value for k, value in {**shared, **each[name]}.items() if value is not None}
        if "resume" not in fields:  # a checkpoint brings its own seed
            fields.setdefault("seed", _seed_for(chosen, name))
        try:
            plan = plan_one(fields)
        except SmcError as error:
            refusal = _failure(error)
            return Part(Plan(Cost(0, 0), lambda _: refusal), Cost(0, 0))

        def execute(control: Control) -> Piece:
            try:
                result = plan.execute(control)
            except SmcError as error:
                return _failure(error)
            return {"result": result, "reliable": result.diagnostics.reliable}

        answer = min(RESULT_BYTES * _least_numbers(task, fields), plan.cost.bytes)
        return Part(Plan(plan.cost, execute), Cost(0, answer))

    seconds = REQUEST_SECONDS + planning_seconds(shared) + planning_seconds(each) / len(each)
    planned = Planner(len(names), seconds, part)
    return Parts(
        planned.budget,
        planned.plan,
        lambda pieces, _: _join(chosen, task, dict(zip(names, pieces, strict=True))),
    ).as_plan(planned.cost)
