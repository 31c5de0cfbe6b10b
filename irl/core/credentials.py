"""Finds the secrets again that stored arguments have only placeholders for."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from irl.errors import InputError
from irl.secrets import PLACEHOLDER, Secrets, note

_supplied: ContextVar[Secrets] = ContextVar("supplied")
# What this process was given, by the env or plug-in and its hidden arguments. A secret never goes from
# here to another env, or to another address.
_remembered: dict[tuple[str, str], list[Secrets]] = defaultdict(list)


class MissingSecret(InputError):
    """An env or a plug-in cannot be made until the user gives a secret again."""


def secrets_for(owner: str, kwargs: Any, given: Secrets) -> Secrets:
    """A value for each placeholder: as given, or from its variable, or else as this process last had it."""
    wanted = list(dict.fromkeys(_placeholders(kwargs)))
    if not wanted:
        return {}
    earlier = _remembered[_key(owner, kwargs)]
    # With two accounts, a guess could move the wrong device.
    known = dict(earlier[0]) if len(earlier) == 1 else {}
    known |= {name: os.environ[name] for name in wanted if os.environ.get(name)}
    known |= _supplied.get({}) | given
    if missing := [name for name in wanted if name not in known]:
        raise MissingSecret(
            f"{owner} needs a secret, and files hold none. To give it again, set the environment variable "
            f"{' and '.join(missing)}."
        )
    secrets = {name: known[name] for name in wanted}
    note(secrets)
    return secrets


def remember(owner: str, kwargs: Any, secrets: Secrets) -> None:
    """Once they have been accepted, so that a program gives its secrets only once."""
    if secrets and secrets not in (earlier := _remembered[_key(owner, kwargs)]):
        earlier.append(secrets)


@contextmanager
def supplying(secrets: Secrets) -> Iterator[None]:
    """For all that is made within, these win over the environment's variables."""
    token = _supplied.set(_supplied.get({}) | secrets)
    try:
        yield
    finally:
        _supplied.reset(token)


def given_again(stored: Any, given: Any, name: str) -> Secrets:
    """The secrets in arguments that repeat some of the stored ones, and may differ in nothing else."""
    if isinstance(stored, dict) and isinstance(given, dict):
        parts = [given_again(stored.get(key), value, f"{name}.{key}") for key, value in given.items()]
    elif isinstance(stored, list) and isinstance(given, list | tuple) and len(stored) == len(given):
        parts = [given_again(old, new, name) for old, new in zip(stored, given, strict=True)]
    else:
        return _in_places(stored, given, name)
    return {variable: value for part in parts for variable, value in part.items()}


def _in_places(stored: Any, given: Any, name: str) -> Secrets:
    if _as_stored(given) == stored:
        return {}
    if isinstance(stored, str) and (whole := PLACEHOLDER.fullmatch(stored)):
        return {whole[1]: given}
    pieces = PLACEHOLDER.split(str(stored))  # texts, with a variable between each two
    match = re.fullmatch("(.+)".join(map(re.escape, pieces[::2])), str(given), re.DOTALL)
    if not (match and match.groups()):
        raise InputError(f"The run's {name} cannot change on the way. Only a secret can be given again.")
    return dict(zip(pieces[1::2], match.groups(), strict=True))


def filled(node: Any, secrets: Secrets) -> Any:
    """Hidden arguments with their secrets back in place."""
    if not (secrets and any(_placeholders(node))):
        return node
    if isinstance(node, dict):
        return {key: filled(value, secrets) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(filled(value, secrets) for value in node)
    if whole := PLACEHOLDER.fullmatch(node):  # it may be a number, or bytes
        return secrets[whole[1]]
    return PLACEHOLDER.sub(lambda match: str(secrets[match[1]]), node)


def _placeholders(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield from PLACEHOLDER.findall(node)
    elif isinstance(node, dict | list | tuple):
        for value in node.values() if isinstance(node, dict) else node:
            yield from _placeholders(value)


def _key(owner: str, kwargs: Any) -> tuple[str, str]:
    return owner, json.dumps(_as_stored(kwargs), sort_keys=True)


def _as_stored(value: Any) -> Any:
    """As it comes back from a file, where a tuple or an array is a list."""

    def plain(odd: Any) -> Any:
        return odd.tolist() if hasattr(odd, "tolist") else str(odd)

    return json.loads(json.dumps(value, default=plain))
