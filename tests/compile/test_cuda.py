"""The CUDA path, on a stand-in for a GPU."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import irl
from irl.compile.backend import Backend, capturing
from tests.compile.test_compiler import assert_same_training
from tests.support import cuda
from tests.support.batches import vector_env
from tests.support.runs import tiny
from tests.support.simulators import ManiSkill

SHORT = tiny(steps=48, cloning={"steps": 2})


def batch_on(device):
    return partial(gym.make, "ManiSkill-v0", num_envs=2, device=device)


def steer(obs):
    return -obs[-1:] / 2


@pytest.fixture(scope="module")
def cart_demos():
    return irl.record(steer, "ManiSkill-v0", episodes=4)


@pytest.mark.parametrize(
    ("env_on", "changes"),
    [
        ("numpy", {}),
        ("cpu", {"agent": "ppo"}),
        ("cuda", {"agent": "td3", "novelty": {"weight": 1, "memory": 8}}),
        ("cuda", {"method": "dagger", "expert": steer}),
        ("cuda", {"overlap": True}),
    ],
    ids=["arrays", "tensors on the host", "tensors on the GPU", "dagger", "overlap"],
)
def test_graphs_on_a_vector_env_train_as_the_cpu_does(
    env_on, changes, line_demos, cart_demos, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "irl")
    if env_on == "numpy":
        demos, on_host, env = line_demos, *[partial(vector_env, n_envs=2)] * 2
    else:
        demos, on_host, env = cart_demos, batch_on("cpu"), batch_on(env_on)
    eager = irl.train(demos, on_host, out=tmp_path / "a", compile="never", **SHORT, **changes)
    with cuda.gpu():
        graphed = irl.train(
            demos, env, out=tmp_path / "b", compile="always", device="cuda", **SHORT, **changes
        )
    assert "ran compiled" in caplog.text and "Running eagerly" not in caplog.text
    assert_same_training(eager, graphed)


def test_another_thread_may_act_during_a_capture():
    with cuda.gpu(), ThreadPoolExecutor(1) as acting:
        action, backend = torch.ones(2, device="cuda"), Backend(cuda.GPU, "always")

        def step(rows):
            acting.submit(action.cpu).result()
            return {"twice": 2 * rows}

        assert backend.compile(step, "update", 1)(torch.ones(2))["twice"].tolist() == [2, 2]
    assert backend.accelerated == {"update"}


def test_no_graph_is_captured_while_an_env_steps_on_the_gpu(cart_demos, tmp_path, monkeypatch):
    could_capture, step = [], ManiSkill.step

    def try_to_capture():
        could_capture.append(capturing.acquire(blocking=False))
        if could_capture[-1]:
            capturing.release()

    def watched_step(env, action):
        other.submit(try_to_capture).result()
        return step(env, action)

    monkeypatch.setattr(ManiSkill, "step", watched_step)
    with cuda.gpu(), ThreadPoolExecutor(1) as other:
        irl.train(cart_demos, batch_on("cuda"), out=tmp_path, overlap=True, compile="never", **SHORT)
    assert could_capture.count(False) == 24  # every step of training, and none of an evaluation


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.cat([there, torch.ones(1)]),
        lambda there: torch.ones(2)[there.long()],
        lambda there: np.asarray(there[:1] * 2),
    ],
)
def test_the_stand_in_keeps_the_devices_apart(mistake):
    with cuda.gpu(), pytest.raises((RuntimeError, TypeError), match=r"cuda:0|device"):
        mistake(torch.ones(2).to("cuda"))


@pytest.mark.parametrize(
    "waiting", [lambda rows: rows * rows.sum().item(), lambda rows: rows[rows > 0], lambda rows: rows[[0, 1]]]
)
def test_a_step_that_waits_for_the_gpu_runs_eagerly(waiting):
    with cuda.gpu():
        backend = Backend(cuda.GPU, "always")
        result = backend.compile(lambda rows: {"rows": waiting(rows)}, "update", 1)(torch.full((2,), 0.5))
        assert result["rows"].tolist() == [0.5, 0.5]
    assert "not permitted when a stream is capturing" in backend.declined["update"]
