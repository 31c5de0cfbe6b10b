"""A policy of RLlib's APPO is the expert: it is recorded, and then imitated without cloning.

Run it with `python examples/rllib/our_expert.py`, after `pip install ".[rllib]"`.
"""

import gymnasium as gym
from local_ray import local_ray, train_appo

import irl

ENV = "irl/PointMass-v0"


def main(out: str = "runs/rllib-expert", steps: int = 100_000, seed: int = 0) -> float:
    with local_ray():
        expert = train_appo(lambda: gym.make(f"irl:{ENV}"), steps, seed, gamma=0.8)

    # Any function from an observation to an action is a policy, also as DAgger's `expert`.
    demos = irl.record(expert, ENV, episodes=10, seed=seed)
    print(f"The expert's mean return: {demos.returns.mean():.1f}")
    return irl.train(demos, config="no-cloning", steps=steps // 10, seed=seed, out=out, force=True).score


if __name__ == "__main__":
    print(f"Score: {main():.2f}")
