"""`--config paper`: what it resolves to, and that each of them runs."""

import pytest

import irl
from irl import InputError
from irl.config.resolve import resolve_expert, resolve_imitation, with_agent
from irl.config.sources import read_settings
from irl.config.traits import Traits
from tests.support.runs import NO_CLONING, flags, tiny, tiny_expert

AGENT_OF = {"gail": "ppo", "airl": "ppo", "fairl": "sac", "dac": "td3"}


def paper(task=None, **settings):
    return resolve_imitation(read_settings("paper", settings), task or Traits())


@pytest.mark.parametrize("agent", [None, "sac", "ppo"])
@pytest.mark.parametrize("method", AGENT_OF)
def test_nothing_is_added_to_a_paper(method, agent):
    config = paper(Traits(images=method != "airl"), method=method, agent=agent)
    own, discriminator = config.agent_settings, config.discriminator
    assert config.agent == (agent or AGENT_OF[method])
    assert not (config.cloning.steps or config.cloning.weight)
    assert not (config.averaging or config.encoder.shift)
    assert own.lr_schedule == discriminator.lr_schedule == "constant"
    if config.agent != "ppo":
        assert (own.n_steps, own.recency, own.critic_norm, getattr(own, "calm_share", 0)) == (1, 1, False, 0)
    assert discriminator.absorbing == (method == "dac")
    assert bool(discriminator.penalty_weight) == (method in ("fairl", "dac"))
    assert discriminator.reward_floor is None and discriminator.log_prob_clamp >= 1e30


@pytest.mark.parametrize(
    ("agent", "figures"),
    [
        ("sac", {"lr": 3e-4, "batch_size": 256, "tau": 0.005, "critics": 2, "target_entropy": -1}),
        ("ppo", {"lr": 3e-4, "epochs": 10, "clip_range": 0.2, "gae_lambda": 0.95, "entropy_weight": 0}),
        ("td3", {"critics": 2, "actor_period": 2, "target_noise": 0.2, "target_noise_clip": 0.5}),
        ("ddpg", {"critics": 1, "actor_period": 1, "target_noise": 0, "lr": 1e-3, "actor_lr": 1e-4}),
        ("dqn", {"double": False, "temperature": 0, "tau": 0, "replay_size": 10**6}),
    ],
)
def test_tuning_a_default_does_not_move_a_published_figure(agent, figures):
    config = resolve_expert(read_settings("paper", {"agent": agent}), Traits(discrete=agent == "dqn"))
    assert {name: getattr(config.agent_settings, name) for name in figures} == figures


def test_gail_takes_one_discriminator_step_on_each_rollout():
    config = paper(method="gail")
    rollout, discriminator = config.ppo.n_envs * config.ppo.rollout_steps, config.discriminator
    assert (rollout, discriminator.batch_size, discriminator.reward) == (5000, 5000, "softplus")
    assert all(int(discriminator.updates_per_step * (rollout * n)) == n for n in range(5001))


def test_airl_weighs_entropy_as_its_experiments_do_with_either_agent():
    ppo, sac = paper(method="airl").ppo, paper(method="airl", agent="sac").sac
    assert (ppo.temperature, ppo.entropy_weight) == (0.1, 0)
    assert (sac.initial_temperature, sac.learn_temperature) == (0.1, False)


def test_fairl_makes_a_hundred_updates_after_each_thousand_steps():
    config = paper(method="fairl")
    sac, discriminator = config.sac, config.discriminator
    assert (sac.burst_steps, sac.updates_per_step, discriminator.updates_per_step) == (1000, 0.1, 0.1)


def test_another_agent_brings_its_own_paper():
    config = paper(method="gail", agent="sac")
    assert config.sac == resolve_expert(read_settings("paper"), Traits()).sac
    assert (config.gamma, config.policy.hidden, config.sac.batch_size) == (0.99, (256, 256), 256)
    assert (config.discriminator.reward, config.discriminator.updates_per_step) == ("softplus", 0.25)


def test_the_users_settings_win():
    config = paper(steps=5, td3={"tau": 0.5}, cloning={"steps": 3})
    assert (config.steps, config.td3.tau, config.cloning.steps, config.td3.batch_size) == (5, 0.5, 3, 100)


def test_a_fresh_agent_of_another_kind_does_not_claim_to_be_the_papers():
    config = resolve_expert(read_settings("paper"), Traits())
    assert config.paper and not with_agent(config, "ppo", Traits()).paper


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "w1"}, "method w1 has no paper configuration.*: gail, airl, fairl, dac"),
        ({"agent": "mpc"}, "agent mpc has no paper configuration.*: sac, ppo, td3, ddpg, dqn"),
        ({"task": Traits(discrete=True)}, "td3 needs continuous actions"),
        ({"task": Traits(has_actions=False)}, "The demos hold no actions"),
        ({"task": Traits(tasks=2)}, "--td3.critic-norm true"),
        ({"task": Traits(images=True), "method": "airl"}, "--discriminator.network mlp"),
    ],
)
def test_what_no_paper_describes_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        paper(**settings)


def test_a_runs_settings_cannot_be_turned_into_the_papers(airl_run):
    with pytest.raises(InputError, match="cannot be combined with --paper"):
        read_settings(airl_run.path / "config.json", {"paper": True})


@pytest.mark.parametrize("method", AGENT_OF)
def test_each_method_runs_and_resumes(method, pendulum_file, cli, tmp_path):
    settings = flags(tiny(method=method, episodes=2, steps=48, **NO_CLONING))
    assert cli("train", "--config", "paper", "--demos", pendulum_file, "--out", tmp_path, *settings)[0] == 0
    run = irl.resume(tmp_path, steps=72)
    assert run.config.paper and run.config.agent == AGENT_OF[method]
    assert irl.load_reward(run).gamma >= 0.99


@pytest.mark.parametrize(("agent", "env"), [("ddpg", "Pendulum-v1"), ("dqn", "CartPole-v1")])
def test_an_expert_takes_its_agents_paper(agent, env, tmp_path):
    run = irl.train_expert(env, config="paper", out=tmp_path, **tiny_expert(agent=agent, steps=48))
    assert run.config.agent_settings.lr == {"ddpg": 1e-3, "dqn": 2.5e-4}[agent]
