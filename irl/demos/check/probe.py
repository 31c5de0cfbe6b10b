"""A few hundred steps of an env under the demos' own actions. It need not be set to a state."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from irl.core.seeding import draw_seed, stream
from irl.core.spaces import Spaces
from irl.core.trees import Tree, map_leaves, take
from irl.demos.check.columns import Columns, Steps, thumbnails
from irl.demos.dataset import Demos, differ
from irl.errors import EnvError
from irl.tasks.family import seed_for_task

OPENINGS, OPENING_STEPS = 16, 20  # replays of an episode's first actions
PASSAGES, PASSAGE_STEPS = 12, 30  # replays from anywhere in an episode
NOISE = 0.03  # of each action's range in the demos
MOST_ROWS, MOST_SCANNED = 2000, 100_000  # of the demos


class Replay(NamedTuple):
    """One episode in the env."""

    seen: np.ndarray  # the columns of the reset, and then of each step
    steps: Steps
    pictures: list[np.ndarray]  # thumbnails of what was seen, for each image


class Probe:
    """Its seeds are fixed, so verdicts are too.

    Demos without actions leave nothing to replay, so the env is only reset, unless it is a known `simulator`.
    """

    def __init__(self, demos: Demos, env: gym.Env, spaces: Spaces, env_name: str, simulator: bool) -> None:
        some = take(demos.actions, thinned(np.arange(demos.steps))) if demos.actions is not None else None
        spaces = spaces.with_action(spaces.action, None if some is None else spaces.coding.units_for(some))
        self.demos, self.env, self.spaces, self.env_name = demos, env, spaces, env_name
        self.columns, self._rng = Columns(spaces), stream(0, "probe")
        self.first_rows = thinned(demos.episode_ends - demos.lengths)
        self._openings = OPENINGS + spaces.tasks - 1
        if some is not None:
            # Each opening is replayed twice or more, which shows what depends on the reset.
            self.opened = np.resize(self._rng.permutation(self.first_rows)[: OPENINGS // 2], self._openings)
            plans = self._own_actions(spaces.encode_action(some))
        elif simulator:
            plans = self._held_actions()
        else:
            plans = iter([np.zeros((0, spaces.action_size), np.float32)] * self._openings)
        self.replays = [self._replay(number, plan) for number, plan in enumerate(plans)]
        self.moved = demos.actions is not None or simulator

    @property
    def resets(self) -> np.ndarray:
        return np.stack([replay.seen[0] for replay in self.replays])

    @property
    def first_moves(self) -> np.ndarray:
        return np.vstack([replay.steps.moves[:1] for replay in self.replays[: self._openings]])

    @property
    def seen(self) -> np.ndarray:
        return np.vstack([replay.seen for replay in self.replays])

    @cached_property
    def turns(self) -> np.ndarray:
        """Rows at which the action changes. Where actions are held for long, these tell most."""
        demos = self.demos
        if demos.actions is None:
            return np.zeros(0, int)
        later = min(demos.steps, MOST_SCANNED)
        return 1 + np.flatnonzero(
            differ(take(demos.actions, np.s_[: later - 1]), take(demos.actions, np.s_[1:later]))
        )

    def logged(self, rows: np.ndarray) -> Steps:
        demos, columns = self.demos, self.columns
        return Steps(
            columns.observations(demos.observations, rows),
            columns.observations(demos.next_observations, rows),
            *columns.actions(demos.actions, rows, demos.episode_ends),
        )

    def _own_actions(self, usual: np.ndarray) -> Iterator[np.ndarray]:
        """An expert's action follows from its state, so a little noise tells the effects of the two apart."""
        demos, rng = self.demos, self._rng
        spread = NOISE * np.ptp(usual, axis=0) * ~self.spaces.coding.choices

        steps = max(4, OPENINGS * OPENING_STEPS // self._openings)  # a family has an opening for each task
        for row in self.opened:
            yield self._actions_from(row, steps)
        # Short episodes give short passages, and so more of them.
        passages = PASSAGES * int(np.clip(2 * PASSAGE_STEPS // np.median(demos.lengths), 1, 3))
        for row in rng.choice(np.append(self.turns - 1, 0), passages):
            plan = self._actions_from(row, PASSAGE_STEPS)
            yield (plan + spread * rng.uniform(-1, 1, plan.shape)).clip(usual.min(0), usual.max(0))

    def _actions_from(self, row: int, steps: int) -> np.ndarray:
        ends = self.demos.episode_ends
        end = min(row + steps, ends[ends.searchsorted(row, side="right")])
        return self.spaces.encode_action(take(self.demos.actions, np.arange(row, end)))

    def _held_actions(self) -> Iterator[np.ndarray]:
        """Some are held for long, so that they get far."""
        for hold in np.resize([1, 4, 10], self._openings):
            yield self._rng.uniform(-1, 1, (OPENING_STEPS // hold, self.spaces.action_size)).repeat(hold, 0)

    def _replay(self, number: int, plan: np.ndarray) -> Replay:
        seed = seed_for_task(draw_seed(stream(number, "probe")), number, self.spaces.tasks)
        observations = [self._copied(self.env.reset(seed=seed)[0])]
        for planned in plan:
            action = map_leaves(copy, self.spaces.decode_action(planned))
            if self._is_forbidden(action, observations[-1]):
                break
            raw, _, terminated, truncated, _ = self.env.step(action)
            observations.append(self._copied(raw))
            if terminated or truncated:
                break

        stacked = map_leaves(lambda *leaves: np.stack(leaves), *observations)
        rows = np.arange(len(observations))
        seen = self.columns.observations(stacked, rows)
        if not np.isfinite(seen).all():
            raise EnvError("The env gave an observation that is not finite.")
        pictures = [thumbnails(part, stacked, rows) for part in self.spaces.images]
        return Replay(seen, self._steps(seen, plan), pictures)

    def _is_forbidden(self, action: Tree, observation: Tree) -> bool:
        spaces = self.spaces
        if not spaces.mask.parts:
            return False
        return bool(spaces.encode_action(action)[spaces.mask.forbidden(spaces.encode_obs(observation))].any())

    def _steps(self, seen: np.ndarray, plan: np.ndarray) -> Steps:
        rows = np.arange(len(seen) - 1)
        sent = None if self.demos.actions is None else self.spaces.decode_action(plan)
        return Steps(seen[:-1], seen[1:], *self.columns.actions(sent, rows, np.array([len(plan)])))

    def _copied(self, raw: Tree) -> Tree:
        """Some envs reuse one array."""
        self.spaces.encode_obs(raw)  # names a wrong shape
        return self.spaces.nest(lambda part: np.array(part.of(raw)))


def steps_of(replays: list[Replay]) -> Steps:
    return Steps(*map(np.concatenate, zip(*(replay.steps for replay in replays), strict=True)))


def thinned(rows: np.ndarray, most: int = MOST_ROWS) -> np.ndarray:
    if len(rows) <= most:
        return rows
    return rows[np.sort(stream(0, "probe").choice(len(rows), most, replace=False))]
