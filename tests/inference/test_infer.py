import csv
import json
import math
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import irl
from irl.core.batch import REWARD
from irl.inference import estimator
from tests.support.runs import tiny_expert

COSTS = {"place": "-(x - home)**2", "effort": "-push**2"}


def log(effort=1.0, seed=0, episodes=8, noise=1.0):
    """x' = x + push, by one who is soft-optimal for -(x - 2)^2 - effort push^2. Nobody minds the wind."""
    value = 0.0
    for _ in range(100):
        value = 1 + 0.9 * value * effort / (effort + 0.9 * value)
    curvature, rng = effort + 0.9 * value, np.random.default_rng(seed)
    x, wind, push = np.zeros((3, episodes, 60))
    for t in range(60):
        x[:, t] = x[:, t - 1] + push[:, t - 1] if t else rng.normal(2, 2, episodes)
        wind[:, t] = t % 2
        spread = noise * (2 * curvature) ** -0.5
        push[:, t] = rng.normal(-0.9 * value / curvature * (x[:, t] - 2), spread)
    columns = {"observations": ["x", "wind"], "actions": ["push"]}
    ends = np.tile(np.arange(60) == 59, episodes)
    observations = np.c_[x.ravel(), wind.ravel()]
    return irl.Demos.from_arrays(observations, actions=push.reshape(-1, 1), truncated=ends, columns=columns)


def infer(demos=None, features=COSTS, **settings):
    constants = {"home": 0} if "home" in str(features) else {}
    return irl.infer_reward(demos or log(), features, **{"constants": constants, "gamma": 0.9} | settings)


def holds(row, value):
    return row["low"] < value < row["high"]


def test_two_demonstrators_differ_only_where_they_do():
    found = infer(against=log(effort=4, seed=1))
    assert found["constants"]["home"]["estimate"] == pytest.approx(2, abs=0.2)
    assert found["weights"]["place"]["estimate"] == pytest.approx(1, abs=0.3)
    assert found["differences"]["effort"]["estimate"] == pytest.approx(-3, abs=1)
    assert holds(found["differences"]["place"], 0) and "differ clearly in: effort." in repr(found)


def test_what_the_log_cannot_tell_is_named_and_spoils_nothing_else():
    found = infer(
        features=COSTS | {"toil": "-3 * push**2", "breeze": "(wind - mild)**2"},
        constants={"home": 0, "mild": 3},
    )
    rows = found["weights"] | found["constants"]
    assert [name for name, row in rows.items() if math.isinf(row["high"])] == [
        "effort",
        "toil",
        "breeze",
        "mild",
    ]
    assert found["confounded"] == [["effort", "toil"]] and "say nothing of them: breeze" in repr(found)
    assert rows["place"] == pytest.approx(infer()["weights"]["place"], abs=0.01)


@pytest.mark.parametrize("start", [{"home": 2, "power": 1}, {"home": 0.5, "power": 3}])
def test_a_constant_that_bends_its_feature_is_found_from_afar(start):
    found = infer(features=COSTS | {"place": "-abs(x - home)**power"}, constants=start)
    assert holds(found["constants"]["power"], 2) and holds(found["weights"]["place"], 1)


def test_a_search_that_is_stuck_gives_no_result(monkeypatch):
    monkeypatch.setattr(estimator, "MOST_WHOLE_STEPS", 0)
    monkeypatch.setattr(estimator, "STEP_SHARES", ())
    with pytest.raises(irl.InputError, match="got stuck at home = 0"):
        infer()


def test_a_constant_that_the_log_leaves_open_does_not_swamp_the_reward(tmp_path):
    features, demos = COSTS | {"decoy": "push + 1e6 + far * wind"}, log()
    found = infer(demos, features, constants={"home": 0, "far": 3}, out=tmp_path / "r.safetensors")
    assert math.isinf(found["constants"]["far"]["high"])
    assert abs(found["weights"]["decoy"]["estimate"]) > 1e-3
    reward = irl.load_reward(tmp_path / "r.safetensors")
    assert abs(reward(demos.observations, demos.actions, demos.next_observations).mean()) < 3


def test_what_cannot_be_compared_is_not_passed_over():
    found = infer(features=COSTS | {"toil": "-3 * push**2"}, against=log(effort=4, seed=1))
    assert "could not be compared in: effort, toil." in repr(found)


def test_an_action_with_three_levels_is_named_as_that():
    demos = log()
    levels = replace(demos, actions=np.random.default_rng(0).choice([-0.5, 0, 0.5], demos.actions.shape))
    with pytest.raises(irl.InputError, match="a few levels"):
        infer(levels)


def test_features_that_miss_something_lose_to_cloning():
    assert infer()["explained"]
    assert not infer(features={"effort": "-push**2"})["explained"]


def test_a_feature_may_read_the_next_observation():
    moved = infer(features=COSTS | {"effort": "-(next_x - x)**2"})
    assert moved["weights"]["effort"] == pytest.approx(infer()["weights"]["effort"], abs=0.02)


def test_the_command_writes_a_reward_a_page_and_a_sheet_in_which_names_stay_text(cli, tmp_path):
    demos, name = log(), "=<b>$x$"
    with (tmp_path / "person.csv").open("w", newline="") as file:
        rows = np.c_[np.arange(480) // 60, demos.observations[:, 0], demos.actions]
        csv.writer(file).writerows([["episode", "X (m)", "push"], *rows])
    text = f'home = 0\n"{name}" = "-(X_m - home)**2"\n[features]\neffort = "-push**2"\n'
    (tmp_path / "features.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    words = ["infer", tmp_path / "person.csv", "--features", tmp_path / "features.toml", "--gamma", 0.9]
    words += [
        "--read.observations",
        "X (m)",
        "--read.actions",
        "push",
        "--out",
        tmp_path / "person.safetensors",
    ]

    code, printed, errors = cli(*words, "--json")
    assert code == 0 and "score" not in errors
    found = json.loads(printed)
    rows = found["weights"] | found["constants"]
    place, effort, home = (rows[key]["estimate"] for key in (name, "effort", "home"))
    # The action is far outside the demos' range, where the formula still holds.
    reward = irl.load_reward(tmp_path / "person.safetensors")([5.0], [100.0], [0.0])
    assert reward == pytest.approx(-place * (5 - home) ** 2 - effort * 100**2)

    assert name not in (page := (tmp_path / "person.weights.html").read_text()) and "=&lt;b&gt;$x$" in page
    sheet = list(csv.DictReader((tmp_path / "person.weights.csv").read_text().splitlines()))
    assert {row["name"]: float(row["estimate"]) for row in sheet} == {
        f"'{name}": place,
        "effort": effort,
        "home": home,
    }
    assert "--force" in cli(*words)[2] and cli(*words, "--force")[0] == 0


def test_a_function_is_not_stored_and_is_asked_for_again(tmp_path):
    own = {"effort": lambda obs, action, next_obs: -(action[:, 0] ** 2)}
    found = infer(features=COSTS | own, out=tmp_path / "reward.safetensors")
    assert found["weights"] == {name: pytest.approx(row) for name, row in infer()["weights"].items()}
    with pytest.raises(irl.InputError, match="'effort' is a Python function"):
        irl.load_reward(tmp_path / "reward.safetensors")
    reward = irl.load_reward(tmp_path / "reward.safetensors", features=own)
    home = [found["constants"]["home"]["estimate"], 0]
    assert reward(home, [1.0], home) == pytest.approx(-found["weights"]["effort"]["estimate"])


def test_the_file_serves_an_agent_an_env_and_a_recovery_study(tmp_path, trainers, airl_run):
    rng, file = np.random.default_rng(0), tmp_path / "reward.safetensors"
    demos = irl.record(lambda obs: rng.normal(-0.1 * obs[2:], 0.1), "Pendulum-v1", episodes=5)
    weight = infer(demos, {"effort": "-action_0**2"}, out=file)["weights"]["effort"]["estimate"]

    env = irl.LearnedReward(gym.make("Pendulum-v1"), irl.load_reward(file))
    env.reset(seed=0)
    assert env.step(np.float32([2]))[1] == pytest.approx(-4 * weight)

    run = irl.train_expert("Pendulum-v1", reward=file, out=tmp_path / "agent", **tiny_expert())
    context = trainers[-1].context
    rows = context.replay.latest(20)
    torques = 2 * context.unpack(rows).action[:, 0]
    np.testing.assert_allclose(rows[:, REWARD], -weight * torques**2, rtol=1e-4)
    assert irl.resume(run, steps=run.config.steps + 20).finished
    assert 0 < irl.measure_recovery(airl_run, reward=file, out=tmp_path / "study.html")["epic"] <= 1


@pytest.mark.parametrize(
    ("demos", "settings", "cause"),
    [
        ({}, {"features": {"effort": "-psuh**2"}}, "'effort'.*'psuh' is neither.*Did you mean 'push'"),
        ({}, {"features": {"one": "1 + 0 * x"}}, "'one' is constant"),
        ({}, {"features": {"root": "sqrt(push)"}}, "'root' is not finite at episode 0, step"),
        ({}, {"features": {"bad": lambda obs, action, next_obs: obs}}, "'bad' gave the shape"),
        ({}, {"features": {"effort": 2}}, "formula in quotes"),
        ({}, {"features": {}}, "no features"),
        ({}, {"features": "absent.toml"}, "Cannot read the features in absent.toml"),
        ({}, {"constants": {"home": 0, "spare": 1}}, "No formula uses the constant 'spare'"),
        ({}, {"constants": {"home": 0, "x": 1}}, "a column's name"),
        ({}, {"constants": {"home": math.nan}}, "a number to start from"),
        ({}, {"features": {"far": "x > edge"}, "constants": {"edge": 1}}, "'edge' is only a threshold"),
        ({}, {"against": log(episodes=3)}, "of --against.*hold 3"),
        ({}, {"gamma": 1}, "under 1"),
        ({"episodes": 4}, {}, "needs 5, and the demos hold 4"),
        ({"noise": 0}, {}, "decides an action in the demos exactly"),
    ],
)
def test_bad_input_is_named(demos, settings, cause):
    with pytest.raises(irl.InputError, match=cause):
        infer(log(**demos), **settings)
