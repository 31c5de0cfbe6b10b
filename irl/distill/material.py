"""What a run holds for distilling: its demos, its policy, and the replay of the way there."""

import logging
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from irl.compile.backend import Backend
from irl.config.schema import NO_ENV, ImitationConfig
from irl.core.batch import Batch
from irl.core.spaces import Spaces
from irl.core.table import Table
from irl.demos.check.shapes import fit_to_env
from irl.demos.expert import ExpertData, expert_data
from irl.demos.families import first_of_each, for_tasks
from irl.distill.ranking import Episodes, Played, Ranking, encoded, joined, past, play_spoiled, single_steps
from irl.envs.factory import EnvFactory, EnvSource
from irl.errors import InputError
from irl.nets.encoders import OwnEncoder
from irl.policies.planning import PlanningPolicy, load_trained
from irl.policies.trained import TrainedPolicy
from irl.recovery.behaviour import own_demos
from irl.replay.buffer import Replay
from irl.runs.folder import CHECKPOINT_FILE, CHECKPOINT_FORMAT, POLICY_FILE, Run, own_env, require_random_play
from irl.runs.target import Target

log = logging.getLogger(__name__)

MOST_DEMOS = 500  # episodes, evenly spread over a long log
PLAYED_STEPS = 25_000  # about, which decides whether the policy is worth compiling


class Material(NamedTuple):
    run: Run
    config: ImitationConfig
    env: EnvFactory
    target: Target
    names: list[str]  # of the observation's columns, and then the action's
    ranking: Ranking
    played: list[Played]
    wanted_ends: Tensor | None  # the last observations of the demos, where most of them terminate

    @property
    def destination(self) -> Batch:
        """Where the demos are heading: their last third, with their wanted ends as its states if any."""
        late = joined(self.ranking.kinds["late"])
        if (ends := self.wanted_ends) is None:
            return late
        return late._replace(obs=ends[torch.arange(len(late.obs)) % len(ends)])


def gather(
    folder: Run, env: EnvSource | None, network: OwnEncoder | None, seed: int, random_actions: bool = False
) -> Material:
    config = folder.config
    if not isinstance(config, ImitationConfig) or config.matches_points:
        raise InputError(f"{folder.path} did not learn from episodes of demos, which a reward is fitted to.")
    if config.reads_motion:
        raise InputError(f"{folder.path} learned from windows of motion, and distilling needs whole demos.")
    if config.env == NO_ENV:
        raise InputError(f"{folder.path} learned without an env, and distilling plays in one. Train with it.")
    require_random_play(folder, random_actions)
    factory = own_env(folder, env)
    if factory.spaces.images:
        raise InputError("A distilled reward is a sum over columns, so it cannot read images.")
    with CHECKPOINT_FORMAT.read(folder.path / CHECKPOINT_FILE) as saved:
        spaces = Spaces.restored(saved["spaces"])
        spaces.require_same(factory.spaces, "The run")
        factory.spaces = spaces = factory.spaces.with_offset(spaces.offset)
        target = Target.restored(saved["target"], spaces, config.policy.frames)
        replay = Replay(Table.holding(saved["training"]["replay"]["rows"]), config.n_envs)
        replay.added = saved["training"]["replay"]["added"]
    with factory.make() as world:
        played = play_spoiled(_policy(folder, network), world, seed)

    expert = _read_again(folder, config, factory) if target.expert.episodes is None else target.expert
    demos, episodes = _episodes(expert, spaces), [one for own in played.values() for one in own]
    ranking = Ranking(demos, starts=[encoded(one.steps[:1], spaces) for one in episodes])
    del played["policy"]  # it may be as good as the demos
    ranking.add_worse({name: [encoded(one.steps, spaces) for one in own] for name, own in played.items()})
    ranking.add_worse(learned := past(replay, spaces, "past"))
    if not learned:
        log.warning("The run has kept none of its early play. If the reward is exploited, add --rounds 2.")
    names = _names(spaces, _names_in_demos(folder, config))
    ends = expert.ends.flatten(0, -2) if expert.ends is not None and expert.end_share > 0.5 else None
    return Material(folder, config, factory, target, names, ranking, episodes, ends)


def _names_in_demos(run: Run, config: ImitationConfig) -> list[str]:
    """None where their file has gone, which costs the reward nothing but its names."""
    try:
        provenance = own_demos(run, config, None, at_most=1).provenance
    except InputError:
        return []
    return provenance.get("keys", {}).get("observations", [])


def _names(spaces: Spaces, named: list[str]) -> list[str]:
    """The demos' own are `named`, and count if each column has one."""
    names = []
    for part in spaces.parts:
        stem, size = "/".join(map(str, part.path)), part.columns.stop - part.columns.start
        if not stem:
            names += [f"column {index}" for index in range(size)]
        else:
            plain = size == 1 and isinstance(part.space, Box)
            names += [stem] if plain else [f"{stem}[{index}]" for index in range(size)]
    if len(spaces.parts) == 1 and len(named) == spaces.obs_size > 1:
        names = named
    return [*names, *(f"action {index}" for index in range(spaces.action_size))]


def _policy(run: Run, network: OwnEncoder | None) -> TrainedPolicy:
    policy = load_trained(run.path / POLICY_FILE, network)
    if isinstance(policy, PlanningPolicy):
        return policy.planning_on(run.path) if policy.awaited else policy
    return TrainedPolicy(policy.actor, policy.origin, Backend(policy.actor.device, "auto"), PLAYED_STEPS)


def _episodes(demos: ExpertData, spaces: Spaces) -> Episodes:
    assert demos.episodes is not None
    spread = np.unique(np.linspace(0, demos.episodes.max(), MOST_DEMOS).round())
    batches = (demos.batch(np.flatnonzero(demos.episodes == number), spaces) for number in spread)
    return [single_steps(batch, spaces) for batch in batches]


def _read_again(run: Run, config: ImitationConfig, env: EnvFactory) -> ExpertData:
    """An earlier release's checkpoint does not say where the demos end."""
    spaces = env.spaces
    try:
        demos = own_demos(run, config, None, config.episodes and config.episodes * spaces.tasks)
    except InputError as error:
        raise InputError(f"A run of an earlier release needs its demos at {config.demos}.") from error
    used = first_of_each(for_tasks(demos, spaces, env.name), config.episodes, spaces)
    used, _ = fit_to_env(used, spaces, env.time_limit, env.name)
    return expert_data(used, spaces, config.subsample, config.seed, 1, config.policy.action_repeat)
