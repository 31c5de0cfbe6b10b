import numpy as np
import pytest

import irl
from irl.envs.factory import EnvFactory
from irl.tasks.drift import Drift
from tests.support.resuming import assert_resumes_exactly
from tests.support.runs import tiny, tiny_expert

DRIFT = "irl/Drift-v0"
RANGES = {"sampled": {"turn": [[-3, -1], [1, 3]], "wind": 0.2}}


def greedy(obs):
    parameters = {name: value.item() for name, value in obs["parameters"].items()}
    return Drift(**parameters).greedy_action(obs["observation"])


def test_each_episode_runs_on_the_parameters_that_it_shows():
    demos = irl.record(lambda obs: [1, 0], DRIFT, env_kwargs=RANGES | {"max_episode_steps": 3}, episodes=40)
    turn, wind = (demos.observations["parameters"][name][:, 0] for name in ("turn", "wind"))
    moves = demos.next_observations["observation"] - demos.observations["observation"]
    np.testing.assert_allclose(10 * moves.T, [np.cos(turn) + wind, np.sin(turn)], atol=1e-5)
    assert len(set(turn)) == 40 and (wind == np.float32(0.2)).all()
    assert 0.25 < np.mean(turn > 0) < 0.75 and (abs(abs(turn) - 2) <= 1).all()


def test_imitation_resumes_exactly_and_is_tested_on_other_ranges(tmp_path):
    demos = irl.record(greedy, DRIFT, env_kwargs=RANGES, episodes=2)
    unseen = {"sampled": {"turn": [-1, 1], "wind": 0}}
    run = assert_resumes_exactly(irl.train, tmp_path, DRIFT, demos=demos, **tiny(test_env_kwargs=unseen))
    assert (run.config.env_kwargs, run.config.test_env_kwargs) == (RANGES, unseen)


def test_an_envs_own_argument_may_have_that_name():
    with pytest.raises(irl.InputError, match="unexpected keyword argument 'sampled'"):
        EnvFactory(DRIFT, {"sampled": True})


@pytest.mark.parametrize(
    ("env", "kwargs", "cause"),
    [
        (DRIFT, {"sampled": {}}, "must give each parameter its range"),
        *(
            (DRIFT, {"sampled": {"turn": bad}}, "'turn' needs a number, a range")
            for bad in ([2, 1], [1, 2, 3], [], [[1, 2], 3], "wide", None, [0, float("inf")])
        ),
        (DRIFT, {"sampled": {"spin": [0, 1]}}, "unexpected keyword argument 'spin'"),
        (DRIFT, {"sampled": {"turn": [0, 1]}, "turn": 1}, "both fix and sample 'turn'"),
        (DRIFT, {"sampled": {"discrete": [0, 1]}}, "change the spaces"),
        ("irl/PointTasks-v0", {"sampled": {"max_episode_steps": 5}}, "Cannot make|one env of one task"),
    ],
)
def test_what_cannot_be_sampled_is_named(env, kwargs, cause):
    with pytest.raises(irl.InputError, match=cause):
        EnvFactory(env, kwargs)


def test_a_single_env_is_refused(tmp_path):
    with pytest.raises(irl.InputError, match="a new env for each episode"):
        irl.train_expert(DRIFT, env_kwargs=RANGES, out=tmp_path, **tiny_expert(single_env=True))


@pytest.mark.slow
@pytest.mark.learning
def test_dqn_steers_by_an_angle_that_it_never_had(train_expert):
    """A policy that cannot see the angle has a return of about -13, and random play has -25."""
    kwargs = {"discrete": True, "sampled": {"turn": [[-3.1, -1.1], [-0.5, 1.5]]}}
    run = train_expert(DRIFT, env_kwargs=kwargs, agent="dqn", gamma=0.9, steps=8000)
    returns = [
        irl.evaluate(run, env_kwargs=kwargs | {"sampled": {"turn": turn}})["mean_return"]
        for turn in ([-1.1, -0.5], [-3, -2.5], [1, 1.5])
    ]
    assert min(returns) > -10
