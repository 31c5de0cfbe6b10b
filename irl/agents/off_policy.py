"""What the off-policy agents share: their sampling, n-step returns, critics and temporal-difference loss."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from irl.cloning.prior import BCRegularizer
from irl.compile.burst import Burst
from irl.config import default
from irl.config.default import ActorCriticConfig, OffPolicyConfig
from irl.config.schema import Config
from irl.context import Context
from irl.core.optim import scheduled
from irl.core.protocols import Metrics, Policy
from irl.envs.goals import EnvGoalRules
from irl.interfaces import Agent, Collection, Learner, Signal, sampling_actor, stored_reward
from irl.nets.actor import Actor, Penalty
from irl.nets.exploring import Exploring
from irl.nets.layers import Scale
from irl.replay.hindsight import Hindsight
from irl.replay.n_steps import NStepBatch, fold_steps
from irl.replay.sampler import Sampler
from irl.rewards.novelty import without_bonus


class OffPolicyAgent(Agent):
    def collection(self, config: Config) -> Collection:
        own = config.agent_settings
        sized_by = f"{config.agent}.replay-size"
        return Collection(1, own.burst_steps, own.warmup_steps, own.replay_size, sized_by)

    def learners(self, context: Context[Any], signal: Signal) -> Sequence[Learner]:
        regularizer = BCRegularizer(context)
        return [self.learner(context, signal, regularizer), regularizer]

    def learner(self, context: Context[Any], signal: Signal, regularizer: BCRegularizer) -> Learner:
        raise NotImplementedError

    def explorer(self, context: Context[Any], learners: Sequence[Learner]) -> Policy:
        """Action noise and epsilon-greedy, for a policy with no noise of its own."""
        config, clock = context.config, context.clock or (lambda: context.replay.added)
        sample = "log_prob" in config.agent_row.offers
        return Exploring(sampling_actor(context), context.spaces, config.exploration, clock, sample)


class RewardCentering(nn.Module):
    """Takes the mean reward from every step (Naik et al., 2024), which leaves the best policy as it is.

    The critic then spends nothing on a large constant, which moves whenever a learned reward does.
    """

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, reward: Tensor, terminated: Tensor, gamma: float | Tensor) -> Tensor:
        self.mean.lerp_((reward * (1 - terminated)).mean(), 1 / default.CENTERING_UPDATES)
        # A terminal reward stands for all later steps too, and each of them is shifted.
        return reward - self.mean * (1 + terminated * gamma / (1 - gamma))


class GrowingHorizon(nn.Module):
    """A discount whose horizon, 1 / (1 - gamma), grows by a steady factor (Schwarzer et al., 2023).

    An agent first learns what pays at once, and only then how to keep that up.
    """

    gamma: Tensor

    def __init__(self, final: float, steps: int) -> None:
        super().__init__()
        self.first, self.final, self.steps = min(default.FIRST_GAMMA, final), final, steps
        self.register_buffer("gamma", torch.tensor(self.first))

    def advance(self, step: int) -> None:
        share = min(step / self.steps, 1)
        self.gamma.fill_(1 - (1 - self.first) ** (1 - share) * (1 - self.final) ** share)


def _demo_share(config: Config, signal: Signal) -> float:
    """Where each episode has a new goal, the demos show the critics what chance would seldom reach."""
    if signal.replays_demos:
        return 0.5
    return config.demo_share if signal.reward and without_bonus(signal.reward) is signal.saved else 0.0


class OffPolicyLearner(Learner):
    """Draws n-step windows from the replay, and rewards them only then, by the reward as it is now."""

    def __init__(self, context: Context[Any], signal: Signal, regularizer: BCRegularizer, name: str) -> None:
        assert signal.reward
        self.name, self.context, self.reward, self.regularizer = name, context, signal.reward, regularizer
        self.config: OffPolicyConfig = context.config.agent_settings
        self.calls = self.config.updates_per_step * context.budget
        self.centering = RewardCentering() if self.config.centering else None
        self.modules = {f"{name}_centering": self.centering} if self.centering else {}
        self.horizon: GrowingHorizon | None = None
        hindsight = None
        if context.config.replay.hindsight:
            rules = EnvGoalRules(context.env, rewarded=without_bonus(signal.reward) is stored_reward)
            hindsight = Hindsight(context.replay, context.env.spaces, context.config.replay.hindsight, rules)
        share = _demo_share(context.config, signal)
        demos = context.demos if share else None
        self.guess_action = signal.guess_action if share else None
        # It draws recent transitions more often, as `config.recency` says.
        self.sampler = Sampler(
            context.replay,
            self.config,
            context.rng,
            context.augment,
            context.priorities,
            hindsight,
            demos,
            share,
        )

    def n_step_batch(self, windows: Tensor) -> tuple[NStepBatch, Metrics]:
        """`windows` is [n, B, row]: B transitions, and the n - 1 that followed each."""
        batch = self.context.unpack(windows.flatten(0, 1))
        gamma = self.horizon.gamma if self.horizon else self.context.config.gamma
        with torch.no_grad():
            reward = self.reward(batch)
            centred = self.centering(reward, batch.terminated, gamma) if self.centering else reward
        window = batch._replace(reward=centred).unflatten(len(windows), -1)
        folded = fold_steps(window, gamma)
        if self.guess_action:
            first = self.context.unpack(windows[0])
            is_demo = first.reward.unsqueeze(-1) > 0
            guessed = self.guess_action(first).detach()
            folded = folded._replace(action=torch.where(is_demo, guessed, first.action))
        return folded, {"reward": reward[: windows.shape[1]].mean()}


class ActorCritic(Protocol):
    actor: Actor

    def update_critics(
        self, batch: NStepBatch, noise: Tensor, lr: Tensor, weights: Tensor | None
    ) -> Metrics: ...

    def update_actor(self, obs: Tensor, noise: Tensor, lr: Tensor, penalty: Penalty) -> Metrics: ...


class ActorCriticLearner(OffPolicyLearner):
    """The critics learn from each batch, and the actor from every `actor_period`-th."""

    config: ActorCriticConfig

    def __init__(
        self,
        agent: ActorCritic,
        context: Context[Any],
        signal: Signal,
        regularizer: BCRegularizer,
        name: str = "agent",
    ) -> None:
        assert isinstance(agent, nn.Module)
        super().__init__(context, signal, regularizer, name)
        self.agent, self.modules = agent, {name: agent, **self.modules}
        if self.config.horizon_steps:
            self.horizon = GrowingHorizon(context.config.gamma, self.config.horizon_steps)
            self.modules[f"{name}_horizon"] = self.horizon
        self.critic_step = context.compile(self._critic_step, "critic", self.calls)
        self.actor_step = context.compile(self._actor_step, "actor", self.calls)

    def update(self, steps: range) -> Metrics:
        context, config = self.context, self.config
        due = context.updates_due(steps, config.updates_per_step)
        if not due:
            return {}
        if self.horizon:
            self.horizon.advance(steps.start)
        samples = self.sampler.draw(len(due))
        noises = self.agent.actor.noise(context.rng, (2, len(due), config.batch_size))
        lr = context.learning_rate(config, steps)
        metrics = {"lr": lr}
        rate, schedule = config.actor_lr or config.lr, config.actor_lr_schedule or config.lr_schedule
        actor_lr = torch.tensor(scheduled(rate, schedule, steps.start, context.budget))
        expert_rows = self.regularizer.samples(sum(number % config.actor_period == 0 for number in due))
        with Burst(context.run_burst) as burst:
            for number, sample, critic_noise, actor_noise in zip(due, samples, *noises, strict=True):
                metrics |= self.sampler.feed(burst, self.critic_step, sample, critic_noise, lr)
                if number % config.actor_period == 0:
                    rows = sample.windows[0]
                    metrics |= burst.call(self.actor_step, rows, actor_noise, next(expert_rows), actor_lr)
        return metrics

    def _critic_step(
        self, windows: Tensor, noise: Tensor, lr: Tensor, weights: Tensor | None = None
    ) -> Metrics:
        batch, metrics = self.n_step_batch(windows)
        return metrics | self.agent.update_critics(batch, noise, lr, weights)

    def _actor_step(self, rows: Tensor, noise: Tensor, expert_rows: Tensor, lr: Tensor) -> Metrics:
        obs = self.context.unpack(rows).obs
        return self.agent.update_actor(obs, noise, lr, partial(self.regularizer.loss, expert_rows))


def new_critics(actor: Actor, config: ActorCriticConfig) -> nn.Sequential:
    """They take a continuous action as an input, and have an output for each discrete one."""
    size = actor.spaces.action_size
    inputs, outputs = (0, size) if actor.spaces.discrete else (actor.judged_size, 1)
    critics = actor.new_ensemble(config.critics, [*config.critic_hidden, outputs], inputs, config.critic_norm)
    return critics.append(Scale(config.critic_scale)) if config.critic_scale != 1 else critics


def q_values(critics: nn.Module, actor: Actor, obs: Tensor, action: Tensor) -> Tensor:
    """Each critic's value, [members, B]."""
    state = actor.normalizer(obs)
    if actor.spaces.discrete:
        return (critics(state) * action).sum(-1)
    return critics(torch.cat([state, actor.judged(obs, action)], dim=-1)).squeeze(-1)


def clipped_double_q(q: Tensor) -> Tensor:
    """The lesser of two critics, averaged over all pairs, so that a larger ensemble is no more timid."""
    members = len(q)
    if members <= 2:
        return q.amin(0)
    return (torch.minimum(q[:, None], q[None]).sum((0, 1)) - q.sum(0)) / (members * (members - 1))


def td_loss(
    q: Tensor, next_value: Tensor, batch: NStepBatch, weights: Tensor | None
) -> tuple[Tensor, Metrics]:
    """`q` is [members, B]. With importance `weights`, the metrics hold each row's error too."""
    errors = q - (batch.reward + batch.discount * next_value)
    if weights is None:
        loss = errors.square().mean()
        return loss, {"critic_loss": loss.detach()}
    loss = (weights * errors.square()).mean()
    return loss, {"critic_loss": loss.detach(), "errors": errors.detach().abs().mean(0)}
