"""All that a run keeps of its demos."""

import logging
import math
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple, Self

import msgspec
import numpy as np
import torch

from irl.config.schema import ImitationConfig
from irl.core.batch import pixel_columns
from irl.core.motion import Motion
from irl.core.origin import References
from irl.core.protocols import State
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.demos.dataset import Demos
from irl.demos.destination import Place
from irl.demos.expert import ExpertData
from irl.demos.families import episodes_by_task
from irl.demos.transitions import Transitions
from irl.envs.factory import EnvFactory
from irl.evaluation.intervals import Sample
from irl.evaluation.match import DEMO_POINTS, Match, MotionVisits, Visits, survival
from irl.evaluation.rollouts import Transition
from irl.evaluation.yardsticks import demo_return, demo_success

log = logging.getLogger(__name__)


class Target(NamedTuple):
    """Only `expert` is learned from. The rest measures."""

    expert: ExpertData
    mean_return: float | None
    survival: float
    rewarded_at_once: bool = False  # whether the first step of every demo has a reward
    success_rate: float | None = None  # where the demos carry marks
    returns: Sample | None = None  # how far `mean_return` may be from the demonstrator's own

    @classmethod
    def of(cls, demos: Demos, expert: ExpertData, env: EnvFactory) -> Self:
        # Tasks count equally, as they do in an evaluation, however many demos each has.
        tasks, terminated = episodes_by_task(demos, env.spaces), demos.terminated[demos.episode_ends - 1]
        lasted = fmean(survival(demos.lengths[own], terminated[own], env.time_limit) for own in tasks)
        starts = demos.episode_ends - demos.lengths
        rewarded_at_once = demos.rewards is not None and bool(demos.rewards[starts].all())
        returns = demo_return(demos, tasks, env.time_limit)
        success_rate = demo_success(demos, tasks, env.time_limit)
        return cls(expert, returns.mean if returns else None, lasted, rewarded_at_once, success_rate, returns)

    @property
    def info_key(self) -> str | None:
        return self.expert.motion.info if self.expert.motion else None

    def visits(self, env: EnvFactory, episodes: Iterable[list[Transition]] = ()) -> Visits:
        """Of the kind that the demos can be compared with."""
        if motion := self.expert.motion:
            return MotionVisits(motion, env.spaces, env.time_limit, episodes)
        return Visits(env.spaces, env.time_limit, episodes)

    def states(self, rows: np.ndarray, spaces: Spaces) -> torch.Tensor:
        """Of stacked frames, the newest."""
        return self.expert.batch(rows, spaces).obs[:, -spaces.obs_size :]

    def match(self, chance: Visits, config: ImitationConfig) -> Match:
        columns = config.discriminator.columns if config.matches_points else ()
        rows = np.random.default_rng(0).permutation(len(self.expert.table))[:DEMO_POINTS]
        states = self.states(rows, chance.spaces).numpy()
        return Match(states, self.expert.folds[rows], self.survival, chance, columns, self.expert.noise)

    def references(self, chance: Visits) -> References | None:
        """The returns that score 0 and 1."""
        if self.mean_return is None:
            return None
        zero = float(np.mean(chance.returns))
        # A sparse reward also gives random play 0, but it neither comes at the first step nor is a cost.
        if math.isnan(zero) or (zero == 0 and (self.rewarded_at_once or self.mean_return < 0)):
            log.warning("The demos have rewards, but the env gives none, so there is no score.")
            return None
        return References(zero, self.mean_return)

    def state(self) -> State:
        state: State = _rows_state(self.expert) | {
            "mean_return": self.mean_return,
            "survival": self.survival,
            "rewarded_at_once": self.rewarded_at_once,
            "success_rate": self.success_rate,
            "returns": self.returns,
            "ends": None if self.expert.ends is None else self.expert.ends.cpu().numpy(),
            "end_share": self.expert.end_share,
            "chunk": self.expert.chunk,
            "motion": self.expert.motion,
            "noise": self.expert.noise,
            "mistakes": self.expert.mistakes,
            "destination": self.expert.destination,
            "with_lone_rows": None,
        }
        if self.expert.with_lone_rows:
            state["with_lone_rows"] = _rows_state(self.expert.with_lone_rows)
            if "log" in state:  # they share it
                del state["with_lone_rows"]["log"]
        return state

    @classmethod
    def restored(cls, state: State, spaces: Spaces, frames: int) -> Self:
        expert = _restored_rows(state, spaces, frames)
        expert = expert._replace(destination=msgspec.convert(state.get("destination", []), list[Place]))
        if state["with_lone_rows"]:
            with_lone_rows = _restored_rows(state | state["with_lone_rows"], spaces, frames)
            expert = expert._replace(with_lone_rows=with_lone_rows)
        return cls(
            expert,
            state["mean_return"],
            state["survival"],
            state["rewarded_at_once"],
            state["success_rate"],
            msgspec.convert(state["returns"], Sample | None),
        )


def _rows_state(expert: ExpertData) -> State:
    return expert.table.state() | {
        "end_rate": expert.end_rate,
        "episodes": expert.episodes,
        "weights": expert.weights,
        "held_rows": expert.held_rows,
    }


def _restored_rows(state: State, spaces: Spaces, frames: int) -> ExpertData:
    chunk = state["chunk"]
    motion = msgspec.convert(state["motion"], Motion | None)
    if motion:
        spaces, frames = motion.spaces(), motion.frames
    if "log" in state:
        table: Table = Transitions.restored(state, spaces)
    else:
        plain = pixel_columns(spaces, frames, chunk)
        has_base = state["rows"].shape[1] > np.count_nonzero(~plain)
        table = Table(len(state["rows"]), pixel_columns(spaces, frames, chunk, has_base))
        table.restore(state)
    return ExpertData(
        table,
        state["end_rate"],
        state["episodes"],
        ends=None if state["ends"] is None else torch.tensor(state["ends"]),
        end_share=state["end_share"],
        weights=state["weights"],
        chunk=chunk,
        motion=motion,
        held_rows=state["held_rows"],
        noise=state["noise"],
        mistakes=state.get("mistakes"),
    )
