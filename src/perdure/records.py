"""What perdure hands back: frozen views of what is in the store."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal, TypeVar

from perdure.errors import Error
from perdure.structs import Record, field_names

Outcome = Literal["held", "failed", "unreadable"]
ActionStatus = Literal["running", "verified", "refuted", "unknown", "unchecked", "blocked"]
MemoryStatus = Literal["verified", "stated", "unverified", "pending", "refuted", "superseded", "forgotten", "expired"]
GoalStatus = Literal["active", "done", "suspended", "abandoned", "claimed"]
R = TypeVar("R", bound=Record)


def copied(kind: type[R], source: object, /, **given: Any) -> R:
    """A record whose fields, but for those given, are the attributes of `source` with the same names."""
    return kind(**{name: getattr(source, name) for name in field_names(kind) if name not in given}, **given)


class Evidence(Record):
    """One run of a check. `seen` is a bounded, masked excerpt; `digest` covers all that was read."""

    check: str
    outcome: Outcome
    expected: str
    seen: str
    digest: str | None
    at: datetime

    def __str__(self) -> str:
        seen = self.seen or "nothing (empty)"
        if self.outcome == "unreadable":
            return f"{self.check}: expected {self.expected}, could not read: {seen}"
        return f"{self.check}: expected {self.expected}, saw {seen}"


class Action(Record):
    """An intent, its attempt and its verdict. True only when verified."""

    id: str
    intent: str
    status: ActionStatus
    reason: str | None
    message: str
    changed: bool
    replayed: bool
    result: Any
    error: str | None
    evidence: list[Evidence]
    baseline: list[Evidence]
    memories: list[str]
    key: str | None
    scope: str | None
    command: str | None
    checks: list[dict[str, Any]]
    because: list[str]
    attempts: int
    undone: bool
    undoes: str | None
    approved_until: datetime | None
    deadline: datetime | None
    created_at: datetime
    updated_at: datetime
    result_from_check: bool = False
    differs: list[str] = []
    meaning: str | None = None  # its status and reason, in words
    branch: str | None = None
    commit: str | None = None
    session: str | None = None

    def __bool__(self) -> bool:
        return self.status == "verified"

    def __str__(self) -> str:
        return self.message


class SagaInfo(Record):
    """How a saga stands. Unless it is `completed` or `compensated`, it goes on when it is run again."""

    id: str
    key: str
    scope: str | None
    status: Literal["running", "completed", "compensated", "waiting", "paused", "interrupted", "stuck", "dismissed"]
    message: str
    updated_at: datetime


class Memory(Record):
    """A self-contained record. `verified` covers `proof`, not the sentence in `text`."""

    id: str
    text: str
    kind: str
    status: MemoryStatus
    source: str
    agent: str
    scope: str | None
    key: str | None
    value: Any
    changed_from: str | None
    proof: str | None
    doubt: str | None
    conflict: str | None
    evidence: list[Evidence]
    check: dict[str, Any] | None
    check_author: str | None
    because: list[str]
    action: str | None
    confidence: float | None
    occurred: datetime | None
    thread: str | None
    position: int | None
    speaker: str | None
    meta: dict[str, Any] | None
    fresh_for: float | None
    created_at: datetime
    checked_at: datetime | None
    ended_at: datetime | None
    branch: str | None = None
    commit: str | None = None
    session: str | None = None
    anchors: list[str] = []  # the files and symbols whose change puts it in doubt
    expires_at: datetime | None = None
    quote: str | None = None  # the user's words, where `stated` covers only those and the rest is a model's reading
    said_at: datetime | None = None  # when the user said them
    outdated: str | None = None  # of a turn: which of its facts have been superseded
    # These are of the call that returned it, and no part of what makes two equal.
    rechecked: bool = False  # it was found current
    score: float | None = None  # from 0 to 1, in a search
    passage: str | None = None  # the part of `text` that a search matched; all of a short one

    def _values(self) -> tuple[Any, ...]:
        return super()._values()[:-3]


class Goal(Record):
    """An aim, with the last evidence of its `done` and `premise` checks."""

    id: str
    text: str
    status: GoalStatus
    reason: str | None
    progress: str
    verified_actions: int
    priority: int
    origin: str | None  # the anomaly, a memory or an action, that an agent proposed it from
    scope: str | None
    evidence: list[Evidence]
    because: list[str]
    created_at: datetime
    updated_at: datetime
    keep: bool = False  # it is a standing goal, judged again even when it is done
    branch: str | None = None  # the git branch on which it was last judged
    name: str | None = None  # if it is an item of a backlog
    after: list[str] = []  # the names of the items that it waits for


class Change(Record):
    """How a path differs now from a checkpoint."""

    path: str
    change: Literal["added", "removed", "modified"]


class Restoration(Record):
    """What a restore did. `left` has each path that it would not touch, with the reason."""

    checkpoint: str
    reverted: list[Change]
    left: dict[str, str]
    undone: list[Action]
    not_reversed: list[Action]
    elsewhere: int  # actions since, undone or not, of other agents and scopes


class Checkpoint(Record):
    """Task state, journal position and workspace files, frozen together. `skipped` has each path's reason."""

    id: str
    label: str | None
    files: int
    bytes: int
    skipped: dict[str, str]
    state: dict[str, Any]
    created_at: datetime
    restored: Restoration | None = None  # on the undo checkpoint that `restore` returns


class Document(Record):
    """One version of the identity, of a state document or of the handover. A proposal has no version yet."""

    id: str
    kind: str
    name: str
    version: int | None
    status: Literal["current", "earlier", "pending", "denied"]
    author: str
    value: Any
    scope: str | None
    created_at: datetime


class Message(Record):
    """A message in an agent's inbox. `sender` is another agent's name, or None for the operator."""

    id: str
    text: str
    source: str
    sender: str | None
    created_at: datetime
    delivered_at: datetime | None


class Receipt(Record):
    """What an erasure took, what is in doubt because of it, and where copies may be that perdure cannot reach."""

    memories: list[str]
    actions: list[str]
    others: list[str]
    in_doubt: list[str]
    still_quoted_in: list[str]
    cannot_reach: list[str]


class Event(Record):
    """One entry of an agent's journal. `payload` is None once it is erased."""

    seq: int
    at: datetime
    kind: str
    subject: str | None
    payload: dict[str, Any] | None
    hash: str


class Briefing(Record):
    """What an agent reads on waking. `omitted` counts, by section, the lines that did not fit."""

    text: str
    sections: dict[str, list[str]]
    tokens: int
    omitted: dict[str, int]
    not_rechecked: int = 0  # facts that the wake had no time for, or could not read

    def __str__(self) -> str:
        return self.text


class Trail(Record):
    """Why a record stands as it does: a tree from the record down to its evidence."""

    label: str
    id: str | None = None
    children: tuple[Trail, ...] = ()

    def __str__(self) -> str:
        lines = [self.label]
        for child in self.children:
            first, rest = ("└─ ", "   ") if child is self.children[-1] else ("├─ ", "│  ")
            head, *tail = str(child).split("\n")
            lines += [first + head, *(rest + line for line in tail)]
        return "\n".join(lines)


class Incarnation(Record):
    """One life of an agent. `mode` is how it began: `fresh`, `exact`, `rehydrated`, or by a `handoff`."""

    id: str
    mode: str
    parent: str | None
    checkpoint: str | None
    created_at: datetime


class Entry(Record):
    """One message of a transcript. It is None once erased."""

    id: str
    message: Any
    created_at: datetime


class Job(Record):
    """Drawing memories from a checkpoint: `queued`, `leased`, `retry_wait`, `complete` or `abandoned`."""

    id: str
    checkpoint: str
    status: str
    attempts: int
    outcome: dict[str, Any]


class Saved(Record):
    """The receipt of `save`. `identity` is the version that was current."""

    checkpoint: Checkpoint
    identity: int | None
    job: Job | None


class Opened(Record):
    """A new incarnation: with the sealed transcript's `messages` if it is exact, else with a `briefing`."""

    mode: Literal["exact", "rehydrated"]
    incarnation: Incarnation
    messages: list[Any]
    briefing: Briefing | None


class RehydrationOffer(Record):
    """Why a saved agent cannot be resumed exactly. Nothing has started; `open(confirm=confirmation)` accepts."""

    mode: Literal["offer"]
    checkpoint: str
    reason: str
    briefing: Briefing
    confirmation: str


class AgentInfo(Record):
    name: str
    id: str
    archived: bool
    fenced: bool
    identity: int | None
    memories: int
    saved: str | None
    saved_at: datetime | None
    incarnations: list[Incarnation]
    jobs: list[Job]


class Deletion(Record):
    agent: str
    deleted: bool
    confirmation: str | None


class Imported(Record):
    """What an import added, by type; what its tombstones withdrew; and the records whose checks wait for `approve`."""

    agent: str
    added: dict[str, int]
    erased: list[str]
    conflicts: list[str]
    unapproved: list[str]
    dry_run: bool


class Handoff(Record):
    """One trip of an agent, as this store knows it. `fenced` is true of the one that keeps it from acting here."""

    id: str
    agent: str
    status: Literal["sent", "back", "received", "returned", "reclaimed"]
    to: str | None
    fenced: bool
    moved_at: datetime


class Manifest(Record):
    """All that a handoff carries. While `handoff` is None nothing has left, and `confirm=confirmation` sends just this.

    `left_out` has the reason for each path that stays, and `left_behind` counts the records that do, by reason.
    """

    agent: str
    agent_id: str
    to: str
    records: list[dict[str, Any]]
    files: list[str]
    bytes: int
    left_out: dict[str, str]
    left_behind: dict[str, int]
    notices: list[str]
    confirmation: str | None
    handoff: Handoff | None


class Arrival(Record):
    """What an envelope brought. `incarnation` is None where both stores went on as the agent, which is a conflict."""

    handoff: Handoff
    replayed: bool
    checkpoint: str
    incarnation: str | None
    added: dict[str, int]
    erased: list[str]
    conflicts: list[str]
    unapproved: list[str]


class Reclaim(Record):
    handoff: Handoff
    reclaimed: bool
    confirmation: str | None


class ActionFailed(Error):
    """A function wrapped by `Agent.tool` did not end verified or unchecked. `action` has the verdict."""

    code = "action_failed"
    exit_code = 1

    def __init__(self, action: Action) -> None:
        super().__init__(action)
        self.action = action


class Refuted(ActionFailed):
    """A check failed."""

    code = "refuted"


class Unknown(ActionFailed):
    """Nobody can tell whether the action happened."""

    code = "unknown"
    exit_code = 3


class Blocked(ActionFailed):
    """The action was not attempted."""

    code = "blocked"
    exit_code = 4


class Compensated(Refuted):
    """An earlier run of the saga failed, and its steps were undone. `action` is the refuted step, or else the saga."""

    code = "compensated"


class Stuck(Unknown):
    """A saga failed, and is not all undone. `action` is the undo or the step that holds it up."""

    code = "stuck"
