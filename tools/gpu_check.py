"""Compare training on a GPU with training on the CPU: python -m tools.gpu_check [--device cuda]

Random draws come from NumPy, so a short run should end with nearly the same policy on either device.
Rounding then drives longer runs apart, and of those only the scores are compared.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import irl
from examples.envs.batched import Pendulums
from irl.config.presets import NO_CLONING

MOST_ACTION_GAP, MOST_SCORE_LOST = 0.02, 0.2


class Job(NamedTuple):
    demos: str  # the bundled expert's name
    settings: Callable[[str], dict[str, Any]]  # for a device
    short_steps: int
    steps: int


def batched(agent: str, device: str) -> dict[str, Any]:
    return {"env": partial(Pendulums, 1024, device), "agent": agent, **NO_CLONING}


JOBS = {
    "Hopper, the defaults": Job("Hopper-v5", lambda device: {}, 1200, 30_000),
    "1024 pendulums, SAC": Job("Pendulum-v1", partial(batched, "sac"), 12 * 1024, 1000 * 1024),
    "1024 pendulums, PPO": Job("Pendulum-v1", partial(batched, "ppo"), 16 * 1024, 1000 * 1024),
}


def compare(job: Job, device: str, folder: Path) -> tuple[bool, list[str]]:
    demos = irl.record(job.demos, episodes=4)

    def train(device: str, steps: int, **settings: Any) -> irl.Run:
        evaluation = {"every": 10**9, "final_episodes": 0}
        settings |= job.settings(device) | {"device": device, "steps": steps, "eval": evaluation}
        return irl.train(demos, out=folder, force=True, **settings)

    def early_actions(device: str) -> np.ndarray:
        run = train(device, job.short_steps, averaging=0, cloning={"steps": 0})
        return np.array(irl.load_policy(run).predict(demos.observations[::10], deterministic=True)[0])

    def score_and_rate(device: str) -> tuple[float, float]:
        last = train(device, job.steps).metrics[-1]
        return last["score"], last["step"] / (last["seconds"] - last["eval_seconds"])

    gap = np.abs(early_actions("cpu") - early_actions(device)).mean()
    scores, rates = zip(score_and_rate("cpu"), score_and_rate(device), strict=True)
    agrees = gap < MOST_ACTION_GAP and scores[1] > scores[0] - MOST_SCORE_LOST
    return agrees, [f"{gap:.1e}", *(f"{score:.2f}" for score in scores), *(f"{rate:.0f}" for rate in rates)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu compares the CPU with itself")
    device = parser.parse_args().device
    if device.startswith("cuda") and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device here, so nothing was checked.")
    print(f"| Job | Action gap | Score, cpu | Score, {device} | Steps/s, cpu | Steps/s, {device} | Agrees |")
    verdicts = []
    for name, job in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            agrees, cells = compare(job, device, Path(folder, "run"))
        print("|", " | ".join([name, *cells, "yes" if agrees else "NO"]), "|", flush=True)
        verdicts.append(agrees)
    sys.exit(not all(verdicts))
