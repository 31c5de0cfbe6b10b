"""What each command prints when it is done, from its result and its arguments."""

import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irl.config.resolve import REWARD_KEYS, module_flags
from irl.config.schema import ImitationConfig

if TYPE_CHECKING:
    from irl.commands.fit import FittedDiscriminator
    from irl.demos.dataset import Demos
    from irl.runs.folder import Run

Arguments = dict[str, Any]

LEVELS, SPARKLINE_WIDTH = "_.,-~^", 21  # ASCII, which every terminal and pipe can show


def expert(run: "Run", arguments: Arguments) -> str:
    if run.config.demo_free:
        return train(run, arguments)
    best = _quoted(run.path / "best.safetensors")
    return _finished(run, [f"irl record {best}{_env_flag(run)} --episodes 10 --out demos.h5"])


def train(run: "Run", arguments: Arguments) -> str:
    from irl.runs.advice import can_distill, can_recover  # torch would slow --help

    folder, config = _quoted(run.path), run.config
    if config.demo_free:
        skill = " --skill 0" if config.skills else ""
        recording = f"irl record {folder}{_env_flag(run)}{skill} --episodes 10 --out demos.h5"
        return _finished(run, [f"irl eval {folder}{_env_flag(run)}", recording])
    if not config.has_env:
        return _finished(run, [f"irl export {folder} --out policy.onnx", f"irl eval {folder} --env ID"])
    commands = [f"irl eval {folder}{_env_flag(run)}"]
    if can_recover(run):
        commands.append(f"irl recovery {folder}{_env_flag(run, *REWARD_KEYS)}")
    if can_distill(run):
        env, out = module_flags(config, ["env"]), run.path / "distilled.safetensors"
        commands.append(f"irl distill {' '.join(map(_quoted, [run.path, *env, '--out', out]))}")
    return _finished(run, commands)


def resume(run: "Run", arguments: Arguments) -> str:
    return (train if isinstance(run.config, ImitationConfig) else expert)(run, arguments)


def record(demos: "Demos", arguments: Arguments) -> str:
    returns = "" if demos.returns is None else f", mean return {demos.returns.mean():.1f}"
    env_flag = f" --env {_quoted(demos.env_id or 'ID')}" if ":" in (demos.env_id or ":") else ""
    return (
        f"Wrote {demos.episodes} episodes ({demos.steps} steps{returns}) to {arguments['out']}.\nNext:\n"
        f"  irl train --demos {_quoted(arguments['out'])}{env_flag} --out runs/imitation"
    )


convert = record


def inspect(found: dict[str, Any], arguments: Arguments) -> str:
    origin = found["provenance"] if found["format"] != "native" else {}
    keys = [(role.replace("_", " "), _span(names)) for role, names in origin.get("keys", {}).items()]
    shortest, longest = found["lengths"]
    rows = [
        ("format", found["format"]),
        ("env", f"{found['env_id'] or 'not named'} {found['env_kwargs'] or ''}"),
        (
            "episodes",
            f"{found['episodes']} ({found['terminated']} terminated, {found['truncated']} truncated)",
        ),
        ("steps", f"{found['steps']} ({shortest} to {longest} in an episode)"),
        ("return", _mean_and_spread(found) if found["mean_return"] is not None else "none"),
        *([("successes", found["successes"])] if found["successes"] is not None else []),
        *((name, tuple(shape)) for name, shape in found["shapes"].items()),
        *(("read", f"{names} as {role}") for role, names in keys if names != role.replace(" ", "_")),
        *([("ignored", ", ".join(origin["ignored"]))] if origin.get("ignored") else []),
        *(("warning", warning) for warning in found["warnings"]),
    ]
    return f"{_table(rows)}\n\n{_episodes(found['list'])}" if "list" in found else _table(rows)


def evaluate(result: dict[str, Any], arguments: Arguments) -> str:
    spread = f"{_mean_and_spread(result)} over {result['episodes']} episodes"
    rows = [
        ("success rate", _number(result["success_rate"]), _interval(result["success_interval"], 2)),
        ("return", spread, _interval(result["return_interval"], 1)),
        ("score", _number(result["score"]), _interval(result["score_interval"], 2)),
        *(
            (key.replace("_", " "), _number(result[key]), "")
            for key in ("match", "discounted_return", "mean_length", "terminated_share")
        ),
    ]
    known = [
        (name, value, bounds and f"95% interval {bounds}") for name, value, bounds in rows if value != "-"
    ]
    parts = [_table(known)]
    if result["tasks"]:
        columns = {"mean_return": "return", "discounted_return": "discounted return"}
        if result["success_rate"] is not None:
            columns = {"success_rate": "success rate"} | columns
        tasks = [(name, *(_number(own[key]) for key in columns)) for name, own in result["tasks"].items()]
        parts.append(_table([("task", *columns.values()), *tasks]))
    if "list" in result:
        parts.append(_episodes(result["list"]))
    return "\n\n".join(parts)


def recovery(result: dict[str, Any], arguments: Arguments) -> str:
    rows = [
        (name, _number(row["pearson"]), _number(row["spearman"]), row["transitions"])
        for name, row in [*result["sources"].items(), ("pooled", result)]
    ]
    measures = [
        ("Spearman of episode returns", _number(result["return_spearman"]), f"{result['episodes']} episodes"),
        *(
            (name.upper(), _number(result[name], 3), _interval(result[f"{name}_interval"]))
            for name in ("epic", "dard")
        ),
        ("STARC", _number(result["starc"], 3), ""),
    ]
    if result["success_ranking"] is not None:
        counts = f"{result['successes']} successes, {result['failures']} failures"
        lead = [f"A success outranks a failure in {result['success_ranking']:.0%} of pairs ({counts})."]
    else:
        lead = []
    parts = [*lead, _table([("Per step", "Pearson", "Spearman", "transitions"), *rows]), _table(measures)]
    parts += [_reading(result["reading"])] if result["reading"] else []
    parts += [_retraining(study) for study in (result["retrain"], result["transfer"]) if study]
    untried = not (result["retrain"] or result["transfer"] or result["gated"])
    hint = (
        ["To see whether the reward can teach a fresh agent, add --retrain-steps 50000."] if untried else []
    )
    parts.append("\n".join([*result["notes"], *hint, *(f"Wrote {path}" for path in result["files"])]))
    return "\n\n".join(parts)


def distill(result: dict[str, Any], arguments: Arguments) -> str:
    rounds = zip(result["round_successes"], result["round_matches"], strict=True)
    lines = [
        f"The fresh agent of round {number} had "
        + ("" if success is None else f"a success rate of {success:.0%}, and ")
        + f"a match of {_number(match)}."
        for number, (success, match) in enumerate(rounds, start=1)
    ]
    if result["agreement"] is not None:
        lines.append(
            f"Of {result['preferences']} answers, it agrees with {result['agreement']:.0%}, ties aside."
        )
    test = f"irl recovery {_run_again(arguments)} --reward {_quoted(result['file'])}"
    if arguments.get("random_actions"):
        test += " --random-actions"
    if not result["gated"]:
        test += " --retrain-steps 100000"
    lines += [*result["notes"], f"Wrote {result['file']}.", "Next:", f"  {test}"]
    return "\n".join([_reading(result), "", *lines])


def ask(result: dict[str, Any], arguments: Arguments) -> str:
    answers = _quoted(Path(result["page"]).with_suffix(".csv").name)
    return (
        f"Wrote {result['pairs']} pairs to {result['page']}, and their clips to {result['clips']}.\n"
        "Next, open the page in a browser, save your answers, and run:\n"
        f"  irl distill {_run_again(arguments)} --preferences {answers} --out preferred.safetensors"
    )


def fit(fitted: "FittedDiscriminator", arguments: Arguments) -> str:
    return f"The logit's sign tells {fitted.accuracy:.0%} of the points apart. Wrote {arguments['out']}."


def pretrain(result: dict[str, Any], arguments: Arguments) -> str:
    return (
        f"Wrote {result['encoder']}, and pictures of what it keeps to {result['page']}.\nNext:\n"
        f"  irl train --demos DEMOS --start.encoder {_quoted(result['encoder'])} --out runs/imitation"
    )


def export(path: Path, arguments: Arguments) -> str:
    return f"Wrote {path}. It maps a batch of raw observations to actions in the env's units."


def sweep(result: dict[str, Any], arguments: Arguments) -> str:
    counts = ", ".join(f"{len(names)} {outcome}" for outcome, names in result.items())
    failures = [f"{name}: {cause}" for name, cause in result["failed"].items()]
    return "\n".join(
        [
            *failures,
            f"Runs: {counts}.",
            "Next:",
            f"  irl report {_quoted(arguments['out'])} --out report.html",
        ]
    )


def report(paths: list[Path], arguments: Arguments) -> str:
    from irl.reports.figure_files import folder_beside  # matplotlib would slow every command

    return "\n".join(f"Wrote {path}" for path in (*paths, folder_beside(paths[0])))


def _episodes(episodes: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, list):
            return ", ".join(value)
        return _number(value) if isinstance(value, float | None) else str(value)

    known = [key for key in episodes[0] if any(row[key] is not None for row in episodes)]
    return _table([known, *([cell(row[key]) for key in known] for row in episodes)])


def _reading(reading: dict[str, Any]) -> str:
    rows = [("The reward's terms", "share", "from", "curve", "to", "best at")]
    for term in reading["terms"]:
        values, rewards = term["values"], term["rewards"]
        digits = 2 - math.floor(math.log10(values[-1] - values[0] or 1))  # three figures of the curve's width
        shown = [f"{round(value, digits) + 0.0:.{max(digits, 0)}f}" for value in values]
        best = [value for value, reward in zip(shown, rewards, strict=True) if reward > -1e-6]
        peak = best[0] if best[0] == best[-1] else f"{best[0]} to {best[-1]}"
        name = "".join(filter(str.isprintable, term["name"]))
        rows.append((name, f"{term['share']:.0%}", shown[0], _sparkline(values, rewards), shown[-1], peak))
    endings = reading["endings"]
    if endings["wanted"] is None:
        return _table(rows)
    cost = -endings["unwanted"]
    return (
        f"{_table(rows)}\nAn ending like the demos' is wanted. After any other, each step costs {cost:.2f}."
    )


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


def _finished(run: "Run", next_commands: list[str]) -> str:
    if not run.metrics:
        return f"{run.path} has no metrics to summarise."
    last, config = run.metrics[-1], run.config
    figures = {"success": run.success_rate, "return": run.eval_return, "score": run.score}
    known = ", ".join(f"{name} {value:.2f}" for name, value in figures.items() if value is not None)
    result = f": {known}" if known else ""
    unit = "updates" if config.counts_updates else "steps"
    return "\n".join(
        [
            f"Finished {last['step']} {unit} in {last['seconds']:.0f} s{result}.",
            *filter(None, [run.verdict]),
            f"Saved in {run.path}; see curves.png{' and actions.png' * config.counts_updates}.",
            "Next:",
            *(f"  {c}" for c in next_commands),
        ]
    )


def _env_flag(run: "Run", *more: str) -> str:
    """A module is imported only when the user names it, so the next command must name it again."""
    return "".join(
        f" {_quoted(word)}"
        for word in module_flags(run.config, ["env", *(["reward"] if run.config.has_planner else []), *more])
    )


def _run_again(arguments: Arguments) -> str:
    return _quoted(arguments["run"]) + (f" --env {_quoted(arguments['env'])}" if "env" in arguments else "")


def _span(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:3], "...", *names[-2:]])


def _quoted(value: object) -> str:
    return shlex.quote(str(value))


def _mean_and_spread(result: dict[str, Any]) -> str:
    return f"{result['mean_return']:.1f} +/- {result['std_return']:.1f}"


def _number(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _interval(bounds: list[float] | None, digits: int = 3) -> str:
    return f"[{bounds[0]:.{digits}f}, {bounds[1]:.{digits}f}]" if bounds else ""


def _table(rows: list[Any]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)
