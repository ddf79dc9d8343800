"""The constants and functions that users' formulas may name."""

import math
from collections.abc import Mapping

from smc_engine.errors import ModelError, did_you_mean
from smc_engine.language.syntax import Call, Expression, walk

CONSTANTS = {"pi": math.pi}
_ONE_ARGUMENT = (
    "exp log log1p expm1 sqrt abs floor round sin cos tan tanh logistic logit lgamma normal_cdf"
)
# Each function's number of arguments; None is two or more.
FUNCTIONS: dict[str, int | None] = dict.fromkeys(_ONE_ARGUMENT.split(), 1)
FUNCTIONS |= {"min": None, "max": None, "atan2": 2, "where": 3}
REDUCTIONS: dict[str, int | None] = {"sum": 1, "all": 1}


def check_call(call: Call, functions: Mapping[str, int | None]) -> None:
    """Refuse a call that is not one of `functions` with the right number of arguments."""
    if call.name in ("^", "-", "not"):
        return
    if call.name not in functions:
        hint = did_you_mean(call.name, functions) or f" There are: {', '.join(functions)}."
        raise ModelError(f"'{call.name}' is not a function.{hint}")
    wanted, given = functions[call.name], len(call.arguments)
    if call.keywords:
        raise ModelError(f"{call.name}() takes no named arguments.")
    if given != wanted if wanted else given < 2:
        raise ModelError(f"{call.name}() takes {wanted or '2 or more'} argument(s), not {given}.")


def check_calls(expression: Expression, functions: Mapping[str, int | None] = FUNCTIONS) -> None:
    for node in walk(expression):
        if isinstance(node, Call):
            check_call(node, functions)
