"""Demos as a run reads them: with every input that their file has, and without its failures."""

import logging
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from irl.config.agents import EncoderConfig
from irl.config.fields import Settings
from irl.config.reading import ReadConfig
from irl.config.schema import ImitationConfig
from irl.config.validation import validate
from irl.demos.assemble.episodes import NoBoundaries
from irl.demos.assemble.stacks import is_smooth
from irl.demos.dataset import Demos
from irl.demos.loading import DemoSource, read_lean
from irl.demos.pooling import named
from irl.demos.selection import ALL, NOT_FAILED, Terms, decides_on_failures, failed, selected, weighted
from irl.demos.source import EpisodeDoubt, listed
from irl.demos.stated import require_no_doubts, unread_note
from irl.demos.tasks import is_labelled
from irl.errors import InputError

log = logging.getLogger(__name__)


def read_to_learn(source: DemoSource, asked: ImitationConfig, at_most: int | None) -> tuple[Demos, Settings]:
    """The demos, and the settings that they call for. A run stores those, to find its rows again."""
    settled: Settings = {}
    read, filmed = asked.read, bool(asked.encoder.backbone)
    try:
        demos = read_lean(source, read, at_most, filmed)
    except NoBoundaries:
        if not _clones_single_steps(asked):
            raise
        demos, read = _without_boundaries(source, read)
        settled["read"] = {"pairs": read.pairs, "split_at_jumps": read.split_at_jumps}
    require_no_doubts(demos, harmless=(EpisodeDoubt,) if _clones_single_steps(asked) else ())
    if demos.unread:
        raise InputError(unread_note(demos.unread))

    # The first episodes of a file need not be the first that are chosen.
    marked_family = is_labelled(demos) and (demos.success is not None or bool(demos.tasks))
    imitates = "rewards" not in asked.method_row.needs
    select: Terms | None = asked.select
    if asked.episodes and select is None and (marked_family or (imitates and failed(demos).any())):
        demos = read_lean(source, read, filmed=filmed) if at_most else demos
        settled["select"] = [NOT_FAILED if imitates and not failed(demos).all() else ALL]
    if imitates and (terms := _without_failures(demos, select)) != select:
        settled["select"] = terms
    if len(demos.tasks) > 1:
        _name_tasks(weighted(selected(demos, settled.get("select", select)), asked.weights).tasks)
    return demos, settled


def read_to_imitate(
    source: DemoSource,
    read: ReadConfig,
    select: Terms | None,
    episodes: int | None,
    backbone: str | None = None,
) -> Demos:
    """The chosen episodes, for a learner that stores no settings. For a `backbone`, no video is decoded."""
    asked = ImitationConfig(read=read, select=None if select is None else tuple(select), episodes=episodes)
    asked = replace(asked, encoder=EncoderConfig(backbone=backbone))
    demos, settled = read_to_learn(source, asked, episodes if select is None else None)
    return selected(demos, settled.get("select", select)).first(episodes).with_arrays()


def read_to_compare(source: DemoSource, read: ReadConfig, select: Any, filmed: bool = False) -> Demos:
    """The episodes that training would imitate."""
    demos = read_lean(source, read, filmed=filmed)
    return selected(demos, _without_failures(demos, validate({"select": select}, ImitationConfig).select))


def _without_failures(demos: Demos, select: Terms | None) -> Any:
    """The selection, narrowed so that no failure is imitated unless the user asks for it."""
    if not failed(demos).any() or decides_on_failures(select):
        return select
    chosen = selected(demos, select)
    failures = failed(chosen)
    if failures.all():
        # The marks then tell no episode from another, and the verdict says that the demos fail.
        log.warning(
            "All %d episodes are marked as failed, so there is no success to imitate.", chosen.episodes
        )
        return select
    if not failures.any():
        return select
    log.warning(
        "Marked as failed, and so left out: %d of %d, %s. To use them too, add --select %s.",
        np.count_nonzero(failures),
        chosen.episodes,
        named(chosen, failures),
        ALL,
    )
    return [*(select or ()), NOT_FAILED]


def _name_tasks(tasks: tuple[str, ...]) -> None:
    if len(tasks) > 1:
        log.warning(
            "The episodes are of %d tasks, so the policy is given {'observation': ..., 'task': N}: %s. To "
            "take them as one task, pass --read.without '*task*'.",
            len(tasks),
            listed(f"{number} for {name!r}" for number, name in enumerate(tasks)),
        )


def _clones_single_steps(asked: ImitationConfig) -> bool:
    """Whether nothing that is learned depends on where episodes end."""
    by_cloning = asked.offline and not asked.has_agent and "rewards" not in asked.method_row.needs
    by_episode = asked.episodes or asked.select
    return by_cloning and not by_episode and asked.policy.frames == asked.policy.chunk == 1


def _without_boundaries(source: DemoSource, read: ReadConfig) -> tuple[Demos, ReadConfig]:
    """Rows that follow one another are kept as transitions, which the checks can hold against the env."""
    as_pairs, as_walks = replace(read, pairs=True), replace(read, split_at_jumps=True)
    pairs = read_lean(source, as_pairs)
    if is_smooth(pairs.observations):
        with suppress(NoBoundaries):
            return read_lean(source, as_walks), as_walks
    return pairs, as_pairs
