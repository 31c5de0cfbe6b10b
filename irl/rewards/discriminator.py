"""Trains a reward network to tell the expert's transitions from the learner's."""

import torch
from torch import Tensor, nn

from irl.config.methods import DiscriminatorConfig
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.rewards.network import RewardNet
from irl.rewards.objectives import LOSSES, gradient_penalty, three_way_loss

# Terminations are rare, so their rate is averaged over about this many updates.
END_RATE_MEMORY = 100


class Discriminator(nn.Module):
    expert_end_rate: Tensor
    learner_end_rate: Tensor

    def __init__(self, net: RewardNet, config: DiscriminatorConfig, expert_end_rate: float) -> None:
        """`expert_end_rate` is the demos' absorbing rows for each ordinary one."""
        super().__init__()
        self.net, self.config = net, config
        self.optimizer = Adam(net)
        self.register_buffer("expert_end_rate", torch.tensor(float(expert_end_rate)))
        self.register_buffer("learner_end_rate", torch.tensor(float(expert_end_rate)))

    def loss(
        self, pair: Batch, mix: Tensor, log_prob: Tensor | float = 0.0, uniform: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        """`pair` holds B expert rows, then B learner rows; `mix` is uniform on [0, 1], [B].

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
            expert, learner = (self.net.f(features, pair.terminated) - log_prob).chunk(2)
            loss = LOSSES[self.config.loss](expert, learner)
        else:
            logits = self.net.g(torch.cat([features, uniform]))
            expert, learner, _ = (logits[:, 0] - logits[:, 1]).chunk(3)
            loss = three_way_loss(logits)
        self.net.eval()

        expert_features, learner_features = features.chunk(2)
        penalty = torch.zeros_like(loss)
        if self.config.penalty_weight:
            penalty = gradient_penalty(
                self.net.f, expert_features, learner_features, mix, self.config.penalty
            )
        metrics = {
            "loss": loss,
            "penalty": penalty,
            "accuracy": torch.cat([expert > 0, learner < 0]).float().mean(),
            "expert_logit": expert.mean(),
            "learner_logit": learner.mean(),
        }
        return loss + self.config.penalty_weight * penalty, {k: v.detach() for k, v in metrics.items()}

    def update(
        self,
        pair: Batch,
        mix: Tensor,
        lr: Tensor,
        log_prob: Tensor | float = 0.0,
        uniform: Tensor | None = None,
    ) -> Metrics:
        loss, metrics = self.loss(pair, mix, log_prob, uniform)
        self.optimizer.minimize(loss, lr)
        if self.config.loss == "wasserstein":
            # The loss ignores a constant, which would drift into the clamp. Zero is held between the sides.
            self.net.shift(-(metrics["expert_logit"] + metrics["learner_logit"]) / 2)
        self._fit_absorbing_logit(pair.terminated.chunk(2)[1], metrics["learner_logit"])
        return metrics

    def _fit_absorbing_logit(self, learner_ends: Tensor, learner_logit: Tensor) -> None:
        """For a lone state, the logistic loss is least at the log ratio of its frequency on the two sides."""
        self.learner_end_rate.lerp_(learner_ends.mean(), 1 / END_RATE_MEMORY)
        log_ratio = (self.expert_end_rate / (self.learner_end_rate + 1e-9)).log()
        # A tight bound keeps terminal rewards from swamping the critic. It gives way for a learner
        # that is far from the demos, which would otherwise do better by falling.
        bound = (-2 * learner_logit).clamp(min=self.config.absorbing_clamp)
        self.net.absorbing_logit.copy_(log_ratio.clamp(-bound, bound))
