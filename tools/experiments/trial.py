"""One case, variant and seed of a claim, as its study sees it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import irl
from irl.config.layers import Settings, merge
from tools.experiments import demos

RUNNER_KEYS = ("command", "recorded", "study", "arguments", "figure", "seeds", "only")


@dataclass(frozen=True)
class Trial:
    settings: Settings
    seed: int
    folder: Path
    demos_folder: Path  # stands for `demos/` in a case's path

    def train(self, name: str = "run", **changes: Any) -> irl.Run:
        """The case's own run, with a study's changes."""
        own = {key: value for key, value in self.settings.items() if key not in RUNNER_KEYS}
        settings = merge(own, changes)
        if self.settings.get("command") == "expert":
            return self.finish(name, irl.train_expert, **settings)
        if "recorded" in self.settings:
            settings["demos"] = getattr(demos, self.settings["recorded"])(self.seed)
        elif str(settings.get("demos")).startswith("demos/"):
            settings["demos"] = self.demos_folder / settings["demos"].removeprefix("demos/")
        return self.finish(name, irl.train, **settings)

    def finish(self, name: str, job: Any, **settings: Any) -> irl.Run:
        """Start a run, or resume it if the runner was stopped."""
        run = irl.Run(self.folder / name)
        if run.finished:
            return run
        if (run.path / "config.json").exists():
            return irl.resume(run, settings.get("env"), callback=settings.get("callback"))
        return job(out=run.path, **{"seed": self.seed} | settings)
