"""Each published model's request, built from a folder of data files, and its published answer."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from smc_engine import Array

Table = dict[str, Array]


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    theta: dict[str, Any]  # the published values
    series: dict[str, Any]
    answer: float  # the log-likelihood there or, for a fit, the log evidence
    error: float  # of the published answer itself: its Monte Carlo error, or its rounding
    task: str = "filter"
    maximum: float | None = None  # of the log-likelihood, where the source gives it

    @property
    def request(self) -> dict[str, Any]:
        """As JSON can hold it, and as the engine's function for `task` takes it."""
        return {"model": self.model, "theta": self.theta, "series": self.series}


def read_table(path: Path) -> Table:
    with path.open(newline="") as file:
        names, *rows = csv.reader(file)
    cells = np.array([[float(cell or "nan") for cell in row] for row in rows])
    return dict(zip(names, cells.T, strict=True))


def _rows(table: Table, letter: str) -> Array:
    return np.transpose([column for name, column in table.items() if name.startswith(letter)])


def listed(values: Array) -> Any:
    return np.where(np.isnan(values), np.array(None), values).tolist()


def _measles(table: Table) -> Table:
    daily = {name: table[name] for name in ("pop", "birthrate", "term", "entry")}
    return daily | {"cases": table["cases"][6::7]}


def _vector(table: Table) -> Table:
    return {"y": _rows(table, "y")}


def _column(name: str, rows: slice = slice(None)) -> Callable[[Table], Table]:
    return lambda table: {name: table[name][rows]}


_MEASLES = {"R0": 56.8, "mu": 0.02, "sigma": 28.9, "gamma": 30.4, "alpha": 0.976, "iota": 2.9}
_MEASLES |= {"rho": 0.488, "sigmaSE": 0.0878, "psi": 0.116, "cohort": 0.557, "amplitude": 0.554}
_THREE_RATES = {
    "phi": [0.94846, 0.93761, 0.93805],
    "sigma": [0.234901, 0.196067, 0.267769],
    "mu": [-0.94491, -0.87633, -1.31368],
    "r12": -0.806606, "r13": -0.675194, "r23": 0.812855,
}  # fmt: skip
_HAMILTON = {
    "to_low": [0.754673, 0.095915],
    "mu": [-0.358811, 1.163516],
    "phi": [0.013486, -0.057521, -0.246983, -0.212923],
    "sd": 0.769005,
}
_DRIVERS = {"noise_sd": 0.00341598**0.5, "level_sd": 0.000935852**0.5, "season_sd": 5.01096e-7**0.5}
# By name: the data file, its series, theta, the answer, the answer's error, and the maximum.
_CASES: dict[str, tuple[str, Callable[[Table], Table], dict[str, Any], float, float, float | None]] = {
    "uk_drivers": ("uk_drivers", _column("y"), _DRIVERS, 192.8568, 1e-4, None),
    "airline": (
        "airline", _column("w", slice(13, None)),
        {"monthly": 0.4018324, "yearly": 0.5569342, "sd": 0.0367167}, 244.69649, 1e-5, 244.69649,
    ),
    "gompertz": ("gompertz", _column("Y"), {"r": 0.1, "sigma": 0.1, "tau": 0.1}, 36.00855, 1e-5, 37.878),
    "linear20": ("linear20", _vector, {}, -3632.7059, 1e-4, None),
    "linear80": ("linear80", _vector, {}, -14404.787, 1e-3, None),
    "hamilton": ("hamilton_gnp", _column("y"), _HAMILTON, -181.26339, 1e-5, -181.26339),
    "thalamic": ("thalamic", _column("y"), {"alpha": 0.99, "s2": 0.11}, -3103.924, 1e-3, None),
    "lorenz96": ("lorenz96", _vector, {"forcing": 4.807692}, 1137.098, 1e-3, None),
    "three_rates": ("three_rates", _vector, _THREE_RATES, -1767.57, 0.03, None),
    "van_drivers": (
        "van_drivers", lambda table: {"y": table["VanKilled"], "law": table["law"]},
        {"level_sd": 0.0245, "effect": -0.278}, -499.038, 1e-3, None,
    ),
    "ricker": (
        "ricker", _column("y", slice(1, None)), {"log_r": 3.8, "sigma": 0.3, "phi": 10},
        -135.992, 1e-3, -134.06,
    ),
    "consett": (
        "consett", _column("cases", slice(42)), {"beta": 3.788053, "eta": 0.5884615, "rho": 0.0578516},
        -104.35, 0.15, None,
    ),
    "measles": ("london_measles_daily", _measles, _MEASLES, -3801.6, 0.5, None),
    "german_credit": (
        "german_credit", lambda table: {"y": table["y"], "X": _rows(table, "x")}, {}, -517.930, 1e-3, None,
    ),
}  # fmt: skip
NAMES = tuple(_CASES)


def model_text(name: str) -> str:
    return Path(__file__).with_name(f"{name}.smc").read_text("utf-8")


def published_theta(name: str, series: Table) -> tuple[dict[str, Any], str]:
    """And the task that takes it."""
    if name == "german_credit":
        table = series["X"]
        return {"moments": (table.T @ table / len(table)).tolist()}, "fit"
    return _CASES[name][2], "filter"


def load_case(folder: Path, name: str) -> Case:
    file, select, _, answer, error, maximum = _CASES[name]
    columns = select(read_table(folder / f"{file}.csv"))
    theta, task = published_theta(name, columns)
    series = {column: listed(values) for column, values in columns.items()}
    return Case(name, model_text(name), theta, series, answer, error, task, maximum)
