"""Sorts runs into variants, and gives each a label that fits a legend."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from irl.config.layers import dotted
from irl.config.schema import Config
from irl.config.usage import ANY_TASK, unstored_defaults
from irl.runs.folder import method_label

TASK_KEYS = ("env", "env_kwargs", "demos")
METHOD_KEYS = ("method", "agent")
# Settings that make no new variant.
INCIDENTAL_KEYS = ("seed", "threads", "device", "compile", "eval", "log", "checkpoint", "workers")
MAX_LABEL_LENGTH = 60
ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


class Variant(NamedTuple):
    method: str
    settings: tuple[tuple[str, str], ...]  # those that tell it from another, with their values as JSON
    case: str = ""  # where one names it

    @property
    def described(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings)


def variants_of(configs: Sequence[Config], tasks: Sequence[str], cases: Sequence[str]) -> list[Variant]:
    """Each run's variant. A case that is alone on its task stands for that task, and names no variant."""
    variants = _by_settings(configs, tasks)
    on_task, of_variant, of_run = (defaultdict[object, set[str]](set) for _ in range(3))
    runs = list(zip(variants, tasks, (config.seed for config in configs), strict=True))
    for (variant, task, seed), case in zip(runs, cases, strict=True):
        on_task[task].add(case)
        of_variant[variant] |= {case} - {""}
        of_run[variant, task, seed] |= {case} - {""}
    rivals = {case for together in on_task.values() if len(together) > 1 for case in together}
    # Cases that differ only in incidental settings, such as the device, were still meant to be compared.
    shared = {variant for variant, *run in runs if len(of_run[variant, *run]) > 1}

    def named(variant: Variant, case: str) -> Variant:
        names = {case} if variant in shared else of_variant[variant]
        return variant._replace(case=min(names)) if len(names) == 1 and names <= rivals else variant

    return [named(variant, case) for variant, case in zip(variants, cases, strict=True)]


def short_labels(variants: Sequence[Variant]) -> dict[Variant, str]:
    """The case and the method, with as much of the settings as tells them apart and fits."""
    families = defaultdict(list)
    for variant in sorted(set(variants)):
        families[variant.case, variant.method].append(variant)
    labels: dict[Variant, str] = {}
    for family in families.values():
        for form in _forms(family):
            if max(map(len, form)) <= MAX_LABEL_LENGTH:
                break
        labels |= dict(zip(family, form, strict=True))
    too_long = [variant for variant, label in labels.items() if len(label) > MAX_LABEL_LENGTH]
    for number, variant in enumerate(too_long, start=1):
        end = f"{ELLIPSIS}{labels[variant][-MAX_LABEL_LENGTH // 3 :]} #{number}"
        labels[variant] = labels[variant][: MAX_LABEL_LENGTH - len(end)] + end
    return labels


def _forms(family: list[Variant]) -> Iterator[list[str]]:
    """Labels for variants of one case and method, from the fullest to the shortest."""
    case, method = family[0].case, family[0].method
    head, values = f"{case}: {method}" if case else method, [dict(variant.settings) for variant in family]

    def labels(names: dict[str, str], *tail: str) -> list[str]:
        return [
            ", ".join([head, *(f"{name}={own[key]}" for key, name in names.items()), *tail]) for own in values
        ]

    def distinct(keys: list[str]) -> int:
        return len({tuple(own[key] for key in keys) for own in values})

    # A case's name stands for the settings that all its runs share.
    keys = [key for key in values[0] if not case or distinct([key]) > 1]
    yield labels({key: key for key in keys})

    needed = list(keys)
    for key in sorted(keys, key=lambda key: -max(len(key + own[key]) for own in values)):
        if distinct(rest := [other for other in needed if other != key]) == len(family):
            needed = rest
    tail = [ELLIPSIS] * (needed != keys)
    yield labels({key: key for key in needed}, *tail)

    ends = [key.rpartition(".")[2] for key in needed]
    yield labels(
        {key: key if ends.count(end) > 1 else end for key, end in zip(needed, ends, strict=True)}, *tail
    )


def _by_settings(configs: Sequence[Config], tasks: Sequence[str]) -> list[Variant]:
    """The method, and each setting that tells it from another run of the same method on the same task."""
    methods = [method_label(config) for config in configs]
    settings = [_learning_settings(config) for config in configs]
    telling: dict[str, set[str]] = defaultdict(set)
    first: dict[tuple[str, str], dict[str, Any]] = {}
    for method, task, own in zip(methods, tasks, settings, strict=True):
        other = first.setdefault((method, task), own)
        telling[method] |= {key for key in own | other if own.get(key) != other.get(key)}
    # How much of the demos a run saw also sets it apart from other methods.
    for key in ("episodes", "subsample"):
        amounts = {(task, own[key]) for task, own in zip(tasks, settings, strict=True) if key in own}
        if len(amounts) > len({task for task, _ in amounts}):
            for method, own in zip(methods, settings, strict=True):
                telling[method] |= own.keys() & {key}
    variants = []
    for method, own in zip(methods, settings, strict=True):
        keys = sorted(telling[method] & own.keys())
        variants.append(Variant(method, tuple((key, json.dumps(own[key], sort_keys=True)) for key in keys)))
    return variants


def _learning_settings(config: Config) -> dict[str, Any]:
    """Without the defaults that stand in for what the run did not use."""
    ignored = TASK_KEYS + METHOD_KEYS + INCIDENTAL_KEYS
    settings = dotted(
        {key: value for key, value in msgspec.to_builtins(config).items() if key not in ignored}
    )
    stand_ins = dotted(unstored_defaults(config, ANY_TASK))
    return {key: value for key, value in settings.items() if (key, value) not in stand_ins.items()}
