import pickle
from collections import namedtuple

import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from hypothesis import example, given, settings
from hypothesis import strategies as st

import irl
from tests.support import demo_files as files
from tests.support.demo_files import KINDS, assert_holds, flat, make_episodes, path_of, pick, write_hdf5

Step = namedtuple("Step", "obs action reward next_obs done")


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=2)
@given(lengths=st.lists(st.integers(3, 6), min_size=1, max_size=4), obs_size=st.integers(1, 12))
@example(lengths=[3, 1, 2, 5, *[3] * 8], obs_size=11)  # the tenth must follow the ninth
def test_each_kind_gives_its_episodes_whatever_it_is_named(kind, lengths, obs_size, tmp_path_factory):
    write, format, lacks = KINDS[kind]
    episodes, path = make_episodes(lengths, obs_size), tmp_path_factory.mktemp("kind") / "demos.wrong"
    write(path, episodes)
    demos = irl.load_demos(path)
    assert demos.format == format
    assert_holds(demos, episodes, lacks)
    assert_holds(
        irl.load_demos(path, episodes=len(lengths) // 2 + 1), episodes[: len(lengths) // 2 + 1], lacks
    )


@given(st.lists(st.booleans(), min_size=1, max_size=5))
def test_episodes_with_t_and_t_plus_one_observations_mix_and_no_successor_is_invented(has_final):
    episodes = make_episodes([3] * len(has_final))
    pairs = zip(episodes, has_final, strict=True)
    demos = irl.load_demos([{"obs": e.obs[: 3 + final], "act": e.actions} for e, final in pairs])
    expected = flat(episodes)
    assert demos.has_successor.tolist() == [real for final in has_final for real in (True, True, final)]
    np.testing.assert_array_equal(demos.observations, expected["observations"])
    real = demos.has_successor
    np.testing.assert_array_equal(demos.next_observations[real], expected["next_observations"][real])


def steps_of(episodes):
    arrays = flat(episodes)
    names = ("observations", "actions", "rewards", "next_observations", "terminals")
    return list(zip(*(arrays[name] for name in names), strict=True))


def by_episode(episodes):
    paths = [path_of(episode) for episode in episodes]
    return {key: [path[key] for path in paths] for key in paths[0]}


@pytest.mark.parametrize("lengths", [(3, 4, 5), (4, 4, 4)])
@pytest.mark.parametrize(
    "arrange",
    [
        flat,
        by_episode,
        steps_of,
        lambda episodes: [Step(*step) for step in steps_of(episodes)],
        lambda episodes: [Step(*step)._asdict() for step in steps_of(episodes)],
        lambda episodes: [steps_of([episode]) for episode in episodes],
        lambda episodes: dict(zip(Step._fields, zip(*steps_of(episodes), strict=True), strict=True)),
        lambda episodes: [[list(part) for part in zip(*steps_of([e]), strict=True)] for e in episodes],
        lambda episodes: {f"traj_{i}": path_of(episode) for i, episode in enumerate(episodes)},
        lambda episodes: {"env": "Any", "paths": [path_of(episode) for episode in episodes]},
        lambda episodes: [{k.upper(): v.tolist() for k, v in path_of(e).items()} for e in episodes],
    ],
)
def test_hand_made_arrangements_read_alike_from_memory_and_from_a_pickle(arrange, lengths, tmp_path):
    episodes = make_episodes(lengths)
    assert_holds(irl.load_demos(arrange(episodes)), episodes)
    (tmp_path / "d").write_bytes(pickle.dumps(arrange(episodes)))
    assert_holds(irl.load_demos(tmp_path / "d"), episodes)


def test_padding_without_lengths_is_dropped_and_a_row_may_hold_several_episodes():
    episodes = make_episodes([4, 3, 5])
    rows = [flat(episodes[:2]), flat(episodes[2:])]
    padded = {
        key: np.stack([np.concatenate([row[key], 0 * row[key]])[:9] for row in rows]) for key in rows[0]
    }
    assert_holds(irl.load_demos(padded), episodes)


def test_a_tuple_of_arrays_is_not_taken_for_episodes():
    episodes = make_episodes([4, 4], obs_size=2)
    arrays = tuple(flat(episodes)[key] for key in ("observations", "actions", "rewards"))
    assert_holds(irl.load_demos(arrays, horizon=4), episodes, ("finals", "flags"))


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_of_any_layout_unpickle_beside_types_that_are_not_demos(protocol, tmp_path):
    episodes = make_episodes()
    arrays = flat(episodes)
    arrays["observations"] = np.asfortranarray(arrays["observations"].astype(">f8"))
    others = [
        np.zeros((2, 3, 4)).transpose(1, 0, 2),
        np.zeros(2, "f4,O"),
        np.zeros(2, "M8[s]"),
        np.ma.zeros(2),
    ]
    others += [
        np.array(["a"]),
        np.array([]),
        np.float32(1),
        np.str_(""),
        np.random.default_rng(0),
        {1},
        range(2),
    ]
    (tmp_path / "d").write_bytes(pickle.dumps(arrays | {"infos": others}, protocol))
    assert_holds(irl.load_demos(tmp_path / "d"), episodes)


def test_pairs_need_a_horizon():
    episodes = make_episodes([4, 4])
    pairs = [step[:2] for step in steps_of(episodes)]
    with pytest.raises(irl.InputError, match=r"boundaries are missing.*--read.horizon N \(8 for"):
        irl.load_demos(pairs)
    assert_holds(irl.load_demos(pairs, horizon=4), episodes, ("rewards", "finals", "flags"))


def walks(lengths):
    """Smooth episodes, which start far from where the last one ended."""
    return [np.arange(length + 1.0)[:, None] * [0.1, -0.2] + index for index, length in enumerate(lengths)]


def test_a_split_at_jumps_finds_resets_or_says_that_none_stands_out():
    observations = np.concatenate([walk[1:] for walk in walks([40, 25, 33])])
    assert irl.load_demos({"obs": observations}, split_at_jumps=True).lengths.tolist() == [40, 25, 33]
    with pytest.raises(irl.InputError, match="no jump stands out"):
        irl.load_demos({"obs": observations[:40]}, split_at_jumps=True)


@pytest.mark.parametrize(("stale", "crossing"), [("obs", [30, 60]), ("next_obs", [29, 59])])
def test_a_row_that_crosses_a_reset_is_not_a_transition(stale, crossing):
    obs, after = (np.concatenate([walk[rows] for walk in walks([30] * 3)]) for rows in np.s_[:-1, 1:])
    if stale == "obs":
        obs[[30, 60]] = after[[29, 59]]
    else:
        after[[29, 59]] = obs[[30, 60]]
    demos = irl.load_demos({"obs": obs, "next_obs": after, "done": np.zeros(90)}, horizon=30)
    assert np.flatnonzero(~demos.has_successor).tolist() == crossing and demos.truncated.sum() == 3


def test_a_success_flag_that_stays_on_ends_nothing_early():
    demos = irl.load_demos([{"obs": np.eye(4), "dones": [0, 0, 1, 1]}, {"obs": np.eye(4), "dones": [0] * 4}])
    assert (demos.lengths.tolist(), demos.terminated.sum(), demos.truncated.sum()) == ([4, 4], 1, 1)
    assert "1 end flags are set before" in demos.assumptions[0]


def test_unusual_keys_are_mapped_and_nested_ones_joined_in_the_given_order(tmp_path):
    episodes = make_episodes()
    arrays = flat(episodes)
    parts = {
        f"{group}/{name}": arrays[key][:, columns]
        for group, key in [("sensors", "observations"), ("next_sensors", "next_observations")]
        for name, columns in [("z", 0), ("arm", np.s_[1:])]
    }
    path = write_hdf5(tmp_path / "d", parts | pick(arrays, u="actions", pay="rewards", fell="terminals"))
    with pytest.raises(irl.InputError, match=r"holds: fell, next_sensors, pay.*--read.observations"):
        irl.load_demos(path)
    names = {
        "observations": ["sensors/z", "Sensors/a*"],
        "actions": ["u"],
        "rewards": "pay",
        "terminated": "fell",
    }
    assert_holds(irl.load_demos(path, **names), episodes)
    assert irl.load_demos(path, **names | {"actions": ["none"]}).actions is None
    with pytest.raises(irl.InputError, match=r"--read.rewards names 'wage', which is not there"):
        irl.load_demos(path, **names | {"rewards": "wage"})


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_minari_keeps_nested_spaces_and_is_found_by_its_id(data_format, tmp_path, monkeypatch):
    space = Dict(grid=Box(0, 9, (2, 2)), pair=Tuple([Discrete(5), Box(0, 9, (1,))]))
    grid = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    observations = {"grid": grid, "pair": (np.arange(3), grid[:, 0, :1])}
    flags = {"terminations": np.array([False, True]), "truncations": np.zeros(2, bool)}
    episode = {"observations": observations, "actions": np.array([1, 0]), "rewards": np.ones(2), **flags}
    files.minari_dataset(tmp_path / "lab/toy-v0", [episode], space, Discrete(2), data_format)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    demos = irl.load_demos("lab/toy-v0")
    np.testing.assert_equal(demos.next_observations, {"grid": grid[1:], "pair": ([1, 2], grid[1:, 0, :1])})
    assert demos.actions.tolist() == [1, 0]
    with pytest.raises(irl.InputError, match="minari download lab/other-v0"):
        irl.load_demos("lab/other-v0")


def test_rl_swiss_standardising_is_undone_and_point_sets_hold_no_transitions(tmp_path):
    episodes = make_episodes()
    scaled = [episode._replace(obs=(episode.obs - 3) / 2) for episode in episodes]
    files.rl_swiss(tmp_path / "d", scaled, obs_mean=np.full((1, 3), 3.0), obs_std=np.full((1, 3), 2.0))
    assert_holds(irl.load_demos(tmp_path / "d"), episodes)
    points = irl.load_demos({"xy_data": np.eye(5, 2)})
    assert (points.format, points.steps, points.has_successor.any()) == ("points", 5, False)


def test_a_full_ring_is_read_from_its_oldest_row():
    ring = {"_observations": np.roll(np.arange(6.0), 2)[:, None], "_size": 6, "_top": 2}
    demos = irl.load_demos(ring | {"_traj_endpoints": {2: 5, 5: 2}})
    assert (demos.observations.ravel().tolist(), demos.lengths.tolist()) == ([0, 1, 2, 3, 4, 5], [3, 3])


@pytest.mark.parametrize("kind", ["native", "d4rl", "robomimic", "minari-hdf5"])
def test_the_first_episodes_of_an_hdf5_file_are_all_that_is_read(kind, tmp_path):
    episodes = make_episodes([5, 6, 7, 8, 3000], obs_size=50)
    KINDS[kind].write(tmp_path / "d", episodes)
    room = 30_000 / 1e9  # the limit counts what is read
    assert_holds(irl.load_demos(tmp_path / "d", episodes=4, max_gb=room), episodes[:4])
    with pytest.raises(irl.InputError, match=r"the limit is 3e-05 GB.*--read.max-gb"):
        irl.load_demos(tmp_path / "d", max_gb=room)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS pointer.*git lfs pull"),
        (b"", "is empty"),
        (b'{"obs": [[1, 2]', "JSON is cut off or faulty.*line 1 column 16"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not an HDF5, npz"),
        (b"<html>Not found</html>", "no rows of numbers"),
        (pickle.dumps([]), "no episodes"),
        (pickle.dumps(7), "holds one int"),
        (pickle.dumps([(np.ones(2),) * 4 + (True,)] * 2), "rewards must hold one value for each step"),
        (pickle.dumps([(1, 2, 3, 4)]), "4 unnamed values"),
        (pickle.dumps([{"obs": np.eye(5), "act": np.eye(2)}]), "episode 0: There are 5 observations for 2"),
        (pickle.dumps([{"obs": np.eye(2)}, {"obs": np.eye(3)}]), r"episode 1: .*\(3,\), and the first"),
        (pickle.dumps([{"obs": np.eye(2), "act": [1, 1]}, {"obs": np.eye(2)}]), "episode 1: It lacks 'act'"),
        (pickle.dumps({"obs": np.ones((2, 3, 1)), "lengths": [3, 9]}), "length is given as 9"),
        (pickle.dumps({"obs": [[1, 2], [3]], "done": [0, 1]}), "rows of observations differ in length"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_demos_is_named(content, cause, tmp_path):
    (tmp_path / "d.npz").write_bytes(content)
    with pytest.raises(irl.InputError, match=cause):
        irl.load_demos(tmp_path / "d.npz")


def test_a_recorder_that_saved_no_demo_is_named(tmp_path):
    with h5py.File(tmp_path / "d", "w") as file:
        file.create_group("data")
    with pytest.raises(irl.InputError, match="holds no episodes"):
        irl.load_demos(tmp_path / "d")
