"""What all pictures share: the style, the heading and the verdict."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from smc_engine.render.plain import Json
from smc_engine.results import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.gridspec import GridSpec

INK, GREY, BLUE, ORANGE, RED = "#1c2430", "#5b6675", "#1f62b5", "#cf5c0a", "#b3261e"
STYLE: Any = {
    "text.parse_math": False,  # a user's "$" is a dollar
    "svg.fonttype": "none",
    "svg.hashsalt": "smc",
    "savefig.dpi": 160,
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # spares a search for what a title might overlap
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#e6e9ee",
    "grid.linewidth": 0.6,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "legend.fontsize": 8,
}

# In inches. Fixed margins take half the time of matplotlib's layout engines.
_WIDTH, _LEFT, _RIGHT, _BOTTOM, _LINE = 9.0, 0.8, 0.3, 0.6, 0.16
_LARGEST = 1e300  # an axis overflows near the largest float


def numbers(values: Sequence[Any]) -> Array:
    """With NaN for null."""
    return np.array(values, dtype=float).clip(-_LARGEST, _LARGEST)


def plain(text: object, longest: int = 40) -> str:
    """A user's text on one line, without the control characters that XML forbids."""
    whole = str(text)
    short = whole if len(whole) <= longest else f"{whole[: longest - 1]}…"
    return "".join(letter if letter.isprintable() else " " for letter in short)


def with_error(value: float | None, se: float | None) -> str:
    """Such as "-694.31 ± 0.11": to the second digit of the error."""
    if value is None:
        return "undefined"
    if not se or not 1e-9 < se < 1e9 or abs(value) > 1e12:
        return f"{value:.6g}" + (f" ± {se:.2g}" if se else "")
    decimals = max(0, 1 - math.floor(math.log10(se)))
    return f"{value:.{decimals}f} ± {se:.{decimals}f}"


def _warning(diagnostics: Json) -> list[str]:
    if diagnostics["reliable"]:
        return []
    messages = " ".join(problem["message"] for problem in diagnostics["problems"])
    return textwrap.wrap(plain(f"Unreliable result. {messages}", 2000), 125, max_lines=6)


def new_page(
    result: Json,
    title: str,
    facts: Sequence[str],
    rows: int = 1,
    widths: Sequence[float] = (1,),
    *,
    row_height: float = 3.6,
    gaps: tuple[float, float] = (0.8, 0.8),
    footer: float = 0,
) -> tuple[Figure, GridSpec]:
    """A figure with its heading, and a grid for the panels. `gaps` part the rows and the columns."""
    from matplotlib.patches import Rectangle

    from smc_engine.render.figure import Page

    caption = textwrap.wrap(
        plain("  ·  ".join([*facts, f"seed {result['seed']}"]), 1000), 130, max_lines=3
    )
    warning = _warning(result["diagnostics"])
    caption_end = 0.46 + _LINE * len(caption)
    warning_height = (_LINE * len(warning) + 0.14) * bool(warning)
    top = caption_end + warning_height + 0.45
    height = top + rows * row_height + (rows - 1) * gaps[0] + _BOTTOM + footer
    figure = Page((_WIDTH, height))

    def write(depth: float, lines: Sequence[str], **style: Any) -> None:
        for number, line in enumerate(lines):
            place = 1 - (depth + _LINE * number) / height
            figure.text(0.3 / _WIDTH, place, line, va="baseline", **style)

    write(0.34, [plain(title, 80)], size=12.5, weight="bold")
    write(0.56, caption, size=8.5, color=GREY)
    if warning:
        corner = 0.2 / _WIDTH, 1 - (caption_end + 0.06 + warning_height) / height
        size = 1 - 0.4 / _WIDTH, warning_height / height
        figure.add_artist(Rectangle(corner, *size, fc="#fdeceb", ec=RED, lw=0.8))
        write(caption_end + 0.25, warning, size=8.5, color=RED)
    panel_width = (_WIDTH - _LEFT - _RIGHT - gaps[1] * (len(widths) - 1)) / len(widths)
    return figure, figure.add_gridspec(
        rows,
        len(widths),
        width_ratios=widths,
        left=_LEFT / _WIDTH,
        right=1 - _RIGHT / _WIDTH,
        top=1 - top / height,
        bottom=(_BOTTOM + footer) / height,
        hspace=gaps[0] / row_height,
        wspace=gaps[1] / panel_width,
    )


def add_legend(axes: Axes) -> None:
    """Above the panel, where it hides no data."""
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        axes.legend(
            handles,
            labels,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=len(handles),
            borderaxespad=0,
            columnspacing=1.2,
            handlelength=1.4,
            handletextpad=0.5,
        )


def draw_interval(axes: Axes, value: float | None, reach: float | None, label: str) -> None:
    """A single estimate, `reach` to either side."""
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.locator_params("x", nbins=4)
    if value is None:
        axes.set_xticks([])
        axes.text(0.5, 0.5, "undefined", ha="center", color=GREY, transform=axes.transAxes)
        return
    centre, half = numbers([value, reach or 0])
    axes.plot([centre - half, centre + half], [0, 0], "|-", color=BLUE, ms=10, mew=1.2)
    axes.plot(centre, 0, "o", color=BLUE)
    axes.annotate(label, (centre, 0), (0, 10), textcoords="offset points", ha="center")
    axes.margins(x=0.25)
