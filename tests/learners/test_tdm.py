import numpy as np
import pytest
import torch

import irl
from irl.config.agents import TD3Config
from irl.config.default import PolicyConfig
from irl.core.conditioning import with_condition
from irl.envs.factory import EnvFactory
from irl.more.tdm import TDM, Countdown
from irl.nets.actor import Actor
from irl.runs.setup import set_up_imitation
from tests.support import oracle
from tests.support.runs import assert_resumes_exactly, tiny_expert

ENV = "irl/GoalReach-v0"
SMALL = tiny_expert(method="tdm", tdm={"horizon": 4}, env_kwargs={"max_episode_steps": 9})


def test_the_losses_match_numpy():
    spaces = with_condition(EnvFactory(ENV, {"axes": 2}).spaces, 1)  # achieved, desired, observed, horizon
    actor, rng = Actor(spaces, PolicyConfig(hidden=(4,), activation="tanh")), np.random.default_rng(0)
    agent = oracle.scramble(TDM(actor, TD3Config(critic_hidden=(5,), saturation_weight=0)))
    batch, noise = oracle.random_batch(rng, (12,), 7, 2), rng.normal(size=(12, 2))
    w, b = oracle.as_float64(agent), oracle.numpy_batch(batch)
    scale = w["actor.normalizer.scale"][:2]

    def act(w, name, obs):
        return np.tanh(
            oracle.tanh_net(w, f"{name}.net", oracle.standardise(w, "actor.normalizer", obs))[:, :2]
        )

    def q(w, name, obs, action):
        moved = oracle.ensemble(w, name, np.c_[oracle.standardise(w, "actor.normalizer", obs), action])
        return -abs(obs[:, :2] + scale * moved - obs[:, 2:4]) / scale

    next_action = np.clip(act(w, "target_actor", b.next_obs) + np.clip(0.2 * noise, -0.5, 0.5), -1, 1)
    arrived = -abs(b.next_obs[:, :2] - b.next_obs[:, 2:4]) / scale
    target = np.where(b.terminated[:, None], arrived, q(w, "target_critics", b.next_obs, next_action).min(0))

    def critic_loss(w):
        return np.mean((q(w, "critics", b.obs, b.action) - target) ** 2)

    def actor_loss(w):
        return -q(w, "critics", b.obs, act(w, "actor", b.obs))[0].sum(-1).mean()

    loss, _ = agent.critic_loss(oracle.one_step(batch, 0.9), torch.tensor(noise).float())
    oracle.assert_matches(loss, critic_loss, agent, w, "critics.")
    oracle.assert_matches(agent.actor_loss(batch.obs), actor_loss, agent, w, "actor.net")


def test_goals_and_horizons_are_drawn_anew():
    trainer = set_up_imitation(None, ENV, SMALL | {"steps": 9, "td3": {"batch_size": 400}}).build()
    list(trainer.rounds())
    batch = trainer.context.unpack(next(trainer.learners[0].sampler.draw(1)).windows[0])
    tau, next_tau = 4 * batch.obs[:, -1], 4 * batch.next_obs[:, -1]
    assert set(tau.tolist()) == {0, 1, 2, 3} and next_tau.equal(tau - 1)
    assert batch.terminated.bool().equal(tau == 0)
    assert len(batch.obs[:, 4:8].unique(dim=0)) == 10  # the episode's own goal, and all that it achieved


def test_the_horizon_runs_out_with_the_episode():
    assert (4 * Countdown(4, time_limit=6).at(np.arange(6))).tolist() == [1, 0, 3, 2, 1, 0]


def test_it_resumes_exactly_and_its_file_plays_as_the_run_did(tmp_path):
    run = assert_resumes_exactly(irl.train, tmp_path, env=ENV, **SMALL)
    policy, demos, state = irl.load_policy(run), irl.record(run, episodes=1), None
    for step, action in enumerate(demos.actions):
        found, state = policy.predict({key: each[step] for key, each in demos.observations.items()}, state)
        assert state == step + 1 and np.array_equal(found, action)
    with pytest.raises(irl.InputError, match="not finite"):
        policy.predict({key: np.nan * each[0] for key, each in demos.observations.items()})
    with pytest.raises(irl.InputError, match="is not exported"):
        irl.export(run, out=tmp_path / "policy.onnx")


@pytest.mark.parametrize(
    ("given", "need"),
    [
        ({"env": "Pendulum-v1"}, "tdm needs an observation with the keys achieved_goal"),
        ({"env": ENV, "agent": "sac"}, "agent must be td3"),
    ],
)
def test_an_unfit_env_is_told_what_is_needed(given, need, tmp_path):
    with pytest.raises(irl.InputError, match=need):
        irl.train(method="tdm", out=tmp_path, **given)


@pytest.mark.learning
def test_it_reaches_goals(train):
    run = train(env=ENV, env_kwargs={"axes": 2}, method="tdm", steps=4000)
    assert run.metrics[-1]["success_rate"] >= 0.5
