"""Runs the scripts in contestants/ and times them from outside, all by one clock."""

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

CONTESTANTS = Path(__file__).resolve().parent / "contestants"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

Row = dict[str, Any]
Command = Sequence[object]


def ours(job: str, settings: dict[str, Any]) -> Command:
    return [sys.executable, CONTESTANTS / "run_irl.py", job, json.dumps(settings)]


def peer(name: str, work: Path, script: str | None = None) -> Command:
    """The peer's script, in an environment of its own that is installed on first use."""
    home, requirements = work / f"peer-{name}", CONTESTANTS / f"{name}.txt"
    if not (home / "installed").exists():
        venv.create(home, with_pip=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", "-r", requirements], check=True)
        (home / "installed").touch()
    return [home / "bin/python", CONTESTANTS / f"run_{script or name}.py"]


@contextmanager
def running(command: Command, **variables: str) -> Iterator[Iterator[Row]]:
    """The rows that a command prints. `seconds` is the time since its start, less its evaluations'."""

    def rows() -> Iterator[Row]:
        eval_seconds = 0.0
        for line in process.stdout or ():
            if line.startswith("{"):
                row = json.loads(line)
                eval_seconds = row.get("eval_seconds", eval_seconds)
                yield row | {"seconds": time.monotonic() - began - eval_seconds}
        if process.wait():
            errors.seek(0)
            raise RuntimeError(f"{command[1]} failed:\n{errors.read()[-2000:]}")

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        began, environment = time.monotonic(), os.environ | ONE_THREAD | variables
        words = [str(word) for word in command]
        with subprocess.Popen(
            words, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process:
            try:
                yield rows()
            finally:
                process.kill()


def whole_run(settings: dict[str, Any], checkout: Path, cores: set[int]) -> Row:
    """The time and the peak memory of `irl train`, with the package of that checkout."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "settings.json").write_text(json.dumps(settings))
        command = [sys.executable, "-m", "irl", "train", "--config", "settings.json", "--out", "run"]
        began = time.monotonic()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | ONE_THREAD | {"PYTHONPATH": str(checkout)},
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"The run with {checkout} failed.")
        return {"seconds": time.monotonic() - began, "megabytes": usage.ru_maxrss / 1000}


def steps_per_second(command: Command, seconds: float) -> float:
    """Timed from the second row that follows an env step, which is past warm-up and compiling."""
    with running(command) as rows:
        trained = (row for row in rows if row["step"])
        next(trained)
        first = next(trained)
        last = next(row for row in trained if row["seconds"] - first["seconds"] >= seconds)
    return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


class Level(NamedTuple):
    """That of an expert, in one figure of an evaluation."""

    figure: str
    least: float

    def is_met(self, row: Row) -> bool:
        return row[self.figure] >= self.least


def evaluations_until(
    level: Level, command: Command, patience: float, label: str, **variables: str
) -> list[Row]:
    """Up to the second evaluation in a row that reaches the level, or for `patience` seconds."""
    seen: list[Row] = []
    with running(command, **variables) as rows:
        for row in (row for row in rows if level.figure in row):
            seen.append({key: row[key] for key in ("step", "seconds", level.figure)})
            print(label, json.dumps(seen[-1]), file=sys.stderr, flush=True)
            if arrival(level, seen) or (row["seconds"] >= patience and not level.is_met(row)):
                break
    return seen


def arrival(level: Level, evaluations: list[Row]) -> Row | None:
    """When the first of the last two evaluations was, if both reach the level."""
    if len(evaluations) < 2 or not all(map(level.is_met, evaluations[-2:])):
        return None
    return {"seconds": evaluations[-2]["seconds"], "steps": evaluations[-2]["step"]}
