"""`perdure proxy` in front of a server that fails in every way, with real kills."""

import json
import os
import shutil
import signal
import sys
import tomllib

import pytest
from office import Office
from proxies import HELLO, Result, office_server, proxy

import perdure
from perdure import checks

from support import PERDURE, eventually, is_running, pid_in, run, store_bytes

QUICK = ("--in-flight", "0.1")


@pytest.fixture
def office(home):
    return Office(home)


@pytest.fixture
def client(home, office):
    with proxy(home, office_server(home), *QUICK) as started:
        yield started


def prove(client):
    for number in range(3):
        assert client("top_up", user_id="ana", amount=number + 1).status == "verified"


def test_reads_and_errors_pass_through_and_a_write_is_the_servers_own_result_with_a_verdict(client, agent, office):
    assert len(client.ask("tools/list", {})["result"]["tools"]) == 6
    assert client.ask("resources/list", {})["error"] == {"code": -32601, "message": "Method not found"}
    assert client("get_order", order_id="nope").whole == {
        "content": [{"type": "text", "text": "'nope' was not found"}],
        "isError": True,
    }
    assert agent.actions() == []
    done = client("set_cabin", order_id="o1", cabin="economy")
    verdict = {"id": agent.actions()[0].id, "status": "verified", "differs": []}
    assert done.whole == {"content": [{"type": "text", "text": "done"}], "_meta": {"perdure": verdict}}
    office.fault("refuse")
    refused = client("set_cabin", order_id="o2", cabin="economy")
    assert (refused.text, refused.is_error, refused.status) == (
        "this order cannot be cancelled today",
        True,
        "unchecked",
    )
    assert client("set_cabin", order_id="o2", cabin="economy").status == "verified"
    assert "The office is open" in client.log


def test_a_difference_is_one_added_line(client, office):
    office.fault("wrong")
    done = client("set_cabin", order_id="o1", cabin="economy")
    assert (done.is_error, done.verdict["differs"]) == (False, ["cabin"])
    own, added = done.text.splitlines()
    assert own == "done"
    assert "cabin: asked economy, the record shows business" in added


def test_a_silent_failure_is_an_error_that_says_what_was_seen_and_what_to_do(client, office):
    prove(client)
    office.fault("noop")
    failed = client("top_up", user_id="ana", amount=50)
    assert (failed.is_error, failed.status) == (True, "refuted")
    assert '"balance": 106' in failed.text
    assert "call it once more" in failed.text
    assert client("top_up", user_id="ana", amount=50).text == "156"


@pytest.mark.parametrize("fault", ["kill_before", "kill_after"])
def test_a_write_has_its_effect_once_when_the_proxy_is_killed(home, office, fault):
    with proxy(home, office_server(home), *QUICK) as first:
        prove(first)
        office.set(fault=fault, victim=first.process.pid)
        assert first("top_up", user_id="ana", amount=50) is None
    eventually(lambda: not is_running(pid_in(home / "server.pid")))
    with proxy(home, office_server(home), *QUICK) as second:
        again = second("top_up", user_id="ana", amount=50)
        assert (again.status, again.is_error, len(office.effects)) == ("verified", False, 4)
        assert "156" in again.text
        assert second("top_up", user_id="ana", amount=50).text == "206"


@pytest.mark.parametrize(
    "point", ["key.locked", "intent.committed", "attempt.returned", "verdict.writing", "verdict.committed"]
)
def test_no_crash_point_doubles_or_loses_a_write(home, office, point):
    with proxy(home, office_server(home), *QUICK, env={"PERDURE_CRASH_AT": f"{point}:4"}) as first:
        prove(first)
        assert first("top_up", user_id="ana", amount=50) is None
    with proxy(home, office_server(home), *QUICK) as second:
        assert (second("top_up", user_id="ana", amount=50).status, len(office.effects)) == ("verified", 4)


def test_a_killed_write_that_no_read_shows_is_unknown_until_the_operator_says(home, office, cli):
    with proxy(home, office_server(home), *QUICK) as first:
        office.set(fault="kill_after", victim=first.process.pid)
        assert first("send_mail", user_id="ana", text="Hello") is None
    with proxy(home, office_server(home), *QUICK) as second:
        again = second("send_mail", user_id="ana", text="Hello")
        assert (again.status, again.is_error, office.effects) == ("unknown", True, ["send_mail"])
        assert "Do not call it again" in again.text
        assert cli("resolve", again.verdict["id"], "--happened").code == 0
        assert "not repeated" in second("send_mail", user_id="ana", text="Hello").text
    assert office.effects == ["send_mail"]


@pytest.mark.parametrize(
    ("fault", "status"), [("kill_after", "verified"), ("kill_before", "refuted"), ("hang", "refuted")]
)
@pytest.mark.slow(both_stores=True)
def test_a_server_that_dies_or_hangs_in_a_write_is_started_again_to_look(home, office, fault, status):
    with proxy(home, office_server(home), *QUICK, "--timeout", "2") as client:
        prove(client)
        first = pid_in(home / "server.pid")
        office.fault(fault)
        assert client("top_up", user_id="ana", amount=50).status == status
        assert not is_running(first)
        if status == "refuted":
            assert client("top_up", user_id="ana", amount=50).status == "verified"
    assert len(office.effects) == 4


@pytest.mark.sqlite
def test_a_write_with_no_answer_and_no_verdict_on_record_is_never_said_not_to_have_been_attempted(home, client, office):
    office.fault("hang")
    number = client.send("tools/call", {"name": "send_mail", "arguments": {"user_id": "ana", "text": "Hello"}})
    eventually(lambda: "fault" not in office.load())
    shutil.rmtree(home / ".perdure")
    os.kill(pid_in(home / "server.pid"), signal.SIGKILL)
    told = Result(client.answer_to(number)["result"])
    assert told.is_error and "could not record the call" in told.text and "It may have happened" in told.text


def test_an_answer_that_is_nonsense_is_an_error_for_a_read_and_a_look_for_a_write(client, office):
    office.set(garble="get_order")
    answer = client.ask("tools/call", {"name": "get_order", "arguments": {"order_id": "o1"}})
    assert "its answer was not valid JSON" in answer["error"]["message"]
    office.set(garble="top_up")
    assert (client("top_up", user_id="ana", amount=5).status, office.effects) == ("verified", ["top_up"])


def test_nonsense_from_the_client_is_refused_and_stops_nothing(client, office):
    client.process.stdin.write('{"cut\n[1]\n\n')
    client.tell({"method": "tools/call", "params": {"name": "ship", "arguments": {"order_id": "o1"}}})
    assert client.ask("tools/call", {"name": "ship", "arguments": [1]})["error"]["code"] == -32602
    assert [one["error"]["code"] for one in client.heard] == [-32700, -32600]
    assert client("ship", order_id="o2").status == "verified"
    assert office.effects == ["ship"]


def test_a_write_that_the_client_gave_up_on_is_taken_over_by_its_retry(client, agent, office):
    prove(client)
    office.fault("noop")  # so that it is still being looked at when the client cancels
    call = {"name": "top_up", "arguments": {"user_id": "ana", "amount": 50}}
    number = client.send("tools/call", call)
    eventually(lambda: "fault" not in office.load())
    client.tell({"method": "notifications/cancelled", "params": {"requestId": number}})
    assert client("top_up", **call["arguments"]).status == "verified"
    assert (len(agent.actions()), len(office.effects), client.heard) == (4, 4, [])


@pytest.mark.parametrize(
    ("server", "error"),
    [
        (["no-such-server"], "could not be started: No such file"),
        (["sh", "-c", "echo 'no config' >&2; exit 3"], "ended with exit 3; it last printed: no config"),
        (["sh", "-c", "printf 'Error: no module\\n  at load\\nNode.js v20' >&2; exit 1"], "printed: Error: no module"),
        (["sh", "-c", "echo hello; sleep 60"], "gave no answer in 0.5 seconds; it last printed: hello"),
    ],
)
def test_a_server_that_does_not_start_is_named_to_the_client_and_the_operator(home, server, error):
    with proxy(home, server, "--timeout", "0.5", greet=False) as client:
        assert error in client.ask("initialize", HELLO)["error"]["message"]
        assert client.process.wait(30) == 2
        assert error in client.log
    by_hand = run([*PERDURE, "proxy", "--timeout", "0.5", "--", *server], home)
    assert (by_hand.code, error in by_hand.err) == (2, True)


def test_the_server_ends_when_the_proxy_does(home, office):
    with proxy(home, office_server(home)) as client:
        server = pid_in(home / "server.pid")
    assert (client.process.returncode, is_running(server)) == (0, False)


def explain(home, *options):
    ran = run([*PERDURE, "proxy", "--explain", *options, "--", *office_server(home)], home)
    assert ran.code == 0, ran.err
    return ran.out


@pytest.mark.slow(both_stores=True)
def test_explain_prints_a_plan_that_can_be_edited_and_passed_back(home, office):
    text = explain(home)
    assert not (home / ".perdure").exists()
    tools = tomllib.loads(text)["tools"]
    assert tools["get_order"] == {"kind": "read"}
    assert tools["ship"]["pairings"][0] == {"read": "get_order", "args": {"order_id": "{order_id}"}, "proven": False}
    before, _, after = text.partition("[tools.ship]")
    after = after.replace("proven = false", "proven = true", 1)
    edited = f"{before}[tools.ship]{after}".replace(
        '[tools.send_mail]\nkind = "write"\napprove = false', "[tools.send_mail]\napprove = true"
    )
    (home / "plan.toml").write_text(edited, "utf-8-sig", newline="\r\n")
    with proxy(home, office_server(home), "--plan", "plan.toml") as client:
        office.fault("noop")
        assert client("ship", order_id="o1").status == "refuted"
        assert client("send_mail", user_id="ana", text="Hello").status == "blocked"
    assert office.effects == []


def test_a_plan_that_names_an_unknown_tool_is_refused(home, office):
    (home / "plan.toml").write_text("[tools.shipp]\napprove = true")
    ran = run([*PERDURE, "proxy", "--plan", "plan.toml", "--", *office_server(home)], home)
    assert (ran.code, ran.out) == (2, "")
    assert "the plan names the tool `shipp`, and there is none; did you mean `ship`?" in ran.err


def test_proof_is_kept_between_runs_and_lost_when_a_schema_changes(home, office, cli):
    def is_proven():
        return tomllib.loads(explain(home))["tools"]["top_up"]["pairings"][0]["proven"]

    with proxy(home, office_server(home)) as client:
        prove(client)
        client("send_mail", user_id="ana", text="Hello")
    assert is_proven()
    assert "office  75% of 4 writes checked; 1 of 7 writing tools proven" in cli("status").out
    office.set(more_parameters={"top_up": {"currency": {"type": "string"}}}, fault="noop")
    assert not is_proven()
    with proxy(home, office_server(home)) as client:
        assert client("top_up", user_id="ana", amount=5).status == "unchecked"
    assert cli("status", "--json").json["toolsets"] == [
        {"name": "office", "tools": 7, "proven": 0, "calls": 5, "checked": 3}
    ]


def test_another_process_rechecks_a_fact_through_the_proxy_and_then_without_it(home, office, cli):
    with proxy(home, office_server(home), env={"SHOP_KEY": "k3y-0f-the-sh0p"}) as client:
        client("set_cabin", order_id="o1", cabin="economy")
        server = pid_in(home / "server.pid")
        office.edit("o1", cabin="first")
        assert '"cabin": "first"' in run([*PERDURE, "recall", "order cabin", "--kind", "fact"], home).out
        assert pid_in(home / "server.pid") == server
    office.edit("o1", cabin="cargo")
    assert "cargo" in run([*PERDURE, "wake"], home).out
    assert b"k3y-0f-the-sh0p" not in store_bytes(home / ".perdure")
    eventually(lambda: not is_running(pid_in(home / "server.pid")))


def test_a_server_that_is_started_again_without_a_variable_proves_no_absence(home, office):
    with proxy(home, office_server(home), env={"SHOP_KEY": "k3y-0f-the-sh0p"}) as client:
        client("create_ticket", title="Printer")
    office.set(tickets=[])
    assert "not rechecked" in run([*PERDURE, "wake"], home).out
    assert "not rechecked" not in run([*PERDURE, "wake"], home, {"SHOP_KEY": "k3y-0f-the-sh0p"}).out


def test_replies_are_masked_in_the_store_and_whole_for_the_client(home, client, office):
    office.edit("o1", note="password=hunter2hunter2")
    assert "hunter2hunter2" in client("get_order", order_id="o1").text
    assert (
        client("cancel_order", order_id="o1", reason="token=9a8b7c6d5e4f3a2b " + "long " * 30_000).status == "verified"
    )
    stored = store_bytes(home / ".perdure")
    assert (b"hunter2" in stored, b"9a8b7c6d5e4f3a2b" in stored, b"long " * 2_000 in stored) == (False, False, False)


def test_a_written_check_calls_a_read_of_a_server_in_the_settings(home, agent, office):
    (home / ".perdure" / "settings.toml").write_text(f"[mcp.office]\ncommand = {json.dumps(office_server(home))}")

    def ticket(**options):
        return checks.Mcp("office", tool="get_ticket", args={"ticket_id": "{result.id}"}, at="title", **options)

    assert (
        agent.act("Open", lambda: office.create_ticket("Printer"), expect=ticket(equals="Printer")).status == "verified"
    )
    office.fault("noop")
    assert agent.act("Open", lambda: office.create_ticket("Lamp"), expect=ticket()).status == "refuted"
    spelled = "mcp office tool=get_order args.order_id=o1 at=status equals=open"
    assert agent.remember("It is open", check=spelled).status == "verified"
    for check, why in [("mcp office tool=ship args.order_id=o1", "may write"), ("mcp shop tool=a", "no MCP server")]:
        assert why in agent.act("Look", None, expect=check).evidence[0].seen
    with pytest.raises(perdure.Forbidden, match="no rule allows `mcp`"):
        agent.restricted().remember("It is open", check=spelled)
    assert office.effects == ["create_ticket"]


def test_a_written_check_takes_no_empty_reply_and_no_refusal_for_the_record(home, agent, office):
    (home / ".perdure" / "settings.toml").write_text(f"[mcp.office]\ncommand = {json.dumps(office_server(home))}")

    def outcome(reply, **options):
        office.set(reply=reply)
        return agent.act("Look", None, expect=checks.Mcp("office", tool="list_tickets", **options)).evidence[0].outcome

    assert [outcome(reply) for reply in ("[]", " ", "null", "false", "No tickets found.")] == ["failed"] * 5
    assert outcome("No tickets found for Printer", contains="Printer") == outcome("[]", exists=True) == "failed"
    assert outcome("Service unavailable") == outcome("Access denied", contains="Printer") == "unreadable"
    assert outcome('["Printer"]') == outcome("0") == outcome("[]", count=0) == "held"
    assert outcome("Ticket not found", exists=False) == outcome("Access denied", equals="Access denied") == "held"


@pytest.mark.parametrize("words", [[], ["--url", "ftp://a"], ["--url", "http://a", "--", sys.executable]])
def test_it_takes_one_server(cli, words):
    assert cli("proxy", *words).code == 2
