"""Observed angles: which columns get a new seam, and what networks and files then see."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import irl
from irl.core.seams import recut
from irl.core.spaces import Spaces
from irl.demos.relations import find_relations
from irl.nets.normalizer import Normalizer
from tests.support.runs import box_spaces, tiny

STEPS = 40


def short_way(angle, turn=2 * np.pi):
    return (angle + turn / 2) % turn - turn / 2


class Dial(gym.Env):
    """Turn it to the goal. Both are shown from 0 to a full turn."""

    observation_space, action_space = Box(0, 2 * np.pi, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angles, self.steps = self.np_random.uniform(0, 2 * np.pi, 2), 0
        return np.float32(self.angles), {}

    def step(self, action):
        self.angles[0], self.steps = (self.angles[0] + 0.15 * action[0]) % (2 * np.pi), self.steps + 1
        error = abs(short_way(self.angles[1] - self.angles[0]))
        return np.float32(self.angles), -error, False, self.steps == STEPS, {"is_success": error < 0.2}


def turning(seed, goal=None, turn=2 * np.pi):
    """[episodes, steps + 1, 3]: a dial, its goal and a serial number. The first episode crosses the seam."""
    rng = np.random.default_rng(seed)
    goals = np.r_[0.1, rng.random(4)] if goal is None else np.full(5, goal)
    ways = np.r_[0.3, rng.uniform(-0.5, 0.5, 4)]
    dials = goals[:, None] - ways[:, None] * np.linspace(1, -1, STEPS + 1).clip(0)
    columns = np.broadcast_arrays(turn * (dials % 1), turn * goals[:, None], rng.normal(size=(5, 1)))
    return np.dstack(columns)


def found(paths):
    size = paths.shape[-1]
    now, following = (part.reshape(-1, size) for part in (paths[:, :-1], paths[:, 1:]))
    ends = STEPS * np.arange(1, len(paths) + 1)
    demos = irl.Demos.from_arrays(now, next_observations=following, episode_ends=ends)
    return find_relations(demos, box_spaces(size), np.zeros(size, bool))


def normalizer_of(paths, frames=1):
    normalizer = Normalizer(3 * frames, related=True, frames=frames)
    rows = torch.tensor(paths).flatten(0, 1).float().repeat(1, frames)
    normalizer.fit([rows], box_spaces(3), relations=found(paths))
    return normalizer


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("turn", [2 * np.pi, 360])
def test_an_angle_is_measured_from_its_goal_and_tied_to_it(seed, turn):
    relations = found(turning(seed, turn=turn))
    assert [seam[:3] for seam in relations.seams] == [(0, turn, 1)]
    assert [sorted(group.units) for group in relations.groups] == [[0, 1]]


def test_with_a_fixed_goal_the_seam_lies_opposite():
    (seam,) = found(turning(0, goal=0.02)).seams
    assert seam.reference is None and abs(seam.centre) < 0.5


@pytest.mark.parametrize(
    "column",
    [
        np.arange(STEPS + 1) * 0.6 % (2 * np.pi),
        360.0 * (np.arange(STEPS + 1) == 7),
        np.where(np.arange(STEPS + 1) > 20, 2.9, -2.9),
        np.resize([-3.1, 3.1, 0.0, 1.5], STEPS + 1),
        short_way(np.linspace(4, -2, STEPS + 1).clip(0) * -1),
    ],
    ids=["wheel", "switch", "a goal that changes sides", "jumping about", "well cut already"],
)
def test_other_columns_keep_their_values(column):
    assert found(np.tile(column[:, None], (5, 1, 1))) is None


def test_a_copy_that_lags_is_no_goal():
    dials = turning(0, goal=0.02)[..., :1]
    paths = np.dstack([dials, np.concatenate([dials[:, :1], dials[:, :-1]], axis=1)])
    assert np.abs(np.diff(recut(paths, found(paths).seams), axis=1)).max() < 1


@pytest.mark.parametrize("frames", [1, 2])
def test_a_network_sees_no_jump_at_the_old_seam(frames):
    normalizer = normalizer_of(turning(0), frames)
    before, after = (normalizer(torch.tensor([dial, 0.3, 0] * frames)) for dial in (6.28, 0.0))
    assert (before - after).norm() < 0.02


def test_another_offset_changes_nothing():
    normalizer, plain = normalizer_of(turning(0)), box_spaces(3)
    moved = Spaces(plain.observation, plain.action, offset=np.array([2.0, -1.0, 0.0]))
    rows = turning(1).reshape(-1, 3)
    expected = normalizer(torch.from_numpy(plain.encode_obs(rows)))
    normalizer.rebase(plain, moved)
    torch.testing.assert_close(normalizer(torch.from_numpy(moved.encode_obs(rows))), expected)


def test_five_demos_teach_the_short_way_round_in_python_in_onnx_and_as_a_reward(tmp_path):
    demos = irl.record(lambda obs: np.clip([4 * short_way(obs[1] - obs[0])], -1, 1), Dial, episodes=5)
    assert "An angle, measured the short way from column 1: column 0." in irl.inspect_demos(demos).summary()
    run = irl.train(demos, Dial, out=tmp_path / "run", **tiny(steps=0, cloning={"steps": 300}))
    goals = np.linspace(0, 6.28, 20)
    obs = np.float32(np.c_[(goals - 1) % (2 * np.pi), goals])
    actions, _ = irl.load_policy(run).predict(obs, deterministic=True)
    assert actions.min() > 0.5

    reward = irl.load_reward(irl.distill_reward(run, Dial, out=tmp_path / "dial.safetensors")["file"])
    across, further = (reward(own, np.zeros(1), own) for own in np.float32([[6.27, 0.05], [1, 0.05]]))
    assert across > further

    session = pytest.importorskip("onnxruntime").InferenceSession(irl.export(run, out=tmp_path / "dial.onnx"))
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: obs})[0], actions, atol=1e-5)
