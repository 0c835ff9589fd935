"""`perdure packet`."""

import json
from typing import Annotated

from perdure.authority.context import Context
from perdure.browser import packets
from perdure.browser.packets import Packet
from perdure.cli import output
from perdure.cli.arguments import Id, argument, flag, given, holder_of, option
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput, NotFound
from perdure.system import ids

commands = Commands("packet", "The facts and files that an agent may put in web forms.", for_operator=True)
Name = Annotated[str, argument("NAME", "The packet's name.")]
_BADGES = {"draft": "pending", "approved": "active"}


def _headline(packet: Packet) -> None:
    mark, style = output.badge(_BADGES.get(packet.status, packet.status))
    version = f"version {packet.version}  " if packet.version else ""
    badge = f"{mark[0]} {packet.status}".ljust(output.BADGE_WIDTH), style
    output.line(badge, packet.name, (f"  {', '.join(packet.origins)}  {version}{ids.short(packet.id)}", "dim"))


def _whole(call: Invocation, ctx: Context, packet: Packet) -> None:
    _headline(packet)
    for name, value in packet.facts.items():
        kept = "  kept in the database; give it again to keep it out" * (name in packet.in_database)
        output.line(
            output.UNDER, f"{name} = {value}", (f"  from ${packet.env[name]}" if name in packet.env else kept, "dim")
        )
    for name, file in packet.files.items():
        output.line(
            output.UNDER,
            f"{name} = {file['filename']}",
            (f"  {file['bytes']:,} bytes, sha256 {file['sha256'][:16]}", "dim"),
        )
    for row in packet.rows:
        cells = ", ".join(f"{name} = {json.dumps(cell, ensure_ascii=False)}" for name, cell in row.cells.items())
        output.line(output.UNDER, f"row {row.number}", f" is left out: {row.fault}" if row.fault else f": {cells}")
    if packet.absent:
        output.line(output.UNDER, f"Not on this machine, so give them again: {', '.join(packet.absent)}")
    for look in packet.looks:
        output.line(output.UNDER, f"only looks: {look}")
    for step in packet.steps:
        output.line(output.UNDER, f'a step, and not the end of a form: "{step}"')
    for check in packet.expect:
        output.line(output.UNDER, f"verified by {json.dumps(check, ensure_ascii=False)}")
    if not packet.expect:
        wanted, lack = packet.confirmation, "It has no check or confirmation, so every submit ends unknown."
        output.line(output.UNDER, f'confirmed by "{wanted}"' if wanted else lack)
    if packet.status == "draft":
        output.line(f"To approve it:  {call.about(ctx, 'approve', packet.id)}")


def _pairs(pairs: list[str] | None, name: str) -> dict[str, str]:
    if any("=" not in pair for pair in pairs or ()):
        raise BadInput(f"{name} takes NAME=VALUE, and one has no =")
    return dict(pair.split("=", 1) for pair in pairs or ())


def _existing(call: Invocation, name: str) -> Context:
    if (ctx := call.existing(or_only=True)) is None:
        raise NotFound(f"no packet is named {name:.80}")
    return ctx


@commands
def set_(
    call: Invocation,
    name: Name,
    origin: Annotated[list[str] | None, option("ORIGIN", "A site that it is for, like https://example.com.")] = None,
    fact: Annotated[list[str] | None, option("NAME=VALUE", "A value for forms.")] = None,
    sensitive: Annotated[
        list[str] | None,
        option(
            "NAME=VALUE",
            "One that is masked, and kept out of the database. The value - reads standard input. "
            "A NAME alone marks a column of --rows.",
        ),
    ] = None,
    file: Annotated[list[str] | None, option("NAME=PATH", "A file to upload, copied as it is now.")] = None,
    confirmation: Annotated[str | None, option("TEXT", "What a page shows once it has taken a form.")] = None,
    env: Annotated[
        list[str] | None, option("NAME=VARIABLE", "A sensitive value that the agent's process has, and no store.")
    ] = None,
    rows: Annotated[
        str | None, option("FILE", "A CSV file. Each row is one submission, and each column a fact.")
    ] = None,
    expect: Annotated[
        list[str] | None, option("CHECK", "What verifies a submission, with {fact.NAME} for its values.")
    ] = None,
    look: Annotated[
        list[str] | None, option("ADDRESS", "Where a GET has no effect, as in a search; or 'POST ADDRESS'.")
    ] = None,
    step: Annotated[list[str] | None, option("LABEL", "A button that leads to a form's next step.")] = None,
    without: Annotated[
        list[str] | None, option("NAME", "A fact, file, origin, look or step to take out; or rows, or expect.")
    ] = None,
) -> None:
    """Draft a packet, or a change to one. The draft does nothing until you approve it."""
    columns = [one for one in sensitive or () if "=" not in one]
    pairs = _pairs([one for one in sensitive or () if "=" in one], "--sensitive")
    changes = packets.Changes(
        origins=origin or (),
        facts=_pairs(fact, "--fact"),
        sensitive={one: given(value) for one, value in pairs.items()},
        sensitive_columns=columns,
        files=_pairs(file, "--file"),
        confirmation=confirmation,
        without=without or (),
        env=_pairs(env, "--env"),
        rows=rows,
        expect=expect or (),
        looks=look or (),
        steps=step or (),
    )
    packet = packets.draft(ctx := call.existing(or_only=True) or call.context(), name, changes)
    call.show(packet, lambda: _whole(call, ctx, packet))


@commands
def list_(call: Invocation) -> None:
    """List packets and their drafts."""
    ctx = call.existing(read_only=True, or_only=True)
    call.show_each(packets.listed(ctx) if ctx else [], _headline, "No packets.")


@commands
def show(call: Invocation, name: Name) -> None:
    """Show a packet and its draft, with sensitive values masked."""
    ctx = _existing(call, name)
    if not (found := [packet for packet in packets.listed(ctx) if packet.name == name]):
        raise NotFound(f"no packet is named {name:.80}")
    call.show_each(found, lambda packet: _whole(call, ctx, packet), "")


@commands
def answer(
    call: Invocation,
    id: Id,
    value: Annotated[str, argument("VALUE", "The value, a file's path, or - for standard input.")],
    sensitive: Annotated[bool, flag("--sensitive", "Always mask it.")] = False,
) -> None:
    """Answer an agent's question about a missing fact. That makes a draft, which needs approval."""
    packet = packets.answer(ctx := holder_of(call, id), id, given(value), sensitive=sensitive)
    call.show(packet, lambda: _whole(call, ctx, packet))


@commands
def revoke(call: Invocation, name: Name) -> None:
    """Refuse every further use of a packet."""
    packet = packets.revoke(_existing(call, name), name)
    call.show(packet, lambda: _headline(packet))


@commands
def forget(call: Invocation, name: Name) -> None:
    """Erase a packet, with the screenshots and downloads of the pages that it was used on."""
    receipt = packets.forget(_existing(call, name), name)
    told = f"Erased {len(receipt.others):,} records. Out of reach: {'; '.join(receipt.cannot_reach)}."
    call.say(receipt, told)
