"""A computation, declared once. Its route, its job and its output formats follow from this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from service.problems import from_validation
from service.tasks.schema import Request, Response
from smc_engine import Control, Plan, SmcError, TextLimits

TaskRequest = TypeVar("TaskRequest", bound=Request)


@dataclass(frozen=True)
class Task(Generic[TaskRequest]):
    name: str  # served at /v1/{name}
    summary: str
    request: type[TaskRequest]  # its docstring describes the endpoint
    response: type[Response]
    plan: Callable[[TaskRequest, TextLimits], Plan[Any]]
    examples: Mapping[str, Mapping[str, Any]]  # by title; each succeeds as it stands

    def parse(self, body: bytes | str) -> TaskRequest:
        try:
            return self.request.model_validate_json(body)
        except ValidationError as error:
            raise from_validation(error.errors(include_url=False, include_input=False)) from None

    def check(self, fields: Mapping[str, Any], *place: str) -> TaskRequest:
        """For a request inside another, at `place`. The engine hears of a mistake in its own way."""
        try:
            return self.request.model_validate(fields)
        except ValidationError as error:
            found = error.errors(include_url=False, include_input=False)
            problem = from_validation([e | {"loc": (*place, *e["loc"])} for e in found])
            raise SmcError(problem.detail, code=problem.code) from None

    def answer(self, plan: Plan[Any], control: Control) -> Response:
        return self.response.model_validate(plan.run(control))
