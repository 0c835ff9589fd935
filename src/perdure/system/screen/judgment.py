"""Whether a value is a credential, or is code, a type, a reference, a placeholder, a path, a hash or prose."""

from __future__ import annotations

import re
from typing import Literal

from perdure.system.screen import MASK

# A person chooses a password, so it may be a word. A program issues a token, so it looks random.
Kind = Literal["password", "token"]
# How firmly the value is tied to its label, from a field of parsed data down to the next word in a sentence.
Tie = Literal["field", "quoted", "setting", "assigned", "said", "near"]


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_STATES = vocabulary(
    """none null nil undefined true false required optional missing unset empty blank changed expired invalid hidden
    reset redacted masked removed filtered string text bytes boolean number integer varchar
    argon2 argon2i argon2id pbkdf2"""
)
_STAND_INS = vocabulary(
    "key your fake test new old my enter here foo bar demo user admin root hash value todo some wrong"
)
_STAND_IN_PARTS = ("pass", "pwd", "secret", "token", "apikey", "sample", "dummy", "change", "replace", "placeholder")
_GRAMMAR = vocabulary("a an the is are was be been to of for in not no must should your this that and or with at")
_REFERENCE = (
    r"\$?\{|[$%]\(|#\{|<[^<>]*[a-zA-Z>]>|<[A-Za-z_ -]+\Z|\[[A-Za-z _-]+\]?\Z|%\w+%\Z|%[sr]\Z|\$\d\Z|\$[A-Z_][A-Z\d_]*\Z"
    r"|\$(?:2[abxy]|argon2\w*|[156y]|scrypt|pbkdf2[\w-]*)\$|(?:pbkdf2|argon2|bcrypt|scrypt|md5|sha\d+)\w*[$:]"
    r"|(?:~|\.\.?)/|[A-Za-z]:\\|[a-z][a-z\d+]*://|arn:|\d{4}-\d\d-\d\d(?:[T ][\d:.Z+-]+)?\Z|[\^~<>=v]*\d+(?:\.\d+)+\Z"
)
_PIECE = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"
_CODE = r"[-&*@!(\[:$]{0,3}[A-Za-z_][\w$]*(?:[(\[<]|(?:[?!]?\.|->|::)[A-Za-z_#$])|[$@:&*(\[][A-Za-z_]+\Z"
_PATH = r"[\w.-]*(?:/[\w.{}<>:-]*)+|[\w.+-]+@[\w-]+\.[a-z.]+"


def _wordiness(value: str) -> float:
    """The share of the letters and digits that are in something which reads as a word."""
    pieces = re.findall(_PIECE, value)
    words = [piece for piece in map(str.lower, pieces) if len(piece) >= 3 and _can_be_said(piece)]
    return sum(map(len, words)) / sum(map(len, pieces)) if pieces else 1.0


def _can_be_said(piece: str) -> bool:
    vowels = sum(map(piece.count, "aeiouy"))
    return vowels * 6 > len(piece) and not re.search("[^aeiouy]{6}|q[^ul]|[jvz][^aeiouysz]|[^aeiouybdn][jz]", piece)


def _is_mixed(value: str) -> bool:
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value))


def _is_filler(value: str) -> bool:
    """Left out or made up by hand: dots, stars, a row of one letter, or the alphabet."""
    folded = value.lower()
    marks = ("...", "…", "***", "•••", "xxxxx", "0" * 12, "abcdefg", "example", "your_", "your-", "_here", "-here")
    return len(set(folded)) < 3 or any(mark in folded for mark in marks)


def _is_random(value: str) -> bool:
    chunks = re.split(r"[-_./:,]", value)
    if max(map(len, chunks)) < 8 and not (len(value) >= 16 and sum(map(_is_mixed, chunks)) >= 2):
        return False  # like AES-256-GCM
    if _is_mixed(value):
        return _wordiness(value) < 0.65
    return len(value) >= 12 and _wordiness(value) < 0.5 and any(map(str.isalpha, value))


def is_issued(body: str) -> bool:
    """Whether what follows a provider's prefix is a key, and not a placeholder or a name that begins alike."""
    if re.search(r"(?i)x{6}|0{16}|example|your[_-]", body) or len(set(body)) == 1:
        return False
    is_a_name = re.fullmatch(r"(?:(?:[a-z]+\d{0,4}|[A-Z]+|\d{1,4})(?:[-_]|\Z))+", body[:200])
    return not (is_a_name and not body.isalnum() and _wordiness(body[:200]) >= 0.5)


def _is_code(value: str) -> bool:
    """A call, an attribute, an index, a generic type or a variable."""
    if not re.match(_CODE, value):
        return False
    if re.match(r"[a-z_][a-z_.]*\((?:\d{0,4}\Z|\)\.[a-z]{2})", value):  # like bcrypt(12) or z.string().min(8)
        return True
    is_plain = (value.islower() and not _is_mixed(value)) or bool(re.search(r"(?:[(\[]|\[\d+\]?|\(\))\Z", value))
    return is_plain or _wordiness(value) >= 0.5


def _is_path(value: str) -> bool:
    """Or a mail address."""
    is_absolute = re.fullmatch(r"(?:/[a-z_.-]+)+/?", value)
    return bool(is_absolute or (re.fullmatch(_PATH, value) and _wordiness(value) >= 0.65))


def _is_phrase(value: str, tie: Tie) -> bool:
    """Whether several words are a passphrase and not a message."""
    words = value.lower().split()
    if not _GRAMMAR.isdisjoint(words) or value.endswith((".", ":", "?")):
        return False
    return tie == "field" or (value.islower() and len(words) >= 4 and all(map(str.isalpha, words)))


def is_credential(kind: Kind, value: str, tie: Tie) -> bool:
    folded = value.lower()
    if len(value) < 4 or MASK[:-1] in value or folded in _STATES or _is_filler(value):
        return False
    if (re.match(_REFERENCE, value) and not _is_scrambled(value)) or _is_path(value):
        return False
    if " " in value:
        return kind == "password" and _is_phrase(value, tie)
    if _is_code(value) and not (tie in ("field", "quoted") and _is_mixed(value)):
        return False
    if kind == "password" and tie == "field":
        return True
    if not value.isascii() and not re.search(r"[!-~]{7}\Z", value):  # a language that puts no spaces between words
        if (head := re.match(r"[!-~]{8,}", value)) and is_credential(kind, head[0], tie):
            return True
        return kind == "password" and tie in ("quoted", "setting") and _is_mixed(value)
    if _is_random(value):
        return tie != "near" or (len(value) >= 12 and _is_mixed(value) and not re.search(r"[()\[\]<>]", value))
    return tie != "near" and _is_chosen(kind, value, tie)


def _is_scrambled(value: str) -> bool:
    """A generated password may begin as a reference does, but it does not close as one."""
    return value[0] in "{$%#" and not re.search(r"[})%]|\A\$(?:\w+\Z|[\w-]+\$)", value) and _is_random(value)


def _is_chosen(kind: Kind, value: str, tie: Tie) -> bool:
    """Whether a value that is not random is one that a person might have picked."""
    is_literal, words = tie in ("field", "quoted", "setting"), [piece.lower() for piece in re.findall(_PIECE, value)]
    names_itself = any(part in value.lower() for part in _STAND_IN_PARTS)
    is_named = names_itself or not _STAND_INS.isdisjoint(words)
    is_compound = bool(re.fullmatch(r"[A-Za-z\d]+(?:[-_/:.][A-Za-z\d]+)+|\d+[a-z]+", value))
    if kind == "token":
        is_long = len(value) >= 20 and is_literal
        return _is_mixed(value) and not is_named and (is_long or (len(value) >= 8 and not is_compound))
    if _is_mixed(value):
        if names_itself and re.fullmatch(r"[A-Za-z_-]+(?:\d|123\d*)", value):
            return False
        return is_literal or (len(value) >= 7 and not is_compound)
    if value.isdigit():
        return value not in "01234567890" and (is_literal or len(value) >= 6)
    return is_literal and not is_named and len(value) >= 6 and any(map(str.isalpha, value))
