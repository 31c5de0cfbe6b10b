"""Run the default on every task of the suite, and write DIR/table.md: python tools/suite.py DEMOS DIR

DEMOS is a folder of ENV.hdf5 files. A task whose file or simulator is missing is left out with a note. The
command can be stopped and given again, and the table shows every run in DIR that has finished.
"""

import argparse
import fnmatch
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from joblib import Parallel, delayed

import irl
from irl.config.presets import NO_CLONING, Settings
from irl.config.resolve import merge
from irl.demos.dataset import joined
from irl.evaluation.correlation import spearman
from irl.tasks import plants, reach


@dataclass(frozen=True)
class Task:
    demos: str | Callable[[], irl.Demos]  # a file's name in DEMOS, or what records them
    steps: int
    settings: Settings = field(default_factory=dict)  # the demos and evaluation, and never the method

    @property
    def is_long(self) -> bool:
        return self.steps > 100_000


def dock_log() -> irl.Demos:
    """Of every four episodes, one pauses first and one crashes."""
    habits: list[dict[str, Any]] = [{}, {"pause": 25}, {}, {"braking": 2}] * 4
    drivers = (plants.driver(seed, **habit) for seed, habit in enumerate(habits))
    return joined([irl.record(one, "irl/Dock-v0", episodes=1, seed=n) for n, one in enumerate(drivers)])


WHOLE: Settings = {"episodes": 4}
STANDARD: Settings = {"episodes": 4, "subsample": 20}
TEN: Settings = {"episodes": 10}
SUCCESS: Settings = {"eval": {"episodes": 50}}
DOOR: Settings = {"env": "gymnasium_robotics:AdroitHandDoor-v1", "env_kwargs": {"max_episode_steps": 300}}

TASKS = {
    "tank": Task(partial(irl.record, plants.hold_level, "irl/Tank-v0", episodes=8), 20_000, SUCCESS),
    "dock": Task(dock_log, 20_000, SUCCESS),
    "dock-all": Task(
        dock_log, 20_000, SUCCESS | {"select": "all"}
    ),  # with the crashes, though marked as failed
    "goal-reach": Task(
        partial(irl.record, reach.go_to_goal, "irl/GoalReach-v0", episodes=20), 20_000, SUCCESS
    ),
    "pendulum": Task("Pendulum-v1", 20_000, TEN),
    "cartpole": Task("CartPole-v1", 20_000, TEN),
    "reacher": Task("Reacher-v5", 50_000),
    "swimmer": Task("Swimmer-v5", 50_000, WHOLE),
    "lander": Task("LunarLanderContinuous-v3", 100_000),
    "hopper-whole": Task("Hopper-v5", 50_000, WHOLE),
    "hopper": Task("Hopper-v5", 100_000, STANDARD),
    "halfcheetah": Task("HalfCheetah-v5", 100_000, STANDARD),
    "walker": Task("Walker2d-v5", 300_000, STANDARD),
    "ant": Task("Ant-v5", 300_000, STANDARD),
    "ant-105": Task(partial(irl.record, "Ant-v5", episodes=4), 150_000, STANDARD),
    "humanoid": Task("Humanoid-v5", 300_000, WHOLE),
    "door": Task("AdroitHandDoor-v1.human", 100_000, DOOR | SUCCESS),
}
# Cloning alone needs no run of its own: it is the default's evaluation at step 0.
VARIANTS: dict[str, Settings] = {
    "default": {},
    "no-cloning": NO_CLONING,
    "constant-reward": {"discriminator": {"reward": "constant", "absorbing": False}},
}
NO_COMPARISON: Settings = {"eval": {"final_episodes": 0}}  # the tools choose their own episodes
SPOILING = (0.0, 0.1, 0.3)  # the std of a bias on the actions, and of noise, in half their range


def keeping_policies(run: Path) -> Callable[[dict[str, Any]], None]:
    """A callback that copies the policy of each evaluation."""

    def keep_policy(row: dict[str, Any]) -> None:
        if "eval_return" in row:
            (copies := Path(f"{run},policies")).mkdir(exist_ok=True)
            shutil.copy(run / "policy.safetensors", copies / f"{row['step']:07}.safetensors")

    return keep_policy


def kept(run: Path) -> list[Path]:
    return sorted(Path(f"{run},policies").iterdir())


def train(name: str, variant: str, seed: int, source: Path, out: Path) -> None:
    task, folder = TASKS[name], out / name / f"{variant},seed={seed}"
    keep_policy = keeping_policies(folder)
    try:
        if (folder / "config.json").exists():
            irl.resume(folder, task.settings.get("env"), callback=keep_policy)
            return
        demos = source / f"{task.demos}.hdf5" if isinstance(task.demos, str) else task.demos()
        pace = {"steps": task.steps, "eval": {"every": 25_000 if task.is_long else task.steps // 10}}
        settings = merge(NO_COMPARISON, pace, task.settings, VARIANTS[variant])
        irl.train(demos, out=folder, seed=seed, callback=keep_policy, **settings)
    except irl.InputError as error:
        print(f"Leaving out {name}: {error}")


def rank_by_match(name: str, out: Path) -> None:
    """Correlate `match` with the true return, over four of seed 0's policies and spoiled copies of them."""
    run, file = irl.Run(out / name / "default,seed=0"), out / name / "match.json"
    if file.exists() or not run.path.exists() or not run.finished:
        return
    config: Any = run.config
    saved = kept(run.path)
    demos, rng = irl.load_demos(config.demos, episodes=config.episodes), np.random.default_rng(0)
    results = [
        irl.evaluate(
            spoiled(irl.load_policy(saved[number]), level, rng),
            TASKS[name].settings.get("env", config.env),
            env_kwargs=config.env_kwargs,
            demos=demos,
        )
        for number in (0, 1, len(saved) // 2, -1)
        for level in SPOILING
    ]
    pairs = np.array([[result["match"] or 0, result["mean_return"]] for result in results])
    file.write_text(json.dumps({"spearman": spearman(*pairs.T), "pairs": pairs.tolist()}))


def spoiled(policy: Any, level: float, rng: np.random.Generator) -> Callable[[Any], Any]:
    spaces = policy.spaces
    bias = level * rng.standard_normal(spaces.action_size)
    if spaces.discrete:
        level *= 4  # one-hot actions lie far apart

    def act(obs: Any) -> Any:
        action = spaces.encode_action(policy.predict(obs, deterministic=True)[0])
        return spaces.decode_action(action + bias + level * rng.standard_normal(spaces.action_size))

    return act


def curves(folder: Path, variant: str, figure: str) -> np.ndarray:
    """[finished runs, evaluations], or empty where the task does not have that figure."""
    runs = [irl.Run(path.parent) for path in sorted(folder.glob(f"{variant},seed=*/config.json"))]
    found = [[row.get(figure) for row in run.metrics if "eval_return" in row] for run in runs if run.finished]
    return np.array([curve for curve in found if None not in curve], float)


def by_seed(values: Any) -> str:
    return f"**{median(values):.2f}** ({', '.join(f'{value:.2f}' for value in values)})"


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def table_rows(name: str, folder: Path) -> Iterator[list[str]]:
    for figure, label in (("score", name), ("success_rate", f"{name}, success")):
        if not (own := curves(folder, "default", figure)).size:
            continue
        middle = np.median(own, axis=0)
        controls = [curves(folder, variant, figure) for variant in list(VARIANTS)[1:]]
        yield [
            label,
            f"{TASKS[name].steps // 1000}k",
            f"{middle[0]:.2f}",
            by_seed(own[:, -1]),
            f"{middle[1:].min():.2f}",
            *(f"{median(runs[:, -1]):.2f} ({len(runs)})" if runs.size else "" for runs in controls),
            *(match_cells(folder, own) if figure == "score" else ["", ""]),
        ]


def match_cells(folder: Path, scores: np.ndarray) -> list[str]:
    file, matches = folder / "match.json", curves(folder, "default", "match")
    correlation = json.loads(file.read_text())["spearman"] if file.exists() else None
    if matches.shape != scores.shape:
        return ["", ""]
    regret = median(score.max() - score[match.argmax()] for score, match in zip(scores, matches, strict=True))
    return ["" if correlation is None else f"{correlation:.2f}", f"{regret:.2f}"]


def table(out: Path) -> str:
    header = ["Task", "Steps", "BC alone", "The default", "Its lowest", "Without BC", "Constant reward"]
    header += ["`match`: correlation", "`match`: shortfall"]
    return markdown(header, (row for name in TASKS for row in table_rows(name, out / name)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="DEMOS")
    parser.add_argument("out", type=Path, metavar="DIR")
    parser.add_argument("--tasks", nargs="*", default=["*"], help=f"patterns for any of {', '.join(TASKS)}")
    parser.add_argument("--variants", nargs="*", default=list(VARIANTS), choices=list(VARIANTS))
    parser.add_argument("--seeds", type=int, nargs="+", help="by default 0 to 4; on long runs 0 to 2, or 0")
    parser.add_argument("--jobs", type=int, default=-1, help="runs at once; by default one for each core")
    parser.add_argument("--no-ranking", action="store_true", help="leave out the correlation of match")
    given = parser.parse_args()
    names = [name for name in TASKS if any(fnmatch.fnmatch(name, pattern) for pattern in given.tasks)]
    given.out.mkdir(parents=True, exist_ok=True)
    with Parallel(given.jobs, batch_size=1) as parallel:
        parallel(
            delayed(train)(name, variant, seed, given.source, given.out)
            for variant in given.variants
            for name in names
            for seed in given.seeds or range((3 if variant == "default" else 1) if TASKS[name].is_long else 5)
        )
        parallel(delayed(rank_by_match)(name, given.out) for name in names if not given.no_ranking)
    (given.out / "table.md").write_text(text := table(given.out))
    print(text)
