"""A plug-in agent's warm-up is fitted to a run that it would fill."""

import irl
from irl.interfaces import Collection
from tests.support.plugins import Weighted
from tests.support.runs import tiny_expert


class Patient(Weighted):
    def collection(self, config):
        return Collection(burst_steps=2, warmup=1000)


def test_a_plugin_agent_learns_in_a_run_that_is_shorter_than_its_warmup(tmp_path):
    run = irl.train_expert("Pendulum-v1", out=tmp_path, **tiny_expert(agent=Patient()))
    assert [row["step"] for row in run.metrics if "agent/loss" in row] == [72, 96]
