"""POST /v1/series over HTTP."""

import asyncio

import httpx
import pytest
from fastapi import FastAPI

from service.direct import Gate
from service.series.route import make_router
from service.settings import Settings

app = FastAPI()
app.include_router(make_router(Gate(Settings())))
OPERATION = app.openapi()["paths"]["/v1/series"]["post"]
EXAMPLE = OPERATION["requestBody"]["content"]["text/plain"]["example"]


def post(query=""):
    async def send():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return await client.post(f"/v1/series?{query}", content=EXAMPLE)

    return asyncio.run(send())


def test_the_documented_example_succeeds_as_it_stands():
    body = post().json()
    assert body["series"] == [100.04, 99.2, None, 100.83, 101.72]
    assert body["index"] == [f"2024-03-0{day}" for day in range(4, 9)]
    assert body["read_as"]["columns"] == ["Open", "High", "Low", "Close", "Adj Close", "Volume"]


def test_several_columns_give_an_object():
    body = post("column=y:Adj+Close:percent_log_returns&column=volume:Volume").json()
    assert body["series"]["y"] == pytest.approx([-0.843209, 1.629792, 0.878803], abs=5e-6)
    assert body["series"]["volume"] == [1520900, 1388100, 1204300]


@pytest.mark.parametrize("query", ["colum=Close", "transform=returns", "skip_rows=a"])
def test_a_wrong_parameter_is_refused(query):
    response = post(query)
    assert response.status_code == 422
    assert query.split("=")[0] in response.text


def test_the_answer_goes_as_it_stands_into_other_requests(client):
    answer = client.post("/v1/series", content=EXAMPLE).json()
    theta = {"level_sd": 1, "noise_sd": 1, "start": 100}
    request = answer | {"model": "local-level", "theta": theta, "seed": 1}
    for task in ("filter", "smooth"):
        assert client.post(f"/v1/{task}", json=request).json()["index"] == answer["index"]
    mean = {"model": ["m ~ normal(100, 9)", "y[t] ~ normal(m, 1)"], "method": "mle", "seed": 1}
    fitted = client.post("/v1/fit", json=answer | mean).json()
    assert fitted["theta"]["m"] == pytest.approx(100.4475, abs=1e-3)
