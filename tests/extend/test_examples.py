"""The examples are short, use public names alone, and learn."""

import ast
import runpy

import pytest

import irl
from irl import extend
from tests.support.runs import ROOT

EXAMPLES = pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)


@EXAMPLES
def test_it_is_short_and_uses_public_names_alone(path):
    assert len(path.read_text().splitlines()) <= 80
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("irl"):
            assert node.module == "irl.extend" and {alias.name for alias in node.names} <= set(extend.__all__)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "irl":
            assert node.attr in irl.__all__


@EXAMPLES
def test_it_runs_at_a_small_budget(path, tmp_path, caplog):
    assert -1 < runpy.run_path(path)["main"](tmp_path, steps=1040) < 2 and "eagerly," not in caplog.text


@pytest.mark.slow
@EXAMPLES
def test_it_learns_pendulum_without_cloning(path, tmp_path, seed):
    assert runpy.run_path(path)["main"](tmp_path, seed=seed) > 0.7
