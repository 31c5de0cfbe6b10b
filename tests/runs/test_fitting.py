"""Bad demos are found before training, by `inspect` and `train` alike."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box

import irl
from irl.core.spaces import Spaces
from irl.demos.check.shapes import fit_to_env
from tests.support.demo_files import csv_text, write_hdf5
from tests.support.runs import flags, learned_arrays, tiny


@pytest.fixture
def arrays(pendulum_file):
    demos = irl.load_demos(pendulum_file, episodes=3)
    names = ("observations", "next_observations", "actions", "rewards")
    return {name: getattr(demos, name) for name in names} | {"timeouts": demos.truncated}


@pytest.fixture(params=["inspect", "train"])
def complaints(request, cli, tmp_path):
    """The exit code and the messages of either command."""

    def run(arrays, *options):
        path = write_hdf5(tmp_path / "d.h5", arrays)
        train = ["--demos", path, "--out", tmp_path / "run", "--force", *flags(tiny(method="bc"))]
        code, *texts = cli(request.param, *(train if request.param == "train" else [path]), *options)
        return code, "".join(texts)

    return run


def test_degrees_and_nans_are_named_by_episode_step_and_column(arrays, complaints):
    arrays["actions"][:] = 0
    arrays["actions"][207:] = 57.3
    code, text = complaints(arrays, "--env", "Pendulum-v1")
    assert "57.3, at episode 1, step 7, column 0" in text and "degrees" in text
    assert "--trust-demos" in text and code == (0 if "Training refuses" in text else 2)
    arrays["observations"][405, 2] = np.nan
    code, text = complaints(arrays, "--env", "Pendulum-v1")
    assert code == 2 and "nan in observations, at episode 2, step 5, column 2" in text


def test_swapped_columns_show_in_the_bounds(arrays):
    arrays["observations"] = arrays["observations"][:, ::-1]
    assert "order of the columns" in irl.inspect_demos(arrays, "Pendulum-v1")["warnings"][0]


@pytest.mark.parametrize("limit", [["--read.horizon", 200], []])
def test_time_outs_stored_as_terminal_are_said_once(arrays, complaints, limit):
    arrays["terminals"] = arrays.pop("timeouts")
    code, text = complaints(arrays, "--env", "Pendulum-v1", *limit)
    assert code == 0 and text.count("marked terminal") == 1 and "3 episodes are marked terminal" in text


def test_a_stated_limit_needs_no_env_and_a_likely_one_is_pointed_out(arrays):
    arrays["terminals"] = arrays.pop("timeouts")
    assert "--read.horizon 200" in irl.inspect_demos(arrays)["warnings"][0]
    found = irl.inspect_demos(arrays, read={"horizon": 200})
    assert (found["terminated"], found["truncated"]) == (0, 3)


@pytest.mark.parametrize(
    ("columns", "cure"),
    [
        (27, """--env Ant-v5 --env-kwargs '{"include_cfrc_ext_in_observation": false}'"""),
        (111, """--env Ant-v4 --env-kwargs '{"use_contact_forces": true}'"""),
    ],
)
def test_demos_of_another_version_get_both_shapes_and_a_cure_that_works(columns, cure, cli, tmp_path):
    path = write_hdf5(tmp_path / "d", {"observations": np.ones((2, columns)), "timeouts": [0, 1]})
    code, _, errors = cli("inspect", path, "--env", "Ant-v5")
    assert code == 2 and f"({columns},), where the env has (105,)" in errors and cure in errors
    assert cli("inspect", path, *shlex.split(cure))[0] == 0


@pytest.fixture(scope="module")
def cheetah():
    rng, short = np.random.default_rng(0), {"max_episode_steps": 40}
    demos = irl.record(lambda obs: rng.uniform(-1, 1, 6), "HalfCheetah-v5", env_kwargs=short, episodes=1)
    return replace(demos, env_id=None, observations=demos.observations.round(3))


@pytest.mark.parametrize(
    ("env", "shift", "verdict"),
    [
        ("HalfCheetah-v5", 0, None),
        ("HalfCheetah-v5", 1, "with the next row's action"),
        ("HalfCheetah-v5", -1, "with the previous row's action"),
        ("Walker2d-v5", 0, "do not follow the physics of Walker2d-v5"),
    ],
)
def test_a_replay_catches_shifted_actions_and_the_wrong_env(cheetah, env, shift, verdict):
    warnings = irl.inspect_demos(replace(cheetah, actions=np.roll(cheetah.actions, shift, 0)), env)[
        "warnings"
    ]
    assert verdict in warnings[0] if verdict else not warnings


def test_a_replay_catches_halved_actions(cheetah):
    (warning,) = irl.inspect_demos(replace(cheetah, actions=cheetah.actions / 2), "HalfCheetah-v5")[
        "warnings"
    ]
    assert "multiplied by 2," in warning


@pytest.mark.parametrize(("unit", "zero"), [(1, 0), (1e-6, 0), (1, 1e9)])
def test_bounds_are_judged_alike_in_any_unit(unit, zero):
    spaces = Spaces(Box(zero - unit, zero + unit, (1,), np.float64), Box(-1, 1, (1,)))
    for value, count in [(1 + 1e-6, 0), (1.5, 1)]:
        demos = irl.load_demos([{"obs": zero + unit * np.array([[0], [value], [0]])}])
        assert len(fit_to_env(demos, spaces, 10, "it")[1]) == count


def test_discrete_actions_may_be_floats_or_one_hot_and_a_wrong_one_is_located():
    demos = irl.record("CartPole-v1", env_kwargs={"max_episode_steps": 9}, episodes=1)
    for actions in (demos.actions[:, None] * 1.0, np.eye(2)[demos.actions]):
        assert irl.inspect_demos(replace(demos, actions=actions), "CartPole-v1")["shapes"]["actions"] == []
    with pytest.raises(irl.InputError, match="episode 0, step 0, column 0 is 2"):
        irl.inspect_demos(replace(demos, actions=demos.actions * 0 + 2), "CartPole-v1")


@pytest.mark.parametrize("lacking", ["rewards", "next_observations", "actions"])
def test_arrays_that_lack_a_part_train(arrays, lacking, tmp_path):
    del arrays[lacking]
    settings = tiny(steps=30, cloning={"steps": 0} if lacking == "actions" else {})
    run = irl.train(arrays, "Pendulum-v1", out=tmp_path, **settings)
    assert run.finished and (run.score is None) == (lacking == "rewards")
    assert run.config.discriminator.inputs == ("state-next" if lacking == "actions" else "state-action")


def test_reading_options_reach_training_resuming_and_recovery(line_demos, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("irl.recovery.behaviour.SAMPLE_SIZE", 50)
    columns = np.column_stack([line_demos.actions, line_demos.observations, line_demos.rewards])
    (tmp_path / "log").write_text(csv_text([["push", "x", "pay"], *columns.astype(str)]))
    read = {"observations": ["x"], "actions": ["push"], "rewards": "pay", "horizon": 40}
    run, settings = tmp_path / "run", tiny(env="StayAlive-v0", steps=30, episodes=3, read=read)
    assert cli("train", "--demos", tmp_path / "log", "--out", run, *flags(settings))[0] == 0
    again = irl.train(config=run / "config.json", out=tmp_path / "again")
    assert learned_arrays(again) == learned_arrays(run)
    assert cli("resume", run, "--steps", 40)[0] == 0
    assert json.loads(cli("recovery", run, "--json")[1])["sources"]["expert"]["transitions"] == 39
