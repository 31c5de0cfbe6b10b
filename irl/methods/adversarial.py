"""Adversarial imitation: GAIL, AIRL, FAIRL, DAC and their kin, as one algorithm with several objectives.

    repeat:
        collect transitions with the policy                                  training/trainer.py
        train D = sigmoid(h) to tell the demos' transitions from the replay's    here
        train the policy on the reward r(h), computed as batches are drawn   agents/off_policy.py, sac.py

    default r = 2 asinh(h / 2), and otherwise DAC    docs/algorithm.md
    GAIL    r = -log(1 - D)    Ho and Ermon, 2016, arXiv:1606.03476
    AIRL    r = h, with h = g + gamma V(s') - V(s) - log pi    Fu, Luo and Levine, 2018, arXiv:1710.11248
    DAC     r = h, off-policy, with an absorbing state    Kostrikov et al., 2019, arXiv:1809.02925
    FAIRL   r = -h exp(h)    Ghasemipour, Zemel and Gu, 2019, arXiv:1911.02256

The gradient penalty is that of Gulrajani et al., 2017, arXiv:1704.00028.
"""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.compile.burst import Burst
from irl.config import default
from irl.config.default import DiscriminatorConfig, Penalty
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.demos.expert import ExpertData
from irl.interfaces import Learner, Method, Signal
from irl.rewards.network import RewardNet
from irl.rewards.own import own_loss

LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "logistic": lambda expert, policy: F.softplus(-expert).mean() + F.softplus(policy).mean(),
    "wasserstein": lambda expert, policy: policy.mean() - expert.mean(),
    "least-squares": lambda expert, policy: (expert - 1).square().mean() + (policy + 1).square().mean(),
}

PENALTIES: dict[Penalty, Callable[[Tensor], Tensor]] = {
    "two-sided": lambda norm: (norm - 1).square(),
    "one-sided": lambda norm: (norm - 1).relu().square(),
    "zero-centred": lambda norm: norm.square(),
    "r1": lambda norm: norm.square(),
}


class Adversarial(Method):
    def build(self, context: Context[ImitationConfig]) -> Signal:
        learner = DiscriminatorLearner(context)
        reward = learner.discriminator.net
        return Signal(reward, [learner], saved=reward)


class StateMarginalMatching(Adversarial):
    """Its demos are points (Lee et al., 2019), which may lack columns that the actor needs."""

    warm_starts = False


class DiscriminatorLearner(Learner):
    """It comes before the agent, so that the agent's rewards already know of the newest transitions."""

    name = "discriminator"

    def __init__(self, context: Context[ImitationConfig]) -> None:
        assert context.expert_data
        self.context, self.config = context, context.config.discriminator
        net = RewardNet(
            context.spaces, self.config, context.config.gamma, context.actor.encoding, context.plugins
        )
        self.discriminator = Discriminator.for_demos(net, self.config, context.expert_data)
        self.modules = {self.name: self.discriminator}
        self.step = context.compile(self._step, self.name, self.config.updates_per_step * context.budget)

    def update(self, steps: range) -> Metrics:
        context, config, size = self.context, self.config, self.config.batch_size
        if not (count := len(context.updates_due(steps, config.updates_per_step))):
            return {}
        lr = context.learning_rate(config, steps)
        expert = context.batches(context.sample_demos, count, size)
        policy = context.batches(partial(context.sample_replay, last=config.memory), count, size)
        with Burst() as burst:
            for expert_rows, policy_rows in zip(expert, map(self._with_mistakes, policy), strict=True):
                epsilon = interpolation_weights(context.rng, size)
                uniform = self.discriminator.third_class(context.rng, size)
                metrics = burst.call(self.step, expert_rows, policy_rows, epsilon, lr, *uniform)
        return metrics | {"lr": lr}

    def demos_added(self) -> None:
        assert self.context.expert_data
        self.discriminator.expect_endings(self.context.expert_data)

    def _with_mistakes(self, rows: Tensor) -> Tensor:
        """Some of the replay's rows give way to what a policy did just before someone took over from it."""
        context = self.context
        if context.expert_data and (mistakes := context.expert_data.mistakes) is not None:
            drawn = context.rng.choice(mistakes, int(default.MISTAKE_SHARE * len(rows)))
            rows[: len(drawn)] = context.augment(torch.from_numpy(drawn))
        return rows

    def _step(
        self,
        expert_rows: Tensor,
        policy_rows: Tensor,
        epsilon: Tensor,
        lr: Tensor,
        uniform: Tensor | None = None,
    ) -> Metrics:
        pair = self.context.unpack(torch.cat([expert_rows, policy_rows]))
        with torch.no_grad():
            log_prob = self.context.actor(pair.obs).log_prob(pair.action) if self.config.shaped else 0.0
        return self.discriminator.update(pair, epsilon, lr, log_prob, uniform)


class Discriminator(nn.Module):
    def __init__(self, net: RewardNet, config: DiscriminatorConfig) -> None:
        super().__init__()
        self.net, self.config = net, config
        own = net.plugins.get("discriminator.loss")
        self.objective = own_loss(own) if own else LOSSES[config.loss]
        self.optimizer = Adam(net)

    @classmethod
    def for_demos(cls, net: RewardNet, config: DiscriminatorConfig, demos: ExpertData) -> Self:
        """Its inputs are standardised by the demos."""
        # Chosen columns and a network of the user's own rely on what each input is.
        relations = None if config.columns or "discriminator.network" in net.plugins else demos.relations
        net.normalizer.fit(demos.observations(net.spaces), net.spaces, demos.noise, relations)
        discriminator = cls(net, config)
        discriminator.expect_endings(demos)
        return discriminator

    def expect_endings(self, demos: ExpertData) -> None:
        terminations = self.net.terminations
        terminations.expect(demos.end_rate)
        if terminations.selective and demos.ends is not None:
            terminations.enclose(self.net.state(demos.ends.to(terminations.centre.device)), demos.end_share)

    def third_class(self, rng: np.random.Generator, size: int) -> list[Tensor]:
        """Features from a box around the demos, if the discriminator is three-way."""
        if not self.config.three_way:
            return []
        bound = self.config.uniform_range
        return [torch.from_numpy(rng.uniform(-bound, bound, (size, self.net.g_size))).float()]

    def loss(
        self, pair: Batch, epsilon: Tensor, log_prob: Tensor | float = 0.0, uniform: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        """`pair` holds B expert rows, then B policy rows. `epsilon` is the penalty's interpolation weight.

        AIRL passes the policy's `log_prob` of each row, making the logit f - log pi. The three-way
        discriminator takes B `uniform` rows of features as well.
        """
        features = self.net.features(pair)
        if isinstance(log_prob, Tensor):
            # A narrow policy puts the demos at hundreds below zero, where the loss has no slope left.
            log_prob = log_prob.clamp(-self.config.log_prob_clamp, self.config.log_prob_clamp)
        # One pass over both sides, so that batch norm cannot treat them differently.
        self.net.train()
        if uniform is None:
            expert, policy = (self.net.f(features, pair.terminated) - log_prob).chunk(2)
            loss = self.objective(expert, policy)
        else:
            logits = self.net.g(torch.cat([features, uniform]))
            expert, policy, _ = (logits[:, 0] - logits[:, 1]).chunk(3)
            loss = three_way_loss(logits)
        self.net.eval()

        expert_features, policy_features = features.chunk(2)
        penalty = torch.zeros_like(loss)
        if self.config.penalty_weight:
            penalty = gradient_penalty(
                self.net.f, expert_features, policy_features, epsilon, self.config.penalty
            )
        metrics = {
            "loss": loss,
            "penalty": penalty,
            "accuracy": torch.cat([expert > 0, policy < 0]).float().mean(),
            "expert_logit": expert.mean(),
            "learner_logit": policy.mean(),
        }
        return loss + self.config.penalty_weight * penalty, {k: v.detach() for k, v in metrics.items()}

    def update(
        self,
        pair: Batch,
        epsilon: Tensor,
        lr: Tensor,
        log_prob: Tensor | float = 0.0,
        uniform: Tensor | None = None,
    ) -> Metrics:
        loss, metrics = self.loss(pair, epsilon, log_prob, uniform)
        self.optimizer.minimize(loss, lr)
        if self.config.loss == "wasserstein":
            # The loss ignores a constant, which would drift into the clamp. Zero is held between the sides.
            self.net.shift(-(metrics["expert_logit"] + metrics["learner_logit"]) / 2)
        policy = Batch(*(field.chunk(2)[1] for field in pair))
        self.net.terminations.update(
            self.net.state(policy.obs),
            policy.terminated,
            metrics["learner_logit"],
            self.config.absorbing_clamp,
        )
        return metrics


def interpolation_weights(rng: np.random.Generator, size: int) -> Tensor:
    return torch.from_numpy(rng.random(size, dtype=np.float32))


def gradient_penalty(
    logit: Callable[[Tensor], Tensor], expert: Tensor, policy: Tensor, epsilon: Tensor, form: Penalty
) -> Tensor:
    """On the norm of the logit's gradient, at points `epsilon` of the way from expert rows to policy rows.

    R1 (Mescheder et al., 2018) is taken at the expert rows themselves.
    """
    between = expert.clone() if form == "r1" else torch.lerp(expert, policy, epsilon.unsqueeze(-1))
    between.requires_grad_()
    (gradient,) = torch.autograd.grad(logit(between).sum(), between, create_graph=True)
    # The square root has no derivative at zero.
    norm = (gradient.square().sum(-1) + 1e-12).sqrt()
    return PENALTIES[form](norm).mean()


def three_way_loss(logits: Tensor) -> Tensor:
    """Cross-entropy of [3B, 3] logits: B rows of the expert, of the policy, and of the uniform class."""
    by_class = logits.log_softmax(-1).unflatten(0, (3, -1)).mean(1)
    return -by_class.diagonal().sum()
