"""`irl distill`: fit a reward to a run's ranked behaviour, and harden it against fresh agents."""

from pathlib import Path
from typing import Any

from irl.config.methods import Inputs
from irl.core.runtime import cpu_settings
from irl.core.seeding import draw_seed, stream
from irl.distill.fitting import fit
from irl.distill.material import Material, gather
from irl.distill.preferences import agreement, read_preferences
from irl.distill.ranking import past
from irl.envs.factory import EnvSource
from irl.errors import InputError, require_at_least
from irl.evaluation.match import Visits
from irl.evaluation.rollouts import play, random_play
from irl.io.files import PathLike
from irl.io.outputs import claim
from irl.nets.encoders import OwnEncoder
from irl.recovery.retraining import expert_config, fresh_agent
from irl.rewards.additive import AdditiveReward
from irl.rewards.saved import REWARD_KIND, FrozenReward, save_reward
from irl.runs.folder import OUTPUTS, Run

MOST_ROUND_STEPS = 100_000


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
    network: OwnEncoder | None = None,
    random_actions: bool = False,
    seed: int = 0,
    threads: int = 1,
    device: str = "cpu",
    force: bool = False,
) -> dict[str, Any]:
    """Fit a reward that can be read and reused, write it to `out`, and say what it depends on.

    Args:
        run: an imitation run. Neither its discriminator nor any true reward is used.
        env, network: the run's own, where they were code.
        random_actions: allow them, although the run was trained without random play.
        rounds: how often to train a fresh agent on the reward, rank what it did below the demos, and refit.
        round_steps: each such agent's env steps; by default the run's, up to 100,000.
        preferences: a CSV of compared clips, as the page of `irl.ask_preferences` saves it.
        clips: the demo file whose episodes that CSV numbers, where it names none, or the file has moved.
        inputs: "state", or "state-action" for a reward that may also depend on the action.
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
    with cpu_settings(threads):
        material = gather(folder, env, network, seed, random_actions)
        answers = read_preferences(preferences, clips, material, inputs) if preferences else []
        reward, matches = fit(material, inputs, answers, seed), []
        steps = round_steps or min(material.config.steps or MOST_ROUND_STEPS, MOST_ROUND_STEPS)
        for number in range(1, rounds + 1):
            settings = {"steps": steps, "seed": draw_seed(stream(seed, f"round {number}")), "device": device}
            matches.append(_add_fresh_agent(material, reward, f"round {number}", settings))
            reward = fit(material, inputs, answers, seed)
    save_reward(reward, material.env.id, file)
    return reward.reading() | {
        "names": material.names[: material.env.spaces.obs_size],
        "round_matches": matches,
        "preferences": len(answers),
        "agreement": agreement(reward, answers),
        "file": str(file),
    }


def _add_fresh_agent(
    material: Material, reward: AdditiveReward, name: str, settings: dict[str, Any]
) -> float | None:
    """Rank a fresh agent's experience below the demos, and give its `match` with them."""
    env, config = material.env, expert_config(material.config, material.env, settings)
    trainer, policy = fresh_agent(f"reward of {name}", env, config, FrozenReward(reward))
    # Its last stage counts too, since that is where it has found any flaw in the reward.
    material.ranking.add_worse(past(trainer.context.replay, env.spaces, name, stages=(0, 1 / 3, 2 / 3, 1)))
    if not material.config.eval.random_episodes:
        return None
    with env.make() as world:
        chance = Visits(env.spaces, env.time_limit, random_play(world, config.eval.random_episodes))
        played = Visits(
            env.spaces, env.time_limit, play(policy, world, config.eval.episodes, 0, "evaluation")
        )
    return material.target.match(chance, material.config)(played)
