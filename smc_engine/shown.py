"""What every result offers: a short `repr`, a table and a picture. `render/` makes them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DATA = ("series", "future")  # the arguments that tables and pictures draw beside the result
_SETUP = ("limits", "translate")  # which say nothing of the result, and may not pickle


def _copied(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {name: copy.copy(column) for name, column in data.items()}
    return copy.copy(data)


@dataclass(frozen=True)
class Call:
    """The arguments behind a result. It holds copies of the data, which the caller may go on to edit."""

    arguments: dict[str, Any]

    @classmethod
    def of(cls, names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        given = dict(zip(names, args, strict=False), **kwargs)
        return cls(
            {
                name: _copied(value) if name in _DATA else value
                for name, value in given.items()
                if value is not None and name not in _SETUP
            }
        )

    def attach_to(self, result: "Shown") -> None:
        object.__setattr__(result, "_call", self)


class Shown:
    """The base of each result's dataclass. `task` is its name in `render.VIEWS`."""

    _task: ClassVar[str]
    _call = Call({})

    def __init_subclass__(cls, task: str | None = None) -> None:
        if task:
            cls._task = task
        # @dataclass would replace a method that is only inherited.
        cls.__repr__ = Shown.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        from smc_engine.render.brief import describe

        return describe(self)

    def to_frame(self) -> Any:
        """A pandas DataFrame with the columns of the CSV, indexed by the series' own labels."""
        from smc_engine.render.frames import to_frame

        return to_frame(self._task, self._call.arguments, self)

    def plot(self) -> "Figure":
        """A matplotlib figure. A notebook shows it; elsewhere use its `savefig` or `show`."""
        from smc_engine.render import VIEWS
        from smc_engine.render.plain import plain_request, plain_value

        return VIEWS[self._task].figure(plain_request(self._call.arguments), plain_value(self))

    def to_arviz(self) -> Any:
        """A posterior's draws as one chain, and its data, in the form that ArviZ takes."""
        from smc_engine.render.frames import to_arviz

        return to_arviz(self._call.arguments, self)
