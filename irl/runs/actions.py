"""What a new run may send to its env, settled before it starts."""

import logging
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from irl.config.schema import Config, ImitationConfig
from irl.core.actions import Reach
from irl.core.masks import MASK_KEY
from irl.core.spaces import Spaces
from irl.core.trees import take
from irl.demos.dataset import Demos
from irl.demos.rotations import RESPELLED, wrapped_angles
from irl.envs.factory import EnvFactory
from irl.envs.gate import ALLOW, Gate
from irl.errors import InputError
from irl.nets.encoders import OwnEncoder
from irl.policies.corrected import Base
from irl.policies.devices import is_device
from irl.policies.loading import LoadedPolicy
from irl.runs.starting import saved_policy

log = logging.getLogger(__name__)

C = TypeVar("C", bound=Config)

MOST_JUDGED_ROWS = 10_000
MOST_ILLEGAL_SHARE = 0.1  # people misclick


def with_gate(config: C, env: EnvFactory, network: OwnEncoder | None, base: Base | None) -> C:
    """Stores whether the env is a device, sets its gate, and refuses a run that cannot learn behind it."""
    start = saved_policy(config.start.actor, network) if config.start.actor else None
    if config.random_actions is None:
        config = replace(
            config, random_actions=_allows_random_actions(config, env, base.policy if base else start)
        )
    env.gate = Gate.of(config)
    _require_usable_mask(config, env.spaces)
    if env.gate.open:
        return config
    if not _has_policy(config):
        raise InputError(
            "This run begins with an untrained policy, whose random actions a device is not sent. Give it "
            f"demos with actions to clone, --start.actor or --base. {ALLOW}"
        )
    if isinstance(config, ImitationConfig) and config.stop.match:
        env.gate.require_open("stop.match needs the zero of match, which")
    reach = start.spaces.demonstrated if start else None
    if reach and len(reach.low) == env.spaces.action_size:  # demos with actions will replace it
        env.spaces = env.spaces.with_reach(reach._replace(margin=config.gate.margin))
    return config


def require_no_mask_in_info(config: Config, env: EnvFactory) -> None:
    if env.refuses_masks and config.has_env and not env.driven:
        with env.make() as world:
            world.reset(seed=0)  # which refuses one, before any work


def _allows_random_actions(config: Config, env: EnvFactory, start: LoadedPolicy | None) -> bool | None:
    """None for a simulator, which takes any action but a forbidden one."""
    if is_device(env):
        return False
    if is_device(settings=config):
        return env.simulated and not _has_policy(config)  # it could not learn otherwise, and no harm can come
    if start and is_device(policy=start.origin):
        flag = "--base" if config.base else "--start.actor"
        raise InputError(f"{flag} was trained on a device. To go on there, add --single-env. {ALLOW}")
    return None


def _has_policy(config: Config) -> bool:
    return config.offline or config.has_start


def coded_for(demos: Demos, config: Config, env: EnvFactory) -> Spaces:
    """The env's spaces, with the offsets, units and angles of the demos, and on a device their range."""
    spaces = env.spaces.centred_on(demos.observations, demos.actions)
    if demos.actions is None:
        return spaces
    _require_legal(demos, spaces)
    raw = demos.actions
    if spaces.discrete and isinstance(raw, np.ndarray):  # a long log's would be large as one-hot rows
        raw = np.unique(raw, axis=0)
    actions = spaces.coding.flat(raw)
    angles = [] if config.action_kind == "continuous" else wrapped_angles(actions)
    for angle in angles:
        log.info(
            "Action column %d wraps around, and is taken as an angle. If it is a plain number, pass "
            "--action-kind continuous.",
            angle.column,
        )
    reach = Reach.of(actions, angles)
    if RESPELLED in demos.provenance and not spaces.inferred:
        _require_room(demos.provenance[RESPELLED], spaces)
    if not env.gate.open and config.has_env:
        reach = reach._replace(margin=config.gate.margin)
    elif spaces.inferred and angles:
        reach = reach._replace(margin=0)
    return spaces.with_reach(reach)


def _require_room(size: float, spaces: Spaces) -> None:
    """A rotation vector's other spelling is longer than pi, and if it were clipped, another rotation."""
    if size > 1.01 * spaces.coding.bounds[1].max():
        raise InputError(
            f"The actions hold a rotation that flips its sign. With one sign it reaches {size:.2f}, past the "
            "env's bounds, so widen those. To learn it as it stands, pass --action-kind continuous."
        )


def _require_usable_mask(config: Config, spaces: Spaces) -> None:
    if spaces.mask.misfits:
        raise InputError(
            f"The observation's {MASK_KEY} needs an entry for each of the {spaces.coding.choices.sum()} "
            f"options of {spaces.action}. If it is not a mask of those, give it another name."
        )
    policy = config.policy
    if spaces.mask.parts and (policy.memory or policy.chunk > 1 or policy.action_repeat > 1):
        raise InputError(
            f"A policy obeys the {MASK_KEY} only if it chooses from each observation itself. Leave out "
            "--policy.memory, --policy.chunk and --policy.action-repeat. --policy.frames can be used."
        )


def _require_legal(demos: Demos, spaces: Spaces) -> None:
    if not spaces.mask.parts:
        return
    rows = np.arange(0, demos.steps, 1 + demos.steps // MOST_JUDGED_ROWS)
    forbidden = spaces.mask.forbidden(spaces.encode_obs(take(demos.observations, rows)))
    illegal = (spaces.encode_action(take(demos.actions, rows)) * forbidden).any(-1).mean()
    if illegal > MOST_ILLEGAL_SHARE:
        raise InputError(
            f"The {MASK_KEY} forbids {illegal:.0%} of the demos' own actions. It must hold 1 for each legal "
            "option, in the observation that the action was taken from."
        )
