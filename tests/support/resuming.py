"""The check that an interrupted run ends as an unbroken one."""

import signal

import pytest

import irl
from tests.support.runs import learned_arrays, untimed


def assert_resumes_exactly(job, folder, env, **settings):
    """It is interrupted at step 48, which should lie inside an episode. Returns the run."""

    def interrupt(row):
        if row["step"] == 48:
            signal.raise_signal(signal.SIGINT)

    unbroken = job(env=env, out=folder / "unbroken", **settings)
    with pytest.raises(KeyboardInterrupt, match="Saved step 48"):
        job(env=env, out=folder / "broken", callback=interrupt, **settings)
    resumed = irl.resume(folder / "broken", env)
    assert learned_arrays(resumed) == learned_arrays(unbroken)
    assert untimed(resumed.metrics) == untimed(unbroken.metrics)
    return resumed
