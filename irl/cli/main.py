"""The `irl` command: parse, call one function, print."""

import gc
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from pkgutil import resolve_name

import msgspec
from tqdm import tqdm

from irl.cli import summaries
from irl.cli.parser import build_parser
from irl.config.fields import Settings
from irl.config.layers import nested
from irl.config.sources import IMPORTING
from irl.errors import InputError, Interrupted, TrainingError
from irl.secrets import mask_chain, masked
from irl.stopwatch import timing_command

# The public function behind each command, by name, since looking one up imports torch.
COMMANDS: dict[str, tuple[str, Callable[..., str]]] = {
    "expert": ("train_expert", summaries.expert),
    "record": ("record", summaries.record),
    "inspect": ("inspect_demos", summaries.inspect),
    "convert": ("convert_demos", summaries.convert),
    "train": ("train", summaries.train),
    "resume": ("resume", summaries.resume),
    "eval": ("evaluate", summaries.evaluate),
    "recovery": ("measure_recovery", summaries.recovery),
    "distill": ("distill_reward", summaries.distill),
    "infer": ("infer_reward", summaries.infer),
    "ask": ("ask_preferences", summaries.ask),
    "fit": ("fit_discriminator", summaries.fit),
    "pretrain": ("pretrain", summaries.pretrain),
    "export": ("export", summaries.export),
    "sweep": ("sweep", summaries.sweep),
    "report": ("report", summaries.report),
}

MAY_NAME_MODULES = (*IMPORTING, "transfer_env", "policy", "true_reward", "plugin", "takeover")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with timing_command(), _messages_on_stderr():
            return _run(sys.argv[1:] if argv is None else argv, owns_process=argv is None)
    except (InputError, TrainingError, OSError) as error:
        print(f"irl: error: {masked(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Interrupted as stop:
        print(f"irl: {masked(str(stop))}", file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("irl: interrupted", file=sys.stderr)
        return 130
    except Exception as error:  # the traceback of an env or a plug-in may quote a secret
        mask_chain(error)
        raise


def _run(argv: Sequence[str], owns_process: bool) -> int:
    arguments = nested(flags := vars(build_parser().parse_args(argv or ["--help"])))
    command = arguments.pop("command")
    function, summarise = COMMANDS[command]
    as_json = arguments.pop("json", False)
    if arguments.get("explain"):
        summarise = _explanation
    elif command in ("train", "expert") and (as_json or "out" not in arguments):
        fault = "--json goes with --explain" if as_json else "--out is required, unless --explain is given"
        raise InputError(f"{fault}. See `irl {command} --help`.")
    if any(":" in str(flags.get(key)) for key in MAY_NAME_MODULES):
        sys.path.append(str(Path.cwd()))  # a named module may lie in the working folder, as with `python -m`
    with redirect_stdout(sys.stderr):  # whatever an env prints must not spoil the result
        with _kept_from_gc() if owns_process else nullcontext():
            job = resolve_name(f"irl:{function}")
        result = job(**arguments)
    print(msgspec.json.encode(result).decode() if as_json else summarise(result, arguments))
    return 1 if command == "sweep" and result["failed"] else 0


def _explanation(settings: dict[str, Settings], arguments: Settings) -> str:
    values = {name: msgspec.json.encode(own["value"]).decode() for name, own in settings.items()}
    width = max(map(len, settings))
    return "\n".join(f"{name:{width}}  {values[name]:16}  {own['source']}" for name, own in settings.items())


@contextmanager
def _kept_from_gc() -> Iterator[None]:
    """What torch's import makes lives to the end, and searching it for cycles would take a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + masked(record.getMessage()), file=sys.stderr)


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("irl"), _AboveProgressBar()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
