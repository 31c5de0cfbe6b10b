import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import norm
from torch import nn

from irl.agents.mpc.agent import ModelFitting
from irl.agents.mpc.cem import best_plan
from irl.agents.mpc.planner import Planner, Planning, Scoring
from irl.compile.backend import Backend
from irl.config.agents import ModelConfig, MPCConfig
from irl.config.default import PolicyConfig
from irl.core.batch import Batch
from irl.core.runtime import seeded_torch
from irl.interfaces import stored_reward
from irl.nets.actor import Actor
from irl.nets.dynamics import Dynamics
from tests.support import oracle
from tests.support.runs import box_spaces

EAGER = Backend(torch.device("cpu"), "never")
A, B, Q, R = np.array([[1, 0.3], [0, 1]]), np.array([[0.0], [0.3]]), np.diag([1, 0.1]), 0.5


class DoubleIntegrator(Dynamics):
    """The true dynamics, with a quadratic cost of the action and of the state that it leads to."""

    def __init__(self):
        super().__init__(box_spaces(2, 1), ModelConfig(members=1, hidden=()))

    def step(self, obs, action, noise=None):
        a, b, q = (torch.tensor(matrix, dtype=torch.float32) for matrix in (A, B, Q))
        after = (obs @ a.T + action @ b.T).reshape(1, -1, 2)
        reward = -(after @ q * after).sum(-1) - R * action.square().sum(-1)
        return Batch(obs, action, after, reward, 0 * reward, 0 * reward), torch.zeros(obs.shape[-2])


def riccati_plan(state, horizon):
    gains, ahead = [], np.zeros((2, 2))
    for _ in range(horizon):
        cost = Q + ahead
        gains.insert(0, np.linalg.solve(R + B.T @ cost @ B, B.T @ cost @ A))
        ahead = A.T @ cost @ (A - B @ gains[0])
    plan = []
    for gain in gains:
        plan.append(-gain @ state)
        state = A @ state + B @ plan[-1]
    return np.array(plan)


@pytest.mark.parametrize("seed", range(3))
def test_the_planner_finds_the_optimum_of_a_linear_quadratic_problem(seed):
    rng = np.random.default_rng(seed)
    start = rng.uniform(-0.4, 0.4, 2).astype(np.float32)
    config = MPCConfig(horizon=6, candidates=400, elites=40, iterations=25)
    planner = Planner(Planning(DoubleIntegrator(), stored_reward, config, gamma=1), EAGER)
    best = riccati_plan(start, 6)
    assert 0.05 < np.abs(best).max() < 1, "the optimum is neither trivial nor on a bound"
    np.testing.assert_allclose(planner.plan(start, np.zeros((6, 1), np.float32), rng), best, atol=5e-3)


@pytest.mark.parametrize("warm", [True, False])
def test_a_warm_start_begins_from_the_rest_of_the_last_plan(warm):
    config = MPCConfig(horizon=3, std=1e-9, warm_start=warm)
    planner = Planner(Planning(DoubleIntegrator(), stored_reward, config, gamma=1), EAGER)
    plan = planner.plan(np.zeros(2, np.float32), np.float32([[0.1], [0.2], [0.3]]), np.random.default_rng(0))
    np.testing.assert_allclose(plan.ravel(), [0.2, 0.3, 0.3] if warm else 0, atol=1e-6)


def test_the_best_of_several_actors_decides_a_search_that_cannot_move():
    actors = [Actor(box_spaces(2, 1), PolicyConfig(hidden=())) for _ in range(3)]
    for actor, push in zip(actors, (0.5, -0.5, 0), strict=True):
        nn.init.zeros_(actor.net[-1].weight)
        nn.init.constant_(actor.net[-1].bias, np.arctanh(push))
    config = MPCConfig(horizon=4, candidates=6, elites=1, iterations=1, std=1e-9, proposal_share=0.5)
    planner = Planner(Planning(DoubleIntegrator(), stored_reward, config, 1, actors), EAGER)
    plan = planner.plan(np.float32([3, 0]), np.zeros((4, 1), np.float32), np.random.default_rng(0))
    np.testing.assert_allclose(plan, -0.5, atol=1e-6)


def test_candidates_have_the_stated_spread_and_smoothness_and_nan_never_wins():
    seen = []

    def returns_of(candidates):
        seen.append(candidates[..., 0])
        return np.where(candidates[:, 0, 0] > -0.35, np.nan, -1)

    config = MPCConfig(candidates=20_000, iterations=1, std=0.1, smoothness=0.5)
    plan = best_plan(returns_of, np.zeros((3, 1)), np.empty((0, 3, 1)), config, np.random.default_rng(0))
    expected = 0.01 * np.array([[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]])
    np.testing.assert_allclose(np.cov(seen[0].T), expected, atol=4e-4)
    assert plan[0, 0] < -0.35 and (seen[0][:, 0] < -0.35).sum() < config.elites


def test_a_return_is_discounted_cut_by_the_chance_of_ending_and_averaged_over_members():
    model = Dynamics(box_spaces(1, 1), ModelConfig())
    rows = torch.zeros(2, 2, 1, 6)  # steps, members, plans
    rows[:, :, 0, -3] = torch.tensor([[1.0, 2], [4, 8]])
    rows[0, :, 0, -2] = torch.tensor([0.25, 1])
    scoring = Scoring(Planning(model, stored_reward, MPCConfig(disagreement=10), gamma=0.5))
    returns = scoring(rows, torch.tensor([[0.1], [0.2]]))["returns"]
    assert returns.item() == pytest.approx(((1 + 1 + 0.5 * 0.75 * (4 + 2)) + (2 + 1)) / 2)


def test_the_models_loss_and_gradients_match_numpy():
    fitting = oracle.scramble(ModelFitting(Dynamics(box_spaces(), ModelConfig(members=2, hidden=(4,)))))
    batch = oracle.random_batch(np.random.default_rng(0), (2, 9), 3, 2)
    fitting.model.observe(batch)
    b = oracle.numpy_batch(batch)

    def standardised(x):
        return (x - x.mean((0, 1))) / x.std((0, 1))

    def outputs(w):
        x = standardised(np.concatenate([b.obs, b.action], -1))
        hidden = x @ w["model.net.0.0.weight"] + w["model.net.0.0.bias"]
        out = hidden * expit(hidden) @ w["model.net.1.weight"] + w["model.net.1.bias"]
        return out[..., :4], np.sqrt(np.exp(-10) + 1 / (np.exp(-1) + np.exp(-out[..., 4:8]))), out[..., 8]

    weights = outputs(oracle.as_float64(fitting))[1]

    def reference(w):
        mean, std, logit = outputs(w)
        effect = standardised(np.concatenate([b.next_obs - b.obs, b.reward[..., None]], -1))
        gaussian = weights * (norm.logpdf(effect, mean, std) + np.log(2 * np.pi) / 2)
        return -(gaussian.sum(-1) + np.log(np.where(b.terminated, expit(logit), expit(-logit)))).mean()

    oracle.assert_matches(fitting.loss(batch)[0], reference, fitting, oracle.as_float64(fitting), "model.")


@pytest.fixture(scope="module")
def fitted(seed):
    """On x in [-1, 1], which moves by sin(3x) + action with noise of 0.1, and ends where x is over 0.5."""
    rng = np.random.default_rng(seed)
    obs, action = torch.tensor(rng.uniform(-1, 1, (2, 2000, 1)), dtype=torch.float32)
    after = obs + (3 * obs).sin() + action + torch.tensor(rng.normal(0, 0.1, obs.shape), dtype=torch.float32)
    data = Batch(obs, action, after, -action[:, 0], (obs[:, 0] > 0.5).float(), torch.zeros(2000))
    with seeded_torch(seed):
        fitting = ModelFitting(Dynamics(box_spaces(1, 1), config := ModelConfig()))
    fitting.model.observe(data)
    for lr in torch.linspace(config.lr, 0, 2 * config.updates):
        rows = rng.integers(2000, size=(config.members, config.batch_size))
        fitting.update(Batch(*(field[rows] for field in data)), lr)
    return fitting.model.requires_grad_(False)


@pytest.mark.learning
def test_the_ensemble_learns_the_change_its_noise_the_reward_and_the_ends(fitted):
    obs, action = torch.tensor([[-0.5], [0], [0.8]]), torch.full((3, 1), 0.3)
    (mean, _), (drawn, _) = fitted.step(obs, action), fitted.step(obs, action, torch.ones(2))
    np.testing.assert_allclose(mean.next_obs.mean(0), obs + (3 * obs).sin() + 0.3, atol=0.05)
    np.testing.assert_allclose(drawn.next_obs - mean.next_obs, 0.1, atol=0.04)
    np.testing.assert_allclose(mean.reward, -0.3, atol=0.03)
    np.testing.assert_allclose(mean.terminated.mean(0), [0, 0, 1], atol=0.05)


@pytest.mark.learning
def test_the_ensemble_disagrees_more_the_further_it_is_from_its_data(fitted):
    def disagreement(distance):
        obs = distance * torch.tensor([[-1.0], [-0.9], [0.9], [1]])
        return fitted.step(obs, torch.zeros_like(obs))[1].mean()

    assert 3 * disagreement(0.5) < disagreement(2) < disagreement(4) / 2
