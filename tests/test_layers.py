"""Imports go one way: service → computations → runtime → compiler → language and kernels."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

import smc_engine

ROOT = Path(smc_engine.__file__).parent.parent  # of the source, or of an installed wheel
PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"
WEB = ("service", "fastapi", "starlette", "pydantic", "dbos")
BELOW_RUNTIME = ("caching", "errors", "kernels", "language", "compiler")
PUBLIC = """
    BatchResult Budget DividedPlan Failure backtest batch
    Array Control Cost DATASETS DEFAULT_LIMITS DEFAULT_MODEL DISTRIBUTIONS Distribution
    ImportanceResult LimitError MAX_NESTING MAX_THREADS ModelError Plan SEED_LIMIT SmcError
    StudyResult TextLimits VIEWS built_in_example built_in_models checkpoint_steps choose_seed
    did_you_mean fit get_threads importance_sampling load_dataset load_kernels
    normalizing_constant parse_model particle_filter resample set_threads simulate smooth study
    Outline outline_model with_error
"""


def engine(*modules):
    return tuple(f"smc_engine.{module}" for module in modules)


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
        ("smc_engine/language", ("smc_engine", "numba"), engine("caching", "errors", "language")),
        ("smc_engine/compiler", ("smc_engine", "numba"), engine(*BELOW_RUNTIME)),
        (
            "smc_engine/runtime",
            ("smc_engine",),
            engine(*BELOW_RUNTIME, "results", "runtime", "shown"),
        ),
        ("smc_engine/sampling", engine("statespace", "integration", "fitting", "studies"), ()),
        ("smc_engine/statespace", engine("integration", "fitting", "studies"), ()),
        ("smc_engine/integration", engine("statespace", "fitting", "studies"), ()),
        ("service", ("numba", "benchmarks", "tests"), ()),
        ("service/tasks", ("service", "fastapi"), ("service.tasks", "service.problems")),
    ],
)
def test_a_layer_imports_only_from_below(folder, forbidden, allowed):
    found = list(imports(folder))
    assert found
    assert not [
        item for item in found if item[1].startswith(forbidden) and not item[1].startswith(allowed)
    ]


def test_the_service_uses_the_engines_public_names_only():
    assert sorted(smc_engine.__all__) == sorted(PUBLIC.split())
    used = {name for _, name in imports("service") if name.startswith("smc_engine.")}
    for path in (ROOT / "service").rglob("*.py"):
        used |= set(re.findall(r"\bsmc_engine\.\w+", path.read_text("utf-8")))
    assert used
    assert used <= set(engine(*smc_engine.__all__))


def test_the_engine_speaks_of_no_route():
    for path in (ROOT / "smc_engine").rglob("*.py"):
        assert not re.search(r"/v1|\bPOST\b|\bGET\b|\bHTTP\b", path.read_text("utf-8")), path


def test_no_text_reaches_pythons_own_compiler():
    for path in (*ROOT.glob("smc_engine/**/*.py"), *ROOT.glob("service/**/*.py")):
        names = {
            node.id
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.Name)
        }
        assert not names & {"eval", "exec", "compile", "pickle"}, path


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads(PYPROJECT.read_text())["tool"]["setuptools"]["packages"]
    markers = [*ROOT.glob("service/**/__init__.py"), *ROOT.glob("smc_engine/**/__init__.py")]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in markers}
    assert found | {"smc_engine.data"} <= set(listed)
