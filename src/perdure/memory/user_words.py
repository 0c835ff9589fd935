"""What a person has told all their agents, with `perdure tell --user`.

The words are files in the person's own folder, and are read each time that they are shown. No store gets a copy, so
they reach no bundle and no one else who uses the store, and a word that is withdrawn is gone from every project.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

from perdure.authority.context import Context
from perdure.errors import BadInput, NotFound
from perdure.memory import memory_file, passages, terms
from perdure.store.tables import memories
from perdure.store.tables.memories import Filter, MemoryRow
from perdure.system import durable, ids, limits, secrets, user_folder, values
from perdure.system.text import choice, one_line, os_faults, required

_MOST_RECALLED = 3


class Word(NamedTuple):
    id: str
    text: str
    kind: str
    key: str | None
    value: Any
    path: Path
    told_at: float


def _word(path: Path, fields: memory_file.Fields, told_at: float) -> Word:
    key = fields.get("key")
    return Word(
        id=ids.derived("m", "told", path.name),
        text=required(fields.get("text"), "the text", limits.MESSAGE_CHARS),
        kind=choice(fields.get("kind", "fact"), "kind", memories.KINDS),
        key=None if key is None else required(key, "`key`", limits.NAME_CHARS),
        value=values.bounded(fields.get("value"), "`value`"),
        path=path,
        told_at=told_at,
    )


def read() -> tuple[list[Word], list[str]]:
    """The words, oldest first, and a note on each file that could not be read."""
    words, notes = [], []
    try:
        entries = memory_file.listed(folder) if (folder := user_folder.find()) else []
    except (FileNotFoundError, NotADirectoryError):
        entries = []
    except OSError as error:
        return [], [f"The user's words for all projects could not be read: {error.strerror}."]
    for entry in entries:
        try:
            words.append(_word(Path(entry), memory_file.read(entry.path, follow_link=True), entry.stat().st_mtime))
        except (BadInput, OSError) as error:
            notes.append(one_line(secrets.mask(f"The file {entry.path} was left out: {error}."), 400))
    return sorted(words, key=lambda word: word.told_at), notes


def tell(text: str, *, kind: str = "fact", key: str | None = None, value: Any = None) -> Word:
    """A word with a key replaces that key's earlier one."""
    if (folder := user_folder.find()) is None:
        raise BadInput("there is no folder for your words; set HOME, or PERDURE_USER_DIR to a full path")
    fields = {"text": text.strip(), "kind": kind, "key": key, "value": value}
    draft = _word(folder, fields, 0)
    secrets.refuse(draft.text, "the text")
    secrets.refuse(value, "`value`", name=key)
    memory_file.parse(data := memory_file.spelled(fields))
    path = folder / memory_file.name_for(draft.text, key)
    with os_faults(f"cannot write in {folder}"):
        durable.make_folders(folder)
        if not path.is_file() or path.read_bytes() != data:
            with durable.replacing(path, private=True) as file:
                file.write(data)
        return _word(path, fields, path.stat().st_mtime)


def withdraw(word_id: str) -> Word:
    found = [word for word in read()[0] if word_id and word.id.startswith(word_id)]
    if not found:
        raise NotFound(f"none of your words for all projects has the id {one_line(word_id, 40)}")
    if len(found) > 1:
        raise BadInput(f"{word_id} starts several ids; give more of it")
    with os_faults(f"cannot remove {found[0].path}"):
        os.unlink(found[0].path)
    return found[0]


def rows(ctx: Context) -> list[MemoryRow]:
    """The words as memories that are not stored, oldest first. A project's own word for a key comes before them."""

    def is_overruled(key: str) -> bool:
        own = (memories.live_for_key(ctx.store, space, key) for space in ctx.spaces)
        return any(row and row.status == "stated" and not row.quote and not row.is_overdue() for row in own)

    return [
        MemoryRow(
            id=word.id,
            space=ctx.spaces[-1],
            kind=word.kind,
            status="stated",
            source="user",
            key=word.key,
            text=word.text,
            value=word.value,
            meta={"told_for": "all projects"},
            created_at=word.told_at,
        )
        for word in read()[0]
        if word.key is None or not is_overruled(word.key)
    ]


def places(ctx: Context, query: str, allowed: Filter, found: list[MemoryRow]) -> list[tuple[int, MemoryRow]]:
    """The words that answer a query, and where each goes in `found`: before the first that has less of the query."""
    is_for_stored = allowed.as_of is not None or allowed.where or allowed.thread
    if is_for_stored or not (told := [row for row in rows(ctx) if allowed.admits(row)]):
        return []
    wanted = {*terms.of_query(query[: limits.TEXT_CHARS])}

    def shared(row: MemoryRow) -> int:
        return len(wanted.intersection((row.terms or terms.of_memory(row)).split()))

    merged = [*found]
    for word in sorted(filter(shared, told), key=shared, reverse=True)[:_MOST_RECALLED]:
        place = next((at for at, row in enumerate(merged) if shared(row) < shared(word)), len(merged))
        # Its share of the query, kept between the scores of its neighbours.
        scores = [1.0, *(row.match.score if row.match else 0.0 for row in merged), 0.0]
        score = min(scores[place], max(scores[place + 1], shared(word) / len(wanted)))
        word.match = memories.Match(score, passages.best(word.text, dict.fromkeys(wanted, 1)))
        merged.insert(place, word)
    return [(place, row) for place, row in enumerate(merged) if not row.n]
