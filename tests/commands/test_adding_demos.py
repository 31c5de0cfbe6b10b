"""`irl resume --add-demos`."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import irl
from irl.core.batch import Batch
from irl.runs.setup import set_up_imitation
from tests.support.envs import fetch
from tests.support.runs import box_spaces, tiny

SHORT = {"env": "Pendulum-v1", "env_kwargs": {"max_episode_steps": 30}}


def steady(torque, **settings):
    return irl.record(lambda obs: [torque], **SHORT, **{"episodes": 2} | settings)


@pytest.fixture(scope="module")
def corrected():
    steps = iter(range(60))
    return steady(0.5, takeover=lambda obs: [-2.0] if next(steps) in (2, 20, 21, 30) else None, seed=1)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adding")
    steady(1.0, episodes=4, out=folder / "demos.h5")
    return irl.train(folder / "demos.h5", out=folder / "run", **tiny(episodes=3, trust_demos=True))


@pytest.fixture
def run(finished, tmp_path):
    return irl.Run(shutil.copytree(finished.path, tmp_path / "run"))


def test_the_run_goes_on_with_its_replay_its_critics_and_all_the_demos(
    run, corrected, trainers, cli, tmp_path
):
    irl.convert_demos(corrected, out=tmp_path / "more.h5")
    assert cli("resume", run.path, "--add-demos", tmp_path / "more.h5")[0] == 0
    assert run.finished and run.metrics[-1]["step"] == trainers[0].context.replay.added == 192
    assert len(trainers[0].context.demos) == 3 * 30 + 4

    irl.resume(run, add_demos=steady(-1.0, seed=2), steps=200)
    irl.resume(run, steps=210)
    assert len(trainers[2].context.demos) == 5 * 30 + 4 and len(trainers[2].context.expert_data.mistakes) == 7
    copy = irl.load_demos(run.config.demos)
    assert copy.actions[copy.episode_ends - 1, 0].tolist() == [1, 1, 1, 0.5, 0.5, -1, -1, 1]
    assert run.config.episodes == 7  # the last is still held out


def test_the_anchor_learns_the_new_demos_and_the_actor_and_critics_stay(run, monkeypatch):
    seen = []
    monkeypatch.setattr("irl.runs.monitor.Monitor.train", lambda self, *rest: seen.append(self.trainer))
    irl.resume(run, steps=200)
    irl.resume(run, add_demos=steady(-2.0, episodes=9, seed=2))
    before, after = (trainer.modules for trainer in seen)
    torch.testing.assert_close(after["agent"].state_dict(), before["agent"].state_dict())
    obs = seen[1].context.all_demos().obs
    assert after["anchor"].clone.act(obs).mean() < before["anchor"].clone.act(obs).mean()


def test_a_file_that_has_grown_adds_only_its_new_episodes(run):
    irl.resume(run, add_demos=steady(1.0, episodes=5), steps=100)
    assert run.config.episodes == irl.load_demos(run.config.demos).episodes == 5  # none is held out any more


def test_a_run_that_ended_early_goes_on_for_as_long_as_it_ran(corrected, tmp_path):
    settings = tiny(steps=300, trust_demos=True)
    run = irl.train(steady(1.0), out=tmp_path, callback=lambda row: row["step"] < 48, **settings)
    assert irl.resume(run, add_demos=corrected).metrics[-1]["step"] == 96


def test_corrections_that_a_devices_gate_would_clip_are_named(corrected, tmp_path, caplog):
    demos = [steady(0.0), steady(1.0)]
    run = irl.train(demos, out=tmp_path, single_env=True, **tiny(steps=24, trust_demos=True))
    irl.resume(run, add_demos=steady(0.5), steps=25)
    assert "are clipped" not in caplog.text
    irl.resume(run, add_demos=corrected, steps=26)
    assert "4 of the 4 added actions" in caplog.text


def test_unless_they_are_trusted_they_are_refused(corrected, tmp_path):
    run = irl.train([steady(0.0), steady(1.0)], out=tmp_path, single_env=True, **tiny(steps=24))
    with pytest.raises(irl.InputError, match="4 of the 4 added actions lie outside"):
        irl.resume(run, add_demos=corrected, steps=26)


def test_the_steps_before_a_takeover_are_shown_to_the_discriminator_as_the_policys(corrected):
    setup = set_up_imitation(corrected, None, tiny(trust_demos=True))
    mistakes = Batch.unpack(torch.from_numpy(setup.target.expert.mistakes), box_spaces(3, 1))
    assert np.array_equal(mistakes.obs, corrected.observations[[0, 1, 15, 16, 17, 18, 19]])
    list((trainer := setup.build()).rounds())
    learner = next(own for own in trainer.learners if own.name == "discriminator")
    rows = learner._with_mistakes(trainer.context.sample_replay(16))
    assert (trainer.context.unpack(rows).action == 0.25).sum() == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda: {"add_demos": steady(1.0)}, "already has these demos"),
        (lambda: {"add_demos": irl.record("CartPole-v1", episodes=1)}, "shape"),
        (lambda: {"add_demos": replace(steady(0.0, seed=3), actions=None)}, "cannot be pooled"),
        (lambda: {"add_demos": steady(0.0, seed=3), "steps": 96}, "give more --steps"),
        (lambda: {"add_demos": steady(0.0, takeover=lambda obs: None)}, "took over in none"),
        (lambda: {"add_demos": replace(steady(0.0), success=np.zeros(2))}, "marked as failed"),
        (lambda: {"read": {"horizon": 5}}, "go with --add-demos"),
    ],
)
def test_a_refusal_changes_nothing(settings, message, run):
    def files():
        return {file: file.read_bytes() for file in run.path.rglob("*.*")}

    before = files()
    with pytest.raises(irl.InputError, match=message):
        irl.resume(run, **settings())
    assert files() == before


def test_an_offline_run_is_told_how_to_start_again(corrected, tmp_path):
    run = irl.train(steady(1.0), out=tmp_path, method="bc", env="none", cloning={"steps": 2})
    with pytest.raises(irl.InputError, match=r"learns offline.*--start\.actor"):
        irl.resume(run, add_demos=corrected)


def test_relations_that_only_the_added_demos_show_are_pointed_out(tmp_path, caplog):
    first, more = (irl.record(fetch, "Fetch-v0", episodes=count, seed=count) for count in (2, 8))
    run = irl.train(first, out=tmp_path / "run", **tiny(steps=24))
    irl.resume(run, add_demos=more)
    assert "demos-copy.h5 would use them" in caplog.text and not run.config.encoder.related
    assert irl.train(run.path / "demos-copy.h5", out=tmp_path / "new", **tiny(steps=0)).config.encoder.related
