"""Clients that stop sending, stop reading or stay connected hold only so much, for so long."""

import gzip
import http.client
import json
import socket
import time
from contextlib import ExitStack, closing, suppress

import pytest

from benchmarks.deployment import Api, until, volatility
from benchmarks.harness import serving

RESERVED = "smc_memory_reserved_bytes"
LONG_ANSWER = json.dumps(
    {"model": "y[t] ~ normal(0, 1)", "T": 600_000, "seed": 1}
)  # 12 MB, more than the sockets hold


@pytest.fixture(scope="module")
def impatient():
    limits = {"stall_seconds": 1.5, "max_event_streams": 2, "max_body_bytes": 2_000_000}
    with serving(threads=1, run_jobs=False, **limits) as running:
        yield running


@pytest.fixture
def api(impatient):
    with Api(impatient) as connected:
        yield connected


@pytest.fixture
def connection(impatient):
    with closing(http.client.HTTPConnection("127.0.0.1", impatient.port, timeout=30)) as made:
        made.connect()
        made.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        yield made


@pytest.mark.parametrize("trickle", [b"", b" "])
def test_a_stalled_upload_gives_its_memory_back(api, connection, trickle):
    connection.request("POST", "/v1/filter", b" " * 500_000, {"Content-Length": "1000000"})
    until(lambda: api.metric(RESERVED) == 1_000_000)

    def given_back():
        with suppress(ConnectionError):
            connection.sock.sendall(trickle)
        return api.metric(RESERVED) == 0

    until(given_back, seconds=20)
    response = connection.getresponse()
    assert (response.status, json.load(response)["code"]) == (408, "body_stalled")


def test_an_upload_that_keeps_going_may_take_longer(api):
    def slowly():
        for _ in range(5):
            yield b" " * 300_000
            time.sleep(0.4)
        yield b'{"weights": [1]}'

    assert api.post("/v1/resample", content=slowly()).status_code == 200


def test_an_unread_answer_is_counted_until_it_is_dropped(api, connection):
    connection.request("POST", "/v1/simulate", LONG_ANSWER)
    response = connection.getresponse()
    assert api.metric(RESERVED) == response.length > 10_000_000
    until(lambda: api.metric(RESERVED) == 0, seconds=20)
    with closing(response), pytest.raises((http.client.IncompleteRead, ConnectionError)):
        response.read()


def test_an_answer_that_is_read_steadily_may_take_longer(api, connection):
    connection.request("POST", "/v1/simulate", LONG_ANSWER)
    response, pieces = connection.getresponse(), []
    while piece := response.read(1_000_000):
        pieces.append(piece)
        time.sleep(0.2)
    assert len(json.loads(b"".join(pieces))["series"]["y"]) == 600_000
    assert api.metric(RESERVED) == 0


def test_a_request_whose_head_never_ends_is_dropped(connection):
    connection.sock.sendall(b"POST /v1/filter HTTP/1.1\r\nHo")
    assert connection.sock.recv(1) == b""


def test_the_limit_on_a_body_holds_when_it_is_unpacked(api):
    packed = gzip.compress(b" " * 2_000_001)
    response = api.post("/v1/filter", content=packed, headers={"Content-Encoding": "gzip"})
    assert (response.status_code, response.json()["code"]) == (413, "body_too_large")


def test_event_streams_are_capped_and_a_closed_one_makes_room(api):
    waiting, ended = (f"/v1/jobs/{api.submit(volatility(10))}" for _ in range(2))
    api.post(f"{ended}/cancel")

    def status():
        with api.stream("GET", f"{waiting}/events") as stream:
            return stream.status_code

    with ExitStack() as streams:
        opened = [streams.enter_context(api.stream("GET", f"{waiting}/events")) for _ in range(2)]
        assert [*(stream.status_code for stream in opened), status()] == [200, 200, 503]
        assert api.get(f"{ended}/events").status_code == 200
    until(lambda: status() == 200, seconds=20)
