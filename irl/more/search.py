"""Search in parameter space: evolution strategies (ES; Salimans et al., 2017), and augmented random search
(ARS; Mania et al., 2018, in its form V2-t).

Each env draws a direction, and plays one episode on either side of the weights. No env waits for another:
the weights take a step whenever enough pairs are complete, so a pair may have begun one step earlier.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.utils import parameters_to_vector

from irl.config.more import ARSConfig, ESConfig, SearchConfig
from irl.config.schema import Config
from irl.context import Context
from irl.core.optim import Adam
from irl.core.protocols import Metrics, Policy
from irl.interfaces import Agent, Collection, Learner, Signal
from irl.nets.acting import ActingStep
from irl.nets.actor import Actor

KEPT_STEPS = 1000  # of each env, for a discriminator and the observation statistics


class SearchAgent(Agent):
    def collection(self, config: Config) -> Collection:
        # An env needs new weights as soon as its episode ends, so every step is looked at.
        kept = KEPT_STEPS * config.n_envs
        return Collection(1, None, warmup=0, replay_size=kept, sized_by=f"{config.agent}.n-envs")

    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        config = context.config.agent_settings
        search = ES(context.actor, config) if isinstance(config, ESConfig) else ARS(context.actor, config)
        return [SearchLearner(search, context, signal)]

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        learner = learners[0]
        assert isinstance(learner, SearchLearner)
        return learner


class SearchLearner(Learner):
    """It is also the policy that collects, in which each env acts with weights of its own."""

    name = "agent"
    carry_size = 0

    def __init__(self, search: "Search", context: Context[Any], signal: Signal) -> None:
        assert signal.reward
        self.search, self.context, self.reward = search, context, signal.reward
        self.population = Population(search)
        calls = context.budget / search.config.n_envs
        self._act = context.backend.compile_for_arrays(self.population, "acting", calls)

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._act(obs)["action"], carry

    def warm_start(self) -> Metrics:
        for env in range(self.search.config.n_envs):
            self.population.begin_pair(env, self.context.rng)
        return {}

    @torch.no_grad()
    def update(self, steps: range) -> Metrics:
        context, population = self.context, self.population
        population.running.add_(self.reward(context.latest(len(steps))))
        ended = np.flatnonzero(context.replay.ends_episode(context.replay.newest(len(steps)))).tolist()
        metrics: Metrics = {}
        pairs = {env: pair for env in ended if (pair := population.end_episode(env))}
        for pair in pairs.values():
            metrics |= self.search.add(*pair, context.learning_rate(self.search.config, steps))
        for env in pairs:  # only now, so that envs which end together all start from the new weights
            population.begin_pair(env, context.rng)
        return metrics


class Population(nn.Module):
    """The pair of episodes that each env is playing."""

    weights: Tensor  # [n_envs, P]
    directions: Tensor
    running: Tensor  # the return of the episode so far
    first: Tensor  # that of the pair's first episode
    mirrored: Tensor  # whether it is the second

    def __init__(self, search: "Search") -> None:
        super().__init__()
        self.search, self.acting, n_envs = search, ActingStep(search.actor), search.config.n_envs
        for name in ("weights", "directions"):
            self.register_buffer(name, torch.zeros(n_envs, len(search.weights())))
        for name in ("running", "first", "mirrored"):
            self.register_buffer(name, torch.zeros(n_envs))

    def forward(self, obs: Tensor) -> Metrics:
        return {"action": vmap(self._act)(self.weights, obs[:, None])[:, 0]}

    @torch.no_grad()
    def begin_pair(self, env: int, rng: np.random.Generator) -> None:
        self.directions[env] = torch.from_numpy(rng.standard_normal(self.weights.shape[1], np.float32))
        self.weights[env] = self.search.weights() + self.search.config.std * self.directions[env]

    def end_episode(self, env: int) -> tuple[Tensor, Tensor] | None:
        """The direction and its two returns, if that completes the pair."""
        returns, complete = torch.stack([self.first[env], self.running[env]]), bool(self.mirrored[env])
        self.first[env], self.running[env], self.mirrored[env] = returns[1], 0, not complete
        self.weights[env] -= 2 * self.search.config.std * self.directions[env]
        return (self.directions[env], returns) if complete else None

    def _act(self, weights: Tensor, obs: Tensor) -> Tensor:
        own = {f"actor.net.{name}": part for name, part in self.search.by_layer(weights).items()}
        return functional_call(self.acting, own, obs)["action"]


class Search(nn.Module):
    """Gathers complete pairs, and steps once it has `directions` of them."""

    directions: Tensor  # [directions, P]
    returns: Tensor  # [directions, 2], along each and against it
    count: Tensor

    def __init__(self, actor: Actor, config: SearchConfig) -> None:
        super().__init__()
        self.actor, self.config = actor, config
        self.register_buffer("directions", torch.zeros(config.directions, len(self.weights())))
        self.register_buffer("returns", torch.zeros(config.directions, 2))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def weights(self) -> Tensor:
        return parameters_to_vector(self.actor.net.parameters())

    def by_layer(self, vector: Tensor) -> dict[str, Tensor]:
        shapes = {name: weight.shape for name, weight in self.actor.net.named_parameters()}
        parts = vector.split([shape.numel() for shape in shapes.values()])
        return {name: part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}

    def add(self, direction: Tensor, returns: Tensor, lr: Tensor) -> Metrics:
        self.directions[self.count], self.returns[self.count] = direction, returns
        if self.count.add_(1) < self.config.directions:
            return {}
        self.count.zero_()
        self.ascend(self.gradient(), lr)
        return {"return": self.returns.mean(), "return_std": self.returns.std(correction=0), "lr": lr}

    def gradient(self) -> Tensor:
        raise NotImplementedError

    def ascend(self, gradient: Tensor, lr: Tensor) -> None:
        raise NotImplementedError


class ES(Search):
    config: ESConfig

    def __init__(self, actor: Actor, config: ESConfig) -> None:
        super().__init__(actor, config)
        self.optimizer = Adam(actor.net)

    def gradient(self) -> Tensor:
        """Of the centred ranks of the returns. Ties share a rank, so that they pull nowhere."""
        returns = self.returns.flatten()
        ranks = (self.returns[..., None] - returns).sign().sum(-1) / (2 * (len(returns) - 1))
        estimate = (ranks[:, 0] - ranks[:, 1]) @ self.directions / (len(returns) * self.config.std)
        return estimate - self.config.weight_decay * self.weights()

    @torch.enable_grad()
    def ascend(self, gradient: Tensor, lr: Tensor) -> None:
        self.optimizer.minimize(-self.weights() @ gradient, lr)


class ARS(Search):
    config: ARSConfig

    def gradient(self) -> Tensor:
        """From the directions with the best episodes, in deviations of their returns."""
        elites = max(round(self.config.elite_share * self.config.directions), 1)
        best = self.returns.amax(1).argsort(descending=True, stable=True)[:elites]
        returns = self.returns[best]
        differences = (returns[:, 0] - returns[:, 1]) / (returns.std(correction=0) + 1e-8)
        return differences @ self.directions[best] / elites

    def ascend(self, gradient: Tensor, lr: Tensor) -> None:
        for name, part in self.by_layer(gradient).items():
            self.actor.net.get_parameter(name).add_(lr * part)
