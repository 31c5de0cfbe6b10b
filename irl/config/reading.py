"""Settings of reading a demo file."""

from typing import Annotated, Literal

from irl.config.fields import Count, Positive, Section, doc

Axis = Literal["episodes", "steps"]
Separator = Literal["tab", "semicolon", "comma", "bar", "space"]


class ReadConfig(Section, frozen=True):
    """How to read demos, where their file does not say."""

    observations: Annotated[tuple[str, ...], doc("keys or columns to join, in order; * matches any")] = ()
    next_observations: Annotated[tuple[str, ...], doc("the same for the observation after each step")] = ()
    actions: Annotated[tuple[str, ...], doc("the same for the action; none leaves it out")] = ()
    rewards: Annotated[str | None, doc("key or column of the reward")] = None
    terminated: Annotated[str | None, doc("key or column of the flag for a true end")] = None
    truncated: Annotated[str | None, doc("key or column of the flag for a time-out")] = None
    done: Annotated[str | None, doc("key or column of the flag for either end")] = None
    episode: Annotated[str | None, doc("key or column that says which episode a row is in")] = None
    horizon: Annotated[Count | None, doc("the recording's time limit: episodes time out after N steps")] = (
        None
    )
    split_at_jumps: Annotated[bool, doc("start an episode wherever the observation jumps")] = False
    first_axis: Annotated[Axis | None, doc("of (episodes, steps, ...) or (steps, envs, ...) arrays")] = None
    separator: Annotated[Separator | None, doc("between the cells of a text file; by default found")] = None
    decimal: Annotated[Literal["point", "comma"] | None, doc("its decimal mark; by default found")] = None
    images: Annotated[bool, doc("keep images that stand beside other parts of the observation")] = False
    max_gb: Annotated[Positive, doc("refuse to read more gigabytes than this")] = 4.0
