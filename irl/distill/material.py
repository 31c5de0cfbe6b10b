"""What a run holds for distilling: its demos, its policy, and the replay of the way there."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from irl.compile.backend import Backend
from irl.config.schema import NO_ENV, ImitationConfig
from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.demos.expert import ExpertData, expert_data
from irl.demos.selection import failed
from irl.distill.columns import Choice
from irl.distill.ranking import Episodes, Ranking, encoded, joined, past, play_spoiled, single_steps
from irl.envs.factory import EnvFactory, EnvSource
from irl.errors import InputError
from irl.evaluation.rollouts import Episode
from irl.nets.encoders import OwnEncoder
from irl.nets.normalizer import Recut
from irl.policies.loading import PolicySource
from irl.policies.planning import PlanningPolicy
from irl.policies.trained import TrainedPolicy
from irl.replay.buffer import Replay
from irl.runs.advice import DISTILLED_COLUMNS
from irl.runs.folder import CHECKPOINT_FILE, CHECKPOINT_FORMAT, Run
from irl.runs.own_demos import imitation_config, own_demos, split_demos
from irl.runs.revisiting import Revisited, revisiting
from irl.runs.target import Target

log = logging.getLogger(__name__)

MOST_DEMOS = 500  # episodes, evenly spread over a long log
PLAYED_STEPS = 25_000  # about, which decides whether the policy is worth compiling


class Trained(NamedTuple):
    target: Target  # the demos
    past: dict[str, Episodes]  # the learner's early play


class Material(NamedTuple):
    config: ImitationConfig
    env: EnvFactory
    target: Target
    names: list[str]  # of the observation's columns, and then the action's
    ranking: Ranking
    played: list[Episode]
    wanted_ends: Tensor | None  # the last observations of the demos, where most of them terminate
    unread: np.ndarray  # marks the named columns that the reward may not read
    recut: Recut | None = None  # of the run's angles, which the ranking has been through

    @property
    def destination(self) -> Batch:
        """Where the demos are heading: their last third, with their wanted ends as its states if any."""
        late = joined(self.ranking.kinds["late"])
        if (ends := self.wanted_ends) is None:
            return late
        return late._replace(obs=ends[torch.arange(len(late.obs)) % len(ends)])


@contextmanager
def opened(
    run: Run,
    env: EnvSource | None,
    network: OwnEncoder | None,
    random_actions: bool = False,
    base: PolicySource | None = None,
) -> Iterator[Revisited]:
    """A run that cannot be distilled is refused here, before anything is played."""
    config = imitation_config(run)
    if config.reads_motion:
        raise InputError(f"{run.path} learned from windows of motion, and distilling needs whole demos.")
    if config.env == NO_ENV:
        raise InputError(f"{run.path} learned without an env, and distilling plays in one. Train with it.")
    with revisiting(run, env, network, random_actions, base) as source:
        spaces = source.env.spaces
        if spaces.images or spaces.backbone:
            raise InputError("A distilled reward is a sum over columns, so it cannot read images.")
        if spaces.obs_size > DISTILLED_COLUMNS:
            raise InputError(
                f"A distilled reward reads up to {DISTILLED_COLUMNS} columns, and {source.env.name} has "
                f"{spaces.obs_size}. For a reward of so many, train with --method airl."
            )
        yield source


def gather(
    source: Revisited, seed: int, columns: Choice, trained: Trained | None = None, budget: float = math.inf
) -> Material:
    """A run that is still in memory gives what it has `trained`. `budget` limits the steps to play."""
    run, env, spaces = source.run, source.env, source.env.spaces
    config = imitation_config(run)
    target, learned = trained or _from_checkpoint(run, config, spaces)
    expert = _demos_to_rank(run, config, env, target)
    played = play_spoiled(_for_playing(source.policy, run), env, seed, budget)

    recut = source.policy.actor.normalizer.recut
    if recut and not recut.turns.any():
        recut = None

    def seen(episodes: Iterable[Batch]) -> Episodes:
        if recut is None:
            return list(episodes)
        return [one._replace(obs=recut(one.obs), next_obs=recut(one.next_obs)) for one in episodes]

    episodes = [one for own in played.values() for one in own]
    ranking = Ranking(seen(_episodes(expert, spaces)), seen(encoded(one[:1], spaces) for one in episodes))
    del played["policy"]  # it may be as good as the demos
    ranking.add_worse({name: seen(encoded(one, spaces) for one in own) for name, own in played.items()})
    ranking.add_worse({name: seen(own) for name, own in learned.items()})
    if env.gate.open and not learned:
        log.warning(
            "The run kept none of its early play. If its reward is exploited, use `irl distill --rounds 2`."
        )
    ends = expert.ends.flatten(0, -2) if expert.ends is not None and expert.end_share > 0.5 else None
    if recut and ends is not None:
        ends = recut(ends)
    unread = columns.unread(ranking.kinds)
    return Material(config, env, target, columns.names, ranking, episodes, ends, unread, recut)


def _from_checkpoint(run: Run, config: ImitationConfig, spaces: Spaces) -> Trained:
    """The rest of the replay is freed on return."""
    with CHECKPOINT_FORMAT.read(run.path / CHECKPOINT_FILE) as saved:
        target = Target.restored(saved["target"], spaces, config.policy.frames)
        replay = Replay(Table.holding(saved["training"]["replay"].pop("rows")), config.n_envs)
        replay.added = saved["training"]["replay"]["added"]
    return Trained(target, past(replay, spaces, "past"))


def column_names(source: Revisited) -> list[str]:
    """If the demos' file has gone, that costs the reward nothing but its names."""
    run, env = source.run, source.env
    try:
        given = own_demos(run, None, env, at_most=1).columns
    except InputError:
        given = {}
    actions = given.get("actions", [])
    if len(actions) != env.spaces.action_size:
        actions = [f"action {index}" for index in range(env.spaces.action_size)]
    return [*env.spaces.column_names(given.get("observations", [])), *actions]


def _has_takeovers(run: Run, env: EnvFactory) -> bool:
    with suppress(InputError):
        return own_demos(run, None, env, at_most=1).intervened is not None
    return False


def _for_playing(policy: TrainedPolicy, run: Run) -> TrainedPolicy:
    if isinstance(policy, PlanningPolicy):
        return policy.planning_on(run.path) if policy.awaited else policy
    if type(policy) is not TrainedPolicy:
        return policy
    return TrainedPolicy(policy.actor, policy.origin, Backend(policy.actor.device, "auto"), PLAYED_STEPS)


def _episodes(demos: ExpertData, spaces: Spaces) -> Episodes:
    assert demos.episodes is not None
    spread = np.unique(np.linspace(0, demos.episodes.max(), MOST_DEMOS).round())
    batches = (demos.batch(np.flatnonzero(demos.episodes == number), spaces) for number in spread)
    return [single_steps(batch, spaces) for batch in batches]


def _demos_to_rank(run: Run, config: ImitationConfig, env: EnvFactory, target: Target) -> ExpertData:
    """The checkpoint's, unless it is too old to say where they end, or holds failures or takeovers.

    A method that learns from rewards trains on failures too, and they must not rank highest. Takeovers show
    where the task ends only if they last to the end.
    """
    has_failures = "rewards" in config.method_row.needs and 0 < (target.success_rate or 0) < 1
    if target.expert.episodes is not None and not (has_failures or _has_takeovers(run, env)):
        return target.expert
    try:
        demos, trained = split_demos(run, None, env, spare=0)
    except InputError as error:
        raise InputError(f"To be distilled, this run needs its demos at {config.demos}.") from error
    used = demos.first(trained)
    if has_failures:
        used = used.picked(np.flatnonzero(~failed(used)))
    if used.intervened is not None:
        if not (seen_through := np.flatnonzero(used.intervened[used.episode_ends - 1])).size:
            raise InputError(
                "No takeover lasts to the end of its episode, so none shows where the task ends."
            )
        used = used.picked(seen_through)
    return expert_data(used, env.spaces, config.subsample, config.seed, 1, config.policy.action_repeat)
