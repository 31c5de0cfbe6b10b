"""`distill`, `ask` and `recovery` on an env of which there is one, and which takes no random actions."""

import gymnasium as gym
import numpy as np
import pytest

import irl
from tests.support import envs
from tests.support.batches import Device
from tests.support.runs import tiny

COMMANDS = {"distill_reward": "r.safetensors", "ask_preferences": "a.html", "measure_recovery": "r.html"}
NOISE, GENTLE = 0.2, 0.5  # a tenth of the env's range, and the demos' largest action


class Logged(Device):
    """`sent` holds each observation of any instance, with the action that followed."""

    sent = None

    def __init__(self):
        super().__init__("Homing-v0")

    def reset(self, **arguments):
        self.obs, info = super().reset(**arguments)
        return self.obs, info

    def step(self, action):
        Logged.sent.append((self.obs.copy(), action.copy()))
        self.obs, *rest = super().step(action)
        return self.obs, *rest


@pytest.fixture(autouse=True)
def free_device():
    Device.open, Logged.sent = None, []


@pytest.fixture(scope="module")
def demos():
    return irl.record(lambda obs: envs.go_home(obs).clip(-GENTLE, GENTLE), "Homing-v0", episodes=4)


@pytest.fixture(scope="module")
def run(demos, tmp_path_factory):
    Device.open, Logged.sent = None, []
    settings = tiny(single_env=True, steps=30, cloning={"steps": 200})
    return irl.train(demos, Logged, out=tmp_path_factory.mktemp("device"), **settings)


def strays(run):
    """How far the actions went from the policy's, and from zero."""
    obs, actions = map(np.array, zip(*Logged.sent, strict=True))
    return abs(actions - irl.load_policy(run).predict(obs, deterministic=True)[0]).max(), abs(actions).max()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_one_instance_gets_the_policys_actions_with_small_noise(run, command, tmp_path):
    true = {"true_reward": lambda obs, action, after: -abs(after[:, 0] - 0.8)} if "recov" in command else {}
    result = getattr(irl, command)(run, Logged, out=tmp_path / COMMANDS[command], **true)
    noise, furthest = strays(run)
    assert 0 < noise <= NOISE and furthest <= GENTLE and Device.open is None
    if true:
        assert "random" not in result["sources"] and result["epic"] and result["dard"] is None
        assert any("--random-actions" in note for note in result["notes"])


def test_a_reward_from_so_little_play_still_rises_to_the_goal(run, tmp_path):
    result = irl.distill_reward(run, Logged, out=tmp_path / "r.safetensors")
    places = np.float32([[-0.5], [0], [0.4], [0.8]])
    assert (np.diff(irl.load_reward(result["file"])(places, None, places)) > 0).all()
    assert "--random-actions" in result["notes"][0]


@pytest.mark.parametrize(
    ("command", "arguments", "flag"),
    [
        ("distill_reward", {"rounds": 1}, "--random-actions"),
        ("ask_preferences", {"video": True}, "--video"),
        ("measure_recovery", {"retrain_steps": 10}, "--random-actions"),
        ("distill_reward", {"preferences": "absent.csv"}, "absent.csv"),
    ],
)
def test_work_that_needs_more_is_refused_before_the_device_moves(run, command, arguments, flag, tmp_path):
    with pytest.raises(irl.InputError, match=flag):
        getattr(irl, command)(run, Logged, out=tmp_path / COMMANDS[command], **arguments)
    assert not Logged.sent and Device.open is None and not list(tmp_path.iterdir())


def test_the_user_may_allow_random_actions_on_the_one_instance(run, tmp_path):
    out = tmp_path / "r.safetensors"
    result = irl.distill_reward(run, Logged, out=out, random_actions=True, rounds=1, round_steps=30)
    assert strays(run)[1] > 0.9 and not result["notes"]


def test_a_run_without_random_play_is_a_devices_too(demos, tmp_path):
    run = irl.train(demos, out=tmp_path / "run", **tiny(steps=30, eval={"random_episodes": 0}))
    with pytest.raises(irl.InputError, match="--random-actions"):
        irl.measure_recovery(run, transfer_env_kwargs={"home": 0})


def test_an_external_run_is_served_in_the_users_loop_or_in_a_named_env(demos, tmp_path):
    plant = gym.make("Homing-v0")

    def serve(job, *inputs, **arguments):
        obs, _ = plant.reset(seed=0)
        with irl.ExternalEnv(plant.observation_space, plant.action_space) as outside:
            getattr(outside, job)(*inputs, **arguments)
            while outside.training:
                obs, *outcome = plant.step(action := outside.act(obs))
                outside.report(obs, *outcome)
                obs = plant.reset()[0] if outcome[2] else obs
                assert job == "train" or abs(action) <= GENTLE
        return outside.result

    run = serve("train", demos, out=tmp_path / "run", **tiny(steps=30))
    assert serve("distill_reward", run, out=tmp_path / "a.safetensors")["columns"] == [1]
    with pytest.raises(irl.InputError, match="--env ID"):
        irl.distill_reward(run, out=tmp_path / "b.safetensors")
    assert irl.distill_reward(run, "Homing-v0", out=tmp_path / "b.safetensors")["columns"] == [1]
