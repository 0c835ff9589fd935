"""Values that a label points to: in settings, code, markup, tables, commands, URLs and sentences.

Every repeat in these patterns is bounded or is passed once, so the time is linear in the text. Groups are atomic and
not possessive, since Python before 3.11.5 matches a possessive group wrongly.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from perdure.system.screen import Span
from perdure.system.screen.judgment import Kind, Tie, is_credential, vocabulary

_LABEL = (
    r"(pass(?:word|wd|phrase|code)?|pwd?|secret|token|key|credentials?|auth(?:orization)?|bearer|sig)"
    r"(?:[_-](?:base|value|prod|production|staging|live|dev|\d))?(?![a-z\d])"
)
_SECRET_KEYS = vocabulary(
    """api access secret private auth signing account encryption master license licence subscription app application
    client service admin role hmac shared session deploy"""
)
_OTHER_KEYS = vocabulary(
    """public pub publishable site primary foreign unique cache idempotency sort partition object s3 row routing hash
    gpg host project issue storage lookup"""
)
_OTHER_TOKENS = vocabulary(
    """page paging pagination next prev previous continuation continue cursor sync delta skip resume change lock start
    starting idempotency request cancellation csrf xsrf csrfmiddleware forward backward bos eos pad unk"""
)
_JUDGED = 200  # characters of a value; the rest of a longer one is masked unread
_MARKUP = r"(?:[*_`]|&quot;|\x1b\[[\d;]{0,12}m|</?(?:b|i|em|strong|code|span|td|th|dt|dd|string)>)"
_LINK = (
    rf"""(?>(?:\\{{0,7}}["']|[\])]|{_MARKUP}){{0,6}})(?:"""
    r"""[ \t]{0,40}:[ \t]?[\w\[\]|]{3,20}[ ]=(?!=)|(?:,?\s{1,40}|,)["']?value["']?[ ]?[:=]"""  # a type; a pair
    r"|[ \t]{0,40}(?P<sign>=>|:=|=(?!=)|:(?!:)|：|\||(?<![ -])>)"
    r"|(?P<said>(?:[ ](?:for|of|on|to|in)(?:[ ][\w.@'-]{1,30}){1,4}?|[ ]\([\w ]{1,30}\))?"
    r"(?:[ ](?:is|was)(?:[ ](?:now|set[ ]to))?\b:?|:|[ ](?:->|[-–—→])(?=[ ])))"
    r"""|(?P<near>(?:[ ]to)?(?=[ \t])|,(?=[ ]?["'])|\((?=["'])|(?<=>)))"""
    r"""(?>(?:[ \t\xa0]{1,40}|\*\*|`(?=[ `])|</?[a-z]{1,6}>|&quot;|&nbsp;|\x1b\[[\d;]{0,12}m|«|@(?=")|""(?=")"""
    r"""|''(?=')|[|>][+-]?(?=\r?\n)|Secret(?:Str)?\((?=["'])|ConvertTo-SecureString[ ](?=["'])){0,6})"""
    r"(?P<below>\r?\n[\s>]{0,40}+(?:```\w{0,10}\n)?)?"
)
_VALUE = (
    r"""(?:[bru]?(?P<open>\\{0,7}"|['`“‘])(?P<quoted>(?:(?!(?P=open))[^\n”’]){1,200})(?:(?P=open)|[”’]))"""
    r"""|(?P<cut>\\{0,7}["'`])?(?P<bare>%s{1,200})"""
)
# A value ends where the next setting of a query or a connection string begins.
_BARE = r"""(?:(?![&;,][A-Za-z_][A-Za-z_ -]{1,30}=|</|&quot;|\*\*(?!\w))[^\s"'`\\，。»\x1b])"""
_IN_URL = r"://[^\s:/@]{0,256}+:(?P<bare>[^\s/\"'\\]{1,512})@"
_WORD = r"""["']?(?P<bare>[^\s"'\\`]{1,512}+)"""
_REST = r"\b(?:[^\n|;]|(?<=\\)\n){0,300}?[ \t]"
# A program, and the option that gives it a password.
_COMMANDS = (
    ("curl", _REST + r"""(?:-u|--user|--proxy-user)[ =]?["']?[^\s:"']{0,100}:""" + _WORD),
    ("mysql", r"(?:dump|admin)?" + _REST + "-p" + _WORD),
    ("mariadb", _REST + "-p" + _WORD),
    ("sshpass", " -p ?" + _WORD),
    ("docker login", _REST + "-p " + _WORD),
    ("mongo", "(?:sh|dump|restore)?" + _REST + "-p " + _WORD),
    ("IDENTIFIED", r"(?: WITH \w{1,40})? BY (?=[\"'])" + _WORD),
    ("redis-cli", _REST + "-a " + _WORD),
)


@lru_cache(maxsize=1024)
def kind_of(name: str) -> Kind | None:
    """What a value of this name would be, going by how the name ends."""
    name = name[-60:]
    found = re.search(_LABEL + r"\Z", name.encode("ascii", "replace").decode().lower())
    return _kind(name, found) if found else None


def _kind(text: str, label: re.Match[str]) -> Kind | None:
    word, lead = label[1], text[max(0, label.start() - 24) : label.start()]
    if word.startswith("pass") and word != "pass":
        return "password"
    last = re.search(r"([A-Z]?[a-z\d]+|[A-Z][A-Z\d]*)[ _.-]?\Z", lead)
    before, written = last[1].lower() if last else "", text[label.start() : label.end(1)]
    if word == "key":
        is_variable = written.isupper() and lead.endswith("_") and before not in _OTHER_KEYS
        return "token" if before in _SECRET_KEYS or is_variable else None
    if word == "token":
        return None if before in _OTHER_TOKENS and (lead[-1] != " " or before in ("page", "continuation")) else "token"
    if word == "sig":
        return "token" if lead.endswith(("?", "&")) else None
    if word not in ("pass", "pwd", "pw", "auth"):
        return "token"
    if lead[-1:].isalpha() and not written.istitle() and before not in ("db", "smtp", "ftp", "admin", "user"):
        return None  # the end of another word, like "bypass"
    is_a_setting = word == "pwd" or (word != "auth" and (lead[-1:].isalpha() or lead.endswith("_")))
    return "password" if is_a_setting else "token"


def is_named(name: str, value: str) -> bool:
    """Whether a field of parsed data holds a credential."""
    if (kind := kind_of(name)) is None:
        return False
    scheme = re.match(r"(?i)(?:basic|bearer|token|bot) (?=\S+\Z)", value)
    return is_credential(kind, value[scheme.end() if scheme else 0 :][:_JUDGED], "field")


@cache
def _after_a_label() -> re.Pattern[str]:
    scheme = r"""(?P<scheme>["'`]?(?:[Bb]asic|[Bb]earer|[Tt]oken|Bot|ApiKey)[ ])?"""
    return re.compile(f"{_LINK}{scheme}(?:{_VALUE % _BARE})")


def after_labels(text: str, folded: str) -> Iterator[Span]:
    """`folded` is the text in lower-case ASCII, with each character in its place."""
    done, labels = 0, list(re.finditer(_LABEL, folded))
    for number, label in enumerate(labels):
        if label.start() < done or (kind := _kind(text, label)) is None:
            continue
        # In a text of nothing but labels, each character would otherwise be judged dozens of times.
        limit = labels[number + 4].start() if number + 4 < len(labels) else len(text)
        if (found := _after_a_label().match(text, label.end(), limit)) is None:
            continue
        start, end = found.span("quoted" if found["quoted"] else "bare")
        value = found["quoted"] or _trimmed(found["bare"])
        if is_credential(kind, value, _tie(text, label, found)):
            if found["bare"] and end in (start + _JUDGED, limit) and (rest := re.compile(_BARE + "+").match(text, end)):
                value = _trimmed(text[start : rest.end()])
            done = start + len(value)
            yield start, done


def _trimmed(value: str) -> str:
    """Without the punctuation of the sentence or the code around it."""
    return value.rstrip(".,;:)]}>|?")


def _tie(text: str, label: re.Match[str], found: re.Match[str]) -> Tie:
    lead = text[max(0, label.start() - 40) : label.start()]
    if found["below"]:
        return "near"
    if found["scheme"] or label[1] == "bearer":
        return "said"
    if found["near"] is not None:
        return "said" if re.search(r"(?<!\S)--[a-z-]*\Z", lead) else "near"
    if found["said"] or found["sign"] in ("|", ">"):
        return "said"
    if found["quoted"]:
        return "said" if found["open"] == "`" else "quoted"
    # `password=again` is a setting. `f(password=again)` is code, and "my password: again" is a sentence.
    is_tight = found["sign"] == "=" and found.start("bare") == label.end() + 1
    is_argument = found["bare"].endswith((",", ")")) or re.search(r"[(,.][ ]?\w*\Z", lead)
    return "setting" if is_tight and not is_argument else "assigned"


def in_addresses(text: str) -> Iterator[Span]:
    for found in re.finditer(_IN_URL, text):
        if is_credential("password", found["bare"], "setting"):
            yield found.span("bare")


def in_commands(text: str) -> Iterator[Span]:
    for program, option in _COMMANDS:
        if program in text:
            for found in re.finditer(program + option, text):
                if is_credential("password", found["bare"], "setting"):
                    yield found.span("bare")


def in_columns(text: str) -> Iterator[Span]:
    """The cells of a Markdown table that are under a label."""
    above, start = "", 0
    kinds: list[Kind | None] = []
    for line in text.split("\n"):
        if "|" not in line:
            kinds = []
        elif "-" in line and not line.strip("|:- \t\r"):
            kinds = [kind_of(cell.strip(" \t\r*_`")) for cell in above.split("|")]
        else:
            at = start
            for kind, cell in zip(kinds, line.split("|"), strict=False):
                value = cell.strip(" \t\r*`")
                if kind and is_credential(kind, value[:_JUDGED], "said"):
                    yield at + cell.index(value), at + cell.index(value) + len(value)
                at += len(cell) + 1
        above, start = line, start + len(line) + 1
