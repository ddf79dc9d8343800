"""Several series in a file, and headers that are hard to place. Every number here is made up."""

import random
from datetime import date, timedelta

import pytest

from tests.test_series import read, refusal, skipped

MONTHS = ["2022-11", "2022-12", "2023-01"]


def following(text, **query):
    """Every answer that a refusal's choices lead to."""
    members = refusal(text, **query).members
    name = members["override"]
    given = {each: [each] if name == "where" else each for each in members["choices"]}
    return {each: read(text, **query | {name: value}).series for each, value in given.items()}


@pytest.mark.parametrize("whens", [MONTHS, ["0", "1", "2"], ["1998", "1999", "2000"]])
@pytest.mark.parametrize("keys", [["north", "south"], ["07", "12"], ["", "a: b"]])
@pytest.mark.parametrize("arrangement", ["stacked", "interleaved", "newest_first"])
def test_a_long_table_is_asked_about_by_its_key(whens, keys, arrangement):
    rows = [(when, key, 10 * k + t) for k, key in enumerate(keys) for t, when in enumerate(whens)]
    if arrangement != "stacked":
        rows.sort(reverse=arrangement == "newest_first")
    text = "\n".join(["time,site,unit,y", *(f"{when},{key},kg,{y}" for when, key, y in rows)])
    assert "repeated_dates" not in refusal(text, column=["y"]).detail
    expected = {f"site:{keys[0]}": [0, 1, 2], f"site:{keys[1]}": [10, 11, 12]}
    assert following(text, column=["y"]) == expected


def test_a_key_is_found_however_far_down_it_changes():
    days = [date(2001, 1, 1) + timedelta(step) for step in range(1500)]
    rows = [f"{day},{code},{code + step}" for code in (1, 2) for step, day in enumerate(days)]
    answers = following("\n".join(["Date,Fund,Close", *rows]))
    assert answers == {"Fund:1": [*range(1, 1501)], "Fund:2": [*range(2, 1502)]}


def test_a_long_table_without_time():
    text = "land,plot,y\nX,a,1\nX,a,2\nX,b,7\nX,b,8"
    assert following(text) == {"plot:a": [1, 2], "plot:b": [7, 8]}
    assert read(text, index_column="none").series == [1, 2, 7, 8]
    assert following("y,plot\n1,a\n7,b\n2,a\n8,b") == {"plot:a": [1, 2], "plot:b": [7, 8]}
    assert following("id,y\n4,1\n4,2\n5,7\n5,8") == {"id:4": [1, 2], "id:5": [7, 8]}
    assert read("y,flag\n1,ok\n2,odd\n3,ok\n4,ok").series == [1, 2, 3, 4]


def test_merged_keys_get_no_advice_that_would_mix_or_cut_the_series():
    text = "land,month,y\nA,2022-11,1\n,2022-12,2\n,2023-01,3\nB,2022-11,4\n,2022-12,5\n,2023-01,6"
    detail = refusal(text).detail
    assert "skip_rows" in detail
    assert "where=" not in detail
    assert "repeated_dates" not in detail


def test_several_keys_in_any_order():
    rows = [
        f"{sex},{month},{age},{100 * s + 10 * a + t}"
        for s, sex in enumerate("FM")
        for a, age in enumerate(["young", "old"])
        for t, month in enumerate(MONTHS)
    ]
    random.Random(5).shuffle(rows)
    text = "\n".join(["sex,month,age,y", *rows, "Source: made up"])
    assert set(refusal(text, where=["sex:M"]).members["choices"]) == {"age:young", "age:old"}
    answer = read(text, where=["SEX:M", "3:old"])
    assert (answer.series, answer.index) == ([110, 111, 112], MONTHS)
    assert [reason for _, reason in skipped(answer)] == ["other_series"] * 10


def test_where_takes_any_of_a_columns_values_and_names_a_wrong_one():
    text = "month,land,kind,y\n2022-11,Old,a,1\n2022-12,New,a,2\n2022-12,Other,b,9"
    assert read(text, where=["land:Old", "land:New"]).series == [1, 2]
    assert read(text.replace("New", "ＯLD."), where=["land:Old"]).series == [1, 2]
    assert "Did you mean 'New'?" in refusal(text, where=["land:Old", "land:Neu"]).detail
    assert refusal(text, where=["country:Old"]).code == "unknown_column"
    assert refusal(text, where=["land:Old", "kind:b"]).code == "no_data"
    assert refusal(text + "\n2023-01,The, Old,a,3", where=["kind:a"]).code == "ragged_row"


@pytest.mark.parametrize("years_first", [True, False])
@pytest.mark.parametrize("count", [2, 40, 150])
def test_frequencies_in_one_column_are_asked_about(years_first, count):
    blocks = [
        [f"{1860 + n},{n}" for n in range(count)],
        [f"{1990 + n // 4} Q{n % 4 + 1},{n}.5" for n in range(8)],
        [f"1990 {name},-{n}" for n, name in enumerate(["JAN", "FEB", "MAR"], 1)],
    ]
    rows = [row for block in blocks[:: 1 if years_first else -1] for row in block]
    assert following("\n".join(["Title,Output", "Released,3 May 2011", *rows])) == {
        "year": list(range(count)),
        "quarter": [n + 0.5 for n in range(8)],
        "month": [-1, -2, -3],
    }


def test_a_frequency_that_the_file_lacks_is_refused():
    for text in ("y\n1\n2", "m,y\n2022-11,1\n2022-12,2"):
        assert refusal(text, frequency="week").members["override"] == "frequency"


def test_yearly_totals_among_compact_months():
    text = "period,y\n202211,1\n202212,2\n2022,30\n202301,3"
    assert following(text) == {"month": [1, 2, 3], "year": [30]}


@pytest.mark.parametrize(
    "below",
    ["\nYearly\n,y\n2022,50\n2023,60", "\nYear,Sum\n2022,50", "\nStatistic,Value\nSkew,4\nTop,9"],
)
def test_a_table_of_another_kind_below_is_left_out(below):
    answer = read(f",y\n202211,1\n202212,2\n202301,3\n{below}")
    assert (answer.series, answer.index) == ([1, 2, 3], MONTHS)
    assert "ends at row 4" in answer.read_as.notes[0]


def test_a_table_below_is_found_wherever_its_time_stands():
    text = "y,month\n1.5,202211\n2.5,202212\n\nYearly\ny,year\n4.0,2022"
    assert read(text).series == [1.5, 2.5]


def test_a_longer_table_below_says_that_there_is_one_above():
    rows = [f"2023-01-{day},{day}" for day in range(10, 20)]
    text = "\n".join(["Year,y", "2020,1", "2021,2", "2022,3", "", "Date,y", *rows])
    assert "add 5- to skip_rows" in read(text).read_as.notes[0]
    assert read(text, skip_rows="5-").series == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("m,y\n2022-11,1\n2022-12,2\n\nPage two\nm,y\n2023-01,3", [[1, 2], [3], [1, 2, 3]]),
        ("m,rain\n2022-11,1\n2022-12,2\nm,wind\n2023-01,3", [[1, 2], [3]]),
        ("y\n1\n2\n\ny\n3", [[1, 2], [3], [1, 2, 3]]),
        ("y\n1\n2\n\nz\n3", [[1, 2], [3]]),
    ],
)
def test_a_like_table_below_is_asked_about(text, answers):
    assert list(following(text).values()) == answers


def test_a_subtotal_does_not_end_the_table():
    text = "m,y\n2022-11,1\n2022-12,2\n\nSummary\nTotal,3\n2023-01,4"
    assert refusal(text).code == "ambiguous_rows"


ALIGNED = "\n2010   11    5.25    80\n2010   12    5.50    81\n2011    1    5.75    82"


@pytest.mark.parametrize(
    "header",
    ["#         mean level  days", "#            mean  no. of days", "year month mean sea level n"],
)
def test_names_that_do_not_line_up_are_not_used(header):
    answer = read(header + ALIGNED, column=["3"])
    assert (answer.series, answer.index) == ([5.25, 5.5, 5.75], ["2010-11", "2010-12", "2011-01"])
    assert answer.read_as.columns == ["column 3", "column 4"]


@pytest.mark.parametrize("header", ["#            mean   days", "#   year month mean days"])
def test_names_that_line_up_are_used(header):
    assert read(header + ALIGNED, column=["mean"]).series == [5.25, 5.5, 5.75]


@pytest.mark.parametrize("blank", ["", ",,"])
@pytest.mark.parametrize("place", [1, 2, 3])
def test_an_empty_row_in_the_header_changes_nothing(place, blank):
    lines = ["Price,Open,Close", "Ticker,ZZ,ZZ", "Date,,", "2024-01-12,1,5", "2024-01-15,2,6"]
    lines.insert(place, blank)
    answer = read("\n".join(lines))
    assert (answer.series, answer.read_as.columns) == ([5, 6], ["Open", "Close"])
    assert answer.read_as.index_column == "Date"
