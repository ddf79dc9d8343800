"""The engine's exceptions. Each carries a stable `code` and a message that names the cause."""

import difflib
from collections.abc import Iterable


class SmcError(Exception):
    """A computation was refused or could not finish."""

    code = "invalid_input"

    def __init__(
        self,
        detail: str,
        *,
        code: str | None = None,
        line: int | None = None,
        step: int | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        self.line = line
        self.step = step


class ModelError(SmcError):
    """The equations, or an expression, hold a mistake."""

    code = "invalid_model"


class LimitError(SmcError):
    """The computation would pass a limit. The message gives the estimate and the limit."""

    code = "limit_exceeded"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or "" if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known if candidate != name}
    nearest = difflib.get_close_matches(name.casefold()[:100], by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""
