"""How far an env moves each column in a step: by its own table or physics, or else by a fit to its steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from irl.demos.check.columns import Steps
from irl.demos.check.probe import Probe, steps_of, thinned

Prediction = Callable[[Steps], np.ndarray]  # the moves of the first columns, or of all

LEAST_STEPS = 12
LEAST_NOISE = 0.02  # of a usual move: a log's rounding, or another version of the simulator
HOLDS = 0.15  # the largest error, in usual moves, of a column that is well predicted
RIDGES = 1e-4, 1e-1  # for an exact env, and for a noisy one
FITTED_STEPS, SIMULATED_STEPS = 600, 48
MOST_HIDDEN = 2  # positions that an observation leaves out, such as x and y


class Law:
    """A prediction, with its error on steps of the env that it has not seen."""

    def __init__(self, predict: Prediction, probe: Probe, unseen: Steps, exact: bool = False) -> None:
        self._predict, self._coding, self.unseen, self.exact = predict, probe.spaces.coding, unseen, exact
        self.visited, self.episodes = thinned(probe.seen), [replay.steps for replay in probe.replays]
        self.usual = usual_size(steps_of(probe.replays).moves)
        # A mean, so that a column with rare collisions counts for less. One that stays put tells nothing.
        error = 1.5 * np.abs(self.misses(unseen)).mean(0)
        self.noise = np.where(self.usual > 0, np.maximum(error, LEAST_NOISE * self.usual), np.inf)
        self.holds = self.noise < HOLDS * self.usual

    def misses(self, steps: Steps) -> np.ndarray:
        if steps.actions.size:
            steps = steps._replace(actions=steps.actions.clip(*self._coding.bounds))
        predicted = self._predict(steps)
        misses = np.zeros_like(steps.before)
        known = predicted.shape[1]
        misses[:, :known] = np.nan_to_num(steps.moves[:, :known] - predicted)
        return misses


def law_of(probe: Probe, transitions: np.ndarray | None) -> Law | None:
    """`transitions` is the table of a finite MDP. None where the env has shown too little."""
    if transitions is not None and probe.demos.actions is not None:
        law = Law(_tabled(transitions), probe, steps_of(probe.replays), exact=True)
        law.noise[:] = LEAST_NOISE  # in states that no replay reached too
        return law
    others = [replay for number, replay in enumerate(probe.replays) if number % 4]
    fitted = _at_most(steps_of(others), FITTED_STEPS)
    unseen = _at_most(steps_of(probe.replays[::4]), FITTED_STEPS // 2)
    if len(fitted.before) < LEAST_STEPS or not fitted.moves.any():
        return None
    return _simulated(probe) or Law(_fitted(fitted, unseen), probe, unseen)


def usual_size(values: np.ndarray) -> np.ndarray:
    """For each column. A few collisions hardly change it, and a column that seldom moves still has one."""
    return np.maximum(np.quantile(np.abs(values), 0.8, axis=0), np.abs(values).mean(0))


def squared_distances(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return ((ours**2).sum(1)[:, None] + (theirs**2).sum(1) - 2 * ours @ theirs.T).clip(0)


def scaler(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """To units in which these values span one. Their constant columns become zero."""
    centre, width = values.mean(0), np.ptp(values, axis=0)
    return lambda others: (others - centre) / np.where(width > 0, width, np.inf)


def within_limits(steps: Steps, columns: np.ndarray | slice) -> Steps:
    """Without those in which a reading is clipped, as speeds often are, so that the state is not known."""
    sizes = np.abs(np.stack([steps.before, steps.after])[..., columns])
    at_limit = (sizes == sizes.max((0, 1))) & (sizes > 0)
    return steps.at(~at_limit[..., at_limit[0].sum(0) >= 3].any((0, 2)))


def _at_most(steps: Steps, count: int) -> Steps:
    return steps.at(thinned(np.arange(len(steps.before)), count))


def _tabled(transitions: np.ndarray) -> Prediction:
    """Whatever can happen is taken as predicted, so that chance is no miss."""

    def predict(steps: Steps) -> np.ndarray:
        chances = transitions[steps.before.argmax(1), steps.actions.argmax(1)]
        is_possible = (chances * steps.after).sum(1, keepdims=True) > 0
        return np.where(is_possible, steps.after, chances) - steps.before

    return predict


def _fitted(steps: Steps, unseen: Steps) -> Prediction:
    """A linear law, bent by kernel ridge regression in each column where that predicts clearly better."""
    scaled = scaler(np.hstack([steps.before, steps.actions]))

    def features(some: Steps) -> np.ndarray:
        return np.column_stack([scaled(np.hstack([some.before, some.actions])), np.ones(len(some.before))])

    inputs, tests = features(steps), features(unseen)
    weights = _linear(inputs, steps.moves)
    reach = 2 * np.median(squared_distances(inputs, inputs)) or 1.0

    def kernel(points: np.ndarray) -> np.ndarray:
        return np.exp(-squared_distances(points, inputs) / reach)

    left, left_in_tests = steps.moves - inputs @ weights, unseen.moves - tests @ weights
    bends, least = np.zeros_like(left), np.abs(left_in_tests).mean(0)
    for ridge in RIDGES:
        tried = np.linalg.solve(kernel(inputs) + ridge * np.eye(len(inputs)), left)
        error = np.abs(left_in_tests - kernel(tests) @ tried).mean(0)
        better = (error < 0.7 * least) & (least > LEAST_NOISE / 2 * usual_size(steps.moves))
        bends[:, better], least[better] = tried[:, better], error[better]

    def predict(some: Steps) -> np.ndarray:
        points = features(some)
        return points @ weights + kernel(points) @ bends

    return predict


def _linear(inputs: np.ndarray, moves: np.ndarray) -> np.ndarray:
    usual, kept = usual_size(moves), np.ones(len(moves), bool)
    unit = np.where(usual > 0, usual, np.inf)
    for _ in range(3):  # each round leaves out the steps that fit worst, such as collisions
        ridge = 1e-4 * np.eye(inputs.shape[1])
        weights = np.linalg.solve(inputs[kept].T @ inputs[kept] + ridge, inputs[kept].T @ moves[kept])
        misses = (np.abs(moves - inputs @ weights) / unit).sum(1)
        kept = misses <= max(3 * np.median(misses), np.quantile(misses, 0.8), LEAST_NOISE)
    return weights


def _simulated(probe: Probe) -> Law | None:
    """Where observations begin with MuJoCo's positions, but for a few leading ones, and its speeds."""
    robot: Any = probe.env.unwrapped
    if (
        not hasattr(robot, "init_qvel")
        or probe.demos.actions is None
        or probe.spaces.action_size != robot.model.nu
    ):
        return None
    steps = within_limits(steps_of(probe.replays), slice(robot.model.nq + robot.model.nv - 1))
    if len(steps.before) < LEAST_STEPS:
        return None
    some = _at_most(steps, SIMULATED_STEPS)
    for hidden in range(MOST_HIDDEN + 1):
        size = robot.model.nq + robot.model.nv - hidden
        if size > len(probe.columns.names):
            continue
        predict, moves = _physics(robot, hidden), some.moves[:, :size]
        # The env's own steps must follow, or a wrapper matters, or something that is not observed.
        misses = np.linalg.norm(moves - predict(some), axis=1)
        if np.median(misses) < 1e-3 * np.median(np.linalg.norm(moves, axis=1)):
            law = Law(predict, probe, some, exact=True)
            law.noise[size:], law.holds[size:] = np.inf, False
            return law
    return None


def _physics(robot: Any, hidden: int) -> Prediction:
    """It runs on data of its own, so the env gets none of the actions that are tried here."""
    import mujoco

    model, data = robot.model, mujoco.MjData(robot.model)
    size = model.nq + model.nv - hidden

    def move(before: np.ndarray, action: np.ndarray) -> np.ndarray:
        mujoco.mj_resetData(model, data)
        state = np.concatenate([robot.init_qpos[:hidden], before[:size]])
        data.qpos, data.qvel, data.ctrl = state[: model.nq], state[model.nq :], action
        mujoco.mj_step(model, data, robot.frame_skip)
        return np.concatenate([data.qpos, data.qvel])[hidden:] - before[:size]

    return lambda steps: np.array([*map(move, steps.before, steps.actions)])
