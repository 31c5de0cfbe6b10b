"""Quick versions of the table in docs/agents.md."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import irl
from irl.config.resolve import merge
from irl.tasks import maze, reach
from tests.support import envs
from tests.support.runs import NO_CLONING

QUICK = {"eval": {"every": 10**6, "episodes": 10, "random_episodes": 10}}


def early(agent, **settings):
    """With a short warm-up, and small networks, which compile quickly."""
    small = {"warmup_steps": 200, "critic_hidden": [32], "batch_size": 64, "lr": 3e-3}
    return merge(QUICK, {"agent": agent, agent: small, "policy": {"hidden": [32]}}, settings)


@pytest.mark.parametrize("agent", ["sac", "dqn"])
def test_discrete_agents_learn_to_balance(agent, tmp_path):
    settings = early(agent, steps=4000, gamma=0.97, exploration={"random_steps": 1000})
    run = irl.train_expert("CartPole-v1", out=tmp_path, **settings)
    assert run.metrics[0]["eval_return"] < 30 and run.eval_return > 100


def test_imitation_keeps_finishing_fast_on_acrobot(tmp_path):
    assert irl.train(env="Acrobot-v1", steps=4096, cloning={"steps": 500}, out=tmp_path, **QUICK).score > 0.9


@pytest.mark.parametrize(("agent", "method"), [("td3", "dac"), ("ddpg", "sqil")])
def test_deterministic_agents_imitate_without_cloning(agent, method, tmp_path):
    demos = irl.record(envs.go_home, "Homing-v0", episodes=10)
    settings = early(agent, method=method, steps=2400, compile="always", **NO_CLONING)
    run = irl.train(demos, out=tmp_path, **settings)
    assert run.metrics[0]["score"] < 0.3 and run.score > 0.8


def test_hindsight_finds_goals_that_chance_does_not(tmp_path):
    def success(share):
        settings = early(
            "ddpg", steps=4000, gamma=0.9, replay={"hindsight": share}, exploration={"random_steps": 0}
        )
        return irl.train_expert("irl/GoalReach-v0", out=tmp_path / str(share), **settings).metrics[-1][
            "success_rate"
        ]

    assert success(0) <= 0.1 and success(0.8) >= 0.9


def test_only_a_policy_with_memory_recalls_the_cue(tmp_path):
    def success(memory):
        ppo = {"rollout_steps": 32, "sequence_steps": 4, "epochs": 4, "lr": 0.01}
        settings = {"policy": {"memory": memory}, "ppo": ppo, "eval": {"every": 10**6, "episodes": 40}}
        run = irl.train_expert(
            "irl/Recall-v0", env_kwargs={"delay": 3}, steps=2000, out=tmp_path / str(memory), **settings
        )
        return run.metrics[-1]["success_rate"]

    assert success(0) < 0.7 and success(16) == 1


def test_imitation_from_pixels(tmp_path):
    demos = irl.record(reach.go_to_green, "irl/PixelReach-v0", episodes=50)
    settings = early("sac", steps=300, cloning={"steps": 500, "lr": 3e-3}, encoder={"channels": [8, 16]})
    run = irl.train(demos, out=tmp_path, **settings)
    assert run.score > 0.8 and run.metrics[-1]["discriminator/loss"] < 1.38


def test_dagger_learns_states_that_the_demo_never_showed(tmp_path):
    settings = {"cloning": {"steps": 300, "lr": 0.005}, "dagger": {"round_steps": 200, "updates_per_step": 2}}
    run = irl.train(method="dagger", expert="Pendulum-v1", steps=2000, out=tmp_path, **QUICK, **settings)
    assert run.eval_return > -250 and run.metrics[0]["eval_return"] < -500


def test_novelty_visits_more_of_the_maze(tmp_path):
    def cells(weight):
        settings = early("sac", steps=3000, gamma=0.95, novelty={"weight": weight, "memory": 64})
        run = irl.train_expert("irl/SparseMaze-v0", out=tmp_path / str(weight), **settings)
        visited = load_file(run.path / "checkpoint/state.safetensors")["training/replay/rows"][:, :2]
        return len(np.unique(maze.cell_of(visited), axis=1).T)

    assert cells(1) > 1.2 * cells(0)
