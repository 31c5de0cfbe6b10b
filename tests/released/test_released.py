"""Files as each format version wrote them. They are never regenerated: a new version adds a folder."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import irl
from irl.config.resolve import resolve_imitation
from irl.config.sources import read_settings
from irl.config.traits import Traits
from irl.runs.monitor import Monitor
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


def arrays_of(run):
    """Those that a run needs to go on. Feature matching is gone, and no clone is trained on."""
    unread = ("cloning.optimizer.", "reward.learner_mean", "reward.slope")
    arrays = load_file(run / "checkpoint/state.safetensors")
    return Counter(
        array.tobytes() for name, array in arrays.items() if not any(key in name for key in unread)
    )


@each_run
def test_a_run_keeps_its_weights_and_replay_and_says_once_that_it_is_old(run, tmp_path, caplog, monkeypatch):
    train = Monitor.train

    def saving_first(monitor, *arguments):
        monitor.save_checkpoint()
        assert arrays_of(run) <= arrays_of(monitor.folder)
        train(monitor, *arguments)

    monkeypatch.setattr(Monitor, "train", saving_first)
    before = irl.Run(run)
    steps = 2 * before.config.steps  # none for a run that only cloned
    resumed = irl.resume(shutil.copytree(run, tmp_path / "run"), steps=steps or None)
    assert resumed.metrics[: len(before.metrics)] == before.metrics
    assert resumed.metrics[-1]["step"] == steps
    if steps:
        monkeypatch.undo()
        irl.resume(resumed, steps=steps + 12)
        assert caplog.text.count("An earlier release began this run") == 1
        matched = json.loads((run / "config.json").read_text()).get("matching", {}).get("weight")
        assert ("without feature matching" in caplog.text) == bool(matched)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_runs_config_keeps_its_meaning_as_a_config_file(folder):
    settings = read_settings(folder / "sac/config.json")
    assert resolve_imitation(settings, Traits()) == irl.Run(folder / "sac").config


def test_a_new_run_starts_from_an_old_critic(tmp_path):
    old = VERSIONS[-1] / "sac"
    settings = {"demos": old / "demos-copy.h5", "start": {"critic": old}, "cloning": {"steps": 0}, "seed": 9}
    run = irl.train(config=old / "config.json", out=tmp_path, steps=0, **settings)
    ours, theirs = (load_file(folder / "checkpoint/state.safetensors") for folder in (run.path, old))
    critics = [name for name in theirs if "agent.critics." in name]
    assert critics and all(np.array_equal(ours[name], theirs[name]) for name in critics)
