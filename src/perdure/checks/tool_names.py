"""What the names of tools and their arguments say: which tools only read, what a write does, and what it is about."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise, takewhile


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


LISTING = _set("list search find query browse")
READING = LISTING | _set("get read fetch show describe view lookup look retrieve inspect count status log diff stat")
REMOVING = _set("delete remove drop erase purge destroy revoke clear discard unlink unassign unsubscribe untag unset")
CREATING = _set("create add new insert make open book place post submit register schedule reserve issue file upload")
# A second call of one of these does it again, so a record that shows the first says nothing of it.
ADDING = CREATING | _set("append push send charge pay refund transfer deposit withdraw credit debit increment notify")
# Every record has words such as `updated_by`, so these verbs are no sign of one write.
GENERAL = _set("set update modify change edit write put patch save upsert replace mark move run execute apply do")
_ALWAYS_WRITING = REMOVING | _set(
    "create add insert set modify edit write put upsert replace mark move rename append send cancel close reset "
    "update execute exec apply save submit approve reject assign publish pop next claim acquire consume dequeue ack "
    "generate refresh sync increment decrement toggle enable disable restore change"
)
VERBS = READING | ADDING | GENERAL | _ALWAYS_WRITING | _set("merge commit checkout archive return exchange start stop")
# These are as often what a tool is about, as in `reopen_issue` and `file_delete`.
SOURCES, TARGETS = _set("from source src"), _set("to destination dest dst target")
_ALSO_NOUNS = _set("book charge commit deposit file issue place post refund run schedule transfer upload")
_JOINING = _set("and or then")
_FILLING = _JOINING | _set("all by for of from to in with the my detail info data record")
_IDS = _set("id uuid key ref number no sku slug code path url uri from to")
_SECRETS = _set("secret password passphrase credential token")
_CONTENTS = _set("value content data text string body")
_LABELS = _set("name title subject label summary email username filename")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`orderIds`, `order_id` and `Order ID` are the same two words."""
    return tuple(map(_singular, written(name)))


def written(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]{2,}s?(?![a-z])\d*|[A-Z]?[^\W_A-Z]+|[A-Z]", name)]


def _singular(word: str) -> str:
    return re.sub(r"(?<=ss)es$|(?<=..[^sui])s$|(?<=^id)s$", "", re.sub(r"(?<=..)ies$", "y", word))


def has_two_ends(names: Iterable[str]) -> bool:
    """Whether these arguments say both where something comes from and where it goes."""
    said = {word for name in names for word in words(name)}
    return bool(said & SOURCES and said & TARGETS)


def is_id(name: str) -> bool:
    return any(word in _IDS for word in words(name)[-1:])


def is_label(name: str) -> bool:
    return any(word in _LABELS for word in words(name)[-1:])


def names_a_thing(name: str) -> bool:
    return is_id(name) or is_label(name)


def is_about_secrets(tool: str) -> bool:
    own = tuple(word for word in words(tool) if word not in _CONTENTS and word not in VERBS)
    return not _SECRETS.isdisjoint(own[-1:]) or own[-2:] == ("api", "key")


def holds_a_secret(tool: str, argument: str) -> bool:
    """As the `value` of `set_secret(name, value)` does, though its own name does not say so."""
    return not _CONTENTS.isdisjoint(words(argument)[-1:]) and is_about_secrets(tool)


class Names:
    """Of one toolset. A first word that several tools share, like the `git` of `git_log`, is not their verb."""

    def __init__(self, names: Iterable[str]) -> None:
        starts = [words(name)[:2] for name in names]
        firsts = Counter(word for start in starts for word in start[:1])
        verbs = VERBS - {word for word in _ALSO_NOUNS if (word, "get") in starts or (word, "read") in starts}
        self._prefixes = {word for word, times in firsts.items() if times > 1 and word not in verbs}

    def _own(self, name: str) -> list[str]:
        own = written(re.split(r"[./:]|__", name)[-1])
        return own[1:] if len(own) > 1 and _singular(own[0]) in self._prefixes else own

    def verb(self, name: str) -> str:
        own = self._own(name)
        plain = [word for word in own if word in VERBS - READING - _ALSO_NOUNS]
        return "".join((plain or [word for word in own[:-1] if word in _ALSO_NOUNS] or own)[:1])

    def subject(self, name: str) -> str:
        """What a write is about: the `session` of `create_user_session`, and the `item` of `add_item_to_cart`."""
        own = [_singular(word) for word in self._own(name) if word != self.verb(name)]
        return "".join([*takewhile(lambda word: word not in _FILLING, own)][-1:])

    def nouns(self, name: str, *, is_read: bool) -> set[str]:
        verbs = READING if is_read else {self.verb(name)}
        return {_singular(word) for word in written(name) if word not in verbs} - _FILLING

    def reads(self, name: str, marked: bool | None = None) -> bool:
        """A tool that is `marked` as read-only, or as not, is taken at its word."""
        if marked is not None:
            return marked
        own = self._own(name)
        if own[:1] == ["log"] and (own[1:] or len(written(name)) == 1):  # `git_log` reads, and `log_call` does not
            return False
        is_two_things = any(word in _JOINING and following not in READING for word, following in pairwise(own))
        is_a_filter = "by" in own  # as in `find_user_by_name_and_zip`
        return (
            bool(own) and own[0] in READING and _ALWAYS_WRITING.isdisjoint(own) and (is_a_filter or not is_two_things)
        )

    def lists(self, name: str) -> bool:
        own = self._own(name)
        head = own[: own.index("by")] if "by" in own else own
        is_plural = any(_singular(word) != word and _singular(word) not in _FILLING for word in head[-1:])
        return is_plural or "all" in own or not LISTING.isdisjoint(own[:1])
