"""A stretch of steps with all that is to be reported on it: the series itself, or a forecast."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from smc_engine.compiler.lowering import build_step
from smc_engine.errors import SmcError, did_you_mean
from smc_engine.kernels.runs import Stream
from smc_engine.results import Summary
from smc_engine.runtime.clouds import ISLANDS
from smc_engine.runtime.control import Control, Cost
from smc_engine.statespace.design import Design
from smc_engine.statespace.draws import Draws
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.replicates import name_theta
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.spares import borrowed_run
from smc_engine.statespace.state import FilterState


def reported_variables(data: Data, report: Sequence[str] | None) -> tuple[str, ...]:
    """Those that `report` names, as entries or as whole arrays; by default all that are latent."""
    latent = data.roles.latent
    if report is None:
        return latent
    report = [report] if isinstance(report, str) else report
    wanted = set(data.model.entries(report))
    for name in report:
        if not set(entries := data.model.entries([name])) & set(latent):
            seen = set(entries) & set(data.roles.observed)
            hint = " It is observed; predict gives its law." if seen else did_you_mean(name, latent)
            raise SmcError(f"report: the model has no latent variable '{name[:60]}'.{hint}")
    return tuple(name for name in latent if name in wanted)


def predicted_variables(data: Data) -> tuple[str, ...]:
    """The observed ones, and the computed ones that read them within the step."""
    step, observed = build_step(data.model, data.observed), data.roles.observed
    seen = [site.value for site in step.observed]
    sites = (step.sites[name] for name in data.roles.latent)
    return *observed, *(s.name for s in sites if not s.law and step.reads([s.value], seen))


def finish(run: FilterRun, control: Control) -> None:
    """As `FilterRun.finish`, but where lanes differ in θ an error names that of its lane."""
    run.advance(run.design.data.steps, control)
    if run.design.shape.per_lane and (fault := run.fault):
        names, values = run.design.model.needed_parameters, run.cloud.values[:, fault.lane]
        theta = dict(zip(names, values.tolist(), strict=False))
        try:
            run.raise_fault(theta)
        except SmcError as error:
            raise name_theta(error, theta) from None
    run.finish(control)


@dataclass(frozen=True)
class Outcome:
    run: FilterRun
    reported: dict[str, Summary]
    predicted: dict[str, Summary]


@dataclass(frozen=True)
class Stage:
    """One run or, where an exact filter has variables with no closed form, a second to draw those."""

    design: Design
    drawing: Design | None
    reported: tuple[str, ...]
    predicted: tuple[str, ...]
    period: int  # an exact filter's lanes repeat their θ after so many
    thetas: Draws | None

    @classmethod
    def of(
        cls,
        design: Design,
        particles: int,
        reported: tuple[str, ...],
        predicted: tuple[str, ...],
        levels: tuple[float, ...],
        thetas: Draws | None = None,
    ) -> "Stage":
        """Of `design`'s shape, all but the variables and the levels stays."""
        design = thetas.spread(design) if thetas else design
        method, period = design.method, design.count
        lanes = period * math.ceil(particles / period)

        def drawn(names: tuple[str, ...], scored: bool) -> tuple[str, ...]:
            return (
                ()
                if method.noisy
                else tuple(n for n in names if not method.has_closed_form(n, scored))
            )

        def part(own: Iterable[str], ahead: Iterable[str], **changes: Any) -> Design:
            shape = replace(design.shape, reported=tuple(own), levels=levels)
            return replace(design, shape=shape, predicted=tuple(ahead), **changes)

        now, ahead = drawn(reported, True), drawn(predicted, False)
        rest = part((n for n in reported if n not in now), (n for n in predicted if n not in ahead))
        if not method.noisy and design.shape.per_lane and levels:
            solved = [method.mixes_exactly(name) for name in rest.shape.reported]
            solved += [method.mixes_exactly(name, False) for name in rest.predicted]
            rest = rest if all(solved) else replace(rest, count=lanes)
        drawing = None
        if now or ahead:
            drawing = part(now, ahead, count=lanes, islands=min(ISLANDS, lanes), tracking=False)
        return cls(rest, drawing, reported, predicted, period, thetas)

    @property
    def draws(self) -> bool:
        """Whether any of its numbers depend on the seed."""
        return (
            self.design.method.noisy or self.drawing is not None or self.design.count > self.period
        )

    @property
    def cost(self) -> Cost:
        return self.design.cost + self.drawing.cost if self.drawing else self.design.cost

    @contextmanager
    def run(
        self, theta: Mapping[str, float], key: int, origin: FilterState | None, control: Control
    ) -> Iterator[Outcome]:
        """From `origin`, or else from time 0. The outcome's run must not be used after the block."""

        def complete(run: FilterRun, part: Control) -> None:
            if origin and len(origin.log_weights) not in (1, run.design.count):
                run.restore(origin.take(np.arange(run.design.count) % self.period))
            elif origin:
                run.restore(origin)
            else:
                if self.thetas:
                    self.thetas.fill(run)
                run.start(part)
            finish(run, part)

        with borrowed_run(self.design, theta, key) as run:
            share = self.design.cost.seconds / self.cost.seconds
            complete(run, control.span(0, share))
            reported, predicted = run.summaries(), run.summaries(Stream.PREDICTION)
            if self.drawing:
                complete(second := FilterRun(self.drawing, theta, key), control.span(share, 1))
                reported |= second.summaries()
                predicted |= second.summaries(Stream.PREDICTION)
            yield Outcome(
                run,
                {name: reported[name] for name in self.reported},
                {name: predicted[name] for name in self.predicted},
            )
