"""Refuses what the user asked for, and a run would pass over."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from irl.config.layers import flag_of
from irl.config.schema import Config, ImitationConfig
from irl.config.traits import Traits
from irl.config.usage import ANY_TASK, SWITCHES, AnyConfig, unused_settings
from irl.errors import InputError

Chosen = Mapping[str, Any]  # the user's own settings, by dotted name
NONE_CHOSEN: Chosen = MappingProxyType({})


def require_used(chosen: Chosen, config: AnyConfig, task: Traits = ANY_TASK) -> None:
    refuse_unused(passed_over(chosen, config, task), can_ignore=isinstance(config, Config))
    if isinstance(config, Config):
        require_updates(chosen, config)


def require_used_by_any(runs: Iterable[tuple[Chosen, Config, Traits]]) -> None:
    """As `require_used`, for a sweep, where a value that runs share need only serve one of them."""
    reasons: dict[tuple[str, str], str] = {}
    used = set()
    for chosen, config, task in runs:
        unused = passed_over(chosen, config, task)
        for name, value in chosen.items():
            if name in unused:
                reasons.setdefault((name, repr(value)), unused[name])
            else:
                used.add((name, repr(value)))
    idle = {name: reason for (name, value), reason in reasons.items() if (name, value) not in used}
    if idle:
        raise InputError(
            f"No run of the sweep uses {' or '.join(idle)}. In the first, {next(iter(idle.values()))}. "
            "Leave that out, or set ignore_unused = true."
        )


def passed_over(chosen: Chosen, config: AnyConfig, task: Traits) -> dict[str, str]:
    """Those of the user's settings that would do nothing, each with the reason."""
    unused = unused_settings(config, task)
    if isinstance(config, ImitationConfig) and _names_the_budget(chosen, config):
        unused.pop("cloning.steps", None)
    asked = [name for name, value in chosen.items() if value or (value is not None and name not in SWITCHES)]
    return {name: unused[name] for name in asked if name in unused}


def _names_the_budget(chosen: Chosen, config: ImitationConfig) -> bool:
    """The updates of offline bc may also be given as cloning.steps."""
    return config.validation.share is not None and chosen.get("cloning.steps") == config.steps


def refuse_unused(reasons: Mapping[str, str], can_ignore: bool = True) -> None:
    if not reasons:
        return
    flags: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        flags.setdefault(reason, []).append(flag_of(name))
    faults = [f"{', '.join(names)} would do nothing, since {reason}." for reason, names in flags.items()]
    cure = "Leave it out" if len(reasons) == 1 else "Leave them out"
    if can_ignore:
        cure += ", or pass --ignore-unused"
    raise InputError(f"{' '.join(faults)} {cure}.")


def require_updates(chosen: Chosen, config: Config) -> None:
    """A warm-up that the user did not choose has been fitted to the run."""
    actions = config.budget // config.policy.action_repeat
    for name, warmup in config.warmups.items():
        if name in chosen and 0 < actions <= warmup:
            raise InputError(
                f"All {config.steps} steps fall within {flag_of(name)} {warmup}, so the agent would never "
                "learn. Lower it, or raise --steps."
            )
