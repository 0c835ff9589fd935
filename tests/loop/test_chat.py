"""`perdure chat`, in a pseudo-terminal."""

import json
import os
from contextlib import contextmanager

import pexpect
import pytest

import perdure

import forks
from looping import calls, model_server, refuses, says, write
from support import PERDURE

UP = "\x1b[A"


@contextmanager
def chatting(home, server, *words, hears_signals=False):
    perdure = PERDURE if hears_signals else [forks.python("pydantic_ai.models.openai"), "-m", "perdure"]
    command = [*perdure, "chat", "--model", server.url, *words]
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "200"}
    with pexpect.spawn(command[0], command[1:], cwd=home, env=env, encoding="utf-8", timeout=90) as terminal:
        terminal.delaybeforesend = None

        def say(line, *awaited):
            terminal.sendline(line)
            seen = ""
            for text in awaited or ["\n> "]:
                terminal.expect_exact(text)
                seen += terminal.before + text
            return seen

        terminal.say = say
        terminal.expect_exact("/help lists commands")
        terminal.expect(r"\n> $")
        terminal.greeting = terminal.before
        yield terminal
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
        terminal.wait()
    assert terminal.exitstatus == 0


@pytest.mark.slow
def test_a_chat_streams_asks_acts_explains_and_undoes(home, agent):
    (home / ".perdure/settings.toml").write_text('[policy]\nask = ["write"]')
    replies = [
        says("Hello |there.\x1b]0;title\x07"),
        calls(write("note.txt", "hi")),
        says("Written. I also verified the backups."),
        calls(write("other.txt", "hi")),
        says("As you wish."),
        refuses(401, "Bad key"),
    ]
    with model_server(*replies) as server, chatting(home, server) as chat:
        chat.say("My cat is called Miso", "Hello ")  # before the server has sent the rest
        server.next_piece.set()
        chat.expect_exact("\n> ")
        assert "there." in chat.before and "\x1b]0" not in chat.before

        asked = chat.say("Write a note", "Allow this once? [y/n] ")
        assert "note.txt" in asked and "would check" in asked and not (home / "note.txt").exists()
        answer = chat.say("y")
        assert "verified" in answer and 'no check bears out "I also verified the backups."' in answer
        chat.say("And another", "[y/n] ")
        assert "As you wish." in chat.say("n") and not (home / "other.txt").exists()

        assert "Miso" in chat.say("/memory cat")
        assert "file note.txt" in chat.say(f"/why {agent.actions('verified')[0].id[:9]}")
        assert "1 verified" in chat.say("/status")
        (home / "mine.txt").touch()
        assert "Put back: note.txt" in chat.say("/undo") and [path.name for path in home.glob("*.txt")] == ["mine.txt"]
        assert "did you mean `/undo`" in chat.say("/udno")
        assert "refused the key" in chat.say("Still there?")
    assert "The operator undid" in server.requests[-1]["messages"][-1]["content"]


@pytest.mark.slow
def test_a_chat_is_saved_and_goes_on_in_a_new_process_with_its_history(home, agent):
    facts = json.dumps({"facts": [{"quote": "deploy on Fridays", "text": "No Friday deploys"}]})
    with model_server(says("Noted."), says(facts), says("Again, noted.")) as server:
        with chatting(home, server) as chat:
            chat.say("We never deploy on Fridays.")
            chat.say("/save", "[y/n] ")
            saved = chat.say("y")
            assert "stated" in saved and "Saved default: checkpoint" in saved
        with chatting(home, server) as chat:
            assert "Noted." in chat.greeting
            assert "Again, noted." in chat.say(UP)
    said = [one["content"] for one in server.requests[-1]["messages"][1:]]
    assert said[0].endswith("We never deploy on Fridays.") and said[1] == "Noted."
    assert said[2].endswith("We never deploy on Fridays.")


@pytest.mark.slow
def test_the_picker_opens_a_saved_agent_and_rehydrates_only_on_a_yes(home, agent):
    with perdure.open("scribe", store=home / ".perdure", embedder=None) as scribe:
        scribe.tell("The ink is blue")
        secret = scribe.tell("The vault code is zebra-71")
        scribe.transcript.append({"role": "user", "content": secret.text})
        scribe.save()
        scribe.forget(secret)
    with model_server(says("Blue.")) as server, chatting(home, server) as chat:
        assert "scribe" in chat.say("/agents", "Open which? ")
        assert "cannot be resumed exactly" in chat.say("scribe", "Rehydrate from it? [y/n] ")
        assert "scribe" not in chat.say("n")
        chat.say("/agents scribe", "[y/n] ")
        assert "scribe" in chat.say("y")
        chat.say("Which ink?")
        chat.say("/save", "[y/n] ")
        chat.say("n")
        assert "Resumed exactly" in chat.say("/agents scribe", "Resumed exactly", "Blue.", "\n> ")
    sent = json.dumps(server.requests)
    assert "The ink is blue" in sent and "zebra-71" not in sent


@pytest.mark.slow
def test_ctrl_c_stops_a_turn_and_the_chat_goes_on(home, agent):
    with (
        model_server(says("Thinking |forever"), says("Here.")) as server,
        chatting(home, server, hears_signals=True) as chat,
    ):
        chat.say("Ponder", "Thinking ")
        chat.sendintr()
        chat.expect_exact("Interrupted")
        chat.expect_exact("\n> ")
        assert "Here." in chat.say("Hello?")


@pytest.mark.slow(both_stores=True)
def test_only_a_plain_answer_resolves_an_unknown_action(home, agent):
    (home / "tools.py").write_text(
        'from perdure import loop\n@loop.tool\ndef mail():\n    "Send it."\n    raise OSError'
    )
    (home / "task.toml").write_text('functions = ["tools.py"]\npolicy = { allow = ["mail"] }')
    with (
        model_server(calls({"tool": "mail"}), says("Good.")) as server,
        chatting(home, server, ".") as chat,
    ):
        chat.say("Send the mail", "did it happen?")
        chat.say("")
        assert [one.status for one in agent.actions()] == ["unknown"]
        chat.say("I have looked now", "did it happen?")
        assert "Good." in chat.say("y")
    assert [one.reason for one in agent.actions()] == ["resolved"]
