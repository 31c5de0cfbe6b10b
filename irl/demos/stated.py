"""What a file states of its demos beside their arrays."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from irl.config.fields import Positive
from irl.demos.dataset import Demos
from irl.demos.source import Doubt, json_object, listed
from irl.errors import InputError

STATED = "stated"  # the key under which irl's own files keep it
_UNREAD = "Parts of the demos are not read"


class _Stated(msgspec.Struct):
    fps: Positive | None = None
    columns: dict[str, list[str]] = {}
    tasks: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()


def stated_json(demos: Demos) -> str:
    return json.dumps({name: getattr(demos, name) for name in _Stated.__struct_fields__})


def from_stated_json(text: Any) -> dict[str, Any]:
    """As keywords of `Demos`."""
    return msgspec.structs.asdict(msgspec.convert(json_object(text, STATED), _Stated))


def with_unread(demos: Demos, names: Sequence[str]) -> Demos:
    """With a note that names them, in place of any earlier one."""
    notes = [note for note in demos.assumptions if not note.startswith(_UNREAD)]
    notes += [unread_note(names)] if names else []
    return replace(demos, unread=tuple(names), assumptions=tuple(notes))


def unread_note(unread: Sequence[str]) -> str:
    return (
        f"{_UNREAD}: {listed(unread)}. Training is refused, since the policy might be wrong without them. "
        "Text, odd marks of success and tasks that change within an episode cannot be read. Videos need "
        "their files and the `video` extra, and past --read.max-gb an --encoder.backbone. Name "
        "other inputs with the rest in --read.observations, and other marks with --read.success. If the "
        f"policy can do without, leave them out: --read.without {shlex.join(unread)}"
    )


def with_notes(demos: Demos, notes: Sequence[str]) -> Demos:
    """After its own. Those that are a `Doubt` are also kept as such."""
    doubts = [note for note in notes if isinstance(note, Doubt)]
    return replace(demos, assumptions=(*demos.assumptions, *map(str, notes)), doubts=(*demos.doubts, *doubts))


def require_no_doubts(demos: Demos, harmless: tuple[type[Doubt], ...] = ()) -> None:
    if doubts := [doubt for doubt in demos.doubts if not isinstance(doubt, harmless)]:
        raise InputError("\n".join(["The demos can be read in more than one way, so say which.", *doubts]))
