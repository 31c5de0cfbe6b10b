"""Speed beside imitation, SBX and the last release: python tools/speed.py DEMOS [PART ...]

It needs Linux, a clone and a quiet machine. Most of its hours go to the peers' runs to expert level, which
print each evaluation as it comes. All is on one core, unless it says two. The figures go to WORK/speed.json.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from racing import (
    Command,
    Row,
    arrival,
    evaluations_until,
    ours,
    peak_megabytes,
    peer,
    released,
    running,
    steps_per_second,
    whole_seconds,
)

from irl.core.batch import Batch
from irl.evaluation.rollouts import random_return
from irl.runs.setup import set_up_imitation

RELEASE, PEERS = "9956af6", ["imitation", "sbx_gail"]
HOPPER, EXPERT_SCORE = "Hopper-v5", 0.9
RATE_SECONDS, RATE_REPEATS = 10, 3

WIDE = {"hidden": [256, 256]}
UNWATCHED = {"env": HOPPER, "steps": 10**6, "averaging": 0, "eval": {"episodes": 1, "every": 10**6}}
# Like for like: what the peers do not have is turned off.
PLAIN_GAIL = {"method": "gail", "cloning": {"steps": 0, "weight": 0}}
PLAIN_DISCRIMINATOR = {"activation": "relu", "penalty_weight": 0, "batch_size": 128}
PLAIN_SAC = {
    "policy": WIDE,
    "log": {"every": 200},
    "sac": {
        "critic_hidden": WIDE["hidden"],
        "batch_size": 256,
        "updates_per_step": 1,
        "actor_period": 1,
        "n_steps": 1,
        "warmup_steps": 100,
    },
}
PLAIN_PPO = {
    "agent": "ppo",
    "policy": {"activation": "relu"},
    "log": {"every": 4096},
    "ppo": {"n_envs": 8, "rollout_steps": 512, "batch_size": 512, "epochs": 20},
}


class Benchmark:
    def __init__(self, demos: Path, work: Path, seeds: list[int], peers: list[str], patience: float) -> None:
        self.demos, self.work = demos.resolve(), work.resolve()
        self.seeds, self.peers, self.patience = seeds, peers, patience
        self.cores = sorted(os.sched_getaffinity(0))[-2:]
        os.sched_setaffinity(0, self.cores[-1:])
        # Bytecode is kept, as it is for an installed package.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    def task(self, env: str = HOPPER, **settings: Any) -> dict[str, Any]:
        return {
            "demos": str(self.demos / f"{env}.hdf5"),
            "env": env,
            "episodes": 4,
            "subsample": 20,
            **settings,
        }

    def release(self) -> dict[str, Any]:
        """The release's whole default `irl train`, and then ours with the settings that it stored.

        Both do the same work, so ours leaves out the final comparison, which the release lacks.
        """
        old, new, source = self.work / "run-released", self.work / "run", released(RELEASE, self.work)
        train = [sys.executable, "-m", "irl", "train", "--force"]
        theirs = [
            *train,
            "--out",
            old,
            *(word for key, value in self.task().items() for word in (f"--{key}", value)),
        ]
        mine = [*train, "--out", new, "--config", old / "config.json", "--eval.final-episodes", 0]
        brief = "--steps", 20_000  # fills both caches of compiled steps
        whole_seconds([*theirs, *brief], self.cores, PYTHONPATH=str(source))
        whole_seconds(mine, self.cores)
        turns = [
            [
                whole_seconds([*theirs, "--seed", seed], self.cores, PYTHONPATH=str(source)),
                *(whole_seconds(mine, cores) for cores in (self.cores[-1:], self.cores)),
            ]
            for seed in self.seeds
        ]
        before, one, two = np.transpose(turns)
        return {
            "seconds": {"released": before.tolist(), "one_core": one.tolist(), "two_cores": two.tolist()},
            "times_faster": {"one_core": median(before / one), "two_cores": median(before / two)},
            "peak_megabytes": peak_megabytes(mine, self.cores),
        }

    def start(self) -> dict[str, Any]:
        """To the agent's first update, which comes after the whole of cloning and the warm-up."""

        def seconds(command: Command, key: str) -> float:
            with running(command) as rows:
                return next(row["seconds"] for row in rows if key in row)

        importing = [sys.executable, "-c", "import torch; print('{}', flush=True)"]
        training = ours("train", self.task(log={"every": 20}, eval={"episodes": 1}))
        pairs = [(seconds(training, "agent/critic_loss"), seconds(importing, "seconds")) for _ in range(7)]
        return _compared(pairs, ["import_torch"])

    def gail_sac(self) -> dict[str, Any]:
        discriminator = PLAIN_DISCRIMINATOR | WIDE | {"updates_per_step": 1}
        return self._gail_rates(PLAIN_SAC | {"discriminator": discriminator}, "sac", every=100)

    def gail_ppo(self) -> dict[str, Any]:
        discriminator = PLAIN_DISCRIMINATOR | {"hidden": [32, 32], "updates_per_step": 8 / 4096}
        return self._gail_rates(PLAIN_PPO | {"discriminator": discriminator}, "ppo", every=4096)

    def sac(self) -> dict[str, Any]:
        """Our critics always have layer norm. SBX runs with the same, and also without, as is its default."""
        sbx = [*peer("sbx", self.work), 200]
        return _rates(ours("expert", UNWATCHED | PLAIN_SAC), sbx=[*sbx, "--layer-norm"], sbx_no_norm=sbx)

    def time_to_expert(self, env: str) -> dict[str, Any]:
        """The contestants take turns. One whose median is already past the patience sits the rest out."""
        chance, demo_return = self._references(env)
        level = chance + EXPERT_SCORE * (demo_return - chance)
        curves: dict[str, list[list[Row]]] = {}
        seconds: dict[str, list[float]] = {}
        for seed in self.seeds:
            mine = ours("train", self.task(env, seed=seed, eval={"every": 2000}))
            commands = {
                "irl_cold": mine,
                "irl": mine,
                "imitation": [*self._imitation("ppo", env, seed), 5 * 4096, "--evaluate"],
                "sbx_gail": [*peer("sbx", self.work, "sbx_gail"), env, self._kept(env, seed), seed, 2000],
            }
            with tempfile.TemporaryDirectory() as cache:
                for name in ("irl_cold", "irl", *self.peers):
                    if seconds.setdefault(name, []).count(math.inf) <= len(self.seeds) // 2:
                        command, label = commands[name], f"{name} seed {seed}"
                        curve = evaluations_until(level, command, self.patience, label, IRL_CACHE_DIR=cache)
                        curves.setdefault(name, []).append(curve)
                        seconds[name].append((arrival(level, curve) or {"seconds": math.inf})["seconds"])
        ratios = {
            f"{name} over {rival}": median(seconds[rival]) / median(seconds[name])
            for name in ("irl", "irl_cold")
            for rival in self.peers
        }
        references = {"random_return": chance, "demo_return": demo_return}
        return {"seconds": seconds, "times_faster": ratios, **references, "curves": curves}

    def _gail_rates(self, settings: dict[str, Any], agent: str, every: int) -> dict[str, Any]:
        command = ours("train", self.task() | UNWATCHED | PLAIN_GAIL | settings)
        return _rates(command, imitation=[*self._imitation(agent, HOPPER, 0), every])

    def _imitation(self, agent: str, env: str, seed: int) -> Command:
        return [*peer("imitation", self.work), agent, env.replace("-v5", "-v4"), self._kept(env, seed), seed]

    def _kept(self, env: str, seed: int) -> Path:
        """The peers get the very transitions that a run of this package keeps."""
        plan, file = self._plan(env, seed), self.work / f"demos-{env}-{seed}.npz"
        kept = Batch.unpack(plan.target.expert.rows, plan.env.spaces)
        actions = plan.env.spaces.decode_action(kept.action.numpy())
        np.savez(file, obs=kept.obs, acts=actions, next_obs=kept.next_obs, dones=kept.terminated > 0)
        return file

    def _references(self, env: str) -> tuple[float, float]:
        plan = self._plan(env, 0)
        return random_return(plan.env, plan.config.eval.random_episodes), plan.target.mean_return

    def _plan(self, env: str, seed: int) -> Any:
        return set_up_imitation(None, None, self.task(env, seed=seed))


def _rates(mine: Command, **rivals: Command) -> dict[str, Any]:
    """In turns, so that a change in the machine's speed falls on all."""
    commands = [mine, *rivals.values()]
    turns = [[steps_per_second(each, RATE_SECONDS) for each in commands] for _ in range(RATE_REPEATS)]
    return _compared(turns, rivals)


def _compared(turns: Sequence[Sequence[float]], rivals: Iterable[str]) -> dict[str, Any]:
    """Each turn holds our figure, then each rival's."""
    mine, *others = np.transpose(turns)
    theirs = dict(zip(rivals, others, strict=True))
    return {
        "irl": mine.tolist(),
        **{name: figures.tolist() for name, figures in theirs.items()},
        "ratios": {name: float(np.median(mine / figures)) for name, figures in theirs.items()},
    }


PARTS: dict[str, Callable[[Benchmark], dict[str, Any]]] = {
    "release": Benchmark.release,
    "start": Benchmark.start,
    "gail-sac": Benchmark.gail_sac,
    "gail-ppo": Benchmark.gail_ppo,
    "sac": Benchmark.sac,
    "hopper": partial(Benchmark.time_to_expert, env=HOPPER),
    "cheetah": partial(Benchmark.time_to_expert, env="HalfCheetah-v5"),
    "walker": partial(Benchmark.time_to_expert, env="Walker2d-v5"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demos", type=Path, help="a folder of ENV.hdf5 files, as for suite.py")
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--work", type=Path, default=Path("runs/speed"), help="for the peers and the results")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument(
        "--peers", nargs="+", choices=PEERS, default=PEERS, help="in the races to expert level"
    )
    parser.add_argument("--patience", type=float, default=1800, help="seconds in which to reach expert level")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"unknown part {unknown.pop()!r}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(
        arguments.demos, arguments.work, arguments.seeds, arguments.peers, arguments.patience
    )
    results = {}
    for part in (part for part in PARTS if part in arguments.parts):
        results[part] = PARTS[part](benchmark)
        print(
            part,
            json.dumps({key: value for key, value in results[part].items() if key != "curves"}),
            flush=True,
        )
        (arguments.work / "speed.json").write_text(json.dumps(results))
