"""Making and migrating a store's schema: the shared steps, each followed by what PostgreSQL alone needs."""

from __future__ import annotations

from pathlib import Path

from psycopg import errors
from psycopg.sql import Identifier

from perdure.errors import BadInput, StoreError
from perdure.store import migrations
from perdure.store.postgres import dialect
from perdure.store.postgres.wire import Wire

ALREADY_COMMITTED, LEASE_LOST, AGENT_GONE, AGENT_FENCED, REPLACED = "PD001", "PD002", "PD003", "PD004", "PD005"

_FORMAT_1 = r"""
CREATE FUNCTION instr(whole text, part text) RETURNS int LANGUAGE sql IMMUTABLE RETURN strpos(whole, part);
CREATE FUNCTION json_each(list text) RETURNS TABLE (value text) LANGUAGE plpgsql IMMUTABLE ROWS 10
    AS $$ BEGIN RETURN QUERY SELECT json_array_elements_text(list::json); END $$;
CREATE FUNCTION json_field(document text, name text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN replace(document, '\u0000', '\ufffd')::json ->> name;
CREATE FUNCTION json_field(document text, place int) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN document::json ->> place;
CREATE OPERATOR ->> (FUNCTION = json_field, LEFTARG = text, RIGHTARG = text);
CREATE OPERATOR ->> (FUNCTION = json_field, LEFTARG = text, RIGHTARG = int);

CREATE INDEX journal_subject ON journal (subject);
CREATE TABLE outputs (n bigint GENERATED ALWAYS AS IDENTITY, action text, data bytea NOT NULL, PRIMARY KEY (action, n));
CREATE TABLE memory_terms (n bigint PRIMARY KEY, tokens tsvector NOT NULL);
CREATE INDEX memory_terms_tokens ON memory_terms USING gin (tokens) WITH (gin_pending_list_limit = 64);
ALTER TABLE blobs ALTER data SET STORAGE EXTERNAL;

-- A stored vector has one signed byte a dimension, which a half float holds exactly.
CREATE FUNCTION as_vector(data bytea) RETURNS {vector}.halfvec LANGUAGE sql IMMUTABLE STRICT RETURN (
    SELECT array_agg((get_byte(data, place) + 128) % 256 - 128 ORDER BY place)::{vector}.halfvec
    FROM generate_series(0, length(data) - 1) place WHERE length(data) <= 16000);
ALTER TABLE vectors ADD embedding {vector}.halfvec GENERATED ALWAYS AS (as_vector(data)) STORED;
ALTER TABLE vectors ALTER embedding SET STORAGE MAIN;
-- The parameters have names because pg_dump writes unnamed ones in a way that cannot be restored.
CREATE FUNCTION similarities(in_space bigint, of_model bigint, size int, query {vector}.halfvec)
RETURNS TABLE (memories bytea, cosines bytea) LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT string_agg(int8send(memory), ''),
        string_agg(float4send((1 - {vector}.cosine_distance(embedding, query))::real), '')
    FROM vectors WHERE space = in_space AND model = of_model AND length(data) = size AND embedding IS NOT NULL;
END;

CREATE TABLE leases (name text PRIMARY KEY, holder text NOT NULL, term interval NOT NULL, renewed timestamptz NOT NULL);
-- Nobody could renew while the server was down, so a restart starts every term again.
CREATE FUNCTION has_expired(lease leases) RETURNS boolean LANGUAGE sql
    RETURN clock_timestamp() > greatest(lease.renewed, pg_postmaster_start_time()) + lease.term;

-- Returns whoever holds the lease afterwards. `gone` is a holder that the caller knows to have ended.
CREATE FUNCTION take_lease(wanted text, taker text, term interval, gone text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE nothing text;  -- an assignment starts no executor, as PERFORM would
BEGIN
    -- The holder's first commit makes the lease durable. If a crash loses it before that, the commit is refused.
    nothing := set_config('synchronous_commit', 'off', true);
    LOOP
        INSERT INTO leases VALUES (wanted, taker, term, clock_timestamp()) ON CONFLICT DO NOTHING;
        IF FOUND THEN RETURN taker; END IF;
        DELETE FROM leases WHERE name = wanted AND (holder = gone OR name IN (
            SELECT name FROM leases l WHERE name = wanted AND has_expired(l) FOR UPDATE SKIP LOCKED));
        IF NOT FOUND THEN RETURN (SELECT holder FROM leases WHERE name = wanted); END IF;
    END LOOP;
END $$;

-- Doubt and rechecks cross a grant, even a revoked one, so all agents that ever had part in one write in turn.
CREATE TABLE tied (agent bigint PRIMARY KEY);
CREATE FUNCTION tie() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tied SELECT agent FROM spaces WHERE n IN (NEW.reader, NEW.space) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER tie AFTER INSERT ON grants FOR EACH ROW EXECUTE FUNCTION tie();

-- The second key of a lock is an agent's number, -1 for the store, -2 for the tied agents, or less for a name.
CREATE FUNCTION take_turn(whose int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE store int := 'agents'::regclass::oid::int; nothing text;
BEGIN
    IF whose IS NULL THEN
        PERFORM pg_advisory_xact_lock(store, -1);
    ELSE
        nothing := pg_advisory_xact_lock_shared(store, -1);
        PERFORM pg_advisory_xact_lock(store, coalesce((SELECT -2 FROM tied WHERE agent = whose), whose));
    END IF;
END $$;

-- Each writer's last commit, which tells one whose reply was lost whether it happened.
CREATE TABLE writers (id text PRIMARY KEY, serial bigint NOT NULL, at timestamptz NOT NULL) WITH (fillfactor = 20);
CREATE FUNCTION begin_writing(whose int, writer text, next bigint, names text[], holders text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE nothing text;
BEGIN
    UPDATE writers SET serial = next, at = now() WHERE id = writer AND serial < next;
    IF NOT FOUND THEN
        INSERT INTO writers VALUES (writer, next, now())
        ON CONFLICT (id) DO UPDATE SET serial = next, at = now() WHERE writers.serial < next;
    END IF;
    IF NOT FOUND THEN RAISE SQLSTATE 'PD001'; END IF;
    nothing := take_turn(whose);
    FOR place IN 1 .. cardinality(names) LOOP
        -- The row stays locked, so a takeover comes wholly before this transaction or wholly after it.
        PERFORM FROM leases WHERE name = names[place] AND holder = holders[place] FOR KEY SHARE;
        IF NOT FOUND THEN RAISE SQLSTATE 'PD002'; END IF;
    END LOOP;
END $$;

-- What `journal.append` does, without its round trip.
CREATE PROCEDURE append_entry(
    agent bigint, named text, header bytea,
    space bigint, at float8, kind text, subject text, digest bytea, salt bytea, payload text
) LANGUAGE plpgsql AS $$
DECLARE seq bigint; link bytea; handoff text;
BEGIN
    UPDATE agents SET head_seq = head_seq + 1,
        head_hash = sha256(head_hash || convert_to((head_seq + 1)::text, 'UTF8') || header)
    WHERE n = agent AND deleted_at IS NULL RETURNING head_seq, head_hash, fence INTO seq, link, handoff;
    IF NOT FOUND THEN
        RAISE 'the agent % was deleted or replaced by an import; open it again', named USING ERRCODE = 'PD003';
    ELSIF handoff IS NOT NULL THEN
        RAISE '%', named USING ERRCODE = 'PD004', DETAIL = handoff;
    END IF;
    INSERT INTO journal VALUES ((agent << 40) + seq, space, at, kind, subject, digest, link, salt, payload);
END $$;

-- For a row that must get the number that it had before a lost connection. A crash can set its sequence back.
CREATE FUNCTION number_again(name text, used bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    WHILE nextval(pg_get_serial_sequence(name, 'n')) < used LOOP END LOOP;
    RETURN used;
END $$;

CREATE FUNCTION refuse_as_moved() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '%', TG_ARGV[0]; END $$;
"""
_FORMAT_2 = r"""
-- SQLite's JSON functions, as far as `json_conditions` uses them.
CREATE FUNCTION json_at(document text, path text) RETURNS text LANGUAGE sql IMMUTABLE RETURN jsonb_path_query_first(
    replace(replace(document, '\\', '\u005c'), '\u0000', '\ufffd')::jsonb, ('strict ' || path)::jsonpath, '{}', true);
CREATE OPERATOR -> (FUNCTION = json_at, LEFTARG = text, RIGHTARG = text);
CREATE FUNCTION json_extract(document text, root text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN document::jsonb #>> '{}';
CREATE FUNCTION json_valid(number text) RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN number ~ '^-?(0|[1-9][0-9]*)([.][0-9]+)?([eE][-+]?[0-9]{1,3})?$';
CREATE FUNCTION as_number(value text, more int) RETURNS numeric LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN json_valid(value) THEN value::numeric WHEN value = 'true' THEN 1 ELSE 0 END + more;
CREATE OPERATOR + (FUNCTION = as_number, LEFTARG = text, RIGHTARG = int);
CREATE FUNCTION json_each(document text, root text) RETURNS TABLE (fullkey text) LANGUAGE sql IMMUTABLE ROWS 5
BEGIN ATOMIC
    SELECT root || '[' || place - 1 || ']' FROM generate_series(1, jsonb_array_length(jsonb_path_query_array(
        document::jsonb, CASE left(document, 1) WHEN '{' THEN '$.*' ELSE '$[*]' END::jsonpath))) place;
END;

-- The server's own number for a table. Upgrades and replicas keep it, but a table that is made again gets another.
CREATE FUNCTION table_number() RETURNS bigint LANGUAGE sql STABLE RETURN 'agents'::regclass::oid::bigint;
ALTER TABLE perdure_format ADD table_number bigint;
UPDATE perdure_format SET table_number = table_number();
CREATE FUNCTION refuse_as_replaced() RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE SQLSTATE 'PD005'; END $$;
ALTER TABLE vectors ADD part bigint NOT NULL DEFAULT 0,
    DROP CONSTRAINT vectors_memory_model_key, ADD UNIQUE (memory, model, part);
-- The server times an idle transaction, but not one whose client was paused half-way through a statement.
CREATE FUNCTION end_stalled(store bigint, term interval) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(bool_or(pg_terminate_backend(pid, 1000)), false) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = current_user AND starts_with(application_name, 'perdure ')
        AND backend_xid IS NOT NULL AND state = 'active' AND wait_event_type = 'Client'
        AND query_start < clock_timestamp() - term
        AND pid IN (SELECT pid FROM pg_locks JOIN pg_class locked ON locked.oid = relation
            WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = store::oid)));
END $$;
-- Its own setting ends when it returns, so a transaction that takes a lease stays durable.
CREATE OR REPLACE FUNCTION take_lease(wanted text, taker text, term interval, gone text) RETURNS text
LANGUAGE plpgsql SET synchronous_commit = off AS $$
DECLARE held leases;
BEGIN
    LOOP
        INSERT INTO leases VALUES (wanted, taker, term, clock_timestamp()) ON CONFLICT DO NOTHING;
        IF FOUND THEN RETURN taker; END IF;
        DELETE FROM leases WHERE name = wanted AND (holder = gone OR name IN (
            SELECT name FROM leases l WHERE name = wanted AND has_expired(l) FOR UPDATE SKIP LOCKED));
        CONTINUE WHEN FOUND;
        SELECT * INTO held FROM leases WHERE name = wanted;
        IF NOT FOUND OR NOT has_expired(held) THEN RETURN held.holder; END IF;
        IF NOT end_stalled(table_number(), held.term) THEN RETURN held.holder; END IF;
    END LOOP;
END $$;
-- Each entry is a list of the arguments of `append_entry`.
CREATE PROCEDURE append_entries(entries jsonb) LANGUAGE plpgsql AS $$
DECLARE e text[];
BEGIN
    FOREACH e SLICE 1 IN ARRAY (SELECT list FROM jsonb_to_record(jsonb_build_object('list', entries)) AS (list text[]))
    LOOP
        CALL append_entry(e[1]::bigint, e[2], e[3]::bytea, e[4]::bigint, e[5]::float8, e[6], e[7],
            e[8]::bytea, e[9]::bytea, e[10]);
    END LOOP;
END $$;
"""
_OWN_STEPS = {1: _FORMAT_1, 2: _FORMAT_2}
# The planner's statistics keep samples of a column's values, which would outlast `forget`.
_SAMPLED_TEXT = """
    SELECT format('ALTER TABLE %%s ALTER %%I SET STATISTICS 0', attrelid::regclass, attname)
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
    WHERE relnamespace = %s::regnamespace AND relkind = 'r' AND attnum > 0 AND NOT attisdropped AND attlen < 0
    AND attname NOT IN ('id', 'kind', 'status')"""
_VECTOR_SCHEMA = "SELECT extnamespace::regnamespace::text, extversion FROM pg_extension WHERE extname = 'vector'"
_OLDEST_SERVER, _OLDEST_PGVECTOR = 14, (0, 7)


def found(connection: Wire, schema: str) -> tuple[int, str] | None:
    """The store's format and home, if there is a store."""
    listed = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = 'perdure_format'"
    if not connection.execute(listed, (schema,)).rowcount:
        return None
    table = Identifier(schema, "perdure_format").as_string(connection)
    return connection.execute(f"SELECT version, home FROM {table}").fetchone()


def prepare(connection: Wire, schema: str, home: Path, address: str) -> Path:
    """Make the store or bring it up to date, in one transaction under a lock. Returns its home."""
    newest, now = len(migrations.STEPS), found(connection, schema)
    if now is None or now[0] < newest:
        with connection.block():
            connection.execute("SELECT pg_advisory_xact_lock(%s, hashtext(%s))", (migrations.APPLICATION_ID, schema))
            # Read again under the lock: another process may have migrated meanwhile.
            now = found(connection, schema) or _create(connection, schema, home, address)
            if now[0] < newest:
                _migrate(connection, schema, now[0], address)
    migrations.require_readable(now[0], address)
    return Path(now[1])


def _create(connection: Wire, schema: str, home: Path, address: str) -> tuple[int, str]:
    if connection.info.server_version < _OLDEST_SERVER * 10_000:
        raise StoreError(f"the store {address} needs PostgreSQL {_OLDEST_SERVER} or newer")
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise StoreError(f"the store {address} needs a database whose encoding is UTF8, not {encoding}")
    if connection.execute("SELECT FROM pg_tables WHERE schemaname = %s", (schema,)).rowcount:
        raise BadInput(f"the schema {schema} of {address} has other tables; name a new one with ?schema=NAME")
    if not connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", (schema,)).rowcount:
        connection.execute(f'CREATE SCHEMA "{schema}"')
    connection.execute("CREATE TABLE perdure_format (version int NOT NULL, home text NOT NULL)")
    connection.execute("INSERT INTO perdure_format VALUES (0, %s)", (str(home),))
    return 0, str(home)


def _migrate(connection: Wire, schema: str, version: int, address: str) -> None:
    vector = _pgvector(connection, address)
    for number, step in enumerate(migrations.STEPS[version:], version + 1):
        connection.execute(dialect.definitions(step))
        connection.execute(_OWN_STEPS.get(number, "").replace("{vector}", vector))
    connection.execute(";".join(sql for (sql,) in connection.execute(_SAMPLED_TEXT, (f'"{schema}"',))))
    connection.execute("UPDATE perdure_format SET version = %s", (len(migrations.STEPS),))


def _pgvector(connection: Wire, address: str) -> str:
    """The schema of the extension, which all stores in a database share."""
    needs = f"the store {address} needs the pgvector extension"
    if not connection.execute(_VECTOR_SCHEMA).rowcount:
        if not connection.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
            raise StoreError(f"{needs}, which is not installed on that server")
        connection.execute("SELECT pg_advisory_xact_lock(%s, 0)", (migrations.APPLICATION_ID,))
        try:
            connection.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
        except errors.InsufficientPrivilege:
            raise StoreError(f"{needs}; have a superuser run CREATE EXTENSION vector in that database") from None
    schema, version = connection.execute(_VECTOR_SCHEMA).fetchall()[0]
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_PGVECTOR:
        raise StoreError(f"{needs} at version 0.7 or newer, not {version}")
    return str(schema)
