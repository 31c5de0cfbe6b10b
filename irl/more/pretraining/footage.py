"""The images of the demos, as clips to learn from."""

from dataclasses import replace

import numpy as np
import torch
from gymnasium.spaces import Box, Tuple

from irl.core.batch import Batch
from irl.core.parts import parts_of
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.expert import NUMBERS_AT_ONCE, to_batch
from irl.demos.inferring import observation_space
from irl.errors import InputError
from irl.more.pretraining.models import Clips
from irl.nets.normalizer import MID_GREY
from irl.replay.shifts import shifted

HELD_OUT_EVERY = 10  # episodes
STILL_SHARE = 0.1  # how often an image that does not change is drawn, beside an average one


class Footage:
    """A clip is named by the row at which it starts. A lone episode is both learned from and held out."""

    def __init__(self, demos: Demos, clip_steps: int) -> None:
        images = [part for part in parts_of(observation_space(demos.observations)) if part.image]
        if not images:
            raise InputError(
                "pretrain needs observations that hold an image, which is uint8 with a height, a width and "
                "channels. These demos have none."
            )
        obs, next_obs = (
            tuple(part.of(each) for part in images) for each in (demos.observations, demos.next_observations)
        )
        self.demos = replace(demos, observations=obs, next_observations=next_obs, actions=None)
        self.spaces = Spaces(Tuple(part.space for part in images), Box(-1, 1, (1,)))
        self.clip_steps, self._episodes = clip_steps, np.arange(demos.episodes).repeat(demos.lengths)
        if not len(rows := np.flatnonzero(demos.has_successor)):
            raise InputError("pretrain needs episodes of two images or more, and these demos have none.")
        spare = (self._episodes[rows] - self._episodes[rows[0]]) % HELD_OUT_EVERY == 0
        self.held_out, self.training = rows[spare], rows if spare.all() else rows[~spare]
        numbers = len(self.training) * self.spaces.obs_size
        pieces = np.array_split(self.training, 1 + numbers // NUMBERS_AT_ONCE)
        change = np.concatenate([self._change(piece) for piece in pieces if len(piece)]).astype(float)
        self._cumulative = np.cumsum(change + STILL_SHARE * (change.mean() or 1))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows to learn from, by how much their image changes. Demos often rest, which teaches little."""
        return self.training[self._cumulative.searchsorted(rng.random(count) * self._cumulative[-1])]

    def clips(self, starts: np.ndarray, shift: int = 0, rng: np.random.Generator | None = None) -> Clips:
        """With `rng`, all images of a clip are shifted alike, by up to `shift` pixels."""
        rows = starts[:, None] + np.arange(self.clip_steps)
        known = rows.clip(max=self.demos.steps - 1)
        in_episode = (rows == known) & (self._episodes[known] == self._episodes[starts, None])
        usable = in_episode & self.demos.has_successor[known]
        steps = to_batch(self.demos, np.where(usable, rows, starts[:, None]).ravel(), self.spaces)
        batch = Batch(*(field[:: self.clip_steps] for field in steps))._replace(
            obs=steps.obs.view(len(starts), -1), next_obs=steps.next_obs.view(len(starts), -1)
        )
        if rng:
            batch = Batch.unpack(shifted(batch.pack(), self.spaces, shift, rng), self.spaces)
        obs, next_obs = (
            frames.unflatten(1, (self.clip_steps, -1)).transpose(0, 1) / MID_GREY - 1
            for frames in (batch.obs, batch.next_obs)
        )
        return Clips(obs, next_obs, torch.from_numpy(usable.T).float())

    def _change(self, rows: np.ndarray) -> np.ndarray:
        steps = to_batch(self.demos, rows, self.spaces)
        return (steps.next_obs - steps.obs).square().mean(-1).numpy()
