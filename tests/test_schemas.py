"""Each request's schema agrees with its engine function: names, defaults and choices."""

import inspect
import re
from dataclasses import asdict
from typing import Literal, get_args, get_origin

import numpy as np
import pytest

import smc_engine
from service.tasks import TASKS
from tests.oracles import VOLATILITY

SERIES = {"theta": VOLATILITY, "series": [0.4, -1.2, 3.5, 0.1, -4.0, 0.2]}
NORMAL = {"family": "normal", "mean": 0, "sd": 1}
DENSITIES = {"target": NORMAL, "proposal": NORMAL | {"sd": 2}}
# Each task's function, and a small request that leaves as much as it can to the defaults.
CALLS = {
    "filter": (smc_engine.particle_filter, SERIES),
    "smooth": (smc_engine.smooth, SERIES),
    "simulate": (smc_engine.simulate, {"theta": VOLATILITY, "T": 3}),
    "fit": (smc_engine.fit, SERIES | {"theta": {"phi": 0.9, "sigma": 0.2}}),
    "importance-sampling": (smc_engine.importance_sampling, DENSITIES),
    "normalizing-constant": (smc_engine.normalizing_constant, DENSITIES),
    "study": (smc_engine.study, {"task": "normalizing-constant", "request": DENSITIES | {"N": 9}}),
    "backtest": (smc_engine.backtest, SERIES | {"window": 3, "N": 1000}),
    "batch": (smc_engine.batch, {"task": "resample", "each": {"a": {"weights": [1, 2]}}}),
    "resample": (smc_engine.resample, {"weights": [1, 2, 3, 4, 5]}),
}
FROM_THE_SERVICE = {"limits", "translate", "planner"}
STATED = re.compile(r"`(\S+)` by default|default is `(\S+)`|(\d[\d,]*(?:\.\d+)?) by default")


def literals(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {choice for part in get_args(annotation) for choice in literals(part)}


def stated_default(field):
    """The one that a field's description tells."""
    if not (found := STATED.search(field.description or "")):
        return None
    if number := found[3]:
        return float(number) if "." in number else int(number.replace(",", ""))
    return found[1] or found[2]


def fields_with(read):
    found = [
        pytest.param(task.name, name, read(field), id=f"{task.name}.{name}")
        for task in TASKS.values()
        for name, field in task.request.model_fields.items()
        if read(field)
    ]
    assert len(found) >= 5
    return found


@pytest.mark.parametrize("task", TASKS)
def test_fields_are_the_functions_arguments_with_the_same_defaults(task):
    fields = {
        name: own for name, own in TASKS[task].request.model_fields.items() if not own.exclude
    }
    arguments = inspect.signature(CALLS[task][0]).parameters
    assert set(fields) == set(arguments) - FROM_THE_SERVICE
    for name, field in fields.items():
        if arguments[name].default is inspect.Parameter.empty:
            assert field.is_required(), name
        elif not field.is_required() and field.default is not None:  # None is not passed on
            assert field.default == arguments[name].default, name


@pytest.mark.parametrize(("task", "name", "choices"), fields_with(lambda f: literals(f.annotation)))
def test_a_field_has_the_functions_choices(task, name, choices):
    function, request = CALLS[task]
    with pytest.raises(smc_engine.SmcError) as caught:
        function.plan(**request | {name: "?"})
    listed = re.match(rf"{name} must be one of (.*), not ", caught.value.detail)
    assert set(listed[1].split(", ")) == choices


@pytest.mark.parametrize(("task", "name", "default"), fields_with(stated_default))
def test_a_described_default_is_the_one_that_the_function_takes(task, name, default):
    function, request = CALLS[task]
    left_out, given = (function(**request | more, seed=1) for more in ({}, {name: default}))
    np.testing.assert_equal(asdict(given), asdict(left_out))
