"""Every instrument, run on one learned reward."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from irl.config.fields import Settings
from irl.config.layers import merge
from irl.config.presets import FROM_SCRATCH
from irl.config.resolve import with_agent
from irl.config.schema import Config, ImitationConfig
from irl.config.validation import validate
from irl.core.plugins import Plugins, require_plugins, take_plugins
from irl.core.runtime import cpu_settings
from irl.demos.dataset import Demos
from irl.envs.factory import EnvFactory, EnvSource
from irl.envs.gate import ALLOW
from irl.envs.knowledge import RewardFormula, known_reward
from irl.errors import InputError, require_at_least
from irl.evaluation.rollouts import as_demos, play
from irl.interfaces import Agent
from irl.io.files import PathLike
from irl.keywords import AgentName
from irl.nets.encoders import OwnEncoder
from irl.policies.given_rewards import settings_for
from irl.policies.loading import PolicySource
from irl.policies.planning import PlanningPolicy
from irl.policies.trained import TrainedPolicy
from irl.recovery import behaviour, maps, page
from irl.recovery.behaviour import Behaviour
from irl.recovery.conclusion import conclusion
from irl.recovery.correlations import Rewards, correlations, rewards_on
from irl.recovery.distances import EPIC_TRANSITIONS, Branching, measure_distances
from irl.recovery.retraining import changed_env, expert_config, retraining_study
from irl.rewards.additive import AdditiveReward
from irl.rewards.formula import checked_formula, named_formula
from irl.rewards.saved import RewardFunction, load_reward, of_transitions
from irl.runs.folder import Run, method_label
from irl.runs.revisiting import revisiting
from irl.summaries import Recovery


def measure_recovery(
    run: PathLike,
    env: EnvSource | None = None,
    *,
    reward: RewardFunction | PathLike | None = None,
    demos: Demos | PathLike | None = None,
    retrain_steps: int | None = None,
    transfer_env: EnvSource | None = None,
    transfer_env_kwargs: dict[str, Any] | None = None,
    transfer_steps: int | None = None,
    agent: AgentName | Agent | type[Agent] | None = None,
    controls: bool = True,
    true_reward: Callable[..., Any] | str | None = None,
    columns: Sequence[int] | None = None,
    network: OwnEncoder | None = None,
    base: PolicySource | None = None,
    discriminator: Mapping[Any, Any] | None = None,
    random_actions: bool = False,
    seed: int = 0,
    threads: int = 1,
    device: str = "cpu",
    out: PathLike | None = None,
    force: bool = False,
) -> Recovery:
    """Compare a run's reward with the true one, and optionally train fresh agents on it.

    `env`, `demos`, `network`, `base` and `discriminator` are the run's own; give those that were code, or
    have moved. The fresh agents are of the run's kind, unless `agent` names another. On a distilled reward,
    or given another `reward` to study, they have the settings of `irl expert`. A device gets only its
    policy's actions with a little noise, and so no fresh agent, unless `random_actions` is true.
    """
    require_at_least(1, retrain_steps=retrain_steps, transfer_steps=transfer_steps)
    transferring = transfer_env is not None or transfer_env_kwargs is not None
    if transfer_steps and not transferring:
        raise InputError("--transfer-steps needs --transfer-env.")
    if agent and not (retrain_steps or transferring):
        raise InputError("--agent needs --retrain-steps or --transfer-env.")
    folder = Run(Path(run))
    saved, source = folder.config, folder if reward is None else reward
    if not isinstance(learned := source, RewardFunction):
        learned = load_reward(learned, network=network, discriminator=discriminator)
    of_transitions(learned)
    _, plugins = take_plugins({"agent": agent})
    notes: list[str] = []

    with (
        cpu_settings(threads),
        revisiting(folder, env, network, random_actions, base) as (_, _, factory, policy),
    ):
        learned.spaces.require_same(factory.spaces, "The reward")
        if retrain_steps:
            factory.gate.require_open("The fresh agent of --retrain-steps")
        running = {"seed": seed, "threads": threads, "device": device} | settings_for(learned, None)
        is_trained_on = reward is None and not isinstance(learned.net, AdditiveReward)
        fresh = _fresh_config(saved, factory, running, agent, plugins, own_reward=is_trained_on)
        if retrain_steps or transferring:
            require_plugins({"agent": fresh.agent}, plugins)
        if isinstance(policy, PlanningPolicy) and policy.awaited:
            policy = policy.planning_on(learned)
        changed = changed_env(transfer_env, transfer_env_kwargs, factory) if transferring else None
        if (held := fresh.policy.action_repeat) > 1:
            notes.append(f"The reward was learned on spans of {held} steps, and is compared on single steps.")
        plotted = maps.choose_columns(columns, learned.net.config.columns, factory.spaces.obs_size)
        file = None if out is None else page.named_page(out, force)
        true = _true_reward(true_reward, factory, policy, notes)

        def study(place: EnvFactory, steps: int) -> dict[str, Any]:
            config = msgspec.structs.replace(fresh, steps=steps)
            return retraining_study(config, place, learned, policy, controls, place is changed, plugins)

        try:
            sources = {"expert": behaviour.held_out(folder, demos, factory, seed, scored=true is None)}
        except InputError as reason:
            if demos is not None:
                raise
            sources = {}
            notes.append(f"Expert transitions are left out. {reason}")
        played, branching = _play(policy, factory, seed, branch=true is not None and not factory.keeper)
        sources |= played
        if not factory.gate.open:
            notes.append(f"The env is a device, so random play is left out, and the noise is small. {ALLOW}")
        if true and true_reward and _differs_from_log(true, played["noisy"]):
            notes.append(
                "The true reward function differs from the env's reward, which returns and scores use."
            )
        pairs = {
            name: rewards_on(source, learned, true, factory.time_limit) for name, source in sources.items()
        }
        coverage = behaviour.pooled(sources, EPIC_TRANSITIONS)
        result = correlations(pairs, notes)
        result |= measure_distances(learned, true, coverage, branching, factory.mdp, seed, notes)
        heat_maps = _heat_maps(learned, true, factory, sources, pairs, plotted, notes)
        retrain = study(factory, retrain_steps) if retrain_steps else None
        transfer = changed and study(changed, transfer_steps or retrain_steps or _usual_steps(fresh))

    result |= {
        "retrain_success": retrain and retrain["agents"]["learned_reward"]["success_rate"],
        "transfer_success": transfer and transfer["agents"]["learned_reward"]["success_rate"],
        "retrain_return": retrain and retrain["agents"]["learned_reward"]["return"],
        "retrain_score": retrain and retrain["agents"]["learned_reward"]["score"],
        "transfer_score": transfer and transfer["agents"]["learned_reward"]["score"],
        "retrain": retrain,
        "transfer": transfer,
        "reading": learned.net.reading() if isinstance(learned.net, AdditiveReward) else None,
        "gated": not factory.gate.open,
        "notes": notes,
    }
    result["conclusion"] = conclusion(result)
    if transfer and result["transfer_score"] is None:
        notes.append(
            "The true reward's agent did no better than chance, so transfer has no score. Give more steps."
        )
    if (file := file or page.page_in_run(folder.path, force)) is None:
        notes.append(f"No page was written, since {folder.path} is read-only. Name one with --out.")
        return Recovery(result, files=[])
    name = Path(reward).name if isinstance(reward, str | os.PathLike) else method_label(saved)
    if reward is None and not is_trained_on:
        name += ", distilled,"
    page.write(file, f"The reward of {name} on {factory.name}", result, pairs, heat_maps)
    return Recovery(result, files=[str(file), str(file.with_suffix(".json"))])


def _fresh_config(
    saved: Config,
    env: EnvFactory,
    running: Settings,
    agent: Agent | type[Agent] | str | None,
    plugins: Plugins,
    own_reward: bool,
) -> Config:
    """Fresh agents get the reward under study and nothing else."""
    settings = {key: value for key, value in msgspec.to_builtins(saved).items() if hasattr(Config, key)}
    settings |= running | {"novelty": {}, "start": {}, "base": None, "single_env": False, "overlap": None}
    settings["policy"]["correction"] = 0
    settings["workers"]["scheduler"] = None  # it answers in pickles, and only a file has named it
    was_cloned = isinstance(saved, ImitationConfig) and saved.cloning.steps and not saved.paper
    fresh = validate(merge(settings, FROM_SCRATCH) if was_cloned else settings, Config)
    if plugins:
        return fresh
    if not own_reward:
        return expert_config(saved, env, running | {"agent": agent, "eval": settings["eval"]})
    return with_agent(fresh, agent, env.traits) if isinstance(agent, str) else fresh


def _true_reward(
    given: Callable[..., Any] | str | None, factory: EnvFactory, policy: TrainedPolicy, notes: list[str]
) -> RewardFormula | None:
    """The user's function, or else the env's."""
    what = "true reward"
    if given is not None:
        return checked_formula(named_formula(given, what), what)
    with factory.make() as env:
        function = known_reward(env)
        if function is None:
            return None
        checked = checked_formula(function, what)
        demos = as_demos(play(policy, env, 1, 0, "recovery"))
    # It is tried on two transitions, since an env may have a method of that name for its own use.
    try:
        checked(*behaviour.transitions(demos, np.zeros(2, int)))
    except InputError as reason:
        notes.append(f"The env's true_reward is not used. {reason}")
        return None
    return checked


def _play(
    policy: TrainedPolicy, factory: EnvFactory, seed: int, branch: bool
) -> tuple[dict[str, Behaviour], Branching | None]:
    with ExitStack() as envs:
        env = envs.enter_context(factory.make())
        branching = Branching(env, envs.enter_context(factory.make()), seed) if branch else None
        return behaviour.collect(policy, factory, branching or env, seed), branching


def _differs_from_log(true: RewardFormula, source: Behaviour) -> bool:
    logged = np.asarray(source.demos.rewards)[source.rows]
    return not np.allclose(
        true(*behaviour.transitions(source.demos, source.rows)), logged, rtol=1e-3, atol=1e-3
    )


def _heat_maps(
    learned: RewardFunction,
    true: RewardFormula | None,
    factory: EnvFactory,
    sources: dict[str, Behaviour],
    pairs: dict[str, Rewards],
    columns: tuple[int, int],
    notes: list[str],
) -> list[maps.HeatMaps]:
    rewards: dict[str, RewardFormula] = {"learned": learned, **({"true": true} if true else {})}
    if factory.mdp:
        return [maps.over_states(rewards, factory.mdp)]
    visited = maps.where_visited(sources, pairs, factory.spaces, columns)
    backgrounds = behaviour.pooled(sources, maps.BACKGROUNDS)
    try:
        beyond = maps.everywhere(rewards, backgrounds, factory.spaces, visited)
    except InputError:
        notes.append("The true reward is not defined over the whole plane, so only visited cells are mapped.")
        return [visited]
    return [visited, beyond] if beyond else [visited]


def _usual_steps(config: Config) -> int:
    """The run's own budget, or for a method that takes no steps, its agent's."""
    return config.steps or validate(config.agent_row.preset, Config).steps
