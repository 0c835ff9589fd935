"""`perdure handoff`."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.cli import imports, output
from perdure.cli.agents import Confirm
from perdure.cli.arguments import Id, argument, flag, holder_of, option
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import Forbidden, NotFound
from perdure.records import Arrival, Handoff, Manifest
from perdure.store.tables import agents
from perdure.system import clock, ids, settings, values
from perdure.system.text import count
from perdure.transfer.handoff import history
from perdure.transfer.handoff.receive import receive as take_in

commands = Commands("handoff", "Move an agent between two stores.")

Envelope = Annotated[str, argument("FILE", "The envelope.")]
Workspace = Annotated[str | None, option("FOLDER", "The agent's workspace. Default: the store's parent.")]
Scopes = Annotated[list[str] | None, option("SCOPE", "Take the admitted memories of this scope. No others cross.")]
Include = Annotated[list[str] | None, option("PATH", "Take this file or folder even if the screen flags it.")]
Exclude = Annotated[list[str] | None, option("PATH", "Leave this file or folder out.")]
Everything = Annotated[bool, flag("--all", "List every record and file, however many there are.")]

_SHOWN = 12
_MEANINGS = {
    "sent": "it left for {to}",
    "back": "it came back from {to}",
    "received": "it came here, and can be returned",
    "returned": "it went back to the store that sent it",
    "reclaimed": "the operator took it back with no return",
}
_RECLAIMING = (
    "This lets the agent act here again, with no word from the other store. If it acted there, or its envelope is "
    "received later, two stores act as one agent and effects can happen twice. If only the envelope is lost, "
    "`handoff send FILE` or `handoff return FILE` writes it again."
)


def _folder(workspace: str | None) -> Path | None:
    if workspace is not None and not settings.folder_path(workspace, "the workspace").is_dir():
        raise NotFound(f"the workspace {workspace} does not exist")
    return None if workspace is None else settings.folder_path(workspace, "the workspace")


def _existing(call: Invocation, workspace: str | None = None) -> Context:
    ctx = call.known(or_only=True)
    return Context(ctx.store, ctx.agent, _folder(workspace) or ctx.workspace, ctx.role, ctx.scope, ctx.meaning)


def _agreed(call: Invocation, question: str, token: str) -> bool:
    if call.json:
        return False
    if not call.can_ask():
        output.line(f"Nothing has changed. To go on, run the same command with:  --confirm {token}")
        return False
    if not (agreed := call.agrees(question)):
        output.line("Nothing has changed.")
    return agreed


@commands.for_operator
def invite(call: Invocation, path: Annotated[str, argument("FILE")]) -> None:
    """Write an invitation, with which a store that cannot reach this one sends it one agent."""

    key = history.write(call.store(create=True), path)
    said = f"Wrote {path}, which is as secret as a password. In the other store:  perdure handoff send FILE --to {path}"
    call.say({"handoff": key, "path": path}, said)


@commands.for_operator
def send(
    call: Invocation,
    path: Envelope,
    to: Annotated[
        str | None, option("STORE", "The other store's folder or URL, or the file of its invitation.")
    ] = None,
    memory_of: Scopes = None,
    include: Include = None,
    exclude: Exclude = None,
    workspace: Workspace = None,
    everything: Everything = False,
    confirm: Confirm = None,
) -> int:
    """Review what would cross, then fence the agent here and write its envelope. A review alone exits with 4."""
    go = partial(Agent(_existing(call, workspace)).handoff.send, path, to=to, **_chosen(memory_of, include, exclude))
    return _leave(call, path, go, confirm, everything)


@commands.for_operator
def return_(
    call: Invocation,
    path: Envelope,
    memory_of: Scopes = None,
    include: Include = None,
    exclude: Exclude = None,
    workspace: Workspace = None,
    everything: Everything = False,
    confirm: Confirm = None,
) -> int:
    """As send, to the store that the agent came from."""
    go = partial(Agent(_existing(call, workspace)).handoff.send_back, path, **_chosen(memory_of, include, exclude))
    return _leave(call, path, go, confirm, everything)


def _chosen(*lists: list[str] | None) -> dict[str, Any]:
    return {name: one or [] for name, one in zip(("memory_of", "include", "exclude"), lists, strict=True)}


def _leave(call: Invocation, path: str, go: Callable[..., Manifest], confirm: str | None, everything: bool) -> int:
    manifest = go(confirm=confirm)
    again = confirm is None and manifest.handoff is not None
    if manifest.confirmation:
        call.show(manifest, lambda: _show_manifest(manifest, everything))
        if not _agreed(call, f"Send this, and stop {manifest.agent} from acting here?", manifest.confirmation):
            return Forbidden.exit_code
        manifest = go(confirm=manifest.confirmation)
    result = manifest.handoff
    assert result is not None
    if call.json:
        output.document(manifest)
        return 0
    state = "had already left, so this is what was reviewed then" if again else "is now fenced here"
    output.line(f"Wrote {path}, the envelope of the handoff {ids.short(result.id)}. {result.agent} {state}.")
    output.line(f"In the other store:  perdure handoff receive {path}")
    return 0


def _section(title: str, items: Iterable[str], everything: bool, *, empty: str | None = None) -> None:
    if (listed := list(items)) or empty:
        output.line((title, "bold"), f" ({len(listed):,})" if listed else f": {empty}")
    for item in listed if everything else listed[:_SHOWN]:
        (output.Line if everything else output.cropped)(f"  {item}").show()
    if len(listed) > _SHOWN and not everything:
        output.line((f"  and {len(listed) - _SHOWN:,} more; --all lists them", "dim"))


def _show_manifest(manifest: Manifest, everything: bool) -> None:
    scopes = {one["space"]: one["scope"] for one in manifest.records if one["type"] == "space"}

    def of(kind: str, describe: Callable[[dict[str, Any]], str]) -> list[str]:
        records = (one for one in manifest.records if one["type"] == kind)
        return [(f"[{scope}] " if (scope := scopes.get(one.get("space"))) else "") + describe(one) for one in records]

    def memory(one: dict[str, Any]) -> str:
        quote = f"“{one['quote']['text']}”, read as: " if "quote" in one else ""
        return f"{one['status']}  {quote}{one['text']}"

    def action(one: dict[str, Any]) -> str:
        result = "" if one["result"] is None else f" → {values.as_text(one['result'])}"
        return f"{one['status']}  {one['key'] or ids.short(one['id'])}: {one['intent'] or '(forgotten)'}{result}"

    output.line((manifest.agent, "bold"), f" ({manifest.agent_id}) would go to {manifest.to}")
    sections = {
        "Documents": of("document", lambda one: f"{one['name']}: {values.as_text(one.get('value'))}"),
        "Goals": of("goal", lambda one: f"{one['status']}  {one['text']}"),
        "Unfinished runs": of("run", lambda one: f"{one['task']} {values.as_text(one['variables'])}"),
        "Actions": of("action", action),
    }
    for title, items in sections.items():
        _section(title, items, everything)
    taken = of("memory", memory)
    _section("Memories", taken, everything, empty="none; only those of a scope cross, with --memory-of SCOPE")
    _section(f"Files, {count(manifest.bytes, 'byte')}", manifest.files, everything, empty="none")
    lives, tombstones = len(of("incarnation", str)), len(of("tombstone", str) + of("erased", str))
    output.line(("Lineage", "bold"), f": {count(lives, 'incarnation')}, and {count(tombstones, 'tombstone')}")
    _section("Paths that stay", (f"{path}: {why}" for path, why in manifest.left_out.items()), everything)
    stay = [f"{what} ({number:,})" for what, number in manifest.left_behind.items()]
    output.line(("Records that stay", "bold"), ":")
    for one in (*stay, "transcripts, messages, packets, approvals, and actions' commands and checks"):
        output.line(f"  {one}")
    for notice in manifest.notices:
        output.line(output.badge("notice"), notice)


@commands.for_operator
def receive(call: Invocation, path: Envelope, workspace: Workspace = None) -> int:
    """Take in an envelope, sent or returned. Exits with 1 if both stores went on as the agent."""

    store = call.store()
    root = _folder(workspace) or call.location().workspace(store)
    agent, arrival = take_in(store, call.named_agent, root, path)
    call.show(arrival, lambda: _show_arrival(call, Context(store, agent, root, call.role), arrival))
    return 0 if arrival.incarnation else 1


def _show_arrival(call: Invocation, ctx: Context, arrival: Arrival) -> None:
    name, key = ctx.agent.name, ids.short(arrival.handoff.id)
    if arrival.replayed:
        output.line(f"The handoff {key} of {name} was received before. Nothing changed.")
    else:
        life = f"as the incarnation {ids.short(arrival.incarnation)}" if arrival.incarnation else "with a conflict"
        brought = {kind: number for kind, number in arrival.added.items() if kind != "blob"}
        how = "is back" if arrival.handoff.status == "back" else "is here"
        output.line(f"{name} {how}, {life}. The handoff {key} brought {imports.counts(brought)}.")
        imports.show_merge(arrival)
    output.line(f"Its files are not in {ctx.workspace} until you restore them.")
    for verb in ("diff", "restore"):
        output.line(f"  {call.about(ctx, verb, arrival.checkpoint)}")


@commands.for_operator
def status(call: Invocation) -> None:
    """List the handoffs of the agent named, or else of every agent."""
    store = call.store(read_only=True)
    chosen = [one for one in agents.every(store) if call.agent_name in (None, one.name)]
    every = (Agent(Context(store, one, store.folder.parent, call.role)).handoff.status() for one in chosen)
    call.show_each((one for listed in every for one in listed), _show_handoff, "No handoffs.")


def _show_handoff(one: Handoff) -> None:
    meaning = _MEANINGS[one.status].format(to=one.to) + "; it is fenced here" * one.fenced
    output.line(
        output.badge(one.status),
        (one.agent, "bold"),
        f": {meaning}",
        (f"  {ids.short(one.id)}, {clock.age(one.moved_at.timestamp())}", "dim"),
    )


@commands.for_operator
def reclaim(call: Invocation, confirm: Confirm = None) -> int:
    """Lift the fence when the other store is lost. Effects can then happen twice. Unconfirmed, it exits with 4."""
    agent = Agent(_existing(call))
    result = agent.handoff.reclaim(confirm=confirm)
    if result.confirmation and not call.json:
        output.line(_RECLAIMING)
        if _agreed(call, f"Reclaim {agent.name}?", result.confirmation):
            result = agent.handoff.reclaim(confirm=result.confirmation)
    call.show(result, lambda: output.line(f"{agent.name} can act here again.") if result.reclaimed else None)
    return 0 if result.reclaimed else Forbidden.exit_code


@commands
def keep_local(call: Invocation, id: Id) -> None:
    """Keep a memory, and every other value of its key, out of all handoffs."""
    memory = Agent(holder_of(call, id)).handoff.keep_local(id)
    call.say(memory, f"{ids.short(memory.id)} is local-only.")
