"""Which earlier states, and how much of the series, a filter keeps so that it can go back.

Every choice depends on the steps taken so far alone, so a resumed run makes the same ones.
"""

from dataclasses import replace

import numpy as np

from smc_engine.kernels.lineages import WINDOW_STEPS
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.state import FilterState, Past

# Beside the latest state, the first is kept in each of the last two periods of these lengths.
_PERIODS = (5, 25, WINDOW_STEPS)
# Time 0 can be gone back to for this many steps, or while the series holds this many numbers.
_MAX_STEPS, _MAX_NUMBERS = 2000, 200_000


def window_end(step: int) -> int:
    """The last step of the window in which `step` lies. See `kernels.lineages`."""
    return -(-step // WINDOW_STEPS) * WINDOW_STEPS


def _reaches_start(past: Past, steps: int) -> bool:
    return not past.steps_before and steps <= min(_MAX_STEPS, _MAX_NUMBERS // len(past.series))


def with_state(past: Past, state: FilterState) -> Past:
    offered, kept = (*past.states, state), {state.steps: state}
    for period in _PERIODS:
        firsts = {one.steps // period: one for one in reversed(offered)}
        recent = (one for block, one in firsts.items() if block + 1 >= state.steps // period)
        kept |= {one.steps: one for one in recent}
    return replace(past, states=tuple(kept[steps] for steps in sorted(kept)))


def origins(past: Past, now: FilterState) -> list[FilterState | None]:
    """Newest first, each over twice as far back as the one before. None stands for time 0."""
    found, step = [now] * bool(now.steps), now.steps + 1
    for state in reversed(past.states):
        ratio = (step - state.steps) / (step - found[-1].steps)
        if ratio > (1 if state is past.states[0] else 2):
            found.append(state)
    return [*found, *[None] * _reaches_start(past, step)]


def extended(past: Past, data: Data, taken: int) -> Past:
    """With the first `taken` entries of `data`, and without those that nothing can go back to."""
    steps = data.steps_before + taken
    if past.record.misled:
        return replace(past, states=(), series=past.series[:, :0], steps_before=steps)
    oldest = past.states[0].steps if past.states else steps
    first = 0 if _reaches_start(past, steps) else oldest
    held = past.series[:, first - past.steps_before :]
    new = data.table[:, max(0, first - data.steps_before) : taken]
    return replace(past, series=np.hstack([held, new]), steps_before=first)
