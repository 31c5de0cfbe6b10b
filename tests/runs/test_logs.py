import logging
import random
import signal
import sys
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
import torch
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import irl
from tests.support.runs import tiny


def test_the_callback_gets_each_row_and_true_and_learned_rewards_have_different_names(line_demos, tmp_path):
    rows = []
    run = irl.train(line_demos, out=tmp_path, callback=rows.append, **tiny())
    assert rows == run.metrics and [row["step"] for row in rows] == [0, 24, 48, 72, 96]
    assert rows[-1].keys() >= {"seconds", "score", "demo_distance", "agent/reward"}
    assert rows[-1].keys() >= {f"discriminator/{name}" for name in ("loss", "accuracy", "penalty")}
    # This env pays 1 a step, and the learned reward does not.
    assert rows[-1]["eval_return"].is_integer() and not rows[-1]["agent/reward"].is_integer()


def test_the_match_picks_the_best_policy_and_the_policy_is_the_last(line_demos, tmp_path):
    saved = {}

    def keep(row):
        saved[row["match"]] = (tmp_path / "policy.safetensors").read_bytes()

    irl.train(line_demos, out=tmp_path, callback=keep, **tiny(eval={"every": 24}, sac={"lr": 0.03}))
    assert len(saved) > 2 and (tmp_path / "best.safetensors").read_bytes() == saved[max(saved)]


def test_tensorboard_holds_each_row_once_across_a_resume(line_demos, tmp_path):
    def stop(row):
        if row["step"] == 72:
            raise ZeroDivisionError

    settings = tiny(
        log={"tensorboard": True}, checkpoint={"every": 30}, discriminator={"updates_per_step": 0.25}
    )
    with pytest.raises(ZeroDivisionError):
        irl.train(line_demos, out=tmp_path, callback=stop, **settings)
    rows = irl.resume(tmp_path).metrics[1:]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("discriminator/loss")
    assert [event.step for event in events] == [row["step"] for row in rows]
    assert [event.value for event in events] == pytest.approx([row["discriminator/loss"] for row in rows])


def wandb_records(path):
    """A short .wandb file is a 7-byte header, then records of: checksum (4), length (2), type (1), data."""
    rest = path.read_bytes()[7:]
    while rest:
        end = 7 + int.from_bytes(rest[4:6], "little")
        yield Record.FromString(rest[7:end])
        rest = rest[end:]


def wandb_history(folder):
    records = wandb_records(next(folder.glob("wandb/offline-*/*.wandb")))
    return [record.history for record in records if record.HasField("history")]


@pytest.fixture
def offline(tmp_path, monkeypatch):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CACHE_DIR": tmp_path,
        "CONFIG_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    yield
    wandb.teardown()


def test_wandb_logs_offline(line_demos, tmp_path, offline):
    def annotate(row):
        wandb.run.summary["seen"] = row["step"]

    run = irl.train(line_demos, out=tmp_path / "run", callback=annotate, **tiny(log={"wandb": "tests"}))
    wandb.teardown()  # writes the files out
    history = wandb_history(run.path)
    assert [row.step.num for row in history] == [row["step"] for row in run.metrics]
    last_row = {item.key or item.nested_key[0]: item.value_json for item in history[-1].item}
    assert float(last_row["score"]) == run.score


@pytest.mark.parametrize("reinit", ["default", "create_new"])
def test_the_callers_wandb_run_stays_open_and_gets_none_of_our_rows(reinit, line_demos, tmp_path, offline):
    with wandb.init(dir=tmp_path, reinit=reinit, config={"own": 1}) as own:
        active = wandb.run
        run = irl.train(line_demos, out=tmp_path / "run", **tiny(log={"wandb": "tests"}))
        assert wandb.run is active and dict(own.config) == {"own": 1}
        own.log({"mine": 1})
    wandb.teardown()
    assert len(wandb_history(tmp_path)) == 1 and len(wandb_history(run.path)) == len(run.metrics)


def test_a_wandb_sweeps_one_run_is_not_taken(line_demos, tmp_path, monkeypatch):
    monkeypatch.setattr(wandb, "run", SimpleNamespace(settings=SimpleNamespace(sweep_id="abc")))
    monkeypatch.delattr(wandb, "init")
    with pytest.raises(irl.InputError, match=r"callback=wandb\.log"):
        irl.train(line_demos, out=tmp_path / "run", **tiny(log={"wandb": "tests"}))
    assert not (tmp_path / "run").exists()


@pytest.mark.curves
def test_a_run_leaves_the_callers_global_state_as_it_was(line_demos, tmp_path):
    def state():
        return {
            "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist()),
            "streams": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
            "logging": [(log.level, [*log.handlers]) for log in (logging.root, logging.getLogger("irl"))],
            "matplotlib": dict(matplotlib.rcParams),
            "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        }

    with torch.no_grad():
        before = state()
        run = irl.train(line_demos, out=tmp_path, **tiny(threads=2, log={"tensorboard": True}))
        irl.evaluate(run, episodes=1)
        assert state() == before


@pytest.mark.parametrize(("name", "value"), [("tensorboard", True), ("wandb", "project")])
def test_a_missing_tracker_is_refused_before_anything_is_written(
    name, value, line_demos, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(irl.InputError, match=rf"pip install .*\[{name}\]"):
        irl.train(line_demos, out=tmp_path / "run", **tiny(log={name: value}))
    assert not (tmp_path / "run").exists()
