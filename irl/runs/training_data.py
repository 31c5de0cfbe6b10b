"""Chooses the rows and columns of the demos that a run learns from."""

import logging
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from irl.config import default
from irl.config.schema import ImitationConfig
from irl.config.usage import why_no_relations
from irl.core.proposing import proposal
from irl.core.protocols import Controller
from irl.core.spaces import Spaces
from irl.core.trees import take
from irl.demos.dataset import Demos
from irl.demos.destination import destination
from irl.demos.expert import ExpertData, expert_data
from irl.demos.noise import noise_columns
from irl.demos.pauses import pauses
from irl.demos.relations import find_relations
from irl.demos.source import listed
from irl.demos.transitions import Layout
from irl.io.progress import progress_bar

log = logging.getLogger(__name__)


def training_data(
    demos: Demos,
    spaces: Spaces,
    config: ImitationConfig,
    weights: np.ndarray,
    time_limit: int,
    base: Controller | None = None,
) -> ExpertData:
    """`weights` are the episodes'."""
    policy = config.policy
    layout: dict[str, Any] = {"chunk": policy.chunk}
    if "rewards" in config.method_row.needs:
        n_steps = getattr(config.method_settings, "n_steps", 1)
        layout |= {"gamma": config.gamma, "n_steps": max(n_steps, policy.chunk)}

    noise = _noise(demos, spaces, config)
    relations = find_relations(demos, spaces, noise) if seeks_relations(config) else None
    if config.end_last:
        demos = demos.ended_before(time_limit)
    if config.hold_last:
        demos = demos.held_until(time_limit)
    layout["proposals"] = proposals = _proposals(base, demos, spaces) if base else None
    settings = config.subsample, config.seed, policy.frames, policy.action_repeat, weights
    rows = partial(expert_data, demos, spaces, *settings, _pauses(demos, spaces, config, noise), **layout)

    if demos.actions is None or demos.has_successor.all():
        expert = rows()
    elif config.method == "bc" and not demos.has_successor.any():
        expert = rows(lone=True)
    else:
        expert = rows()._replace(with_lone_rows=rows(lone=True))
    if share := config.validation.share:
        expert = expert.holding_out(share, config.seed, spaces.tasks)
    if "destination" in config.method_row.needs:
        expert = expert._replace(destination=destination(demos, spaces))
    return expert._replace(
        noise=noise, relations=relations, mistakes=_mistakes(demos, spaces, config, proposals)
    )


def seeks_relations(config: ImitationConfig) -> bool:
    return config.relations != "none" and not why_no_relations(config)


def _proposals(base: Controller, demos: Demos, spaces: Spaces) -> np.ndarray:
    """As `Transitions` takes them. The base follows each episode, as it would in the env."""
    found = np.empty((2, demos.steps, spaces.action_size), np.float32)
    breaks = np.union1d(demos.episode_ends, np.flatnonzero(~demos.has_successor) + 1)
    for start, end in progress_bar("asking the base", len(breaks), "episode", pairwise([0, *breaks])):
        state = None
        for row in range(start, end):
            found[0, row], state = proposal(base, spaces, take(demos.observations, row), state, row == start)
        found[1, start:end] = found[0, [*range(start + 1, end), end - 1]]
        if demos.has_successor[end - 1]:
            last = take(take(demos.next_observations, np.array([end - 1])), 0)
            found[1, end - 1] = proposal(base, spaces, last, state, False)[0]
    return found


def _mistakes(
    demos: Demos, spaces: Spaces, config: ImitationConfig, proposals: np.ndarray | None
) -> np.ndarray | None:
    """A takeover also says that what the policy did just before it was wrong."""
    if demos.intervened is None or spaces.task:
        return None
    episode, leads_up = np.arange(demos.episodes).repeat(demos.lengths), np.zeros(demos.steps, bool)
    for ahead in range(1, default.LEAD_UP_STEPS + 1):
        leads_up[:-ahead] |= demos.intervened[ahead:] & (episode[ahead:] == episode[:-ahead])
    leads_up &= ~demos.intervened & demos.has_successor
    if not leads_up.any():
        return None
    wrong, policy = replace(demos, intervened=leads_up), config.policy
    layout = policy.frames, policy.action_repeat
    return expert_data(wrong, spaces, 1, config.seed, *layout, proposals=proposals).rows.numpy()


def _noise(demos: Demos, spaces: Spaces, config: ImitationConfig) -> np.ndarray:
    if demos.actions is None or config.keep_noise:
        return np.zeros(spaces.obs_size, bool)
    policy = config.policy
    noise = noise_columns(demos, spaces, Layout(policy.frames, policy.action_repeat, policy.chunk))
    if noise.any():
        message = "Ignoring observed columns that hold only noise: %s. --keep-noise uses them."
        log.info(message, listed(np.flatnonzero(noise)))
    return noise


def _pauses(demos: Demos, spaces: Spaces, config: ImitationConfig, noise: np.ndarray) -> np.ndarray | None:
    if demos.actions is None or config.keep_pauses:
        return None
    paused = pauses(demos, spaces, noise, memory=(config.policy.frames - 1) * config.policy.action_repeat)
    if paused.any():
        message = (
            "Skipping %d steps of pauses, in which a policy would wait for ever. --keep-pauses uses them."
        )
        log.info(message, paused.sum())
    return paused
