from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import irl
from irl.core.batch import Batch
from irl.io.saving import tensors_of
from irl.runs.setup import Given, set_up_imitation
from tests.support.batches import InTorch, vector_env
from tests.support.envs import Anything
from tests.support.runs import NO_CLONING, learned_arrays, tiny, tiny_expert

agents = pytest.mark.parametrize("agent", ["sac", "ppo"])
short = partial(tiny, steps=48)  # two rounds of PPO, or 28 updates of SAC


def named(trainer, name):
    return next(learner for learner in trainer.learners if learner.name == name)


@agents
def test_the_same_seed_gives_the_same_weights_whatever_else_is_random(agent, line_demos, tmp_path):
    def weights(name, seed):
        torch.manual_seed(len(name))
        return learned_arrays(irl.train(line_demos, out=tmp_path / name, **short(agent=agent, seed=seed)))

    assert weights("a", seed=0) == weights("bb", seed=0) != weights("ccc", seed=1)


@agents
def test_evaluating_does_not_change_training(agent, line_demos, tmp_path):
    rarely = irl.train(line_demos, out=tmp_path / "a", **short(agent=agent))
    often = irl.train(line_demos, out=tmp_path / "b", **short(agent=agent, eval={"every": 10, "episodes": 2}))
    assert learned_arrays(rarely) == learned_arrays(often)


@agents
def test_the_true_reward_does_not_leak_into_imitation(agent, line_demos, tmp_path):
    rng, settings = np.random.default_rng(0), short(agent=agent, method="airl", eval={"every": 24})

    def noisy_env():
        return gym.wrappers.TransformReward(gym.make("StayAlive-v0"), lambda _: rng.normal())

    clean = irl.train(line_demos, out=tmp_path / "clean", **settings)
    noisy_demos = replace(line_demos, rewards=rng.normal(size=line_demos.steps))
    noisy = irl.train(noisy_demos, noisy_env, out=tmp_path / "noisy", **settings)
    assert learned_arrays(clean) == learned_arrays(noisy) and clean.eval_return != noisy.eval_return
    best = [irl.load_policy(run.path / "best.safetensors").actor.state_dict() for run in (clean, noisy)]
    torch.testing.assert_close(*best, rtol=0, atol=0)


def test_dropped_transitions_are_used_for_nothing(line_demos, tmp_path):
    settings = short(episodes=2, subsample=5)
    kept = set_up_imitation(line_demos, None, settings).target.expert.rows[:, 0].numpy()
    dropped = ~np.isin(line_demos.observations, kept)
    columns = ("observations", "next_observations", "actions")
    spoiled = replace(
        line_demos, **{name: np.where(dropped, 0.77, getattr(line_demos, name)) for name in columns}
    )
    runs = [
        irl.train(demos, out=tmp_path / str(i), **settings) for i, demos in enumerate([line_demos, spoiled])
    ]
    assert dropped.mean() > 0.8 and learned_arrays(runs[0]) == learned_arrays(runs[1])


def test_the_same_replay_rows_get_new_rewards_after_a_discriminator_update(line_demos):
    trainer = set_up_imitation(line_demos, None, tiny()).build()
    list(trainer.rounds())
    rng, stored = trainer.context.rng.bit_generator, trainer.context.replay.latest(96)
    start = rng.state

    def reward_seen_by_the_agent():
        rng.state = start
        return named(trainer, "agent").update(range(90, 92))["reward"].item()

    before = reward_seen_by_the_agent()
    assert reward_seen_by_the_agent() == before
    named(trainer, "discriminator").update(range(90, 92))
    assert reward_seen_by_the_agent() != before
    assert torch.equal(trainer.context.replay.latest(96), stored)


def test_demos_and_rollouts_encode_a_transition_alike():
    trainer = set_up_imitation(irl.record("Pendulum-v1", episodes=1), None, tiny(steps=20)).build()
    list(trainer.rounds())
    seen, spaces = (
        Batch.unpack(trainer.context.replay.latest(20), trainer.actor.spaces),
        trainer.actor.spaces,
    )
    raw = {"actions": spaces.decode_action(seen.action.numpy()), "next_observations": seen.next_obs.numpy()}
    as_demos = set_up_imitation(irl.Demos.from_arrays(seen.obs.numpy(), **raw), "Pendulum-v1", {})
    reward = trainer.signal.saved
    torch.testing.assert_close(reward(Batch.unpack(as_demos.target.expert.rows, spaces)), reward(seen))


@pytest.mark.parametrize(("ratio", "expected"), [(0.25, 19), (1, 76), (2.5, 190)])
def test_update_ratios_count_from_the_end_of_the_warm_up(line_demos, ratio, expected):
    trainer = set_up_imitation(
        line_demos, None, tiny(sac={"updates_per_step": ratio, "n_envs": 4, "actor_period": 19})
    ).build()
    list(trainer.rounds())
    assert trainer.context.replay.added == 96
    assert trainer.modules["agent"].critic_optimizer.count == expected
    assert trainer.modules["agent"].actor_optimizer.count == expected / 19
    assert trainer.modules["discriminator"].optimizer.count == 9  # an eighth of 76


@agents
def test_a_linear_rate_is_half_at_half_the_budget_also_across_a_resume(agent, tmp_path):
    def stop(row):
        if row["step"] >= 40:
            raise ZeroDivisionError

    linear = {agent: {"lr": 0.002, "lr_schedule": "linear"}, "log": {"every": 1}, "checkpoint": {"every": 24}}
    linear[agent] |= {"updates_per_step": 1} if agent == "sac" else {}
    with pytest.raises(ZeroDivisionError):
        irl.train_expert("StayAlive-v0", out=tmp_path, callback=stop, **tiny_expert(agent=agent, **linear))
    # A round learns at the rate of its first step.
    just_after_half = next(
        row for row in irl.resume(tmp_path).metrics if row["step"] > 48 and "agent/lr" in row
    )
    assert just_after_half["agent/lr"] == pytest.approx(0.001)


@agents
def test_fewer_demo_rows_than_a_batch_still_train(agent, line_demos, tmp_path):
    run = irl.train(line_demos, out=tmp_path, **tiny(agent=agent, episodes=1, subsample=40))
    assert run.metrics[-1]["step"] == 96 and run.metrics[-1]["discriminator/loss"] > 0


@agents
@pytest.mark.parametrize(
    "changes",
    [
        {"method": "airl"},
        {"method": "firl"},
        {"method": "smm", "discriminator": {"three_way": True}, **NO_CLONING},
    ],
)
def test_every_learner_keeps_its_tensors_on_the_device(agent, changes, line_demos, monkeypatch):
    """Tensors on the meta device, like CUDA's, refuse to mix with the CPU's."""
    monkeypatch.setattr("irl.training.job.find_device", lambda name: torch.device("meta"))
    trainer = set_up_imitation(line_demos, None, tiny(agent=agent, **changes)).build()
    trainer.context.replay.add(np.zeros((48, 6), np.float32))
    for learner in trainer.learners:
        name, metrics = learner.name, learner.warm_start() | learner.update(range(24, 48))
        assert all(value.device.type == "meta" for key, value in metrics.items() if key != "lr"), name
    assert {tensor.device.type for tensor in tensors_of(trainer.modules).values()} == {"meta"}


@agents
def test_a_replay_of_motion_serves_its_learners_from_the_device(agent, line_demos, monkeypatch):
    monkeypatch.setattr("irl.training.job.find_device", lambda name: torch.device("meta"))
    settings = tiny(agent=agent, discriminator={"frames": 3}, **NO_CLONING)
    trainer = set_up_imitation(line_demos, InTorch(vector_env(n_envs=2)), settings).build()
    trainer.context.replay.add(torch.zeros(48, 6, device="meta"))
    assert trainer.context.replay.gather(np.arange(4)).is_meta
    for learner in trainer.learners:
        assert all(value.is_meta for key, value in learner.update(range(24, 48)).items() if key != "lr")


@pytest.mark.parametrize(
    ("discrete", "changes"),
    [
        (False, {"agent": "td3", "novelty": {"weight": 1}}),
        (False, {"method": "dagger"}),
        (True, {"agent": "sac"}),
        (True, {"agent": "dqn", "method": "sqil"}),
        (True, {"agent": "ppo", "policy": {"memory": 3}, **NO_CLONING}),
    ],
)
def test_the_other_learners_and_encoders_keep_theirs_there_too(discrete, changes, monkeypatch):
    monkeypatch.setattr("irl.training.job.find_device", lambda name: torch.device("meta"))
    kwargs = {"observed": "nested", "discrete": discrete}
    idle = Anything(**kwargs).idle
    demos = irl.record(idle, "Anything-v0", env_kwargs=kwargs, episodes=2)
    trainer = set_up_imitation(
        demos, None, tiny(**changes), Given(expert=idle if "dagger" in changes.values() else None)
    ).build()
    trainer.context.replay.add(trainer.context.sample_demos(24).numpy())
    for name in {learner.name for learner in trainer.learners} - {"labels"}:
        metrics = named(trainer, name).update(range(22, 24))
        assert all(value.device.type == "meta" for key, value in metrics.items() if key != "lr"), name
    assert {tensor.device.type for tensor in tensors_of(trainer.modules).values()} == {"meta"}


def test_bursts_delay_updates_but_not_evaluations(line_demos, tmp_path):
    settings = tiny(sac={"burst_steps": 20}, eval={"every": 7}, log={"every": 1}, steps=60)
    rows = irl.train(line_demos, out=tmp_path, **settings).metrics
    assert [row["step"] for row in rows if "agent/critic_loss" in row] == [40, 60]
    assert [row["step"] for row in rows if "score" in row] == [*range(0, 60, 7), 60]


def test_the_anchor_and_the_average_start_from_the_cloned_policy(line_demos):
    trainer = set_up_imitation(line_demos, None, tiny()).build()
    next(trainer.rounds())
    for copy in (trainer.policy, trainer.modules["anchor"].clone):
        assert copy is not trainer.actor
        torch.testing.assert_close(copy.state_dict(), trainer.actor.state_dict())
