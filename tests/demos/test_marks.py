"""A file's own marks beat a guess, and where it has none, the flag that a message names settles it."""

import json
import re

import gymnasium as gym
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irl
from tests.support import demo_files as files
from tests.support.demo_files import assert_holds, flat, make_episodes, pick, write_hdf5


def advised(message, flag):
    """The values that a message gives for a --read flag."""
    return re.findall(rf"--read\.{flag} (\w+)", str(message))


def marked(episodes, mark):
    """Their steps end to end, with one kind of mark."""
    arrays, lengths = flat(episodes), [len(episode.actions) for episode in episodes]
    counter = np.concatenate([np.arange(length) for length in lengths])
    marks = {
        "dones": arrays["terminals"] | arrays["timeouts"],
        "episode_id": np.repeat(range(len(lengths)), lengths),
        "episode_starts": counter == 0,
        "episode_ends": np.cumsum(lengths),
        "step": counter,
        "next_obs": arrays["next_observations"],
    }
    return pick(arrays, observations="observations", actions="actions") | {mark: marks[mark]}


@pytest.mark.parametrize(
    "mark", ["dones", "episode_id", "episode_starts", "episode_ends", "step", "next_obs"]
)
@pytest.mark.parametrize("container", ["list", "groups", "folder"])
@given(lengths=st.lists(st.integers(3, 6), min_size=3, max_size=5))
def test_marks_inside_an_item_or_a_file_split_it(mark, container, lengths, tmp_path_factory):
    episodes, folder = make_episodes(lengths), tmp_path_factory.mktemp("sittings")
    source = sittings = [marked(episodes[:2], mark), marked(episodes[2:], mark)]
    if container == "groups":
        groups = {f"day_{day}/{key}": own[key] for day, own in enumerate(sittings) for key in own}
        source = write_hdf5(folder / "d", groups)
    elif container == "folder":
        for day, arrays in enumerate(sittings):
            np.savez(folder / str(day), **arrays)
        source = folder
    demos = irl.load_demos(source)
    assert demos.lengths.tolist() == lengths
    np.testing.assert_array_equal(demos.actions, flat(episodes)["actions"])


@pytest.mark.parametrize("mark", ["dones", "episode_id", "episode_starts", "episode_ends"])
def test_time_outs_of_a_flat_file_may_show_in_another_key(mark, tmp_path):
    episodes = make_episodes()
    arrays = marked(episodes, mark) | pick(flat(episodes), terminals="terminals", rewards="rewards")
    assert_holds(irl.load_demos(write_hdf5(tmp_path / "d", arrays)), episodes, ("finals",))


def test_where_flags_and_layout_disagree_the_advice_gives_the_other_reading():
    steps = {"obs": np.eye(6), "dones": [0, 1, 0, 0, 0, 1]}
    split = irl.load_demos([steps])
    assert split.lengths.tolist() == [2, 4]
    assert irl.load_demos([steps], done=advised(split.assumptions, "done")[0]).lengths.tolist() == [6]

    assert irl.load_demos(steps | {"episode": [7] * 6}).lengths.tolist() == [2, 4]
    steps["episode"] = [0, 0, 0, 0, 1, 1]
    by_ids = irl.load_demos(steps)
    assert by_ids.lengths.tolist() == [4, 2]
    assert irl.load_demos(steps, episode=advised(by_ids.assumptions, "episode")[0]).lengths.tolist() == [2, 4]


def test_rlds_names_a_last_action_that_it_leaves_out_and_dreamers_order_is_undone():
    (episode,) = episodes = make_episodes([5])
    steps = files.rlds_steps(episode)
    dreamer = steps | {key: np.roll(steps[key], 1, axis=0) for key in ("action", "reward")}
    assert_holds(irl.load_demos(dreamer), episodes)
    steps["reward"][-1] = 1
    demos = irl.load_demos(steps)
    assert_holds(demos, episodes)
    assert irl.load_demos(steps, done=advised(demos.assumptions, "done")[0]).rewards[-1] == 1


def vector_rollout(steps, envs=3, limit=30):
    """(steps, envs, ...), from envs that reset in the step after an end."""
    world = gym.make_vec("MountainCarContinuous-v0", envs, "sync", max_episode_steps=limit)
    obs, rows = world.reset(seed=0)[0], []
    for _ in range(steps):
        action = np.ones((envs, 1), np.float32)
        after, reward, _, cut, _ = world.step(action)
        rows.append({"obs": obs, "actions": action, "rewards": reward, "truncated": cut, "next_obs": after})
        obs = after
    return {key: np.stack([row[key] for row in rows]) for key in rows[0]}


@pytest.mark.parametrize("mark", ["truncated", "next_obs", "lengths", "step", "final"])
@pytest.mark.parametrize("as_list", [False, True])
def test_marks_tell_which_axis_is_time(mark, as_list):
    rollout = vector_rollout(30)
    arrays = {key: rollout[key] for key in ("obs", "actions", mark) if key in rollout}
    if mark == "step":
        arrays["step"] = np.indices((30, 3))[0]
    if mark == "lengths":
        arrays["lengths"] = np.full(3, 30)
    elif mark == "final":
        arrays["obs"] = np.concatenate([rollout["obs"], rollout["next_obs"][-1:]])
    swapped = {key: value.swapaxes(0, min(value.ndim - 1, 1)) for key, value in arrays.items()}
    for given_as in (arrays, swapped):
        if as_list and mark not in ("lengths", "final"):
            given_as = [dict(zip(given_as, row, strict=True)) for row in zip(*given_as.values(), strict=True)]
        demos = irl.load_demos(given_as)
        assert demos.lengths.tolist() == [30] * 3
        np.testing.assert_array_equal(demos.observations[30:60], rollout["obs"][:, 1])


def test_axes_that_nothing_marks_are_asked_about():
    arrays = pick(vector_rollout(30, envs=8), obs="obs", actions="actions")
    with pytest.raises(irl.InputError, match="first axis") as asked:
        irl.load_demos(arrays)
    answers = advised(asked.value, "first-axis")
    assert [irl.load_demos(arrays, first_axis=axis).episodes for axis in answers] == [30, 8]
    swapped = irl.load_demos({key: value.swapaxes(0, 1) for key, value in arrays.items()})
    assert swapped.episodes == 8 and "axis" not in str(swapped.assumptions)


def test_the_row_in_which_a_vector_env_resets_is_the_final_observation():
    rollout = vector_rollout(66)
    demos = irl.load_demos({key: value for key, value in rollout.items() if key != "next_obs"})
    assert demos.lengths.tolist() == [30, 30, 4] * 3
    assert demos.finished.tolist() == [True, True, False] * 3
    np.testing.assert_array_equal(demos.next_observations[:30], rollout["next_obs"][:30, 0])


@pytest.mark.parametrize(
    ("lengths", "flagged", "finished"),
    [
        ([6, 6, 2], [0, 1], [1, 1, 0]),
        ([6, 2, 6, 3], [0, 2], [1, 0, 1, 0]),  # the flags mark the time limit
        ([3, 6, 2], [0], [1, 1, 0]),
        ([3, 6, 6], [0], [1, 1, 1]),
        ([6, 6, 2], [], [1, 1, 0]),
        ([6, 5, 2], [], [1, 1, 1]),  # no limit shows
    ],
)
@pytest.mark.parametrize("container", ["ids", "list", "folder"])
def test_an_episode_in_which_the_recording_stops_is_not_finished(
    lengths, flagged, finished, container, tmp_path
):
    source = paths = [
        {"obs": e.obs[:-1], "done": e.last & (index in flagged), "episode": np.full(len(e.last), index)}
        for index, e in enumerate(make_episodes(lengths))
    ]
    if container == "ids":
        source = {key: np.concatenate([path[key] for path in paths]) for key in paths[0]}
    elif container == "folder":
        for index, path in enumerate(paths):
            np.savez(tmp_path / str(index), **path)
        source = tmp_path
    assert irl.load_demos(source).finished.tolist() == finished


def bouncing(episodes):
    """A ball that is thrown from near 0, and is stopped dead once by a wall at 1."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(episodes):
        position, speed = rng.uniform(-0.05, 0.05), 0.0
        for step in range(120):
            rows.append((position, speed))
            speed += 0.001 if step < 60 else -0.0012
            position, speed = (
                (1.0, 0.0) if position < 1 < position + speed else (min(position + speed, 1), speed)
            )
            speed = min(speed, 0) if position == 1 else speed
    return np.array(rows)


@pytest.mark.parametrize("ids", [None, np.zeros(600), np.arange(600) // 240])
def test_a_split_at_jumps_takes_no_collision_for_a_reset_and_adds_to_ids(ids):
    arrays = {"obs": bouncing(5)} | ({} if ids is None else {"episode": ids})
    demos = irl.load_demos(arrays, split_at_jumps=True)
    assert demos.lengths.tolist() == [120] * 5 and "5 more" in str(demos.assumptions)


def test_a_split_at_jumps_holds_in_tiny_units():
    assert irl.load_demos({"obs": 1e-9 * bouncing(5)}, split_at_jumps=True).lengths.tolist() == [120] * 5


def test_jumps_inside_an_unmarked_item_are_pointed_out():
    items = [{"obs": bouncing(3)}, {"obs": bouncing(2)}]
    assert "--read.split-at-jumps" in str(irl.load_demos(items).assumptions)
    assert irl.load_demos(items, split_at_jumps=True).lengths.tolist() == [120] * 5
    assert "jump" not in str(irl.load_demos([{"obs": obs} for obs in np.split(bouncing(3), 3)]).assumptions)


def test_a_split_at_jumps_keeps_the_flags_that_the_layout_overruled():
    arrays = {"obs": bouncing(4), "terminals": np.arange(480) % 120 == 119, "episode_ends": [480]}
    assert "pass --read.split-at-jumps" in irl.load_demos(arrays).assumptions[0]
    assert irl.load_demos(arrays, split_at_jumps=True).terminated.sum() == 4


def test_numbered_matrices_are_episodes_unless_they_are_named_as_parts():
    episodes = make_episodes([4, 4])
    arrays = {f"obs_{i}": e.obs[:-1] for i, e in enumerate(episodes)}
    arrays |= {f"actions_{i}": e.actions for i, e in enumerate(episodes)}
    assert_holds(irl.load_demos(arrays), episodes, ("rewards", "finals", "flags"))
    assert irl.load_demos(arrays, observations=["obs_*"], horizon=4).observations.shape == (4, 6)
    assert irl.load_demos(arrays | {"done": episodes[0].last}).observations.shape == (4, 6)


def test_failed_episodes_are_marked_and_masks_are_named(tmp_path):
    files.robomimic(tmp_path / "d", make_episodes())
    with h5py.File(tmp_path / "d", "a") as file:
        for name, episode in file["data"].items():
            episode.attrs["success"] = name != "demo_1"
    demos = irl.load_demos(tmp_path / "d")
    assert demos.success.tolist() == [1, 0, 1] and "(train)" in demos.assumptions[0]


def test_lerobot_files_of_other_types_join_and_are_held_against_their_metadata(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    files.lerobot(tmp_path, episodes := make_episodes())
    kinds = [arrow.large_list(arrow.float64()), arrow.list_(arrow.float32(), 2)]
    for path, kind in zip(sorted(tmp_path.rglob("*.parquet")), kinds, strict=True):
        table = parquet.read_table(path)
        last = np.diff(table["frame_index"], append=0) < 0
        columns = {"action": arrow.array(table["action"].to_pylist(), kind)}
        columns |= {"next.done": last, "next.truncated": last}
        parquet.write_table(arrow.table(table.to_pydict() | columns), path)
    (tmp_path / "meta").mkdir()
    for total in (3, 9):
        (tmp_path / "meta/info.json").write_text(json.dumps({"total_episodes": total}))
        demos = irl.load_demos(tmp_path)
        assert_holds(demos, episodes, ("rewards", "finals", "flags"))
        assert ("counts 9 episodes, and its files hold 3" in str(demos.assumptions)) == (total == 9)


def test_rows_without_episodes_are_not_cloned_while_some_are_marked_as_failed(tmp_path):
    rows = np.column_stack([np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 2])
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="obs_0,action_0,success", comments="")
    settings = {"method": "bc", "steps": 2, "out": tmp_path / "run"}
    with pytest.raises(irl.InputError, match="success"):
        irl.train(tmp_path / "log.csv", "none", read={"pairs": True}, **settings)
    assert irl.train(tmp_path / "log.csv", "none", read={"pairs": True, "without": ["success"]}, **settings)
