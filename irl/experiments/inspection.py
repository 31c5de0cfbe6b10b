"""What a demo file holds, and whether it fits an env."""

from typing import Any

import numpy as np

from irl.core.files import PathLike
from irl.core.trees import named_leaves
from irl.demos.checks import fit_to_env, own_warnings, require_finite
from irl.demos.dataset import Demos
from irl.demos.hdf5 import load_demos
from irl.envs.factory import EnvSource, choose_env
from irl.errors import InputError


def inspect_demos(
    demos: Demos | PathLike, env: EnvSource | None = None, *, env_kwargs: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Summarise demos. Given an env, also run the checks that training runs."""
    demos = demos if isinstance(demos, Demos) else load_demos(demos)
    warnings = own_warnings(demos)
    if env is not None or env_kwargs is not None:
        factory = choose_env(env, env_kwargs, demos.env_id, demos.env_kwargs)
        require_finite(demos)
        demos, assumed = fit_to_env(demos, factory.spaces, factory.time_limit, factory.name)
        warnings += assumed
    else:
        try:
            require_finite(demos)
        except InputError as fault:
            warnings.append(str(fault))

    returns = demos.returns if demos.rewards is not None and np.isfinite(demos.rewards).all() else None
    leaves = [*named_leaves(demos.observations, "observations"), ("actions", demos.actions)]
    return {
        "format": demos.format,
        "env_id": demos.env_id,
        "env_kwargs": demos.env_kwargs,
        "episodes": demos.episodes,
        "steps": demos.steps,
        "mean_return": None if returns is None else float(returns.mean()),
        "std_return": None if returns is None else float(returns.std()),
        "terminated": int(demos.terminated.sum()),
        "truncated": int((demos.truncated & ~demos.terminated).sum()),
        "shapes": {name: list(leaf.shape[1:]) for name, leaf in leaves if leaf is not None},
        "provenance": demos.provenance,
        "warnings": warnings,
    }
