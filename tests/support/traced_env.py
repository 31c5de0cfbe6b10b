"""An env that leaves word in a folder of where it ran, and can end its own process."""

import os
import signal
import time
import uuid
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np


class Traced(gym.Env):
    """Observes its episode's mark and its step count. The mark follows from the seed only if it `repeats`.

    An instance's `fatal_step` kills its process, as long as the folder holds a file named `kill*` to use up.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, folder, fatal_step=None, repeats=True, company=0):
        self.folder, self.fatal_step, self.repeats, self.company = Path(folder), fatal_step, repeats, company
        self.name, self.steps = f"{os.getpid()}-{uuid.uuid4().hex}", 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.folder / f"open-{self.name}").touch()
        self.state = np.float32([np.random.default_rng(seed if self.repeats else None).random(), 0, 0])
        return self.state.copy(), {"pose": self.state.copy(), "other": 0}

    def step(self, action):
        self.steps += 1
        if self.steps == self.fatal_step:
            for permit in self.folder.glob("kill*"):
                with suppress(FileNotFoundError):  # an env in another process has just taken it
                    permit.unlink()
                    os.kill(os.getpid(), signal.SIGKILL)
        if self.company:  # the step ends only once that many envs are in theirs
            (self.folder / f"stepping-{self.name}").touch()
            deadline = time.monotonic() + 30
            while len(list(self.folder.glob("stepping-*"))) < self.company:
                assert time.monotonic() < deadline
                time.sleep(0.01)
        self.state += np.float32([0, 1, action[0]])
        info = {"pose": self.state.copy(), "is_success": True, "other": 0}
        return self.state.copy(), -abs(float(self.state[2])), False, False, info

    def close(self):
        (self.folder / f"open-{self.name}").unlink(missing_ok=True)


def open_in(folder):
    """The process of each env that has been reset and not closed."""
    return [int(file.name.split("-")[1]) for file in Path(folder).glob("open-*")]


gym.register("Traced-v0", Traced, max_episode_steps=20)
