"""Policies whose actor is shown more than the env's observation: a skill, a horizon, or an inferred task."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import msgspec
import numpy as np
import torch

from irl.config.more import PEARLConfig
from irl.config.reading import ReadConfig
from irl.core.batch import Batch
from irl.core.conditioning import without_condition
from irl.core.protocols import Controller, State
from irl.core.seeding import stream
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.loading import DemoSource, read_demos
from irl.errors import InputError
from irl.evaluation.rollouts import Transition, as_demos
from irl.io.saving import rebuild, weights_of
from irl.more.pearl import PEARLLearner, Posterior, TaskEncoder
from irl.more.tdm import Countdown, TDMLearner
from irl.policies.trained import TrainedPolicy
from irl.tasks.family import OBSERVATION, TASK
from irl.tasks.skills import skill_count

# The cross-entropy method's search for the task that explains a demonstration.
CANDIDATES, ELITES, ITERATIONS, MOST_ROWS = 256, 16, 5, 256


class ConditionedPolicy(TrainedPolicy):
    """It takes the env's own observations, and adds `condition` to them."""

    def __init__(self, plain: TrainedPolicy, condition: Any) -> None:
        vars(self).update(vars(plain))
        self.spaces, self.condition = without_condition(plain.actor.spaces), np.asarray(condition, np.float32)

    def contents(self) -> State:
        return super().contents() | {"conditioning": self._conditioning()}

    def _conditioning(self) -> State:
        raise NotImplementedError

    def _encode(self, observation: Any) -> np.ndarray:
        obs = super()._encode(observation)
        condition = np.broadcast_to(self.condition, (*obs.shape[:-1], self.condition.shape[-1]))
        return np.concatenate([obs, condition], axis=-1)


class SkillPolicy(ConditionedPolicy):
    """One of DIAYN's skills."""

    kind = "skill"

    def __init__(self, plain: TrainedPolicy, skill: int) -> None:
        if skill not in range(skills := skill_count(plain.actor.spaces.observation)):
            raise InputError(f"The policy's skills are 0 to {skills - 1}, and {skill!r} is none of them.")
        super().__init__(plain, np.arange(skills) == skill)

    @classmethod
    def restored(cls, plain: TrainedPolicy, saved: State, *_: object) -> Self:
        return cls(plain, saved["conditioning"]["skill"])

    def _conditioning(self) -> State:
        return {"skill": int(self.condition.argmax())}


class HorizonPolicy(ConditionedPolicy):
    """A temporal difference model's. Its state is the episode's step, so pass it back in."""

    kind = "horizon"

    def __init__(self, plain: TrainedPolicy, countdown: Countdown) -> None:
        super().__init__(plain, [0])
        self.countdown, self._state_size = countdown, 1

    @classmethod
    def of_run(cls, plain: TrainedPolicy, learner: TDMLearner, *_: object) -> Self:
        return cls(plain, learner.countdown)

    @classmethod
    def restored(cls, plain: TrainedPolicy, saved: State, *_: object) -> Self:
        return cls(plain, msgspec.convert(saved["conditioning"], Countdown))

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        seen = self._encode(observation)
        step = self._state(seen.shape[:-1], state, episode_start)
        seen[..., -1:] = self.countdown.at(step)
        return self._act(seen, step[..., :0], deterministic)[0], step + 1

    def _conditioning(self) -> State:
        return dataclasses.asdict(self.countdown)


class AdaptivePolicy(ConditionedPolicy):
    """PEARL's. Until it is told of a task, it acts for the prior's mean, and explores before it is scored."""

    kind = "adaptive"

    def __init__(self, plain: TrainedPolicy, encoder: TaskEncoder, task: Any = None) -> None:
        super().__init__(plain, np.zeros(encoder.config.latent) if task is None else task)
        self.encoder, self.knows_task = encoder, task is not None

    @classmethod
    def of_run(cls, plain: TrainedPolicy, learner: PEARLLearner, *_: object) -> Self:
        return cls(plain, learner.encoder)

    @classmethod
    def restored(cls, plain: TrainedPolicy, saved: State, *_: object) -> Self:
        own = saved["conditioning"]
        spaces, config = without_condition(plain.spaces), msgspec.convert(own["settings"], PEARLConfig)
        return cls(plain, rebuild(lambda: TaskEncoder(spaces, config), own["weights"]), own["task"])

    def require_fit(self, env: Spaces) -> None:
        super().require_fit(without_condition(env) if env.task else env)

    def adapted(self, experience: DemoSource) -> Self:
        """The policy for the task of these episodes, which may be anyone's, and must hold rewards."""
        return self._for(self._posterior(read_demos(experience, ReadConfig())).mean)

    @torch.no_grad()
    def imitating(self, demos: DemoSource) -> Self:
        """The policy for the task in which it would act most as the demos do. No reward is read."""
        batch, rng = self._batch(read_demos(demos, ReadConfig())), stream(0, "task")
        rows = torch.from_numpy(rng.permutation(len(batch.obs))[:MOST_ROWS])
        obs, action = (field[rows].expand(CANDIDATES, -1, -1) for field in (batch.obs, batch.action))
        belief = self._prior()
        for _ in range(ITERATIONS):
            z = belief.sample(self._noise(rng, CANDIDATES))
            seen = torch.cat([obs, z[:, None].expand(-1, len(rows), -1)], dim=-1)
            errors = self.actor(seen).cloning_error(action).mean(-1)
            elites = z[errors.argsort()[:ELITES]]
            belief = Posterior(elites.mean(0), elites.var(0))
        return self._for(belief.mean)

    def explored(self, play: Callable[[Controller], list[Transition]]) -> Self:
        """The policy after posterior sampling in the episodes that `play` gives it."""
        if self.knows_task:
            return self
        belief, episodes = self._prior(), []
        for _ in range(self.encoder.config.exploring_episodes):
            episodes.append(play(self._for(belief.sample(self._noise(self._rng)))))
            belief = self._posterior(as_demos(episodes))
        return self._for(belief.mean)

    def _for(self, task: torch.Tensor) -> Self:
        other = copy.copy(self)
        other.condition, other.knows_task = task.numpy(force=True), True
        return other

    def _prior(self) -> Posterior:
        zeros = torch.zeros(len(self.condition), device=self.actor.device)
        return Posterior(zeros, zeros + 1)

    def _noise(self, rng: np.random.Generator, *shape: int) -> torch.Tensor:
        noise = rng.standard_normal((*shape, len(self.condition)), np.float32)
        return torch.from_numpy(noise).to(self.actor.device)

    @torch.no_grad()
    def _posterior(self, experience: Demos) -> Posterior:
        if experience.rewards is None or not np.isfinite(experience.rewards).all():
            raise InputError(
                "These episodes hold no rewards to adapt to. For a demonstration, use imitating."
            )
        return self.encoder(self._batch(experience))

    def _batch(self, demos: Demos) -> Batch:
        if demos.actions is None:
            raise InputError("The task is inferred from the episodes' actions, and these hold none.")
        obs, next_obs = (
            self.spaces.encode_obs(_without_task(raw))
            for raw in (demos.observations, demos.next_observations)
        )
        rewards = np.zeros(demos.steps) if demos.rewards is None else demos.rewards
        fields = obs, self.spaces.encode_action(demos.actions), next_obs, rewards
        ends = demos.terminated, demos.truncated
        return Batch(*(torch.tensor(each).to(self.actor.device, torch.float32) for each in (*fields, *ends)))

    def _encode(self, observation: Any) -> np.ndarray:
        return super()._encode(_without_task(observation))

    def _conditioning(self) -> State:
        task = self.condition.tolist() if self.knows_task else None
        return {"settings": self.encoder.config, "weights": weights_of(self.encoder), "task": task}


def _without_task(observation: Any) -> Any:
    """A family's observations serve too, and their task's number is not looked at."""
    in_family = isinstance(observation, Mapping) and observation.keys() == {OBSERVATION, TASK}
    return observation[OBSERVATION] if in_family else observation
