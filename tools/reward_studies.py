"""Run the studies of docs/results.md and print their tables: python tools/reward_studies.py [STUDY ...]

Each is a sweep, configs/study-NAME.toml, and a measurement of every run. Finished work is not repeated.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.spatial import KDTree
from stable_baselines3 import SAC

import irl
from irl.config.reading import ReadConfig
from irl.config.schema import ImitationConfig
from irl.demos.points import as_table, read_points

Figures = dict[str, float | None]
DISTANCES = ("pearson", "return_spearman", "epic", "dard", "starc")
NEAR = 0.05  # the shapes lie in a square of side 2


def recovery(run: irl.Run, controls_with: str, control_seeds: int = 3, **arguments: Any) -> Figures:
    """The controls are the same agents whatever the method, so one method's runs train them."""
    config = run.config
    assert isinstance(config, ImitationConfig)
    controls = config.method == controls_with and config.seed < control_seeds
    found = irl.measure_recovery(run, seed=config.seed, controls=controls, **arguments)
    figures = {"imitation": run.score} | {name: found[name] for name in DISTANCES}
    for study in ("retrain", "transfer"):
        for agent, row in (found[study] or {}).get("agents", {}).items():
            figures |= {f"{study} score, {agent}": row["score"], f"{study} return, {agent}": row["return"]}
    return figures


def coverage(run: irl.Run) -> Figures:
    """The share of the target's points that the sampled policy comes near, and of its states near one."""
    config = run.config
    assert isinstance(config, ImitationConfig) and config.demos
    target = as_table(read_points(config.demos, ReadConfig()))
    chance = np.random.default_rng(config.seed)
    policies: dict[str, Any] = {"": run, ", random policy": lambda obs: chance.uniform(-1, 1, 2)}
    figures: Figures = {}
    for name, policy in policies.items():
        visited = irl.record(policy, config.env, episodes=50, stochastic=policy is run).observations
        figures[f"covered{name}"] = np.mean(KDTree(visited).query(target)[0] < NEAR)
        figures[f"on target{name}"] = np.mean(KDTree(target).query(visited)[0] < NEAR)
    return figures


def stable_baselines(run: irl.Run, steps: int) -> Figures:
    """Another library's SAC, at its own defaults but for the discount and a usual learning rate."""
    reward, env_id = irl.load_reward(run), str(run.config.env)
    env = irl.LearnedReward(gym.make(env_id), reward)
    agent = SAC("MlpPolicy", env, learning_rate=1e-3, gamma=reward.gamma, seed=run.config.seed).learn(steps)
    found = irl.evaluate(lambda obs: agent.predict(obs, deterministic=True)[0], env_id)
    references = irl.load_policy(run).origin.references
    assert references is not None
    return {"score": references.score(found["mean_return"]), "return": found["mean_return"]}


STUDIES: dict[str, Callable[[irl.Run], Figures]] = {
    "gridworld": partial(recovery, controls_with="maxent"),
    "shapes": coverage,
    "pendulum": partial(recovery, controls_with="concave", retrain_steps=10_000),
    "sb3": partial(stable_baselines, steps=6000),
    "maze": partial(
        recovery, controls_with="airl", transfer_env="irl/MirroredPointMaze-v0", transfer_steps=80_000
    ),
    "halfcheetah": partial(recovery, controls_with="concave", control_seeds=1, retrain_steps=75_000),
    "hopper": partial(recovery, controls_with="concave", control_seeds=1, agent="ppo", retrain_steps=800_000),
    "ant": partial(
        recovery,
        controls_with="",
        transfer_env="irl/DisabledAnt-v0",
        # With the usual bonus for staying upright, standing still would score about 1.
        transfer_env_kwargs={"healthy_reward": 0, "ctrl_cost_weight": 0.01},
        transfer_steps=100_000,
    ),
}


def run_study(name: str, folder: Path, jobs: int | None) -> None:
    swept = irl.sweep(f"study-{name}", out=folder, jobs=jobs)
    by_variant = defaultdict(list)
    for run in sorted(swept["finished"] + swept["skipped"]):
        file = folder / run / "study.json"
        if not file.exists():
            file.write_text(json.dumps(STUDIES[name](irl.Run(folder / run))))
        by_variant[run.rpartition("seed=")[0].rstrip(",")].append(json.loads(file.read_text()))
    for variant, seeds in by_variant.items():
        print(f"\n{name} {variant}: median, and by seed")
        for figure in seeds[0]:
            if values := [seed[figure] for seed in seeds if seed.get(figure) is not None]:
                print(f"  {figure:36}{np.median(values):9.2f}  ", *(f"{value:.2f}" for value in values))
    for run, cause in swept["failed"].items():
        print(f"{run} failed: {cause}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--out", type=Path, default=Path("runs/studies"))
    parser.add_argument("--jobs", type=int, help="trainings at a time")
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - STUDIES.keys():
        parser.error(f"unknown study {unknown.pop()!r}")
    for study in arguments.studies:
        run_study(study, arguments.out / study, arguments.jobs)
