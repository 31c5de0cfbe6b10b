"""RLlib's APPO learns from a reward that was learned here, and never sees the env's own.

Run it with `python examples/rllib/our_reward.py`, after `pip install ".[rllib]"`.
"""

from pathlib import Path

import gymnasium as gym
from local_ray import local_ray, make_env, train_appo

import irl


def main(out: str = "runs/rllib-reward", steps: int = 60_000, seed: int = 0) -> float:
    env = make_env()
    expert = env.unwrapped.greedy_action
    demos = irl.record(expert, make_env, episodes=50, seed=seed)
    irl.train(demos, make_env, method="concave", steps=10_000, seed=seed, out=out, force=True)
    folder = Path(out).resolve()  # each env runner loads the file, so on a cluster they must all see it

    def rewarded_env() -> gym.Env:
        return irl.LearnedReward(make_env(), irl.load_reward(folder))

    with local_ray():
        policy = train_appo(rewarded_env, steps, seed)

    players = policy, expert, lambda obs: env.action_space.sample()
    learned, best, chance = (irl.evaluate(each, make_env, episodes=100)["mean_return"] for each in players)
    return (learned - chance) / (best - chance)


if __name__ == "__main__":
    print(f"Score: {main():.2f}")
