"""A sweep's sweep.json: what each run was asked to be, so that an old run never passes for a new one."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from irl.config.layers import dotted
from irl.errors import InputError
from irl.io.files import read_json, require_format
from irl.io.outputs import atomic_write
from irl.runs import folder as runs
from irl.runs.folder import Run
from irl.secrets import hidden_settings
from irl.sweeps.checks import Checked
from irl.sweeps.grid import without_digest
from irl.upgrade import RUN_VERSION, SweepRun, hide_sweep_secrets, upgraded, with_digests

log = logging.getLogger(__name__)

SWEEP_FILE, SWEEP_FORMAT, SWEEP_VERSION = "sweep.json", "irl-sweep", 2

Identity = dict[str, Any]  # the dotted settings that decide a run's results, with a digest for each file


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """`settings` are those of any run in the folder that is not `outdated`.

    Those are listed by their ids, so an entry is true both before and after a run has been replaced.
    """

    settings: Identity
    case: str = ""
    outdated: dict[str, Identity] = {}

    def settings_of(self, run: Run) -> Identity:
        return self.outdated.get(_run_id(run), {}) if is_outdated(run, self.outdated) else self.settings


@dataclass
class Manifest:
    folder: Path
    entries: dict[str, Entry]  # by the run's name

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (path := folder / SWEEP_FILE).exists():
            return cls(folder, {})
        stored = read_json(path)
        require_format(path, stored, SWEEP_FORMAT, SWEEP_VERSION)
        try:
            entries = msgspec.convert(upgraded(stored).get("runs", {}), dict[str, Entry])
        except (msgspec.ValidationError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        return cls(folder, entries)

    def register(self, points: Sequence[Checked], force: bool) -> list[Checked]:
        """Note what the runs are to be, and return them under the names of their folders.

        It takes `force` to outdate a run. No run is touched.
        """
        self._hide_secrets(points)
        points = self._under_known_names(points)
        entries, refused, trusted, begun = {}, {}, set(), []
        for checked in points:
            name, asked = checked.point.name, _identity(checked)
            known, stored = self.entries.get(name, Entry({})), stored_runs(self.folder / name)
            begun.append(stored)
            found = {run: _with_digests(known.settings_of(run), checked, run) for run in stored}
            outdated = {_run_id(run): settings for run, settings in found.items() if settings != asked}
            entries[name] = entry = Entry(asked, checked.point.case, outdated)
            if stored and found[stored[-1]] != asked:
                is_agreed = force or known.settings == asked  # the replacement was asked for earlier
                if not (is_agreed or _is_finished(self.folder / name, entry)):
                    refused[name] = _differences(found[stored[-1]], asked)
            elif stored:
                trusted.update(_differences(known.settings_of(stored[-1]), asked))
        if refused:
            name, keys = next(iter(refused.items()))
            raise InputError(
                f"{len(refused)} runs in {self.folder} have other settings or input files: {name} differs in "
                f"{', '.join(keys)}. Choose another --out, or pass --force to start those again."
            )
        if trusted:
            log.warning(
                "%s has no digest of %s, so its runs are taken to have had the present files.",
                self.folder / SWEEP_FILE,
                " or ".join(sorted(trusted)),
            )
        if not all(begun) and any(_has_other_defaults(run) for own in begun for run in own):
            log.warning(
                "Some runs are from a release with other defaults. Where new ones differ from them, a report "
                "shows two variants. To train them all alike, choose another --out."
            )
        self.entries.update(entries)
        self._write()
        return points

    def is_finished(self, name: str) -> bool:
        return _is_finished(self.folder / name, self.entries[name])

    def forget_replaced(self, name: str) -> None:
        if self.entries[name].outdated:
            self.entries[name] = replace(self.entries[name], outdated={})
            self._write()

    def _hide_secrets(self, points: Sequence[Checked]) -> None:
        asked = {checked.point.name: _asked(checked) for checked in points}
        hidden = hide_sweep_secrets(self.folder, msgspec.to_builtins(self.entries), asked)
        entries = msgspec.convert(hidden, dict[str, Entry])
        if entries != self.entries:  # at once, since folders may have been renamed
            self.entries = entries
            self._write()

    def _under_known_names(self, points: Sequence[Checked]) -> list[Checked]:
        """The digest in a name depends on paths, so after a move the run is found by its settings."""
        spare = sorted(self.entries.keys() - {checked.point.name for checked in points})

        def renamed(checked: Checked) -> Checked:
            if checked.point.name in self.entries or not (stem := without_digest(checked.point.name)):
                return checked
            for name in (name for name in spare if without_digest(name) == stem):
                settings = _with_digests(self.entries[name].settings, checked, Run(self.folder / name))
                if settings == _identity(checked):
                    spare.remove(name)
                    return checked._replace(point=replace(checked.point, name=name))
            return checked

        return [renamed(checked) for checked in points]

    def _write(self) -> None:
        stored = {"format": SWEEP_FORMAT, "format_version": SWEEP_VERSION, "runs": self.entries}
        with atomic_write(self.folder / SWEEP_FILE) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(stored)))


def _has_other_defaults(run: Run) -> bool:
    return read_json(run.path / runs.CONFIG_FILE).get("format_version") != RUN_VERSION


def stored_runs(folder: Path) -> list[Run]:
    """A folder's run, and then the unfinished one that is to replace it."""
    own = Run(folder) if (folder / runs.CONFIG_FILE).exists() else None
    return [run for run in (own, runs.pending(folder)) if run]


def is_outdated(run: Run, outdated_ids: Collection[str]) -> bool:
    """A run that has lost its checkpoint has no id, and could be any of them."""
    return bool(outdated_ids) and _run_id(run) in ("", *outdated_ids)


def _run_id(run: Run) -> str:
    with suppress(InputError), runs.CHECKPOINT_FORMAT.read(run.path / runs.CHECKPOINT_FILE) as state:
        return state["ledger"]["run_id"]
    return ""


def _is_finished(folder: Path, entry: Entry) -> bool:
    current = [run for run in stored_runs(folder) if not is_outdated(run, entry.outdated)]
    with suppress(InputError):  # a damaged run fails in its own job, and not the sweep
        return current == [Run(folder)] and current[0].finished
    return False


def _identity(checked: Checked) -> Identity:
    """A secret is no part of it, so it can be renewed."""
    return hidden_settings(_asked(checked).settings | checked.inputs)


def _asked(checked: Checked) -> SweepRun:
    point = checked.point
    incidental = ("log", "checkpoint", "workers", "ignore_unused")
    settings = {key: value for key, value in point.settings.items() if key not in incidental}
    return SweepRun(point.case, dotted({"command": point.command, **settings}), checked.inputs)


def _differences(first: Identity, second: Identity) -> list[str]:
    return sorted(key for key in first | second if first.get(key) != second.get(key))


def _with_digests(settings: Identity, checked: Checked, run: Run) -> Identity:
    has_same_demos = True
    with suppress(InputError):
        has_same_demos = runs.read_task(run).demos_digest == checked.first_episode
    return with_digests(settings, _asked(checked), has_same_demos)
