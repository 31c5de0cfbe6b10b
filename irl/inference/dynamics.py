"""What would have followed each candidate action, as learned from the steps that were taken."""

from collections.abc import Callable

import numpy as np

from irl.inference.choices import Choices, Steps
from irl.inference.regression import Basis, Ridge

# From flat states, actions and next states to some values for each.
OfTransitions = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Designs:
    """The regressors of the `known` steps, and of every candidate. Each discrete option has its own model."""

    def __init__(
        self, known: Steps, state: np.ndarray, choices: Choices, measured: np.ndarray, continuous: bool
    ) -> None:
        self.known, self.actions = known, choices.actions
        self.models = 1 if continuous else choices.actions.shape[1]
        self.state = np.broadcast_to(state[:, None], (*choices.actions.shape[:2], state.shape[1]))
        if continuous:
            pairs = np.hstack([known.state, known.action])
            basis = Basis(pairs, np.concatenate([measured, np.ones(known.action.shape[1], bool)]))
            self.of_known, self.model = basis(pairs), np.zeros(len(pairs), int)
            executed = choices.actions.clip(known.action.min(0), known.action.max(0))
            self.of_candidates = basis(np.concatenate([self.state, executed], axis=-1))
        else:
            basis = Basis(known.state, measured)
            self.of_known, self.model = basis(known.state), (known.action @ choices.actions[0].T).argmax(1)
            self.of_candidates = basis(state)[:, None]
        self.plain, self.all_measured = basis.plain, bool(measured.all())


class _Regression:
    """From a target's values in some of the known steps, to its expectation there and for every candidate."""

    def __init__(self, designs: Designs, rows: np.ndarray, free: int) -> None:
        self.designs, self.design, model = designs, designs.of_known[rows], designs.model[rows]
        self.groups = [model == own for own in range(designs.models)]
        # An option that always ends the episode shows no next state.
        self.ridges = [Ridge(self.design[group], free) if group.any() else None for group in self.groups]

    def __call__(self, targets: np.ndarray, prune: bool = False) -> tuple[np.ndarray, np.ndarray]:
        fitted, candidates = np.zeros_like(targets), []
        for group, ridge in zip(self.groups, self.ridges, strict=True):
            coefficients = np.zeros((self.design.shape[1], targets.shape[1]))
            if ridge:
                coefficients = ridge.coefficients(targets[group], prune)
            fitted[group] = self.design[group] @ coefficients
            candidates.append(np.tensordot(self.designs.of_candidates, coefficients, 1))
        return fitted, np.concatenate(candidates, axis=1)


class Dynamics:
    def __init__(self, designs: Designs, rows: np.ndarray, endings: bool) -> None:
        """It learns from these `rows` of the known steps, and with `endings` also when an episode ends."""
        self.designs, known = designs, designs.known
        moved = rows & known.has_successor
        self.steps = known.at(moved)
        changes = self.steps.following - self.steps.state
        fitted, change = _Regression(designs, moved, designs.plain)(changes, prune=designs.all_measured)
        self.fitted, self.following = self.steps.state + fitted, designs.state + change
        self.remainder = _Regression(designs, moved, free=1)
        self.ending = np.zeros((*change.shape[:2], 1))
        if endings:
            _, chances = _Regression(designs, rows, designs.plain)(known.ended[rows, None].astype(float))
            self.ending = chances.clip(0, 1)

    def expected(self, function: OfTransitions) -> np.ndarray:
        """[steps, candidates, values]. What chance adds to the value at the mean is regressed too.

        So the noise needs no model of its own, and may have any shape.
        """
        steps, designs = self.steps, self.designs
        at_mean = function(designs.state, designs.actions, self.following)
        real, modelled = (function(steps.state, steps.action, own) for own in (steps.following, self.fitted))
        if np.array_equal(real, modelled):
            return at_mean
        _, added = self.remainder(real - modelled)
        return at_mean + added
