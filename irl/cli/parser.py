"""The commands and their flags. Each flag's name is an argument of the command's Python function."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from irl.cli.flags import SEVERAL, add_run_settings, add_settings, json_object
from irl.config import presets, registry
from irl.config.more import MORE_METHODS, PretrainConfig
from irl.config.schema import SELECT_HELP, Config, FitConfig, ImitationConfig
from irl.config.sources import PLUGIN_KEYS, REWARD_KEYS
from irl.config.usage import NOT_FOR_POINTS
from irl.errors import InputError, nearest
from irl.version import __version__

POLICY_HELP = (
    "a run folder, a policy file, a bundled expert such as Hopper-v5, a Stable-Baselines3 zip, "
    "ONNX, or module:callable"
)
DEMOS_HELP = "a file or folder of any known kind (HDF5, npz, pickle, torch, parquet, CSV), or a Minari id"
POINTS_HELP = "a table with a row for each point, any demos, or the shape ring or spiral"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flag = unknown[0].partition("=")[0]
            meant = nearest(flag, list(self._option_string_actions)) if flag.startswith("-") else None
            self.error(f"unknown argument {flag}." + (f" Did you mean {meant!r}?" if meant else ""))
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        sentence = message if message.endswith((".", "?")) else f"{message}."
        if message.endswith(("required: POLICY", "required: DEMOS")):
            sentence += " It goes before any flag that takes several values."
        raise InputError(f"{sentence} See `{self.prog} --help`.")


def build_parser() -> Parser:
    parser = Parser(
        prog="irl",
        description="Learn a policy and a reward from demonstrations.",
        epilog="Start with: irl train --env Pendulum-v1 --steps 10000 --out runs/first",
    )
    parser.add_argument("--version", action="version", version=f"irl {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, **options: Any) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", **options
        )

    def training(name: str, summary: str, inputs: str) -> argparse.ArgumentParser:
        own = command(name, summary, usage=f"irl {name} {inputs} --out RUN [options]", add_help=False)
        add = own.add_argument
        add("--out", metavar="RUN", help="run folder to write")
        add("--force", action="store_true", help="replace an existing output")
        add("--config", metavar="FILE", help="settings in TOML or JSON, or a bundled preset's name")
        add("--explain", action="store_true", help="only show each setting in use, and its source")
        add("--json", action="store_true", help="print that as one JSON object")
        return own

    expert = training("expert", "train a policy on the env's own reward", "--env ID")
    add_run_settings(expert, Config, presets.UNCLONED, presets.EXPERT, registry.AGENTS["sac"].on_rewards)
    _add_plugins(expert, REWARD_KEYS)
    expert.add_argument("--method", help=argparse.SUPPRESS)  # one that needs no demos
    add_settings(expert, ImitationConfig, only=MORE_METHODS, hidden=MORE_METHODS)

    record = command("record", "play a policy, or let a person play, into a demo file")
    record.add_argument("policy", metavar="POLICY", nargs="?", help=POLICY_HELP)
    _add_rollouts(record, episodes_required=True)
    _add_takeovers(record)
    _add_output(record, "FILE.h5", "demo file to write")

    inspect = command("inspect", "summarise a demo file, and with --env check it")
    _add_demos(inspect)
    inspect.add_argument("--list", action="store_true", help="show each episode, and flag the odd ones")
    inspect.add_argument("--single-env", action="store_true", help="the env is a device, so do not move it")
    _add_json(inspect)

    convert = command("convert", "write demos in another format")
    _add_demos(convert)
    convert.add_argument("--format", metavar="native|flat|minari", help="layout to write [native]")
    _add_output(convert, "PATH", "file to write, or for minari the dataset's folder")

    train = training("train", "learn a policy and a reward from demos", "[--demos DEMOS] [--env ID]")
    add_run_settings(train, ImitationConfig)

    resume = command("resume", "go on from a run's checkpoint, or extend a finished run")
    _add_saved_run(resume)
    resume.add_argument("--env-kwargs", type=json_object, metavar="JSON", help="the secret ones, again")
    resume.add_argument("--test-env", metavar="ID", help="the run's test env, where that is a module:Id")
    resume.add_argument(
        "--expert", metavar="POLICY", help="dagger's, where it has moved or is module:callable"
    )
    resume.add_argument("--reward", metavar="module:callable", help="the run's, where it is a function")
    _add_plugins(resume, PLUGIN_KEYS)
    resume.add_argument(
        "--add-demos", nargs="+", metavar="DEMOS", help="go on with these demos or takeovers too"
    )
    resume.add_argument("--trust-demos", action="store_true", help="add them although the checks refuse them")
    add_settings(resume, ImitationConfig, only=["workers", "read"])
    resume.add_argument("--steps", type=int, metavar="N", help="new total of env steps or offline updates")

    evaluate = command("eval", "measure a policy's success, return, score and match with the demos")
    evaluate.add_argument("policy", metavar="POLICY", help=POLICY_HELP)
    _add_rollouts(evaluate, episodes_required=False)
    evaluate.add_argument(
        "--demos", help="also measure the match with these; a run folder supplies its own", **SEVERAL
    )
    _add_select(evaluate)
    add_settings(evaluate, ImitationConfig, only=["read"])
    evaluate.add_argument("--video", metavar="FILE", help="film the episodes into an .mp4 or .gif")
    evaluate.add_argument("--force", action="store_true", help="replace an existing video")
    evaluate.add_argument("--list", action="store_true", help="show each episode, with its seed")
    _add_json(evaluate)

    recovery = command("recovery", "compare a run's learned reward with the true one")
    _add_saved_run(recovery)
    _add_recovery(recovery)
    _add_plugins(recovery, REWARD_KEYS)

    distill = command("distill", "fit a reward that can be read and reused, from a run")
    _add_saved_run(distill)
    _add_distilling(distill)
    _add_preferences(distill)
    _add_output(distill, "FILE.safetensors", "reward file to write")

    infer = command("infer", "find the weights of named features in demos, with intervals")
    _add_demos(infer)
    _add_inference(infer)

    ask = command("ask", "write a page on which people compare clips, for distill --preferences")
    _add_saved_run(ask, trains=False)
    ask.add_argument("--pairs", type=int, metavar="N", help="comparisons to ask for [50]")
    ask.add_argument("--clip-steps", type=int, metavar="N", help="env steps in a clip [50]")
    ask.add_argument("--video", action="store_true", help="show films of the clips above their plots")
    _add_preferences(ask)
    _add_output(ask, "FILE.html", "page to write, with the clips beside it")

    for playing in (record, resume, evaluate, recovery, distill, ask):
        playing.add_argument("--random-actions", action="store_true", help="allow them, also on a device")

    fit = command(
        "fit",
        "fit a discriminator to two sets of points, and plot it",
        usage="irl fit EXPERT OTHER --out FILE.png [options]",
    )
    fit.add_argument("expert", metavar="EXPERT", help=f"the points with the label 1: {POINTS_HELP}")
    fit.add_argument("other", metavar="OTHER", help="the points with the label 0")
    _add_output(fit, "FILE.png", "picture to write")
    add_settings(fit, FitConfig, presets.PLAIN_DISCRIMINATOR, presets.POINT_SETS, hidden=NOT_FOR_POINTS)

    pretrain = command(
        "pretrain",
        "learn an encoder of images from demos",
        usage="irl pretrain DEMOS --out FILE.safetensors [options]",
    )
    pretrain.add_argument("demos", metavar="DEMOS", help=DEMOS_HELP, **SEVERAL)
    _add_output(pretrain, "FILE.safetensors", "encoder to write, with a page of pictures beside it")
    pretrain.add_argument("--resume", action="store_true", help="go on with that file, or extend it")
    add_settings(pretrain, PretrainConfig)
    _add_json(pretrain)

    export = command("export", "write a policy as an ONNX file")
    export.add_argument("policy", metavar="POLICY", help="a run folder, a policy file or a bundled expert")
    _add_no_planning(export)
    for loading in (record, resume, evaluate, recovery, distill, ask, export):
        loading.add_argument(
            "--base", metavar="POLICY", help="the corrected one, where it is code or has moved"
        )
    _add_output(export, "FILE.onnx", "file to write")

    sweep = command("sweep", "finish every run of a grid of settings")
    sweep.add_argument("file", metavar="FILE.toml", help="a sweep file, or a bundled sweep's name")
    sweep.add_argument(
        "--out", metavar="DIR", required=True, help="folder of the runs; give it again to go on"
    )
    sweep.add_argument(
        "--force", action="store_true", help="start again the runs whose settings or inputs have changed"
    )
    sweep.add_argument(
        "--jobs", type=int, metavar="N", help="runs at a time [one for each core or Dask thread]"
    )
    sweep.add_argument("--scheduler", metavar="ADDRESS", help="send the runs to this Dask scheduler")
    sweep.add_argument("--env", action="append", metavar="module:Id", help="an env that the file may import")
    sweep.add_argument(
        "--expert", action="append", metavar="module:callable", help="an expert or a base that it may import"
    )
    sweep.add_argument(
        "--reward", action="append", metavar="module:callable", help="a reward that it may import"
    )
    sweep.add_argument(
        "--plugin",
        action="append",
        metavar="module:attr",
        help="a method, agent or function that it may import",
    )
    _add_json(sweep)

    report = command("report", "compare runs on one HTML page, with CSV, PDF and SVG beside it")
    report.add_argument("paths", nargs="+", metavar="PATH", help="run or sweep folders")
    _add_output(report, "FILE.html", "page to write")
    return parser


def _add_plugins(parser: argparse.ArgumentParser, keys: Sequence[str]) -> None:
    for key in keys:
        parser.add_argument(f"--{key}", metavar="module:attr", help="the run's, where it is your own")


def _add_distilling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rounds", type=int, metavar="N", help="times to refit against a fresh agent's behaviour [0]")
    add("--round-steps", type=int, metavar="N", help="that agent's env steps [the run's, up to 100000]")
    add("--inputs", metavar="state|state-action", help="what the reward depends on [state]")
    add("--columns", nargs="+", metavar="NAME", help="the only columns that it may read, by name or number")
    add("--without", nargs="+", metavar="NAME", help="columns that it may not read")


def _add_inference(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--features", metavar="FILE.toml", required=True, help="formulas, and constants to fit")
    add("--against", metavar="DEMOS", help="another demonstrator's demos, to compare with", **SEVERAL)
    add("--gamma", type=float, metavar="G", help="the demonstrator's discount for each step [0.98]")
    add("--action-kind", metavar="continuous|discrete", help="without an env, where the guess is wrong")
    add("--trust-demos", action="store_true", help="use demos that the checks refuse")
    add("--seed", type=int, metavar="S", help="seed of the env's steps, and of a long log's sample [0]")
    add("--out", metavar="FILE.safetensors", help="reward file to write, with a page and a CSV beside it")
    add("--force", action="store_true", help="replace an existing output")
    _add_json(parser)


def _add_preferences(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--preferences", metavar="FILE.csv", help="people's answers, as the page of `irl ask` saves them")
    add("--clips", metavar="DEMOS", help="the clips that they compared [the file that the answers name]")
    add("--seed", type=int, metavar="S", help="seed of the behaviour that is played [0]")
    _add_json(parser)


def _add_recovery(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--reward", metavar="FILE", help="study this reward, such as a distilled one [the run's own]")
    add("--retrain-steps", type=int, metavar="N", help="also train a fresh agent on the frozen reward")
    add("--transfer-env", metavar="ID", help="also train one in this env, whose dynamics differ")
    add("--transfer-env-kwargs", type=json_object, metavar="JSON", help="arguments for that env")
    add("--transfer-steps", type=int, metavar="N", help="steps there [--retrain-steps, or else the run's]")
    add("--agent", metavar="A", help="kind of the fresh agents [the run's, or irl expert's with --reward]")
    add(
        "--no-controls",
        dest="controls",
        action="store_false",
        help="leave out the trainings that no score needs",
    )
    add("--true-reward", metavar="module:callable", help="a function of batches of obs, action and next_obs")
    add(
        "--columns",
        type=int,
        nargs=2,
        metavar="N",
        help="observation columns of the heat maps [the first two]",
    )
    add("--demos", metavar="DEMOS", help="the run's demo file, where it has moved")
    add("--seed", type=int, metavar="S", help="seed of the samples and the fresh agents [0]")
    add("--out", metavar="FILE.html", help="page to write, with JSON beside it [a free name in the run]")
    add("--force", action="store_true", help="replace an existing page")
    _add_json(parser)


def _add_demos(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("demos", metavar="DEMOS", help=f"{DEMOS_HELP}; several are pooled", **SEVERAL)
    _add_env(parser)
    _add_select(parser)
    parser.add_argument("--episodes", type=int, metavar="N", help="use only the first N episodes")
    add_settings(parser, ImitationConfig, only=["read"])


def _add_select(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--select", nargs="+", metavar="TERM", help=SELECT_HELP)


def _add_saved_run(parser: argparse.ArgumentParser, trains: bool = True) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--env", metavar="ID", help="the run's env, where that is a module:Id")
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads for torch")
    if trains:
        parser.add_argument("--device", help="cpu, cuda or cuda:N")


def _add_rollouts(parser: argparse.ArgumentParser, episodes_required: bool) -> None:
    _add_env(parser)
    episodes_help = "episodes to play, of each task in a family" + ("" if episodes_required else " [10]")
    parser.add_argument("--episodes", type=int, metavar="N", required=episodes_required, help=episodes_help)
    parser.add_argument("--single-env", action="store_true", help="open the env once, as on a device")
    parser.add_argument("--stochastic", action="store_true", help="sample actions instead of taking the mode")
    parser.add_argument("--seed", type=int, metavar="S", help="seed of the starts and the sampling [0]")
    parser.add_argument(
        "--vecnormalize",
        metavar="FILE",
        help="a Stable-Baselines3 zip's statistics, or none; by default found",
    )
    parser.add_argument("--reward", help="for a planner: a run or module:callable to plan on [its own]")
    parser.add_argument("--skill", type=int, metavar="N", help="for diayn: the skill to play, from 0")
    parser.add_argument("--task-demos", metavar="DEMOS", help="for pearl: a demonstration of the task")
    _add_no_planning(parser)


def _add_takeovers(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--teleop", metavar="keyboard|mouse|gamepad", help="a person plays, or takes over from POLICY")
    add("--action-mode", metavar="velocity|position", help="what the person steers [guessed from the bounds]")
    add("--fps", type=float, metavar="N", help="steps in a second while the person plays [the env's, or 20]")
    add("--takeover", metavar="module:callable", help="gives an action in place of POLICY's, or None")


def _add_no_planning(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-planning", dest="planning", action="store_false", help="take a planner's policy network alone"
    )


def _add_env(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env", metavar="ID", help="Gymnasium id, module:Id, or several with commas; by default the file's"
    )
    parser.add_argument("--env-kwargs", type=json_object, metavar="JSON", help="arguments for gymnasium.make")


def _add_output(parser: argparse.ArgumentParser, metavar: str, description: str) -> None:
    parser.add_argument("--out", metavar=metavar, required=True, help=description)
    parser.add_argument("--force", action="store_true", help="replace an existing output")


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
