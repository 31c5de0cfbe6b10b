"""Run the cases of docs/results.md and print their figures: python tools/learning_table.py [PATTERN ...]

They run one after another, in this process. Finished work is not repeated.
"""

import argparse
import fnmatch
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

import gymnasium as gym
import numpy as np

import irl
from irl.config.agents import Trunk
from irl.config.resolve import merge
from irl.runs.folder import last_evaluation
from irl.tasks import maze, point_tasks, reach

Figures = dict[str, float]
Case = Callable[[int, Path], Figures]
FIGURES = ("eval_return", "score", "success_rate")
MEASURED: dict[str, Any] = {"eval": {"every": 10**9, "episodes": 20, "final_episodes": 0}}
OVERRIDES: dict[str, Any] = {}


def figures_of(run: irl.Run) -> Figures:
    last = last_evaluation(run.metrics)
    found = {name: last[name] for name in FIGURES if last.get(name) is not None}
    if rates := [value for name, value in last.items() if name.startswith("success_rate/")]:
        found["worst_task"] = min(rates)
    return found | {"seconds": last["seconds"] - last["eval_seconds"]}


def expert(env: Any, seed: int, out: Path, **settings: Any) -> Figures:
    return figures_of(
        irl.train_expert(env, seed=seed, out=out, force=True, **merge(MEASURED, settings, OVERRIDES))
    )


def imitation(demos: Any, seed: int, out: Path, **settings: Any) -> Figures:
    return figures_of(
        irl.train(demos, seed=seed, out=out, force=True, **merge(MEASURED, settings, OVERRIDES))
    )


def scripted(teacher: Any, env: str, episodes: int, seed: int, out: Path, **settings: Any) -> Figures:
    return imitation(irl.record(teacher, env, episodes=episodes, seed=seed), seed, out, **settings)


def exploration(seed: int, out: Path, **settings: Any) -> Figures:
    """The share of the maze's open cells that are visited, in training or its two evaluations."""
    visited = np.zeros(maze.LAYOUT.shape, bool)

    def mark(position: np.ndarray) -> np.ndarray:
        visited[maze.cell_of(position)] = True
        return position

    def watched() -> gym.Env:
        return gym.wrappers.TransformObservation(gym.make("irl/SparseMaze-v0"), mark, None)

    return expert(watched, seed, out, **settings) | {"visited": visited[maze.LAYOUT != "#"].mean()}


def steps_to_swing_up(seed: int, out: Path, **settings: Any) -> Figures:
    """The first evaluation at which Pendulum's return is -200 or more."""
    found = expert("Pendulum-v1", seed, out, **settings)
    reached = [row["step"] for row in irl.Run(out).metrics if row.get("eval_return", -np.inf) >= -200]
    return found | {"steps_to_200": min(reached, default=np.inf)}


def planning_on_learned(seed: int, out: Path, **settings: Any) -> Figures:
    """A fresh planner, whose only reward is the frozen one of an imitation run."""
    states_alone: dict[str, Any] = {"discriminator": {"inputs": "state"}, **NO_CLONING}
    imitation(
        None, seed, imitator := out / "reward", env="Pendulum-v1", episodes=12, steps=12_000, **states_alone
    )
    scale = irl.load_policy(imitator).origin.references
    found = expert("Pendulum-v1", seed, out / "planner", reward=imitator, **settings)
    assert scale
    return found | {"score": scale.score(found["eval_return"]) or 0}


def with_and_without_planning(env: str, seed: int, out: Path, **settings: Any) -> Figures:
    found = expert(env, seed, out, **settings)
    episodes = irl.Run(out).config.eval.episodes
    both = {"planned": True, "unplanned": False}
    return found | {
        name: irl.evaluate(out, episodes=episodes, planning=on)["mean_return"] for name, on in both.items()
    }


def cost_per_step(seed: int, out: Path) -> Figures:
    """Milliseconds for a step of HalfCheetah with its updates, once compiled. It needs a quiet machine."""
    costs = {}
    for agent in ("sac", "mpc", "hybrid"):
        planner = {} if agent == "sac" else WIDER_MODEL
        expert(CHEETAH, seed, out, agent=agent, steps=3001, eval={"episodes": 1}, **planner)
        seconds = {row["step"]: row["seconds"] for row in irl.Run(out).metrics}
        costs[agent] = seconds[3000] - seconds[2000]
    return costs


NO_CLONING: dict[str, Any] = {"cloning": {"steps": 0, "weight": 0}}
HINDSIGHT: dict[str, Any] = {"gamma": 0.95, "replay": {"hindsight": 0.8}}
NO_HINDSIGHT: dict[str, Any] = {"gamma": 0.95}
GOAL, PIXELS = "irl/GoalReach-v0", "irl/PixelReach-v0"
CHEETAH, FAMILY = "HalfCheetah-v5", "irl/PointTasks-v0"
SHORT_RUN: dict[str, Any] = {"steps": 20_000, "eval": {"episodes": 3}}
WIDER_MODEL: dict[str, Any] = {"mpc": {"horizon": 10}, "model": {"hidden": [128, 128], "members": 3}}
ROBOT_MAZE, FETCH = "gymnasium_robotics:PointMaze_UMaze-v3", "gymnasium_robotics:FetchReach-v4"

cartpole = partial(expert, "CartPole-v1", steps=30_000)
pendulum = partial(expert, "Pendulum-v1", steps=15_000)
swing = partial(imitation, None, env="Pendulum-v1", steps=10_000, **NO_CLONING)
hopper = partial(imitation, None, env="Hopper-v5")

CASES: dict[str, Case] = {
    "cartpole-sac": partial(cartpole, agent="sac"),
    "cartpole-dqn": partial(cartpole, agent="dqn"),
    "cartpole-soft-dqn": partial(cartpole, agent="dqn", dqn={"temperature": 0.1}),
    "cartpole-imitation": partial(imitation, "demos/CartPole-v1.hdf5", env="CartPole-v1"),
    "acrobot-imitation": partial(imitation, None, env="Acrobot-v1"),
    **{
        f"cartpole-imitation-{agent}": partial(
            imitation, None, env="CartPole-v1", agent=agent, steps=15_000, **NO_CLONING
        )
        for agent in ("sac", "dqn")
    },
    "pendulum-td3": partial(pendulum, agent="td3"),
    "pendulum-ddpg": partial(pendulum, agent="ddpg", exploration={"noise": "ou"}),
    "pendulum-ensemble": partial(pendulum, sac={"critics": 4}),
    "pendulum-priority": partial(pendulum, replay={"priority": 0.6}),
    "pendulum-repeat": partial(pendulum, steps=30_000, policy={"action_repeat": 2}),
    **{f"pendulum-imitation-{agent}": partial(swing, agent=agent) for agent in ("td3", "ddpg")},
    "pendulum-sqil": partial(swing, method="sqil"),
    **{
        f"goal-{agent}{label}": partial(expert, GOAL, agent=agent, steps=10_000, **settings)
        for agent in ("sac", "ddpg")
        for label, settings in (("", NO_HINDSIGHT), ("-hindsight", HINDSIGHT))
    },
    "goal-imitation": partial(
        scripted, reach.go_to_goal, GOAL, 200, steps=15_000, config="many-goals", replay={"hindsight": 0.8}
    ),
    "recall-ppo": partial(expert, "irl/Recall-v0", steps=30_000, eval={"episodes": 200}),
    "recall-memory": partial(
        expert, "irl/Recall-v0", steps=30_000, eval={"episodes": 200}, policy={"memory": 32}
    ),
    "pixels-imitation": partial(scripted, reach.go_to_green, PIXELS, 200, steps=3000),
    "pixels-adversarial": partial(
        scripted,
        reach.go_to_green,
        PIXELS,
        200,
        steps=20_000,
        gamma=0.3,
        policy={"initial_std": 1.0},
        encoder={"shift": 0},
        sac={"calm_share": 0, "recency": 1},
        discriminator={"penalty_weight": 0, "activation": "relu", "updates_per_step": 0.5},
        **NO_CLONING,
    ),
    "hopper-dagger": partial(hopper, method="dagger", episodes=1, steps=1000),
    "hopper-cloning": partial(hopper, method="bc", episodes=2, cloning={"steps": 10_000}),
    "maze-plain": partial(exploration, steps=15_000),
    "maze-novelty": partial(exploration, steps=15_000, novelty={"weight": 1}),
    **{
        f"robotics-{task}-{agent}": partial(expert, env, agent=agent, steps=steps, **HINDSIGHT)
        for task, env, steps in (("maze", ROBOT_MAZE, 30_000), ("fetch", FETCH, 10_000))
        for agent in ("sac", "ddpg")
    },
    **{
        f"swing-{agent}": partial(steps_to_swing_up, agent=agent, steps=steps, eval={"every": 500})
        for agent, steps in (("sac", 10_000), ("mpc", 2000), ("hybrid", 2000))
    },
    "swing-learned": partial(planning_on_learned, agent="mpc", steps=2000),
    "swing-imitation": partial(swing, agent="mpc", steps=4000),
    "cheetah-cost": cost_per_step,
    "cheetah-sac": partial(expert, CHEETAH, **SHORT_RUN),
    "cheetah-mpc": partial(expert, CHEETAH, agent="mpc", **SHORT_RUN, **WIDER_MODEL),
    "cheetah-hybrid": partial(with_and_without_planning, CHEETAH, agent="hybrid", **SHORT_RUN, **WIDER_MODEL),
    **{
        f"family-{trunk}": partial(
            expert, FAMILY, steps=24_000, gamma=0.9, sac={"lr": 3e-3}, policy={"trunk": trunk}
        )
        for trunk in get_args(Trunk)
    },
    **{
        f"family-imitation-{trunk}": partial(
            scripted,
            point_tasks.go_to_goal,
            FAMILY,
            300,
            steps=24_000,
            config="many-goals",
            policy={"trunk": trunk},
        )
        for trunk in get_args(Trunk)
    },
    "family-one-head": partial(
        expert, FAMILY, steps=24_000, gamma=0.9, sac={"lr": 3e-3}, policy={"task_heads": False}
    ),
    "family-defaults": partial(scripted, point_tasks.go_to_goal, FAMILY, 300, steps=24_000),
    "mt10": partial(expert, None, config="mt10", eval={"every": 125_000, "episodes": 5}),
}


def run_case(name: str, seeds: list[int], folder: Path) -> None:
    results = []
    for seed in seeds:
        file = folder / f"{name},seed={seed}.json"
        if not file.exists():
            file.write_text(json.dumps(CASES[name](seed, file.with_suffix(""))))
        results.append(json.loads(file.read_text()))
    for figure in results[0]:
        values = [result[figure] for result in results]
        print(
            f"{name:28}{figure:14}{np.median(values):9.2f}  ",
            *(f"{value:.2f}" for value in values),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"to match any of {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for pattern in arguments.patterns:
        for case in fnmatch.filter(CASES, pattern) or parser.error(f"no case matches {pattern!r}"):
            run_case(case, arguments.seeds, arguments.out)
