"""`irl infer`: fit the weights, say what the log cannot tell, and write the reward with its page."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from irl.config.schema import NO_ENV
from irl.core.runtime import one_blas_thread
from irl.demos.dataset import Demos
from irl.demos.inferring import inferred_spaces
from irl.demos.loading import DemoSource, read_chosen, read_config
from irl.demos.source import listed
from irl.demos.stated import require_no_doubts, unread_note
from irl.envs.absent import NoEnv
from irl.envs.factory import EnvFactory, EnvSource, choose_env
from irl.errors import InputError, require_at_least
from irl.inference import page
from irl.inference.definitions import read_definitions
from irl.inference.jackknife import Study, study
from irl.inference.problem import Problem, posed
from irl.io.files import PathLike
from irl.keywords import ReadSettings
from irl.policies.devices import is_device
from irl.rewards.features import ENDING, Columns, Feature, FeatureNet, Features
from irl.rewards.saved import save_reward
from irl.runs.demo_checks import checked_aloud
from irl.summaries import Inference

NOTABLE_LOSS = 0.01  # nats in each step, by which cloning may predict better before that is a finding


@one_blas_thread()
def infer_reward(
    demos: DemoSource,
    features: Mapping[str, Feature] | PathLike,
    *,
    constants: Mapping[str, float] | None = None,
    gamma: float = 0.98,
    against: DemoSource | None = None,
    env: EnvSource | None = None,
    env_kwargs: dict[str, Any] | None = None,
    read: ReadSettings | None = None,
    select: Any = None,
    episodes: int | None = None,
    action_kind: Literal["continuous", "discrete"] | None = None,
    trust_demos: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    force: bool = False,
) -> Inference:
    """Find the weights of named features, with 95% intervals, for a demonstrator who is soft-optimal.

    Args:
        features: by name, a formula over the columns' names or a function of batches of obs, action and
            next_obs. Or a TOML file of formulas and constants.
        constants: names in the formulas that are fitted too, each with a value to start from.
        gamma: the demonstrator's discount for each step. It is assumed, and not fitted.
        against: another demonstrator's demos. The result's "differences" are `demos` less these.
        env: a simulator, whose steps add to what the demos show of the dynamics.
        read, select, episodes, action_kind, trust_demos: as in `irl.train`, for both sets of demos.
        out: a reward file to write. A page and a CSV file go beside it.
    """
    if not 0 <= gamma < 1:
        raise InputError(f"gamma must be at least 0 and under 1, not {gamma}.")
    if action_kind not in (None, "continuous", "discrete"):
        raise InputError(f"Unknown action kind {action_kind!r}. Choose from: continuous, discrete.")
    require_at_least(0, seed=seed)
    definitions, starts = read_definitions(features, constants)
    files = None if out is None else page.claim_files(out, force, [demos, features, against])

    def prepared(source: DemoSource) -> Problem:
        # Failed episodes stay, since choosing by the outcome would bias the weights.
        log = read_chosen(source, read_config(read), episodes, select)
        require_no_doubts(log)
        if log.unread:
            raise InputError(unread_note(log.unread))
        offline = NoEnv(inferred_spaces(log, action_kind), int(log.lengths.max()) + 1)
        simulator = _simulator(log, env, env_kwargs)
        place = simulator or offline
        log = checked_aloud(log, place, refuse=not trust_demos, returns=True, for_policy=False)
        named = Features(definitions, starts, place.spaces, Columns.of(place.spaces, log.columns))
        return posed(log, named, simulator, seed)

    problem, second = prepared(demos), None
    if against is not None:
        try:
            second = prepared(against)
        except InputError as error:
            raise InputError(f"In the demos of --against: {error}") from error
        if None in problem.features.texts.values() and second.features.columns != problem.features.columns:
            raise InputError("A function reads columns by their place, and those of --against differ.")
    own = study(problem, gamma)
    found = Inference(_findings(own, problem), gamma=gamma, against=None, differences=None)
    if second:
        other = study(second, gamma)
        found.update(against=_findings(other, second), differences=_differences(own, other))
    found.update(features=problem.features.texts, files=[str(file) for file in files or ()])
    if files:
        if any(math.isinf(row["high"]) for row in (found["weights"] | found["constants"]).values()):
            found["notes"].append(
                "For what is not identified, the file holds one of many values that fit as well."
            )
        page.write_beside(files, found)
        save_reward(_reward(found, problem, gamma), problem.env_id, files.reward)
    return found


def _simulator(log: Demos, env: EnvSource | None, env_kwargs: dict[str, Any] | None) -> EnvFactory | None:
    if env in (None, NO_ENV) and env_kwargs is None:
        return None
    simulator = choose_env(env, env_kwargs, log.env_id, log.env_kwargs)
    if is_device(simulator, demos=log):
        raise InputError(f"{simulator.name} is a device, which infer does not move. Leave out --env.")
    return simulator


def _reward(found: Inference, problem: Problem, gamma: float) -> FeatureNet:
    """A constant that the log leaves open may run far off, so its features lose their mean over the log."""
    features, steps = problem.features, problem.steps.at(problem.steps.has_successor)
    weights, constants = (_estimates(found[kind]) for kind in ("weights", "constants"))
    unknown = {name for name, row in found["constants"].items() if math.isinf(row["high"])}
    values = features(steps.state, steps.action, steps.following, np.array([*constants.values()]))
    means = dict(zip(features.definitions, values.mean(0).tolist(), strict=True))
    level = -sum(
        weights[name] * means[name] for name, own in features.formulas.items() if unknown & own.names
    )
    if problem.endings:  # which forgo that level too
        weights[ENDING] += level * gamma / (1 - gamma)
    return FeatureNet(features, weights, constants, gamma, level)


def _estimates(rows: dict[str, dict[str, float]]) -> dict[str, float]:
    return {name: row["estimate"] for name, row in rows.items()}


def _findings(found: Study, problem: Problem) -> dict[str, Any]:
    rows = dict(zip(found.names, found.estimates.intervals(), strict=True))
    by_features, by_cloning = np.average(found.likelihoods, axis=0, weights=found.steps).tolist()
    (gain,) = found.gain.intervals()
    falls_short = gain["high"] < -NOTABLE_LOSS
    notes = [f"The demos can hardly tell these apart: {listed(group)}." for group in found.confounded]
    if found.idle:
        notes.append(
            f"No action has an effect on these, so the demos say nothing of them: {listed(found.idle)}."
        )
    if found.baseless:
        notes.append(f"These constants are in no feature that clearly counts: {listed(found.baseless)}.")
    return {
        "weights": {name: rows.pop(name) for name in found.weights},
        "constants": rows,
        "confounded": found.confounded,
        "likelihood": {
            "features": by_features,
            "cloning": by_cloning,
            "difference": gain,
            "folds": found.likelihoods.tolist(),
        },
        "explained": not falls_short,
        "steps": int(found.steps.sum()),
        "notes": notes + problem.notes,
    }


def _differences(own: Study, other: Study) -> dict[str, dict[str, float]]:
    shared = [name for name in own.names if name in other.names]
    first, second = (one.estimates.at([one.names.index(name) for name in shared]) for one in (own, other))
    return dict(zip(shared, first.minus(second).intervals(), strict=True))
