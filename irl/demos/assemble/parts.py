"""A list's items, a file's groups or a stack's rows, joined as one table."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from irl.core.trees import Tree, map_leaves
from irl.demos.assemble.boundaries import ASIDES, HELD, LABELS, PER_STEP, is_column, step_count, step_numbers
from irl.demos.assemble.fields import Fields, having
from irl.demos.assemble.inputs import over_steps
from irl.demos.dataset import concatenated, layout, numbers
from irl.demos.source import listed, load, rows_of, shape_of, within
from irl.errors import InputError
from irl.io.untrusted import SizeLimit

# Parts whose sizes are added up before any of them is read. Each holds handles on its file.
OPEN_PARTS = 200


def end_to_end(given: Iterable[Fields], limit: SizeLimit, at_most: int | None, whole: bool = False) -> Fields:
    """Parts with T or T+1 observations as one table, in which `final` marks each extra observation.

    If they are `whole` episodes, it has their `ends`. Otherwise their ids decide, or else it has the
    ends of its `parts`, inside which other marks count.
    """
    # A part with no steps is from a recorder that was stopped right after a reset.
    wanted = _enough(filter(step_count, (_of_steps(fields, whole) for fields in given)), at_most)
    parts: list[Fields] = []
    labels: list[Fields] = []
    while batch := tuple(islice(wanted, OPEN_PARTS)):
        for fields in load(batch, limit):
            with within(f"episode {len(parts)}"):
                labels.append(_labels(fields, limit))
                parts.append(_checked(having(fields, *PER_STEP)))
                if (ours := layout(parts[-1])) != (firsts := layout(parts[0])):
                    raise InputError(
                        f"It holds {listed(ours - firsts)}, and the first {listed(firsts - ours)}."
                    )
    if not parts:
        raise InputError("There are no steps in its episodes.")
    lengths = [step_count(part) for part in parts]
    table = concatenated(parts)
    for role, unmarked in (("success", np.nan), ("timed_out", 0)):
        if any(role in own for own in labels):
            for steps, own in zip(lengths, labels, strict=True):
                own.setdefault(role, np.full(steps, unmarked))
    for role in (*LABELS, *ASIDES, *HELD):
        if all(role in own and layout(own[role]) == layout(labels[0][role]) for own in labels):
            table[role] = concatenated([own[role] for own in labels])
    if "episode" in table:
        return table | {"episode": _across_parts(table, lengths)}
    return table | {"ends" if whole else "parts": np.cumsum(lengths)}


def _enough(parts: Iterable[Fields], episodes: int | None) -> Iterator[Fields]:
    """One for each episode, unless they have ids and counters, by which episodes may run on across them."""
    for count, fields in enumerate(parts, 1):
        yield fields
        if count == episodes and not fields.keys() >= {"episode", "step"}:
            return


def _of_steps(fields: Fields, whole: bool) -> Fields:
    """Without what only has the name of a mark, such as the number of the episode or its length."""
    steps = step_count(fields)
    marks = [role for role in LABELS if role in fields and shape_of(fields[role]) in ((steps,), (steps, 1))]
    kept = PER_STEP if whole else (*PER_STEP, *marks, "ends")
    if "success" in fields:
        kept, fields = (*kept, "success"), fields | {"success": _marks_of_steps(fields["success"], steps)}
    asides = [role for role in ASIDES if is_column(fields.get(role), steps, steps + 1)]
    return having(fields, *kept, *asides, *HELD)


def _marks_of_steps(marks: Tree, steps: int) -> Tree:
    """They may begin with that of the reset. Any other count gives a mark that is reported as odd."""
    if shape_of(marks) in ((), (1,)) or is_column(marks, steps):
        return marks
    return marks[1:] if is_column(marks, steps + 1) else np.array(-1.0)


def _labels(fields: Fields, limit: SizeLimit) -> Fields:
    """Its other marks, its goal and its task, with a row for each step."""
    steps = step_count(fields)
    labels = {role: fields[role].ravel() for role in LABELS if isinstance(fields.get(role), np.ndarray)}
    if "success" in labels:  # one mark may stand for all of its steps
        labels["success"] = np.broadcast_to(labels["success"], steps)
    if "ends" in fields:
        labels["starts"] = np.isin(np.arange(steps), fields["ends"])
    for role in fields.keys() & ASIDES:  # a clock may also time the final observation, and others the reset
        values = fields[role].ravel()
        labels[role] = values[:steps] if role == "time" else values[-steps:]
    held = map_leaves(lambda leaf: over_steps(leaf, steps), having(fields, *HELD))
    return labels | load(held, limit)


def _checked(fields: Fields) -> Fields:
    if "observations" not in fields:
        raise InputError("It has no observations.")
    rows = rows_of(numbers(fields["observations"], "observations")) or 0
    steps = step_count(fields)
    if rows not in (steps, steps + 1):
        raise InputError(f"There are {rows} observations for {steps} steps; expected {steps} or {steps + 1}.")
    checked = {"final": np.arange(rows) == steps}
    for role, tree in fields.items():
        if shape_of(tree) == ():  # one flag for the whole episode
            tree = np.where(np.arange(steps) == steps - 1, tree, np.zeros_like(tree))
        checked[role] = numbers(tree, role, rows if role == "observations" else steps)
    return checked


def _across_parts(table: Fields, lengths: list[int]) -> np.ndarray:
    """Each part has ids of its own, unless the step counter shows episodes that go on in later parts."""
    names, ids = np.unique(table["episode"], return_inverse=True)
    count = None if table["final"].any() else step_numbers(table, len(ids))
    ends_show = len(names) > 1 or "truncated" in table or "done" in table
    if ends_show and count is not None and len(np.unique(ids + 1j * count)) == len(ids):
        return table["episode"]
    return ids + len(names) * np.repeat(np.arange(len(lengths)), lengths)
