import sys

import h5py
import minari
import numpy as np
import pytest

import irl
from tests.support.demo_files import KINDS, assert_holds, flat, make_episodes
from tests.support.envs import Nested

EPISODES = make_episodes()


@pytest.mark.parametrize("format", ["native", "flat", "minari"])
def test_each_format_keeps_the_episodes_and_is_replaced_only_with_force(format, cli, tmp_path):
    KINDS["imitation-npz"].write(tmp_path / "in", EPISODES)
    convert = ["convert", tmp_path / "in", "--format", format, "--out", tmp_path / "out"]
    assert "Wrote 3 episodes (12 steps" in cli(*convert)[1]
    assert cli(*convert, "--episodes", 1)[0] == 2
    assert irl.load_demos(tmp_path / "out").format == format
    assert_holds(irl.load_demos(tmp_path / "out"), EPISODES)
    assert cli(*convert, "--episodes", 1, "--force")[0] == 0
    assert_holds(irl.load_demos(tmp_path / "out"), EPISODES[:1])


def test_minari_itself_loads_equal_arrays_and_the_env(pendulum_file, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    demos = irl.convert_demos(pendulum_file, format="minari", episodes=2, out=tmp_path / "lab/swing-v0")
    dataset = minari.load_dataset("lab/swing-v0")
    assert (dataset.spec.dataset_id, dataset.total_steps) == ("lab/swing-v0", 400)
    assert dataset.recover_environment().spec.id == irl.load_demos("lab/swing-v0").env_id == "Pendulum-v1"
    episodes = list(dataset.iterate_episodes())
    ours = {
        "actions": "actions",
        "rewards": "rewards",
        "terminations": "terminated",
        "truncations": "truncated",
    }
    for theirs, name in ours.items():
        np.testing.assert_array_equal(
            np.concatenate([getattr(e, theirs) for e in episodes]), getattr(demos, name)
        )
    for rows, expected in [(np.s_[:-1], demos.observations), (np.s_[1:], demos.next_observations)]:
        np.testing.assert_array_equal(np.concatenate([e.observations[rows] for e in episodes]), expected)


def test_no_format_invents_a_successor_or_a_reward(cli, tmp_path):
    KINDS["isaac-lab"].write(tmp_path / "in", EPISODES)
    irl.convert_demos(tmp_path / "in", format="flat", out=tmp_path / "flat")
    with h5py.File(tmp_path / "flat") as file:
        assert set(file) == {"observations", "actions", "terminals", "timeouts"}
    assert_holds(irl.load_demos(tmp_path / "flat"), EPISODES, KINDS["isaac-lab"].lacks)

    errors = cli("convert", tmp_path / "in", "--format", "minari", "--out", tmp_path / "m")[2]
    assert "the 3 steps that have no next observation; they are left out" in errors
    first = minari.MinariDataset(tmp_path / "m/data")[0]
    np.testing.assert_array_equal(first.observations, EPISODES[0].obs[:-1])
    assert np.isnan(first.rewards).all() and irl.inspect_demos(tmp_path / "m")["mean_return"] is None


def test_what_minari_cannot_hold_is_refused(tmp_path):
    arrays = flat(EPISODES)
    for demos, cause in [
        (
            arrays | {"next_observations": arrays["observations"]},
            "episode 0, step 0 does not lead to the next",
        ),
        (arrays | {"actions": None}, "needs actions"),
        (irl.record(Nested().ideal, "Nested-v0", episodes=1), "the key 'goal/x'"),
    ]:
        with pytest.raises(irl.InputError, match=cause):
            irl.convert_demos(demos, format="minari", out=tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_force_spares_a_folder_that_is_not_a_dataset(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(irl.InputError, match="would be lost"):
        irl.convert_demos(flat(EPISODES), format="minari", out=tmp_path, force=True)


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    KINDS["lerobot"].write(tmp_path / "in", EPISODES)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.setitem(sys.modules, "minari", None)
    for format, extra in [("flat", "arrow"), ("minari", "minari")]:
        with pytest.raises(irl.InputError, match=rf'pip install ".\[{extra}\]"'):
            irl.convert_demos(tmp_path / "in", format=format, out=tmp_path / "out")
