"""The playground and the docs page, in a real browser."""

import csv
import json
import os
import re
import shutil
import subprocess
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.harness import serving
from tests.browsing import DROP, assert_drawn, heading, press, tile, upload
from tests.browsing import browser as browser
from tests.browsing import page as page
from tests.browsing import playground as playground


def test_the_page_is_served_with_a_security_policy(client):
    for path, media_type in (("/", "text/html"), ("/static/js/main.js", "text/javascript")):
        headers = client.get(path).headers
        assert headers["content-type"].startswith(media_type)
        assert headers["content-security-policy"].startswith("default-src 'self';")
    assert client.get("/static/nothing.js").json()["code"] == "not_found"


def test_from_a_dropped_price_file_to_a_chart_and_a_forecast(playground):
    page, name = playground, "<img src=x>.csv"
    returns = np.random.default_rng(1).normal(0, 1.5, 60)
    prices = 100 * np.exp(np.cumsum([0, *returns]) / 100)
    days = (np.datetime64("2024-01-01") + np.arange(61)).astype(str)
    lines = [
        f"{day};1;{price:.6f}".replace(".", ",") for day, price in zip(days, prices, strict=True)
    ]
    page.evaluate(DROP, [name, "\n".join(["Date;Open;Close", *reversed(lines)])])

    expect(heading(page, f"Filter and forecast: {name}")).to_be_visible()
    expect(heading(page, "Posterior")).to_be_visible()
    expect(page.get_by_label("Column for y")).to_have_value("Close")
    for title in ("volatility, %", "Forecast of volatility, %", "Cumulative return, %", "beta"):
        assert_drawn(page, title)
    with page.expect_download() as download:
        press(page, "Download CSV")
    assert download.value.suggested_filename.endswith("src=x_-filter.csv")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [row["index"] for row in rows] == [*days[1:], *[""] * 20]
    assert [float(row["y"]) for row in rows[:60]] == pytest.approx(returns, abs=1e-5)
    shown = float(tile(page, "Latest volatility").inner_text().removesuffix("%"))
    assert shown == pytest.approx(float(rows[59]["volatility.mean"]), abs=0.005)
    expect(page.locator(".tiles div", has_text="Latest volatility")).to_contain_text(days[-1])
    shortfall = float(tile(page, "Expected shortfall").inner_text().removesuffix("%"))
    assert shortfall > float(tile(page, "value at risk").inner_text().removesuffix("%")) > 0


def test_a_model_with_arrays_is_fitted_and_gets_a_field_for_each_entry(playground):
    page = playground
    model = [
        "k in 1..2",
        "w[k] ~ normal(0, 1)",
        "x[t] = sum(k, w[k] * y[t-k])",
        "y[t] ~ normal(x[t], s)",
    ]
    page.fill("#equations", "\n".join([*model, "s ~ lognormal(0, 1)"]))
    labels = page.locator("#parameters label span")
    expect(labels).to_have_text(["w[1]", "w[2]", "s"])
    expect(heading(page, "Posterior")).to_be_visible()
    assert_drawn(page, "w[2]")


def test_an_ambiguous_file_is_settled_with_buttons(playground):
    page = playground
    for held in page.get_by_role("checkbox").all():
        held.check()
    text = "Day,Gold,Oil\n01/02/2024,10,70\n02/02/2024,10.1,71\n03/02/2024,10.05,70.5\n"
    upload(page, "two.csv", text)
    choices = page.get_by_role("alert").get_by_role("button", name=re.compile("^(Oil|Day first)$"))
    first = choices.inner_text()
    choices.click()
    choices.filter(has_not_text=first).click()
    expect(heading(page, "Filter and forecast: two.csv")).to_be_visible()
    expect(page.locator("#data-note")).to_contain_text("2 steps, 2024-02-02 to 2024-02-03")
    expect(page.get_by_label("Column for y")).to_have_value("Oil")


def test_one_series_of_a_long_table_is_picked_with_a_button(playground):
    page = playground
    for held in page.get_by_role("checkbox").all():
        held.check()
    rows = [f"2024-W0{week},{site},{(-1) ** week}" for week in (1, 2, 3) for site in "AB"]
    text = "\n".join(["week,site,y", *rows])
    upload(page, "long.csv", text)
    page.get_by_role("alert").get_by_role("button", name="Only rows with: site:B").click()
    expect(page.locator("#data-note")).to_contain_text("3 steps, 2024-W01 to 2024-W03")


def test_edited_equations_show_errors_at_their_line_and_copy_as_curl(playground):
    page = playground
    page.locator("#dataset").select_option("nile")
    expect(heading(page, "Filter and forecast: nile")).to_be_visible()
    lines = [
        "# it's $HOME",
        "x[0] ~ normal(1e3, sd=500)",
        "x[t] ~ normal(x[t-1], σ)",
        "",
        "wide = 123",
    ]
    page.get_by_label("Equations").fill("\n".join([*lines, "y[t] ~ nromal(x[t], wide)"]))
    expect(page.locator("#equation-lines .wrong")).to_have_text("y[t] ~ nromal(x[t], wide)")
    expect(page.locator("#equation-error")).to_contain_text("Did you mean 'normal'?")

    page.get_by_label("Equations").fill("\n".join([*lines, "y[t] ~ normal(x[t], wide)"]))
    expect(page.locator(".parameter")).to_have_text(["σ"])
    page.get_by_role("spinbutton", name="σ").fill("38")
    press(page, "Smooth")
    expect(heading(page, "Smoother: nile")).to_be_visible()
    press(page, "Copy as curl")
    command = page.locator("#curl").input_value()
    if not shutil.which("curl"):
        pytest.skip("The copied command needs curl.")
    direct = os.environ | {"no_proxy": "127.0.0.1"}
    answer = subprocess.run(["sh"], input=command.encode(), capture_output=True, env=direct).stdout
    shown = float(tile(page, "Log-likelihood").inner_text())
    assert json.loads(answer)["log_likelihood"]["value"] == pytest.approx(shown, abs=0.005)


def test_long_work_shows_progress_and_cancel_stops_its_job(playground, client):
    page = playground
    page.get_by_label("Particles").fill("5000000")
    with page.expect_response(lambda response: response.status == 202) as submitted:
        press(page, "Filter")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", re.compile(r"^0\.\d"))
    with page.expect_response("**/cancel"):
        press(page, "Cancel")
    expect(page.get_by_role("progressbar")).to_be_hidden()
    assert client.get(submitted.value.headers["location"]).json()["status"] == "cancelled"
    expect(page.get_by_role("button", name="Filter", exact=True)).to_be_focused()
    expect(page.get_by_text("Cancelled.")).to_be_visible()
    page.get_by_label("Particles").fill("")
    expect(heading(page, "Filter: eur-sek")).to_be_visible()
    expect(page.get_by_text("Cancelled.")).to_be_hidden()


def test_sliders_redraw_by_keyboard_on_a_narrow_screen(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{server.url}/#sampling")
    for dimension in (1, 2):
        note = page.locator(".tiles .note").first
        expect(note).to_contain_text(f"exact {4**dimension}")
        se = float(re.search(r"± ([\d.]+)", note.inner_text())[1])
        assert abs(float(tile(page, "Constant").inner_text()) - 4**dimension) < 4 * se
        assert_drawn(page, "Density of x[0]")
        page.get_by_role("slider", name="Dimensions").press("ArrowRight")
    page.get_by_label("Histogram of").select_option("2")
    assert_drawn(page, "Density of x[0] and x[1]")
    page.get_by_role("slider", name="Dimensions").press("Home")
    page.get_by_role("slider", name="Draws").press("Home")
    expect(page.locator(".badge")).to_have_text("Unreliable")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("link", name="Time series").press("Enter")
    assert_drawn(page, "volatility, %")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_key_is_asked_for_until_it_is_right(page):
    key = "a-long-enough-test-key"
    with serving(api_key=key) as guarded:
        page.goto(guarded.url)
        field = page.get_by_role("dialog").get_by_label("API key", exact=True)
        field.press("Escape")
        page.get_by_role("link", name="Importance sampling").click()
        field.fill("wrong")
        field.press("Enter")
        expect(page.get_by_text("That key was refused.")).to_be_visible()
        field.fill(key)
        field.press("Enter")
        page.get_by_role("link", name="Time series").click()
        expect(heading(page, "Filter and forecast: eur-sek")).to_be_visible()
        press(page, "Copy as curl")
        command = page.locator("#curl").input_value()
    assert "Bearer $SMC_API_KEY" in command
    assert key not in command


def test_the_playground_and_the_docs_page_work_under_a_prefix(page):
    paths, key = [], {"Authorization": "Bearer abc"}
    page.on("request", lambda request: paths.append(urlsplit(request.url).path))
    page.set_extra_http_headers(key)
    with serving(api_key="abc", path_prefix="/tools/smc") as proxied:
        page.goto(f"{proxied.url}/tools/smc")
        expect(heading(page, "Filter and forecast: eur-sek")).to_be_visible()
        page.goto(f"{proxied.url}/tools/smc/docs")
        page.locator(".opblock-summary-path", has_text="resample").click()
        page.locator("[data-param-name=Prefer] select").select_option("respond-async")
        with page.expect_response("**/v1/resample*") as submitted:
            page.get_by_role("button", name="Execute").click()
        location = submitted.value.headers["location"]
        assert location == f"/tools/smc/v1/jobs/{submitted.value.json()['id']}"
    assert [path for path in paths if not path.startswith("/tools/smc")] == []


def test_event_source_stops_when_its_job_has_ended(page, server, client):
    job = client.post("/v1/resample", json={"weights": [1]}, headers={"Prefer": "respond-async"})
    page.goto(f"{server.url}/health")
    follow = """path => new Promise(resolve => {
      const source = new EventSource(path), seen = [];
      source.onmessage = event => seen.push(JSON.parse(event.data).status);
      source.onerror = () => source.readyState === EventSource.CLOSED && resolve(seen);
      setTimeout(resolve, 30000, ["still reconnecting"]);
    })"""
    seen = page.evaluate(follow, f"{job.headers['location']}/events")
    assert (seen[-1], seen.count("succeeded")) == ("succeeded", 1)


def test_the_docs_page_runs_an_example_and_uploads_a_csv_file(page, server):
    page.goto(f"{server.url}/docs")
    page.locator(".opblock-summary-path", has_text="resample").click()
    documented = page.locator(".responses-table [data-code='200']")
    expect(documented).to_contain_text('"scheme": "systematic"')
    documented.get_by_role("tab", name="Schema").click()
    expect(documented).to_contain_text("ResampleResponse")
    page.get_by_role("button", name="Execute").click()
    answer = page.locator(".live-responses-table .response")
    expect(answer.locator(".response-col_status")).to_have_text("200")
    expect(answer).to_contain_text('"indices"')

    page.locator(".opblock-summary-path", has_text="resample").click()
    expect(page.locator(".info")).to_contain_text("Authorize")
    page.locator(".opblock-summary-path", has_text="/v1/series").click()
    expect(page.get_by_label("Request content type")).to_have_value("text/csv")
    page.set_input_files(
        "[type=file]", {"name": "a.csv", "mimeType": "text/csv", "buffer": b"y\n7.25\n8"}
    )
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table .response")).to_contain_text("7.25")
