"""A reward that is a weighted sum of the user's own features. `irl infer` fits it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor

from irl.config.default import RewardConfig
from irl.core.batch import Batch
from irl.core.parts import Part, flatten, nest, unflatten
from irl.core.protocols import State
from irl.core.spaces import Spaces
from irl.core.trees import Tree
from irl.errors import InputError
from irl.rewards.expressions import Formula, as_name
from irl.rewards.formula import checked_formula
from irl.rewards.network import RewardNet

FEATURES_KIND = "features"
ENDING = "ending"  # the feature that is 1 where an episode terminates

Feature = str | Callable[[Any, Any, Any], Any]
Reader = Callable[..., np.ndarray]


class Columns(NamedTuple):
    """A name for each number or choice."""

    observed: list[str]
    acted: list[str]

    @classmethod
    def of(cls, spaces: Spaces, given: Mapping[str, list[str]]) -> Self:
        """`given` has the demos' own names, by the path of their array."""

        def names(parts: Sequence[Part], root: str, stem: str) -> Iterator[str]:
            for part in parts:
                count, path = math.prod(part.space.shape or ()), [*map(str, part.path)]
                if len(own := given.get("/".join([root, *path]), [])) == count:
                    yield from map(as_name, own)
                elif count == 1 and (path or not part.space.shape):
                    yield as_name("_".join(path) or stem)
                else:
                    yield from (as_name("_".join([*(path or [stem]), str(n)])) for n in range(count))

        observed = names(spaces.parts, "observations", "obs")
        return cls([*observed], [*names(spaces.coding.parts, "actions", "action")])


class Features:
    """They take flat transitions in the env's units, in which a discrete value is one-hot."""

    def __init__(
        self,
        definitions: Mapping[str, Feature],
        constants: Mapping[str, float],
        spaces: Spaces,
        columns: Columns,
    ) -> None:
        self.definitions, self.constants = dict(definitions), dict(constants)
        self.spaces, self.columns = spaces, columns
        observed, acted = [*_readers(spaces.parts)], [*_readers(spaces.coding.parts)]
        following = [f"next_{name}" for name in columns.observed]
        # For each name: which of the state, the action and the next state holds it, and how to read it.
        self.readers: dict[str, tuple[int, Reader]] = {}
        for side, names, own in (
            (2, following, observed),
            (0, columns.observed, observed),
            (1, columns.acted, acted),
        ):
            self.readers |= {name: (side, reader) for name, reader in zip(names, own, strict=True)}
        self.formulas = {
            name: self._parsed(name, own) for name, own in definitions.items() if isinstance(own, str)
        }
        for name in constants:
            if name in self.readers:
                raise InputError(f"The constant {name!r} has a column's name. Give it another.")
            if not any(name in formula.names for formula in self.formulas.values()):
                raise InputError(f"No formula uses the constant {name!r}.")
            if not any(name in formula.sloped for formula in self.formulas.values()):
                raise InputError(
                    f"The constant {name!r} is only a threshold, which has no slope to fit by. Write its "
                    f"value in, or soften the step, as in tanh((x - {name}) / 0.1)."
                )

    @property
    def texts(self) -> dict[str, str | None]:
        """A function is code, and so has none."""
        return {name: own if isinstance(own, str) else None for name, own in self.definitions.items()}

    def _parsed(self, name: str, text: str) -> Formula:
        try:
            formula = Formula(text, [*self.readers, *self.constants])
        except InputError as error:
            raise InputError(f"The feature {name!r} is not a valid formula. {error}") from error
        spelled = [*self.columns.observed, *self.columns.acted]
        for used in sorted(formula.names):
            if spelled.count(used) > 1:
                raise InputError(f"The feature {name!r} uses {used!r}, and several columns are spelled so.")
        return formula

    def __call__(
        self, state: np.ndarray, action: np.ndarray, following: np.ndarray, constants: np.ndarray
    ) -> np.ndarray:
        """[..., features]"""
        sides = [side.reshape(-1, side.shape[-1]) for side in (state, action, following)]

        def lookup(name: str) -> Any:
            if name in self.constants:
                return constants[[*self.constants].index(name)]
            side, read = self.readers[name]
            return read(sides[side]).astype(float, copy=False)

        values = np.empty((len(sides[0]), len(self.definitions)))
        with np.errstate(all="ignore"):
            for column, (name, own) in zip(values.T, self.definitions.items(), strict=True):
                if isinstance(own, str):
                    column[:] = self.formulas[name].evaluate(lookup)
                else:
                    column[:] = checked_formula(own, f"feature {name!r}", finite=False)(*self._raw(*sides))
        return values.reshape(*state.shape[:-1], -1)

    def flat(self, obs: Tree, action: Tree, next_obs: Tree) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """No action is clipped, since a formula holds beyond the demos' range."""
        state, following = (
            flatten(self.spaces.observation, own, "observation", float) for own in (obs, next_obs)
        )
        acted = self.spaces.coding.flat(action).astype(float)
        return state, acted.reshape(*state.shape[:-1], -1), following

    def _raw(self, state: np.ndarray, action: np.ndarray, following: np.ndarray) -> tuple[Tree, Tree, Tree]:
        def tree(space: Space, parts: Sequence[Part], flat: np.ndarray) -> Tree:
            return nest(space, (_leaf(part, flat) for part in parts))

        obs, next_obs = (tree(self.spaces.observation, self.spaces.parts, own) for own in (state, following))
        return obs, tree(self.spaces.action, self.spaces.coding.parts, action), next_obs


def _readers(parts: Sequence[Part]) -> Iterator[Reader]:
    """For each number or choice, a function that takes its values from flat rows."""
    for part in parts:
        for entry in range(math.prod(part.space.shape or ())):
            yield lambda flat, part=part, entry=entry: _leaf(part, flat).reshape(len(flat), -1)[:, entry]


def _leaf(part: Part, flat: np.ndarray) -> np.ndarray:
    """Numbers keep their double precision, which derivatives need."""
    own = flat[:, part.columns]
    return own.reshape(-1, *part.space.shape) if isinstance(part.space, Box) else unflatten(part.space, own)


class FeatureNet(RewardNet):
    """`weights` has one for each feature, and may have one for `ENDING`. It computes in NumPy."""

    def __init__(
        self,
        features: Features,
        weights: Mapping[str, float],
        constants: Mapping[str, float],
        gamma: float,
        level: float = 0,
    ) -> None:
        with torch.random.fork_rng(devices=[]):
            super().__init__(features.spaces, RewardConfig(network="linear"), gamma)
        self.named, self.weights, self.constants = features, dict(weights), dict(constants)
        self.level = level  # of every step
        self.ending = 0.0 if ENDING in features.definitions else self.weights.get(ENDING, 0.0)

    def of_raw(self, obs: Tree, action: Tree, next_obs: Tree, terminated: Any) -> np.ndarray:
        named = self.named
        values = named(*named.flat(obs, action, next_obs), np.array([*self.constants.values()]))
        weighted = values @ [self.weights[name] for name in named.definitions]
        return weighted + self.level + self.ending * np.asarray(terminated)

    def forward(self, batch: Batch, shaped: bool = True) -> Tensor:
        spaces = self.spaces
        obs, next_obs = (
            spaces.decode_obs(own[:, -spaces.obs_size :].numpy()) for own in (batch.obs, batch.next_obs)
        )
        action = spaces.decode_action(batch.action.numpy())
        return torch.from_numpy(self.of_raw(obs, action, next_obs, batch.terminated.numpy())).float()

    def absorbing_reward(self, last_obs: Tensor) -> float:
        return self.ending * (1 - self.gamma) / self.gamma if self.gamma else 0.0

    def contents(self) -> State:
        header = {"kind": FEATURES_KIND, "spaces": self.named.spaces.state(), "gamma": self.gamma}
        fitted = {
            "weights": [*self.weights.items()],
            "constants": [*self.constants.items()],
            "level": self.level,
        }
        return (
            header
            | {"features": [*self.named.texts.items()], "columns": self.named.columns._asdict()}
            | fitted
        )

    @classmethod
    def restored(cls, saved: State, functions: Mapping[str, Feature]) -> Self:
        definitions = {}
        for name, formula in saved["features"]:
            if formula is None and name not in functions:
                raise InputError(
                    f"The feature {name!r} is a Python function, which a reward file does not hold. "
                    f"Load it with irl.load_reward(path, features={{{name!r}: function}})."
                )
            definitions[name] = functions[name] if formula is None else formula
        constants = {name: float(value) for name, value in saved["constants"]}
        weights = {name: float(value) for name, value in saved["weights"]}
        spaces, columns = Spaces.restored(saved["spaces"]), Columns(**saved["columns"])
        features = Features(definitions, constants, spaces, columns)
        return cls(features, weights, constants, saved["gamma"], float(saved.get("level", 0)))
