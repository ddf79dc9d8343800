"""Records the example answers that /docs shows: `python -m benchmarks.answers`."""

import json
from typing import Any

from benchmarks.deployment import Api
from benchmarks.harness import serving
from service import outlines
from service.openapi import ANSWERS
from service.tasks import TASKS

_SHORT_LIST = 10  # kept whole, unless it holds objects
_ENTRIES = 3  # kept of any other


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _shortened(member) for name, member in value.items()}
    if isinstance(value, list):
        short = len(value) <= _SHORT_LIST and not any(isinstance(entry, dict) for entry in value)
        return [_shortened(entry) for entry in (value if short else value[:_ENTRIES])]
    return float(f"{value:.6g}") if isinstance(value, float) else value


def record(api: Api) -> dict[str, Any]:
    """By operation id. A computation's is the answer to its first example."""
    bodies = {name: next(iter(task.examples.values())) for name, task in TASKS.items()}
    answers = {name: api.post(f"/v1/{name}", json=body) for name, body in bodies.items()}
    upload = api.get("/openapi.json").json()["paths"]["/v1/series"]["post"]["requestBody"]
    answers["series"] = api.post("/v1/series", content=upload["content"]["text/plain"]["example"])
    answers["outline"] = api.post("/v1/outline", json=outlines.EXAMPLE)
    api.ended(job := api.submit(bodies["resample"], "resample"))
    answers["job"] = api.get(f"/v1/jobs/{job}")
    answers["job-result"] = api.get(f"/v1/jobs/{job}/result")
    answers |= {
        name: api.get(f"/v1/{name}") for name in ("jobs", "models", "distributions", "datasets")
    }
    answers["health"] = api.get("/health")
    slow = api.submit({**bodies["filter"], "N": 1_000_000})
    answers["cancel-job"] = api.post(f"/v1/jobs/{slow}/cancel")
    return {name: _shortened(answer.raise_for_status().json()) for name, answer in answers.items()}


def main() -> None:
    with serving() as server, Api(server) as api:
        lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in record(api).items()]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
