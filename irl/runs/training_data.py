"""Chooses the rows and columns of the demos that a run learns from."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from irl.config import default
from irl.config.schema import ImitationConfig
from irl.config.usage import why_no_relations
from irl.core.spaces import Spaces
from irl.demos.dataset import Demos
from irl.demos.expert import ExpertData, expert_data
from irl.demos.noise import noise_columns
from irl.demos.pauses import pauses
from irl.demos.relations import Relations, find_relations
from irl.demos.source import listed
from irl.demos.transitions import Layout

log = logging.getLogger(__name__)


def training_data(
    demos: Demos, spaces: Spaces, config: ImitationConfig, weights: np.ndarray, time_limit: int
) -> ExpertData:
    """`weights` are the episodes'."""
    policy = config.policy
    layout: dict[str, Any] = {"chunk": policy.chunk}
    if "rewards" in config.method_row.needs:
        n_steps = getattr(config.method_settings, "n_steps", 1)
        layout |= {"gamma": config.gamma, "n_steps": max(n_steps, policy.chunk)}

    noise = _noise(demos, spaces, config)
    relations = _relations(demos, spaces, config, noise)
    if config.hold_last:
        demos = demos.held_until(time_limit)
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
    return expert._replace(noise=noise, relations=relations, mistakes=_mistakes(demos, spaces, config))


def _mistakes(demos: Demos, spaces: Spaces, config: ImitationConfig) -> np.ndarray | None:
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
    return expert_data(wrong, spaces, 1, config.seed, policy.frames, policy.action_repeat).rows.numpy()


def _noise(demos: Demos, spaces: Spaces, config: ImitationConfig) -> np.ndarray:
    if demos.actions is None or config.keep_noise:
        return np.zeros(spaces.obs_size, bool)
    policy = config.policy
    noise = noise_columns(demos, spaces, Layout(policy.frames, policy.action_repeat, policy.chunk))
    if noise.any():
        message = "Ignoring observed columns that hold only noise: %s. --keep-noise uses them."
        log.info(message, listed(np.flatnonzero(noise)))
    return noise


def _relations(demos: Demos, spaces: Spaces, config: ImitationConfig, noise: np.ndarray) -> Relations | None:
    if config.relations == "none" or why_no_relations(config):
        return None
    relations = find_relations(demos, spaces, noise)
    if relations:
        found = " ".join(relations.in_words(spaces.column_names(demos.columns.get("observations", []))))
        log.info("%s --relations none keeps the columns as they are.", found)
    return relations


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
