import sys

import gymnasium as gym
import pytest

from irl import InputError
from irl.envs.factory import FALLBACK_TIME_LIMIT, choose_env
from tests.support.envs import Line


def test_only_the_user_can_have_a_module_imported(tmp_path, monkeypatch):
    (tmp_path / "lab_env.py").write_text(
        "import gymnasium\ngymnasium.register('Lab-v0', 'tests.support.envs:Line')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="--env lab_env:Lab-v0"):
        choose_env(None, None, saved_id="lab_env:Lab-v0")
    assert "lab_env" not in sys.modules
    assert choose_env("lab_env:Lab-v0", None, "lab_env:Lab-v0", {"wage": 2}).kwargs == {"wage": 2}


def test_saved_kwargs_go_only_with_their_own_env():
    assert choose_env(None, None, "Pendulum-v1", {"g": 5}).make().unwrapped.g == 5
    assert choose_env("CartPole-v1", None, "Pendulum-v1", {"g": 5}).kwargs == {}
    assert choose_env(None, {}, "Pendulum-v1", {"g": 5}).kwargs == {}


def test_an_env_without_a_time_limit_gets_one():
    assert choose_env(Line, None).time_limit == FALLBACK_TIME_LIMIT
    assert choose_env(lambda: gym.make("Pendulum-v1"), None).time_limit == 200


def test_an_env_instance_is_refused():
    with pytest.raises(InputError, match="function that makes an env"):
        choose_env(Line(), None)
    shared = Line()
    with pytest.raises(InputError, match="returned one twice"):
        choose_env(lambda: shared, None)


def test_mujoco_leaves_no_log_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert choose_env("HalfCheetah-v5", None).spaces.obs_size == 17
    assert not list(tmp_path.iterdir())
