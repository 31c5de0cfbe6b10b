"""The errors that reach users as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A setting, file or env cannot be used. The message names the cause and the cure."""


class TrainingError(RuntimeError):
    """A run had to stop part of the way through."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, after its checkpoint was written."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or all of them where none is near."""
    choices = sorted(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}."


def require_at_least(minimum: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < minimum:
            raise InputError(f"{name} must be {minimum} or more, not {value}.")
