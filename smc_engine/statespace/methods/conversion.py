"""Turns the rows of an integrating filter into those of the method that follows it.

What the follower integrates too keeps its law. The rest is drawn, and is then certain to a particle.
"""

from collections.abc import Mapping

import numpy as np

from smc_engine.compiler.integrating.chains import Chain
from smc_engine.compiler.integrating.logarithms import logarithm_of, sign_of
from smc_engine.compiler.integrating.structure import Structure
from smc_engine.results import Array

Values = dict[str, Array]


def _keeps_normals(first: Structure, second: Structure) -> bool:
    return set(first.normal_states) <= set(second.normal_states)


def _keeps_chain(first: Chain, second: Chain) -> bool:
    if first.value_rows or second.value_rows:
        return set(first.rows) == set(second.rows)
    return set(first.variables) <= set(second.variables)


def fits(first: Structure, second: Structure, drawing: bool) -> bool:
    """Whether the second can go on from the first's rows, if need be by `drawing` from them."""
    chain = _keeps_chain(first.chain, second.chain)
    if drawing:
        return chain or not second.chain.value_rows
    return chain and _keeps_normals(first, second)


def _draw_normals(first: Structure, rows: Values, count: int, random: np.random.Generator) -> None:
    factor = iter(first.factor_rows)
    noise = random.standard_normal((len(first.normal_states), count))
    for row, name in enumerate(first.normal_states):
        rows[name] = rows[name] + sum(rows.pop(next(factor)) * z for z in noise[: row + 1])


def _draw_chain(chain: Chain, rows: Values, count: int, random: np.random.Generator) -> None:
    edges = np.exp([rows[chain.probability_row(state)] for state in chain.states]).cumsum(axis=0)
    picked = (random.random(count) * edges[-1] >= edges[:-1]).sum(axis=0)
    for name, keys in zip(chain.variables, zip(*chain.states, strict=True), strict=True):
        options = [rows.get(chain.value_row(name, key), key) for key in keys]
        table = np.array([np.broadcast_to(option, count) for option in options])
        rows[name] = table[picked, np.arange(count)]


def _widen_chain(first: Chain, second: Chain, rows: Values) -> Values:
    """The second's probabilities. Its further variables are certain, and a running sum is 0."""
    found, further = {}, [name for name in second.variables if name not in first.variables]
    for state in second.states:
        keys = dict(zip(second.variables, state, strict=True))
        row = first.probability_row(tuple(keys[name] for name in first.variables))
        log_p = np.asarray(rows.get(row, -np.inf) if first.variables else 0.0)
        for name in further:
            log_p = np.where(rows.get(name, 0.0) == keys[name], log_p, -np.inf)
        found[second.probability_row(state)] = log_p
    return found


def _add_both_forms(first: Structure, rows: Values) -> None:
    """Each variable as itself, and as a sign and a logarithm."""
    for name in first.step.model.carried:
        if logarithm_of(name) in rows:
            with np.errstate(over="ignore", invalid="ignore"):
                rows[name] = rows[sign_of(name)] * np.exp(rows[logarithm_of(name)])
        elif name in rows:
            rows[sign_of(name)] = np.sign(rows[name])
            rows[logarithm_of(name)] = np.log(np.where(rows[name] == 0, 1, np.abs(rows[name])))


def convert(
    first: Structure,
    given: Mapping[str, Array],
    second: Structure | None,
    count: int,
    random: np.random.Generator,
) -> Values:
    """For `count` particles, which may all share the `given` rows. None integrates nothing."""
    rows, chain, later = dict(given), first.chain, second.chain if second else Chain()
    if not (second and _keeps_normals(first, second)):
        _draw_normals(first, rows, count, random)
    if chain.variables and not _keeps_chain(chain, later):
        _draw_chain(chain, rows, count, random)
        chain = Chain()
    _add_both_forms(first, rows)
    if later.variables and not later.value_rows:
        rows |= _widen_chain(chain, later, rows)
    return rows
