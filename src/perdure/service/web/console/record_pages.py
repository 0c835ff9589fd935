"""One record, whoever owns it, with the graph of why it stands as it does."""

from __future__ import annotations

from dataclasses import dataclass

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from perdure.errors import BadInput, NotFound
from perdure.records import Trail
from perdure.review import trail
from perdure.service import queries
from perdure.service.web.api.routing import TheCaller, TheSite
from perdure.service.web.console.agent_pages import Visit
from perdure.service.web.console.entries import Entry, owned
from perdure.service.web.site import Site
from perdure.system import ids

pages = APIRouter()


@dataclass(frozen=True)
class Node:
    """`relation` is to the node above. With no entry, it is all that can be said."""

    relation: str
    entry: Entry | None
    children: list[Node]


def _node(site: Site, branch: Trail) -> Node:
    """The trail gives the shape. Its notes are left out, since each node shows its own record's evidence."""
    assert branch.id is not None
    lead, _, rest = branch.label.partition(ids.short(branch.id))
    found = owned(site, queries.rows_starting(site.reader, branch.id)) if rest.startswith(" [") else []
    if not found:
        return Node(branch.label, None, [])
    children = [
        _node(site, child) if child.id else Node(child.label, None, [])
        for child in branch.children
        if child.id or (branch.id[0] != "d" and ":" not in child.label)  # such as "used by 12 more"
    ]
    return Node(" ".join(lead.split()[:-1]), found[0], [child for child in children if not _only_repeats(child)])


def _only_repeats(node: Node) -> bool:
    """An action's event states the verdict that the node above it shows."""
    return node.relation == "earned" and node.entry is not None and node.entry.row.kind == "event"


@pages.get("/records/{id}")
def one_record(request: Request, site: TheSite, caller: TheCaller, id: str) -> Response:
    if not (found := owned(site, queries.rows_starting(site.reader, id))):
        raise NotFound(f"no record has the id {id:.40}")
    if len(found) > 1:
        raise BadInput(f"{id} starts several ids; give more of it")
    entry, ctx = found[0], found[0].ctx
    return Visit(request, site, caller, ctx.agent.name, ctx.scope or "").render(
        "record",
        {"action": "timeline", "memory": "memory", "goal": "goals"}.get(entry.noun, ""),
        entry=entry,
        graph=_node(site, trail.why(ctx, entry.row.id, history=False)),
        printed=queries.printed_by(ctx.store, entry.row.id) if entry.noun == "action" else "",
    )
