"""The runner in tools/experiments, and the tables that the manual takes from its CSV files."""

import re

import pytest

import irl
from tests.support.runs import tiny
from tools.experiments import __main__ as runner
from tools.experiments import demos, studies
from tools.experiments.claims import ROOT, Claim, all_claims
from tools.experiments.tables import RESULTS, add_row, read_rows, table

CLAIMS = all_claims()


def test_a_stopped_runner_goes_on_and_repeats_only_what_has_changed(tmp_path, monkeypatch, capsys):
    cases = {"tank": {"recorded": "tank"}, "absent": {"demos": "demos/Absent.hdf5"}}
    variants = {"default": {}, "cloning": {"steps": 0}}
    claim = Claim("tiny", tiny(steps=96, seeds=[0]), cases, variants, {"BC": "cloning", "Ours": "default"})
    monkeypatch.setattr(runner, "all_claims", lambda: {"tiny": claim})
    monkeypatch.setattr(runner, "measured_commit", lambda: "abc1234")

    def run(*more):
        runner.main(["tiny", "--jobs", "1", "--work", str(tmp_path), "--out", str(tmp_path), *more])
        return {row["variant"]: row for row in read_rows(tmp_path / "tiny.csv")}

    def folders():
        return sorted(path.parent for path in tmp_path.glob("abc1234/tiny/tank,*/run/config.json"))

    assert list(run("--only", "*/default")) == ["default"]
    (first,) = folders()
    (first.parent / "figures.json").unlink()  # as if it was stopped before it had measured
    trained_at = (first / "policy.safetensors").stat().st_mtime_ns
    rows = run()

    assert (first / "policy.safetensors").stat().st_mtime_ns == trained_at
    assert float(rows["default"]["score"]) == pytest.approx(irl.Run(first).score, abs=1e-4)
    assert (rows["default"]["commit"], rows["default"]["steps"]) == ("abc1234", "96")
    assert rows["cloning"]["score"] == rows["default"]["first_score"]
    assert "Leaving out absent" in capsys.readouterr().out

    variants["default"] = {"steps": 64}
    assert run("--only", "tank/default")["default"]["steps"] == "64" and len(folders()) == 3


def test_a_cell_has_the_median_with_a_wide_range_or_a_mark_for_one_seed(tmp_path):
    cases = {"steady": {}, "shaky": {"figure": "success"}, "lone": {}, "unrun": {}}
    claim = Claim("made-up", {}, cases, {"default": {}}, {"Steps": "default.steps", "Ours": "default"})
    figures = {"steady": [0.5, 0.98, 1.0, 1.02], "shaky": [0.2, 0.9, 1.0], "lone": [-0.001]}
    seeds = {"steady": [0, 0, 1, 2], "shaky": [0, 1, 2], "lone": [0]}  # a later row replaces the first
    for case, values in figures.items():
        for seed, value in zip(seeds[case], values, strict=True):
            row = {"case": case, "variant": "default", "seed": seed, "steps": 20_000}
            add_row(tmp_path / "rows.csv", row | {cases[case].get("figure", "score"): value})

    assert table(claim, read_rows(tmp_path / "rows.csv")).splitlines()[2:] == [
        "| steady | 20k | 1.00 |",
        "| shaky (success) | 20k | 0.90 (0.20…1.00) |",
        "| lone | 20k | 0.00† |",
    ]


@pytest.mark.parametrize("claim", CLAIMS.values(), ids=CLAIMS)
def test_a_claim_names_what_exists_and_its_csv_has_only_its_runs(claim):
    runs = {(case, variant) for case, variant, _ in claim.runs()}
    for settings in (claim.settings(*run) for run in runs):
        assert hasattr(studies, settings.get("study", "learning"))
        assert hasattr(demos, settings.get("recorded", "tank"))
    assert {(row["case"], row["variant"]) for row in read_rows(RESULTS / f"{claim.name}.csv")} <= runs


def test_the_tables_of_the_results_are_those_of_their_csv_files():
    """A table is that of the last CSV file that its section links to before it."""
    checked = []
    pages = "\n".join((ROOT / f"docs/{name}.md").read_text() for name in ("results", "algorithm"))
    for section in pages.split("\n#"):
        for found in re.finditer(r"^\| (Case|Mechanism) \|.*\n(\|.*\n)+", f"{section}\n", re.MULTILINE):
            name = re.findall(r"\(results/([\w-]+)\.csv\)", section[: found.start()])[-1]
            assert found[0] == table(CLAIMS[name], read_rows(RESULTS / f"{name}.csv"))
            checked.append(name)
    assert "suite" in checked
