"""Takes a step's sites in order, and writes what happens at each into a program's graph."""

from collections.abc import Mapping

from smc_engine.compiler.graph import Graph, Node
from smc_engine.compiler.laws import Law, require_all
from smc_engine.compiler.step import Site, Step
from smc_engine.compiler.substitution import Substitution


def noise_row(name: str) -> str:
    """Where a walk's rows have this, the site is not drawn, but made from that standard normal."""
    return f"noise({name})"


class Walk:
    """Draws each random site from its law, and scores it instead where it is observed.

    A method that treats some sites otherwise is a subclass.
    """

    def __init__(
        self,
        step: Step,
        graph: Graph,
        rows: Mapping[str, Node],
        *,
        scored: bool = True,
        lattice: str = "",
    ) -> None:
        """`rows` has the parameters and what is carried. Unless `scored`, nothing is observed.

        The site named `lattice` is drawn quasi-randomly.
        """
        self.lattice = lattice
        self.step, self.graph, self.rows, self.scored = step, graph, rows, scored
        leaves = {leaf: graph.series(leaf.value) for leaf in step.series}
        named = (*step.parameters.items(), *step.before.items())
        self.image = Substitution(graph, leaves | {a: rows[n] for n, a in named if n in rows})

    def law(self, site: Site, image: Substitution | None = None) -> Law:
        assert site.law
        return Law.of(self.graph, site.line, site.law, map(image or self.image, site.arguments))

    def column(self, site: Site) -> Node | None:
        return self.image(site.column) if site.column and self.scored else None

    def guard(self, site: Site, test: Node | None = None) -> Node | None:
        """The steps at which the site counts and `test` holds; None stands for all."""
        if site.when is None:
            return test
        when = self.image(site.when)
        return self.graph.apply("both", when, test) if test else when

    def present(self, column: Node) -> Node:
        return self.graph.apply("equal", column, column)

    def require(self, site: Site, image: Substitution | None = None) -> None:
        values = map(image or self.image, site.requirements)
        require_all(self.graph, site.line, values, self.guard(site))

    def make(self, site: Site, law: Law, lattice: int | None = None) -> Node:
        noise = self.rows.get(noise_row(site.name))
        return law.at(noise) if noise else law.draw(lattice=lattice)

    def realize(self, site: Site) -> None:
        self.require(site)
        if not site.law:
            self.image(site.value)
            return
        law, column = self.law(site), self.column(site)
        if column is None:
            law.check(scored=False, guard=self.guard(site))
            value = self.make(site, law, 0 if site.name == self.lattice else None)
        else:
            present = self.present(column)
            law.weigh(column, self.guard(site, present))
            law.check(scored=False, guard=self.guard(site, self.graph.apply("equal", present, 0.0)))
            value = self.graph.apply("where", present, column, self.make(site, law))
        self.image.images[site.value] = value

    def derive_parameters(self) -> None:
        """They do not change, so their requirements are checked at time 0 alone."""
        for site in self.step.derived:
            if not self.step.start:
                self.require(site)
            self.image(site.value)

    def advance(self) -> dict[str, Node]:
        """Every variable's new value."""
        self.derive_parameters()
        for site in self.step.sites.values():
            self.realize(site)
        return {name: self.image(site.value) for name, site in self.step.sites.items()}

    def score(self, site: Site, kept: Mapping[str, Node]) -> Node:
        """Give a random site its value in `kept` or in the series, and return its log-density."""
        value = kept.get(site.name) or self.column(site)
        assert value
        self.image.images[site.value] = value
        score = self.law(site).log_density(value)
        guard = self.guard(site, None if site.name in kept else self.present(value))
        return self.graph.apply("where", guard, score, 0.0) if guard else score

    def replay(self, kept: Mapping[str, Node]) -> list[Node]:
        """The step again, with the draws that a filter has `kept`. Returns each one's log-density."""
        self.derive_parameters()
        scores = []
        for site in self.step.sites.values():
            if site.law:
                scores.append(self.score(site, kept))
            else:
                self.image(site.value)
        return scores
