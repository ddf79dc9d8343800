"""From a method's name, or from the equations alone, to the method for a series."""

from collections.abc import Sequence

from smc_engine.checks import check_choice
from smc_engine.compiler.lowering import build_step
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods.bootstrap import Bootstrap
from smc_engine.statespace.methods.exact import Exact
from smc_engine.statespace.methods.integrated import Integrated
from smc_engine.statespace.methods.method import Method
from smc_engine.statespace.methods.sqmc import Sqmc

# Each name's candidates, best first.
METHODS: dict[str, Sequence[type[Method]]] = {
    "auto": (Exact, Integrated, Bootstrap),
    "exact": (Exact,),
    "bootstrap": (Bootstrap,),
    "sqmc": (Sqmc,),
}


def find_gaps(data: Data) -> frozenset[str]:
    rows = zip(data.observed, data.present, strict=True)
    return frozenset(name for name, present in rows if not present.all())


def first_suitable(kinds: Sequence[type[Method]], data: Data) -> Method:
    """Or else the error that says what stands in the last one's way."""
    step, gaps = build_step(data.model, data.observed), find_gaps(data)
    *preferred, last = (kind(step, gaps) for kind in kinds)
    for method in preferred:
        if method.suits():
            return method
    if obstacle := last.obstacle():
        raise obstacle
    return last


def choose_method(name: str, data: Data) -> Method:
    return first_suitable(METHODS[check_choice("method", name, list(METHODS))], data)
