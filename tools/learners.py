"""Measure the further learners: python tools/learners.py [PATTERN ...] [--seeds 0 1 2]

Cases run one after another, in this process. Each prints its figures for each seed, and then their medians.
"""

import argparse
import fnmatch
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.spatial.distance import cdist
from suite import NO_COMPARISON

import irl
from irl.config.presets import NO_CLONING
from irl.config.resolve import merge
from irl.tasks import point_goals, reach

Figures = dict[str, float]
Case = Callable[[int, Path], Figures]

GOAL, PIXELS, GOALS = "irl/GoalReach-v0", "irl/PixelReach-v0", "irl/PointGoals-v0"
ONLY_AT_THE_END: dict[str, Any] = {"eval": {"every": 10**9, "episodes": 20}}
OVERRIDES: dict[str, Any] = {}


def trained(seed: int, out: Path, demos: Any = None, **settings: Any) -> irl.Run:
    job = partial(irl.train, demos) if "method" in settings else irl.train_expert
    return job(seed=seed, out=out, **merge(NO_COMPARISON, settings, OVERRIDES))


def final(seed: int, out: Path, **settings: Any) -> Figures:
    run = trained(seed, out, **merge(ONLY_AT_THE_END, settings))
    return {"score": run.score} if run.score is not None else {"return": run.metrics[-1]["eval_return"]}


def steps_to(figure: str, bar: float, seed: int, out: Path, **settings: Any) -> Figures:
    """The first evaluation that reaches the bar, and the last one's figure."""
    curve = {row["step"]: row[figure] for row in trained(seed, out, **settings).metrics if figure in row}
    reached = min((step for step, value in curve.items() if value >= bar), default=np.inf)
    return {f"steps to {bar}": reached, figure: curve[max(curve)]}


def regret(seed: int, out: Path, **settings: Any) -> Figures:
    """That of the actions played in training, and the power of the steps by which it grows."""
    lives: list[list[float]] = []

    class Regrets(gym.Wrapper):
        def __init__(self) -> None:
            super().__init__(gym.make("irl/LinearBandit-v0", problem=seed))
            self.regrets: list[float] = []
            lives.append(self.regrets)

        def step(self, action: Any) -> Any:
            result = super().step(action)
            self.regrets.append(result[-1]["regret"])
            return result

    trained(seed, out, env=Regrets, **ONLY_AT_THE_END, **settings)
    total = np.cumsum(max(lives, key=len))
    tenth, whole = total[len(total) // 10 - 1], total[-1]
    return {"regret of a tenth": tenth, "regret": whole, "exponent": np.log10(whole / tenth)}


def skills(seed: int, out: Path, **settings: Any) -> Figures:
    """How often a state's nearest neighbour in other rollouts is of its skill. Actions are sampled.

    The run's own classifier has no part in it. All steps count, even the first, when no skill has moved far.
    """
    run = trained(seed, out, method="diayn", **settings)

    def states(draw: int) -> tuple[np.ndarray, np.ndarray]:
        play = partial(irl.record, run, episodes=5, stochastic=True)
        each = [play(skill=k, seed=1000 * draw + k).next_observations for k in range(run.config.skills)]
        return np.concatenate(each), np.repeat(range(len(each)), [len(own) for own in each])

    (known, labels), (fresh, truth) = states(1), states(2)
    return {"told apart": np.mean(labels[cdist(fresh, known).argmin(1)] == truth)}


def adaptation(seed: int, out: Path, **settings: Any) -> Figures:
    """On 32 unseen goals. Random play scores 0, and an expert that knows the goal scores 1."""
    policy: Any = irl.load_policy(trained(seed, out, method="pearl", env=GOALS, **settings))
    random, returns = np.random.default_rng(seed), []
    for number, goal in enumerate(point_goals.goals_of(32, draw=1000 + seed)):
        play = partial(irl.record, env="irl/HiddenGoal-v0", env_kwargs={"goal": goal}, episodes=1)
        expert = partial(point_goals.go_to, goal)
        shown = play(expert, seed=1000 + number)
        unrewarded = irl.Demos.from_arrays(shown.observations, actions=shown.actions)
        players: list[Any] = [
            lambda obs: random.uniform(-1, 1, 2),
            expert,
            policy,
            policy.imitating(unrewarded),
        ]
        players.append(lambda obs: policy.predict(obs, deterministic=True)[0])
        returns.append([np.sum(np.asarray(play(player, seed=number).rewards)) for player in players])
    chance, best, *found = np.mean(returns, axis=0)
    names = "after two episodes", "from one demo", "unadapted"
    return {name: (value - chance) / (best - chance) for name, value in zip(names, found, strict=True)}


def pixels(model: str | None, seed: int, out: Path, **settings: Any) -> Figures:
    """Imitation with cloning off, by the settings of `pixels-adversarial` in docs/results.md."""
    demos = irl.record(reach.go_to_green, PIXELS, episodes=200, seed=seed)
    if model:
        irl.pretrain(demos, model=model, seed=seed, out=(file := out.with_suffix(".safetensors")))
        settings["start"] = {"encoder": file}
    adversarial = {
        "method": "dac",
        "gamma": 0.3,
        "policy": {"initial_std": 1.0},
        "encoder": {"shift": 0},
        "sac": {"calm_share": 0, "recency": 1},
        "discriminator": {"penalty_weight": 0, "activation": "relu", "updates_per_step": 0.5},
        "eval": {"every": 1000, "episodes": 30},
        "callback": lambda row: (row.get("score") or 0) < 0.8,
    }
    return steps_to("score", 0.8, seed, out, demos=demos, **adversarial, **NO_CLONING, **settings)


cartpole = partial(final, env="CartPole-v1", steps=100_000)
pendulum = partial(final, env="Pendulum-v1", agent="ppo", steps=100_000, gamma=0.95)
goals = partial(steps_to, "success_rate", 0.9, env=GOAL, steps=15_000, eval={"every": 1000, "episodes": 50})

CASES: dict[str, Case] = {
    **{
        f"cartpole-{agent}": partial(cartpole, agent=agent, steps=150_000)
        for agent in ("a2c", "pg", "es", "ars")
    },
    **{
        f"imitation-{agent}": partial(cartpole, agent=agent, method="dac", **NO_CLONING)
        for agent in ("a2c", "pg")
    },
    "swimmer-ars": partial(final, env="Swimmer-v5", agent="ars", eval={"episodes": 5}),
    "pendulum-ppo": pendulum,
    "pendulum-ppo-variance": partial(pendulum, ppo={"variance_critic": True}),
    **{f"bandit-{agent}": partial(regret, agent=agent) for agent in ("linucb", "lints")},
    "skills-diayn": partial(skills, env="irl/PointMass-v0"),
    "goals-tdm": partial(goals, method="tdm"),
    "goals-hindsight": partial(goals, gamma=0.95, replay={"hindsight": 0.8}),
    "goals-pearl": adaptation,
    **{
        f"pixels-{model or 'plain'}": partial(pixels, model, steps=20_000)
        for model in (None, "vae", "recurrent")
    },
}


def shown(figures: Figures) -> str:
    return ", ".join(f"{name} {value:.{0 if abs(value) >= 100 else 2}f}" for name, value in figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"of: {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", type=json.loads, default={}, metavar="JSON", help="settings over a case's")
    arguments = parser.parse_args()
    OVERRIDES.update(arguments.set)
    for name in (name for pattern in arguments.patterns for name in fnmatch.filter(CASES, pattern)):
        rows = []
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as folder:
                began, figures = time.process_time(), CASES[name](seed, Path(folder, "run"))
            rows.append(figures | {"CPU seconds": time.process_time() - began})
            print(f"{name}, seed {seed}: {shown(rows[-1])}", flush=True)
        medians = {key: float(np.median([row[key] for row in rows])) for key in rows[0]}
        print(f"{name}, median: {shown(medians)}", flush=True)


if __name__ == "__main__":
    main()
