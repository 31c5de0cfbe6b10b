"""Measures a policy in training. It has its own env and random stream, so it cannot change the run."""

import logging
import math
from collections.abc import Callable
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from irl.config.schema import Config, ImitationConfig
from irl.core.batch import Batch, pixel_columns
from irl.core.origin import Origin, References
from irl.core.protocols import State
from irl.core.table import Table
from irl.demos.dataset import Demos
from irl.demos.expert import ExpertData, expert_data
from irl.demos.families import episodes_by_task
from irl.envs.factory import EnvFactory
from irl.envs.stepping import open_env
from irl.evaluation.distance import sampled_rows, state_distance, survival
from irl.evaluation.rollouts import (
    Transition,
    by_task,
    figures,
    play,
    random_return,
    success_rate,
    true_returns,
)
from irl.policies.planning import policy_of
from irl.policies.trained import TrainedPolicy
from irl.training.trainer import Trainer

log = logging.getLogger(__name__)


class Target(NamedTuple):
    """All that a run keeps of its demos. Only `expert` is learned from; the rest measures."""

    expert: ExpertData
    mean_return: float | None
    survival: float
    paid_at_once: bool = False  # whether the first step of every demo has a reward

    @classmethod
    def of(cls, demos: Demos, env: EnvFactory, config: ImitationConfig) -> Self:
        timing = config.policy.frames, config.policy.action_repeat
        expert = expert_data(demos, env.spaces, config.subsample, config.seed, *timing)
        # Tasks count equally, as they do in an evaluation, however many demos each has.
        tasks, terminated = episodes_by_task(demos, env.spaces), demos.terminated[demos.episode_ends - 1]
        lasted = fmean(survival(demos.lengths[own], terminated[own], env.time_limit) for own in tasks)
        starts = demos.episode_ends - demos.lengths
        paid_at_once = demos.rewards is not None and bool(demos.rewards[starts].all())
        return cls(expert, _mean_return(demos, tasks), lasted, paid_at_once)

    def state(self) -> State:
        figures = {
            "end_rate": self.expert.end_rate,
            "mean_return": self.mean_return,
            "survival": self.survival,
            "paid_at_once": self.paid_at_once,
        }
        return self.expert.table.state() | figures

    @classmethod
    def restored(cls, state: State, env: EnvFactory, config: Config) -> Self:
        table = Table(len(state["rows"]), pixel_columns(env.spaces, config.policy.frames))
        table.restore(state)
        expert = ExpertData(table, state["end_rate"])
        return cls(expert, state["mean_return"], state["survival"], state.get("paid_at_once", False))


class Evaluator:
    def __init__(
        self,
        config: Config,
        env: EnvFactory,
        trainer: Trainer,
        target: Target | None,
        test_env: EnvFactory | None = None,
    ) -> None:
        self.config, self.env, self.test_env, self.target = config, env, test_env, target
        self.trainer, self.actor = trainer, trainer.policy
        # The actor holds the demos' statistics, except where they are points over some columns.
        self._standardise: Callable[[torch.Tensor], torch.Tensor] = self.actor.normalizer
        if trainer.signal.saved and config.matches_points:
            self._standardise = trainer.signal.saved.state

    @cached_property
    def policy(self) -> TrainedPolicy:
        origin = Origin(self.env.id, self.env.kwargs, self._references(), self.config.gamma)
        calls = self.config.eval.episodes * self.env.spaces.tasks * self.env.time_limit
        return policy_of(self.trainer, origin, calls)

    def measure(self) -> dict[str, Any]:
        episodes = self._play(self.env)
        returns, references = true_returns(episodes), self.policy.origin.references
        measures = {
            "eval_return": float(returns.mean()),
            "eval_std": float(returns.std()),
            "score": references.score(float(returns.mean())) if references else None,
        }
        if self.target:
            measures["demo_distance"] = self.demo_distance(episodes)
        rates = {"success_rate": success_rate(episodes)}
        if tasks := by_task(episodes, self.env.spaces.observation):
            measures["discounted_return"] = figures(episodes, self.config.gamma)["discounted_return"]
            for task, own in tasks.items():
                named = figures(own, self.config.gamma).items()
                rates |= {f"{name.replace('mean', 'eval')}/{task}": value for name, value in named}
        if self.test_env:
            tests = self._play(self.test_env)
            measures["test_return"], rates["test_success_rate"] = (
                float(true_returns(tests).mean()),
                success_rate(tests),
            )
        return measures | {name: rate for name, rate in rates.items() if rate is not None}

    def demo_distance(self, episodes: list[list[Transition]]) -> float:
        """The distance between visited and demonstrated states, plus the gap in how long episodes last."""
        assert self.target
        spaces = self.env.spaces
        seen = [step.observations for episode in episodes for step in episode]
        visited = np.stack([spaces.encode_obs(seen[row]) for row in sampled_rows(len(seen))])
        table = self.target.expert.table
        shown = Batch.unpack(torch.from_numpy(table[sampled_rows(len(table))]), spaces).obs[
            :, -spaces.obs_size :
        ]
        # Each is the newest frame, as often as the actor has frames.
        both = (states.repeat(1, self.actor.config.frames) for states in (torch.from_numpy(visited), shown))
        standardised = (self._standardise(states.to(self.actor.device)).cpu().numpy() for states in both)
        lasted = survival(
            [len(e) for e in episodes], [e[-1].terminated for e in episodes], self.env.time_limit
        )
        return state_distance(*standardised) + abs(lasted - self.target.survival)

    def _references(self) -> References | None:
        if not self.target or (demo_return := self.target.mean_return) is None:
            return None
        with open_env(self.env, self.config.workers) as env:
            chance = random_return(env, self.config.eval.random_episodes)
        # A sparse reward also pays random play nothing, but it is neither paid from the start nor a cost.
        if math.isnan(chance) or (chance == 0 and (self.target.paid_at_once or demo_return < 0)):
            log.warning("The demos have rewards, but the env pays nothing, so there is no score.")
            return None
        return References(chance, demo_return)

    def _play(self, factory: EnvFactory) -> list[list[Transition]]:
        policy = self.policy  # first, since it may open an env of its own
        with open_env(factory, self.config.workers) as env:
            episodes = list(play(policy, env, self.config.eval.episodes, self.config.seed, "monitoring"))
        return episodes


def _mean_return(demos: Demos, tasks: list[np.ndarray]) -> float | None:
    """The return that scores 1. Cut-off episodes would lower it, so count only if a task has no others."""
    returns = demos.returns
    if returns is None or not np.isfinite(returns).all():
        return None
    counted = (own[demos.finished[own]] if demos.finished[own].any() else own for own in tasks)
    return fmean(returns[own].mean() for own in counted)
