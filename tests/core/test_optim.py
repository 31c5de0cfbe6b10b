import copy

import pytest
import torch
from torch import nn

from irl.core.optim import Adam, scheduled


@pytest.mark.parametrize("max_norm", [None, 0.1])
def test_adam_follows_torchs_own(max_norm):
    ours, x = nn.Linear(3, 2), torch.randn(8, 3)
    theirs = copy.deepcopy(ours)
    optimizer, reference = Adam(ours, max_grad_norm=max_norm), torch.optim.Adam(theirs.parameters(), lr=0.01)
    for step in range(20):
        optimizer.minimize(step * ours(x).square().mean(), torch.tensor(0.01))
        reference.zero_grad()
        (step * theirs(x).square().mean()).backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or float("inf"))
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_inverse_schedule_ignores_the_budget():
    assert [
        scheduled(6, "inverse", step, budget) for step, budget in [(0, 1), (50_000, 10**5), (100_000, 10**9)]
    ] == [6, 3, 2]
