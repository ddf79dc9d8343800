"""A filter that draws its normal noise from a guide, which has seen observations still to come."""

import functools
from dataclasses import dataclass

from smc_engine.caching import cached_property
from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.guiding import Steer, Steering
from smc_engine.compiler.step import Step
from smc_engine.errors import SmcError
from smc_engine.statespace.methods.bootstrap import Bootstrap
from smc_engine.statespace.methods.integrated import Integrated
from smc_engine.statespace.methods.method import Method, Replay, Rows, Shape
from smc_engine.statespace.methods.steering import can_steer, find_steerings

# A guide's table has a row for each pair of these, and its search grows with their cube.
_MAX_VARIABLES = 64
# Derivatives through integrated states take a pass of their algebra for each pair.
_MAX_VARIABLES_WITH_INTEGRATED = 16


def has_normal_noise(step: Step) -> bool:
    """A quick first test of whether a guide could steer anything."""
    assert step.start
    return any(map(can_steer, (*step.start.random, *step.random)))


@dataclass(frozen=True)
class _Untwisted:
    """Rivals come from particles that were resampled with their look-ahead, so it is taken out."""

    replay: Replay
    log_factor: Node

    def weigh_path(self) -> tuple[list[Node], Rows]:
        scores, memory = self.replay.weigh_path()
        return [*scores, self.log_factor], memory

    def step_back(self, shape: Shape, drawing: bool) -> tuple[Rows, Rows]:
        return self.replay.step_back(shape, drawing)


@dataclass(frozen=True)
class Guided(Method):
    """Goes before a plain method, whose rows it shares. Only its last particles are filtered ones."""

    name = "guided"

    @cached_property
    def plain(self) -> Method:
        return Bootstrap(self.step, self.gaps)

    @property
    def sites(self) -> Step:
        """The step as the plain method walks it."""
        return self.step

    @cached_property
    def _steerings(self) -> tuple[Steering, Steering] | None:
        return find_steerings(self.plain, self.sites, (), frozenset())

    @property
    def steerings(self) -> tuple[Steering, Steering]:
        """Of time 0 and of the step."""
        assert self._steerings
        return self._steerings

    def _cause(self) -> str:
        if not has_normal_noise(self.step):
            return "none of the states is normal or lognormal"
        if not self._steerings:
            return "the spread of an integrated variable has to be drawn"
        if not any(steering.steered for steering in self.steerings):
            return "no normal or lognormal state is left that an observation depends on"
        size = max(len(steering.noises) + len(steering.before) for steering in self.steerings)
        most = _MAX_VARIABLES_WITH_INTEGRATED if self.steerings[1].integrated else _MAX_VARIABLES
        if size > most:
            return f"a step has {size} states and noises, and the limit is {most}"
        return ""

    def obstacle(self) -> SmcError | None:
        if not (cause := self._cause()):
            return self.plain.obstacle()
        line = (self.step.states or self.step.random)[0].line
        detail = f"method guided steers normal noise, but {cause}. Leave out method."
        return line.error(detail, code="guided_unsupported")

    def rewrite(self, graph: Graph, rows: Rows, shape: Shape, start: bool) -> Rows:
        steer = Steer(self.steerings[not start], graph, rows)
        new = self.plain.rewrite(graph, {**rows, **steer.draw()}, shape, start)
        steer.weigh(new)
        return new

    def replay(self, graph: Graph, rows: Rows, kept: Rows, memory: Rows) -> Replay:
        log_look_ahead = Steer(self.steerings[1], graph, rows).log_look_ahead
        return _Untwisted(
            self.plain.replay(graph, rows, kept, memory), graph.apply("negate", log_look_ahead)
        )


@dataclass(frozen=True)
class GuidedIntegrated(Guided, Integrated):
    """Guides what is left once the Gaussian and finite states are integrated out."""

    @cached_property
    def plain(self) -> Method:
        return Integrated(self.step, self.gaps)

    @property
    def sites(self) -> Step:
        return self.structure.step

    @cached_property
    def _steerings(self) -> tuple[Steering, Steering] | None:
        chain = self.structure.chain
        probabilities = frozenset(chain.rows[: len(chain.states)])
        return find_steerings(self.plain, self.sites, self.structure.normal_states, probabilities)


@functools.lru_cache(maxsize=32)
def guided_form(method: Method) -> Guided | None:
    """Of a plain method, if it has one."""
    kind = {Bootstrap: Guided, Integrated: GuidedIntegrated}.get(type(method))
    guided = kind(method.step, method.gaps) if kind else None
    return guided if guided and not guided.obstacle() else None
