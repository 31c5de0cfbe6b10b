"""An ensemble of probabilistic models of one step (Chua et al., 2018)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.config.agents import ModelConfig
from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.nets.layers import ensemble_mlp
from irl.nets.normalizer import Normalizer

LOG_VARIANCE_RANGE = (-10.0, 1.0)  # in standardised units


class Prediction(NamedTuple):
    """Each member's, [members, B, ...]. The Gaussian is over standardised effects."""

    mean: Tensor
    raw_variance: Tensor
    end_logit: Tensor

    @property
    def log_variance(self) -> Tensor:
        """Softly bounded, since far from the data it would otherwise be anything."""
        least, most = LOG_VARIANCE_RANGE
        return least + F.softplus(most - F.softplus(most - self.raw_variance) - least)


class Dynamics(nn.Module):
    """Predicts an action's effect, which is the change in the observation and the reward, and whether
    it ends the episode. All members run as one batched product."""

    can_end: Tensor  # 0 until a termination is seen, so that no plan counts on an end that never comes

    def __init__(self, spaces: Spaces, config: ModelConfig) -> None:
        super().__init__()
        self.spaces, self.config = spaces, config
        inputs, self.effect_size = spaces.obs_size + spaces.action_size, spaces.obs_size + 1
        self.causes, self.effects = Normalizer(inputs), Normalizer(self.effect_size)
        sizes = [inputs, *config.hidden, 2 * self.effect_size + 1]
        self.net = ensemble_mlp(config.members, sizes, "silu", normed=False)
        self.register_buffer("can_end", torch.zeros(()))

    def forward(self, obs: Tensor, action: Tensor) -> Prediction:
        causes = self.causes(torch.cat([obs, action], dim=-1))
        mean, raw_variance, end_logit = self.net(causes).split(self.effect_size, dim=-1)
        return Prediction(mean, raw_variance, end_logit.squeeze(-1))

    def step(self, obs: Tensor, action: Tensor, noise: Tensor | None = None) -> tuple[Batch, Tensor]:
        """Each member's transitions, whose `terminated` is a probability, and how far they disagree, [B].

        `noise` is standard normal. Disagreement is the deviation of the standardised means over members.
        """
        predicted = self(obs, action)
        mean = predicted.mean
        drawn = mean if noise is None else mean + (predicted.log_variance / 2).exp() * noise
        effect = self.effects.restore(drawn)
        ends = self.can_end * predicted.end_logit.sigmoid()
        batch = Batch(obs, action, obs + effect[..., :-1], effect[..., -1], ends, torch.zeros_like(ends))
        return batch, (mean - mean.mean(0)).square().mean((0, -1)).sqrt()

    @property
    def fitted(self) -> bool:
        return bool(self.causes.count)

    def observe(self, batch: Batch) -> None:
        """Take new transitions into the statistics."""
        self.causes.observe(torch.cat([batch.obs, batch.action], dim=-1))
        self.effects.observe(effect_of(batch))
        self.can_end.copy_(torch.maximum(self.can_end, batch.terminated.max()))


def effect_of(batch: Batch) -> Tensor:
    return torch.cat([batch.next_obs - batch.obs, batch.reward[..., None]], dim=-1)
