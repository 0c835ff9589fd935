"""Checks the guarantees from the world and the store's files alone. It imports nothing from perdure."""

import json
import os
import re
import shutil
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path


@contextmanager
def copy_of(folder, name):
    """A copy is read, so that what a kill left behind is still there for perdure to deal with."""
    with tempfile.TemporaryDirectory() as scratch:
        for path in folder.glob(name + "*"):
            if not path.name.endswith("-shm"):
                shutil.copy(path, scratch)
        with closing(sqlite3.connect(Path(scratch) / name)) as connection:
            yield connection


def store_of(home):
    if "TEST_POSTGRES_URL" not in os.environ:
        return copy_of(home / ".perdure", "store.db")
    import psycopg

    schema = "t" + sha256(os.fsencode(home / ".perdure")).hexdigest()[:20]  # as on_postgres/sitecustomize.py has it
    store = psycopg.connect(os.environ["TEST_POSTGRES_URL"], options=f"-c search_path={schema}")
    store.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    return store


def effects(home):
    numbers = [int(number) for outbox in home.glob("outbox*") for number in re.findall(r"<(\d+)>", outbox.read_text())]
    with copy_of(home, "ledger.db") as ledger:
        if ledger.execute("SELECT 1 FROM sqlite_master").fetchone():
            numbers += [number for (number,) in ledger.execute("SELECT number FROM entries")]
    return Counter(numbers)


def violations(home, acknowledged, *, finished=False):
    """What is wrong, as sentences. With `finished`, every action must also have ended verified."""
    with store_of(home) as store:
        statuses = {int(key): status for key, status in store.execute("SELECT key, status FROM actions")}
        happened = effects(home)
        found = [f"effect {number} happened {times} times" for number, times in happened.items() if times > 1]
        found += [f"effect {number} has no intent on record" for number in happened if number not in statuses]
        found += [f"acknowledged {number} is lost" for number in acknowledged if statuses.get(number) != "verified"]
        for number, status in statuses.items():
            if status == "verified" and not happened[number]:
                found.append(f"{number} is verified and never happened")
            if finished and status != "verified":
                found.append(f"{number} ended {status}")
        return [*found, *_unproven(store), *_broken_chain(store)]


def _unproven(store):
    rows = (
        "SELECT m.id, m.evidence, a.status FROM memories m LEFT JOIN actions a ON a.id = m.action WHERE kind = 'fact'"
    )
    for memory, evidence, earned_by in store.execute(rows):
        if [one["outcome"] for one in json.loads(evidence or "[]")] != ["held"] or earned_by != "verified":
            yield f"the fact {memory} has no evidence"
    live_events = "SELECT action FROM memories WHERE kind = 'event' AND live = 1"
    for (action,) in store.execute(f"SELECT id FROM actions WHERE status = 'verified' AND id NOT IN ({live_events})"):
        yield f"the verdict on {action} was stored without its event"


def _broken_chain(store):
    before = bytes(32)
    rows = store.execute("SELECT space, at, kind, subject, digest, hash, salt, payload FROM journal ORDER BY n")
    for seq, (space, at, kind, subject, digest, link, salt, payload) in enumerate(rows, 1):
        header = f"{seq}\n{space}\n{at:.6f}\n{kind}\n{subject or ''}\n".encode()
        if link != sha256(before + header + digest).digest() or digest != sha256(salt + payload.encode()).digest():
            yield f"journal entry {seq} does not verify"
        before = link
