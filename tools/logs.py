"""Measure learning from people's logs: python tools/logs.py DIR [--parts dock hopper ...]

It prints a row for each figure. The command can be stopped and given again, and finished runs are kept.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import h5py
import numpy as np
from suite import DOOR, dock_log

import irl
from irl.config.presets import NO_CLONING, Settings
from irl.demos.dataset import joined
from irl.envs.factory import EnvFactory
from irl.evaluation.rollouts import random_return
from irl.tasks import detour, homing

Rows = Iterator[tuple[str, list[float]]]

EPISODES = 50  # for a success rate
RACE_UPDATES = 10_000
# The figures come from fresh episodes, which the tools play themselves.
BRIEF: Settings = {"eval": {"every": 10**9, "episodes": 1, "final_episodes": 0}}


class Study:
    def __init__(self, folder: Path, seeds: Iterable[int] = (0, 1, 2)) -> None:
        self.folder, self.seeds = folder, list(seeds)

    def train(self, name: str, demos: Any, start: str | None = None, **settings: Any) -> list[irl.Run]:
        """A run for each seed. `start` names the runs whose policies they start from."""
        runs = [irl.Run(self.folder / f"{name},seed={seed}") for seed in self.seeds]
        for seed, run in zip(self.seeds, runs, strict=True):
            actor: Settings = {"start": {"actor": self.folder / f"{start},seed={seed}"}} if start else {}
            if not (run.path / "config.json").exists() or not run.finished:
                irl.train(demos, out=run.path, seed=seed, force=True, **BRIEF | actor | settings)
        return runs

    def measure(self, runs: list[irl.Run], figure: str, episodes: int = EPISODES, **env: Any) -> list[float]:
        pairs = zip(self.seeds, runs, strict=True)
        return [irl.evaluate(run, episodes=episodes, seed=seed, **env)[figure] for seed, run in pairs]


def dock(study: Study, log: Path | None) -> Rows:
    """Success rates. Half of the episodes are good, a quarter pause first, and a quarter crash."""
    demos, env = log or dock_log(), "irl/Dock-v0"
    online: Settings = {"env": env, "steps": 20_000, "start": "dock-best"}
    cases: dict[str, Settings] = {
        "all": {"method": "bc", "select": "all"},
        "best": {"method": "bc", "select": "top:0.5"},
        "best-then-online": online | {"select": "top:0.5"},
        "marwil": {"method": "marwil"},
        "iql": {"method": "iql"},
    }
    for name, settings in cases.items():
        runs = study.train(f"dock-{name}", demos, **{"env": "none"} | settings)
        yield name, study.measure(runs, "success_rate", env=env)


def detour_log(episodes: int = 40) -> irl.Demos:
    return joined(
        [irl.record(detour.operator(n), "irl/Detour-v0", episodes=1, seed=n) for n in range(episodes)]
    )


def heads(study: Study) -> Rows:
    """Success rates on Detour, where half of the demos go round the wall on each side."""
    demos, env = detour_log(), "irl/Detour-v0"
    for head in ("gaussian", "mixture", "flow"):
        runs = study.train(head, demos, env="none", method="bc", policy={"head": head})
        for stochastic in (False, True):
            yield (
                head + ", sampled" * stochastic,
                study.measure(runs, "success_rate", env=env, stochastic=stochastic),
            )


def spaces(study: Study) -> Rows:
    """Scores on Homing. The adversarial runs have no cloning, which would do all the work."""
    for actions in homing.CONTROLS:
        env: Settings = {"env": "irl/Homing-v0", "env_kwargs": {"actions": actions}}
        demos = irl.record(homing.pilot(actions), episodes=30, **env)
        cases: dict[str, Settings] = {
            "bc": {"method": "bc", "env": "none"},
            "ppo": {"agent": "ppo", "steps": 60_000, **NO_CLONING},
        }
        if actions in ("tuple", "unbounded", "simplex"):  # they hold no choice
            cases["sac"] = {"agent": "sac", "steps": 10_000, **NO_CLONING}
        for name, settings in cases.items():
            runs = study.train(f"{actions}-{name}", demos, **settings)
            yield f"{actions}, {name}", study.measure(runs, "score", **env)


def hopper_log(path: Path) -> None:
    """The bundled expert's 10 episodes, and four times as many steps of random, noisy and biased play."""
    expert, rng = irl.load_policy("Hopper-v5"), np.random.default_rng(0)

    def spoiled(share: float, bias: float, noise: float) -> Callable[[np.ndarray], np.ndarray]:
        offset = rng.normal(0, bias, 3)

        def act(obs: np.ndarray) -> np.ndarray:
            return (share * expert.predict(obs, deterministic=True)[0] + rng.normal(offset, noise)).clip(
                -1, 1
            )

        return act

    parts, seeds = [irl.record("Hopper-v5", episodes=10)], count(1)
    for third, faults in enumerate([(0, 0, 0.6), (1, 0, 0.6), (1, 0.4, 0.1)], start=1):
        while sum(part.steps for part in parts[1:]) < 4 * parts[0].steps * third / 3:
            parts.append(irl.record(spoiled(*faults), "Hopper-v5", episodes=5, seed=next(seeds)))
    irl.convert_demos(joined(parts), out=path, format="flat")


def hopper(study: Study) -> Rows:
    """Scores, where the log's expert episodes have 1."""
    log, scale = hopper_material(study)
    for method in ("bc", "marwil", "iql"):
        runs = study.train(f"hopper-{method}", log, env="none", method=method)
        yield method, [scale(value) for value in study.measure(runs, "mean_return", 10, env="Hopper-v5")]


def hopper_material(study: Study) -> tuple[Path, Callable[[float], float]]:
    """The log, and what turns a return into a score."""
    if not (log := study.folder / "hopper.h5").exists():
        hopper_log(log)
    expert = irl.inspect_demos(log, episodes=10)["mean_return"]
    chance = random_return(EnvFactory("Hopper-v5"), 20)
    return log, lambda value: (value - chance) / (expert - chance)


def race(study: Study, python: str) -> Rows:
    """IQL here and in d3rlpy, one after the other, for as many updates. Times are of the CPU."""
    (log, scale), seed = hopper_material(study), study.seeds[0]

    def timed(**settings: Any) -> tuple[irl.Run, float]:
        began = time.process_time()
        run = irl.train(
            log, "none", method="iql", seed=seed, out=study.folder / "race", force=True, **settings
        )
        return run, run.config.steps / (time.process_time() - began)

    wide = timed(steps=3000, policy={"hidden": [256, 256]}, iql={"critic_hidden": [256, 256]})
    yield "irl with d3rlpy's networks: updates per second", [wide[1]]
    run, rate = timed(steps=RACE_UPDATES)
    yield "irl: updates per second", [rate]
    yield "irl: score", [scale(irl.evaluate(run, "Hopper-v5", seed=seed)["mean_return"])]
    command = [python, Path(__file__).parent / "contestants/run_d3rlpy.py", log, run.config.steps, seed]
    printed = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    peer = json.loads(printed.splitlines()[-1])
    yield "d3rlpy: updates per second", [run.config.steps / peer["seconds"]]
    yield "d3rlpy: score", [scale(peer["mean_return"])]


def door(study: Study, demos: Path) -> Rows:
    """Success rates of a clone of all the demos, and of the default from there, on the best fifth."""
    clones = study.train("door-clone", demos, env="none", method="bc")
    yield "clone", study.measure(clones, "success_rate", **DOOR)
    runs = study.train("door", demos, start="door-clone", select="top:0.2", hold_last=True, **DOOR)
    yield "then online", study.measure(runs, "success_rate", **DOOR)


def memory(study: Study, steps: int = 10**7) -> Rows:
    """The peak memory of the whole process, over the size of a log with Hopper's shapes."""
    rng, log = np.random.default_rng(0), study.folder / "long.h5"
    with h5py.File(log, "w") as file:
        for name, shape in {"observations": (11,), "actions": (3,), "rewards": ()}.items():
            file[name] = rng.random((steps, *shape), np.float32)
        file["terminals"], file["timeouts"] = np.zeros(steps, bool), np.arange(steps) % 1000 == 999
    for method in ("bc", "marwil", "iql"):
        command = f"-m irl train --method {method} --steps 2000 --force --demos".split()
        arguments = [sys.executable, *command, str(log), "--out", str(study.folder / "long")]
        _, status, usage = os.wait4(subprocess.Popen(arguments, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        yield method, [1024 * usage.ru_maxrss / log.stat().st_size]
    log.unlink()


def cell(values: list[float]) -> str:
    each = f" ({', '.join(f'{value:.2f}' for value in values)})"
    return f"{median(values):.2f}{each * (len(values) > 1)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="DIR")
    parser.add_argument("--parts", nargs="+", help="by default, all whose inputs are given")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--dock-log", type=Path, metavar="FILE", help="by default, one is recorded")
    parser.add_argument("--door-demos", type=Path, metavar="FILE", help="people's demos of the Adroit door")
    parser.add_argument("--d3rlpy", metavar="PYTHON", help="one that has contestants/d3rlpy.txt installed")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    study = Study(given.out, given.seeds)
    parts = {"dock": dock(study, given.dock_log)}
    parts |= {part.__name__: part(study) for part in (heads, spaces, hopper, memory)}
    parts |= {"race": race(study, given.d3rlpy)} if given.d3rlpy else {}
    parts |= {"door": door(study, given.door_demos)} if given.door_demos else {}
    for part in given.parts or parts:
        for name, values in parts[part]:
            print(f"| {part} | {name} | {cell(values)} |", flush=True)
