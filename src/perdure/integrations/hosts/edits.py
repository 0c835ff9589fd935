"""A host's calls as actions: an edit is one that its file decides, and a command that was cut off is `unknown`.

Hosts keep a file's line ends, trim blanks and mend indentation, so a check asks for no more than a host promises.
"""

from __future__ import annotations

import os
from contextlib import suppress

from perdure.actions import decisions, lifecycle
from perdure.authority.context import Context
from perdure.checks.file import File
from perdure.errors import BadInput, NotFound
from perdure.integrations.hosts import session
from perdure.integrations.hosts.events import Edit, Ending, Event, Reply
from perdure.store.tables import actions
from perdure.system import ids, limits, secrets
from perdure.system.text import legible, storable, unix_lines

_TEXT_CHARS = 4_000  # of one check; a longer text is checked by its two ends, so that the store keeps no copy of it
_UNREPORTED = "the host never reported its end, so it was refused, interrupted or left running"


def begin_edit(ctx: Context, event: Event) -> None:
    intent, checks, paths = _expectations(ctx, event)
    if not checks:
        return
    # An edit that failed unreported gets its verdict now, or this one's effect would be taken for its own.
    for earlier in session.open_calls(ctx, session.name_of(event)).values():
        if set(earlier.get("paths", ())) & set(paths):
            _settle_unreported(ctx, earlier["action"])
    must_change = any(edit.content is None for edit in event.edits)
    action = lifecycle.intend(
        ctx, intent, expect=checks, deadline=session.CALL_SECONDS, must_change=must_change, in_flight=0
    )
    session.begin_call(ctx, event, action=action.id, paths=paths)


def end_edit(ctx: Context, action_id: str, ending: Ending, reply: Reply) -> bool:
    """Whether the file shows the edit. The model is told if it does not, when the host said that it would."""
    action = decisions.settle(ctx, action_id, None, ending.why if ending.how in ("failed", "interrupted") else None)
    if not action and ending.how == "succeeded":
        reply.context.append(f"perdure read the file after this edit. {action.message} ({ids.short(action.id)})")
    return bool(action)


def record_unknown(ctx: Context, command: str, why: str) -> None:
    """Nobody can tell how far the command got, which is what an `unknown` action says to the operator."""
    action = lifecycle.intend(ctx, f"Run `{command}`", expect=(), deadline=session.CALL_SECONDS)
    decisions.settle(ctx, action, None, why)


def close_unreported(ctx: Context, name: str, calls: dict[str, session.State]) -> None:
    for key, call in calls.items():
        if "action" in call:
            _settle_unreported(ctx, call["action"])
        with session.changing(ctx, name) as state:
            if session.end_call(state, key) and "command" in call:
                record_unknown(ctx, call["command"], _UNREPORTED)
                session.record_ending(ctx, call["command"], Ending("interrupted", _UNREPORTED), name)


def close_refused(ctx: Context, name: str, reasons: dict[str, str]) -> None:
    """Calls that the host would not run. A command was never attempted, and an edit's file shows as much."""
    for key, why in reasons.items():
        with session.changing(ctx, name) as state:
            call = state.get("calls", {}).pop(key, {})
            if "command" in call:
                ctx.journal("call.denied", None, text=call["command"], reason=f"the host refused it: {why}")
        if "action" in call:
            _settle_unreported(ctx, call["action"], f"the host refused it: {why}")


def _settle_unreported(ctx: Context, action_id: str, why: str = _UNREPORTED) -> None:
    if (row := actions.TABLE.get(ctx.store, action_id)) and row.status == "running":
        with suppress(NotFound):  # forgotten meanwhile
            decisions.settle(ctx, action_id, None, why)


def _expectations(ctx: Context, event: Event) -> tuple[str, list[File], list[str]]:
    """The intent, the checks and their paths. Evidence quotes a file, so those outside or of secrets get none."""
    checks, verbs = [], {}
    for edit in event.edits:
        path = session.inside(ctx, os.path.join(event.cwd, os.path.expanduser(edit.path)))
        if path is None or secrets.is_secret_file(os.path.basename(path)):
            continue
        try:
            checks += _checks(ctx, path, edit)
        except BadInput:  # a path that no check can name
            continue
        verbs[path] = "Delete" if edit.removes else "Edit" if edit.content is None else "Write"
    intent = ", ".join(f"{verb} {path}" for path, verb in verbs.items())
    return session.excerpt(intent, limits.INTENT_CHARS), checks[: limits.LIST_ITEMS], [*verbs]


def _checks(ctx: Context, path: str, edit: Edit) -> list[File]:
    if edit.removes:
        return [File(path, exists=False)]
    if edit.content is None:
        texts = _new_texts(_current(ctx, path), edit.changes)
    elif len(edit.content) <= _TEXT_CHARS and _is_checkable(edit.content):
        return [File(path, equals=edit.content)]
    else:
        texts = [edit.content]
    pieces = dict.fromkeys(piece for text in texts for piece in _pieces(unix_lines(text)))
    return [File(path, contains=piece) for piece in pieces] or [File(path)]


def _current(ctx: Context, path: str) -> str:
    file = ctx.workspace / path
    try:
        return (legible(file.read_bytes()) or "") if file.is_file() and file.stat().st_size <= limits.READ_BYTES else ""
    except OSError:
        return ""


def _new_texts(text: str, changes: list[tuple[str, str]]) -> list[str]:
    """For each change, text that the file has afterwards and, where that can be found, did not have before."""
    wanted: list[str] = []
    for old, new in ((unix_lines(old), unix_lines(new)) for old, new in changes):
        start = text.find(old) if old else -1
        if start < 0:  # the host may match loosely and indent anew, which leaves each line's own text alone
            lines = [line.strip() for line in new.split("\n")]
            wanted.append(max(lines, key=lambda line: (line not in text, len(line))))
            continue
        if not new and text.startswith("\n", start + len(old)) and not old.endswith("\n"):
            text = text.replace(old, new, 1)  # some hosts take the line end too, so nothing exact can be asked
            continue
        changed = text[:start] + new + text[start + len(old) :]
        margin = 0
        if new in text and text.count(old) == 1:  # a removal, say: only its surroundings show it
            margin = next((size for size in (20, 80, 400) if _around(changed, start, new, size) not in text), 0)
        # What a later change rewrites is no longer expected.
        wanted = [one for one in wanted if one in changed or one not in text] + [_around(changed, start, new, margin)]
        text = changed
    return wanted


def _around(text: str, start: int, part: str, margin: int) -> str:
    return text[max(0, start - margin) : start + len(part) + margin]


def _is_checkable(text: str) -> bool:
    plain = "{result." not in text and "\0" not in text and storable(text) == text and "\ufeff" not in text
    return plain and secrets.mask(text) == text


def _pieces(text: str) -> list[str]:
    ends = [text] if len(text) <= _TEXT_CHARS else [text[: _TEXT_CHARS // 2], text[-_TEXT_CHARS // 2 :]]
    pieces = []
    for end in filter(str.strip, ends):
        if _is_checkable(end):
            pieces.append(end.rstrip(" \t"))
        elif "PRIVATE KEY" not in text:  # whose lines look harmless one by one
            lines = (line.strip() for line in secrets.mask(end).split("\n") if secrets.MASK not in line)
            pieces += sorted(filter(_is_checkable, filter(None, lines)), key=len)[-2:]
    return pieces
