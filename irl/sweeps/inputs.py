"""A run's input files, known by what it reads from them and not by where they lie."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from irl import bundled
from irl.config.schema import ImitationConfig
from irl.core.trees import named_leaves
from irl.demos.dataset import Demos
from irl.demos.families import per_task_sources
from irl.demos.loading import read_demos
from irl.demos.points import names_shape, read_points
from irl.errors import InputError
from irl.policies.sb3.archive import find_archive, load_sb3
from irl.rewards.saved import REWARD_FILE
from irl.runs import folder as runs
from irl.tasks.family import TASK

Digests = dict[str, str]  # by the dotted name of the setting


def demos_of(asked: ImitationConfig) -> Demos | None:
    if not asked.demos:
        return None
    episodes = asked.episodes if asked.select is None else None
    if asked.matches_points:
        return read_points(asked.demos, asked.read, episodes)
    demos = read_demos(asked.demos, asked.read, episodes)
    is_family = isinstance(demos.observations, dict) and TASK in demos.observations
    if asked.episodes and is_family and not per_task_sources(asked.demos):  # it counts for each task
        return read_demos(asked.demos, asked.read)
    return demos


def digests(asked: ImitationConfig) -> Digests:
    return demo_digests(asked, demos_of(asked)) | model_digests(asked)


def demo_digests(asked: ImitationConfig, demos: Demos | None) -> Digests:
    if demos is None or names_shape(asked.demos):
        return {}
    parts = ["observations", "next_observations", "actions", "rewards", "terminated", "episode_ends"]
    if asked.select is not None:  # otherwise the marks decide nothing
        parts.append("success")
    tree = {part: getattr(demos, part) for part in parts if getattr(demos, part) is not None}
    return {"demos": _digest([leaf for _, leaf in named_leaves(tree, "")], demos.env_id, demos.env_kwargs)}


def model_digests(asked: ImitationConfig) -> Digests:
    """Of a run folder, only the file that is read counts. A function or a bundled expert has its name."""
    sources = {
        "expert": (asked.expert, runs.POLICY_FILE),
        "base": (asked.base, runs.POLICY_FILE),
        "reward": (asked.reward, REWARD_FILE),
        "start.actor": (asked.start.actor, runs.POLICY_FILE),
        "start.critic": (asked.start.critic, runs.CHECKPOINT_FILE),
        "start.encoder": (asked.start.encoder, ""),
    }
    found = {key: _model_digest(key, name, inner) for key, (name, inner) in sources.items() if name}
    return {key: digest for key, digest in found.items() if digest}


def _model_digest(key: str, name: str, inner: str) -> str | None:
    path = Path(name, inner)
    if not path.is_file():
        path = Path(name)
        if key in ("expert", "base") and name not in bundled.experts() and (archive := find_archive(path)):
            statistics = load_sb3(archive, None).statistics  # they lie in a file beside the zip
            return _digest([part for parts in statistics.values() for part in parts], _file_digest(archive))
    if path.is_file():
        return _file_digest(path)
    if name in bundled.experts() or (":" in name and not path.is_absolute()):
        return None
    raise InputError(
        f"{key} names {name}, which " + (f"has no {inner}." if path.is_dir() else "does not exist.")
    )


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _digest(arrays: Iterable[Any], *details: object) -> str:
    digest = hashlib.sha256(repr(details).encode())
    for array in map(np.ascontiguousarray, arrays):
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    return f"sha256:{digest.hexdigest()}"
