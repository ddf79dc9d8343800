import re

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from service.tasks import TASKS
from smc_engine.language.statements import LAWS

EXAMPLES = [(name, title) for name, task in TASKS.items() for title in task.examples]


@pytest.fixture(scope="module")
def document(client):
    return client.get("/openapi.json").json()


@pytest.mark.parametrize(("task", "title"), EXAMPLES)
def test_each_example_succeeds_as_it_stands(document, post, task, title):
    content = document["paths"][f"/v1/{task}"]["post"]["requestBody"]["content"]
    answer = post(task, **content["application/json"]["examples"][title]["value"])
    assert answer["diagnostics"]["reliable"], answer["diagnostics"]


def test_the_document_is_valid_in_the_version_that_it_declares(document):
    assert document["openapi"].startswith("3.1.")
    assert [error.message for error in OpenAPIV31SpecValidator(document).iter_errors()] == []


def test_every_answer_has_a_schema_and_in_json_an_example_that_fits_it(document):
    """When an answer changes its shape, `python -m benchmarks.answers` renews the examples."""
    operations = [one for path in document["paths"].values() for one in path.values()]
    contents = [
        one["responses"]["200"]["content"] for one in operations if "200" in one["responses"]
    ]
    assert all(media["schema"] for content in contents for media in content.values())
    in_json = [content["application/json"] for content in contents if "application/json" in content]
    assert len(in_json) > len(TASKS)
    for media in in_json:
        validator = Draft202012Validator(media["schema"] | {"components": document["components"]})
        validator.validate(media["examples"]["answer"]["value"])


def test_no_optional_field_looks_required_to_a_client_generator(document):
    schemas = document["components"]["schemas"]
    for task in TASKS.values():
        fields = schemas[task.request.__name__]["properties"]
        assert [name for name, field in fields.items() if "default" in field] == []
    assert '`"systematic"`' in schemas["ResampleRequest"]["properties"]["scheme"]["description"]


def test_every_reference_resolves(client, document):
    names = set(re.findall(r'"#/components/schemas/([^"]+)"', client.get("/openapi.json").text))
    assert "FilterRequest" in names
    assert names <= set(document["components"]["schemas"])


def test_the_docs_page_loads_nothing_from_elsewhere(client):
    page = client.get("/docs").text
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(assets) >= 2
    assert all(path.startswith("/") and client.get(path).status_code == 200 for path in assets)


def test_each_built_in_has_an_example_that_runs_by_name_and_as_equations(client, post):
    models = client.get("/v1/models").json()["models"]
    assert len(models) == 12
    for model in models:
        by_name = post("filter", **model["example"], seed=1)
        written = post("filter", **model["example"] | {"model": model["equations"]}, seed=1)
        assert by_name == written
        assert by_name["diagnostics"]["reliable"], (model["name"], by_name["diagnostics"])


def test_the_listings(client):
    listed = client.get("/v1/distributions").json()
    distributions = {d["name"]: d for d in listed["distributions"]}
    joint = [law["name"] for law in listed["joint"]]
    assert sorted([*distributions, *joint, "log_density", "stationary"]) == sorted(LAWS)
    assert list(distributions["student_t"]["parameters"]) == ["df", "loc", "scale"]
    datasets = {d["name"]: d for d in client.get("/v1/datasets").json()["datasets"]}
    assert datasets["influenza"]["series"][:3] == [3, 8, 26]
    assert datasets["nile"]["index"][-1] == "1970"
    assert len(datasets["eur-sek"]["series"]) == len(datasets["eur-sek"]["index"]) == 768
