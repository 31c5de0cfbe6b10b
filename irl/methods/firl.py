"""f-IRL (Ni et al., 2020): a reward that descends a divergence between state marginals."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.config.methods import Divergence, FIRLConfig
from irl.config.schema import ImitationConfig
from irl.context import Context
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.core.protocols import Metrics
from irl.interfaces import Learner, Method, Signal
from irl.methods.adversarial import DiscriminatorLearner, gradient_penalty, interpolation_weights
from irl.rewards.network import RewardNet

# k(u), given h = log u, where u is the demos' density over the policy's.
COSTS: dict[Divergence, Callable[[Tensor], Tensor]] = {
    "forward-kl": lambda h: -h.exp(),
    "reverse-kl": lambda h: -h,
    "js": lambda h: -F.softplus(h),
}


class FIRL(Method):
    """A discriminator estimates the density ratio, and so guides a second network, which is the reward."""

    def build(self, context: Context[ImitationConfig]) -> Signal:
        ratio = DiscriminatorLearner(context)
        learner = FIRLLearner(context, ratio.discriminator.net)
        return Signal(learner.descent.net, [ratio, learner], saved=learner.descent.net)


class FIRLLearner(Learner):
    """Equally many trajectories of the demos and of the newest replay."""

    name = "firl"

    def __init__(self, context: Context[ImitationConfig], ratio: RewardNet) -> None:
        self.context, self.config = context, context.config.firl
        self.descent = DivergenceDescent(copy.deepcopy(ratio), ratio, self.config)
        self.modules, calls = {self.name: self.descent}, self.config.updates_per_step * context.budget
        self.step = context.compile(self._step, self.name, calls)

    def update(self, steps: range) -> Metrics:
        context, config, rng = self.context, self.config, self.context.rng
        shape = len(context.updates_due(steps, config.updates_per_step)), config.trajectories
        expert = context.demos.windows(context.demos.draw(shape, rng), config.horizon)
        policy = context.replay.windows(context.replay.draw(shape, rng, last=config.memory), config.horizon)
        metrics, lr = {}, context.learning_rate(config, steps)
        for windows in zip(expert, policy, strict=True):
            epsilon = interpolation_weights(rng, config.horizon * config.trajectories)
            metrics = self.step(*map(torch.as_tensor, windows), epsilon, lr)
        return metrics

    def _step(self, expert_windows: Tensor, policy_windows: Tensor, epsilon: Tensor, lr: Tensor) -> Metrics:
        rows = torch.cat([expert_windows, policy_windows], dim=1)
        return self.descent.update(self.context.unpack(rows), epsilon, lr)


class DivergenceDescent(nn.Module):
    def __init__(self, net: RewardNet, ratio: RewardNet, config: FIRLConfig) -> None:
        """`net` is the reward. `ratio` is a logistic discriminator's network, which gives log u."""
        super().__init__()
        self.net, self.ratio, self.config = net, ratio, config
        self.optimizer = Adam(net)

    def covariance(self, trajectories: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Cov(sum of k, sum of r) / T over [T, N] trajectories; and each one's mean k and mean r."""
        features, limit = self.net.features(trajectories).flatten(0, 1), self.ratio.config.logit_clamp
        cost_of = COSTS[self.config.divergence]
        end = self.ratio.terminations.logit * self.net.config.absorbing
        with torch.no_grad():
            log_ratio = self.ratio.f(features).clamp(-limit, limit)
            cost = _mean_along(trajectories, cost_of(log_ratio), cost_of(end))
        reward = _mean_along(trajectories, self.net.f(features), end)
        return len(trajectories.obs) * ((cost - cost.mean()) * reward).mean(), cost, reward

    def update(self, trajectories: Batch, epsilon: Tensor, lr: Tensor) -> Metrics:
        """The first half of the trajectories are the demos', which gives a slope where the policy has
        not been. `epsilon` is uniform on [0, 1], [T * N / 2].
        """
        covariance, cost, reward = self.covariance(trajectories)
        # The costs' scale changes by orders of magnitude as the policy improves, and the penalty's does not.
        spread = (cost - cost.mean()).square().mean().sqrt()
        loss = covariance / (len(trajectories.obs) * spread + 1e-6)
        expert, policy = (side.flatten(0, 1) for side in self.net.features(trajectories).chunk(2, dim=1))
        penalty = gradient_penalty(self.net.f, expert, policy, epsilon, "zero-centred")
        self.optimizer.minimize(loss + self.config.penalty_weight * penalty, lr)
        # The covariance ignores a constant. With zero between the sides, the absorbing logit keeps its sense.
        self.net.shift(-reward.detach().mean())
        self.net.terminations.logit.copy_(self.ratio.terminations.logit)
        return {"covariance": covariance.detach(), "penalty": penalty.detach()}


def _mean_along(trajectories: Batch, values: Tensor, absorbing: Tensor) -> Tensor:
    """Over each trajectory's own episode. After a termination, it goes on in the absorbing state."""
    total, count, alive, absorbed = (torch.full_like(trajectories.reward[0], x) for x in (0, 0, 1, 0))
    values = values.view_as(trajectories.reward)
    steps = zip(values, trajectories.terminated, trajectories.truncated, strict=True)
    for value, terminated, truncated in steps:
        total, count = total + alive * value + absorbed * absorbing, count + alive + absorbed
        absorbed, alive = absorbed + alive * terminated, alive * (1 - terminated) * (1 - truncated)
    return total / count
