"""Behaviour that training never saw, from random to expert, on which rewards are compared."""

import dataclasses
from typing import NamedTuple, Self

import gymnasium as gym
import numpy as np

from irl.core.protocols import Controller
from irl.core.seeding import draw_seed, stream
from irl.core.trees import map_leaves, take
from irl.demos.dataset import Demos
from irl.demos.expert import subsampled_rows, to_batch
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.evaluation.reward_distances import Transitions
from irl.evaluation.rollouts import Transition, as_demos, play
from irl.io.files import PathLike
from irl.policies.spoiled import Disturbed, slightly_disturbed
from irl.runs.folder import Run
from irl.runs.own_demos import imitation_config, split_demos

# Transitions from each kind of behaviour.
SAMPLE_SIZE = 2000
# Episodes to draw the expert's from, so that a huge file is not read whole.
MOST_HELD_OUT = 100
# For each kind of played behaviour: the share of random actions in each episode of a cycle.
RANDOM_SHARES = {"learner": [0.0] * 2, "noisy": [0.05, 0.1, 0.2, 0.3, 0.5, 0.7], "random": [1.0] * 2}


class Behaviour(NamedTuple):
    demos: Demos
    rows: np.ndarray  # a shuffled sample of those that are held out
    episodes: np.ndarray  # the numbers of those that are held out whole
    has_actions: bool = True  # if not, the demos hold stand-ins, which no true reward may see

    @classmethod
    def of(cls, demos: Demos, rows: np.ndarray, first_episode: int, seed: int) -> Self:
        rows = stream(seed, "held-out").permutation(rows[demos.has_successor[rows]])[:SAMPLE_SIZE]
        return cls(demos, rows, first_episode + np.flatnonzero(demos.finished[first_episode:]))


def transitions(demos: Demos, rows: np.ndarray) -> Transitions:
    return Transitions(*take((demos.observations, demos.actions, demos.next_observations), rows))


def pooled(sources: dict[str, Behaviour], most: int) -> Transitions:
    """Equal shares of each that has actions, as far as it has the rows."""
    whole = [source for source in sources.values() if source.has_actions]
    parts = [tuple(transitions(source.demos, source.rows[: most // len(whole)])) for source in whole]
    return Transitions(*map_leaves(lambda *leaves: np.concatenate(leaves), *parts))


def collect(policy: Controller, factory: EnvFactory, env: gym.Env, seed: int) -> dict[str, Behaviour]:
    """The learned policy, disturbed ever more, as far as the gate allows. A device's is not sampled."""
    sources = {}
    for name, players in _players(policy, factory).items():
        rng, steps = stream(seed, f"recovery {name}"), 0
        episodes: list[list[Transition]] = []
        while steps < SAMPLE_SIZE:
            for player in players:
                episodes += play(player, env, 1, draw_seed(rng), "recovery", not factory.gate.open)
                steps += len(episodes[-1])
        sources[name] = Behaviour.of(as_demos(episodes), np.arange(steps), 0, seed)
    return sources


def _players(policy: Controller, env: EnvFactory) -> dict[str, list[Controller]]:
    """For each kind of played behaviour, those that take turns."""
    if not env.gate.open:
        return {"learner": [policy], "noisy": list(slightly_disturbed(policy, env).values())}
    random = env.gate.random_policy(env.spaces)
    return {name: [Disturbed(policy, random, share) for share in own] for name, own in RANDOM_SHARES.items()}


def held_out(
    run: Run, given: Demos | PathLike | None, factory: EnvFactory, seed: int, scored: bool
) -> Behaviour:
    """Later episodes of the demos, or else what subsampling dropped. If `scored`, they need rewards."""
    config = imitation_config(run)
    try:
        demos, trained = split_demos(run, given, factory, spare=MOST_HELD_OUT)
    except InputError as error:
        raise InputError(f"{error} Name the run's demos with --demos.") from error
    demos = demos.with_arrays()
    has_actions = demos.actions is not None
    scored = scored or not has_actions
    if scored and demos.rewards is None:
        raise InputError("The demos hold no true rewards.")
    if not has_actions:
        # The run's reward was learned without actions, so any will do.
        idle = factory.spaces.decode_action(np.zeros((demos.steps, factory.spaces.action_size)))
        demos = dataclasses.replace(demos, actions=idle)
    used = demos.first(trained)
    rows = np.arange(used.steps, demos.steps)
    if len(rows) == 0:
        rows = np.setdiff1d(np.arange(used.steps), subsampled_rows(used, config.subsample, config.seed))
    behaviour = Behaviour.of(demos, rows, used.episodes, seed)
    if len(behaviour.rows) == 0:
        raise InputError("Training used every one of them; hold some out with --episodes or --subsample.")
    checked = to_batch(demos, rows, factory.spaces)
    if not all(field.isfinite().all() for field in (checked if scored else checked[:3])):
        raise InputError("The held-out demos hold values that are not finite.")
    return behaviour._replace(has_actions=has_actions)
