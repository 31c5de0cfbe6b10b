"""What a file states of its demos beside their arrays."""

import json
import shlex
from typing import Any

import msgspec

from irl.config.fields import Positive
from irl.demos.dataset import Demos
from irl.demos.source import json_object, listed
from irl.errors import InputError

STATED = "stated"  # the key under which irl's own files keep it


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


def unread_note(unread: tuple[str, ...]) -> str:
    return (
        f"The demos have inputs that cannot be read, such as videos or text: {listed(unread)}. A policy "
        "would not see them, so training is refused. If the task can do without them, leave them out: "
        f"--read.without {shlex.join(unread)}"
    )


def require_every_input(demos: Demos) -> None:
    if demos.unread:
        raise InputError(unread_note(demos.unread))
