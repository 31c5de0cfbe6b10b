"""The curves of a distilled reward, for a page."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from irl.errors import InputError
from irl.reports.rendering import svg
from irl.rewards.additive import AdditiveReward
from irl.rewards.saved import REWARD_FILE, load_reward
from irl.runs.folder import OUTPUTS

ACROSS = 4


def in_folder(run: Path) -> Iterator[tuple[Path, dict[str, Any], bytes]]:
    """The distilled rewards in a run's folder: each file, its reading and its curves."""
    others = {run / name for name in OUTPUTS if name != REWARD_FILE}
    for file in sorted(set(run.glob("*.safetensors")) - others):
        with suppress(InputError):  # whatever else the user keeps there
            if isinstance(net := load_reward(file).net, AdditiveReward):
                yield file, (reading := net.reading()), curves(reading)


def curves(reading: dict[str, Any]) -> bytes:
    """One plot for each term, all on one scale, so that their heights compare."""
    terms = reading["terms"]
    down = math.ceil(len(terms) / ACROSS)
    figure, first = Figure(figsize=(11, 2.6 * down), layout="constrained"), None
    for place, term in enumerate(terms, start=1):
        axes = figure.add_subplot(down, ACROSS, place, sharey=first, title=_title(term))
        axes.plot(term["values"], term["rewards"])
        axes.set_xlabel(term["name"], parse_math=False)
        first = first or axes
    figure.supylabel("reward", fontsize="medium")
    return svg(figure)


def _title(term: dict[str, Any]) -> str:
    if term["stage"]:
        return f"stage {term['stage']}"
    return f"{term['share']:.0%}" + (", a guard" if term["guard"] else "")
