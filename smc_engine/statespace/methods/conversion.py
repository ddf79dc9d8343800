"""Turns the rows of an integrating filter into those of the method that follows it."""

from collections.abc import Iterable, Mapping

import numpy as np

from smc_engine.compiler.integrating.logarithms import logarithm_of, sign_of
from smc_engine.compiler.integrating.structure import Structure
from smc_engine.results import Array


def fits(first: Structure, second: Structure) -> bool:
    """Whether the second can take the first's rows by name. Its further states are then certain."""
    normal = set(first.normal_states) <= set(second.normal_states)
    return normal and set(first.chain.rows) == set(second.chain.rows)


def with_logarithms(rows: Mapping[str, Array], names: Iterable[str]) -> dict[str, Array]:
    """Also each of the variables as a sign and a logarithm, for a method that carries it so."""
    more = dict(rows)
    for name in rows.keys() & names:
        more[sign_of(name)] = np.sign(rows[name])
        more[logarithm_of(name)] = np.log(np.where(rows[name] == 0, 1, np.abs(rows[name])))
    return more


def draw_variables(
    structure: Structure,
    rows: Mapping[str, Array],
    names: Iterable[str],
    count: int,
    random: np.random.Generator,
) -> dict[str, Array]:
    """A draw of the variables for each of `count` particles, which may all share one set of rows."""
    values, chain, factor = dict(rows), structure.chain, iter(structure.factor_rows)
    noise = random.standard_normal((len(structure.normal_states), count))
    for row, name in enumerate(structure.normal_states):
        values[name] = rows[name] + sum(rows[next(factor)] * z for z in noise[: row + 1])
    if chain.variables:
        edges = np.exp([rows[chain.probability_row(state)] for state in chain.states]).cumsum(
            axis=0
        )
        picked = (random.random(count) * edges[-1] >= edges[:-1]).sum(axis=0)
        for name, keys in zip(chain.variables, zip(*chain.states, strict=True), strict=True):
            options = [rows.get(chain.value_row(name, key), key) for key in keys]
            table = np.array([np.broadcast_to(option, count) for option in options])
            values[name] = table[picked, np.arange(count)]
    with np.errstate(over="ignore"):
        for name in names:
            if logarithm_of(name) in values:
                values[name] = values[sign_of(name)] * np.exp(values[logarithm_of(name)])
    return values
