"""Time each way into the package, on a small and a large input, beside a floor, and print the table.

A floor is what the same job costs with none of our code: a step of the env, or h5py's own reading. Each
figure is the least of a few turns.
"""

import argparse
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import h5py
import numpy as np

import irl
from examples.logs.demonstrators import lever
from tools.experiments.demos import pixels

ENVS, TIMED_STEPS = ("Hopper-v5", "Ant-v5"), 4000
UNWATCHED: Any = {"episodes": 1, "every": 10**9, "random_episodes": 1, "final_episodes": 0}


class Timing(NamedTuple):
    call: str
    seconds: float
    floor: str
    floor_seconds: float


Timings = Iterator[Timing]


def seconds(call: Callable[[], object], number: int = 1, turns: int = 3) -> float:
    return min(timeit.repeat(call, number=number, repeat=turns)) / number


def step_seconds(env: gym.Env, actions: np.ndarray) -> float:
    """Over the actions of an episode that the env repeats."""

    def replay() -> None:
        env.reset(seed=0)
        for action in actions:
            env.step(action)

    return seconds(replay, turns=7) / len(actions)


def in_a_loop(folder: Path) -> Timings:
    for name in ENVS:
        demos, env = irl.record(name, episodes=4), gym.make(name, disable_env_checker=True)
        actions = demos.actions[:200]
        step = step_seconds(env, actions)
        beside = partial(Timing, floor=f"a step of {name}", floor_seconds=step)
        run = irl.train(demos, out=folder / name, steps=2000, eval=UNWATCHED)
        predict = partial(irl.load_policy(run).predict, demos.observations[0], deterministic=True)
        yield beside("`policy.predict`", seconds(predict, 2000))
        for file in ("reward", "discriminator"):
            paid = irl.LearnedReward(env, irl.load_reward(run.path / f"{file}.safetensors"))
            yield beside(f"`LearnedReward` of a run's {file}, added", step_seconds(paid, actions) - step)
        batch = demos.observations[:128], demos.actions[:128], demos.next_observations[:128]
        update = partial(irl.AdversarialReward(demos).update, *batch)
        yield beside("`AdversarialReward.update`, 128 rows", seconds(update, 200))
        played = irl.record(name, episodes=5).steps
        yield beside("`record`, for each step", seconds(partial(irl.record, name, episodes=5)) / played)
        yield beside("`evaluate`, for each step", seconds(partial(irl.evaluate, name, episodes=5)) / played)


def inspecting(folder: Path) -> Timings:
    def command(*words: object) -> float:
        line = [sys.executable, "-m", "irl", *map(str, words)]
        return seconds(partial(subprocess.run, line, capture_output=True, check=True))

    for episodes in (5, 100):
        irl.record("Hopper-v5", episodes=episodes, out=(file := folder / f"{episodes}.h5"))
        call = f"`irl inspect`, {file.stat().st_size / 1e6:.0f} MB"
        yield Timing(call, command("inspect", file), "`irl train --help`", command("train", "--help"))


def reading(folder: Path) -> Timings:
    def fill(group: h5py.Group, steps: int) -> None:
        rng = np.random.default_rng(0)
        group["observations"] = rng.standard_normal((steps, 17), np.float32).cumsum(0)
        group["actions"] = rng.standard_normal((steps, 6), np.float32)
        group["rewards"], group["timeouts"] = np.ones(steps), np.arange(steps) == steps - 1

    def by_h5py(files: list[Path]) -> None:
        arrays: list[Any] = []
        for path in files:
            with h5py.File(path) as file:
                groups = [file] if "observations" in file else file.values()
                arrays.extend([array[()] for array in group.values()] for group in groups)

    def timing(call: str, files: list[Path]) -> Timing:
        return Timing(call, seconds(partial(irl.load_demos, files)), "h5py", seconds(partial(by_h5py, files)))

    for steps in (1000, 100_000):
        files = [folder / f"{steps}-{number}.h5" for number in range(20)]
        for path in files:
            with h5py.File(path, "w") as file:
                fill(file, steps)
                file.attrs["env_id"] = "Walker2d-v5"
        yield timing(f"`load_demos`, 20 files of {steps:,} steps", files)
    for episodes, steps in ((100, 1000), (5000, 200)):
        with h5py.File(path := folder / f"groups-{episodes}.h5", "w") as file:
            for number in range(episodes):
                fill(file.create_group(f"episode_{number}"), steps)
        yield timing(f"`load_demos`, {episodes:,} groups of {steps:,} steps", [path])


def learning(folder: Path) -> Timings:
    """A step's time is the difference of a short run and a long one, which leaves out their start."""
    floor = step_seconds(gym.make(ENVS[0], disable_env_checker=True), irl.record(ENVS[0], episodes=1).actions)
    beside = partial(Timing, floor=f"a step of {ENVS[0]}", floor_seconds=floor)
    train = partial(
        irl.train, out=folder / "run", force=True, ignore_unused=True, distill=False, eval=UNWATCHED
    )
    kinds: dict[str, tuple[irl.Demos, dict[str, Any]]] = {
        "imitation from 16x16 images": (pixels(0), {"cloning": {"steps": 20}}),
        "offline cloning": (irl.record(ENVS[0], episodes=4), {"method": "bc", "validation": {"share": 0}}),
        **{f"imitation on {name}": (irl.record(name, episodes=4), {}) for name in ENVS},
    }
    for kind, (demos, settings) in kinds.items():
        short, long = (
            seconds(partial(train, demos, steps=steps, **settings), turns=turns)
            for steps, turns in [(2000, 2), (2000 + TIMED_STEPS, 1)]
        )
        yield beside(f"A step of {kind}", (long - short) / TIMED_STEPS)
    distill = partial(irl.distill_reward, folder / "run", out=folder / "reward.safetensors", force=True)
    yield beside(f"`distill_reward` on {ENVS[-1]}", seconds(distill, turns=1))
    for episodes in (20, 200):
        lever.write_log(log := folder / "lever.csv", episodes, seed=0)
        read: Any = {"observations": lever.columns[:2], "actions": lever.columns[2:]}
        infer = partial(irl.infer_reward, log, lever.formulas, constants=lever.constants, read=read)
        yield beside(f"`infer_reward`, {episodes} episodes", seconds(infer, turns=1))


DOORS = {"loop": in_a_loop, "inspect": inspecting, "reading": reading, "learning": learning}


def readable(duration: float) -> str:
    units = [("s", 1), ("ms", 1e3), ("us", 1e6)]
    unit, factor = next((own for own in units if duration * own[1] >= 1), units[-1])
    return f"{duration * factor:.3g} {unit}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tools.speed.doors", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=DOORS, default=DOORS)
    print("| Call | Takes | Floor | Which takes | Ratio |\n|---|---|---|---|---|")
    for door in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as work:
            for call, own, floor, least in DOORS[door](Path(work)):
                ratio = f"{own / least:.2f}" if own < 100 * least else f"{own / least:,.0f}"
                print(f"| {call} | {readable(own)} | {floor} | {readable(least)} | {ratio} |", flush=True)
