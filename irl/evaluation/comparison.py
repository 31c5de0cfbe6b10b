"""A run's final, cloned and favourite policies side by side, and what their episodes allow us to claim."""

import json
import math
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import msgspec
from msgspec import Struct

from irl.core.origin import References
from irl.errors import InputError
from irl.evaluation.intervals import CONFIDENCE, Estimate, Sample
from irl.io.files import read_json, require_format
from irl.io.outputs import atomic_write

FORMAT, VERSION = "irl-comparison", 1

# The favourite is the policy that the evaluations during training ranked highest.
FINAL, CLONE, FAVOURITE = "final", "clone", "favourite"

# Measures have the names of their metrics.
SUCCESS, SCORE, RETURN, MATCH, DISTANCE = "success_rate", "score", "eval_return", "match", "demo_distance"
SUCCESS_ONCE = "success_once"  # at any step. It is told, and ranks nothing.
SCALED = (SUCCESS, SCORE, MATCH)  # those that run from 0 to 1, so that a difference can be called small

NEGLIGIBLE = 0.05  # a difference between policies
NEAR = 0.1  # a shortfall from the demos that still counts as their level
SURE = 0.999  # for looks before the last (Haybittle and Peto), which then hardly add to the errors
PROBABLE = 0.8  # that an earlier policy beats the final one, if it is to be kept as the best

Finding = Literal["better", "worse", "same", "open"]


class Trial(Struct, frozen=True):
    """How one policy did."""

    step: int
    episodes: int
    samples: dict[str, Sample]  # by measure

    @classmethod
    def of_row(cls, row: dict[str, Any], episodes: int, references: References | None) -> Self:
        """From an evaluation during training, of which the metrics keep only a summary."""
        spread = row.get("eval_std")
        spreads = {RETURN: spread}
        if references and row.get(SCORE) is not None and spread is not None:
            spreads[SCORE] = spread / abs(references.demo_return - references.random_return)
        samples = {
            name: Sample(row[name], spreads.get(name), episodes, binary=name == SUCCESS)
            for name in (SUCCESS, SCORE, RETURN, MATCH, DISTANCE)
            if row.get(name) is not None
        }
        return cls(row["step"], episodes, samples)


class Claim(NamedTuple):
    measure: str
    difference: Estimate
    finding: Finding


class Comparison(Struct, frozen=True):
    trials: dict[str, Trial]
    demos: dict[str, float] = {}  # their success rate and return, where those are known
    references: References | None = None
    seeds: list[int | None] = []  # of the fresh episodes; empty where the run's evaluations stand in
    best: str | None = None  # the policy that best.safetensors holds
    demo_returns: Sample | None = None
    reverted: bool = False  # whether policy.safetensors holds that one too

    @property
    def final(self) -> Trial:
        return self.trials[FINAL]

    @property
    def fresh(self) -> bool:
        return bool(self.seeds)

    @property
    def measures(self) -> list[str]:
        """Those that rank the policies, with the weightiest first."""
        everywhere = set.intersection(*(set(trial.samples) for trial in self.trials.values()))
        known = [SUCCESS] if SUCCESS in everywhere else []
        scale = self.references
        if SCORE in everywhere and not (scale and scale.demo_return < scale.random_return):
            known.append(SCORE)
        elif RETURN in everywhere and self._pays():
            known.append(RETURN)
        return known or [name for name in (MATCH, DISTANCE) if name in everywhere][:1]

    def between(self, first: str, second: str, confidence: float = CONFIDENCE) -> list[Claim]:
        """For each measure, how the first policy does beside the second."""
        claims = []
        for name in self.measures:
            difference = self.trials[first].samples[name].minus(self.trials[second].samples[name], confidence)
            claims.append(Claim(name, difference, _finding(name, difference)))
        return claims

    def beside_demos(self, confidence: float = CONFIDENCE) -> list[Claim]:
        """Whether the final policy reaches the demos' level. Without marks, they count as all successes."""
        samples = self.final.samples
        levels = {SUCCESS: self.demos.get(SUCCESS, 1.0)} if SUCCESS in samples else {}
        if SCORE in self.measures:
            levels[SCORE] = 1.0
        elif RETURN in self.measures and self._knows_demos_return():
            levels[RETURN] = self.demos[RETURN]
        elif MATCH in samples and not levels:
            levels[MATCH] = 1.0

        claims = []
        for name, level in levels.items():
            value, low, high = samples[name].estimate(confidence)
            if name == RETURN and self.demo_returns:
                value, low, high = _widened(
                    Estimate(value, low, high), self.demo_returns.estimate(confidence)
                )
            if low is None or high is None:
                claims.append(Claim(name, Estimate(value - level, None, None), "open"))
                continue
            least = level - NEAR if name in SCALED else level
            finding: Finding = "same" if low >= least else "worse" if high < least else "open"
            claims.append(Claim(name, Estimate(value - level, low - level, high - level), finding))
        return claims

    def winner(self, favourite: str) -> str:
        """The final policy, unless an earlier one is probably better. Without intervals, the favourite."""
        spread_known = any(self.final.samples[name].std is not None for name in self.measures)
        if self.final.episodes < 2 or not (spread_known or SUCCESS in self.measures):
            return favourite
        ahead = [name for name in self.trials if name != FINAL and self._probably_beats_final(name)]
        return max(ahead, key=self._gains, default=FINAL)

    def fell_behind_its_start(self) -> bool:
        """By the env's own measures. Likeness to the demos is too blunt to undo a training for."""
        is_judged = CLONE in self.trials and not {MATCH, DISTANCE} & set(self.measures)
        return is_judged and self._probably_beats_final(CLONE)

    def undecided(self) -> list[str]:
        """The policies of which more episodes could still change what is claimed."""
        names = []
        if CLONE in self.trials and _is_open(self.between(FINAL, CLONE, SURE)):
            names.append(CLONE)
        if FAVOURITE in self.trials and _is_open(self.between(FAVOURITE, FINAL, SURE)):
            names += [FAVOURITE] if max(self._gains(FAVOURITE)) > 0 else []
        is_open = standing(self.beside_demos(SURE)) == "open"
        return [FINAL, *names] if names or is_open or self._success_is_vague() else []

    def save(self, path: Path) -> None:
        """The claims follow from the rest, and are written for other programs."""
        pairs = {f"{name} - {FINAL}": self.between(name, FINAL) for name in self.trials if name != FINAL}
        claims = [
            {"of": pair, "measure": claim.measure, **claim.difference._asdict(), "finding": claim.finding}
            for pair, own in (pairs | {f"{FINAL} - demos": self.beside_demos()}).items()
            for claim in own
        ]
        record = {"format": FORMAT, "format_version": VERSION, "claims": claims, **msgspec.to_builtins(self)}
        with atomic_write(path) as partial:
            partial.write_text(json.dumps(record) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        record = read_json(path)
        require_format(path, record, FORMAT, VERSION)
        try:
            comparison = msgspec.convert(record, cls)
        except msgspec.ValidationError as error:
            raise InputError(f"{path} is damaged: {error}") from error
        if not {FINAL, comparison.best or FINAL} <= comparison.trials.keys():
            raise InputError(f"{path} is damaged: a policy's trial is missing.")
        return comparison

    def _knows_demos_return(self) -> bool:
        """A log may hold zeros in place of rewards. Real ones are the most that an env of costs can give."""
        return RETURN in self.demos and (self.demos[RETURN] != 0 or self.final.samples[RETURN].mean <= 0)

    def _success_is_vague(self) -> bool:
        if SUCCESS not in self.final.samples:
            return False
        _, low, high = self.final.samples[SUCCESS].estimate()
        return low is None or high is None or high - low > 2 * NEAR

    def _pays(self) -> bool:
        """An env that has no reward may give zeros."""
        returns = [trial.samples[RETURN] for trial in self.trials.values()]
        return any(sample.mean or sample.std for sample in returns)

    def _gains(self, name: str) -> list[float]:
        return [_sign(claim.measure) * claim.difference.value for claim in self.between(name, FINAL)]

    def _probably_beats_final(self, name: str) -> bool:
        """A lesser measure decides only where the policy is not behind in a weightier one."""
        for measure, (value, low, high), _ in self.between(name, FINAL, PROBABLE):
            sign = _sign(measure)
            if sign * value < 0 or low is None or high is None:
                return False
            if min(sign * low, sign * high) > 0:
                return True
        return False


def standing(claims: list[Claim]) -> Finding | None:
    """A policy is at the demos' level only if it is so by every measure."""
    findings = [claim.finding for claim in claims]
    order: tuple[Finding, ...] = "worse", "open", "same"
    return next((finding for finding in order if finding in findings), None)


def _widened(own: Estimate, level: Estimate) -> Estimate:
    """A few demos give their level only roughly, and a return has no margin that would absorb that."""
    if own.low is None or own.high is None or level.low is None:
        return Estimate(own.value, None, None)
    reach = level.value - level.low
    below, above = math.hypot(own.value - own.low, reach), math.hypot(own.high - own.value, reach)
    return Estimate(own.value, own.value - below, own.value + above)


def _is_open(claims: list[Claim]) -> bool:
    """Whether the weightiest measure that does not tie is unsettled."""
    return next((claim.finding for claim in claims if claim.finding != "same"), None) == "open"


def _finding(measure: str, difference: Estimate) -> Finding:
    _, low, high = difference
    if low is None or high is None:
        return "open"
    if max(-low, high) <= (NEGLIGIBLE if measure in SCALED else 0):
        return "same"
    if low <= 0 <= high:
        return "open"
    return "better" if _sign(measure) * low > 0 else "worse"


def _sign(measure: str) -> int:
    return -1 if measure == DISTANCE else 1
