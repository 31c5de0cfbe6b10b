import csv
import json
import re

import pytest

import irl
from irl.config.resolve import resolve_imitation
from irl.config.traits import Traits
from irl.experiments.runs import Task, write_config


def fake_run(folder, score, last_step=100, digest="abc", **settings):
    folder.mkdir(parents=True)
    config = resolve_imitation({"env": "Task-v0", "steps": 100, **settings}, Traits())
    write_config(irl.Run(folder), config, Task(config.env, digest))
    rows = [
        {"step": 0, "seconds": 1, "eval_return": 0, "score": 0},
        {"step": last_step, "seconds": 9, "eval_return": 10 * score, "score": score, "discriminator/loss": 1},
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_runs_group_by_what_differs_and_unfinished_ones_enter_no_statistic(tmp_path):
    for seed, score in enumerate([0.0, 0.4, 0.6, 5.0]):
        fake_run(tmp_path / f"runs/a{seed}", score, seed=seed)
        fake_run(tmp_path / f"runs/deeper/b{seed}", 9 + score, seed=seed, sac={"lr": 0.5})
    fake_run(tmp_path / "runs/gail", 0.5, method="gail")
    fake_run(tmp_path / "runs/cut", 99, last_step=50, seed=9)

    page, runs, summary, curves = irl.report(
        [tmp_path / "runs", tmp_path / "runs/a0"], out=tmp_path / "r.html"
    )
    assert [(row["variant"], row["runs"], float(row["iqm"])) for row in read_csv(summary)] == [
        ("dac + sac, sac.lr=0.001", "4", 0.5),
        ("dac + sac, sac.lr=0.5", "4", 9.5),
        ("gail + sac", "1", 0.5),
    ]
    assert (len(read_csv(runs)), len(read_csv(curves))) == (10, 20)
    html = page.read_text()
    assert "Unfinished runs: 1" in html and html.count('class="better">1.00') == 2
    assert set(re.findall(r'(?:src|href)="(\w+):', html)) == {"data"} and html.count("<img") == 3
    with pytest.raises(irl.InputError, match="--force"):
        irl.report(tmp_path / "runs", out=page)


def test_unlike_demos_are_other_tasks_and_a_repeated_run_counts_once(tmp_path, caplog):
    fake_run(tmp_path / "runs/a", 1, demos="x/d.h5", digest="aaa")
    fake_run(tmp_path / "runs/a-again", 1, demos="moved/d.h5", digest="aaa")
    fake_run(tmp_path / "runs/b", 1, demos="y/d.h5", digest="bbb")
    fake_run(tmp_path / "runs/c", 1, demos="y/d.h5", digest="bbb", method="gail", subsample=5)
    summary = read_csv(irl.report(tmp_path / "runs", out=tmp_path / "r.html")[2])
    assert [(row["task"], row["variant"], row["runs"]) for row in summary] == [
        ("Task-v0 (d.h5, aaa)", "dac + sac, subsample=1", "1"),
        ("Task-v0 (d.h5, bbb)", "dac + sac, subsample=1", "1"),
        ("Task-v0 (d.h5, bbb)", "gail + sac, subsample=5", "1"),
    ]
    assert "a-again is left out" in caplog.text


def test_users_text_stays_text(tmp_path):
    hostile = '=1+1 <script>alert("$\\x$")</script>'
    fake_run(tmp_path / "<b>run", -0.5, env=hostile)
    page, runs, *_ = irl.report(tmp_path / "<b>run", out=tmp_path / "r.html")
    assert "<script>" not in page.read_text() and "<b>run" not in page.read_text()
    assert (read_csv(runs)[0]["task"], read_csv(runs)[0]["score"]) == ("'" + hostile, "-0.5")


def test_a_run_that_has_logged_nothing_and_a_folder_without_runs(tmp_path):
    with pytest.raises(irl.InputError, match="no runs in"):
        irl.report(tmp_path, out=tmp_path / "r.html")
    fake_run(tmp_path / "run", 1)
    (tmp_path / "run/metrics.jsonl").unlink()
    assert "unfinished" in irl.report(tmp_path / "run", out=tmp_path / "r.html")[0].read_text()
