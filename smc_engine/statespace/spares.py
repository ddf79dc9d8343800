"""Finished small runs, kept for the next request of the same shape.

Setting a run up takes as long as 50,000 particle-steps, which is most of a small request.
"""

import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager

from smc_engine.statespace.design import Design
from smc_engine.statespace.guiding.over_draws import GuidedOverDraws
from smc_engine.statespace.guiding.run import GuidedRun
from smc_engine.statespace.run import FilterRun

_MAX_SPARES = 8
_MAX_BYTES = 2_000_000
_lock = threading.Lock()
_spares: dict[Hashable, FilterRun] = {}  # oldest first


def new_run(design: Design, theta: Mapping[str, float], key: int) -> FilterRun:
    """Of the kind that the design calls for."""
    if not design.guided:
        return FilterRun(design, theta, key)
    return (GuidedOverDraws if design.shape.per_lane else GuidedRun)(design, theta, key)


@contextmanager
def borrowed_run(design: Design, theta: Mapping[str, float], key: int) -> Iterator[FilterRun]:
    """A run whose outputs are its own, but whose particles must not be used after the block."""
    workspace = design.workspace
    with _lock:
        run = _spares.pop(workspace, None)
    if run:
        run.load(design, theta, key)
    yield (run := run or new_run(design, theta, key))
    # Not reached after an error, so a spare never holds a fault.
    if design.cost.bytes <= _MAX_BYTES:
        with _lock:
            _spares[workspace] = run
            if len(_spares) > _MAX_SPARES:
                del _spares[next(iter(_spares))]
