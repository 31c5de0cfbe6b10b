"""Whether the actions depend on values beside the observation, by linear fits to a sample of the rows."""

import numpy as np

from irl.core.seeding import stream
from irl.core.trees import Tree, named_leaves
from irl.demos.dataset import Demos

COMPARED_ROWS = 1000
LEAST_GAIN, CLEAR_GAIN = 0.1, 0.5  # shares of the error: for what is named as a goal, and for any other key
ROUNDING = 1e-9  # of the actions' variance
SHUFFLES = 5
MOST_PRODUCTS = 200


class ActionFit:
    def __init__(self, demos: Demos) -> None:
        self.demos, self.rows = demos, np.arange(0, demos.steps, 1 + demos.steps // COMPARED_ROWS)
        self.observed, self.actions = self.sample(demos.observations), self.sample(demos.actions)

    def sample(self, tree: Tree) -> np.ndarray:
        """A column of ones, and then its own. Pictures are left out."""
        leaves = [leaf[self.rows] for _, leaf in named_leaves(tree, "") if np.ndim(leaf) in (1, 2)]
        return _finite(np.column_stack([np.ones(len(self.rows)), *leaves]))

    def observes(self, columns: np.ndarray) -> bool:
        return {own.tobytes() for own in columns.T} <= {own.tobytes() for own in self.observed.T}

    def gains_by(self, columns: np.ndarray) -> bool:
        return self._error(columns) < (1 - LEAST_GAIN) * self._error(columns[:, :0])

    def needs(self, labels: np.ndarray) -> bool:
        """Whether these, one for each episode, explain the actions far better than they do when shuffled.

        An id also tells episodes apart, but does so in any order.
        """
        labels = labels.reshape(self.demos.episodes, -1)[:, :MOST_PRODUCTS]
        episode = self.demos.episode_ends.searchsorted(self.rows, side="right")
        is_text = labels.dtype.kind in "SU"
        if not is_text and self.observes(_finite(labels[episode])):
            return False
        kinds, kind = np.unique(labels, axis=0, return_inverse=True)
        if is_text or 2 * len(kinds) <= len(labels):
            labels = kind.reshape(-1, 1) == np.arange(len(kinds))[:MOST_PRODUCTS]
        # A task often changes how the observation is answered, so the fit is given their products.
        factors = self.observed[:, : MOST_PRODUCTS // labels.shape[1], None]

        def error(labels: np.ndarray) -> float:
            return self._error((factors * _finite(labels[episode, None])).reshape(len(episode), -1))

        rng, own = stream(0, "labels"), error(labels)
        return all(own < (1 - CLEAR_GAIN) * error(rng.permutation(labels)) for _ in range(SHUFFLES))

    def _error(self, further: np.ndarray) -> float:
        known = np.hstack([self.observed, further])
        fitted = known @ np.linalg.lstsq(known, self.actions, rcond=None)[0]
        return float(np.square(self.actions - fitted).mean() + ROUNDING * self.actions.var(axis=0).mean())


def _finite(values: np.ndarray) -> np.ndarray:
    """In single precision, so that two copies of a column compare equal."""
    return np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0).astype(float)
