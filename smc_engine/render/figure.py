"""A figure that keeps its style wherever it is drawn. Importing this module imports matplotlib."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from smc_engine.render.page import STYLE

_LOCK = threading.RLock()  # matplotlib's settings and fonts are shared by all threads
_NOTEBOOK_DPI = 110

# A letter that the font lacks is drawn as a box. The warning would put users' labels in the log.
warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from font", UserWarning)


@contextmanager
def styled() -> Iterator[None]:
    with _LOCK, matplotlib.rc_context(STYLE):
        yield


class Page(Figure):
    """pyplot does not know of it, so it needs no closing and a notebook shows it once."""

    def draw(self, renderer: Any) -> None:
        with styled():  # ticks are made only now
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with styled():
            super().savefig(*args, **kwargs)

    def show(self, warn: bool = True) -> None:
        """In a window, as `pyplot.show` does."""
        from matplotlib import pyplot

        if self.canvas.manager is None:
            pyplot.figure(FigureClass=lambda *_, **__: self)  # type: ignore[arg-type]
        pyplot.show()

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=_NOTEBOOK_DPI)
        return file.getvalue()
