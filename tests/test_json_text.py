"""JSON in blocks equals JSON at once."""

import json
import random

import numpy as np
import pytest
from pydantic_core import from_json

from service.problems import Problem, validated
from service.tasks import TASKS, json_text, schema

SCALARS = [1, -2.5e-7, 0.1, 10**30, None, True, "", "a,b", 'x],["', "\\", "é\n", "null"]


def document(rng, depth=0):
    kind, count = rng.randrange(5 if depth < 3 else 1), rng.randrange(9)
    if kind == 0:
        return rng.choice(SCALARS)
    if kind == 1:
        return {f"{rng.choice(SCALARS)}": document(rng, depth + 1) for _ in range(count)}
    if kind == 2:
        return rng.choices([None, [1.5, None], [2, 3], [[4], [5]]], [1, 9, 9, 1], k=4 * count)
    return [document(rng, depth + 1 if kind == 3 else 3) for _ in range(2 * count)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(json_text, "BLOCK_BYTES", 24)
    for module in json_text, schema:
        monkeypatch.setattr(module, "BLOCK_VALUES", 4)


def outcome(read, text):
    try:
        return repr(read(text))
    except ValueError:
        return "refused"


def test_random_documents_whole_and_damaged():
    rng, refused = random.Random(1), 0
    for _ in range(400):
        value = document(rng)
        assert json.loads(json_text.write_json(value)) == value
        text = json.dumps(value, indent=rng.choice([None, None, 1])).encode()
        assert repr(json_text.read_json(text)) == repr(value)
        for _ in range(5):
            at, mark = rng.randrange(len(text)), rng.choice([b"", *map(str.encode, ',[]{}":\\1')])
            damaged = text[:at] + mark + text[at + rng.randrange(3) :]
            assert outcome(json_text.read_json, damaged) == outcome(from_json, damaged), damaged
            refused += outcome(from_json, damaged) == "refused"
    assert refused > 1000


def test_no_call_into_a_library_gets_more_than_a_block(monkeypatch):
    sizes, dumps = [], json_text._at_once
    monkeypatch.setattr(json_text, "from_json", lambda t: sizes.append(len(t)) or from_json(t))
    monkeypatch.setattr(json_text, "_at_once", lambda v: sizes.append(6 * np.size(v)) or dumps(v))
    arrays = {"flat": np.arange(90.0), "rows": np.ones((30, 2)).T, "gaps": np.full(9, np.nan)}
    read = json_text.read_json(json_text.write_json({"each": [arrays]}))
    assert read == {"each": [{"flat": [*range(90)], "rows": [[1] * 30] * 2, "gaps": [None] * 9}]}
    assert max(sizes) <= 26
    assert len(sizes) < 120  # and not each value by itself


@pytest.mark.parametrize("series", [[1, None] * 5, [[1, None]] * 9, [[1, 2]] * 8 + [None]])
def test_a_long_column_keeps_its_values_and_a_mistake_its_place(series):
    request = TASKS["filter"].request
    checked = validated(request, {"series": series}).series
    assert json.loads(json_text.write_json(checked)) == series
    with pytest.raises(Problem, match=r"^series\[6\]: "):
        validated(request, {"series": [*series[:6], "7", *series[7:]]})
