"""`irl distill`: fit a reward to a run's ranked behaviour, and harden it against fresh agents."""

import logging
from pathlib import Path
from typing import Any

from irl.config.default import Inputs
from irl.core.runtime import cpu_settings
from irl.core.seeding import draw_seed, stream
from irl.core.signals import immediate_signals
from irl.distill.columns import Names, choice
from irl.distill.fitting import fit
from irl.distill.material import Material, column_names, gather, opened
from irl.distill.preferences import agreement, read_preferences
from irl.distill.ranking import past
from irl.distill.stages import fit_stages
from irl.envs.factory import EnvSource
from irl.envs.gate import ALLOW
from irl.errors import InputError, require_at_least
from irl.evaluation.match import Visits
from irl.evaluation.rollouts import play, play_at_random, success_rate
from irl.io.files import PathLike
from irl.io.outputs import claim, unused_name
from irl.methods.fixed_reward import FixedReward
from irl.nets.encoders import OwnEncoder
from irl.policies.given_rewards import settings_for
from irl.policies.loading import PolicySource
from irl.recovery.retraining import expert_config, fresh_agent
from irl.rewards.additive import AdditiveReward
from irl.rewards.saved import REWARD_KIND, FrozenReward, RewardFunction, save_reward
from irl.runs.folder import OUTPUTS, Run
from irl.summaries import Distillation

log = logging.getLogger(__name__)

MOST_ROUND_STEPS = 100_000
DEVICE_NOTE = (
    "The env is a device, so only the policy was played, with a little noise. The reward was not fitted to "
    f"states far from those. {ALLOW}"
)


def distill_reward(
    run: PathLike,
    env: EnvSource | None = None,
    *,
    out: PathLike,
    rounds: int = 0,
    round_steps: int | None = None,
    preferences: PathLike | None = None,
    clips: PathLike | None = None,
    inputs: Inputs = "state",
    columns: Names = (),
    without: Names = (),
    network: OwnEncoder | None = None,
    base: PolicySource | None = None,
    random_actions: bool = False,
    seed: int = 0,
    threads: int = 1,
    device: str = "cpu",
    force: bool = False,
) -> Distillation:
    """Fit a reward that can be read and reused, write it to `out`, and say what it depends on.

    If it is interrupted or fails, the reward of the last finished round is saved.

    Args:
        run: an imitation run. Neither its discriminator nor any true reward is used.
        env, network, base: the run's own, where they were code.
        random_actions: allow them on a device, which otherwise gets its policy's with a little noise.
        rounds: how often to train a fresh agent on the reward, rank what it did below the demos, and refit.
        round_steps: each such agent's env steps; by default the run's, up to 100,000.
        preferences: a CSV of compared clips, as the page of `irl.ask_preferences` saves it.
        clips: the demo file whose episodes that CSV numbers, where it names none, or the file has moved.
        inputs: "state", or "state-action" for a reward that may also depend on the action.
        columns, without: the only columns that it may read, or those that it may not, by name or number.
    """
    require_at_least(0, rounds=rounds, seed=seed)
    require_at_least(1, round_steps=round_steps, threads=threads)
    if inputs not in ("state", "state-action"):
        raise InputError(f"Unknown inputs {inputs!r}. Choose from: state, state-action.")
    if round_steps and not rounds:
        raise InputError("--round-steps needs --rounds.")
    if clips and not preferences:
        raise InputError("--clips needs --preferences.")
    folder = Run(Path(run))
    if any(Path(out).resolve() == (folder.path / name).resolve() for name in OUTPUTS):
        raise InputError(f"{out} is one of the run's own files. Choose another name.")
    file = claim(out, REWARD_KIND, force, [preferences, clips])
    reward, played = None, []
    try:
        with (
            immediate_signals(),
            cpu_settings(threads),
            opened(folder, env, network, random_actions, base) as source,
        ):
            if rounds:
                source.env.gate.require_open("The fresh agent of each of --rounds")
            chosen = choice(column_names(source), columns, without, source.env.spaces, inputs)
            answers = read_preferences(preferences, clips, source, inputs)
            material = gather(source, seed, chosen)
            # Stages are read off the demos' states, so answers, rounds and actions could not shape them.
            if inputs == "state" and not (preferences or rounds):
                reward = fit_stages(material)
            reward = reward or fit(material, inputs, answers, seed)
            steps = round_steps or min(material.config.steps or MOST_ROUND_STEPS, MOST_ROUND_STEPS)
            for number in range(1, rounds + 1):
                name = f"round {number}"
                settings = {"steps": steps, "seed": draw_seed(stream(seed, name)), "device": device}
                figures = _add_fresh_agent(material, reward, name, settings)
                reward = fit(material, inputs, answers, seed)
                played.append(figures)
    except BaseException:
        if reward is not None:
            save_reward(reward, material.env.id, kept := unused_name(file))
            log.warning("Stopped early. The reward of %d of %d rounds is in %s.", len(played), rounds, kept)
        raise
    save_reward(reward, material.env.id, file)
    details = {
        "names": material.names[: material.env.spaces.obs_size],
        "round_successes": [success for success, _ in played],
        "round_matches": [match for _, match in played],
        "preferences": len(answers.pairs),
        "agreement": agreement(reward, answers),
        "gated": not material.env.gate.open,
        "notes": [] if material.env.gate.open else [DEVICE_NOTE],
        "file": str(file),
    }
    return Distillation(reward.reading() | details)


def _add_fresh_agent(
    material: Material, reward: AdditiveReward, name: str, settings: dict[str, Any]
) -> tuple[float | None, float | None]:
    """Rank a fresh agent's experience below the demos, and give its rate of success and its `match`."""
    env = material.env
    config = expert_config(material.config, env, settings | settings_for(RewardFunction(reward), None))
    trainer, policy = fresh_agent(f"reward of {name}", env, config, FixedReward(FrozenReward(reward)))
    # Its last stage counts too, since that is where it has found any flaw in the reward.
    material.ranking.add_worse(past(trainer.context.replay, env.spaces, name, stages=(0, 1 / 3, 2 / 3, 1)))
    with env.make() as world:
        chance = Visits(env.spaces, env.time_limit, play_at_random(env, world, config.eval.random_episodes))
        episodes = list(play(policy, world, config.eval.episodes, 0, "evaluation"))
    match = material.target.match(chance, material.config)(Visits(env.spaces, env.time_limit, episodes))
    return success_rate(episodes), match
