"""An env on a worker of a Dask cluster, which outlives that worker.

Each env is a Dask actor. A simulator cannot be moved, but an episode is a seed and the actions since, so
when a worker is lost the episode is played again on another.
"""

import asyncio
import logging
import os
import pickle
import random
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from irl.core.extras import import_extra
from irl.envs.factory import EnvFactory
from irl.envs.worker import CLOSE_SECONDS, ServedEnv, recipe_of, silence_error, unpack
from irl.errors import EnvError, InputError

log = logging.getLogger(__name__)

CONNECT_SECONDS = 15
WATCH_SECONDS = 0.2
ATTEMPTS = 3  # at one step of an episode, since it may be the env that kills its workers


class EpisodeLost(EnvError):
    """The episode cannot go on from its last observation. The env is sound, and awaits a reset."""


class _WorkerLost(Exception):
    pass


def connect(address: str) -> Any:
    """A Dask client that leaves the user's own default client alone."""
    distributed = import_extra("distributed", extra="dask")
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error


class Cluster:
    """One connection to a scheduler, which all the envs of this process share."""

    def __init__(self, address: str) -> None:
        self.address, self.client = address, connect(address)
        self.users, self.envs_on = 0, Counter[str]()

    def freest_worker(self, besides: str | None) -> str | None:
        """Dask takes an actor for a finished task, and so would put them all on one worker."""
        try:
            threads = self.client.nthreads()
        except Exception as error:  # Dask reports a lost scheduler in many ways, a bare Exception among them
            raise EnvError(f"The Dask scheduler at {self.address} does not answer ({error}).") from error
        workers = [worker for worker in threads if worker != besides]
        random.Random().shuffle(workers)  # so that runs which share a cluster do not all choose alike
        return min(workers, key=lambda worker: self.envs_on[worker] / threads[worker], default=None)


_clusters: dict[str, Cluster] = {}
_clusters_lock = threading.Lock()


@contextmanager
def cluster_at(address: str) -> Iterator[Cluster]:
    """The first to enter connects, and the last to leave disconnects."""
    with _clusters_lock:
        cluster = _clusters[address] = _clusters.get(address) or Cluster(address)
        cluster.users += 1
    try:
        yield cluster
    finally:
        with _clusters_lock:
            cluster.users -= 1
            if not cluster.users:
                _clusters.pop(address).client.close()


class ClusterEnv(gym.Env):
    """Stands in for the env, as `WorkerEnv` does. A step raises `EpisodeLost` if it needs a replay that
    does not lead to the same observation."""

    def __init__(self, factory: EnvFactory, address: str, timeout: float) -> None:
        self.observation_space, self.action_space = factory.spaces.raw_observation, factory.spaces.action
        self._recipe, self._timeout = recipe_of(factory), timeout
        self._episode: list[bytes] = []  # the requests that have been answered, from the reset on
        self._obs: Any = None
        self._losses = Counter[int]()  # of workers, by the step that they were to take
        self._exits = ExitStack()
        self._cluster = self._exits.enter_context(cluster_at(address))
        self._host: _Host | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._episode = []
        return self._begin("reset", seed)()

    def step(self, action: Any) -> Any:
        return self.begin_step(action)()

    def begin_step(self, action: Any) -> Callable[[], Any]:
        """Set the worker going, and return the function that waits for its result."""
        return self._begin("step", action)

    def close(self) -> None:
        with self._exits:
            if host := self._host:
                self._host = None
                host.close()

    def _begin(self, command: str, argument: Any) -> Callable[[], Any]:
        request = pickle.dumps((command, argument))
        receive = self._host.ask(request) if self._host else lambda: self._ask_anew(request)
        return lambda: self._finish(request, receive)

    def _finish(self, request: bytes, receive: Callable[[], bytes]) -> Any:
        while True:
            try:
                answer = receive()
                break
            except _WorkerLost as loss:
                self._note(loss)
                receive = lambda: self._ask_anew(request)  # noqa: E731
        self._losses.pop(len(self._episode), None)
        self._episode.append(request)
        self._obs = unpack(answer)[0]  # a copy, which the caller cannot change
        return unpack(answer)

    def _note(self, loss: _WorkerLost) -> None:
        step = len(self._episode)
        self._losses[step] += 1
        if self._losses[step] >= ATTEMPTS:
            raise EnvError(
                f"{ATTEMPTS} Dask workers were lost at step {step} of an episode ({loss}). The env may be "
                "what ends them, by a crash or by its memory: see their logs."
            )
        log.warning("An env's Dask worker was lost (%s). Its episode is replayed on another.", loss)

    def _ask_anew(self, request: bytes) -> bytes:
        """Open the env on a worker, and bring it to where the episode is."""
        if lost := self._host:
            lost.release()
        self._host = host = _Host(self._cluster, self._timeout)
        host.open(self._recipe, besides=lost.worker if lost else None)
        if self._episode and not self._replays(host):
            log.warning(
                "The env did not repeat its steps from the same seed and actions, so an episode is cut "
                "short. From here on the run differs from an unbroken one."
            )
            raise EpisodeLost("A Dask worker was lost, and the env did not repeat its episode on another.")
        return host.ask(request)()

    def _replays(self, host: "_Host") -> bool:
        reset, *steps = self._episode
        obs, _ = unpack(host.ask(reset)())
        for step in steps:
            obs, _, terminated, truncated, _ = unpack(host.ask(step)())
            if terminated or truncated:
                return False
        return data_equivalence(obs, self._obs, exact=True)


class _Host:
    """The learner's side of one actor. Whatever Dask raises means that the actor is gone, since the
    env's own errors come as answers."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self.cluster, self.timeout = cluster, timeout
        self.worker: str | None = None
        self._task: Any = None
        self._actor: Any = None

    def open(self, recipe: bytes, besides: str | None) -> None:
        client, wanted = self.cluster.client, self.cluster.freest_worker(besides)
        if wanted is None:
            log.warning("Waiting for workers: the Dask cluster has none at present.")
        # It is submitted even so, because an adaptive cluster grows only for tasks that wait.
        place = {"workers": [wanted], "allow_other_workers": True} if wanted else {}
        self._task = client.submit(_EnvActor, recipe, _own_folders(), actor=True, pure=False, **place)
        try:
            with client.as_current():
                sent = self._task.result(self.timeout)
                # As it arrives, it is bound to the default client, which is not ours.
                self._actor = type(sent)(_EnvActor, sent._address, sent.key)
        except TimeoutError as error:
            raise EnvError(
                f"The Dask cluster at {self.cluster.address} had no free worker for {self.timeout:g} s. "
                "Start one, or raise workers.timeout."
            ) from error
        except ImportError as error:
            raise InputError(f"A Dask worker needs the same packages as the learner: {error}.") from error
        except Exception as error:
            raise _WorkerLost(repr(error)) from error
        self.worker = sent._address
        self.cluster.envs_on[sent._address] += 1

    def ask(self, request: bytes) -> Callable[[], bytes]:
        call = self._actor.answer(request) if self._is_there() else None
        return lambda: self._wait(call, self.timeout)

    def close(self) -> None:
        try:
            with suppress(_WorkerLost, EnvError):
                self._wait(self._actor.close() if self._is_there() else None, CLOSE_SECONDS)
        finally:
            self.release()

    def release(self) -> None:
        if self._actor and self.worker:
            self.cluster.envs_on[self.worker] -= 1
        self._actor = self._task = None

    def _is_there(self) -> bool:
        return self._actor is not None and self._task.status == "finished"

    def _wait(self, call: Any, patience: float) -> Any:
        deadline = time.monotonic() + patience
        # The scheduler knows of a death long before a call to the dead worker gives up.
        while call is not None and self._is_there():
            try:
                return call.result(WATCH_SECONDS)
            except Exception as error:
                if not isinstance(error, TimeoutError):
                    raise _WorkerLost(f"{self.worker}: {error}") from error
            if time.monotonic() > deadline:
                raise silence_error(patience)
        raise _WorkerLost(self.worker)


class _EnvActor:
    """The worker's side. Its actors have one thread between them, so each env brings its own."""

    def __init__(self, recipe: bytes, folders: list[str]) -> None:
        sys.path += [folder for folder in folders if folder not in sys.path]
        self._env, self._thread = ServedEnv(recipe), ThreadPoolExecutor(1, "irl-env")
        # The scheduler drops the actors of a learner that has died.
        self._close = weakref.finalize(self, _close_in, self._thread, self._env)

    async def answer(self, request: bytes) -> bytes:
        return await asyncio.wrap_future(self._thread.submit(self._env.answer, request))

    async def close(self) -> None:
        self._close()
        await asyncio.to_thread(self._thread.shutdown)


def _close_in(thread: ThreadPoolExecutor, env: ServedEnv) -> None:
    try:
        thread.submit(env.close)
    except RuntimeError:  # the worker is exiting, and its threads have ended
        env.close()


def _own_folders() -> list[str]:
    """Where the user's modules are, for workers that see the same files."""
    folders = map(os.path.abspath, sys.path)
    return [folder for folder in folders if not folder.startswith((sys.prefix, sys.base_prefix))]
