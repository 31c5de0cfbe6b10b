"""The compiled step equals the eager one, or is not used."""

import copy
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from irl.compile import backend as compiler
from irl.compile.backend import Backend
from irl.core.optim import Adam
from tests.support.runs import needs_compiler

pytestmark = needs_compiler
CPU = torch.device("cpu")


class Fit(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.features, self.layer = features, nn.Linear(3, 1)
        self.register_buffer("level", torch.zeros(3))
        self.lstm, self.calls = nn.LSTM(1, 3, batch_first=True), 0
        self.optimizer = Adam(self.layer, self.lstm)
        self.ready, self.seen = False, {"batches": 0}

    def forward(self, x):
        loss = (self.layer(self.features(self, x)) - x[:, :1]).square().mean()
        self.optimizer.minimize(loss, torch.tensor(0.01))
        return {"loss": loss.detach()}


class NumPyGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return torch.from_numpy(2 * gradient.numpy())


def rebinding(step, x):
    step.level = 0.9 * step.level + 0.1 * x.mean(0)
    return x - step.level


def counting(step, x):
    step.calls += 1
    return x * (1 + step.calls / 1000)


def centring_on_the_first_batch(step, x):
    if not step.ready:
        step.level.copy_(x.mean(0))
        step.ready = True
    return x - step.level


def counting_in_a_dict(step, x):
    step.seen["batches"] += 1
    return x


def hidden_numpy(step, x):
    return x + 100 * NumPyGradient.apply(x * step.layer.bias)


HABITS = {
    "by numpy()": lambda step, x: torch.from_numpy(np.tanh(x.numpy())),
    "by tolist()": lambda step, x: x + 1e-3 * torch.tensor(x.tolist()),
    "by __array__()": lambda step, x: torch.tensor(np.asarray(x).cumsum(1)),
    "reads a tensor's values": lambda step, x: x if x.sum() > 0 else -x,
    "assigns to Fit.level": rebinding,
    "assigns to Fit.calls": counting,
    "assigns to Fit.ready": centring_on_the_first_batch,
    "assigns to Fit.seen": counting_in_a_dict,
    "other results": hidden_numpy,
}


def losses(step, mode):
    run = Backend(CPU, mode).compile(step, "fit", 0)
    batches = torch.randn(5, 16, 3, generator=torch.Generator().manual_seed(0))
    return [float(run(batch)["loss"]) for batch in batches]


@pytest.mark.parametrize("reason", HABITS)
def test_a_step_that_works_outside_torch_runs_eagerly_and_says_why(reason, caplog):
    step = Fit(HABITS[reason])
    assert losses(copy.deepcopy(step), "always") == losses(step, "never")
    assert len(caplog.messages) == 1 and reason in caplog.text and "\n" not in caplog.messages[0]


def test_faint_noise_from_numpy_is_not_frozen(caplog):
    rng = np.random.default_rng(0)
    step = Fit(lambda step, x: x + 1e-3 * torch.from_numpy(rng.normal(size=3)).float())
    run, x = Backend(CPU, "always").compile(step, "fit", 0), torch.ones(16, 3)
    run(x)
    before = rng.bit_generator.state
    run(x)
    assert rng.bit_generator.state != before and "random numbers" in caplog.text


def test_an_lstm_gives_the_eager_result():
    step = Fit(lambda step, x: step.lstm(x[..., None])[0][:, -1])
    assert losses(copy.deepcopy(step), "always") == pytest.approx(losses(step, "never"), rel=1e-3)


def test_any_failure_of_a_back_end_costs_only_speed(monkeypatch, caplog):
    def fail(step, name, examples):
        step(*examples)
        raise RuntimeError("the back end broke\non two lines")

    monkeypatch.setattr(compiler, "Program", fail)
    step = Fit(lambda step, x: x)
    assert losses(copy.deepcopy(step), "always") == losses(step, "never") and "broke" in caplog.text


def test_a_steps_own_fault_is_raised_with_no_word_of_compiling(caplog):
    with pytest.raises(ZeroDivisionError):
        losses(Fit(lambda step, x: 1 / 0), "always")
    assert not caplog.messages


def test_a_library_that_is_cut_off_is_built_again_by_a_compiler_of_several_words(tmp_path):
    named = f"env {shutil.which(os.environ.get('CXX', 'c++'))} -g0"
    code = (
        "from irl.compile.native.library import load_or_build\n"
        """print(load_or_build('extern "C" int answer() { return 42; }', 'test').answer())"""
    )

    def answer():
        variables = os.environ | {"IRL_CACHE_DIR": str(tmp_path), "CXX": named}
        return subprocess.run(
            [sys.executable, "-c", code], env=variables, capture_output=True, text=True
        ).stdout

    assert answer() == "42\n"
    os.truncate(next(tmp_path.glob("*.so")), 4096)
    assert answer() == "42\n"
