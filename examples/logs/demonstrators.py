"""Demonstrators whose rewards are known, for trying `irl infer`. Value iteration makes each soft-optimal.

python -m examples.logs.demonstrators lever lever.csv
"""

import csv
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import logsumexp, softmax

GAMMA, STEPS = 0.9, 100
NOISES, NOISE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)

Array = np.ndarray


@dataclass(frozen=True)
class Demonstrator:
    """Its functions take the two columns of the state, and then the action."""

    columns: tuple[str, str, str]
    grids: tuple[Array, Array]
    actions: Array  # whole numbers are options, and others are the middles of equal bins
    starts: tuple[tuple[float, float], tuple[float, float]]
    move: Callable[[Array, Array, Array, Array], tuple[Array, Array]]  # given a standard normal draw too
    features: Callable[[Array, Array, Array], dict[str, Array]]
    weights: dict[str, float]
    formulas: dict[str, str]  # the same features, as `irl infer` takes them
    constants: dict[str, float]
    hazard: Callable[[Array, Array, Array], Array | float] = lambda *_: 0.0  # the chance of an ending

    def q(self, value: Array, first: Array, second: Array) -> Array:
        """[..., actions]"""
        step = np.broadcast_arrays(first[..., None], second[..., None], self.actions)
        reward = sum(self.weights[name] * own for name, own in self.features(*step).items())
        later = 0.0
        for noise, weight in zip(NOISES, NOISE_WEIGHTS / NOISE_WEIGHTS.sum(), strict=True):
            moved = zip(self.move(*step, noise), self.grids, strict=True)
            places = [(column - grid[0]) / (grid[1] - grid[0]) for column, grid in moved]
            later += weight * map_coordinates(value, places, order=1, mode="nearest")
        return reward + GAMMA * (1 - self.hazard(*step)) * later

    @cached_property
    def value(self) -> Array:
        states = np.meshgrid(*self.grids, indexing="ij")
        value = np.zeros_like(states[0])
        for _ in range(60):
            value = logsumexp(self.q(value, *states), axis=-1)
        return value

    def write_log(self, path: Path | str, episodes: int = 20, seed: int = 0) -> None:
        rng, rows = np.random.default_rng(seed), []
        first, second = (rng.uniform(*bounds, episodes) for bounds in self.starts)
        going = np.ones(episodes, bool)
        for _ in range(STEPS):
            policy = softmax(self.q(self.value, first, second), axis=-1)
            action = self.actions[(policy.cumsum(-1) > rng.random((episodes, 1))).argmax(-1)]
            if action.dtype.kind == "f":
                action += (self.actions[1] - self.actions[0]) * rng.uniform(-0.5, 0.5, episodes)
            ends = rng.random(episodes) < self.hazard(first, second, action)
            rows += [(n, first[n], second[n], action[n], int(ends[n])) for n in np.flatnonzero(going)]
            first, second = self.move(first, second, action, rng.normal(size=episodes))
            going &= ~ends
        with Path(path).open("w", newline="") as file:
            csv.writer(file).writerows(
                [("episode", *self.columns, "terminated"), *sorted(rows, key=lambda r: r[0])]
            )


def swing(angle: Array, spin: Array, torque: Array, noise: Array) -> tuple[Array, Array]:
    spin = 0.9 * spin + 0.3 * (torque - 2 * np.sin(angle)) + 0.1 * noise
    return angle + 0.3 * spin, spin


def wear_out(wear: Array, price: Array, repair: Array, noise: Array) -> tuple[Array, Array]:
    """A machine is left alone (0), serviced (1) or replaced (2)."""
    left = wear * np.choose(repair, [1, 0.5, 0])
    return left + 0.2 + 0.1 * left, 0.2 + 0.8 * price + 0.15 * noise


# Holds a heavy lever at an angle of 1.
lever = Demonstrator(
    ("angle", "spin", "torque"),
    (np.linspace(-3, 4.5, 76), np.linspace(-4, 4, 61)),
    np.linspace(-3.875, 3.875, 32),
    starts=((-1.5, 2), (-1, 1)),
    move=swing,
    features=lambda angle, spin, torque: {
        "aim": np.cos(angle - 1),
        "calm": -(spin**2),
        "effort": -(torque**2),
    },
    weights={"aim": 4.0, "calm": 0.5, "effort": 0.5},
    formulas={"aim": "cos(angle - target)", "calm": "-spin**2", "effort": "-torque**2"},
    constants={"target": 1.0},
)

# Keeps a machine, whose replacement has a price that drifts.
mechanic = Demonstrator(
    ("wear", "price", "repair"),
    (np.linspace(0, 5, 101), np.linspace(-0.5, 2.5, 31)),
    np.arange(3),
    starts=((0, 2), (0.5, 1.5)),
    move=wear_out,
    features=lambda wear, price, repair: {
        "wear": -(wear**2),
        "service": -1.0 * (repair == 1),
        "replacement": -price * (repair == 2),
    },
    weights={"wear": 0.5, "service": 2.0, "replacement": 4.0},
    formulas={"wear": "-wear**2", "service": "-(repair == 1)", "replacement": "-price * (repair == 2)"},
    constants={},
)

# The same, where a worn machine may break for good.
gambler = replace(mechanic, hazard=lambda wear, price, repair: 0.04 * wear * (repair == 0))

if __name__ == "__main__":
    {"lever": lever, "mechanic": mechanic, "gambler": gambler}[sys.argv[1]].write_log(sys.argv[2])
