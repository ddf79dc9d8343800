"""HTTP as other clients speak it."""

import gzip
import json
import random
import zlib

import pytest

from benchmarks.deployment import AS_JOB, Api

BODY = {"weights": [0.2, 0.8], "N": 5, "seed": 1}
TEXT = json.dumps(BODY)
PLAIN = TEXT.encode()
GZIP = {"Content-Encoding": "gzip"}
H2C = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (PLAIN, H2C),
        (gzip.compress(PLAIN), GZIP),
        (gzip.compress(PLAIN[:9]) + gzip.compress(PLAIN[9:]), GZIP),
        (zlib.compress(PLAIN), {"Content-Encoding": "Deflate"}),
        (TEXT.encode("utf-8-sig"), {}),
        (TEXT.encode("utf-16"), {}),
        (gzip.compress(TEXT.encode("utf-8-sig")), GZIP),
    ],
    ids=["h2c", "gzip", "two members", "deflate", "byte-order mark", "utf-16", "both"],
)
def test_a_body_gives_the_same_answer_however_it_is_sent(server, content, headers):
    with Api(server) as api:
        for path in ("/v1/resample", "/v1/resample?format=csv"):
            expected = api.post(path, json=BODY).raise_for_status().content
            assert api.post(path, content=content, headers=headers).content == expected
        job = api.post("/v1/resample", content=content, headers=headers | AS_JOB).json()
        assert not api.differs(job["id"], BODY, "resample")
    assert "upgrade" not in server.log.read_text().lower()


def test_a_long_compressed_file_arrives_whole_wherever_it_is_cut(client):
    rng = random.Random(1)
    values = [rng.choice([1.5, 22.25]) for _ in range(120_000)]
    packed = gzip.compress("\n".join(["y", *map(str, values)]).encode())
    cuts = [0, *sorted(rng.sample(range(len(packed)), 20)), len(packed)]
    pieces = (packed[cuts[i] : cuts[i + 1]] for i in range(21))
    assert client.post("/v1/series", content=pieces, headers=GZIP).json()["series"] == values


@pytest.mark.parametrize(
    ("content", "headers", "status", "code", "hint"),
    [
        (gzip.compress(PLAIN), {}, 400, "invalid_json", "Content-Encoding: gzip"),
        (gzip.compress(PLAIN)[:-3], GZIP, 400, "invalid_encoding", "ends too early"),
        (PLAIN, GZIP, 400, "invalid_encoding", "not the gzip"),
        (PLAIN, {"Content-Encoding": "br"}, 415, "unsupported_encoding", "gzip or deflate"),
        (TEXT.encode("utf-16")[:-1], {}, 400, "invalid_json", "utf-16"),
    ],
    ids=["no header", "cut", "not packed", "brotli", "cut utf-16"],
)
def test_a_body_that_cannot_be_decoded(client, content, headers, status, code, hint):
    response = client.post("/v1/resample", content=content, headers=headers)
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert hint in response.json()["detail"]


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        (f"/v1/jobs/{'0' * 32}", {"GET", "DELETE"}),
        ("/v1/filter", {"POST"}),
        ("/", {"GET", "HEAD"}),
        ("/static/icon.svg", {"GET", "HEAD"}),
    ],
)
def test_allow_names_every_method_of_a_path(client, path, allowed):
    response = client.put(path)
    assert (response.status_code, set(response.headers["allow"].split(", "))) == (405, allowed)


def test_a_label_of_any_size_is_echoed(post):
    answer = post("filter", theta=[0.9, 0.2, 1], series=[0.1, None], index=[1, 10**30], N=8)
    assert answer["index"] == [1, 10**30]
