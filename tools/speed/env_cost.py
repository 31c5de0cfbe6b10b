"""What a round of env steps costs in this process, on local workers and on a local Dask cluster.

The env sleeps through its step, so the figures are those of a machine with a core for each env.
"""

import argparse
import statistics
import time
from contextlib import ExitStack
from functools import partial
from typing import Any

import dask.config
import gymnasium as gym
import numpy as np
from distributed import LocalCluster

from irl.config.schema import WorkersConfig
from irl.envs.factory import EnvFactory
from irl.envs.opening import begin_step, open_env

ROUNDS = 300


class Sleeper(gym.Env):
    """It has the spaces of HalfCheetah."""

    def __init__(self, milliseconds: float) -> None:
        self.observation_space, self.action_space = gym.spaces.Box(-1, 1, (17,)), gym.spaces.Box(-1, 1, (6,))
        self.seconds = milliseconds / 1000

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return np.zeros(17, np.float32), {}

    def step(self, action: Any) -> Any:
        if self.seconds:
            time.sleep(self.seconds)
        return np.zeros(17, np.float32), 0.0, False, False, {}


def round_milliseconds(factory: EnvFactory, workers: WorkersConfig, n_envs: int) -> float:
    with ExitStack() as stack:
        envs = [stack.enter_context(open_env(factory, workers)) for _ in range(n_envs)]
        for env in envs:
            env.reset(seed=0)
        action, times = envs[0].action_space.sample(), []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            for finish in [begin_step(env, action) for env in envs]:
                finish()
            times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", type=int, default=[1, 4, 8])
    parser.add_argument("--step-ms", nargs="+", type=float, default=[0, 1, 10])
    arguments = parser.parse_args()
    print("| Envs | Step | In process | Local workers | Dask | Dask, direct |\n|---|---|---|---|---|---|")
    for n_envs in arguments.envs:
        options: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=n_envs, threads_per_worker=1, **options) as cluster:
            on_dask = WorkersConfig(scheduler=cluster.scheduler_address)
            for step in arguments.step_ms:
                measure = partial(round_milliseconds, EnvFactory(partial(Sleeper, step)), n_envs=n_envs)
                row = [
                    measure(workers) for workers in (WorkersConfig(), WorkersConfig(enabled=True), on_dask)
                ]
                with dask.config.set({"distributed.client.direct-to-workers": True}):
                    row.append(measure(on_dask))
                print(f"| {n_envs} | {step:g} |", " | ".join(f"{cell:.2f}" for cell in row), "|", flush=True)
