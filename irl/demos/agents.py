"""Demos of several agents, from each one's recording of the same episodes."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from irl.demos.dataset import Demos
from irl.demos.source import listed
from irl.errors import InputError


def per_agent_sources(source: Any) -> dict[str, Any]:
    """The entries of a mapping from agents to files or Demos. Otherwise empty."""
    items = source.items() if isinstance(source, Mapping) else ()
    is_per_agent = all(isinstance(own, str | os.PathLike | Demos) for _, own in items)
    return {str(agent): own for agent, own in items} if is_per_agent else {}


def side_by_side(agents: dict[str, Demos]) -> Demos:
    """As if recorded on the team's env."""
    first_name, first = next(iter(agents.items()))
    for name, own in agents.items():
        if not np.array_equal(own.episode_ends, first.episode_ends):
            raise InputError(
                f"The agents' demos must cover the same steps of the same episodes. Those of {name} "
                f"have the lengths {listed(own.lengths)}, and those of {first_name} {listed(first.lengths)}."
            )

    def each(array: str) -> dict[str, Any] | None:
        arrays = {name: getattr(own, array) for name, own in agents.items()}
        return None if any(own is None for own in arrays.values()) else arrays

    def merged(array: str, reduce: Any) -> Any:
        return (arrays := each(array)) and reduce(list(arrays.values()), axis=0)

    return replace(
        first,
        observations=each("observations"),
        next_observations=each("next_observations"),
        actions=each("actions"),
        rewards=merged("rewards", np.mean),
        success=merged("success", np.min),
        intervened=merged("intervened", np.all),
        has_successor=merged("has_successor", np.all),
        terminated=merged("terminated", np.all),
        truncated=merged("truncated", np.any),
        provenance={"agents": {name: own.provenance for name, own in agents.items()}},
        format="memory",
        columns={},
        tasks=(),
        unread=tuple(dict.fromkeys(name for own in agents.values() for name in own.unread)),
        assumptions=tuple(dict.fromkeys(note for own in agents.values() for note in own.assumptions)),
        doubts=tuple(dict.fromkeys(doubt for own in agents.values() for doubt in own.doubts)),
    )
