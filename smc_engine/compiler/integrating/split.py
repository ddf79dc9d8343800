"""What becomes of each site in one pass through a step, and so of each variable's report."""

from enum import Enum, auto

from smc_engine.compiler.graph import Node
from smc_engine.compiler.integrating.affinity import Affinity
from smc_engine.compiler.integrating.mixtures import NORMAL_FORMS
from smc_engine.compiler.step import Site, Step


class Kind(Enum):
    PLAIN = auto()  # drawn or scored as it is written
    GAUSSIAN = auto()
    FINITE = auto()  # summed over, or scored in each branch
    LATE = auto()  # nothing depends on it, so it is drawn only to be reported


class Form(Enum):
    """A variable's law, given a particle."""

    KNOWN = auto()
    NORMAL = auto()
    LOGNORMAL = auto()
    FINITE = auto()
    DRAWN = auto()  # it has no closed form


def split_arguments(site: Site) -> tuple[list[Node], list[Node]]:
    """The location of a law that has a normal form, and its other arguments."""
    assert site.law
    location = list(site.law.parameters).index(NORMAL_FORMS[site.law.name].location)
    arguments = list(site.arguments)
    return [arguments.pop(location)], arguments


class Split:
    """`gaussian`, `finite`, `drawn` and `late` are the unknowns of each kind, as bits."""

    def __init__(
        self,
        step: Step,
        gaussian: int,
        finite: int,
        relevant: int,
        gaps: frozenset[str],
        scored: bool,
    ) -> None:
        """The first two are the unknowns that were chosen for integration."""
        self.step, self.gaps, self.scored, self.chosen = step, gaps, scored, gaussian | finite
        self._relevant, carried = relevant, step.graph.leaves_of(step.before.values())
        self.affinity = Affinity(step.graph, gaussian & carried)
        self.finite, self.late, self.drawn = finite & carried, 0, 0
        self.kinds: dict[str, Kind] = {}
        self._forms: dict[str, Form] = {}
        for site in step.random:
            own = self.reads(site.value)
            kind = self.kinds[site.name] = self._classify(site, own & gaussian, own & finite)
            if self.known(site):
                continue
            if kind == Kind.GAUSSIAN:
                self.affinity.leaves |= own
            elif kind == Kind.FINITE and own & finite:
                self.finite |= own
            elif kind != Kind.PLAIN or not own & relevant:
                self.late |= own
            else:
                self.drawn |= own

    @property
    def gaussian(self) -> int:
        return self.affinity.leaves

    def reads(self, *nodes: Node) -> int:
        return self.step.graph.leaves_of(nodes)

    def known(self, site: Site) -> bool:
        """Whether the series gives its value at every step."""
        return bool(self.scored and site.column and site.name not in self.gaps)

    def is_normal(self, node: Node) -> bool:
        return not self.reads(node) & (self.finite | self.late) and self.affinity.holds(node)

    def _classify(self, site: Site, chosen_gaussian: int, chosen_finite: int) -> Kind:
        assert site.law
        reads = self.reads(*site.inputs)
        if self.scored and site.column:
            if chosen_finite or reads & self.finite:
                return Kind.FINITE
            return Kind.GAUSSIAN if chosen_gaussian or reads & self.gaussian else Kind.PLAIN
        if chosen_finite and not reads & (self.gaussian | self.late):
            return Kind.FINITE
        integrated = self.gaussian | self.finite | self.late
        sampled = (
            self.reads(site.value) & self._relevant and not site.column and not chosen_gaussian
        )
        if sampled and not reads & integrated:
            return Kind.PLAIN
        if (form := NORMAL_FORMS.get(site.law.name)) and (chosen_gaussian or not form.mixing):
            [location], others = split_arguments(site)
            if (
                self.is_normal(location)
                and not self.reads(*others, *site.requirements) & integrated
            ):
                return Kind.GAUSSIAN
        return Kind.LATE

    def form(self, name: str) -> Form:
        if name not in self._forms:
            self._forms[name] = self._find_form(name)
        return self._forms[name]

    def _find_form(self, name: str) -> Form:
        node = self.step.sites[name].value
        reads, integrated = self.reads(node), self.gaussian | self.finite | self.late
        if not reads & integrated:
            return Form.KNOWN
        if not reads & (self.gaussian | self.late):
            return Form.FINITE
        if self.is_normal(node):
            return Form.NORMAL
        scale, exponent = self.step.factors.get(node, (node, node))
        lognormal = not self.reads(scale) & integrated and self.is_normal(exponent)
        return Form.LOGNORMAL if lognormal else Form.DRAWN
