"""Functions as checks, values that are kept as digests, and what a recovered call is given."""

import asyncio
import hashlib
import random
from dataclasses import dataclass

import httpx2
import pytest

import perdure
from perdure import checks
from perdure.checks import digests

from support import python, store_bytes

TICKETS = {}


@dataclass
class Ticket:
    id: int
    title: str


def get_ticket(ticket_id):
    return TICKETS.get(ticket_id)


def test_a_check_takes_the_function_and_an_id_from_the_result(agent):
    def create(is_real):
        TICKETS.update({7: {"title": "Printer"}} if is_real else {})
        return {"id": 7 if is_real else 8}

    check = checks.Custom(get_ticket, args=["{result.id}"], at="title", equals="Printer")
    done = agent.act("Open", lambda: create(True), expect=check)
    assert (done.status, done.evidence[0].check) == ("verified", "custom get_ticket [7] at title")
    assert agent.act("Open", lambda: create(False), expect=check).status == "refuted"


def test_two_closures_of_one_name_each_read_their_own(agent):
    first, second = (checks.Custom(lambda value=value: value, equals=1) for value in (1, 2))
    assert [agent.act("Look", None, expect=one).status for one in (first, second)] == ["verified", "refuted"]


def test_a_model_cannot_name_any_function(agent):
    with pytest.raises(perdure.Forbidden, match="must name a registered one"):
        agent.restricted().remember("x", check={"custom": "os:getcwd", "function": "by name"})


CREATE = """
import json, os, pathlib, dataclasses, perdure
from perdure import checks
world = pathlib.Path("tickets.json")

@dataclasses.dataclass
class Ticket:
    id: int
    title: str

def list_tickets():
    return json.loads(world.read_text())

agent = perdure.open("default", embedder=None)
agent.wake()

@agent.tool(key="one", expect=lambda title: checks.Custom(READ, where={"title": title}), RECOVER)
def create(title) -> Ticket:
    world.write_text(json.dumps([*list_tickets(), {"id": 41, "title": title}]))
    os.kill(os.getpid(), 9)

print(create("Printer"), create("Printer"), len(list_tickets()))
"""


@pytest.mark.parametrize(
    ("read", "recover", "printed"),
    [
        ("list_tickets", "", "Ticket(id=41, title='Printer') Ticket(id=41, title='Printer') 1"),
        ("lambda: list_tickets()", "recover=lambda row: row['id']", "41 41 1"),
    ],
)
def test_a_create_that_was_killed_gives_its_caller_what_the_check_saw(home, read, recover, printed):
    (home / "tickets.json").write_text("[]")
    code = CREATE.replace("READ", read).replace("RECOVER", recover)
    assert python(code, home).code == -9
    again = python(code, home)
    assert again.out.strip() == printed, again.err


def test_a_replay_has_the_declared_type_and_stays_data_if_it_does_not_fit(agent):
    @agent.tool(key="typed")
    def create() -> list[Ticket]:
        return [Ticket(1, "Printer")]

    @agent.tool(key="untrue")
    def lie() -> Ticket:
        return {"number": 1}

    assert [create(), create(), lie(), lie()] == [[Ticket(1, "Printer")]] * 2 + [{"number": 1}] * 2


def test_act_gives_what_the_check_saw_only_if_it_is_asked_to(home, agent):
    def publish(version):
        (home / "VERSION").write_text(version)
        raise OSError

    plain = agent.act("Publish", lambda: publish("41"), expect="file VERSION equals=41")
    asked = agent.act("Publish", lambda: publish("42"), expect="file VERSION equals=42", recover=int)
    assert [(one.result, one.result_from_check) for one in (plain, asked)] == [(None, False), (42, True)]


def test_an_async_tool_and_its_async_check_share_one_client(agent, site):
    async def main():
        async with httpx2.AsyncClient() as client:

            async def status():
                loops.add(asyncio.get_running_loop())
                return (await client.get(site.url + "/")).status_code

            @agent.tool(expect=checks.Custom(status, at_least=200))
            async def visit():
                return await status()

            await visit(), await visit()

    loops = set()
    asyncio.run(main())
    assert ([one.status for one in agent.actions()], len(loops)) == (["verified"] * 2, 1)


LINK = "See https://files.example/a?token=9a8b7c6d5e4f3a2b1c"
LONG = "\n".join(hashlib.sha256(bytes([number % 256, number // 256])).hexdigest() for number in range(1_250))


@pytest.mark.parametrize("text", [LINK, LONG], ids=["link", "long"])
@pytest.mark.parametrize("matcher", ["equals", "contains"])
def test_a_sensitive_or_large_text_is_expected_by_its_digest(home, agent, text, matcher):
    def write(what):
        around = "" if matcher == "equals" else "ünd so "
        return lambda: (home / "note").write_text(f"{around}{what}{around}\n", newline="\r\n")

    check = checks.File("note", **{matcher: text})
    assert agent.act("Write", write(text[:-1] + "?"), expect=check).status == "refuted"
    assert agent.act("Write", write(text), expect=checks.parse(check.spec)).status == "verified"
    assert text[-18:].encode() not in store_bytes(home / ".perdure")


def test_a_digest_stands_in_a_row_and_for_a_whole_table(agent):
    rows = [{"id": number, "text": LINK if number == 3 else "short"} for number in range(5_000)]

    def status(**options):
        return agent.act("Look", None, expect=checks.Custom(lambda: rows, **options)).status

    assert [status(where={"text": LINK}, count=1), status(contains={"text": LINK}), status(equals=rows)] == [
        "verified"
    ] * 3
    assert [status(where={"text": LINK + "0"}), status(equals=rows[1:])] == ["refuted"] * 2


def test_a_search_by_digest_counts_as_a_search_by_text_does():
    chance = random.Random(1)
    for _ in range(300):
        text, part = ("".join(chance.choices("ab𝄞", k=chance.randint(1, most))) for most in (40, 4))
        assert digests.times_in(digests.of_text(part), text) == text.count(part)
