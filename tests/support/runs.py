"""Short runs, and ways to compare them."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box
from safetensors.numpy import load_file

import irl
from irl.config.layers import dotted, merge
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.errors import Interrupted
from irl.replay.buffer import Replay

ROOT = Path(__file__).parents[2]
IRL = [sys.executable, "-m", "irl"]

NO_CLONING = {"cloning": {"steps": 0, "weight": 0}}
TINY = {
    "ignore_unused": True,  # it shrinks every part, whichever of them a run has
    "steps": 96,
    "averaging": 10,
    "policy": {"hidden": [8]},
    "encoder": {"channels": [2], "features": 3},
    **{
        agent: {"critic_hidden": [8], "batch_size": 16, "warmup_steps": 20, "burst_steps": 2}
        | {"updates_per_step": 0.25}
        for agent in ("sac", "td3", "ddpg", "dqn", "hybrid")
    },
    "mpc": {"horizon": 2, "candidates": 4, "elites": 2, "iterations": 1, "warmup_steps": 20},
    "model": {"members": 2, "hidden": [8], "every": 30, "updates": 2, "batch_size": 8},
    "ppo": {"critic_hidden": [8], "batch_size": 16, "n_envs": 2, "rollout_steps": 12, "epochs": 2},
    "eval": {"episodes": 1, "random_episodes": 1, "every": 10**6},
    "log": {"every": 24},
}
TINY_IMITATION = merge(
    TINY,
    {
        "discriminator": {"hidden": [8], "batch_size": 16, "updates_per_step": 0.125},
        "dagger": {"round_steps": 12, "updates_per_step": 0.5},
        "cloning": {"steps": 10, "batch_size": 16},
    },
)


def tiny(**changes):
    return merge(TINY_IMITATION, changes)


def tiny_expert(**changes):
    return merge(TINY, changes)


def flags(settings):
    """Settings as command-line arguments."""
    return [
        str(word)
        for key, value in dotted(settings).items()
        for word in (f"--{key.replace('_', '-')}", *(value if isinstance(value, list) else [value]))
    ]


def box_spaces(obs_size=3, action_size=2):
    return Spaces(Box(-np.inf, np.inf, (obs_size,)), Box(-1, 1, (action_size,)))


def empty_replay(capacity, columns, n_envs=1):
    return Replay(Table(capacity, np.zeros(columns, bool)), n_envs)


def learned_arrays(run):
    """Every network and optimizer of a run, from its saved models and its checkpoint."""
    files = [Path(run, "policy.safetensors"), *Path(run).glob("reward.safetensors")]
    files.append(Path(run, "checkpoint/state.safetensors"))
    return {
        f"{file.name}:{name}": array.tobytes()
        for file in files
        for name, array in load_file(file).items()
        if "weights/" in name
    }


def untimed(rows):
    return [{key: value for key, value in row.items() if not key.endswith("seconds")} for row in rows]


def assert_resumes_exactly(job, folder, at=48, meanwhile=lambda: None, **settings):
    """A run that is interrupted at a row of its metrics ends as an unbroken one. Returns the run."""

    def interrupt(row):
        if row["step"] == at:
            signal.raise_signal(signal.SIGINT)

    unbroken = job(out=folder / "unbroken", **settings)
    with pytest.raises(Interrupted):
        job(out=folder / "broken", callback=interrupt, **settings)
    before = learned_arrays(folder / "broken")
    meanwhile()
    resumed = irl.resume(folder / "broken")
    assert before != learned_arrays(resumed) == learned_arrays(unbroken)
    assert untimed(resumed.metrics) == untimed(unbroken.metrics)
    return resumed


needs_compiler = pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "c++")), reason="no C++ compiler")


def write_sweep(path, settings, rest=""):
    path.write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in dotted(settings).items()) + rest
    )
    return path


def slow(*case):
    """A parametrized case that only `pytest -m slow` runs."""
    return pytest.param(*case, marks=pytest.mark.slow)
