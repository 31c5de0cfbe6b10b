"""Its parts against values that are worked out in another way, and the whole against known rewards."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import multivariate_normal

import irl
from examples.logs import demonstrators
from irl.inference.choices import Choices, Steps, among_numbers, fit_logit
from irl.inference.jackknife import Estimates
from irl.inference.regression import Basis, Ridge


def test_the_logit_finds_what_a_general_optimiser_does():
    rng = np.random.default_rng(0)
    columns, offset = rng.normal(size=(200, 4, 2)) * [1, 100], rng.normal(size=(200, 4))
    chosen = (columns @ [1, -0.01] + offset + rng.gumbel(size=(200, 4))).argmax(1)

    def loss(weights):
        return -log_softmax(columns @ (weights * [1, 0.01]) + offset, axis=1)[range(200), chosen].sum()

    expected = minimize(loss, [0, 0])
    found = fit_logit(columns, offset, Choices(columns, np.zeros((200, 4)), chosen, np.zeros((200, 4), bool)))
    np.testing.assert_allclose(found.coefficients, expected.x * [1, 0.01], rtol=1e-3)
    assert found.log_likelihood == pytest.approx(-expected.fun, abs=1e-3)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_candidates_give_a_gaussians_density(dimensions):
    rng = np.random.default_rng(0)
    state, noise = rng.normal(size=(500, 1)), rng.normal(0, 0.3, (500, dimensions))
    choices = among_numbers(
        Steps(state, state + noise, *[None] * 4),
        Basis(state, np.ones(1, bool)),
        np.full((2, dimensions), np.inf) * [[-1], [1]],
    )
    q = -np.square(choices.actions - state[:, None]).sum(-1) / (2 * 0.3**2)
    expected = multivariate_normal(np.zeros(dimensions), 0.3**2).logpdf(noise)
    assert choices.log_likelihoods(q).mean() == pytest.approx(expected.mean(), abs=0.03)


def test_regression_bends_only_where_the_data_do_and_drops_what_has_no_effect():
    rng = np.random.default_rng(0)
    rows = rng.uniform(-2, 2, (1000, 2))
    truth = np.c_[0.5 * rows[:, 0], np.sin(2 * rows[:, 0]) * rows[:, 1]]
    basis = Basis(rows, np.ones(2, bool))
    found = Ridge(basis(rows), basis.plain).coefficients(truth + rng.normal(0, 0.1, (1000, 2)), prune=True)
    assert np.abs(found[2:, 0]).max() < 1e-12
    assert np.square(basis(rows) @ found - truth).mean(0).max() < 0.05**2


def test_a_difference_has_welchs_interval():
    first, second = Estimates(*np.array([[5.0], [4.0], [10.0]])), Estimates(*np.array([[1.0], [4.0], [10.0]]))
    reach = 2.086 * 8**0.5  # Student's t with 20 degrees of freedom
    assert first.minus(second).intervals() == [
        pytest.approx({"estimate": 4, "low": 4 - reach, "high": 4 + reach}, abs=1e-3)
    ]


def is_near(row, truth):
    """Within twice the interval's reach, which chance exceeds about once in 2000 times."""
    return abs(row["estimate"] - truth) < row["high"] - row["low"]


@pytest.mark.learning
@pytest.mark.parametrize("name", ["lever", "mechanic", "gambler"])
def test_known_weights_are_found_from_a_log_alone(name, seed, tmp_path):
    known = getattr(demonstrators, name)
    known.write_log(tmp_path / "log.csv", episodes=60 if name == "gambler" else 20, seed=seed)
    read = {"observations": known.columns[:2], "actions": known.columns[2:]}
    starts = dict.fromkeys(known.constants, 0.5)
    found = irl.infer_reward(tmp_path / "log.csv", known.formulas, constants=starts, gamma=0.9, read=read)

    rows, truths = found["weights"] | found["constants"], known.weights | known.constants
    assert all(is_near(rows[key], truth) for key, truth in truths.items())
    last = [*known.weights][-1]
    assert rows[last]["high"] - rows[last]["low"] < truths[last]
    assert found["explained"] and ("ending" in rows) == (name == "gambler")


@pytest.mark.learning
@pytest.mark.parametrize("env", [None, "irl/Gridworld-v0"])
def test_a_slippery_gridworlds_rewards_are_found(env, seed, monkeypatch):
    monkeypatch.setattr("irl.inference.problem.MOST_PLAYED", 3000)
    world, rng = gym.make("irl/Gridworld-v0", slip=0.2).unwrapped, np.random.default_rng(seed)
    q = np.zeros((25, 5))
    for _ in range(100):
        value = logsumexp(q, axis=1)
        q = np.array(
            [[sum(p * (r + 0.8 * value[to]) for p, to, r, _ in own) for own in row] for row in world.P]
        )

    def policy(cell):
        return rng.choice(5, p=softmax(q[cell]))

    demos = irl.record(policy, "irl/Gridworld-v0", env_kwargs={"slip": 0.2}, episodes=300, seed=seed)
    features = {"goal": "obs == 24", "pit": lambda obs, action, next_obs: np.isin(obs, [6, 8, 16, 18])}
    found = irl.infer_reward(demos, features | {"rest": "action == 0"}, gamma=0.8, env=env)

    assert all(map(is_near, found["weights"].values(), [1, -1, 0]))
    assert found["weights"]["goal"]["low"] > 0 > found["weights"]["pit"]["high"]
    assert any("steps in irl/Gridworld-v0" in note for note in found["notes"]) == bool(env)


def chain_log(states, q, move, rng, episodes, steps=50):
    """Rows of an episode's number, the state, the action's index and whether it ended. `q` is on a grid."""
    rows = []
    for episode in range(episodes):
        state = rng.normal()
        for _ in range(steps):
            action = (q[np.abs(states - state).argmin()] + rng.gumbel(size=q.shape[1])).argmax()
            rows.append((episode, state, action, (state := move(state, action)) is None))
            if state is None:
                break
    return np.array(rows).T


def from_rows(episode, state, action, ended):
    ends = np.flatnonzero(np.diff(episode, append=-1)) + 1
    return irl.Demos.from_arrays(state[:, None], actions=action, terminated=ended, episode_ends=ends)


@pytest.mark.learning
def test_an_option_that_always_ends_the_episode_is_weighed(seed):
    """A seller takes an offer for twice its size less 1, or waits for the next."""
    offers, rng, value = np.linspace(-6, 6, 241), np.random.default_rng(seed), np.zeros(241)
    chances = softmax(-((offers - 0.7 * offers[:, None]) ** 2), axis=1)
    for _ in range(100):
        q = np.c_[0.9 * chances @ value, 2 * offers - 1]
        value = logsumexp(q, axis=1)
    episode, offer, taken, ended = chain_log(
        offers,
        q,
        lambda offer, taken: None if taken else rng.normal(0.7 * offer, 0.5**0.5),
        rng,
        episodes=400,
    )
    found = irl.infer_reward(
        from_rows(episode, offer, taken.astype(int), ended), {"sale": "obs_0 * action"}, gamma=0.9
    )
    assert is_near(found["weights"]["sale"], 2) and found["weights"]["sale"]["low"] > 1


@pytest.mark.learning
def test_actions_that_are_often_clipped_do_not_bias_the_weights(seed):
    places, pushes, rng = np.linspace(-6, 6, 601), np.linspace(-6, 6, 241), np.random.default_rng(seed)
    blur, value = softmax(-((places - places[:, None]) ** 2) / (2 * 0.3**2), axis=1), np.zeros(601)
    for _ in range(60):
        later = np.interp(0.9 * places[:, None] + 0.5 * pushes.clip(-1, 1), places, blur @ value)
        q = -(places[:, None] ** 2) - 0.5 * pushes**2 + 0.9 * later
        value = logsumexp(q, axis=1)
    episode, place, push, ended = chain_log(
        places,
        q,
        lambda x, push: rng.normal(0.9 * x + 0.5 * pushes[push].clip(-1, 1), 0.3),
        rng,
        episodes=100,
    )
    logged = (pushes[push.astype(int)] + rng.uniform(-0.025, 0.025, len(push))).clip(-1, 1)
    costs = {"place": "-obs_0**2", "effort": "-action_0**2"}
    found = irl.infer_reward(from_rows(episode, place, logged[:, None], ended), costs, gamma=0.9)
    assert np.mean(np.abs(logged) == 1) > 0.2 and all(map(is_near, found["weights"].values(), [1, 0.5]))
