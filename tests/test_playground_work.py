"""The playground shows what belongs to its controls, and loses nothing."""

import re

import pytest
from playwright.sync_api import Page, expect

from tests.browsing import browser as browser
from tests.browsing import heading, press, tile, upload
from tests.browsing import page as page
from tests.browsing import playground as playground

MEAN = "m ~ normal(0, 100)\ncases[t] ~ normal(m, noise)"
COUNTS = "week,cases\n2024-W01,3\n2024-W02,0\n2024-W03,5\n2024-W04,4"
JOBS = re.compile(r"/v1/(fit|jobs/\w+)$")
RESULT = "Filter and forecast: counts.csv"


def value(page, name):
    return page.get_by_role("spinbutton", name=name, exact=True)


def badges(page):
    return page.locator(".badge:visible")


def alert(page):
    return page.locator(".message:visible")


@pytest.fixture
def working(playground):
    """With a file, equations and one held value; the other has been fitted."""
    page = playground
    page.fill("#equations", MEAN)
    upload(page, "counts.csv", COUNTS)
    value(page, "noise").fill("2")
    page.get_by_title("Hold noise").check()
    expect(heading(page, RESULT)).to_be_visible()
    expect(badges(page)).to_have_text(["Reliable", "Reliable"])
    return page


def stall_jobs(page):
    """Jobs seem to run until `page.unroute(JOBS)`. Gives the ids that submissions get."""
    submitted = []

    def running(route):
        job = route.fetch().json() if route.request.method == "POST" else {}
        submitted.extend([job["id"]] if job else [])
        route.fulfill(json=job | {"status": "running", "progress": 0.5})

    page.route(JOBS, running)
    return submitted


def leave_and_go_back(page):
    page.route("**/docs", lambda route: route.fulfill(body="The real page takes seconds to load."))
    page.get_by_role("link", name="API docs").click()
    page.wait_for_url("**/docs")
    page.go_back()


def expect_halfway(page):
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.5")


def test_a_reload_and_back_keep_the_file_the_equations_and_the_values(working):
    page = working
    page.get_by_label("Steps ahead").fill("7")
    expect(tile(page, "In 7 steps")).to_be_visible()
    shown, fitted = page.locator(".tiles").inner_text(), value(page, "m").input_value()
    assert float(fitted) == pytest.approx(3, abs=0.5)

    for come_back in (Page.reload, leave_and_go_back):
        come_back(page)
        expect(heading(page, RESULT)).to_be_visible()
        assert page.locator(".tiles").inner_text() == shown
        expect(page.locator("#equations")).to_have_value(MEAN)
        expect(value(page, "m")).to_have_value(fitted)
        expect(page.get_by_title("Hold noise")).to_be_checked()
        expect(page.get_by_label("Particles")).to_have_value("")

    page.on("dialog", lambda question: question.accept())
    press(page, "Start over")
    expect(heading(page, "Filter and forecast: eur-sek")).to_be_visible()
    expect(page.get_by_role("option", name=re.compile("edited|counts"))).to_have_count(0)


def test_an_unreliable_fit_marks_the_smoother_and_its_download(working):
    page, verdict = working, {"reliable": False, "problems": [{"code": "c", "message": "Stuck."}]}
    page.route("**/result", lambda r: r.fulfill(json=r.fetch().json() | {"diagnostics": verdict}))
    page.fill("#equations", f"{MEAN}\nx[t] ~ normal(m, 1)".replace("(m, noise", "(x[t], noise"))
    press(page, "Smooth")
    expect(badges(page)).to_have_text(["Unreliable", "Unreliable"])
    expect(page.get_by_text("The bands include the uncertainty")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Download CSV")
    assert download.value.suggested_filename == "counts-smooth.csv"
    assert download.value.path().read_text().splitlines()[-1].endswith(",false")


def test_the_sampler_keeps_its_target_over_back_and_a_preset_and_names_d(page, server):
    page.goto(f"{server.url}/#sampling")
    page.get_by_label("Log density").fill("-sum(abs(x))")
    page.locator("[name=preset]").select_option("The unit cube")
    leave_and_go_back(page)
    expect(page.locator("[name=preset]")).to_have_value("The unit cube")
    expect(page.locator(".tiles .note").first).to_contain_text("exact 1")
    page.get_by_role("slider", name="Dimensions").fill("9")
    expect(alert(page)).to_contain_text("At D = 20,")
    page.locator("[name=preset]").select_option("Flat on [0, 4], edited")
    expect(page.get_by_label("Log density")).to_have_value("-sum(abs(x))")


def test_a_built_in_and_a_passing_typo_erase_nothing(working):
    page = working
    page.locator("#model").select_option("local-level")
    page.locator("#model").select_option("stochastic-volatility, edited")
    expect(page.locator("#equations")).to_have_value(MEAN)
    page.fill("#equations", MEAN.replace("noise", "nois"))
    expect(alert(page)).to_contain_text("such as the line “nois ~ normal(0, 10)”, or a value.")
    expect(badges(page).filter(has_not_text="Out of date")).to_have_count(0)
    expect(page.get_by_role("button", name="Download CSV")).to_have_count(0)
    page.fill("#equations", MEAN)
    expect(badges(page)).to_have_text(["Reliable", "Reliable"])
    expect(value(page, "noise")).to_have_value("2")
    expect(page.get_by_title("Hold noise")).to_be_checked()


def test_results_follow_a_typed_value_and_an_edit_during_a_fit(working):
    page = working
    page.locator(".chart", has_text="Forecast of cases").locator(".u-over").hover()
    low, high = re.search(
        r"90%: (\S+) to (\S+)", page.locator(".readout:visible").inner_text()
    ).groups()
    assert float(high) - float(low) == pytest.approx(2 * 1.645 * (4 + 1) ** 0.5, rel=0.05)  # not √4
    value(page, "m").fill("10")
    expect(tile(page, "In 20 steps")).to_have_text("10")
    expect(heading(page, "Posterior")).to_be_hidden()

    stall_jobs(page)
    press(page, "Fit and forecast")
    page.fill("#equations", MEAN.replace("(m,", "(m + 50,"))
    expect_halfway(page)
    with page.expect_response("**/cancel"):
        page.fill("#equations", MEAN.replace("(m,", "(m - 50,"))
    page.unroute(JOBS)
    expect(badges(page)).to_have_text(["Reliable", "Reliable"])
    assert float(value(page, "m").input_value()) == pytest.approx(53, abs=0.5)


def test_a_fit_outlives_a_dropped_connection_a_reload_and_another_horizon(working):
    page = working
    jobs = stall_jobs(page)
    value(page, "noise").fill("3")
    expect_halfway(page)
    page.reload()
    expect_halfway(page)
    page.get_by_label("Steps ahead").fill("5")
    page.context.set_offline(True)
    page.unroute(JOBS)
    expect(page.get_by_text("No connection")).to_be_visible()
    page.context.set_offline(False)
    expect(tile(page, "In 5 steps")).to_be_visible()
    expect(heading(page, "Posterior")).to_be_visible()
    assert (len(jobs), len(set(jobs))) == (2, 1)


def test_counts_are_not_left_as_returns_under_a_model_of_counts(playground):
    page = playground
    for held in page.get_by_role("checkbox").all():
        held.check()
    upload(page, "counts.csv", COUNTS)
    expect(alert(page)).to_contain_text("looks like counts")
    assert "=" not in alert(page).inner_text()
    press(page, "Log-returns, %")
    expect(page.locator("#data-note")).to_contain_text("2 steps")
    page.fill("#equations", "cases[t] ~ poisson(3)\ndeaths[t] ~ binomial(cases[t], 0.1)")
    expect(page.get_by_label("Column for cases")).to_have_value("cases")
    expect(page.get_by_label("Column for deaths")).to_have_value("")
    expect(badges(page)).to_have_text(["Reliable"])
    assert float(tile(page, "Log-likelihood").inner_text()) == pytest.approx(-8.574, abs=1e-3)


def test_a_covariate_is_asked_for_and_its_last_rows_are_forecast(playground):
    page = playground
    page.fill("#equations", "y[t] ~ normal(2 * price[t], 0.001)")
    upload(page, "shop.csv", "y,Cost\n2,1\n4,2\n,5\n,8")
    press(page, "Cost is price")
    expect(tile(page, "In 2 steps")).to_have_text("16")
    expect(tile(page, "Method")).to_have_text("Exact")


def test_a_phone_shows_the_first_result_a_tapped_value_and_an_error(page, server):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(server.url)
    expect(tile(page, "Latest volatility")).to_be_in_viewport()
    chart = page.locator(".chart", has=page.get_by_role("img", name="Chart: volatility, %"))
    chart.locator(".u-over").click()
    readout = chart.locator(".readout")
    expect(readout).to_have_text(re.compile(r"^2023-\d\d-\d\d: mean 0\..* 90%: .* 50%: 0\.\d+ to"))
    expect(readout).to_be_in_viewport(ratio=1)
    assert readout.evaluate("box => box.scrollWidth <= box.clientWidth")

    press(page, "Choose the data and model ↓")
    upload(page, "two.csv", "Gold,Oil\n10,70\n11,71")
    expect(alert(page)).to_contain_text("several numeric columns")
    expect(alert(page)).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Column for y")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
