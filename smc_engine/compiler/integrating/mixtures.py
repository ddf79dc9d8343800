"""The laws that are normal, perhaps given a gamma variable that sets their spread."""

from dataclasses import dataclass

from smc_engine.compiler.graph import Node
from smc_engine.compiler.laws import Law
from smc_engine.compiler.translation import formula
from smc_engine.language.distributions import DISTRIBUTIONS


@dataclass(frozen=True)
class NormalForm:
    """Formulas of the law's other parameters, and of w, the gamma variable."""

    location: str  # the parameter that is the mean
    sd: str
    mixing: tuple[str, str] | None = None  # w's shape and rate
    # The same given an observation r scales from a location whose variance is v, were it an outlier.
    outlying: tuple[str, str] = ("", "")


def _student(df: str) -> NormalForm:
    half = f"{df} / 2"
    outlying = f"{half} + 0.5", f"{half} + min(r^2, 1e100) / 2"
    return NormalForm("loc", "scale / sqrt(max(w, 1e-200))", (half, half), outlying)


_PAST_THE_STATE = "a = min(max(abs(r) - v, 0), 1e100) + 1;"
NORMAL_FORMS = {
    "normal": NormalForm("mean", "sd"),
    "student_t": _student("df"),
    "cauchy": _student("1"),
    # Given r, w has a generalized inverse Gaussian law. This gamma has its mean and variance.
    "laplace": NormalForm(
        "loc",
        "scale * sqrt(w)",
        ("1", "0.5"),
        (f"{_PAST_THE_STATE} a^2 / (a + 1)", f"{_PAST_THE_STATE} a / (a + 1)"),
    ),
}
# The chance of proposing w as for an outlier: the odds that the noise, and not the state, made the
# surprise. Neither kind of proposal is ever left out, which keeps the weights bounded.
_OUTLIER_CHANCE = (
    "state = log(v) - 1.5 * log1p(v) - 0.5 * r^2 / (1 + v) - 0.5 * log(2 * pi);"
    "chance = logistic(noise - state);"
    "where(r == r and chance == chance, min(max(chance, 0.01), 0.98), 0)"
)


def _gamma(law: Law, texts: tuple[str, str], **names: Node) -> Law:
    shape, rate = (formula(law.graph, text, law.arguments | names) for text in texts)
    return Law(law.graph, DISTRIBUTIONS["gamma"], {"shape": shape, "rate": rate})


def mixing_law(law: Law) -> Law:
    mixing = NORMAL_FORMS[law.distribution.name].mixing
    assert mixing
    return _gamma(law, mixing)


def propose_mixing(law: Law, surprise: Node, variance: Node) -> tuple[Node, Node]:
    """w and its log-weight, for an observation that is `surprise` from a location of this variance.

    From its own law, w would hardly ever be extreme enough to explain an outlier.
    """
    graph, form = law.graph, NORMAL_FORMS[law.distribution.name]
    assert form.mixing
    names = {"surprise": surprise, "variance": variance, "scale": law.arguments["scale"]}
    r = formula(graph, "surprise / scale", names)
    v = formula(graph, "variance / scale / scale", names)
    standard = law.arguments | {"loc": graph.literal(0), "scale": graph.literal(1)}
    noise = Law(graph, law.distribution, standard).log_density(r)
    chance = formula(graph, _OUTLIER_CHANCE, {"r": r, "v": v, "noise": noise})
    usual, outlying = _gamma(law, form.mixing), _gamma(law, form.outlying, r=r, v=v)
    outlier = graph.apply("less", graph.draw("draw_uniform", (), 1), chance)
    picked = {
        name: graph.apply("where", outlier, outlying.arguments[name], value)
        for name, value in usual.arguments.items()
    }
    w = Law(graph, usual.distribution, picked).draw()
    gain = graph.apply("subtract", outlying.log_density(w), usual.log_density(w))
    text = "where(chance > 0, -log_add(log1p(-chance), log(chance) + gain), 0)"
    return w, formula(graph, text, {"chance": chance, "gain": gain})
