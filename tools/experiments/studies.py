"""A study trains a trial's runs, and returns their figures."""

from typing import Any

import irl
from irl.envs.factory import choose_env
from irl.evaluation.rollouts import random_return
from irl.runs.folder import last_evaluation
from tools.experiments.trial import Trial

Figures = dict[str, Any]


def learning(trial: Trial, curve: bool = False, **changes: Any) -> Figures:
    """The run's last evaluation, its first, and what those between them show."""
    run = trial.train(**changes)
    evaluations = [row for row in run.metrics if "eval_return" in row]
    first, last = evaluations[0], evaluations[-1]
    figures = {
        "steps": last["step"],
        "score": last.get("score"),
        "success": last.get("success_rate"),
        "return": last["eval_return"],
        "first_score": first.get("score"),
        "first_success": first.get("success_rate"),
    }
    if len(evaluations) > 2 and last.get("score") is not None:
        scores = [row["score"] for row in evaluations]
        figures["lowest_score"] = min(scores[1:])
        if last.get("match") is not None:
            favourite = max(evaluations, key=lambda row: row["match"])
            figures["match_shortfall"] = max(scores) - favourite["score"]
        if curve:
            figures["curve"] = " ".join(f"{row['step']}:{row['score']:.2f}" for row in evaluations)
    return figures


def fresh_episodes(trial: Trial, expert: str | None = None, **evaluation: Any) -> Figures:
    """The final policy, by `irl.evaluate`. With `expert`, that bundled expert's 10 episodes score 1."""
    run = trial.train()
    found = irl.evaluate(run, seed=trial.seed, **evaluation)
    figures = {"steps": run.metrics[-1]["step"], "score": found["score"], "success": found["success_rate"]}
    if expert:
        best = irl.inspect_demos(irl.record(expert, episodes=10))["mean_return"]
        figures["score"] = _score(found["mean_return"], best, env=expert)
    return figures


def _score(own: float, best: float, env: str, env_kwargs: dict[str, Any] | None = None) -> float:
    chance = random_return(choose_env(env, env_kwargs), 20)
    return (own - chance) / (best - chance)
