"""Behaviour that can be ranked with no reward: the demos, the learner's past, and spoiled policies.

Noisy rollouts as worse behaviour are from D-REX (Brown, Goo and Niekum, 2019,
arXiv:1907.03976).
"""

from collections.abc import Iterable
from itertools import combinations, pairwise

import gymnasium as gym
import numpy as np
import torch

from irl.core.batch import Batch
from irl.core.protocols import Controller
from irl.core.seeding import draw_seed, stream
from irl.core.spaces import Spaces
from irl.demos.expert import to_batch
from irl.envs.factory import EnvFactory
from irl.evaluation.rollouts import Episode, Player, Transition, as_demos, task_count
from irl.policies.spoiled import Disturbed, Held, slightly_disturbed
from irl.replay.buffer import Replay
from irl.tasks.family import seed_for_task

STEPS, LEAST_EPISODES = 2000, 3  # of each kind of played behaviour
# A learner gains most at first, so the stages of its past grow. Later on it may be as good as the demos.
STAGES = (0, 1 / 32, 1 / 8, 1 / 3)

Episodes = list[Batch]


class Ranking:
    """Kinds of behaviour by name, and pairs of them, of which the first is the better.

    Worse kinds are not ranked among themselves: what tells two failures apart is style, and not the task.
    """

    def __init__(self, demos: Episodes, starts: Episodes) -> None:
        """Demos get better as they go, or stay as good. Nothing else says that hovering is not landing."""
        progress = _thirds(demos) | {"start": starts}
        self.kinds = {"demos": demos} | progress
        self.order = [("demos", "start"), *combinations(progress, 2)]

    def add_worse(self, kinds: dict[str, Episodes]) -> None:
        self.kinds |= kinds
        self.order += [("demos", name) for name in kinds]


def play_spoiled(policy: Controller, env: EnvFactory, seed: int, budget: float) -> dict[str, list[Episode]]:
    """Episodes of the policy, and of copies that are spoiled as far as the env's gate allows.

    Beyond a few episodes of each, they take about `budget` steps at most.
    """
    spoiled = _spoiled(policy, env) if env.gate.open else slightly_disturbed(policy, env)
    players = {"policy": policy} | spoiled
    steps = min(STEPS, budget / len(players))
    with env.make() as world:
        played = {name: _enough(own, world, stream(seed, name), steps) for name, own in players.items()}
    return played


def _spoiled(policy: Controller, env: EnvFactory) -> dict[str, Controller]:
    random = env.gate.random_policy(env.spaces)
    return {
        **{f"noisy {share}": Disturbed(policy, random, share) for share in (0.15, 0.4)},
        "random": random,
        "weak": Held(policy, env, 0.4, at_rest=True),
        "still": Held(random, env, 1, at_rest=True),
        "biased": Held(policy, env, 0.25),
        "stuck": Held(random, env, 1),
    }


def encoded(steps: list[Transition], spaces: Spaces) -> Batch:
    """Steps that follow each other. Their states are held once, for both ends of a step."""
    batch = to_batch(as_demos([steps]), np.arange(len(steps)), spaces)
    states = torch.cat([batch.obs[:1], batch.next_obs])
    return batch._replace(obs=states[:-1], next_obs=states[1:])


def joined(batches: Iterable[Batch]) -> Batch:
    return Batch(*map(torch.cat, zip(*batches, strict=True)))


def single_steps(batch: Batch, spaces: Spaces) -> Batch:
    """Of stacked frames the newest, and of a chunk of actions the first."""
    newest, action = slice(-spaces.obs_size, None), batch.action[:, : spaces.action_size]
    return batch._replace(obs=batch.obs[:, newest], action=action, next_obs=batch.next_obs[:, newest])


def past(
    replay: Replay, spaces: Spaces, name: str, stages: tuple[float, ...] = STAGES
) -> dict[str, Episodes]:
    """A learner's episodes, in stages of its training, as far as its replay still holds them."""
    found: dict[str, Episodes] = {}
    for env in range(replay.n_envs):
        positions = np.arange(replay.added - len(replay), replay.added)[env :: replay.n_envs]
        episodes = np.split(positions, np.flatnonzero(replay.ends_episode(positions)) + 1)
        for stage, (start, stop) in enumerate(pairwise(np.multiply(stages, replay.added)), start=1):
            for own in (own for own in episodes if len(own) and start <= own[0] < stop):
                episode = single_steps(Batch.unpack(torch.from_numpy(replay[own]), spaces), spaces)
                found.setdefault(f"{name} {stage}", []).append(episode)
    return found


def _thirds(episodes: Episodes) -> dict[str, Episodes]:
    """The last third first. Episodes of a step or two have no more."""
    found: dict[str, Episodes] = {}
    for episode in episodes:
        parts = zip(*(field.flip(0).tensor_split(3) for field in episode), strict=True)
        for name, part in zip(("late", "middle", "early"), map(Batch._make, parts), strict=True):
            if len(part.obs):
                found.setdefault(name, []).append(part)
    return found


def _enough(policy: Controller, env: gym.Env, rng: np.random.Generator, least: float) -> list[Episode]:
    episodes, steps = list[Episode](), 0
    while steps < least or len(episodes) < LEAST_EPISODES:
        policy.seed(draw_seed(rng))  # for each episode, so that each has a held action of its own
        seed = seed_for_task(draw_seed(rng), len(episodes), task_count(env))
        episodes.append(Player(policy, deterministic=True).whole_episode(env, seed))
        steps += len(episodes[-1])
    return episodes
