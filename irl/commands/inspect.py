"""What a demo file holds, and whether it fits an env.

All that needs torch is imported only where it is used, since that takes longer than the usual inspection.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box

from irl.config.schema import ImitationConfig
from irl.config.validation import validate
from irl.core.spaces import Spaces
from irl.core.trees import named_leaves
from irl.demos.check.shapes import require_finite
from irl.demos.check.stillness import unchecked
from irl.demos.dataset import Demos
from irl.demos.inferring import inferred_spaces, observation_space
from irl.demos.listing import episode_rows
from irl.demos.loading import DemoSource, read_chosen, read_config
from irl.demos.relations import find_relations
from irl.demos.selection import decides_on_failures, failed
from irl.errors import InputError
from irl.keywords import ReadSettings
from irl.secrets import hidden
from irl.summaries import Inspection

if TYPE_CHECKING:
    from irl.envs.factory import EnvSource


def inspect_demos(
    demos: DemoSource,
    env: "EnvSource | None" = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    episodes: int | None = None,
    read: ReadSettings | None = None,
    select: Any = None,
    list: bool = False,
    single_env: bool = False,
) -> Inspection:
    """Summarise demos. Given an env, also run the checks that training runs.

    `select` picks episodes, as in `irl.train`. With `list`, the result's "list" has a row for each episode.
    With `single_env`, the env is taken for a device: it is opened once, and neither reset nor stepped.
    """
    demos = read_chosen(demos, read_config(read), episodes, select)
    rows = {"list": episode_rows(demos, _usual_pauses(demos))} if list else {}
    if env is not None or env_kwargs is not None:
        from irl.envs.factory import choose_env
        from irl.envs.keeping import keeping
        from irl.runs.demo_checks import checked

        with keeping(env, single_env) as keeper:
            factory = choose_env(env, env_kwargs, demos.env_id, demos.env_kwargs, keeper=keeper)
            demos, warnings = checked(demos, factory)
        spaces = factory.spaces
    else:
        warnings, spaces = unchecked(demos), None
        try:
            require_finite(demos)
        except InputError as fault:
            warnings.append(str(fault))

    returns = demos.returns if demos.rewards is not None and np.isfinite(demos.rewards).all() else None
    leaves = [*named_leaves(demos.observations, "observations"), *named_leaves(demos.actions, "actions")]
    found = {
        "format": demos.format,
        "env_id": demos.env_id,
        "env_kwargs": hidden(demos.env_kwargs),
        "episodes": demos.episodes,
        "steps": demos.steps,
        "lengths": [int(demos.lengths.min()), int(demos.lengths.max())],
        "mean_return": None if returns is None else float(returns.mean()),
        "std_return": None if returns is None else float(returns.std()),
        "terminated": int(demos.terminated.sum()),
        "truncated": int((demos.truncated & ~demos.terminated).sum()),
        "successes": None if demos.success is None else int((demos.success == 1).sum()),
        "intervened": None if demos.intervened is None else int(demos.intervened.sum()),
        "shapes": {name: [*leaf.shape[1:]] for name, leaf in leaves if leaf is not None},
        "fps": demos.fps,
        "columns": demos.columns,
        "tasks": [*demos.tasks],
        "provenance": demos.provenance,
        **_relations(demos, spaces, select),
        "warnings": warnings,
    }
    return Inspection(found | rows)


def _relations(demos: Demos, spaces: Spaces | None, select: Any) -> dict[str, list[str]]:
    """Those that a run with the default settings learns from. The `spaces` are the env's, if there is one."""
    terms = validate({"select": select}, ImitationConfig).select
    if 0 < failed(demos).sum() < demos.episodes and not decides_on_failures(terms):
        demos = demos.picked(np.flatnonzero(~failed(demos)))
    with suppress(InputError):  # as for values that are not finite, which have their warning
        require_finite(demos)
        if spaces is None and demos.actions is None:
            spaces = Spaces(observation_space(demos.observations), Box(-1, 1, (1,)))
        spaces = (spaces or inferred_spaces(demos)).centred_on(demos.observations, demos.actions)
        relations = find_relations(demos, spaces, np.zeros(spaces.obs_size, bool))
        if relations and demos.actions is not None:  # the test for noise is slow, so only now
            relations = find_relations(demos, spaces, _noise(demos, spaces))
        if relations:
            names = spaces.column_names(demos.columns.get("observations", []))
            return {"relations": relations.named(names), "relations_in_words": relations.in_words(names)}
    return {"relations": [], "relations_in_words": []}


def _noise(demos: Demos, spaces: Spaces) -> np.ndarray:
    from irl.demos.noise import noise_columns
    from irl.demos.transitions import Layout

    return noise_columns(demos, spaces, Layout())


def _usual_pauses(demos: Demos) -> np.ndarray:
    """The steps that a run with the default settings skips, among the episodes that it could train on."""
    from irl.demos.pauses import pauses

    is_finite = np.ones(demos.steps, bool)
    for _, leaf in named_leaves((demos.observations, demos.actions), ""):
        if leaf is not None and leaf.dtype.kind == "f":
            is_finite &= np.isfinite(leaf).reshape(demos.steps, -1).all(axis=1)
    is_sound = np.logical_and.reduceat(is_finite, demos.episode_ends - demos.lengths)
    paused = np.zeros(demos.steps, bool)
    with suppress(InputError):  # without actions or sound episodes there is no such run
        sound = demos if is_sound.all() or not is_sound.any() else demos.picked(np.flatnonzero(is_sound))
        spaces = inferred_spaces(sound)
        paused[is_sound.repeat(demos.lengths)] = pauses(sound, spaces, _noise(sound, spaces))
    return paused
