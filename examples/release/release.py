"""The release scripts that the task calls. They know nothing of perdure."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

OUT = Path("out")


def database():
    OUT.mkdir(exist_ok=True)
    connection = sqlite3.connect(OUT / "releases.db", isolation_level=None)
    connection.execute("CREATE TABLE IF NOT EXISTS releases (tag TEXT NOT NULL, at TEXT DEFAULT CURRENT_TIMESTAMP)")
    return closing(connection)


def released():
    with database() as connection:
        return [tag for (tag,) in connection.execute("SELECT tag FROM releases ORDER BY rowid")]


def next_tag():
    print(max((int(tag) for tag in released() if tag.isdecimal()), default=0) + 1)


def build(tag):
    folder = OUT / "builds" / tag
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "VERSION").write_text(f"{tag}\n")
    (folder / "index.html").write_text(f"<!doctype html>\n<h1>Release {tag}</h1>\n")


def record(tag):
    """Not idempotent: a second call adds a second row."""
    with database() as connection:
        connection.execute("INSERT INTO releases (tag) VALUES (?)", (tag,))


def switch(tag):
    draft = OUT / "site.new"
    draft.unlink(missing_ok=True)
    draft.symlink_to(Path("builds") / tag)
    draft.replace(OUT / "site")


def switch_back(tag):
    if earlier := [other for other in released() if other != tag]:
        switch(earlier[-1])
    else:
        (OUT / "site").unlink(missing_ok=True)


if __name__ == "__main__":
    verbs = {"next-tag": next_tag, "build": build, "record": record, "switch": switch, "switch-back": switch_back}
    verbs[sys.argv[1]](*sys.argv[2:])
