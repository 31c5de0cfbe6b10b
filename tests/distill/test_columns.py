"""Which columns a distilled reward reads, and in what names and units it shows them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import irl
from irl.core.batch import Batch
from irl.distill.columns import clocks
from tests.support.runs import tiny

NAMES = ["speed", "odometer", "time", "serial"]
WANTED = 20


class Cruise(gym.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Box(-4, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(12, 16), 0, 0, self.np_random.normal()])
        return np.float32(self.state), {}

    def step(self, action):
        self.state += [0.25 * action[0], self.state[0], 1, 0]
        return np.float32(self.state), 0.0, False, False, {}


gym.register("Cruise-v0", Cruise, max_episode_steps=30)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cruise")
    demos = irl.record(lambda obs: np.clip(WANTED - obs[:1], -3, 3), "Cruise-v0", episodes=6)
    table = np.column_stack([np.repeat(range(6), 30), demos.observations, demos.actions])
    header = ",".join(["episode", *NAMES, "pedal"])
    np.savetxt(folder / "log.csv", table, delimiter=",", header=header, comments="")
    read = {"observations": NAMES, "actions": ["pedal"]}
    return irl.train(folder / "log.csv", "Cruise-v0", out=folder / "run", **tiny(read=read))


@pytest.fixture
def distill(run, tmp_path):
    return lambda **options: irl.distill_reward(run, out=tmp_path / "reward.safetensors", **options)


def test_clocks_and_serial_numbers_get_no_weight(distill):
    [term] = distill()["terms"]
    assert term["name"] == "speed"
    assert 12 <= term["values"][0] < term["values"][-1] == pytest.approx(WANTED, abs=0.1)


def test_coarse_ticks_are_a_clock_but_not_a_flag_nor_a_count_that_takes_skill():
    def played(coins_every):
        time = torch.arange(31.0)
        states = torch.stack([time // 4, time >= 25, time // coins_every], -1)
        return Batch(states[:-1], *[None] * 5)._replace(next_obs=states[1:])

    demo = played(coins_every=4)
    late = demo._replace(obs=demo.obs[20:], next_obs=demo.next_obs[20:])
    assert clocks({"demos": [demo], "late": [late], "random": [played(coins_every=20)]}) == {0}


def test_a_clock_is_read_if_it_is_asked_for(run, cli, tmp_path):
    code, out, _ = cli("distill", run.path, "--columns", "odometer", "--out", tmp_path / "r.safetensors")
    assert code == 0
    assert "odometer" in out
    assert "speed" not in out


def test_an_action_keeps_its_name_and_its_units(distill):
    [term] = distill(inputs="state-action", without="speed")["terms"]
    assert term["name"] == "pedal"
    assert [term["values"][0], term["values"][-1]] == pytest.approx([0, 3], abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["sped"]}, "--columns names 'sped'.*Did you mean 'speed'"),
        ({"without": [9]}, "--without names '9'"),
        ({"without": [0]}, "no reward to fit.*--without"),
        ({"columns": ["pedal"]}, "--inputs state-action"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(distill, options, message):
    with pytest.raises(irl.InputError, match=message):
        distill(**options)
