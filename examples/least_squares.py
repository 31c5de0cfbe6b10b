"""A discriminator of your own: a new network, and the least-squares loss and reward of Peng et al., 2021.

Run it with `python examples/least_squares.py`.
"""

from torch import Tensor, nn

import irl


def least_squares(expert_logits: Tensor, policy_logits: Tensor) -> Tensor:
    """The demos' target is 1, and the policy's -1."""
    return (expert_logits - 1).square().mean() + (policy_logits + 1).square().mean()


def closeness(logits: Tensor) -> Tensor:
    return (1 - (logits - 1).square() / 4).clamp(min=0)


def make_net(input_size: int) -> nn.Module:
    return nn.Sequential(nn.Linear(input_size, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 1))


def main(out: str = "runs/least-squares", steps: int = 10_000, seed: int = 0) -> float | None:
    run = irl.train(
        env="Pendulum-v1",
        method="gail",
        discriminator={"loss": least_squares, "reward": closeness, "network": make_net},
        cloning={"steps": 0, "weight": 0},
        steps=steps,
        seed=seed,
        out=out,
    )
    return run.score


if __name__ == "__main__":
    print(f"Score: {main():.2f}")
