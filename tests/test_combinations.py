"""Every method with every agent in every kind of space trains, or is refused before it begins."""

from functools import cache
from itertools import product

import pytest

import irl
from irl.config import more, registry
from irl.config.layers import merge
from irl.runs.setup import Given, set_up_expert, set_up_imitation
from tests.support.envs import Anything
from tests.support.runs import ROOT, tiny, tiny_expert

# The rest have tests of their own, in tests/learners.
METHODS = ("expert", *(name for name in registry.METHODS if name not in ("idql", *more.MORE_METHODS)))
AGENTS = {name: {"agent": name} for name in registry.AGENTS if name not in more.MORE_AGENTS} | {
    "soft dqn": {"agent": "dqn", "dqn": {"temperature": 0.1}},
    "recurrent ppo": {"agent": "ppo", "policy": {"memory": 3}},
}
OBSERVED = ("vector", "image", "nested")
ONE_UPDATE = {
    "steps": 4,
    "ppo": {"epochs": 1, "rollout_steps": 2},
    **{
        name: {"warmup_steps": 3, "batch_size": 4, "updates_per_step": 1}
        for name in registry.AGENTS
        if name not in ("ppo", "mpc", *more.MORE_AGENTS)
    },
    "mpc": {"warmup_steps": 3},
}
ONE_UPDATE_EACH = {
    "discriminator": {"updates_per_step": 1, "batch_size": 4},
    "firl": {"updates_per_step": 1, "horizon": 2, "trajectories": 2},
    "dagger": {"round_steps": 4},
}


@cache
def demos_of(observed, discrete):
    kwargs = {"observed": observed, "discrete": discrete}
    return irl.record(Anything(**kwargs).idle, "Anything-v0", env_kwargs=kwargs, episodes=2)


def trains(method, agent, observed, discrete):
    demos, settings = demos_of(observed, discrete), merge(ONE_UPDATE, AGENTS[agent])
    try:
        if method == "expert":
            plan = set_up_expert("Anything-v0", tiny_expert(env_kwargs=demos.env_kwargs, **settings))
        else:
            settings = tiny(method=method, **settings, **ONE_UPDATE_EACH)
            settings["cloning"] = {} if method == "smm" or "recurrent" in agent else {"steps": 1}
            expert = Anything(observed, discrete).idle if method == "dagger" else None
            plan = set_up_imitation(demos, None, settings, Given(expert=expert))
        trainer = plan.build()
    except irl.InputError as reason:
        assert len(str(reason).split()) > 8, reason
        return False

    list(trainer.rounds())
    trainer.require_finite_weights()
    learner = {"bc": "cloning"}.get(method, method)
    if plan.config.has_agent:
        learner = "model" if agent == "mpc" else "agent"
    assert any(name.startswith(learner) and name.endswith("loss") for name in trainer.take_metrics())
    return True


def cell(method, agent):
    works = {space for space in product(OBSERVED, (False, True)) if trains(method, agent, *space)}
    observed, discrete = ({space[axis] for space in works} for axis in (0, 1))
    assert works == set(product(observed, discrete))
    if not works:
        return "no"
    assert observed in ({*OBSERVED}, {"vector"})
    return "".join(letter for letter, kind in (("C", False), ("D", True)) if kind in discrete) + (
        "" if "image" in observed else "†"
    )


LIKE_DAC = ("gail", "fairl", "w1", "amp", "maxent")  # but for their settings


@pytest.mark.parametrize(
    "method", [pytest.param(name, marks=[pytest.mark.slow] * (name in LIKE_DAC)) for name in METHODS]
)
def test_the_documented_table_is_what_trains(method):
    manual = (ROOT / "docs/reference/agents.md").read_text()
    assert f"| {' | '.join(AGENTS)} |" in manual
    if method in registry.METHODS and "policy" in registry.METHODS[method].offers:
        assert (cell(method, "sac"), cell(method, "recurrent ppo")) == ("CD", "no")
    else:
        (row,) = (line for line in manual.splitlines() if line.startswith("|") and f"`{method}`" in line)
        assert row.endswith(f"` | {' | '.join(cell(method, agent) for agent in AGENTS)} |")
