"""An agent of your own: CrossQ (Bhatt et al., 2024), SAC with batch-normalised critics and no target network.

Run it with `python examples/crossq.py`.
"""

import torch
from torch import Tensor, nn

import irl
from irl.extend import Adam, Agent, Context, Learner, Signal


class CrossQ(Agent):
    width: int = 64
    batch_size: int = 128
    lr: float = 1e-3
    temperature: float = 0.1

    def learners(self, context: Context, signal: Signal) -> list[Learner]:
        return [CrossQLearner(context, signal, self)]


class CrossQLearner(Learner):
    name = "agent"

    def __init__(self, context: Context, signal: Signal, settings: CrossQ) -> None:
        self.context, self.reward, self.settings = context, signal.reward, settings
        self.actor, inputs = context.actor, context.actor.obs_size + context.spaces.action_size
        self.critics = nn.ModuleList(critic(inputs, settings.width) for _ in range(2))
        self.critic_optimizer, self.actor_optimizer = Adam(self.critics), Adam(self.actor)
        self.step = context.compile(self._step)

    def update(self, steps: range) -> dict[str, Tensor]:
        context, size, metrics = self.context, self.settings.batch_size, {}
        for _ in context.updates_due(steps, per_step=1):
            noise = self.actor.noise(context.rng, (2, size))
            metrics = self.step(context.sample_replay(size), noise, torch.tensor(self.settings.lr))
        return metrics

    def _step(self, rows: Tensor, noise: Tensor, lr: Tensor) -> dict[str, Tensor]:
        batch, temperature = self.context.unpack(rows), self.settings.temperature
        with torch.no_grad():
            reward = self.reward(batch)
            next_action, next_log_prob = self.actor(batch.next_obs).sample_with_log_prob(noise[0])
        # One pass over both, so that the batch statistics cover what the targets see.
        both = torch.cat([batch.obs, batch.next_obs]), torch.cat([batch.action, next_action])
        q, next_q = self.q(*both, training=True).chunk(2, dim=1)
        value = next_q.detach().amin(0) - temperature * next_log_prob
        critic_loss = (
            (q - reward - self.context.config.gamma * (1 - batch.terminated) * value).square().mean()
        )
        self.critic_optimizer.minimize(critic_loss, lr)

        action, log_prob = self.actor(batch.obs).sample_with_log_prob(noise[1])
        actor_loss = (temperature * log_prob - self.q(batch.obs, action, training=False).amin(0)).mean()
        self.actor_optimizer.minimize(actor_loss, lr)
        return {"critic_loss": critic_loss.detach(), "actor_loss": actor_loss.detach()}

    def q(self, obs: Tensor, action: Tensor, training: bool) -> Tensor:
        inputs = torch.cat([self.actor.normalizer(obs), action], dim=-1)
        return torch.stack([net.train(training)(inputs).squeeze(-1) for net in self.critics])


def critic(inputs: int, width: int) -> nn.Module:
    hidden = [(nn.Linear(size, width), nn.ReLU(), nn.BatchNorm1d(width)) for size in (inputs, width)]
    return nn.Sequential(*hidden[0], *hidden[1], nn.Linear(width, 1))


def main(out: str = "runs/crossq", steps: int = 12_000, seed: int = 0) -> float | None:
    return irl.train(
        env="Pendulum-v1", agent=CrossQ(), cloning={"steps": 0, "weight": 0}, steps=steps, seed=seed, out=out
    ).score


if __name__ == "__main__":
    print(f"Score: {main():.2f}")
