"""Several agents: their env, their policies and their demos."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pettingzoo.utils import parallel_to_aec

import irl
from irl.core.trees import named_leaves
from irl.envs.factory import EnvFactory
from tests.support import oracle
from tests.support.resuming import assert_resumes_exactly
from tests.support.runs import NO_CLONING, flags, tiny, tiny_expert
from tests.support.teams import Homing, go_home

TEAM = "pettingzoo:tests.support.teams"


@pytest.fixture(scope="module")
def demos():
    return irl.record(go_home, TEAM, episodes=3)


def of_agent(demos, agent):
    arrays = "observations", "next_observations", "actions"
    return replace(demos, env_id=None, **{name: getattr(demos, name)[agent] for name in arrays})


def test_the_team_plays_on_when_one_agent_leaves():
    played = irl.record(lambda obs: {"0": 0.1, "1": 0.1}, TEAM, env_kwargs={"leave": 3}, episodes=1)
    first, second = (abs(played.next_observations[agent][:, 0]) for agent in "01")
    assert played.steps == 10 and played.truncated[-1] and not played.terminated.any()
    assert len(set(first)) == 10 and len(set(second[2:])) == 1
    np.testing.assert_allclose(played.rewards, -(first + second * (np.arange(10) < 3)) / 2, atol=1e-6)


def test_the_team_succeeds_only_if_all_do():
    assert irl.evaluate(go_home, Homing)["success_rate"] == 1
    assert irl.evaluate(lambda obs: go_home(obs) | {"1": 1}, Homing)["success_rate"] == 0


@pytest.mark.parametrize("agents", [None, "shared", "joint"])
def test_an_agent_acts_on_its_own_observation_unless_the_policy_is_joint(agents, demos, tmp_path):
    given = {"frames": 2} | ({"agents": agents} if agents else {})
    policy = irl.load_policy(irl.train(demos, TEAM, out=tmp_path, **tiny(steps=0, policy=given)))
    for layer in policy.actor.modules():
        if isinstance(layer, torch.nn.Linear):
            oracle.scramble(layer)
    ours, theirs = np.random.default_rng(0).normal(0, 0.3, (2, 50, 1))
    alike, unlike = (policy.predict({"0": ours, "1": own}, deterministic=True)[0] for own in (ours, theirs))
    assert np.array_equal(alike["0"], unlike["0"]) == (agents != "joint")
    assert np.allclose(alike["0"], alike["1"], atol=1e-5) == (agents == "shared")


def test_the_density_is_the_product_of_the_agents_own(tmp_path):
    settings = tiny_expert(steps=0, env_kwargs={"discrete": True}, policy={"initial_std": 0.5})
    policy = irl.load_policy(irl.train_expert(TEAM, out=tmp_path, **settings))
    log_prob = policy.log_prob({"0": [0.0], "1": [0.0]}, {"0": [0.0], "1": -1})
    assert log_prob == pytest.approx(-np.log(0.5 * np.sqrt(2 * np.pi)) - np.log(3), abs=0.03)


def test_imitation_with_a_shared_policy_resumes_exactly(demos, tmp_path):
    assert_resumes_exactly(irl.train, tmp_path, TEAM, demos=demos, **tiny(policy={"agents": "shared"}))


def test_unlike_agents_resume_exactly(tmp_path):
    settings = tiny_expert(env_kwargs={"discrete": True, "leave": 2})
    assert assert_resumes_exactly(irl.train_expert, tmp_path, TEAM, **settings).config.agent == "ppo"


def test_a_file_for_each_agent_makes_the_teams_demos(demos, tmp_path):
    files = {agent: tmp_path / f"{agent}.h5" for agent in "01"}
    for agent, file in files.items():
        irl.convert_demos(of_agent(demos, agent), out=file)
    together = irl.load_demos(files)
    for name in ("observations", "next_observations", "actions", "rewards", "truncated", "success"):
        np.testing.assert_equal(*(dict(named_leaves(getattr(own, name), "")) for own in (together, demos)))
    assert irl.train(files, Homing, out=tmp_path / "run", **tiny(steps=0, episodes=2)).finished
    with pytest.raises(irl.InputError, match="same steps of the same episodes"):
        irl.load_demos(files | {"1": of_agent(demos.first(2), "1")})


def test_a_file_cannot_import_the_envs_module(cli, tmp_path):
    assert cli("expert", "--env", TEAM, "--out", tmp_path, *flags(tiny_expert(steps=0)))[0] == 0
    code, _, errors = cli("eval", tmp_path)
    assert code == 2 and f"--env {TEAM}" in errors
    assert cli("eval", tmp_path, "--env", TEAM, "--episodes", 1)[0] == 0


class Late(Homing):
    def reset(self, **kwargs):
        obs, infos = super().reset(**kwargs)
        return {0: obs[0]}, infos


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (lambda: parallel_to_aec(Homing()), {}, "take turns"),
        (Late, {}, "must be there when an episode begins, and 1 is not"),
        (lambda one=Homing(): one, {}, "returned one twice"),  # noqa: B008
        (lambda: Homing(discrete=True), {"policy": {"agents": "shared"}}, "1's are not 0's"),
        (lambda: Homing(discrete=True), {"agent": "sac"}, "Use --agent .*ppo"),
        (Homing, {"policy": {"memory": 3}}, "take no policy.memory"),
        ("Pendulum-v1", {"policy": {"agents": "shared"}}, "for each of several agents"),
        ([Homing, Homing], {}, "cannot be a task of a family"),
        (TEAM, {"env_kwargs": {"sampled": {"leave": [1, 3]}}}, "one task and one agent"),
        ("pettingzoo:json", {}, "no attribute 'parallel_env'"),
    ],
)
def test_what_does_not_fit_is_named(env, settings, cause, tmp_path):
    with pytest.raises(irl.InputError, match=cause):
        irl.train_expert(env, out=tmp_path, **tiny_expert(**settings))


def test_the_time_limit_is_the_envs_or_the_users():
    limits = [EnvFactory(TEAM, kwargs).time_limit for kwargs in ({"max_cycles": 7}, {"max_episode_steps": 4})]
    assert limits == [7, 4]


@pytest.mark.slow
@pytest.mark.learning
def test_a_team_learns_from_the_discriminator_alone(record, train):
    assert train(record(go_home, Homing, episodes=20), Homing, steps=15_000, **NO_CLONING).score > 0.7
