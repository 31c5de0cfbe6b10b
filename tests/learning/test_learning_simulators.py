"""Quick versions of the tables on simulators in docs/results.md."""

from functools import partial

import pytest

from examples.envs.batched import Skaters, slalom_clips
from tests.support import envs
from tests.support.batches import InTorch, vector_env
from tests.support.runs import NO_CLONING

pytestmark = pytest.mark.learning


def test_a_batch_of_tensors_whose_envs_end_apart_is_learned_from(record, train):
    """Each early end costs its env a step for the reset, so the envs do not stay level."""
    demos = record(envs.run_right, "FinishFast-v0", episodes=8)
    assert train(demos, lambda: InTorch(vector_env("FinishFast-v0", 8)), steps=3000, **NO_CLONING).score > 0.7


@pytest.mark.slow
def test_task_and_style_are_learned_together(train):
    """The task alone asks for a straight line, and the clips say nothing of speed."""
    run = train(
        slalom_clips(), partial(Skaters, 64), config="amp", discriminator={"info": "motion"}, steps=80_000
    )
    assert run.eval_return > 150 and run.match > 0.5
