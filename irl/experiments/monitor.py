"""Drives a training to its end: evaluates it, logs it and saves what it has learned."""

import json
import logging
import math
import time
from contextlib import closing
from functools import cached_property
from typing import Any

from tqdm import tqdm

from irl.config.schema import Config, ImitationConfig
from irl.core.origin import Origin, References
from irl.envs.factory import EnvFactory
from irl.evaluation.rollouts import play, random_return, true_returns
from irl.experiments.runs import BEST_POLICY_FILE, CURVES_FILE, METRICS_FILE, POLICY_FILE, Run
from irl.nets.policy import TrainedPolicy
from irl.rewards.saved import REWARD_FILE, save_reward
from irl.training.loop import Training

log = logging.getLogger(__name__)


class Monitor:
    def __init__(
        self,
        run: Run,
        config: Config,
        env: EnvFactory,
        training: Training,
        demo_return: float | None,
        started: float,
    ) -> None:
        self.run, self.config, self.env, self.training = run, config, env, training
        self.demo_return, self.started = demo_return, started
        self.eval_seconds = 0.0
        self.best_return = -math.inf

    def train(self) -> None:
        budget = self.training.supplies.budget
        eval_every = self.config.eval.every or max(budget // 10, 1)
        bar = tqdm(total=budget, desc="training", unit="step", unit_scale=True, leave=False, disable=None)
        with bar, closing(self.training.collector):
            for covered in self.training.rounds():
                bar.update(len(covered))
                evaluating = covered.stop in (0, budget) or _passes_multiple(covered, eval_every)
                if evaluating or _passes_multiple(covered, self.config.log_every):
                    self._log(self.training.take_metrics() | (self._evaluate() if evaluating else {}))
        self._plot()
        if budget:
            log.info(
                "Updates ran %s.", "compiled" if self.training.supplies.backend.accelerated else "eagerly"
            )

    @cached_property
    def origin(self) -> Origin:
        references = None
        if self.demo_return is not None:
            references = References(
                random_return(self.env, self.config.eval.random_episodes), self.demo_return
            )
        return Origin(self.env.id, self.env.kwargs, references)

    def _evaluate(self) -> dict[str, Any]:
        began = time.monotonic()
        policy = TrainedPolicy(self.training.actor, self.origin)
        returns = true_returns(
            play(policy, self.env, self.config.eval.episodes, self.config.seed, "monitoring")
        )
        mean = float(returns.mean())
        score = self.origin.references.score(mean) if self.origin.references else None
        self.eval_seconds += time.monotonic() - began
        log.info(
            "step %9d   return %9.1f%s",
            self.training.step,
            mean,
            "" if score is None else f"   score {score:5.2f}",
        )

        policy.save(self.run.path / POLICY_FILE)
        if self.training.learned_reward is not None:
            save_reward(self.training.learned_reward, self.run.path / REWARD_FILE)
        # The true reward may choose among an expert's policies, but never among an imitator's.
        if not isinstance(self.config, ImitationConfig) and mean > self.best_return:
            self.best_return = mean
            policy.save(self.run.path / BEST_POLICY_FILE)
        return {
            "eval_return": mean,
            "eval_std": float(returns.std()),
            "score": score,
            "eval_seconds": self.eval_seconds,
        }

    def _log(self, values: dict[str, Any]) -> None:
        row = {"step": self.training.step, "seconds": time.monotonic() - self.started, **values}
        with (self.run.path / METRICS_FILE).open("a") as file:
            file.write(json.dumps(row) + "\n")

    def _plot(self) -> None:
        from irl.evaluation.curves import plot_curves  # matplotlib would delay the first update

        method = getattr(self.config, "method", "expert")
        title = f"{self.env.name}: {method}, {self.config.agent}, seed {self.config.seed}"
        plot_curves(self.run.metrics, title, self.run.path / CURVES_FILE)


def _passes_multiple(covered: range, period: int) -> bool:
    return covered.stop // period > covered.start // period
