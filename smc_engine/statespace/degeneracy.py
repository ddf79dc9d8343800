"""Where a particle filter ran thin: which steps that spoils, why, and what N would mend it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.checks import MAX_PARTICLES
from smc_engine.kernels.cloud import Even
from smc_engine.results import Array, Diagnostics, Problem, diagnose
from smc_engine.statespace.design import MIN_PARTICLES, Design
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods import guided_form
from smc_engine.statespace.state import Trace

MIN_EFFECTIVE_BATCHES = 10
_MIN_ESS = 50  # on a single island
_MIN_ISLAND_ESS = 10
_MIN_PAIRED_ESS = (
    20  # over draws of θ: below it, an island's bias can pass the error of the average
)
_MARGIN = 2.0  # on the N that would just do, since the signs that it rests on are noisy
_COLLAPSED_ESS = 3.0  # below it, the ESS no longer tells how far off the particles are
# An error in the state shrinks as observations outweigh it, by about the share of the ESS that each
# takes. The state has recovered when the logarithms of those shares add up to this.
RECOVERY = 7.0
_NAMED = 5  # ranges or values in a message

Marks = NDArray[np.bool_]


@dataclass(frozen=True)
class StepDiagnostics(Diagnostics):
    unreliable_steps: tuple[tuple[int, int], ...]  # first and last, counted from 1 like t


def diagnose_steps(problems: Iterable[Problem], data: Data, spoiled: Marks) -> StepDiagnostics:
    return StepDiagnostics(**vars(diagnose(problems)), unreliable_steps=_ranges(data, spoiled))


def _ranges(data: Data, marks: Marks) -> tuple[tuple[int, int], ...]:
    if not np.count_nonzero(marks):
        return ()
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False)) + data.steps_before
    return tuple((first + 1, last) for first, last in edges.reshape(-1, 2).tolist())


def _named(data: Data, marks: Marks) -> str:
    ranges = _ranges(data, marks)
    texts = [f"{a}" if a == b else f"{a} to {b}" for a, b in ranges[:_NAMED]]
    more = f" and {len(ranges) - _NAMED} more ranges" * (len(ranges) > _NAMED)
    return f"step{'s' * bool(marks.sum() > 1)} {', '.join(texts)}{more}"


def rounded_count(count: float) -> int:
    """Up, to two digits."""
    unit = 10 ** max(0, int(math.log10(count)) - 1)
    return int(unit * math.ceil(count / unit))


def particles_for_batches(design: Design, effective: float) -> float:
    """The squared relative spread of the batches' shares falls as 1 / N."""
    batches = design.layout.batches
    return (
        _MARGIN
        * design.count
        * (batches / effective - 1)
        / max(0.5, batches / MIN_EFFECTIVE_BATCHES - 1)
    )


def advice(wanted: float) -> str:
    if wanted > MAX_PARTICLES:
        return "No feasible N will do."
    return f"About N = {rounded_count(wanted):,} may do."


@dataclass(frozen=True)
class Degeneracy:
    problems: tuple[Problem, ...]
    spoiled: Marks  # the steps whose states cannot be trusted
    unsettled: float  # how much of `RECOVERY` the last state still lacks
    wanted: float  # the N that would mend it: 0 if all is well, and infinite if none would


def _information(design: Design, trace: Trace) -> Array:
    before = np.r_[design.count, trace.ess][:-1]
    before[before < design.ess_threshold * design.count] = design.count
    forgets = not design.method.deterministic_memory
    return np.asarray(np.log(before / trace.ess).clip(0, 1) * forgets)


def _recovery(information: Array, thin: Marks, unsettled: float) -> tuple[Marks, float]:
    gained = np.cumsum(information)
    due = np.maximum.accumulate(np.where(thin, gained + RECOVERY, unsettled))
    left = np.r_[unsettled, (due - gained).clip(0)]
    return left[1:] > 0, float(left[-1])


def spread_backwards(design: Design, trace: Trace, spoiled: Marks) -> Marks:
    """A smoother carries an error backwards about as far as a filter carries it forwards."""
    return (
        spoiled | _recovery(_information(design, trace)[::-1], spoiled[::-1], 0)[0][::-1]
        if spoiled.any()
        else spoiled
    )


def _particles_for_ess(design: Design, trace: Trace, needed: int) -> float:
    """After a collapse, an observation that is e^d times less likely than usual takes about e^d."""
    collapsed, steps = trace.ess < _COLLAPSED_ESS, trace.log_likelihood_steps
    wanted = _MARGIN * design.count * needed / float(trace.ess.min())
    if not collapsed.any():
        return wanted
    if collapsed.sum() > max(2, 0.5 * design.data.present.any(axis=0).sum()):
        return math.inf
    usual = np.median(steps[~collapsed]) if not collapsed.all() else 0.0
    return max(wanted, needed * math.exp(min(700, usual - steps[collapsed].min())))


def _cause(design: Design, low: Marks, entry: int) -> str:
    data = design.data
    if design.ess_threshold < 0.25:
        return "The likely cause is the low ess_threshold."
    if not data.steps_before and low[data.present.any(axis=0).argmax()]:
        cause = (
            "The trouble begins with the first observation. The start may be far from it or far wider "
            "than it, or theta may be far from the data."
        )
    elif low.sum() > max(2, data.present.any(axis=0).sum() / 3):
        cause = "Theta is far from the data, or they are far more precise than the model's steps."
    else:
        values = ((name, data.columns[name][entry]) for name in data.roles.observed)
        seen = [f"{name} = {value:.6g}" for name, value in values if not math.isnan(value)]
        more = f" and {len(seen) - _NAMED} more" * (len(seen) > _NAMED)
        cause = (
            f"The model hardly expects {', '.join(seen[:_NAMED])}{more} there: check the value, or "
            "give it heavier tails."
        )
    unguided = not design.guided and not design.shape.per_lane and guided_form(design.method)
    return cause + " With method auto, the filter guides its particles there." * bool(unguided)


def _findings(design: Design, trace: Trace) -> Iterator[tuple[str, Marks, int, str, float]]:
    """Each one's code, steps, worst entry, description, and the N that it calls for."""
    each = _MIN_PAIRED_ESS if design.even == Even.PAIRS else _MIN_ISLAND_ESS
    data, needed = design.data, max(_MIN_ESS, each * design.islands)
    if (low := trace.ess < needed).any():
        entry = int(trace.ess.argmin())
        least, bound = trace.ess[entry] / design.multiple, needed / design.multiple
        text = (
            f"The effective sample size fell to {least:.1f} at {data.describe(entry)}, and was "
            f"below {bound:.0f} at {_named(data, low)}. The errors may be far larger than shown. "
            f"{_cause(design, low, entry)}"
        )
        yield "low_ess", low, entry, text, _particles_for_ess(design, trace, needed)
    if (low := trace.effective_batches < MIN_EFFECTIVE_BATCHES).any():
        entry = int(low.argmax())
        text = (
            f"By {data.describe(entry)} the particles descend from too few independent groups for the "
            "standard errors to hold."
        )
        yield (
            "few_lineages",
            low,
            entry,
            text,
            particles_for_batches(design, trace.effective_batches.min()),
        )


def as_inherited(problem: Problem, now: Degeneracy) -> Problem:
    """One from before a checkpoint. It stays, since the total log-likelihood still holds its error."""
    if problem.step is None or now.unsettled:
        return problem
    message = f"The states have recovered, but the total log-likelihood has not: {problem.message}"
    return replace(problem, message=message)


def too_few(count: int) -> Problem:
    message = (
        f"Standard errors from {count} particles are rough. Use N = {MIN_PARTICLES:,} or more."
    )
    return Problem("too_few_particles", message)


def assess(design: Design, trace: Trace, unsettled: float = 0) -> Degeneracy:
    """The standard errors saturate when the filter fails, so they cannot give warning themselves."""
    thin = np.zeros(len(trace.ess), bool)
    if not design.method.noisy:
        return Degeneracy((), thin, 0, 0)
    if design.count < MIN_PARTICLES:
        return Degeneracy((too_few(design.count),), ~thin, unsettled, MIN_PARTICLES)
    found = list(_findings(design, trace))
    for _, low, *_ in found:
        thin |= low
    if not (found or unsettled):
        return Degeneracy((), thin, 0, 0)
    spoiled, unsettled = _recovery(_information(design, trace), thin, unsettled)
    wanted = max((finding[-1] for finding in found), default=0.0) / design.multiple
    problems = (
        Problem(code, f"{text} {advice(wanted)}", design.data.steps_before + entry + 1)
        for code, _, entry, text, _ in found
    )
    return Degeneracy(tuple(problems), spoiled, unsettled, wanted)
