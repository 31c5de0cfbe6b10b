"""Several recordings of one env, as one set of demos."""

from dataclasses import replace
from typing import Any

import numpy as np

from irl.demos.agreement import joined_as_stated
from irl.demos.dataset import Demos
from irl.demos.source import listed
from irl.errors import InputError

FILES = "files"  # in the provenance of pooled demos: the name and number of episodes of each recording


def pooled(parts: list[Demos], names: list[str], anyway: bool) -> Demos:
    """Their episodes, one recording after another. Rewards that only some have are NaN in the rest."""
    if any(part.rewards is not None for part in parts):
        parts = [replace(p, rewards=np.full(p.steps, np.nan)) if p.rewards is None else p for p in parts]
    try:
        demos = joined_as_stated([_shaped_like(parts[0], part) for part in parts], names, anyway)
    except InputError as error:
        raise InputError(f"The demos cannot be pooled. {error}") from error
    files = [
        {"name": name, "episodes": part.episodes, "provenance": part.provenance}
        for name, part in zip(names, parts, strict=True)
    ]
    naming, formats = next((part for part in parts if part.env_id), parts[0]), {part.format for part in parts}
    return replace(
        demos,
        places=np.arange(demos.episodes),
        env_id=naming.env_id,
        env_kwargs=naming.env_kwargs,
        provenance={FILES: files},
        format=formats.pop() if len(formats) == 1 else "memory",
    )


def file_names(demos: Demos) -> list[str]:
    """Empty unless the demos were pooled."""
    return [file["name"] for file in demos.provenance.get(FILES, [])]


def file_of_episodes(demos: Demos) -> np.ndarray:
    ends = np.cumsum([file["episodes"] for file in demos.provenance.get(FILES, [])])
    return ends.searchsorted(demos.numbers, side="right")


def recounted(demos: Demos) -> dict[str, Any]:
    """The provenance for a file, which numbers anew the episodes that a selection has kept."""
    if not (files := demos.provenance.get(FILES)):
        return demos.provenance
    counts = np.bincount(file_of_episodes(demos), minlength=len(files)).tolist()
    return demos.provenance | {FILES: [file | {"episodes": n} for file, n in zip(files, counts, strict=True)]}


def named(demos: Demos, episodes: np.ndarray) -> str:
    """For a message: the episodes that are marked true, with their files."""
    text = f"{'episodes' if episodes.sum() > 1 else 'episode'} {listed(demos.numbers[episodes])}"
    if not (names := file_names(demos)):
        return text
    return f"{text} (of {', '.join(names[file] for file in np.unique(file_of_episodes(demos)[episodes]))})"


def _shaped_like(first: Demos, demos: Demos) -> Demos:
    """One file holds a single value as [T], and another as [T, 1]."""

    def alike(model: Any, tree: Any) -> Any:
        shapes = {getattr(leaf, "shape", (0, 0))[1:] for leaf in (model, tree)}
        return tree.reshape(len(tree), *model.shape[1:]) if shapes == {(), (1,)} else tree

    names = ("observations", "next_observations", "actions")
    return replace(demos, **{name: alike(getattr(first, name), getattr(demos, name)) for name in names})
