"""The tools that act on the agent's own records, and those that steer the loop."""

from typing import Annotated, Any

from perdure.actions.request import Request
from perdure.authority import approvals
from perdure.authority.policy import Need
from perdure.briefing import memory_text, profile
from perdure.documents import versions
from perdure.goals import proposals
from perdure.loop.base import Proposal
from perdure.loop.tools.base import Call, Expect, Invocation, action_proposal, builtin, checks_in
from perdure.memory import current, writes
from perdure.memory import recall as search
from perdure.store.tables import memories
from perdure.store.tables.memories import Filter
from perdure.system import ids

_RECALLED = 8


@builtin
def remember(
    call: Call,
    text: str,
    key: Annotated[str, "A name under which a later memory replaces this one."] = "",
    check: Annotated[dict[str, Any], "A check that proves it. With none it stays unverified."] = {},  # noqa: B006
    quote: Annotated[str, "In place of a check: the user's exact words that say it."] = "",
) -> Proposal:
    """Keep something for after this context ends."""
    ctx, checks = call.run.as_model, checks_in(check, "check")

    def keep() -> str:
        options = {"key": key or None, "check": checks[0] if checks else None, "quote": quote or None, "anchor": True}
        options |= {"source": "external"} if call.run.row.state.get("has_read_pages") else {}
        kept = writes.remember(ctx, call.label(text), **options, meta={"simulated": True} if call.simulated else None)
        if not memories.TABLE.get(ctx.store, kept.id):
            return str(kept.doubt)
        return "\n".join(filter(None, [memory_text.line(kept, ctx.agent.name), memory_text.about_quote(quote, kept)]))

    runs_commands = any(one.kind == "command" for one in checks)
    return call.look("remember", f"Remember: {text}", keep, needs=[Need("remember")], runs_commands=runs_commands)


@builtin
def recall(call: Call, query: str) -> Proposal:
    """Search your memories and past actions. An empty query lists what is known now."""
    ctx = call.run.as_model

    def look() -> str:
        if not query.strip():
            return profile.profile(ctx).text
        found = current.of(ctx, search.find(ctx, query, Filter(spaces=ctx.readable()), _RECALLED))
        return "\n".join(memory_text.line(one, ctx.agent.name) for one in found) or memory_text.NOTHING_FOUND

    return call.look("recall", f"Recall: {query}", look, needs=[Need("recall")])


@builtin
def sleep(call: Call, note: str, next: list[str] = ()) -> Proposal:  # type: ignore[assignment]
    """Leave a handover, and go on with an empty context and a briefing."""

    def hand_over() -> str:
        return f"Kept ({ids.short(versions.sleep(call.run.as_model, call.label(note), next).id)})."

    return call.look("sleep", "Sleep, and leave a handover", hand_over, needs=[Need("sleep")])


@builtin
def propose_goal(
    call: Call,
    text: str,
    done: Expect,
    anomaly: Annotated[str, "The id of a fact that drifted, or of a failure that repeats."],
    priority: Annotated[int, "1 to 5."] = 1,
) -> Proposal:
    """Propose another goal, because of an anomaly."""
    checks = checks_in(done, "done")

    def propose() -> str:
        goal = proposals.propose(call.run.as_model, call.label(text), checks, anomaly, priority)
        return f"The goal {ids.short(goal.id)} is {goal.status}: {goal.reason or 'accepted'}."

    # Its own `Need` is judged with the goal, which is what waits for approval.
    runs_commands = any(one.kind == "command" for one in checks)
    return call.look(
        "propose_goal", f"Propose a goal: {text}", propose, needs=[Need("remember")], runs_commands=runs_commands
    )


@builtin
def ask(call: Call, question: str) -> Proposal:
    """Ask the operator, and wait for the answer."""
    answer = Invocation("ask", question, lambda: "The operator says yes.", shown=approvals.QUESTION)
    request = Request(intent=call.intent(f"Question: {question}"), tool=answer, checks=[], key=call.key, approve=True)
    return action_proposal("ask", request, needs=[Need("ask")], is_question=True)


@builtin
def done(call: Call, summary: str = "") -> Proposal:
    """Say that the goal is reached, which runs its checks."""
    return Proposal(tool="done", intent=call.label("Says that it is done"), claims_done=True, said=summary)


@builtin
def say(call: Call, text: str = "") -> Proposal:
    """Answer the operator."""
    return Proposal(tool="say", intent=call.label("Answers"), said=text, answers=True)
