"""Time this package beside imitation, SBX and d3rlpy, and write each turn to docs/results/speed.csv.

It needs Linux and a quiet machine, and runs on one core, except in `whole-run`. Most of its hours go to
the peers' runs to expert level, which print each evaluation as it comes. `envpool` needs that extra, and
the arms need `metaworld`.
"""

import argparse
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import irl
from irl.core.batch import Batch
from irl.evaluation.rollouts import random_return
from irl.runs.setup import set_up_imitation
from tools.experiments.claims import ROOT
from tools.experiments.demos import arm_env, hopper_log, scripted_arm
from tools.experiments.tables import RESULTS, Row, add_row, measured_commit
from tools.speed.racing import (
    Command,
    Level,
    arrival,
    evaluations_until,
    ours,
    peer,
    running,
    steps_per_second,
    whole_run,
)

Turns = Iterator[tuple[str, int, Row]]  # the contestant, the seed or turn, and the figures

PEERS = ["imitation", "sbx_gail"]
SEEDS, PEER_SEEDS = 20, 5  # ours are quick, and vary more
HOPPER, EXPERT_SCORE = "Hopper-v5", 0.9
ARM_TASKS = ("push", "pick-place", "basketball")
RATE_SECONDS, RATE_TURNS, START_TURNS, IQL_UPDATES = 10, 3, 7, 3000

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


@dataclass
class Benchmark:
    demos: Path
    work: Path
    seeds: list[int]
    peers: list[str]
    patience: float
    cores: list[int]
    earlier: Path | None

    def task(self, env: str = HOPPER, **settings: Any) -> dict[str, Any]:
        demos = str(self.demos / f"{env}.hdf5")
        return {"demos": demos, "env": env, "episodes": 4, "subsample": 20, **settings}

    def start(self) -> Turns:
        """To the agent's first update, which comes after the whole of cloning and the warm-up."""

        def first(command: Command, key: str) -> Row:
            with running(command) as rows:
                return next({"seconds": row["seconds"]} for row in rows if key in row)

        importing = [sys.executable, "-c", "import torch; print('{}', flush=True)"]
        training = ours("train", self.task(log={"every": 20}, eval={"episodes": 1}))
        for turn in range(START_TURNS):
            yield "irl", turn, first(training, "agent/critic_loss")
            yield "import_torch", turn, first(importing, "seconds")

    def whole_run(self) -> Turns:
        """The default on Hopper, from the command's start to its end, beside any `--earlier` checkout."""
        checkouts = {"irl": ROOT} | ({"earlier": self.earlier} if self.earlier else {})
        for count, name in product((1, 2), checkouts):
            yield f"{name}_on_{count}", 0, whole_run(self.task(), checkouts[name], set(self.cores[:count]))

    def gail_sac(self) -> Turns:
        discriminator = PLAIN_DISCRIMINATOR | WIDE | {"updates_per_step": 1}
        return self._gail_rates(PLAIN_SAC | {"discriminator": discriminator}, "sac", every=100)

    def gail_ppo(self) -> Turns:
        discriminator = PLAIN_DISCRIMINATOR | {"hidden": [32, 32], "updates_per_step": 8 / 4096}
        return self._gail_rates(PLAIN_PPO | {"discriminator": discriminator}, "ppo", every=4096)

    def sac(self) -> Turns:
        """Our critics always have layer norm. SBX runs with the same, and also without, as is its default."""
        sbx = [*peer("sbx", self.work), 200]
        return _rates(irl=ours("expert", UNWATCHED | PLAIN_SAC), sbx=[*sbx, "--layer-norm"], sbx_no_norm=sbx)

    def envpool(self) -> Turns:
        """PPO's defaults: 64 envs of envpool or 8 of Gymnasium, with equally large rollouts."""
        job = self.task() | UNWATCHED | {"agent": "ppo", "cloning": PLAIN_GAIL["cloning"]}
        return _rates(gymnasium=ours("train", job), envpool=ours("train", job | {"env": f"envpool:{HOPPER}"}))

    def iql(self) -> Turns:
        """Updates for each second of CPU time, set-up included, with d3rlpy's networks for gaits."""
        log = self.work / "hopper-log.h5"
        irl.convert_demos(hopper_log(0), out=log, format="flat", force=True)
        networks: dict[str, Any] = {"policy": WIDE, "iql": {"critic_hidden": WIDE["hidden"]}}
        began = time.process_time()
        irl.train(log, "none", method="iql", steps=IQL_UPDATES, out=self.work / "iql", force=True, **networks)
        yield "irl", 0, {"rate": IQL_UPDATES / (time.process_time() - began)}
        with running([*peer("d3rlpy", self.work), log, IQL_UPDATES, 0]) as rows:
            yield "d3rlpy", 0, {"rate": IQL_UPDATES / next(rows)["cpu_seconds"]}

    def time_to_expert(self, env: str) -> Turns:
        """The contestants take turns. One whose median is already past the patience sits the rest out."""
        chance, demo_return = self._references(env)
        level = Level("eval_return", chance + EXPERT_SCORE * (demo_return - chance))
        misses = dict.fromkeys(["irl_first_run", "irl", *self.peers], 0)
        for turn, seed in enumerate(self.seeds):
            mine = ours("train", self.task(env, seed=seed, eval={"every": 2000}))
            with tempfile.TemporaryDirectory() as cache:
                for name in misses:
                    turns = min(PEER_SEEDS, len(self.seeds)) if name in self.peers else len(self.seeds)
                    if turn >= turns or misses[name] > turns // 2:
                        continue
                    label = f"{name} seed {seed}"
                    command = self._racing_peer(name, env, seed) if name in self.peers else mine
                    curve = evaluations_until(level, command, self.patience, label, IRL_CACHE_DIR=cache)
                    if arrived := arrival(level, curve):
                        yield name, seed, arrived
                    else:
                        misses[name] += 1
                        best = (max(row["eval_return"] for row in curve) - chance) / (demo_return - chance)
                        yield name, seed, {"seconds": math.inf, "best_score": best}

    def time_to_success(self, task: str) -> Turns:
        """From five demos of an arm. No peer has settings for these tasks, so none races."""
        level, file = Level("success_rate", EXPERT_SCORE), self.work / f"{task}.h5"
        settings = {"demos": str(file), **arm_env(task, rewards=True), "eval": {"every": 2000}}
        for seed in self.seeds:
            irl.convert_demos(scripted_arm(task, seed, actions=True), out=file, force=True)
            command = ours("train", settings | {"seed": seed})
            curve = evaluations_until(level, command, self.patience, f"{task} seed {seed}")
            yield "irl", seed, arrival(level, curve) or {"seconds": math.inf}

    def _racing_peer(self, name: str, env: str, seed: int) -> Command:
        """A peer is installed only once it has to run."""
        if name == "imitation":
            return [*self._imitation("ppo", env, seed), 5 * 4096, "--evaluate"]
        return [*peer("sbx", self.work, "sbx_gail"), env, self._kept(env, seed), seed, 2000]

    def _gail_rates(self, settings: dict[str, Any], agent: str, every: int) -> Turns:
        command = ours("train", self.task() | UNWATCHED | PLAIN_GAIL | settings)
        return _rates(irl=command, imitation=[*self._imitation(agent, HOPPER, 0), every])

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


def _rates(**commands: Command) -> Turns:
    """In turns, so that a change in the machine's speed falls on all."""
    for turn in range(RATE_TURNS):
        for name, command in commands.items():
            yield name, turn, {"rate": steps_per_second(command, RATE_SECONDS)}


PARTS: dict[str, Callable[[Benchmark], Turns]] = {
    "start": Benchmark.start,
    "whole-run": Benchmark.whole_run,
    "gail-sac": Benchmark.gail_sac,
    "gail-ppo": Benchmark.gail_ppo,
    "sac": Benchmark.sac,
    "envpool": Benchmark.envpool,
    "iql": Benchmark.iql,
    "hopper": partial(Benchmark.time_to_expert, env=HOPPER),
    "halfcheetah": partial(Benchmark.time_to_expert, env="HalfCheetah-v5"),
    "walker": partial(Benchmark.time_to_expert, env="Walker2d-v5"),
    **{task: partial(Benchmark.time_to_success, task=task) for task in ARM_TASKS},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tools.speed", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--demos", type=Path, default=Path("demos"), help="a folder of ENV.hdf5 files")
    parser.add_argument("--work", type=Path, default=Path("runs/speed"), help="a folder for the peers")
    parser.add_argument("--out", type=Path, default=RESULTS, help="a folder for the CSV file")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(SEEDS))
    parser.add_argument("--earlier", type=Path, help="a checkout of another version, for whole-run")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="in the races")
    parser.add_argument("--patience", type=float, default=1800, help="seconds in which to reach expert level")
    given = parser.parse_args()
    for folder in (given.work, given.out):
        folder.mkdir(parents=True, exist_ok=True)
    cores = sorted(os.sched_getaffinity(0), reverse=True)
    os.sched_setaffinity(0, cores[:1])
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # bytecode is kept, as it is for an installed package
    earlier = given.earlier and given.earlier.resolve()
    benchmark = Benchmark(
        given.demos.resolve(), given.work.resolve(), given.seeds, given.peers, given.patience, cores, earlier
    )
    for part in given.parts:
        for name, seed, figures in PARTS[part](benchmark):
            row = {"case": part, "variant": name, "seed": seed, "commit": measured_commit()}
            row |= {key: round(value, 2) for key, value in figures.items()}
            add_row(given.out / "speed.csv", row)
            print(json.dumps(row), flush=True)
