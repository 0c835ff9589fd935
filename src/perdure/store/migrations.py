"""The schema, as the steps that build it. A released step never changes; a change is a new step.

A *space* is one agent's records in one scope. Times are seconds since the epoch.

The steps are in SQLite's spelling, and `postgres.dialect` translates them, leaving out each line that is marked as
SQLite's. A table whose first column is `n` is copied by `migrate` and by a backup.
"""

from perdure.errors import StoreTooNew

SQLITE_ONLY = "-- SQLite"

APPLICATION_ID = 0x50524452  # "PRDR"

_FORMAT_1 = """
CREATE TABLE agents (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL UNIQUE,
    created_at REAL NOT NULL,
    head_seq INTEGER NOT NULL,
    head_hash BLOB NOT NULL,
    archived INTEGER NOT NULL DEFAULT 0,
    deleted_at REAL,
    fence TEXT
) STRICT;

CREATE TABLE spaces (
    n INTEGER PRIMARY KEY,
    agent INTEGER NOT NULL,
    scope TEXT,
    indexed INTEGER NOT NULL DEFAULT 0,
    live INTEGER NOT NULL DEFAULT 0,
    erasures INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE grants (
    n INTEGER PRIMARY KEY,
    reader INTEGER NOT NULL,
    space INTEGER NOT NULL,
    UNIQUE (reader, space)
) STRICT;

CREATE TABLE journal (
    n INTEGER PRIMARY KEY,
    space INTEGER NOT NULL,
    at REAL NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT,
    digest BLOB NOT NULL,
    hash BLOB NOT NULL,
    salt BLOB,
    payload TEXT
) STRICT;

CREATE TABLE actions (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    key TEXT,
    intent TEXT NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    detail TEXT,
    changed INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    free INTEGER NOT NULL,
    undone INTEGER NOT NULL,
    checks TEXT NOT NULL,
    terms TEXT NOT NULL,
    pins TEXT,
    baseline TEXT,
    counters TEXT,
    evidence TEXT,
    ending TEXT,
    result TEXT,
    error TEXT,
    memories TEXT,
    hold TEXT,
    deadline REAL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL
) STRICT;
CREATE INDEX actions_recent ON actions (space, status, updated_at);
CREATE INDEX actions_idle ON actions (space) WHERE free = 1 OR status IN ('blocked', 'refuted');
CREATE INDEX actions_asking ON actions (space) WHERE status = 'blocked' AND reason IN ('approval', 'expired');
CREATE INDEX actions_unknown ON actions (space) WHERE status = 'unknown' AND free = 0;

CREATE TABLE counters (
    n INTEGER PRIMARY KEY,
    probe TEXT NOT NULL UNIQUE,
    holder TEXT NOT NULL,
    era INTEGER NOT NULL,
    total TEXT NOT NULL
) STRICT;

CREATE TABLE memories (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    kind TEXT NOT NULL,
    status TEXT NOT NULL,
    source TEXT NOT NULL,
    live INTEGER NOT NULL,
    key TEXT,
    doubt TEXT,
    text TEXT NOT NULL,
    value TEXT,
    value_digest TEXT,
    content TEXT,
    proof TEXT,
    evidence TEXT,
    action TEXT,
    previous TEXT,
    changed_from TEXT,
    conflict TEXT,
    because TEXT,
    confidence REAL,
    occurred REAL,
    thread TEXT,
    strand INTEGER,
    position INTEGER,
    speaker TEXT,
    meta TEXT,
    terms TEXT,
    fresh_for REAL,
    created_at REAL NOT NULL,
    checked_at REAL,
    tried_at REAL,
    drifted_at REAL,
    ended_at REAL
) STRICT;
CREATE INDEX memories_newest ON memories (space, live, kind);
CREATE UNIQUE INDEX memories_live_key ON memories (space, key) WHERE live = 1 AND key IS NOT NULL;
CREATE INDEX memories_key ON memories (space, key, created_at) WHERE key IS NOT NULL;
CREATE INDEX memories_stalest ON memories (space, tried_at) WHERE live = 1 AND tried_at IS NOT NULL;
CREATE INDEX memories_troubled ON memories (space) WHERE live = 1 AND coalesce(doubt, conflict) IS NOT NULL;
CREATE INDEX memories_standing ON memories (space, status, kind) WHERE kind != 'event';
CREATE INDEX memories_pending ON memories (space) WHERE status = 'pending';
CREATE INDEX memories_told ON memories (space) WHERE status = 'stated' AND kind NOT IN ('observation', 'event');
CREATE INDEX memories_drifted ON memories (space, drifted_at) WHERE drifted_at IS NOT NULL;
CREATE INDEX memories_content ON memories (content, occurred) WHERE content IS NOT NULL;
CREATE INDEX memories_withdrawn ON memories (content) WHERE status IN ('refuted', 'forgotten');
CREATE INDEX memories_strand ON memories (strand, position) WHERE strand IS NOT NULL;

CREATE VIRTUAL TABLE memory_terms -- SQLite
USING fts5(tokens, content = '', detail = none, columnsize = 0, tokenize = 'ascii'); -- SQLite
INSERT INTO memory_terms (memory_terms, rank) VALUES ('secure-delete', 1), ('pgsz', 950), ('automerge', 2); -- SQLite
CREATE TABLE search_state (indexed_to INTEGER NOT NULL) STRICT; -- SQLite
INSERT INTO search_state VALUES (0); -- SQLite

CREATE TABLE models (
    n INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    dimensions INTEGER NOT NULL,
    fingerprint BLOB NOT NULL
) STRICT;

CREATE TABLE vectors (
    n INTEGER PRIMARY KEY,
    memory INTEGER NOT NULL,
    model INTEGER NOT NULL,
    space INTEGER NOT NULL,
    data BLOB,
    UNIQUE (memory, model)
) STRICT;
CREATE INDEX vectors_space ON vectors (space, model);

CREATE TABLE documents (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER,
    status TEXT NOT NULL,
    author TEXT NOT NULL,
    value TEXT,
    created_at REAL NOT NULL,
    UNIQUE (space, kind, name, version)
) STRICT;
CREATE INDEX documents_status ON documents (space, kind, status);

CREATE TABLE messages (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    sender TEXT,
    source TEXT NOT NULL,
    text TEXT NOT NULL,
    created_at REAL NOT NULL,
    delivered_at REAL
) STRICT;
CREATE INDEX messages_waiting ON messages (space, delivered_at);

CREATE TABLE access_tokens (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    read_only INTEGER NOT NULL,
    label TEXT,
    workspace TEXT,
    created_at REAL NOT NULL,
    expires_at REAL
) STRICT;

CREATE TABLE edges (
    n INTEGER PRIMARY KEY,
    dependent TEXT NOT NULL,
    premise TEXT NOT NULL,
    anchor TEXT NOT NULL,
    space INTEGER NOT NULL,
    UNIQUE (dependent, premise)
) STRICT;
CREATE INDEX edges_anchor ON edges (anchor);
CREATE INDEX edges_of_actions ON edges (space) WHERE dependent LIKE 'a%';

CREATE TABLE goals (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    text TEXT NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    terms TEXT NOT NULL,
    pins TEXT,
    evidence TEXT,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL
) STRICT;
CREATE INDEX goals_status ON goals (space, status);

CREATE TABLE blobs (
    n INTEGER PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    parts TEXT,
    data BLOB
) STRICT;

CREATE TABLE checkpoints (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    label TEXT,
    workspace TEXT NOT NULL,
    manifest TEXT NOT NULL,
    files INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    state TEXT NOT NULL,
    restoring TEXT,
    created_at REAL NOT NULL
) STRICT;
CREATE INDEX checkpoints_space ON checkpoints (space);
CREATE INDEX checkpoints_restoring ON checkpoints (space) WHERE restoring IS NOT NULL;

CREATE TABLE scanned (
    workspace TEXT NOT NULL,
    folder BLOB NOT NULL,
    signature BLOB NOT NULL,
    summary BLOB NOT NULL,
    files BLOB NOT NULL,
    PRIMARY KEY (workspace, folder)
) STRICT;

CREATE TABLE incarnations (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    mode TEXT NOT NULL,
    parent TEXT,
    checkpoint TEXT,
    transcript TEXT NOT NULL,
    imported INTEGER NOT NULL,
    created_at REAL NOT NULL
) STRICT;
CREATE INDEX incarnations_space ON incarnations (space, imported);

CREATE TABLE entries (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    transcript TEXT NOT NULL,
    message TEXT,
    created_at REAL NOT NULL
) STRICT;
CREATE INDEX entries_transcript ON entries (transcript);

CREATE TABLE jobs (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    checkpoint TEXT NOT NULL,
    status TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    due_at REAL NOT NULL,
    outcome TEXT
) STRICT;
CREATE INDEX jobs_status ON jobs (space, status);

CREATE TABLE handoffs (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    status TEXT NOT NULL,
    secret BLOB NOT NULL,
    terms TEXT NOT NULL,
    moved_at REAL NOT NULL
) STRICT;

CREATE TABLE runs (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    task TEXT NOT NULL,
    goal TEXT NOT NULL,
    variables TEXT NOT NULL,
    steps TEXT NOT NULL,
    position INTEGER NOT NULL,
    phase TEXT NOT NULL,
    ticks INTEGER NOT NULL,
    state TEXT NOT NULL,
    created_at REAL NOT NULL,
    ended_at REAL
) STRICT;
CREATE UNIQUE INDEX runs_unfinished ON runs (space, task) WHERE ended_at IS NULL;
"""

_FORMAT_2 = """
CREATE TABLE touches (
    n INTEGER PRIMARY KEY,
    source TEXT NOT NULL,
    open INTEGER NOT NULL,
    shape TEXT NOT NULL,
    probe TEXT NOT NULL,
    action TEXT NOT NULL
) STRICT;
CREATE INDEX touches_source ON touches (source, open);

CREATE TABLE watches (
    n INTEGER PRIMARY KEY,
    space INTEGER NOT NULL,
    tried_at REAL NOT NULL,
    path TEXT,
    status TEXT,
    sha256 TEXT,
    cut_at REAL
) STRICT;
CREATE INDEX watches_space ON watches (space);
ALTER TABLE spaces ADD COLUMN swept_at REAL;

ALTER TABLE edges ADD COLUMN shelf INTEGER NOT NULL DEFAULT 0;
DROP INDEX edges_anchor;
CREATE INDEX edges_anchor ON edges (anchor, shelf);

ALTER TABLE memories ADD COLUMN origin TEXT;
ALTER TABLE memories ADD COLUMN anchors TEXT;

CREATE TABLE anchors (
    n INTEGER PRIMARY KEY,
    space INTEGER NOT NULL,
    memory INTEGER NOT NULL,
    workspace TEXT NOT NULL,
    path TEXT NOT NULL,
    status TEXT,
    sha256 TEXT
) STRICT;
CREATE INDEX anchors_path ON anchors (space, path);
CREATE INDEX anchors_memory ON anchors (memory);

ALTER TABLE spaces ADD COLUMN old_terms INTEGER NOT NULL DEFAULT 0;
UPDATE spaces SET old_terms = (SELECT coalesce(max(n) + 1, 0) FROM memories);

CREATE TABLE new_vectors ( -- SQLite
    n INTEGER PRIMARY KEY, -- SQLite
    memory INTEGER NOT NULL, -- SQLite
    model INTEGER NOT NULL, -- SQLite
    space INTEGER NOT NULL, -- SQLite
    data BLOB, -- SQLite
    part INTEGER NOT NULL DEFAULT 0, -- SQLite
    UNIQUE (memory, model, part) -- SQLite
) STRICT; -- SQLite
INSERT INTO new_vectors SELECT n, memory, model, space, data, 0 FROM vectors; -- SQLite
DROP TABLE vectors; -- SQLite
ALTER TABLE new_vectors RENAME TO vectors; -- SQLite
CREATE INDEX vectors_space ON vectors (space, model); -- SQLite

CREATE TABLE writing_tools (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    toolset TEXT NOT NULL,
    tool TEXT NOT NULL,
    offered INTEGER NOT NULL,
    confirmed INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    checked INTEGER NOT NULL,
    pairings TEXT NOT NULL
) STRICT;

ALTER TABLE runs ADD COLUMN shortfall TEXT;
CREATE INDEX runs_short ON runs (space) WHERE shortfall IS NOT NULL;
CREATE INDEX runs_ended ON runs (space, task) WHERE ended_at IS NOT NULL;

ALTER TABLE memories ADD COLUMN expires_at REAL;
CREATE INDEX memories_expiring ON memories (space, expires_at) WHERE ended_at IS NULL AND expires_at IS NOT NULL;
CREATE INDEX memories_time ON memories (space, coalesce(occurred, created_at)) WHERE kind != 'event';

-- Each value in a memory's `meta`, by the name of its field, so that a selective `where` reads few rows.
CREATE TABLE memory_labels (space INTEGER, name TEXT, atom ANY, memory INTEGER, -- SQLite
    PRIMARY KEY (space, name, atom, memory)) STRICT, WITHOUT ROWID; -- SQLite
CREATE VIEW labels_of_meta AS SELECT m.space, iif(typeof(leaf.key) = 'text', leaf.key, '') AS name, -- SQLite
    CASE WHEN leaf.type != 'text' THEN atom WHEN atom GLOB '[-0-9]*' AND json_valid(atom) THEN atom + 0 -- SQLite
    ELSE substr(atom, 1, 64) END AS atom, m.n AS memory -- SQLite
    FROM memories m, json_tree(iif(json_valid(m.meta), m.meta, NULL)) leaf WHERE leaf.atom IS NOT NULL; -- SQLite
INSERT OR IGNORE INTO memory_labels SELECT * FROM labels_of_meta; -- SQLite
CREATE TRIGGER labels_added AFTER INSERT ON memories WHEN NEW.meta IS NOT NULL BEGIN -- SQLite
    INSERT OR IGNORE INTO memory_labels SELECT * FROM labels_of_meta WHERE memory = NEW.n; END; -- SQLite
CREATE TRIGGER labels_changed AFTER UPDATE OF meta ON memories WHEN NEW.meta IS NOT OLD.meta BEGIN -- SQLite
    INSERT OR IGNORE INTO memory_labels SELECT * FROM labels_of_meta WHERE memory = NEW.n; END; -- SQLite
CREATE TRIGGER labels_changing BEFORE UPDATE OF meta ON memories WHEN NEW.meta IS NOT OLD.meta BEGIN -- SQLite
    DELETE FROM memory_labels WHERE (space, name, atom, memory) IN -- SQLite
    (SELECT * FROM labels_of_meta WHERE memory = OLD.n); END; -- SQLite
CREATE TRIGGER labels_deleted BEFORE DELETE ON memories WHEN OLD.meta IS NOT NULL BEGIN -- SQLite
    DELETE FROM memory_labels WHERE (space, name, atom, memory) IN -- SQLite
    (SELECT * FROM labels_of_meta WHERE memory = OLD.n); END; -- SQLite

ALTER TABLE memories ADD COLUMN quote TEXT;
ALTER TABLE memories ADD COLUMN drawn TEXT;
ALTER TABLE memories ADD COLUMN consolidated INTEGER;
CREATE INDEX memories_readings ON memories (space) WHERE live = 1 AND quote IS NOT NULL;
CREATE INDEX memories_turns ON memories (space, consolidated)
WHERE live = 1 AND source = 'user' AND kind = 'observation' AND strand IS NOT NULL;
DROP INDEX memories_told;
CREATE INDEX memories_told ON memories (space)
WHERE status = 'stated' AND kind NOT IN ('observation', 'event') AND quote IS NULL;

ALTER TABLE entries ADD COLUMN content TEXT;
CREATE INDEX entries_large ON entries (space) WHERE content IS NOT NULL;

ALTER TABLE access_tokens ADD COLUMN all_scopes INTEGER NOT NULL DEFAULT 0;

CREATE TABLE gaps (
    n INTEGER PRIMARY KEY,
    since REAL NOT NULL,
    cause TEXT NOT NULL
) STRICT;
INSERT INTO gaps (since, cause)
SELECT at, 'salvage' FROM journal WHERE kind = 'store.salvaged' ORDER BY at DESC LIMIT 1;
"""

STEPS: tuple[str, ...] = (_FORMAT_1, _FORMAT_2)


def require_readable(version: int, store: object) -> int:
    if version > len(STEPS):
        raise StoreTooNew(
            f"the store {store} has format {version}, and this perdure reads formats up to {len(STEPS)}. "
            "It was not changed; upgrade perdure to open it"
        )
    return version
