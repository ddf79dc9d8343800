"""Text files as people save them. Every number here is made up."""

import math
import random
from datetime import date, timedelta

import pytest

from service.problems import Problem
from service.series import SeriesQuery, read_series
from smc_engine import Control, LimitError

DAYS = ["2024-01-12", "2024-01-15", "2024-01-16"]
RETURNS = [1.980263, -0.985230]


def read(text, **query):
    data = text if isinstance(text, bytes) else text.encode()
    return read_series(data, SeriesQuery(**query), 1_000_000)


def refusal(text, **query):
    with pytest.raises(Problem) as caught:
        read(text, **query)
    assert caught.value.status == 422
    return caught.value


def dated(*cells, separator=";"):
    rows = [f"2024-01-{day + 13}{separator}{cell}" for day, cell in enumerate(cells)]
    return "\n".join([f"Date{separator}Close", *rows])


def with_dates(*dates):
    return "\n".join(["Date;Close", *(f"{when};{row}" for row, when in enumerate(dates))])


def skipped(answer):
    return [(each.row, each.reason) for each in answer.read_as.skipped_rows]


# What stands above the rows, a row from its date `d` and close `c`, and the column to be taken.
LAYOUTS = {
    "yahoo": ("Date,Open,Close,Adj Close,Volume", "{d},9.5,8.5,{c}.000000,800", "Adj Close"),
    "yfinance": ("Price,Close,High\nTicker,ABC,ABC\nDate,,", "{d},{c}.0,110.5", "Close"),
    "stooq": ("Date,Open,High,Low,Close,Volume\r", "{d},1,2,3,{c},4\r", "Close"),
    "fred": ("observation_date,DEXAB", "{d},{c}.0000", "DEXAB"),
    "ecb": ("Date,CYP,SEK,", "{d},N/A,{c},", "SEK"),
    "pandas": (",ABC", "{d},{c}.0", "ABC"),
    "nasdaq": ("Date, Close/Last, Volume, Open", "{d:%m/%d/%Y}, ${c}.00, 20, $9.1", "Close/Last"),
    "nordic": (
        "sep=;\nDatum;Högstakurs;Stängn.kurs;Genomsnittspris;Tot.vol.;Oms;\r",
        "{d};110,25;{c},00;;1;;",
        "Stängn.kurs",
    ),
    "investing": (
        '\ufeff"Date","Price","Open","High","Low","Vol.","Change %"',
        '"{d:%m/%d/%Y}","{c}.00","1,503.02","1,568.43","99.96","112.97M","2.04%"',
        "Price",
    ),
    "no header": ("", "{d}\t{c}", "column 2"),
    "title only": ("My prices", "{d},{c}", "column 2"),
    "details": ("Report\nAccount,123\nFrom,2024-01-12\nRows,3\nDate,Rate", "{d},{c}", "Rate"),
    "groups": (",Prices,Prices\nDate,Open,Close", "{d},1,{c}", "Close"),
    "units": ("When,Level\n(day),(m)", "{d},{c}", "Level"),
    "dates last": ("Exported,2024-02-01\nClose,Date", "{c},{d}", "Close"),
    "spaces": ("# day  level", "{d}   {c},0", "level"),
    "markdown": ("| Date | Close |\n|---|---|", "| {d} | {c} |", "Close"),
    "notes": ("Date,Close,Note", "{d},{c},lots 1 2 3 4 5 6", "Close"),
}


@pytest.mark.parametrize("order", ["oldest_first", "newest_first"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_returns(layout, order):
    top, row, column = LAYOUTS[layout]
    closes = zip(map(date.fromisoformat, DAYS), [100, 102, 101], strict=True)
    rows = [row.format(d=day, c=close) for day, close in closes]
    rows = rows if order == "oldest_first" else rows[::-1]
    answer = read("\n".join([top, *rows]), transform="percent_log_returns")
    assert answer.series == pytest.approx(RETURNS, abs=5e-7)
    assert answer.index == DAYS[1:]
    assert (answer.read_as.column, answer.read_as.order) == (column, order)


@pytest.mark.parametrize("encoding", ["utf_8", "utf_8_sig", "utf_16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_encodings_and_line_ends(encoding, line_end):
    lines = ["Datum;Högsta;Stängn.kurs", "2024-01-12;1;1\xa0000,5 €", "2024-01-15;1;999,25 €"]
    answer = read(line_end.join(lines).encode(encoding))
    assert answer.series == [1000.5, 999.25]
    assert (answer.read_as.column, answer.read_as.taken[0].unit) == ("Stängn.kurs", "€")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(
    ("name", "cell"),
    [("Pris", "12,50\xa0€"), ("å", "12,5"), ("°C", "12,5"), ("Größe", "£12,5"), ("µg/m³", "12,5")],
)
def test_a_short_file_is_decoded_by_rule(encoding, name, cell):
    answer = read(f"t;{name}\n1;{cell}\n2;{cell}".encode(encoding))
    assert (answer.series, answer.read_as.column) == ([12.5, 12.5], name)


@pytest.mark.parametrize("error", ["#N/A", "#SPILL!", "#WERT!", "#¡VALOR!", "#DIVISION/0!"])
def test_a_spreadsheet_error_is_a_step_and_no_comment(error):
    assert read(f"y\n{error}\n1\n{error}\n2\n{error}").series == [None, 1, None, 2, None]


@pytest.mark.parametrize("mark", ["null", ".", "N/A", "", "0,00", "#N/A", "-", "NaN"])
def test_a_holiday_gives_one_return_and_is_reported(mark):
    answer = read(dated(100, mark, 101), transform="percent_log_returns")
    assert answer.series == pytest.approx([0.995033], abs=5e-7)
    assert answer.index == ["2024-01-15"]
    assert skipped(answer) == [(3, "no_price")]
    assert read(dated(100, mark, 101)).series == [100, 0 if mark == "0,00" else None, 101]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,234,567", "12,34,567.5", "1,200"], [1234.5, 1234567, 1234567.5, 1200]),
        (["1.234,5", "1.200", "1 234,25", ",5"], [1234.5, 1200, 1234.25, 0.5]),
        (["1'234.5", "1’000"], [1234.5, 1000]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["-$2.5", "$-3", "($4.25)", "5-", "+6"], [-2.5, -3, -4.25, -5, 6]),
        (["1.5e-3", "2E+2", "1.0D1"], [0.0015, 200, 10]),
        (["112.97M", "2.36B", "1.1K"], [112_970_000, 2_360_000_000, 1100]),
        (["2.04%", "-1.12 %"], [2.04, -1.12]),
        (["−1.5", "−2", "１２.５"], [-1.5, -2, 12.5]),
        (["0.1", "37.50372314453125"], [0.1, 37.50372314453125]),
    ],
)
def test_number_spellings(cells, values):
    assert read("\ufeff" + dated(*cells)).series == values


@pytest.mark.parametrize(
    ("dates", "index"),
    [
        (["12/01/2024", "15/01/2024"], DAYS[:2]),
        (["1/12/24", "1/15/24"], DAYS[:2]),
        (["15-01-24", "16-01-24"], DAYS[1:]),
        (["01.02.2024", "02.02.2024"], ["2024-02-01", "2024-02-02"]),
        (["2024/1/12", "2024/1/15"], DAYS[:2]),
        (["20240112", "20240115"], DAYS[:2]),
        (["45303", "45306"], DAYS[:2]),
        (["12-Jan-24", "15 January 2024"], DAYS[:2]),
        (["Fri, Jan 12, 2024", "January 15th 2024"], DAYS[:2]),
        (["2 maj 2024", "3. Okt. 2024"], ["2024-05-02", "2024-10-03"]),
        (["2023M12", "Jan 2024"], ["2023-12", "2024-01"]),
        (["202312", "202401"], ["2023-12", "2024-01"]),
        (["2023Q4", "Q1 2024"], ["2023-10", "2024-01"]),
        (["1871", "1872"], ["1871", "1872"]),
        (["2024-01-12 00:00:00+09:00", "2024-01-15 00:00:00+09:00"], DAYS[:2]),
        (
            ["1/13/2024 12:30 AM", "1/13/2024 4:00 PM"],
            ["2024-01-13T00:30:00", "2024-01-13T16:00:00"],
        ),
        (
            ["2024-10-27T02:30+02:00", "2024-10-27T02:30+01:00"],
            ["2024-10-27T00:30:00Z", "2024-10-27T01:30:00Z"],
        ),
        (["1704187800", "1704187860"], ["2024-01-02T09:30:00Z", "2024-01-02T09:31:00Z"]),
        (["9:30:00.25", "10:00"], ["09:30:00.250", "10:00:00.000"]),
    ],
)
def test_date_spellings(dates, index):
    for step in (1, -1):
        answer = read(with_dates(*dates[::step]))
        assert (answer.index, answer.series) == (index, [0, 1][::step])


@pytest.mark.parametrize(
    ("text", "index"),
    [
        (
            "Date,Time,y\n2024-01-12,10:00,7\n2024-01-12,9:30,5",
            ["2024-01-12T09:30:00", "2024-01-12T10:00:00"],
        ),
        (
            "<DATE>,<TIME>,y\n20240112,093000,5\n20240112,100000,7",
            ["2024-01-12T09:30:00", "2024-01-12T10:00:00"],
        ),
        ("Year,Month,y\n2021,1,7\n2020,12,5", ["2020-12", "2021-01"]),
        ("Year,Quarter,y\n2020,3,5\n2020,4,7", ["2020-07", "2020-10"]),
        ("year,flow\n1872,7\n1871,5", ["1871", "1872"]),
        ("1871,5\n1872,7", ["1871", "1872"]),
        ("t,y\n0.5,5\n0.75,7", ["0.5", "0.75"]),
        (",0\n0,5\n1,7", ["0", "1"]),
        ('"y"\t"note"\n"1"\t5\tok\n"2"\t7\tok', ["1", "2"]),
        ("run,y\nb,5\na,7", ["b", "a"]),
        ("y\n5\n7", None),
        ("5\n7\n\nSource: made up", None),
        ("Kurs\n5,0\n7,00", None),
    ],
)
def test_tables_with_other_indexes_or_none(text, index):
    answer = read(text)
    assert (answer.series, answer.index) == ([5, 7], index)


def test_two_named_columns_of_integers_are_not_one_with_a_decimal_comma():
    assert read("a,b\n4,5\n3\n9,7", column=["b"]).series == [5, None, 7]


def test_a_falling_temperature_is_not_taken_for_time():
    answer = read("T,p\n21,5\n20,7\n19,6", column=["p"])
    assert (answer.series, answer.index) == ([5, 7, 6], None)


def test_every_row_that_is_left_out_is_reported():
    answer = read(
        "Prices\n\nDate,Close\n,USD\n2024-01-15,2\n,\n# checked\nDate,Close\n2024-01-12,1\n"
        "2024-01-16,3\nTotal,6\nSource: a, b, c"
    )
    assert (answer.series, answer.read_as.order) == ([1, 2, 3], "unsorted")
    reasons = ["title", "empty", "header", "empty", "comment", "header", "footer", "footer"]
    assert skipped(answer) == list(zip([1, 2, 4, 6, 7, 8, 11, 12], reasons, strict=True))


def test_empty_cells_are_a_step_and_a_blank_line_is_not():
    text = 'y\n1\n""\n2\n\n3\n\n'
    assert read(text).series == [1, None, 2, 3]
    assert read(text, empty_rows="missing").series == [1, None, 2, None, 3]
    assert read(text, empty_rows="skip").series == [1, 2, 3]


def test_two_sensors_and_a_covariate():
    text = "time,Sensor A,Sensor B,rain\n0,1.5,,0\n1,,2.5,3\n2,NA,NA,1"
    answer = read(text, column=["a:sensor a", "b:3", "rain"])
    assert answer.series == {"a": [1.5, None, None], "b": [None, 2.5, None], "rain": [0, 3, 1]}
    assert answer.read_as.columns == ["Sensor A", "Sensor B", "rain"]


def test_columns_are_transformed_one_by_one():
    text = "Date,A,B,rate\n2024-01-11,1,1,5\n2024-01-12,,,6\n2024-01-15,2,,7\n2024-01-16,4,8,8"
    answer = read(text, column=["A", "B", "r:rate:none"], transform="log_returns")
    assert answer.index == DAYS[1:]
    assert answer.series["A"] == pytest.approx([math.log(2)] * 2)
    assert answer.series["B"] == [None, pytest.approx(math.log(8))]
    assert answer.series["r"] == [7, 8]


def test_several_candidates_are_listed():
    problem = refusal("Date,USD,CYP,SEK,\n2024-01-12,1.1,N/A,11.2,")
    assert (problem.code, problem.members["columns"]) == ("column_required", ["USD", "SEK"])
    tickers = "Price,Close,Close\nTicker,A,B\nDate,,\n2024-01-12,1,2"
    assert refusal(tickers).members["columns"] == ["Close A", "Close B"]
    assert read(tickers, column=["Close B"]).series == [2]
    assert "Did you mean 'Close'?" in refusal(dated(1, 2), column=["y:Clsoe"]).detail


@pytest.mark.parametrize(
    ("text", "code", "row", "override", "series"),
    [
        (
            with_dates("01/02/2024", "02/01/2024"),
            "ambiguous_date",
            2,
            {"date_order": "mdy"},
            [0, 1],
        ),
        (
            with_dates("01/02/2024", "02/01/2024"),
            "ambiguous_date",
            2,
            {"date_order": "dmy"},
            [1, 0],
        ),
        (with_dates("24/01/15", "24/01/16"), "ambiguous_date", 2, {"date_order": "ymd"}, [0, 1]),
        (
            with_dates("23:00", "23:30", "0:00"),
            "ambiguous_date",
            4,
            {"index_column": "none"},
            [0, 1, 2],
        ),
        (with_dates(*DAYS, DAYS[2]), "repeated_date", 5, {"repeated_dates": "last"}, [0, 1, 3]),
        (
            with_dates(DAYS[2], *DAYS[::-1]),
            "repeated_date",
            3,
            {"repeated_dates": "first"},
            [3, 2, 1],
        ),
        (with_dates(DAYS[0], "2024-02-30"), "invalid_date", 3, {"skip_rows": "3-"}, [0]),
        (with_dates("soon", *DAYS[1:]), "invalid_date", 2, {"skip_rows": "2"}, [1, 2]),
        (dated(100, "closed", 101), "not_a_number", 3, {"missing": ["Closed"]}, [100, None, 101]),
        (dated("ca 100", 102, "x"), "not_a_number", 2, {"skip_rows": "4,2"}, [102]),
        ("y\nca 3\n1\n2", "not_a_number", 2, {"missing": ["ca 3", "2"]}, [None, 1, None]),
        (dated("1.234", "1.250"), "ambiguous_number", 2, {"decimal": "comma"}, [1234, 1250]),
        (dated("1,234", "1,250"), "ambiguous_number", 2, {"decimal": "comma"}, [1.234, 1.25]),
        (dated("1.5", "2,5", "3.5"), "mixed_decimal_marks", 3, {"skip_rows": "3"}, [1.5, 3.5]),
        (dated("2%", "0.03"), "mixed_units", 3, {"skip_rows": "3"}, [2]),
        (dated("1", "1e999"), "not_a_number", 3, {"skip_rows": "3"}, [1]),
        ("100,5\n102,25", "ambiguous_separator", 1, {"separator": "none"}, [100.5, 102.25]),
        (dated(100, "102,5", 101, separator=","), "ragged_row", 3, {"skip_rows": "3"}, [100, 101]),
    ],
)
def test_a_refusal_names_the_row_and_an_override_settles_it(text, code, row, override, series):
    problem = refusal(text)
    assert (problem.code, problem.members["row"]) == (code, row)
    assert f"Row {row}" in problem.detail
    assert read(text, **override).series == series


@pytest.mark.parametrize(
    ("text", "query", "code"),
    [
        ("<!DOCTYPE html>\n<html><body>1,2</body></html>", {}, "not_a_table"),
        ('{"error": 401}', {}, "not_a_table"),
        ("", {}, "no_data"),
        ("Date,Close\n", {}, "no_data"),
        ("Date,Open,Close\n2024-01-12,1,\n2024-01-15,2,", {}, "no_data"),
        ("year,flow\n1871,\n1872,", {}, "no_data"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", {}, "unsupported_file"),
        ('Date,Close,Note\n2024-01-12,1,\n2024-01-15,2,"a\n2024-01-16,3,', {}, "malformed_csv"),
        (dated(1, -2), {"transform": "log_returns"}, "negative_price"),
        (dated(1), {"transform": "log_returns"}, "no_data"),
        (dated(1, 2), {"column": ["my y:Close"]}, "invalid_name"),
        (dated(1, 2), {"column": ["Close", "close"]}, "repeated_column"),
    ],
)
def test_other_refusals(text, query, code):
    assert refusal(text, **query).code == code


def test_evidence_far_down_a_long_file_counts():
    days = [date(2000, 1, 1) + timedelta(step) for step in range(3000)]
    lines = [f"{day};1,250;{'' if row < 2999 else 7}" for row, day in enumerate(days)]
    lines[-1] = lines[-1].replace("1,250", "1,5")
    answer = read("\n".join(["Date;y;late", *lines, "Total;9;9"]))
    assert answer.series == [1.25] * 2999 + [1.5]
    assert answer.index == list(map(str, days))
    assert answer.read_as.columns == ["y", "late"]


def test_reading_is_counted_limited_and_cancellable():
    data = ("a,b,c\n" + "1.5,2.5,3.5\n" * 20_000).encode()

    def read_with(columns, **control):
        read_series(data, SeriesQuery(column=columns), 0, Control(**control))

    one, three, pulses = [], [], []
    read_with(["a"], on_claim=one.append, on_progress=pulses.append)
    read_with(["a", "b", "c"], on_claim=three.append)
    assert three[-1].bytes > one[-1].bytes
    assert len(pulses) > 10
    for limit in ({"max_bytes": one[-1].bytes}, {"max_seconds": one[-1].seconds}):
        with pytest.raises(LimitError):
            read_with(["a", "b", "c"], **limit)


def test_an_endless_line_is_refused_before_it_is_split():
    problem = refusal("y\n" + "1\n" * 2000 + "10," * 400_000)
    assert (problem.code, problem.members["row"]) == ("too_many_columns", 2002)


def random_file(generator):
    """A file in a random dialect, and the closes and dates that it holds."""
    pick = generator.choice
    start = date(1995, 1, 13) + timedelta(366 * generator.randrange(30))
    days = [start + timedelta(step) for step in range(15, 15 + generator.randrange(3, 30))]
    closes = [pick([None, *[generator.randrange(-(10**8), 10**8) / 100] * 7]) for _ in days]
    closes[1] = 1234.5
    separator, spelling = pick(",;\t|"), pick(["%Y-%m-%d", "%d.%m.%Y", "%b %d, %Y", "%Y%m%d"])
    marks = pick([("", "."), (",", "."), ("", ","), (".", ","), (" ", ","), ("'", ".")])
    money, gap = pick(["{}", "${}", "{} kr"]), pick(["", "NA", "null", "."])

    def spell(close):
        digits = f"{close:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]})
        return money.format(digits)

    rows = [
        [day.strftime(spelling), "7", gap if close is None else spell(close)]
        for day, close in zip(days, closes, strict=True)
    ][:: pick([1, -1])]
    rows = [["Date", "Volume", "Close"], *rows, *pick([[], [["Total", "99", ""]]])]
    order, quote_all = generator.sample(range(3), 3), pick([True, False])
    lines = [
        separator.join(
            f'"{row[place]}"' if quote_all or separator in row[place] else row[place]
            for place in order
        )
        for row in rows
    ]
    lines.insert(generator.randrange(1, len(lines)), pick(["", separator * 2]))
    lines = pick([[], ["Daily prices, 2024", ""], [f"Account{separator}12"]]) + lines
    return pick(["\n", "\r\n"]).join(lines), closes, list(map(str, days))


def test_any_dialect_gives_back_what_was_written():
    generator = random.Random(1)
    for _ in range(150):
        text, closes, days = random_file(generator)
        answer = read(text)
        assert (answer.series, answer.index) == (closes, days), text


def test_a_damaged_file_is_read_or_refused_but_never_crashes():
    generator = random.Random(2)
    for _ in range(250):
        data = bytearray(random_file(generator)[0].encode()[: generator.randrange(1, 300)])
        for _ in range(generator.randrange(6)):
            data[generator.randrange(len(data))] = generator.choice(b'09,.;:-"\n\t e#%\0\xff')
        try:
            answer = read(bytes(data))
        except Problem:
            continue
        assert all(value is None or math.isfinite(value) for value in answer.series)
        assert answer.index is None or len(set(answer.index)) == len(answer.series)


def test_a_missing_mark_stands_for_each_spelling_of_its_number_and_spares_the_keys():
    assert read(dated("-999,00", "1,5"), missing=["-999,0"]).series == [None, 1.5]
    assert read(dated("1E30", "1.5"), missing=["1e+30"]).series == [None, 1.5]
    text = "Date,age,n\n2024-01-01,Unknown,1\n2024-01-01,old,2\n2024-01-02,Unknown,unknown"
    assert read(text, where=["age:Unknown"], missing=["unknown"]).series == [1, None]


def test_a_row_that_is_left_out_need_not_hold_a_price():
    text = "Date,Close\n2024-01-01,-1\n2024-01-01,10\n2024-01-02,10\n2024-01-03,5\n2024-01-04,6"
    assert read(text, repeated_dates="last", transform="log_returns", skip_rows="6-5").series == [0]
