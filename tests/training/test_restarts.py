from functools import partial
from itertools import pairwise

import gymnasium as gym
import pytest
import torch

import irl
from irl.agents.td3 import TD3
from irl.config.layers import merge
from irl.runs.setup import set_up_imitation
from tests.support.envs import Homing, run_right
from tests.support.runs import assert_resumes_exactly, tiny

LIMIT = 40  # StayAlive's, so a trial has 80 steps


class Tripping(Homing):
    """Its first episodes end after these numbers of steps, whatever the actions."""

    def __init__(self, lengths):
        super().__init__()
        self.lengths = iter(lengths)

    def reset(self, **options):
        self.left = next(self.lengths, None)
        return super().reset(**options)

    def step(self, action):
        obs, reward, *_ = super().step(action)
        self.left = self.left and self.left - 1
        return obs, reward, self.left == 0, False, {}


def tripping(demos, lengths, restarts=12, **changes):
    """A trainer whose agent never updates, so that only a restart can change the actor."""
    idle = {"warmup_steps": 500, "calm_share": 0, "burst_steps": 1}
    settings = merge(tiny(steps=500, cloning={"restarts": restarts, "cut_episodes": True}, sac=idle), changes)
    return set_up_imitation(demos, lambda: gym.wrappers.TimeLimit(Tripping(lengths), LIMIT), settings).build()


def weights(actor):
    return torch.nn.utils.parameters_to_vector(actor.parameters()).detach().clone()


def adoptions(trainer):
    """Train, and list the steps at which the actor changed."""
    seen = [(trainer.step, weights(trainer.actor)) for _ in trainer.rounds()]
    return [step for (_, old), (step, new) in pairwise(seen) if not old.equal(new)]


@pytest.mark.parametrize(
    ("lengths", "restarts", "expected"),
    [
        ([], 12, []),  # no fall
        ([None, None, 5, 5, 5], 12, []),  # none until the agent has passed
        ([5], 12, []),  # the first clone passes without noise
        ([30, 10], 12, [30 + 10 + 11]),  # the agent's own 30 noisy steps set no record
        ([5, 10, 7, 10, 20, 15], 12, [32 + 11, 67 + 21]),  # the fourth clone outlasts, and then the sixth
        ([5, 10, 7, 10, 20, 15], 3, [32 + 11]),  # there is no fifth
        ([5, 10, None, None, 3, 3], 12, [15 + 11]),  # the second passes, so later falls change nothing
        ([5] + [39] * 10 + [None, 10], 12, []),  # the eleventh would outlast them, but after the deadline
    ],
)
def test_a_clone_becomes_the_policy_when_it_outlasts_those_before_it(lengths, restarts, expected, line_demos):
    assert adoptions(tripping(line_demos, lengths, restarts)) == expected


def test_the_anchor_and_the_average_follow_the_new_clone(line_demos):
    trainer = tripping(line_demos, [5, 10], cloning={"anchor_episodes": 1})
    rounds = trainer.rounds()
    while trainer.step < 26:
        next(rounds)
    anchor = trainer.modules["anchor"]
    assert anchor.weight == 100  # though it had faded with the others' falls
    for follower in (trainer.actor, trainer.policy, anchor.clone):
        torch.testing.assert_close(weights(follower), weights(trainer.modules["restarts"].clone))


def test_so_does_td3s_target_actor(line_demos):
    trainer = tripping(line_demos, [5, 10], agent="td3", td3={"warmup_steps": 500, "burst_steps": 1})
    assert adoptions(trainer) == [26]
    td3 = next(module for module in trainer.modules.values() if isinstance(module, TD3))
    assert weights(td3.target_actor).equal(weights(trainer.actor))


def test_a_trial_has_no_noise_and_its_steps_are_the_runs(line_demos):
    trainer = tripping(line_demos, [5, 10])
    list(trainer.rounds())
    steps = trainer.context.latest(500)
    noise = (steps.action - trainer.actor.act(steps.obs)).abs().squeeze(1).detach()
    assert noise[15 : 15 + 2 * LIMIT].max() < 1e-5 and noise[15 + 2 * LIMIT :].median() > 0.01


@pytest.mark.parametrize("marked", [True, False])
def test_where_the_demos_end_at_a_goal_an_ending_is_no_fall(marked):
    demos = irl.record(run_right, "FinishFast-v0", episodes=3)
    if not marked:
        demos = irl.Demos.from_arrays(
            observations=demos.observations, actions=demos.actions, truncated=demos.terminated
        )
    assert adoptions(tripping(demos, [5, 10])) == []


@pytest.mark.parametrize("mode", ["overlap", "single_env"])
def test_an_env_that_cannot_wait_for_a_clone_has_no_restarts(mode, line_demos):
    assert "restarts" not in tripping(line_demos, [5, 10], **{mode: True}).modules


def test_a_run_that_is_stopped_in_a_trial_resumes_exactly(line_demos, trainers, tmp_path):
    unstable = {"env": "StayAlive-v0", "env_kwargs": {"drift": 0.8}}
    assert_resumes_exactly(
        partial(irl.train, line_demos),
        tmp_path,
        **tiny(**unstable, cloning={"restarts": 50, "cut_episodes": True}),
    )
    _, stopped, resumed = (int(trainer.modules["restarts"].number) for trainer in trainers)
    assert 2 < stopped < resumed


def episode_lengths(trainer):
    list(trainer.rounds())
    steps = trainer.context.latest(trainer.step)
    assert not (steps.terminated * steps.truncated).any()
    return (steps.terminated + steps.truncated).nonzero().flatten().add(1).diff().tolist()


def test_after_the_trials_most_episodes_are_cut_well_past_the_recent_falls(line_demos):
    trainer = tripping(line_demos, [None, None, None, 6, 6], steps=3400, sac={"warmup_steps": 3400})
    lengths = episode_lengths(trainer)
    after_falls, forgotten = lengths[4:200], lengths[206:]
    assert set(after_falls) == {9, LIMIT} and after_falls.count(9) > after_falls.count(LIMIT)
    assert set(forgotten) == {LIMIT}


def test_only_episodes_that_had_no_limit_count_in_the_training_return(line_demos):
    trainer = tripping(line_demos, [None, None, None, 6])
    lengths = episode_lengths(trainer)
    assert len(trainer.collector.finished_returns) == 1 + len(lengths) - lengths.count(9)


@pytest.mark.parametrize(
    ("fall", "changes"),
    [
        (27, {}),
        (5, {"restarts": 0}),
        (5, {"cloning": {"cut_episodes": False}}),
        (5, {"random_actions": False}),
        (5, {"cloning": {"anchor_episodes": 9}}),
    ],
    ids=["a late fall", "no restarts", "no cuts", "a device", "a fading anchor"],
)
def test_no_episode_is_cut_with(fall, changes, line_demos):
    assert set(episode_lengths(tripping(line_demos, [None, None, None, fall], **changes))[3:]) == {LIMIT}
