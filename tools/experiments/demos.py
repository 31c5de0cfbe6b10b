"""The demos that cases record for themselves. Each function takes the run's seed, and most ignore it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

import irl
from irl.demos.dataset import joined
from irl.tasks import detour, plants, reach
from tools.experiments.disguise import Disguise


def pendulum(seed: int) -> irl.Demos:
    return irl.record("Pendulum-v1", episodes=10)


def hopper(seed: int) -> irl.Demos:
    return irl.record("Hopper-v5", episodes=4)


def tank(seed: int) -> irl.Demos:
    return irl.record(plants.hold_level, "irl/Tank-v0", episodes=8)


def dock_log(seed: int = 0) -> irl.Demos:
    """Of every four episodes, one pauses first and one crashes."""
    habits: list[dict[str, Any]] = [{}, {"pause": 25}, {}, {"braking": 2}] * 4
    drivers = (plants.driver(n, **habit) for n, habit in enumerate(habits))
    return joined([irl.record(one, "irl/Dock-v0", episodes=1, seed=n) for n, one in enumerate(drivers)])


def detours(seed: int) -> irl.Demos:
    """Half go round the wall on each side."""
    return joined([irl.record(detour.operator(n), "irl/Detour-v0", episodes=1, seed=n) for n in range(40)])


def few_goals(seed: int) -> irl.Demos:
    return irl.record(reach.go_to_goal, "irl/GoalReach-v0", episodes=20)


def many_goals(seed: int) -> irl.Demos:
    return irl.record(reach.go_to_goal, "irl/GoalReach-v0", episodes=200, seed=seed)


def pixels(seed: int) -> irl.Demos:
    return irl.record(reach.go_to_green, "irl/PixelReach-v0", episodes=200, seed=seed)


def arm_env(task: str, rewards: bool, disguise: Disguise | None = None) -> dict[str, Any]:
    """As keywords of a command."""
    if disguise:
        return {"env": partial(disguise.arm, task=task, rewards=rewards)}
    return {"env": "irl/MetaWorld-v0", "env_kwargs": {"task": task, "rewards": rewards}}


def arm_controller(
    task: str, disguise: Disguise | None = None, misreading: float = 0
) -> Callable[[np.ndarray], np.ndarray]:
    """Meta-World's own. A `misreading` is added to the object's y."""
    from metaworld.policies import ENV_POLICY_MAP

    controller = ENV_POLICY_MAP[f"{task}-v3"]()

    def act(obs: np.ndarray) -> np.ndarray:
        own = disguise.plain(obs) if disguise else obs.copy()  # some controllers write to theirs
        own[5] += misreading
        return controller.get_action(own).clip(-1, 1)

    return act


def scripted_arm(task: str, seed: int, actions: bool, disguise: Disguise | None = None) -> irl.Demos:
    """The first five successes of Meta-World's own controller, with no rewards and no marks."""
    act = arm_controller(task, disguise)

    def attempt(number: int) -> irl.Demos:
        return irl.record(act, **arm_env(task, True, disguise), episodes=1, seed=1000 * (seed + 1) + number)

    successes = (one for one in map(attempt, range(100)) if one.success is not None and one.success.all())
    demos = joined(list(islice(successes, 5)))
    return replace(demos, rewards=None, success=None, actions=demos.actions if actions else None, env_id=None)


def hopper_log(seed: int) -> irl.Demos:
    """The bundled expert's 10 episodes, and four times as many steps of random, noisy and biased play."""
    expert, rng = irl.load_policy("Hopper-v5"), np.random.default_rng(0)

    def spoiled(share: float, bias: float, noise: float) -> Callable[[np.ndarray], np.ndarray]:
        offset = rng.normal(0, bias, 3)

        def act(obs: np.ndarray) -> np.ndarray:
            action = share * expert.predict(obs, deterministic=True)[0] + rng.normal(offset, noise)
            return action.clip(-1, 1)

        return act

    parts, seeds = [irl.record("Hopper-v5", episodes=10)], count(1)
    for third, faults in enumerate([(0, 0, 0.6), (1, 0, 0.6), (1, 0.4, 0.1)], start=1):
        while sum(part.steps for part in parts[1:]) < 4 * parts[0].steps * third / 3:
            parts.append(irl.record(spoiled(*faults), "Hopper-v5", episodes=5, seed=next(seeds)))
    return joined(parts)
