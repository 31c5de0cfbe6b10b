"""Finds what is wrong with demos before it costs a training run."""

from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box

from irl.core.spaces import Spaces
from irl.core.trees import named_leaves, take
from irl.demos.dataset import Demos
from irl.errors import InputError


def require_finite(demos: Demos) -> None:
    for name in ("observations", "next_observations", "actions"):
        for path, leaf in named_leaves(getattr(demos, name), name):
            if leaf is not None and not (finite := np.isfinite(leaf.reshape(demos.steps, -1))).all():
                row, column = np.argwhere(~finite)[0]
                raise InputError(
                    f"The demos hold {leaf[row].flat[column]} in {path}, at {demos.locate(row)}, "
                    f"column {column}. Mend or remove that episode."
                )


def own_warnings(demos: Demos) -> list[str]:
    """What is missing from the demos, and what follows from it."""
    warnings = []
    if demos.actions is None:
        warnings.append("The demos hold no actions, so learning uses states alone.")
    if demos.rewards is None or not np.isfinite(demos.rewards).all():
        warnings.append("The demos' rewards are missing or not finite, so there is no score.")
    if lone := int((~demos.has_successor).sum()):
        warnings.append(f"{lone} last steps of episodes have no next observation, and are not learned from.")
    if unfinished := int((~demos.finished).sum()):
        warnings.append(f"{unfinished} of {demos.episodes} episodes stop with neither end flag set.")
    return warnings


def fit_to_env(demos: Demos, spaces: Spaces, time_limit: int, env_name: str) -> tuple[Demos, list[str]]:
    """The demos as the env understands them, with a warning for each thing that was assumed."""
    try:
        demos = _match_shapes(demos, spaces)
    except InputError as error:
        raise InputError(f"The demos do not fit {env_name}. {error} Check --env and --env-kwargs.") from error

    warnings = []
    if isinstance(spaces.action, Box) and demos.actions is not None:
        slack = 1e-5 * (spaces.action.high - spaces.action.low)
        outside = (demos.actions < spaces.action.low - slack) | (demos.actions > spaces.action.high + slack)
        if outside.any():
            warnings.append(
                f"{outside.sum()} of {outside.size} action values lie outside the bounds of {env_name} and "
                f"are clipped; the first is at {demos.locate(np.argwhere(outside)[0, 0])}. Check their units."
            )
    last_rows = demos.episode_ends - 1
    timed_out = last_rows[(demos.lengths == time_limit) & demos.terminated[last_rows]]
    if len(timed_out):
        warnings.append(
            f"{len(timed_out)} episodes are marked terminal at the time limit of {time_limit} steps, "
            "and are taken as time-outs."
        )
        terminated, truncated = demos.terminated.copy(), demos.truncated.copy()
        terminated[timed_out], truncated[timed_out] = False, True
        demos = replace(demos, terminated=terminated, truncated=truncated)
    if demos.lengths.max() > time_limit:
        warnings.append(
            f"An episode has {demos.lengths.max()} steps, and {env_name} stops at {time_limit}. "
            "If end flags are missing, the demos' return and the score are wrong."
        )
    return demos, warnings


def _match_shapes(demos: Demos, spaces: Spaces) -> Demos:
    if spaces.encode_obs(take(demos.observations, 0)).ndim != 1:
        raise InputError(
            f"They hold several observations for each step, where the env has {spaces.observation}."
        )
    if demos.actions is None:
        return demos
    found, expected = demos.actions.shape[1:], spaces.action.shape or ()
    # A single action is saved as [T] or as [T, 1], whichever its space is.
    if found != expected and not {found, expected} <= {(), (1,)}:
        raise InputError(f"The action has the shape {found}, where the env has {expected} for each step.")
    actions = demos.actions.reshape(demos.steps, *expected)
    spaces.encode_action(actions)
    return replace(demos, actions=actions)
