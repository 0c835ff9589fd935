"""What a session hands back, and where its large items go."""

import asyncio
import base64
import json
import random
from contextlib import closing

import pytest
from agents import Agent, Runner, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message

import perdure
from perdure.integrations.openai_agents import Session

from support import store_bytes

set_tracing_disabled(True)

KEY = "sk-abcdefghij0123456789ABCD"
# With letters that have the shape of a key, as a photo's will now and then.
PIXELS = "/AIza" + "Sy0" * 13 + base64.b64encode(random.Random(1).randbytes(900_000)).decode()
NOTE = "The quokka sleeps behind the boathouse"
PHOTO = {
    "role": "user",
    "content": [
        {"type": "input_text", "text": NOTE},
        {"type": "input_image", "detail": "auto", "image_url": f"data:image/jpeg;base64,{PIXELS}"},
    ],
}


def add(agent, *items):
    asyncio.run(Session(agent, "chat").add_items([*items]))


def items(agent):
    return asyncio.run(Session(agent, "chat").get_items())


def blobs(agent):
    return [data for (data,) in agent._ctx.store.query("SELECT data FROM blobs")]


def test_a_run_gets_back_what_it_gave_and_the_store_gets_no_credential(agent):
    session, seen = Session(agent, "chat", session_settings={"limit": 50}), []
    thinking = {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": f"Use {KEY}"}]}
    output = {"role": "user", "content": json.dumps({"user": "ann", "password": None}, separators=(",", ":"))}
    given = [PHOTO, output, {"role": "user", "content": f"My key is {KEY}"}]

    def note(history, new):
        seen.append(history)
        return history + new

    bot = Agent("bot", model=ScriptedModel([[assistant_message("One")], [assistant_message("Two")]]))
    asyncio.run(Runner.run(bot, given, session=session))
    asyncio.run(Runner.run(bot, "More", session=session, run_config={"session_input_callback": note}))
    assert seen[0][:3] == given
    asyncio.run(session.add_items([thinking]))
    assert asyncio.run(session.pop_item()) == thinking
    assert items(agent)[0] == PHOTO and items(agent)[2]["content"] == "My key is [masked]"
    assert KEY.encode() not in store_bytes(agent.store)


@pytest.mark.parametrize("item", [{"user": "ann", "password": None}, {"output": '{"user":"ann","password":null}'}])
def test_a_null_password_is_stored_unchanged(agent, item):
    add(agent, item)
    assert items(agent) == [item]


def test_settings_may_be_a_dict(agent):
    add(agent, {"content": "one"}, {"content": "two"})
    assert asyncio.run(Session(agent, "chat", session_settings={"limit": 1}).get_items()) == [{"content": "two"}]
    with pytest.raises(perdure.BadInput, match="limt"):
        Session(agent, "chat", session_settings={"limt": 1})


def test_a_large_text_is_masked_in_its_blob(agent):
    add(agent, {"content": "word " * 30_000 + KEY})
    assert len(blobs(agent)) == 1 and items(agent) == [{"content": "word " * 30_000 + "[masked]"}]


@pytest.mark.parametrize("way", ["pop", "clear", "entry", "memory", "scope", "agent"])
def test_a_photo_is_a_blob_that_goes_with_its_item(agent, way):
    ana = agent.scoped("ana")
    add(ana, PHOTO)
    (blob,) = blobs(agent)
    with perdure.open("other", store=agent.store, embedder=None) as other:
        add(other, PHOTO)
        chat = ana.conversation("chat")
        {
            "pop": chat.pop,
            "clear": chat.clear,
            "entry": lambda: ana.forget(chat.entries()[0].id),
            "memory": lambda: ana.forget(ana.remember(NOTE)),
            "scope": lambda: agent.forget(scope="ana"),
            "agent": lambda: agent.delete(confirm=agent.delete().confirmation),
        }[way]()
        assert items(other) == [PHOTO] and len(blobs(other)) == 1 and blob not in blobs(other)


def test_a_photo_outlasts_pruning_and_a_backup(agent, home, tmp_path, cli):
    add(agent, PHOTO)
    (home / "a.txt").write_text("a")
    agent.checkpoint()
    agent.prune_checkpoints(keep=0, older_than=0)
    assert items(agent) == [PHOTO] and len(blobs(agent)) == 1
    with closing(perdure.open(agent.name, store=agent.backup(tmp_path / "copy"), embedder=None)) as copy:
        assert items(copy) == [PHOTO]


def test_a_bundle_carries_a_session_only_when_asked(agent, tmp_path):
    add(agent, PHOTO, {"content": "two"})
    agent.export(plain := tmp_path / "plain")
    agent.export(first := tmp_path / "first", conversations=True)
    add(agent, {"content": "three"})
    agent.export(second := tmp_path / "second", conversations=True)
    with perdure.open(agent.name, store=tmp_path / "far", embedder=None) as far:
        far.import_bundle(plain)
        assert items(far) == []
        assert far.import_bundle(first).added == {"entry": 2} and items(far) == [PHOTO, {"content": "two"}]
        assert far.import_bundle(second).added == {"entry": 1} and items(far) == items(agent)
        add(far, {"content": "here"})
        add(agent, {"content": "there"})
        agent.export(third := tmp_path / "third", conversations=True)
        assert "both stores" in far.import_bundle(third).conflicts[0] and items(far)[-1] == {"content": "here"}
        far.conversation("chat").clear()
        assert far.import_bundle(second).added == {} and blobs(far) == []
