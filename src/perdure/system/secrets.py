"""The secret screen: a heuristic that finds credential-shaped text, to refuse it or to mask it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from perdure.errors import SecretRefused

MASK = "[masked]"

_NAMES = (
    r"(?:api[ _.-]?key|(?:access|secret|private|auth|signing|account|encryption)[_.-]?key"
    r"|secret|token|pass(?:word|wd|phrase)|credentials?|authorization)"
)
_QUOTED_OR_BARE = r"""(?:\\?"(?P<double>[^"\n\\]{4,512})\\?"|'(?P<single>[^'\n]{4,512})'|(?P<bare>[^\s"'&]{4,}))"""
# Most text has none of these, and one scan for them costs far less than the patterns do.
_HINT = re.compile(
    r"key|secret|token|pass|credential|authoriz|bearer|@|[sr]k[_-]|gh[pousr]_|github_pat|a[ks]ia|xox|aiza|glpat|hf_|npm_|eyj"
    r"|perdure_"
)
_PROSE = frozenset("none null true false required missing unset empty changed expired invalid hidden reset".split())  # noqa: SIM905
_FILE_NAMES = """.env .envrc id_rsa id_dsa id_ecdsa id_ed25519 .netrc .pgpass .npmrc .pypirc .git-credentials
    credentials credentials.json .ssh .aws .gnupg .kube"""
_FILE_ENDINGS = (".env", ".pem", ".key", ".p12", ".pfx", ".jks", ".keystore")
_SECRET_FILES = frozenset(_FILE_NAMES.split())
_TEMPLATES = (".example", ".sample", ".template", ".dist")


def is_secret_file(name: str) -> bool:
    """Whether a file of this name usually holds credentials."""
    folded = name.lower()
    usual = folded in _SECRET_FILES or folded.startswith(".env.") or folded.endswith(_FILE_ENDINGS)
    return usual and not name.endswith(_TEMPLATES)


@cache
def _shapes() -> re.Pattern[str]:
    return re.compile(
        r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?s:.*?)(?:-----END [A-Z ]{0,60}-----|\Z)"
        r"|(?:(?<![\w-])|(?<=\\[nrt]))(?:"  # in JSON, a line begins after an escape
        r"sk-(?=[\w-]{0,80}[0-9A-Z])[\w-]{20,}|[sr]k_(?:live|test)_\w{10,}|gh[pousr]_\w{20,}|github_pat_\w{20,}"
        r"|A[KS]IA[0-9A-Z]{16}\b|xox[abeprs]-[\w-]{10,}|AIza[\w-]{30,}|glpat-[\w-]{20,}|(?:hf|npm)_[A-Za-z0-9]{30,}"
        r"|perdure_[0-9a-f]{64}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        re.ASCII,
    )


@cache
def _labelled() -> tuple[re.Pattern[str], ...]:
    """Patterns in which a label says that what follows may be a credential."""
    return tuple(
        re.compile(pattern, re.IGNORECASE)
        for pattern in (
            r"(?P<label>://)[^\s:/@]{0,256}:(?P<bare>[^\s/]{1,512})(?=@)",
            r"(?P<label>\bbearer|authorization[\"']?[ \t]{0,8}[:=][ \t\"']{0,8}(?:basic|token))"
            r" (?P<bare>[\w.~+/=-]{8,})",
            rf"(?P<label>{_NAMES})\\?[\"']?[ \t]{{0,16}}(?:=>|[:=])[ \t]{{0,16}}{_QUOTED_OR_BARE}",
            rf"--[a-z-]{{0,20}}(?P<label>{_NAMES}) {_QUOTED_OR_BARE}",
            rf"(?P<said>{_NAMES}) (?:is|was):? {_QUOTED_OR_BARE}",
        )
    )


@cache
def _name() -> re.Pattern[str]:
    return re.compile(_NAMES + r"\Z", re.IGNORECASE)


def _is_credential(label: str, value: str) -> bool:
    """Whether the value after a label is a credential rather than prose, a path or a reference to one."""
    value = value.rstrip(".,;:)")
    if value.startswith((MASK[:-1], "$", "{", "<", "~/", "./", "***", "os.environ")):
        return False
    if label == "://":
        return True
    if value.lower() in _PROSE or re.fullmatch(r"(/[a-z_.-]+)+|[a-z]+://[^@]*|[\d:T.Z+-]{10,32}(?<=Z)", value):
        return False
    has_digit, has_letter = any(map(str.isdigit, value)), any(map(str.isalpha, value))
    if "pass" in label.lower():
        return len(value) >= 4
    if label:
        return (len(value) >= 8 and has_digit and has_letter) or (len(value) >= 20 and " " not in value)
    return len(value) >= 7 and has_digit and has_letter and not re.fullmatch(r"\d+[ -]?[a-z-]+", value)


def _mask_labelled(match: re.Match[str]) -> str:
    groups = match.groupdict()
    name = next(name for name in ("double", "single", "bare") if groups.get(name))
    label = groups.get("label") or ""
    # "Forgot my password: again" is a sentence; `password=again` is a setting.
    if name == "bare" and "=" not in match[0] and re.fullmatch(r"[A-Za-z][a-z]{0,10}[.,!?]*", match[name]):
        label = label if label == "://" else ""
    if not _is_credential(label, match[name]):
        return match[0]
    return match.string[match.start() : match.start(name)] + MASK + match.string[match.end(name) : match.end()]


def mask(text: str, known: Sequence[str] = ()) -> str:
    """`text` with each credential-shaped part, and each of the `known` values, replaced by a mark."""
    for secret in known:
        if len(secret) >= 4:
            text = text.replace(secret, MASK)
    if len(text) < 8 or not _HINT.search(text.lower()):
        return text
    text = _shapes().sub(MASK, text)
    for pattern in _labelled():
        text = pattern.sub(_mask_labelled, text)
    return text


def is_named_credential(name: str, value: str) -> bool:
    return (label := _label_in(name)) is not None and _is_credential(label, value)


@lru_cache(maxsize=1024)
def _label_in(name: str) -> str | None:
    found = _name().search(name) if _HINT.search(name.lower()) else None
    return found[0] if found else None


def mask_value(value: Any, known: Sequence[str] = (), *, name: str | None = None) -> Any:
    """A JSON value with its credentials masked. The `name` that a value goes by counts as its label."""
    if isinstance(value, str):
        return MASK if name and is_named_credential(name, value) else mask(value, known)
    if isinstance(value, dict):
        return {mask(key, known): mask_value(item, known, name=key) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_value(item, known) for item in value]
    return value


def refuse(value: Any, what: str, *, name: str | None = None, mend: str = "store where it is kept instead") -> None:
    if mask_value(value, name=name) != value:
        raise SecretRefused(f"{what} looks like it holds a credential, and perdure stores none; {mend}")


class StreamMask:
    """Masks output that arrives in pieces. It holds back an unfinished line, which may be half a credential."""

    _LONGEST_LINE = 64 * 1024

    def __init__(self, known: Sequence[str] = ()) -> None:
        self._known = [line for secret in known for line in secret.splitlines()]
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        cut = max(text.rfind("\n"), text.rfind("\r")) + 1
        begin = text.rfind("-----BEGIN ", 0, cut)
        if begin >= 0 and "-----END " not in text[begin:cut]:
            cut = text.rfind("\n", 0, begin) + 1
        if len(text) - cut > self._LONGEST_LINE:
            cut = text.rfind(" ", -4096, -1024) + 1 or len(text)
        self._held = text[cut:]
        return mask(text[:cut], self._known)

    def finish(self) -> str:
        text, self._held = self._held, ""
        return mask(text, self._known)
