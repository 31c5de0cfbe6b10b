"""Takeovers from code: what is marked, what files keep of it, and what is imitated."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import irl
from irl.core.batch import Batch
from irl.runs.setup import set_up_imitation
from tests.support.runs import box_spaces, tiny

SHORT = {"env": "Pendulum-v1", "env_kwargs": {"max_episode_steps": 30}}


def push(obs):
    return [1.0]


def brake(obs):
    return [-2.0] if obs[2] > 1 else None


@pytest.fixture(scope="module")
def corrected():
    return irl.record(push, **SHORT, takeover=brake, episodes=3)


def imitated(demos, **settings):
    setup = set_up_imitation(demos, None, tiny(keep_pauses=True, trust_demos=True, **settings))
    return setup.target.expert


def test_the_steps_that_were_taken_over_are_marked_and_hold_the_correction(corrected):
    fast = corrected.observations[:, 2] > 1
    assert 0 < fast.mean() < 1 and np.array_equal(corrected.intervened, fast)
    assert np.array_equal(corrected.actions[:, 0], np.where(fast, -2, 1))


def test_the_command_takes_a_named_function(cli, corrected, tmp_path):
    module = "tests.commands.test_takeovers"
    env = ["--env", "Pendulum-v1", "--env-kwargs", '{"max_episode_steps": 30}']
    out = ["--episodes", 3, "--out", tmp_path / "d.h5"]
    _, said, _ = cli("record", f"{module}:push", "--takeover", f"{module}:brake", *env, *out)
    assert f"{corrected.intervened.sum()} of them taken over" in said
    assert irl.inspect_demos(tmp_path / "d.h5")["intervened"] == corrected.intervened.sum()


@pytest.mark.parametrize("format", ["native", "flat", "minari"])
def test_every_format_keeps_the_marks(format, corrected, tmp_path):
    irl.convert_demos(corrected, out=tmp_path / "copy-v0", format=format)
    assert np.array_equal(irl.load_demos(tmp_path / "copy-v0").intervened, corrected.intervened)


def test_a_table_may_mark_only_the_takeovers(tmp_path):
    rows = ["episode,obs_0,action_0,is_intervention", "0,0.1,1,", "0,0.2,2,True", "0,0.3,1,", "0,0.4,1,"]
    (file := tmp_path / "log.csv").write_text("\n".join(rows))
    assert irl.load_demos(file).intervened.tolist() == [False, True, False, False]
    assert irl.load_demos(file, intervened="none").intervened is None


def test_only_the_takeovers_are_imitated_beside_all_of_a_plain_demo(corrected):
    plain = irl.record(lambda obs: [0.5], **SHORT, episodes=1, seed=1)
    actions = Batch.unpack(imitated([corrected, plain]).rows, box_spaces(3, 1)).action
    assert actions[:, 0].tolist() == [-1] * corrected.intervened.sum() + [0.25] * 30


def test_a_policys_own_termination_is_no_wanted_ending(corrected):
    fell = replace(corrected, terminated=corrected.truncated, intervened=~corrected.truncated)
    assert imitated(fell, env_kwargs={}).ends is None
    assert imitated(replace(fell, intervened=None), env_kwargs={}).ends is not None


def test_a_method_that_reads_rewards_learns_from_every_step(corrected):
    assert len(imitated(corrected, method="iql").table) == corrected.steps


def test_a_recording_with_no_takeover_has_nothing_to_imitate():
    demos = irl.record(push, **SHORT, takeover=lambda obs: None, episodes=1)
    with pytest.raises(irl.InputError, match="marked as intervened are imitated, and none is"):
        imitated(demos)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy": None}, "Give a POLICY"),
        ({"takeover": "brake"}, "must be a function"),
        ({"takeover": brake, "teleop": "mouse"}, "Either a person"),
        ({"teleop": "wheel"}, "Choose from: keyboard, mouse, gamepad"),
        ({"fps": 10}, "go with --teleop"),
        ({"teleop": "mouse", "fps": 0}, "above 0"),
        ({"takeover": brake, "env": lambda: gym.make_vec("Pendulum-v1", 2)}, "needs a plain env"),
    ],
)
def test_bad_players_are_refused(settings, message):
    with pytest.raises(irl.InputError, match=message):
        irl.record(**{"policy": push, "env": "Pendulum-v1", "episodes": 1} | settings)
