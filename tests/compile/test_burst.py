import pytest
import torch
from torch import nn

from irl.compile import burst as bursts
from irl.compile.backend import Backend
from irl.compile.burst import Burst
from tests.support.runs import needs_compiler

pytestmark = needs_compiler


class Counter(nn.Module):
    """The total depends on the order of the calls."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 2))

    def add(self, values):
        return {"total": self.total.add_(values) + 0}

    def scale(self, factor):
        return {"total": self.total.mul_(factor) + 0}

    def reverse(self):
        return {"total": self.total.copy_(self.total.flip(0)) + 0}  # which the compiler leaves to torch


def played(calls, mode):
    """The last result, and the number of native calls that the burst made."""
    counter, backend, made = Counter(), Backend(torch.device("cpu"), mode), []
    backend.modules.append(counter)
    steps = {name: backend.compile(getattr(counter, name), "test", 1) for name in ("add", "scale", "reverse")}
    with Burst(lambda call: made.append(call())) as burst:
        for name, *inputs in calls:
            result = burst.call(steps[name], *inputs)
    return result["total"].tolist(), len(made)


SQUARE = torch.tensor([[1.0, 2], [3, 4]])
PLAIN = [("add", SQUARE), ("scale", torch.tensor(2.0))] * 3


def test_calls_of_several_steps_are_made_in_order_by_one_native_call():
    assert played(PLAIN, "always") == ((14 * SQUARE).tolist(), 1)


@pytest.mark.parametrize(
    "odd",
    [("reverse",), ("add", SQUARE.T), ("add", SQUARE.double()), ("add", SQUARE[0])],
    ids=["partly in torch", "transposed", "another type", "a new shape"],
)
def test_a_call_that_cannot_wait_keeps_its_place(odd):
    calls = [*PLAIN, odd, *PLAIN, odd, *PLAIN]
    assert played(calls, "always")[0] == played(calls, "never")[0]


def test_large_inputs_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(bursts, "MOST_WAITING_NUMBERS", 4)
    assert played(PLAIN, "always") == ((14 * SQUARE).tolist(), 2)
