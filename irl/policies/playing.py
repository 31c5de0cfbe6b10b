"""Playing a policy in its env, and recording demos from it."""

import logging
import math
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import gymnasium as gym

from irl.config.schema import Config
from irl.config.validation import plain
from irl.core.extras import import_extra
from irl.core.origin import Origin
from irl.core.protocols import Controller
from irl.core.runtime import cpu_settings, versions
from irl.core.signals import immediate_signals
from irl.demos.dataset import Demos
from irl.demos.devices import ON_DEVICE
from irl.demos.loading import DemoSource
from irl.demos.write.hdf5 import COPY_IN_RUN, DEMO_FILE, save_demos
from irl.envs.factory import EnvFactory, EnvSource, choose_env
from irl.envs.gate import Gate
from irl.envs.keeping import keeping
from irl.envs.skills import with_skills
from irl.envs.video import rendering_if_able
from irl.errors import InputError, require_at_least
from irl.evaluation.rollouts import Episode, Transition, as_recording, play, task_count
from irl.io.files import PathLike
from irl.io.outputs import claim, unused_name
from irl.io.progress import progress_bar
from irl.policies.devices import is_device
from irl.policies.given_rewards import RewardSource
from irl.policies.loading import LoadedPolicy, PolicySource, as_policy, require_fit
from irl.policies.takeover import Supervisor, Takeover, as_supervisor
from irl.policies.trained import TrainedPolicy
from irl.tasks.simplex import Simplex
from irl.tasks.skills import skill_count

log = logging.getLogger(__name__)

TeleopDevice = Literal["keyboard", "mouse", "gamepad"]
ActionMode = Literal["velocity", "position"]

COMPILED_STEPS = 4000  # from which a policy is worth compiling


def record(
    policy: PolicySource | None = None,
    env: EnvSource | EnvFactory | None = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int,
    seed: int = 0,
    stochastic: bool = False,
    vecnormalize: PathLike | None = None,
    planning: bool = True,
    reward: RewardSource | None = None,
    skill: int | None = None,
    task_demos: DemoSource | None = None,
    base: PolicySource | None = None,
    out: PathLike | None = None,
    force: bool = False,
    single_env: bool = False,
    random_actions: bool = False,
    takeover: Supervisor | str | None = None,
    teleop: TeleopDevice | None = None,
    action_mode: ActionMode | None = None,
    fps: float | None = None,
) -> Demos:
    """Roll a policy out into demos, and save them if `out` is given.

    If it is interrupted or fails, the episodes that it has finished are saved. `skill` picks one of diayn's,
    and `task_demos` shows a pearl policy its task. With `single_env`, the env is opened once, as a device is.
    `random_actions` lifts the limits on what a device is sent. `base` is as for `load_policy`.

    With `teleop`, a person plays in a window at `fps` steps a second, or takes over from the policy.
    `takeover` does the same from code: for each observation it gives an action, or None to leave the step to
    the policy. The demos then mark the steps that were taken over as `intervened`.
    """
    with keeping(env, single_env) as keeper:
        _check_players(policy, takeover, teleop, action_mode, fps)
        supervisor = None if takeover is None else as_supervisor(takeover)
        controller = None
        if policy is not None:
            controller = as_policy(policy, vecnormalize, planning, reward, skill, task_demos, base=base)
        if skills := _skills_of(controller):
            raise InputError(
                f"The policy has {skills} skills. Say which to record: --skill 0 to {skills - 1}."
            )
        factory = env_of(controller, env, env_kwargs, keeper=keeper, random_actions=random_actions)
        if factory.vector and (teleop or supervisor):
            raise InputError("Taking over needs a plain env, and this is a vector env. Name one with --env.")
        name = os.fspath(policy) if isinstance(policy, str | os.PathLike) else type(policy).__name__
        path = None if out is None else claim(out, DEMO_FILE, force, [Path(name, COPY_IN_RUN), task_demos])
        provenance: dict[str, Any] = {"policy": name} if controller else {}
        provenance |= {"seed": seed, "stochastic": stochastic, "versions": versions()}
        provenance |= {"teleop": teleop} if teleop else {}
        provenance |= {} if skill is None else {"skill": skill}
        provenance |= {ON_DEVICE: True} if single_env and not random_actions else {}
        details = {"env_id": factory.id, "env_kwargs": plain(factory.kwargs), "provenance": provenance}
        _check_playing(factory, episodes, seed, stochastic)

        prepare_to_play(controller, factory, episodes)
        player = controller and _admitted(controller, factory)
        if player and supervisor:
            player = Takeover(player, supervisor)
        playing: Callable[..., Iterable[list[Transition]]]
        if teleop:
            import_extra("pygame", extra="teleop")
            from irl.policies.teleop.session import Teleop, teleoperated

            factory = rendering_if_able(factory)
            playing = partial(teleoperated, player, factory, Teleop(teleop, action_mode, fps))
        else:
            assert player
            playing = partial(_with_progress, player, "recording")
        return _record(
            factory, lambda world: playing(world, episodes, seed, stochastic), path, details, bool(teleop)
        )


def prepare_to_play(policy: LoadedPolicy | None, factory: EnvFactory, episodes: int) -> None:
    if isinstance(policy, TrainedPolicy) and episodes * factory.time_limit >= COMPILED_STEPS:
        policy.serve()


def _check_players(policy: Any, takeover: Any, teleop: Any, action_mode: Any, fps: float | None) -> None:
    for flag, given, choices in ("teleop", teleop, TeleopDevice), ("action-mode", action_mode, ActionMode):
        if given is not None and given not in get_args(choices):
            raise InputError(f"Unknown --{flag} {given!r}. Choose from: {', '.join(get_args(choices))}.")
    if teleop and takeover is not None:
        raise InputError("Either a person takes over, with --teleop, or a function, with --takeover.")
    if not teleop and policy is None:
        raise InputError("Give a POLICY to record, or play yourself with --teleop keyboard.")
    if not teleop and (action_mode or fps is not None):
        raise InputError("--action-mode and --fps go with --teleop.")
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"--fps must be a number above 0, not {fps}.")


def _record(
    factory: EnvFactory,
    playing: Callable[[gym.Env], Iterable[list[Transition]]],
    path: Path | None,
    details: dict[str, Any],
    by_person: bool,
) -> Demos:
    finished: list[list[Transition]] = []
    spare = path and unused_name(path)
    try:
        with immediate_signals(), cpu_settings(threads=1), factory.make() as world:
            for episode in playing(world):
                finished.append(episode)
                if spare and by_person:  # whose work has to survive a crash too
                    save_demos(as_recording(finished, **details), spare)
    except BaseException:
        if spare and finished:
            save_demos(as_recording(finished, **details), spare)
            log.warning("Stopped early. The finished episodes, %d in all, are in %s.", len(finished), spare)
        raise
    if not finished:
        raise InputError("The recording was stopped before its first episode had ended, so nothing is saved.")
    demos = as_recording(finished, **details)
    if path and spare:
        save_demos(demos, path)
        if spare != path:
            spare.unlink(missing_ok=True)
    return demos


def env_of(
    policy: LoadedPolicy | None,
    env: EnvSource | EnvFactory | None,
    env_kwargs: dict[str, Any] | None,
    demos: Demos | None = None,
    keeper: ExitStack | None = None,
    random_actions: bool = False,
    run: Config | None = None,
) -> EnvFactory:
    """Behind its gate. `run` holds the settings that the policy was trained with, where those are known."""
    origin = policy.origin if policy else Origin()
    naming = demos if demos and not origin.env_id else origin
    factory = choose_env(env, env_kwargs, naming.env_id, naming.env_kwargs, keeper=keeper)
    factory = with_skills(factory, _skills_of(policy))
    if policy:
        require_fit(policy, factory)
    if not isinstance(env, EnvFactory):  # or a run has set its gate
        on_device = is_device(factory, settings=run, policy=origin, demos=demos)
        is_closed = on_device and not random_actions
        # A user's own function may well know the mask.
        factory.gate = Gate(open=not is_closed, minds_masks=is_closed and isinstance(policy, TrainedPolicy))
    if isinstance(policy, TrainedPolicy) and isinstance(policy.spaces.action, Simplex):
        factory.spaces = factory.spaces.with_action(policy.spaces.action)  # for random play's shares
    return factory


def _skills_of(policy: LoadedPolicy | None) -> int:
    """Among which it has yet to choose."""
    return skill_count(policy.spaces.observation) if isinstance(policy, TrainedPolicy) else 0


def play_with_progress(
    policy: LoadedPolicy,
    factory: EnvFactory,
    env: gym.Env,
    episodes: int,
    seed: int,
    purpose: str,
    stochastic: bool,
) -> Iterable[Episode]:
    _check_playing(factory, episodes, seed, stochastic)
    return _with_progress(
        _admitted(policy, factory), purpose, env, episodes, seed, stochastic, factory.info_key
    )


def _check_playing(factory: EnvFactory, episodes: int, seed: int, stochastic: bool) -> None:
    require_at_least(1, episodes=episodes)
    require_at_least(0, seed=seed)
    if stochastic:
        factory.gate.require_open("--stochastic")


def _admitted(policy: LoadedPolicy, factory: EnvFactory) -> Controller:
    return factory.gate.admitted(policy, policy.spaces) if isinstance(policy, TrainedPolicy) else policy


def _with_progress(
    player: Controller,
    purpose: str,
    env: gym.Env,
    episodes: int,
    seed: int,
    stochastic: bool,
    info_key: str | None = None,
) -> Iterable[Episode]:
    played = play(player, env, episodes, seed, purpose, not stochastic, info_key)
    return progress_bar(purpose, episodes * task_count(env), "episode", played)
