"""A claim's CSV file, with a row for each case, variant and seed, and its table in Markdown."""

import csv
import subprocess
from pathlib import Path
from statistics import mean, median
from typing import Any

import irl
from irl.io.outputs import atomic_write
from tools.experiments.claims import ROOT, Claim

Row = dict[str, Any]
RESULTS = ROOT / "docs/results"
NOTABLE_SPREAD = 0.1  # of a score, or as a share of a larger figure


def measured_commit() -> str:
    """The last commit that changed the package, with a + if it has been edited since."""
    clone = Path(irl.__file__).parents[1]

    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words, "--", "irl", "configs"], cwd=clone, text=True).strip()

    commit = git("log", "-1", "--format=%h")
    if git("status", "--porcelain"):
        return f"{commit}+"
    return commit


def read_rows(file: Path) -> list[Row]:
    if not file.exists():
        return []
    with file.open(newline="") as lines:
        return [{name: value for name, value in row.items() if value} for row in csv.DictReader(lines)]


def add_row(file: Path, new: Row) -> None:
    """It replaces any earlier row of the same run."""
    by_run = {(row["case"], row["variant"], int(row["seed"])): row for row in [*read_rows(file), new]}
    rows = [by_run[run] for run in sorted(by_run)]
    names = dict.fromkeys(name for row in rows for name in row)
    with atomic_write(file) as partial, partial.open("w", newline="") as lines:
        writer = csv.DictWriter(lines, list(names), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def table(claim: Claim, rows: list[Row]) -> str:
    if claim.lacking:
        return _markdown(_worths(claim, rows))
    lines = [["Case", *claim.columns], ["---"] * (1 + len(claim.columns))]
    for case, own in claim.cases.items():
        cells = [_cell(claim, case, column, rows) for column in claim.columns.values()]
        if any(cells):
            label = f"{case} ({own['figure']})" if "figure" in own else case
            lines.append([label, *cells])
    return _markdown(lines)


def _markdown(lines: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _worths(claim: Claim, rows: list[Row]) -> list[list[str]]:
    """For each mechanism and case, the mean of the runs that have it, less that of those that lack it."""
    lines = [["Mechanism", *claim.cases], ["---"] * (1 + len(claim.cases))]
    for mechanism, lacking in claim.lacking.items():
        lines.append([mechanism])
        for case in claim.cases:
            figure = claim.settings(case, lacking[0])["figure"]
            runs = [row for row in rows if row["case"] == case]
            having = [float(row[figure]) for row in runs if row["variant"] not in lacking]
            without = [float(row[figure]) for row in runs if row["variant"] in lacking]
            lines[-1].append(f"{mean(having) - mean(without):+z.2f}" if having and without else "")
    return lines


def _cell(claim: Claim, case: str, column: str, rows: list[Row]) -> str:
    """The median, with the range where the seeds differ notably. A dagger marks a single seed."""
    variant, _, figure = column.partition(".")
    figure = figure or claim.settings(case, variant).get("figure", "score")
    runs = [row for row in rows if (row["case"], row["variant"]) == (case, variant)]
    values = [float(row[figure]) for row in runs if figure in row]
    if not values:
        return ""
    middle, low, high = median(values), min(values), max(values)
    text = _number(middle, figure)
    if len(values) == 1 and figure != "steps":
        return f"{text}†"
    if high - low > NOTABLE_SPREAD * max(1, abs(middle)):
        return f"{text} ({_number(low, figure)}…{_number(high, figure)})"
    return text


def _number(value: float, figure: str) -> str:
    if "steps" in figure:
        return f"{value / 1000:g}k"
    if abs(value) >= 10:
        return f"{value:.0f}"
    return f"{value:z.2f}"
