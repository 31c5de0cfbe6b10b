"""Finding a policy, of whatever kind."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from irl import bundled
from irl.core.extras import import_named
from irl.core.origin import Origin
from irl.demos.loading import DemoSource
from irl.envs.factory import EnvFactory
from irl.errors import InputError
from irl.io.files import PathLike
from irl.io.naming import require_harmless
from irl.io.outputs import holds
from irl.io.untrusted import reading
from irl.nets.encoders import OwnEncoder
from irl.policies.foreign import ForeignPolicy, OnnxPolicy, is_onnx
from irl.policies.given_rewards import RewardSource
from irl.policies.kinds import load_trained, policy_class
from irl.policies.planning import PlanningPolicy
from irl.policies.sb3.archive import find_archive, load_sb3
from irl.policies.sb3.policy import SB3Policy
from irl.policies.trained import TrainedPolicy
from irl.summaries import Summarised
from irl.tasks.skills import skill_count

POLICY_FILE = "policy.safetensors"


@dataclass(frozen=True, repr=False)
class ScriptedPolicy(Summarised):
    """A function from one raw observation to one action."""

    function: Callable[[Any], Any]
    origin = Origin()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        return self.function(observation), None

    def seed(self, seed: int) -> None:
        """Any randomness is the function's own."""

    def summary(self) -> str:
        return f"<ScriptedPolicy: {getattr(self.function, '__qualname__', type(self.function).__name__)}>"


LoadedPolicy = TrainedPolicy | SB3Policy | ScriptedPolicy | ForeignPolicy
PolicySource = PathLike | LoadedPolicy | Callable[[Any], Any]

if TYPE_CHECKING:

    class AnyPolicy(TrainedPolicy):
        """A type checker cannot tell what kind a file holds, so it is shown the methods of all."""

        def adapted(self, experience: DemoSource) -> Self: ...
        def imitating(self, demos: DemoSource) -> Self: ...


def load_policy(
    source: PathLike,
    *,
    vecnormalize: PathLike | None = None,
    network: OwnEncoder | None = None,
    planning: bool = True,
    reward: RewardSource | None = None,
    skill: int | None = None,
    base: PolicySource | None = None,
) -> "AnyPolicy":
    """A run folder, a policy file, a Stable-Baselines3 zip, ONNX, a bundled expert or `module:callable`.

    `vecnormalize` names a zip's observation statistics, or is "none". By default they are looked for.
    `network` is the one that the run was given, if any. A planner plans on `reward`, by default its run's;
    without `planning`, its policy network acts alone. `skill` picks one of those that diayn learned.
    `base` is the policy that it corrects, where that was code or has moved.
    """
    policy = as_policy(source, vecnormalize, planning, reward, skill, network=network, base=base)
    if isinstance(policy, TrainedPolicy):
        policy.serve()
    return cast("AnyPolicy", policy)


def as_policy(
    source: PolicySource,
    vecnormalize: PathLike | None = None,
    planning: bool = True,
    reward: RewardSource | None = None,
    skill: int | None = None,
    task_demos: DemoSource | None = None,
    network: OwnEncoder | None = None,
    base: PolicySource | None = None,
) -> LoadedPolicy:
    """Ready to act. An adaptive policy is shown its task by `task_demos`."""
    policy = find_policy(source, vecnormalize, network, base)
    if isinstance(policy, PlanningPolicy) and planning:
        policy = policy.planning_on(reward)
    elif reward is not None:
        raise InputError("--reward is what a planner plans on, and this policy does not plan.")
    elif isinstance(policy, PlanningPolicy):
        policy = policy.without_planning()
    if skill is not None:
        if not (isinstance(policy, TrainedPolicy) and skill_count(policy.actor.spaces.observation)):
            raise InputError("--skill picks one of the skills that diayn learns, and this policy has none.")
        policy = policy_class("skill")(policy, skill)
    if task_demos is not None:
        imitating = getattr(policy, "imitating", None)
        if imitating is None:
            raise InputError("--task-demos shows a task to a policy that pearl trained, and this is not one.")
        policy = imitating(task_demos)
    return policy


def find_policy(
    source: PolicySource,
    vecnormalize: PathLike | None = None,
    network: OwnEncoder | None = None,
    base: PolicySource | None = None,
) -> LoadedPolicy:
    """As it was saved: a planner may still await its reward function."""
    if base is not None and not (isinstance(source, str | os.PathLike) and Path(source).exists()):
        raise InputError("--base goes with the run or the file of a policy that corrects a base.")
    if isinstance(source, LoadedPolicy) or callable(source):
        _refuse_statistics(vecnormalize)
        return source if isinstance(source, LoadedPolicy) else ScriptedPolicy(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A policy must be a path, a name or a function of one observation, not {type(source).__name__}."
        )
    path, bundled_expert = Path(source), bundled.experts().get(str(source))
    is_run = (path / POLICY_FILE).is_file()
    if not (is_run or bundled_expert) and (archive := find_archive(path)):
        return load_sb3(archive, vecnormalize)
    _refuse_statistics(vecnormalize)
    if is_run:
        return load_trained(path / POLICY_FILE, network, base)
    if path.is_file() and is_onnx(path):
        return OnnxPolicy(path)
    if path.is_file():
        _refuse_other_weights(path)
        return load_trained(path, network, base)
    if bundled_expert:
        return load_trained(bundled_expert)
    if function := import_named(str(source), "policy", "from an observation to an action"):
        return ScriptedPolicy(function)
    raise InputError(
        f"No policy at {str(source)!r}. Give a run folder with a {POLICY_FILE}, a policy file, "
        f"a Stable-Baselines3 zip, module:callable, or a bundled expert: {', '.join(bundled.experts())}."
    )


def load_expert(given: PolicySource | None, saved: str | None) -> LoadedPolicy | None:
    """The expert that the user gave, or else the one that a file names, unless that would run code."""
    if given is not None:
        return as_policy(given)
    return None if saved is None else as_policy(require_harmless(saved, "expert"))


def require_fit(policy: LoadedPolicy, factory: EnvFactory) -> None:
    if isinstance(policy, TrainedPolicy | SB3Policy):
        policy.require_fit(factory.spaces)


def _refuse_other_weights(path: Path) -> None:
    """A file of irl's own, or an empty one, gets the message of its reader."""
    with reading(path, "policy"):
        is_ours = holds(b"irl-")(path) or not path.stat().st_size
    if not is_ours:
        raise InputError(
            f"{path} is not an irl-policy file, nor a Stable-Baselines3 zip, or it is cut off. If it holds "
            "the weights of another network, as from torch.save, load them in a function from an observation "
            "to an action, and give that as module:callable."
        )


def _refuse_statistics(vecnormalize: PathLike | None) -> None:
    if vecnormalize is not None:
        raise InputError("--vecnormalize goes with the path of a Stable-Baselines3 zip, and no other policy.")
