"""Listing, selecting, pooling and weighting episodes."""

import json
from dataclasses import replace

import numpy as np
import pytest

import irl
from irl.demos.pooling import file_of_episodes
from irl.runs.setup import set_up_imitation
from tests.support import demo_files
from tests.support.runs import flags, tiny
from tools.experiments.demos import dock_log

RETURNS, MARKS = [3, 9, 1, 7, 5, 8], [1, 0, 0, 1, 1, 1]


def log(returns=RETURNS, width=1, **more):
    """Each episode has three steps, and observes its own return."""
    rewards = np.repeat(returns, 3) / 3
    return irl.Demos.from_arrays(
        np.tile(3 * rewards[:, None], width),
        actions=np.linspace(-1, 1, len(rewards))[:, None],
        rewards=rewards,
        truncated=np.arange(len(rewards)) % 3 == 2,
        **more,
    )


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ([0, 2], [0, 2]),
        (np.array([4, 1]), [1, 4]),
        (range(2), [0, 1]),
        (0, [0]),
        ("0, 2-4", [0, 2, 3, 4]),
        ("not:1-4", [0, 5]),
        ("success", [0, 3, 4, 5]),
        ("top:0.5", [1, 3, 5]),
        ("top:0.01", [1]),
        (["success", "top:0.5"], [3, 5]),
        (["top:0.5", "success", "0-3"], [3]),
    ],
)
def test_a_selection_keeps_whole_episodes(select, expected):
    chosen = irl.load_demos(log(success=MARKS), select=select)
    np.testing.assert_allclose(chosen.returns, np.take(RETURNS, expected))
    np.testing.assert_allclose(chosen.observations[:, 0], chosen.returns.repeat(3))
    assert chosen.success.tolist() == np.take(MARKS, expected).tolist()


@pytest.mark.parametrize(
    ("demos", "settings", "cause"),
    [
        (
            log(success=MARKS),
            {"select": "1-2 success"},
            "leaves no episode: none of 2 is marked as a success",
        ),
        (log(), {"select": "not:0-5"}, "leaves no episode: not:0-5"),
        (log(), {"select": "top:0"}, "leaves no episode: top:0"),
        (log(), {"select": []}, "leaves no episode"),
        (log(), {"select": [6]}, "episode 6, and the demos hold 0 to 5"),
        (log(), {"select": "4-2"}, "runs backwards"),
        (log(), {"select": "top:50"}, "must be a share"),
        (log(), {"select": "best"}, "does not know 'best'"),
        (log(), {"select": "success"}, "needs marks of success.*--read.success"),
        ([log(success=MARKS), log([1])], {"select": "success"}, r"none in episode 6 \(of recording 1\)"),
        (replace(log(), rewards=None), {"select": "top:0.5"}, "top needs rewards, and the demos hold none"),
        (replace(log(), rewards=None), {"method": "iql"}, "iql needs rewards, and the demos hold none"),
        (
            [log(), replace(log([1]), rewards=None)],
            {"method": "marwil"},
            "rewards.*episode 6 .of recording 1",
        ),
        (replace(log(), actions=None), {}, "hold no actions"),
        ([log(), log(width=2)], {}, r"cannot be pooled.*Only recording 1 holds observations \(2,\)"),
        ([log(), replace(log(), actions=None)], {}, "cannot be pooled.*Only recording 0 holds actions"),
        ([log(env_id="A-v0"), log(width=2, env_id="B-v0")], {}, "A-v0, B-v0, and fit neither"),
        ([log(), log()], {"weights": [1]}, "gives 1.*there are 2"),
        ([log(), log()], {"weights": [0, 1], "select": [0]}, "--weights leaves no episode"),
        (
            replace(log(), actions={"arm": np.ones(18), "grip": np.ones(18)}),
            {"env": "StayAlive-v0"},
            "several parts.*--read.actions GROUP/arm GROUP/grip",
        ),
        (log(), {"method": "gail"}, "No env is named.*--method bc, marwil or iql"),
    ],
)
def test_what_cannot_be_learned_from_is_refused_with_its_cause(demos, settings, cause, tmp_path):
    with pytest.raises(irl.InputError, match=cause):
        irl.train(demos, out=tmp_path / "run", **{"method": "bc"} | settings)
    assert not (tmp_path / "run").exists()


def test_the_steps_of_pooled_files_are_drawn_by_their_weights():
    files, settings = [log([1, 1]), log([2, 2, 2, 2]), log([3])], {"validation": {"share": 0}}
    trainer = set_up_imitation(files, None, tiny(method="bc", weights=[4, 1, 0], **settings)).build()
    drawn = trainer.context.sample_demos(6000)[:, 0].numpy()
    assert set(drawn) == {1, 2} and np.mean(drawn == 1) == pytest.approx(2 / 3, abs=0.03)


def test_methods_that_use_rewards_draw_the_better_episodes_more_often():
    trainer = set_up_imitation(log([1, 2, 3]), None, tiny(method="iql", iql={"return_weighting": 2})).build()
    drawn = trainer.context.sample_demos(6000)[:, 0].numpy()
    expected = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()
    np.testing.assert_allclose([np.mean(drawn == value) for value in (1, 2, 3)], expected, atol=0.03)


def test_files_of_any_formats_are_pooled_and_numbered_through(cli, tmp_path):
    episodes, files = demo_files.make_episodes((4, 3, 5, 2, 6)), [tmp_path / "a.h5", tmp_path / "b, late.csv"]
    demo_files.d4rl(files[0], episodes[:2])
    demo_files.csv(files[1], episodes[2:])
    rows = json.loads(cli("inspect", *files, "--list", "--select", "1-2", "4", "--json")[1])["list"]
    found = [(row["episode"], row["file"], row["steps"]) for row in rows]
    assert found == [(1, str(files[0]), 3), (2, str(files[1]), 5), (4, str(files[1]), 6)]

    assert cli("convert", *files, "--select", "1-2", "--out", tmp_path / "both.h5")[0] == 0
    assert irl.load_demos(tmp_path / "both.h5").lengths.tolist() == [3, 5]
    training = flags(tiny(method="iql", select=["not:0"], weights=[1, 2], out=tmp_path / "run"))
    assert "from 15 demo transitions" in cli("train", "--demos", *files, *training)[2]


def test_recordings_of_one_env_are_pooled_for_online_training(line_demos):
    setup = set_up_imitation([line_demos, line_demos], None, tiny(select="not:0"))
    assert setup.env.id == "StayAlive-v0"
    assert len(setup.target.expert.table) == 2 * line_demos.steps - line_demos.lengths[0]


def test_the_list_flags_pauses_and_crashes_and_no_good_episode(cli, tmp_path):
    irl.convert_demos(dock_log(), out=tmp_path / "dock.h5")
    rows = irl.inspect_demos(tmp_path / "dock.h5", list=True)["list"]
    assert not any(row["flags"] for row in rows[::2]) and all(row["success"] for row in rows[::2])
    assert all("pauses 25 steps" in row["flags"] for row in rows[1::4])
    assert all({"failed", "terminates", "short"} <= set(row["flags"]) for row in rows[3::4])
    header, first, *others = cli("inspect", tmp_path / "dock.h5", "--list")[1].split("\n\n")[1].splitlines()
    assert header.split() == ["episode", "steps", "return", "end", "success", "flags"]
    assert first.split() == ["0", "60", f"{rows[0]['return']:.2f}", "truncated", "yes"] and len(others) == 15


def test_an_episode_that_is_not_finite_is_flagged_and_can_be_left_out(tmp_path):
    (spoiled := log()).observations[7] = np.nan
    rows = irl.inspect_demos([spoiled, log()], list=True)["list"]
    assert "not finite" in rows[2]["flags"] and "repeats 1" in rows[7]["flags"]
    with pytest.raises(irl.InputError, match=r"episode 2, step 1.*--select"):
        irl.train(spoiled, out=tmp_path, **tiny(method="bc", select="not:0"))
    assert irl.train(spoiled, out=tmp_path, **tiny(method="bc", select="not:2")).finished


@pytest.mark.parametrize("format", ["native", "flat", "minari"])
def test_marks_of_success_survive_converting(format, tmp_path):
    irl.convert_demos(log(success=MARKS), out=tmp_path / "marked-v0", format=format)
    assert irl.load_demos(tmp_path / "marked-v0").success.tolist() == MARKS


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "1", "0", "0", "1"],  # the last step decides
        ["1", "0", "0", "0", "1", "0"],  # unless the mark is an event that no episode ends with
        ["", "yes", "", "", "", "TRUE"],
        ["ok", "ok", "failed", "failed", "Success", "Success"],
    ],
)
def test_a_tables_marks_are_read_as_people_write_them(cells, tmp_path):
    rows = (f"{number // 2},{number},0.5,{cell}\n" for number, cell in enumerate(cells))
    (tmp_path / "log.csv").write_text("episode,obs,action,success\n" + "".join(rows))
    assert irl.load_demos(tmp_path / "log.csv").success.tolist() == [1, 0, 1]


def test_odd_marks_are_reported_and_keep_no_file_from_being_read():
    arrays = {
        "obs": np.arange(4.0),
        "episode": [0, 0, 1, 1],
        "success": [0, 0.4, 0, 2],
        "good": [True, False],
    }
    demos = irl.load_demos(arrays)
    assert demos.success is None and any("success must be 0 or 1" in note for note in demos.assumptions)
    assert irl.load_demos(arrays, success="good").success.tolist() == [1, 0]


def test_a_saved_selection_knows_each_episodes_file(line_demos, tmp_path):
    for file in (files := [tmp_path / "a.h5", tmp_path / "b.h5"]):
        irl.convert_demos(line_demos, out=file)
    irl.convert_demos(irl.load_demos(files, select=[0, 5, 6]), out=tmp_path / "c.h5")
    assert file_of_episodes(irl.load_demos(tmp_path / "c.h5")).tolist() == [0, 1, 1]


def test_a_tuple_of_rows_is_one_array_of_actions():
    demos = irl.Demos.from_arrays(np.zeros((3, 1)), actions=((1.0, 2.0), (3.0, 4.0), (5.0, 6.0)))
    assert demos.actions.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_odd_marks_of_success_do_not_keep_final_observations_from_being_read():
    steps, last = np.arange(40.0)[:, None], np.arange(40) % 10 == 9
    table = {"observations": steps, "actions": steps, "is_last": last, "is_terminal": last}
    demos = irl.load_demos(table | {"episode": np.arange(40) // 10, "success": np.ones((40, 2))})
    assert (demos.episodes, demos.success) == (4, None)
