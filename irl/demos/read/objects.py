"""Python objects, from a pickle, a joblib, torch or JSON file, or memory."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from irl.demos.assemble.boundaries import MARKS
from irl.demos.assemble.clocks import stated_rate
from irl.demos.assemble.fields import from_tensor
from irl.demos.assemble.names import role_of
from irl.demos.read.buffers import oldest_first, read_buffer
from irl.demos.source import Record, Source, listed, natural_order
from irl.errors import InputError
from irl.io.unpickling import StandIn

# What a tuple holds, by its length.
_TUPLES = {
    2: ("observations", "actions"),
    3: ("observations", "actions", "rewards"),
    5: ("observations", "actions", "rewards", "next_observations", "done"),
}
_UNSAID: dict[str, Any] = dict.fromkeys(MARKS, False) | {"info": {}, "infos": {}, "task": ""}


def read_objects(content: Any, format: str) -> Source:
    format = "dataframe" if _is_frame(content) else format
    content = _unwrapped(content)
    if isinstance(content, np.ndarray) and content.ndim == 2:
        return _inside({"data": content}, format)
    if isinstance(content, np.ndarray) and content.ndim == 3:
        return Source(format, [{"observations": content}], packed=content)
    if isinstance(content, list | tuple):
        return _sequence(content, format)
    if not isinstance(content, Mapping) or (isinstance(content, StandIn) and not content):
        kind = content.name if isinstance(content, StandIn) else type(content).__name__
        raise InputError(
            f"It holds one {kind}, where demos are a dict of named arrays or a list of episodes. "
            "Nothing in it was run."
        )
    if isinstance(content, StandIn) and content.name.startswith("pandas."):
        raise InputError(
            "It is pickled by pandas, which is not run. Pass the frame itself, or save it as parquet."
        )
    if buffer := read_buffer(content, format):
        return buffer
    if not _has_observations(content):
        source = _inside(content, format)
        return replace(source, details={"fps": stated_rate(content)} | source.details)
    return Source(format, [_record(content)])


def _unwrapped(content: Any) -> Any:
    content = from_tensor(content)
    if _is_frame(content):
        return _frame_columns(content)
    if isinstance(content, np.ndarray) and content.dtype.hasobject:
        return content.tolist()
    if isinstance(content, StandIn) and content.elements:  # a subclass of list or deque
        return content.elements
    if isinstance(content, StandIn) and not content and len(content.arguments) > 1:  # a named tuple
        return content.arguments
    return vars(content) if hasattr(content, "__dataclass_fields__") else content


def _is_frame(content: Any) -> bool:
    """A table of pandas or polars, neither of which is imported for this."""
    return hasattr(type(content), "columns") and hasattr(type(content), "to_numpy")


def _frame_columns(frame: Any) -> Record:
    if any(getattr(getattr(frame, "index", None), "names", ())):  # pandas' index may hold the episode
        is_new = set(frame.index.names).isdisjoint(frame.columns)
        frame = frame.reset_index(drop=not is_new, allow_duplicates=True)
    if len(set(names := list(frame.columns))) < len(names):
        raise InputError(f"Two of its columns have one name: {listed(names, 40)}. Rename one.")
    # Columns of several levels, such as ("obs", 0), are named as a CSV file would have them.
    titles = (
        "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in names
    )
    return {title: np.asarray(frame[name]) for title, name in zip(titles, names, strict=True)}


def _record(content: Record) -> Record:
    """A tuple as long as the actions is a row for each step, as `zip(*steps)` gives."""
    tuples = {key: value for key, value in content.items() if isinstance(value, tuple)}
    steps = [len(value) for key, value in content.items() if tuples and role_of(str(key)) == "actions"]
    rows = {key: list(value) for key, value in tuples.items() if not steps or len(value) - steps[0] in (0, 1)}
    return {**content, **rows}


def _has_observations(content: Record) -> bool:
    return any(role_of(str(key)) == "observations" for key in content)


def _inside(content: Record, format: str) -> Source:
    """Demos one level down: a set of points, episodes by number, or the one entry that holds them."""
    for key in ("xy_data", "data"):
        if isinstance(points := content.get(key), np.ndarray) and points.ndim == 2:
            record = {"observations": points, "next_observations": points, "episode_ends": [len(points)]}
            note = "It is a set of points in no order, so it holds no transitions."
            record["has_successor"] = np.zeros(len(points))
            return Source("points", [record], assumptions=(note,), packed=points)
    inner = {key: _unwrapped(value) for key, value in content.items()}
    if len(inner) == 1 and isinstance(packed := next(iter(inner.values())), np.ndarray):
        return Source(format, [inner], packed=packed)
    groups = [key for key, value in inner.items() if isinstance(value, Mapping) and _has_observations(value)]
    if groups and all(str(key)[-1:].isdecimal() for key in groups):
        return _sequence([inner[key] for key in sorted(groups, key=natural_order)], format)
    lists = [key for key, value in inner.items() if isinstance(value, list) and _holds_records(value)]
    if len(groups + lists) == 1:
        return read_objects(oldest_first(inner[(groups + lists)[0]], content), format)
    return Source(format, [_record(content)])


def _holds_records(items: list[Any]) -> bool:
    """Dicts of observations, tuples with arrays in them, or lists of either."""
    first = _unwrapped(items[0]) if items else None
    if isinstance(first, Mapping):
        return _has_observations(first) or "steps" in first
    if isinstance(first, list | tuple) and len(first) in _TUPLES and hasattr(first[0], "shape"):
        return _axes(first[0]) > 0
    return isinstance(first, list) and _holds_records(first)


def _steps_of(item: Any) -> Any:
    """An episode of RLDS keeps them under a key."""
    nested = isinstance(item, Mapping) and "steps" in item and not _has_observations(item)
    return _unwrapped(item["steps"]) if nested else item


def _sequence(given: Any, format: str) -> Source:
    # A ring that is a list may have empty places.
    items = [_steps_of(_unwrapped(item)) for item in given if item is not None]
    if not items:
        raise InputError("It holds no episodes.")
    if all(isinstance(item, str) for item in items):
        raise InputError("Demos must be one file or folder, or arrays, and these are names.")
    if isinstance(given, tuple) and len(items) in _TUPLES and all(isinstance(i, np.ndarray) for i in items):
        return Source(format, [_named(given)], assumptions=_order_note(given))
    if isinstance(first := items[0], StandIn) and first.name.startswith("imitation."):
        format = "imitation"
    if _is_step(first):
        return Source(format, [_columns(items)], assumptions=_order_note(first))
    step = _unwrapped(first[0]) if isinstance(first, list) and first else None
    if _is_step(step) and not _is_columns(first):
        records = (_columns([_unwrapped(step) for step in episode]) for episode in items if episode)
        return Source(format, records, episodic=True, assumptions=_order_note(step))
    episodes = (_record(_named(item)) for item in items)
    return Source(format, episodes, episodic=True, assumptions=_order_note(first))


def _is_step(item: Any) -> bool:
    """A step's observation is a vector, where an episode's is a matrix or is named beside many rewards."""
    if isinstance(item, Mapping):
        parts = {role_of(str(key)): value for key, value in reversed([*item.items()])}
    elif isinstance(item, list | tuple) and len(item) in _TUPLES:
        parts = dict(zip(_TUPLES[len(item)], item, strict=True))
    else:
        return False
    if "observations" not in parts:  # the user names it, so only the other parts can tell
        others = [parts["rewards"]] if "rewards" in parts else dict(item).values()
        return all(_axes(value) == 0 for value in others)
    if _holds_steps(item):
        return False
    observed, rewards = parts["observations"], parts.get("rewards")
    if rewards is not None and _axes(rewards) == 0:
        return True
    if _axes(observed) > 1 or (isinstance(observed, list) and observed and isinstance(observed[0], Mapping)):
        return False
    # In a tuple, a row in the reward's place may well be a next observation.
    return rewards is None or len(rewards) == 1 or not isinstance(item, Mapping)


def _holds_steps(item: Any) -> bool:
    """An episode of two, three or five steps has the length of a step's tuple."""
    return isinstance(item, list) and all(isinstance(part, tuple | Mapping) for part in item)


def _axes(value: Any) -> int:
    if isinstance(value, Mapping):
        return min((_axes(part) for part in value.values()), default=0)
    if isinstance(value, list | tuple):
        return 1 + (_axes(value[0]) if value else 0)
    return getattr(value, "ndim", 0)


def _is_columns(episode: list[Any]) -> bool:
    """In [observations, actions] the first item has rows of one length, where a step's parts differ."""
    if len(episode) not in _TUPLES or not isinstance(episode[0], list):
        return False
    return len({len(row) if _axes(row) else None for row in episode[0]}) == 1


def _named(item: Any) -> Record:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, np.ndarray) and item.ndim == 2:
        return {"observations": item}
    if not isinstance(item, list | tuple) or len(item) not in _TUPLES:
        kind = f"{len(item)} unnamed values" if isinstance(item, list | tuple) else type(item).__name__
        raise InputError(
            f"Each item must be a dict, or (obs, action), (obs, action, reward) or (obs, action, reward, "
            f"next_obs, done), and one is {kind}. Save dicts, whose keys say what is what."
        )
    return dict(zip(_TUPLES[len(item)], item, strict=True))


def _columns(steps: list[Any]) -> Record:
    rows = [_named(step) for step in steps]
    # A step may hold a flag or an info only where there is something to say.
    missing = {key: _UNSAID.get(role_of(str(key)) or key) for key in dict.fromkeys(chain.from_iterable(rows))}
    return {key: [row.get(key, unsaid) for row in rows] for key, unsaid in missing.items()}


def _order_note(item: Any) -> tuple[str, ...]:
    if isinstance(item, list | tuple) and len(item) in _TUPLES:
        return (f"Its tuples are taken as ({', '.join(_TUPLES[len(item)])}).",)
    return ()
