"""Time as agencies write it, and steps that a file skips. Every number here is made up."""

import random
from datetime import date, timedelta

import pytest

from tests.test_series import read, refusal

WEEKS = ["2020-W52", "2020-W53", "2021-W01"]


def table(header, whens, step=1):
    """A column y of 0, 1, ... beside `whens`."""
    return "\n".join([f"{header},y", *[f"{when},{y}" for y, when in enumerate(whens)][::step]])


@pytest.mark.parametrize(
    ("header", "spelling"),
    [
        ("when", "{}-W{:02}"),
        ("when", "{}W{:02}"),
        ("when", "{}w{}"),
        ("when", "{} week {}"),
        ("when", "{}U{:02}"),
        ("when", "{}-S{:02}"),
        ("when", "KW {1}/{0}"),
        ("when", '"Week {1}, {0}"'),
        ("year_week", "{}-{:02}"),
        ("YearWeekISO", "{}-W{:02}"),
        ("epiweek", "{}{:02}"),
        ("Vecka", "{}_{}"),
        ("Week", "{1}/{0}"),
        ("Year,Week", "{},{}"),
        ("ISO_WEEK,ISO_YEAR", "{1},{0}"),
        ("Jahr,KW", "{},KW{:02}"),
        ("MMWR Year,MMWR Week", "{}.0,{}.0"),
    ],
)
def test_week_spellings(header, spelling):
    whens = [spelling.format(*week) for week in [(2020, 52), (2020, 53), (2021, 1)]]
    for step in (1, -1):
        answer = read(table(header, whens, step))
        assert (answer.series, answer.index) == ([0, 1, 2], WEEKS)


def test_weeks_agree_with_the_standard_library():
    generator = random.Random(4)
    for _ in range(30):
        start = date(1950, 1, 1) + timedelta(generator.randrange(40_000))
        days = [start + timedelta(7 * week) for week in range(120)]
        weeks = [f"{day:%G-W%V}" for day in days]
        kept = [week for week in weeks[1:-1] if generator.random() < 0.9 or week.endswith("53")]
        kept = [weeks[0], *kept, weeks[-1]]
        answer = read(table("when", kept, -1))
        assert answer.index == weeks
        assert answer.series == [kept.index(week) if week in kept else None for week in weeks]
        assert read(table("when", [f"{day:%G-W%V-%u}" for day in days])).index == [*map(str, days)]


def test_american_weeks_have_their_week_53_in_other_years():
    weeks = [(2014, 52), (2014, 53), *((2015, week) for week in range(1, 53)), (2016, 1)]
    answer = read(table("YEAR,WEEK", [f"{year},{week}" for year, week in weeks]))
    assert answer.index == [f"{year}-W{week:02}" for year, week in weeks]
    assert refusal(table("when", ["2018-W52", "2018-W53"])).members["row"] == 3


@pytest.mark.parametrize(
    ("header", "whens", "index"),
    [
        ("", ["199912", "200001"], ["1999-12", "2000-01"]),
        ("month", ["199912", "200001"], ["1999-12", "2000-01"]),
        ("n,Periode", ["x,199912", "x,200001"], ["1999-12", "2000-01"]),
        ("ym", [f"20010{m}" for m in range(1, 8)], [f"2001-0{m}" for m in range(1, 8)]),
        ("season", ["2009/10", "2010/11"], ["2009", "2010"]),
        ("season", ["1999-00", "2000-01"], ["1999", "2000"]),
        ("År,Månad", ["1999,dec", "2000,januari"], ["1999-12", "2000-01"]),
        ("Year,Period", ["1999,M12", "2000,M01"], ["1999-12", "2000-01"]),
        ("Year,Qtr", ["1999,Q4", "2000,Q1"], ["1999-10", "2000-01"]),
        (
            "YEAR,DOY",
            ["2000,365", "2000,366", "2001,1"],
            ["2000-12-30", "2000-12-31", "2001-01-01"],
        ),
        (
            "date,hour",
            ["2000-01-05,9", "2000-01-05,10"],
            ["2000-01-05T09:00:00", "2000-01-05T10:00:00"],
        ),
        (
            "week,ending",
            ["2021-W01,2021-01-09", "2021-W02,2021-01-16"],
            ["2021-01-09", "2021-01-16"],
        ),
        (",", ["1999,11", "1999,12", "2000,1"], ["1999-11", "1999-12", "2000-01"]),
        (",", ["1999,3", "1999,4", "2000,1"], ["1999-07", "1999-10", "2000-01"]),
        (",", ["1999,51", "1999,52", "2000,1"], ["1999-W51", "1999-W52", "2000-W01"]),
        (
            ",,",
            ["1999,12,30", "1999,12,31", "2000,1,1"],
            ["1999-12-30", "1999-12-31", "2000-01-01"],
        ),
    ],
)
def test_other_calendars(header, whens, index):
    for step in (1, -1):
        answer = read(table(header, whens, step), column=["y"])
        assert (answer.series, answer.index) == (list(range(len(index))), index)


@pytest.mark.parametrize(
    ("header", "whens"),
    [
        ("season", ["2018-2019", "2019-2020", "2020-2021"]),
        ("Date", ["3 Rajab", "4 Rajab", "5 Rajab"]),
        ("Fiscal year end", ["FY19", "FY20", "FY21"]),
        ("FY", ["FY19", "FY20", "FY21"]),
        ("name", ["2H19", "1H20", "2H20"]),
        ("half", ["2019H2", "2020H1", "2020H2"]),
        ("name", ["Nov", "Dec", "Jan"]),
        ("place,term", ["A,Spring 2020", "A,Fall 2020", "A,Spring 2021"]),
        ("week", ["51", "52", "1"]),
        ("at", ["23:00", "23:30", "0:00"]),
    ],
)
def test_time_that_gives_no_order_is_asked_about(header, whens):
    for step, order in ((1, "oldest_first"), (-1, "newest_first")):
        text = table(header, whens, step)
        assert order in refusal(text).members["choices"]
        answer = read(text, order=order)
        assert answer.series == [0, 1, 2]
        assert answer.index == [when.split(",")[-1] for when in whens]


def test_dates_that_do_not_exist_are_not_read_in_file_order_unasked():
    text = table("when", ["2020-14", "2020-15"], -1)
    assert "index_column=none" not in refusal(text).detail
    assert read(text, order="newest_first").series == [0, 1]


def test_row_numbers_do_not_vouch_for_the_order():
    assert refusal(",half,y\n0,2020H2,5\n1,2020H1,4").members["override"] == "order"


def test_unnamed_serial_dates_give_the_order():
    text = table("", [45300, 45301, 45302, 45303, 45306, 45307], -1)
    assert read(text).series == list(range(6))


@pytest.mark.parametrize(
    ("header", "whens"),
    [
        ("ts", [1704187800, 1704187860]),
        ("eventTime", [1704187800000, 1704187860000]),
        ("date_id", [20240106, 20240113]),
        ("Data", [20240106, 20240113]),
        ("Week ending", [240106, 240113]),
        ("decimal year", [2001.292, 2001.375]),
        ("Quarter", [20194, 20201, 20202]),
        ("yr,mo,dy,hr,mn", ["2024,1,2,0,0", "2024,1,2,0,10"]),
    ],
)
def test_time_in_plain_numbers_gives_the_order(header, whens):
    assert read(table(header, whens, -1)).series == list(range(len(whens)))


def test_a_date_that_a_spreadsheet_hid_is_no_comment():
    assert refusal(table("date", ["2024-01-12", "########", "2024-01-16"])).members["row"] == 3


def test_a_measurement_may_be_named_like_time():
    for name in ("HR", "kW", "Min", "Day high", "Cases this week"):
        assert read(table(name, [30000, 25000, 21000]), column=["y"]).series == [0, 1, 2]
    assert read("year,kW\n1901,9\n1902,10").index == ["1901", "1902"]
    assert read("lane,time\n4,9.8\n2,9.6\n7,9.9", column=["time"]).series == [9.8, 9.6, 9.9]
    assert read("year,day\n1901,99\n1902,104", column=["day"]).index == ["1901", "1902"]


def test_order_serves_only_where_no_time_tells():
    assert read("y\n3\n2\n1", order="newest_first").series == [1, 2, 3]
    assert read(table("when", WEEKS), order="newest_first").series == [0, 1, 2]


@pytest.mark.parametrize(
    "index",
    [
        ["2020-W51", "2020-W52", "2020-W53", "2021-W01", "2021-W02"],
        ["2020-10", "2020-11", "2020-12", "2021-01", "2021-02"],
        ["2020-01", "2020-04", "2020-07", "2020-10", "2021-01"],
        ["1998", "1999", "2000", "2001", "2002"],
        ["2024-02-10", "2024-02-17", "2024-02-24", "2024-03-02", "2024-03-09"],
        ["2023-11-01", "2023-12-01", "2024-01-01", "2024-02-01", "2024-03-01"],
        ["2023-11-30", "2023-12-29", "2024-01-31", "2024-02-29", "2024-03-28"],
        ["2019-12-31", "2020-12-31", "2021-12-31", "2022-12-31", "2023-12-31"],
    ],
)
def test_a_skipped_period_is_a_missing_step(index):
    kept = index[:3] + index[4:]
    text = table("year" if len(index[0]) == 4 else "date", kept, -1)
    answer = read(text)
    assert (answer.series, answer.index) == ([0, 1, 2, None, 3], index)
    assert index[3] in answer.read_as.notes[0]
    assert read(text, empty_rows="skip").index == kept
    assert read(text, transform="log_returns").index == kept[2:]


@pytest.mark.parametrize(
    "index",
    [
        ["2024-01-11", "2024-01-12", "2024-01-15", "2024-01-16"],
        ["2024-01-11", "2024-02-20", "2024-03-02", "2024-07-16"],
        ["2020-01", "2020-02", "2020-07", "2021-04"],
        ["2020-01", "2020-02", "2020-03", "2200-04"],
    ],
)
def test_days_and_irregular_series_gain_no_steps(index):
    assert read(table("date", index)).index == index


def test_times_in_two_named_zones_are_not_sorted_by_their_clocks():
    times = [
        f"2024-10-27 {time}" for time in ("01:30 CEST", "02:30 CEST", "02:10 CET", "03:00 CET")
    ]
    problem = refusal(table("when", times))
    assert (problem.code, problem.members["row"]) == ("ambiguous_date", 4)
    assert read(table("when", times), order="oldest_first").series == [0, 1, 2, 3]
    assert read(table("when", [times[0], times[3]], -1)).series == [0, 1]


def test_unix_time_in_nanoseconds():
    answer = read(table("time", [1704067200 * 10**9, 1704067260 * 10**9]))
    assert answer.index == ["2024-01-01T00:00:00Z", "2024-01-01T00:01:00Z"]
