"""The picture of each computation. Importing this package imports matplotlib."""

import io
import threading
import warnings
from collections.abc import Callable

import matplotlib
from matplotlib.figure import Figure

from service.render.plots import densities, fitting, resampling, statespace, studies
from service.render.plots.page import STYLE
from service.render.steps import Json

PLOTS: dict[str, Callable[[Json, Json], Figure]] = {
    "filter": statespace.plot_filter,
    "smooth": statespace.plot_smooth,
    "simulate": statespace.plot_simulate,
    "fit": fitting.plot_fit,
    "importance-sampling": densities.plot_importance,
    "normalizing-constant": densities.plot_constant,
    "study": studies.plot_study,
    "resample": resampling.plot_resample,
}

# A letter that the font lacks is drawn as a box. The warning would put users' labels in the log.
warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from font", UserWarning)

_LOCK = threading.Lock()  # matplotlib's settings and fonts are shared by all threads


def draw(task_name: str, request: Json, result: Json, format: str) -> bytes:
    picture = io.BytesIO()
    # Without a date, the same result gives the same bytes.
    metadata = {"Date": None} if format == "svg" else None
    with _LOCK, matplotlib.rc_context(STYLE):
        PLOTS[task_name](request, result).savefig(picture, format=format, metadata=metadata)
    return picture.getvalue()
