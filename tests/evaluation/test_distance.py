import numpy as np
import pytest
from scipy.stats import wasserstein_distance

import irl
from irl.evaluation.match import POINTS, state_distance, survival
from irl.evaluation.rollouts import play
from irl.policies.loading import ScriptedPolicy
from irl.runs.evaluator import Evaluator
from irl.runs.setup import set_up_imitation


def test_in_one_dimension_it_is_scipys_wasserstein_distance():
    first, second = np.random.default_rng(0).normal([[0], [1]], [[1], [2]], (2, POINTS))
    assert state_distance(first[:, None], second[:, None]) == pytest.approx(
        wasserstein_distance(first, second)
    )


def test_only_terminations_shorten_survival():
    assert survival([25, 10], [True, False], time_limit=100) == (0.25 + 1) / 2


@pytest.mark.parametrize(("env_id", "noise"), [("Pendulum-v1", 2.0), ("Hopper-v5", 0.3)])
def test_the_distance_ranks_expert_then_noisy_expert_then_random(env_id, noise):
    expert, rng = irl.load_policy(env_id), np.random.default_rng(0)
    plan = set_up_imitation(irl.record(expert, episodes=4), None, {"subsample": 5})
    evaluator, space = Evaluator(plan, plan.build()), plan.env.spaces.action

    def noisy(obs):
        action = expert.predict(obs, deterministic=True)[0] + rng.normal(0, noise, space.shape)
        return action.clip(space.low, space.high)

    first, second, third = (
        evaluator.demo_distance(list(play(policy, plan.env.make(), 4, 1, "test")))
        for policy in (expert, ScriptedPolicy(noisy), plan.env.gate.random_policy(plan.env.spaces))
    )
    assert first < second < third
