"""A sitting at the window: each episode is started, played and judged by the person, or done again."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from irl.core.protocols import Controller
from irl.core.seeding import draw_seed, stream
from irl.envs.factory import EnvFactory
from irl.envs.video import prepare_to_render, renders
from irl.errors import InputError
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
        self.hands, self.heading = Hands(teleop.device), ""
        self.intervened: bool | None = None  # in the last step. Without a policy there is nothing to mark.
        self.on_device = not factory.gate.open
        if self.on_device and isinstance(self.controls, Steering):
            _require_safe_start(teleop, policy)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        if episode_start:
            self.intervened = None
            if self._wait(self._view(observation), "Press Enter to start.", Command.START) is Command.STOP:
                raise _Ended(Command.STOP)
        playing = "You have taken over." if self.intervened else "Recording."
        command = self._show(self._view(observation), playing)
        if command not in (None, Command.START):
            raise _Ended(command)
        if not self.policy:
            return self.controls.action(self.hands), None

        own, state = self.policy.predict(observation, state, episode_start, deterministic)
        if not self.intervened:
            self.controls.follow(own)
        self.intervened = self.hands.takes_over
        return self.controls.action(self.hands) if self.intervened else own, state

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
                steps, command = _attempt(operator, start, stochastic)
            if steps:
                yield steps
            if command is Command.STOP:
                return


def _attempt(operator: Operator, seed: int, stochastic: bool) -> tuple[list[Transition], Command]:
    """One that the person stops half way is dropped. One that has ended is kept, even with no verdict."""
    steps: list[Transition] = []
    command: Command
    try:
        for step in Player(operator, not stochastic).episode(operator.env, seed):
            steps.append(step)
    except _Ended as ended:
        if ended.command is Command.STOP:
            return [], Command.STOP
        if not steps:
            return [], Command.REDO
        command, steps[-1] = ended.command, steps[-1]._replace(truncated=True)
    else:
        command = operator.verdict(steps)
    if command in VERDICTS:
        steps = [step._replace(success=VERDICTS[command]) for step in steps]
    return steps, command
