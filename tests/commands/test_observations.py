"""Images, frame stacks, held actions, memory and the user's own networks, from end to end."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from safetensors.numpy import load_file
from torch import nn

import irl
from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.policies.trained import TrainedPolicy
from irl.runs.setup import set_up_expert, set_up_imitation
from tests.support.envs import Anything
from tests.support.runs import learned_arrays, tiny, tiny_expert

NESTED = {"observed": "nested"}


@pytest.fixture(scope="module")
def picture_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("demos") / "pictures.h5"
    irl.record(Anything(**NESTED).idle, "Anything-v0", env_kwargs=NESTED, episodes=4, out=path)
    return path


def test_images_stay_bytes_in_files_replay_and_checkpoints(picture_file, tmp_path, monkeypatch):
    monkeypatch.setattr("irl.recovery.behaviour.SAMPLE_SIZE", 40)
    demos = irl.load_demos(picture_file)
    assert demos.observations["m"].dtype == demos.observations["z"][1].dtype == np.uint8
    run = irl.train(picture_file, out=tmp_path, **tiny(steps=24, episodes=3, policy={"frames": 2}))
    saved = load_file(tmp_path / "checkpoint/state.safetensors")
    assert saved["training/replay/pixels"].shape == (24, 2 * 2 * (90 + 25))
    assert saved["training/replay/pixels"].dtype == saved["target/pixels"].dtype == np.uint8
    rewards = irl.load_reward(run)(demos.observations, demos.actions, demos.next_observations)
    assert rewards.shape == (demos.steps,) and rewards.std() > 0
    assert -1 <= irl.measure_recovery(run, retrain_steps=24, controls=False)["pearson"] <= 1


def test_other_files_keep_their_images_unless_told_not_to(picture_file):
    demos = irl.load_demos(picture_file)
    arrays = {
        "obs": demos.observations,
        "actions": demos.actions,
        "timeouts": demos.terminated | demos.truncated,
    }
    with pytest.raises(irl.InputError, match=r"where the env has \['a', 'm', 'z'\]"):
        irl.inspect_demos(arrays, "Anything-v0", env_kwargs=NESTED, read={"images": False})
    assert irl.inspect_demos(arrays, "Anything-v0", env_kwargs=NESTED)["steps"] == demos.steps
    assert irl.load_demos(arrays | {"obs": {"cam": demos.observations["m"]}}).observations["cam"].ndim == 4


def test_images_that_would_be_spoiled_are_refused(picture_file, tmp_path):
    demos = irl.load_demos(picture_file)
    scaled = replace(demos, observations=demos.observations | {"m": demos.observations["m"] / 255})
    with pytest.raises(irl.InputError, match=r"observations/m holds 0\.\d+, at episode 0"):
        irl.train(scaled, out=tmp_path / "run")
    assert not Spaces(Box(0, 1, (7, 7, 3), np.uint8), Box(-1, 1)).images


def test_the_order_of_keys_changes_nothing(tmp_path):
    def reordered():
        env = Anything(**NESTED)
        space = Dict(list(env.observation_space.items())[::-1])
        return gym.wrappers.TransformObservation(
            gym.wrappers.TimeLimit(env, 7), lambda obs: dict(reversed(obs.items())), space
        )

    settings = tiny_expert(steps=24)
    first = irl.train_expert("Anything-v0", env_kwargs=NESTED, out=tmp_path / "a", **settings)
    assert learned_arrays(first) == learned_arrays(
        irl.train_expert(reordered, out=tmp_path / "b", **settings)
    )


def test_a_replay_too_large_for_memory_is_refused_with_its_size(tmp_path):
    with pytest.raises(irl.InputError, match=r"would take 2400\.0 GB.*--sac\.replay-size"):
        irl.train_expert("irl/PixelReach-v0", env_kwargs={"size": 2000}, steps=10**6, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_demos_are_stacked_and_thinned_as_the_learners_steps_are():
    """The env counts its steps, and an episode has 5."""
    settings = tiny(steps=12, policy={"frames": 2, "action_repeat": 2}, log={"every": 1})
    plan = set_up_imitation(irl.record(lambda obs: [0.0], "Counting-v0", episodes=1), None, settings)
    trainer = plan.build()
    assert [covered.stop for covered in trainer.rounds()] == [0, 2, 4, 6, 8, 10, 12]
    shown, played = (
        Batch.unpack(rows, plan.env.spaces)
        for rows in (plan.target.expert.rows[::2], trainer.context.replay.latest(3))
    )
    for batch in (shown, played):
        assert batch.obs[:, 1::2].tolist() == [[0, 0], [0, 2], [2, 4]]
        assert batch.next_obs[:, 1::2].tolist() == [[0, 2], [2, 4], [4, 5]] and batch.truncated.tolist() == [
            0,
            0,
            1,
        ]
    assert played.reward.tolist() == [2, 2, 1]


def test_a_saved_policy_acts_on_single_steps_as_it_did_in_training(tmp_path):
    policy = {"frames": 3, "action_repeat": 2, "memory": 4, "initial_std": 1e-9}
    plan = set_up_expert("Pendulum-v1", tiny_expert(agent="ppo", policy=policy, ppo={"n_envs": 1}))
    trainer = plan.build()
    torch.nn.init.normal_(trainer.actor.net[-1].weight, std=3)
    trainer.collector.policy.act = lambda obs, carry, rng, act=trainer.collector.policy.act: act(
        obs, carry, None
    )
    rows = Batch.unpack(
        torch.tensor(np.concatenate([trainer.collector.step() for _ in range(5)])), plan.env.spaces
    )
    TrainedPolicy(trainer.actor, irl.load_policy("Pendulum-v1").origin).save(tmp_path / "policy")

    loaded, env, state, actions = irl.load_policy(tmp_path / "policy"), gym.make("Pendulum-v1"), None, []
    first = obs = env.reset(seed=trainer.collector.episodes[0].seed)[0]
    for _ in range(10):
        action, state = loaded.predict(obs, state, deterministic=True)
        obs = env.step(action)[0]
        actions.append(action)
    np.testing.assert_allclose(actions, 2 * rows.action.repeat_interleave(2, 0), atol=1e-5)
    both, _ = loaded.predict(np.stack([first, first]), np.stack([state, state]), [True, False], True)
    assert both[0] == pytest.approx(actions[0], abs=1e-5) != both[1]


class Eyes(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(space["z"][1].shape[-1], 2, 5), nn.Flatten(), nn.Dropout(), nn.Linear(4, 3)
        )
        self.layers[-1].requires_grad_(False)  # as a pretrained part would be

    def forward(self, obs):
        return torch.cat([self.layers(obs["z"][1]), obs["a"], obs["z"][0]], dim=1)


def test_a_users_network_trains_and_has_to_be_given_again(picture_file, tmp_path):
    settings = tiny(network=Eyes, method="airl", steps=24)
    short = irl.train(picture_file, out=tmp_path / "a", **settings)
    for job in (irl.load_policy, irl.load_reward, irl.resume):
        with pytest.raises(irl.InputError, match="pass the same function again"):
            job(short)
    before = learned_arrays(short)
    after = learned_arrays(irl.resume(short, steps=30, network=Eyes))
    assert after == learned_arrays(irl.train(picture_file, out=tmp_path / "b", **settings | {"steps": 30}))
    for file in ("policy.safetensors:weights/net", "reward.safetensors:weights/g"):
        assert before[name := f"{file}.0.encoder.module.layers.0.weight"] != after[name]
    assert irl.evaluate(irl.load_policy(short, network=Eyes), episodes=1)["episodes"] == 1


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (nn.Identity(), "makes a module anew"),
        (lambda space: 3, "not int"),
        (lambda space: nn.Linear(9, 2), "fails on a batch"),
        (lambda space: nn.Flatten(0), r"\[batch, features\]"),
    ],
)
def test_a_network_that_cannot_work_is_named(network, cause, tmp_path):
    with pytest.raises(irl.InputError, match=cause):
        irl.train_expert("Pendulum-v1", network=network, out=tmp_path)
