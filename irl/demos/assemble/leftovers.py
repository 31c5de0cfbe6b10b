"""The keys that play no role, and yet may matter: by their names, their values, or for want of actions."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from irl.config.reading import ReadConfig
from irl.core.trees import Tree, named_leaves
from irl.demos.assemble.clocks import PERIODS, RATES
from irl.demos.assemble.fields import as_tree, value_at
from irl.demos.assemble.inputs import is_left_out, over_episodes
from irl.demos.assemble.marks import with_infos_opened
from irl.demos.assemble.names import Keys, role_of, squashed, unused
from irl.demos.assemble.relevance import ActionFit
from irl.demos.dataset import Demos
from irl.demos.source import ActionDoubt, LazyArray, Record, listed, load, rows_of, size_limit
from irl.io.untrusted import SizeLimit

CONSTANT = "constant"  # in the provenance: a digest of each unused goal or task that has one value
PICTURE_SIDE = 16  # at least

_WORDS = {
    "outcome": re.compile(r"succe\w+|fail\w*|outcomes?|solved"),
    "task": re.compile(r"tasks?|instructions?|lang(uage)?|prompts?|skills?"),
    "goal": re.compile(r"goals?|targets?|commands?"),
}
# These make it a measure of progress, or a learner's own figure, as in distance_to_goal and value_targets.
_MEASURES = re.compile(r"next|values?|rewards?|dist(ance)?|err(or)?|achieved|reached|rate|threshold|returns?")
_BOOKKEEPING = re.compile(r"infos?.*|metadata.*|unnamed\d*|.*index|idx?|frames?|seeds?|returns?")


@lru_cache  # every episode asks again
def subject_of(name: str) -> str | None:
    """Whether its words speak of an "outcome", a "task" or a "goal"."""
    if _is_measure(name):
        return None
    return next((subject for subject, own in _WORDS.items() if any(map(own.fullmatch, _words(name)))), None)


def _words(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


@lru_cache
def _is_measure(name: str) -> bool:
    return any(map(_MEASURES.fullmatch, _words(name)))


@lru_cache
def _is_anonymous(name: str) -> bool:
    """Whether its name leaves open what it is."""
    return not (role_of(name) or name in (*RATES, *PERIODS) or _BOOKKEEPING.fullmatch(squashed(name)))


def is_open(name: str, read: ReadConfig) -> bool:
    """Whether the user has yet to decide on it. Naming the observation settles all but the outcomes."""
    if subject_of(name) == "outcome":
        return not (read.success or is_left_out(name, read))
    return not (read.observations or is_left_out(name, read))


def may_matter(name: str, keys: Keys, read: ReadConfig, begins_constant: bool) -> bool:
    """Whether an unused column's values are looked at."""
    if is_open(name, read) and (subject_of(name) or (begins_constant and _is_anonymous(name))):
        return True
    return name in (*RATES, *PERIODS) or _may_be_named_action(name, keys, read)


class Leftovers:
    """Sees which unused keys a policy may need, as the records are read.

    Those are the goals, tasks and outcomes that vary. Under any other name, they are pictures, and what has
    one value in each episode and explains its actions.
    """

    def __init__(self, keys: Keys, read: ReadConfig, episodic: bool) -> None:
        self.keys, self.read, self.episodic = keys, read, episodic
        self.others: dict[str, list[np.ndarray]] = {}  # in each record, for as long as they may be labels
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.digests: dict[str, list[str | None]] = {}
        self.records, self.limit = 0, size_limit(read)

    def watching(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            self.records += 1
            for name in unused(with_infos_opened(record), self.keys):
                if not is_open(name, self.read) or _is_measure(name):
                    continue
                if subject_of(name):
                    self.digests.setdefault(name, []).append(self._digest(record, name))
                elif _is_anonymous(name) and len(self.others.setdefault(name, [])) == self.records - 1:
                    with suppress(Exception):  # it may hold anything, and never keeps a file from being read
                        self._look_at(record, name)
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
        for name, shape in self.shapes.items():
            if self._is_picture(shape, demos):
                if self.read.images:
                    varying.append(name)
            elif self._steers(self.others[name], demos):
                varying.append(name)
        return varying, constant

    def _look_at(self, record: Record, name: str) -> None:
        limit = self.limit.fresh()
        array = as_tree(value_at(record, name), limit)
        self.shapes[name] = array.shape
        if not self.episodic:
            self.others[name].append(array)
        elif len(array.shape) < 3 and (value := only_value(load(array, limit), is_vector=True)) is not None:
            self.others[name].append(value)

    def _is_picture(self, shape: tuple[int, ...], demos: Demos) -> bool:
        is_stack = not self.episodic and shape[:1] < (demos.steps,)
        sides = shape[2:] if is_stack else shape[1:]
        return sum(side >= PICTURE_SIDE for side in sides) > 1

    def _steers(self, values: list[Any], demos: Demos) -> bool:
        if len(values) < self.records or demos.actions is None:
            return False
        with suppress(Exception):  # as where its rows fit neither the steps nor the episodes
            if not self.episodic:
                values = _of_episodes(values[0], demos, self.limit.fresh())
            return all(value is not None for value in values) and ActionFit(demos).needs(np.stack(values))
        return False

    def _digest(self, record: Record, name: str) -> str | None:
        limit = self.limit.fresh()
        with suppress(Exception):  # what cannot be read may well vary
            tree = as_tree(value_at(record, name), limit)
            if isinstance(tree, LazyArray) and tree.shape == () and tree.dtype.kind in "OS":
                return f"text {self.records}"  # which is not read, so only a file's title counts as constant
            return digest_if_constant(load(tree, limit), is_vector=subject_of(name) == "goal")
        return None


def digest_if_constant(tree: Tree, is_vector: bool = False) -> str | None:
    """Of the one value in all its rows."""
    digest = hashlib.sha256()
    for _, leaf in named_leaves(tree, ""):
        if (value := only_value(leaf, is_vector)) is None:
            return None
        digest.update(repr([value.tolist()]).encode())
    return digest.hexdigest()[:16]


def only_value(array: np.ndarray, is_vector: bool) -> np.ndarray | None:
    """The one in all its rows, if it has one. A vector may be given once, as a few numbers."""
    if array.ndim == 0:
        return array
    if ((array == array[:1]) | (array != array)).all():
        return array[:1].squeeze(0) if len(array) else array
    return array if is_vector and array.ndim == 1 and len(array) < 8 else None


def _of_episodes(table: Tree, demos: Demos, limit: SizeLimit) -> list[np.ndarray | None]:
    """The one value of each. A long column is read only if it begins with one."""
    if rows_of(table) == demos.episodes:
        return [only_value(own, is_vector=True) for own in load(table, limit)]
    if only_value(load(table, limit, min(demos.lengths[0], 2)), is_vector=False) is None:
        return [None]
    pieces = np.split(over_episodes(load(table, limit), demos), demos.episode_ends[:-1])
    return [only_value(own, is_vector=False) for own in pieces]


def doubts_on_actions(
    record: Record, names: Sequence[str], keys: Keys, read: ReadConfig, least_size: int
) -> list[str]:
    """Where there are no actions, unused arrays with numbers for each step may be them."""
    names = [name for name in names if _may_be_named_action(name, keys, read)]
    if not names:
        return []
    limit = size_limit(read)
    rows = rows_of(as_tree(value_at(record, keys["observations"][0]), limit.fresh())) or 0
    found = []
    for name in names:
        with suppress(Exception):  # they may hold anything, and never keep a file from being read
            if _is_per_step(as_tree(record[name], limit.fresh()), rows, least_size):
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
    return _is_anonymous(name)


def _is_per_step(tree: Tree, rows: int, least_size: int) -> bool:
    """The observations have so many `rows`, which may count each episode's final one."""
    if isinstance(tree, dict):
        return any(_is_per_step(part, rows, least_size) for part in tree.values())
    if not rows / 2 <= (rows_of(tree) or 0) <= rows:
        return False
    if isinstance(tree, list | tuple):  # episodes that differ in length
        return True
    return tree.dtype.kind in "biuf" and np.prod(tree.shape) >= least_size
