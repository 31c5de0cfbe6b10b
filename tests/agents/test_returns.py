import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import irl
from irl.agents.off_policy import GrowingHorizon, RewardCentering
from irl.replay.n_steps import fold_steps
from tests.support import oracle


@given(st.integers(1, 6), st.floats(0, 0.99), st.integers(0, 100))
def test_a_folded_window_has_the_n_step_target(n, gamma, seed):
    window = oracle.random_batch(np.random.default_rng(seed), (n, 20), 2, 1)
    folded, w = fold_steps(window, gamma), oracle.numpy_batch(window)
    for row in range(20):
        last = next((k for k in range(n) if w.terminated[k, row] or w.truncated[k, row]), n - 1)
        reward = sum(gamma**k * w.reward[k, row] for k in range(last + 1))
        discount = 0 if w.terminated[last, row] else gamma ** (last + 1)
        assert folded.reward[row].item() == pytest.approx(reward, abs=1e-5)
        assert folded.discount[row].item() == pytest.approx(discount, abs=1e-6)
        assert folded.next_obs[row].tolist() == w.next_obs[last, row].tolist()
    assert (folded.obs == window.obs[0]).all() and (folded.action == window.action[0]).all()


@given(st.integers(1, 30), st.floats(0, 0.95), st.integers(0, 100))
def test_centering_shifts_the_return_of_an_episode_of_any_length_alike(length, gamma, seed):
    """So it neither pays for staying alive nor for ending."""
    reward = torch.tensor(np.random.default_rng(seed).normal(3, 1, length))
    centering = RewardCentering().double()
    centering.mean.fill_(2)
    centred = centering(reward, (torch.arange(length) == length - 1).double(), gamma)
    shift = (reward - centred) @ gamma ** torch.arange(length).double()
    assert shift.item() == pytest.approx(centering.mean.item() / (1 - gamma))


def test_centering_learns_the_mean_reward_and_ignores_terminal_ones():
    centering, terminated = RewardCentering(), (torch.arange(100) == 0).float()
    for _ in range(1000):
        centred = centering(-4 - 1000 * terminated, terminated, 0.9)
    assert centred[1:].abs().max() < 0.05


@pytest.mark.parametrize(("final", "horizons"), [(0.975, [10, 20, 40, 40]), (0.8, [5, 5, 5, 5])])
def test_the_horizon_grows_by_a_steady_factor_and_never_passes_its_last(final, horizons):
    horizon, found = GrowingHorizon(final, steps=100), []
    for step in (0, 50, 100, 150):
        horizon.advance(step)
        found.append(1 / (1 - horizon.gamma.item()))
    assert found == pytest.approx(horizons, rel=1e-4)


@pytest.mark.parametrize(("env", "wanted"), [("Pendulum-v1", (0.99, 0)), ("Hopper-v5", (0.995, 15_000))])
def test_an_expert_looks_further_where_steps_are_short_and_does_so_by_half_way(env, wanted):
    found = irl.train_expert(env, steps=30_000, explain=True)
    assert (found["gamma"]["value"], found["sac.horizon_steps"]["value"]) == wanted
