"""A planner as users hold it, and its file."""

import dataclasses
import logging
import math
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from irl.agents.mpc.agent import ModelLearner
from irl.agents.mpc.planner import Planner, Planning
from irl.compile.backend import Backend
from irl.config.agents import ModelConfig, MPCConfig
from irl.core.origin import Origin
from irl.core.protocols import State
from irl.core.seeding import stream
from irl.errors import InputError
from irl.interfaces import stored_reward
from irl.io.naming import FROM_PYTHON
from irl.io.saving import rebuild, weights_of
from irl.nets.actor import Actor
from irl.nets.dynamics import Dynamics
from irl.nets.encoders import OwnEncoder
from irl.policies.given_rewards import (
    ENV_REWARD,
    RewardSource,
    frozen_state,
    given_reward,
    restored_frozen,
)
from irl.policies.trained import TrainedPolicy, restored_actor
from irl.rewards.formula import FormulaReward
from irl.rewards.novelty import without_bonus
from irl.rewards.saved import FrozenReward
from irl.training.trainer import Trainer

log = logging.getLogger(__name__)

USUAL_CALLS = 1000  # a loaded planner is worth compiling for a single episode


class PlanningPolicy(TrainedPolicy):
    """Its state is the count of steps and the last plan. Until its model is fitted, the actor acts."""

    kind = "planner"

    def __init__(
        self,
        actor: Actor,
        origin: Origin,
        planning: Planning,
        backend: Backend | None = None,
        planned_calls: float = USUAL_CALLS,
        awaited: str | None = None,
    ) -> None:
        """`awaited` names a reward function that the user has yet to give again."""
        super().__init__(actor, origin)
        self.planning, self.awaited = planning, awaited
        self._planner = Planner(planning, backend or Backend(actor.device, "auto"), planned_calls)
        self._state_size = 1 + math.prod(self._planner.shape)

    @classmethod
    def of_run(cls, plain: TrainedPolicy, learner: ModelLearner, trainer: Trainer, calls: float) -> Self:
        planning, saved = learner.planning, trainer.signal.saved
        planning = dataclasses.replace(
            planning,
            reward=FrozenReward(saved) if saved else without_bonus(planning.reward),
            config=msgspec.structs.replace(planning.config, disagreement=0),
            proposers=[trainer.policy if actor is trainer.actor else actor for actor in planning.proposers],
        )
        return cls(plain.actor, plain.origin, planning, trainer.context.backend, calls)

    @classmethod
    def restored(cls, plain: TrainedPolicy, saved: State, path: Path, network: OwnEncoder | None) -> Self:
        planner = saved["planner"]
        model = msgspec.convert(planner["model"]["network"], ModelConfig)
        reward = restored_frozen(planner["reward"], network) if planner["reward"] else ENV_REWARD
        planning = Planning(
            rebuild(lambda: Dynamics(plain.spaces, model), planner["model"]["weights"]),
            reward.reward,
            msgspec.convert(planner["settings"], MPCConfig),
            float(planner["gamma"]),
            [restored_actor(saved | weights, network)[0] for weights in planner["proposers"]],
        )
        if not planning.model.fitted:
            log.warning("%s was saved before its model was first fitted, so it does not plan.", path)
        return cls(plain.actor, plain.origin, planning, awaited=planner["function"])

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """The search is random. When `deterministic`, the step's number seeds it. Pass the state back in."""
        obs = self._encode(observation)
        state = self._state(obs.shape[:-1], state, episode_start)
        if not self.planning.model.fitted:
            return TrainedPolicy(self.actor, self.origin).predict(observation, deterministic=True)[0], state
        for index in np.ndindex(obs.shape[:-1]):
            count, last = int(state[index][0]), state[index][1:].reshape(self._planner.shape)
            rng = stream(count, "planning") if deterministic else self._rng
            plan = self._planner.plan(obs[index], last, rng)
            state[index] = [count + 1, *plan.ravel()]
        return self.spaces.decode_action(state[..., 1 : 1 + self.spaces.action_size]), state

    def log_prob(self, observation: Any, action: Any) -> np.ndarray:
        raise InputError(
            "A planner's actions have no density. Load it with planning=False for its network's."
        )

    def without_planning(self) -> TrainedPolicy:
        if not self.planning.proposers:
            raise InputError(
                "This mpc run learned only to plan, and has no policy network. --agent hybrid learns both."
            )
        return TrainedPolicy(self.actor, self.origin)

    def planning_on(self, source: RewardSource | None) -> "PlanningPolicy":
        if source is None and self.awaited is None:
            return self
        reward = given_reward(source, self.awaited, self.spaces, self.planning.gamma)
        planning = dataclasses.replace(self.planning, reward=reward.reward, row_reward=reward.row_reward)
        return PlanningPolicy(self.actor, self.origin, planning)

    def contents(self) -> State:
        planning = self.planning
        planner = {
            "settings": planning.config,
            "gamma": planning.gamma,
            "proposers": [{"weights": weights_of(actor)} for actor in planning.proposers],
            "model": {"network": planning.model.config, "weights": weights_of(planning.model)},
            **_stored(planning),
        }
        return super().contents() | {"planner": planner}


def _stored(planning: Planning) -> State:
    """A reward that needs the user's code is stored as a name, and has to be given again."""
    reward, formula = planning.reward, planning.row_reward
    if isinstance(reward, FrozenReward) and not reward.net.plugins.keys() - {"discriminator.loss"}:
        return {"reward": frozen_state(reward), "function": None}
    if isinstance(formula, FormulaReward):
        return {"reward": None, "function": formula.name}
    return {"reward": None, "function": None if reward is stored_reward else FROM_PYTHON}
