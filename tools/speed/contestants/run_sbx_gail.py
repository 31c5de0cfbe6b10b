"""DAC on SBX's SAC: python run_sbx_gail.py ENV DEMOS.npz SEED EVERY

The settings are those that github.com/Kaixhin/imitation-learning tuned for GAIL from five episodes.
It trains until it is stopped, and is evaluated every EVERY steps.
"""

import json
import sys
import time
from itertools import count
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from sbx import SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

BATCH, UPDATES_AT_ONCE = 1024, 20  # SBX is fastest with several updates in one compiled call
HIDDEN, GRADIENT_PENALTY, ENTROPY_BONUS = 64, 0.2799, 0.2415
OPTIMIZER = optax.adamw(2.778e-4, weight_decay=8.466)


class Absorbing(gym.Wrapper):
    """A termination leads to a state of zeros, which a further column marks, and which leads to itself."""

    info: dict[str, Any]

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(
            -np.inf, np.inf, (gym.spaces.flatdim(env.observation_space) + 1,)
        )
        self.absorbing, self.ended = np.eye(gym.spaces.flatdim(self.observation_space))[-1], False

    def reset(self, **options: Any) -> Any:
        (obs, info), self.ended = self.env.reset(**options), False
        return np.append(obs, 0), info

    def step(self, action: Any) -> Any:
        if self.ended:
            return self.absorbing, 0.0, False, True, self.info
        obs, reward, self.ended, truncated, self.info = self.env.step(action)
        return self.absorbing if self.ended else np.append(obs, 0), reward, False, truncated, self.info


def logits(weights: Any, rows: Any) -> Any:
    """One hidden layer, with spectral normalisation."""
    first, bias, last, last_bias = weights
    hidden = jax.nn.relu(rows @ first / jnp.linalg.norm(first, 2) + bias)
    return hidden @ last / jnp.linalg.norm(last) + last_bias


def mixup_loss(weights: Any, expert: Any, own: Any, key: Any) -> Any:
    shares = jax.random.uniform(key, (2, BATCH, 1))
    mixed, penalised = shares * expert + (1 - shares) * own
    logit = logits(weights, mixed)
    entropy = optax.sigmoid_binary_cross_entropy(logit, jax.nn.sigmoid(logit))
    slopes = jax.grad(lambda rows: logits(weights, rows).sum())(penalised)
    loss = optax.sigmoid_binary_cross_entropy(logit, shares[0, :, 0]) - ENTROPY_BONUS * entropy
    return (loss + GRADIENT_PENALTY * jnp.square(slopes).sum(1)).mean()


@jax.jit
def learn_and_reward(state: Any, expert: Any, batches: Any) -> Any:
    def update(state: Any, own: Any) -> Any:
        weights, moments, key = state
        key, drawing, mixing = jax.random.split(key, 3)
        gradient = jax.grad(mixup_loss)(weights, jax.random.choice(drawing, expert, (BATCH,)), own, mixing)
        change, moments = OPTIMIZER.update(gradient, moments, weights)
        weights = optax.apply_updates(weights, change)
        return (weights, moments, key), logits(weights, own)

    return jax.lax.scan(update, state, batches)


class Relabelling(ReplayBuffer):
    """Each batch trains the discriminator, whose logit is then its reward."""

    def __init__(self, *arguments: Any, expert: np.ndarray, seed: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        key, first, last = jax.random.split(jax.random.key(seed), 3)
        matrix = jax.nn.initializers.orthogonal()(first, (expert.shape[1], HIDDEN))
        weights = matrix, jnp.zeros(HIDDEN), jax.random.normal(last, HIDDEN) / HIDDEN**0.5, jnp.zeros(())
        self.expert, self.state = jnp.asarray(expert), (weights, OPTIMIZER.init(weights), key)

    def sample(self, batch_size: int, env: Any = None) -> Any:
        drawn = super().sample(batch_size, env)
        drawn.actions.mul_(1 - drawn.observations[:, -1:])  # none is taken in the absorbing state
        rows = torch.cat([drawn.observations, drawn.actions], dim=1).unflatten(0, (-1, BATCH))
        self.state, rewards = learn_and_reward(self.state, self.expert, rows.numpy())
        return drawn._replace(rewards=torch.from_numpy(np.array(rewards)))


def main(env: str, demos_file: str, seed: int, every: int) -> None:
    demos = np.load(demos_file)
    columns, actions = demos["obs"].shape[1], demos["acts"].shape[1]
    absorbed = np.eye(columns + 1 + actions)[[columns] * demos["dones"].sum()]
    expert = np.vstack([np.c_[demos["obs"], np.zeros(len(demos["obs"])), demos["acts"]], absorbed])
    agent = SAC(
        "MlpPolicy",
        make_vec_env(env, seed=seed, wrapper_class=Absorbing),
        learning_rate=2.532e-4,
        learning_starts=10_000,
        batch_size=BATCH,
        gamma=0.9774,
        tau=1 - 0.9711,
        target_entropy=-0.8084 * actions,
        train_freq=UPDATES_AT_ONCE,
        gradient_steps=UPDATES_AT_ONCE,
        replay_buffer_class=Relabelling,
        replay_buffer_kwargs={"expert": expert, "seed": seed},
        seed=seed,
    )
    evaluation_env, eval_seconds = make_vec_env(env, 10, seed + 1000, wrapper_class=Absorbing), 0.0
    for step in count(every, every):
        agent.learn(every, reset_num_timesteps=False)
        began = time.monotonic()
        mean, _ = evaluate_policy(agent, evaluation_env, n_eval_episodes=10)
        eval_seconds += time.monotonic() - began
        print(json.dumps({"step": step, "eval_return": mean, "eval_seconds": eval_seconds}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
