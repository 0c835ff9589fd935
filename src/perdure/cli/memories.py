"""Commands that write, find and erase memories."""

import json
from collections.abc import Callable
from typing import Annotated, Any

from perdure.agent import Agent
from perdure.briefing import memory_text
from perdure.cli import output, render
from perdure.cli.arguments import Id, Text, argument, flag, given, holder_of, option, parse_checks
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput
from perdure.memory import reads, user_words, writes
from perdure.records import Memory, Receipt
from perdure.system import clock, ids, values
from perdure.system.text import count

commands = Commands()


Key = Annotated[str | None, option("KEY", "What it is about; a key has one live memory.")]
Value = Annotated[str | None, option("VALUE", "Its value, as text.")]
Kind = Annotated[str, option("KIND", "fact, observation, event, decision, lesson, preference or work.")]
CheckLine = Annotated[str | None, option("CHECK", "What proves it, like 'file VERSION equals=42'.")]
Because = Annotated[list[str] | None, option("ID", "A memory that it rests on.")]
Rebind = Annotated[bool, flag("--rebind", "Replace the key's memory, whatever probe it is bound to.")]
Kinds = Annotated[list[str] | None, option("KIND", "Only this kind.")]
Statuses = Annotated[list[str] | None, option("STATUS", "Only this status. Default: the live ones.")]
_REASONS = 10
AsOf = Annotated[str | None, option("TIME", "What was live at this ISO 8601 time.")]
Where = Annotated[list[str] | None, option("NAME=VALUE", "Only with this in its meta. Or conditions as JSON.")]
Thread = Annotated[str | None, option("NAME", "Only from this conversation.")]
Since = Annotated[str | None, option("TIME", "Only from this ISO 8601 time on, or from an age like 7d.")]
Until = Annotated[str | None, option("TIME", "Only up to this time or age.")]
Meta = Annotated[list[str] | None, option("NAME=VALUE", "A label to find it by. Or several as JSON.")]
Expires = Annotated[str | None, option("TIME", "When it ends: an ISO 8601 time, or a duration like 7d.")]


def _table(written: list[str] | None, name: str, read: Callable[[str], Any] = str) -> dict[str, Any] | None:
    table: dict[str, Any] = {}
    for one in written or ():
        field, equals, value = one.partition("=")
        if one.lstrip().startswith("{"):
            fields = values.table(one, name)
        elif field and equals:
            fields = {field: read(value)}
        else:
            raise BadInput(f"{name} takes NAME=VALUE or a JSON object, not {one!r:.80}")
        if twice := table.keys() & fields:
            raise BadInput(f"{name} names `{min(twice):.80}` twice")
        table |= fields
    return table or None


def _text_or_value(text: str) -> Any:
    """A shell cannot tell 42 from "42", so either matches."""
    try:
        return {"$in": [text, values.plain(json.loads(text), "--where", strict=True)]}
    except (ValueError, RecursionError, BadInput):
        return text


def _word(word: user_words.Word) -> None:
    text = word.text + (f" [{word.key}]" if word.key else "")
    output.line(output.badge("stated"), text, (f"  all projects  {ids.short(word.id)}", "dim"))


def _word_fields(word: user_words.Word) -> dict[str, Any]:
    return word._asdict() | {"path": str(word.path), "told_at": clock.moment(word.told_at)}


def _written(call: Invocation, agent: Agent, memory: Memory) -> int:
    def shown() -> None:
        render.memory(memory)
        if memory.key is not None and (live := agent.get(memory.key, recheck=True)) and live.id != memory.id:
            output.line("The key has instead:")
            render.memory(live)

    call.show(memory, shown)
    return 1 if memory.status == "refuted" else 0


@commands
def remember(
    call: Invocation,
    text: Text,
    key: Key = None,
    value: Value = None,
    check: CheckLine = None,
    quote: Annotated[str | None, option("WORDS", "The user's own words for it, which make it stated.")] = None,
    kind: Kind = "fact",
    because: Because = None,
    source: Annotated[str | None, option("SOURCE", "Lower its source to import or external.")] = None,
    occurred: Annotated[str | None, option("TIME", "When it happened, in ISO 8601.")] = None,
    thread: Annotated[str | None, option("NAME", "The conversation that it belongs to.")] = None,
    speaker: Annotated[str | None, option("NAME", "Who said it.")] = None,
    fresh_for: Annotated[str | None, option("TIME", "Doubt it if it cannot be rechecked for this long.")] = None,
    meta: Meta = None,
    expires: Expires = None,
    rebind: Rebind = False,
    anchor: Annotated[bool, flag("--anchor", "Doubt it when the code that it names changes.")] = False,
) -> int:
    """Store the agent's own claim: verified if its check holds, else unverified or refuted."""
    proof = None if check is None else parse_checks([check], "--check")[0]
    text, agent = given(text), call.agent()
    details: dict[str, Any] = {"occurred": occurred, "thread": thread, "speaker": speaker, "fresh_for": fresh_for}
    details |= {"meta": _table(meta, "--meta"), "expires": expires}
    memory = agent.remember(
        text,
        key=key,
        value=value,
        check=proof,
        quote=quote,
        kind=kind,
        because=because or (),
        source=source,
        anchor=anchor,
        rebind=rebind,
        **details,
    )
    if note := memory_text.about_quote(quote, memory):
        output.note(note)
    return _written(call, agent, memory)


@commands.for_operator
def tell(
    call: Invocation,
    text: Text,
    key: Key = None,
    value: Value = None,
    kind: Kind = "fact",
    because: Because = None,
    meta: Meta = None,
    expires: Expires = None,
    rebind: Rebind = False,
    user: Annotated[bool, flag("--user", "Tell it to your agents in all your projects.")] = False,
) -> int:
    """Give the agent the operator's word, which every briefing then carries."""
    if user:
        if because or rebind or call.named_scope or call.named_agent:
            raise BadInput("--user is for every project, so it takes no --because, --rebind, --agent or --scope")
        if meta or expires:
            raise BadInput("--user takes no --meta or --expires")
        word = user_words.tell(given(text), kind=kind, key=key, value=value)
        call.show(_word_fields(word), lambda: _word(word))
        return 0
    text, agent = given(text), call.agent()
    details: dict[str, Any] = {"because": because or (), "meta": _table(meta, "--meta"), "expires": expires}
    return _written(call, agent, agent.tell(text, key=key, value=value, kind=kind, rebind=rebind, **details))


@commands
def made(
    call: Invocation,
    path: Annotated[str, argument("PATH", "The file, from the workspace.")],
    text: Annotated[str | None, argument("[TEXT]", "What it is.")] = None,
) -> int:
    """Record a file that the agent made, by its path and hash."""
    agent = call.agent()
    return _written(call, agent, agent.made(path, text))


def _filters(kind: list[str] | None, status: list[str] | None, where: list[str] | None, **more: Any) -> dict[str, Any]:
    every = {"kind": kind or None, "status": status or None, "where": _table(where, "--where", _text_or_value), **more}
    return {name: one for name, one in every.items() if one is not None}


@commands
def recall(
    call: Invocation,
    query: Annotated[str, argument("QUERY")],
    limit: Annotated[int, option("N", "How many.", "--limit", "-n")] = 10,
    kind: Kinds = None,
    status: Statuses = None,
    as_of: AsOf = None,
    where: Where = None,
    thread: Thread = None,
    since: Since = None,
    until: Until = None,
    min_score: Annotated[float, option("SCORE", "Leave out what scores less, from 0 to 1.")] = 0,
    rerank: Annotated[bool, flag("--rerank", "Order the best again with a local model.")] = False,
) -> None:
    """Search memories, best first."""
    filters, found = _filters(kind, status, where, as_of=as_of, thread=thread, since=since, until=until), []
    if ctx := call.existing():
        allowed = reads.filter_of(ctx, **filters)
        found = reads.search(ctx, query, allowed, limit, min_score=min_score, rerank=rerank, recheck=True)
    call.show_each(found, render.memory, "Nothing found.")


@commands
def memories(
    call: Invocation,
    kind: Kinds = None,
    status: Statuses = None,
    as_of: AsOf = None,
    where: Where = None,
    thread: Thread = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int | None, option("N", "How many. Default: all.", "--limit", "-n")] = None,
    after: Annotated[str | None, option("ID", "Start after this memory, the last of the page before.")] = None,
    user: Annotated[bool, flag("--user", "List what you have told all your projects.")] = False,
) -> None:
    """List memories, oldest first. `--status pending` lists those to review."""
    filters = _filters(kind, status, where, as_of=as_of, thread=thread, since=since, until=until)
    if user:
        if filters or after or limit is not None:
            raise BadInput("--user takes no --kind, --status or --as-of, and no other filter or page")
        words, faults = user_words.read()
        call.show_each(map(_word_fields, words) if call.json else words, _word, "Nothing is told for all projects.")
        for fault in faults:
            output.note(fault)
        return
    ctx = call.existing(read_only=True)
    found = [*reads.every(ctx, reads.filter_of(ctx, **filters), limit=limit, after=after, recheck=True)] if ctx else []
    call.show_each(
        found, render.memory, "No more memories." if after else "No memories match." if filters else "No memories."
    )
    if found and len(found) == limit and not call.json:
        output.note(f"For the next page, add --after {ids.short(found[-1].id)}")


@commands
def get(call: Invocation, key: Annotated[str, argument("KEY")], as_of: AsOf = None) -> int:
    """Show the live memory for a key. Exits with 1 if there is none."""
    ctx = call.existing()
    memory = Agent(ctx).get(key, as_of=as_of, recheck=True) if ctx else None
    call.show(memory, lambda: render.memory(memory) if memory else output.line(f"Nothing is known for {key}."))
    return 0 if memory else 1


@commands
def verify(
    call: Invocation, id: Id, check: Annotated[str, option("CHECK", "What proves it, like 'file VERSION equals=42'.")]
) -> int:
    """Put an unverified memory to a check, which it keeps. Exits with 1 if it is refuted."""
    proof, agent = parse_checks([check], "--check")[0], Agent(holder_of(call, id))
    return _written(call, agent, agent.verify(id, proof))


@commands
def recheck(
    call: Invocation,
    id: Annotated[str | None, argument("[ID]", "Only this memory, whatever its check.")] = None,
    with_commands: Annotated[bool, flag("--commands", "Also run command and custom checks.")] = False,
) -> None:
    """Run the probes of live facts again, and show what changed."""
    ctx = call.existing() if id is None else holder_of(call, id)
    changed, unread = writes.recheck(ctx, id, commands=with_commands) if ctx else ([], [])
    call.show_each(changed, render.memory, "Nothing that could be read has changed." if unread else "Nothing changed.")
    if unread and not call.json:
        output.line((f"{count(len(unread), 'fact')} not rechecked:", "yellow"))
        reasons = list(dict.fromkeys(f"  {one.evidence['check']}: {one.evidence['seen']}" for one in unread))
        for reason in reasons[:_REASONS] + ["  …"] * (len(reasons) > _REASONS):
            output.line(reason)


@commands
def retract(call: Invocation, id: Id) -> None:
    """Mark a memory as refuted, and show what is in doubt because of it."""
    fallen = Agent(holder_of(call, id)).retract(id)
    if not call.json:
        output.line(f"Retracted {id}." + (" Now in doubt:" if fallen else ""))
    call.show_each(fallen, render.memory, "Nothing rested on it.")


@commands.for_operator
def forget(
    call: Invocation,
    id: Annotated[str | None, argument("[ID]", "A memory, action, message or document.")] = None,
    user: Annotated[bool, flag("--user", "Withdraw a word that you told all your projects.")] = False,
) -> None:
    """Erase a memory, or with --scope and no id a whole scope, from every file of the store."""
    if user:
        if id is None:
            raise BadInput("give the id of the word; `perdure memories --user` lists them")
        word = user_words.withdraw(id)
        call.say(_word_fields(word), f"Withdrawn from all projects: {word.text}")
        return
    if id is None and call.named_scope is None:
        raise BadInput("give the id of a memory, or --scope SCOPE to erase all of a scope")
    receipt = (
        Agent(call.known()).forget(scope=call.named_scope) if id is None else Agent(holder_of(call, id)).forget(id)
    )
    call.show(receipt, lambda: _receipt(receipt))


def _receipt(receipt: Receipt) -> None:
    erased = [count(len(receipt.memories), "memory", "memories")] if receipt.memories else []
    erased += [f"the details of {count(len(receipt.actions), 'action')}"] if receipt.actions else []
    erased += map(ids.short, receipt.others)
    output.line(f"Erased {' and '.join(erased)}." if erased else "There was no memory or action there to erase.")
    for label, listed in (("Now in doubt", receipt.in_doubt), ("Its text is still quoted in", receipt.still_quoted_in)):
        if listed:
            output.line(f"{label}: {', '.join(map(ids.short, listed))}")
    output.line("Out of reach:")
    for place in receipt.cannot_reach:
        output.line(f"  - {place}")


@commands.for_operator
def prune(
    call: Invocation,
    older_than: Annotated[str, option("TIME", "Such as 90d.")],
    all_scopes: Annotated[bool, flag("--all-scopes", "In every scope of the agent.")] = False,
) -> None:
    """Delete old events and journal payloads that no live memory needs."""
    counts = Agent(call.known()).prune(older_than, all_scopes=all_scopes)
    pruned = f"Pruned {count(counts['events'], 'event')} and {count(counts['journal_payloads'], 'journal payload')}."
    if expired := counts.get("expired"):
        pruned += f" Deleted {count(expired, 'expired memory', 'expired memories')}."
    call.say(counts, pruned)


@commands.for_operator
def reindex(call: Invocation) -> int:
    """Give every memory a vector from the current embedder."""
    counts = Agent(call.known()).reindex()
    call.say(counts, f"Embedded {counts['embedded']:,}; failed on {counts['failed']:,}.")
    return 1 if counts["failed"] else 0


@commands.for_operator
def grant(
    call: Invocation,
    reader: Annotated[str, argument("READER", "The other agent.")],
    revoke: Annotated[bool, flag("--revoke", "Take the grant back.")] = False,
) -> None:
    """Let another agent read this agent's memories in this scope."""
    agent = Agent(call.known())
    (agent.revoke if revoke else agent.grant)(reader)
    what = f"the {'memories in the scope ' + agent.scope if agent.scope else 'unscoped memories'} of {agent.name}"
    document = {"agent": agent.name, "scope": agent.scope, "reader": reader, "granted": not revoke}
    call.say(document, f"{reader} {'no longer reads' if revoke else 'now reads'} {what}.")


@commands.for_operator
def share(
    call: Invocation,
    chosen: Annotated[
        list[str] | None, argument("[ID]...", "Default: all that have a check or anchors, or that you told it.")
    ] = None,
    dry_run: Annotated[bool, flag("--dry-run", "Show the files, and write none.")] = False,
) -> None:
    """Write memories as files for your team to commit. Another clone takes them in when it wakes."""
    from perdure.sharing import files, writing

    ctx = holder_of(call, chosen[0]) if chosen else call.known(or_only=True)
    shared = writing.share(ctx, chosen or None, dry_run=dry_run)

    def shown() -> None:
        for one in shared:
            what = f"{files.FOLDER}/{one.path.name}" if one.path else one.why
            output.line(f"{ids.short(one.memory)}  {'would be ' * dry_run}{one.change}: {what}")
        if not shared:
            output.line("No memory has a check or anchors, or was told by you. Give the id of any other.")
        elif not dry_run and any(one.change in ("created", "changed") for one in shared):
            output.line(f"Read the files, then commit {files.folder_of(ctx)}.")

    call.show(
        [
            {"memory": one.memory, "path": one.path and str(one.path), "change": one.change, "why": one.why}
            for one in shared
        ],
        shown,
    )
