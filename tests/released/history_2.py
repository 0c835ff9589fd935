"""The same for what format 2 added, as the agent `newer`; and the program that finishes its work."""

import contextlib

import pytest

import perdure
from perdure import loop

BACKLOG = """
agent = "newer"

[[item]]
name = "first"
done = ["file first equals=first"]

[[item]]
name = "second"
after = ["first"]
done = ["file second equals=second"]
"""
CODER = ["sh", "-c", 'echo "$PERDURE_ITEM" >> "$PERDURE_ITEM"']


def _cancel(agent, number, *, works=True):
    orders = {number: "open"}

    def get_order(order_id: int):
        return {"status": orders[order_id]}

    def cancel_order(order_id: int):
        orders[order_id] = "cancelled" if works else "open"

    agent.tools([get_order, cancel_order], name="orders")[1](number)


def _order(agent):
    with agent.saga("order-7") as saga:
        charged, refunded = (f"file ledger contains={word}" for word in ("charged", "refunded"))
        saga.act(
            "Charge", "echo charged >> ledger", expect=charged, undo="echo refunded >> ledger", undo_expect=refunded
        )
        saga.act("Ship", "false", expect="file label", approve=True)


def write(project, store):
    (project / "backlog.toml").write_text(BACKLOG)
    (project / "units.py").write_text("def convert(x):\n    return str(x)\n")
    with perdure.open("newer", store=store, workspace=project, embedder=None) as agent:
        for number in range(3):
            _cancel(agent, number)
        with contextlib.suppress(perdure.Blocked):
            _order(agent)
        agent.remember("convert() returns text", key="convert", anchor=True)
        agent.remember("The lease runs on", expires="2199-01-01", meta={"team": "north"})
        agent.add_messages([{"role": "user", "content": "I live in Lisbon."}], thread="chat")
        agent.remember("Lives in Lisbon", key="city", quote="I live in Lisbon")
        assert loop.run(project / "backlog.toml", store=store, command=CODER, max_rounds=1).status != "done"
        agent.export(project.parent / "newer.bundle")


def its_memories_go_on(agent):
    assert [one.text for one in agent.memories(where={"team": "north"})] == ["The lease runs on"]
    assert "I live in Lisbon" in agent.profile().text
    (agent.workspace / "units.py").write_text("def convert(x):\n    return float(x)\n")
    assert "units.py" in agent.recall("convert", recheck=True)[0].doubt


def goes_on(project, store):
    with perdure.open("newer", store=store, workspace=project, embedder=None) as agent:
        its_memories_go_on(agent)
        with pytest.raises(perdure.Refuted):  # which takes the pairing's proof
            _cancel(agent, 3, works=False)
        (waiting,) = agent.actions("blocked")
        agent.approve(waiting.id)
        with pytest.raises(perdure.Refuted):
            _order(agent)
        assert (project / "ledger").read_text().split() == ["charged", "refunded"]
    report = loop.run(project / "backlog.toml", store=store, command=CODER, max_rounds=5)
    assert (report.status, report.resumed, (project / "first").read_text()) == ("done", True, "first\n")
