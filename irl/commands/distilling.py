"""The last step of a run, whether it was started or resumed."""

from irl.runs import folder as runs
from irl.runs.folder import Run
from irl.runs.monitor import Monitor
from irl.runs.setup import Setup


def distill_if_due(run: Run, setup: Setup, monitor: Monitor) -> None:
    if (run.path / runs.DISCRIMINATOR_FILE).exists():
        from irl.distill.finishing import distill_own_reward  # its solver would delay the first update

        distill_own_reward(run, setup, monitor.trainer.context.replay)
