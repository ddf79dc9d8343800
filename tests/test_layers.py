"""Imports go one way: service → engine → language → kernels."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
WEB = ("service", "fastapi", "starlette", "pydantic", "dbos", "matplotlib")


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden", "allowed"),
    [
        ("smc_engine", WEB, ()),
        ("smc_engine/kernels", ("smc_engine", "scipy"), ("smc_engine.kernels",)),
        (
            "smc_engine/language",
            ("smc_engine", "numba"),
            ("smc_engine.language", "smc_engine.kernels", "smc_engine.errors"),
        ),
        ("service", ("smc_engine.kernels", "numba", "benchmarks", "tests"), ()),
        ("service/tasks", ("service", "fastapi"), ("service.tasks", "service.problems")),
    ],
)
def test_a_layer_imports_only_from_below(folder, forbidden, allowed):
    found = list(imports(folder))
    assert found
    assert not [
        item for item in found if item[1].startswith(forbidden) and not item[1].startswith(allowed)
    ]


def test_no_text_reaches_pythons_own_compiler():
    for path in (*ROOT.glob("smc_engine/**/*.py"), *ROOT.glob("service/**/*.py")):
        names = {
            node.id
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.Name)
        }
        assert not names & {"eval", "exec", "compile", "pickle"}, path


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    markers = [*ROOT.glob("service/**/__init__.py"), *ROOT.glob("smc_engine/**/__init__.py")]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in markers}
    assert found | {"smc_engine.data"} <= set(listed)
