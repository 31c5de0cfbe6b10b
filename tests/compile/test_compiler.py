import logging

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import irl
from tests.support.runs import learned_arrays, needs_compiler, tiny, tiny_expert

# Between them, these reach every compiled step and the parts of a discriminator that keep statistics.
CASES = {
    "sac": tiny(method="airl", discriminator={"network": "residual", "norm": "spectral"}),
    "ppo": tiny(method="gail", agent="ppo", discriminator={"norm": "layer", "columns": [0]}),
    "firl": tiny(method="firl", firl={"horizon": 3, "trajectories": 4, "updates_per_step": 0.5}),
}


def assert_same_training(first, second):
    ours, theirs = (load_file(run.path / "checkpoint/state.safetensors") for run in (first, second))
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=2e-4, err_msg=name)
    for name, value in first.metrics[-1].items():
        if value is not None and not name.endswith("seconds"):
            assert second.metrics[-1][name] == pytest.approx(value, rel=1e-3, abs=1e-3)


@needs_compiler
@pytest.mark.parametrize("agent", CASES)
def test_compiled_training_equals_eager_is_cached_and_resumes_exactly(
    agent, line_demos, tmp_path, caplog, monkeypatch
):
    monkeypatch.setenv("IRL_CACHE_DIR", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO, "irl")
    eager = irl.train(line_demos, out=tmp_path / "eager", compile="never", **CASES[agent])
    cold = irl.train(line_demos, out=tmp_path / "cold", compile="always", **CASES[agent])
    assert all(
        f"Compiling the {step}" in caplog.text
        for step in ("critic" if agent == "sac" else agent, "discriminator")
    )
    assert "ran compiled" in caplog.text
    assert_same_training(eager, cold)

    def stop_half_way(row):
        if row["step"] == 72:
            raise ZeroDivisionError

    caplog.clear()
    irl.train(line_demos, out=tmp_path / "other-seed", compile="always", seed=1, **CASES[agent])
    with pytest.raises(ZeroDivisionError):
        settings = CASES[agent] | {"checkpoint": {"every": 48}, "callback": stop_half_way}
        irl.train(line_demos, out=tmp_path / "warm", compile="always", **settings)
    assert learned_arrays(irl.resume(tmp_path / "warm")) == learned_arrays(cold)
    assert "Compiling" not in caplog.text and "eagerly" not in caplog.text


MOORE = {"trunk": "orthogonal", "experts": 2, "task_heads": True}
OTHER_AGENTS = {
    "td3": ("goal", False, {"td3": {"critics": 3}, "replay": {"priority": 1e-9, "hindsight": 0.5}}),
    "dqn": ("nested", True, {"policy": {"frames": 2}}),
    "sac": ("vector", True, {"novelty": {"weight": 1, "memory": 8}}),
    "hybrid": ("vector", False, {"model": {"sampled": True}, "mpc": {"disagreement": 1}}),
    "ddpg": ("vector", False, {"env": "Anything-v0,Anything-v0", "policy": MOORE}),
    "ppo": ("vector", True, {"policy": {"memory": 3}, "ppo": {"sequence_steps": 2}}),
}


@pytest.mark.parametrize(
    "device",
    [
        pytest.param("cpu", marks=needs_compiler),
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    ],
)
@pytest.mark.parametrize("agent", OTHER_AGENTS)
def test_the_other_agents_and_their_parts_compile_to_what_eager_does(agent, device, tmp_path, caplog):
    """The priority is so slight that rounding cannot change which rows are drawn."""
    caplog.set_level(logging.INFO, "irl")
    observed, discrete, changes = OTHER_AGENTS[agent]
    settings = {"env": "Anything-v0"} | tiny_expert(
        agent=agent, steps=48, env_kwargs={"observed": observed, "discrete": discrete}, **changes
    )
    eager = irl.train_expert(out=tmp_path / "a", compile="never", **settings)
    fast = irl.train_expert(out=tmp_path / "b", compile="always", device=device, **settings)
    assert "ran compiled" in caplog.text and "Running eagerly" not in caplog.text
    assert_same_training(eager, fast)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("agent", CASES)
def test_cuda_graphs_equal_eager_and_the_run_goes_on_on_a_cpu(agent, line_demos, tmp_path):
    eager = irl.train(line_demos, out=tmp_path / "eager", compile="never", **CASES[agent])
    graphed = irl.train(line_demos, out=tmp_path / "graph", compile="always", device="cuda", **CASES[agent])
    assert_same_training(eager, graphed)
    assert irl.resume(graphed, steps=120, device="cpu").metrics[-1]["step"] == 120


def test_without_a_compiler_it_says_so_once_and_runs_eager(line_demos, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("IRL_CACHE_DIR", str(tmp_path / "empty"))
    fallback = irl.train(line_demos, out=tmp_path / "a", compile="always", **tiny())
    assert caplog.text.count("no C++ compiler") == 1
    assert learned_arrays(fallback) == learned_arrays(irl.train(line_demos, out=tmp_path / "b", **tiny()))
