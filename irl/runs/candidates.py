"""The policies that a run keeps beside its latest, and which of them best.safetensors holds.

In training that is the favourite, which an imitator picks without the true reward. At the end it is the
winner of the final comparison. The favourite keeps a file of its own, so that the run can go on unchanged.
"""

import math
import shutil
from pathlib import Path

from msgspec.structs import replace

from irl.config.schema import ImitationConfig
from irl.evaluation.comparison import CLONE, FAVOURITE, FINAL, Comparison
from irl.io.outputs import atomic_write
from irl.runs import folder as runs
from irl.runs.evaluator import Evaluator
from irl.runs.finals import Finals
from irl.runs.logs import Row
from irl.runs.setup import Setup


class Candidates:
    def __init__(self, folder: Path, setup: Setup) -> None:
        self.folder, self.config = folder, setup.config
        self.imitates = setup.target is not None
        names = {FINAL: runs.POLICY_FILE, CLONE: runs.CLONE_FILE, FAVOURITE: runs.FAVOURITE_FILE}
        self.files = {name: folder / file for name, file in names.items()}
        self._best = folder / runs.BEST_POLICY_FILE
        self._favourite = FINAL  # the name under which it is compared

    def merit(self, row: Row) -> float:
        """The true reward may choose among policies that learned from it, but never among an imitator's."""
        config = self.config
        if not config.has_env or config.skills:
            return row["step"]
        mixed = isinstance(config, ImitationConfig) and config.task_weight > 0
        if not self.imitates or "rewards" in config.method_row.needs or mixed:
            return math.nan if row["eval_return"] is None else row["eval_return"]
        if row.get("match") is not None:
            return row["match"]
        return row["step"] if row.get("demo_distance") is None else -row["demo_distance"]

    def keep_as_clone(self) -> None:
        _copy(self.files[FINAL], self.files[CLONE])

    def keep_as_favourite(self) -> None:
        _copy(self.files[FINAL], self.files[FAVOURITE])
        _copy(self.files[FINAL], self._best)

    def finals(self, evaluator: Evaluator, rows: list[Row]) -> Finals:
        evaluations = [row for row in rows if "eval_return" in row]
        entrants = {
            name: row for name, row in runs.entrants(rows, self.config).items() if self.files[name].exists()
        }
        ranked = [row for row in reversed(evaluations) if math.isfinite(self.merit(row))]
        if ranked and self.files[FAVOURITE].exists():
            favourite = max(ranked, key=self.merit)
            self._favourite = next((name for name, row in entrants.items() if row is favourite), FAVOURITE)
            entrants[self._favourite] = favourite
        return Finals(evaluator, entrants, evaluations)

    def settle(self, comparison: Comparison) -> None:
        winner = comparison.winner(self._favourite)
        _copy(self.files[winner], self._best)
        # Whoever brings a base must not leave with less. The checkpoint still has the final policy.
        reverted = bool(self.config.base) and winner != FINAL and comparison.fell_behind_its_start()
        if reverted:
            _copy(self.files[winner], self.files[FINAL])
        replace(comparison, best=winner, reverted=reverted).save(self.folder / runs.COMPARISON_FILE)


def _copy(source: Path, target: Path) -> None:
    with atomic_write(target) as partial:
        shutil.copyfile(source, partial)
