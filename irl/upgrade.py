"""Every migration: from what a file of an earlier release holds, to what today's code would have written.

A migration keeps what was learned and what it means, but not how it was learned: an old run goes on with
today's code. Keys and file names are spelled out here, since they must stay as they were.
"""

import copy
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from irl.secrets import hidden_settings

Stored = dict[str, Any]  # a file's tree, with its `format` and `format_version`

RUN_FORMAT, RUN_VERSION = "irl-run", 8

# By the version of the run format that added them: the values that describe an earlier run, where today's
# defaults would misread its checkpoint or its demos.
_ADDED_SETTINGS: dict[int, Stored] = {
    2: {"averaging": 0, "sac": {"calm_share": 0}},
    6: {"sac": {"centering": False, "critic_scale": 1.0, "backup_entropy": True}},
    8: {"overlap": False},
}
_ADDED_FOR_IMITATION: dict[int, Stored] = {
    2: {"cloning": {"anchor_weight": 0}},
    6: {"discriminator": {"endings": False}},
    7: {"cloning": {"restarts": 0}},
    8: {
        "keep_pauses": True,
        "keep_noise": True,
        "relations": "none",
        "distill": False,
        "read": {"without": ["*"], "pool_anyway": True, "incomplete": True, "subset": "all"},
    },
}

# The starts of a checkpoint's tensor names, as they were and as they are. The first that fits counts.
_RENAMED_TENSORS = {
    "guidance.anchor.cloned.": "anchor.clone.",
    "guidance.anchor.committee.least_doubt": "anchor.ensemble.least_variance",
    "guidance.anchor.committee.": "anchor.ensemble.",
    "guidance.anchor.": "anchor.",
    "restarts.cloning.actor.": "restarts.clone.",
}


class SweepRun(NamedTuple):
    """A run as a sweep's file asks for it now."""

    case: str
    settings: Stored  # dotted, with its secrets and its paths
    digests: dict[str, str]  # of its input files, by the name of the setting


def upgraded(stored: Stored) -> Stored:
    """The tree in today's form, still with its own version. One that needs no change is passed through."""
    version = stored.get("format_version")
    since, migrate = _MIGRATIONS.get(str(stored.get("format")), (0, dict))
    if isinstance(version, int) and version < since:
        return migrate(stored)
    return stored


def prepare_to_resume(folder: Path, record: Stored) -> str:
    """Lay out an earlier release's run as today's. Returns what to tell the user, given its config.json."""
    best, favourite = folder / "best.safetensors", folder / "checkpoint/favourite.safetensors"
    if best.exists():
        shutil.copyfile(best, favourite)
    notice = "An earlier release began this run. It goes on from its weights and replay, with today's code."
    if _setting(record, "matching", "weight"):
        notice += " It goes on without feature matching, which has been removed."
    return notice


def still_kept(weights: Stored, modules: Iterable[str]) -> Stored:
    """Less the optimizer of cloning, unless that is still a module of the run, as it is in offline `bc`."""
    if "cloning" in modules:
        return weights
    return {name: array for name, array in weights.items() if not name.startswith("cloning.optimizer.")}


def with_digests(settings: Stored, asked: SweepRun, has_same_demos: bool) -> Stored:
    """Sweep 1 has paths for digests. A run knows its demos itself, and any other file must not have moved."""
    settings = dict(settings)
    for key, digest in asked.digests.items():
        is_path = settings.get(key) and not str(settings[key]).startswith("sha256:")
        is_same = has_same_demos if key == "demos" else settings.get(key) == asked.settings[key]
        if is_path and is_same:
            settings[key] = digest
    return settings


def hide_sweep_secrets(folder: Path, entries: Stored, asked: dict[str, SweepRun]) -> Stored:
    """Earlier releases wrote them into a sweep's entries, and into the names of runs, which get today's."""
    hidden = {}
    for name, entry in entries.items():
        settings = hidden_settings(entry["settings"])
        outdated = {run: hidden_settings(old) for run, old in entry.get("outdated", {}).items()}
        if settings != entry["settings"] and name not in asked:
            for new in asked:
                if new not in entries and new not in hidden and _describes(entry, asked[new]):
                    _rename_run(folder, name, new)
                    name = new
                    break
        hidden[name] = entry | {"settings": settings, "outdated": outdated}
    return hidden


def _describes(entry: Stored, run: SweepRun) -> bool:
    is_alike = _without(entry["settings"], *run.digests) == _without(run.settings, *run.digests)
    return is_alike and entry.get("case", "") == run.case


def _rename_run(sweep: Path, old: str, new: str) -> None:
    for pattern in ("{}", "logs/{}.log"):
        path = sweep / pattern.format(old)
        if path.exists():
            path.rename(sweep / pattern.format(new))


def _run(record: Stored) -> Stored:
    tables = [_ADDED_SETTINGS, _ADDED_FOR_IMITATION] if "method" in record else [_ADDED_SETTINGS]
    for table in tables:
        for since, settings in table.items():
            if record["format_version"] < since:
                record = _filled(record, settings)
    if record.get("single_env") or _setting(record, "eval", "random_episodes") == 0:
        record = _filled(record, {"random_actions": False})  # it ran on a device
    return _without(record, "matching")


def _policy(saved: Stored) -> Stored:
    saved = _filled(saved, {"encoder": {}})
    if saved["kind"] == "planner" and saved["planner"]["reward"]:
        saved["planner"]["reward"] = _reward(saved["planner"]["reward"])
    return saved


def _reward(saved: Stored) -> Stored:
    """Also for one that is stored inside a planner or a checkpoint."""
    saved = _filled(saved, {"kind": "discriminator", "action_repeat": 1, "encoder": {}})
    saved["weights"] = _with_terminations(saved["weights"])
    if saved["kind"] == "additive":
        return saved
    return _filled(saved, {"network": {"endings": False}})


def _checkpoint(saved: Stored) -> Stored:
    saved = _filled(saved, {"reward": None, "training": {"pending": 0}})
    training = saved["training"]
    training["is_behind"] = training["step"] > 0 and not training["pending"]
    if saved["reward"]:
        saved["reward"] = _reward(saved["reward"])
    if saved["target"]:
        saved["target"] = _target(saved["target"])
    training["weights"] = _weights(training["weights"])
    return saved


def _target(target: Stored) -> Stored:
    """What a checkpoint keeps of the demos."""
    unknown = "episodes", "ends", "held_rows", "motion", "noise", "returns", "success_rate", "with_lone_rows"
    target = _filled(target, dict.fromkeys(unknown) | {"chunk": 1, "end_share": 0})
    target["rewarded_at_once"] = target.pop("paid_at_once", False)
    target["weights"] = target.pop("fold_weights", None)
    return target


def _weights(weights: Stored) -> Stored:
    """A checkpoint's tensors under today's names, less those that nothing reads any more."""
    unread = [name for name in weights if name.startswith("restarts.cloning.optimizer.")]
    for reward in ("reward.", "reward.base.", "reward.style.", "reward.base.style."):
        feature_matching = {f"{reward}learner_mean", f"{reward}slope"}
        if feature_matching <= weights.keys():
            unread += feature_matching

    renamed = dict(_RENAMED_TENSORS)
    # The actor went by the name of the first learner that held it.
    holders = [name for name in weights if f".{name}".endswith(".actor.normalizer.mean")]
    if holders:
        renamed[holders[0].removesuffix("normalizer.mean")] = "actor."

    def new_name(name: str) -> str:
        start = next((start for start in renamed if name.startswith(start)), "")
        return renamed.get(start, "") + name.removeprefix(start)

    return _with_terminations({new_name(name): array for name, array in _without(weights, *unread).items()})


def _with_terminations(weights: Stored) -> Stored:
    """A reward network's state on terminations lay on itself, on its `endings` and on its discriminator."""
    import numpy as np  # which reading a run's settings must not wait for

    weights = dict(weights)
    nets = [name.removesuffix("absorbing_logit") for name in weights if name.endswith("absorbing_logit")]
    for net in nets:
        discriminator = net.removesuffix("net.")
        zero, zeros = np.zeros((), np.float32), np.zeros(len(weights[f"{net}columns"]), np.float32)
        terminations = {
            "logit": weights.pop(f"{net}absorbing_logit"),
            "worst_logit": weights.pop(f"{net}endings.unwanted_logit", zero),
            "ceiling": weights.pop(f"{net}endings.vote", np.ones_like(zero)),
            "centre": weights.pop(f"{net}endings.centre", zeros),
            "reach": weights.pop(f"{net}endings.reach", zeros),
            "expert_rate": weights.pop(f"{discriminator}expert_end_rate", zero),
            "policy_rate": weights.pop(f"{discriminator}learner_end_rate", zero),
        }
        weights |= {f"{net}terminations.{name}": array for name, array in terminations.items()}
    return weights


def _sweep(manifest: Stored) -> Stored:
    """Version 1 has only each run's settings, with paths for digests. A case begins the run's name."""
    entries = {}
    for name, settings in manifest.get("runs", {}).items():
        case = re.sub(r"-[0-9a-f]{8}$", "", name).partition(",")[0]
        if "=" in case or name == "run":
            case = ""
        entries[name] = {"settings": settings, "case": case}
    return manifest | {"runs": entries}


def _filled(tree: Any, missing: Stored) -> Any:
    """With those keys that it lacks, at any depth."""
    if not isinstance(tree, dict):  # its reader will name the damage
        return tree
    filled = dict(tree)
    for key, value in missing.items():
        if key not in tree:
            filled[key] = copy.deepcopy(value)
        elif isinstance(value, dict):
            filled[key] = _filled(tree[key], value)
    return filled


def _setting(record: Stored, section: str, key: str) -> Any:
    """None where it is missing. A config.json may have been edited, and has not been checked yet."""
    return record[section].get(key) if isinstance(record.get(section), dict) else None


def _without(tree: Stored, *keys: str) -> Stored:
    return {key: value for key, value in tree.items() if key not in keys}


# For each format: the first version that needs no migration, and the migration of all before it.
_MIGRATIONS: dict[str, tuple[int, Callable[[Stored], Stored]]] = {
    RUN_FORMAT: (RUN_VERSION, _run),
    "irl-policy": (4, _policy),
    "irl-reward": (5, _reward),
    "irl-checkpoint": (4, _checkpoint),
    "irl-sweep": (2, _sweep),
}
