"""A policy of RLlib's APPO is the expert: it is recorded, and then imitated.

Run it with `python examples/rllib/our_expert.py`, after `pip install ".[rllib]"`.
"""

from local_ray import local_ray, make_env, train_appo

import irl


def main(out: str = "runs/rllib-expert", steps: int = 60_000, seed: int = 0) -> float:
    with local_ray():
        expert = train_appo(make_env, steps, seed)

    # Any function from an observation to an action is a policy, also as DAgger's `expert`.
    demos = irl.record(expert, make_env, episodes=100, seed=seed)
    print(f"The expert's mean return: {demos.returns.mean():.1f}")
    return irl.train(
        demos, make_env, steps=10_000, eval={"episodes": 100}, seed=seed, out=out, force=True
    ).score


if __name__ == "__main__":
    print(f"Score: {main():.2f}")
