"""The account of a run as Markdown, fit for a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from perdure.review.account import Account, Commit, ItemReport, Round, dollars, took
from perdure.system import clock, ids
from perdure.system.text import one_line

_FILES_SHOWN = 8
_STATUSES = {"done": "✅ verified", "claimed": "❔ claimed, not checked", "set_aside": "⚠️ set aside"}


def _text(words: str, limit: int = 400) -> str:
    """Words that a model may have written make no link, image, tag or cell, and mention nobody."""
    escaped = re.sub(
        r"([\\`*_\[\]<>|&~#!$]|^[-+=]|(?<=\d)[.)](?= )|:(?=//)|(?<=www)\.)", r"\\\1", one_line(words, limit)
    )
    return escaped.replace("@", "@\u2060")


def _code(words: str, *, in_a_table: bool = False) -> str:
    words = one_line(words, 300)
    fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
    padding = " " * (len(fence) > 1)
    return fence + padding + (words.replace("|", "\\|") if in_a_table else words) + padding + fence


def _files(paths: list[str], unnamed: int) -> str:
    left = len(paths[_FILES_SHOWN:]) + unnamed
    more = f" and {left:,} more" if left else ""
    return ", ".join(_code(path, in_a_table=True) for path in paths[:_FILES_SHOWN]) + more


def _commits(commits: list[Commit]) -> str:
    return ", ".join(one.id for one in commits)


def _table(heads: str, rows: Iterable[Iterable[object]]) -> Iterator[str]:
    yield f"| {heads} |"
    yield "|---" * (heads.count("|") + 1) + "|"
    yield from ("| " + " | ".join(map(str, row)) + " |" for row in rows)


def _item(one: ItemReport) -> list[object]:
    title = one.goal.partition("\n")[0]
    name = f"**{_text(one.name)}**{' (proposed by the agent)' * one.proposed}: {_text(title, 200)}"
    spent = [one.rounds, took(one.seconds) if one.rounds else "", dollars(one.cost)]
    return [
        name,
        _STATUSES.get(one.status, one.status),
        *spent,
        _commits(one.commits),
        _files(one.changed, one.more_changed),
    ]


def _round(one: Round) -> list[object]:
    spent = [took(one.seconds), dollars(one.cost)]
    return [
        one.number,
        _text(one.summary),
        *spent,
        _commits(one.commits),
        _files([change.path for change in one.changed], one.more_changed),
    ]


def of(run: Account) -> str:
    blocks = [[f"# {_text(run.goal, 200)}"], [f"**{run.status.replace('_', ' ').capitalize()}.** {run.summary}."]]
    if run.items:
        blocks.append([*_table("item | status | rounds | time | cost | commits | files", map(_item, run.items))])
    elif run.steps:
        blocks.append(
            [*_table("step | status", ([_text(one.intent), one.status.replace("_", " ")] for one in run.steps))]
        )
    if own := [one for one in run.rounds if one.item is None and (one.changed or one.counts_as)]:
        blocks.append([*_table("round | outcome | time | cost | commits | files", map(_round, own))])
    if run.taken_back:
        told = (
            f"- Round {one.number}{f', on {_text(one.item)}' if one.item else ''}: {_text(one.summary)}."
            for one in run.taken_back
        )
        blocks += [["## Taken back"], [*told]]
    if run.needs_you:
        blocks += [["## Needs you"], [f"- {_text(line, 600)}" for line in (*run.needs_you, *run.unmet)]]
    task, when = _code(run.task.rpartition("/")[2]), clock.stamp(run.started_at.timestamp())
    began = f"Run {ids.short(run.id)} of {task} by perdure, begun {when}."
    blocks.append([began + " An item is verified only if its checks held when they last ran." * bool(run.items)])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"
