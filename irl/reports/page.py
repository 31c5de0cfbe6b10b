"""One self-contained HTML page, with its numbers and figures beside it."""

import os
from collections.abc import Sequence
from pathlib import Path

from irl.errors import InputError
from irl.io.files import PathLike
from irl.reports import figure_files, figures, readings, tables
from irl.reports.figures import Drawing
from irl.reports.rendering import claim_all, page_kind, page_path, render, write_all
from irl.reports.results import Result, grouped, load_results

PAGE = page_kind("a report that irl wrote", b"<p>Runs: ")
DIAGNOSTICS = [
    ("Loss", "discriminator/loss", "step"),
    ("Accuracy", "discriminator/accuracy", "step"),
    ("Gradient penalty", "discriminator/penalty", "step"),
    ("Reward given to the agent, per step", "agent/reward", "step"),
]


def report(paths: PathLike | Sequence[PathLike], *, out: PathLike, force: bool = False) -> list[Path]:
    """Compare the runs in some run or sweep folders. Returns the page's path, then those of its CSV files.

    The figures go into a folder beside them: `study-figures` for `study.html`.
    """
    results, notes = load_results([paths] if isinstance(paths, str | os.PathLike) else paths)
    if not results:
        raise InputError("A report needs at least one run.")
    page = page_path(out)
    kinds = {
        page: PAGE,
        page.with_suffix(".csv"): tables.RUN_SHEET,
        page.with_name(f"{page.stem}-summary.csv"): tables.SUMMARY_SHEET,
        page.with_name(f"{page.stem}-curves.csv"): tables.CURVE_SHEET,
    }
    folder = figure_files.folder_beside(page)
    claim_all(kinds | {folder: figure_files.FOLDER}, force)

    runs, summary, overall = tables.run_table(results), tables.task_table(results), tables.overall(results)
    looks = figures.styles(sorted({result.variant for result in results}))
    success = tables.overall(results, "success_rate")
    bars = {
        "success": figures.intervals(success, looks, "success_rate") if success else None,
        "scores": figures.intervals(overall, looks, "score") if overall else None,
    }
    tasks = {task: _task_figures(own, looks) for task, own in grouped(results, "task").items()}
    html = render(
        "reports/page.html",
        title=page.stem,
        notes=notes,
        summary=summary,
        runs=runs,
        overall=overall,
        variants={variant: own[0].settings for variant, own in grouped(results, "variant").items()},
        improvement=tables.improvements(results),
        bars=bars,
        tasks=tasks,
        readings=[found for result in results for found in readings.in_folder(result.path)],
    )
    sheets = map(tables.as_csv, (runs, summary, tables.curve_table(results)))
    write_all({**dict(zip(kinds, (html, *sheets), strict=True)), folder: figure_files.contents(bars, tasks)})
    return list(kinds)


def _task_figures(results: list[Result], looks: dict[str, dict]) -> dict[str, Drawing | None]:
    metric = tables.main_metric(results)
    name = {"score": "Score", "match": "Match with the demos", "eval_return": "True return"}[metric]
    by_match = metric != "match" and all("match" in result.final for result in results)
    progress = [
        ("Success rate", "success_rate", "step"),
        (name, metric, "step"),
        (name, metric, "time"),
        ("Match with the demos", "match", "step")
        if by_match
        else ("Distance to the demos", "demo_distance", "step"),
    ]
    adversarial = [result for result in results if result.curve("discriminator/loss", "step").size]
    return {
        "progress": figures.curves(results, progress, looks),
        "diagnostics": figures.curves(adversarial, DIAGNOSTICS, looks),
    }
