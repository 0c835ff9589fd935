"""The simulated past: 3,000 generated memories, as a Mem0 export and a folder of Markdown notes."""

import hashlib
import json
import uuid
from datetime import UTC, datetime, timedelta
from itertools import cycle
from pathlib import Path

# Each question shares no word with its answer, and the answer is one memory among all the others.
QUESTIONS = {
    "food restrictions": "Is allergic to peanuts and shellfish",
    "pets at home": "Has two cats and an old beagle",
    "musical hobbies": "Plays the cello in an amateur orchestra",
    "way of commuting": "Rides a bicycle to the office every morning",
    "eyesight problems": "Is colour-blind and cannot tell red from green",
    "family members": "Has a twin sister and three young children",
    "medical condition": "Takes insulin for diabetes",
    "foreign languages": "Speaks fluent Portuguese and some Japanese",
}
VERBS = ["Asked about", "Complained about", "Wants a weekly report on", "Reviewed", "Postponed work on"]
TOPICS = ["invoice", "dashboard", "contract", "release", "ticket", "budget", "migration"]
SERVICES = [f"service-{n:03}" for n in range(250)]
MOVED = SERVICES[::25]


def write_mem0(path: Path) -> None:
    """2,000 records in the shape of `Memory.get_all()`: 1,000 about user-0, and 100 about each of ten others."""
    chatter = (f"{verb} {topic} {n}" for n, verb, topic in zip(range(1992), cycle(VERBS), cycle(TOPICS)))
    start = datetime(2025, 1, 1, tzinfo=UTC)
    records = [
        {
            "id": str(uuid.UUID(int=n, version=4)),
            "memory": text,
            "hash": hashlib.md5(text.encode(), usedforsecurity=False).hexdigest(),
            "metadata": {"generated": True},
            "created_at": (start + timedelta(hours=n)).isoformat(),
            "updated_at": (start + timedelta(hours=n)).isoformat(),
            "user_id": f"user-{max(0, n // 100 - 9)}",
            "role": "user",
        }
        for n, text in enumerate([*QUESTIONS.values(), *chatter])
    ]
    path.write_text(json.dumps({"results": records}))


def write_notes(folder: Path) -> None:
    """1,000 notes: four on each service."""
    folder.mkdir()
    for n, name in enumerate(SERVICES):
        (folder / f"{name}.md").write_text(
            f"# {name}\n\n- Listens on port {8000 + n}\n- Is owned by team {n % 9}\n"
            f"- Keeps logs for {7 + n % 30} days\n- Was last audited in week {1 + n % 52}\n"
        )


def write_configs(folder: Path) -> None:
    """The world as it is today. Some services have moved since their notes were written."""
    folder.mkdir()
    for n, name in enumerate(SERVICES):
        (folder / f"{name}.toml").write_text(f"port = {(9000 if name in MOVED else 8000) + n}\n")
