"""The cross-entropy method, over sequences of actions in [-1, 1]."""

from collections.abc import Callable

import numpy as np

from irl.config.agents import MPCConfig


def best_plan(
    returns_of: Callable[[np.ndarray], np.ndarray],
    mean: np.ndarray,
    proposals: np.ndarray,
    config: MPCConfig,
    rng: np.random.Generator,
) -> np.ndarray:
    """Refit a Gaussian to the best candidates a few times, and give its mean, [horizon, action_size].

    `returns_of` takes [N, horizon, action_size]. `proposals` take the places of some first candidates.
    """
    std, kept = np.full_like(mean, config.std), proposals
    blur = _smoothing(len(mean), config.smoothness)
    sharpen = np.linalg.inv(blur)  # the deviations are those of the noise before it is smoothed
    for _ in range(config.iterations):
        noise = std * rng.standard_normal((config.candidates, *mean.shape), dtype=np.float32)
        candidates = (mean + blur @ noise).clip(-1, 1)
        candidates[-1] = mean
        candidates[: len(kept)] = kept
        returns = returns_of(candidates)
        best = np.argsort(-returns)[: config.elites]
        # A plan that leaves the reward's domain gives NaN, which sorts last.
        if len(elites := candidates[best[~np.isnan(returns[best])]]):
            mean, std, kept = elites.mean(0), (sharpen @ elites).std(0), elites[:1]
    return mean


def _smoothing(steps: int, correlation: float) -> np.ndarray:
    """Turns white noise into an autoregressive series of the same variance.

    White noise mostly cancels out over a plan, so it hardly tries where a steady push would lead.
    """
    lags = np.arange(steps)[:, None] - np.arange(steps)
    gains = np.where(np.arange(steps) == 0, 1, np.sqrt(1 - correlation**2))
    return (np.tril(correlation ** np.abs(lags)) * gains).astype(np.float32)
