import math

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from irl.config.default import DiscriminatorConfig
from irl.config.presets import PLAIN_DISCRIMINATOR
from irl.config.resolve import resolve_imitation
from irl.config.traits import Traits
from irl.core.batch import Batch
from irl.methods.adversarial import Discriminator
from irl.rewards.network import RewardNet
from tests.support import oracle
from tests.support.runs import box_spaces

GAMMA, LR = 0.9, torch.tensor(1e-2)


def make(end_rate=0.0, **settings):
    config = DiscriminatorConfig(**PLAIN_DISCRIMINATOR["discriminator"] | {"hidden": (4,), **settings})
    learner = oracle.scramble(Discriminator(RewardNet(box_spaces(), config, GAMMA), config))
    learner.net.terminations.expect(end_rate)
    return learner


@pytest.fixture
def pair(seed):
    return oracle.random_batch(np.random.default_rng(seed), (16,), 3, 2)


@pytest.fixture
def mix():
    return torch.linspace(0.05, 0.95, 8)


@pytest.mark.parametrize(
    ("loss", "penalty", "inputs", "shaped"),
    [
        ("logistic", "two-sided", "state-action", False),
        ("logistic", "zero-centred", "state-next", False),
        ("wasserstein", "two-sided", "state", False),
        ("logistic", "one-sided", "state-action", True),
        ("logistic", "two-sided", "state", True),
    ],
)
def test_loss_and_gradients_match_numpy(pair, mix, loss, penalty, inputs, shaped):
    learner = make(loss=loss, penalty=penalty, inputs=inputs, shaped=shaped, penalty_weight=0.7)
    with torch.no_grad():
        learner.net.g[-1].weight.mul_(2.5)  # slopes on both sides of 1
    w, b = oracle.as_float64(learner), oracle.numpy_batch(pair)
    log_prob = torch.linspace(-5, 4, 16) * shaped
    states = [oracle.standardise(w, "net.normalizer", obs) for obs in (b.obs, b.next_obs)]
    x = np.concatenate([states[0], b.action, states[1]], axis=1)
    g_columns = {"state": [0, 1, 2], "state-action": [0, 1, 2, 3, 4], "state-next": [0, 1, 2, 5, 6, 7]}[
        inputs
    ]

    def f(w, x, terminated=0):
        out = oracle.tanh_net(w, "net.g", x[:, g_columns])[:, 0]
        if shaped:
            now, later = (oracle.tanh_net(w, "net.potential", s)[:, 0] for s in (x[:, :3], x[:, 5:]))
            out = out + GAMMA * (1 - terminated) * later - now
        return out

    def reference(w):
        h = f(w, x, b.terminated) - log_prob.numpy().clip(-3, 3)
        cross_entropy = -np.log(expit(h[:8])).mean() - np.log(1 - expit(h[8:])).mean()
        t = mix.double().numpy()[:, None]
        between = (1 - t) * x[:8] + t * x[8:]
        # The complex step gives slopes exact enough to difference again.
        slope = np.linalg.norm([f(w, between + 1e-20j * unit).imag / 1e-20 for unit in np.eye(8)], axis=0)
        excess = {"two-sided": slope - 1, "one-sided": np.maximum(slope - 1, 0), "zero-centred": slope}[
            penalty
        ]
        assert excess.any()
        return (cross_entropy if loss == "logistic" else h[8:].mean() - h[:8].mean()) + 0.7 * (
            excess**2
        ).mean()

    oracle.assert_matches(learner.loss(pair, mix, log_prob)[0], reference, learner, w, "net.")


def test_the_three_way_loss_penalises_the_difference_of_two_logits(pair, mix):
    learner = make(three_way=True, inputs="state", penalty="zero-centred", penalty_weight=0.7)
    w, uniform = oracle.as_float64(learner), torch.linspace(-3, 3, 24).view(8, 3)
    x = oracle.standardise(w, "net.normalizer", oracle.numpy_batch(pair).obs)

    def reference(w):
        classes = x[:8], x[8:], uniform.double().numpy()
        chances = [softmax(oracle.tanh_net(w, "net.g", rows), -1)[:, k] for k, rows in enumerate(classes)]
        t = mix.double().numpy()[:, None]
        between = (1 - t) * x[:8] + t * x[8:]
        slopes = [oracle.tanh_net(w, "net.g", between + 1e-20j * unit).imag / 1e-20 for unit in np.eye(3)]
        return -np.log(chances).mean(1).sum() + 0.7 * np.square(np.array(slopes) @ [1, -1, 0]).sum(0).mean()

    oracle.assert_matches(learner.loss(pair, mix, uniform=uniform)[0], reference, learner, w, "net.")


def test_the_concave_loss_matches_numpy(pair, mix):
    learner = make(network="concave", inputs="state", penalty_weight=0.7)
    w = oracle.as_float64(learner)
    x, t = (
        oracle.standardise(w, "net.normalizer", oracle.numpy_batch(pair).obs),
        mix.double().numpy()[:, None],
    )

    def reference(w):
        a, b = w["net.g.0.weight"], w["net.g.0.bias"]
        h = w["net.g.1.bias"] - np.hypot(1, np.linalg.norm(x @ a.T + b, axis=1))
        y = ((1 - t) * x[:8] + t * x[8:]) @ a.T + b
        slope = np.linalg.norm(y @ a, axis=1) / np.hypot(1, np.linalg.norm(y, axis=1))
        return -np.log(expit(h[:8])).mean() - np.log(expit(-h[8:])).mean() + 0.7 * ((slope - 1) ** 2).mean()

    oracle.assert_matches(learner.loss(pair, mix)[0], reference, learner, w, "net.")


@pytest.mark.learning
@pytest.mark.parametrize("network", ["mlp", "residual"])
@pytest.mark.parametrize("norm", ["none", "batch", "layer", "spectral"])
def test_each_network_learns_and_pays_by_the_transition_alone(pair, mix, network, norm):
    learner = make(network=network, norm=norm, hidden=(16, 16), penalty_weight=0.1)
    pair.obs[:8] += 3
    for _ in range(60):
        metrics = learner.update(pair, mix, LR)
    assert metrics["accuracy"] > 0.85 and metrics["loss"] < 0.5

    before = oracle.as_float64(learner)
    one_at_a_time = torch.cat([learner.net(Batch(*(field[[i]] for field in pair))) for i in range(16)])
    torch.testing.assert_close(learner.net(pair), one_at_a_time, atol=1e-4, rtol=1e-5)
    np.testing.assert_equal(oracle.as_float64(learner), before)


@pytest.mark.parametrize("norm", ["none", "batch"])
def test_a_transition_gets_one_logit_whichever_side_it_is_on(pair, mix, norm):
    learner, swapped = make(norm=norm), Batch(*(field.roll(8, 0) for field in pair))
    first, second = learner.loss(pair, mix)[1], learner.loss(swapped, mix)[1]
    torch.testing.assert_close(first["expert_logit"], second["learner_logit"])
    torch.testing.assert_close(first["learner_logit"], second["expert_logit"])


@pytest.mark.parametrize(
    ("method", "at_one"),
    [
        ("gail", math.log(1 + math.exp(-1))),
        ("dac", 2 * math.asinh(-0.5)),
        ("airl", -1),
        ("w1", -1),
        ("fairl", 1 / math.e),
    ],
)
def test_presets_pay_their_own_formula_and_stay_finite(pair, method, at_one):
    config = resolve_imitation({"method": method}, Traits()).discriminator
    net, alive = RewardNet(box_spaces(), config, GAMMA), pair._replace(terminated=torch.zeros(16))
    for weight in net.parameters():
        weight.detach().zero_()
    for logit in (100.0, -100.0, -1.0):
        net.g[-1].bias.detach().fill_(logit)
        assert net(pair).abs().max() < 1000
    assert net(alive).tolist() == pytest.approx([at_one] * 16)


def test_airl_keeps_g_apart_from_a_shaping_that_telescopes():
    net = make(shaped=True, absorbing=False).net
    steps = oracle.random_batch(np.random.default_rng(0), (6,), 3, 2)
    episode = steps._replace(next_obs=steps.obs.roll(-1, 0), terminated=torch.tensor([0.0] * 5 + [1.0]))
    shaping = (net(episode) - net(episode, shaped=False)) @ GAMMA ** torch.arange(6.0)
    torch.testing.assert_close(shaping, -net.potential(net.normalizer(episode.obs[0]))[0])


def test_only_a_termination_is_paid_the_absorbing_states_value(pair):
    net = make().net
    net.terminations.logit.fill_(-2)
    plain = pair._replace(terminated=torch.zeros(16), truncated=torch.zeros(16))
    looping = sum(-2 * GAMMA**k for k in range(1, 500))
    torch.testing.assert_close(net(pair), net(plain) + looping * pair.terminated)


@pytest.mark.parametrize(
    ("expert_rate", "ends", "expected"), [(0, 2, -5), (0, 0, -5), (0.5, 2, math.log(2)), (0.1, 0, 5)]
)
def test_the_absorbing_logit_is_the_log_ratio_of_termination_rates(pair, mix, expert_rate, ends, expected):
    learner = make(expert_rate, penalty_weight=0)
    pair = pair._replace(terminated=torch.tensor([1.0] * (8 + ends) + [0.0] * (8 - ends)))
    for _ in range(600):
        learner.update(pair, mix, 0 * LR)
    assert learner.net.terminations.logit.item() == pytest.approx(expected, abs=0.01)


def ending_values(share, landing_rate, pair, mix):
    """The absorbing rewards of a landing, a near miss and a crash, where the policy mostly crashes."""
    config = DiscriminatorConfig(hidden=(4,), reward="logit", absorbing_clamp=5)
    learner = Discriminator(RewardNet(box_spaces(), config, GAMMA), config)
    learner.net.terminations.expect(0.25)
    learner.net.terminations.enclose(torch.zeros(20, 3), share)
    last = torch.where(torch.arange(16)[:, None] < 8 + 8 * landing_rate, 0, 5.0).expand(16, 3)
    for _ in range(600):
        learner.update(pair._replace(obs=last, terminated=torch.ones(16)), mix, 0 * LR)
    return learner.net.absorbing_reward(torch.tensor([[0, 0, 0.1], [0, -0.6, 0], [5.0, 0, 0]])).tolist()


def test_an_ending_is_paid_by_how_like_the_demos_it_is_and_crashes_do_not_count_as_landings(pair, mix):
    wanted, likeness = math.log(0.25 / 0.125), math.exp(-2 * 0.5**2)
    expected = [wanted, likeness * wanted - (1 - likeness) * 5, -5]
    assert ending_values(1, 0.125, pair, mix) == pytest.approx(expected, abs=0.01)


def test_an_ending_that_most_demos_avoid_is_never_paid(pair, mix):
    assert ending_values(0.25, 0, pair, mix)[0] == pytest.approx(-2.5)


def test_falling_stays_worse_than_a_life_far_from_the_demos(pair, mix):
    learner = make()
    learner.net.g[-1].bias.detach().fill_(-7)
    assert learner.update(pair, mix, LR)["learner_logit"] > learner.net.terminations.logit


def test_a_wasserstein_critic_is_centred_between_the_sides(pair, mix):
    learner = make(loss="wasserstein")
    learner.net.shift(torch.tensor(30.0))
    learner.update(pair, mix, 0 * LR)
    assert learner.net.f(learner.net.features(pair)).mean().item() == pytest.approx(0, abs=1e-5)


def test_columns_choose_what_the_reward_sees(pair):
    net = make(inputs="state", columns=(2,)).net
    assert torch.equal(
        net(pair), net(pair._replace(obs=pair.obs + torch.tensor([1.0, 1, 0]), action=-pair.action))
    )
    assert not torch.equal(net(pair), net(pair._replace(obs=pair.obs + torch.tensor([0.0, 0, 1]))))
