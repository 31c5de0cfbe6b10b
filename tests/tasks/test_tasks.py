import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import irl
from irl.envs.factory import EnvFactory
from irl.tasks import CHANGED_ROBOTS
from irl.tasks.maze import cell_of
from irl.tasks.plants import driver
from irl.tasks.reach import go_to_goal, go_to_green

FOR_AGENTS = [f"irl/{name}-v0" for name in ("GoalReach", "PixelReach", "Recall", "SparseMaze", "PointTasks")]
FOR_AGENTS += [f"irl/{name}-v0" for name in ("LinearBandit", "HiddenGoal", "PointGoals", "Arms")]
UNKNOWN_REWARD = [*FOR_AGENTS, "irl/MT10-v0", "irl/MetaWorld-v0"]
IDS = [name for name in gym.registry if name.startswith("irl/") and name not in UNKNOWN_REWARD]


def make(env_id, **kwargs):
    return EnvFactory(env_id, kwargs).make()


def random_demos(env_id, **kwargs):
    space = make(env_id).action_space
    space.seed(0)
    return irl.record(
        lambda obs: space.sample(), env_id, env_kwargs={"max_episode_steps": 60, **kwargs}, episodes=3
    )


@pytest.mark.parametrize("env_id", FOR_AGENTS)
def test_each_env_for_agents_passes_the_checker(env_id):
    check_env(make(env_id).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("env_id", "expert"),
    [("irl/GoalReach-v0", go_to_goal), ("irl/PixelReach-v0", go_to_green), ("irl/Dock-v0", driver(0))],
)
def test_the_scripted_experts_always_arrive(env_id, expert):
    assert irl.evaluate(expert, env_id)["success_rate"] == 1


def test_the_mazes_walls_hold_and_its_far_end_pays():
    env = make("irl/SparseMaze-v0")
    env.reset(seed=0)
    route = [(0, 1)] * 9 + [(1, 0)] * 19 + [(0, 1)] * 9 + [(-1, 0)] * 19 + [(0, 1)] * 12 + [(1, 0)] * 20
    steps = [env.step(action) for action in route]
    assert (
        cell_of(steps[8][0]) == (1, 0) and [step[1] for step in steps[:70]] == [0] * 70 and steps[-1][1] == 1
    )


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
@pytest.mark.parametrize("env_id", IDS)
def test_each_env_passes_the_checker_and_pays_its_true_reward(env_id):
    env = make(env_id).unwrapped
    check_env(env, skip_render_check=True)
    demos = random_demos(env_id)
    if hasattr(env, "P"):
        paid = [
            env.P[state][action][0][2]
            for state, action in zip(demos.observations, demos.actions, strict=True)
        ]
    else:
        paid = env.true_reward(demos.observations, demos.actions, demos.next_observations)
    np.testing.assert_allclose(paid, demos.rewards, atol=1e-6)


@pytest.mark.parametrize(("name", "robot"), [(name, robot) for name, (robot, _) in CHANGED_ROBOTS.items()])
def test_a_changed_robot_differs_from_gymnasiums_by_its_change_alone(name, robot):
    plain, changed = random_demos(f"{robot}-v5"), random_demos(f"irl/{name}-v0")
    undone = random_demos(f"irl/{name}-v0", mass=1, friction=1, disabled=[])
    np.testing.assert_allclose(undone.observations, plain.observations, atol=1e-6)
    assert np.corrcoef(undone.rewards, plain.rewards)[0, 1] > 0.9
    assert undone.rewards.mean() == pytest.approx(plain.rewards.mean(), abs=0.05)
    assert not np.allclose(changed.observations[:40], plain.observations[:40], atol=1e-3)


def test_the_disabled_ant_ignores_its_front_legs_motors_also_as_a_copy():
    env = pickle.loads(pickle.dumps(make("irl/DisabledAnt-v0").unwrapped))

    def after(action):
        env.reset(seed=0)
        return env.step(action)[0]

    felt = [not np.array_equal(after(push), after(np.zeros(8))) for push in np.eye(8)]
    assert felt == [True, True, False, False, False, False, True, True]
    with pytest.raises(irl.InputError, match="ankle_1"):
        make("irl/DisabledAnt-v0", disabled=["knee"])


@pytest.mark.parametrize(("env_id", "gap"), [("irl/PointMaze-v0", 1), ("irl/MirroredPointMaze-v0", -1)])
def test_each_maze_is_open_on_one_side(env_id, gap):
    def height(side):
        demos = irl.record(lambda obs: [side, obs[0] * side > 0.5 or side == 0], env_id, episodes=1)
        return demos.observations[-1, 1]

    assert height(gap) == 1 and height(-gap) < 0 and height(0) < 0


def test_a_slippery_grid_moves_as_its_table_says():
    demos = irl.record(lambda obs: 0, "irl/Gridworld-v0", env_kwargs={"slip": 0.5}, episodes=100)
    inner = np.isin(demos.observations, np.arange(25).reshape(5, 5)[1:4, 1:4])
    assert np.mean((demos.observations == demos.next_observations)[inner]) == pytest.approx(0.6, abs=0.05)
