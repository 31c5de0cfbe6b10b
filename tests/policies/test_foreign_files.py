"""Other libraries' files, given as a policy, are played or refused with a way forward."""

import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from safetensors.torch import save_file
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

import irl
from tests.support.runs import tiny


class RunningNorm(nn.Module):
    """This and the next stand in for the imitation library's classes, whose names they are given."""

    __module__ = "imitation.util.networks"

    def __init__(self, size):
        super().__init__()
        self.register_buffer("running_mean", torch.randn(size))
        self.register_buffer("running_var", torch.rand(size) + 0.1)
        self.register_buffer("count", torch.tensor(5))

    def forward(self, x):
        return (x - self.running_mean) / (self.running_var + 1e-5).sqrt()


class NormalizeFeaturesExtractor(FlattenExtractor):
    __module__ = "imitation.policies.base"

    def __init__(self, observation_space, normalize_class=RunningNorm):
        super().__init__(observation_space)
        self.normalize = normalize_class(self.features_dim)

    def forward(self, observations):
        return self.normalize(super().forward(observations))


def imitation_model(path, algorithm, **options):
    base = SACPolicy if algorithm is sb3.SAC else ActorCriticPolicy
    policy = type("Policy", (base,), {"__module__": "imitation.policies.base"})
    small = {"buffer_size": 8} if algorithm is sb3.SAC else {}
    model = algorithm(policy, "Pendulum-v1", policy_kwargs={"net_arch": [8], **options}, seed=0, **small)
    for weight in model.policy.parameters():
        nn.init.normal_(weight, std=0.4)
    model.save(path)
    return model


NORMALIZING = {"features_extractor_class": NormalizeFeaturesExtractor}


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (sb3.PPO, {}),
        (sb3.PPO, NORMALIZING | {"features_extractor_kwargs": {"normalize_class": RunningNorm}}),
        (sb3.PPO, NORMALIZING | {"share_features_extractor": False}),
        (sb3.SAC, NORMALIZING),
    ],
)
def test_the_imitation_librarys_policies_act_as_they_do_there(algorithm, options, tmp_path):
    model = imitation_model(tmp_path / "model.zip", algorithm, **options)
    obs = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
    actions, _ = irl.load_policy(tmp_path / "model.zip").predict(obs, deterministic=True)
    np.testing.assert_allclose(actions, model.predict(obs, deterministic=True)[0], atol=1e-5)


def test_another_normalizing_layer_is_refused(tmp_path):
    layer = {"features_extractor_kwargs": {"normalize_class": nn.BatchNorm1d}}
    imitation_model(tmp_path / "model.zip", sb3.PPO, **NORMALIZING, **layer)
    with pytest.raises(irl.InputError, match="BatchNorm1d"):
        irl.load_policy(tmp_path / "model.zip")


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        partial(torch.save, _use_new_zipfile_serialization=False),
        save_file,
        lambda weights, path: path.write_bytes(pickle.dumps(weights)),
    ],
    ids=["torch", "old torch", "safetensors", "pickle"],
)
def test_bare_weights_are_refused_with_the_way_to_play_them(save, tmp_path):
    save(nn.Linear(3, 1).state_dict(), tmp_path / "actor.pt")
    with pytest.raises(irl.InputError, match=r"weights of another network.*module:callable"):
        irl.load_policy(tmp_path / "actor.pt")


def test_statistics_that_may_be_a_models_must_be_named_or_declined(tmp_path):
    sb3.SAC("MlpPolicy", "Pendulum-v1", buffer_size=8, policy_kwargs={"net_arch": [4]}).save(tmp_path / "sac")
    ppo = sb3.PPO("MlpPolicy", gym.make("Pendulum-v1"), n_steps=8, batch_size=8, n_epochs=1)
    ppo.learn(8).save(tmp_path / "ppo")
    (tmp_path / "final_vecnormalize.pkl").touch()
    with pytest.raises(irl.InputError, match=r"--vecnormalize \S+final_vecnormalize.pkl, and otherwise"):
        irl.load_policy(tmp_path / "sac.zip")
    assert not irl.load_policy(tmp_path / "sac.zip", vecnormalize="none").statistics
    assert not irl.load_policy(tmp_path / "ppo.zip").statistics  # it shows that it had none
    (tmp_path / "final.zip").touch()
    assert not irl.load_policy(tmp_path / "sac.zip").statistics  # they are that model's


def test_a_function_as_the_starting_actor_is_refused_with_a_command_that_helps(line_demos, tmp_path):
    with pytest.raises(irl.InputError, match=r"`irl record tests\.support\.envs:balance --env"):
        irl.train(line_demos, out=tmp_path, **tiny(start={"actor": "tests.support.envs:balance"}))
