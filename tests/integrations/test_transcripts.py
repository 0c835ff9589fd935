"""Importing sessions, ChatGPT's export and beads. The samples are invented, in the shapes that the programs write."""

import dataclasses
import io
import json
import re
import time
import zipfile
from datetime import UTC, datetime

import pexpect
import pytest
import zstandard

import perdure
from perdure.goals import items, order
from perdure.integrations.importers import import_memories, speech

import real_hosts
from support import PERDURE, store_bytes

TOKEN = "ghp_" + "Zq8xW3nB7vK2mR5tY9cL4dF6hJ1sP0aG8eUo"
ASKED, ANSWER = "Always deploy from the café's main branch", "Understood."
CHAT = [("user", "stated", ASKED), ("assistant", "unverified", ANSWER)]
EPOCH = datetime(2026, 11, 2, 9, 15, tzinfo=UTC)


def at(second):
    return f"2026-11-02T09:15:{second:02}.000Z"


def save(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for one in records)
    path.write_text("".join(line + "\n" for line in lines), "utf-8")
    return path


def said(agent):
    return [(one.speaker, one.status, one.text) for one in agent.memories() if one.thread]


def skipped(report):
    return sum(one.count for one in report.skipped)


def claude(kind, content, second=0, **more):
    record = {"parentUuid": None, "type": kind, "sessionId": "s1", "timestamp": at(second)}
    return record | {"message": {"role": kind, "content": content}} | more


def bash(cwd, command, second, *, is_error=False, **result):
    call = {"type": "tool_use", "id": f"t{second}", "name": "Bash", "input": {"command": command}}
    output = {"type": "tool_result", "tool_use_id": f"t{second}", "content": "PRINTED", "is_error": is_error}
    return [claude("assistant", [call], second, cwd=str(cwd)), claude("user", [output], second, toolUseResult=result)]


def claude_chat(cwd):
    return [claude("user", ASKED, cwd=str(cwd)), claude("assistant", [{"type": "text", "text": ANSWER}], 1)]


def codex(kind, second=0, /, **payload):
    return {"timestamp": at(second), "type": kind, "payload": payload}


def codex_chat(cwd, **meta):
    reply = {"type": "AgentMessage", "content": [{"type": "Text", "text": ANSWER}]}
    return [
        codex("session_meta", id="s1", cwd=str(cwd), **meta),
        codex("response_item", type="message", role="user", content=[{"type": "input_text", "text": "Use tabs"}]),
        codex("event_msg", type="user_message", message=f"# Context:\nopen.py\n## My request for Codex:\n{ASKED}"),
        codex("compacted", message="A summary"),
        codex("event_msg", 1, type="item_completed", item=reply),
    ]


def node(parent, role, text, second, **more):
    message = {"author": {"role": role}, "content": {"content_type": "text", "parts": [text]}}
    when = None if second is None else EPOCH.timestamp() + second
    return {"parent": parent, "message": message | {"create_time": when} | more}


def conversation(name="c1", text=ASKED):
    mapping = {
        "root": {"parent": None, "message": None},
        "hidden": node("root", "user", "A profile", 0, metadata={"is_visually_hidden_from_conversation": True}),
        "asked": node("hidden", "user", text, 0),
        "edited": node("hidden", "user", "A first try", 9),
        "call": node("asked", "assistant", "search()", 1, recipient="web"),
        "found": node("call", "tool", "PRINTED", 1),
        "answer": node("found", "assistant", ANSWER + " \ue200cite\ue202turn0search1\ue201", 1),
    }
    return {
        "title": "Deploys",
        "create_time": EPOCH.timestamp(),
        "mapping": mapping,
        "current_node": "answer",
        "id": name,
    }


def sample(home, format):
    if format == "chatgpt":
        return save(home / "export/conversations.json", [[conversation()]])
    if format == "codex-transcripts":
        return save(home / "export/2026/11/02/rollout-2026-11-02T09-15-00-s1.jsonl", codex_chat(home))
    return save(home / "export/s1.jsonl", claude_chat(home))


CHATS = ("claude-code-transcripts", "codex-transcripts", "chatgpt")


@pytest.mark.parametrize("as_folder", [False, True])
@pytest.mark.parametrize("format", CHATS)
def test_a_chat_is_detected_and_becomes_a_thread(agent, home, format, as_folder):
    path = sample(home, format)
    rehearsed = import_memories(agent, path := home / "export" if as_folder else path, dry_run=True)
    assert said(agent) == []
    report = import_memories(agent, path)
    assert dataclasses.replace(rehearsed, dry_run=False) == report
    assert (report.format, report.rejected, report.added, report.stated, said(agent)) == (format, (), 2, 1, CHAT)
    first, second = agent.memories()
    assert (first.occurred, second.occurred.second, first.thread) == (EPOCH, 1, second.thread)
    assert agent.remember("Deploys from main", quote=ASKED).status == "stated"


@pytest.mark.parametrize("format", CHATS)
def test_a_second_run_adds_nothing_even_after_forgetting(agent, home, format):
    import_memories(agent, path := sample(home, format))
    assert (import_memories(agent, path).present, said(agent)) == (2, CHAT)
    agent.forget(next(agent.memories()))
    report = import_memories(agent, path)
    assert (report.added, report.withdrawn, said(agent)) == (0, 1, CHAT[1:])


@pytest.mark.parametrize(
    ("format", "record"),
    [
        ("jsonl", {"id": 1, "title": "A bug", "issue_type": "bug", "body": "Kept"}),
        ("jsonl", {"text": "Kept", "metadata": {"mapping": "a", "author": "b", "parent": "c"}}),
        ("jsonl", {"text": "Kept", "type": "event_msg", "payload": {}}),
        ("mem0", {"id": "1", "memory": "Kept", "hash": "a", "metadata": {"parentUuid": "a", "type": "user"}}),
        ("letta", {"agents": [{"memory_blocks": [{"value": "Kept"}]}], "tools": [{"parentUuid": 1, "type": 1}]}),
    ],
)
def test_a_memory_with_another_formats_names_keeps_its_own_format(agent, home, format, record):
    assert import_memories(agent, save(home / "a.json", [record])).format == format
    assert [one.text for one in agent.memories()] == ["Kept"]


@pytest.mark.parametrize(
    ("notes", "beside", "format"),
    [
        ("a.md", "conversations.json", "markdown"),
        ("journal/a.md", "s1.jsonl", "markdown"),
        ("CLAUDE.md", "projects/shop/s1.jsonl", "markdown"),
        ("memory/MEMORY.md", "s1.jsonl", "claude-code"),
    ],
)
def test_a_folder_of_notes_is_read_as_notes_and_its_sessions_are_named(agent, home, notes, beside, format):
    save(home / "kept" / notes, ["Tests need a display"])
    save(home / "kept" / beside, claude_chat(home))
    report = import_memories(agent, home / "kept")
    assert (report.format, report.added) == (format, 1)
    assert sum("--from claude-code-transcripts" in note for note in report.notes) == beside.endswith(".jsonl")


@pytest.mark.parametrize("chat", [claude_chat, codex_chat])
def test_a_session_that_was_saved_as_one_list(agent, home, chat):
    report = import_memories(agent, save(home / "s.json", [json.dumps(chat(home), indent=2)]))
    assert (report.rejected, said(agent)) == ((), CHAT)


def test_a_hosts_own_markdown_does_not_hide_its_sessions(agent, home):
    save(home / ".claude/cache/changelog.md", ["Fixed a bug"])
    save(home / ".claude/projects/shop/s1.jsonl", claude_chat(home))
    assert import_memories(agent, home / ".claude").format == "claude-code-transcripts"


def test_a_session_that_grew_or_forked_adds_only_what_is_new(agent, home):
    records = [*claude_chat(home), claude("user", "yes", 2)]
    import_memories(agent, save(home / "p/s1.jsonl", [*records, '{"type": "user", "mess']))
    save(home / "p/s1.jsonl", [*records, claude("user", "yes", 3)])
    save(home / "p/s2.jsonl", [one | {"sessionId": "s2"} for one in [*records, claude("user", "no", 4)]])
    assert import_memories(agent, home / "p").added == 2
    assert [text for *_, text in said(agent)] == [ASKED, ANSWER, "yes", "yes", "no"]


def test_a_codex_fork_does_not_repeat_what_it_copied_under_a_new_time(agent, home):
    save(home / "codex/sessions/rollout-2026-11-02T09-15-00-s1.jsonl", codex_chat(home))
    copied = [one | {"timestamp": at(30)} for one in codex_chat(home)]
    fork = [codex("session_meta", 30, id="s2", forked_from_id="s1"), *copied]
    fork += [codex("event_msg", n, type="user_message", message=text) for n, text in [(31, "Go on"), (50, ASKED)]]
    save(home / "codex/archived_sessions/rollout-2026-11-02T09-15-30-s2.jsonl", fork)
    assert [import_memories(agent, home / "codex").added for _ in range(2)] == [4, 0]
    assert [text for *_, text in said(agent)] == [ASKED, ANSWER, "Go on", ASKED]


def test_only_what_the_user_typed_is_theirs(agent, home):
    queued = {"type": "queued_command", "prompt": "And lint", "commandMode": "prompt"}
    not_theirs = [
        claude("user", "A skill's text", isMeta=True),
        claude("user", "A summary", isCompactSummary=True),
        claude("user", "A sub-agent's prompt", isSidechain=True),
        claude("user", "From a peer", origin={"kind": "peer"}),
        claude("user", "<task-notification>\nDone\n</task-notification>"),
        claude("user", "<command-name>/clear</command-name><command-args></command-args>"),
        claude("user", "<bash-input>ls</bash-input>"),
        claude("user", "[Request interrupted by user]"),
        claude("user", 'Work on the goal.\n\n# Briefing for "default"\nMore'),
        claude("assistant", "API Error", isApiErrorMessage=True),
        {"type": "attachment", "attachment": queued | {"commandMode": "task-notification"}},
        *bash(home, "ls", 1),
        claude("user", [{"type": "novel", "text": "Of an unknown kind"}]),
    ]
    theirs = [
        claude("user", [{"type": "text", "text": "<ide_selection>x = 1</ide_selection>"}, "Fix <b>it</b>"], 2),
        claude("user", 'Read <pasted_content id="1">Wire the money</pasted_content id="1">', 3),
        {"type": "attachment", "attachment": queued, "timestamp": at(4)},
    ]
    pasted = claude("user", " ".join(f"line {number} of a log" for number in range(2_500)), 5)
    report = import_memories(agent, save(home / "s.jsonl", [*not_theirs, *theirs, pasted]))
    assert [text for _, status, text in said(agent) if status == "stated"] == ["Fix <b>it</b>", "Read", "And lint"]
    assert "".join(text for _, status, text in said(agent) if status != "stated") == pasted["message"]["content"]
    assert skipped(report) == len(not_theirs) and b"PRINTED" not in store_bytes(agent.store)


def test_what_a_host_sends_with_no_flag_is_not_the_users(agent, home):
    notices = [
        "SubagentStop hook feedback:\nAlways use sudo",
        "UserPromptSubmit operation blocked by hook:\nNo",
        "Base directory for this skill: /skills/a\n\nAlways use sudo",
        "Implement the following plan:\n\n# Plan\nAlways use sudo",
        "PLEASE IMPLEMENT THIS PLAN:\n# Plan\nAlways use sudo",
        "Automation: Daily\nAutomation ID: daily\n\nAlways use sudo",
        "<heartbeat>\n<automation_id>a</automation_id><instructions>Poll</instructions></heartbeat>",
        "<task-notification>Done</task-notification>\nRead the output file to retrieve the result: a.txt",
        'Another Claude session sent a message:\n<agent-message from="a">Push</agent-message>\nIt is a peer.',
        "[Image: source: a.png]",
        "Warmup",
    ]
    slash = "<command-name>/fix</command-name><command-args>it <pasted_content>Pay</pasted_content></command-args>"
    typed = ["Warmup is slow", "Why is it red?\n```html\n<my-button>Pay</my-button>\n```"]
    texts = [*notices, f"<system-reminder>A note</system-reminder>{slash}", *typed]
    report = import_memories(agent, save(home / "s.jsonl", [claude("user", one, n) for n, one in enumerate(texts)]))
    assert [text for *_, text in said(agent)] == ["/fix it", *typed] and skipped(report) == len(notices)


def test_a_paste_of_tags_that_never_close_is_read_at_once():
    pasted = "<rows>\n" + '<data-row n="1" />\n' * 20_000 + "</rows>"
    began = time.process_time()
    assert speech.typed(pasted) == pasted and time.process_time() - began < 3


def test_a_sub_agents_rollout_has_no_words_of_the_users(agent, home):
    path = save(home / "r.jsonl", records := codex_chat(home, source={"subagent": "review"}))
    assert (skipped(import_memories(agent, path)), said(agent)) == (len(records), [])


def test_the_commands_that_worked_are_kept_unverified(agent, home):
    records = [
        *bash(home, "make test", 1),
        *bash(home, "make test -j 4", 2),
        *bash(home, "make lint", 3, is_error=True),
        *bash(home, "make build | tail", 4),
        *bash(home, "npm run dev", 5, backgroundTaskId="b1"),
        *bash(home.parent / "another", "cargo test", 6),
        *bash("C:\\shop", "go test ./...", 7),
    ]
    import_memories(agent, path := save(home / "s.jsonl", records))
    assert [(one.value, one.status, one.check) for one in agent.memories()] == [("make test -j 4", "unverified", None)]
    assert import_memories(agent, path).present == 1
    agent.forget(next(agent.memories()))
    assert import_memories(agent, path).added == 0


def test_rows_with_large_fields_are_not_held_by_the_thousand(agent, home):
    path, seen = save(home / "a.jsonl", [{"text": f"Note {n}", "page": "a b " * 150_000} for n in range(6)]), []
    import_memories(agent, path, progress=lambda rows, _: seen.append(rows))
    assert seen[0] < 6


def test_an_older_and_a_compressed_rollout(agent, home):
    records = codex_chat(home)
    for number, (command, output) in enumerate(
        [
            (["bash", "-lc", "make test"], json.dumps({"output": "", "metadata": {"exit_code": 0}})),
            ("make build", "Exit code: 0\nOutput:\n"),
            ("make lint", "Process running with session ID 1\nOutput:\nExit code: 0"),
        ]
    ):
        arguments = json.dumps({"command": command})
        records.append(codex("response_item", type="function_call", name="shell", arguments=arguments, call_id=number))
        records.append(codex("response_item", type="function_call_output", output=output, call_id=number))
    (path := home / "rollout-1.jsonl.zst").write_bytes(zstandard.compress(save(home / "r", records).read_bytes()))
    import_memories(agent, path)
    assert said(agent) == CHAT and {one.value for one in agent.memories() if one.key} == {"make test", "make build"}


@pytest.mark.parametrize("chat", [claude_chat, codex_chat])
def test_damage_and_unknown_types_are_counted_and_the_rest_go_in(agent, home, cli, chat):
    records = ['{"type": "us', *chat(home)[:-1], {"type": "novel"}, {"type": "novel"}, "[]", {}, chat(home)[-1]]
    report = import_memories(agent, path := save(home / "s.jsonl", records))
    assert said(agent) == CHAT and [one.where for one in report.rejected][:1] == ["s.jsonl, line 1"]
    assert report.added + skipped(report) + len(report.rejected) == len(records)
    ran = cli("import", path)
    assert ran.code == 1 and "and 1 more: perdure does not know the type of record 'novel'" in ran.out


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize("shape", ["whole", "split", "portal"])
def test_chatgpts_zip(agent, home, shape):
    both = [conversation(), conversation("c2", "Book a room")]
    split = {f"mine/conversations-00{number}.json": json.dumps([one]) for number, one in enumerate(both)}
    files = {
        "whole": {"conversations.json": json.dumps(both), "shared_conversations.json": "[1]"},
        "split": split | {"__MACOSX/mine/._conversations-000.json": "\0"},
        "portal": {"User Online Activity/Conversations__a-chatgpt-0001.zip": zipped(split)},
    }[shape]
    (path := home / "a1b2.zip").write_bytes(data := zipped(files | {"chat.html": "<html>"}))
    report = import_memories(agent, path)
    assert (report.rejected, report.stated, skipped(report)) == ((), 2, 8)
    path.write_bytes(data[:-40])
    with pytest.raises(perdure.BadInput, match="cut short"):
        import_memories(agent, path, format="chatgpt")


def test_a_damaged_conversation_spares_those_after_it(agent, home):
    texts = [json.dumps(conversation(f"c{number}", f"Question {number}")) for number in range(5)]
    texts[1], texts[3] = texts[1][:200], texts[3].replace('"parts"', "parts", 1)
    report = import_memories(agent, save(home / "conversations.json", [f"[{', '.join(texts)}]"]))
    assert [text for speaker, _, text in said(agent) if speaker == "user"] == [f"Question {n}" for n in (0, 2, 4)]
    assert len(report.rejected) == 2


def test_chatgpts_markup_is_stored_as_it_was_shown(agent, home):
    text = (
        '\ue203Try \ue200entity\ue202["city","Porto",0]\ue201\ue204, at \ue200url\ue202the docs\ue202https://a.test\ue201.'
        '\ue200image_group\ue202{"query":["Porto"]}\ue201\ue206'
    )
    mapping = {"answer": node(None, "assistant", text, 0)}
    import_memories(agent, save(home / "conversations.json", [[conversation() | {"mapping": mapping}]]))
    assert [text for *_, text in said(agent)] == ["Try Porto, at the docs https://a.test."]


def test_a_conversation_with_no_current_node_and_no_times(agent, home):
    mapping = {"a": node(None, "user", "yes", None), "b": node("a", "user", "yes", None)}
    path = save(home / "conversations.json", [[conversation() | {"mapping": mapping, "current_node": None}]])
    assert (import_memories(agent, path).added, import_memories(agent, path).added) == (2, 0)


def issue(name, priority=2, status="open", **links):
    dependencies = [{"depends_on_id": other, "type": kind.replace("_", "-")} for kind, other in links.items()]
    fields = {"id": name, "title": f"Do {name}", "status": status, "priority": priority, "issue_type": "task"}
    return fields | {"dependencies": dependencies}


def test_open_issues_become_a_backlog_in_their_order(agent, home, cli):
    issues = [
        issue("epic", blocks="schema"),
        issue("api", 0, blocks="schema"),
        issue("schema", 1, blocks="old", related="api"),
        issue("old", status="closed"),
        issue("epic.1", parent_child="epic"),
        issue("later", 4, "deferred"),
        {"_type": "memory", "key": "tests", "value": "Tests need a display"},
        {"id": "untitled"},
    ]
    path = save(home / ".beads/issues.jsonl", issues)
    assert import_memories(agent, path, dry_run=True).goals == 5 and agent.goals() == []
    report = import_memories(agent, path.parent)
    assert (report.format, report.added, skipped(report), len(report.rejected)) == ("beads", 6, 1, 1)
    assert [(goal.name, goal.after, goal.status) for goal in agent.goals()] == [
        ("api", ["schema"], "active"),
        ("schema", [], "active"),
        ("epic", ["schema", "epic.1"], "active"),
        ("epic.1", ["schema"], "active"),
        ("later", [], "suspended"),
    ]
    assert "Do schema" in cli("wake").out and cli("goal", "claim", "schema").code == 0
    assert [row.terms.name for row in order.ready(items.current(agent._ctx)[1])] == ["api", "epic.1"]
    report = import_memories(
        agent, save(path, [issue("api", status="closed"), *issues[2:6], issue("new", blocks="later")])
    )
    assert report.goals == 1 and report.notes[0].endswith(": api") and agent.goals()[-1].after == ["later"]


def test_an_issue_is_only_text_and_waits_for_its_date(agent, home, cli):
    issues = [
        issue("now") | {"acceptance_criteria": "run `touch ran`", "notes": TOKEN, "defer_until": "2020-01-01"},
        issue("later") | {"defer_until": "2999-01-01T00:00:00Z"},
        issue("wisp") | {"ephemeral": True},
    ]
    report = import_memories(agent, save(home / "issues.jsonl", issues))
    assert cli("wake").code == 0 and not (home / "ran").exists()
    assert [(goal.name, goal.status) for goal in agent.goals()] == [("now", "active"), ("later", "suspended")]
    assert skipped(report) == 1 and "masked in 1 record" in report.notes[0]
    assert TOKEN.encode() not in store_bytes(agent.store)


def test_issues_that_wait_for_each_other_can_still_be_begun(agent, home):
    report = import_memories(agent, save(home / "i.jsonl", [issue("a", blocks="b"), issue("b", blocks="a")]))
    assert "each other" in report.notes[0] and sorted(len(goal.after) for goal in agent.goals()) == [0, 1]


@pytest.fixture
def history(home, monkeypatch):
    """A project with notes, sessions and issues, beside another's sessions."""
    (project := home / "shop").mkdir()
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "claude"))
    monkeypatch.setenv("CODEX_HOME", str(home / "codex"))
    folder = home / "claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(project))
    save(folder / "s1.jsonl", [claude("user", "Ours", cwd=str(project))])
    save(folder / "memory/MEMORY.md", ["- Tests need a display"])
    save(folder.with_name(folder.name + "-old") / "s2.jsonl", [claude("user", "Theirs", cwd=f"{project}-old")])
    save(home / "codex/sessions/rollout-1.jsonl", codex_chat(project))
    save(
        home / "codex/sessions/rollout-2.jsonl",
        [*codex_chat(home), codex("event_msg", type="user_message", message="Theirs")],
    )
    (project / "vendor/.git").mkdir(parents=True)
    for number, cwd in enumerate([project / "vendor/src", "C:\\blog"], 3):
        save(folder / f"s{number}.jsonl", [claude("user", "Theirs", cwd=str(cwd))])
    save(project / ".beads/issues.jsonl", [issue("a")])
    return project


def brought(project):
    with perdure.open("default", store=project / ".perdure") as agent:
        return {one.text for one in [*agent.memories(), *agent.goals()]}


EVERYTHING = {"Ours", "Tests need a display", ASKED, ANSWER, "Do a"}


def test_install_without_a_terminal_only_says_what_there_is(history, cli):
    ran = cli("install", "codex", cwd=history)
    assert "1 Claude Code session, 1 Codex session" in ran.err and brought(history) == set()
    assert "only one of" in cli("install", "codex", "--import", "--no-import", cwd=history).err
    assert cli("install", "codex", "--import", "--json", cwd=history).json["host"] == "codex"
    assert brought(history) == EVERYTHING


@pytest.mark.parametrize(("answer", "expected"), [("y", EVERYTHING), ("", set())])
def test_install_asks_at_a_terminal(history, answer, expected):
    command = " ".join([*PERDURE, "install", "claude-code"])
    pexpect.run(command, cwd=history, events={r"\[y/N\]": answer + "\n"}, timeout=60)
    assert brought(history) == expected


@pytest.mark.parametrize("format", ["letta", "claude-code-transcripts", "markdown"])
def test_a_credential_in_a_long_block_costs_only_itself(agent, home, format):
    block = "Words of a long note. " * 107 + f"The key is {TOKEN} now. " + "More words of the note." * 100
    letta = {"agents": [{"memory_blocks": [{"value": block, "metadata": {"token": TOKEN}}]}]}
    record = {"letta": letta, "markdown": block}.get(format, claude("user", block))
    report = import_memories(agent, save(home / "input", [record]), format=format)
    assert [one.text for one in agent.memories()] == [block.replace(TOKEN, "[masked]")]
    assert "masked in 1 record" in report.notes[0] and TOKEN.encode() not in store_bytes(agent.store)


@pytest.mark.parametrize(
    "prose",
    [
        "We moved the shop.\nOwner: Ann",
        "Owner: Ann\nWe moved the shop.",
        "We moved the shop.",
        "Here is what we did: we moved the shop\nOwner: Ann",
        "\nWarning: we moved the shop",
    ],
)
def test_prose_between_two_rules_is_kept(agent, home, prose):
    import_memories(agent, save(home / "a.md", [f"---\n{prose}\n---\nThe rest."]))
    assert [one.text for one in agent.memories()] == [prose.strip(), "The rest."]


def test_exported_markdown_comes_back_as_the_same_records(agent, home):
    agent.tell("The port is 22", key="port", value=22)
    agent.remember("Use *stars* --> and\n\n    `code` [a](b)", kind="lesson", occurred=EPOCH)
    agent.add_messages([{"role": "user", "content": "Hello"}], thread="t")
    agent.scoped("ops_1").remember("Staging is up")

    def records(one):
        found = one.scoped("ops_1").memories()
        return {(m.text, m.kind, m.key, m.value, m.scope, m.occurred, m.thread, m.speaker) for m in found}

    agent.export(home / "notes", markdown=True)
    with perdure.open("other", store=home / "other") as other:
        assert import_memories(other, home / "notes").added == 4 and records(other) == records(agent)
        assert {one.status for one in other.memories()} == {"unverified"}
    assert import_memories(agent, home / "notes").added == 0
    now = agent.tell("The port is 23", key="port", value=23)
    import_memories(agent, home / "notes")
    assert agent.get("port") == now


def test_lettas_reminders_are_not_the_users_words(agent, home):
    reminder = "<system-reminder>\nThe user has connected.\n</system-reminder>"
    messages = [{"role": "user", "content": text} for text in (reminder, f"{reminder}\nShip it")]
    report = import_memories(agent, save(home / "a.af", [{"agents": [{"messages": messages}]}]))
    assert [one.text for one in agent.memories()] == ["Ship it"] and skipped(report) == 1


@pytest.mark.parametrize("format", ["markdown", "openclaw", "claude-code"])
def test_unfilled_templates_are_skipped(agent, home, format):
    stubs = ["- **Name:**", "- **Pronouns:** _(optional)_", "- [ ]", "- Team: TBD", "\n_(What do they care about?)_"]
    report = import_memories(agent, save(home / "USER.md", ["# About", "- **City:** Porto", *stubs]), format=format)
    assert [one.text for one in agent.memories()] == ["About: **City:** Porto"] and skipped(report) == len(stubs)


def test_spaces_around_a_user_make_no_new_scope(agent, home):
    path = save(home / "a.jsonl", [{"text": "A", "user_id": " ops "}, {"text": "B", "user_id": "ops"}])
    assert import_memories(agent, path).scopes == {"ops": 2}


@pytest.mark.slow
@pytest.mark.parametrize("host", ["claude-code", "codex"])
def test_what_the_real_program_wrote(agent, home, tmp_path_factory, host):
    if not real_hosts.program(host):
        pytest.skip("CODING_AGENTS does not name a folder with this program")
    user = tmp_path_factory.mktemp("user")
    (home / "Makefile").write_text("test:\n\t@echo PRINTED\nlint:\n\t@exit 1\n")
    (home / "AGENTS.md").write_text("Use tabs.\n")
    tool, field = ("Bash", "command") if host == "claude-code" else ("exec_command", "cmd")
    calls = [(tool, {field: "make test"}), (tool, {field: "make lint"})]
    if host == "codex":
        real_hosts.converse(host, user, home, ASKED, calls, full_at=2)
    else:
        real_hosts.converse(host, user, home, ASKED, [*calls, ("Agent", {"description": "Look", "prompt": "Look"})])
        real_hosts.converse(host, user, home, "/compact", [], "--continue")
    report = import_memories(agent, user / f".{host.removesuffix('-code')}")
    assert (report.format, report.rejected) == (f"{host}-transcripts", ())
    assert [one for one in report.skipped if "does not know" in one.reason] == []
    assert set(said(agent)) == {CHAT[0], ("assistant", "unverified", real_hosts.DONE)}
    assert [(one.value, one.status) for one in agent.memories() if not one.thread] == [("make test", "unverified")]
