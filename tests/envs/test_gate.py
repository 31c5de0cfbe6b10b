"""What reaches a device, and which options reach any env."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

import irl
from irl.config.default import PolicyConfig
from irl.core.spaces import Spaces
from irl.envs.gate import Gate, within_noise
from irl.errors import InputError, TrainingError
from irl.nets.heads import new_actor
from tests.support.runs import tiny, tiny_expert

WIDE, UNBOUNDED = Box(-1, 1, (2,)), Box(-np.inf, np.inf, (2,))
TAXI = next(name for name in gym.registry if name.startswith("Taxi"))
LARGEST = np.finfo(np.float32).max


class Heater(gym.Env):
    """It adds each observation and action to `log`."""

    observation_space = Box(-9, 9, (1,))

    def __init__(self, log, action_space=WIDE):
        self.log, self.action_space = log, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.time = self.np_random.uniform(-1, 1, 1).astype("f"), 0
        return self.heat, {}

    def step(self, action):
        self.log.append((self.heat, action))
        self.heat, self.time = self.heat + np.float32(np.ravel(action)[0] / 10), self.time + 1
        return self.heat, -abs(float(self.heat[0])), False, self.time == 12, {}


def careful(heat):
    return [0.1 - heat[0] / 10, 0.5]


def sent(log):
    return np.array([action for _, action in log])


@pytest.fixture(scope="module")
def demos():
    return irl.record(careful, Heater([]), episodes=4, single_env=True)


def require_in_range(actions, demos):
    assert len(actions) and (actions >= demos.actions.min(0) - 1e-4).all()
    assert (actions <= demos.actions.max(0) + 1e-4).all()


@pytest.mark.parametrize(
    "device",
    [
        lambda log: {"env": Heater(log), "single_env": True},
        lambda log: {"env": lambda: Heater(log), "eval": {"random_episodes": 0}},
        lambda log: {"env": lambda: Heater(log), "random_actions": False},
        lambda log: {"env": gym.vector.SyncVectorEnv([lambda: Heater(log)])},
    ],
    ids=["single", "no random episodes", "forbidden", "vector instance"],
)
def test_a_device_stays_within_the_demos_range(demos, tmp_path, device):
    demos = replace(demos, provenance={})  # so that they do not tell
    run = irl.train(demos, out=tmp_path, **tiny(**device(log := [])))
    irl.evaluate(run.path / "policy.safetensors", lambda: Heater(log), demos=demos, episodes=1)
    require_in_range(sent(log), demos)
    require_in_range(irl.load_policy(run).predict(np.float32([[-1e4], [1e4]]))[0], demos)


def test_a_base_on_a_device_stays_within_the_demos_range_from_its_first_step(demos, tmp_path):
    settings = tiny(single_env=True, cloning={"steps": 0}, steps=480, base=lambda heat: [1.0, -1.0])
    device = gym.wrappers.TimeLimit(Heater(log := []), 12)
    with pytest.raises(InputError, match="no device cuda:9"):
        irl.train(demos, device, out=tmp_path, device="cuda:9", **settings)
    assert not log
    irl.train(demos, device, out=tmp_path, callback=lambda row: False, **settings)
    assert len(log) >= 10 * 12
    require_in_range(sent(log), demos)


@pytest.mark.parametrize("agent", ["sac", "ppo", "td3"])
def test_exploration_on_a_device_stays_near_the_policy(demos, tmp_path, agent):
    frozen = {agent: {"lr": 1e-12} | ({"n_envs": 1} if agent == "ppo" else {"actor_lr": 1e-12})}
    settings = tiny(agent=agent, policy={"initial_std": 1.0}, gate={"noise": 0.05}, **frozen)
    run = irl.train(demos, Heater(log := []), single_env=True, out=tmp_path, **settings)
    own, _ = irl.load_policy(run).predict(np.array([obs for obs, _ in log]), deterministic=True)
    strayed = abs(sent(log) - own)[:, 0].max() / np.ptp(demos.actions[:, 0])
    assert strayed == pytest.approx(0.05, abs=1e-3)


def test_the_user_can_widen_the_range_or_lift_it(demos, tmp_path):
    run = irl.train(demos, Heater([]), out=tmp_path / "a", **tiny(single_env=True, gate={"margin": 0.5}))
    coding = irl.load_policy(run).spaces.coding
    assert (coding.high - coding.low)[0] == pytest.approx(2 * np.ptp(demos.actions[:, 0]))
    run = irl.train(
        demos, Heater(log := []), out=tmp_path / "b", **tiny(single_env=True, random_actions=True)
    )
    assert sent(log).min() < -0.5 and run.score is not None


def test_a_device_is_sent_no_option_that_the_demos_never_chose(tmp_path):
    options = Discrete(5, start=-2)
    demos = irl.record(lambda heat: int(heat[0] < 0), Heater([], options), episodes=4, single_env=True)
    irl.train(demos, Heater(log := [], options), out=tmp_path, **tiny(agent="dqn", single_env=True))
    assert set(sent(log)) <= {0, 1}


def test_a_run_that_needs_random_actions_is_refused_before_the_device_moves(demos, tmp_path):
    log = []
    with pytest.raises(InputError, match="--random-actions"):
        irl.train_expert(Heater(log), out=tmp_path, **tiny_expert(single_env=True))
    for settings in ({"cloning": {"steps": 0}}, {"agent": "hybrid"}, {"stop": {"match": 0.9}}):
        with pytest.raises(InputError, match="--random-actions"):
            irl.train(demos, Heater(log), out=tmp_path, **tiny(single_env=True, **settings))
    assert not log and not any(tmp_path.iterdir())


@pytest.mark.parametrize("simulator", ["none", lambda: Heater([], UNBOUNDED)], ids=["offline", "simulator"])
def test_a_policy_brings_its_demos_range_to_a_device(demos, tmp_path, simulator):
    wild = {"cloning": {"steps": 2, "lr": 1.0}, "random_actions": True}
    clone = irl.train(demos, simulator, out=tmp_path / "clone", **tiny(method="bc", **wild))
    settings = tiny_expert(single_env=True, start={"actor": str(clone.path)})
    irl.train_expert(Heater(log := [], UNBOUNDED), out=tmp_path / "run", **settings)
    irl.evaluate(clone, Heater(log, UNBOUNDED), episodes=1, single_env=True)
    with pytest.raises(InputError, match="--random-actions"):
        irl.record(clone, Heater(log, UNBOUNDED), episodes=1, single_env=True, stochastic=True)
    require_in_range(sent(log), demos)


def test_demos_from_a_device_make_their_env_one(demos, tmp_path):
    log = []
    with pytest.raises(InputError, match="--single-env"):
        irl.train([demos, demos], lambda: Heater(log), out=tmp_path, **tiny())
    irl.evaluate(careful, lambda: Heater(log), demos=demos, episodes=1)
    assert len(log) == 12


def test_a_policy_from_a_device_makes_its_env_one(demos, tmp_path):
    run = irl.train(demos, Heater([]), out=tmp_path / "run", **tiny(single_env=True))
    with pytest.raises(InputError, match="--single-env"):
        irl.train_expert(lambda: Heater([]), out=tmp_path / "on", **tiny_expert(start={"actor": run}))
    with pytest.raises(InputError, match="--single-env"):
        irl.train(None, lambda: Heater([]), out=tmp_path / "on", **tiny(method="dagger", expert=run))


def test_a_policy_that_was_cloned_offline_from_a_device_makes_its_env_one(demos, tmp_path):
    log, run = [], irl.train(demos, "none", method="bc", steps=2, out=tmp_path)
    irl.evaluate(run, lambda: Heater(log), episodes=1)
    assert len(log) == 12
    require_in_range(sent(log), demos)


def test_an_external_env_does_not_take_an_explanation_for_a_job(demos, tmp_path):
    with (
        irl.ExternalEnv(Heater.observation_space, WIDE) as outside,
        pytest.raises(InputError, match="explain"),
    ):
        outside.train(demos, explain=True, out=tmp_path)


def test_a_simulators_config_allows_nothing_on_a_device(tmp_path):
    run = irl.train_expert("Pendulum-v1", out=tmp_path / "run", **tiny_expert(random_actions=True))
    with pytest.raises(InputError, match="--random-actions"):
        irl.train_expert(config=run.path / "config.json", single_env=True, out=tmp_path / "device")


@given(st.integers(0, 99), st.floats(0, 1))
def test_noise_moves_numbers_a_little_and_choices_seldom(seed, noise):
    spaces, rng = Spaces(Box(-1, 1, (1,)), Dict(grip=Discrete(3), move=WIDE)), np.random.default_rng(seed)
    wanted, own = spaces.encode_action(spaces.decode_action(rng.uniform(-1, 1, (2, 2000, 5))))
    action = within_noise(wanted, own, np.zeros((2000, 1)), spaces, noise, rng)
    assert (abs(action - own)[:, 3:] <= 2 * noise + 1e-6).all() and (action[:, :3].sum(1) == 1).all()
    assert (action != own)[:, :3].any(1).mean() <= noise + 0.02


def test_bounds_of_the_largest_float_are_no_bounds_to_random_play():
    policy = Gate().random_policy(Spaces(WIDE, Box(-LARGEST, LARGEST, (50,))))
    policy.seed(0)
    assert 1 < abs(policy.predict(None)[0]).max() < 10


def test_a_policy_is_clipped_to_the_bounds_and_refused_in_other_units(tmp_path):
    demos = irl.record(lambda heat: [3, -3], Heater(log := []), episodes=1, single_env=True)
    assert (sent(log) == [1, -1]).all() and (demos.actions == [1, -1]).all()
    degrees = {"obs": demos.observations, "actions": 90 * demos.observations.repeat(2, 1)}
    run = irl.train(degrees, method="bc", read={"horizon": 12}, steps=2, out=tmp_path)
    with pytest.raises(InputError, match="units"):
        irl.evaluate(run, Heater([]), single_env=True)


def test_an_observation_of_the_wrong_shape_keeps_the_steps_before_it(demos, tmp_path):
    log = []

    def make():
        return gym.wrappers.TransformObservation(Heater(log), lambda obs: obs[: len(log) != 50], None)

    with pytest.raises(TrainingError, match=r"shape(.|\n)*of step [1-9]"):
        irl.train(demos, make, out=tmp_path, **tiny(random_actions=False))


class Cards(gym.Env):
    """Each choice has two legal options of four. It adds to `log` whether the action was legal."""

    def __init__(self, log, action_space):
        self.log, self.action_space = log, action_space
        self.choices = np.prod(action_space.shape, dtype=int)
        self.observation_space = Dict(worth=Box(0, 1, (1,)), action_mask=MultiBinary(4 * int(self.choices)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.deal(), {}

    def step(self, action):
        self.log.append(self.legal[np.arange(self.choices), action].all())
        return self.deal(), 1.0, False, False, {}

    def deal(self):
        self.legal = np.int8([self.np_random.permutation(4) < 2 for _ in range(self.choices)])
        return {"worth": self.np_random.random(1, np.float32), "action_mask": self.legal.ravel()}


def cards(log, options):
    return lambda: gym.wrappers.TimeLimit(Cards(log, options), 12)


@pytest.mark.parametrize(
    ("agent", "options"), [("sac", Discrete(4)), ("dqn", Discrete(4)), ("ppo", MultiDiscrete([4, 4]))]
)
def test_only_legal_options_are_played(tmp_path, agent, options):
    make = cards(log := [], options)
    demos = irl.record(lambda obs: obs["action_mask"].reshape(-1, 4).argmax(1), make, episodes=2)
    irl.train(demos, make, out=tmp_path, **tiny(agent=agent, policy={"frames": 2}))
    assert len(log) > 140 and all(log)


def test_an_export_obeys_the_mask(tmp_path):
    run = irl.train_expert(cards([], Discrete(4)), out=tmp_path, **tiny_expert(agent="ppo"))
    session = onnxruntime.InferenceSession(irl.export(run, out=tmp_path / "policy.onnx"))
    obs = {"observation.worth": np.zeros((4, 1), "f"), "observation.action_mask": np.eye(4, dtype="f")}
    assert session.run(["action"], obs)[0].tolist() == [0, 1, 2, 3]


def test_a_mask_that_cannot_be_obeyed_is_refused(tmp_path):
    make = cards([], Discrete(4))
    with pytest.raises(InputError, match=r"policy\.memory"):
        irl.train_expert(make, out=tmp_path, **tiny_expert(agent="ppo", policy={"memory": 4}))
    with pytest.raises(InputError, match="outside its observation"):
        irl.train_expert(lambda: gym.Wrapper(gym.make(TAXI)), out=tmp_path, **tiny_expert(agent="ppo"))
    inverted = irl.record(lambda obs: obs["action_mask"].argmin(), make, episodes=2)
    with pytest.raises(InputError, match="forbids 100%"):
        irl.train(inverted, make, out=tmp_path, **tiny(agent="ppo"))


@pytest.mark.parametrize("agents", ["separate", "shared"])
def test_each_agent_of_a_team_obeys_its_own_mask(agents):
    own = Cards([], Discrete(4))
    spaces = Spaces(
        Dict(a=own.observation_space, b=own.observation_space), Dict(a=Discrete(4), b=Discrete(4))
    )
    actor = new_actor(spaces, PolicyConfig(agents=agents, hidden=(4,)))
    masks = {"a": np.eye(4), "b": np.eye(4)[::-1]}
    obs = spaces.encode_obs(
        {name: {"worth": np.ones((4, 1)), "action_mask": mask} for name, mask in masks.items()}
    )
    action = spaces.decode_action(actor.act(torch.from_numpy(obs)).numpy())
    assert action["a"].tolist() == [0, 1, 2, 3] and action["b"].tolist() == [3, 2, 1, 0]
