"""Catches observations that have the env's shape, and another unit or offset.

A column that no action moves, such as a goal, follows any law. So these go by the starts and the ranges too.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from irl.core.actions import NO_BOUND
from irl.core.spaces import RESIDUE
from irl.demos.check.findings import Finding
from irl.demos.check.law import usual_size
from irl.demos.check.mends import Mend
from irl.demos.check.probe import Probe, thinned
from irl.demos.check.voting import Comparison
from irl.demos.source import listed

OTHER_UNIT, SURELY_OTHER_UNIT = 8, 30  # sizes this many times apart
FAR_APART = 20  # a gap of this many ranges is no late start

Pair = tuple[np.ndarray, np.ndarray]  # of the demos, and of the env
Rescaling = Callable[[np.ndarray], np.ndarray]


def scale_findings(probe: Probe, log: Comparison | None, moves_tell: bool) -> list[Finding]:
    """Demos may start late, and an expert goes where a replay does not, so it takes two signs to say so.

    The first is that the demos do not start as the env does. The second is one that a late start lacks.
    """
    measured = slice(len(probe.columns.names))
    if not probe.columns.names:
        return []
    demos, first = probe.demos, probe.logged(probe.first_rows)
    logged = probe.columns.observations(demos.observations, thinned(np.arange(demos.steps)))[:, measured]
    seen, starts = probe.seen[:, measured], (first.before[:, measured], probe.resets[:, measured])
    moves = (first.moves[:, measured], probe.first_moves[:, measured]) if probe.moved else None

    running = _has_running_statistics(probe)
    odd = (np.ptp(logged, 0) > 0) & ~_is_standard(logged, 0.5) if running else _differ(*starts)
    # A column that always starts at one value is judged by its first move, unless the actions explain that.
    if moves and (moves_tell or odd.any()):
        odd |= (np.ptp(starts[1], 0) == 0) & _differ(*moves)
    # A column of zeros has no scale, and may be another's rounding error.
    odd &= (_size(logged) > RESIDUE) & (_size(seen) > RESIDUE)
    if not odd.any():
        return []

    rescalings = [_standardiser(logged)]
    if moves and len(starts[0]) >= 3:
        rescalings.append(_onto(starts, moves, odd))

    unlawful = odd & ~_lawful(log, len(odd))
    has_other_size = partial(_has_other_size, probe, (logged, seen), starts, moves)
    # A late start makes most columns odd, and a replay may never move some of them, such as a door's.
    few, shown = odd.mean() <= 0.5, 4 * _size(starts[1]) > _size(seen)
    fixed = ~np.vstack(moves).any(0) if moves else False
    gaps = _gaps(probe, logged, seen, starts, odd)
    is_normalised = running or _one_is_normalised(probe, logged, starts, odd)
    is_rescaled = any(_fits_once_rescaled(log, rescale, starts) for rescale in rescalings)
    is_other_unit = is_rescaled or has_other_size(unlawful & shown & (few | fixed), SURELY_OTHER_UNIT)
    clear = is_normalised or is_other_unit or bool((gaps > FAR_APART)[np.ptp(seen, 0) > 0].any())
    if not (clear or gaps.any() or has_other_size(unlawful & (few | shown), OTHER_UNIT)):
        return []
    column = odd.argmax()
    cure = (
        "The env normalises observations by running statistics, which no demos can share. Remove that "
        "wrapper and give raw demos: irl normalises observations itself."
        if running
        else "Check that both have the same units and offset, and that neither is normalised."
    )
    text = (
        f"The demos' observations are on another scale than those of {probe.env_name}, in "
        f"{named(probe, odd)}. Column {probe.columns.names[column]} spans {_span(logged[:, column])} in the "
        f"demos, and {_span(seen[:, column])} in the env. {cure}"
    )
    return [Finding(text, clear, of_degree=not (is_normalised or is_other_unit))]


def _has_running_statistics(probe: Probe) -> bool:
    """As Gymnasium's NormalizeObservation keeps them. Frozen ones are a scale like any other."""
    env, switch = probe.env, "update_running_mean"
    is_frozen = env.has_wrapper_attr(switch) and not env.get_wrapper_attr(switch)
    return env.has_wrapper_attr("obs_rms") and not is_frozen


def _differ(logged: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """For each column, whether a few values lie beside a sample, or are too small or close to be like it."""
    margin, count = _width(seen) / 4, len(logged)
    beside = ((logged < seen.min(0) - margin) | (logged > seen.max(0) + margin)).mean(0) > 1 / 3
    rare = (0.005 / count) ** (1 / (count - 1)) if count > 1 else 0  # a share of the range, by chance
    return beside | (4 * _size(logged) < _size(seen)) | (np.ptp(logged, 0) < rare * np.ptp(seen, 0))


def _one_is_normalised(probe: Probe, logged: np.ndarray, starts: Pair, odd: np.ndarray) -> bool:
    """The demos alone are standard, or the env has statistics and they are not, or it starts as if so."""
    start, reset = starts
    if probe.env.has_wrapper_attr("obs_rms"):
        return bool((odd & ~_is_standard(logged, 0.5)).mean() > 0.5)
    if _is_standard(logged, 0.1).sum() > 0.8 * np.count_nonzero(np.ptp(logged, 0)):
        return True
    return bool(odd.sum() >= 5 and 4 * _differ(_standardiser(logged)(start), reset).sum() <= odd.sum())


def _gaps(probe: Probe, logged: np.ndarray, seen: np.ndarray, starts: Pair, odd: np.ndarray) -> np.ndarray:
    """How many ranges lie between the two sides of each column, where a late start gives fewer."""
    start, reset = starts
    gaps = np.maximum(logged.min(0) - seen.max(0), seen.min(0) - logged.max(0))
    gaps = gaps / np.maximum(np.maximum(_width(logged), _width(seen)), RESIDUE)
    # An offset leaves the spread of the starts as it is.
    alike = (np.abs(np.ptp(start, 0) - np.ptp(reset, 0)) < np.ptp(reset, 0) / 2)[odd].all()
    low, high = probe.columns.bounds
    allowed = (np.maximum(-low, high) < NO_BOUND) & ((low <= logged) & (logged <= high)).all(0)
    return np.where(odd & ~allowed & (gaps > (1 if alike else 4)), gaps, 0)


def _fits_once_rescaled(log: Comparison | None, rescale: Rescaling, starts: Pair) -> bool:
    """Brought to the env's scale, rescaled demos follow its law, and late ones do not."""
    if log is None or _differ(rescale(starts[0]), starts[1]).mean() > 0.5:
        return False
    measured = starts[0].shape[1]

    def change(values: np.ndarray) -> np.ndarray:
        return np.hstack([rescale(values[:, :measured]), values[:, measured:]])

    ends = change(np.ones((2, log.misses.shape[1])) * [[0], [1]] * log.law.usual + log.steps.before[0])
    grown = np.divide(log.law.usual, ends[1] - ends[0], out=np.ones(ends.shape[1]), where=ends[1] > ends[0])
    mend = Mend(
        "",
        "",
        lambda steps: steps._replace(before=change(steps.before), after=change(steps.after)),
        shrinks=grown,
    )
    return log.vote(mend).carried and log.left_by(mend) < 0.25


def _lawful(log: Comparison | None, measured: int) -> np.ndarray:
    """A column that follows the env's law has its unit."""
    if log is None:
        return np.zeros(measured, bool)
    return (log.law.holds & (usual_size(log.misses) < 2 * log.law.noise))[:measured]


def _has_other_size(
    probe: Probe, values: Pair, starts: Pair, moves: Pair | None, odd: np.ndarray, factor: float
) -> bool:
    """Another unit shows alike in the values, in the starts and in the first moves."""
    pairs = [values, starts, moves] if moves else [values, starts]
    ours, theirs = np.array([[*map(_size, pair)] for pair in pairs]).swapaxes(0, 1)
    exceeds, smaller = ours >= factor * theirs, (factor * ours <= theirs).all(0)
    larger = np.where(theirs[1] > 0, exceeds[:2].all(0), exceeds.all(0))  # moves matter where starts are zero
    if moves:  # a late start does not narrow a column that stays as it began, such as a goal
        narrow, wide = np.sort([np.ptp(side, 0) for side in starts], axis=0)
        smaller |= ~np.vstack(moves).any(0) & (narrow > 0) & (wide > factor * narrow)
    smaller &= _seldom_meet(*starts) | (np.ptp(starts[1], 0) == 0)
    # Values may also be small by chance, in a joint that the expert keeps still, or once it has settled.
    telling = probe.demos.actions is not None and (len(starts[0]) >= 4 or smaller.all())
    is_smaller = telling and 3 * smaller[odd].sum() >= odd.sum()
    return bool(odd.any() and (larger[odd].any() or is_smaller))


def _seldom_meet(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For each column, whether most of one sample lies outside the other. A few outliers are no unit."""

    def share_within(values: np.ndarray, sample: np.ndarray) -> np.ndarray:
        margin = np.ptp(sample, 0) / 4
        return ((sample.min(0) - margin <= values) & (values <= sample.max(0) + margin)).mean(0)

    return np.minimum(share_within(ours, theirs), share_within(theirs, ours)) < 0.25


def _onto(starts: Pair, moves: Pair, columns: np.ndarray) -> Rescaling:
    """Takes these columns of the demos' starts to the env's. The first moves give the unit of a fixed one."""
    start, reset = starts
    ours, theirs = np.where(np.ptp(reset, 0) > 0, [start.std(0), reset.std(0)], [*map(_size, moves)])
    factor = np.divide(theirs, ours, out=np.ones_like(ours), where=(ours > 0) & (theirs > 0))
    return lambda values: np.where(columns, (values - start.mean(0)) * factor + reset.mean(0), values)


def _standardiser(logged: np.ndarray) -> Rescaling:
    return lambda values: (values - logged.mean(0)) / np.where(np.ptp(logged, 0) > 0, logged.std(0), 1)


def _is_standard(values: np.ndarray, tolerance: float) -> np.ndarray:
    return (np.abs(values.mean(0)) < tolerance) & (np.abs(values.std(0) - 1) < tolerance)


def _size(values: np.ndarray) -> np.ndarray:
    return np.abs(values).max(0)


def _width(values: np.ndarray) -> np.ndarray:
    """That of a constant is what rounding may do to it."""
    return np.where(np.ptp(values, 0) > 0, np.ptp(values, 0), 0.02 * _size(values))


def named(probe: Probe, columns: np.ndarray) -> str:
    return f"column{'s' * (int(columns.sum()) > 1)} {listed(np.array(probe.columns.names)[columns])}"


def _span(values: np.ndarray) -> str:
    """With enough digits to tell its ends apart."""
    digits = 3 + int(np.log10(max(1, _size(values) / (np.ptp(values) or np.inf))))
    return f"{values.min():.{digits}g} to {values.max():.{digits}g}"
