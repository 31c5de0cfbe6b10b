"""Other libraries' batched envs. Isaac Lab and ManiSkill are stand-ins, written from their source."""

import gc
import logging
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, VectorWrapper

import irl
from irl.core.batch import Batch
from irl.envs import vector
from irl.envs.factory import choose_env
from irl.errors import InputError, TrainingError
from irl.evaluation.rollouts import play
from irl.policies.loading import as_policy
from tests.support.batches import MODES, vector_env
from tests.support.runs import tiny, tiny_expert
from tests.support.simulators import (
    LIMIT,
    IsaacLab,
    IsaacLabConfig,
    ManiSkill,
    ManiSkillAsPlainEnv,
    ManiSkillVectorEnv,
)
from tests.support.teams import Homing

MANISKILL_BATCH = partial(gym.make, "ManiSkill-v0", num_envs=3)
SIMULATORS = {
    "Isaac Lab by id": lambda: "IsaacLab-v0",
    "Isaac Lab by factory": lambda: lambda: gym.make("IsaacLab-v0", cfg=IsaacLabConfig()),
    "Isaac Lab as an instance": lambda: IsaacLab(IsaacLabConfig()),
    "Isaac Lab with no final observation": lambda: "OlderIsaacLab-v0",
    "ManiSkill by id": lambda: "ManiSkill-v0",
    "ManiSkill's batch": lambda: MANISKILL_BATCH,
    "ManiSkill's vector env": lambda: lambda: ManiSkillVectorEnv(MANISKILL_BATCH()),
    "ManiSkill's vector env that never resets": lambda: ManiSkillVectorEnv(
        MANISKILL_BATCH(), auto_reset=False
    ),
    "ManiSkill as a plain env": lambda: lambda: ManiSkillAsPlainEnv(gym.make("ManiSkill-v0")),
}


@pytest.fixture(autouse=True)
def _a_process_of_its_own(monkeypatch):
    monkeypatch.setattr(ManiSkill, "metadata", dict(ManiSkill.metadata))
    yield
    if IsaacLab.running:
        gc.collect()
    IsaacLab.running = False


def idle(obs):
    return np.zeros(1)


def collected(trainer):
    """[step, env, ...]"""
    replay = trainer.context.replay
    return Batch.unpack(replay.latest(len(replay)).unflatten(0, (-1, replay.n_envs)), trainer.context.spaces)


@pytest.mark.parametrize("name", SIMULATORS)
def test_a_simulator_trains_on_its_own_steps_and_on_none_across_a_reset(name, tmp_path, trainers):
    irl.train_expert(SIMULATORS[name](), out=tmp_path, **tiny_expert(steps=150, sac={"warmup_steps": 140}))
    trainer = trainers.pop()
    batch, env = collected(trainer), trainer.context.env
    assert env.time_limit == LIMIT and env.spaces.obs_size == 2  # none of it is the critic's
    age, next_age = batch.obs[..., 0], batch.next_obs[..., 0]
    terminated, truncated = batch.terminated.bool(), batch.truncated.bool()
    assert terminated.sum() > 5 and truncated.sum() > 5
    ended = (terminated | truncated)[:-1]
    assert torch.equal(age[1:], torch.where(ended, 0, age[:-1] + 1))
    if "no final" in name:  # a terminal state is never bootstrapped from, and a time-out comes a step sooner
        assert torch.equal(next_age, age + ~terminated) and age[~terminated].max() == LIMIT - 2
    else:
        assert torch.equal(next_age, age + 1) and torch.equal(batch.next_obs[..., 1] > 1, terminated)
        assert next_age.max() == LIMIT


@pytest.mark.parametrize("name", SIMULATORS)
def test_a_simulators_returns_and_successes_are_those_of_whole_episodes(name):
    demos = irl.record(idle, SIMULATORS[name](), episodes=12)
    assert 0 < np.mean(demos.success) < 1 and demos.lengths.max() == LIMIT
    last_rewards = demos.rewards[np.cumsum(demos.lengths) - 1]  # which are the carts' positions
    assert np.array_equal(last_rewards > 1, demos.success)


def test_one_isaac_lab_serves_each_command_in_turn_and_is_then_closed(tmp_path):
    demos = irl.record(idle, "IsaacLab-v0", env_kwargs={"num_envs": 2}, episodes=4)
    assert list(demos.observations) == ["policy"]
    run = irl.train(demos, out=tmp_path, **tiny(steps=48))
    assert run.config.n_envs == 2 and irl.resume(run, steps=60).finished
    assert 0 <= irl.evaluate(run, episodes=2)["success_rate"] <= 1
    gc.collect()
    assert not IsaacLab.running


@pytest.mark.parametrize("env_id", ["IsaacLab-v0", "OlderIsaacLab-v0"])
def test_an_episodes_last_frame_of_motion_is_not_the_next_ones_first(env_id):
    factory = choose_env(env_id, None)
    factory.info_key = "amp_obs"
    with factory.make() as env:
        episodes = list(play(as_policy(idle), env, 9, 0, "evaluation", info_key="amp_obs"))
    for steps in (steps for steps in episodes if len(steps) > 1):
        assert [step.entry[0] for step in steps] == [*range(1, len(steps)), len(steps) - 1]


def test_demos_mark_a_last_observation_that_isaac_lab_kept():
    demos = irl.record(idle, "OlderIsaacLab-v0", episodes=3)
    assert np.array_equal(~demos.has_successor, demos.terminated | demos.truncated)


def test_demos_need_not_name_isaac_labs_group():
    demos = irl.record(idle, "IsaacLab-v0", episodes=3)
    bare = {name: getattr(demos, name)["policy"] for name in ("observations", "next_observations")}
    named, unnamed = (irl.inspect_demos(own, "IsaacLab-v0") for own in (demos, replace(demos, **bare)))
    assert named["warnings"] == unnamed["warnings"]


def test_demos_of_a_batch_convert_to_minari(tmp_path):
    demos = irl.record(idle, "ManiSkill-v0", episodes=2)
    irl.convert_demos(demos, out=tmp_path / "carts-v0", format="minari")
    assert np.array_equal(irl.load_demos(tmp_path / "carts-v0").observations, demos.observations)


def test_a_batch_is_not_filmed(tmp_path):
    with pytest.raises(InputError, match="A video needs a plain env"):
        irl.evaluate(idle, "IsaacLab-v0", video=tmp_path / "carts.mp4")


def test_an_isaac_lab_that_is_lent_stays_open():
    irl.record(idle, IsaacLab(IsaacLabConfig()), episodes=1)
    gc.collect()
    assert IsaacLab.running


@pytest.mark.parametrize(("env_id", "limit"), [("IsaacLab-v0", 3), ("ManiSkill-v0", 3), ("ManiSkill-v0", 8)])
def test_a_time_limit_of_the_users_holds_for_a_batch(env_id, limit):
    kwargs = {"num_envs": 3, "max_episode_steps": limit}
    assert irl.record(idle, env_id, env_kwargs=kwargs, episodes=12).lengths.max() == limit


def test_maniskills_plain_env_is_not_believed_about_its_resets():
    ManiSkillVectorEnv(MANISKILL_BATCH())
    assert irl.record(idle, MANISKILL_BATCH, episodes=6).lengths.max() == LIMIT


class Doors(gym.Env):
    """One of three doors is shut, and another at each step."""

    observation_space, action_space = (
        gym.spaces.Dict(action_mask=gym.spaces.MultiBinary(3)),
        gym.spaces.Discrete(3),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._shut_one(), {}

    def step(self, action):
        assert self.open[action]
        return self._shut_one(), 0.0, self.np_random.random() < 0.2, False, {}

    def _shut_one(self):
        self.open = self.np_random.permutation(np.int8([1, 1, 0]))
        return {"action_mask": self.open}


@pytest.mark.parametrize("mode", MODES)
def test_spare_and_finished_envs_keep_to_their_own_masks(mode):
    doors = gym.vector.SyncVectorEnv([Doors] * 5, autoreset_mode=mode)
    demos = irl.record(lambda obs: 2 - obs["action_mask"][::-1].argmax(), doors, episodes=8)
    assert set(demos.actions) == {1, 2}


def test_pettingzoos_limit_is_found_in_the_game_inside_the_env():
    def team():
        env = Homing()
        env.env = SimpleNamespace(max_cycles=7)
        env.max_cycles = None
        return env

    assert choose_env(team, None).time_limit == 7
    assert choose_env("pettingzoo:tests.support.teams", {"max_episode_steps": 50}).time_limit == 10


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_env_with_no_limit_is_cut_in_training_too(mode, tmp_path, trainers, monkeypatch, caplog):
    monkeypatch.setattr(vector, "FALLBACK_TIME_LIMIT", 5)
    endless = partial(vector_env, "Pendulum-v1", 2, mode, max_episode_steps=-1)
    with caplog.at_level(logging.WARNING):
        irl.train_expert(endless, out=tmp_path, **tiny_expert(steps=40))
    batch = collected(trainers[0])
    assert batch.truncated.nonzero()[:, 0].tolist() == [4, 4, 9, 9, 14, 14, 19, 19]
    assert torch.equal((batch.obs[1:] != batch.next_obs[:-1]).any(-1), batch.truncated[:-1].bool())
    assert "episodes are cut at 5 steps" in caplog.text


@pytest.mark.parametrize(
    "spoil",
    [
        lambda obs, *rest: (obs[:1], *rest),
        lambda obs, *rest: ([obs[0], None], *rest),
        lambda *step: step[:4],
        lambda *step: (*step[:4], [{}, {}]),
        lambda obs, reward, ended, *_: (obs, reward, ended | True, ended, {"final_obs": [[1, 2], [3, 4]]}),
    ],
    ids=["short", "ragged", "four values", "infos", "final_obs"],
)
def test_a_malformed_step_in_mid_run_saves_the_last_sound_one(spoil, tmp_path):
    class Flaky(VectorWrapper):
        steps = 0

        def step(self, actions):
            self.steps += 1
            step = self.env.step(actions)
            return spoil(*step) if self.steps == 31 else step

    def make():
        return Flaky(vector_env(n_envs=2, mode=AutoresetMode.SAME_STEP, max_episode_steps=20))

    with pytest.raises(TrainingError, match=r"(?s)The vector env's.*step 60"):
        irl.train_expert(make, out=tmp_path, **tiny_expert())
    assert irl.resume(tmp_path, make).finished


@pytest.mark.parametrize("wrap", [lambda pool: pool, VectorWrapper], ids=["bare", "wrapped"])
def test_a_pool_that_the_user_made_heeds_the_seed(wrap):
    envpool = pytest.importorskip("envpool")
    pool = wrap(envpool.make_gymnasium("Pendulum-v1", num_envs=2, max_episode_steps=3))
    first, again, other = (irl.record(idle, pool, episodes=2, seed=seed).observations for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other) and len(first) == 6


def test_isaac_lab_gets_its_choices_as_a_column():
    class Choosing(IsaacLab):
        def step(self, action):
            assert action.shape == (self.num_envs, 1)
            return super().step(action.float())

    with closing(Choosing(IsaacLabConfig())) as env:
        env.single_action_space = gym.spaces.Discrete(2)
        assert irl.record(lambda obs: 1, env, episodes=1).actions.all()
