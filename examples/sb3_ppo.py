"""Someone else's training loop: GAIL with Stable-Baselines3's PPO as the generator.

Run it with `python examples/sb3_ppo.py`, after `pip install stable-baselines3`.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import irl

ENV, GAMMA, ENVS, ROLLOUT_STEPS = "Pendulum-v1", 0.95, 8, 256


class Remembering(gym.Wrapper):
    """Notes each transition, beneath the vector env, where no reset hides an episode's last observation."""

    def __init__(self, env: gym.Env, transitions: list) -> None:
        super().__init__(env)
        self.transitions = transitions

    def reset(self, **options):
        self.obs, info = self.env.reset(**options)
        return self.obs, info

    def step(self, action):
        next_obs, reward, terminated, truncated, info = self.env.step(action)
        self.transitions.append((self.obs, action, next_obs, terminated))
        self.obs = next_obs
        return next_obs, reward, terminated, truncated, info


def main(out: str = "runs/sb3-ppo", steps: int = 120_000, seed: int = 0) -> float:
    torch.set_num_threads(1)
    demos, transitions, rng = irl.record(ENV, episodes=10, seed=seed), [], np.random.default_rng(seed)
    reward = irl.AdversarialReward(demos, ENV, method="gail", gamma=GAMMA, seed=seed)
    envs = DummyVecEnv([lambda: irl.LearnedReward(Remembering(gym.make(ENV), transitions), reward)] * ENVS)
    ppo = PPO("MlpPolicy", envs, 1e-3, n_steps=ROLLOUT_STEPS, batch_size=256, gamma=GAMMA, seed=seed)

    while ppo.num_timesteps < steps:
        ppo.learn(ENVS * ROLLOUT_STEPS, reset_num_timesteps=False)
        columns = [np.array(column) for column in zip(*transitions, strict=True)]
        for rows in rng.integers(len(transitions), size=(50, 128)):
            reward.update(*(column[rows] for column in columns))
        transitions.clear()

    reward.save(Path(out, "reward.safetensors"))
    learned = irl.evaluate(lambda obs: ppo.predict(obs, deterministic=True)[0], ENV, episodes=30)
    expert = irl.evaluate(ENV, episodes=30)
    chance = irl.evaluate(lambda obs: rng.uniform(-2, 2, 1), ENV, episodes=30)
    return (learned["mean_return"] - chance["mean_return"]) / (expert["mean_return"] - chance["mean_return"])


if __name__ == "__main__":
    print(f"Score: {main():.2f}")
