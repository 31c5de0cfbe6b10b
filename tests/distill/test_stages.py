"""A task of several stages, as `irl distill` reads it."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import irl
from irl.demos.dataset import joined
from irl.demos.relations import Relations
from irl.demos.ties import Group
from irl.distill.conditions import Condition, held_at_goal
from irl.distill.stages import _as_kept
from irl.rewards.additive import Term
from tests.support import envs
from tests.support.runs import tiny, tiny_expert

HAND_TO_CRATE, CRATE_TO_GOAL = [[0, 2], [1, 3]], [[2, 4], [3, 5]]


def fetching_run(folder, origin=0.0, **settings):
    kwargs = {"origin": origin}
    demos = irl.record(envs.fetch, "Fetch-v0", env_kwargs=kwargs, episodes=6)
    return irl.train(demos, "Fetch-v0", env_kwargs=kwargs, out=folder / "run", **tiny(**settings))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fetching_run(tmp_path_factory.mktemp("fetch"))


def columns_of(stages):
    return sorted(condition["columns"] for stage in stages for condition in stage["conditions"])


def test_the_crate_is_reached_before_it_is_brought(run, cli, tmp_path):
    code, out, _ = cli("distill", run.path, "--out", tmp_path / "reward.safetensors", "--json")
    stages = json.loads(out)["stages"]
    assert code == 0
    assert columns_of(stages) == HAND_TO_CRATE + CRATE_TO_GOAL
    assert columns_of(stages[:1]) == HAND_TO_CRATE
    assert "1. column 0 - column 2" in cli("distill", run.path, "--out", tmp_path / "again.safetensors")[1]


@pytest.mark.parametrize("origin", [0.0, 5000.0])
def test_each_stage_pays_more_wherever_the_scene_lies(origin, tmp_path):
    result = irl.distill_reward(fetching_run(tmp_path, origin), out=tmp_path / "reward.safetensors")
    hand, crate, goal = [0, 0], [0.5, 1], [-0.5, -1]
    scenes = [[hand, crate, goal], [goal, crate, goal], [crate, crate, goal], [hand, hand, goal], [goal] * 3]
    obs = origin + np.reshape(scenes, (-1, 6))
    start, empty_handed, holding, halfway, done = irl.load_reward(result["file"])(obs, None, obs)
    assert 0 < empty_handed < start < holding < halfway < done == pytest.approx(np.log(101), abs=0.01)
    for stage in result["stages"]:
        for condition in stage["conditions"]:
            assert [condition["low"], condition["high"]] == pytest.approx([0, 0], abs=0.01)


def stages_of(demos, env, folder):
    run = irl.train(replace(demos, success=None), env, out=folder / "run", **tiny())
    return irl.distill_reward(run, out=folder / "reward.safetensors")


def test_a_demo_that_fails_does_not_widen_the_goal(tmp_path):
    def gives_up(obs):
        return envs.fetch(obs) * (obs[0] != obs[2])

    parts = [irl.record(own, "Fetch-v0", episodes=count) for own, count in [(envs.fetch, 6), (gives_up, 1)]]
    reward = irl.load_reward(stages_of(joined(parts), "Fetch-v0", tmp_path)["file"])
    obs = np.float32([[0.5, 1, 0.5, 1, -0.5, -0.3], [-0.5, -0.3] * 3])
    holding, done = reward(obs, None, obs)
    assert np.expm1(holding) < 0.6 * np.expm1(done)


def test_where_demos_end_on_success_the_last_stage_holds_that_success(tmp_path):
    class Ending(gym.Wrapper):
        def step(self, action):
            obs, reward, _, truncated, info = super().step(action)
            return obs, reward, info["is_success"], truncated, {}

    def make():
        return Ending(gym.make("Fetch-v0"))

    run = irl.train(irl.record(envs.fetch, make, episodes=8), make, out=tmp_path / "run", **tiny())
    stages = irl.distill_reward(run, make, out=tmp_path / "reward.safetensors")["stages"]
    assert stages
    assert all(max(-own["low"], own["high"]) < 0.3 for stage in stages for own in stage["conditions"])


@pytest.mark.parametrize("frames", [1, 2])
def test_a_fresh_agent_sees_the_conditions_more_than_where_the_scene_lies(run, tmp_path, frames):
    file = irl.distill_reward(run, out=tmp_path / "reward.safetensors")["file"]
    settings = tiny_expert(policy={"frames": frames})
    agent = irl.train_expert("Fetch-v0", reward=file, out=tmp_path / "agent", **settings)
    seen = irl.load_policy(agent).actor.normalizer
    scenes = torch.tensor([[0.0] * 6, [0.1, 0] * 3, [0, 0, 0.1, 0, 0, 0]]).repeat(1, frames)
    start, all_moved, crate_moved = seen(scenes)
    assert (crate_moved - start).norm() > 3 * (all_moved - start).norm()


def test_a_column_that_is_ruled_out_is_in_no_stage(run, tmp_path):
    result = irl.distill_reward(run, out=tmp_path / "reward.safetensors", without=["column 0", 2])
    assert result["columns"][0] == result["columns"][2] == 0


def test_without_relations_it_is_a_sum_of_curves(tmp_path):
    result = irl.distill_reward(fetching_run(tmp_path, relations="none"), out=tmp_path / "reward.safetensors")
    assert result["terms"]
    assert result["stages"] == []


def test_a_report_shows_the_conditions(run, tmp_path):
    irl.distill_reward(run, out=run.path / "distilled.safetensors")
    irl.report(run.path, out=tmp_path / "report.html")
    assert "column 2 - column 4" in (tmp_path / "report.html").read_text()


class Crane(gym.Env):
    """As `Fetch`, seen from the side: the crate and its goal lie on the floor."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (5,)), gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform([0, 1, -1.5, 0, 1], [0, 1, -0.5, 0, 2])
        return np.float32(self.state), {}

    def step(self, action):
        holds = np.linalg.norm(self.state[:2] - self.state[2:4]) < 0.05
        self.state[:2] += 0.15 * action
        if holds:
            self.state[2:4] = self.state[:2]
        return np.float32(self.state), 0.0, False, False, {}


def lift_across(obs):
    hand, crate, goal = obs[:2], obs[2:4], obs[4]
    if np.linalg.norm(hand - crate) >= 0.05:
        target = [crate[0], 0 if abs(hand[0] - crate[0]) < 0.01 else 1]
    elif abs(crate[0] - goal) < 0.01:
        target = [goal, 0]
    else:
        target = [goal if crate[1] > 0.99 else crate[0], 1]
    return np.clip((target - hand) / 0.15, -1, 1)


def test_a_lift_on_the_way_is_a_detour_that_pays_until_the_crate_is_across(tmp_path):
    def make():
        return gym.wrappers.TimeLimit(Crane(), 60)

    run = irl.train(irl.record(lift_across, make, episodes=6), make, out=tmp_path / "run", **tiny())
    result = irl.distill_reward(run, make, out=tmp_path / "reward.safetensors")
    (detour,) = [stage["conditions"] for stage in result["stages"] if stage["detour"]]
    assert [(own["low"], own["high"]) for own in detour] == [pytest.approx((1, 1), abs=0.01)]

    def earned(*places):
        obs = np.float32([[x, height, x, height, 1.5] for x, height in places])
        return irl.load_reward(result["file"])(obs, None, obs)

    way = earned((-1, 0), (-1, 0.2), (-1, 1), (0, 1), (1.5, 1), (1.45, 0.7), (1.5, 0))
    assert (np.diff(way) > 0).all() and way[-1] == pytest.approx(np.log(101), abs=0.01)
    dragged, carried = earned((0.5, 0), (0.5, 1))
    assert dragged < carried


def test_a_demo_that_drifts_off_its_goal_is_held_there():
    load = np.r_[np.linspace(0, 1, 11), np.ones(4)], np.r_[np.linspace(0, 1, 11), 1.02, 1.2, 1.4, 1.6]
    paths = np.stack([np.column_stack([own, np.ones(15)]) for own in load])
    relations = Relations([Group({0: 1.0, 1: 1.0}, movable=True)], np.array([[1, -1]]), np.ones(2), idle=[])
    stays, drifts = held_at_goal(paths, relations)[..., 0]
    assert stays.tolist() == load[0].tolist()
    assert drifts.tolist() == [*load[1][:11], *[1.02] * 4]


def test_a_range_takes_in_where_its_term_is_kept_during_later_stages():
    """A hand pushes a thing from 0.1 behind it, and then backs off to 0.3."""
    thing = np.r_[np.zeros(5), np.linspace(0, 1, 10), np.ones(5)]
    paths = np.stack([thing - np.r_[np.linspace(1, 0.1, 5), [0.1] * 10, [0.3] * 5], thing], -1)[None]
    behind = Condition(Term("hand - thing", 0, 1, 1.0), -0.3, -0.3, way=0.7, unit=1, onset=0.2)
    home = Condition(Term("thing", 1), 1, 1, way=1, unit=1, onset=0.7)
    (first,), (last,) = _as_kept([[behind], [home]], paths)
    assert (first.low, first.high) == pytest.approx((-0.3, -0.1)) and last == home
