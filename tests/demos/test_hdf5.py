from contextlib import suppress
from dataclasses import asdict

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irl
from irl.demos.write.hdf5 import save_demos
from tests.support.envs import Nested

episodes = st.lists(
    st.tuples(st.integers(1, 6), st.sampled_from(["terminals", "timeouts"])), min_size=1, max_size=5
)


def write_flat(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


@given(
    episodes, st.integers(0, 3), st.booleans(), st.sampled_from([bool, np.uint8, np.float32]), st.booleans()
)
def test_flat_files_read_and_survive_the_native_layout(
    tmp_path_factory, ends, tail, with_next, flag_type, as_columns
):
    lengths = [length for length, _ in ends] + [tail] * bool(tail)
    steps, last_rows = sum(lengths), np.cumsum(lengths) - 1
    obs, rewards = np.arange(2.0 * steps).reshape(-1, 2), np.random.default_rng(0).normal(size=steps)
    arrays = {
        "rewards": rewards,
        "terminals": np.zeros(steps, flag_type),
        "timeouts": np.zeros(steps, flag_type),
    }
    for row, (_, flag) in zip(last_rows, ends, strict=False):
        arrays[flag][row] = 1
    arrays = {key: value[:, None] if as_columns else value for key, value in arrays.items()}
    arrays |= {"observations": obs, "actions": obs[:, :1]} | (
        {"next_observations": obs + 2} if with_next else {}
    )

    folder = tmp_path_factory.mktemp("flat")
    demos = irl.load_demos(write_flat(folder / "flat.any", **arrays))
    assert (demos.format, demos.lengths.tolist()) == ("flat", lengths)
    np.testing.assert_allclose(demos.returns, [part.sum() for part in np.split(rewards, last_rows[:-1] + 1)])
    assert np.flatnonzero(~demos.has_successor).tolist() == ([] if with_next else last_rows.tolist())
    np.testing.assert_array_equal(demos.next_observations[demos.has_successor], obs[demos.has_successor] + 2)

    save_demos(demos, folder / "native.h5")
    np.testing.assert_equal(
        asdict(irl.load_demos(folder / "native.h5")), asdict(demos) | {"format": "native"}
    )


def test_a_recording_keeps_raw_nested_observations_and_its_origin(tmp_path):
    expert = Nested(discrete=True).ideal
    recorded = irl.record(
        expert, "Nested-v0", env_kwargs={"discrete": True}, episodes=2, seed=4, out=tmp_path / "d.h5"
    )
    loaded = irl.load_demos(tmp_path / "d.h5")
    np.testing.assert_equal(asdict(loaded), asdict(recorded) | {"format": "native"})
    assert (loaded.env_id, loaded.env_kwargs, loaded.provenance["seed"]) == (
        "Nested-v0",
        {"discrete": True},
        4,
    )
    assert (
        isinstance(loaded.observations["clutter"], tuple)
        and loaded.observations["goal/x"].dtype == np.float64
    )


@given(st.floats(0, 0.999))
def test_a_file_cut_off_anywhere_is_a_clean_error(pendulum_file, tmp_path_factory, share):
    whole, path = pendulum_file.read_bytes(), tmp_path_factory.mktemp("cut") / "d.h5"
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(irl.InputError, match=r"cut off|empty|not an HDF5"):
        irl.load_demos(path)


@given(st.floats(0.1, 0.999))
def test_a_flipped_byte_never_changes_the_data_silently(pendulum_file, tmp_path_factory, share):
    content, path = bytearray(pendulum_file.read_bytes()), tmp_path_factory.mktemp("flip") / "d.h5"
    content[int(share * len(content))] ^= 0xFF
    path.write_bytes(content)
    with suppress(irl.InputError):
        np.testing.assert_array_equal(
            irl.load_demos(path).observations, irl.load_demos(pendulum_file).observations
        )


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"actions": np.zeros((3, 1))}, "actions has 3 rows, where there are 4"),
        ({"terminals": np.full(4, 2)}, "must be 0 or 1"),
        ({"terminals": None}, "mark where episodes end"),
        ({"observations": np.zeros((0, 2))}, "no steps"),
        ({"observations": np.array([b"a"] * 4)}, "must hold numbers"),
        ({"rewards": np.zeros((4, 2))}, "one value for each step"),
        ({"actions": h5py.ExternalLink("other.h5", "actions")}, "link to another file"),
    ],
)
def test_malformed_files_are_explained(tmp_path, arrays, cause):
    arrays = {"observations": np.zeros((4, 2)), "terminals": np.zeros(4)} | arrays
    with pytest.raises(irl.InputError, match=cause):
        irl.load_demos(write_flat(tmp_path / "d.h5", **{k: v for k, v in arrays.items() if v is not None}))
