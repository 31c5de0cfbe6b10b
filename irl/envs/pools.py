"""envpool's simulators, which step a batch in C++ threads. An id like `envpool:Hopper-v5` names one."""

from typing import Any

from gymnasium.vector import VectorWrapper

from irl.core.extras import import_extra
from irl.envs.limits import layers

PREFIX = "envpool:"


class SeededPool(VectorWrapper):
    """A pool takes its seed only when it is made, so a seeded reset makes another like it."""

    env: Any

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            spec = self.env.spec
            # It adds each env's number to the seed, in 32 bits.
            config = spec.config._replace(seed=seed % 2**30, env_seed=[])
            self.env = type(self.env)(type(spec)(config))
        return self.env.reset(options=options)


def make(env_id: str, kwargs: dict[str, Any]) -> Any:
    return import_extra("envpool", extra="envpool").make_gymnasium(env_id.removeprefix(PREFIX), **kwargs)


def holds_pool(env: Any) -> bool:
    """By its attributes, so that no other env waits for envpool's import."""
    return hasattr(getattr(env.unwrapped, "spec", None), "gen_config")


def seeded(env: Any) -> Any:
    """The pool, within any wrappers that it has, made to heed the seed of a reset."""
    *wrappers, pool = layers(env)
    if not wrappers:
        return SeededPool(pool)
    if not isinstance(wrappers[-1], SeededPool):
        wrappers[-1].env = SeededPool(pool)
    return env
