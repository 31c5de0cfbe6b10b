"""Quick versions of the table on logs in docs/results.md."""

import pytest

import irl
from irl.tasks import detour, homing
from tests.support.experts import homing_pilot
from tests.support.runs import NO_CLONING, slow
from tools.experiments.demos import dock_log

pytestmark = pytest.mark.learning


def success(run, env, **how):
    return irl.evaluate(run.path / "policy.safetensors", env, episodes=30, **how)["success_rate"]


@pytest.mark.parametrize(
    "settings",
    [{"method": "bc", "select": "top:0.5"}, {"method": "marwil"}, {"method": "iql"}],
    ids=lambda settings: settings["method"],
)
def test_pauses_and_crashes_are_not_learned(settings, train):
    small = {"steps": 3000, "policy": {"hidden": [32, 32]}}
    assert success(train(dock_log(), "none", **small | settings), "irl/Dock-v0") > 0.75


@pytest.mark.parametrize(
    ("head", "chunk"), [("gaussian", 1), ("mixture", 1), ("flow", 1), slow("flow", 4), slow("mixture", 4)]
)
def test_only_a_head_with_several_modes_gets_round_the_wall(head, chunk, train):
    demos = [irl.record(detour.operator(n), "irl/Detour-v0", episodes=1, seed=n) for n in range(40)]
    run = train(demos, "none", method="bc", policy={"head": head, "chunk": chunk})
    rate = success(run, "irl/Detour-v0", stochastic=head == "flow")
    assert rate < 0.6 if head == "gaussian" else rate > 0.7


def homing_demos(record, actions):
    return record(homing_pilot(actions), "irl/Homing-v0", env_kwargs={"actions": actions}, episodes=30)


@pytest.mark.parametrize("actions", homing.CONTROLS)
def test_each_kind_of_action_is_cloned(actions, record, train):
    run = train(homing_demos(record, actions), "none", method="bc", steps=400, compile="never")
    assert irl.evaluate(run, "irl/Homing-v0", env_kwargs={"actions": actions})["score"] > 0.8


@pytest.mark.parametrize(
    ("actions", "agent"),
    [
        ("multi-discrete", "ppo"),
        *(slow(actions, "ppo") for actions in homing.CONTROLS if actions != "multi-discrete"),
        *(slow(actions, "sac") for actions in ("tuple", "unbounded", "simplex")),
    ],
)
def test_each_kind_of_action_is_learned_from_a_discriminator(actions, agent, record, train):
    steps = {"ppo": 30_000, "sac": 4000}[agent]
    assert train(homing_demos(record, actions), agent=agent, steps=steps, **NO_CLONING).score > 0.6
