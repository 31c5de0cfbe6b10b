"""Measures a policy in training. It has its own random stream, and its own env unless that is shared."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch

from irl.config.schema import ImitationConfig
from irl.core.origin import Origin, References
from irl.envs.factory import EnvFactory
from irl.envs.opening import open_env
from irl.errors import EnvError, InputError
from irl.evaluation.comparison import MATCH
from irl.evaluation.match import Match, Visits, sampled_rows, state_distance, survival
from irl.evaluation.rollouts import (
    Episode,
    Transition,
    by_task,
    figures,
    play,
    play_at_random,
    success_rate,
    true_returns,
)
from irl.policies.kinds import policy_of
from irl.policies.trained import TrainedPolicy
from irl.runs.setup import Setup
from irl.training.trainer import Trainer


class Evaluator:
    def __init__(self, setup: Setup, trainer: Trainer) -> None:
        self.config, self.env, self.target = setup.config, setup.env, setup.target
        self.test_env, self.encoder = setup.test_env, setup.encoder
        self.trainer, self.actor = trainer, trainer.policy
        # The actor holds the demos' statistics, except where they are points over some columns.
        self._standardise: Callable[[torch.Tensor], torch.Tensor] = self.actor.normalizer
        if trainer.signal.saved and self.config.matches_points:
            self._standardise = trainer.signal.saved.state

    @cached_property
    def policy(self) -> TrainedPolicy:
        gamma, offline = self.config.gamma, self.config.counts_updates
        if not self.config.has_env:
            origin = Origin(gamma=gamma, offline=offline, gated=self.config.gated)
            return policy_of(self.trainer, origin, planned_calls=0)
        origin = Origin(self.env.id, self.env.kwargs, self._references(), gamma, offline, self.config.gated)
        calls = self.config.eval.episodes * self.env.spaces.tasks * self.env.time_limit
        return policy_of(self.trainer, origin, calls)

    def measure(self) -> dict[str, Any]:
        with self.blaming_the_env():
            return self._measure()

    @contextmanager
    def blaming_the_env(self) -> Iterator[None]:
        """Once training has begun, a value that does not fit is a fault on the way, and no bad input."""
        try:
            yield
        except InputError as error:
            if not self.trainer.step:
                raise
            raise EnvError(str(error)) from error

    def _measure(self) -> dict[str, Any]:
        if not self.config.has_env:  # `eval_return` marks the rows at which the policy was saved
            return {"eval_return": None}
        episodes = self._play(self.env)
        returns, references = true_returns(episodes), self.policy.origin.references
        measures = {
            "eval_return": float(returns.mean()),
            "eval_std": float(returns.std()),
            "eval_length": float(np.mean([len(episode) for episode in episodes])),
            "score": references.score(float(returns.mean())) if references else None,
        }
        if self.target:
            measures["demo_distance"] = None if self.config.reads_motion else self.demo_distance(episodes)
            measures["match"] = self.match(episodes) if self.config.random_episodes else None
        rates = {"success_rate": success_rate(episodes)}
        if tasks := by_task(episodes, self.env.spaces.observation):
            measures["discounted_return"] = figures(episodes, self.config.gamma)["discounted_return"]
            for task, own in tasks.items():
                named = figures(own, self.config.gamma).items()
                rates |= {f"{name.replace('mean', 'eval')}/{task}": value for name, value in named}
        if self.test_env:
            tests = self._play(self.test_env)
            measures["test_return"] = float(true_returns(tests).mean())
            rates["test_success_rate"] = success_rate(tests)
        return measures | {name: rate for name, rate in rates.items() if rate is not None}

    def likeness(self, measure: str, episodes: list[Episode]) -> float | None:
        return self.match(episodes) if measure == MATCH else self.demo_distance(episodes)

    def match(self, episodes: list[Episode]) -> float | None:
        assert self.target
        return self._match(self.target.visits(self.env, episodes))

    def demo_distance(self, episodes: Sequence[list[Transition]]) -> float:
        """The distance between visited and demonstrated states, plus the gap in how long episodes last."""
        assert self.target
        spaces = self.env.spaces
        seen = [step.observations for episode in episodes for step in episode]
        visited = np.stack([spaces.encode_obs(seen[row]) for row in sampled_rows(len(seen))])
        expert = self.target.states(sampled_rows(len(self.target.expert.table)), spaces)
        # Each is the newest frame, as often as the actor has frames.
        both = (states.repeat(1, self.actor.config.frames) for states in (torch.from_numpy(visited), expert))
        standardised = (self._standardise(states.to(self.actor.device)).cpu().numpy() for states in both)
        lengths, terminated = [len(e) for e in episodes], [e[-1].terminated for e in episodes]
        lasted = survival(lengths, terminated, self.env.time_limit)
        return state_distance(*standardised) + abs(lasted - self.target.survival)

    @cached_property
    def _chance(self) -> Visits:
        """Random play's return and states, which are the zero of the score and of `match`."""
        assert self.target
        with open_env(self.env, self.config.workers) as env:
            at_random = play_at_random(self.env, env, self.config.random_episodes)
            visits = self.target.visits(self.env, at_random)
        return visits

    @cached_property
    def _match(self) -> Match:
        assert self.target and isinstance(self.config, ImitationConfig)
        return self.target.match(self._chance, self.config)

    def _references(self) -> References | None:
        if not self.target or self.target.mean_return is None or not self.config.random_episodes:
            return None
        return self.target.references(self._chance)

    def _play(self, factory: EnvFactory) -> list[Episode]:
        policy = self.policy  # first, since it may open an env of its own
        with open_env(factory, self.config.workers) as env:
            count, seed = self.config.eval.episodes, self.config.seed
            episodes = list(play(policy, env, count, seed, "monitoring", info_key=factory.info_key))
        return episodes
