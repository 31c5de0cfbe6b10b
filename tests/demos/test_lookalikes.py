"""Files that hold something a reader could take for what it is not."""

import io
import zipfile

import h5py
import numpy as np
import pytest
import torch

import irl
from tests.support.runs import tiny

STATES = np.cumsum(np.random.default_rng(0).normal(size=(61, 1)), axis=0).astype(np.float32)
ENDS = np.arange(60) % 20 == 19
FLAT = {"observations": STATES[:-1], "rewards": np.ones(60), "terminals": ENDS}


def write_hdf5(path, arrays, **attributes):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attributes)
    return path


@pytest.mark.parametrize(
    "extra",
    [
        {"t": np.arange(60) % 30},
        {"episode_id": np.zeros(60)},
        {"lengths": [0.5, 0.25]},
        {"done": True},
        {"action_scale": [1.0]},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_other_items_do_not_change_a_flat_file(extra, tmp_path):
    file = write_hdf5(tmp_path / "a", FLAT | extra, provenance=["x", "y"], format_version=[1, 2])
    assert irl.load_demos(file).digest == irl.load_demos(write_hdf5(tmp_path / "b", FLAT)).digest


def test_recovery_takes_a_flat_file_that_the_run_split_at_its_flags_alone(tmp_path):
    successors = STATES[1:] + (np.arange(60) == 9)[:, None]
    file = write_hdf5(tmp_path / "a", FLAT | {"next_observations": successors})
    by_flags = irl.load_demos(file, horizon=1000)
    assert (by_flags.episodes, irl.load_demos(file).episodes) == (3, 4)
    run = irl.train(
        by_flags, "StayAlive-v0", out=tmp_path / "run", **tiny(episodes=1, cloning={"steps": 0, "weight": 0})
    )
    assert irl.measure_recovery(run, demos=file)["sources"]["expert"]["transitions"] == 40


def test_a_step_counter_adds_ends_and_cancels_no_flag():
    demos = irl.load_demos({"obs": STATES[:-1], "done": ENDS, "step": np.arange(60) % 30})
    assert demos.lengths.tolist() == [20, 10, 10, 20]


def test_a_row_that_starts_with_a_hash_is_not_always_a_comment(tmp_path):
    (tmp_path / "ids").write_text(
        "episode,obs_0,action\n#1,1.5,0\n#1,2.5,0\n# paused, 5 s, by hand\n#2,3.5,0\n3,4.5,0\n"
    )
    assert irl.load_demos(tmp_path / "ids").lengths.tolist() == [2, 1, 1]
    (tmp_path / "errors").write_text("obs_0,done\n1.5,0\n#DIV/0!,1\n3.5,1\n")
    with pytest.raises(irl.InputError, match="Line 3 has '#DIV/0!'"):
        irl.load_demos(tmp_path / "errors")


def test_episode_groups_with_other_names_are_read(tmp_path):
    groups = {f"data/{name}/obs": STATES[:5] for name in ("demo_0", "demo_0_retry", "day2_demo_1")}
    assert irl.load_demos(write_hdf5(tmp_path / "a", groups | {"data/mask/train": [0]})).episodes == 3


def test_a_stack_of_states_is_recognised_by_its_horizon():
    assert irl.load_demos({"states": STATES[:60].reshape(3, 20, 1)}, horizon=20).lengths.tolist() == [20] * 3


def test_tensors_in_memory_are_arrays_and_uneven_keys_are_named():
    states = torch.tensor(STATES[:20], requires_grad=True)
    assert irl.load_demos([{"obs": list(states), "actions": np.zeros(20)}]).steps == 20
    assert irl.load_demos((states, states), horizon=10).episodes == 2
    with pytest.raises(irl.InputError, match="keys of the first: a"):
        irl.load_demos({"obs": [{"a": 1.0}, {"b": 2.0}], "dones": [0, 1]})


def test_a_tensor_cannot_reach_outside_an_empty_storage(tmp_path):
    torch.save({"states": torch.ones(77, 3)}, sound := io.BytesIO())
    with zipfile.ZipFile(sound) as source, zipfile.ZipFile(tmp_path / "a", "w") as damaged:
        for name in source.namelist():
            content = b"" if "/data/" in name else source.read(name)
            damaged.writestr(name, content.replace(b"K\xe7", b"K\x00"))  # the storage's 231 elements
    with pytest.raises(irl.InputError, match="outside its storage"):
        irl.load_demos(tmp_path / "a", horizon=77)
