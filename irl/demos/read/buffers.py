"""Replay buffers: rings of rows, some of them unused, with a counter for the next one to be written."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from irl.core.trees import map_leaves, named_leaves, take
from irl.demos.assemble.names import role_of
from irl.demos.source import Record, Source
from irl.errors import InputError

_CURSORS, _SIZES = ("pos", "ptr", "idx", "position", "_p", "_next_idx"), ("size", "_n")
_RENAMED = {"obs2": "next_obs", "not_dones": "not_done"}
_STANDARDISED = {"obs": ("_observations", "_next_obs"), "acts": ("_actions",)}


def read_buffer(content: Record, format: str) -> Source | None:
    """None for anything but a buffer of arrays."""
    if "_observations" in content:
        return _rl_swiss(content, {})
    if isinstance(train := content.get("train"), Mapping) and "_observations" in train:
        return _rl_swiss(train, content)
    cursor, size = _counter(content, _CURSORS), _counter(content, _SIZES)
    if cursor is None or (size is None and "full" not in content):
        return None
    arrays = {_plain_name(key): value for key, value in content.items() if _is_rows(value)}
    observed = next((value for key, value in arrays.items() if role_of(key) == "observations"), None)
    if observed is None:
        return None
    capacity = min(len(leaf) for _, leaf in named_leaves(observed, ""))
    size = (capacity if content["full"] else cursor) if size is None else size
    if not 0 <= cursor <= size <= capacity or size not in (cursor, capacity):
        return None
    if content.get("generator_ready") or content.get("optimize_memory_usage"):
        raise InputError(
            "It is a Stable-Baselines3 buffer whose rows were rearranged. To make demos from its model, "
            "use `irl record`."
        )

    rows = np.roll(np.arange(size), -cursor)
    ring = {key: value for key, value in arrays.items() if _has_rows(value, capacity)}
    record, notes = take(ring, rows), [f"It is a replay buffer, with {size} of its {capacity} rows in use."]
    if "not_done" in record:
        record["done"] = record.pop("not_done") == 0
    if size == capacity and cursor:
        notes.append("Its oldest rows were overwritten, so the first episode may lack its start.")
    envs = _counter(content, ("n_envs",))
    if envs is None or any(leaf.shape[1:2] != (envs,) for _, leaf in named_leaves(record, "")):
        return Source(format, [record], assumptions=tuple(notes))
    record |= _unscaled_actions(content, record, notes)
    parts = (take(record, np.s_[:, env]) for env in range(envs))
    return Source("stable-baselines", parts, episodic=True, assumptions=tuple(notes))


def oldest_first(items: Any, owner: Record) -> Any:
    """A ring that is kept as a list, beside its counter."""
    cursor = _counter(owner, _CURSORS)
    return items[cursor:] + items[:cursor] if isinstance(items, list) and cursor else items


def _counter(content: Record, names: tuple[str, ...]) -> int | None:
    values = map(content.get, names)
    return next((int(value) for value in values if isinstance(value, int | np.integer)), None)


def _plain_name(key: Any) -> str:
    name = re.sub(r"_(buf|buffer|memory)$", "", str(key))
    return _RENAMED.get(name, name)


def _is_rows(value: Any) -> bool:
    parts = list(value.values()) if type(value) is dict else [value]
    return bool(parts) and all(isinstance(part, np.ndarray) and part.ndim for part in parts)


def _has_rows(value: Any, rows: int) -> bool:
    return all(len(leaf) == rows for _, leaf in named_leaves(value, ""))


def _unscaled_actions(content: Record, record: Record, notes: list[str]) -> dict[str, np.ndarray]:
    """Stable-Baselines3's off-policy algorithms store a Box's actions scaled to [-1, 1]."""
    space = content.get("action_space")
    if "timeouts" not in record or not isinstance(space, Mapping) or "low" not in space:
        return {}
    middle, reach = np.ravel(space["high"] + space["low"]) / 2, np.ravel(space["high"] - space["low"]) / 2
    if np.abs(record["actions"]).max(initial=0) > 1 or (not middle.any() and (reach == 1).all()):
        return {}
    notes.append("Stable-Baselines3 stores actions scaled to [-1, 1], which is undone.")
    return {"actions": middle + reach * record["actions"]}


def _rl_swiss(buffer: Record, beside: Record) -> Source:
    """A ring of rl_swiss or rlkit. `_traj_endpoints` maps each episode's first row to one past its last."""
    size = int(buffer["_size"])
    names = ("_observations", "_next_obs", "_actions", "_rewards", "_terminals", "_timeouts")
    arrays = {name: buffer[name] for name in names if buffer.get(name) is not None}
    capacity = min(len(leaf) for _, leaf in named_leaves(arrays, ""))
    spans = [(int(start), int(end)) for start, end in (buffer.get("_traj_endpoints") or {}).items()]
    if not 0 <= size <= capacity or any(not 0 <= row <= size for span in spans for row in span):
        raise InputError(f"Its _size of {size} or its _traj_endpoints do not fit its {capacity} rows.")
    # A full ring's oldest row is the next to be overwritten.
    oldest = int(buffer.get("_top", 0)) if size == capacity else 0
    record = map_leaves(lambda leaf: np.roll(leaf[:size], -oldest, axis=0), arrays)
    if spans:
        record["episode_ends"] = (np.ravel(spans) - oldest) % max(size, 1)

    notes = ["The episodes under 'test' are left out."] if beside.get("test") is not None else []
    for name, keys in _STANDARDISED.items():
        mean, std = beside.get(f"{name}_mean"), beside.get(f"{name}_std")
        if mean is not None and std is not None:
            notes.append(f"Values were standardised by {name}_mean and {name}_std, which is undone.")
            for key in record.keys() & keys:
                record[key] = map_leaves(
                    lambda leaf, shift, scale: leaf * scale + shift, record[key], mean, std
                )
    return Source("rl_swiss", [record], assumptions=tuple(notes))
