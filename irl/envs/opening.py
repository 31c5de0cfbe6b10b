"""Where an env runs: in this process, or elsewhere."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import gymnasium as gym

from irl.config.schema import WorkersConfig
from irl.envs.cluster import ClusterEnv, cluster_at
from irl.envs.factory import EnvFactory
from irl.envs.worker import WorkerEnv


def connected(workers: WorkersConfig) -> AbstractContextManager[object]:
    """Holds one connection for all the envs of a run, and finds a wrong address before the run begins."""
    return cluster_at(workers.scheduler) if workers.scheduler else nullcontext()


def open_env(factory: EnvFactory, workers: WorkersConfig) -> gym.Env:
    if workers.scheduler:
        return ClusterEnv(factory, workers.scheduler, workers.timeout)
    return WorkerEnv(factory, workers.timeout) if workers.enabled else factory.make()


def begin_step(env: gym.Env, action: Any) -> Callable[[], Any]:
    """Set an env that runs elsewhere going, and return the function that gives the step's result."""
    if isinstance(env, WorkerEnv | ClusterEnv):
        return env.begin_step(action)
    return partial(env.step, action)
