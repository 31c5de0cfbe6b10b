"""Adversarial imitation learning and inverse RL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from irl import tasks
from irl.version import __version__ as __version__

if TYPE_CHECKING:
    from irl import extend as extend
    from irl import keywords as keywords
    from irl.commands.convert import convert_demos as convert_demos
    from irl.commands.evaluate import evaluate as evaluate
    from irl.commands.export import export as export
    from irl.commands.fit import fit_discriminator as fit_discriminator
    from irl.commands.inspect import inspect_demos as inspect_demos
    from irl.commands.resume import resume as resume
    from irl.commands.train import train as train
    from irl.commands.train import train_expert as train_expert
    from irl.demos.dataset import Demos as Demos
    from irl.demos.loading import load_demos as load_demos
    from irl.errors import InputError as InputError
    from irl.errors import TrainingError as TrainingError
    from irl.external import ExternalEnv as ExternalEnv
    from irl.inference.command import infer_reward as infer_reward
    from irl.more.pretraining.command import pretrain as pretrain
    from irl.policies.loading import load_policy as load_policy
    from irl.policies.playing import record as record
    from irl.recovery.asking import ask_preferences as ask_preferences
    from irl.recovery.distilling import distill_reward as distill_reward
    from irl.recovery.study import measure_recovery as measure_recovery
    from irl.reports.page import report as report
    from irl.rewards.saved import LearnedReward as LearnedReward
    from irl.rewards.saved import load_reward as load_reward
    from irl.runs.folder import Run as Run
    from irl.standalone import AdversarialReward as AdversarialReward
    from irl.sweeps.runner import sweep as sweep

tasks.register()

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "AdversarialReward": "standalone",
    "Demos": "demos.dataset",
    "ExternalEnv": "external",
    "InputError": "errors",
    "LearnedReward": "rewards.saved",
    "Run": "runs.folder",
    "TrainingError": "errors",
    "ask_preferences": "recovery.asking",
    "convert_demos": "commands.convert",
    "distill_reward": "recovery.distilling",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "fit_discriminator": "commands.fit",
    "infer_reward": "inference.command",
    "inspect_demos": "commands.inspect",
    "load_demos": "demos.loading",
    "load_policy": "policies.loading",
    "load_reward": "rewards.saved",
    "measure_recovery": "recovery.study",
    "pretrain": "more.pretraining.command",
    "record": "policies.playing",
    "report": "reports.page",
    "resume": "commands.resume",
    "sweep": "sweeps.runner",
    "train": "commands.train",
    "train_expert": "commands.train",
}

if not TYPE_CHECKING:  # to which __getattr__ would make any name look valid
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name in ("extend", "keywords"):
            return import_module(f"irl.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'irl' has no attribute {name!r}")
        return getattr(import_module(f"irl.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
