"""From a keyboard, a mouse or a gamepad to an env's actions."""

import re
from enum import Enum, auto

import numpy as np
import pygame
from gymnasium import Space
from gymnasium.spaces import Box, Discrete
from pygame._sdl2 import controller

from irl.core.actions import NO_BOUND
from irl.errors import InputError

AXIS_KEYS = [("left", "right"), ("down", "up"), *map(tuple, ["aq", "sw", "de", "fr", "gt", "ju", "ki", "lo"])]
OPTION_KEYS = "0123456789"
STICKS = {"leftx": 1, "lefty": -1, "rightx": 1, "righty": -1}  # for the first actions, with their signs
FIRST_STICK = {"leftx": "a0", "lefty": "a1"}  # all that is sure of a gamepad that SDL does not know
DEAD_ZONE = 0.1
SWEEP_SECONDS = 2.0  # in which a held key moves a position across its range


class Command(Enum):
    START = auto()
    REDO = auto()
    SUCCESS = auto()
    FAILURE = auto()
    STOP = auto()


COMMAND_KEYS = dict(zip(("return", "backspace", "y", "n", "escape"), Command, strict=True))
COMMAND_BUTTONS = dict(enumerate([Command.START, Command.REDO, Command.SUCCESS, Command.FAILURE]))
TAKEOVER_KEY, TAKEOVER_BUTTONS = "space", {4, 5}


class Hands:
    """What the person is doing, followed by events, so that a tap between two frames is not missed."""

    def __init__(self, device: str, needs_click: bool = False) -> None:
        self.device, self.needs_click = device, needs_click
        self.pointer = np.zeros(2)  # from -1 to 1 across the picture, rightwards and downwards
        self.points = False  # while the pointer is in the window
        self.clicks = False  # while the mouse's left button is held
        self.held: set[str | int] = set()  # keys by name, and a gamepad's buttons by number
        self.tapped: set[str | int] = set()  # since the last poll
        self.sticks: dict[int, float] = {}
        self.gamepad = _open_gamepad() if device == "gamepad" else None
        self.stick_axes = _stick_axes() if self.gamepad else {}

    @property
    def steers_by_mouse(self) -> bool:
        return self.device == "mouse" and self.points and (self.clicks or not self.needs_click)

    @property
    def pressed(self) -> set[str | int]:
        return self.held | self.tapped

    @property
    def takes_over(self) -> bool:
        return not self.pressed.isdisjoint({TAKEOVER_KEY, *TAKEOVER_BUTTONS})

    def poll(self, picture: pygame.Rect) -> Command | None:
        self.tapped.clear()
        while (event := pygame.event.poll()).type != pygame.NOEVENT:
            if command := self._follow(event, picture):
                return command
        return None

    def axes(self, count: int) -> np.ndarray:
        """How far each is pushed, from -1 to 1."""
        pushes = np.array(
            [(more in self.pressed) - (less in self.pressed) for less, more in AXIS_KEYS], float
        )
        for index, (axis, sign) in self.stick_axes.items():
            if abs(tilt := self.sticks.get(axis, 0.0)) > DEAD_ZONE:
                pushes[index] = sign * tilt
        return pushes[:count]

    def _follow(self, event: pygame.event.Event, picture: pygame.Rect) -> Command | None:
        match event.type:
            case pygame.QUIT:
                return Command.STOP
            case pygame.KEYDOWN:
                self._press(name := pygame.key.name(event.key))
                return COMMAND_KEYS.get(name)
            case pygame.KEYUP:
                self.held.discard(pygame.key.name(event.key))
            case pygame.JOYBUTTONDOWN:
                self._press(event.button)
                return COMMAND_BUTTONS.get(event.button)
            case pygame.JOYBUTTONUP:
                self.held.discard(event.button)
            case pygame.JOYAXISMOTION:
                self.sticks[event.axis] = event.value
            case pygame.JOYDEVICEREMOVED if (
                self.gamepad and event.instance_id == self.gamepad.get_instance_id()
            ):
                raise InputError("The gamepad was unplugged.")
            case pygame.MOUSEMOTION:
                self.pointer = (2 * np.subtract(event.pos, picture.center) / picture.size).clip(-1, 1)
                self.points = True
            case pygame.MOUSEBUTTONDOWN | pygame.MOUSEBUTTONUP if event.button == pygame.BUTTON_LEFT:
                self.clicks = event.type == pygame.MOUSEBUTTONDOWN
            case pygame.WINDOWLEAVE | pygame.WINDOWFOCUSLOST:  # SDL lets go of the keys by itself
                self.points = self.clicks = False
        return None

    def _press(self, key: str | int) -> None:
        self.held.add(key)
        self.tapped.add(key)


def _open_gamepad() -> "pygame.joystick.JoystickType":
    pygame.joystick.init()
    if not pygame.joystick.get_count():
        raise InputError("No gamepad is connected. Plug one in, or use --teleop keyboard.")
    return pygame.joystick.Joystick(0)


def _stick_axes() -> dict[int, tuple[int, int]]:
    """For each action, an axis and its sign. One gamepad has a stick where another's trigger rests at -1."""
    controller.init()
    layout = controller.Controller(0).get_mapping() if controller.is_controller(0) else FIRST_STICK
    return {
        index: (int(axis[1]), -sign if axis[2] else sign)
        for index, (name, sign) in enumerate(STICKS.items())
        if (axis := re.fullmatch(r"a(\d+)(~?)", layout.get(name, "")))
    }


class Steering:
    """For continuous actions. A velocity returns to zero when let go, and a position stays where it is."""

    def __init__(self, space: Box, mode: str | None, fps: float) -> None:
        self.shape, self.low, self.high = space.shape, space.low.ravel(), space.high.ravel()
        guessed = (self.low >= 0) | (self.high <= 0)
        self.is_position = guessed if mode is None else np.full(len(guessed), mode == "position")
        self.stride = (self.high - self.low) / (SWEEP_SECONDS * fps)
        self.help = "  ".join(f"{less}/{more}" for less, more in AXIS_KEYS[: len(self.low)])
        self.reset()

    def reset(self) -> None:
        self.follow((self.low + self.high) / 2)

    def follow(self, action: np.ndarray) -> None:
        """Positions go on from this action, so that a takeover begins without a jerk."""
        self.position = np.ravel(action).astype(float)

    def action(self, hands: Hands) -> np.ndarray:
        pushes = hands.axes(len(self.low))
        self.position = (self.position + self.stride * pushes).clip(self.low, self.high)
        if hands.steers_by_mouse:
            count = min(len(pushes), 2)
            pushes[:count] = (hands.pointer * [1, -1])[:count]
            pointed = self.low + (np.resize(hands.pointer, len(pushes)) + 1) / 2 * (self.high - self.low)
            self.position[:count] = pointed[:count]  # measured from the top left, as pixels are
        velocity = np.abs(pushes) * np.where(pushes > 0, self.high, self.low)
        return np.where(self.is_position, self.position, velocity.clip(self.low, self.high)).reshape(
            self.shape
        )


class Choosing:
    """For a discrete action. An option holds until the next, since the env does not say which one is rest."""

    def __init__(self, space: Discrete) -> None:
        self.first, self.count = int(space.start), int(space.n)
        self.keys = {"left": 0, "right": self.count - 1} | {OPTION_KEYS[n]: n for n in range(self.count)}
        self.help = f"0 to {self.count - 1}, or left/right"
        self.reset()

    def reset(self) -> None:
        self.follow(self.first)

    def follow(self, action: int) -> None:
        self.option = int(action)

    def action(self, hands: Hands) -> int:
        for keys in hands.held, hands.tapped:  # so the newest wins
            for key in self.keys.keys() & keys:
                self.option = self.first + self.keys[key]
        return self.option


def controls_for(space: Space, device: str, mode: str | None, fps: float) -> Steering | Choosing:
    if isinstance(space, Discrete) and space.n <= len(OPTION_KEYS):
        if device != "keyboard":
            raise InputError("The env's actions are discrete, and are chosen with --teleop keyboard.")
        return Choosing(space)
    if isinstance(space, Box) and space.low.dtype.kind == "f":
        is_bounded = np.abs([space.low, space.high]).max() < NO_BOUND
        if is_bounded and space.low.size <= len(AXIS_KEYS):
            return Steering(space, mode, fps)
    raise InputError(
        f"--teleop steers up to {len(AXIS_KEYS)} bounded numbers, or picks among up to {len(OPTION_KEYS)} "
        f"options, and the env takes {space}. Read your own controls in a function, and record that."
    )
