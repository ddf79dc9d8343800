"""From a method's name, or from the equations alone, to the method for a series."""

import functools
from collections.abc import Hashable
from typing import cast

from smc_engine.checks import check_choice
from smc_engine.compiler.lowering import build_step
from smc_engine.compiler.step import Step
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods.bootstrap import Bootstrap
from smc_engine.statespace.methods.exact import Exact
from smc_engine.statespace.methods.guided import Guided, GuidedIntegrated
from smc_engine.statespace.methods.integrated import Integrated
from smc_engine.statespace.methods.method import Method
from smc_engine.statespace.methods.sqmc import Sqmc

Kinds = tuple[type[Method], ...]
# Each name's candidates, best first.
METHODS: dict[str, Kinds] = {
    "auto": (Exact, Integrated, Bootstrap),
    "exact": (Exact,),
    "guided": (GuidedIntegrated, Guided),
    "bootstrap": (Bootstrap,),
    "sqmc": (Sqmc,),
}


@functools.lru_cache(maxsize=32)
def _first_suitable(kinds: Kinds, step: Step, gaps: frozenset[str]) -> Method:
    *preferred, last = (kind(step, gaps) for kind in kinds)
    for method in preferred:
        if method.suits():
            return method
    if obstacle := last.obstacle():
        raise obstacle
    return last


def first_suitable(kinds: Kinds, data: Data) -> Method:
    """Or else the error that says what stands in the last one's way."""
    return _first_suitable(cast(Hashable, kinds), build_step(data.model, data.observed), data.gaps)


def choose_method(name: str, data: Data) -> Method:
    """For "guided" it is the plain method that a guide then steers; see `guiding.run`."""
    method = first_suitable(METHODS[check_choice("method", name, list(METHODS))], data)
    return method.plain if isinstance(method, Guided) else method
