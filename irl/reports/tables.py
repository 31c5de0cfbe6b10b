"""The report's numbers, and their CSV."""

import csv
import re
from collections.abc import Sequence
from io import StringIO
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from irl.evaluation.intervals import Estimate
from irl.evaluation.statistics import interquartile_mean, probability_of_improvement
from irl.io.outputs import Kind
from irl.reports.results import Result, grouped
from irl.secrets import masked

Table = list[dict[str, Any]]


def _sheet(name: str, header: str) -> Kind:
    """Known by its first line, so a sheet to which the user has added a column is the user's."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            line = file.readline(2**16).rstrip(b"\r\n")
            return bool(re.fullmatch(header.encode(), line)) if line else not file.read(1)

    return Kind(f"a report's table of {name}", matches)


RUN_SHEET = _sheet(
    "runs",
    "task,variant,seed,finished,step,seconds,eval_return,score,demo_distance,run(,case,settings)?(,match)?(,success_rate)?",
)
SUMMARY_SHEET = _sheet(
    "final scores",
    "task,variant,runs,metric,iqm,low,high,median,worst(,case,settings)?(,success_rate,success_low,success_high)?",
)
CURVE_SHEET = _sheet("curves", "task,variant,seed,run,step,seconds.*")


def run_table(results: Sequence[Result]) -> Table:
    measures = ("step", "seconds", "eval_return", "score", "demo_distance")
    return [
        {"task": r.task, "variant": r.variant, "seed": r.config.seed, "finished": r.finished}
        | {name: r.final.get(name) for name in measures}
        | {"run": masked(str(r.path)), "case": r.case, "settings": r.settings, "match": r.final.get("match")}
        | {"success_rate": r.final.get("success_rate")}
        for r in results
    ]


def curve_table(results: Sequence[Result]) -> Table:
    """Every logged row of every run."""
    return [
        {"task": r.task, "variant": r.variant, "seed": r.config.seed, "run": masked(str(r.path)), **row}
        for r in results
        for row in r.rows
    ]


def task_table(results: Sequence[Result]) -> Table:
    """For each task and variant, the IQM of the final score, or without one, of the return or the match.

    Where the env reports success, the IQM of its rate is beside it.
    """
    table = []
    for task, on_task in grouped(results, "task").items():
        for variant, runs in grouped(on_task, "variant").items():
            metric = main_metric(runs)
            values = _finals(runs, metric)
            if not len(values):
                continue
            row = {"task": task, "variant": variant, "runs": len(values), "metric": metric}
            row["iqm"], row["low"], row["high"] = interquartile_mean([values])
            row["median"], row["worst"] = float(np.median(values)), float(values.min())
            row["case"] = ", ".join(sorted({run.case for run in runs} - {""}))
            row["settings"] = runs[0].settings
            row["success_rate"], row["success_low"], row["success_high"] = _success(runs)
            table.append(row)
    return table


def overall(results: Sequence[Result], metric: str = "score") -> dict[str, Estimate]:
    """The IQM of a metric over all tasks that have it, for each variant that has run on every one."""
    scores = _by_variant_and_task(results, metric)
    tasks = {task for by_task in scores.values() for task in by_task}
    return {
        v: _iqm(list(by_task.values()), metric) for v, by_task in scores.items() if by_task.keys() == tasks
    }


def improvements(results: Sequence[Result]) -> dict[tuple[str, str], Estimate]:
    """The probability that one variant beats another, on the tasks that they share."""
    ranks, found = _by_variant_and_task(_ranked(results), "rank"), {}
    for first, second in combinations(ranks, 2):
        if shared := sorted(ranks[first].keys() & ranks[second].keys()):
            sides = ([ranks[variant][task] for task in shared] for variant in (first, second))
            found[first, second] = value, low, high = probability_of_improvement(*sides)
            found[second, first] = Estimate(1 - value, *(None if p is None else 1 - p for p in (high, low)))
    return found


def main_metric(results: Sequence[Result]) -> str:
    evaluated = [result.final for result in results if result.final]
    if evaluated and all(row.get("score") is not None for row in evaluated):
        return "score"
    unrewarded = evaluated and all(
        not row["eval_return"] and row.get("match") is not None for row in evaluated
    )
    return "match" if unrewarded else "eval_return"


def as_csv(table: Table) -> bytes:
    text = StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(column for row in table for column in row)))
    writer.writerow({column: _inert(column) for column in writer.fieldnames})
    writer.writerows({column: _inert(value) for column, value in row.items()} for row in table)
    return text.getvalue().encode(errors="replace")  # a folder's name need not be Unicode


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and (value.lstrip()[:1] in tuple("=+-@") or value[:1] in ("\t", "\r"))
    return f"'{value}" if is_formula else value


def _iqm(tasks: list[np.ndarray], metric: str) -> Estimate:
    value, low, high = interquartile_mean(tasks)
    if metric != "success_rate" or low is None or high is None:
        return Estimate(value, low, high)
    return Estimate(value, max(low, 0.0), min(high, 1.0))


def _success(results: Sequence[Result]) -> tuple[float | None, ...]:
    rates = _finals(results, "success_rate")
    return _iqm([rates], "success_rate") if len(rates) else (None, None, None)


def _ranked(results: Sequence[Result]) -> list[Result]:
    """With a final "rank" within each task: by success, and then by return, or by match without a reward."""
    ranked = []
    for on_task in grouped(results, "task").values():
        metric = "match" if main_metric(on_task) == "match" else "eval_return"
        known = [run for run in on_task if run.final.get(metric) is not None]
        merits = [(run.final.get("success_rate") or 0, run.final[metric]) for run in known]
        order = sorted(merits)
        for run, own in zip(known, merits, strict=True):
            ranked.append(run._replace(final={"rank": order.index(own)}))
    return ranked


def _finals(results: Sequence[Result], metric: str) -> np.ndarray:
    return np.array([r.final[metric] for r in results if r.finished and r.final.get(metric) is not None])


def _by_variant_and_task(results: Sequence[Result], metric: str) -> dict[str, dict[str, np.ndarray]]:
    found: dict[str, dict[str, np.ndarray]] = {}
    for variant, runs in grouped(results, "variant").items():
        for task, on_task in grouped(runs, "task").items():
            values = _finals(on_task, metric)
            if len(values):
                found.setdefault(variant, {})[task] = values
    return found
