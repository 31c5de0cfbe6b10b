import csv
import json
import re
import shutil
from xml.etree import ElementTree

import pytest

import irl
from irl.config.resolve import resolve_imitation
from irl.config.traits import Traits
from irl.config.usage import stored_settings
from irl.reports import figures
from irl.reports.results import load_results
from irl.runs.folder import REPLACEMENT_FOLDER, Task, write_config
from irl.sweeps.manifest import Entry, Manifest
from tests.support.runs import ROOT


def fake_run(folder, score, last_step=100, digest="abc", **settings):
    folder.mkdir(parents=True)
    config = resolve_imitation({"env": "Task-v0", "steps": 100, **settings}, Traits())
    write_config(irl.Run(folder), stored_settings(config, Traits()), Task(config.env, digest))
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
    assert "Unfinished runs: 1" in html and html.count('class="better">1.00') == 1, "one run shows nothing"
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


def fake_sweep(folder, runs):
    """`runs` are pairs of a case's name and settings."""
    for number, (_, settings) in enumerate(runs):
        fake_run(folder / f"run{number}", number / 10, **settings)
    Manifest(folder, {f"run{number}": Entry({}, case) for number, (case, _) in enumerate(runs)})._write()
    return folder


@pytest.mark.parametrize(
    ("runs", "labels"),
    [
        ([("near", {"gamma": 0.5}), ("far", {"gamma": 0.9})], ["far: dac + sac", "near: dac + sac"]),
        ([("eager", {"compile": "never"}), ("fast", {})], ["eager: dac + sac", "fast: dac + sac"]),
        (
            [("a", {"gamma": 0.5, "averaging": 1}), ("a", {"gamma": 0.9, "averaging": 1}), ("b", {})],
            ["a: dac + sac, gamma=0.5", "a: dac + sac, gamma=0.9", "b: dac + sac"],
        ),
        ([("arm", {"env": "Arm-v0"}), ("leg", {"env": "Leg-v0"})], ["dac + sac", "dac + sac"]),
    ],
    ids=["settings", "incidental settings", "with a grid", "tasks"],
)
def test_cases_name_the_variants_that_they_make(runs, labels, tmp_path):
    results, _ = load_results([fake_sweep(tmp_path, runs)])
    assert [result.variant for result in results] == labels
    assert {result.case for result in results} == {case for case, _ in runs}


def test_labels_stay_short_and_distinct_and_legends_inside_the_figure(tmp_path):
    for n in range(1, 13):
        sizes = {"batch_size": n, "hidden": [n] * 3}
        fake_run(tmp_path / f"many/{n}", 1, gamma=n / 20, discriminator=sizes, sac={"warmup_steps": n})
        fake_run(tmp_path / f"long/{n}", 1, method="gail", start={"actor": "x" * 200 + str(n)})
    results, _ = load_results([tmp_path])
    labels = {result.variant for result in results}
    assert len(labels) == 24 and max(map(len, labels)) <= 60
    assert "discriminator.hidden=[1, 1, 1]" in " ".join(result.settings for result in results)

    figure = figures.curves(results, [("Score", "score", "step")], figures.styles(sorted(labels))).figure
    figure.draw_without_rendering()
    box = figure.legends[0].get_window_extent()
    assert figure.bbox.contains(*box.p0) and box.x1 < figure.bbox.x1 and box.y1 < figure.axes[0].bbox.y0


@pytest.mark.parametrize(
    ("file", "text"),
    [("config.json", ""), ("config.json", "{}"), ("metrics.jsonl", "\0\0\n"), ("metrics.jsonl", "{}\n")],
)
def test_a_damaged_run_is_named_and_the_others_are_read(file, text, tmp_path):
    fake_run(tmp_path / "good", 1)
    fake_run(tmp_path / "good" / REPLACEMENT_FOLDER, 1, gamma=0.5)
    fake_run(tmp_path / "bad", 1, seed=1)
    (tmp_path / "bad" / file).write_text(text)
    (result,), (note,) = load_results([tmp_path])
    assert result.path.name == "good" and note.startswith(f"{tmp_path / 'bad'} is left out") and file in note
    with pytest.raises(irl.InputError, match="No run can be read"):
        load_results([tmp_path / "bad"])


@pytest.mark.parametrize("name", ["arm.html", "arm.csv", "arm-summary.csv", "arm-curves.csv", "arm-figures"])
def test_force_replaces_no_file_of_the_users(name, tmp_path):
    fake_run(tmp_path / "run", 1)
    (tmp_path / name).write_text("task,variant\n1,2\n")
    with pytest.raises(irl.InputError, match=f"{name} (exists and is not|is a file)"):
        irl.report(tmp_path / "run", out=tmp_path / "arm.html", force=True)
    assert {path.name for path in tmp_path.iterdir()} == {"run", name}
    assert (tmp_path / name).read_text() == "task,variant\n1,2\n"


def test_force_replaces_the_reports_of_this_release_and_the_first(tmp_path):
    folder = shutil.copytree(ROOT / "tests/released/sweep-v1", tmp_path / "project")
    (folder / "study/small,seed=1/config.json").write_text("")
    for _ in range(2):
        page, runs, *_ = irl.report(folder, out=folder / "report.html", force=True)
    assert [row["case"] for row in read_csv(runs)] == ["small"] and "seed=1 is left out" in page.read_text()


def test_figures_are_saved_with_their_text_as_text_and_the_numbers_that_they_show(tmp_path):
    name = "=$x^2$ <b>&"
    runs = [(name, {"seed": seed}) for seed in range(3)] + [("_other", {"gamma": 0.5})]
    irl.report(fake_sweep(tmp_path / "runs", runs), out=tmp_path / "r.html")
    folder = tmp_path / "r-figures"
    for stem in ("scores", "Task-v0-progress", "Task-v0-diagnostics"):
        texts = {text.text for text in ElementTree.parse(folder / f"{stem}.svg").iterfind(".//{*}text")}
        assert {f"{name}: dac + sac", "_other: dac + sac"} <= texts
        pdf = (folder / f"{stem}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    last = [row for row in read_csv(folder / "Task-v0-progress.csv") if row["x"] == "100.0"]
    assert [[row[key] for key in ("variant", "runs", "min", "median", "max")] for row in last] == [
        [f"'{name}: dac + sac", "3", "0.0", "0.1", "0.2"],
        ["_other: dac + sac", "1", "0.3", "0.3", "0.3"],
    ]
    assert [float(row["iqm"]) for row in read_csv(folder / "scores.csv")] == pytest.approx([0.1, 0.3])


def test_force_replaces_the_figures_until_the_user_has_worked_on_them(tmp_path):
    fake_run(tmp_path / "runs/a", 1, env="../Arm-v0")
    fake_run(tmp_path / "runs/b", 1, env="arm-v0")
    folder, options = tmp_path / "r-figures", {"out": tmp_path / "r.html", "force": True}
    irl.report(tmp_path / "runs", **options)
    assert {path.name for path in folder.glob("*progress.pdf")} == {
        "Arm-v0-progress.pdf",
        "arm-v0-2-progress.pdf",
    }
    irl.report(tmp_path / "runs/a", **options)
    assert len(list(folder.glob("*progress.pdf"))) == 1
    for file in (folder / "notes.txt", folder / "scores.svg"):
        file.write_text("mine")
        with pytest.raises(irl.InputError, match="none edited or added"):
            irl.report(tmp_path / "runs", **options)
        assert file.read_text() == "mine"
        file.unlink()
