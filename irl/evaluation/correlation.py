"""How closely a learned reward follows the true one."""

import numpy as np
from scipy.stats import rankdata


def pearson(learned: np.ndarray, true: np.ndarray) -> float | None:
    """None where either side is constant, which leaves it undefined."""
    if len(true) < 2 or np.ptp(learned) == 0 or np.ptp(true) == 0:
        return None
    return float(np.corrcoef(learned, true)[0, 1])


def spearman(learned: np.ndarray, true: np.ndarray) -> float | None:
    return pearson(rankdata(learned), rankdata(true))
