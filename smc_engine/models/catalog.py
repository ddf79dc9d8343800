"""The built-in models and the data sets that ship with the engine."""

import csv
import functools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from smc_engine.errors import ModelError, SmcError, did_you_mean
from smc_engine.language.statements import not_replaced, read_statements, split_lines
from smc_engine.language.syntax import TextLimits
from smc_engine.results import Array

_SUFFIX = ".smc"


@functools.cache
def built_in_models() -> dict[str, str]:
    """Each built-in's equations, by name."""
    files = sorted(resources.files("smc_engine.models").iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(_SUFFIX): file.read_text("utf-8")
        for file in files
        if file.name.endswith(_SUFFIX)
    }


def built_in_model(name: str) -> str:
    models = built_in_models()
    if name not in models:
        raise ModelError(
            f"'{name[:60]}' is neither equations nor a built-in model.{did_you_mean(name, models)} "
            f"The built-ins are: {', '.join(models)}.",
            code="unknown_model",
        )
    return models[name]


def model_text(model: str | Sequence[str], limits: TextLimits) -> tuple[str, str]:
    """The equations, and the name of the built-in that they come from, if any.

    Lines that follow a built-in's name replace its own. They keep their numbers, for messages.
    """
    text = model if isinstance(model, str) else "\n".join(model)
    if isinstance(model, str) and not any(sign in model for sign in "~=\n"):
        return built_in_model(model), model
    if not re.match(r"[^\S\r\n]*[\w-]+[^\S\r\n]*(?:[\r\n]|$)", text):
        return text, ""
    first, *lines = split_lines(text)
    name = first.strip()
    own = built_in_model(name)
    if not (new := read_statements(["", *lines], limits)):
        return own, name
    kept = not_replaced(read_statements(own), new)
    return "\n".join(["", *lines, *(statement.text for statement in kept)]), name


def built_in_example(name: str) -> dict[str, Any]:
    """Arguments for the filter, from the model file's last comment."""
    return {"model": name, **json.loads(built_in_model(name).rpartition("# Example: ")[2])}


@dataclass(frozen=True)
class Dataset:
    name: str
    description: str
    source: str
    series: Array
    index: tuple[str, ...]


DATASETS = {
    "eur-sek": (
        "Daily percent log-returns of the euro in Swedish kronor, 2022 to 2024.",
        "Computed from the European Central Bank's euro reference rates.",
    ),
    "nile": (
        "The Nile's annual flow at Aswan in 10^8 m³, 1871 to 1970.",
        "Cobb (1978), Biometrika 65, as in statsmodels. Public domain.",
    ),
    "influenza": (
        "Boys in bed with influenza each day of 1978's outbreak at an English school of 763.",
        "British Medical Journal, 4 March 1978, as read by the R package outbreaks.",
    ),
}
_PRICES = ("eur-sek",)  # shipped unaltered, as their licence asks


@functools.cache
def load_dataset(name: str) -> Dataset:
    """A shipped series: "eur-sek", "nile" or "influenza"."""
    if name not in DATASETS:
        raise SmcError(
            f"series: '{name[:60]}' is not a data set.{did_you_mean(name, DATASETS)} "
            f"There are: {', '.join(DATASETS)}.",
            code="unknown_dataset",
        )
    text = resources.files("smc_engine.data").joinpath(f"{name}.csv").read_text("utf-8")
    index, cells = zip(*csv.reader(text.splitlines()[1:]), strict=True)
    series = np.array(cells, float)
    if name in _PRICES:
        index, series = index[1:], 100 * np.diff(np.log(series))
    series.flags.writeable = False
    return Dataset(name, *DATASETS[name], series, index)
