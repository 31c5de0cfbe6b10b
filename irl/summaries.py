"""How results and objects print, at a prompt and on the command line alike."""

import math
from collections.abc import Mapping
from typing import Any

from irl.secrets import masked

MOST_LINES = 50  # of a repr
LEVELS, SPARKLINE_WIDTH = "_.,-~^", 21  # ASCII, which every terminal and pipe can show


class Summarised:
    """Its repr is its summary, cut short and without secrets."""

    def summary(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        try:
            lines = self.summary().splitlines()
        except Exception:  # a debugger shows objects that are half made, and users edit results
            return masked(super().__repr__())
        if len(lines) > MOST_LINES:
            lines[MOST_LINES:] = [f"... and {len(lines) - MOST_LINES} more lines"]
        return masked("\n".join(lines))


class Result(Summarised, dict[str, Any]):
    """A command's `--json` object. `dict(result)` prints every key."""


class Inspection(Result):
    def summary(self) -> str:
        shortest, longest = self["lengths"]
        ends = f"{self['terminated']} terminated, {self['truncated']} truncated"
        rows = [
            ("format", self["format"]),
            ("env", f"{self['env_id'] or 'not named'} {self['env_kwargs'] or ''}"),
            ("episodes", f"{self['episodes']} ({ends})"),
            ("steps", f"{self['steps']} ({shortest} to {longest} in an episode)"),
            ("return", "none" if self["mean_return"] is None else _mean_and_spread(self)),
        ]
        if self["successes"] is not None:
            rows.append(("successes", self["successes"]))
        if self["intervened"] is not None:
            rows.append(("intervened", f"{self['intervened']} steps, which alone are imitated"))
        rows += [(name, tuple(shape)) for name, shape in self["shapes"].items()]
        origin = {} if self["format"] == "native" else self["provenance"]
        for role, names in origin.get("keys", {}).items():
            if names != [role]:
                rows.append(("read", f"{_span(names)} as {role.replace('_', ' ')}"))
        if origin.get("ignored"):
            rows.append(("ignored", ", ".join(origin["ignored"])))
        rows += [("relations", sentence) for sentence in self["relations_in_words"]]
        rows += [("warning", warning) for warning in self["warnings"]]
        return _paragraphs(_table(rows), _episodes(self.get("list", [])))


class Evaluation(Result):
    def summary(self) -> str:
        spread = f"{_mean_and_spread(self)} over {self['episodes']} episodes"
        rows = [
            ("success rate", _number(self["success_rate"]), _interval(self["success_interval"], 2)),
            ("return", spread, _interval(self["return_interval"], 1)),
            ("score", _number(self["score"]), _interval(self["score_interval"], 2)),
        ]
        if self["success_rate"] is not None and self["success_at_any_step"] > self["success_rate"] + 1e-9:
            rows.insert(1, ("success at any step", _number(self["success_at_any_step"]), ""))
        for key in ("match", "discounted_return", "mean_length", "terminated_share"):
            rows.append((key.replace("_", " "), _number(self[key]), ""))
        known = [(name, value, ends and f"95% interval {ends}") for name, value, ends in rows if value != "-"]
        return _paragraphs(_table(known), self._tasks(), _episodes(self.get("list", [])))

    def _tasks(self) -> str:
        columns = {"mean_return": "return", "discounted_return": "discounted return"}
        if self["success_rate"] is not None:
            columns = {"success_rate": "success rate"} | columns
        rows = [(name, *(_number(own[key]) for key in columns)) for name, own in self["tasks"].items()]
        return _table([("task", *columns.values()), *rows]) if rows else ""


class Recovery(Result):
    def summary(self) -> str:
        parts = []
        if self["success_ranking"] is not None:
            counts = f"{self['successes']} successes, {self['failures']} failures"
            parts.append(
                f"A success outranks a failure in {self['success_ranking']:.0%} of pairs ({counts})."
            )
        rows = [
            (name, _number(row["pearson"]), _number(row["spearman"]), row["transitions"])
            for name, row in [*self["sources"].items(), ("pooled", self)]
        ]
        measures = [
            ("Spearman of episode returns", _number(self["return_spearman"]), f"{self['episodes']} episodes"),
            ("EPIC", _number(self["epic"], 3), _interval(self["epic_interval"])),
            ("DARD", _number(self["dard"], 3), _interval(self["dard_interval"])),
            ("STARC", _number(self["starc"], 3), ""),
        ]
        parts += [_table([("Per step", "Pearson", "Spearman", "transitions"), *rows]), _table(measures)]
        if self["reading"]:
            parts.append(_reading(self["reading"]))
        parts += [_retraining(study) for study in (self["retrain"], self["transfer"]) if study]
        notes = [*self["notes"]]
        if not (self["retrain"] or self["transfer"] or self["gated"]):
            notes.append("To see whether the reward can teach a fresh agent, add --retrain-steps 50000.")
        notes += [f"Wrote {path}" for path in self["files"]]
        return _paragraphs(*parts, "\n".join(notes), self["conclusion"])


class Distillation(Result):
    def summary(self) -> str:
        lines = [_reading(self), ""]
        rounds = zip(self["round_successes"], self["round_matches"], strict=True)
        for number, (success, match) in enumerate(rounds, start=1):
            rate = "" if success is None else f"a success rate of {success:.0%}, and "
            lines.append(f"The fresh agent of round {number} had {rate}a match of {_number(match)}.")
        if self["agreement"] is not None:
            lines.append(
                f"Of {self['preferences']} answers, it agrees with {self['agreement']:.0%}, ties aside."
            )
        return "\n".join([*lines, *self["notes"], f"Wrote {self['file']}."])


class Inference(Result):
    def summary(self) -> str:
        tables = {"estimate": self["weights"] | self["constants"]}
        if self["against"]:
            tables["against"] = self["against"]["weights"] | self["against"]["constants"]
            tables["difference"] = self["differences"]
        rows = [["", *(cell for heading in tables for cell in (heading, "95% interval"))]]
        for name in tables["estimate"]:
            label = _printable(name) + (" (constant)" if name in self["constants"] else "")
            rows.append([label, *(cell for table in tables.values() for cell in in_figures(table.get(name)))])
        lines = [*map(_printable, self.conclusions()), *(f"Wrote {path}" for path in self["files"])]
        return _paragraphs(_table(rows), "\n".join(lines))

    def conclusions(self) -> list[str]:
        sentences = _fit_in_words(self)
        if self["against"]:
            sentences += [f"Against: {sentence}" for sentence in _fit_in_words(self["against"])]
            clear = [name for name, row in self["differences"].items() if row["low"] > 0 or row["high"] < 0]
            sentences.append(f"The two differ clearly in: {', '.join(clear) or 'nothing'}.")
            if open_ended := [name for name, row in self["differences"].items() if math.isinf(row["high"])]:
                sentences.append(f"They could not be compared in: {', '.join(open_ended)}.")
        return sentences


def _fit_in_words(found: dict[str, Any]) -> list[str]:
    likelihood = found["likelihood"]
    difference, ends = in_figures(likelihood["difference"])
    verdict = "The features predict as well as plain cloning does, as far as these demos can tell."
    if not found["explained"]:
        verdict = (
            "Plain cloning predicts better, so the features miss something, and the weights may mislead."
        )
    elif likelihood["difference"]["high"] < 0:
        verdict = "Plain cloning predicts slightly better, so the features may miss something."
    return [
        f"Held-out log likelihood of an action: {likelihood['features']:.3f} by the features, and "
        f"{likelihood['cloning']:.3f} by plain cloning. The difference is {difference} {ends}.",
        verdict,
        *found["notes"],
    ]


def in_figures(row: dict[str, float] | None) -> tuple[str, str]:
    """An estimate, and its interval."""
    if row is None:
        return "-", ""
    if math.isinf(row["high"]):
        return "-", "not identified"
    # Enough digits to show the interval's width, however far it lies from zero.
    width = row["high"] - row["low"]
    digits = 3 + max(0, math.floor(math.log10(abs(row["estimate"]) / width + 1))) if width > 0 else 3
    estimate, low, high = (f"{row[key]:.{digits}g}" for key in ("estimate", "low", "high"))
    return estimate, f"[{low}, {high}]"


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))


class Questions(Result):
    def summary(self) -> str:
        return f"Wrote {self['pairs']} pairs to {self['page']}, and their clips to {self['clips']}."


class Pretraining(Result):
    def summary(self) -> str:
        errors = [
            (key.replace("_", " "), f"{value:.3g}") for key, value in self.items() if type(value) is float
        ]
        wrote = f"Wrote {self['encoder']}, and pictures of what it keeps to {self['page']}."
        return _paragraphs(_table(errors), wrote)


class Sweep(Result):
    def summary(self) -> str:
        failures = [f"{name}: {cause}" for name, cause in self["failed"].items()]
        counts = ", ".join(f"{len(names)} {outcome}" for outcome, names in self.items())
        return "\n".join([*failures, f"Runs: {counts}."])


def on_spaces(model: Any, env_id: str | None, *details: str) -> str:
    """The summary of a policy or a reward, which has `spaces`."""
    name = type(model).__name__
    if env_id:
        name += f" for {env_id}"
    observation, action = model.spaces.raw_observation, model.spaces.action
    spaces = f"observations {_outline(observation)}", f"actions {_outline(action)}"
    return f"<{name}: {', '.join([*spaces, *details])}>"


def _outline(space: Any) -> str:
    """A Gymnasium space without its bounds, which can fill a screen."""
    name = type(space).__name__
    if isinstance(space, Mapping):
        return f"{name}({_span([*map(str, space)])})"
    if name == "Discrete":
        return str(space)
    return f"{name}{space.shape or ''}"


def _episodes(episodes: list[dict[str, Any]]) -> str:
    if not episodes:
        return ""
    known = [key for key in episodes[0] if any(row[key] is not None for row in episodes)]
    return _table([known, *([_cell(row[key]) for key in known] for row in episodes)])


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(value)
    return _number(value) if isinstance(value, float | None) else str(value)


def _reading(reading: dict[str, Any]) -> str:
    table = _stages(reading) if reading["stages"] else _terms(reading)
    endings = reading["endings"]
    if endings["wanted"] is None:
        return table
    cost = -endings["unwanted"]
    return f"{table}\nAn ending like the demos' is wanted. After any other, each step costs {cost:.2f}."


def _stages(reading: dict[str, Any]) -> str:
    spans = {term["name"]: term["values"] for term in reading["terms"]}
    rows: list[tuple[str, ...]] = [("The reward's stages", "from", "to")]
    for number, stage in enumerate(reading["stages"], start=1):
        for condition in stage["conditions"]:
            bounds = (_on_curve(condition[side], spans[condition["name"]]) for side in ("low", "high"))
            lasting = ", until the next is met" if stage["detour"] else ""
            rows.append((f"{number}. {_printable(condition['name'])}{lasting}", *bounds))
    return f"{_table(rows)}\nA stage pays as far as its conditions, and those before it, are met."


def _on_curve(value: float, values: list[float]) -> str:
    digits = 2 - math.floor(math.log10(values[-1] - values[0] or 1))  # three figures of the curve's width
    return f"{round(value, digits) + 0.0:.{max(digits, 0)}f}"


def _terms(reading: dict[str, Any]) -> str:
    rows = [("The reward's terms", "share", "from", "curve", "to", "best at")]
    for term in reading["terms"]:
        values, rewards = term["values"], term["rewards"]
        shown = [_on_curve(value, values) for value in values]
        best = [value for value, reward in zip(shown, rewards, strict=True) if reward > -1e-6]
        peak = best[0] if best[0] == best[-1] else f"{best[0]} to {best[-1]}"
        name = _printable(term["name"]) + (" (guard)" if term["guard"] else "")
        rows.append((name, f"{term['share']:.0%}", shown[0], _sparkline(values, rewards), shown[-1], peak))
    return _table(rows)


def _sparkline(values: list[float], rewards: list[float]) -> str:
    import numpy as np  # it would slow --help

    heights = np.interp(np.linspace(values[0], values[-1], SPARKLINE_WIDTH), values, rewards) - min(rewards)
    return "".join(LEVELS[round(height / (-min(rewards) or 1) * (len(LEVELS) - 1))] for height in heights)


def _retraining(study: dict[str, Any]) -> str:
    digits = {"return": 1, "score": 2, "learned_return": 1}
    rows = [
        [name.replace("_", " "), *(_number(row[key], count) for key, count in digits.items())]
        for name, row in study["agents"].items()
    ]
    header = [
        f"{study['steps']} steps in {study['env']}, by {study['agent']}",
        "return",
        "score",
        "learned return",
    ]
    if any(row["success_interval"] for row in study["agents"].values()):
        header.insert(1, "success")
        for cells, row in zip(rows, study["agents"].values(), strict=True):
            cells.insert(1, f"{_number(row['success_rate'])} {_interval(row['success_interval'])}")
    return _table([header, *rows])


def _span(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:3], "...", *names[-2:]])


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def _mean_and_spread(result: dict[str, Any]) -> str:
    return f"{result['mean_return']:.1f} +/- {result['std_return']:.1f}"


def _number(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _interval(bounds: list[float] | None, digits: int = 3) -> str:
    return f"[{bounds[0]:.{digits}f}, {bounds[1]:.{digits}f}]" if bounds else ""


def _table(rows: list[Any]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)
