"""PPO for an actor with memory, which learns from short sequences in place of single steps."""

import torch
from torch import Tensor

from irl.agents.ppo import PPO, Rollout
from irl.config.agents import PPOConfig
from irl.core.batch import Batch
from irl.core.optim import Adam
from irl.nets.actor import Actor
from irl.nets.distributions import Distribution
from irl.nets.memory import Memory

ACTOR, CRITIC = 0, 1


class RecurrentPPO(PPO):
    """The critic has a memory of its own. An entry of its rollouts is a sequence, [steps, ...].

    There, each observation is followed by whether its episode ends, and by both states before it.
    """

    carried: Tensor  # both states as the next rollout begins, [2, n_envs, size]

    def __init__(self, actor: Actor, config: PPOConfig, gamma: float) -> None:
        super().__init__(actor, config, gamma)
        assert actor.memory
        self.critic_memory = actor.new_memory()
        self.memories: tuple[Memory, Memory] = actor.memory, self.critic_memory
        self.critic_optimizer = Adam(self.critic, self.critic_memory, max_grad_norm=config.max_grad_norm)
        self.minibatch_size = max(config.batch_size // config.sequence_steps, 1)
        self.register_buffer("carried", torch.zeros(2, config.n_envs, actor.config.memory))

    def policy(self, obs: Tensor) -> Distribution:
        return self.actor(self._states(ACTOR, obs))

    def standardised_value(self, obs: Tensor) -> Tensor:
        return self.critic(self._states(CRITIC, obs)).squeeze(-1)

    @torch.no_grad()
    def rollout(self, window: Batch) -> Rollout:
        """The weights have not changed since the actor played, so its states can be found again."""
        seen, ended = self.actor.normalizer(window.obs), torch.maximum(window.terminated, window.truncated)
        after = torch.stack(
            [
                memory.unroll(seen, ended, state)
                for memory, state in zip(self.memories, self.carried, strict=True)
            ]
        )
        passed_on = after * (1 - ended).unsqueeze(-1)
        before = torch.cat([self.carried[:, None], passed_on[:, :-1]], dim=1)
        self.carried.copy_(passed_on[:, -1])

        beyond = self.critic_memory(self.actor.normalizer(window.next_obs), after[CRITIC])
        values = (self.critic(state).squeeze(-1) for state in (after[CRITIC], beyond))
        rollout = self.targets(window, self.actor(after[ACTOR]).log_prob(window.action), *values)
        rollout = rollout._replace(obs=torch.cat([window.obs, ended.unsqueeze(-1), *before], dim=-1))

        # A last sequence that would fall short begins earlier.
        total, length = len(ended), min(self.config.sequence_steps, len(ended))
        steps = torch.arange(0, total, length).clamp(max=total - length)[:, None] + torch.arange(length)
        return Rollout(*(field[steps].transpose(1, 2).flatten(0, 1) for field in rollout))

    def _states(self, whose: int, sequences: Tensor) -> Tensor:
        size = self.actor.config.memory
        obs, ended, *before = sequences.transpose(0, 1).split([self.actor.obs_size, 1, size, size], dim=-1)
        states = self.memories[whose].unroll(self.actor.normalizer(obs), ended.squeeze(-1), before[whose][0])
        return states.transpose(0, 1)
