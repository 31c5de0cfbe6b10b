from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from irl.core.batch import Batch
from irl.distill.bags import draw_bags
from irl.distill.fitting import fit
from irl.distill.guards import find_guards
from irl.distill.material import Material
from irl.distill.preferences import NO_PREFERENCES
from irl.distill.ranking import Ranking
from irl.rewards.additive import Term
from irl.rewards.saved import RewardFunction
from tests.support.runs import box_spaces


def steady_episodes(rng, speed, postures):
    states = [torch.tensor(rng.uniform(-0.1, 0.1, (30, 2)) + np.array([speed, one])) for one in postures]
    return [Batch(obs.float(), torch.zeros(30, 1), -obs.float(), *torch.zeros(3, 30)) for obs in states]


def test_a_tilt_that_the_demos_never_take_costs_though_another_column_ranks_it():
    """Column 0 tells the demos from the rest. Column 1 stays within 0.1 of zero, but for one bad episode."""
    rng = np.random.default_rng(0)
    episodes = partial(steady_episodes, rng)
    ranking = Ranking(episodes(1, [0] * 4), starts=episodes(0, [0]))
    ranking.add_worse({"slow": episodes(0, [0] * 9 + [3])})
    env = SimpleNamespace(spaces=box_spaces(2, 1), fps=0)
    material = Material(None, env, None, ["speed", "tilt"], ranking, [], None, np.zeros(2, bool))
    reward = RewardFunction(fit(material, "state", NO_PREFERENCES, seed=0))
    upright, leaning, flipped = reward(obs := np.float32([[0, 0], [0, 0.09], [0, 3]]), None, obs)
    assert [term["guard"] for term in reward.net.reading()["terms"]] == [False, True]
    assert leaning == pytest.approx(upright)
    assert flipped == pytest.approx(upright - 0.2, abs=0.01)


def test_a_heading_that_the_demos_turn_to_and_hold_is_guarded_though_they_start_elsewhere():
    rng = np.random.default_rng(0)
    episodes = partial(steady_episodes, rng)
    ranking = Ranking(episodes(1, [1] * 4), starts=episodes(0, [0]))
    ranking.add_worse({"left": episodes(0, [2] * 4), "right": episodes(0, [0] * 4)})
    env = SimpleNamespace(spaces=box_spaces(2, 1), fps=0)
    material = Material(None, env, None, ["speed", "heading"], ranking, [], None, np.zeros(2, bool))
    spare = [Term("heading", 1)]
    (guard,) = find_guards(spare, material, draw_bags(ranking.kinds, env.spaces, rng), with_postures=True)
    assert guard.term.guard and (guard.low, guard.high) == pytest.approx((0.92, 1.08), abs=0.04)
    assert guard.slope * guard.low == pytest.approx(0.07, abs=0.01)  # the cost of the start's heading


@pytest.mark.parametrize("goal", [0.0, 2.0])
def test_an_angle_that_is_seen_as_its_cosine_and_sine_has_one_summit(goal):
    rng = np.random.default_rng(0)

    def on_circle(turns):
        return torch.tensor(np.stack([np.cos(goal + turns), np.sin(goal + turns)], -1)).float()

    def episodes(mean, spread):
        states = [on_circle(rng.normal(mean, spread, 60)) for _ in range(4)]
        return [Batch(obs, torch.zeros(60, 1), -obs, *torch.zeros(3, 60)) for obs in states]

    ranking = Ranking(episodes(0, 0.05), starts=episodes(0, 2))
    ranking.add_worse({"left": episodes(1.5, 0.5), "right": episodes(-1.5, 0.5)})
    env = SimpleNamespace(spaces=box_spaces(2, 1), fps=0)
    material = Material(None, env, None, ["cos", "sin"], ranking, [], None, np.zeros(2, bool))
    reward = RewardFunction(fit(material, "state", NO_PREFERENCES, seed=0))
    for side in (1, -1):
        obs = on_circle(side * np.linspace(0.2, 3, 15)).numpy()
        assert (np.diff(reward(obs, None, obs)) < 0).all()
