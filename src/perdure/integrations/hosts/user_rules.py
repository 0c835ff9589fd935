"""The sentences of a prompt that are meant to last: an "always", a "never", or a correction of how things are done.

A wrong one would instruct every later session, so a doubtful sentence is left out.
"""

from __future__ import annotations

import re

from perdure.authority.context import Context
from perdure.integrations.hosts.events import Reply
from perdure.system import ids, secrets
from perdure.system.text import quoted

_PROMPT_CHARS = 1_500  # a longer prompt is a specification or a pasted text, whose rules are its own
_SENTENCE_CHARS = 240
_MOST = 2
_SIGNS = ("always", "never", "ever ", "from now on", "going forward", "in future", "not ", "n't ", "instead")
_OPENING = r"(?:(?:and|also|but|oh|ok|okay|no|please|remember|note|important|btw|in this (?:repo|project))[,:!]? +)*"
_RULE = (
    r"(?:(?:you|we) (?:should |must )|we |remember to )?(?:always|never|do(?: not|n't) ever) (?P<rest>(?P<verb>\w+) .+)"
)
_FROM_NOW_ON = r"(?:from now on|going forward|in (?:the )?future),? \w+ .+"
_CORRECTION = (
    r"(?:(?:no|nope|wrong|actually|again|i told you)[,.:!]* +(?:we |you should |please |to )?|we )"
    r"(?:use|prefer|run) .+(?:,? not| instead of| rather than) .+"
    r"|(?:no[,.] +)?(?:we )?do(?: not|n't) use .+[,;] (?:we )?use .+"
)
# Words that tie a sentence to the moment, or to something that only its conversation names.
_PASSING = (
    r"\b(?:for now|right now|this time|today|tonight|yet|this (?!repo|project|codebase)\w+"
    r"|(?:do|use|run|touch|change) (?:it|that|this|them|those))\b|\bfirst, not\b"
)
# "We never close it" may be a rule, or the fault that is to be mended.
_A_REPORT = (
    r"\bwe (?:always|never) .*\b(?:here|there|it|bugs?|fix|why|wrong|broken|problem|but|even|so|which)\b"
    r"|\bwe (?:always|never) (?:return|call|hit|reach|receive|close|free|handle|set|reset|clear|fail|crash)\b"
    r"|^(?:always|never) (?:null|none|nil|undefined|empty|true|false|zero|slow|red|green|\d+|on|at|in|when|after)\b"
)
_NO_ORDER = r"mind|been|seen|had|heard|thought|knew|got|did|was|saw|gonna|get|see|have|seem|end|forgot|the|an?|\w+ly"
_NOT_AN_IMPERATIVE = r"\w*[^su]s|\w+[^e]ed|\w{3,}ing"


def find(prompt: str) -> list[tuple[str, str | None]]:
    """Each sentence as it was typed, with what it is about if it says always or never."""
    if len(prompt) > _PROMPT_CHARS or not any(sign in prompt.lower().replace("’", "'") for sign in _SIGNS):
        return []
    own = re.sub(r"(?s)```.*?(?:```|\Z)|<(\w[\w-]*)[^>]*>.*?</\1>", "", prompt)
    found: list[tuple[str, str | None]] = []
    for line in own.splitlines():
        if line.startswith((">", "#", "//", "  ", "\t")):
            continue
        for sentence in re.split(r"(?<=[.!?])(?<!\b[Nn]o\.)(?<!e\.g\.)(?<!i\.e\.) +", line.strip().lstrip("-* ")):
            plain = sentence.replace("’", "'")
            if len(plain) > _SENTENCE_CHARS or "?" in plain or plain.endswith(":") or secrets.MASK in plain:
                continue
            if plain.count('"') % 2 or re.search(f"{_PASSING}|{_A_REPORT}", plain, re.IGNORECASE):
                continue
            if rule := re.fullmatch(_OPENING + _RULE, plain, re.IGNORECASE):
                if not re.fullmatch(f"{_NO_ORDER}|{_NOT_AN_IMPERATIVE}", rule["verb"].lower().replace("apply", "do")):
                    found.append((sentence, rule["rest"].rstrip(".!")))
            elif re.fullmatch(f"{_OPENING}(?:{_FROM_NOW_ON}|{_CORRECTION})", plain, re.IGNORECASE):
                found.append((sentence, None))
    return found[:_MOST]


def keep(ctx: Context, prompt: str, reply: Reply) -> None:
    """The user is told of each, with the way to take it back."""
    for sentence, subject in find(prompt):
        from perdure.memory import writes

        # The host vouches that the user typed it. With its subject as the key, a "never" replaces an "always".
        user = Context(ctx.store, ctx.agent, ctx.workspace, "operator", ctx.scope, ctx.meaning, origin=ctx.origin)
        kept = writes.tell(user, sentence, kind="preference", key=subject)
        undo = f"`perdure retract {ids.short(kept.id)}` takes it back"
        reply.notices.append(f"perdure: later sessions will be told {quoted(sentence)}; {undo}.")
