"""A few demos miss ties between columns, and show false ones. A base can play as many as are needed."""

import logging
from typing import Any, NamedTuple

from irl.config.schema import ImitationConfig
from irl.core.proposing import proposal
from irl.core.protocols import Controller
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.expert import ExpertData
from irl.demos.relations import find_relations, may_have_relations
from irl.envs.factory import EnvFactory
from irl.envs.opening import open_env
from irl.evaluation.rollouts import as_demos, play
from irl.io.progress import progress_bar
from irl.runs.training_data import seeks_relations

log = logging.getLogger(__name__)

ENOUGH_DEMOS, BASE_EPISODES = 5, 10
MOST_SHARE = 0.25  # of the run's steps, which those episodes may take


def suits_playing_base(demos: Demos, env: EnvFactory, config: ImitationConfig) -> bool:
    is_affordable = BASE_EPISODES * env.time_limit <= MOST_SHARE * config.steps
    has_start = config.start.actor or config.start.critic  # which brings its own relations
    may_find = seeks_relations(config) and may_have_relations(BASE_EPISODES, env.spaces)
    return demos.episodes < ENOUGH_DEMOS and is_affordable and may_find and not has_start


def with_base_relations(
    expert: ExpertData, base: Controller, env: EnvFactory, config: ImitationConfig
) -> ExpertData:
    """Those of the base's own episodes, unless they miss something, as a base that never grasps would."""
    assert expert.noise is not None
    with open_env(env, config.workers) as world:
        episodes = play(_Uncorrected(base, env.spaces), world, BASE_EPISODES, config.seed, "relations")
        played = as_demos(progress_bar("playing the base", BASE_EPISODES, "episode", episodes))
    found = find_relations(played, env.spaces, expert.noise)
    if found is None or (expert.relations and expert.relations.findings() - found.findings()):
        return expert
    log.info("The demos are few, so the relations are those of %d episodes of the base.", BASE_EPISODES)
    found.weights[found.idle] = 1  # what the base ignores may be just what it has to learn
    return expert._replace(relations=found._replace(idle=[]))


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
