"""Runs docs/guide.md, block by block."""

import re
import runpy
import shlex
import sys

import numpy as np
import pytest

import irl
from tests.support.runs import ROOT


@pytest.mark.learning
def test_the_guide_leads_from_a_log_to_an_exported_policy(seed, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    output, variables = "", {}
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/guide.md").read_text(), re.DOTALL):
        if language == "python":
            (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(text)
        elif language == "text":
            assert output == text
        for program, *arguments in map(shlex.split, text.splitlines() if language == "sh" else []):
            if program == "python":
                variables = runpy.run_path(*arguments)
                continue
            seeding = ["--seed", seed] if arguments[0] == "train" else []
            code, output, errors = cli(*arguments, *seeding)
            assert code == 0, errors

    expected, _ = irl.load_policy("runs/tank").predict([[0.8, 1.2]], deterministic=True)
    np.testing.assert_allclose(variables["valve"], expected, atol=1e-5)
    assert expected > 0.6  # more than holds the wanted level, since the tank is below it
