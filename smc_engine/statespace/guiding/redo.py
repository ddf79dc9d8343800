"""Takes a stretch of steps again, guided by the observations in it."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto

import numpy as np

from smc_engine.compiler.assembler import Program, assemble
from smc_engine.compiler.graph import Graph, ticking
from smc_engine.compiler.guiding import Steer, Steering
from smc_engine.kernels import runs
from smc_engine.kernels.runs import Stream
from smc_engine.results import Array
from smc_engine.runtime import cores
from smc_engine.runtime.control import Control, Cost
from smc_engine.runtime.machines import feed
from smc_engine.statespace.guiding.search import Search, search_cost
from smc_engine.statespace.guiding.stretches import cloud_calculus, step_calculus
from smc_engine.statespace.methods import Guided, Shape
from smc_engine.statespace.programs import prepare_pass
from smc_engine.statespace.run import FilterRun
from smc_engine.statespace.state import FilterState


class Found(Enum):
    GUIDE = auto()
    NO_MODE = auto()
    SEVERAL_MODES = auto()


@functools.lru_cache(maxsize=16)
def _twisting_program(method: Guided) -> Program:
    """Leaves the particles as they are, and weighs each by its look-ahead."""
    graph = Graph()
    rows = {name: graph.input(row) for row, name in enumerate(method.carried)}
    graph.add_log_weight(Steer(method.steerings[1], graph, rows).log_look_ahead, None)
    return assemble(graph, list(rows.values()))


def _states(rows: Mapping[str, Array], steering: Steering, count: int) -> Array:
    """As `Steering.state` gives them."""
    found = [
        np.exp(rows[name]) if name in steering.probabilities else rows[name]
        for name in steering.states
    ]
    return np.reshape(found, (len(found), count))


@np.errstate(all="ignore")
def _as_normal(state: FilterState, steering: Steering) -> list[float]:
    """The parameters of `cloud_calculus`. Rows that are not states are the heaviest particle's."""
    heaviest = int(state.log_weights.argmax())
    weights = np.exp(state.log_weights - state.log_weights[heaviest])
    rows = {name: float(row[heaviest]) for name, row in state.rows.items()}
    values = _states(state.rows, steering, len(weights))
    if not weights.all():  # the dead may hold NaN
        values, weights = values[:, weights > 0], weights[weights > 0]
    weights /= weights.sum()
    means = np.einsum("in,n->i", values, weights)  # BLAS would round by its number of threads
    values -= means[:, None]
    covariance = np.nan_to_num(np.einsum("in,jn->ij", values * weights, values))
    variances, axes = np.linalg.eigh(covariance)
    loadings = axes * np.sqrt(variances.clip(0))
    return [*(rows | dict(zip(steering.states, means, strict=True))).values(), *loadings.ravel()]


def building_cost(method: Guided) -> Cost:
    """Of a `Redo`'s programs, whether or not they are at hand: derivatives, and the guide's table."""
    steering = method.steerings[1]
    size = len(steering.noises) + len(steering.before)
    return Cost(size * (3e-5 * len(method.sites.graph.nodes) + 2e-4 * size), 0)


class Redo:
    """The guided twins of a run's sweeps. They share its particles, its reports and its trace.

    An origin is a state to start from, or None for time 0.
    """

    def __init__(self, run: FilterRun, method: Guided, series: Array, steps_before: int) -> None:
        """`series` is a table whose first entry follows `steps_before`."""
        self.run, self.method, self._series, self._steps_before = run, method, series, steps_before
        self._parameters = [run.theta[name] for name in method.step.parameters]
        self._body, self._searches = step_calculus(method, False), dict[tuple[bool, int], Search]()
        self.log_concave = False  # as far as the latest search could see, so that it has one mode
        carried, update = len(method.carried), prepare_pass(method, run.design.shape)
        self._start = run.new_sweep(
            prepare_pass(method, Shape(), True).program, 0, carried, Stream.START
        )
        self._twist = run.new_sweep(_twisting_program(method), carried, carried, Stream.UPDATE)
        self._update = run.new_sweep(update.program, carried, len(update.rows), Stream.UPDATE)
        extra = update.program.nanoseconds - run.design.passes[0].program.nanoseconds
        self._step_seconds = run.design.step_seconds + 1e-9 * extra * run.design.count

    def cost(self, steps: int, averagings: int) -> Cost:
        search = search_cost(self._body, steps, 3, averagings)
        return Cost(search.seconds + self.following_seconds(steps), 4 * search.bytes)

    def following_seconds(self, steps: int) -> float:
        return (steps + 1) * self._step_seconds

    def search(
        self, origin: FilterState | None, step: int, averagings: int, control: Control
    ) -> Found:
        """For a guide from `origin` up to and including `step`."""
        first = origin.steps if origin else 0
        kind = origin is None, max(4, 1 << (step - first - 1).bit_length())
        if kind not in self._searches:
            with ticking(lambda: control.on_progress(0)):
                head = cloud_calculus(self.method) if origin else step_calculus(self.method, True)
            self._searches[kind] = Search(head, self._body, kind[1])
        self._latest = search = self._searches[kind]
        head_values = _as_normal(origin, self._body.steering) if origin else self._parameters
        search.load(
            head_values, self._parameters, self._series, first - self._steps_before, step - first
        )
        random = np.random.default_rng([self.run.struct.key, step])
        found = search.find_only(random, control.span(0, 0.5))
        if found is None:
            return Found.SEVERAL_MODES
        self.log_concave = self._body.linear and search.convex
        written = found and search.write(averagings, control.span(0.5, 1))
        return Found.GUIDE if written else Found.NO_MODE

    @property
    def table(self) -> Array:
        """Of the latest guide's steps."""
        table: Array = self._latest.body.guide
        return table

    def states(self, values: Array, log_weights: Array) -> tuple[Array, Array]:
        """Those of the particles that have weight, and their log-weights."""
        alive, carried = log_weights > -np.inf, self.method.carried
        rows = dict(zip(carried, values[: len(carried), alive], strict=True))
        return _states(rows, self._body.steering, int(alive.sum())), log_weights[alive]

    @contextmanager
    def following(self, origin: FilterState | None, control: Control) -> Iterator[None]:
        """Have the run on the latest guide, from its origin. Its `log_likelihood` counts from there."""
        run, struct = self.run, self.run.struct
        feed(self._start.machine, self._parameters, self._latest.head.guide)
        feed(self._twist.machine, (), self.table)
        feed(self._update.machine, self._parameters, self.table)
        plain = struct.start.machine, struct.update.machine, struct.predicting, run.step_seconds
        struct.start.machine, struct.update.machine = self._start.machine, self._update.machine
        struct.predicting, run.step_seconds = False, self._step_seconds
        run.clear()
        try:
            if origin:
                run.place(origin)
            else:
                run.open_window(None)
                run.start(control)
                struct.index = -struct.steps_before
            struct.first_entry = struct.index
            runs.reweigh(struct, self._twist, cores.SOLO, origin is not None)
            yield
        finally:
            struct.start.machine, struct.update.machine, struct.predicting, run.step_seconds = plain
            struct.first_entry = struct.quiet_until = 0
            run.clear()
