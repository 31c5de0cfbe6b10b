"""The env of a run: the user's, the one that its files name, or offline, none."""

import logging
from contextlib import ExitStack

from gymnasium.spaces import flatdim

from irl.config.registry import methods_offering
from irl.config.schema import NO_ENV, Config
from irl.core.credentials import MissingSecret
from irl.core.origin import Origin
from irl.demos.dataset import Demos
from irl.demos.inferring import inferred_spaces, takes_shares
from irl.envs.absent import NoEnv
from irl.envs.factory import EnvFactory, EnvSource, as_one, choose_env, same_id
from irl.envs.gate import ALLOW
from irl.envs.skills import with_skills
from irl.errors import InputError
from irl.policies.devices import is_device
from irl.tasks.simplex import Simplex

log = logging.getLogger(__name__)


def env_for(
    named: EnvSource | None, asked: Config, demos: Demos | Origin | None, keeper: ExitStack | None = None
) -> EnvFactory:
    """The user's own word comes first, then a config file's, then that of the demos or their expert."""
    named = as_one(named)
    saved_id = named if isinstance(named, str) else asked.env or (demos.env_id if demos else None)
    if saved_id in (None, NO_ENV) and (named is None or isinstance(named, str)):
        return _without_env(asked, demos)
    env_id = saved_id if named is None or isinstance(named, str) else None
    undecided = asked.random_actions is None and not is_device(settings=asked)
    if undecided and isinstance(demos, Demos) and is_device(demos=demos, env_id=env_id):
        raise InputError(f"The demos were recorded on a device. To train on it, add --single-env. {ALLOW}")
    if undecided and isinstance(demos, Origin) and is_device(policy=demos):
        raise InputError(f"The expert was trained on a device. To train on it, add --single-env. {ALLOW}")
    saved_kwargs = demos.env_kwargs if demos and same_id(saved_id, demos.env_id) else None
    try:
        factory = choose_env(named, asked.env_kwargs, saved_id, saved_kwargs, keeper=keeper)
    except MissingSecret:
        raise
    except InputError as error:
        # An id with a module is refused until the user names it, which is no sign that there is no env.
        if named or asked.env or asked.env_kwargs or ":" in str(saved_id) or not _can_do_without(asked):
            raise
        log.warning("Learning without the env that the demos name. %s", error)
        return _without_env(asked, demos)
    _settle_action_kind(factory, asked)
    return with_skills(factory, asked.skills)


def _can_do_without(asked: Config) -> bool:
    return asked.offline and "discriminator" not in asked.method_row.offers


def _without_env(asked: Config, demos: Demos | Origin | None) -> NoEnv:
    if not _can_do_without(asked):
        offline = f", or learn offline with --method {methods_offering('updates')}" if demos else ""
        raise InputError(f"No env is named, by you or by the files. Pass --env ID{offline}.")
    if not isinstance(demos, Demos):
        raise InputError("Without an env there is no bundled expert to record. Pass --demos, or --env ID.")
    # No episode reaches this limit, so each keeps the ending that its file gives it.
    return NoEnv(inferred_spaces(demos, asked.action_kind), int(demos.lengths.max()) + 1)


def _settle_action_kind(factory: EnvFactory, asked: Config) -> None:
    """Gymnasium has no space for shares, so an env that takes them may declare a Box."""
    spaces, kind = factory.spaces, asked.action_kind
    fits = {"continuous": spaces.continuous, "discrete": not spaces.continuous}
    if kind and not fits.get(kind, takes_shares(spaces.action)):
        raise InputError(
            f"--action-kind {kind} does not fit {factory.name}, whose actions are {spaces.action}."
        )
    if kind == "simplex" and not isinstance(spaces.action, Simplex):
        factory.spaces = spaces.with_action(Simplex(flatdim(spaces.action), spaces.action.dtype))
