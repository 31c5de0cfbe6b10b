"""Finding a policy, measuring it, and recording demos from it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from irl import bundled
from irl.config.resolve import plain
from irl.core.extras import import_named
from irl.core.files import PathLike, as_path, prepare_output
from irl.core.origin import Origin
from irl.core.protocols import Controller
from irl.core.runtime import cpu_settings
from irl.demos.dataset import Demos
from irl.demos.hdf5 import save_demos
from irl.envs.factory import EnvFactory, EnvSource, choose_env, same_id
from irl.envs.video import filmed
from irl.errors import InputError, require_at_least
from irl.evaluation.rollouts import Transition, as_demos, play, success_rate, true_returns
from irl.experiments.progress import progress_bar
from irl.experiments.runs import POLICY_FILE, versions
from irl.nets.encoders import OwnEncoder
from irl.nets.policy import TrainedPolicy
from irl.nets.sb3.archive import find_archive, load_sb3
from irl.nets.sb3.policy import SB3Policy


@dataclass(frozen=True)
class ScriptedPolicy:
    """A function from one raw observation to one action."""

    function: Callable[[Any], Any]
    origin = Origin()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        return self.function(observation), None

    def seed(self, seed: int) -> None:
        """Any randomness is the function's own."""


LoadedPolicy = TrainedPolicy | SB3Policy | ScriptedPolicy
PolicySource = PathLike | LoadedPolicy | Callable[[Any], Any]


def load_policy(
    source: PathLike, *, vecnormalize: PathLike | None = None, network: OwnEncoder | None = None
) -> LoadedPolicy:
    """A run folder, a policy file, a Stable-Baselines3 zip, a bundled expert's name, or `module:callable`.

    `vecnormalize` names a zip's observation statistics, or is "none". By default they are looked for.
    `network` is the one that the run was given, if any.
    """
    path = as_path(source, "A policy must be a path, a name or a function of one observation")
    is_run = (path / POLICY_FILE).is_file()
    if not is_run and str(source) not in bundled.experts() and (archive := find_archive(path)):
        return load_sb3(archive, vecnormalize)
    _refuse_statistics(vecnormalize)
    if path.is_file() or is_run:
        return TrainedPolicy.load(path / POLICY_FILE if is_run else path, network)
    if str(source) in bundled.experts():
        return TrainedPolicy.load(bundled.experts()[str(source)])
    if function := import_named(str(source), "policy", "from an observation to an action"):
        return ScriptedPolicy(function)
    raise InputError(
        f"No policy at {str(source)!r}. Give a run folder with a {POLICY_FILE}, a policy file, "
        f"a Stable-Baselines3 zip, module:callable, or a bundled expert: {', '.join(bundled.experts())}."
    )


def evaluate(
    policy: PolicySource,
    env: EnvSource | None = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int = 10,
    seed: int = 0,
    stochastic: bool = False,
    vecnormalize: PathLike | None = None,
    video: PathLike | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """A policy's true return. It has a score where it was learned from demos in the same env."""
    controller, factory = _policy_in_env(policy, env, env_kwargs, vecnormalize)
    opened = factory.make() if video is None else filmed(factory, prepare_output(video, force))
    with cpu_settings(threads=1), opened as world:
        played = _play(controller, world, episodes, seed, "evaluation", stochastic)
        # The observations are let go at once, since they may be images.
        outcomes = [
            [step._replace(observations=None, next_observations=None) for step in steps] for steps in played
        ]
    returns = true_returns(outcomes)
    origin = controller.origin
    same_task = (same_id(factory.id, origin.env_id) or factory.id == origin.env_id) and (
        factory.kwargs == origin.env_kwargs
    )
    return {
        "mean_return": float(returns.mean()),
        "std_return": float(returns.std()),
        "episodes": episodes,
        "score": origin.references.score(float(returns.mean())) if origin.references and same_task else None,
        "success_rate": success_rate(outcomes),
        "returns": returns.tolist(),
    }


def record(
    policy: PolicySource,
    env: EnvSource | None = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int,
    seed: int = 0,
    stochastic: bool = False,
    vecnormalize: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
) -> Demos:
    """Roll a policy out into demos, and save them if `out` is given."""
    controller, factory = _policy_in_env(policy, env, env_kwargs, vecnormalize)
    path = None if out is None else prepare_output(out, force)
    kwargs = plain(factory.kwargs)
    name = os.fspath(policy) if isinstance(policy, str | os.PathLike) else type(policy).__name__
    with cpu_settings(threads=1), factory.make() as world:
        demos = as_demos(
            _play(controller, world, episodes, seed, "recording", stochastic),
            env_id=factory.id,
            env_kwargs=kwargs,
            provenance={"policy": name, "seed": seed, "stochastic": stochastic, "versions": versions()},
        )
    if path is not None:
        save_demos(demos, path)
    return demos


def as_policy(source: PolicySource, vecnormalize: PathLike | None = None) -> LoadedPolicy:
    if isinstance(source, LoadedPolicy) or callable(source):
        _refuse_statistics(vecnormalize)
        return source if isinstance(source, LoadedPolicy) else ScriptedPolicy(source)
    return load_policy(source, vecnormalize=vecnormalize)


def require_fit(policy: LoadedPolicy, factory: EnvFactory) -> None:
    if isinstance(policy, TrainedPolicy):
        policy.spaces.require_same(factory.spaces, "The policy")
    elif isinstance(policy, SB3Policy):
        policy.require_fit(factory.spaces)


def _policy_in_env(
    source: PolicySource,
    env: EnvSource | None,
    env_kwargs: dict[str, Any] | None,
    vecnormalize: PathLike | None,
) -> tuple[LoadedPolicy, EnvFactory]:
    policy = as_policy(source, vecnormalize)
    factory = choose_env(env, env_kwargs, policy.origin.env_id, policy.origin.env_kwargs)
    require_fit(policy, factory)
    return policy, factory


def _refuse_statistics(vecnormalize: PathLike | None) -> None:
    if vecnormalize is not None:
        raise InputError("--vecnormalize goes with the path of a Stable-Baselines3 zip, and no other policy.")


def _play(
    policy: Controller, env: gym.Env, episodes: int, seed: int, purpose: str, stochastic: bool
) -> Iterable[list[Transition]]:
    require_at_least(1, episodes=episodes)
    require_at_least(0, seed=seed)
    played = play(policy, env, episodes, seed, purpose, deterministic=not stochastic)
    return progress_bar(purpose, episodes, "episode", played)
