import numpy as np
import pytest
import torch
from scipy.special import expit

from irl.methods.adversarial import LOSSES, gradient_penalty
from irl.rewards.network import FORMULAS


@pytest.mark.parametrize(
    ("name", "closed_form"),
    [
        ("softplus", lambda d: -np.log(1 - d)),
        ("log-d", np.log),
        ("logit", lambda d: np.log(d) - np.log(1 - d)),
        ("fairl", lambda d: d / (1 - d) * np.log((1 - d) / d)),
        ("asinh", lambda d: 2 * np.arcsinh(np.log(d / (1 - d)) / 2)),
        ("constant", np.ones_like),
    ],
)
def test_formulas_match_their_closed_forms_in_d(name, closed_form):
    logits = np.linspace(-5, 5, 11)
    np.testing.assert_allclose(FORMULAS[name](torch.tensor(logits)), closed_form(expit(logits)), atol=1e-9)


@pytest.mark.parametrize(
    ("form", "weights", "expected"),
    [
        ("two-sided", [3.0, 4.0], 16),
        ("two-sided", [0.3, 0.4], 0.25),
        ("one-sided", [3.0, 4.0], 16),
        ("one-sided", [0.3, 0.4], 0),
        ("zero-centred", [3.0, 4.0], 25),
    ],
)
def test_penalty_of_a_linear_discriminator_is_analytic(form, weights, expected):
    expert, learner, mix = torch.randn(6, 2), torch.randn(6, 2), torch.rand(6)
    penalty = gradient_penalty(lambda x: x @ torch.tensor(weights), expert, learner, mix, form)
    assert penalty.item() == pytest.approx(expected, abs=1e-5)


def test_penalty_is_taken_between_an_expert_row_and_a_learner_row():
    expert, learner = torch.tensor([[2.0], [0.0]]), torch.tensor([[6.0], [10.0]])
    # The slope of x^2 / 2 is x, and the mixed points are 3 and 5.
    penalty = gradient_penalty(
        lambda x: x[:, 0] ** 2 / 2, expert, learner, torch.tensor([0.25, 0.5]), "zero-centred"
    )
    assert penalty.item() == pytest.approx((9 + 25) / 2)


def test_amps_loss_reward_and_penalty_match_values_worked_out_by_hand():
    expert, policy = torch.tensor([1.0, 0.0]), torch.tensor([-1.0, 2.0])
    assert LOSSES["least-squares"](expert, policy).item() == (0 + 1) / 2 + (0 + 9) / 2
    assert FORMULAS["amp"](torch.tensor([-3.0, -1, 0, 1, 2])).tolist() == [0, 0, 0.75, 1, 0.75]
    rows = torch.tensor([[2.0], [1.0]]), torch.tensor([[6.0], [10.0]])
    assert gradient_penalty(lambda x: x[:, 0] ** 2 / 2, *rows, torch.rand(2), "r1").item() == (4 + 1) / 2


def test_a_flat_discriminator_has_a_finite_penalty_gradient():
    weights = torch.zeros(2, requires_grad=True)
    penalty = gradient_penalty(
        lambda x: x @ weights, torch.ones(3, 2), torch.zeros(3, 2), torch.rand(3), "two-sided"
    )
    assert torch.autograd.grad(penalty, weights)[0].isfinite().all()
