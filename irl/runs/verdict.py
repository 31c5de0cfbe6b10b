"""What a run's evidence says, plainly: how it compares with cloning and the demos, and what to try."""

import math
from typing import Any, NamedTuple

from irl.evaluation.comparison import (
    CLONE,
    DISTANCE,
    FINAL,
    MATCH,
    NEAR,
    NEGLIGIBLE,
    RETURN,
    SCORE,
    SUCCESS,
    SUCCESS_ONCE,
    SURE,
    Claim,
    Comparison,
    standing,
)
from irl.evaluation.intervals import CONFIDENCE, Estimate

# By the rule of three, a failure in one episode of ten can hide in fewer.
ENOUGH_EPISODES = 30

NOUNS = {
    SUCCESS: "success rate",
    SCORE: "score",
    RETURN: "return",
    MATCH: "match",
    DISTANCE: "distance from the demos",
}
CHANGES = {
    "better": "training improved on it",
    "worse": "training lost ground",
    "same": "training kept that level",
    "open": "the difference is too close to tell",
}


class Options(NamedTuple):
    """What the run is, as far as the advice depends on it."""

    imitates: bool = True
    extends: bool = True  # whether it can take more steps
    named_env: bool = True  # whether a command can make its env
    corrects: bool = False  # whether it began from a base, and not from a clone


def verdict(comparison: Comparison, options: Options) -> str | None:
    if not comparison.measures:
        return None
    level = _beside_demos(comparison) if options.imitates else None
    sentences = [
        _result(comparison),
        _lost_success(comparison),
        *_change(comparison, options),
        level,
        _advice(comparison, options),
    ]
    return " ".join(filter(None, sentences))


def verdict_without_env(rows: list[dict[str, Any]]) -> str | None:
    errors = {row["step"]: row["validation_error"] for row in rows if row.get("validation_error") is not None}
    untrained = errors.pop(0, math.inf)
    if not errors:
        return None
    least, latest = min(errors.values()), errors[max(errors)]
    if least >= untrained:
        found = (
            f"Its held-out error, {latest:.3g}, is no lower than before training, so it has learned "
            "nothing that carries over. Check the warnings of `irl inspect`, or record more demos."
        )
    else:
        found = f"The least error on held-out episodes or stretches is {least:.3g}."
        if latest == least and not rows[-1].get("stopped"):
            found += " It was still falling, so extend the run with `irl resume` and a larger --steps."
    return f"{found} Only an env can show how well the policy acts."


def _result(comparison: Comparison) -> str:
    final = comparison.final
    names = list(dict.fromkeys([*comparison.measures, *(c.measure for c in comparison.beside_demos())]))
    estimates = {name: final.samples[name].estimate() for name in names}
    figures = " and its ".join(f"{NOUNS[name]} is {_shown(name, own)}" for name, own in estimates.items())
    episodes = f"{final.episodes}{' fresh' * comparison.fresh} episode{'s' * (final.episodes > 1)}"
    scale = ", where random play has 0 and the demos 1" if names[-1] in (SCORE, MATCH) else ""
    if names[-1] == RETURN and RETURN in comparison.demos:
        scale = f", where the demos have {_number(RETURN, comparison.demos[RETURN])}"
    has_intervals = any(estimate.low is not None for estimate in estimates.values())
    brackets = " Brackets are 95% intervals." if has_intervals else ""
    whose = "trained correction's" if comparison.reverted else "policy's"
    return f"Over {episodes}, the {whose} {figures}{scale}.{brackets}"


def _lost_success(comparison: Comparison) -> str | None:
    """Some benchmarks count success at any step."""
    samples = comparison.final.samples
    if SUCCESS_ONCE not in samples or samples[SUCCESS_ONCE].mean < samples[SUCCESS].mean + NEGLIGIBLE:
        return None
    return (
        f"It succeeds at some step in {samples[SUCCESS_ONCE].mean:.0%}, but only success that lasts counts."
    )


def _change(comparison: Comparison, options: Options) -> list[str]:
    if CLONE not in comparison.trials:
        return []
    first, *others = comparison.between(FINAL, CLONE)
    clone = _shown(first.measure, comparison.trials[CLONE].samples[first.measure].estimate())
    found = (
        f"{'The base' if options.corrects else 'Cloning'} alone reached a {NOUNS[first.measure]} of {clone}"
    )
    if (episodes := comparison.trials[CLONE].episodes) < comparison.final.episodes:
        found += f" in the first {episodes} episodes"
    if first.difference.low is None:
        return [f"{found}, and without an interval that is too close to tell."]
    sentences = [f"{found}, and {CHANGES[first.finding]}: {_difference(first)}."]
    for claim in others:
        if claim.finding in ("better", "worse"):
            moved = "rose" if claim.finding == "better" else "fell"
            sentences.append(f"The {NOUNS[claim.measure]} {moved} in training: {_difference(claim)}.")
    return sentences


def _beside_demos(comparison: Comparison) -> str | None:
    claims, theirs = comparison.beside_demos(), comparison.demos.get(SUCCESS)
    found, short = standing(claims), [claim.measure for claim in claims if claim.finding == "worse"]
    if short == [SUCCESS] and theirs is None:
        return "It often fails, and the demos have no marks of success to compare that with."
    if SUCCESS in short and theirs is not None:
        return f"It falls short of the demos, of which {theirs:.0%} succeed."
    if SUCCESS in short:
        return f"It often fails, and its {NOUNS[short[-1]]} falls short of the demos'."
    if short:
        return f"Its {NOUNS[short[-1]]} falls short of the demos'."
    if found != "same":
        return found and "Whether it reaches the demos' level is too close to tell."
    if claims[0].measure == SUCCESS and _demos_fail(comparison):
        return f"That is no worse than the demos, but only {theirs:.0%} of those succeed."
    if comparison.final.episodes < ENOUGH_EPISODES:
        return "It is at the demos' level in these episodes, which are too few to show rare failures."
    if claims[0].measure == MATCH:
        return "It behaves much as the demos do."
    return "It does about as well as the demos."


def _advice(comparison: Comparison, options: Options) -> str | None:
    if comparison.best and comparison.reverted:
        step = comparison.trials[comparison.best].step
        kept = f"that of step {step}" if step else "the base, uncorrected"
        advice = " Record more demos, and add them." if options.imitates else ""
        return f"The base probably does better, so the run's policy is {kept}.{advice}"
    if better := _better_file(comparison, options):
        return better
    change = comparison.between(FINAL, CLONE)[0].finding if CLONE in comparison.trials else None
    if change == "worse":
        return "Use the base as it is." if options.corrects else "Use --method bc on this task."
    found = standing(comparison.beside_demos()) if options.imitates else None
    if found == "same" and _demos_fail(comparison):
        return "Learn from the good ones with --select success, or record better demos."
    if found == "open":
        how = "run `irl eval` with more --episodes" if options.named_env else "evaluate more episodes"
        return f"For a closer look, {how}."
    if found != "worse":
        return None
    if not options.extends:
        return "Train with the default method, or record more demos."
    if not options.named_env:
        return "Resume the run with more steps, or record more demos."
    if change == "better":
        return "To go further, extend the run with `irl resume` and a larger --steps, or record more demos."
    return "Check the warnings of `irl inspect --env`, record more demos, or extend it with `irl resume`."


def _better_file(comparison: Comparison, options: Options) -> str | None:
    if comparison.best is None or comparison.best == FINAL:
        return None
    # Episodes that chose a policy also flatter it.
    claims = comparison.between(comparison.best, FINAL, CONFIDENCE if comparison.fresh else SURE)
    name = next((claim.measure for claim in claims if claim.finding == "better"), None)
    if name is None:
        return None
    trial = comparison.trials[comparison.best]
    start = "The base" if options.corrects else "The clone"
    which = start if comparison.best == CLONE else f"The policy of step {trial.step}"
    figure = _shown(name, trial.samples[name].estimate())
    return f"{which} does better, with a {NOUNS[name]} of {figure}, so try best.safetensors."


def _demos_fail(comparison: Comparison) -> bool:
    return comparison.demos.get(SUCCESS, 1) < 1 - NEAR


def _difference(claim: Claim) -> str:
    return _shown(claim.measure, claim.difference, sign="+")


def _shown(measure: str, estimate: Estimate, sign: str = "") -> str:
    value, low, high = (None if each is None else _number(measure, each, sign) for each in estimate)
    return f"{value}" if low is None else f"{value} [{low}, {high}]"


def _number(measure: str, value: float, sign: str = "") -> str:
    if measure == SUCCESS:
        return f"{value:{sign}z.0%}"
    return f"{value:{sign}z.{0 if abs(value) >= 1000 else 2}f}"
