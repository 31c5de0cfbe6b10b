"""One case, variant and seed of a claim, as its study sees it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import irl
from irl.config.fields import Settings
from tools.experiments import demos

RUNNER_KEYS = ("command", "recorded", "study", "arguments", "figure", "seeds", "only")


@dataclass(frozen=True)
class Trial:
    settings: Settings
    seed: int
    folder: Path
    demos_folder: Path  # stands for `demos/` in a case's path

    def demos(self) -> Any:
        if "recorded" in self.settings:
            return getattr(demos, self.settings["recorded"])(self.seed)
        source = self.settings.get("demos")
        if source and source.startswith("demos/"):
            return self.demos_folder / source.removeprefix("demos/")
        return source

    def train(self, **changes: Any) -> irl.Run:
        """The case's own run, with a study's changes."""
        own = {key: value for key, value in self.settings.items() if key not in RUNNER_KEYS}
        if self.settings.get("command") == "expert":
            return self.finish("run", irl.train_expert, **own | changes)
        return self.finish("run", irl.train, **own | {"demos": self.demos()} | changes)

    def finish(self, name: str, job: Any, **settings: Any) -> irl.Run:
        """Start a run, or resume it if the runner was stopped."""
        run = irl.Run(self.folder / name)
        if run.finished:
            return run
        if (run.path / "config.json").exists():
            return irl.resume(run, settings.get("env"), callback=settings.get("callback"))
        return job(out=run.path, seed=self.seed, **settings)
