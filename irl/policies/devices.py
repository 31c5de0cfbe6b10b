"""Whether an env is a device, for every command. `envs/gate.py` says what a device is then sent."""

from irl.config.schema import Config
from irl.core.origin import Origin
from irl.demos.dataset import Demos
from irl.demos.devices import came_from_device
from irl.envs.factory import EnvFactory


def is_device(
    env: EnvFactory | None = None,
    *,
    settings: Config | None = None,
    policy: Origin | None = None,
    demos: Demos | None = None,
    env_id: str | None = None,
) -> bool:
    """The word of any one of these is enough. `env_id` stands for an env that has yet to be opened."""
    if env and env.is_only_one:
        return True
    if settings and _say_device(settings):
        return True
    if policy and policy.gated:  # in whichever env, since another id may name a second device
        return True
    return demos is not None and came_from_device(demos, env.id if env else env_id)


def _say_device(settings: Config) -> bool:
    if settings.random_actions is None:
        return settings.single_env or not settings.eval.random_episodes
    return not settings.random_actions
