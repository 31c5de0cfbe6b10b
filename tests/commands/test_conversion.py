import json
import subprocess
import sys
from functools import partial

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text, Tuple

import irl
from irl.core.trees import take
from tests.support.demo_files import KINDS, assert_holds, flat, make_episodes, minari_dataset
from tests.support.envs import Nested

EPISODES = make_episodes()
FORMATS = ["native", "flat", "minari"]
PICTURE = Box(0, 255, (32, 32), np.uint8)


class Sampled(gym.Env):
    action_space = Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("format", FORMATS)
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
    (tmp_path / "data/mine.csv").write_text("1,2")
    with pytest.raises(irl.InputError, match="would be lost"):
        irl.convert_demos(flat(EPISODES), format="minari", out=tmp_path, force=True)


@pytest.mark.parametrize("format", FORMATS)
def test_neither_an_input_nor_anothers_file_is_replaced(format, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    irl.convert_demos(flat(EPISODES), format=format, out=tmp_path / "own-v0")
    KINDS["csv-per-episode"].write(tmp_path / "logs", EPISODES)
    KINDS["minari-hdf5" if format == "minari" else "d4rl"].write(tmp_path / "theirs", EPISODES)
    (tmp_path / "link").symlink_to(tmp_path / "own-v0")
    before = contents(tmp_path)
    for source, out, cause in [
        ("own-v0" if format == "minari" else tmp_path / "own-v0", "link", "is an input"),
        (tmp_path / "logs", "logs/new/all", "lies inside"),
        (tmp_path / "logs", "theirs", "that irl wrote"),
    ]:
        with pytest.raises(irl.InputError, match=cause):
            irl.convert_demos(source, format=format, out=tmp_path / out, force=True)
    assert contents(tmp_path) == before


def test_only_a_dataset_with_the_mark_is_replaced_and_its_neighbours_stay(tmp_path):
    convert = partial(irl.convert_demos, flat(EPISODES), format="minari", out=tmp_path, force=True)
    convert()
    (tmp_path / "notes.md").write_text("mine")
    convert(episodes=1)
    assert irl.load_demos(tmp_path).episodes == 1 and (tmp_path / "notes.md").read_text() == "mine"
    unmarked = json.loads((metadata := tmp_path / "data/metadata.json").read_text())
    del unmarked["irl"]
    metadata.write_text(json.dumps(unmarked))
    with pytest.raises(irl.InputError, match="would be lost"):
        convert()


FULL_DISK = """
import resource, sys
from irl.cli.main import main
source, folder, *formats = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
for format in formats:
    for out in (format, "new"):
        assert main(["convert", source, "--format", format, "--out", f"{folder}/{out}", "--force"]) == 1
"""


def test_a_full_disk_gives_one_error_and_keeps_the_old_output(pendulum_file, tmp_path):
    pytest.importorskip("resource")
    for format in FORMATS:
        irl.convert_demos(flat(EPISODES), format=format, out=tmp_path / format)
    before = contents(tmp_path)
    command = [sys.executable, "-B", "-c", FULL_DISK, pendulum_file, tmp_path, *FORMATS]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert len(lines) == 6 and all(f"Cannot write {tmp_path}" in line for line in lines)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("with_env", [True, False])
@pytest.mark.parametrize(
    "space",
    [
        PICTURE,
        Box(0, 255, (32, 32, 3), np.uint8),
        Dict(mask=Box(0, 1, (3, 3, 2), np.uint8), more=Tuple([PICTURE, MultiBinary(2), Discrete(3)])),
    ],
)
def test_bytes_come_back_from_minari_as_they_were(space, with_env, tmp_path):
    env = lambda: gym.wrappers.TimeLimit(Sampled(space), 3)  # noqa: E731
    demos = irl.record(lambda obs: 1, env, episodes=1)
    irl.convert_demos(demos, env if with_env else None, format="minari", out=tmp_path / "m")
    np.testing.assert_equal(irl.load_demos(tmp_path / "m").observations, demos.observations)
    theirs = minari.MinariDataset(tmp_path / "m/data")[0].observations
    np.testing.assert_equal(take(theirs, np.s_[1:]), demos.next_observations)


def test_minari_keeps_the_name_of_an_env_that_has_no_spec_to_store(line_demos, tmp_path):
    irl.convert_demos(line_demos, format="minari", out=tmp_path / "m")
    assert irl.load_demos(tmp_path / "m").env_id == "StayAlive-v0"


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_jpeg_in_minari_is_decoded_and_text_is_named(data_format, tmp_path):
    spaces = {"grid": Box(0, 255, (2, 2, 3), np.uint8), "order": Text(4), "view": PICTURE}
    parts = {
        "grid": np.arange(36, dtype=np.uint8).reshape(3, 2, 2, 3),
        "order": ["left"] * 3,
        "view": np.zeros((3, 32, 32), np.uint8),
    }
    rest = {
        "actions": [0, 1],
        "rewards": [0.0, 1.0],
        "terminations": [False, True],
        "truncations": [False] * 2,
    }
    minari_dataset(
        tmp_path / "all", [{"observations": parts, **rest}], Dict(spaces), Discrete(2), data_format
    )
    demos = irl.load_demos(tmp_path / "all")
    np.testing.assert_equal(demos.observations, {"grid": parts["grid"][:2], "view": parts["view"][:2]})
    assert "--read.without observations/order" in demos.assumptions[0]
    minari_dataset(
        tmp_path / "one", [{"observations": parts["view"], **rest}], PICTURE, Discrete(2), data_format
    )
    np.testing.assert_equal(irl.load_demos(tmp_path / "one").observations, parts["view"][:2])


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    KINDS["lerobot"].write(tmp_path / "in", EPISODES)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.setitem(sys.modules, "minari", None)
    for format, extra in [("flat", "arrow"), ("minari", "minari")]:
        with pytest.raises(irl.InputError, match=rf'pip install ".\[{extra}\]"'):
            irl.convert_demos(tmp_path / "in", format=format, out=tmp_path / "out")
