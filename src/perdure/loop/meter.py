"""Reads a coding agent's output as it comes: its words, what it used, and whether it has hit a usage limit.

It goes by the shape of each JSON document, so it does not matter how the agent was started.
"""

from __future__ import annotations

import json
import math
import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from perdure.system import clock, limits

Table = dict[str, Any]
Totals = dict[str, dict[str, float]]  # by session
_DOCUMENT_BYTES = 16 * limits.MIB
_LIMIT = re.compile(
    r"(?i)hit your (?:\w+ ){0,2}limit|(?:usage|hour|weekly|session) limit reached"
    r"|exhausted your (?:\w+ )?(?:quota|capacity)|quota exceeded for"
    r"|api error: (?:request rejected \()?429|last status: 429"
)
_EPOCH = re.compile(r"limit reached\|(\d{10})\b")
_SPAN = re.compile(
    r"(?i)(?:resets? after|try again in|resets? in|retry in) ((?:\d{1,6}(?:\.\d+)? ?[dhms][a-z]*,? ?){1,4})"
)
_TIME = re.compile(
    r"(?i)(?:resets|try again)(?: at| on)? (?:(?P<month>[a-z]{3}) (?P<day>\d\d?)[a-z]{0,2},?(?: \d{4})?(?: at)? )?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))? ?(?P<half>[ap])m(?: \((?P<zone>[\w/+-]{1,40})\))?"
)
_FARTHEST_SECONDS = 400 * 86_400
_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_TOTAL = re.compile(r"(?m)^tokens used:?\s+(\d[\d,]{0,14})\s*\Z")  # Codex, without --json


def _amount(table: Any, *names: str) -> float:
    """Their sum. What is no plain amount counts as none."""
    found = (table.get(name) for name in names) if isinstance(table, dict) else ()
    return sum(one for one in found if isinstance(one, int | float) and 0 <= one < 1e15)


def _tables(value: Any) -> list[Table]:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [one for one in items if isinstance(one, dict)]


class Meter:
    def __init__(self, earlier: Totals | None = None) -> None:
        """`earlier` has the `sessions` of earlier rounds, since one that is continued reports its totals so far."""
        self.usage: dict[str, float] = {}  # by the names of `Usage`; empty if nothing was reported
        self._pending, self._lines, self._size = bytearray(), list[bytes](), 0
        self._said, self._errors, self._resets_at = "", "", 0.0
        self._earlier, self._thread = earlier or {}, ""
        self.sessions: Totals = {}

    def feed(self, data: bytes) -> bytes:
        """Returns what a person should see of it. An empty `data` is the end."""
        self._pending += data
        is_cut = not data or len(self._pending) > _DOCUMENT_BYTES
        end = len(self._pending) if is_cut else self._pending.rfind(b"\n", len(self._pending) - len(data)) + 1
        lines, self._pending = bytes(self._pending[:end]).splitlines(keepends=True), self._pending[end:]
        return b"".join(map(self._line, lines)) + (b"" if data else self._document())

    def _line(self, line: bytes) -> bytes:
        """A document is one line, or is indented between two brackets that stand alone."""
        if not self._lines and line[:1] not in (b"{", b"["):
            return line
        self._lines.append(line)
        self._size += len(line)
        is_open = line.rstrip() in (b"{", b"[") if len(self._lines) == 1 else line[:1] in (b" ", b"\t")
        return b"" if is_open and self._size < _DOCUMENT_BYTES else self._document()

    def _document(self) -> bytes:
        raw, self._lines, self._size = b"".join(self._lines), [], 0
        with suppress(ValueError, RecursionError):
            parsed = json.loads(raw)
            shown = [self._event(one) for one in (_tables(parsed) if isinstance(parsed, list) else _tables([parsed]))]
            if any(one is not None for one in shown):
                return "".join(filter(None, shown)).encode(errors="replace")
        return raw

    def _event(self, event: Table) -> str | None:
        """None if it is no coding agent's."""
        kind = str(event.get("type"))
        if ("session_id" in event and "type" in event) or "total_cost_usd" in event:
            return self._of_claude(kind, event)
        if kind.startswith(("thread.", "turn.", "item.")) or (kind == "error" and event.keys() == {"type", "message"}):
            return self._of_codex(kind, event)
        is_streamed = "timestamp" in event and kind in ("message", "tool_use", "tool_result", "error", "result")
        has_stats = any("models" in one for one in _tables([event.get("stats")]))
        return self._of_gemini(kind, event) if is_streamed or has_stats else None

    def _spend(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.usage[name] = self.usage.get(name, 0) + amount

    def _reach(self, session: str, now: dict[str, float], before: dict[str, float]) -> None:
        self._spend(**{name: max(0, amount - before.get(name, 0)) for name, amount in now.items()})
        self.sessions[session] = now

    def _say(self, words: Any) -> str:
        """A result repeats the last message."""
        if not isinstance(words, str) or words == self._said:
            return ""
        self._said = words
        return words + "\n"

    def _fail(self, error: Any) -> str:
        words = str(error.get("message") if isinstance(error, dict) else error)
        self._errors = f"{self._errors}\n{words}"[-4000:]
        return self._say(words)

    def _of_claude(self, kind: str, event: Table) -> str:
        if isinstance(limit := event.get("rate_limit_info"), dict) and limit.get("status") == "rejected":
            self._resets_at = _amount(limit, "resetsAt")
        if kind == "assistant" and isinstance(message := event.get("message"), dict):
            blocks = _tables(message.get("content"))
            return "".join(f"› {one.get('name')}\n" if "name" in one else self._say(one.get("text")) for one in blocks)
        if "total_cost_usd" not in event:
            return ""
        if models := _tables(event.get("modelUsage")):  # which, unlike `usage`, has its subagents too
            names = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens")
        else:
            models = _tables([event.get("usage")])
            names = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
        now = {
            "input_tokens": sum(_amount(one, *names[:3]) for one in models),
            "cached_tokens": sum(_amount(one, names[2]) for one in models),
            "output_tokens": sum(_amount(one, names[3]) for one in models),
            "cost": _amount(event, "total_cost_usd"),
        }
        # A session's later result, as after a background task, has its totals so far.
        session = str(event.get("session_id"))[:80]
        before = self.sessions.get(session) or self._earlier.get(session, {})
        # So has one that was resumed, if they exceed the earlier ones by all that this process says it wrote.
        own = _amount(event.get("usage"), "output_tokens")
        is_carried = 0 < own <= now["output_tokens"] - before.get("output_tokens", 0)
        self._reach(session, now, before if event.get("result_index") or is_carried else {})
        if event.get("api_error_status") == 429:
            self._errors += "\nAPI error: 429"
        return (
            self._fail(event.get("result") or event.get("subtype"))
            if event.get("is_error")
            else self._say(event.get("result"))
        )

    def _of_codex(self, kind: str, event: Table) -> str:
        if kind == "thread.started":
            self._thread = str(event.get("thread_id"))[:80]
        if kind == "turn.completed":
            names = {
                "input_tokens": "input_tokens",
                "output_tokens": "output_tokens",
                "cached_tokens": "cached_input_tokens",
            }
            now = {ours: _amount(event.get("usage"), theirs) for ours, theirs in names.items()}
            before = self.sessions.get(self._thread) or self._earlier.get(self._thread, {})
            is_carried = self._thread and now["input_tokens"] > before.get("input_tokens", 0)
            self._reach(self._thread, now, before if is_carried else {})
        if kind in ("error", "turn.failed"):
            return self._fail(event.get("error", event))
        item = next(iter(_tables([event.get("item")])), {})
        if kind == "item.completed" and item.get("type") == "agent_message":
            return self._say(item.get("text"))
        return f"› {item.get('type')}\n" if kind == "item.started" else ""

    def _of_gemini(self, kind: str, event: Table) -> str:
        if isinstance(stats := event.get("stats"), dict):
            counts = _tables([one.get("tokens") for one in _tables(stats.get("models"))])
            for one in counts or [stats] * ("total_tokens" in stats):
                taken, total = _amount(one, "prompt", "input_tokens"), _amount(one, "total", "total_tokens")
                # Its thinking is in the total alone, and is paid for as output.
                self._spend(
                    input_tokens=taken, cached_tokens=_amount(one, "cached"), output_tokens=max(0, total - taken)
                )
        if kind == "message":
            return str(event.get("content")) if event.get("role") == "assistant" else ""
        if kind == "tool_use":
            return f"\n› {event.get('tool_name')}\n"
        if kind == "error" or (event.get("error") and kind != "tool_result"):
            return self._fail(event.get("error", event))
        return "\n" if kind == "result" else self._say(event.get("response"))

    def conclude(self, stdout: str, stderr: str, *, failed: bool) -> Table:
        """`usage`, with `limited_until` if it failed for a usage limit: its end, or 0 if none was named."""
        if not self.usage and (total := _TOTAL.search(stderr[-200:])):
            self.usage = {"input_tokens": int(total[1].replace(",", ""))}
        last_words = "\n".join([self._errors, *stdout.strip().splitlines()[-3:], *stderr.strip().splitlines()[-3:]])
        if failed and (self._resets_at or _LIMIT.search(last_words)):
            until = self._resets_at or reset_in(f"{last_words}\n{stderr[-2000:]}")
            return self.usage | {"limited_until": until if until < clock.now() + _FARTHEST_SECONDS else 0}
        return {**self.usage}


def reset_in(text: str) -> float:
    """When a message says that a limit ends, or 0."""
    if found := _EPOCH.search(text):
        return float(found[1])
    if found := _SPAN.search(text):
        parts = re.findall(r"([\d.]+) ?(ms|[dhms])", found[1].lower())
        return math.ceil(clock.now() + sum(float(amount) * _UNITS.get(unit, 0) for amount, unit in parts))
    with suppress(ValueError, LookupError, OSError):
        if found := _TIME.search(text):
            now = datetime.fromtimestamp(clock.now(), ZoneInfo(found["zone"]) if found["zone"] else None)
            hour = int(found["hour"]) % 12 + 12 * (found["half"].lower() == "p")
            at = now.replace(hour=hour, minute=int(found["minute"] or 0), second=0, microsecond=0)
            if found["month"]:
                month = "jan feb mar apr may jun jul aug sep oct nov dec".split().index(found["month"].lower()) + 1  # noqa: SIM905
                at = at.replace(year=now.year + (month < now.month), month=month, day=int(found["day"]))
            # A time that has only just passed is today's, cut to the minute.
            return (at + timedelta(days=not found["month"] and at < now - timedelta(minutes=10))).timestamp()
    return 0
