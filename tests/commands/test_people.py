from dataclasses import replace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box

import irl
from irl.config.default import PolicyConfig
from irl.core.origin import Origin
from irl.nets.heads import new_actor
from irl.nets.whitening import Whitening
from irl.policies.trained import TrainedPolicy
from tests.support.runs import box_spaces, tiny


class Pointer(gym.Env):
    """Goes half way to the position that it is told. Beside it, a dial turns, in degrees."""

    observation_space, action_space = Box(-400, 400, (2,)), Box(-400, 400, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32(self.np_random.uniform([-200, 0], [200, 360]))
        return self.state, {}

    def step(self, action):
        self.state = np.float32([(self.state[0] + action[0]) / 2, (self.state[1] + 7) % 360])
        return self.state, 0.0, False, False, {}


gym.register("Pointer-v0", Pointer, max_episode_steps=100)


def wandering(memory):
    """Each step keeps this share of the last one's wish."""
    rng, wish = np.random.default_rng(0), [0.0]

    def act(obs):
        wish[0] = memory * wish[0] + rng.normal(0, 8 * np.sqrt(1 - memory**2))
        return 0.98 * obs[:1] + wish[0]

    return irl.record(act, "Pointer-v0", episodes=24)


@pytest.fixture(scope="module")
def person():
    return wandering(0.85)


def values(demos, **settings):
    return {name: own["value"] for name, own in irl.train(demos, explain=True, **settings).items()}


def test_choices_that_last_get_a_flow_over_chunks_and_white_noise_does_not(person):
    chosen = values(person, method="bc")
    assert (chosen["policy.head"], list(chosen["policy.angles"])) == ("flow", [1])
    assert 6 <= chosen["policy.played"] == chosen["policy.chunk"] / 2
    online = values(person)
    assert (online["base"], online["end_last"], online["cloning.anchor_episodes"]) == ("(clone)", True, None)
    assert values(person, overlap=False)["base"] == "(clone)"
    for demos, settings in (
        (wandering(0), {}),
        (person, {"policy": {"head": "gaussian"}}),
        (person.first(9), {}),
    ):
        assert values(demos, **settings)["base"] is None
        assert values(demos, method="bc", **settings)["policy.head"] == "gaussian"


def test_the_clone_keeps_to_the_small_steps_of_a_position_command_in_python_and_onnx(person, tmp_path):
    quick = {"steps": 100, "policy": {"hidden": [16]}, "cloning": {"batch_size": 32}}
    run = irl.train(person, "none", method="bc", out=tmp_path / "run", **quick)
    played = irl.record(run, "Pointer-v0", episodes=1)
    assert np.abs(played.actions[:, 0] - played.observations[:, 0]).mean() < 20  # of a range of 400
    session = onnxruntime.InferenceSession(irl.export(run, out=tmp_path / "policy.onnx"))
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for obs, expected in zip(played.observations, played.actions, strict=True):
        action, state = session.run(None, {"observation": obs[None], "state": state})
        np.testing.assert_allclose(action[0], expected, atol=0.01)


def test_an_online_run_starts_from_that_clone_and_keeps_it(person, tmp_path, monkeypatch):
    monkeypatch.setattr("irl.runs.people.MOST_UPDATES", 5)
    settings = tiny(steps=24, trust_demos=True, compile="never")
    del settings["cloning"]
    run = irl.resume(irl.train(replace(person, rewards=None).first(20), out=tmp_path, **settings), steps=48)
    policy = irl.load_policy(run)
    assert policy.base.policy.actor.config.whitened and policy.actor.config.correction < 0.05
    policy.base.policy.save(tmp_path / "clone.safetensors")
    for start in (run.path, tmp_path / "clone.safetensors"):
        for later in values(person, start={"actor": start}), values(person, base=start):
            assert later["base"] == str(start) and later["policy.correction"] < 0.2


def test_only_the_start_of_a_chunk_is_played_and_its_draws_go_round(caplog):
    config = PolicyConfig(head="flow", whitened=True, chunk=4, played=2, hidden=(8,))
    actor = new_actor(box_spaces(2, 1), config)
    policy, obs, state, actions = TrainedPolicy(actor, Origin()), np.float32([0.3, -1]), None, []
    for _ in range(40):
        action, state = policy.predict(obs, state, deterministic=True)
        actions.append(action[0])
    turns = [0, *range(1, 16), 1, 2, 3, 4]
    chunks = actor.act(torch.tensor(obs).expand(20, 2), actor.steady_noise[turns]).detach()
    np.testing.assert_allclose(actions, chunks[:, :2].flatten(), atol=1e-6)
    assert not caplog.text
    for _ in range(10):
        policy.predict(obs)
    assert "keeps a state" in caplog.text


def test_whitening_shows_a_small_difference_in_a_turned_frame_as_a_line():
    place, turn, gap = torch.randn(500, 1), 360 * torch.rand(500, 1), 0.2 * torch.randn(500, 1)
    obs, whitening = torch.cat([place, place + gap, turn], 1), Whitening(3, 1, [2])
    whitening.fit(obs, obs)
    inputs, wanted = whitening(obs, obs), gap * turn.deg2rad().cos()
    weights = inputs.T @ wanted / len(obs)  # which is least squares, if they are white
    assert (inputs @ weights - wanted).std() < 0.6 * wanted.std()


def test_only_episodes_that_stop_early_are_taken_as_ended():
    demos = irl.Demos.from_arrays(np.zeros((8, 1)), episode_ends=[3, 8])
    assert np.flatnonzero(demos.ended_before(5).terminated).tolist() == [2]
