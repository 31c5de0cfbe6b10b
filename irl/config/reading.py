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
    terminated: Annotated[str | None, doc("key or column of the termination flag")] = None
    truncated: Annotated[str | None, doc("key or column of the truncation (time-out) flag")] = None
    done: Annotated[str | None, doc("key or column of a flag that marks either")] = None
    success: Annotated[str | None, doc("key or column that marks the episodes that succeed")] = None
    intervened: Annotated[str | None, doc("key or column that marks takeovers; none imitates every step")] = (
        None
    )
    episode: Annotated[str | None, doc("key or column that says which episode a row is in")] = None
    horizon: Annotated[Count | None, doc("the recording's time limit, in steps")] = None
    split_at_jumps: Annotated[
        bool | None, doc("start an episode wherever the observation jumps; false says that none is a reset")
    ] = None
    first_axis: Annotated[Axis | None, doc("arrays are (episodes, steps) or (steps, envs)")] = None
    separator: Annotated[Separator | None, doc("cell separator of a text file; by default detected")] = None
    decimal: Annotated[Literal["point", "comma"] | None, doc("its decimal mark; by default detected")] = None
    images: Annotated[bool, doc("keep images that stand beside other parts of the observation")] = True
    without: Annotated[tuple[str, ...], doc("inputs, clocks or a folder's files to leave out, by name")] = ()
    subset: Annotated[str | None, doc("the episodes in a robomimic file's mask/ to read, or all")] = None
    incomplete: Annotated[bool, doc("take a LeRobot dataset that lacks some of what it lists")] = False
    pairs: Annotated[bool, doc("take the rows as unrelated pairs of observation and action")] = False
    pool_anyway: Annotated[bool, doc("pool files whose envs, rates, column names or wrappers differ")] = False
    max_gb: Annotated[Positive, doc("refuse to read more gigabytes than this")] = 4.0
