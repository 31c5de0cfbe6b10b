"""Marks of failure, clocks, rates and the names of columns are used where a file has them."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irl
from irl.runs.setup import set_up_imitation
from tests.support import demo_files as files
from tests.support.demo_files import assert_holds, flat, lerobot_dataset, make_episodes, pick

EPISODES = make_episodes()
MARKED = flat(make_episodes([3] * 6)) | {"success": [0, 1, 0, 1, 1, 1]}


def learned_from(source, **settings):
    """The episodes' numbers, as the run's stored settings find them again."""
    setup = set_up_imitation(source, None, {"method": "bc"} | settings)
    chosen = irl.load_demos(source, select=setup.config.select, episodes=setup.config.episodes)
    assert len(setup.target.expert.table) == chosen.steps
    return chosen.numbers.tolist()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 3, 4, 5]),
        ({"episodes": 2}, [1, 3]),
        ({"select": ["not:4"]}, [1, 3, 5]),
        ({"select": [0, 1]}, [0, 1]),
        ({"select": ["all"]}, [0, 1, 2, 3, 4, 5]),
        ({"method": "iql"}, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_failures_are_not_imitated_unless_they_are_asked_for(settings, expected, tmp_path):
    assert irl.convert_demos(MARKED, out=tmp_path / "d.h5").episodes == 6
    assert learned_from(tmp_path / "d.h5", **settings) == expected


def test_marks_that_tell_no_episode_from_another_leave_all_in(caplog):
    assert len(learned_from(MARKED | {"success": np.zeros(6)})) == 6
    assert "All 6 episodes are marked as failed" in caplog.text
    assert learned_from([irl.load_demos(MARKED), irl.load_demos(flat(EPISODES))]) == [1, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("select", [["not:1,2"], ["not:1,", "2"], ["not:1-2"], ["0-5,not:1,2"]])
def test_not_goes_with_each_number_of_its_list(select):
    assert irl.load_demos(MARKED, select=select).numbers.tolist() == [0, 3, 4, 5]


def test_a_number_after_not_is_refused_where_it_could_belong_to_it():
    with pytest.raises(irl.InputError, match="write not:1,2"):
        irl.load_demos(MARKED, select=["not:1", 2])
    assert irl.load_demos(MARKED, select=["not:1", "0-2"]).numbers.tolist() == [0, 2]


@pytest.mark.parametrize("layout", ["group", "dicts", "column", "episodes"])
def test_a_time_out_in_the_infos_is_no_termination(layout):
    def marked(arrays):
        timeouts, key = arrays.pop("timeouts"), "TimeLimit.truncated"
        infos = {"infos": [{key: True} if timeout else {} for timeout in timeouts]}
        infos = {"group": {"info": {key: timeouts}}, "column": {f"info.{key}": timeouts}}.get(layout, infos)
        return arrays | {"terminals": arrays["terminals"] | timeouts} | infos

    source = [marked(flat([own])) for own in EPISODES] if layout == "episodes" else marked(flat(EPISODES))
    assert_holds(demos := irl.load_demos(source), EPISODES)
    assert np.flatnonzero(demos.truncated).tolist() == [6]


@pytest.mark.parametrize(
    "marks",
    [
        {"infos": [{"is_success": row == 6} for row in range(12)]},
        {"success": ["Failed", "success", "no"]},
        {"failed": np.isin(np.arange(12), [3, 11])},
    ],
)
def test_success_may_be_marked_in_the_infos_in_words_or_as_failure(marks):
    assert irl.load_demos(flat(EPISODES) | marks).success.tolist() == [0, 1, 0]


def test_marks_that_cannot_be_understood_are_not_passed_over():
    with pytest.raises(irl.InputError, match=r"--read.without success$"):
        learned_from(flat(EPISODES) | {"success": [1, -1, 1]})


@pytest.mark.parametrize(("filler", "more"), [(np.nan, {}), (0.0, {"discount": 1})])
def test_a_filler_in_each_first_row_realigns_the_actions(filler, more, tmp_path):
    for number, own in enumerate(EPISODES):
        arrays = {"action": np.insert(own.actions, 0, filler, 0), "reward": np.insert(own.rewards, 0, filler)}
        going_on = np.append(np.ones(len(own.actions)), not own.terminal)
        arrays |= {"discount": going_on} if more else {"terminal": going_on == 0}
        np.savez(tmp_path / f"{number}.npz", observation=own.obs, **arrays)
    assert_holds(irl.load_demos(tmp_path), EPISODES)


@settings(max_examples=20)
@given(
    lost=st.sets(st.integers(1, 58), max_size=4),
    unit=st.sampled_from([("timestamp", 1), ("time (ms)", 1e3), ("time_ns", 1e9), ("t", 1)]),
)
def test_lost_frames_end_a_stretch_and_a_clock_gives_the_rate(lost, unit):
    frames = np.setdiff1d(np.arange(60), list(lost))
    time = (frames + np.random.default_rng(0).uniform(-0.01, 0.01, len(frames))) / 20 * unit[1]
    demos = irl.load_demos({"obs": frames[:, None], "done": frames == 59, unit[0]: time})
    assert demos.has_successor.tolist() == [frame + 1 in frames for frame in frames]
    assert demos.fps == pytest.approx(20, rel=0.02)


def test_a_clock_that_jitters_or_is_coarse_shows_only_long_gaps(tmp_path):
    time = np.random.default_rng(0).uniform(0.02, 0.08, 100).cumsum() + 3 * (np.arange(100) >= 50)
    rows = [f"{row},2024-05-01T10:00:{second:06.3f}" for row, second in enumerate(time)]
    (tmp_path / "log.csv").write_text("\n".join(["obs_0,time", *rows]))
    demos = irl.load_demos(tmp_path / "log.csv", horizon=100)
    assert (np.flatnonzero(~demos.has_successor).tolist(), demos.fps) == ([49, 99], None)
    assert irl.load_demos(tmp_path / "log.csv", horizon=100, without=["time"]).has_successor.sum() == 99
    assert irl.load_demos({"obs": np.eye(100), "time": time // 1}, horizon=100).has_successor.sum() == 99


def test_pooled_rates_must_agree(tmp_path):
    lerobot_dataset(tmp_path / "a", EPISODES)
    for name, dt in {"same": 0.0501, "slow": 0.1}.items():
        np.savez(
            tmp_path / f"{name}.npz",
            **pick(flat(EPISODES), obs="observations", act="actions", done="terminals"),
            dt=dt,
        )
    assert irl.load_demos([tmp_path / "a", tmp_path / "same.npz"]).fps == pytest.approx(20, rel=0.01)
    with pytest.raises(irl.InputError, match=r"slow.npz has 10 steps a second.*--read.pool-anyway"):
        irl.load_demos([tmp_path / "a", tmp_path / "slow.npz"])
    assert irl.load_demos([tmp_path / "a", tmp_path / "slow.npz"], pool_anyway=True).fps is None


def test_pooled_columns_are_matched_by_their_names(tmp_path):
    def dataset(name, joints, axes, order=slice(None)):
        episodes = [own._replace(obs=own.obs[:, order], actions=own.actions[:, order]) for own in EPISODES]
        features = {"observation.state": {"names": joints[order]}, "action": {"names": axes[order]}}
        lerobot_dataset(tmp_path / name, episodes, features=features)
        return tmp_path / name

    first = dataset("first", ["hip", "knee (rad)", "toe"], ["x", "y"])
    backwards = dataset("backwards", ["Hip", "knee", "toe"], ["x", "y"], np.s_[::-1])
    counted = dataset("counted", ["motor_0", "motor_1", "motor_2"], ["x", "y"])
    assert_holds(irl.load_demos([first, backwards, counted]), EPISODES * 3, ("rewards", "finals", "flags"))
    for name, joints in {
        "arm": ["shoulder", "elbow", "hand"],
        "degrees": ["hip", "knee (deg)", "toe"],
    }.items():
        with pytest.raises(irl.InputError, match=r"has the columns.*--read.pool-anyway"):
            irl.load_demos([first, dataset(name, joints, ["x", "y"])])


@pytest.mark.parametrize("kind", ["native", "minari-hdf5", "d4rl"])
def test_settings_for_a_table_pass_over_the_file_that_is_pooled_with_it(kind, tmp_path):
    header, *rows = files.csv_rows(EPISODES)
    header[2:5] = names = ["x", "y", "z"]
    (tmp_path / "log.csv").write_text(files.csv_text([row[2:-2] for row in (header, *rows)]))
    files.KINDS[kind].write(tmp_path / "own", EPISODES)
    pooled = [tmp_path / "own", tmp_path / "log.csv"]
    demos = irl.load_demos(pooled, observations=names, horizon=2)
    assert (demos.lengths.tolist(), demos.columns["observations"]) == ([4, 3, 5, *[2] * 6], names)
    with pytest.raises(irl.InputError, match="names 'u', which is not there"):
        irl.load_demos(pooled, observations=["u"])


def test_the_size_limit_is_for_pooled_files_together(tmp_path):
    files.native(path := tmp_path / "d", make_episodes([100]))
    assert irl.load_demos([path] * 2, max_gb=1e-5).episodes == 2
    with pytest.raises(irl.InputError, match=r"files before it.*--read.max-gb"):
        irl.load_demos([path] * 4, max_gb=1e-5)


def test_cloning_takes_pairs_without_episodes_and_other_methods_ask_for_them():
    rng = np.random.default_rng(0)
    pairs = rng.normal(size=(200, 3)), rng.uniform(-1, 1, (200, 1))
    setup = set_up_imitation(pairs, None, {"method": "bc"})
    assert setup.config.read.pairs and len(setup.target.expert.table) == 200
    for unfit in ({"method": "gail"}, {"method": "bc", "policy": {"chunk": 2}}):
        with pytest.raises(irl.InputError, match=r"--read.horizon"):
            set_up_imitation(pairs, "Pendulum-v1", unfit)


def test_unmarked_rows_that_follow_one_another_stay_transitions_for_the_checks():
    walks = np.tile(np.linspace(0, 1, 50), 4)[:, None]
    assert set_up_imitation((walks, np.sin(walks)), None, {"method": "bc"}).demos.lengths.tolist() == [50] * 4


def test_json_may_be_windows_text_and_null_is_a_missing_number(tmp_path):
    rows = [{"episode": 0, "x": step / 2, "action": 0.5 if step < 2 else None} for step in range(3)]
    (tmp_path / "d").write_text(json.dumps(rows, indent=2), encoding="utf-16")
    demos = irl.load_demos(tmp_path / "d", observations=["x"])
    assert (demos.actions.tolist(), demos.next_observations.tolist()) == ([0.5, 0.5], [0.5, 1])


def test_a_key_that_only_some_steps_have_is_read():
    steps = [{"obs": [step], "action": 0.5} for step in range(4)]
    steps[1] |= {"done": True, "success": True}
    steps[3] |= {"done": True, "success": False, "info": {"TimeLimit.truncated": True}}
    demos = irl.load_demos(steps)
    assert (demos.success.tolist(), demos.terminated.tolist()) == ([1, 0], [False, True, False, False])


def test_a_data_frame_is_a_table():
    class Frame:
        """What pandas and polars share."""

        columns, to_numpy = list(arrays := flat(EPISODES)), None

        def __getitem__(self, name):
            return list(self.arrays[name])

    assert_holds(irl.load_demos(Frame()), EPISODES)
