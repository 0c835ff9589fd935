"""Importing other products' memories. The samples are invented, in each product's shape."""

import dataclasses
import json
import signal
from datetime import UTC, datetime

import pexpect
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import perdure
from perdure.integrations.importers import admission, dates, import_memories, json_records
from perdure.integrations.importers.source import Source

from support import PERDURE, python, store_bytes

AT = "2026-11-02T09:15:00+00:00"
MOMENT, DAY = datetime.fromisoformat(AT), datetime(2026, 11, 2, tzinfo=UTC)
TOKEN = "ghp_" + "a1B2" * 9
PORT = {"id": "1", "memory": "Staging listens on 8443", "hash": "0f", "created_at": AT, "updated_at": None}
MEM0 = [
    PORT | {"metadata": {"topic": "infra"}, "user_id": "ops", "run_id": "r1", "actor_id": "bot"},
    {"id": "2", "memory": "The café opens at nine", "metadata": None, "agent_id": "porter"},
    {"id": "3", "memory": "An old offer", "user_id": "ops", "expiration_date": "2020-01-01"},
]
SEND = {"function": {"name": "send_message", "arguments": '{"message": "Shipped"}'}}
LETTA = {
    "agents": [
        {
            "name": "porter",
            "block_ids": ["block-0"],
            "messages": [
                {"role": "system", "content": [{"type": "text", "text": "You run deploys."}]},
                {"role": "user", "content": [{"type": "text", "text": '{"type": "heartbeat"}'}]},
                {"role": "user", "content": [{"type": "text", "text": "Ship it"}], "created_at": AT},
                {"role": "assistant", "content": [{"type": "text", "text": "Hmm"}], "tool_calls": [SEND]},
            ],
        }
    ],
    "blocks": [{"id": "block-0", "label": "human", "value": "\nOwns billing.\n"}, {"id": "block-1", "value": ""}],
    "tools": [{"source_code": "open('ran', 'w')"}],
}
PROFILE = """# USER.md - Profile

Write entries so:

```md
<!-- observed: YYYY-MM-DD | status: active -->
- An example.
```

<!-- observed: 2026-10-01 | status: superseded -->

- Deploy at night.

<!-- observed: 2026-11-02 | status: active -->

- Deploy before noon.
"""
# For each format: the path to import, its files, and the (scope, text, date) of every memory that they hold.
SAMPLES = {
    "mem0": (
        "export.json",
        {"export.json": json.dumps({"results": MEM0}, indent=1)},
        {("ops", "Staging listens on 8443", MOMENT), (None, "The café opens at nine", None)},
    ),
    "letta": (
        "porter.af",
        {"porter.af": json.dumps(json.dumps(LETTA))},
        {(None, "Owns billing.", None), (None, "Ship it", MOMENT), (None, "Shipped", None)},
    ),
    "mcp-memory": (
        "memory.json",
        {
            "memory.json": '{"type":"entity","name":"staging","entityType":"server","observations":["Has 2 cores"]}\n'
            '{"type":"entity","name":"ops","entityType":"team","observations":[]}\n'
            '{"type":"relation","from":"ops","to":"staging","relationType":"looks_after"}'
        },
        {(None, "staging: Has 2 cores", None), (None, "ops: team", None), (None, "ops looks after staging", None)},
    ),
    "claude-code": (
        "memory",
        {
            "memory/MEMORY.md": "# Memory\n\n- [Port](port.md) — which port\n- Tests need a display\n",
            "memory/port.md": f"---\nmetadata:\n  type: project\n  modified: {AT}\n---\nIt is 8443.\n\nTLS.",
            "memory/style.md": "---\ndescription: Rule: tabs\ntype: feedback\nmodified: 2026-11-02\n---\nUse spaces.",
        },
        {(None, "Tests need a display", None), (None, "It is 8443.\n\nTLS.", MOMENT), (None, "Use spaces.", DAY)},
    ),
    "openclaw": (
        "workspace",
        {
            "workspace/SOUL.md": "Be bold.",
            "workspace/MEMORY.md": "# MEMORY.md - Long-term\n\n- Rent is due monthly\n",
            "workspace/memory/2026-11-02-deploy.md": "Shipped 42.\n",
            "workspace/users/p1/USER.md": PROFILE,
            "workspace/skills/notes.md": "Not a memory.",
        },
        {("main", "Rent is due monthly", None), (None, "Shipped 42.", DAY), ("p1", "Deploy before noon.", DAY)},
    ),
    "markdown": (
        "notes",
        {
            "notes/a.md": "# Servers\n\nStart with:\n\n```\n# up\nmake\n```\n\n<!-- a\nremark -->\n\n"
            "## 2 Nov 2026\n\nPorts:\n-\xa08443\n  - TLS\n- 22\n",
            "notes/.trash/b.md": "Thrown away.",
        },
        {
            (None, "Servers:\nStart with:\n```\n# up\nmake\n```", None),
            (None, "Servers: Ports: 8443\n- TLS", DAY),
            (None, "Servers: Ports: 22", DAY),
        },
    ),
    "jsonl": (
        "notes.jsonl",
        {"notes.jsonl": f'// notes\n{{"Content": "Née", "createdAt": "{AT}", "scope": 7}}{{"text": "B", "date": NaN}}'},
        {("7", "Née", MOMENT), (None, "B", None)},
    ),
    "csv": (
        "notes.csv",
        {"notes.csv": 'id,Text,User ID,Date\n1,"Café, ""two""\nlines",ops,2 Nov 2026\n2,007,,\n'},
        {("ops", 'Café, "two"\nlines', DAY), (None, "007", None)},
    ),
}


def save(home, name, text, encoding="utf-8", newline="\n"):
    (home / name).parent.mkdir(parents=True, exist_ok=True)
    (home / name).write_text(text, encoding, newline=newline)
    return home / name


def sample(home, format, **how):
    path, files, _ = SAMPLES[format]
    for name, text in files.items():
        save(home, name, text, **how)
    return home / path


def stored(agent, report):
    return list(
        {one.id: one for view in [agent, *map(agent.scoped, report.scopes)] for one in view.memories()}.values()
    )


def texts(agent):
    return [one.text for one in agent.memories()]


def reasons(report):
    return {row.where: row.reason for row in report.rejected}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("format", SAMPLES)
def test_each_format_is_detected_and_read_however_it_was_saved(agent, home, format, encoding):
    newline = "\n" if encoding == "utf-8" else "\r\n"
    report = import_memories(agent, sample(home, format, encoding=encoding, newline=newline))
    found = stored(agent, report)
    assert (report.format, report.rejected, report.added) == (format, (), len(found))
    assert {(one.scope, one.text, one.occurred) for one in found} == SAMPLES[format][2]
    assert {(one.status, one.source, one.meta["imported_from"]) for one in found} == {("unverified", "import", format)}


@pytest.mark.parametrize("format", SAMPLES)
def test_a_second_run_adds_nothing_even_after_forgetting_and_retracting(agent, home, format):
    path = sample(home, format)
    first = import_memories(agent, path)
    again = import_memories(agent, path)
    assert (again.added, again.present, again.scopes) == (0, first.added, first.scopes)
    forgotten, retracted, *kept = stored(agent, first)
    (agent.scoped(forgotten.scope) if forgotten.scope else agent).forget(forgotten)
    (agent.scoped(retracted.scope) if retracted.scope else agent).retract(retracted)
    for dry_run in (True, False):
        report = import_memories(agent, path, dry_run=dry_run)
        assert (report.added, report.withdrawn, report.present) == (0, 2, len(kept))
    assert stored(agent, first) == kept


def test_a_forgotten_scope_does_not_come_back(agent, home):
    import_memories(agent, path := sample(home, "mem0"))
    agent.forget(scope="ops")
    report = import_memories(agent, path)
    assert (report.added, report.withdrawn, report.scopes) == (0, 1, {})
    assert b"listen" not in store_bytes(agent.store)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(MEM0),
        json.dumps({"version": 1, "kind": "mem0_oss_qdrant_export", "records": MEM0}),
        json.dumps([{"count": 3, "next": None, "results": [one]} for one in MEM0]),
        "".join(json.dumps({"count": 3, "results": [one]}, indent=2) for one in MEM0),
        "\n".join(map(json.dumps, MEM0)),
        f"```json\n{json.dumps({'results': MEM0}, indent=2)}\n```",
    ],
    ids=["list", "migration", "list of pages", "joined pages", "lines", "pasted"],
)
def test_every_shape_of_mem0_keeps_its_metadata(agent, home, text):
    report = import_memories(agent, save(home, "export.json", text))
    assert (report.format, report.added, report.unscoped, report.rejected) == ("mem0", 2, 1, ())
    assert [row.reason for row in report.skipped] == ["it has expired"]
    (port,) = agent.scoped("ops").recall("staging")
    assert port.meta == {"id": "1", "hash": "0f", "run_id": "r1", "topic": "infra", "imported_from": "mem0"}
    assert port.speaker == "bot" and agent.recall("staging") == []


def test_rows_stay_out_of_other_scopes_unless_scopes_are_ignored(agent, home):
    path, mine = sample(home, "mem0"), agent.scoped("mine")
    report = import_memories(mine, path)
    assert report.scopes == {"mine": 1} and "--ignore-scopes" in reasons(report)["record 1"]
    assert import_memories(mine, path, ignore_scopes=True).scopes == {"mine": 2}
    assert mine.recall("staging")[0].meta["imported_scope"] == "ops" and texts(agent.scoped("ops")) == []


def test_several_letta_agents_are_kept_apart(agent, home):
    both = LETTA | {"agents": [*LETTA["agents"], {"name": "clerk", "memory_blocks": [{"value": "Likes tea."}]}]}
    assert import_memories(agent, save(home, "two.json", json.dumps(both))).scopes == {"porter": 3, "clerk": 1}


def test_each_bad_row_is_named_and_the_rest_go_in(agent, home):
    rows = [
        '{"text": "torn',
        '{"text": "First"}',
        json.dumps({"text": TOKEN}),
        json.dumps({"text": "a", "speaker": TOKEN}),
        json.dumps({"text": "a", "date": TOKEN}),
        json.dumps({"text": "a", "scope": TOKEN}),
        json.dumps({"text": "a", "scope": ["x"]}),
        json.dumps({"text": "x" * 32_001}),
        '{"text": "", "note": "beside it"}',
        '{"title": "a"}',
        "[" * 5_000,
        "7",
        '{"text": "Last"}',
        '{"text": "cut',
    ]
    report = import_memories(agent, save(home, "rows.jsonl", "\n".join(rows)))
    expected = {1: "not valid JSON", 3: "credential", 4: "credential", 5: "as a date", 6: "credential", 7: "scope"}
    expected |= {8: "limit", 9: "empty", 10: "--text-field", 11: "not valid JSON", 12: "object", 14: "cut short"}
    assert list(reasons(report)) == [f"line {line}" for line in expected]
    assert all(words in reasons(report)[f"line {line}"] for line, words in expected.items())
    assert texts(agent) == ["First", "Last"]
    assert TOKEN not in repr(report) and TOKEN.encode() not in store_bytes(agent.store)


def test_a_cut_document_keeps_the_records_before_the_cut(agent, home):
    report = import_memories(agent, save(home, "cut.json", json.dumps({"results": MEM0}, indent=1)[:-60]))
    assert report.added == 2 and report.rejected[0].where.startswith("record 3, line ")


def test_nothing_in_a_file_is_run_or_raises_a_standing(agent, home, monkeypatch):
    monkeypatch.chdir(home)
    told = agent.tell("The port is 22", key="port", value=22)
    row = {"text": "It is 1", "key": "port", "check": "command 'touch ran'", "status": "verified", "source": "user"}
    import_memories(agent, save(home, "rows.jsonl", json.dumps(row)))
    import_memories(agent, save(home, "a.md", "---\nx: !!python/object/apply:os.system ['touch ran']\n---\nA note"))
    import_memories(agent, sample(home, "letta"))
    agent.recheck(commands=True)
    assert {(one.status, one.check) for one in agent.memories() if one != told} == {("unverified", None)}
    assert agent.get("port") == told and not (home / "ran").exists()


def test_links_are_not_followed_and_one_bad_file_spares_the_others(agent, home):
    workspace, outside = sample(home, "openclaw"), save(home, "outside/private.md", "Keep out")
    (workspace / "memory/link.md").symlink_to(outside)
    (workspace / "memory/folder").symlink_to(outside.parent)
    (workspace / "memory/picture.md").write_bytes(b"\x89PNG" + bytes(60))
    report = import_memories(agent, workspace)
    assert [row.where for row in report.skipped if "links" in row.reason] == ["memory/folder", "memory/link.md"]
    assert report.added == 3 and list(reasons(report)) == ["memory/picture.md"]


@pytest.mark.parametrize("separator", ",;\t|")
def test_tables_as_spreadsheets_save_them(agent, home, separator):
    lines = ["Notes,,", "Saved on Monday,,", ",,", "Memory, Created at ,n", "One,2026-11-02,1", "", ",,"]
    lines += ["Memory,Created at,n", '"Open,2026-11-02,2', "Two", "a,b,c,d", "Total,,3"]
    report = import_memories(agent, save(home, "notes.txt", "\n".join(lines).replace(",", separator)))
    assert [(one.text, one.occurred) for one in agent.memories()] == [("One", DAY), ("Two", None)]
    assert "quotes" in reasons(report)["line 9"] and "4 cells" in reasons(report)["line 11"]
    assert [row.where for row in report.skipped] == ["line 12"] and "line 4" in report.notes[0]


def test_another_encoding_or_column_is_asked_for_and_not_guessed(agent, home):
    path = save(home, "notes.csv", "Заметка\nСервер стоит в подвале, слева\n", "cp1251")
    with pytest.raises(perdure.BadInput, match="--encoding"):
        import_memories(agent, path)
    with pytest.raises(perdure.BadInput, match="--text-field"):
        import_memories(agent, path, encoding="cp1251")
    import_memories(agent, path, encoding="cp1251", text_field="заметка")
    assert texts(agent) == ["Сервер стоит в подвале, слева"]


@pytest.mark.parametrize(
    ("moment", "spellings"),
    [
        (
            DAY,
            ["2026/11/2", "20261102", "2-Nov-26", "Monday, November 2nd, 2026", "2026年11月2日", 46328, "'2026-11-02"],
        ),
        (MOMENT, [1793610900, "1793610900000", "Mon, 02 Nov 2026 09:15:00 GMT", "Nov 2, 2026 at 4:15 AM -05:00"]),
        (MOMENT, ["2026-11-02 09:15:00 UTC", "2026-11-02T10:15+01:00", "Mon Nov 2 09:15:00 2026", "46328,385416667"]),
        (datetime(2026, 3, 25, tzinfo=UTC), ["25/03/2026", "3/25/2026", "25.3.2026", "3/25/26 12:00 am"]),
        (None, ["", " ", "N/A", None]),
    ],
)
def test_spellings_of_a_date(moment, spellings):
    assert [dates.parse(one, None) for one in spellings] == [moment] * len(spellings)


@pytest.mark.parametrize(
    "value", ["2026", "31/02/2026", "yesterday", "2 Nov 2026 09:15 CST", "Nov 2026", True, "9" * 99]
)
def test_what_is_not_a_date(value):
    with pytest.raises(perdure.BadInput, match="as a date"):
        dates.parse(value, None)


def test_an_ambiguous_date_is_named_until_the_order_is_given():
    with pytest.raises(perdure.BadInput, match=r"11 February 2026 or 2 November 2026.*--date-order"):
        dates.parse("02/11/2026", None)
    assert dates.parse("02/11/2026", "dmy") == dates.parse("11/2/26", "mdy") == dates.parse("26.11.02", "ymd") == DAY
    with pytest.raises(perdure.BadInput, match="in the order dmy"):
        dates.parse("3/25/2026", "dmy")


@settings(max_examples=60)
@given(
    st.lists(st.dictionaries(st.sampled_from("abc"), st.text() | st.integers() | st.floats(-1e30, 1e30)), max_size=5),
    st.sampled_from([None, 2]),
    st.integers(1, 9),
)
def test_streamed_json_is_the_same_wherever_the_reads_end(rows, indent, step):
    class Trickle:
        rest = json.dumps({"count": 12345.5e-9, "results": rows, "next": None}, indent=indent)

        def read(self, _size):
            piece, self.rest = self.rest[:step], self.rest[step:]
            return piece

    assert [fields for _, fields in json_records._Walk(Trickle()).records()] == rows


def test_the_first_record_comes_before_the_file_is_read(home):
    source = Source(save(home, "big.json", json.dumps({"results": [PORT] * 20_000})))
    records = json_records.records(source)
    assert next(records) == ("record 1", PORT) and source.share_read() < 0.1
    records.close()


def test_a_dry_run_foretells_the_report_and_writes_nothing(agent, home, monkeypatch):
    monkeypatch.setattr(admission, "_BATCH", 3)
    agent.remember("Known")
    path = save(home, "notes.csv", "\n".join(["text", "A", "A", "Known", "B", "x" * 32_001, "A", "C"]))
    log, rehearsed = agent.log(), import_memories(agent, path, dry_run=True)
    assert agent.log() == log and texts(agent) == ["Known"]
    assert (rehearsed.added, rehearsed.present, len(rehearsed.rejected)) == (3, 3, 1)
    assert dataclasses.replace(rehearsed, dry_run=False) == import_memories(agent, path)
    with pytest.raises(dataclasses.FrozenInstanceError):
        rehearsed.added = 0


@pytest.mark.slow(both_stores=True)
def test_a_killed_import_is_finished_by_running_it_again(agent, home, cli):
    path = save(home, "notes.csv", "\n".join(["text", *(f"Note {number}" for number in range(2_100))]))
    code = """import os, perdure
from perdure.integrations.importers import import_memories
import_memories(perdure.open("default"), "notes.csv", progress=lambda *_: os.kill(os.getpid(), 9))"""
    assert python(code, home).code == -signal.SIGKILL
    report = import_memories(agent, path)
    assert (report.present, report.added, len(texts(agent))) == (2_000, 100, 2_100) and cli("doctor").code == 0


def test_import_is_the_operators(agent, home, cli):
    path = sample(home, "csv")
    with perdure.open("default", store=agent.store, role="agent") as limited, pytest.raises(perdure.Forbidden):
        import_memories(limited, path)
    assert cli("import", path, env={"PERDURE_ROLE": "agent"}).code == 4 and texts(agent) == []


@pytest.mark.parametrize(
    ("name", "text", "options", "words"),
    [
        ("a.csv", "", {}, "is empty"),
        ("a.csv", "title,type\nThe port,note\n", {}, "--text-field"),
        ("a.txt", "Some prose.", {}, "--from"),
        ("a.xlsx", "PK\x03\x04", {}, "save a spreadsheet as CSV"),
        ("a.af", "{", {}, "not valid JSON"),
        ("a.json", "[]", {"format": "letta"}, "not a Letta Agent File"),
        ("a.json", "[]", {"format": "memo"}, "mem0"),
        ("a.json", "[]", {"encoding": "klingon"}, "no text encoding"),
        ("a.json", "[]", {"date_order": "european"}, "dmy"),
        ("a.json", '{"perdure_bundle":1}', {}, "import_bundle"),
    ],
)
def test_input_of_the_wrong_sort_is_refused_with_its_cause(agent, home, name, text, options, words):
    with pytest.raises(perdure.BadInput, match=words):
        import_memories(agent, save(home, name, text), **options)


def test_the_command_says_where_records_went(home, cli):
    save(home, "notes.csv", "text,user_id,date\nStaging is up,ops,25/03/2026\nLater,ops,03/04/2026\n")
    assert cli("import", "missing.csv").code == 2
    assert "Would add" in cli("import", "notes.csv", "--dry-run").out and not (home / ".perdure").exists()
    ran = cli("import", "notes.csv")
    assert ran.code == 1 and "line 3: the date '03/04/2026'" in ran.out and "1 in the scope ops" in ran.out
    assert "perdure recall QUERY --scope ops" in ran.out and ran.err == ""
    ran = cli("import", "notes.csv", "--from", "csv", "--date-order", "dmy", "--json")
    assert (ran.code, ran.json["added"], ran.json["present"], ran.json["scopes"]) == (0, 1, 1, {"ops": 2})


def test_a_bundle_is_detected_or_named(agent, home, cli):
    agent.tell("The port is 22")
    agent.export(home / "agent.jsonl")
    assert cli("import", "agent.jsonl", "--store", "other", "--json").json["added"] == {"memory": 1}
    assert "nothing new" in cli("import", "agent.jsonl", "--store", "other", "--from", "bundle").out


def test_a_terminal_gets_a_progress_bar(home, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    shown = pexpect.run(" ".join([*PERDURE, "import", sample(home, "csv").name]), cwd=home, timeout=60).decode()
    assert "2 rows" in shown and "100%" in shown


NOTES = [{"text": "Likes tea"}, {"text": "Likes rum", "user_id": "bo"}]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "document",
    [
        {"user_id": "al", "memories": NOTES},
        {"memories": NOTES, "user_id": "al"},
        [{"memories": NOTES, "user_id": "al"}],
        [{"text": "Likes tea", "metadata": {"user_id": "al"}}, NOTES[1]],
    ],
)
def test_a_user_named_around_a_record_or_in_its_metadata_is_its_scope(home, agent, document, indent):
    (home / "notes.json").write_text(json.dumps(document, indent=indent))
    report = import_memories(agent, home / "notes.json")
    assert (report.unscoped, report.scopes) == (0, {"al": 1, "bo": 1})


def test_letta_agents_with_one_name_do_not_share_a_scope(home, agent):
    agents = [{"name": "helper", "memory_blocks": [{"value": f"The user is {name}"}]} for name in ("Al", "Bo")]
    (home / "two.af").write_text(json.dumps({"agents": [*agents, {"memory_blocks": [{"value": "The user is Cy"}]}]}))
    assert import_memories(agent, home / "two.af").scopes == {"helper 1": 1, "helper 2": 1, "agent 3": 1}


@pytest.mark.parametrize("format", ["claude-code", "markdown"])
@pytest.mark.parametrize("dated", ["(session 2026-05-12)", "on 12 May 2026", "- May 12, 2026"])
def test_a_note_is_found_by_its_name_and_dated_by_its_heading(agent, tmp_path, format, dated):
    (folder := tmp_path / "notes").mkdir()
    (folder / "a.md").write_text(f"---\nname: project_status\n---\n## Decisions {dated}\n\nWe ship on Mondays.\n")
    (folder / "b.md").write_text("---\ntitle: Plans\n---\n## Launch, due 2027-01-01\n\nHire a band.\n")
    import_memories(agent, folder, format=format)
    for query in ("project_status", "project status"):
        assert [one.occurred for one in agent.recall(query)] == [datetime(2026, 5, 12, tzinfo=UTC)]
    assert [one.occurred for one in agent.recall("plans")] == [None]


def test_a_note_that_was_imported_without_its_date_is_not_imported_again(agent, tmp_path):
    (path := tmp_path / "a.md").write_text("## Decisions (session 2026-05-12)\n\nWe ship.\n")
    meta = {"file": "a.md", "imported_from": "markdown"}
    agent.remember("Decisions (session 2026-05-12): We ship.", source="import", meta=meta)
    assert import_memories(agent, path, format="markdown").present == 1
