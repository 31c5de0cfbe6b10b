"""Measure claims of the manual, write docs/results/CLAIM.csv, and print each claim's table.

The command can be stopped and given again. A run is repeated only if its settings or the package have
changed. A new row replaces that of the same case, variant and seed, and the other rows stay.
"""

import argparse
import json
import time
from fnmatch import fnmatch
from pathlib import Path

import joblib

import irl
from tools.experiments import studies
from tools.experiments.claims import Claim, all_claims
from tools.experiments.curves import draw_curves
from tools.experiments.tables import RESULTS, Row, add_row, measured_commit, read_rows, table
from tools.experiments.trial import Trial


def measure(claim: Claim, case: str, variant: str, seed: int, commit: str, given: argparse.Namespace) -> Row:
    """The run's row, which is empty if it lacks its demos or its simulator, or if a setting is refused."""
    settings, name = claim.settings(case, variant), f"{case},{variant},seed={seed}"
    folder = given.work / commit / claim.name / f"{name},{joblib.hash(json.dumps(settings))[:6]}"
    file = folder / "figures.json"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        study, began = getattr(studies, settings.get("study", "learning")), time.process_time()
        try:
            figures = study(Trial(settings, seed, folder, given.demos), **settings.get("arguments", {}))
        except irl.InputError as error:
            print(f"Leaving out {name}: {error}", flush=True)
            return {}
        figures["cpu_seconds"] = round(time.process_time() - began)
        file.write_text(json.dumps({key: value for key, value in figures.items() if value is not None}))
    figures = json.loads(file.read_text(), parse_float=lambda text: round(float(text), 4))
    return {"case": case, "variant": variant, "seed": seed, "commit": commit, **figures}


def run_claim(claim: Claim, file: Path, given: argparse.Namespace) -> None:
    runs = [
        (case, variant, seed)
        for case, variant, seed in claim.runs(given.seeds)
        if any(fnmatch(f"{case}/{variant}", pattern) for pattern in given.only)
    ]
    commit = measured_commit()
    parallel = joblib.Parallel(given.jobs, batch_size=1, return_as="generator_unordered")
    for row in parallel(joblib.delayed(measure)(claim, *run, commit, given) for run in runs):
        if row:
            add_row(file, row)
            print(json.dumps(row), flush=True)


def main(words: list[str] | None = None) -> None:
    claims = all_claims()
    parser = argparse.ArgumentParser("python -m tools.experiments", description=__doc__)
    parser.add_argument("claims", nargs="+", choices=claims)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="CASE/VARIANT", help="as in 'hopper/*'")
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of each case's own")
    parser.add_argument("--demos", type=Path, default=Path("demos"), help="a folder of ENV.hdf5 files")
    parser.add_argument("--work", type=Path, default=Path("runs/experiments"), help="a folder for the runs")
    parser.add_argument("--out", type=Path, default=RESULTS, help="a folder for the CSV files")
    parser.add_argument("--jobs", type=int, default=-1, help="runs at once; by default one for each core")
    parser.add_argument("--no-runs", action="store_true", help="only show what the CSV files hold")
    parser.add_argument("--curves", type=Path, metavar="PNG", help="draw the cases that have a curve")
    given = parser.parse_args(words)
    given.out.mkdir(parents=True, exist_ok=True)
    for name in given.claims:
        file = given.out / f"{name}.csv"
        if not given.no_runs:
            run_claim(claims[name], file, given)
        print(table(claims[name], read_rows(file)))
        if given.curves:
            draw_curves(claims[name], read_rows(file), given.curves)


if __name__ == "__main__":
    main()
