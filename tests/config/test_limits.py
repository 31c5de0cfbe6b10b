"""Sizes that could not work are refused before any is tried."""

import subprocess
import sys

import numpy as np
import pytest

import irl
from irl.config.layers import nested
from irl.config.limits import MOST_OF_ANY_COUNT, limits_of, require_within_limits
from irl.config.more import PretrainConfig
from irl.config.schema import ImitationConfig
from irl.config.validation import validate
from tests.support.runs import ROOT


@pytest.mark.parametrize("schema", [ImitationConfig, PretrainConfig])
def test_each_limit_is_allowed_and_in_the_manual_and_one_more_is_not(schema):
    manual = (ROOT / "docs/reference/limits.md").read_text()
    for name, limit in limits_of(schema).items():
        assert limit == MOST_OF_ANY_COUNT or f" {limit:,} " in manual, name
        require_within_limits(nested({name: limit}), schema)
        with pytest.raises(irl.InputError, match=f"--{name.replace('_', '-')} can be at most"):
            require_within_limits(nested({name: limit + 1}), schema)


@pytest.mark.parametrize(
    "settings, refusal",
    [
        ({"policy": {"hidden": np.array([8, 10**6])}}, "at most 16,384"),
        ({"policy": {"hidden": [2] * 65}}, "at most 64 layers"),
        ({"sac": {"batch_size": 1e9}}, "at most 1,000,000"),
        ({"sac": {"n_envs": 5000}}, "pass a vector env"),
        ({"subsample": 10**30}, "--subsample can be at most"),
        ({"policy": {"hidden": [16_384] * 3}}, "GB. Lower --policy.hidden"),
        ({"policy": {"frames": 1000}, "sac": {"batch_size": 10**6}}, r"--sac\.batch-size.*--policy\.frames"),
        ({"sac": {"critics": 256, "batch_size": 10**5}}, "Lower --sac.batch-size or --sac.critics"),
        ({"agent": "mpc", "mpc": {"candidates": 10**5, "horizon": 1000}}, "Lower --mpc.candidates"),
        ({"novelty": {"weight": 1, "memory": 10**5}}, "Lower --novelty.memory"),
    ],
)
def test_a_run_that_is_too_large_is_refused(settings, refusal, line_demos, tmp_path, monkeypatch):
    monkeypatch.setattr("irl.runs.vetting.memory_limit", lambda: 8 * 10**9)
    monkeypatch.setattr("irl.runs.setup.build_trainer", lambda *given: pytest.fail("It was built."))
    with pytest.raises(irl.InputError, match=refusal):
        irl.train(line_demos, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_discriminator_that_is_too_large_is_refused(line_demos, monkeypatch):
    for module in ("commands.fit", "standalone"):
        monkeypatch.setattr(f"irl.{module}.memory_limit", lambda: 10**7)
    wide = {"hidden": [1024, 1024]}
    with pytest.raises(irl.InputError, match=r"GB\. Lower --discriminator\.hidden"):
        irl.fit_discriminator(np.eye(3), np.eye(3), discriminator=wide)
    with pytest.raises(irl.InputError, match=r"GB\. Lower --discriminator\.hidden"):
        irl.AdversarialReward(line_demos, discriminator=wide)


def test_a_stored_size_past_its_limit_is_still_valid():
    assert validate({"ppo": {"batch_size": 10**9}}, ImitationConfig).ppo.batch_size == 10**9


def test_a_flag_past_its_limit_is_refused_without_waiting_for_torch():
    script = "import sys; from irl.cli.main import main; print(main(), 'torch' in sys.modules)"
    arguments = "train", "--out", "run", "--policy.chunk", "1e6"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.stdout.split() == ["2", "False"] and "at most 1,000" in done.stderr
