"""Adversarial imitation: GAIL, AIRL, FAIRL, DAC and their kin, which differ only in their settings.

    repeat:
        collect transitions with the policy                                  training/trainer.py
        train D = sigmoid(h) to tell the demos' transitions from the replay's    here
        train the policy on the reward r(h), computed as batches are drawn   agents/off_policy.py, sac.py

    GAIL    r = -log(1 - D)    Ho and Ermon, 2016, arXiv:1606.03476
    AIRL    r = h, with h = g + gamma V(s') - V(s) - log pi    Fu, Luo and Levine, 2018, arXiv:1710.11248
    DAC     r = h, off-policy, with an absorbing state    Kostrikov et al., 2019, arXiv:1809.02925
    FAIRL   r = -h exp(h)    Ghasemipour, Zemel and Gu, 2019, arXiv:1911.02256

The default departs from DAC by the preset STEADY, in config/presets.py.
The gradient penalty is that of Gulrajani et al., 2017, arXiv:1704.00028.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from irl.config.methods import DiscriminatorConfig
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.demos.expert import ExpertData
from irl.interfaces import Learner, Method, Signal
from irl.methods.matching import with_feature_matching
from irl.rewards.network import RewardNet
from irl.rewards.objectives import LOSSES, gradient_penalty, interpolation_weights, three_way_loss
from irl.rewards.own import own_loss

# Terminations are rare, so their rate is averaged over about this many updates.
END_RATE_MEMORY = 100


class Adversarial(Method):
    def build(self, context: Context[ImitationConfig]) -> Signal:
        learner = DiscriminatorLearner(context)
        return with_feature_matching(context, learner.discriminator.net, [learner])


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
        metrics, lr = {}, context.learning_rate(config, steps)
        for _ in context.updates_due(steps, config.updates_per_step):
            epsilon = interpolation_weights(context.rng, size)
            rows = context.sample_demos(size), context.sample_replay(size, config.memory)
            metrics = self.step(*rows, epsilon, lr, *self.discriminator.third_class(context.rng, size))
            metrics = metrics | {"lr": lr}
        return metrics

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
    expert_end_rate: Tensor
    learner_end_rate: Tensor

    def __init__(self, net: RewardNet, config: DiscriminatorConfig, expert_end_rate: float) -> None:
        """`expert_end_rate` is the demos' absorbing rows for each ordinary one."""
        super().__init__()
        self.net, self.config = net, config
        own = net.plugins.get("discriminator.loss")
        self.objective, self.optimizer = own_loss(own) if own else LOSSES[config.loss], Adam(net)
        self.register_buffer("expert_end_rate", torch.tensor(float(expert_end_rate)))
        self.register_buffer("learner_end_rate", torch.tensor(float(expert_end_rate)))

    @classmethod
    def for_demos(cls, net: RewardNet, config: DiscriminatorConfig, demos: ExpertData) -> Self:
        """Its inputs are standardised by the demos."""
        net.normalizer.fit(demos.observations(net.spaces), net.spaces)
        if demos.noise is not None:
            net.normalizer.ignore(demos.noise)
        if net.endings and demos.ends is not None:
            net.endings.observe(net.state(demos.ends), demos.end_share)
        return cls(net, config, demos.end_rate)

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
        self._fit_absorbing_logit(Batch(*(field.chunk(2)[1] for field in pair)), metrics["learner_logit"])
        return metrics

    def _fit_absorbing_logit(self, policy: Batch, policy_logit: Tensor) -> None:
        """For a lone state, the logistic loss is least at the log ratio of its frequency on the two sides."""
        net, endings = self.net, self.net.endings
        like_demos = endings.likeness(net.state(policy.obs)) if endings else 1.0
        self.learner_end_rate.lerp_((policy.terminated * like_demos).mean(), 1 / END_RATE_MEMORY)
        log_ratio = (self.expert_end_rate / (self.learner_end_rate + 1e-9)).log()
        # A tight bound keeps terminal rewards from swamping the critic. It gives way for a policy
        # that is far from the demos, which would otherwise do better by falling.
        bound = (-2 * policy_logit).clamp(min=self.config.absorbing_clamp)
        # An ending that most demos avoid is a slip, and the policy is not paid to make it as often.
        net.absorbing_logit.copy_(log_ratio.clamp(-bound, bound * endings.vote if endings else bound))
        if endings:
            endings.unwanted_logit.copy_(-bound)
