"""Is the learned reward the true one?"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from irl.config.resolve import validate
from irl.config.schema import ImitationConfig
from irl.core.batch import Batch
from irl.core.files import PathLike
from irl.core.origin import Origin
from irl.core.protocols import Controller
from irl.core.runtime import cpu_settings
from irl.core.seeding import stream
from irl.demos.checks import fit_to_env
from irl.demos.dataset import Demos
from irl.demos.expert import subsampled_rows, to_batch
from irl.demos.loading import read_demos
from irl.envs.factory import EnvFactory, EnvSource
from irl.errors import InputError, require_at_least
from irl.evaluation.correlation import pearson, spearman
from irl.evaluation.rollouts import RandomController, as_demos, play, true_returns
from irl.experiments.progress import progress_bar
from irl.experiments.runs import DEMOS_FILE, POLICY_FILE, Run, own_env, read_task
from irl.nets.policy import TrainedPolicy
from irl.rewards.saved import FrozenReward, load_reward
from irl.training import recipes

# Transitions from each kind of behaviour.
SAMPLE_SIZE = 2000
# Episodes to draw the expert's from, so that a huge file is not read whole.
MOST_HELD_OUT = 100


def measure_recovery(
    run: PathLike,
    env: EnvSource | None = None,
    *,
    demos: Demos | PathLike | None = None,
    retrain_steps: int | None = None,
    seed: int = 0,
    threads: int = 1,
    device: str = "cpu",
) -> dict[str, Any]:
    """Correlate a run's reward with the true one, and optionally train a fresh agent on it.

    `env` and `demos` are the run's own; give them where it used a factory or the file has moved.
    """
    require_at_least(1, retrain_steps=retrain_steps)
    folder = Run(Path(run))
    saved = folder.config
    reward = FrozenReward(load_reward(folder).net)
    changes = {"steps": retrain_steps or 0, "seed": seed, "threads": threads, "device": device}
    fresh = validate(msgspec.to_builtins(saved) | changes, ImitationConfig)
    factory = own_env(folder, env)
    policy = TrainedPolicy.load(folder.path / POLICY_FILE)
    policy.spaces.require_same(factory.spaces, "The run")

    notes: list[str] = []
    with cpu_settings(threads):
        batches = {
            "learner": _transitions(policy, factory, seed),
            "random": _transitions(RandomController(factory.spaces.action), factory, seed),
        }
        try:
            batches = {"expert": _held_out(folder, demos, factory, seed), **batches}
        except InputError as reason:
            if demos is not None:
                raise
            notes.append(f"Expert transitions are left out. {reason}")
        pairs = {name: _learned_and_true(reward, batch) for name, batch in batches.items()}
        retrain_return = _retrain(fresh, factory, reward) if retrain_steps else None

    share = min(pair.shape[1] for pair in pairs.values())
    pooled = np.concatenate([pair[:, :share] for pair in pairs.values()], axis=1)
    if np.ptp(pooled[1]) == 0:
        notes.append("The true reward is the same on every step, so no correlation is defined.")
    references = policy.origin.references
    return {
        **_correlations(pooled),
        "sources": {name: _correlations(pair) for name, pair in pairs.items()},
        "epic": None,
        "retrain_return": retrain_return,
        "retrain_score": references.score(retrain_return)
        if references and retrain_return is not None
        else None,
        "transfer_score": None,
        "notes": notes,
    }


def _held_out(run: Run, given: Demos | PathLike | None, factory: EnvFactory, seed: int) -> Batch:
    """Demo transitions that training never saw: later episodes, or else what subsampling dropped."""
    config = run.config
    assert isinstance(config, ImitationConfig)
    # A run's own copy comes first, since the path in its config is stale once the folder moves.
    copy = run.path / DEMOS_FILE
    uses_copy = config.demos is None or (Path(config.demos).name == DEMOS_FILE and copy.exists())
    source = given or (copy if uses_copy else str(config.demos))
    at_most = config.episodes and config.episodes + MOST_HELD_OUT
    demos = source if isinstance(source, Demos) else read_demos(source, config.read, at_most)
    digest = read_task(run).demos_digest
    if demos.digest != digest and demos.format == "flat" and not isinstance(source, Demos):
        # A version 1 run split a flat file at its flags alone, as a horizon that is never reached does.
        demos = read_demos(source, replace(config.read, horizon=2**31), at_most)
    if demos.digest != digest:
        raise InputError(
            f"{source} does not hold the demos that the run learned from. Name those with --demos."
        )
    demos, _ = fit_to_env(demos, factory.spaces, factory.time_limit, factory.name)
    if demos.rewards is None:
        raise InputError("The demos hold no true rewards.")
    used = demos.first(config.episodes)
    rows = np.arange(used.steps, demos.steps)
    if len(rows) == 0:
        rows = np.setdiff1d(np.arange(used.steps), subsampled_rows(used, config.subsample, config.seed))
    batch = _sample(demos, rows[demos.has_successor[rows]], factory, seed)
    if len(batch.obs) == 0:
        raise InputError("Training used every one of them; hold some out with --episodes or --subsample.")
    if not batch.pack().isfinite().all():
        raise InputError("The held-out demos hold values that are not finite.")
    return batch


def _transitions(policy: Controller, factory: EnvFactory, seed: int) -> Batch:
    episodes, steps = [], 0
    with factory.make() as env:
        for episode in play(policy, env, SAMPLE_SIZE, seed, "recovery", deterministic=False):
            episodes.append(episode)
            steps += len(episode)
            if steps >= SAMPLE_SIZE:
                break
    return _sample(as_demos(episodes), np.arange(steps), factory, seed)


def _sample(demos: Demos, rows: np.ndarray, factory: EnvFactory, seed: int) -> Batch:
    return to_batch(demos, stream(seed, "held-out").permutation(rows)[:SAMPLE_SIZE], factory.spaces)


def _learned_and_true(reward: FrozenReward, batch: Batch) -> np.ndarray:
    """[2, N]. The absorbing state's value is a sum over later steps, so it is no part of this one."""
    learned = reward(batch._replace(terminated=torch.zeros_like(batch.terminated)))
    return torch.stack([learned, batch.reward]).numpy()


def _correlations(pair: np.ndarray) -> dict[str, Any]:
    return {"pearson": pearson(*pair), "spearman": spearman(*pair), "transitions": pair.shape[1]}


def _retrain(config: ImitationConfig, factory: EnvFactory, reward: FrozenReward) -> float:
    """The true return of a fresh agent that sees the frozen reward alone: no demos and no cloning."""
    training = recipes.reinforcement(config, factory, reward)
    with progress_bar("retraining", config.steps, "step") as bar:
        for covered in training.rounds():
            bar.update(len(covered))
    policy = TrainedPolicy(training.policy, Origin())
    with factory.make() as env:
        returns = true_returns(play(policy, env, config.eval.episodes, config.seed, "evaluation"))
    return float(returns.mean())
