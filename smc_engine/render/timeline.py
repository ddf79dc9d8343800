"""Draws series over steps, dates or labels, in a time that does not grow with their length."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from smc_engine.render.page import GREY, numbers, plain
from smc_engine.render.plain import Json
from smc_engine.results import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 1200  # about one for each pixel; longer series are drawn by their extremes
_ISO_DATE = re.compile(r"[1-8]\d{3}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?)?", re.ASCII)


@dataclass(frozen=True)
class Timeline:
    places: Array
    kind: Literal["steps", "numbers", "dates", "labels"] = "steps"
    labels: Sequence[object] = ()

    @classmethod
    def of(cls, steps: range, index: Sequence[Any] | None = None) -> Timeline:
        from matplotlib import dates

        if not index:
            return cls(np.arange(steps.start, steps.stop, dtype=float))
        try:
            texts = [str(label).removesuffix("Z") for label in index]
            if all(map(_ISO_DATE.fullmatch, texts)):
                line = cls(dates.date2num(np.array(texts, "datetime64[ms]")), "dates")  # type: ignore[no-untyped-call]
            else:
                line = cls(np.array(texts, float), "numbers")
            if (
                len(index) > 1
                and np.abs(line.places).max() < 1e15
                and np.diff(line.places).min() > 0
            ):
                return line
        except ValueError:
            pass  # words, or a date such as 30 February
        return cls(np.arange(len(index), dtype=float), "labels", index)

    def _label_at(self, place: float, _: object) -> str:
        known = place == round(place) and 0 <= place < len(self.labels)
        return plain(self.labels[round(place)], 16) if known else ""

    def mark(self, axes: Axes) -> None:
        """Sets the horizontal axis."""
        from matplotlib import dates, ticker

        if len(self.places) > 1:
            margin = 0.008 * np.ptp(self.places)
            axes.set_xlim(self.places[0] - margin, self.places[-1] + margin)
        if self.kind == "dates":
            locator = dates.AutoDateLocator(minticks=4, maxticks=9)  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
            return
        whole = bool((self.places % 1 == 0).all())
        ticks = 5 if self.kind == "labels" else 8
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(ticks, integer=whole, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
        if self.kind == "labels":
            axes.xaxis.set_major_formatter(self._label_at)

    def _extremes(self, low: Array, high: Array) -> tuple[Array, Array, Array]:
        if len(self.places) <= _MOST_POINTS:
            return self.places, low, high
        starts = np.linspace(0, len(self.places), _MOST_POINTS, endpoint=False).astype(int)
        return self.places[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)

    def line(self, axes: Axes, values: Array, **style: Any) -> None:
        places, low, high = self._extremes(values, values)
        if len(places) < len(values):
            places, values = places.repeat(2), np.column_stack([low, high]).ravel()
            style["lw"] = 0.6
        axes.plot(places, values, marker="o" if len(values) == 1 else "", ms=3, **style)

    def _strokes(self, axes: Axes, low: Array, high: Array, **style: Any) -> None:
        places, low, high = self._extremes(low, high)
        ends = np.column_stack([low, high, np.full_like(low, np.nan)])
        axes.plot(places.repeat(3), ends.ravel(), solid_capstyle="butt", **style)

    def band(self, axes: Axes, low: Array, high: Array, **style: Any) -> None:
        if len(self.places) == 1:
            self._strokes(axes, low, high, lw=10, **style)
        else:
            axes.fill_between(*self._extremes(low, high), lw=0, **style)

    def bars(self, axes: Axes, values: Array, label: str) -> None:
        """From zero, as returns are drawn."""
        width = float(np.clip(300 / max(len(values), 1), 0.5, 3))
        low, high = np.minimum(values, 0), np.maximum(values, 0)
        # Dense bars go beneath a band, which they would otherwise hide.
        dense = {"alpha": 0.55, "zorder": 0.9} if len(values) > _MOST_POINTS else {}
        self._strokes(axes, low, high, color=GREY, lw=width, label=label, **dense)

    def dots(self, axes: Axes, values: Array, label: str) -> None:
        places, low, high = self._extremes(values, values)
        if len(places) < len(values):
            self._strokes(axes, values, values, color=GREY, lw=0.4, alpha=0.5, zorder=0.9)
            places, values = np.tile(places, 2), np.concatenate([low, high])
        size = float(np.clip(40 / max(len(values), 1) ** 0.5, 1.2, 4))
        axes.plot(places, values, "o", ms=size, mew=0, color=GREY, label=label)

    def spread(self, axes: Axes, summary: Json, color: str, label: str = "mean") -> None:
        """The mean in a fan of the quantiles, paired from the outside in, or of two sd."""
        mean, quantiles = numbers(summary["mean"]), summary["quantiles"]
        below = sorted((level for level in quantiles if float(level) < 0.5), key=float)
        above = sorted((level for level in quantiles if float(level) > 0.5), key=float)[::-1]
        pairs = list(zip(below, above, strict=False))[:3]
        self.line(axes, mean, color=color, label=label, zorder=3)
        for depth, (low, high) in enumerate(pairs):
            edges = numbers(quantiles[low]), numbers(quantiles[high])
            name = f"{100 * float(low):g}–{100 * float(high):g}%"
            self.band(axes, *edges, color=color, alpha=0.18 + 0.08 * depth, label=name)
        if not pairs:
            reach = 2 * numbers(summary["sd"])
            self.band(axes, mean - reach, mean + reach, color=color, alpha=0.18, label="± 2 sd")
        single = [level for level in quantiles if not any(level in pair for pair in pairs)]
        for level, dashes in zip(single, ("--", ":"), strict=False):
            name = f"{100 * float(level):g}% quantile"
            self.line(axes, numbers(quantiles[level]), color=color, ls=dashes, lw=0.8, label=name)
        if single and "shortfall" in summary:  # of the outermost, which is the one acted on
            level = max(single, key=lambda level: abs(float(level) - 0.5))
            name = f"{100 * float(level):g}% shortfall"
            values = numbers(summary["shortfall"][level])
            self.line(axes, values, color=color, ls="-.", lw=0.6, alpha=0.8, label=name)
