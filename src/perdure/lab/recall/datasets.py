"""LoCoMo and LongMemEval files, as haystacks of turns with questions about them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from perdure.errors import BadInput
from perdure.integrations.importers import json_records
from perdure.integrations.importers.source import Rejected, Source

LOCOMO, LONGMEMEVAL = "LoCoMo", "LongMemEval"


@dataclass(frozen=True)
class Question:
    text: str
    category: str
    turns: list[str]
    """The ids of the turns that hold its evidence."""
    sessions: list[str]


@dataclass(frozen=True)
class Haystack:
    dataset: str
    turns: list[dict[str, Any]]
    """Each as the arguments of `remember`, with its id in `meta`."""
    questions: list[Question]
    skipped: int
    """Questions that have no evidence to find."""


def haystacks(path: Path) -> Iterator[Haystack]:
    """One at a time, since LongMemEval's larger files do not fit in memory."""
    for record in json_records.records(Source(path)):
        if isinstance(record, Rejected):
            raise BadInput(f"{path}, {record.where}: {record.reason}")
        where, fields = record
        if not fields.keys() & {"qa", "haystack_sessions"}:
            raise BadInput(f"{path}, {where}: it has neither {LOCOMO}'s `qa` nor {LONGMEMEVAL}'s `haystack_sessions`")
        try:
            haystack = _locomo(fields) if "qa" in fields else _longmemeval(fields)
        except KeyError as error:
            raise BadInput(f"{path}, {where}: it lacks {error}") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise BadInput(f"{path}, {where}: a field has the wrong shape ({error})") from None
        yield haystack


def _turn(name: str, speaker: str, text: str, session: str, when: datetime | None) -> dict[str, Any]:
    return {"text": f"{speaker}: {text}", "thread": session, "speaker": speaker, "occurred": when, "meta": {"id": name}}


def _date(text: object, form: str) -> datetime | None:
    for read in (lambda: datetime.strptime(str(text), form), lambda: datetime.fromisoformat(str(text))):
        with suppress(ValueError):
            return read()  # type: ignore[no-untyped-call]
    return None


def _locomo(sample: dict[str, Any]) -> Haystack:
    """Category 5 asks what the conversation does not say. A few labels are malformed, and so count as missed."""
    conversation, turns = sample["conversation"], []
    for session in [name for name in conversation if re.fullmatch(r"session_\d+", name)]:
        when = _date(conversation.get(f"{session}_date_time"), "%I:%M %p on %d %B, %Y")
        for turn in conversation[session]:
            image = f" [image: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
            turns.append(_turn(str(turn["dia_id"]), turn["speaker"], turn["text"] + image, session, when))
    questions = [
        Question(_asked(one), f"category {one['category']}", sorted(set(map(str, _listed(one["evidence"])))), [])
        for one in sample["qa"]
        if str(one["category"]) != "5" and one.get("evidence")
    ]
    return Haystack(LOCOMO, turns, questions, len(sample["qa"]) - len(questions))


def _longmemeval(item: dict[str, Any]) -> Haystack:
    """A question whose id ends in `_abs` has no answer in its history."""
    sessions, turns, evidence = item["haystack_sessions"], [], []
    dates = item.get("haystack_dates") or [None] * len(sessions)
    if not len(sessions) == len(dates) == len(item["haystack_session_ids"]):
        raise ValueError("its sessions, their ids and their dates differ in number")
    for session, date, said in zip(item["haystack_session_ids"], dates, sessions, strict=True):
        when = _date(date, "%Y/%m/%d (%a) %H:%M")
        for place, turn in enumerate(said, 1):
            turns.append(_turn(f"{session}:{place}", turn["role"], turn["content"], str(session), when))
            evidence += [f"{session}:{place}"] if turn.get("has_answer") else []
    answers = sorted(set(map(str, _listed(item.get("answer_session_ids") or []))))
    if str(item["question_id"]).endswith("_abs") or not (evidence or answers):
        return Haystack(LONGMEMEVAL, [], [], 1)
    question = Question(_asked(item), str(item.get("question_type", "unknown")), sorted(set(evidence)), answers)
    return Haystack(LONGMEMEVAL, turns, [question], 0)


def _asked(item: dict[str, Any]) -> str:
    if not isinstance(item["question"], str) or not item["question"].strip():
        raise ValueError("a question is not text, or is empty")
    return item["question"]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
