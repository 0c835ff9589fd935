"""Conditions for the actions, runs and memories that wait for a person. Each `?` is the time now."""

from __future__ import annotations

_TO_GO_ON_SECONDS = 30
_UNREAD = "SELECT 1 FROM messages m WHERE m.space = actions.space AND m.delivered_at IS NULL AND m.source = 'user'"
TO_RESOLVE = "status = 'unknown' AND free = 0 AND intent != ''"
STOPPED_SAGA = "status = 'blocked' AND reason IN ('waiting', 'paused', 'interrupted', 'stuck') AND intent != ''"
# With `expires_at` in the outer query, SQLite would walk every live memory in place of the index of those in doubt.
IN_DOUBT = (
    "live = 1 AND coalesce(doubt, conflict) IS NOT NULL"
    " AND NOT EXISTS (SELECT 1 FROM memories m WHERE m.n = memories.n AND m.expires_at <= ?)"
)


def to_approve(question: str) -> str:
    """`question` is the constant command of an action that only asks. An unread message has answered it."""
    is_question = f"coalesce(terms ->> 'command', '') = '{question}' AND terms ->> 'processes' IS NULL"
    return (
        "status = 'blocked' AND reason IN ('approval', 'expired') AND intent != ''"
        " AND coalesce(CAST(hold ->> 'until' AS DOUBLE PRECISION), 0) < ?"
        f" AND NOT ({is_question} AND EXISTS ({_UNREAD}))"
    )


def fell_short(question: str) -> str:
    """While the action that a run waits on is listed, that stands for the run.

    After the decision a daemon goes on at once, so the run is listed only if nothing has taken it up for a while.
    """
    is_left_waiting = f"""ended_at IS NULL AND state ->> 'stop' IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM actions WHERE actions.id = runs.shortfall ->> 'waits_on' AND (
        {to_approve(question)} OR {TO_RESOLVE} OR status = 'running' OR updated_at + {_TO_GO_ON_SECONDS} > ?
        OR EXISTS ({_UNREAD} AND m.created_at + {_TO_GO_ON_SECONDS} > ?)))"""
    return f"shortfall IS NOT NULL AND (shortfall ->> 'waits_on' IS NULL OR {is_left_waiting})"
