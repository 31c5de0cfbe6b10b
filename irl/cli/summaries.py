"""What each command prints when it is done: its result's summary, and the commands to try next."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irl.config.schema import ImitationConfig
from irl.config.sources import REWARD_KEYS, module_flags
from irl.summaries import Result, Summarised

if TYPE_CHECKING:
    from irl.demos.dataset import Demos
    from irl.runs.folder import Run

Arguments = dict[str, Any]


def train(run: "Run", arguments: Arguments) -> str:
    if not run.metrics:
        return f"{run.path} has no metrics to summarise."
    pictures = "curves.png and actions.png" if run.config.counts_updates else "curves.png"
    lines = [run.progress(), run.verdict, f"Saved in {run.path}; see {pictures}."]
    return _with_next("\n".join(line for line in lines if line), *_after_run(run))


expert = resume = train


def record(demos: "Demos", arguments: Arguments) -> str:
    returns = "" if demos.returns is None else f", mean return {demos.returns.mean():.1f}"
    taken = "" if demos.intervened is None else f", {demos.intervened.sum()} of them taken over"
    env_id = demos.env_id or "ID"
    env = ["--env", env_id] if ":" in env_id or not demos.env_id else []
    return _with_next(
        f"Wrote {demos.episodes} episodes ({demos.steps} steps{taken}{returns}) to {arguments['out']}.",
        _command("train", "--demos", arguments["out"], *env, "--out", "runs/imitation"),
    )


convert = record


def evaluate(result: Result, arguments: Arguments) -> str:
    return result.summary()


infer = inspect = recovery = evaluate


def distill(result: Result, arguments: Arguments) -> str:
    test = _command("recovery", *_run_again(arguments), "--reward", result["file"])
    if arguments.get("random_actions"):
        test += " --random-actions"
    if not result["gated"]:
        test += " --retrain-steps 100000"
    return _with_next(result.summary(), test)


def ask(result: Result, arguments: Arguments) -> str:
    answers = Path(result["page"]).with_suffix(".csv").name
    command = _command("distill", *_run_again(arguments), "--preferences", answers)
    return (
        f"{result.summary()}\nNext, open the page in a browser, save your answers, and run:\n"
        f"  {command} --out preferred.safetensors"
    )


def fit(fitted: Summarised, arguments: Arguments) -> str:
    return f"{fitted.summary()} Wrote {arguments['out']}."


def pretrain(result: Result, arguments: Arguments) -> str:
    command = _command("train", "--demos", "DEMOS", "--start.encoder", result["encoder"])
    return _with_next(result.summary(), f"{command} --out runs/imitation")


def export(path: Path, arguments: Arguments) -> str:
    return f"Wrote {path}. It maps a batch of raw observations to actions in the env's units."


def sweep(result: Result, arguments: Arguments) -> str:
    return _with_next(result.summary(), _command("report", arguments["out"], "--out", "report.html"))


def report(paths: list[Path], arguments: Arguments) -> str:
    from irl.reports.figure_files import folder_beside  # matplotlib would slow every command

    return "\n".join(f"Wrote {path}" for path in (*paths, folder_beside(paths[0])))


def _after_run(run: "Run") -> list[str]:
    """A module is imported only when the user names it, so each command names the run's modules again."""
    from irl.runs.advice import can_distill, can_recover  # torch would slow --help
    from irl.runs.folder import DISCRIMINATOR_FILE

    folder, config = run.path, run.config
    to_play = ["env", "base", "reward"] if config.has_planner else ["env", "base"]
    modules = module_flags(config, to_play)
    recording = "--episodes", "10", "--out", "demos.h5"
    if not isinstance(config, ImitationConfig):
        return [_command("record", folder / "best.safetensors", *modules, *recording)]
    if not config.has_env:
        return [_command("export", folder, "--out", "policy.onnx"), _command("eval", folder, "--env", "ID")]
    commands = [_command("eval", folder, *modules)]
    if config.demo_free:
        skill = ["--skill", "0"] if config.skills else []
        return [*commands, _command("record", folder, *modules, *skill, *recording)]
    if can_recover(run):
        commands.append(_command("recovery", folder, *module_flags(config, [*to_play, *REWARD_KEYS])))
    if can_distill(run) and not (folder / DISCRIMINATOR_FILE).exists():
        out = folder / "distilled.safetensors"
        commands.append(_command("distill", folder, *module_flags(config, ["env", "base"]), "--out", out))
    return commands


def _run_again(arguments: Arguments) -> list[str]:
    if "env" in arguments:
        return [arguments["run"], "--env", arguments["env"]]
    return [arguments["run"]]


def _command(*words: object) -> str:
    return shlex.join(["irl", *map(str, words)])


def _with_next(text: str, *commands: str) -> str:
    return "\n".join([text, "Next:", *(f"  {command}" for command in commands)])
