import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

import irl
from irl.config.default import PolicyConfig
from irl.config.more import DIAYNConfig
from irl.core.conditioning import with_condition
from irl.more.diayn import SkillClassifier
from irl.nets.actor import Actor
from irl.tasks.skills import Skills
from tests.support import oracle
from tests.support.runs import assert_resumes_exactly, box_spaces, tiny_expert

SMALL = tiny_expert(method="diayn", diayn={"skills": 3, "hidden": [8], "updates_per_step": 0.5})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return irl.train(env="Homing-v0", out=tmp_path_factory.mktemp("diayn"), **SMALL)


def test_the_reward_and_the_loss_match_numpy():
    actor = Actor(with_condition(box_spaces(), Skills(4)), PolicyConfig(hidden=(4,)))
    classifier = oracle.scramble(SkillClassifier(actor, DIAYNConfig(skills=4, columns=(0, 2), hidden=(5,))))
    batch, skills = oracle.random_batch(np.random.default_rng(0), (6,), 7, 2), [0, 3, 1, 1, 2, 0]
    batch.next_obs[:, 3:] = torch.eye(4)[skills]
    w = oracle.as_float64(classifier)

    def log_q(w):
        states = oracle.standardise(w, "actor.normalizer", batch.next_obs.double().numpy())[:, [0, 2]]
        return log_softmax(oracle.relu_net(w, "net", states), axis=-1)[range(6), skills]

    np.testing.assert_allclose(classifier.reward(batch).detach(), log_q(w) - np.log(1 / 4), atol=1e-5)
    loss = classifier.update(batch.next_obs, torch.tensor(0.0))["loss"]
    assert loss.item() == pytest.approx(-log_q(w).mean(), rel=1e-5)


@pytest.mark.parametrize("agent", ["sac", "ppo"])
def test_it_resumes_exactly(agent, tmp_path):
    assert_resumes_exactly(irl.train, tmp_path, at=72, env="Homing-v0", agent=agent, **SMALL | {"steps": 144})


def test_a_skill_is_recorded_as_plain_demos(run, cli, tmp_path):
    code, _, errors = cli("record", run.path, "--episodes", 1, "--out", tmp_path / "demos.h5")
    assert code == 2 and "--skill 0 to 2" in errors
    assert cli("record", run.path, "--skill", 2, "--episodes", 1, "--out", tmp_path / "demos.h5")[0] == 0
    demos = irl.load_demos(tmp_path / "demos.h5")
    whole = {"observation": demos.observations, "task": np.full(demos.steps, 2)}
    np.testing.assert_allclose(
        irl.load_policy(run).predict(whole, deterministic=True)[0], demos.actions, atol=1e-6
    )
    irl.load_policy(run, skill=2).save(file := tmp_path / "skill.safetensors")
    np.testing.assert_array_equal(irl.record(file, episodes=1).actions, demos.actions)


def test_a_skill_that_is_not_there_is_named(run):
    with pytest.raises(irl.InputError, match="skills are 0 to 2"):
        irl.evaluate(run, skill=3)
    with pytest.raises(irl.InputError, match="this policy has none"):
        irl.evaluate("Pendulum-v1", skill=0)


@pytest.mark.parametrize("command", ["recovery", "distill", "ask"])
def test_commands_about_rewards_say_that_it_has_none(command, run, cli, tmp_path):
    out = tmp_path / ("reward.safetensors" if command == "distill" else "page.html")
    code, _, errors = cli(command, run.path, "--out", out)
    assert code == 2 and "diayn" in errors, errors


@pytest.mark.parametrize(
    ("given", "need"),
    [
        ({"env": "irl/PixelReach-v0"}, "needs observations that are vectors"),
        ({"env": "irl/PointTasks-v0"}, "learned in a single task"),
        ({"env": lambda: gym.make_vec("Homing-v0", 2)}, "not a vector env"),
        ({"env": "Homing-v0", "demos": "demos.h5"}, "leave out --demos"),
        ({"env": "Homing-v0", "diayn": {"columns": [1]}}, "columns are 0 to 0"),
    ],
)
def test_an_unfit_env_is_told_what_is_needed(given, need, tmp_path):
    with pytest.raises(irl.InputError, match=need):
        irl.train(method="diayn", out=tmp_path, **given)


@pytest.mark.learning
def test_its_skills_are_told_apart(train, record):
    run = train(env="Homing-v0", method="diayn", diayn={"skills": 3}, steps=2500, compile="never")
    ends = [
        record(run, skill=skill, episodes=10, stochastic=True).next_observations[24::25] for skill in range(3)
    ]
    distances = cdist(*[np.concatenate(ends)] * 2) + 1e9 * np.eye(30)
    assert np.mean(distances.argmin(1) // 10 == np.arange(30) // 10) > 0.65
