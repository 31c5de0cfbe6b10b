"""Distill each task's reward, train fresh agents on it, and write DIR/table.md.

    python tools/distilling.py DEMOS DIR

DEMOS and the tasks are those of tools/suite.py. The command can be stopped and given again.
"""

import argparse
import fnmatch
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import suite
from joblib import Parallel, delayed

import irl
from irl.config.presets import Settings
from irl.config.resolve import merge
from irl.demos.dataset import joined
from irl.demos.write.hdf5 import save_demos
from irl.evaluation.correlation import spearman
from irl.evaluation.rollouts import random_return
from irl.recovery.correlations import episode_returns
from irl.runs.folder import own_env

EPISODES, ANSWERS = 20, 300


@dataclass(frozen=True)
class Study:
    task: str
    imitating: int  # env steps of the run that is distilled
    retraining: int
    moved: Settings = field(default_factory=dict)  # another env for the fresh agent
    poor: bool = False  # demos that score about a half, and preferences to improve on them


TASKS = suite.TASKS | {"maze": suite.Task(partial(irl.record, "irl/PointMaze-v0", episodes=12), 20_000)}
# With a bonus for staying upright, standing still would score well.
DISABLED = {
    "env": "irl/DisabledAnt-v0",
    "env_kwargs": {"healthy_reward": 0, "ctrl_cost_weight": 0.01, "include_cfrc_ext_in_observation": False},
}
STUDIES = {
    "pendulum": Study("pendulum", 20_000, 20_000),
    "tank": Study("tank", 20_000, 20_000),
    "goal-reach": Study("goal-reach", 20_000, 40_000),
    "lander": Study("lander", 30_000, 150_000),
    "hopper": Study("hopper", 50_000, 300_000),
    "halfcheetah": Study("halfcheetah", 30_000, 60_000),
    "walker": Study("walker", 100_000, 120_000),
    "ant": Study("ant", 30_000, 300_000),
    "disabled-ant": Study("ant", 30_000, 100_000, DISABLED),
    "mirrored-maze": Study("maze", 20_000, 30_000, {"env": "irl/MirroredPointMaze-v0"}),
    "halfcheetah-poor": Study("halfcheetah", 20_000, 60_000, poor=True),
}


def finished(folder: Path, start: Callable[..., irl.Run], **again: Any) -> irl.Run:
    return irl.resume(folder, **again) if (folder / "config.json").exists() else start(out=folder, **again)


def imitate(study: Study, seed: int, source: Path, out: Path, demos: irl.Demos | None = None) -> irl.Run:
    """From the task's own demos, unless others are given."""
    task = TASKS[study.task]
    pace = merge(suite.NO_COMPARISON, {"steps": study.imitating, "eval": {"every": study.imitating}})

    def start(out: Path) -> irl.Run:
        if demos:
            return irl.train(demos, out=out, seed=seed, **pace)
        own = source / f"{task.demos}.hdf5" if isinstance(task.demos, str) else task.demos()
        return irl.train(own, out=out, seed=seed, **task.settings | pace)

    return finished(out / study.task / f"{'poor' if demos else 'imitation'},seed={seed}", start)


def retrain(study: Study, run: irl.Run, folder: Path, reward: Path | None) -> irl.Run:
    """With the defaults of `irl expert`. The true reward's agent keeps ten of its policies."""
    env: Settings = {"env": run.config.env, "env_kwargs": run.config.env_kwargs} | study.moved
    evaluation: Settings = {"every": study.retraining // 10, "episodes": 1}
    pace = merge(suite.NO_COMPARISON, {"steps": study.retraining, "eval": evaluation})
    start = partial(irl.train_expert, reward=reward, seed=run.config.seed, **env, **pace)
    return finished(folder, start, callback=None if reward else suite.keeping_policies(folder))


def mean_return(policy: Path) -> float:
    return irl.evaluate(policy, episodes=EPISODES)["mean_return"]


def control(name: str, source: Path, out: Path) -> None:
    """Train on the true reward. The episodes of its policies on the way are the held-out ones."""
    study, folder = STUDIES[name], out / name
    if study.poor or (folder / "control.json").exists():
        return
    run = imitate(study, 0, source, out)
    agent = retrain(study, run, folder / "true-reward", None)
    played = [irl.record(policy, episodes=3, seed=3 * n) for n, policy in enumerate(suite.kept(agent.path))]
    save_demos(joined(played), folder / "held-out.h5")
    final = mean_return(agent.path / "policy.safetensors")
    scale = irl.load_policy(run.path).origin.references
    assert scale
    ends = [scale.random_return, scale.demo_return]
    if study.moved:
        ends = [random_return(own_env(agent, None), EPISODES), final]
    (folder / "control.json").write_text(json.dumps({"return": final, "scale": ends}))


def answer(run: irl.Run, folder: Path) -> Path:
    """The clip with the higher true reward is the better one."""
    asked = irl.ask_preferences(run.path, out=folder / "ask.html", pairs=ANSWERS, force=True)
    gains = np.asarray(irl.load_demos(asked["clips"]).returns).reshape(-1, 2)
    rows = [
        f"{2 * n},{2 * n + 1},{'first' if first > second else 'second'},{Path(asked['clips']).name}\n"
        for n, (first, second) in enumerate(gains)
    ]
    (file := folder / "answers.csv").write_text("".join(["first,second,better,clips\n", *rows]))
    return file


def measure(name: str, seed: int, source: Path, out: Path) -> None:
    study, folder = STUDIES[name], out / name / f"seed={seed}"
    if (folder / "result.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    controlled = out / (study.task if study.poor else name)
    truth = json.loads((controlled / "control.json").read_text())
    result: dict[str, Any] = {"true_return": truth["return"], "scale": truth["scale"]}
    demos = None
    if study.poor:
        halfway = np.mean(truth["scale"])
        policy = min(suite.kept(controlled / "true-reward"), key=lambda own: abs(mean_return(own) - halfway))
        demos = irl.record(policy, episodes=4, seed=4 * seed)
        result["demos_return"] = float(np.asarray(demos.returns).mean())
    run = imitate(study, seed, source, out, demos)
    answers, reward = answer(run, folder) if study.poor else None, folder / "reward.safetensors"
    started = time.process_time()
    result["largest"] = irl.distill_reward(run.path, out=reward, preferences=answers, force=True)["terms"][0]
    result["seconds"] = time.process_time() - started
    result["return"] = mean_return(retrain(study, run, folder / "agent", reward).path / "policy.safetensors")
    held_out = irl.load_demos(controlled / "held-out.h5")
    limit, episodes = own_env(run, None).time_limit, np.arange(held_out.episodes)
    result["spearman"] = spearman(*episode_returns(held_out, episodes, irl.load_reward(reward), None, limit))
    (folder / "result.json").write_text(json.dumps(result))


def table_rows(out: Path) -> Iterator[list[str]]:
    for name, study in STUDIES.items():
        results = [json.loads(file.read_text()) for file in sorted(out.glob(f"{name}/seed=*/result.json"))]
        if not results:
            continue
        (low, high), largest = results[0]["scale"], [result["largest"] for result in results]
        ranks = [result["spearman"] for result in results]
        scores = {
            key: [(result[key] - low) / (high - low) for result in results if key in result]
            for key in ("return", "true_return", "demos_return")
        }
        yield [
            f"{name}, from {median(scores['demos_return']):.2f}" if study.poor else name,
            f"{study.retraining // 1000}k",
            suite.by_seed(scores["return"]),
            f"{scores['true_return'][0]:.2f}",
            "" if None in ranks else f"{median(ranks):.2f}",  # where every true return is the same
            ", ".join(dict.fromkeys(term["name"] for term in largest))
            + f" ({median(term['share'] for term in largest):.0%})",
            f"{max(result['seconds'] for result in results):.0f}",
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="DEMOS")
    parser.add_argument("out", type=Path, metavar="DIR")
    parser.add_argument(
        "--studies", nargs="*", default=["*"], help=f"patterns for any of {', '.join(STUDIES)}"
    )
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=-1, help="runs at once; by default one for each core")
    given = parser.parse_args()
    names = [name for name in STUDIES if any(fnmatch.fnmatch(name, pattern) for pattern in given.studies)]
    # Studies of one task share its runs, so they take turns.
    needed = {*names, *(STUDIES[name].task for name in names if STUDIES[name].poor)}
    first = [name for name, study in STUDIES.items() if name in needed and name == study.task]
    with Parallel(given.jobs, batch_size=1) as parallel:
        for turn in (first, [name for name in names if name not in first]):
            parallel(delayed(control)(name, given.source, given.out) for name in turn)
            parallel(
                delayed(measure)(name, seed, given.source, given.out)
                for name in turn
                if name in names
                for seed in given.seeds
            )
    header = ["Study", "Steps", "A fresh agent", "On the true reward", "Ranking", "Largest term", "Seconds"]
    (given.out / "table.md").write_text(text := suite.markdown(header, table_rows(given.out)))
    print(text)
