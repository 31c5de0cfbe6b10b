import errno
import os
import random
import signal
import subprocess

import gymnasium as gym
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import irl
from irl.config.layers import merge
from irl.config.more import MORE_AGENTS
from irl.config.registry import AGENTS
from irl.errors import Interrupted, TrainingError
from irl.io import saving
from irl.runs import folder as runs
from irl.runs.setup import set_up_imitation
from tests.support import killing
from tests.support.runs import IRL, NO_CLONING, learned_arrays, tiny, tiny_expert, untimed

NAMES = [name for name in AGENTS if name not in MORE_AGENTS]  # those are resumed in tests/learners
HOPPER = {"env": "Hopper-v5"}  # it has physics state, terminations and long episodes
CARTPOLE = {"env": "CartPole-v1"}
GOALS = {"env": "irl/GoalReach-v0", "env_kwargs": {"max_episode_steps": 9}}
PICTURES = {"env": "Anything-v0", "env_kwargs": {"observed": "nested"}}
# Every agent in the schema takes part, and each thing that has a state of its own.
KILLED = {
    **{agent: {"agent": agent, **(CARTPOLE if agent == "dqn" else HOPPER)} for agent in NAMES},
    "discrete sac": {"agent": "sac", "novelty": {"weight": 1, "memory": 8}, **CARTPOLE},
    "recurrent ppo": {"policy": {"memory": 3}, "ppo": {"sequence_steps": 5}, **CARTPOLE},
    "goals": {
        "agent": "ddpg",
        "exploration": {"noise": "ou"},
        "replay": {"hindsight": 0.5, "priority": 0.6},
        "ddpg": {"n_envs": 2, "replay_size": 50},
        **GOALS,
    },
    "mpc": {"agent": "mpc", "model": {"from_scratch": True, "sampled": True}, **HOPPER},
    "hybrid": {"agent": "hybrid", "hybrid": {"agents": 2}, "mpc": {"disagreement": 1}, **HOPPER},
    "family": {"env": "Hopper-v5,irl/HeavyHopper-v0", "policy": {"trunk": "orthogonal", "task_heads": True}},
    "pictures": {
        "policy": {"frames": 2, "action_repeat": 2},
        "sac": {"critics": 3, "replay_size": 50},
        **PICTURES,
    },
}


def assert_same_run(resumed, unbroken):
    assert learned_arrays(resumed) == learned_arrays(unbroken)
    assert untimed(resumed.metrics) == untimed(unbroken.metrics)
    assert (resumed.path / "best.safetensors").read_bytes() == (
        unbroken.path / "best.safetensors"
    ).read_bytes()
    seconds = [row["seconds"] for row in resumed.metrics]
    assert seconds == sorted(seconds)


@pytest.mark.parametrize(
    ("case", "method"),
    [
        *((case, "expert") for case in ("sac", "ppo", "goals")),
        *((case, "airl" if case.endswith("sac") or case == "ppo" else "dac") for case in KILLED),
        ("sac", "sqil"),
        ("sac", "dagger"),
    ],
)
def test_a_run_killed_at_any_moment_ends_as_an_unbroken_one(case, method, tmp_path):
    rng, run = random.Random(f"{case} {method}"), irl.Run(tmp_path / "broken")
    sparing = {agent: {"updates_per_step": 0.25} for agent in NAMES if agent not in ("ppo", "mpc")}
    changes = merge(
        sparing, KILLED[case], {"steps": 168, "checkpoint": {"every": 17}, "eval": {"every": 100}}
    )
    if method == "expert":
        job, settings = "train_expert", tiny_expert(**merge({"sac": {"replay_size": 100}}, changes))
    else:
        env = gym.make(changes["env"].split(",")[0], **changes.get("env_kwargs", {}))
        env.action_space.seed(0)
        demos = tmp_path / "demos.h5"
        irl.record(
            lambda obs: env.action_space.sample(),
            changes["env"],
            env_kwargs=changes.get("env_kwargs"),
            episodes=2,
            out=demos,
        )
        job, settings = (
            "train",
            tiny(**changes, method=method, demos=str(demos), discriminator={"updates_per_step": 0.2}),
        )
        settings |= NO_CLONING if case == "recurrent ppo" else {}
    unbroken = getattr(irl, job)(out=tmp_path / "unbroken", **settings)

    killing.killed(killing.halfway_through_a_third_checkpoint, job, run.path, settings)
    assert list(run.path.glob("checkpoint/.*.partial"))
    for step in (48, 96):
        killing.killed(killing.soon_after, run.path, step, rng.uniform(0, 0.05))
    (tmp_path / "demos.h5").unlink(missing_ok=True)
    with (run.path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9')

    assert not run.finished
    assert_same_run(irl.resume(run), unbroken)
    assert run.finished and not list(run.path.rglob("*.partial"))


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "firl", "firl": {"memory": 30}},
        {"method": "maxent", "discriminator": {"memory": 30}},
        {
            "method": "smm",
            "discriminator": {"three_way": True},
            "ppo": {"lr_schedule": "constant"},
            **NO_CLONING,
        },
    ],
    ids=lambda changes: changes["method"],
)
def test_each_way_to_learn_a_reward_goes_on_exactly(changes, line_demos, tmp_path):
    short = irl.train(line_demos, out=tmp_path / "a", **tiny(steps=48, **changes))
    unbroken = irl.train(line_demos, out=tmp_path / "b", **tiny(**changes))
    assert learned_arrays(irl.resume(short, steps=96)) == learned_arrays(unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run_where_it_is(number, line_demos, tmp_path):
    def send(row):
        if row["step"] == 48:
            os.kill(os.getpid(), number)

    handler = signal.getsignal(number)
    with pytest.raises(Interrupted, match=r"Saved step 48.*irl resume"):
        irl.train(line_demos, out=tmp_path / "a", callback=send, **tiny())
    assert signal.getsignal(number) == handler
    with pytest.raises(irl.InputError, match="has taken 48 steps"):
        irl.resume(tmp_path / "a", steps=48)
    assert_same_run(irl.resume(tmp_path / "a"), irl.train(line_demos, out=tmp_path / "b", **tiny()))


def test_a_signal_in_the_last_round_still_stops_the_caller(line_demos, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        irl.train(
            line_demos,
            out=tmp_path,
            callback=lambda row: signal.raise_signal(signal.SIGINT),
            **tiny(method="bc"),
        )
    assert irl.Run(tmp_path).finished


def test_extending_a_finished_run_equals_the_longer_run(line_demos, tmp_path):
    short = irl.train(line_demos, out=tmp_path / "a", **tiny(steps=48))
    rows = short.metrics
    assert irl.resume(short).metrics == rows
    with pytest.raises(irl.InputError, match="has taken 48 steps"):
        irl.resume(short, steps=30)
    longer = irl.train(line_demos, out=tmp_path / "b", **tiny())
    assert learned_arrays(irl.resume(short, steps=96)) == learned_arrays(longer) and short.config.steps == 96


def test_an_env_that_cannot_be_replayed_restarts_its_episode_and_says_so(tmp_path, caplog):
    run = irl.train_expert(
        "Faulty-v0", env_kwargs={"fault": "unseeded"}, out=tmp_path, **tiny_expert(steps=2)
    )
    assert irl.resume(run, steps=30).metrics[-1]["step"] == 30
    assert caplog.text.count("1 of 1 episodes in flight start again") == 1


def test_two_writers_cannot_hold_one_run(line_demos, tmp_path):
    run = irl.train(line_demos, out=tmp_path, **tiny())
    before = learned_arrays(run)
    with runs.holding(tmp_path):
        other = subprocess.run([*IRL, "resume", tmp_path, "--steps", "200"], capture_output=True, text=True)
        with pytest.raises(irl.InputError, match="Another process"):
            irl.train(line_demos, out=tmp_path, force=True, **tiny(seed=1))
    assert other.returncode == 2 and "Another process" in other.stderr and learned_arrays(run) == before


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(line_demos, tmp_path, monkeypatch):
    def fill_disk(row):
        if row["step"] == 48:
            full.setattr(saving, "save_file", fail)

    def fail(arrays, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    settings = tiny(checkpoint={"every": 30})
    with monkeypatch.context() as full, pytest.raises(TrainingError, match=r"(?s)No space left.*step 30"):
        irl.train(line_demos, out=tmp_path / "a", callback=fill_disk, **settings)
    assert not list(tmp_path.rglob("*.partial"))
    assert_same_run(irl.resume(tmp_path / "a"), irl.train(line_demos, out=tmp_path / "b", **settings))


@pytest.mark.parametrize(
    ("fault", "culprit"), [("huge-reward", "agent/critic_loss is inf"), ("nan-obs", "env gave nan")]
)
def test_divergence_stops_the_run_names_the_part_and_keeps_a_good_checkpoint(fault, culprit, tmp_path):
    settings = tiny_expert(env_kwargs={"fault": fault, "after": 50}, checkpoint={"every": 10})
    with pytest.raises(TrainingError, match=rf"(?s){culprit}.*last good checkpoint, of step (40|49|50)"):
        irl.train_expert("Faulty-v0", out=tmp_path, **settings)
    assert all(np.isfinite(array).all() for array in load_file(tmp_path / runs.CHECKPOINT_FILE).values())


def test_weights_that_are_not_finite_are_named_before_any_save(line_demos):
    trainer = set_up_imitation(line_demos, None, tiny()).build()
    trainer.signal.saved.g[-1].bias.detach().fill_(torch.nan)
    with pytest.raises(TrainingError, match=r"reward\.g"):
        trainer.require_finite_weights()
