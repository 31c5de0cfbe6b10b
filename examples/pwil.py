"""A method of your own: primal Wasserstein imitation learning (Dadashi et al., 2021).

Each step of an episode carries its share of mass to the nearest demo transitions that have room left, and is
rewarded for how short the way was. That depends on the episode so far, so the reward is stored as it happens.

Run it with `python examples/pwil.py`.
"""

import torch
from torch import Tensor, nn

import irl
from irl.extend import Context, Learner, Method, Signal, stored_reward


class PWIL(Method):
    scale: float = 2.0  # the reward of a step that lands on a demo
    sharpness: float = 0.7  # how fast it falls with the distance

    needs = ("actions",)

    def build(self, context: Context) -> Signal:
        return Signal(stored_reward, [Coupling(context, self)])


class Coupling(Learner):
    name = "pwil"

    def __init__(self, context: Context, settings: PWIL) -> None:
        self.context, self.settings = context, settings
        demos = context.all_demos()
        self.atoms = torch.cat([demos.obs, demos.action], dim=-1)
        self.std = self.atoms.std(0) + 1e-6
        # What changes belongs in a module, so that it is checkpointed: here, each env's room at each atom.
        self.state = nn.Module()
        self.state.register_buffer("room", torch.ones(context.config.n_envs, len(self.atoms)))

    def update(self, steps: range) -> dict[str, Tensor]:
        new = self.context.latest(len(steps))
        points = torch.cat([new.obs, new.action], dim=-1)
        distances = torch.cdist(points / self.std, self.atoms / self.std) / points.shape[1] ** 0.5
        mass = len(self.atoms) / self.context.env.time_limit  # in atoms
        costs = []
        for step, distance, ended in zip(steps, distances, new.terminated + new.truncated, strict=True):
            room = self.state.room[step % len(self.state.room)]  # the envs take turns
            distance, nearest = distance.sort()
            before = room[nearest].cumsum(0) - room[nearest]
            moved = (mass - before).clamp(min=0).minimum(room[nearest])
            room[nearest] -= moved
            costs.append((moved * distance).sum() / mass)
            if ended:
                room.fill_(1)
        cost = torch.stack(costs)
        self.context.store_rewards(self.settings.scale * (-self.settings.sharpness * cost).exp())
        return {"cost": cost.mean()}


def main(out: str = "runs/pwil", steps: int = 12_000, seed: int = 0) -> float | None:
    return irl.train(
        env="Pendulum-v1", method=PWIL(), cloning={"steps": 0, "weight": 0}, steps=steps, seed=seed, out=out
    ).score


if __name__ == "__main__":
    print(f"Score: {main():.2f}")
