"""Measure batched simulators, motion priors and devices: python tools/simulators.py DIR [--parts style ...]

It prints a row for each figure. Cloning is off, except on the tank. Parts that report seconds need a quiet
machine. `hopper` and `pool_speed` need the envpool extra, and `skrl` needs contestants/skrl.txt.
"""

import argparse
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from logs import BRIEF, Rows, Study, cell
from suite import NO_COMPARISON

import irl
from irl.config.methods import DiscriminatorConfig
from irl.config.presets import NO_CLONING, Settings
from irl.config.resolve import merge
from irl.config.schema import ImitationConfig
from irl.envs.factory import choose_env
from irl.evaluation.rollouts import play, play_at_random, random_return, true_returns
from irl.policies.loading import as_policy
from irl.runs.clips import motion_target
from irl.tasks import plants

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("examples/envs", "tools/contestants")]
from batched import Pendulums, Skaters, slalom_clips

SKATERS, STYLE_STEPS, STYLE_LEVEL = partial(Skaters, 64), 300_000, 0.8
STYLE: Settings = {"config": "amp", "discriminator": {"info": "motion"}, "steps": STYLE_STEPS}
HOPPER: Settings = {"agent": "ppo", "episodes": 4, "subsample": 20, **NO_CLONING}
FROM_SCRATCH: Settings = {"random_actions": True, **NO_CLONING}  # which a device has to allow

Checkpoints = Iterable[tuple[int, float, Any]]  # env steps, seconds of training, and the policy by then


def scores(study: Study, runs: list[irl.Run], env: str, demos: irl.Demos, episodes: int = 50) -> list[float]:
    """In Gymnasium's plain env, whichever one they were trained in."""
    assert demos.returns is not None
    chance = random_return(choose_env(env, None), 50)
    returns = np.array(study.measure(runs, "mean_return", episodes, env=env))
    return list((returns - chance) / (demos.returns.mean() - chance))


def pendulum(study: Study) -> Rows:
    """Scores, on Gymnasium's own Pendulum."""
    demos = irl.record("Pendulum-v1", episodes=10)
    cases: dict[str, Settings] = {
        f"16 envs, {mode.value}": {
            "env": partial(gym.make_vec, "Pendulum-v1", 16, "sync", {"autoreset_mode": mode}),
            "steps": 20_000,
        }
        for mode in AutoresetMode
    }
    for agent in ("sac", "ppo"):
        cases[f"1024 envs in torch, {agent}"] = {"env": partial(Pendulums, 1024), "agent": agent}
    for name, settings in cases.items():
        runs = study.train(f"pendulum, {name}", demos, **settings, **NO_CLONING)
        yield name, scores(study, runs, "Pendulum-v1", demos)


def hopper(study: Study) -> Rows:
    """Scores on the standard task, trained in envpool's Hopper and measured in Gymnasium's."""
    demos = irl.record("Hopper-v5", episodes=4)
    runs = study.train("hopper", demos, env="envpool:Hopper-v5", steps=500_000, **HOPPER)
    yield "envpool", scores(study, runs, "Hopper-v5", demos, 10)


def pool_speed(study: Study, steps: int = 65_536) -> Rows:
    """Env steps per second of training, with equally large rollouts and as many updates, in turns."""
    demos = irl.record("Hopper-v5", episodes=4)

    def rate(env: str, seed: int) -> float:
        settings: Settings = {**HOPPER, **BRIEF, "steps": steps, "seed": seed}
        rows = irl.train(demos, env, out=study.folder / "speed", force=True, **settings).metrics
        first, last = rows[len(rows) // 4], rows[-2]  # after compiling, and before the last evaluation
        return float((last["step"] - first["step"]) / (last["seconds"] - first["seconds"]))

    own, pooled = np.array([[rate("Hopper-v5", s), rate("envpool:Hopper-v5", s)] for s in study.seeds]).T
    yield from [("gymnasium", list(own)), ("envpool", list(pooled)), ("ratio", list(pooled / own))]


def style(study: Study) -> Rows:
    cases: dict[str, Settings] = {
        "task alone": {"task_weight": 1},
        "style alone": {"task_weight": 0},
        "task and style": {},
        "with a tenth of the penalty": {"discriminator": {"penalty_weight": 0.5}},
    }
    for name, changes in cases.items():
        yield from style_rows(name, study, partial(our_checkpoints, study, changes))


def skrl(study: Study, **settings: Any) -> Rows:
    from run_skrl import checkpoints

    run = partial(checkpoints, SKATERS, slalom_clips(), STYLE_STEPS, **settings)
    yield from style_rows("task and style", study, run)


def our_checkpoints(study: Study, changes: Settings, seed: int) -> Checkpoints:
    out, kept = study.folder / "style", []
    shutil.rmtree(out, ignore_errors=True)  # a run that is being replaced would stay in place to the end

    def keep(row: dict[str, Any]) -> None:
        if "eval_return" in row:
            kept.append((row["step"], row["seconds"] - row["eval_seconds"], irl.load_policy(out)))

    settings = merge(STYLE, changes, NO_COMPARISON, {"eval": {"every": STYLE_STEPS // 20, "episodes": 1}})
    irl.train(slalom_clips(), SKATERS, out=out, seed=seed, callback=keep, **settings)
    return kept


def style_rows(name: str, study: Study, train: Callable[[int], Checkpoints]) -> Rows:
    """One judge serves every contestant: fresh episodes, against clips that no one has trained on."""
    factory = choose_env(SKATERS, None)
    config = ImitationConfig(discriminator=DiscriminatorConfig(info="motion"))
    target, env = motion_target(slalom_clips(seed=1), config, factory), factory.make()
    match = target.match(target.visits(factory, play_at_random(factory, env, 20)), config)

    def judged(seed: int) -> Iterator[list[float]]:
        for steps, seconds, policy in train(seed):
            episodes = list(play(as_policy(policy), env, 10, seed, "evaluation", info_key="motion"))
            likeness = match(target.visits(factory, episodes)) or 0
            yield [true_returns(episodes).mean() / factory.time_limit, likeness, steps, seconds]

    def figures(seed: int) -> list[float]:
        rows = np.array(list(judged(seed)))
        good = rows[:, :2].min(1) >= STYLE_LEVEL
        arrivals = rows[:-1][good[:-1] & good[1:], 2:]  # the first of two in a row
        return [*rows[-1, [0, 1, 3]], *(arrivals[0] if len(arrivals) else [np.inf] * 2)]

    labels = "share of the most return", "match", "seconds", "steps to both at 0.8", "seconds to both at 0.8"
    for label, values in zip(labels, zip(*map(figures, study.seeds), strict=True), strict=True):
        yield f"{name}: {label}", list(values)


class OnlyTank(gym.Wrapper):
    """It refuses a second instance."""

    taken = False

    def __init__(self) -> None:
        assert not OnlyTank.taken
        super().__init__(gym.make("irl/Tank-v0"))
        OnlyTank.taken = True

    def close(self) -> None:
        OnlyTank.taken = False


def tank(study: Study) -> Rows:
    """Scores, with and without cloning."""
    demos = irl.record(plants.hold_level, "irl/Tank-v0", episodes=8)
    for suffix, cloning in {"": {}, ", no cloning": FROM_SCRATCH}.items():
        settings = merge(NO_COMPARISON, {"steps": 20_000, "eval": {"episodes": 1}}, cloning)
        cases = {
            "single": study.train(f"single{suffix}", demos, env=OnlyTank, single_env=True, **settings),
            "driven": [driven(demos, study.folder / f"driven,{s}", seed=s, **settings) for s in study.seeds],
        }
        for name, runs in cases.items():
            yield name + suffix, scores(study, runs, "irl/Tank-v0", demos)


def driven(demos: irl.Demos, out: Path, **settings: Any) -> irl.Run:
    env = gym.make("irl/Tank-v0")
    assert env.spec
    obs, _ = env.reset(seed=settings["seed"])
    with irl.ExternalEnv(env.observation_space, env.action_space, env.spec.max_episode_steps) as outside:
        outside.train(demos, out=out, force=True, **settings)
        while outside.training:
            obs, reward, terminated, truncated, _ = env.step(outside.act(obs))
            outside.report(obs, float(reward), terminated, truncated)
            if terminated or truncated:
                obs, _ = env.reset()
    return outside.run


def team(study: Study, steps: int = 10_000) -> Rows:
    """Pendulum under torchrun, stopped halfway and resumed. Each process takes all the steps."""
    irl.record("Pendulum-v1", episodes=10, out=(demos := study.folder / "pendulum.h5"), force=True)
    for processes in (1, 2):
        local = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
        launch = f"-m torch.distributed.run {local} --nproc-per-node {processes} -m irl"
        runs = [irl.Run(study.folder / f"team={processes},seed={seed}") for seed in study.seeds]
        for seed, run in zip(study.seeds, runs, strict=True):
            train = f"train --steps {steps // 2} --seed {seed} --cloning.steps 0 --cloning.weight 0 --force"
            evaluation = "--eval.every", steps, "--eval.final-episodes", 0
            for job in (
                [*train.split(), *evaluation, "--demos", demos, "--out", run.path],
                ["resume", run.path, "--steps", steps],
            ):
                command = [sys.executable, *launch.split(), *map(str, job)]
                subprocess.run(command, check=True, capture_output=True)
        yield f"{processes} processes: score", study.measure(runs, "score")
        seconds = [run.metrics[-1]["seconds"] - run.metrics[-1]["eval_seconds"] for run in runs]
        yield f"{processes} processes: seconds", seconds


def overlap(study: Study, steps: int = 3000, step_seconds: float = 0.002) -> Rows:
    """Seconds of training, on a Pendulum that sleeps through each step."""
    demos = irl.record("Pendulum-v1", episodes=10)

    class Slow(gym.Wrapper):
        def step(self, action: Any) -> Any:
            time.sleep(step_seconds)
            return self.env.step(action)

    def slow() -> gym.Env:
        return Slow(gym.make("Pendulum-v1"))

    for on in (False, True):
        settings = {"env": slow, "single_env": True, "overlap": on, "steps": steps, **FROM_SCRATCH}
        last = [run.metrics[-1] for run in study.train(f"overlap={on}", demos, **settings)]
        yield f"overlap {on}", [row["seconds"] - row["eval_seconds"] for row in last]


if __name__ == "__main__":
    parts: dict[str, Callable[[Study], Rows]] = {
        part.__name__: part for part in (pendulum, hopper, pool_speed, style, skrl, tank, team, overlap)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="DIR")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for part in given.parts:
        for name, values in parts[part](Study(given.out, given.seeds)):
            print(f"| {part} | {name} | {cell(values)} |", flush=True)
