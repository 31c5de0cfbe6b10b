"""The keys that play no role, and yet may matter: by their names, or because the actions are missing."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import Tree, named_leaves
from irl.demos.assemble.clocks import PERIODS, RATES
from irl.demos.assemble.fields import as_tree, value_at
from irl.demos.assemble.infos import with_infos_opened
from irl.demos.assemble.inputs import is_left_out
from irl.demos.assemble.names import Keys, role_of, squashed, unused
from irl.demos.dataset import Demos
from irl.demos.source import SIZE_CURE, ActionDoubt, LazyArray, Record, listed, load, rows_of
from irl.io.untrusted import SizeLimit

CONSTANT = "constant"  # in the provenance: a digest of each unused goal or task that has one value

_WORDS = {
    "outcome": re.compile(r"succe\w+|fail\w*|outcomes?|solved"),
    "task": re.compile(r"tasks?|instructions?|language|prompts?"),
    "goal": re.compile(r"goals?|targets?"),
}
# These make it a measure of progress, or a learner's own figure, as in distance_to_goal and value_targets.
_MEASURES = re.compile(r"next|values?|rewards?|dist(ance)?|err(or)?|achieved|reached|rate|threshold")
_BOOKKEEPING = re.compile(r"infos?.*|metadata.*|unnamed\d*|.*index|idx?|frames?|seeds?|returns?")


def subject_of(name: str) -> str | None:
    """Whether its words speak of an "outcome", a "task" or a "goal"."""
    words = [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]
    if any(map(_MEASURES.fullmatch, words)):
        return None
    return next((subject for subject, own in _WORDS.items() if any(map(own.fullmatch, words))), None)


def is_open(name: str, read: ReadConfig) -> bool:
    """Whether the user has yet to decide on it. Naming the observation settles all but the outcomes."""
    if subject_of(name) == "outcome":
        return not (read.success or is_left_out(name, read))
    return not (read.observations or is_left_out(name, read))


def may_matter(name: str, keys: Keys, read: ReadConfig) -> bool:
    """Whether an unused key's values are looked at."""
    if subject_of(name) and is_open(name, read):
        return True
    return name in (*RATES, *PERIODS) or _may_be_named_action(name, keys, read)


class Leftovers:
    """Sees which unused goals, tasks and outcomes vary, as the records are read."""

    def __init__(self, keys: Keys, read: ReadConfig) -> None:
        self.keys, self.read = keys, read
        self.digests: dict[str, list[str | None]] = {}
        self.records = 0

    def watching(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            self.records += 1
            for name in unused(with_infos_opened(record), self.keys):
                if subject_of(name) and is_open(name, self.read):
                    self.digests.setdefault(name, []).append(self._digest(record, name))
            yield record

    def found(self, demos: Demos) -> tuple[list[str], dict[str, str]]:
        """Those that vary, and the digests of the others. A second name for what is used is neither."""
        is_used = {"outcome": demos.success is not None, "task": len(demos.tasks) > 1, "goal": False}
        varying, constant = [], {}
        for name, digests in self.digests.items():
            if is_used[str(subject_of(name))]:
                continue
            if digests[0] and digests.count(digests[0]) == self.records:
                constant[name] = digests[0]
            else:
                varying.append(name)
        return varying, constant

    def _digest(self, record: Record, name: str) -> str | None:
        limit = SizeLimit(self.read.max_gb, SIZE_CURE)
        with suppress(Exception):  # what cannot be read may well vary
            tree = as_tree(value_at(record, name), limit, None)
            if isinstance(tree, LazyArray) and tree.shape == () and tree.dtype.kind in "OS":
                return f"text {self.records}"  # which is not read, so only a file's title counts as constant
            return digest_if_constant(load(tree, limit), is_vector=subject_of(name) == "goal")
        return None


def digest_if_constant(tree: Tree, is_vector: bool = False) -> str | None:
    """Of the one value in all its rows. A `vector` may be given once, as a few numbers."""
    digest = hashlib.sha256()
    for _, leaf in named_leaves(tree, ""):
        is_once = leaf.ndim == 0 or (is_vector and leaf.ndim == 1 and len(leaf) < 8 and np.ptp(leaf) > 0)
        rows = leaf[None] if is_once else leaf
        if not ((rows == rows[:1]) | (rows != rows)).all():
            return None
        digest.update(repr(rows[:1].tolist()).encode())
    return digest.hexdigest()[:16]


def doubts_on_actions(
    record: Record, names: Sequence[str], keys: Keys, read: ReadConfig, least_size: int
) -> list[str]:
    """Where there are no actions, unused arrays with numbers for each step may be them."""
    names = [name for name in names if _may_be_named_action(name, keys, read)]
    if not names:
        return []
    limit = SizeLimit(read.max_gb, SIZE_CURE)
    rows = rows_of(as_tree(value_at(record, keys["observations"][0]), limit.fresh(), None)) or 0
    found = []
    for name in names:
        with suppress(Exception):  # they may hold anything, and never keep a file from being read
            if _is_per_step(as_tree(record[name], limit.fresh(), None), rows, least_size):
                found.append(name)
    if not found:
        return []
    doubt = ActionDoubt(
        f"Nothing is named as the action. If one of {listed(found)} is, name it, as in --read.actions "
        f"{shlex.quote(found[0])}. To learn from states alone, pass --read.actions none."
    )
    return [doubt]


def _may_be_named_action(name: str, keys: Keys, read: ReadConfig) -> bool:
    if "actions" in keys or read.actions or is_left_out(name, read):
        return False
    return (
        role_of(name) is None
        and name not in (*RATES, *PERIODS)
        and not _BOOKKEEPING.fullmatch(squashed(name))
    )


def _is_per_step(tree: Tree, rows: int, least_size: int) -> bool:
    """The observations have so many `rows`, which may count each episode's final one."""
    if isinstance(tree, Mapping):
        return any(_is_per_step(part, rows, least_size) for part in tree.values())
    if not rows / 2 <= (rows_of(tree) or 0) <= rows:
        return False
    if isinstance(tree, list | tuple):  # episodes that differ in length
        return True
    return tree.dtype.kind in "biuf" and np.prod(tree.shape) >= least_size
