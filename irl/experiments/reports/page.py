"""One self-contained HTML page, with its numbers beside it as CSV."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from irl.core.files import PathLike, prepare_output
from irl.core.outputs import atomic_write
from irl.errors import InputError
from irl.experiments.reports import figures, tables
from irl.experiments.reports.rendering import render
from irl.experiments.reports.results import Result, grouped, load_results

DIAGNOSTICS = [
    ("Loss", "discriminator/loss", "step"),
    ("Accuracy", "discriminator/accuracy", "step"),
    ("Gradient penalty", "discriminator/penalty", "step"),
    ("Reward paid, per step", "agent/reward", "step"),
]


def report(paths: PathLike | Sequence[PathLike], *, out: PathLike, force: bool = False) -> list[Path]:
    """Compare the runs in some run or sweep folders. Returns the page's path, then those of its CSV files."""
    results = load_results([paths] if isinstance(paths, str | os.PathLike) else paths)
    page = Path(out)
    if not results or page.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"A report needs at least one run, and a name that ends in .html, not {page.name!r}."
        )
    summary, runs = tables.task_table(results), tables.run_table(results)
    sheets = {
        page.with_suffix(".csv"): runs,
        page.with_name(f"{page.stem}-summary.csv"): summary,
        page.with_name(f"{page.stem}-curves.csv"): tables.curve_table(results),
    }
    written = [prepare_output(path, force) for path in (page, *sheets)]

    html = _render(results, title=page.stem, summary=summary, runs=runs)
    with atomic_write(page) as partial:
        partial.write_text(html, encoding="utf-8")
    for path, table in sheets.items():
        tables.write_csv(table, path)
    return written


def _render(results: list[Result], **context: Any) -> str:
    variants = sorted({result.variant for result in results})
    looks, overall = figures.styles(variants), tables.overall(results)
    improvement: dict[tuple[str, str], tuple[float | None, ...]] = {}
    for row in tables.improvement_table(results):
        value, low, high = row["probability"], row["low"], row["high"]
        improvement[row["first"], row["second"]] = (value, low, high)
        improvement[row["second"], row["first"]] = tuple(
            None if p is None else 1 - p for p in (value, high, low)
        )

    return render(
        "reports/page.html",
        variants=variants,
        overall=overall,
        overall_figure=figures.intervals(overall, looks) if overall else None,
        improvement=improvement,
        tasks={task: _task_figures(runs, looks) for task, runs in grouped(results, lambda r: r.task).items()},
        **context,
    )


def _task_figures(results: list[Result], looks: dict[str, dict]) -> dict[str, bytes | None]:
    metric = tables.main_metric(results)
    name = "Score" if metric == "score" else "True return"
    progress = [
        (name, metric, "step"),
        (name, metric, "time"),
        ("Distance to the demos", "demo_distance", "step"),
    ]
    adversarial = [result for result in results if result.curve("discriminator/loss", "step").size]
    return {
        "progress": figures.curves(results, progress, looks),
        "diagnostics": figures.curves(adversarial, DIAGNOSTICS, looks),
    }
