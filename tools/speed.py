"""Speed beside imitation and SBX, on one core: python tools/speed.py HOPPER_DEMOS [PART ...]

It needs Linux, a quiet machine and up to two hours, most of them for imitation's runs to expert level,
which print each evaluation as it comes. The figures go to WORK/speed.json.
"""

import argparse
import json
import math
import os
import resource
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from racing import Command, arrival, evaluations_until, ours, peer, running, steps_per_second

EXPERT_SCORE = 0.9
RATE_SECONDS, RATE_REPEATS = 10, 3

WIDE = {"hidden": [256, 256]}
UNWATCHED = {"env": "Hopper-v5", "steps": 10**6, "averaging": 0, "eval": {"episodes": 1, "every": 10**6}}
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
    def __init__(self, demos: Path, work: Path, seeds: Sequence[int]) -> None:
        self.demos, self.work, self.seeds = demos.resolve(), work.resolve(), seeds
        self.task = {"demos": str(self.demos), "env": "Hopper-v5", "episodes": 4, "subsample": 20}
        # Bytecode is kept, as it is for an installed package.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    def memory(self) -> dict[str, Any]:
        """A whole default run. It also fills the step cache for the parts after it."""
        with running(ours("train", self.task)) as rows:
            *_, last = rows
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
        return {"peak_megabytes": peak, "steps": last["step"], "seconds": last["seconds"]}

    def start(self) -> dict[str, Any]:
        """To the agent's first update, which comes after the whole of cloning and the warm-up."""

        def seconds(command: Command, key: str) -> float:
            with running(command) as rows:
                return next(row["seconds"] for row in rows if key in row)

        importing = [sys.executable, "-c", "import torch; print('{}', flush=True)"]
        training = ours("train", self.task | {"log": {"every": 20}, "eval": {"episodes": 1}})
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

    def time_to_expert(self) -> dict[str, Any]:
        random_return, demo_return = self._references()
        level = random_return + EXPERT_SCORE * (demo_return - random_return)
        curves: dict[str, list[Any]] = {"irl": [], "irl_cold": [], "imitation": []}
        for seed in self.seeds:
            command = ours("train", self.task | {"seed": seed, "eval": {"every": 2000}})
            with tempfile.TemporaryDirectory() as cache:
                for name in ("irl_cold", "irl"):
                    label = f"{name} seed {seed}"
                    curves[name].append(
                        evaluations_until(level, command, 100_000, label, IRL_CACHE_DIR=cache)
                    )
        for seed in self.seeds:
            theirs = [*self._imitation("ppo", seed), 5 * 4096, "--evaluate"]
            curves["imitation"].append(evaluations_until(level, theirs, 1_500_000, f"imitation seed {seed}"))
        seconds = {
            name: [(arrival(level, run) or {"seconds": math.inf})["seconds"] for run in runs]
            for name, runs in curves.items()
        }
        ratios = {name: median(seconds["imitation"]) / median(seconds[name]) for name in ("irl", "irl_cold")}
        references = {"random_return": random_return, "demo_return": demo_return}
        return {"seconds": seconds, "times_faster": ratios, **references, "curves": curves}

    def _gail_rates(self, settings: dict[str, Any], agent: str, every: int) -> dict[str, Any]:
        command = ours("train", self.task | UNWATCHED | PLAIN_GAIL | settings)
        return _rates(command, imitation=[*self._imitation(agent, 0), every])

    def _imitation(self, agent: str, seed: int) -> Command:
        """The peer gets the very transitions that a run of this package keeps."""
        from irl.core.batch import Batch

        plan, file = self._plan(seed), self.work / f"demos-{seed}.npz"
        kept = Batch.unpack(plan.target.expert.rows, plan.env.spaces)
        actions = plan.env.spaces.decode_action(kept.action.numpy())
        np.savez(file, obs=kept.obs, acts=actions, next_obs=kept.next_obs, dones=kept.terminated > 0)
        return [*peer("imitation", self.work), agent, file, seed]

    def _references(self) -> tuple[float, float]:
        from irl.evaluation.rollouts import random_return

        plan = self._plan(0)
        return random_return(plan.env.make(), plan.config.eval.random_episodes), plan.target.mean_return

    def _plan(self, seed: int) -> Any:
        from irl.runs.setup import set_up_imitation  # late, since children inherit our peak memory

        return set_up_imitation(None, None, self.task | {"seed": seed})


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
    "memory": Benchmark.memory,
    "start": Benchmark.start,
    "gail-sac": Benchmark.gail_sac,
    "gail-ppo": Benchmark.gail_ppo,
    "sac": Benchmark.sac,
    "time-to-expert": Benchmark.time_to_expert,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demos", type=Path, help="at least four Hopper-v5 episodes, with rewards")
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--work", type=Path, default=Path("runs/speed"), help="for the peers and the results")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of time-to-expert")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"unknown part {unknown.pop()!r}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    benchmark, results = Benchmark(arguments.demos, arguments.work, arguments.seeds), {}
    for part in (part for part in PARTS if part in arguments.parts):
        results[part] = PARTS[part](benchmark)
        print(
            part,
            json.dumps({key: value for key, value in results[part].items() if key != "curves"}),
            flush=True,
        )
        (arguments.work / "speed.json").write_text(json.dumps(results))
