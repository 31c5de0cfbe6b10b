"""The run folder."""

import json
import platform
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

import irl
from irl.config.resolve import RECORD_KEYS, validate
from irl.config.schema import Config, ImitationConfig
from irl.core.files import PathLike, atomic_write, make_folder, require_format
from irl.errors import InputError
from irl.rewards.saved import REWARD_FILE

CONFIG_FILE = "config.json"
METRICS_FILE = "metrics.jsonl"
POLICY_FILE = "policy.safetensors"
BEST_POLICY_FILE = "best.safetensors"
DEMOS_FILE = "demos.h5"
CURVES_FILE = "curves.png"
OUTPUTS = (CONFIG_FILE, METRICS_FILE, POLICY_FILE, BEST_POLICY_FILE, REWARD_FILE, CURVES_FILE)

RUN_FORMAT, RUN_VERSION = "irl-run", 1


@dataclass(frozen=True)
class Run:
    """A run folder. It can be passed wherever its path can."""

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def config(self) -> Config:
        """The resolved settings."""
        path = self.path / CONFIG_FILE
        try:
            saved = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        except (FileNotFoundError, NotADirectoryError) as error:
            raise InputError(f"{self.path} is not a run folder: it has no {CONFIG_FILE}.") from error
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"Cannot read {path}: {error}") from error
        require_format(path, saved, RUN_FORMAT, RUN_VERSION)
        settings = {key: value for key, value in saved.items() if key not in RECORD_KEYS}
        return validate(settings, ImitationConfig if "method" in saved else Config)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """Every row of metrics.jsonl."""
        return [json.loads(line) for line in (self.path / METRICS_FILE).read_text().splitlines()]

    @property
    def eval_return(self) -> float:
        """The true return at the last evaluation."""
        return self._last_evaluation()["eval_return"]

    @property
    def score(self) -> float | None:
        """The score at the last evaluation; None without demos that have rewards."""
        return self._last_evaluation()["score"]

    def _last_evaluation(self) -> dict[str, Any]:
        return next(row for row in reversed(self.metrics) if "eval_return" in row)


def check_output(out: PathLike, force: bool) -> None:
    path = Path(out)
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. A run needs a folder.")
    if path.is_dir() and any(path.iterdir()) and not force:
        raise InputError(
            f"{path} exists and is not empty. Choose another --out, or pass --force to replace the run."
        )


def create_run(out: PathLike, config: Config) -> Run:
    """Start a run folder. Of what is there, only an earlier run's outputs are removed."""
    run = Run(Path(out))
    make_folder(run.path)
    for name in OUTPUTS:
        (run.path / name).unlink(missing_ok=True)
    record = {"format": RUN_FORMAT, "format_version": RUN_VERSION, "versions": versions()}
    with atomic_write(run.path / CONFIG_FILE) as partial:
        partial.write_text(json.dumps(record | msgspec.to_builtins(config), indent=2) + "\n")
    return run


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "numpy", "gymnasium", "mujoco")}
    return {"irl": irl.__version__, "python": platform.python_version(), **libraries}
