"""The functions of tensors that are compiled: each joins a learner to its reward or its demos.

Batches arrive packed, so that a call passes few tensors. `demo_rows` is empty without a cloning term.
"""

from functools import partial

import torch
from torch import Tensor, nn

from irl.agents.cloning import Cloning, Guidance
from irl.agents.dqn import DQN
from irl.agents.model_fitting import ModelFitting
from irl.agents.ppo import PPO, Rollout
from irl.agents.sac import SAC
from irl.agents.td3 import TD3
from irl.core.batch import Batch
from irl.core.protocols import Metrics, Reward
from irl.nets.actor import Actor
from irl.replay.returns import fold_steps
from irl.rewards.discriminator import Discriminator
from irl.rewards.firl import FIRL


def env_reward(batch: Batch) -> Tensor:
    return batch.reward


@torch.no_grad()
def rewarded(batch: Batch, reward: Reward) -> Batch:
    """The one route for rewards: computed when a batch is drawn, and never stored."""
    return batch._replace(reward=reward(batch))


class CriticStep(nn.Module):
    def __init__(self, agent: SAC | TD3, reward: Reward) -> None:
        super().__init__()
        self.agent, self.reward = agent, reward

    def forward(self, windows: Tensor, noise: Tensor, lr: Tensor, weights: Tensor | None = None) -> Metrics:
        batch, metrics = _folded(windows, self.agent, self.reward)
        return metrics | self.agent.update_critics(batch, noise, lr, weights)


class QLearningStep(nn.Module):
    def __init__(self, agent: DQN, reward: Reward, guidance: Guidance) -> None:
        super().__init__()
        self.agent, self.reward, self.guidance = agent, reward, guidance

    def forward(
        self, windows: Tensor, demo_rows: Tensor, lr: Tensor, weights: Tensor | None = None
    ) -> Metrics:
        batch, metrics = _folded(windows, self.agent, self.reward)
        return metrics | self.agent.update(batch, lr, weights, partial(self.guidance, demo_rows))


def _folded(windows: Tensor, agent: SAC | TD3 | DQN, reward: Reward) -> tuple[Batch, Metrics]:
    """`windows` is [n, B, row]: B transitions, and the n - 1 that followed each."""
    window = rewarded(Batch.unpack(windows.flatten(0, 1), agent.actor.spaces), reward).unflatten(
        len(windows), -1
    )
    return fold_steps(window, agent.gamma), {"reward": window.reward[0].mean()}


class ActorStep(nn.Module):
    def __init__(self, agent: SAC | TD3, guidance: Guidance) -> None:
        super().__init__()
        self.agent, self.guidance = agent, guidance

    def forward(self, rows: Tensor, noise: Tensor, demo_rows: Tensor, lr: Tensor) -> Metrics:
        obs = Batch.unpack(rows, self.agent.actor.spaces).obs
        return self.agent.update_actor(obs, noise, lr, partial(self.guidance, demo_rows))


class OnPolicyStep(nn.Module):
    def __init__(self, agent: PPO, guidance: Guidance) -> None:
        super().__init__()
        self.agent, self.guidance = agent, guidance

    def forward(self, demo_rows: Tensor, lr: Tensor, *minibatch: Tensor) -> Metrics:
        return self.agent.update(Rollout(*minibatch), lr, partial(self.guidance, demo_rows))


class DiscriminatorStep(nn.Module):
    def __init__(self, discriminator: Discriminator, actor: Actor | None) -> None:
        super().__init__()
        self.discriminator = discriminator
        self.actor = actor if discriminator.config.shaped else None

    def forward(
        self, demo_rows: Tensor, rows: Tensor, mix: Tensor, lr: Tensor, uniform: Tensor | None = None
    ) -> Metrics:
        pair = Batch.unpack(torch.cat([demo_rows, rows]), self.discriminator.net.spaces)
        with torch.no_grad():
            log_prob = 0.0 if self.actor is None else self.actor(pair.obs).log_prob(pair.action)
        return self.discriminator.update(pair, mix, lr, log_prob, uniform)


class FIRLStep(nn.Module):
    def __init__(self, learner: FIRL) -> None:
        super().__init__()
        self.learner = learner

    def forward(self, demo_windows: Tensor, windows: Tensor, mix: Tensor, lr: Tensor) -> Metrics:
        rows = torch.cat([demo_windows, windows], dim=1)
        return self.learner.update(Batch.unpack(rows, self.learner.net.spaces), mix, lr)


class CloningStep(nn.Module):
    def __init__(self, cloning: Cloning) -> None:
        super().__init__()
        self.cloning = cloning

    def forward(self, demo_rows: Tensor, lr: Tensor) -> Metrics:
        return self.cloning.update(Batch.unpack(demo_rows, self.cloning.actor.spaces), lr)


class ModelStep(nn.Module):
    def __init__(self, fitting: ModelFitting) -> None:
        super().__init__()
        self.fitting = fitting

    def forward(self, rows: Tensor, lr: Tensor) -> Metrics:
        return self.fitting.update(Batch.unpack(rows, self.fitting.model.spaces), lr)
