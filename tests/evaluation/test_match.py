"""Whether it worked, with no true reward."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

import irl
from irl.demos.dataset import joined
from irl.tasks import plants
from tests.support.runs import flags, learned_arrays, tiny


class Thermostat(gym.Env):
    """A set point that is new in each episode, and no reward."""

    observation_space, action_space = Box(-9, 9, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.float32([0.5 * action[0], 0])
        return self.state, 0.0, False, False, {}


gym.register("Thermostat-v0", Thermostat, max_episode_steps=30)


def controller(error):
    return lambda obs: np.clip([2 * (obs[1] + error - obs[0])], -1, 1)


@pytest.fixture(scope="module")
def log():
    return replace(irl.record(controller(0), "Thermostat-v0", episodes=20), rewards=None)


@pytest.mark.parametrize("seed", range(3))
def test_it_runs_from_random_play_to_the_demos_and_ranks_errors_from_a_set_point(log, seed):
    rng = np.random.default_rng(seed)
    policies = [*map(controller, (0, 0.2, 0.6)), lambda obs: rng.uniform(-1, 1, 1)]
    found = [irl.evaluate(policy, demos=log, episodes=20, seed=seed)["match"] for policy in policies]
    assert found == sorted(found, reverse=True) and found[0] > 0.8 and abs(found[-1]) < 0.25


def test_it_ranks_small_errors_though_few_demos_spend_long_on_the_way_to_their_set_points():
    demos = irl.record(plants.hold_level, "irl/Tank-v0", episodes=8)
    policies = [
        lambda obs, off=off: plants.hold_level(np.add(obs, [off, 0])) for off in (0, -0.02, 0.04, -0.08)
    ]
    found = [irl.evaluate(policy, demos=demos, episodes=20)["match"] for policy in policies]
    assert found == sorted(found, reverse=True) and 0.8 < found[0] < 1.3


def test_it_does_not_prefer_crashing_as_a_few_of_the_demos_do():
    def drivers(*brakings):
        played = [
            irl.record(plants.driver(n, b), "irl/Dock-v0", episodes=1, seed=n) for n, b in enumerate(brakings)
        ]
        return joined(played)

    log = drivers(*[9, 9, 9, 2] * 4)
    safe, rash = (irl.evaluate(plants.driver(0, braking), demos=log)["match"] for braking in (9, 2))
    assert safe > 1 > 0.5 > rash


def test_it_sees_a_fall_and_standing_still():
    expert, steps = irl.load_policy("Hopper-v5"), iter(range(10**6))
    demos = irl.record(expert, episodes=3)

    def tiring(obs):
        return expert.predict(obs, deterministic=True)[0] * (next(steps) % 400 < 300)

    policies = expert, tiring, lambda obs: np.zeros(3)
    whole, tired, still = (irl.evaluate(policy, "Hopper-v5", demos=demos, episodes=2) for policy in policies)
    assert whole["match"] > 0.8 and 0.6 > tired["match"] > still["match"] and still["match"] < 0.15
    assert [(found["terminated_share"], found["mean_length"] == 1000) for found in (whole, tired)] == [
        (0, True),
        (1, False),
    ]


def test_a_run_without_rewards_has_a_match_a_verdict_and_a_report(log, cli, tmp_path):
    irl.convert_demos(log, out=tmp_path / "log.h5")
    train = flags(tiny(method="bc", cloning={"steps": 500}, policy={"hidden": [32]}, eval={"episodes": 10}))
    code, output, _ = cli("train", "--demos", tmp_path / "log.h5", "--out", tmp_path / "run", *train)
    run = irl.Run(tmp_path / "run")
    assert code == 0 and run.score is None and run.match > 0.5 and f"match is {run.match:.2f}" in output

    (tmp_path / "log.h5").unlink()
    assert json.loads(cli("eval", run.path, "--json")[1])["match"] > 0.5
    assert irl.evaluate(run.path / "policy.safetensors", episodes=1)["match"] is None
    assert ",match," in irl.report(run, out=tmp_path / "r.html")[2].read_text()


def test_the_validation_error_is_of_episodes_that_were_not_cloned(log, tmp_path):
    def errors(demos, name):
        settings = tiny(
            method="bc", cloning={"steps": 600, "lr": 0.01}, policy={"hidden": [64, 64]}, episodes=4
        )
        row = irl.train(demos, out=tmp_path / name, trust_demos=True, **settings).metrics[0]
        return row["cloning/loss"], row["validation_error"]

    by_heart = np.repeat([[-0.9], [0.9], [0.3], [-0.3]] * 5, 30, axis=0)  # each episode has its own action
    fitted, held_out = errors(replace(log, actions=by_heart.astype(np.float32)), "a")
    assert held_out > 3 * fitted and errors(log, "b")[1] < held_out / 2


def test_a_run_stops_as_finished_once_its_match_has_held_and_can_go_on(log, tmp_path):
    settings = tiny(cloning={"steps": 500}, eval={"every": 24, "episodes": 5})
    run = irl.train(log, out=tmp_path / "a", stop={"match": 0.01, "evaluations": 3}, **settings)
    assert run.finished and run.metrics[-1]["step"] == 48
    assert irl.resume(run).metrics[-1]["step"] == 48
    unbroken = irl.train(log, out=tmp_path / "b", stop={"match": 99}, **settings)
    assert learned_arrays(irl.resume(run, steps=96)) == learned_arrays(unbroken) and run.finished


@pytest.mark.parametrize("step", [0, 24, 48, 96])
def test_a_callback_that_returns_false_ends_the_run_with_an_evaluation(step, log, tmp_path):
    seen = []

    def callback(row):
        seen.append(row["step"])
        return row["step"] < (np.int64(step) if step == 24 else step)  # NumPy has a False of its own

    run = irl.train(log, out=tmp_path, callback=callback, **tiny(eval={"every": 48}))
    assert run.finished and [row["step"] for row in run.metrics] == seen and seen[-1] == step
    assert "match" in run.metrics[-1] and irl.resume(run).metrics[-1]["step"] == step


def test_a_warning_says_when_the_demos_are_too_unlike_to_fix_the_level(log, caplog):
    rng = np.random.default_rng(0)
    aimless = irl.record(lambda obs: rng.uniform(-1, 1, 1), "Thermostat-v0", episodes=8)
    for demos in (log, aimless):
        irl.evaluate(controller(0), demos=demos, episodes=1)
        assert ("level of match says little" in caplog.text) == (demos is aimless)


def test_a_damaged_checkpoint_costs_an_evaluation_only_its_match(log, tmp_path, caplog):
    run = irl.train(log, out=tmp_path, **tiny(method="bc"))
    whole = irl.evaluate(run, episodes=1)
    (tmp_path / "checkpoint" / "state.safetensors").write_bytes(b"cut")
    assert irl.evaluate(run, episodes=1) == whole | {"match": None} and "--demos" in caplog.text


def test_goals_that_the_demos_never_had_do_not_count_against_a_policy(log):
    class Hotter(gym.Wrapper):
        def reset(self, **options):
            self.env.reset(**options)
            self.unwrapped.state += np.float32(3)
            return self.unwrapped.state, {}

    hotter = irl.evaluate(controller(0), lambda: Hotter(gym.make("Thermostat-v0")), demos=log, episodes=20)
    assert hotter["match"] > 0.5
