"""A person at the window. Most tests post the events of each frame, and one drives a real window."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary

import irl
from irl.errors import Interrupted
from tests.support.runs import IRL

pygame = pytest.importorskip("pygame")


class Desk(gym.Env):
    """Four steps, in which nothing happens but for the observation counting them."""

    observation_space = Box(0, 10, (2,))

    def __init__(self, action_space=None, steps=4):
        self.steps = steps
        self.action_space = action_space or Box(-2, 2, (2,))
        self.sent = []  # the first number of each action, and each reset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sent.append("reset")
        self.obs = np.float32([0, self.np_random.random()])
        return self.obs, {}

    def step(self, action):
        self.sent.append(np.ravel(action)[0])
        self.obs = self.obs + np.float32([1, 0])
        return self.obs, 0.0, False, self.obs[0] == self.steps, {}


def event(word):
    """`y` taps a key, `+up` presses it and `-up` lets it go. Any other event is given as it is."""
    if not isinstance(word, str):
        return [word]
    kinds = {"+": [pygame.KEYDOWN], "-": [pygame.KEYUP]}.get(word[0], [pygame.KEYDOWN, pygame.KEYUP])
    return [pygame.event.Event(kind, key=pygame.key.key_code(word.lstrip("+-"))) for kind in kinds]


@pytest.fixture
def play(monkeypatch):
    """Records a person, who does one of `frames` after each frame. "." does nothing, and then Esc follows."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr("irl.policies.teleop.window.BLIND_DRIVERS", ())

    def record(frames, policy=None, space=None, env=None, **settings):
        frames = iter(frames.split() if isinstance(frames, str) else frames)

        def flip():
            if callable(frame := next(frames, "escape")):
                frame()
            elif frame != ".":
                for own in event(frame):
                    pygame.event.post(own)

        monkeypatch.setattr(pygame.display, "flip", flip)
        settings = {"teleop": "keyboard", "episodes": 1, "fps": 1000} | settings
        return irl.record(policy, env or (lambda: Desk(space)), **settings)

    return record


def test_keys_are_velocities_and_a_tap_between_frames_counts(play):
    demos = play(". return +right up . -right y")
    assert demos.actions.tolist() == [[2, 0], [2, 2], [2, 0], [0, 0]]
    assert demos.success.tolist() == [1] and demos.intervened is None


def test_a_position_stays_where_it_is_left(play):
    demos = play("return +right . -right . n", space=Box(0, 2000, (1,)))
    assert demos.actions[:, 0].tolist() == [1001, 1002, 1002, 1002] and demos.success.tolist() == [0]


def test_an_option_holds_until_the_next(play):
    demos = play("return . 1 . right y", space=Discrete(3, start=5))
    assert demos.actions.tolist() == [5, 6, 6, 7]


@pytest.mark.parametrize(("space", "expected"), [(Box(-2, 2, (2,)), [1, 1]), (Box(0, 100, (2,)), [75, 25])])
def test_the_mouse_points(space, expected, play):
    moved = pygame.event.Event(pygame.MOUSEMOTION, pos=(540, 135))
    assert play([moved, "return", ".", "y"], space=space, teleop="mouse").actions.tolist() == [expected]


def test_a_velocity_ends_when_the_mouse_leaves_the_window(play):
    moved, left = (
        pygame.event.Event(pygame.MOUSEMOTION, pos=(720, 270)),
        pygame.event.Event(pygame.WINDOWLEAVE),
    )
    assert play(["return", moved, left, "y"], teleop="mouse").actions.tolist() == [[2, 0], [0, 0]]


def test_a_device_is_reset_before_the_person_is_asked(play):
    desk, steps = Desk(), []
    frames = ["return", *"....", lambda: steps.append(desk.obs[0]), "y"]
    assert play(frames, env=desk, single_env=True, action_mode="velocity").steps == 4 and steps == [0]


def interrupt():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("ending", ["escape", "y", "backspace", interrupt])
def test_a_device_is_halted_when_an_episode_is_cut_short(ending, play):
    desk = Desk()
    with suppress(irl.InputError, Interrupted):
        play(["return", "+right", ending], env=desk, single_env=True, action_mode="velocity")
    assert desk.sent[:3] == ["reset", 2, 0]


def test_a_device_with_options_is_reset_when_the_person_stops(play):
    desk = Desk(Discrete(3))
    with pytest.raises(irl.InputError, match="stopped"):
        play("return right escape", env=desk, single_env=True)
    assert desk.sent == ["reset", 2, "reset"]


def test_a_device_glides_back_to_the_policys_position(play):
    desk = Desk(Box(0, 2000, (1,)), steps=9)
    frames, settings = "+right return +space . . -space . +space -space . . y", {"action_mode": "position"}
    demos = play(frames, lambda obs: [100], env=desk, single_env=True, **settings)
    assert demos.actions[:, 0].tolist() == [101, 102, 103, 102, 101, 102, 101, 100, 100]


def test_the_mouse_moves_a_device_only_while_its_button_is_held(play):
    moved = pygame.event.Event(pygame.MOUSEMOTION, pos=(720, 270))
    down, up = (pygame.event.Event(kind, button=1) for kind in (pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP))
    settings = {"teleop": "mouse", "single_env": True, "action_mode": "velocity"}
    assert play([moved, "return", ".", down, up, "y"], **settings).actions[:, 0].tolist() == [0, 2, 0]


def test_a_velocity_ends_when_the_window_loses_the_focus(play):
    moved, lost = (
        pygame.event.Event(pygame.MOUSEMOTION, pos=(720, 270)),
        pygame.event.Event(pygame.WINDOWFOCUSLOST),
    )
    assert play(["return", moved, lost, "y"], teleop="mouse").actions[:, 0].tolist() == [2, 0]


@pytest.mark.parametrize(("space", "first"), [(Box(0, 2000, (1,)), 1000), (Discrete(3), 0)])
def test_a_redo_forgets_the_last_attempts_action(space, first, play):
    assert play("return right right backspace return . y", space=space).actions.ravel().tolist() == [first]


def test_an_episode_that_awaits_its_verdict_survives_an_interrupt(play, tmp_path):
    with pytest.raises(Interrupted):
        play(["return", *"....", interrupt], out=tmp_path / "d.h5")
    assert irl.load_demos(tmp_path / "d.h5").steps == 4


@pytest.fixture
def gamepad(monkeypatch):
    monkeypatch.setattr(pygame.joystick, "get_count", lambda: 1)
    monkeypatch.setattr(
        pygame.joystick, "Joystick", lambda number: SimpleNamespace(get_instance_id=lambda: 7)
    )
    return lambda kind, **fields: pygame.event.Event(getattr(pygame, f"JOY{kind}"), **fields)


def test_a_gamepad_steers_and_its_unplugging_loses_no_episode(play, gamepad, tmp_path):
    start, success = (gamepad("BUTTONDOWN", button=number) for number in (0, 2))
    tilts = [gamepad("AXISMOTION", axis=axis, value=value) for axis, value in [(0, 0.05), (1, -0.5)]]
    frames = [start, *tilts, success, start, gamepad("DEVICEREMOVED", instance_id=7)]
    with pytest.raises(irl.InputError, match="unplugged"):
        play(frames, teleop="gamepad", episodes=2, out=tmp_path / "d.h5")
    assert irl.load_demos(tmp_path / "d.h5").actions.tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize(("is_known", "expected"), [(True, [0, 0, 1, 0]), (False, [0, 0, 0, 0])])
def test_a_trigger_at_rest_is_not_taken_for_a_stick(is_known, expected, play, gamepad, monkeypatch):
    xbox = {"leftx": "a0", "lefty": "a1", "lefttrigger": "a2", "rightx": "a3", "righty": "a4"}
    monkeypatch.setattr("pygame._sdl2.controller.is_controller", lambda number: is_known)
    monkeypatch.setattr(
        "pygame._sdl2.controller.Controller", lambda number: SimpleNamespace(get_mapping=lambda: xbox)
    )
    tilts = [gamepad("AXISMOTION", axis=axis, value=value) for axis, value in [(2, -1), (3, 0.5)]]
    demos = play([*tilts, "return", ".", "y"], space=Box(-2, 2, (4,)), teleop="gamepad")
    assert demos.actions.tolist() == [expected]


def test_a_takeover_lasts_while_space_is_held_and_goes_on_from_the_policys_position(play):
    demos = play("+right return . +space . -space y", lambda obs: [100 + obs[0]], Box(0, 2000, (1,)))
    assert demos.intervened.tolist() == [False, True, True, False]
    assert demos.actions[:, 0].tolist() == [100, 102, 103, 103]


def test_a_redo_has_the_same_start_and_a_verdict_can_end_an_episode(play):
    again = play("return up backspace return . . . . backspace return left . y")
    assert again.actions.tolist() == [[-2, 0], [0, 0]] and again.truncated.tolist() == [False, True]
    assert np.array_equal(again.observations, play("return . . n").observations)


def test_each_episode_is_on_disk_at_once_and_an_old_file_stays_until_the_end(play, tmp_path):
    play("return . y", out=(out := tmp_path / "d.h5"))
    seen = []

    def look():
        seen.extend((file.name, irl.load_demos(file).steps) for file in sorted(tmp_path.iterdir()))

    play(["return", ".", ".", "y", look, "return", "."], episodes=5, out=out, force=True)
    look()
    assert seen == [("d-partial-1.h5", 2), ("d.h5", 1), ("d.h5", 2)]


def test_an_episode_that_has_ended_is_kept_without_a_verdict(play):
    assert play("return . . . .", episodes=2).steps == 4
    with pytest.raises(irl.InputError, match="before its first episode had ended"):
        play("return . .")


@pytest.mark.parametrize("env", ["Pendulum-v1", "irl/PixelReach-v0"])
def test_the_window_shows_what_the_env_renders_or_observes(env, play):
    colours = []

    def look():
        colours.append(pygame.transform.average_color(pygame.display.get_surface(), (200, 100, 300, 300)))

    demos = play(["return", look, "y"], env=env)
    assert colours[0][:3] != pygame.Color("gray10")[:3] and demos.env_kwargs == {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teleop": "gamepad"}, "No gamepad is connected"),
        ({"space": MultiBinary(2)}, "Read your own controls"),
        ({"space": Box(-np.inf, np.inf, (2,))}, "bounded numbers"),
        ({"space": Discrete(2), "teleop": "mouse"}, "chosen with --teleop keyboard"),
        ({"single_env": True}, "say what its actions are"),
        ({"single_env": True, "action_mode": "position"}, "would jump"),
    ],
)
def test_what_cannot_be_steered_is_refused(settings, message, play):
    with pytest.raises(irl.InputError, match=message):
        play("return . y", **settings)


@pytest.mark.parametrize("driver", ["dummy", "no-such-driver"])
def test_without_a_screen_it_says_so(driver, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", driver)
    pygame.quit()
    with pytest.raises(irl.InputError, match="needs a window"):
        irl.record(env=Desk, teleop="keyboard", episodes=1)


@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")
def test_in_a_real_window(tmp_path):
    command = ["record", "--env", "Pendulum-v1", "--teleop", "keyboard", "--episodes", "1", "--out", "d.h5"]
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE) as server:
        screen = os.environ | {"DISPLAY": f":{int(server.stdout.readline())}", "SDL_VIDEODRIVER": "x11"}
        recorder = subprocess.Popen([*IRL, *command], env=screen, cwd=tmp_path)

        def do(words):
            subprocess.run(["xdotool", *words.split()], env=screen, check=True, timeout=60)

        try:
            do("search --sync --onlyvisible --class . windowfocus --sync")
            deadline = time.monotonic() + 60
            while recorder.poll() is None and time.monotonic() < deadline:  # its first frames may be slow
                do("keydown Left key Return sleep 0.3 key y keyup Left")
        finally:
            recorder.kill()
            server.terminate()
    demos = irl.load_demos(tmp_path / "d.h5")
    assert demos.actions[0] == -2 and demos.success.tolist() == [1]
