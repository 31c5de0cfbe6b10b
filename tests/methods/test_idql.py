"""A critic that chooses among a clone's chunks, and its reward for arriving."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box

import irl
from irl.config.default import PolicyConfig
from irl.config.methods import IDQLConfig
from irl.demos.destination import destination
from irl.methods.idql import ChunkValues
from irl.nets.heads import new_actor
from tests.support import oracle
from tests.support.runs import assert_resumes_exactly, box_spaces, tiny

GAMMA, HOME = 0.9, 1000.0
POLICY = PolicyConfig(head="flow", whitened=True, chunk=4, played=3, draws=5, hidden=(4,))
SMALL = tiny(method="idql", idql={"batch_size": 8}, policy={"draws": 3, "flow_steps": 2}, compile="never")


class Stroll(gym.Env):
    """A walk along a line, which ends at home, or over a cliff 30 from it. Each step costs 1."""

    observation_space, action_space = Box(0, 2000, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = HOME - self.np_random.uniform(10, 20, 1)
        return np.float32(self.place), {}

    def step(self, action):
        self.place = self.place + action
        return np.float32(self.place), -1.0, not HOME - 30 < self.place[0] < HOME, False, {}


gym.register("Stroll-v0", Stroll, max_episode_steps=200)


@pytest.fixture(scope="module")
def dawdling():
    rng, whim = np.random.default_rng(0), [0.0]

    def act(obs):
        whim[0] = 0.85 * whim[0] + rng.normal(0, 0.2)
        return np.clip([0.25 + whim[0]], -1, 1)

    demos = irl.record(act, "Stroll-v0", episodes=50)
    return demos.picked(np.flatnonzero(demos.observations[demos.episode_ends - 1, 0] > HOME - 1))


def critic(w, prefix, x):
    """Two SiLU layers with layer norm."""
    for layer in (f"{prefix}.0", f"{prefix}.1"):
        x = x @ w[f"{layer}.0.weight"].T + w[f"{layer}.0.bias"]
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        x = x * w[f"{layer}.1.weight"] + w[f"{layer}.1.bias"]
        x = x / (1 + np.exp(-x))
    return (x @ w[f"{prefix}.2.weight"].T + w[f"{prefix}.2.bias"])[..., 0]


def test_the_losses_are_iqls_on_what_was_played_of_each_chunk(monkeypatch):
    monkeypatch.setattr("irl.nets.choosing.CRITIC_HIDDEN", (4, 4))
    actor = new_actor(box_spaces(3, 2), POLICY)
    values = oracle.scramble(
        ChunkValues(actor, lambda rows: rows.obs[:, 0], GAMMA, IDQLConfig(expectile=0.8))
    )
    for network in values.value, actor.critic:  # so that advantages are large, and of both signs
        network[-1].weight.data *= 10
        network[-1].bias.data -= network(torch.randn(500, network[0][0].in_features)).median().item()
    window = oracle.random_batch(np.random.default_rng(0), (3, 40), 3, 2)
    rows, w = oracle.numpy_batch(window), oracle.as_float64(values)

    def seen(obs):
        return oracle.standardise(w, "actor.normalizer", obs)

    targets, chunks = [], []
    for one in range(40):
        ends = np.flatnonzero(rows.terminated[:, one] + rows.truncated[:, one])
        last = ends[0] if len(ends) else 2
        paid = (1 - GAMMA) * sum(GAMMA**step * rows.obs[step, one, 0] for step in range(last + 1))
        following = (1 - rows.terminated[last, one]) * critic(w, "value", seen(rows.next_obs[last, one]))
        targets.append(paid + GAMMA ** (last + 1) * following)
        chunks.append(rows.action[np.minimum(range(3), last), one].ravel())

    def q(w):
        return critic(w, "actor.critic", np.hstack([seen(rows.obs[0]), chunks]))

    def value_loss(nudged):
        advantage = q(w) - critic(nudged, "value", seen(rows.obs[0]))
        assert advantage.min() < 0 < advantage.max()
        return np.mean(abs(0.8 - (advantage < 0)) * advantage**2)

    of_value, of_critic = values.losses(
        torch.stack([type(window)(*step).pack() for step in zip(*window, strict=True)])
    )
    both = "value", "actor.critic"
    oracle.assert_matches(of_value, value_loss, values, w, both)
    oracle.assert_matches(of_critic, lambda w: np.mean((q(w) - targets) ** 2), values, w, both)


def test_the_actor_begins_as_the_clone_and_then_plays_its_critics_choice(monkeypatch):
    actor = new_actor(box_spaces(3, 2), POLICY).requires_grad_(False)
    obs, noise = torch.randn(6, 3), actor.noise(np.random.default_rng(0), (6,))
    stds = [0.3, 0.6, 0.9, 1.2, 1.5]
    draws = torch.stack(
        [actor.drawn(obs, std * own) for std, own in zip(stds, noise.chunk(5, -1), strict=True)]
    )
    torch.testing.assert_close(actor.act(obs, noise), draws[0])
    monkeypatch.setattr(actor, "q", lambda inputs, choice: choice[..., 0])
    torch.testing.assert_close(actor.act(obs, noise), draws[draws[..., 0].argmax(0), range(6)])


def test_the_destination_holds_fixed_places_and_goals_but_nothing_else():
    rng, way = np.random.default_rng(0), np.linspace(1, 0, 20)[:, None]
    starts, goals, others = rng.normal(size=(12, 1, 3)), *rng.normal(size=(2, 12, 1, 1))
    ends = np.dstack([np.full_like(goals, 0.5), goals, others])
    clock, speed = 100 * way + 0 * goals, way * (1 - way) * (2 + others)
    obs = np.dstack([way * starts + (1 - way) * ends, goals + 0 * way, 0 * speed, clock, speed]).reshape(
        -1, 7
    )
    demos, spaces = irl.Demos.from_arrays(obs, episode_ends=range(20, 241, 20)), box_spaces(7)
    places = destination(demos, spaces)
    assert [(place.column, place.reference) for place in places] == [(0, None), (1, 3)]
    assert [place.mean for place in places] == pytest.approx([0.5, 0], abs=1e-6)
    assert all(place.deviation > 0.01 for place in places) and not destination(demos.first(9), spaces)


def test_it_is_the_default_for_a_persons_demos_that_arrive(dawdling):
    def method(**settings):
        return irl.train(dawdling, explain=True, **settings)["method"]["value"]

    assert method() == method(policy={"draws": 4}, distill=False) == "idql"
    assert (
        method(method="dac")
        == method(sac={"lr": 1e-4})
        == method(distill=True)
        == method(single_env=True)
        == "dac"
    )


def test_the_run_keeps_its_reward_and_its_export_chooses_as_it_does(dawdling, tmp_path):
    run = irl.train(dawdling, out=tmp_path / "run", **SMALL)
    ends = dawdling.observations[dawdling.episode_ends - 1].astype(float)
    places, reward = ends.mean() - np.float32([[0], [5], [29]]), irl.load_reward(run)
    misses = np.array([0, 5, 29]) / ends.std()
    going = reward(places, None, places)
    np.testing.assert_allclose(going, np.log((1 + 100 / (1 + misses)) / 101), atol=1e-3)
    arriving, _, falling = reward(places, None, places, True) - going
    assert abs(arriving) < 1e-3 and falling == pytest.approx(-np.log(101) * 0.98 / 0.02, rel=1e-3)

    played = irl.record(
        irl.resume(run, steps=120, add_demos=irl.record(lambda obs: [1.0], "Stroll-v0", episodes=1)),
        episodes=1,
    )
    session = onnxruntime.InferenceSession(irl.export(run, out=tmp_path / "policy.onnx"))
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for obs, expected in zip(played.observations[:30], played.actions, strict=False):
        action, state = session.run(None, {"observation": obs[None], "state": state})
        np.testing.assert_allclose(action[0], expected, atol=1e-3)


def test_a_run_resumes_exactly(dawdling, tmp_path):
    assert_resumes_exactly(irl.train, tmp_path, demos=dawdling, **SMALL)


def test_demos_that_end_anywhere_are_refused(tmp_path):
    demos = irl.record(lambda obs: [0.01], "Stroll-v0", episodes=10, env_kwargs={"max_episode_steps": 20})
    with pytest.raises(irl.InputError, match="end in no one place"):
        irl.train(demos, out=tmp_path / "run", **SMALL)


def test_it_learns_to_arrive_sooner_than_its_clone(dawdling, tmp_path):
    quick = {"policy": {"hidden": [32, 32]}, "cloning": {"steps": 600}, "idql": {"batch_size": 64}}
    evaluation = {"episodes": 20, "every": 10**6, "final_episodes": 0, "random_episodes": 1}
    run = irl.train(dawdling, method="idql", steps=4000, eval=evaluation, out=tmp_path / "run", **quick)
    assert run.metrics[-1]["eval_length"] < 0.7 * run.metrics[0]["eval_length"]
    played = irl.record(run, episodes=5)
    assert played.observations[played.episode_ends - 1].min() > HOME - 1
