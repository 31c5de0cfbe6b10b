import numpy as np
import pytest

from irl.config.default import PolicyConfig
from irl.nets.actor import Actor
from irl.training.assembly import Averaging
from tests.support.runs import box_spaces


def test_the_average_forgets_over_a_horizon_that_grows_to_its_setting_and_copies_the_statistics():
    actor = Actor(box_spaces(), PolicyConfig(hidden=(2,)))
    averaging, expected = Averaging(actor, horizon=5), 0
    for value, covered, kept in [
        (9, range(0), 0),
        (1, range(18, 20), np.exp(-1)),
        (4, range(90, 100), np.exp(-2)),
    ]:
        actor.log_std.detach().fill_(value)
        actor.normalizer.mean.fill_(value)
        averaging.update(covered) if covered else averaging.warm_start()
        expected = kept * expected + (1 - kept) * value
        assert averaging.average.log_std[0].item() == pytest.approx(expected)
        assert averaging.average.normalizer.mean[0] == value
