"""`perdure packet`."""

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
        output.line(output.UNDER, f"{name} = {value}")
    for name, file in packet.files.items():
        output.line(
            output.UNDER,
            f"{name} = {file['filename']}",
            (f"  {file['bytes']:,} bytes, sha256 {file['sha256'][:16]}", "dim"),
        )
    wanted = packet.confirmation
    output.line(
        output.UNDER, f'confirmed by "{wanted}"' if wanted else "It has no confirmation, so every submit ends unknown."
    )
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
        list[str] | None, option("NAME=VALUE", "One that is always masked. The value - reads standard input.")
    ] = None,
    file: Annotated[list[str] | None, option("NAME=PATH", "A file to upload, copied as it is now.")] = None,
    confirmation: Annotated[str | None, option("TEXT", "What a page shows once it has taken a form.")] = None,
    without: Annotated[list[str] | None, option("NAME", "A fact, file or origin to take out.")] = None,
) -> None:
    """Draft a packet, or a change to one. The draft does nothing until you approve it."""
    changes = packets.Changes(
        origins=origin or (),
        facts=_pairs(fact, "--fact"),
        sensitive={one: given(value) for one, value in _pairs(sensitive, "--sensitive").items()},
        files=_pairs(file, "--file"),
        confirmation=confirmation,
        without=without or (),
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
