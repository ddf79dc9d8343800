"""The manual's examples run, and its links lead somewhere."""

import json
import re
import sys
from pathlib import Path

import pytest

from service import cli
from smc_engine.language.distributions import DISTRIBUTIONS
from smc_engine.language.functions import FUNCTIONS

ROOT = Path(__file__).parent.parent
PAGES = {
    path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def examples(pattern):
    return [
        pytest.param(found, id=f"{path.stem}-{number}")
        for path, text in PAGES.items()
        if path.stem != "exercises"  # test_exercises.py runs these, and checks their answers too
        for number, found in enumerate(re.findall(pattern, text, re.DOTALL))
    ]


@pytest.mark.parametrize("example", examples(r"`POST /v1/([\w-]+)`\s+```json\n(.*?)```"))
def test_a_request_succeeds_reliably(post, example):
    task, body = example
    diagnostics = post(task, **json.loads(body))["diagnostics"]
    assert diagnostics["reliable"], diagnostics


@pytest.mark.parametrize("code", examples(r"```python\n(.*?)```"))
def test_a_python_example_runs(code, capsys):
    exec(code, {})
    assert capsys.readouterr().out


def test_the_readme_shows_the_answer_that_its_request_gets(post):
    body, shown = re.search(
        r"-d '(.*?)'\n```.*?```json\n(.*?)```", PAGES[ROOT / "README.md"], re.DOTALL
    ).groups()
    answer, shown = post("filter", **json.loads(body)), json.loads(shown.replace(", ...", ""))
    assert shown["method"] == answer["method"]
    assert shown["log_likelihood"] == pytest.approx(answer["log_likelihood"], abs=5e-5)
    for field, values in shown["filtered"]["x"].items():
        assert values == pytest.approx(answer["filtered"]["x"][field][:2], abs=5e-3)
    assert shown["diagnostics"] == answer["diagnostics"]


def test_the_readmes_command_runs_its_model(tmp_path, monkeypatch, capsys):
    pattern = r"```smc\n(.*?)```.*?\n(smc run .*?)\n"
    model, command = re.search(pattern, PAGES[ROOT / "README.md"], re.DOTALL).groups()
    (tmp_path / "river.smc").write_text(model, "utf-8")
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    fixed = ["--theta=step=15", "--theta=noise=127", "--seed=1"]  # a fit would take seconds
    monkeypatch.setattr(sys, "argv", [*command.split(), *fixed])
    cli.main()
    assert "Reliable." in capsys.readouterr().out
    assert (tmp_path / "nile.png").read_bytes().startswith(b"\x89PNG")


def test_links_lead_to_files_and_headings():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            page = (path.parent / target).resolve() if target else path
            assert page.exists(), (path.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles
                ], (path.name, anchor)


def test_the_language_page_lists_every_function_and_distribution():
    page = PAGES[ROOT / "docs" / "language.md"]
    assert set(FUNCTIONS) <= set(re.findall(r"\w+", page))
    for name, distribution in DISTRIBUTIONS.items():
        assert f"`{name}({', '.join(distribution.parameters)}" in page
