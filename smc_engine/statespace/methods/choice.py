"""From a method's name to the method for a series."""

from typing import TypeVar

from smc_engine.checks import check_choice
from smc_engine.compiler.step import build_step
from smc_engine.statespace.inputs import Data
from smc_engine.statespace.methods.bootstrap import Bootstrap
from smc_engine.statespace.methods.method import Method
from smc_engine.statespace.methods.sqmc import Sqmc

Kind = TypeVar("Kind", bound=Method)
METHODS: dict[str, type[Method]] = {method.name: method for method in (Bootstrap, Sqmc)}


def method_for(kind: type[Kind], data: Data) -> Kind:
    """Whether or not it suits."""
    rows = zip(data.observed, data.present, strict=True)
    gaps = frozenset(name for name, present in rows if not present.all())
    return kind(build_step(data.model, data.observed), gaps)


def choose_method(name: str, data: Data) -> Method:
    """The named method, or the error that says what stands in its way."""
    method = method_for(METHODS[check_choice("method", name, list(METHODS))], data)
    if obstacle := method.obstacle():
        raise obstacle
    return method
