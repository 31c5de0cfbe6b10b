import pytest

import irl
from tests.support import envs
from tests.support.runs import tiny


@pytest.fixture(autouse=True)
def little_play(monkeypatch):
    """The test envs' episodes are short, so fewer steps hold as many of them as a gait's 2000."""
    monkeypatch.setattr("irl.distill.ranking.STEPS", 300)
    monkeypatch.setattr("irl.distill.material.PLAYED_STEPS", 0)


@pytest.fixture(scope="session")
def homing_run(tmp_path_factory):
    """A finished run that tests only read."""
    folder = tmp_path_factory.mktemp("homing")
    irl.record(envs.go_home, "Homing-v0", episodes=4, out=folder / "demos.h5")
    return irl.train(folder / "demos.h5", out=folder / "run", **tiny(cloning={"steps": 200}))
