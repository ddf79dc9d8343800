"""`smc run`."""

import csv
import json
import sys

import numpy as np
import pytest

import smc_engine
from service import cli

THETA = ["--theta=phi=0.9", "--theta=sigma=0.2", "--theta=beta=1"]
SLOPE = "b ~ normal(0, 10)\nsales[t] ~ normal(b * price[t], 1)\n"


@pytest.fixture
def smc(tmp_path, monkeypatch, capsys):
    """Runs the command on a file with this text, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slope.smc").write_text(SLOPE)

    def run(text, *options):
        (tmp_path / "in.csv").write_text(text)
        monkeypatch.setattr(sys, "argv", ["smc", "run", "in.csv", "--seed=1", *options])
        cli.main()
        return capsys.readouterr().out

    return run


def test_from_prices_to_each_format(smc, tmp_path):
    returns = np.random.default_rng(1).normal(0, 1, 30)
    prices = 100 * np.exp(np.cumsum([0, *returns]) / 100)
    lines = [f"2024-01-{day:02};{price}".replace(".", ",") for day, price in enumerate(prices, 1)]
    outputs = [f"-oout.{suffix}" for suffix in ("json", "csv", "PNG", "svg")]
    printed = smc("\n".join(["Date;Close", *lines[::-1]]), *THETA, "--horizon=3", *outputs)
    assert "y is column 'Close', as percent log returns" in printed
    assert len(printed.splitlines()) < 25

    answer = json.loads((tmp_path / "out.json").read_text())
    direct = smc_engine.particle_filter(None, [0.9, 0.2, 1], returns, seed=1).log_likelihood
    assert answer["log_likelihood"]["value"] == pytest.approx(direct.value, abs=5 * direct.se)
    assert f"{answer['filtered']['volatility']['mean'][-1]:.4g}" in printed
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["part"] for row in rows] == ["filtered"] * 30 + ["forecast"] * 3
    assert [float(row["y"]) for row in rows[:30]] == pytest.approx(returns)
    assert (tmp_path / "out.PNG").read_bytes().startswith(b"\x89PNG")
    assert "volatility" in (tmp_path / "out.svg").read_text()


def test_a_model_file_is_fitted_and_forecasts_the_rows_that_have_only_covariates(smc, tmp_path):
    smc("Price,Sales\n1,2.5\n2,3.5\n3,6\n10,\n20,", "--model=slope.smc", "-o", "out.json")
    answer = json.loads((tmp_path / "out.json").read_text())
    precision = 14 + 1 / 100
    slope, forecast = answer["fit"]["parameters"]["b"], answer["forecast"]["sales"]
    assert slope["mean"] == pytest.approx(27.5 / precision, abs=4 * slope["se"])
    assert answer["T"] == 3
    assert forecast["mean"] == pytest.approx(np.array([10, 20]) * 27.5 / precision, rel=0.03)
    assert forecast["sd"] == pytest.approx(np.sqrt(1 + np.array([100, 400]) / precision), rel=0.1)


@pytest.mark.parametrize(
    ("text", "options", "advice"),
    [
        ("Gold,Oil\n10,70\n11,71", [], "Choose with --column."),
        ("cases\n3\n0\n5", [], "--transform none for returns"),
        ("a\n1\n2", ["--model=local-levl"], "Did you mean 'local-level'?"),
        ("a\n1\n2", ["--model=lost.smc"], "lost.smc: No such file"),
        ("a\n1\n2", ["--decimal=dot"], "'point' or 'comma'"),
        ("a\n1\n2", ["--model=y[t] ~ normal(m, 1)"], "such as the line m ~ normal(0, 10)"),
        ("price,sales\n1,2\n3,", ["--model=slope.smc", "--horizon=5"], "the file has 1."),
        ("", [], "The file is empty.$"),
    ],
)
def test_a_refusal_speaks_of_the_commands_own_options(smc, text, options, advice):
    with pytest.raises(SystemExit) as caught:
        smc(text, *options)
    assert advice in f"{caught.value.code}$"


@pytest.mark.parametrize("output", ["out.pdf", "nowhere/out.png", "./in.csv"])
def test_a_wrong_output_is_refused_before_the_work(smc, tmp_path, output):
    with pytest.raises(SystemExit, match="2"):
        smc("y\n1\n-1", *THETA, "-o", output)
    assert (tmp_path / "in.csv").read_text() == "y\n1\n-1"
