"""A study trains a trial's runs, and returns their figures."""

import math
from functools import partial
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np

import irl
from examples.envs.batched import Pendulums, Skaters, slalom_clips
from examples.logs import demonstrators
from irl.config.fields import Settings
from irl.envs.factory import choose_env
from irl.evaluation.rollouts import random_return
from irl.rewards.additive import AdditiveReward
from irl.runs.folder import CLONE_FILE
from tools.experiments import puck
from tools.experiments.claims import EVALUATION
from tools.experiments.demos import arm_controller, arm_env, scripted_arm
from tools.experiments.disguise import Disguise
from tools.experiments.trial import Trial

Figures = dict[str, Any]

EXPERT_LEVEL = 0.9


def learning(trial: Trial, curve: bool = False, **changes: Any) -> Figures:
    """The run's last evaluation, its first, and what those between them show."""
    run = trial.train(**changes)
    evaluations = [row for row in run.metrics if "eval_return" in row]
    first, last = evaluations[0], evaluations[-1]
    figures = {
        "steps": last["step"],
        "score": last.get("score"),
        "success": last.get("success_rate"),
        "return": last["eval_return"],
        "match": last.get("match"),
        "first_score": first.get("score"),
        "first_success": first.get("success_rate"),
    }
    if len(evaluations) > 2 and last.get("score") is not None:
        scores = [row["score"] for row in evaluations]
        figures["lowest_score"], figures["mean_score"] = min(scores[1:]), float(np.mean(scores[1:]))
        if last.get("match") is not None:
            favourite = max(evaluations, key=lambda row: row["match"])
            figures["match_shortfall"] = max(scores) - favourite["score"]
        if curve:
            figures["curve"] = " ".join(f"{row['step']}:{row['score']:.2f}" for row in evaluations)
            figures["dip"] = _deepest_dip(np.array(scores))
    return figures


def _deepest_dip(scores: np.ndarray) -> float | None:
    """The furthest fall from the best score so far, once that is at expert level."""
    best = np.maximum.accumulate(scores)
    falls = (best - scores)[best >= EXPERT_LEVEL]
    return float(falls.max()) if len(falls) else None


def fresh_episodes(trial: Trial, from_clone: bool = False, **evaluation: Any) -> Figures:
    """The final policy, by `irl.evaluate`. With `from_clone`, it starts as a clone of all the demos."""
    changes: Settings = {}
    if from_clone:
        clone = trial.finish("clone", irl.train, demos=trial.demos(), env="none", method="bc")
        changes["start"] = {"actor": clone.path}
    return _evaluated(trial, trial.train(**changes), **evaluation)


def arm(trial: Trial, task: str, actions: bool = True, disguised: bool = False) -> Figures:
    """Training has no reward and no success flag. The final policy then plays 50 episodes that have them."""
    disguise = Disguise(trial.seed) if disguised else None
    demos = scripted_arm(task, trial.seed, actions, disguise)
    run = trial.train(demos=demos, **arm_env(task, False, disguise))
    found = irl.evaluate(run, **arm_env(task, True, disguise), episodes=50, seed=trial.seed)
    return {"steps": run.metrics[-1]["step"], "success": found["success_rate"]}


def corrected_arm(trial: Trial, task: str) -> Figures:
    """The base is Meta-World's controller, with a camera that misplaces the object by 2.5 cm."""
    base = arm_controller(task, misreading=0.025)
    run = trial.train(demos=scripted_arm(task, trial.seed, actions=True), base=base, **arm_env(task, False))
    alone, corrected = (
        irl.evaluate(policy, **arm_env(task, True), episodes=50, seed=trial.seed)["success_rate"]
        for policy in (base, irl.load_policy(run, base=base))
    )
    return {"steps": run.metrics[-1]["step"], "success": corrected, "base": alone}


def takeovers(trial: Trial, base: bool, length: int, plain: bool = False) -> Figures:
    """They correct a base, or join a run from two demos. A takeover lasts for at most `length` steps."""
    env, seed = puck.puck_env(rewards=False), trial.seed
    first = None if base else trial.train(demos=irl.record(puck.operator(seed), episodes=2, seed=seed, **env))
    policy = _deterministic(irl.load_policy(first)) if first else puck.misreading
    fresh: dict[str, Any] = env | {"seed": seed + 1000}
    demos = irl.record(policy, takeover=puck.Supervisor(policy, seed, length), episodes=10, **fresh)
    assert demos.intervened is not None
    shown = int(demos.intervened.sum())
    if plain:
        demos = irl.record(puck.operator(seed + 1000), episodes=math.ceil(shown / puck.STEPS), **fresh)
    if first:
        after = irl.load_policy(irl.resume(first, add_demos=demos))
    else:
        after = irl.load_policy(trial.train(demos=demos, base=policy, **env), base=policy)
    return {"shown": shown, "before": _pushes(trial, policy), "success": _pushes(trial, after)}


def camera(trial: Trial) -> Figures:
    """The operator sees the places themselves, and the demos hold only their pictures."""
    env = puck.puck_env(rewards=False, camera=True)
    shown = irl.record(
        puck.operator(trial.seed), episodes=20, seed=trial.seed, **puck.puck_env(rewards=False)
    )
    obs, following = map(puck.filmed, (shown.observations, np.asarray(shown.next_observations)))
    demos = irl.Demos.from_arrays(
        obs, actions=shown.actions, next_observations=following, episode_ends=shown.episode_ends
    )
    run = trial.train(demos=demos, **env)
    clone, final = (_pushes(trial, policy, camera=True) for policy in (run.path / CLONE_FILE, run))
    return {"steps": run.metrics[-1]["step"], "success": final, "clone": clone}


def _pushes(trial: Trial, policy: Any, camera: bool = False) -> float:
    env = puck.puck_env(rewards=True, camera=camera)
    return irl.evaluate(policy, **env, episodes=100, seed=trial.seed)["success_rate"]


def _deterministic(policy: Any) -> puck.Controller:
    return lambda obs: policy.predict(obs, deterministic=True)[0]


def distilled_arm(trial: Trial, task: str, steps: int, true_reward: bool = False) -> Figures:
    """A fresh agent on the stages of a cloning run, or on Meta-World's own reward."""
    env, reward = arm_env(task, rewards=true_reward), None
    if not true_reward:
        run = trial.train(demos=scripted_arm(task, trial.seed, actions=True), **env)
        reward = irl.distill_reward(run, out=trial.folder / "reward.safetensors", force=True)["file"]
    agent = trial.finish("agent", irl.train_expert, reward=reward, steps=steps, **env, **EVALUATION)
    found = irl.evaluate(agent, **arm_env(task, rewards=True), episodes=50, seed=trial.seed)
    return {"steps": steps, "success": found["success_rate"]}


def best_coverage(trial: Trial) -> Figures:
    """Push-T's usual figure, over 100 episodes. Its reward is the goal's coverage, as a share of 0.95."""
    run = trial.train()
    played = irl.record(run, trial.settings["env"], episodes=100, seed=trial.seed)
    assert played.rewards is not None
    best = np.maximum.reduceat(played.rewards, played.episode_ends - played.lengths)
    return {"steps": run.metrics[-1]["step"], "coverage": float(best.mean())}


def batched_pendulums(trial: Trial, **evaluation: Any) -> Figures:
    return _evaluated(trial, trial.train(env=partial(Pendulums, 1024)), **evaluation)


def _evaluated(trial: Trial, run: irl.Run, env: str, best: int = 0, **evaluation: Any) -> Figures:
    """With `best`, the first so many episodes of the demos score 1 in this env."""
    found = irl.evaluate(run, env, seed=trial.seed, **evaluation)
    figures = {"steps": run.metrics[-1]["step"], "score": found["score"], "success": found["success_rate"]}
    if best:
        top = np.mean(trial.demos().returns[:best])
        figures["score"] = _score(found["mean_return"], top, env)
    return figures


def _score(own: float, top: float, env: str, env_kwargs: Settings | None = None) -> float:
    chance = random_return(choose_env(env, env_kwargs), 20)
    return float((own - chance) / (top - chance))


def skating(trial: Trial) -> Figures:
    """The env pays for going straight down a rink, and the clips show a slalom."""
    return learning(trial, env=partial(Skaters, 64), demos=slalom_clips())


def recovery(trial: Trial, **arguments: Any) -> Figures:
    """`irl recovery`: the reward's distances from the true one, and the scores of any fresh agents."""
    found = irl.measure_recovery(trial.train(), seed=trial.seed, force=True, **arguments)
    figures = {name: found[name] for name in ("epic", "dard", "starc")}
    fresh = found["transfer"] or found["retrain"]
    if fresh:
        figures["steps"] = fresh["steps"]
        figures |= {agent: row["score"] for agent, row in fresh["agents"].items() if agent != "random_policy"}
    return figures


def reuse(trial: Trial, steps: int, file: str = "") -> Figures:
    """Stable-Baselines3's SAC, with its own defaults, on the run's reward or on another `file` of the run."""
    from stable_baselines3 import SAC

    run = trial.train()
    reward = irl.load_reward(run.path / file)
    env = irl.LearnedReward(gym.make(str(run.config.env)), reward)
    agent = SAC("MlpPolicy", env, gamma=reward.gamma, seed=trial.seed).learn(steps)
    found = irl.evaluate(lambda obs: agent.predict(obs, deterministic=True)[0], run.config.env, episodes=20)
    own = found["mean_return"]
    return {"steps": steps, "return": own, "score": _score_by(run, own)}


def _score_by(run: irl.Run, own: float) -> float | None:
    references = irl.load_policy(run).origin.references
    assert references
    return references.score(own)


def distilling(
    trial: Trial,
    steps: int,
    true_reward: bool = False,
    moved: Settings | None = None,
    top: float | None = None,
    pairs: int = 0,
) -> Figures:
    """A fresh agent, with the defaults of `irl expert`, on the run's distilled reward or on the true one.

    It may be `moved` to another env, where the return `top` scores 1. With `pairs`, the demos are of an
    agent halfway to that return, and the reward is also given so many preferences.
    """
    figures: Figures = {"steps": steps}
    changes: Settings = {}
    if pairs and top:
        changes["demos"] = _halfway_demos(trial, steps, top)
        figures["demos_score"] = _score(changes["demos"].returns.mean(), top, trial.settings["env"])
    if true_reward:  # the run then gives only the scale of the score
        changes |= {"steps": 0}
    run, reward = trial.train(**changes), None
    if not true_reward:
        reward = run.path
        if pairs:
            reward = trial.folder / "reward.safetensors"
            irl.distill_reward(run, out=reward, preferences=_true_preferences(run, pairs), force=True)
        terms = cast(AdditiveReward, irl.load_reward(reward).net).terms
        figures["largest_term"] = max(terms, key=lambda term: term.share).name
    env = moved or {"env": run.config.env, "env_kwargs": run.config.env_kwargs}
    agent = trial.finish("agent", irl.train_expert, reward=reward, steps=steps, **env, **EVALUATION)
    own = irl.evaluate(agent, episodes=20)["mean_return"]
    if top:
        return figures | {"return": own, "score": _score(own, top, **env)}
    return figures | {"return": own, "score": _score_by(run, own)}


def inference(trial: Trial, demonstrator: str, episodes: int = 20, logs: int = 20) -> Figures:
    """`irl infer` on many logs. One feature is a decoy, and the constants start at half of their value."""
    known, file = getattr(demonstrators, demonstrator), trial.folder / "log.csv"
    first, second, action = known.columns
    truth = known.weights | known.constants
    errors, covered, decoys = [], [], []
    for number in range(logs):
        known.write_log(file, episodes, seed=logs * trial.seed + number)
        found = irl.infer_reward(
            file,
            known.formulas | {"decoy": f"{second} * {action}"},
            constants={name: value / 2 for name, value in known.constants.items()},
            gamma=demonstrators.GAMMA,
            read={"observations": [first, second], "actions": [action]},
        )
        rows = found["weights"] | found["constants"]
        errors += [abs(rows[name]["estimate"] / value - 1) for name, value in truth.items()]
        covered += [rows[name]["low"] <= value <= rows[name]["high"] for name, value in truth.items()]
        decoys.append(rows["decoy"]["low"] <= 0 <= rows["decoy"]["high"])
    return {
        "error": float(np.median(errors)),
        "coverage": float(np.mean(covered)),
        "decoy": float(np.mean(decoys)),
    }


def _halfway_demos(trial: Trial, steps: int, top: float) -> irl.Demos:
    def below_half(row: dict[str, Any]) -> bool:
        return row.get("eval_return", 0) < top / 2

    pace: Settings = {"steps": steps, "eval": {"every": steps // 30, "episodes": 2, "final_episodes": 0}}
    teacher = trial.finish(
        "teacher", irl.train_expert, env=trial.settings["env"], callback=below_half, **pace
    )
    return irl.record(teacher, episodes=4, seed=trial.seed)


def _true_preferences(run: irl.Run, pairs: int) -> Path:
    """The clip with the higher true reward is the better one."""
    clips = Path(
        irl.ask_preferences(run, out=run.path.with_name("ask.html"), pairs=pairs, force=True)["clips"]
    )
    returns = np.asarray(irl.load_demos(clips).returns)
    lines = ["first,second,better,clips"]
    for n, (first, second) in enumerate(returns.reshape(-1, 2)):
        better = "first" if first > second else "second"
        lines.append(f"{2 * n},{2 * n + 1},{better},{clips.name}")
    file = clips.with_name("answers.csv")
    file.write_text("\n".join(lines))
    return file
