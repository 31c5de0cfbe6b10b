"""Measure sampled tasks, arms and several agents: python tools/families.py DIR [--parts sampled arms ...]

It prints a row for each figure. The command can be stopped and given again, and finished runs are kept.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FilterObservation
from logs import BRIEF, Rows, cell
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import irl
from irl.envs.factory import EnvFactory, choose_env
from irl.evaluation.rollouts import random_return
from irl.tasks.drift import Drift
from irl.tasks.mujoco_arms import ARMS

EPISODES = 200
Runs = Callable[..., list[irl.Run]]

# No value in a test's ranges is ever drawn in training.
DRIFT = {"turn": [[-3.1, -1.1], [-0.5, 1.5]], "wind": [[-0.4, 0.1], [0.25, 0.4]]}
UNSEEN_DRIFT = {"turn": [-1.1, -0.5], "wind": [0.1, 0.25]}
UNSEEN_ARMS = {
    "new lengths, 4 joints": (0.18, 0.12, 0.16, 0.10),
    "new lengths, 5 joints": (0.15, 0.10, 0.14, 0.10, 0.13),
    "new lengths, 6 joints": (0.08, 0.12, 0.14, 0.08, 0.12, 0.10),
    "3 joints": (0.20, 0.20, 0.20),
}


def trained(
    folder: Path, seeds: list[int], name: str, job: Any, *given: Any, **settings: Any
) -> list[irl.Run]:
    runs = [irl.Run(folder / f"{name},seed={seed}") for seed in seeds]
    for seed, run in zip(seeds, runs, strict=True):
        if not (run.path / "config.json").exists() or not run.finished:
            job(*given, out=run.path, seed=seed, force=True, **BRIEF | settings)
    return runs


def scores(runs: list[irl.Run], expert: Any, env: Callable[[], gym.Env], seen: Any = None) -> list[float]:
    """0 is random play, and 1 the expert, on the same episodes. `seen` is the env as the runs observe it."""
    best = irl.evaluate(expert, env, episodes=EPISODES)["mean_return"]
    chance = random_return(EnvFactory(env), EPISODES)
    returns = [irl.evaluate(run, seen or env, episodes=EPISODES)["mean_return"] for run in runs]
    return [(own - chance) / (best - chance) for own in returns]


def sampled(train: Runs) -> Rows:
    for agent, discrete in ("sac", False), ("dqn", True):
        known, unseen = (partial(_drift, ranges, discrete) for ranges in (DRIFT, UNSEEN_DRIFT))
        expert, settings = partial(_greedy, discrete), {"agent": agent, "steps": 20_000, "gamma": 0.9}
        runs = train(f"drift-{agent}", irl.train_expert, known, **settings)
        yield f"{agent}, trained ranges", scores(runs, expert, known)
        yield f"{agent}, unseen ranges", scores(runs, expert, unseen)
        blind = train(f"drift-{agent}-blind", irl.train_expert, partial(_blind, known), **settings)
        yield f"{agent} blind, trained ranges", scores(blind, expert, known, partial(_blind, known))
        yield f"{agent} blind, unseen ranges", scores(blind, expert, unseen, partial(_blind, unseen))


def _drift(ranges: dict[str, Any], discrete: bool) -> gym.Env:
    return choose_env("irl/Drift-v0", {"sampled": ranges, "discrete": discrete}).make()


def _blind(env: Callable[[], gym.Env]) -> gym.Env:
    return FilterObservation(env(), ["observation"])


def _greedy(discrete: bool, obs: dict[str, Any]) -> Any:
    parameters = {name: value.item() for name, value in obs["parameters"].items()}
    return Drift(**parameters, discrete=discrete).greedy_action(obs["observation"])


def agents(train: Runs) -> Rows:
    """Each task has 1000 episodes of a scripted team, whose members see only their own observations."""
    for name, (env_id, kwargs, member, policies) in TEAMS.items():
        env, team = choose_env(f"pettingzoo:mpe2.{env_id}", kwargs).make, partial(_each, member)
        demos = irl.record(team, env, episodes=1000)
        for policy in policies:
            settings = {"steps": 5000, "cloning": {"steps": 20_000}, "policy": {"agents": policy}}
            runs = train(f"{name}-{policy}", irl.train, demos, env, **settings)
            yield f"{name}, {policy}", scores(runs, team, env)


def _each(member: Callable[[np.ndarray], Any], obs: dict[str, np.ndarray]) -> dict[str, Any]:
    return {agent: member(own) for agent, own in obs.items()}


def _spread(obs: np.ndarray) -> np.ndarray:
    """Go to one's own landmark in the assignment whose squared distances sum to the least."""
    count, (velocity, _, *places) = len(obs) // 6, obs.reshape(-1, 2)
    landmarks, team = places[:count], [np.zeros(2), *places[count : 2 * count - 1]]
    own = linear_sum_assignment(cdist(team, landmarks, "sqeuclidean"))[1][0]
    return _pushes(landmarks[own], velocity)


def _speak_or_listen(obs: np.ndarray) -> Any:
    """The speaker names the goal's colour, and the listener goes to the landmark that it hears."""
    if len(obs) == 3:
        return obs.argmax()
    velocity, landmarks, heard = obs[:2], obs[2:8].reshape(3, 2), obs[8:]
    pushes = _pushes(heard @ landmarks, velocity)
    return pushes.argmax() if pushes.max() > 0.2 else 0


def _pushes(target: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """None, left, right, down and up."""
    x, y = 2 * target - 0.6 * velocity
    return np.clip([0, -x, x, -y, y], 0, 1)


TEAMS: dict[str, tuple[str, dict[str, Any], Callable[[np.ndarray], Any], list[str]]] = {
    "spread": ("simple_spread_v4", {"N": 2, "continuous_actions": True}, _spread, ["shared", "separate"]),
    "speaker": ("simple_speaker_listener_v4", {}, _speak_or_listen, ["separate"]),
}


def arms(train: Runs) -> Rows:
    runs = train("arms", irl.train_expert, config="arms")
    for name, lengths in ({str(arm): arm for arm in ARMS} | UNSEEN_ARMS).items():
        yield name, _success(runs, env_kwargs={"arms": [lengths]})
    plain = train("arms-plain", irl.train_expert, config="arms", replay={"hindsight": 0})
    yield "all six, without hindsight", _success(plain)


def _success(runs: list[irl.Run], **env: Any) -> list[float]:
    return [irl.evaluate(run, episodes=EPISODES, **env)["success_rate"] for run in runs]


PARTS = {"sampled": sampled, "agents": agents, "arms": arms}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="DIR")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    for part in given.parts:
        for name, values in PARTS[part](partial(trained, given.out, given.seeds)):
            print(f"| {part} | {name} | {cell(values)} |", flush=True)
