"""Implicit diffusion Q-learning (IDQL; Hansen-Estruch et al., 2023, arXiv:2304.10573), online.

    pi   is a flow that clones the demos, and never changes. It draws a few chunks, and plays Q's choice
    V    fits an upper expectile of Q(s, a) over the chunks that were played, in the env and in the demos
    Q    minimises (R - Q(s, a))^2, for the chunk's return R that ends in V

So the policy only ever does what the demos might have. The reward is for being where they end.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from irl.cloning.prior import pretrain
from irl.compile.burst import Burst
from irl.config import default
from irl.config.methods import IDQLConfig
from irl.config.schema import Config, ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics, Policy, Reward
from irl.core.table import Table
from irl.demos.destination import LEAST_EPISODES, MOST_COLUMNS
from irl.errors import InputError
from irl.interfaces import Agent, Collection, Learner, Method, Signal
from irl.methods.iql import expectile_loss
from irl.nets.acting import PlayingChunks
from irl.nets.choosing import ChoosingActor, critic_network
from irl.replay.buffer import Replay
from irl.replay.n_steps import fold_steps
from irl.rewards.arriving import arriving_reward

MOST_DEMO_ROWS = 200_000  # that the critic learns from


class IDQL(Method, Agent):
    def build(self, context: Context[ImitationConfig]) -> Signal:
        demos, spaces = context.expert_data, context.spaces
        assert demos and demos.cloned.episodes is not None
        if not demos.destination:
            raise InputError(
                f"idql heads for where the demos end, and these end in no one place. To find one, it takes "
                f"{LEAST_EPISODES} episodes, of at most {MOST_COLUMNS} observed columns. Use --method dac."
            )
        _actor(context).fit(sample := context.spread_demos())
        last = demos.cloned.batch(np.flatnonzero(np.diff(demos.cloned.episodes, append=-1)), spaces)
        ends, states = (own.obs[:, -spaces.obs_size :] for own in (last, sample))
        reward = arriving_reward(demos.destination, ends, states, spaces, context.config.gamma)
        return Signal(reward, [FlowCloning(context)], saved=reward)

    def collection(self, config: Config) -> Collection:
        return Collection(warmup=min(Collection().warmup, config.steps // 2))

    def learners(self, context: Context[ImitationConfig], signal: Signal) -> Sequence[Learner]:
        assert signal.reward
        return [ChunkValueLearner(context, signal.reward)]

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        context.env.gate.require_open("Drawing idql's chunks")
        return PlayingChunks(context.actor, context.backend, context.budget)


def _actor(context: Context[Any]) -> ChoosingActor:
    assert isinstance(context.actor, ChoosingActor)
    return context.actor


class FlowCloning(Learner):
    name = "cloning"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        self.context = context

    def warm_start(self) -> Metrics:
        context = self.context
        return pretrain(context, context.actor, context.sample_cloned, context.config.cloning)

    def demos_added(self) -> None:
        self.warm_start()


class ChunkValues(nn.Module):
    def __init__(self, actor: ChoosingActor, reward: Reward, gamma: float, config: IDQLConfig) -> None:
        super().__init__()
        self.actor, self.reward, self.gamma, self.config = actor, reward, gamma, config
        self.value = critic_network(actor.whitening.size)
        self.optimizer = Adam(self.value, actor.critic)

    def losses(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """V's and Q's. `windows` is [steps of a chunk, B, row]."""
        actor = self.actor
        with torch.no_grad():
            rows = Batch.unpack(windows.flatten(0, 1), actor.spaces)
            window = rows._replace(reward=(1 - self.gamma) * self.reward(rows)).unflatten(len(windows), -1)
            chunk = fold_steps(window, self.gamma)
            inputs = actor.inputs(chunk.obs)
            choice = actor.choice(inputs, _own_actions(window))
            following = self.value(actor.inputs(chunk.next_obs)).squeeze(-1)
            target = chunk.reward + chunk.discount * following
        q = actor.q(inputs, choice)
        advantage = q.detach() - self.value(inputs).squeeze(-1)
        return expectile_loss(advantage, self.config.expectile), (q - target).square().mean()

    def forward(self, windows: Tensor, lr: Tensor) -> Metrics:
        value_loss, critic_loss = self.losses(windows)
        self.optimizer.minimize(value_loss + critic_loss, lr)
        return {"value_loss": value_loss.detach(), "critic_loss": critic_loss.detach()}


def _own_actions(window: Batch) -> Tensor:
    """[B, steps * action]. Past its episode's end, a chunk holds its last action, and not the next one's."""
    actions, ended = [window.action[0]], window.terminated[0] + window.truncated[0]
    for step in range(1, len(window.action)):
        actions.append(torch.where(ended.unsqueeze(-1) > 0, actions[-1], window.action[step]))
        ended = ended + window.terminated[step] + window.truncated[step]
    return torch.cat(actions, -1)


class ChunkValueLearner(Learner):
    """Any stretch of the replay or of a demo counts as a chunk, also one that spans two decisions."""

    name = "idql"

    def __init__(self, context: Context[ImitationConfig], reward: Reward) -> None:
        self.context, self.config = context, context.config.idql
        self.values = ChunkValues(_actor(context), reward, context.config.gamma, self.config)
        self.modules = {self.name: self.values}
        shown = int(default.DEMO_SHARE * self.config.batch_size)
        self.sources = (context.replay, self.config.batch_size - shown), (_in_single_steps(context), shown)
        self.step = context.compile(self.values, self.name, self.config.updates_per_step * context.budget)

    def update(self, steps: range) -> Metrics:
        context, length = self.context, self.values.actor.config.played_steps
        count = len(context.updates_due(steps, self.config.updates_per_step))
        lr = context.learning_rate(self.config, steps)
        parts = [own.windows(own.draw((count, size), context.rng), length) for own, size in self.sources]
        metrics: Metrics = {}
        with Burst() as burst:
            for windows in torch.from_numpy(np.concatenate(parts, axis=-2)):
                metrics = burst.call(self.step, windows, lr)
        return metrics


def _in_single_steps(context: Context[ImitationConfig]) -> Replay:
    """The demos as the replay would hold them. Each ends on arriving, and is cut where steps are left out."""
    assert context.expert_data and context.expert_data.episodes is not None
    demos = context.unpack(context.demos.latest(MOST_DEMO_ROWS))
    is_last = torch.from_numpy(np.diff(context.expert_data.episodes[-MOST_DEMO_ROWS:], append=-1) != 0)
    is_cut = (demos.next_obs != demos.obs.roll(-1, 0)).any(-1) & ~is_last
    action = demos.action[:, : context.spaces.action_size]
    rows = demos._replace(action=action, terminated=is_last.float(), truncated=is_cut.float()).pack()
    return Replay.holding(Table.holding(rows.numpy()))
