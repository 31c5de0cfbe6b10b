"""The kinds of trained policy, as a run holds them and as their files do."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from irl.core.origin import Origin
from irl.errors import InputError
from irl.io.saving import require_kind
from irl.nets.encoders import OwnEncoder
from irl.policies.trained import POLICY_FORMAT, TrainedPolicy, restored_actor
from irl.training.trainer import Trainer

# Each builds on a plain actor: by `restored` from a file, and by `of_run` if a learner names its kind.
_CLASSES = {
    "planner": "irl.policies.planning:PlanningPolicy",
    "corrected": "irl.policies.corrected:CorrectedPolicy",
    "skill": "irl.more.conditioned:SkillPolicy",
    "horizon": "irl.more.conditioned:HorizonPolicy",
    "adaptive": "irl.more.conditioned:AdaptivePolicy",
}


def policy_class(kind: str) -> Any:
    return resolve_name(_CLASSES[kind])


def policy_of(trainer: Trainer, origin: Origin, planned_calls: float) -> TrainedPolicy:
    """It shares the run's tensors, and so keeps up with it. It leaves out all that only serves exploring."""
    if base := trainer.context.base:
        return policy_class("corrected")(trainer.policy, origin, base, trainer.context.backend, planned_calls)
    plain = TrainedPolicy(trainer.policy, origin, trainer.context.backend, planned_calls)
    for learner in trainer.learners:
        if learner.policy_kind:
            return policy_class(learner.policy_kind).of_run(plain, learner, trainer, planned_calls)
    return plain


def load_trained(path: Path, network: OwnEncoder | None = None, base: Any = None) -> TrainedPolicy:
    """`base` is the policy that it corrects, where the user has named that again."""
    with POLICY_FORMAT.read(path) as saved:
        require_kind(path, saved, TrainedPolicy.kind, *_CLASSES)
        plain = TrainedPolicy(*restored_actor(saved, network))
        if saved["kind"] == "corrected":
            return policy_class("corrected").on(plain, saved, base)
        if base is not None:
            raise InputError(f"--base is for a policy that corrects a base, and {path} does not.")
        if saved["kind"] == plain.kind:
            return plain
        return policy_class(saved["kind"]).restored(plain, saved, path, network)
