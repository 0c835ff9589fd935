"""`perdure agent`, and the commands that move an agent or a store."""

import sys
from typing import Annotated

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.cli import imports, output
from perdure.cli.arguments import argument, flag, option
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import Forbidden
from perdure.records import AgentInfo, Job, Opened, RehydrationOffer
from perdure.saved_agents import manage as saved_agents
from perdure.store.copies import back_up
from perdure.system import clock, ids, settings
from perdure.system.text import count

agent_commands = Commands("agent", "Save, open, archive and delete agents.")
commands = Commands()

Name = Annotated[str | None, argument("[NAME]", "In place of --agent.")]
Confirm = Annotated[str | None, option("TOKEN", "What the same command printed without it.")]


def _named(call: Invocation, name: str | None) -> Context:
    if name is not None:
        call.choose_agent(name)
    return call.known()


def _summary(one: AgentInfo) -> None:
    saved = f"saved {clock.age(one.saved_at.timestamp())}" if one.saved_at else "never saved"
    notes = [count(one.memories, "memory", "memories"), count(len(one.incarnations), "incarnation"), saved]
    notes += ["handed off"] * one.fenced
    output.line((one.name, "bold"), (f"  {', '.join(notes + ['archived'] * one.archived)}", "dim"))


def _job(job: Job) -> None:
    outcome = "".join(f", {name}: {value}" for name, value in job.outcome.items())
    output.line(f"  Drawing memories from {ids.short(job.checkpoint)}: {job.status}{outcome}")


@agent_commands.for_operator
def list_(call: Invocation, archived: Annotated[bool, flag("--archived", "Archived ones too.")] = False) -> None:
    """List the store's agents."""
    call.show_each(saved_agents.listed(call.location(), archived=archived), _summary, "No agents.")


@agent_commands
def show(call: Invocation, name: Name = None) -> None:
    """Show an agent's last save, its incarnations and its jobs."""
    info = Agent(_named(call, name)).info()

    def shown() -> None:
        _summary(info)
        for life in info.incarnations[-10:]:
            output.line(f"  {ids.short(life.id)}  {life.mode}", (f"  {clock.age(life.created_at.timestamp())}", "dim"))
        for job in info.jobs[-5:]:
            _job(job)

    call.show(info, shown)


@agent_commands
def save(
    call: Invocation,
    name: Name = None,
    label: Annotated[str | None, option("TEXT", "For its checkpoint.")] = None,
    memory: Annotated[
        str, option("MODE", "Draw memories from it: extract (now), defer (at the next wake) or none.")
    ] = "none",
) -> None:
    """Commit the agent's identity and a checkpoint, and seal its transcript."""
    if name is not None:
        call.choose_agent(name)
    saved = call.agent().save(label, memory=memory)

    def shown() -> None:
        files = f"{count(saved.checkpoint.files, 'file')}, {len(saved.checkpoint.skipped):,} skipped"
        output.line(f"Saved as checkpoint {ids.short(saved.checkpoint.id)}: {files}.")
        if saved.job:
            _job(saved.job)

    call.show(saved, shown)


@agent_commands.for_operator
def open_(
    call: Invocation,
    name: Name = None,
    confirm: Confirm = None,
    project_notes: Annotated[
        bool, flag("--project-notes", "Add AGENTS.md or CLAUDE.md to a rehydration, as untrusted.")
    ] = False,
) -> int:
    """Resume exactly, or offer to rehydrate from a briefing. An offer starts nothing, and exits with 4."""
    ctx = _named(call, name)
    result = Agent(ctx).open(confirm=confirm, project_notes=project_notes)

    def shown(result: Opened | RehydrationOffer) -> None:
        if result.briefing is not None:
            output.write(sys.stdout, result.briefing.text + "\n\n")
        if isinstance(result, RehydrationOffer):
            again = call.spell(
                ctx, "agent", "open", "--confirm", result.confirmation, *["--project-notes"] * project_notes
            )
            output.line(f"It cannot be resumed exactly: {result.reason}. Nothing was started.")
            output.line(f"To begin again from the briefing above:  {again}")
        else:
            how = (
                f"Resumed exactly, with {count(len(result.messages), 'message')}"
                if result.mode == "exact"
                else "Rehydrated"
            )
            output.line(f"{how}, as incarnation {ids.short(result.incarnation.id)}.")

    call.show(result, lambda: shown(result))
    return Forbidden.exit_code if isinstance(result, RehydrationOffer) else 0


@agent_commands.for_operator
def archive(call: Invocation, name: Name = None) -> None:
    """Hide an agent from the list, and keep all that it has."""
    info = Agent(_named(call, name)).archive()
    call.show(info, lambda: _summary(info))


@agent_commands.for_operator
def unarchive(call: Invocation, name: Name = None) -> None:
    """Bring an archived agent back."""
    info = Agent(_named(call, name)).unarchive()
    call.show(info, lambda: _summary(info))


@agent_commands.for_operator
def delete(call: Invocation, name: Name = None, confirm: Confirm = None) -> int:
    """Erase all that an agent owns. Without --confirm it deletes nothing, and exits with 4."""
    ctx = _named(call, name)
    result = Agent(ctx).delete(confirm=confirm)
    again = call.spell(ctx, "agent", "delete", "--confirm", result.confirmation or "")
    asking = f"This erases all that {result.agent} owns, for good. To go on:  {again}"
    call.say(result, f"Deleted {result.agent}." if result.deleted else asking)
    return 0 if result.deleted else Forbidden.exit_code


@commands.for_operator
def export(
    call: Invocation,
    path: Annotated[str, argument("FILE")],
    markdown: Annotated[bool, flag("--markdown", "Write the memory as Markdown files, into the folder FILE.")] = False,
    conversations: Annotated[bool, flag("--conversations", "Put sessions and their images in the bundle.")] = False,
) -> None:
    """Write the agent to one bundle that another store can import."""
    written = Agent(call.known()).export(path, markdown=markdown, conversations=conversations)
    call.say(written, f"Wrote {written['path']}: {imports.counts(written['counts']) or 'an empty agent'}.")


commands.for_operator(imports.import_)


@commands.for_operator
def backup(call: Invocation, path: Annotated[str, argument("FOLDER", "A new or empty folder.")]) -> None:
    """Copy the whole store, even while it is in use. The copy is a store of its own."""
    target = back_up(call.store(read_only=True), settings.folder_path(path, "the backup"))
    call.say({"path": target}, f"Copied the store to {target}.")
