"""The discriminator's network, and the reward that it gives to a transition and to a termination."""

from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from irl.config import default
from irl.config.default import RewardConfig
from irl.core.batch import Batch
from irl.core.plugins import NO_PLUGINS, Plugins
from irl.core.spaces import Spaces
from irl.errors import InputError
from irl.nets.encoders import Encoding
from irl.nets.layers import concave_net, mlp, residual_net
from irl.nets.normalizer import Normalizer
from irl.rewards.own import own_formula, own_network

# From the logit h to the reward, where D = sigmoid(h) is the chance that a transition is the expert's.
FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    "logit": lambda h: h,  # log D - log(1 - D): reverse KL
    # The logit near zero, and its logarithm far out: it keeps a slope there, yet cannot swamp the critic.
    "asinh": lambda h: 2 * (h / 2).asinh(),
    "softplus": F.softplus,  # -log(1 - D): always positive
    "log-d": F.logsigmoid,  # always negative
    "fairl": lambda h: -h * h.exp(),  # forward KL
    "amp": lambda h: (1 - (h - 1).square() / 4).clamp(min=0),  # for the least-squares loss, from 0 to 1
    "constant": torch.ones_like,  # a control: what is learned with no word from the discriminator
}


class RewardNet(nn.Module):
    """f = g, or with AIRL's shaping f = g + gamma V(s') - V(s). Calling it gives the training reward.

    A termination leads to an absorbing state with the same reward on every later step. That sum is
    known in closed form and is added to the terminal transition, so agents need no absorbing rows.
    """

    columns: Tensor

    def __init__(
        self,
        spaces: Spaces,
        config: RewardConfig,
        gamma: float,
        encoding: Encoding | None = None,
        plugins: Plugins = NO_PLUGINS,
    ) -> None:
        super().__init__()
        _check(config, spaces)
        self.spaces, self.config, self.gamma = spaces, config, gamma
        self.encoding = encoding or Encoding()
        self.plugins = {key: plugin for key, plugin in plugins.items() if key.startswith("discriminator.")}
        formula = self.plugins.get("discriminator.reward")
        self.formula = own_formula(formula) if formula else FORMULAS[config.reward]
        self.normalizer = Normalizer(spaces.obs_size, spaces.pixels, self.encoding.config.related)
        self.register_buffer("columns", torch.tensor(config.columns or range(spaces.obs_size)))

        self.state_size = len(self.columns)
        self.terminations = Terminations(self.state_size, selective=config.endings)
        extra = {"state": 0, "state-action": spaces.action_size, "state-next": self.state_size}
        self.g_size = self.state_size + extra[config.inputs]
        outputs = 3 if config.three_way else 1  # the expert's, the policy's and the uniform class's logits
        if config.network == "concave":
            self.g = concave_net(self.g_size)
        elif config.network == "linear":
            self.g = nn.Sequential(nn.Linear(self.g_size, outputs))
        else:
            self.g = self._network(self.g_size, 2 if config.inputs == "state-next" else 1, outputs)
        if config.shaped:
            self.potential = self._network(self.state_size, 1, 1)
        self.eval()  # only the discriminator's own loss may move batch or spectral statistics

    def state(self, obs: Tensor) -> Tensor:
        """The chosen columns, standardised. Of stacked frames it takes the newest."""
        state = self.normalizer(obs[..., -self.spaces.obs_size :])
        return state.index_select(-1, self.columns) if self.config.columns else state

    def features(self, batch: Batch) -> Tensor:
        """The whole normalised input, [B, ...]: g's inputs come first, and s' last."""
        parts = [self.state(batch.obs)]
        if self.config.inputs == "state-action":
            parts.append(batch.action)
        if self.config.inputs == "state-next" or self.config.shaped:
            parts.append(self.state(batch.next_obs))
        return torch.cat(parts, dim=-1)

    def f(self, features: Tensor, terminated: Tensor | float = 0.0) -> Tensor:
        return self._g(features) + self._shaping(features, terminated)

    def forward(self, batch: Batch, shaped: bool = True) -> Tensor:
        """The training reward; or, not `shaped`, the part of it that can be taken away."""
        features = self.features(batch)
        shaping = self._shaping(features, batch.terminated) if shaped else 0.0
        reward = self._reward_from_logit(self._g(features), shaping)
        if self.config.three_way:
            expert, learner, uniform = self.g(features).unbind(-1)
            reward = torch.where(uniform > torch.maximum(expert, learner), 0.0, reward)
        return reward + batch.terminated * self.end_value(batch.obs)

    def absorbing_reward(self, last_obs: Tensor) -> Tensor | float:
        """The reward of each step after a termination, where `last_obs` is the last that was acted on."""
        if not self.config.absorbing:
            return 0.0
        return self._reward_from_logit(self.terminations(self.state(last_obs)))

    def end_value(self, last_obs: Tensor) -> Tensor | float:
        """The discounted sum of those rewards."""
        return self.gamma / (1 - self.gamma) * self.absorbing_reward(last_obs)

    @torch.no_grad()
    def shift(self, constant: Tensor) -> None:
        """Add a constant to g."""
        cast(nn.Linear, self.g[-1]).bias.add_(constant)

    def _network(self, inputs: int, states: int, outputs: int) -> nn.Sequential:
        config, build = self.config, residual_net if self.config.network == "residual" else mlp

        def body(size: int) -> nn.Sequential:
            if own := self.plugins.get("discriminator.network"):
                return own_network(own, size)
            return build([size, *config.hidden, outputs], config.activation, config.norm)

        if config.columns:  # they are features already
            return body(inputs)
        return self.encoding.network(body, self.spaces, states, extra=inputs - states * self.state_size)

    def _g(self, features: Tensor) -> Tensor:
        logits = self.g(features[:, : self.g_size])
        return logits[:, 0] - logits[:, 1] if self.config.three_way else logits.squeeze(-1)

    def _shaping(self, features: Tensor, terminated: Tensor | float) -> Tensor | float:
        if not self.config.shaped:
            return 0.0
        states = torch.cat([features[:, : self.state_size], features[:, -self.state_size :]])
        value, next_value = self.potential(states).squeeze(-1).chunk(2)
        return self.gamma * (1 - terminated) * next_value - value

    def _reward_from_logit(self, logit: Tensor, shaping: Tensor | float = 0.0) -> Tensor:
        # The clamp acts here alone: in the loss or the penalty it would zero the gradient, and on
        # the shaping it would change the best policy.
        clamped = logit.clamp(-self.config.logit_clamp, self.config.logit_clamp)
        reward, floor = self.formula(clamped + shaping), self.config.reward_floor
        return reward if floor is None else reward.clamp(min=floor)


class Terminations(nn.Module):
    """The absorbing state's logit. In the network, the gradient penalty would tie it to the demos' states.

    A landing and a crash both terminate, and only the demos tell them apart. If it is `selective`, only
    endings within a box around the demos' own get that logit, and all others get the worst.
    """

    logit: Tensor  # of the absorbing state, after an ending like the demos'
    worst_logit: Tensor  # after any other ending
    ceiling: Tensor  # the share of its bound that `logit` may reach: -1 if no demo terminates, 1 if all do
    expert_rate: Tensor  # terminations for each transition
    policy_rate: Tensor
    centre: Tensor  # of the box, in standardised states
    reach: Tensor

    def __init__(self, state_size: int, selective: bool) -> None:
        super().__init__()
        self.selective = selective
        for name in ("logit", "worst_logit", "expert_rate", "policy_rate"):
            self.register_buffer(name, torch.zeros(()))
        self.register_buffer("ceiling", torch.tensor(-1.0 if selective else 1.0))
        self.register_buffer("centre", torch.zeros(state_size))
        self.register_buffer("reach", torch.zeros(state_size))

    def forward(self, last_state: Tensor) -> Tensor:
        """The absorbing state's logit, given the last state that was acted on. Many logs lack the next."""
        if not self.selective:
            return self.logit
        return self.worst_logit.lerp(self.logit, self.likeness(last_state))

    def likeness(self, last_state: Tensor) -> Tensor:
        """1 within the box. It falls smoothly outside, so that a soft crash is better than a hard one."""
        outside = ((last_state - self.centre).abs() - self.reach).relu().amax(-1)
        return (-default.ENDING_SHARPNESS * outside.square()).exp()

    def expect(self, rate: float) -> None:
        """Take the demos' rate of terminations, which is also the first guess at the policy's."""
        self.expert_rate.fill_(rate)
        self.policy_rate.fill_(rate)

    def enclose(self, last_states: Tensor, share: float) -> None:
        """`last_states` has the last, or the last few, of each demo that terminates: this `share` of them."""
        low, high = last_states.flatten(0, -2).aminmax(dim=0)
        self.centre.copy_((low + high) / 2)
        self.reach.copy_((high - low) / 2 + default.ENDING_MARGIN * (high - low + 1) / len(last_states))
        # An ending that most demos avoid is a slip, and the policy is not paid to make it as often.
        self.ceiling.fill_(2 * share - 1)

    def update(self, states: Tensor, terminated: Tensor, mean_logit: Tensor, least_bound: float) -> None:
        """Follow a batch of the policy's transitions, to which the discriminator gave `mean_logit`.

        For a lone state, the logistic loss is least at the log ratio of its frequency on the two sides.
        """
        if self.selective:
            terminated = terminated * self.likeness(states)
        self.policy_rate.lerp_(terminated.mean(), 1 / default.END_RATE_UPDATES)
        log_ratio = (self.expert_rate / (self.policy_rate + 1e-9)).log()
        # A tight bound keeps terminal rewards from swamping the critic. It gives way for a policy
        # that is far from the demos, which would otherwise do better by falling.
        bound = (-default.FAR_POLICY_FACTOR * mean_logit).clamp(min=least_bound)
        self.logit.copy_(log_ratio.clamp(-bound, bound * self.ceiling))
        self.worst_logit.copy_(-bound)


def _check(config: RewardConfig, spaces: Spaces) -> None:
    if max(config.columns, default=0) >= spaces.obs_size:
        raise InputError(
            f"discriminator.columns names column {max(config.columns)}, but the observation's columns "
            f"are 0 to {spaces.obs_size - 1}."
        )
    if config.network == "residual" and len(set(config.hidden)) != 1:
        raise InputError(
            f"Residual blocks need one width, and discriminator.hidden is {list(config.hidden)}."
        )
