"""Does the env answer the demos' actions as the log says that it did? If not, what would mend the log?"""

from itertools import chain
from typing import NamedTuple

import numpy as np

from irl.core.seeding import stream
from irl.demos.check.findings import Finding
from irl.demos.check.law import Law
from irl.demos.check.mends import Mend, action_mends, observation_mends
from irl.demos.check.openings import STEPS, fitting_mends
from irl.demos.check.probe import Probe, thinned
from irl.demos.check.voting import APART, LEAST_VOTES, Comparison, own_episodes

SCREENED = 8  # missed steps, of which a mend must win one to be put to the vote
USELESS = 0.75  # the error, in usual moves, of a fit that predicts nothing


class Diagnosis(NamedTuple):
    finding: Finding
    mend: Mend | None = None
    complete: bool = False  # whether the mended steps follow the law in every column


def diagnose(probe: Probe, log: Comparison) -> Diagnosis | None:
    if len(log.missed) < LEAST_VOTES / 2 or probe.demos.actions is None:
        return None
    if not (log.law.exact or (log.law.noise < USELESS * log.law.usual).any()):
        return None
    return _best_mend(probe, log) or _unexplained(probe, log)


def opening_findings(probe: Probe, log: Comparison, first: Diagnosis | None) -> list[Finding]:
    """A second opinion where the law is only a fit, unless it would repeat the `first`."""
    if log.law.exact or probe.demos.actions is None or (first and first.complete):
        return []
    fitting = [mend for mend in fitting_mends(probe) if not log.vote(mend).defeated]
    if not fitting or (first and first.mend and first.finding.clear and first.mend.cause == fitting[0].cause):
        return []
    return [_finding(probe, fitting, f"The episodes' first {STEPS} steps", clear=True)]


def _best_mend(probe: Probe, log: Comparison) -> Diagnosis | None:
    missed = log.missed
    some, carried = Comparison(log.law, log.steps.at(thinned(missed, SCREENED))), []
    for mend in chain(action_mends(probe.columns, log.steps), observation_mends(probe.columns)):
        vote = log.needs(mend) if some.vote(mend).mended else None
        if vote:
            carried.append((mend, vote, log.mended(mend)))
    if not carried:
        return None

    # Where the action is a speed, say, doubling it and doubling a step's length come to the same.
    least = min(mended.distance for *_, mended in carried)
    best = [(mend, vote, mended) for mend, vote, mended in carried if mended.distance < 1.05 * least + 0.01]
    mend, vote, mended = best[0]
    # A rough fit can be wrong all along one short stretch.
    clear = log.law.exact or bool(log.law.holds.any()) or vote.mended >= 2 * LEAST_VOTES
    steps = f"Of {vote.cast} steps that can tell, {vote.mended}"
    finding = _finding(probe, [other for other, *_ in best], steps, clear)
    return Diagnosis(finding, mend, len(mended.missed) < len(missed) / 4)


def _finding(probe: Probe, fitting: list[Mend], steps: str, clear: bool) -> Finding:
    """Names the first of the mends, and a rival that has another cause."""
    mend = fitting[0]
    text = f"{mend.cause}. {steps} fit {probe.env_name} only {mend.fit}."
    rivals = [other for other in fitting if other.cause != mend.cause]
    if rivals:
        text += f" They also fit {rivals[0].fit}."
    if probe.spaces.images and not probe.columns.names:
        text += " This was judged by the images, so check too that they are not flipped."
    return Finding(text, clear, mend.of_degree)


def _unexplained(probe: Probe, log: Comparison) -> Diagnosis | None:
    if not log.law.holds.any() or not (_actions_do_nothing(log) or _moves_are_absent(log)):
        return None
    if log.is_beyond_fit or _env_lacks_moves_too(log.law):
        return None
    text = (
        f"The demos do not follow the physics of {probe.env_name}: their actions have another effect "
        "there than in the log. Check --env and --env-kwargs, that an action means the same in both, such "
        "as a target or a change, and that the values are neither normalised nor in another order."
    )
    return Diagnosis(Finding(text))


def _actions_do_nothing(log: Comparison) -> bool:
    """Whether a step's own action explains it little better than another step's does."""
    law, steps = log.law, log.steps
    unrelated = steps._replace(actions=stream(0, "probe").permutation(steps.actions))
    misses = (log.misses / law.noise)[:, law.holds]
    gaps = misses - (law.misses(unrelated) / law.noise)[:, law.holds]
    sizes = np.linalg.norm(gaps, axis=1)
    telling = sizes > 2 * APART
    # Where the actions hardly vary, the few large effects are the fit's own errors.
    if telling.sum() < 2 * LEAST_VOTES or sizes.mean() < APART:
        return False
    # Of a robot with several motors, one column alone may be held still by a contact, as a gripper's is.
    if not law.exact and (np.abs(gaps).mean(0) > 1).sum() < min(2, steps.actions.shape[1]):
        return False
    misses, gaps = misses[telling], gaps[telling]
    ours, theirs, effects = (np.linalg.norm(values, axis=1) for values in (misses, misses - gaps, gaps))
    surest = slice(max(LEAST_VOTES, len(ours) // 5))
    is_better = (2 * ours < theirs).mean() > (2 * theirs < ours).mean() + 0.25
    is_better_where_sure = 2 * ours[surest].sum() < theirs[surest].sum()
    is_law_wild = not law.exact and np.median(ours) > 10 * np.median(effects)
    # A robot with some motors switched off still follows the others.
    is_partly_followed = (5 * np.abs(misses).mean(0) < np.abs(misses - gaps).mean(0)).mean() > 0.2
    if is_better or is_better_where_sure or is_law_wild or is_partly_followed:
        return False
    return _least_share(2 * misses, gaps) > 0.4  # of the actions' effect, that the log lacks


def _moves_are_absent(log: Comparison) -> bool:
    """Whether the log lacks most of the moves that the law predicts, in the steps that it is surest of."""
    absent, predicted = _absent_moves(log, surest=max(2 * LEAST_VOTES, len(log.misses) // 2))
    if len(absent) < 2 * LEAST_VOTES:
        return False
    # Further from the replays, a contact that the fit does not know of may be what holds the log still.
    nearest = slice(LEAST_VOTES)
    is_absent_nearby = log.law.exact or _least_share(absent[nearest], predicted[nearest]) > 0.3
    return is_absent_nearby and _least_share(absent, predicted) > 0.6


def _env_lacks_moves_too(law: Law) -> bool:
    """As it does in some episodes, if each reset draws another gain."""
    episodes = (_absent_moves(episode) for episode in own_episodes(law))
    return any(len(absent) >= LEAST_VOTES and _least_share(absent, of) > 0.6 for absent, of in episodes)


def _absent_moves(log: Comparison, surest: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """What each step lacks of its predicted move, and that move, where it is of a usual size."""
    law = log.law
    misses, moves = (
        values[:surest, law.holds] / law.usual[law.holds] for values in (log.misses, log.steps.moves)
    )
    predicted = moves - misses
    sizes = np.linalg.norm(predicted, axis=1) / np.sqrt(law.holds.sum())
    usual = (sizes > 0.2) & (law.exact | (sizes < 5))  # larger ones are the law's own wildness
    return -misses[usual], predicted[usual]


def _least_share(values: np.ndarray, of: np.ndarray) -> float:
    """The slope of one on the other, less two standard errors. Noise in a log only widens these."""
    slope = (values * of).sum() / (of**2).sum()
    return float(slope - 2 * np.linalg.norm(((values - slope * of) * of).sum(1)) / (of**2).sum())
