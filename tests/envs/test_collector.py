from functools import partial

import numpy as np
import pytest
import torch

from irl.compile.backend import Backend
from irl.config.default import PolicyConfig
from irl.config.schema import WorkersConfig
from irl.core.batch import Batch
from irl.envs.collector import Collector
from irl.envs.factory import choose_env
from irl.envs.stepping import FlatEnv
from irl.nets.acting import Acting
from irl.nets.actor import Actor


def acting(actor, **options):
    return Acting(actor, Backend(actor.device, "never"), **options)


def collect(factory, policy, n_envs, steps):
    collector = Collector(partial(FlatEnv, factory, WorkersConfig()), n_envs, policy, seed=0)
    return Batch.unpack(torch.tensor(np.array([collector.step() for _ in range(steps)])), factory.spaces)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("ends_at", [None, 3])
def test_no_transition_crosses_a_reset_and_time_limits_are_not_terminal(n_envs, ends_at):
    factory = choose_env("Counting-v0", {"ends_at": ends_at})
    batch = collect(factory, acting(Actor(factory.spaces, PolicyConfig())), n_envs, steps=30)
    assert (batch.next_obs - batch.obs == torch.tensor([0, 1])).all()
    assert batch.obs[:, 0, 1].tolist() == [step % (ends_at or 5) for step in range(30)]
    assert torch.equal(batch.terminated.bool(), batch.next_obs[..., 1] == (ends_at or -1))
    assert torch.equal(batch.truncated.bool(), batch.next_obs[..., 1] == 5)
    assert len(batch.obs[..., 0].unique()) == n_envs * 30 // (ends_at or 5)


def test_the_carry_persists_within_an_episode_and_clears_between_them():
    class StepCounter:
        carry_size = 1

        def act(self, obs, carry, rng):
            return carry / 8, carry + 1

    batch = collect(choose_env("Counting-v0", None), StepCounter(), n_envs=2, steps=12)
    assert torch.equal(8 * batch.action[..., 0], batch.obs[..., 1])


def test_a_share_of_whole_episodes_is_collected_without_noise():
    factory = choose_env("Counting-v0", None)
    actor = Actor(factory.spaces, PolicyConfig())
    batch = collect(factory, acting(actor, calm_share=0.25), n_envs=4, steps=500)
    calm = torch.isclose(batch.action, actor(batch.obs).mode(), atol=1e-6).all(-1).unflatten(0, (100, 5))
    assert torch.equal(calm.all(1), calm.any(1)) and 0.18 < calm.float().mean() < 0.32


@pytest.mark.parametrize("calm_share", [0, 0.25])
def test_lasting_noise_has_its_correlation_and_the_policys_own_size(calm_share):
    actor = Actor(choose_env("Counting-v0", None).spaces, PolicyConfig())
    policy, rng = acting(actor, calm_share=calm_share, correlation=0.8), np.random.default_rng(0)
    obs, carry, noises = np.zeros((2000, 2), np.float32), np.zeros((2000, policy.carry_size), np.float32), []
    own = actor(torch.from_numpy(obs))
    for _ in range(15):
        actions, carry = policy.act(obs, carry, rng)
        noises.append(((torch.tensor(actions).atanh() - own.mean) / own.log_std.exp())[:, 0].detach().numpy())
    noisy = np.array(noises[-2:])[:, np.abs(noises).max(0) > 1e-4]
    assert noisy.shape[1] / 2000 == pytest.approx(1 - calm_share, abs=0.04)
    assert noisy.std() == pytest.approx(1, abs=0.06)
    assert np.corrcoef(noisy)[0, 1] == pytest.approx(0.8, abs=0.04)
