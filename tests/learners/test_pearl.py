import numpy as np
import pytest
import torch
from scipy.special import rel_entr
from scipy.stats import norm

import irl
from irl.config.default import PolicyConfig, SACConfig
from irl.config.more import PEARLConfig
from irl.config.presets import PLAIN_SAC
from irl.core.conditioning import with_condition
from irl.more.pearl import PEARL, TaskEncoder
from irl.nets.actor import Actor
from irl.tasks.point_goals import HiddenGoal
from tests.support import oracle
from tests.support.runs import assert_resumes_exactly, box_spaces, tiny_expert

ENV, MEMBER = "irl/PointGoals-v0", "irl/HiddenGoal-v0"
SMALL = tiny_expert(
    method="pearl",
    pearl={"latent": 2, "hidden": [8], "meta_batch": 2, "context_steps": 3},
    env_kwargs={"tasks": 3, "max_episode_steps": 5},
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return irl.train(env=ENV, out=tmp_path_factory.mktemp("pearl"), **SMALL)


def test_the_loss_of_the_critics_and_the_encoder_matches_numpy():
    actor = Actor(with_condition(box_spaces(), 2), PolicyConfig(hidden=(4,), activation="tanh"))
    encoder = TaskEncoder(box_spaces(), PEARLConfig(latent=2, hidden=(4,), kl_weight=0.3))
    agent, rng = (
        oracle.scramble(PEARL(actor, SACConfig(critic_hidden=(5,), **PLAIN_SAC["sac"]), encoder)),
        np.random.default_rng(0),
    )
    # Two tasks, whose numbers follow the three columns of the observation.
    batch, context = oracle.random_batch(rng, (6,), 5, 2), oracle.random_batch(rng, (2, 4), 5, 2)
    latent_noise, noise = rng.normal(size=(2, 2)), rng.normal(size=(6, 2))
    w, b, c = oracle.as_float64(agent), oracle.numpy_batch(batch), oracle.numpy_batch(context)

    def posterior(w):
        """The product of the factors, and its divergence from the prior, by quadrature."""
        seen = np.dstack([c.obs[..., :3], c.action, c.reward, c.next_obs[..., :3]])
        out = oracle.relu_net(w, "encoder.net", oracle.standardise(w, "encoder.normalizer", seen))
        z = np.linspace(-8, 8, 161)[:, None, None]
        density = norm.pdf(z[..., None], out[..., :2], np.sqrt(np.logaddexp(0, out[..., 2:]) + 1e-4)).prod(2)
        density /= 0.1 * density.sum(0)
        mean = 0.1 * (density * z).sum(0)
        drawn = mean + np.sqrt(0.1 * (density * (z - mean) ** 2).sum(0)) * latent_noise
        return drawn.repeat(3, axis=0), 0.1 * rel_entr(density, norm.pdf(z)).sum((0, 2)).mean()

    def q(w, name, obs, action):
        return oracle.ensemble(w, name, np.c_[oracle.standardise(w, "actor.normalizer", obs), action])[..., 0]

    mean, std = oracle.gaussian(w, next_obs := np.c_[b.next_obs[:, :3], posterior(w)[0]])
    entropy = -oracle.squashed_log_prob(mean, std, next_action := np.tanh(mean + std * noise))
    value = (
        q(w, "target_critics", next_obs, next_action).min(0) + np.exp(w["temperature.log_value"]) * entropy
    )
    target = b.reward + 0.9 * (1 - b.terminated) * value

    def reference(w):
        z, kl = posterior(w)
        return np.mean((q(w, "critics", np.c_[b.obs[:, :3], z], b.action) - target) ** 2) + 0.3 * kl

    noises = (torch.tensor(each).float() for each in (latent_noise, noise))
    loss, *_ = agent.inference_loss(oracle.one_step(batch, 0.9), context, *noises)
    oracle.assert_matches(loss, reference, agent, w, ("encoder.", "critics.1"))


def test_it_resumes_exactly(tmp_path):
    assert_resumes_exactly(irl.train, tmp_path, env=ENV, **SMALL)


def test_it_explores_before_it_is_scored_unless_it_is_shown_the_task(run, cli, tmp_path, monkeypatch):
    resets, reset = [], HiddenGoal.reset
    monkeypatch.setattr(HiddenGoal, "reset", lambda self, **given: resets.append(1) or reset(self, **given))
    demos = irl.record(run, MEMBER, episodes=1, out=tmp_path / "demos.h5")
    assert (demos.episodes, len(resets)) == (1, 3)
    arguments = "--env", MEMBER, "--task-demos", tmp_path / "demos.h5", "--episodes", 1
    assert cli("record", run.path, *arguments, "--out", tmp_path / "again.h5")[0] == 0 and len(resets) == 4


def test_a_demonstration_needs_no_reward_and_the_task_is_saved(run, tmp_path):
    policy, demos = irl.load_policy(run), irl.record(lambda obs: -obs, MEMBER, episodes=1)
    unrewarded = irl.Demos.from_arrays(demos.observations, actions=demos.actions)
    with pytest.raises(irl.InputError, match="hold no rewards"):
        policy.adapted(unrewarded)
    for told in (policy.imitating(unrewarded), policy.adapted(demos)):
        told.save(tmp_path / "told.safetensors")
        loaded = irl.load_policy(tmp_path / "told.safetensors")
        ours, same, untold = (
            each.predict([0.1, 0.2], deterministic=True)[0] for each in (told, loaded, policy)
        )
        assert np.array_equal(ours, same) and not np.array_equal(ours, untold)


def test_an_unfit_env_or_policy_is_told_what_is_needed(tmp_path):
    with pytest.raises(irl.InputError, match="pearl needs a family of tasks"):
        irl.train(env="Pendulum-v1", method="pearl", out=tmp_path)
    with pytest.raises(irl.InputError, match="a policy that pearl trained"):
        irl.evaluate("Pendulum-v1", task_demos="demos.h5")


@pytest.mark.slow
@pytest.mark.learning
def test_it_tells_two_hidden_goals_apart(train):
    goals = {"tasks": [{"goal": [0.6, 0]}, {"goal": [-0.6, 0]}]}
    run = train(env=f"{MEMBER},{MEMBER}", env_kwargs=goals, method="pearl", steps=3000, compile="never")
    assert irl.evaluate(run, episodes=3)["mean_return"] > -8  # no policy that ignores the task beats -12
