"""A computation, declared once. Its route, its job and its output formats follow from this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from service.problems import Problem, validated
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

    def plan_for(self, given: Any, limits: TextLimits) -> Plan[Any]:
        """From a request as it was read from JSON."""
        return self.plan(validated(self.request, given), limits)

    def check(self, fields: Mapping[str, Any], *place: str) -> TaskRequest:
        """For a request inside another. The engine hears of a mistake in its own way."""
        try:
            return validated(self.request, fields, *place)
        except Problem as problem:
            raise SmcError(problem.detail, code=problem.code) from None

    def answer(self, plan: Plan[Any], control: Control) -> Response:
        return self.response.model_validate(plan.run(control))
