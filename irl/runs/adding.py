"""More demos for a run that is under way. They join its own, and it keeps a copy of them all."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from irl.cloning.restarts import Restarts
from irl.config.reading import ReadConfig
from irl.config.schema import ImitationConfig
from irl.core.actions import ActionCoding
from irl.demos.dataset import Demos
from irl.demos.families import per_task_sources
from irl.demos.loading import DemoSource, read_config, settings_for
from irl.demos.pooling import pooled
from irl.demos.selection import failed
from irl.demos.training import read_to_imitate
from irl.demos.write.hdf5 import DEMO_FILE, is_run_copy
from irl.errors import InputError
from irl.runs.demo_checks import checked_aloud
from irl.runs.folder import DEMOS_FILE, Run
from irl.runs.own_demos import imitation_config, split_demos
from irl.runs.settling import HELD_OUT_EPISODES, chosen_demos
from irl.runs.setup import Setup
from irl.runs.training_data import training_data
from irl.training.team import Team

log = logging.getLogger(__name__)

FURTHER_STEPS = 20_000
CLIPPING_TOLERANCE = 0.02  # of half an action's range
MOST_CLIPPED = 0.05  # of the added actions. With more, the run would learn something other than was shown.


class Addition(NamedTuple):
    demos: Demos
    trusted: bool
    pool_anyway: bool


def addition_to(
    run: Run, source: DemoSource | None, read: Mapping[str, Any] | None, trusted: bool, team: Team | None
) -> Addition | None:
    """Whatever can be refused without the env is refused here."""
    if source is None:
        if read or trusted:
            raise InputError("--read and --trust-demos go with --add-demos.")
        return None
    config = imitation_config(run)
    unfit = {
        "learns offline": config.offline,
        "asks its expert": "expert" in config.method_row.needs,
        "learns from clips of motion": config.reads_motion,
        "weighs its files": bool(config.weights),
        "is shared between processes": team is not None,
    }
    if reason := next((reason for reason, holds in unfit.items() if holds), None):
        raise _cannot_add(f"This run {reason}", run)
    if (copy := run.path / DEMOS_FILE).exists() and not (DEMO_FILE.matches(copy) and is_run_copy(copy)):
        raise InputError(f"The run would keep its demos in {copy}, which is another file. Move that away.")
    settings = read_config(read) if read else settings_for(per_task_sources(source) or [source], config.read)
    demos = read_to_imitate(source, settings, select=None, episodes=None, backbone=config.encoder.backbone)
    return Addition(demos, trusted or config.trust_demos, settings.pool_anyway)


def with_added_demos(setup: Setup, run: Run, addition: Addition) -> Setup:
    """The networks keep their scales and relations, and the score keeps its yardstick."""
    env, config, target = setup.env, setup.config, setup.target
    assert isinstance(config, ImitationConfig) and target
    if env.spaces.task:
        raise _cannot_add("This run learns a family of tasks", run)
    own, trained = split_demos(run, None, env, spare=HELD_OUT_EPISODES)
    added = checked_aloud(addition.demos, env, refuse=not addition.trusted)
    own_keys, added_keys = own.episode_keys(), added.episode_keys()
    added = _new_episodes(added, is_known=np.isin(added_keys, own_keys[:trained]))
    _require_lessons(added, own.first(trained))
    _require_in_range(added, env.spaces.coding, addition.trusted)

    parts = {"the run's demos": own.first(trained), "the added demos": added}
    held_out = trained + np.flatnonzero(~np.isin(own_keys[trained:], added_keys))
    if len(held_out):  # last, where `irl recovery` looks for them
        parts["the run's held-out demos"] = own.picked(held_out)
    copy, read = str((run.path / DEMOS_FILE).resolve()), ReadConfig(max_gb=config.read.max_gb)
    config = replace(config, demos=copy, read=read, select=None, episodes=trained + added.episodes)
    config = replace(config, cloning=replace(config.cloning, restarts=0))  # a new clone would undo the actor
    demos = pooled(list(parts.values()), list(parts), addition.pool_anyway)

    used = chosen_demos(demos, config).first(config.episodes)
    expert = training_data(used, env.spaces, config, np.ones(used.episodes), env.time_limit, setup.base)
    if expert.relations and not config.encoder.related:
        log.warning(
            "Together the demos show relations, which the run's networks were built without. A new run on "
            "%s would use them, and may do far better.",
            copy,
        )
    log.info("The demos grow from %d to %d transitions.", len(target.expert.table), len(expert.table))
    expert = expert._replace(noise=target.expert.noise, destination=target.expert.destination, relations=None)
    return setup._replace(config=config, target=target._replace(expert=expert), demos=demos)


def _new_episodes(added: Demos, is_known: np.ndarray) -> Demos:
    """A log that has grown begins with episodes that the run has, and they would count twice."""
    if is_known.all():
        raise InputError("The run already has these demos. To go on with it, leave out --add-demos.")
    if not is_known.any():
        return added
    log.info("The run already has %d of the %d episodes, and adds the rest.", is_known.sum(), added.episodes)
    return added.picked(np.flatnonzero(~is_known))


def _require_lessons(added: Demos, own: Demos) -> None:
    """Pooled with the run's own, such demos would pass the checks that refuse them alone."""
    if added.intervened is not None and not added.intervened.any():
        raise InputError(
            "Only the steps that were taken over are imitated, and someone took over in none of the added "
            "ones. To imitate the policy's own steps, pass --read.intervened none."
        )
    if failed(added).all() and not failed(own).any():
        raise InputError(
            "All the added episodes are marked as failed, and the run imitates no failure. To learn from "
            "them anyway, pass --read.success none."
        )


def _require_in_range(added: Demos, coding: ActionCoding, trusted: bool) -> None:
    """On a device, the networks' outputs span only the range of the first demos."""
    if added.actions is None or coding.reach is None or coding.reach.margin is None:
        return
    imitated = slice(None) if added.intervened is None else added.intervened
    wanted = coding.flat(added.actions).clip(*coding.bounds)[imitated]
    learned = coding.flat(coding.decode(coding.encode(added.actions)))[imitated]
    clipped = (np.abs(learned - wanted) > CLIPPING_TOLERANCE * coding.scale).any(-1)
    if not clipped.any():
        return
    finding = (
        f"{clipped.sum()} of the {len(clipped)} added actions lie outside the range of the first demos, "
        "to which the run keeps on a device."
    )
    if clipped.mean() > MOST_CLIPPED and not trusted:
        raise InputError(
            f"{finding} Start a new run on the old demos and the added ones, or pass --trust-demos to "
            "learn them clipped."
        )
    log.warning("%s They are clipped.", finding)


def without_restarts(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Of a checkpoint's, those that the run has after the addition."""
    return {name: array for name, array in weights.items() if not name.startswith(f"{Restarts.name}.")}


def _cannot_add(reason: str, run: Run) -> InputError:
    return InputError(
        f"{reason}, and takes no more demos. Start a new one with all of them, and --start.actor {run.path}."
    )
