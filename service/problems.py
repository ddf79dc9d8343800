"""RFC 9457 problem details: the one shape of every error."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.responses import Response

from smc_engine import SmcError, did_you_mean

MEDIA_TYPE = "application/problem+json"
_MAX_LISTED = 5
_IN_JSON_WORDS = {
    "list_type": "Input should be a valid array",
    "dict_type": "Input should be an object",
    "model_type": "Input should be an object",
}

Model = TypeVar("Model", bound=BaseModel)


class ProblemDetails(BaseModel):
    """An error. Some carry more members, such as the model's `line` or the series' `step`."""

    model_config = ConfigDict(extra="allow")

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable, for programs to test.")
    detail: str = Field(description="Names the field, model line or step, and the cause.")


class Problem(Exception):
    """An error for the client. `members` are added to the body beside `code` and `detail`."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        headers: Mapping[str, str] | None = None,
        **members: Any,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.headers = headers
        self.members = members

    def details(self) -> ProblemDetails:
        members = {name: value for name, value in self.members.items() if value is not None}
        title = HTTPStatus(self.status).phrase
        return ProblemDetails(
            title=title, status=self.status, code=self.code, detail=self.detail, **members
        )

    def response(self) -> Response:
        return Response(self.details().model_dump_json(), self.status, self.headers, MEDIA_TYPE)


class Unavailable(Problem):
    """The request is sound, and may succeed when it is sent again."""

    def __init__(self, code: str, detail: str, retry_seconds: int = 1) -> None:
        super().__init__(503, code, detail, {"Retry-After": str(retry_seconds)})


def internal_error(reference: str) -> Problem:
    """The cause stays in the log, where the id of the request or job finds it."""
    detail = f"The service failed. Its log has the cause, under the id {reference}."
    return Problem(500, "internal_error", detail)


def from_engine(error: SmcError) -> Problem:
    return Problem(422, error.code, error.detail, line=error.line, step=error.step)


def _field_path(location: Sequence[int | str]) -> str:
    """Such as "series.y[3]". A union's tags, written <like this>, are left out."""
    parts = [
        f"[{part}]" if isinstance(part, int) else f".{part[:60]}"
        for part in location
        if not str(part).startswith("<")
    ]
    return "".join(parts).removeprefix(".")


def from_validation(errors: Sequence[Mapping[str, Any]], known: Sequence[str] = ()) -> Problem:
    """From Pydantic's errors, whose input is never echoed. `known` are the valid query names."""
    sentences = []
    for error in errors[:_MAX_LISTED]:
        message = _IN_JSON_WORDS.get(error["type"], error["msg"].removeprefix("Value error, "))
        if error["type"] == "extra_forbidden":
            message = f"Unknown name.{did_you_mean(str(error['loc'][-1]), known)}"
        elif error["type"] == "float_type" and error["loc"][0] == "series":
            message += " (dates and labels go in index)"
        elif error["type"] == "finite_number":
            message += " (a missing observation is null)"
        sentences.append(f"{_field_path(error['loc']) or 'The body'}: {message}")
    detail = " ".join(text if text.endswith((".", "?")) else f"{text}." for text in sentences)
    unknown = errors[0]["type"] in ("unknown_field", "extra_forbidden")
    field = _field_path(errors[0]["loc"]) or None
    return Problem(422, "unknown_field" if unknown else "invalid_request", detail, field=field)


def validated(model: type[Model], given: Any, *place: str) -> Model:
    """`place` is where `given` stands in a larger request."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        found = error.errors(include_url=False, include_input=False)
        placed = [each | {"loc": (*place, *each["loc"])} for each in found]
        raise from_validation(placed, list(model.model_fields)) from None
