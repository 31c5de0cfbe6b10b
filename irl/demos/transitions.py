"""Demos as a table of packed transitions, each of which is built only when it is read."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from irl.core.batch import pixel_columns
from irl.core.parts import nest
from irl.core.protocols import State
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.core.trees import take
from irl.demos.dataset import Demos
from irl.demos.successors import Successors

_FLAGS = ("has_successor", "terminated", "truncated", "episode_ends")
NO_OUTCOME = -1.0


class Layout(NamedTuple):
    """What a transition holds. By default it is one step, with a reward of zero.

    With a `gamma`, it spans `n_steps`, or all that are left of its episode. Its reward is then their
    discounted sum, and `terminated` the chance of stopping before the last, as in `NStepBatch`. Where the
    log lacks the observation that it leads to, `terminated` is `NO_OUTCOME`.
    """

    frames: int = 1
    action_repeat: int = 1  # it spans that many steps, and has the first's action
    chunk: int = 1  # actions from its first step on. Past the episode's end, the last repeats.
    gamma: float | None = None
    n_steps: int = 1


class Transitions(Table):
    """A table that takes no more memory than the demos do. It starts a transition at each row of `starts`."""

    def __init__(
        self,
        demos: Demos,
        spaces: Spaces,
        layout: Layout,
        starts: np.ndarray,
        proposals: np.ndarray | None = None,
    ) -> None:
        """`proposals` has a base's actions at each step's observation and at its next, [2, steps, action]."""
        self.proposals = proposals
        self.demos, self.spaces, self.layout, self.starts = demos, spaces, layout, starts
        self.pixels = pixel_columns(spaces, layout.frames, layout.chunk, base=proposals is not None)
        # Nothing reaches across a gap in an episode, so each unbroken stretch counts as one.
        self._last = np.union1d(demos.episode_ends - 1, np.flatnonzero(~demos.has_successor))
        self._first = np.append(0, self._last[:-1] + 1)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> np.ndarray:
        demos, spaces, layout = self.demos, self.spaces, self.layout
        rows = np.ravel(self.starts[index]).astype(np.int64)
        first, last, reached = self.spans(rows)
        seen = self._frames(rows, first, layout.frames)
        seen_last = seen[:, 1:] if layout.n_steps == 1 else self._frames(reached, first, layout.frames - 1)
        arrived = spaces.encode_obs(take(demos.next_observations, reached))
        actions = np.zeros((len(rows), layout.chunk * spaces.action_size))
        if demos.actions is not None:
            later = np.minimum(rows[:, None] + np.arange(layout.chunk), last[:, None])
            actions = spaces.encode_action(take(demos.actions, later))
        ending = *self._reward_and_stopping(rows, reached, last), demos.truncated[reached]
        fields = [seen, actions, seen_last, arrived, *ending]
        if self.proposals is not None:
            fields = [self.proposals[0, rows], seen, actions, self.proposals[1, reached], arrived, *ending]
        packed = np.hstack([field.reshape(len(rows), field[:1].size) for field in fields], dtype=np.float32)
        return packed.reshape(*np.shape(index), len(self.pixels))

    def tail(self, index: np.ndarray, columns: int) -> np.ndarray:
        return self[index][..., -columns:]

    def spans(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first and last row of their stretches, and the last row of the transitions that they start."""
        stretch = self._last.searchsorted(rows)
        first, last = self._first[stretch], self._last[stretch]
        if self.layout.gamma is None:
            return first, last, np.minimum(rows + self.layout.action_repeat - 1, last)
        usable = np.maximum(last - ~self.demos.has_successor[last], rows)
        return first, last, np.minimum(rows + self.layout.n_steps - 1, usable)

    def is_whole(self, rows: np.ndarray) -> np.ndarray:
        """Whether the demos show where the transitions that start at these rows lead."""
        return self.demos.has_successor[self.spans(rows)[2]]

    def _frames(self, newest: np.ndarray, first: np.ndarray, count: int) -> np.ndarray:
        rows = newest[:, None] - self.layout.action_repeat * np.arange(count)[::-1]
        return self.spaces.encode_obs(take(self.demos.observations, np.maximum(rows, first[:, None])))

    def _reward_and_stopping(
        self, rows: np.ndarray, reached: np.ndarray, last: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        terminated = self.demos.terminated[reached]
        if (gamma := self.layout.gamma) is None:
            return np.zeros(len(rows)), terminated
        carried = gamma ** (reached - rows)
        beyond = np.where(reached < last, self._to_go[np.minimum(reached + 1, last)], 0)
        stopping = np.where(self.is_whole(rows), 1 - carried * ~terminated, NO_OUTCOME)
        return self._to_go[rows] - gamma * carried * beyond, stopping

    @cached_property
    def _to_go(self) -> np.ndarray:
        """Each row's discounted return, up to its stretch's end."""
        assert self.demos.rewards is not None and self.layout.gamma is not None
        returns = np.empty(self.demos.steps, np.float32)
        for first, end in zip(self._first, self._last + 1, strict=True):
            own = self.demos.rewards[first:end].astype(float)
            for doubling in range(int(end - first - 1).bit_length()):  # each sum covers twice as many steps
                reach = 2**doubling
                own[:-reach] += self.layout.gamma**reach * own[reach:]
            returns[first:end] = own
        return returns

    def state(self, length: int | None = None) -> State:
        demos, parts = self.demos, self.spaces.parts
        following = [part.of(demos.next_observations) for part in parts]
        log = {name: getattr(demos, name) for name in _FLAGS} | {
            "observations": [part.of(demos.observations) for part in parts],
            "next_observations": [
                [own.breaks, own.after_breaks] if isinstance(own, Successors) else own for own in following
            ],
            "actions": None
            if demos.actions is None
            else [part.of(demos.actions) for part in self.spaces.coding.parts],
            "rewards": None if self.layout.gamma is None else demos.rewards,
        }
        return {
            "log": log,
            "layout": self.layout._asdict(),
            "starts": self.starts,
            "proposals": self.proposals,
        }

    @classmethod
    def restored(cls, state: State, spaces: Spaces) -> Self:
        log = state["log"]
        pairs = zip(log["observations"], log["next_observations"], strict=True)
        following = (Successors(rows, *own) if isinstance(own, list) else own for rows, own in pairs)
        demos = Demos(
            observations=nest(spaces.observation, iter(log["observations"])),
            next_observations=nest(spaces.observation, following),
            actions=log["actions"] and nest(spaces.action, iter(log["actions"])),
            rewards=log["rewards"],
            **{name: log[name] for name in _FLAGS},
        )
        return cls(demos, spaces, Layout(**state["layout"]), state["starts"], state.get("proposals"))
