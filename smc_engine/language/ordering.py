"""The order in which lines can be computed."""

import graphlib
from collections.abc import Iterable

from smc_engine.language.lines import Line
from smc_engine.language.syntax import NOW


def in_order(lines: Iterable[Line], index: object) -> dict[str, Line]:
    """The lines whose target has this index, by name, each after those that it reads."""
    group = {line.target.name: line for line in lines if line.target.index == index}
    needs = {
        name: [r.name for r in line.reads if r.index == index and r.name in group]
        for name, line in group.items()
    }
    try:
        return {name: group[name] for name in graphlib.TopologicalSorter(needs).static_order()}
    except graphlib.CycleError as error:
        cycle = [group[name] for name in reversed(error.args[1])]
        if visible := [line for line in cycle[1:] if not line.hidden]:
            cycle = [visible[-1], *visible]
        path = " needs ".join(str(line.target) for line in cycle[:12])
        hint = " Did you mean [t-1]?" if index == NOW else ""
        raise cycle[0].error(f"The definition is circular: {path}.{hint}") from None
