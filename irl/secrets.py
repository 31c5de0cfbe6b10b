"""Finds the credentials in settings, and keeps them out of all that is stored or shown.

A stored setting has a placeholder where each was, such as ${IRL_SECRET_ENV_API_TOKEN}, which names the
variable that can give it again. `core/credentials.py` fills them in.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

Secrets = dict[str, Any]  # by the name of the variable

PREFIX = "IRL_SECRET_"  # so that a file can name no variable that was set for another purpose
PLACEHOLDER = re.compile(rf"\$\{{({PREFIX}\w+)\}}", re.ASCII)
FREE_SETTINGS = ("env_kwargs", "test_env_kwargs", "agent_kwargs", "method_kwargs", "workers")
MASK = "***"
SHORTEST_SECRET = 4  # a shorter text turns up in messages by chance, and as a token is a piece in a game
LEAST_SECRET_NUMBER = 1_000_000

# These are matched against a name's words, in lower case and without digits.
_PASSWORD = r"pass(word|wd|code|phrase)"
_KEY = (
    r"\b(api|access|account|aes|app|auth|client|encryption|hmac|licen[cs]e|master|private|secret|session"
    r"|shared|signing|ssh|subscription) ?keys?\b"
)
_SECRET_NAME = re.compile(
    rf"{_PASSWORD}|{_KEY}|\b(api|access|auth) ?tokens?\b|(token|secrets?|credentials?)$"
    r"|\b(o?auth|authorization|bearer|cookies?|creds|jwt|pass|psk|pwd?)$"
)
_HARMLESS_NAME = re.compile(
    r"\b(dir|env|file|host|id|method|mode|name|path|scheme|type|url|user|username|var)$"
    r"|\b(bos|cls|end|eos|mask|pad|sep|special|start|stop|unk) tokens?$"
    r"|\b(backward|band|first|forward|high|last|low|multi|render|second|single) pass$"
    r"|\b(action|goal|image|obs|observation|reward|state) keys?$"
)
# Such a name holds a secret only if its text looks random.
_SUSPECT_NAME = re.compile(r"(key|token|secret)s?\b|\b(o?auth|login|pass|pat|salt|session|sig|signature)\b")
_WRAPPING = re.compile(
    r"( (b|base|bytes|data|header|hex|str|string|text|val|value)s?)+$"
)  # as in token_value
_RANDOM_TEXT = re.compile(r"\b(?=[A-Za-z]*\d)[A-Za-z\d]{16,}")
LEAST_RANDOM_LENGTH, LEAST_RANDOM_RUNS = 12, 5  # runs of digits, of capitals or of small letters

# Secrets that a text gives away by its own form, with the word that names them.
_LOGIN = r"[^\s/:@]*:(?!//|\d+[/?])(?P<secret>[^\s/]+|\S+?)@"
_RATE_OR_REVISION = r"(?i:main|master|latest|v?\d+(\.\d+){0,2}(fps|hz)?|[\da-f]{40})$"  # which is no host
_ISSUED = r"(gh[pousr]_|hf_|AKIA)[A-Za-z\d]{16,}|(sk|glpat|xox[abp])-[\w-]{20,}|eyJ[\w-]+\.eyJ[\w.-]+"
_FORMS = (
    ("password", re.compile(rf"://{_LOGIN}")),
    ("password", re.compile(rf"^{_LOGIN}(?!{_RATE_OR_REVISION})")),
    ("user", re.compile(r"://(?P<secret>[^\s/:@]{12,})@")),
    ("bearer", re.compile(r"\bBearer +(?P<secret>[\w.~+/=-]{8,})")),
    ("basic", re.compile(r"\bBasic +(?![A-Z]?[a-z]+\b)(?P<secret>[A-Za-z\d+/=]{8,})")),
    ("token", re.compile(rf"(?<![\w-])(?P<secret>{_ISSUED})")),
    ("key", re.compile(r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----.*)", re.DOTALL)),
)
# Values that are named within a text: in a URL's query, in JSON, or as in a connection string.
_QUERY = re.compile(r"[?&](?P<name>[\w.-]+)=(?P<secret>[^\s&#'\"]+)")
_QUERY_NAMES = ("key", "sig", "signature", "x-amz-signature", "x-goog-signature")  # secret there alone
_NAMED = (
    _QUERY,
    re.compile(r"(?<![\w-])(?P<name>[\w-]+)['\"]? *[:=] *(['\"])(?P<secret>(?:(?!\2).)+)"),
    re.compile(r"(?<![\w-])(?P<name>[\w-]+)=(?P<secret>[^\s&;,'\"]+)"),
)
# And as in a header, an INI file or a command line. In a message, these would take words out of sentences.
_SCHEME = r"(?i:basic|bearer|digest|token) +"
_NAMED_IN_SETTINGS = (
    *_NAMED,
    re.compile(rf"(?<![\w/-])(?P<name>[\w-]+)(?=(?: *:| +=|= ) *(?:{_SCHEME})?(?P<secret>[^\s'\"].*))"),
    re.compile(r"(?<!\S)--?(?P<name>\w[\w-]*) +(['\"])(?P<secret>(?:(?!\2).)+)"),
    re.compile(r"(?<!\S)--?(?P<name>\w[\w-]*) +(?!--|['\"])(?P<secret>\S+)"),
)

_seen: set[str] = set()  # each secret that this process has met, in the spellings that a message may give it


def hidden(kwargs: Any, name: str = "env") -> Any:
    """With a placeholder for each secret. `name` says whose arguments they are."""
    return split(kwargs, name)[0]


def split(kwargs: Any, name: str = "env") -> tuple[Any, Secrets]:
    """The hidden arguments, and the secrets that were taken out of them."""
    secrets: Secrets = {}
    public = _without_secrets(kwargs, PREFIX + name, (), secrets)
    note(secrets)
    return public, secrets


def split_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], Secrets]:
    """As `split`, for a run's settings, which may be nested or dotted."""
    public, secrets = dict(settings), Secrets()
    for key, value in settings.items():
        section, _, name = key.partition(".")
        if section not in FREE_SETTINGS:
            continue
        own, found = split({name: value} if name else value, section.removesuffix("_kwargs"))
        public[key] = own[name] if name else own
        secrets |= found
    return public, secrets


def hidden_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return split_settings(settings)[0]


def note(secrets: Secrets) -> None:
    """From here on, `masked` knows these, since an env's own exception may quote them."""
    for value in secrets.values():
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        spellings = text, repr(text)[1:-1], json.dumps(text)[1:-1], quote(text, safe=""), unquote(text)
        _seen.update(spelling for spelling in spellings if len(spelling) >= SHORTEST_SECRET)


def masked(message: str) -> str:
    """Without the secrets that have been met, or that it gives away by its own form."""
    for secret in sorted(_seen, key=len, reverse=True):
        within_words = not secret.isalpha()  # a password such as "test" leaves "latest" alone
        message = re.sub(re.escape(secret) if within_words else rf"\b{secret}\b", MASK, message)
    for start, end, _ in reversed(_spans(message, _NAMED)):
        message = message[:start] + MASK + message[end:]
    return message


def mask_chain(error: BaseException | None) -> None:
    """Mask an exception and those that led to it, all of which a traceback shows."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(map(_masked_value, error.args))
        if isinstance(error, OSError) and error.strerror:  # its text does not come from `args`
            error.strerror = masked(error.strerror)
        if isinstance(error, OSError) and error.filename:
            error.filename = _masked_value(error.filename)
        error = error.__cause__ or error.__context__


def _masked_value(value: Any) -> Any:
    text = masked(str(value))
    return value if text == str(value) else text


def _without_secrets(node: Any, variable: str, keys: tuple[str, ...], secrets: Secrets) -> Any:
    """`keys` lead to the node. One that holds no secret is returned as it is, whatever its type."""
    count = len(secrets)
    if isinstance(node, dict):
        public: Any = {
            key: _without_secrets(value, f"{variable}_{key}", (*keys, str(key)), secrets)
            for key, value in node.items()
        }
    elif isinstance(node, list | tuple):
        public = [
            _without_secrets(value, f"{variable}_{index}", (*keys, *_name_before(node, index)), secrets)
            for index, value in enumerate(node)
        ]
        public = tuple(public) if isinstance(node, tuple) else public
    elif _is_secret(keys, node):
        public = _taken(node, variable, secrets)
    elif isinstance(node, str):
        public = node
        for start, end, word in reversed(_spans(node, _NAMED_IN_SETTINGS)):
            public = public[:start] + _taken(node[start:end], f"{variable}_{word}", secrets) + public[end:]
    return public if len(secrets) > count else node


def _name_before(words: list[Any] | tuple[Any, ...], index: int) -> tuple[str, ...]:
    """A flag names the word after it, and so does the first of a pair, such as a header."""
    before = words[index - 1] if index else None
    if not isinstance(before, str):
        return ()
    is_pair = len(words) == 2 and before != "pass"  # which is also a move in a game
    is_name = before.startswith("--") or (is_pair and re.fullmatch(r"[\w-]+", before))
    return (before,) if is_name and not _HARMLESS_NAME.search(_words(before)) else ()


def _taken(value: Any, variable: str, secrets: Secrets) -> str:
    variable = re.sub(r"\W+", "_", variable, flags=re.ASCII).upper()
    while variable in secrets:  # two names that differ only in case or punctuation
        variable += "_"
    secrets[variable] = value
    return f"${{{variable}}}"


def _is_secret(keys: tuple[str, ...], value: Any) -> bool:
    if not keys or isinstance(value, bool):
        return False
    name = _words(keys[-1])
    if isinstance(value, int):  # a small `token` or `secret` is a part of the task, such as a word's number
        is_long = value >= LEAST_SECRET_NUMBER and _names_a_secret(keys[-1])
        return is_long or bool(re.search(rf"({_PASSWORD}|{_KEY})$", name))
    if _HARMLESS_NAME.search(name):
        return False
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if not isinstance(value, str) or value.lower() in ("", "none") or PLACEHOLDER.search(value):
        return False
    return any(_holds_a_secret(key, value) for key in keys)


def _holds_a_secret(key: str, text: str) -> bool:
    words = _words(key)
    if _HARMLESS_NAME.search(words) or (words.endswith("token") and len(text) < SHORTEST_SECRET):
        return False
    return _names_a_secret(key) or (bool(_SUSPECT_NAME.search(words)) and _looks_random(text))


def _looks_random(text: str) -> bool:
    joined = re.sub(r"[_-]", "", text)
    runs = re.findall(r"[A-Z]+|[a-z]+|\d+", joined)
    is_mixed = len(joined) >= LEAST_RANDOM_LENGTH and len(runs) >= LEAST_RANDOM_RUNS and " " not in text
    return is_mixed or bool(_RANDOM_TEXT.search(text.replace("_", " ")))


def _names_a_secret(key: str) -> bool:
    words = _words(key)
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def _words(name: str) -> str:
    """apiKey2, API_KEY and api-key-value are all "api key"."""
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    return _WRAPPING.sub("", words)


def _spans(text: str, named: Iterable[re.Pattern[str]]) -> list[tuple[int, int, str]]:
    """Where a text holds secrets, from left to right, with a word for each."""
    spans: list[tuple[int, int, str]] = []
    for start, end, word in sorted(_candidates(text, named)):
        if PLACEHOLDER.search(text, start, end) or text.startswith(MASK, start):
            continue
        if spans and start < spans[-1][1]:  # two that overlap are one
            start, earlier_end, word = spans.pop()
            end = max(end, earlier_end)
        spans.append((start, end, word))
    return spans


def _candidates(text: str, named: Iterable[re.Pattern[str]]) -> Iterator[tuple[int, int, str]]:
    for word, form in _FORMS:
        yield from ((*match.span("secret"), word) for match in form.finditer(text))
    for form in named:
        for match in form.finditer(text):
            name = match["name"]
            if _holds_a_secret(name, match["secret"]) or (form is _QUERY and name.lower() in _QUERY_NAMES):
                yield *match.span("secret"), name
