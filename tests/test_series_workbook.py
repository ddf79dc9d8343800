"""XLSX workbooks: ordinary, damaged and oversized."""

import io
import random
import sys
import zipfile
from datetime import date, datetime
from subprocess import Popen

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from service.problems import Problem
from service.series import SeriesQuery, read_series
from smc_engine import Control, LimitError

LIMIT = 1_000_000
PRICES = [
    ["Date", "Open", "Close"],
    [date(2024, 1, 16), 1, 101],
    [date(2024, 1, 15), 1, 102],
    [date(2024, 1, 12), 1, 100],
]


def workbook(epoch=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    book.epoch = epoch or book.epoch
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        if isinstance(rows, dict):
            for address, value in rows.items():
                sheet[address] = value
        else:
            for row in rows:
                sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def read(data, **query):
    return read_series(data, SeriesQuery(**query), LIMIT)


def refusal(data, **query):
    with pytest.raises(Problem) as caught:
        read(data, **query)
    return caught.value


def repacked(data, change):
    with zipfile.ZipFile(io.BytesIO(data)) as source:
        parts = {name: source.read(name) for name in source.namelist()}
    change(parts)
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as target:
        for name, content in parts.items():
            target.writestr(name, content)
    return saved.getvalue()


@pytest.mark.parametrize(
    "sheets",
    [
        {"Data": PRICES},
        {"Data": PRICES, "epoch": CALENDAR_MAC_1904},
        {"Data": [[], [None, "Prices"], [], *([None, *row] for row in PRICES), [None, "Sum", 3]]},
        {"Data": [list(map(str, row)) for row in PRICES]},
        {"Notes": [["Made up"], ["Version", 2]], "Data": PRICES, "Empty": []},
    ],
)
def test_a_workbook_gives_the_same_returns(sheets):
    answer = read(workbook(**sheets), transform="percent_log_returns")
    assert answer.series == pytest.approx([1.980263, -0.985230], abs=5e-7)
    assert answer.index == ["2024-01-15", "2024-01-16"]
    assert (answer.read_as.sheet, answer.read_as.column) == ("Data", "Close")


def test_stored_numbers_ignore_the_decimal_mark_of_typed_ones():
    cells = [1.234, "2,5", "#DIV/0!", 1e-7]
    rows = [[datetime(2024, 1, 12, hour), cell] for hour, cell in enumerate(cells)]
    answer = read(workbook(Data=[["When", "y"], *rows]))
    assert answer.series == [1.234, 2.5, None, 1e-7]
    assert answer.index[:2] == ["2024-01-12T00:00:00", "2024-01-12T01:00:00"]


def test_an_error_names_the_row_as_the_spreadsheet_does():
    problem = refusal(workbook(Data={"C5": "y", "C6": 1, "C7": "oops", "C8": 2}))
    assert (problem.code, problem.members["row"]) == ("not_a_number", 7)


def test_two_tables_need_a_choice():
    data = workbook(A=PRICES, B=[["y"], [1], [2], [3]])
    assert refusal(data).members["sheets"] == ["A", "B"]
    assert read(data, sheet="b").series == read(data, sheet="2").series == [1, 2, 3]
    assert refusal(data, sheet="C").code == "unknown_sheet"


@pytest.mark.parametrize("address", ["XFD1048576", "CA1000000", "AZ900000"])
def test_one_far_away_cell_is_refused_before_the_sheet_is_allocated(address):
    problem = refusal(workbook(Data={"A1": "y", "A2": 1, address: 2}))
    assert (problem.status, problem.code) == (413, "workbook_too_large")


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#REF!"])
def test_an_error_cell_is_a_step_wherever_it_stands(error):
    data = workbook(Data=[["y"], [error], [1], [error], [2], [error]])
    for rule in (None, "skip"):
        assert read(data, empty_rows=rule).series == [None, 1, None, 2, None]


@pytest.mark.parametrize("stray", [{"F9000": "ok"}, {"F9000": 7}, {"A9000": "ok"}, {"C5": "ok"}])
def test_a_stray_cell_adds_no_steps(stray):
    assert read(workbook(Data={"A1": "y", "A2": 4, "A3": 5, "A4": 6} | stray)).series == [4, 5, 6]


def test_the_first_value_does_not_vanish_unremarked():
    assert refusal(workbook(Data={"B1": "y", "B2": "ca 3", "B3": 4, "F9": "x"})).members["row"] == 2
    data = workbook(Data={"A1": "y", "A3": 4, "A4": 5})
    assert "empty_rows=missing" in read(data).read_as.notes[0]
    assert read(data, empty_rows="missing").series == [None, 4, 5]


def test_a_number_far_below_its_column_is_asked_about():
    data = workbook(Data={"A1": "y", "A2": 4, "A3": 5, "A900": 6})
    assert "skip_rows=900-" in refusal(data).detail
    assert read(data, skip_rows="900-").series == [4, 5]
    assert read(data, empty_rows="missing").series == [4, 5, *[None] * 896, 6]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the claim")
def test_a_far_cell_that_the_estimate_misses_cannot_take_more_than_was_claimed():
    def respell(parts):
        name = "xl/worksheets/sheet1.xml"
        parts[name] = parts[name].replace(b'r="AZ900000"', b'r = "AZ900000"')

    problem = refusal(repacked(workbook(Data={"A1": "y", "A2": 1, "AZ900000": 2}), respell))
    assert problem.code == "workbook_too_large"
    assert "than its size suggests" in problem.detail


def test_the_empty_part_of_a_sheet_is_counted():
    def read_within_100_mb(address):
        data = workbook(Data={"A1": "y", "A2": 1, address: "note"})
        return read_series(data, SeriesQuery(), LIMIT, Control(max_bytes=100e6))

    assert read_within_100_mb("J50").series == [1]
    with pytest.raises(LimitError):
        read_within_100_mb("J500000")


def test_a_cancelled_reading_ends_its_process(monkeypatch):
    started = []

    def never_ending(_, **options):
        started.append(Popen([sys.executable, "-c", "import time; time.sleep(60)"], **options))
        return started[0]

    def stop(_):
        if started:
            raise InterruptedError

    monkeypatch.setattr("service.series.workbook.Popen", never_ending)
    with pytest.raises(InterruptedError):
        read_series(workbook(Data=PRICES), SeriesQuery(), LIMIT, Control(on_progress=stop))
    assert started[0].returncode not in (None, 0)


def test_the_unpacked_size_is_capped():
    data = repacked(workbook(Data=PRICES), lambda parts: parts.update(padding=bytes(LIMIT)))
    assert len(data) < LIMIT / 100
    assert (refusal(data).status, refusal(data).code) == (413, "workbook_too_large")


def test_other_archives_and_old_workbooks_are_named():
    data = workbook(Data=PRICES)
    assert refusal(data[:500]).code == "unreadable_workbook"
    assert refusal(repacked(data, lambda parts: parts.pop("xl/workbook.xml"))).status == 422
    assert refusal(b"\xd0\xcf\x11\xe0" + bytes(600)).code == "unsupported_file"


def test_a_damaged_workbook_is_read_or_refused_but_never_crashes():
    generator, data = random.Random(3), workbook(Data=PRICES)

    def damage(parts):
        name = generator.choice(["xl/worksheets/sheet1.xml", "xl/workbook.xml", "xl/styles.xml"])
        content = bytearray(parts[name])
        content[generator.randrange(len(content))] = generator.choice(b'09AZ<>"-e')
        parts[name] = bytes(content)

    outcomes = set()
    for _ in range(30):
        try:
            outcomes.add(read(repacked(data, damage)).read_as.format)
        except Problem as problem:
            outcomes.add(problem.code)
    assert {"xlsx", "unreadable_workbook"} <= outcomes
