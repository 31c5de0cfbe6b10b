"""Quick versions of the agents' tables in docs/results.md."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file

from irl.tasks import maze, point_tasks, reach
from tests.support import envs
from tests.support.experts import point_tasks_expert
from tests.support.runs import NO_CLONING, slow

pytestmark = pytest.mark.learning

# They look alike, so a policy that ignores the task gains at one home what it loses at the other.
HOMES = [{"home": 0.8}, {"home": -0.8}]


@pytest.mark.parametrize("agent", ["sac", "dqn"])
def test_discrete_agents_learn_to_balance(agent, train_expert):
    assert train_expert("CartPole-v1", agent=agent, steps=4000, eval={"episodes": 3}).eval_return > 100


@pytest.mark.slow
def test_imitation_learns_to_finish_fast_on_acrobot(train):
    assert train(env="Acrobot-v1", steps=24_576, eval={"episodes": 3}, **NO_CLONING).score > 0.6


@pytest.mark.parametrize(("agent", "method", "steps"), [("td3", "dac", 2500), ("ddpg", "sqil", 2000)])
def test_deterministic_agents_imitate_without_cloning(agent, method, steps, record, train):
    demos = record(envs.go_home, "Homing-v0", episodes=10)
    assert train(demos, agent=agent, method=method, steps=steps, **NO_CLONING).score > 0.8


def test_hindsight_finds_goals_that_chance_does_not(train_expert):
    run = train_expert("irl/GoalReach-v0", agent="ddpg", steps=5000, replay={"hindsight": 0.8})
    assert run.metrics[-1]["success_rate"] > 0.5


@pytest.mark.parametrize("with_actions", [True, False])
def test_the_reward_alone_teaches_new_goals_from_five_demos(with_actions, record, train):
    demos = record(reach.go_to_goal, "irl/GoalReach-v0", episodes=5)
    run = train(demos if with_actions else replace(demos, actions=None), steps=6000, **NO_CLONING)
    assert run.metrics[-1]["success_rate"] > 0.5


def test_a_policy_with_memory_recalls_the_cue(train_expert):
    settings = {"env_kwargs": {"delay": 3}, "policy": {"memory": 16}, "eval": {"episodes": 100}}
    assert train_expert("irl/Recall-v0", steps=6144, **settings).metrics[-1]["success_rate"] > 0.8


def test_nested_observations_are_learned_from_rewards(train_expert):
    assert train_expert("Nested-v0", env_kwargs={"discrete": True}, steps=8192).eval_return > -2


@pytest.mark.slow
def test_nested_observations_are_learned_from_a_demo_file(record, train, tmp_path):
    record(envs.Nested().ideal, "Nested-v0", episodes=50, out=tmp_path / "demos.h5")
    assert train(tmp_path / "demos.h5", config="many-goals", steps=2000).score > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"method": "bc", "cloning": {"steps": 300}}, {"config": "many-goals", "steps": 2250}],
    ids=["cloning", "reward"],
)
def test_imitation_from_pixels(settings, record, train):
    assert train(record(envs.point_at_lamp, "Lamp-v0", episodes=10), **settings).score > 0.65


@pytest.mark.slow
def test_dagger_learns_states_that_the_demo_never_showed(train):
    assert train(method="dagger", expert="Pendulum-v1", steps=3000).eval_return > -500


@pytest.mark.slow
def test_novelty_visits_more_of_the_maze(train_expert):
    def cells(weight):
        run = train_expert("irl/SparseMaze-v0", steps=6000, novelty={"weight": weight}, eval={"episodes": 1})
        visited = load_file(run.path / "checkpoint/state.safetensors")["training/replay/rows"][:, :2]
        return len(np.unique(maze.cell_of(visited), axis=1).T)

    assert cells(1) / cells(0) > 1.3


@pytest.mark.parametrize(("source", "trunk"), [slow("rewards", "orthogonal"), ("demos", "shared")])
def test_one_policy_learns_every_task(source, trunk, record, train, train_expert):
    settings = {"steps": 3000, "eval": {"episodes": 4}, "policy": {"trunk": trunk}}
    if source == "rewards":
        run = train_expert("Homing-v0,Homing-v0", env_kwargs={"tasks": HOMES}, **settings)
    else:
        demos = [
            record(partial(envs.go_home, **home), "Homing-v0", env_kwargs=home, episodes=10) for home in HOMES
        ]
        run = train(demos, **settings, **NO_CLONING)
    assert min(run.metrics[-1][f"eval_return/Homing-v0#{task}"] for task in range(2)) > -10


@pytest.mark.slow
def test_one_policy_imitates_six_tasks_whose_goals_are_new_each_time(record, train):
    demos = record(point_tasks_expert, "irl/PointTasks-v0", episodes=300)
    last = train(demos, config="many-goals", steps=24_000).metrics[-1]
    assert min(last[f"success_rate/{task}"] for task in point_tasks.TASKS) > 0.25
