"""Measures a policy in training. It has its own env and random stream, so it cannot change the run."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from irl.config.schema import Config
from irl.core.batch import Batch
from irl.core.origin import Origin, References
from irl.core.protocols import State
from irl.demos.dataset import Demos
from irl.demos.expert import ExpertData, expert_data
from irl.envs.factory import EnvFactory
from irl.envs.stepping import open_env
from irl.evaluation.distance import state_distance, survival
from irl.evaluation.rollouts import Transition, play, random_return, true_returns
from irl.nets.acting import Acting
from irl.nets.policy import TrainedPolicy
from irl.training.loop import Training


class Target(NamedTuple):
    """All that a run keeps of its demos. Only `expert` is learned from; the rest measures."""

    expert: ExpertData
    mean_return: float | None
    survival: float

    @classmethod
    def of(cls, demos: Demos, env: EnvFactory, subsample: int, seed: int) -> Self:
        lasted = survival(demos.lengths, demos.terminated[demos.episode_ends - 1], env.time_limit)
        return cls(expert_data(demos, env.spaces, subsample, seed), _mean_return(demos), lasted)

    def state(self) -> State:
        rows, end_rate = self.expert
        return {
            "rows": rows.numpy(),
            "end_rate": end_rate,
            "mean_return": self.mean_return,
            "survival": self.survival,
        }

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(
            ExpertData(torch.tensor(state["rows"]), state["end_rate"]),
            state["mean_return"],
            state["survival"],
        )


class Evaluator:
    def __init__(self, config: Config, env: EnvFactory, training: Training, target: Target | None) -> None:
        self.config, self.env, self.actor, self.target = config, env, training.policy, target
        self._acting = Acting(self.actor, training.supplies.backend, config.eval.episodes * env.time_limit)
        # The actor holds the demos' statistics, except where they are points over some columns.
        self._standardise: Callable[[torch.Tensor], torch.Tensor] = self.actor.normalizer
        if training.learned_reward and getattr(config, "method", None) == "smm":
            self._standardise = training.learned_reward.state

    @cached_property
    def policy(self) -> TrainedPolicy:
        references = None
        if self.target and self.target.mean_return is not None:
            with open_env(self.env, self.config.workers) as env:
                references = References(
                    random_return(env, self.config.eval.random_episodes), self.target.mean_return
                )
        return TrainedPolicy(self.actor, Origin(self.env.id, self.env.kwargs, references), self._acting)

    def measure(self) -> dict[str, Any]:
        policy = self.policy
        with open_env(self.env, self.config.workers) as env:
            episodes = list(play(policy, env, self.config.eval.episodes, self.config.seed, "monitoring"))
        returns, references = true_returns(episodes), policy.origin.references
        measures = {
            "eval_return": float(returns.mean()),
            "eval_std": float(returns.std()),
            "score": references.score(float(returns.mean())) if references else None,
        }
        if self.target:
            measures["demo_distance"] = self.demo_distance(episodes)
        return measures

    def demo_distance(self, episodes: list[list[Transition]]) -> float:
        """The distance between visited and demonstrated states, plus the gap in how long episodes last."""
        assert self.target
        spaces = self.env.spaces
        visited = np.stack([spaces.encode_obs(step.observations) for episode in episodes for step in episode])
        both = torch.from_numpy(visited), Batch.unpack(self.target.expert.rows, spaces.obs_size).obs
        standardised = (self._standardise(states.to(self.actor.device)).cpu().numpy() for states in both)
        lasted = survival(
            [len(e) for e in episodes], [e[-1].terminated for e in episodes], self.env.time_limit
        )
        return state_distance(*standardised) + abs(lasted - self.target.survival)


def _mean_return(demos: Demos) -> float | None:
    """The return that scores 1. A cut-off episode would lower it, so those count only if all are."""
    returns = demos.returns
    if returns is None or not np.isfinite(returns).all():
        return None
    return float(returns[demos.finished].mean() if demos.finished.any() else returns.mean())
