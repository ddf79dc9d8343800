"""Keys, foreign pages, request ids, the log and the metrics."""

import asyncio
import json
import re
import socket

import httpx
import pytest
from pydantic import ValidationError

from benchmarks.deployment import Api, until, volatility
from service.app import create_app
from service.serving import with_key
from service.settings import Settings


def get(app, path, root_path="", peer="127.0.0.1", **headers):
    async def send():
        transport = httpx.ASGITransport(app, root_path=root_path, client=(peer, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.get(path, headers=headers)

    return asyncio.run(send())


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "example.test"}, "foreign_host"),
        ({"Host": "127.0.0.1.example.test:8000"}, "foreign_host"),
        ({"Origin": "https://example.test"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, "foreign_origin"),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, None),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, None),
    ],
)
def test_on_loopback_other_sites_are_refused(client, headers, code):
    response = client.post("/v1/resample", json={"weights": [1]}, headers=headers)
    assert (response.status_code, response.json().get("code")) == (403 if code else 200, code)


def test_a_proxy_can_be_named(monkeypatch):
    monkeypatch.setenv("SMC_ALLOWED_HOSTS", "one.test, Two.test")
    app = create_app(Settings())
    assert get(app, "/health", Host="two.test", Origin="https://two.test").status_code == 200
    assert get(app, "/health", Host="three.test").status_code == 403


def test_beyond_loopback_a_key_is_made_printed_and_needed(capsys):
    assert with_key(Settings()).api_key is None
    app = create_app(with_key(Settings(host="0.0.0.0")))
    key = capsys.readouterr().out.split()[-1]
    assert get(app, "/v1/models", Host="smc.test", Authorization=f"Bearer {key}").status_code == 200
    for wrong in ({}, {"Authorization": f"Bearer {key[:-1]}"}, {"Authorization": key}):
        response = get(app, "/v1/jobs", **wrong)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert all(get(app, page).status_code == 200 for page in ("/docs", "/health"))
    document = get(app, "/openapi.json").json()
    assert document["components"]["securitySchemes"]["key"]["scheme"] == "bearer"
    assert document["paths"]["/v1/filter"]["post"]["security"] == [{"key": []}]


@pytest.mark.parametrize("proxy", [{"allowed_hosts": "smc.test"}, {"path_prefix": "/smc"}])
def test_the_settings_for_a_proxy_call_for_a_key(proxy, capsys):
    assert get(create_app(Settings(**proxy)), "/v1/models").status_code == 401
    app = create_app(with_key(Settings(**proxy)))
    key = capsys.readouterr().out.split()[-1]
    assert get(app, "/v1/models").status_code == 401
    assert get(app, "/v1/models", Authorization=f"Bearer {key}").status_code == 200


@pytest.mark.parametrize(
    "header", ["Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "Via"]
)
def test_a_forwarded_request_needs_a_key(client, header):
    refusal = client.get("/v1/jobs", headers={header: "127.0.0.1"})
    assert refusal.status_code == 401
    assert "SMC_API_KEY" in refusal.json()["detail"]
    assert client.get("/health", headers={header: "127.0.0.1"}).status_code == 200


def test_a_proxy_that_adds_no_header_and_another_machine_need_a_key_too(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"GET /v1/jobs HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 401"
    assert get(create_app(Settings()), "/v1/models", peer="192.0.2.1").status_code == 401


@pytest.mark.parametrize("root_path", ["", "/smc", "/static"])
def test_whatever_is_not_listed_as_public_needs_the_key(root_path):
    app = create_app(Settings(api_key="abc"))
    app.get("/added-later")(lambda: "private")
    for path in ("/v1/models", "/added-later"):
        assert get(app, root_path + path, root_path).status_code == 401
        assert get(app, root_path + path, root_path, Authorization="Bearer abc").status_code == 200
    for path in ("/", "/health", "/static/icon.svg"):
        assert get(app, root_path + path, root_path).status_code == 200


@pytest.mark.parametrize("passed_on", ["", "/tools/smc"])
def test_the_pages_follow_a_prefix_whether_or_not_the_proxy_strips_it(passed_on):
    app = create_app(Settings(api_key="abc", path_prefix="/tools/smc/"))
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", get(app, f"{passed_on}/docs").text)
    assert "/tools/smc/openapi.json" in links
    for link in links:
        assert link.startswith("/tools/smc/")
        assert get(app, passed_on + link.removeprefix("/tools/smc")).status_code == 200
    assert get(app, f"{passed_on}/openapi.json").json()["servers"] == [{"url": "/tools/smc"}]
    assert get(app, "/tools/smc").headers["location"] == "/tools/smc/"
    assert get(app, f"{passed_on}/v1/models").status_code == 401
    assert get(app, f"{passed_on}/v1/models", Authorization="Bearer abc").status_code == 200
    assert "/tools/smc/docs" in get(app, f"{passed_on}/static/none").json()["detail"]


@pytest.mark.parametrize("prefix", ["smc", "//smc.test", "/a b", "/a/..", "/v1", "/static/smc"])
def test_an_unusable_prefix_is_refused(prefix):
    with pytest.raises(ValidationError, match="path_prefix"):
        Settings(path_prefix=prefix)


def test_a_chosen_key_is_kept_secret_and_needed_on_loopback_too(capsys):
    assert with_key(Settings(host="0.0.0.0", api_key="abc")).api_key.get_secret_value() == "abc"
    assert capsys.readouterr().out == ""
    assert get(create_app(Settings(api_key="abc")), "/v1/models").status_code == 401


@pytest.mark.parametrize("url", ["mysql://host/jobs", "postgresql://host:port/jobs", "sqlite://"])
def test_an_unusable_database_url_is_refused(url):
    with pytest.raises(ValidationError, match="postgresql://USER"):
        Settings(database_url=url)


def test_a_crash_goes_to_the_log_and_not_to_the_client(caplog):
    app = create_app(Settings())

    @app.get("/v1/crash")
    def crash():
        raise RuntimeError("a private detail")

    response = get(app, "/v1/crash")
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    assert response.headers["x-request-id"] in response.json()["detail"]
    assert "private" not in response.text
    assert "a private detail" in caplog.text


def test_a_request_is_logged_under_its_id_and_counted(server):
    counter = 'smc_requests_total{method="POST",route="/v1/filter",status="422"}'
    with Api(server) as api:
        made = api.post("/v1/filter", json=volatility(0), headers={"X-Request-ID": "a b"})
        before = api.metric(counter)
        given = api.post("/v1/filter", json=volatility(0), headers={"X-Request-ID": "trace-7"})
        assert api.metric(counter) == before + 1
    assert given.headers["x-request-id"] == "trace-7"
    assert made.headers["x-request-id"].isalnum()
    line = until(lambda: [x for x in server.log.read_text().splitlines() if "trace-7" in x])[0]
    assert json.loads(line).items() >= {"path": "/v1/filter", "status": 422}.items()
