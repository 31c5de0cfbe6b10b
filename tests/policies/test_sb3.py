"""Stable-Baselines3 itself is the oracle."""

import json
import sys
import zipfile
from contextlib import suppress
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

import irl
from irl.core.trees import map_leaves, take
from tests.support.demo_files import damaged

VECTOR, CHOICE = Box(-5, 5, (3,)), Discrete(3)
FORCES = Box(np.float32([-1 / 3, 0.0123456789]), np.float32([2, 0.5]))
KEYED = Dict([("z", Box(-5, 5, (2, 2))), ("gear", Discrete(4)), ("a", VECTOR)])


def pixels(*shape, high=255):
    return Box(0, high, shape, np.uint8)


class Noise(gym.Env):
    def __init__(self, observation_space=VECTOR, action_space=FORCES):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, True, {}


def saved(path, algorithm, env, policy=None, **options):
    """A model with weights large enough to reach every clip."""
    policy = policy or ("MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy")
    sde = {"use_sde": options.pop("use_sde")} if "use_sde" in options else {}
    small = {"buffer_size": 8} if hasattr(algorithm, "save_replay_buffer") else {}
    model = algorithm(policy, env, policy_kwargs={"net_arch": [8, 6], **options}, seed=0, **sde, **small)
    for weight in model.policy.parameters():
        nn.init.normal_(weight, std=0.4)
    model.save(path)
    return model


def observations(space, count=64):
    space.seed(0)
    return map_leaves(lambda *leaves: np.stack(leaves), *(space.sample() for _ in range(count)))


@pytest.mark.parametrize(
    ("algorithm", "observation_space", "action_space", "options"),
    [
        (sb3.PPO, VECTOR, FORCES, {}),
        (sb3.PPO, Discrete(5), CHOICE, {"net_arch": {"pi": [], "vf": [4]}}),
        (sb3.PPO, VECTOR, FORCES, {"use_sde": True, "squash_output": True, "activation_fn": nn.ELU}),
        (sb3.PPO, KEYED, FORCES, {"share_features_extractor": False}),
        (sb3.A2C, MultiDiscrete([2, 3]), CHOICE, {"activation_fn": nn.LeakyReLU}),
        (contrib.TRPO, Box(-5, 5, (2, 3)), FORCES, {"activation_fn": nn.GELU}),
        (sb3.SAC, VECTOR, FORCES, {}),
        (sb3.SAC, VECTOR, FORCES, {"use_sde": True, "clip_mean": 0.5}),
        (contrib.TQC, KEYED, FORCES, {"use_sde": True, "clip_mean": 0, "activation_fn": nn.SiLU}),
        (sb3.TD3, VECTOR, FORCES, {"net_arch": {"pi": [5], "qf": [4]}}),
        (sb3.DDPG, VECTOR, FORCES, {"activation_fn": nn.Tanh}),
        (sb3.DQN, VECTOR, CHOICE, {}),
        (sb3.DQN, pixels(3, 8, 8), CHOICE, {}),
        (sb3.PPO, pixels(20, 18, 3), FORCES, {}),
        (sb3.SAC, pixels(3, 3, 3), FORCES, {}),
        (sb3.TD3, pixels(5, 4, 1), FORCES, {}),
        (sb3.A2C, pixels(5, 4, 2), CHOICE, {"normalize_images": False}),
        (sb3.DQN, pixels(5, 4), CHOICE, {}),
        (sb3.DQN, pixels(2, 5, 4, 3), CHOICE, {}),
        (sb3.PPO, pixels(5, 4, 2, high=3), FORCES, {}),
        (sb3.PPO, Dict(mask=pixels(5, 4, 2, high=1), a=VECTOR), FORCES, {}),
    ],
)
def test_actions_match_predict(algorithm, observation_space, action_space, options, tmp_path):
    env = partial(Noise, observation_space, action_space)
    model = saved(tmp_path / "model.zip", algorithm, env(), **options)
    policy, batch = irl.load_policy(tmp_path / "model.zip"), observations(observation_space)
    for obs in (batch, take(batch, 0)):
        ours, theirs = (each.predict(obs, deterministic=True)[0] for each in (policy, model))
        assert np.shape(ours) == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=0)
    demos = irl.record(tmp_path / "model.zip", env, episodes=2, stochastic=True)
    assert all(action in action_space for action in demos.actions)


@pytest.mark.parametrize(
    ("algorithm", "action_space"), [(sb3.PPO, FORCES), (sb3.PPO, CHOICE), (sb3.SAC, FORCES)]
)
def test_samples_have_the_models_spread(algorithm, action_space, tmp_path):
    model = saved(tmp_path / "model.zip", algorithm, Noise(VECTOR, action_space))
    policy, obs = irl.load_policy(tmp_path / "model.zip"), np.ones((5000, 3), np.float32)
    policy.seed(0)
    ours, theirs = policy.predict(obs)[0], model.predict(obs)[0]
    np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=0.05)


@pytest.mark.parametrize(
    ("space", "keys", "model_name", "place"),
    [
        (VECTOR, None, "m.zip", "m/vecnormalize.pkl"),
        (VECTOR, None, "rl_model_8_steps.zip", "rl_model_vecnormalize_8_steps.pkl"),
        (KEYED, ["z"], "m.zip", "vec_normalize.pkl"),
        (pixels(3, 2, 2), None, "m.zip", "vec_normalize.pkl"),
    ],
)
def test_vecnormalize_is_found_or_named_and_never_forgotten(space, keys, model_name, place, tmp_path):
    env = VecNormalize(DummyVecEnv([partial(Noise, space)] * 4), clip_obs=1.5, norm_obs_keys=keys)
    model, path, obs = saved(tmp_path / model_name, sb3.PPO, env), tmp_path / model_name, observations(space)
    model.learn(0).save(path)
    with pytest.raises(irl.InputError, match=r"trained with VecNormalize.*--vecnormalize none"):
        irl.load_policy(path)
    env.save(tmp_path / "elsewhere")
    named, bare = (irl.load_policy(path, vecnormalize=name) for name in (tmp_path / "elsewhere", "none"))
    (tmp_path / place).parent.mkdir(exist_ok=True)
    env.save(tmp_path / place)
    for policy, seen in [
        (named, env.normalize_obs(obs)),
        (irl.load_policy(path), env.normalize_obs(obs)),
        (bare, obs),
    ]:
        expected = model.predict(seen, deterministic=True)[0]
        np.testing.assert_allclose(policy.predict(obs, deterministic=True)[0], expected, atol=1e-5, rtol=0)


def test_a_model_of_images_refuses_other_pixels_and_a_cnn_is_refused(tmp_path):
    saved(tmp_path / "mlp.zip", sb3.PPO, Noise(pixels(5, 4, 3)))
    with pytest.raises(irl.InputError, match="images of bytes"):
        irl.evaluate(tmp_path / "mlp.zip", partial(Noise, Box(0, 1, (5, 4, 3))))
    saved(tmp_path / "cnn.zip", sb3.PPO, Noise(Dict(camera=pixels(36, 36, 1))))
    with pytest.raises(irl.InputError, match="architecture is not supported"):
        irl.load_policy(tmp_path / "cnn.zip")


class Doubling(FlattenExtractor):
    """It has no weights to give it away."""

    def forward(self, observations):
        return 2 * observations


@pytest.mark.parametrize(
    ("algorithm", "action_space", "options", "cause"),
    [
        (sb3.PPO, FORCES, {"features_extractor_class": Doubling}, "features extractor"),
        (sb3.PPO, FORCES, {"activation_fn": partial(nn.LeakyReLU, 0.3)}, "activation"),
        (sb3.PPO, FORCES, {"activation_fn": nn.PReLU}, "activation"),
        (sb3.PPO, MultiDiscrete([2, 2]), {}, "Only Box and Discrete"),
        (contrib.RecurrentPPO, FORCES, {"policy": "MlpLstmPolicy", "lstm_hidden_size": 2}, "policy class"),
        (contrib.QRDQN, CHOICE, {}, "policy class"),
    ],
)
def test_another_architecture_is_refused(algorithm, action_space, options, cause, tmp_path):
    saved(tmp_path / "model.zip", algorithm, Noise(VECTOR, action_space), **options)
    with pytest.raises(irl.InputError, match=cause):
        irl.load_policy(tmp_path / "model.zip")


def test_the_commands_need_neither_the_library_nor_its_pickles(cli, tmp_path, monkeypatch):
    saved(tmp_path / "whole.zip", sb3.PPO, gym.make("Pendulum-v1"))
    with zipfile.ZipFile(tmp_path / "whole.zip") as whole, zipfile.ZipFile(tmp_path / "m.zip", "w") as bare:
        data = json.loads(whole.read("data"), object_hook=lambda node: node | {":serialized:": None})
        bare.writestr("data", json.dumps(data))
        bare.writestr("policy.pth", whole.read("policy.pth"))
    for name in [name for name in sys.modules if name.startswith(("stable_baselines3", "sb3_contrib"))]:
        monkeypatch.setitem(sys.modules, name, None)
    play = [tmp_path / "m.zip", "--episodes", 1]
    assert cli("record", *play, "--env", "Pendulum-v1", "--out", tmp_path / "d.h5")[0] == 0
    assert json.loads(cli("eval", *play, "--env", "Pendulum-v1", "--json")[1])["mean_return"] < 0
    assert "Pass --env" in cli("eval", *play)[2]
    assert "observation space" in cli("eval", *play, "--env", "CartPole-v1")[2]


def test_an_extra_layer_is_refused_and_damage_is_a_clean_error(tmp_path):
    path, rng = tmp_path / "model.zip", np.random.default_rng(0)
    model = saved(path, sb3.PPO, Noise())
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in ("data", "policy.pth")}
    for name in [*members] * 30:
        with zipfile.ZipFile(path, "w") as archive:
            for key, content in (members | {name: damaged(members[name], rng)}).items():
                archive.writestr(key, content)
        with suppress(irl.InputError):
            assert irl.load_policy(path).predict(np.zeros(3))[0].shape == (2,)
    model.policy.mlp_extractor.policy_net[1] = torch.nn.LayerNorm(8)
    model.save(path)
    with pytest.raises(irl.InputError, match=r"unknown part mlp_extractor\.policy_net\.1"):
        irl.load_policy(path)
