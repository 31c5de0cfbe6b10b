"""A sitting at the window: each episode is started, played and judged by the person, or done again."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from irl.core.actions import as_action
from irl.core.protocols import Controller
from irl.core.seeding import draw_seed, stream
from irl.envs.factory import EnvFactory
from irl.envs.video import prepare_to_render, renders
from irl.errors import EnvError, InputError
from irl.evaluation.rollouts import Player, Transition, outcome, task_count
from irl.policies.teleop.controls import Command, Hands, Steering, controls_for
from irl.policies.teleop.window import Window, open_window
from irl.tasks.family import seed_for_task

USUAL_FPS = 20
VERDICTS = {Command.SUCCESS: True, Command.FAILURE: False}
CLAIMS = {None: "", True: " The env says so.", False: " The env says that it failed."}
COMMANDS_HELP = "Y success   N failure   Backspace redo   Esc stop"


class Teleop(NamedTuple):
    device: str
    mode: str | None  # whether actions are velocities or positions, where the user has said
    fps: float | None


class _Ended(Exception):
    """The person gave a command in the middle of an episode."""

    def __init__(self, command: Command) -> None:
        self.command = command


class Operator:
    """The person as a policy. With a `policy` of its own, that acts unless the person takes over."""

    def __init__(
        self, policy: Controller | None, env: gym.Env, factory: EnvFactory, window: Window, teleop: Teleop
    ) -> None:
        self.policy, self.env, self.spaces, self.window = policy, env, factory.spaces, window
        self.controls = controls_for(env.action_space, teleop.device, teleop.mode, window.fps)
        self.on_device, self.mode = not factory.gate.open, teleop.mode
        # A pointer that merely lies in the window must not drive a device.
        self.hands, self.heading = Hands(teleop.device, needs_click=self.on_device), ""
        self.intervened: bool | None = None  # in the last step. Without a policy there is nothing to mark.
        self.gap: Any = 0.0  # from the policy's position to the one that a device was last sent
        self.has_acted = False  # in this episode
        if self.on_device and isinstance(self.controls, Steering):
            _require_safe_start(teleop, policy)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        if episode_start:
            self.intervened, self.gap = None, 0.0
            self.controls.reset()
            if self._wait(self._view(observation), "Press Enter to start.", Command.START) is Command.STOP:
                raise _Ended(Command.STOP)
        playing = "You have taken over." if self.intervened else "Recording."
        command = self._show(self._view(observation), playing)
        if command not in (None, Command.START):
            raise _Ended(command)
        self.has_acted = True
        if not self.policy:
            return self.controls.action(self.hands), None

        own, state = self.policy.predict(observation, state, episode_start, deterministic)
        return self._shared(as_action(own, self.env.action_space)), state

    def _shared(self, own: Any) -> Any:
        """The person's action or the policy's. A device glides back from the one position to the other."""
        controls = self.controls
        if not self.intervened:
            controls.follow(own + self.gap)
        self.intervened = self.hands.takes_over
        action = controls.action(self.hands) if self.intervened else own
        if not (self.on_device and self.mode == "position" and isinstance(controls, Steering)):
            return action
        if self.intervened:
            self.gap = action - own
        else:
            stride = controls.stride.reshape(controls.shape)
            self.gap = self.gap - np.clip(self.gap, -stride, stride)
        return own + self.gap

    def halt(self) -> None:
        """In the middle of an episode, or a device would go on with its last command. A position holds."""
        if not (self.on_device and self.has_acted):
            return
        if not isinstance(self.controls, Steering):  # no option is known to mean rest
            self.env.reset()
        elif self.mode == "velocity":
            self.env.step(as_action(np.zeros(self.controls.shape), self.env.action_space))

    def seed(self, seed: int) -> None:
        if self.policy:
            self.policy.seed(seed)

    def verdict(self, steps: list[Transition]) -> Command:
        view, claim = self._view(steps[-1].next_observations), CLAIMS[outcome(steps)]
        if self.on_device:  # or it would go on with its last command while the person thinks
            self.env.reset()
        return self._wait(view, f"Did it succeed?{claim}", *VERDICTS, Command.REDO)

    def _wait(self, view: np.ndarray | list[str], prompt: str, *wanted: Command) -> Command:
        while (command := self._show(view, prompt, alert=True)) not in (*wanted, Command.STOP):
            pass
        return command

    def _show(self, view: np.ndarray | list[str], status: str, alert: bool = False) -> Command | None:
        steering = f"{'Hold Space and steer' if self.policy else 'Steer'}:  {self.controls.help}"
        self.window.show(
            view, [f"{self.heading} {status}", steering, COMMANDS_HELP], alert or bool(self.intervened)
        )
        return self.hands.poll(self.window.picture)

    def _view(self, observation: Any) -> np.ndarray | list[str]:
        """What the env renders, or else its camera, or else its numbers."""
        if renders(self.env):
            return np.asarray(self.env.render())
        for part in self.spaces.images:
            image = np.atleast_3d(part.of(observation))
            if image.shape[-1] in (1, 3) and image.ndim == 3:
                return np.broadcast_to(image, (*image.shape[:2], 3))
        values = self.spaces.encode_obs(observation) + self.spaces.offset
        return [
            f"{name}: {value:.3g}" for name, value in zip(self.spaces.column_names(), values, strict=True)
        ]


def _require_safe_start(teleop: Teleop, policy: Controller | None) -> None:
    """A wrong guess would send a device to the middle of its range, or leave it moving."""
    if teleop.mode is None:
        raise InputError("On a device, say what its actions are: --action-mode velocity or position.")
    if teleop.mode == "position" and (policy is None or teleop.device == "mouse"):
        raise InputError(
            "A device would jump to the first position that it is sent. Use the keyboard or a gamepad, and "
            "give a POLICY that holds it where it is, from which you then take over."
        )


def teleoperated(
    policy: Controller | None,
    factory: EnvFactory,
    teleop: Teleop,
    env: gym.Env,
    episodes: int,
    seed: int,
    stochastic: bool,
) -> Iterator[list[Transition]]:
    """The episodes that the person keeps, until there are enough or the person stops."""
    fps = teleop.fps or env.metadata.get("render_fps") or USUAL_FPS
    rng, tasks = stream(seed, "recording"), task_count(env)
    with open_window(f"irl record: {factory.name}", fps) as window:
        operator = Operator(policy, env, factory, window, teleop)
        operator.seed(draw_seed(rng))
        if renders(env):
            prepare_to_render(env)
        for number in range(episodes * tasks):
            operator.heading = f"Episode {number + 1} of {episodes * tasks}."
            start, command = seed_for_task(draw_seed(rng), number, tasks), Command.REDO
            while command is Command.REDO:
                steps: list[Transition] = []
                try:
                    command = _attempt(operator, start, stochastic, steps)
                except BaseException:
                    if steps and (steps[-1].terminated or steps[-1].truncated):  # it had ended, so it is kept
                        yield steps
                    raise
            if steps:
                yield steps
            if command is Command.STOP:
                return


def _attempt(operator: Operator, seed: int, stochastic: bool, steps: list[Transition]) -> Command:
    """It fills `steps`. One that is stopped half way is dropped. One that has ended needs no verdict."""
    operator.has_acted = False
    try:
        for step in Player(operator, not stochastic).episode(operator.env, seed):
            steps.append(step)
    except _Ended as ended:
        command = ended.command
        if steps and command in VERDICTS:
            steps[-1] = steps[-1]._replace(truncated=True)
            _judge(steps, command)
        else:
            steps.clear()
        operator.halt()
        return command if steps or command is Command.STOP else Command.REDO
    except BaseException:
        with suppress(EnvError):  # the first fault is the one to report
            operator.halt()
        raise
    _judge(steps, command := operator.verdict(steps))
    return command


def _judge(steps: list[Transition], command: Command) -> None:
    if command in VERDICTS:
        steps[:] = [step._replace(success=VERDICTS[command]) for step in steps]
