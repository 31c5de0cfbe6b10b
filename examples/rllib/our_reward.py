"""RLlib's APPO learns from a reward that was learned here, and never sees the env's own.

Run it with `python examples/rllib/our_reward.py`, after `pip install ".[rllib]"`.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
from local_ray import local_ray, train_appo

import irl

ENV = "irl/PointMass-v0"


def expert(position: np.ndarray) -> np.ndarray:
    return (4 * ([0, 0.6] - position)).clip(-1, 1)


def main(out: str = "runs/rllib-reward", steps: int = 100_000, seed: int = 0) -> float:
    demos = irl.record(expert, ENV, episodes=10, seed=seed)
    irl.train(demos, method="concave", steps=steps // 10, seed=seed, out=out, force=True)
    folder = Path(out).resolve()  # each env runner loads the file, so on a cluster they must all see it

    def make_env() -> gym.Env:
        return irl.LearnedReward(gym.make(ENV), irl.load_reward(folder))

    with local_ray():
        policy = train_appo(make_env, steps, seed, gamma=0.8)

    rng = np.random.default_rng(seed)
    players = policy, expert, lambda obs: rng.uniform(-1, 1, 2)
    learned, best, chance = (irl.evaluate(player, ENV, episodes=30)["mean_return"] for player in players)
    return (learned - chance) / (best - chance)


if __name__ == "__main__":
    print(f"Score: {main():.2f}")
