"""What a filter knows after some step, as a value that outlives the run."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smc_engine.kernels.cloud import Layout
from smc_engine.results import Array, Estimate

MAX_EARLIER_STATES = 7


@dataclass(frozen=True)
class Window:
    """The open window of the log-likelihood's error. See `kernels.lineages`."""

    ends: list[int]
    shares: list[float]
    gains: list[float]
    closed_squares: float

    @classmethod
    def even(cls, layout: Layout) -> "Window":
        """For particles that are independent and equally weighted."""
        edges = layout.batch_cells * layout.cell * np.arange(layout.batches + 1)
        shares = np.diff(np.minimum(edges, layout.count)) / layout.count
        ends = np.minimum(edges[1:], layout.capacity)
        return cls(ends.tolist(), shares.tolist(), [0.0] * layout.batches, 0.0)

    @property
    def effective_batches(self) -> float:
        return 1 / max(float(np.square(self.shares).sum()), 1 / len(self.shares))

    @property
    def se(self) -> float:
        batches = len(self.gains)
        squares = self.closed_squares + float(np.square(self.gains).sum())
        return math.sqrt(squares * batches / (batches - 1)) if batches > 1 else math.nan


@dataclass(frozen=True)
class FilterState:
    """A checkpoint stores one, a forecast starts from one, and a run can go back to one."""

    steps: int  # taken since time 0
    rows: dict[str, Array]  # the carried ones
    log_weights: Array
    log_likelihood: float
    window: Window | None  # None if the run did not track its error, or its particles are new
    past: "Past | None" = None  # if the run may go back

    def take(self, places: NDArray[np.int64]) -> "FilterState":
        """With these of its particles, each as heavy as it was."""
        rows = {name: values[places] for name, values in self.rows.items()}
        return replace(self, rows=rows, log_weights=self.log_weights[places], window=None)


@dataclass(frozen=True)
class Record:
    """How going back has fared."""

    last_repair: int = 0  # the latest step that it has mended
    redone: int = 0  # the steps that it took again, in vain or not
    failures: int = 0  # in a row
    paused_until: int = 0
    misled: bool = False  # the model has no guide, has shown several modes, or there is no room


@dataclass(frozen=True)
class Past:
    """What going back reads. `guiding.past` decides what is kept."""

    series: Array  # the table's entries after `steps_before`
    steps_before: int
    states: tuple[FilterState, ...] = ()  # oldest first
    record: Record = Record()


@dataclass(frozen=True)
class Trace:
    """What a run noted at each of the steps that it took."""

    log_likelihood_steps: Array  # exactly 0 where nothing was observed
    ess: Array
    effective_batches: Array
    log_likelihood: Estimate  # since time 0
    opening: Array  # the first few of `log_likelihood_steps`, known even where those are not
    guided: bool = False  # whether a guide had a part in it
