"""The errors that reach users as a message, without a traceback."""

import sys
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from irl.secrets import mask_chain


class _WithoutSecrets(Exception):
    """Its message holds no secret, and neither does the exception that it is raised for."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        mask_chain(self)
        mask_chain(sys.exception())


class InputError(_WithoutSecrets, ValueError):
    """A setting, file or env cannot be used. The message names the cause and the cure."""


class TrainingError(_WithoutSecrets, RuntimeError):
    """A run had to stop part of the way through."""


class EnvError(TrainingError):
    """The env failed. What had been learned until then is sound."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work. The message says what is saved."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def nearest(word: str, known: Sequence[str]) -> str | None:
    """The known word that was most likely meant, if any is near. `lr` is near `sac.lr`."""
    # Where several sections have the name, the first wins.
    spellings = {choice.rpartition(".")[2].lstrip("-"): choice for choice in reversed(known)}
    spellings |= {choice.lstrip("-"): choice for choice in known}
    matches = get_close_matches(word.lstrip("-").lower(), spellings, n=1, cutoff=0.7)
    return spellings[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or all of them where none is near."""
    choices = sorted(known)
    if meant := get_close_matches(word, choices, n=1):
        return f"Did you mean {meant[0]!r}?"
    return f"Choose from: {', '.join(choices)}."


def require_at_least(minimum: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < minimum:
            raise InputError(f"{name} must be {minimum} or more, not {value}.")
