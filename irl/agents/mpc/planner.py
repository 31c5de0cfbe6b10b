"""Model-predictive control: search for a good plan in a learned model, and take its first action."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from irl.agents.mpc.cem import best_plan
from irl.compile.backend import Backend
from irl.config.agents import MPCConfig
from irl.core.batch import Batch
from irl.core.protocols import Metrics, Policy, Reward, RowReward
from irl.nets.actor import Actor
from irl.nets.dynamics import Dynamics


@dataclass(frozen=True)
class Planning:
    """All that decides a plan. The reward sees imagined transitions as it would see real ones."""

    model: Dynamics
    reward: Reward
    config: MPCConfig
    gamma: float
    proposers: Sequence[Actor] = ()
    row_reward: RowReward | None = None  # in place of the model's own guess at the env's reward


class Planner:
    def __init__(self, planning: Planning, backend: Backend, planned_calls: float = 0) -> None:
        self.planning, config = planning, planning.config
        self.shape = config.horizon, planning.model.spaces.action_size
        # A search does the work of many other steps, so far fewer of them repay compiling.
        calls = planned_calls * config.horizon
        self._imagine = backend.compile(Imagining(planning.model), "imagining", calls)
        self._score = backend.compile(Scoring(planning), "scoring", calls)
        self._propose = backend.compile(Proposing(planning), "proposing", calls)

    def plan(self, obs: np.ndarray, last: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The plan from one observation, given the plan of the step before, or else zeros."""
        model, config, start = self.planning.model, self.planning.config, torch.from_numpy(obs)
        # All candidates meet the same chance events, so that luck does not rank them.
        shape = config.horizon, model.config.members, 1, model.effect_size
        chance = [torch.from_numpy(rng.standard_normal(shape, np.float32))] if model.config.sampled else []

        def returns_of(candidates: np.ndarray) -> np.ndarray:
            imagined = self._imagine(start, torch.from_numpy(candidates), *chance)
            rows = imagined["rows"]
            if self.planning.row_reward:
                rows = rows.cpu()
                self.planning.row_reward(rows.flatten(0, -2).numpy())
            return self._score(rows, imagined["disagreement"])["returns"].cpu().numpy()

        mean = np.concatenate([last[1:], last[-1:]]) if config.warm_start else np.zeros_like(last)
        return best_plan(returns_of, mean, self._proposals(start, rng), config, rng)

    def _proposals(self, obs: Tensor, rng: np.random.Generator) -> np.ndarray:
        proposers, config = self.planning.proposers, self.planning.config
        if not proposers or not (count := int(config.proposal_share * config.candidates)):
            return np.empty((0, *self.shape), np.float32)
        noise = proposers[0].noise(rng, (self.shape[0], math.ceil(count / len(proposers)), len(proposers)))
        noise[:, 0] = 0  # what each would do without noise is always among them
        return self._propose(obs, noise)["plans"].cpu().numpy()[:count]


class Imagining(nn.Module):
    """Each member plays each plan out by itself."""

    def __init__(self, model: Dynamics) -> None:
        super().__init__()
        self.model = model

    @torch.no_grad()
    def forward(self, start: Tensor, plans: Tensor, noise: Tensor | None = None) -> Metrics:
        """For [N, horizon, action_size] plans: `rows` [horizon, members, N, row], and [horizon, N]."""
        members = self.model.config.members
        obs, rows, disagreements = start.expand(members, len(plans), -1), [], []
        for time, action in enumerate(plans.unbind(1)):
            chance = None if noise is None else noise[time]
            batch, disagreement = self.model.step(obs, action.expand(members, -1, -1), chance)
            rows.append(batch.pack())
            disagreements.append(disagreement)
            obs = batch.next_obs
        return {"rows": torch.stack(rows), "disagreement": torch.stack(disagreements)}


class Scoring(nn.Module):
    """Each plan's discounted return, as a mean over the members."""

    def __init__(self, planning: Planning) -> None:
        super().__init__()
        self.reward, self.gamma, self.spaces = planning.reward, planning.gamma, planning.model.spaces
        self.bonus = planning.config.disagreement

    @torch.no_grad()
    def forward(self, rows: Tensor, disagreement: Tensor) -> Metrics:
        batch, shape = Batch.unpack(rows.flatten(0, -2), self.spaces), rows.shape[:-1]
        rewards = self.reward(batch).reshape(shape) + self.bonus * disagreement[:, None]
        going_on = self.gamma * (1 - batch.terminated.reshape(shape))
        returns = rewards[-1]
        for time in reversed(range(len(rows) - 1)):
            returns = rewards[time] + going_on[time] * returns
        return {"returns": returns.mean(0)}


class Proposing(nn.Module):
    """What actors would do over the horizon, on the members' mean prediction."""

    def __init__(self, planning: Planning) -> None:
        super().__init__()
        self.model, self.actors = planning.model, nn.ModuleList(planning.proposers)

    @torch.no_grad()
    def forward(self, start: Tensor, noise: Tensor) -> Metrics:
        """`noise` is [horizon, N, actors, action_size]. In the plans, the actors take turns."""
        obs, actions = start.expand(*noise.shape[1:3], -1), []
        for now in noise:
            chosen = [
                actor(obs[:, number]).sample(now[:, number]) for number, actor in enumerate(self.actors)
            ]
            actions.append(torch.stack(chosen, dim=1).flatten(0, 1))
            batch, _ = self.model.step(obs.flatten(0, 1), actions[-1])
            obs = batch.next_obs.mean(0).reshape(obs.shape)
        return {"plans": torch.stack(actions, dim=1)}


class PlannedActing:
    """Collects by planning, once the model is fitted. Until then `novice` acts.

    The carry is the last plan, and then the novice's.
    """

    def __init__(self, planner: Planner, novice: Policy) -> None:
        self.planner, self.novice = planner, novice
        self.plan_size = math.prod(planner.shape)
        self.carry_size = self.plan_size + novice.carry_size

    def act(
        self, obs: np.ndarray, carry: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        assert rng is not None
        plans, own = np.hsplit(carry, [self.plan_size])
        if not self.planner.planning.model.fitted:
            actions, own = self.novice.act(obs, own, rng)
            return actions, np.hstack([plans, own])
        lasts = plans.reshape(-1, *self.planner.shape)
        plans = np.stack([self.planner.plan(*pair, rng) for pair in zip(obs, lasts, strict=True)])
        noise = rng.normal(0, self.planner.planning.config.action_noise, plans[:, 0].shape)
        actions = (plans[:, 0] + noise).clip(-1, 1).astype(np.float32)
        return actions, np.hstack([plans.reshape(len(obs), -1), own])
