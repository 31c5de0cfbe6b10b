"""A few demos miss ties between columns, and show false ones. A base can play as many as are needed."""

import logging
from typing import Any, NamedTuple

import numpy as np

from irl.config.schema import ImitationConfig
from irl.core.proposing import proposal
from irl.core.protocols import Controller
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.relations import Relations, find_relations, may_have_relations
from irl.envs.factory import EnvFactory
from irl.envs.opening import open_env
from irl.evaluation.rollouts import as_demos, play
from irl.io.progress import progress_bar

log = logging.getLogger(__name__)

ENOUGH_DEMOS, BASE_EPISODES = 5, 10


def relations_with_base(
    demos: Demos, noise: np.ndarray, base: Controller, env: EnvFactory, config: ImitationConfig
) -> Relations | None:
    """Those of the base's own episodes, unless they miss something, as a base that never grasps would."""
    spaces = env.spaces
    shown = find_relations(demos, spaces, noise)
    if demos.episodes >= ENOUGH_DEMOS or not may_have_relations(BASE_EPISODES, spaces):
        return shown
    with open_env(env, config.workers) as world:
        episodes = play(_Uncorrected(base, spaces), world, BASE_EPISODES, config.seed, "relations")
        played = as_demos(progress_bar("playing the base", BASE_EPISODES, "episode", episodes))
    found = find_relations(played, spaces, noise)
    if found is None or (shown is not None and shown.findings() - found.findings()):
        return shown
    log.info("The demos are few, so the relations are those of %d episodes of the base.", BASE_EPISODES)
    return found


class _Uncorrected(NamedTuple):
    """The base as the run begins to play it. On a device, the coding keeps it to the demos' range."""

    base: Controller
    spaces: Spaces

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        action, state = proposal(self.base, self.spaces, observation, state, episode_start)
        return self.spaces.decode_action(action), state

    def seed(self, seed: int) -> None:
        """It acts deterministically."""
