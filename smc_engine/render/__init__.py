"""The table and the picture of each computation, made from a request and its result as plain JSON.

That form lets a result in Python, a direct answer and a stored job share this code. A computation
has one module here and one line in `VIEWS`. matplotlib takes half a second to import, so these
modules import it only inside functions.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from smc_engine.render import (
    backtests,
    batches,
    densities,
    fitting,
    resampling,
    statespace_plots,
    statespace_tables,
    studies,
)
from smc_engine.render.columns import Column
from smc_engine.render.plain import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class View:
    table: Callable[[Json, Json], Iterable[Column]]
    plot: Callable[[Json, Json], Figure]  # which starts from `page.new_page`

    def figure(self, request: Json, result: Json) -> Figure:
        from smc_engine.render.figure import styled

        with styled():
            return self.plot(request, result)

    def picture(self, request: Json, result: Json, format: str) -> bytes:
        """A PNG or SVG file. It has no date, so the same result gives the same bytes."""
        file, metadata = io.BytesIO(), {"Date": None} if format == "svg" else None
        self.figure(request, result).savefig(file, format=format, metadata=metadata)
        return file.getvalue()


def _batch_table(request: Json, result: Json) -> Iterable[Column]:
    return batches.batch_table(VIEWS[result["task"]].table, request, result)


VIEWS: dict[str, View] = {
    "filter": View(statespace_tables.filter_table, statespace_plots.plot_filter),
    "smooth": View(statespace_tables.smooth_table, statespace_plots.plot_smooth),
    "simulate": View(statespace_tables.simulate_table, statespace_plots.plot_simulate),
    "fit": View(fitting.fit_table, fitting.plot_fit),
    "importance-sampling": View(densities.importance_table, densities.plot_importance),
    "normalizing-constant": View(densities.constant_table, densities.plot_constant),
    "study": View(studies.study_table, studies.plot_study),
    "resample": View(resampling.resample_table, resampling.plot_resample),
    "backtest": View(backtests.backtest_table, backtests.plot_backtest),
    "batch": View(_batch_table, batches.plot_batch),
}
