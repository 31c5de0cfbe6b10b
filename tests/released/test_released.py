"""Files as each format version wrote them. They are never regenerated: a new version adds a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import irl
from irl.config.resolve import read_settings, resolve_imitation
from irl.config.traits import Traits
from tests.released import pump  # noqa: F401, registers its env

VERSIONS = sorted(Path(__file__).parent.glob("v*"))
each_run = pytest.mark.parametrize(
    "run",
    [run for folder in VERSIONS for run in sorted(folder.iterdir())],
    ids=lambda run: f"{run.parent.name}-{run.name}",
)


@each_run
def test_demos_policies_and_rewards_give_what_they_gave(run):
    expected, demos = json.loads((run / "expected.json").read_text()), irl.load_demos(run / "demos-copy.h5")
    np.testing.assert_allclose(demos.returns, expected["returns"])
    actions, _ = irl.load_policy(run).predict(demos.observations, deterministic=True)
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    if (run / "reward.safetensors").exists():
        rewards = irl.load_reward(run)(
            demos.observations, demos.actions, demos.next_observations, demos.truncated
        )
        np.testing.assert_allclose(rewards, expected["rewards"], rtol=1e-5, atol=1e-5)


@each_run
def test_a_run_goes_on_with_todays_code_and_says_so_once(run, tmp_path, caplog):
    before = irl.Run(run)
    steps = 2 * before.config.steps  # none for a run that only cloned
    resumed = irl.resume(shutil.copytree(run, tmp_path / "run"), steps=steps or None)
    assert resumed.metrics[: len(before.metrics)] == before.metrics
    assert resumed.metrics[-1]["step"] == steps
    irl.resume(resumed)
    assert caplog.text.count("An earlier release began this run") == (1 if steps else 0)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_runs_config_keeps_its_meaning_as_a_config_file(folder):
    settings = read_settings(folder / "sac/config.json")
    assert resolve_imitation(settings, Traits()) == irl.Run(folder / "sac").config
