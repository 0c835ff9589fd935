"""Every call of an agent but `aio`, which is built on these. They delegate, and hold no logic."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from perdure.authority.context import Folder, valid_name
from perdure.system import clock, limits

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from pathlib import Path

    from perdure import erasure
    from perdure.actions import aio as async_actions
    from perdure.actions import announcements, calls, decisions, lifecycle, tool_definition
    from perdure.actions.request import Expect
    from perdure.actions.tool_definition import PerCall, ToolOptions
    from perdure.actions.tools import Runnable
    from perdure.authority.context import Context
    from perdure.briefing import profile as profiles
    from perdure.briefing import wake as briefing
    from perdure.checkpoints import manage as checkpoints
    from perdure.checkpoints import restore
    from perdure.checkpoints.manage import Paths
    from perdure.checks.parser import CheckLike
    from perdure.documents import inbox, state, transcripts, versions
    from perdure.documents.state import State
    from perdure.documents.transcripts import Conversation, Transcript
    from perdure.errors import Error
    from perdure.goals import items as goal_items
    from perdure.goals import protection
    from perdure.goals import rules as goal_rules
    from perdure.goals.rules import Checks
    from perdure.memory import chat, embeddings, reads, writes
    from perdure.memory.claims import Details
    from perdure.memory.doubt import Premises
    from perdure.records import (
        Action,
        AgentInfo,
        Briefing,
        Change,
        Checkpoint,
        Deletion,
        Document,
        Event,
        Goal,
        Imported,
        Memory,
        Message,
        Opened,
        Receipt,
        RehydrationOffer,
        SagaInfo,
        Saved,
        Trail,
    )
    from perdure.review import pending, trail
    from perdure.review.pending import Waiting
    from perdure.sagas import blocking as sagas
    from perdure.sagas import record as saga_records
    from perdure.sagas.blocking import Saga
    from perdure.sagas.progress import Pauses
    from perdure.saved_agents import manage as saved_agents
    from perdure.saved_agents import resume
    from perdure.sharing import writing as sharing
    from perdure.system.clock import Duration, Moment
    from perdure.toolsets import functions as function_tools
    from perdure.toolsets.functions import PlanSource
    from perdure.transfer.bundles import exporter, importer
    from perdure.transfer.handoff import calls as handoffs
    from perdure.transfer.handoff.calls import Handoffs
else:  # opening an agent loads none of these

    class LazyModule:
        def __init__(self, name):
            self.__name = name

        def __getattr__(self, attribute):
            setattr(self, attribute, value := getattr(import_module(self.__name), attribute))
            return value

    async_actions = LazyModule("perdure.actions.aio")
    tool_definition = LazyModule("perdure.actions.tool_definition")
    function_tools = LazyModule("perdure.toolsets.functions")
    announcements = LazyModule("perdure.actions.announcements")
    calls = LazyModule("perdure.actions.calls")
    lifecycle = LazyModule("perdure.actions.lifecycle")
    decisions = LazyModule("perdure.actions.decisions")
    sagas = LazyModule("perdure.sagas.blocking")
    saga_records = LazyModule("perdure.sagas.record")
    profiles = LazyModule("perdure.briefing.profile")
    briefing = LazyModule("perdure.briefing.wake")
    checkpoints = LazyModule("perdure.checkpoints.manage")
    restore = LazyModule("perdure.checkpoints.restore")
    protection = LazyModule("perdure.goals.protection")
    resume = LazyModule("perdure.saved_agents.resume")
    saved_agents = LazyModule("perdure.saved_agents.manage")
    transcripts = LazyModule("perdure.documents.transcripts")
    importer = LazyModule("perdure.transfer.bundles.importer")
    exporter = LazyModule("perdure.transfer.bundles.exporter")
    handoffs = LazyModule("perdure.transfer.handoff.calls")
    goal_items = LazyModule("perdure.goals.items")
    goal_rules = LazyModule("perdure.goals.rules")
    inbox = LazyModule("perdure.documents.inbox")
    versions = LazyModule("perdure.documents.versions")
    pending = LazyModule("perdure.review.pending")
    state = LazyModule("perdure.documents.state")
    trail = LazyModule("perdure.review.trail")
    sharing = LazyModule("perdure.sharing.writing")
    chat = LazyModule("perdure.memory.chat")
    erasure = LazyModule("perdure.erasure")
    embeddings = LazyModule("perdure.memory.embeddings")
    writes = LazyModule("perdure.memory.writes")
    reads = LazyModule("perdure.memory.reads")

F = TypeVar("F", bound="Callable[..., Any]")


class Facade:
    def __init__(self, context: Context) -> None:
        self._ctx = context

    @property
    def name(self) -> str:
        return self._ctx.agent.name

    @property
    def id(self) -> str:
        return self._ctx.agent.id

    @property
    def scope(self) -> str | None:
        return self._ctx.scope

    @property
    def store(self) -> Path | str:
        """Its folder, or its URL without the password."""
        return self._ctx.store.address

    @property
    def workspace(self) -> Path:
        return self._ctx.workspace

    def scoped(self, scope: str) -> Self:
        """This agent within a scope: it reads its own and unscoped records, and all that it writes is its own."""
        return type(self)(self._ctx.scoped(valid_name(scope, "the scope")))

    def restricted(self, tool: str | None = None) -> Self:
        """This agent with a model's authority: the operator's calls are refused, and checks pass policy and sandbox.

        It takes the store's policy and the goals' pins as they are now, so ask again for each call that a model makes.
        Raises `Forbidden` unless the policy allows `tool`. What you give `act` to run is still yours, and not confined.
        """
        return type(self)(protection.restrict(self._ctx, tool))

    # Actions

    def act(
        self,
        intent: str,
        run: Runnable | None,
        *,
        expect: Expect,
        key: str | None = None,
        because: Premises = (),
        repeatable: bool = False,
        at_most_once: bool = False,
        ensure: bool = False,
        must_change: bool = False,
        approve: bool = False,
        wait: Duration = 60,
        in_flight: Duration = limits.IN_FLIGHT_SECONDS,
        timeout: Duration | None = None,
        undo: Runnable | None = None,
        rebind: bool = False,
        recover: Callable[[Any], Any] | None = None,
    ) -> Action:
        """Attempt `run`, a function or a command, and let the checks in `expect` give the verdict.

        The intent is on disk before the attempt starts. With a `key`, a later call repeats the attempt only if the
        checks show that it left no effect. `undo` runs if it is refuted. A failed check or tool is a result, not an
        exception. With `run=None` the action only watches.
        """
        return calls.act(
            self._ctx,
            intent,
            run,
            expect=expect,
            key=key,
            because=because,
            repeatable=repeatable,
            at_most_once=at_most_once,
            ensure=ensure,
            must_change=must_change,
            approve=approve,
            wait=wait,
            in_flight=in_flight,
            timeout=timeout,
            undo=undo,
            rebind=rebind,
            recover=recover,
        )

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(
        self,
        function: None = None,
        /,
        *,
        expect: PerCall[Expect] = (),
        key: PerCall[str | None] = None,
        intent: PerCall[str | None] = None,
        **options: Unpack[ToolOptions],
    ) -> Callable[[F], F]: ...
    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        expect: PerCall[Expect] = (),
        key: PerCall[str | None] = None,
        intent: PerCall[str | None] = None,
        **options: Unpack[ToolOptions],
    ) -> Any:
        """Decorate a function, plain or async, so that each call is an action. `options` are those of `act`.

        `expect`, `key`, `intent` and `undo` get the call's arguments. The caller gets the function's own return value
        (on a replay, the stored one; if it was lost, what the check saw), or `Refuted`, `Unknown` or `Blocked`.
        """
        rules = tool_definition.ToolRules(expect=expect, key=key, intent=intent, **options)

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            return async_actions.wrap(self._ctx, rules, function)

        return decorate if function is None else decorate(function)

    def tools(
        self,
        functions: Iterable[Callable[..., Any]],
        *,
        name: str | None = None,
        plan: PlanSource = None,
        in_flight: Duration = limits.IN_FLIGHT_SECONDS,
    ) -> list[Callable[..., Any]]:
        """The same functions, plain or async, with each call of a write an action that the reads among them check.

        Names and signatures say which are reads, and which read may show each write. A function that `tool` has wrapped
        keeps its own checks. `name` defaults to their module's. `plan` is a TOML file, or its tables.
        """
        return function_tools.wrap_all(self._ctx, functions, name, plan, in_flight)

    def intend(
        self,
        intent: str,
        *,
        expect: Expect,
        key: str | None = None,
        deadline: Duration = 3600,
        because: Premises = (),
        repeatable: bool = False,
        at_most_once: bool = False,
        ensure: bool = False,
        must_change: bool = False,
        approve: bool = False,
        wait: Duration = 60,
        in_flight: Duration = limits.IN_FLIGHT_SECONDS,
        rebind: bool = False,
    ) -> Action:
        """Record an intent and its baseline for an attempt that someone else makes, then `settle` it.

        Make the attempt only if the action comes back `running` and not `replayed`.
        """
        return lifecycle.intend(
            self._ctx,
            intent,
            expect=expect,
            key=key,
            deadline=deadline,
            because=because,
            repeatable=repeatable,
            at_most_once=at_most_once,
            ensure=ensure,
            must_change=must_change,
            approve=approve,
            wait=wait,
            in_flight=in_flight,
            rebind=rebind,
        )

    def settle(
        self,
        id: str | Action | None = None,
        result: Any = None,
        *,
        error: str | None = None,
        key: str | None = None,
        final: bool = True,
    ) -> Action:
        """Run an intended action's checks and commit its verdict. Give `error` if the attempt reported a failure.

        With `final=False` it only looks: the action stays `running` unless its effect has landed.
        The operator can also bring the lost `result` of any action whose checks need one.
        """
        return decisions.settle(self._ctx, id, result, error, key=key, final=final)

    def action(self, id: str | Action | None = None, *, key: str | None = None) -> Action:
        """One action, by its id or its key, after settling it if its owner died. Raises `NotFound`."""
        return decisions.current(self._ctx, id, key)

    def saga(self, key: str, *, wait: Duration = 60, pause_on: Pauses = ()) -> Saga:
        """A `with` block of steps. A refuted step or an exception undoes those that are done, in reverse, and raises.

        Run it again after a crash or a stop, and it goes on from where it was. `wait` is for another caller with the
        key. An exception in `pause_on` stops it and undoes nothing.
        """
        return sagas.Saga(self._ctx, key, wait, pause_on)

    def sagas(self, *, unfinished: bool = False, all_scopes: bool = False) -> list[SagaInfo]:
        """Sagas, oldest first. With `unfinished`, those that have not ended or been dismissed."""
        return saga_records.listed(self._ctx, unfinished=unfinished, all_scopes=all_scopes)

    def undo(self, id: str | Action, run: Runnable) -> Action:
        """Attempt `run` as an action that expects the baseline of `id`. Once it is verified, that key can run again."""
        return calls.undo(self._ctx, id, run)

    def actions(self, status: str | Sequence[str] | None = None, *, all_scopes: bool = False) -> list[Action]:
        """Actions, oldest first, after settling those whose owner died. `all_scopes` is the operator's."""
        return decisions.listed(self._ctx, status, all_scopes=all_scopes)

    def on_verdict(self, callback: Callable[[Action], object]) -> Callable[[], None]:
        """Call `callback`, plain or async, with each action whose new verdict this object or a view of it commits.

        It runs once the verdict is durable. What it raises is logged. Returns a function that ends the calls.
        """
        return announcements.listen(self._ctx, callback)

    def resolve(self, id: str | Action, happened: bool) -> Action:
        """The operator's word on whether an action happened. If it did not, its key can run again."""
        return decisions.resolve(self._ctx, id, happened)

    def approve(self, id: str | Waiting, *, expires_in: Duration = limits.APPROVAL_SECONDS) -> Waiting:
        """Allow one attempt of a blocked action when it is next called; or admit a pending memory or identity."""
        return pending.decide(self._ctx, id, approve_for=clock.seconds(expires_in, "expires_in"))

    def deny(self, id: str | Waiting) -> Waiting:
        """Refuse a blocked action, or a pending memory or identity."""
        return pending.decide(self._ctx, id, approve_for=None)

    def repin(self, id: str | Action | Goal) -> Action | Goal:
        """Accept the pinned files of an action or a goal as they are now."""
        return pending.repin(self._ctx, id)

    # Memory

    def remember(
        self,
        text: str,
        *,
        kind: str = "fact",
        key: str | None = None,
        value: Any = None,
        check: CheckLike | None = None,
        quote: str | None = None,
        because: Premises = (),
        source: str | None = None,
        confidence: float | None = None,
        occurred: Moment | None = None,
        thread: str | None = None,
        speaker: str | None = None,
        meta: Mapping[str, Any] | None = None,
        fresh_for: Duration | None = None,
        expires: Moment | Duration | None = None,
        rebind: bool = False,
        anchor: bool = False,
    ) -> Memory:
        """Store the agent's own claim: `verified` if its check holds, `refuted` if it fails, else `unverified`.

        The same thing again adds no record, and returns the one that there is. `source` can only be lowered. With
        `anchor`, it is in doubt while the files, symbols or scripts that it names are not as they are now. With a
        `quote` that is in a user's turn in this scope, it is `stated`, and replaces what an earlier turn gave its key.
        """
        return writes.remember(
            self._ctx,
            text,
            kind=kind,
            key=key,
            value=value,
            check=check,
            quote=quote,
            because=because,
            source=source,
            confidence=confidence,
            occurred=occurred,
            thread=thread,
            speaker=speaker,
            meta=meta,
            fresh_for=fresh_for,
            expires=expires,
            anchor=anchor,
            rebind=rebind,
        )

    def remember_many(self, items: Iterable[Mapping[str, Any]]) -> list[Memory | Error]:
        """For each table of `remember`'s arguments, in order, its memory or the error that refused it."""
        return writes.remember_many(self._ctx, items)

    def tell(
        self,
        text: str,
        *,
        kind: str = "fact",
        key: str | None = None,
        check: CheckLike | None = None,
        **options: Unpack[Details],
    ) -> Memory:
        """Store the operator's word, as `stated`. `options` are those of `remember`."""
        return writes.tell(self._ctx, text, kind=kind, key=key, check=check, **options)

    def made(
        self, path: Folder, text: str | None = None, *, key: str | None = None, **options: Unpack[Details]
    ) -> Memory:
        """Record a file that the agent made, by its path and hash. A later change to it casts doubt on the record."""
        return writes.made(self._ctx, path, text, key=key, **options)

    def add_messages(self, messages: Sequence[Any], *, thread: str = "chat", start: int | None = None) -> list[Memory]:
        """Store a chat's turns. A resent chat adds nothing. `start` is the first message's position in the thread."""
        return chat.add_messages(self._ctx, messages, thread, start)

    def verify(self, id: str | Memory, check: CheckLike) -> Memory:
        """Give an `unverified` memory a check: it is `verified` if that holds, and `refuted` if it fails."""
        return writes.verify(self._ctx, id, check)

    def recheck(self, id: str | Memory | None = None, *, commands: bool = False) -> list[Memory]:
        """Run live facts' probes again, and return what changed. `commands`, or an id, asks for those that run code."""
        return writes.recheck(self._ctx, id, commands=commands)[0]

    def retract(self, id: str | Memory) -> list[Memory]:
        """Make a memory `refuted`. Returns the memories that are in doubt because of it."""
        return writes.retract(self._ctx, id)

    def forget(self, id: str | Memory | None = None, *, scope: str | None = None) -> Receipt:
        """Erase a memory, or all of a scope, from every file of the store."""
        return saved_agents.forget(self._ctx, id, scope)

    def prune(self, older_than: Duration, *, all_scopes: bool = False) -> dict[str, int]:
        """Delete old events and journal payloads. The chain, every key and every live proof stay whole."""
        return erasure.prune(self._ctx, older_than, all_scopes=all_scopes)

    def share(self, ids: str | Memory | Iterable[str | Memory] | None = None, *, dry_run: bool = False) -> list[Path]:
        """Write memories as files for a team to commit. By default, all that have a check or anchors, or are stated."""
        return sharing.paths(self._ctx, ids, dry_run=dry_run)

    def grant(self, reader: str) -> None:
        """Let another agent read this agent's memories in this scope."""
        writes.grant(self._ctx, reader, granted=True)

    def revoke(self, reader: str) -> None:
        """Take a grant back."""
        writes.grant(self._ctx, reader, granted=False)

    def reindex(self) -> dict[str, int]:
        """Give every memory a vector from the current embedder."""
        return embeddings.reindex(self._ctx)

    def get(self, key: str, *, as_of: Moment | None = None, recheck: bool = False) -> Memory | None:
        """The live memory for a key, or the one that was live at `as_of`. `recheck` is as for `recall`."""
        return reads.get(self._ctx, key, as_of, recheck=recheck)

    def keyed(self, prefix: str = "") -> list[Memory]:
        """What `get` returns for each key that starts with `prefix`, in the order of the keys."""
        return reads.keyed(self._ctx, prefix)

    def memory(self, id: str) -> Memory:
        """Any memory by its id, whatever its status."""
        return reads.by_id(self._ctx, id)

    def recall(
        self,
        query: str,
        *,
        limit: int = 10,
        kind: str | Sequence[str] | None = None,
        status: str | Sequence[str] | None = None,
        as_of: Moment | None = None,
        where: Mapping[str, Any] | None = None,
        thread: str | None = None,
        since: Moment | Duration | None = None,
        until: Moment | Duration | None = None,
        min_score: float = 0,
        rerank: bool = False,
        recheck: bool = False,
    ) -> list[Memory]:
        """Memories that answer a query, best first. With no `status`, only live ones.

        `where` tests `meta`. `since` and `until` test when it occurred, or else when it was stored.
        With `recheck`, a fact's check runs first if it is local and cheap, or if the fact is past its `fresh_for`.
        """
        allowed = reads.filter_of(
            self._ctx, kind=kind, status=status, as_of=as_of, where=where, thread=thread, since=since, until=until
        )
        return reads.search(self._ctx, query, allowed, limit, min_score=min_score, rerank=rerank, recheck=recheck)

    def memories(
        self,
        *,
        kind: str | Sequence[str] | None = None,
        status: str | Sequence[str] | None = None,
        as_of: Moment | None = None,
        where: Mapping[str, Any] | None = None,
        thread: str | None = None,
        since: Moment | Duration | None = None,
        until: Moment | Duration | None = None,
        limit: int | None = None,
        after: str | Memory | None = None,
    ) -> Iterator[Memory]:
        """Every memory that passes the filters, oldest first. For the next page, give the last one as `after`."""
        allowed = reads.filter_of(
            self._ctx, kind=kind, status=status, as_of=as_of, where=where, thread=thread, since=since, until=until
        )
        return reads.every(self._ctx, allowed, limit=limit, after=after)

    # Continuity

    def wake(self, *, budget: int = 2000, about: str | None = None, recheck_for: Duration = 1.0) -> Briefing:
        """Settle interrupted actions, recheck facts for `recheck_for` seconds, and brief within `budget` tokens."""
        return briefing.wake(self._ctx, budget=budget, about=about, recheck_for=recheck_for)

    def profile(self, *, budget: int = 2000) -> Briefing:
        """What is known now in this scope, by key, within `budget` tokens. It needs no model."""
        return profiles.profile(self._ctx, budget)

    def sleep(self, note: str, *, next: Sequence[str] | str = ()) -> Document:
        """Leave the handover for the next wake."""
        return versions.sleep(self._ctx, note, next)

    def identity(self, *, version: int | None = None) -> Document | None:
        """The Markdown document that says who the agent is."""
        return versions.identity(self._ctx, version)

    def set_identity(self, text: str, *, propose: bool = False) -> Document:
        """Write the identity's next version. With `propose`, or an agent's authority, it waits for `approve`."""
        return versions.set_identity(self._ctx, text, propose=propose)

    @property
    def state(self) -> State:
        """Named, versioned JSON values, with an atomic `update`."""
        return state.State(self._ctx)

    def send(self, text: str, *, to: str | None = None) -> Message:
        """Put the operator's message in this agent's inbox; or, with `to`, this agent's in another's, as `external`."""
        return inbox.send(self._ctx, text, to)

    def inbox(self, *, history: bool = False) -> list[Message]:
        """Take the messages that no wake has delivered. With `history`, list all and deliver none."""
        return inbox.read(self._ctx, history=history)

    def goal(
        self,
        text: str,
        *,
        done: Checks,
        premise: Checks = (),
        because: Premises = (),
        priority: int = 1,
        keep: bool | None = None,
    ) -> Goal:
        """Set a goal. It is suspended while a premise fails, or while what it rests on is in doubt.

        With `keep` it is standing: judged again even when it is done. By default it is so if its checks hold already.
        """
        return goal_rules.create(self._ctx, text, done, premise, because, priority, keep)

    def propose_item(self, text: str, *, done: Checks, name: str | None = None, after: Sequence[str] = ()) -> Goal:
        """Add an item to the workspace's backlog. Its checks are frozen now, and must fail."""
        return goal_items.propose(self._ctx, text, done, name, after)

    def goals(self) -> list[Goal]:
        """Goals, oldest first, after running the checks of the open and the standing ones."""
        return goal_rules.reviewed(self._ctx)

    def abandon(self, id: str | Goal, reason: str) -> Goal:
        """Give a goal up."""
        return goal_rules.abandon(self._ctx, id, reason)

    def checkpoint(
        self, label: str | None = None, *, max_file: int | str | None = None, max_total: int | str | None = None
    ) -> Checkpoint:
        """Freeze the task's state and the workspace's files. What is ignored, secret or over a cap is in `skipped`."""
        return checkpoints.create(self._ctx, label, max_file, max_total)

    def checkpoints(self) -> list[Checkpoint]:
        """Checkpoints, oldest first."""
        return checkpoints.listed(self._ctx)

    def diff(self, id: str | Checkpoint, paths: Paths = ()) -> list[Change]:
        """How the workspace differs now from a checkpoint. Changes nothing."""
        return checkpoints.diff(self._ctx, id, paths)

    def restore(self, id: str | Checkpoint, paths: Paths = ()) -> Checkpoint:
        """Put the workspace, or `paths` of it, back. Returns the undo checkpoint; its `restored` says what was done."""
        return restore.restore(self._ctx, id, paths)

    def prune_checkpoints(self, *, keep: int, older_than: Duration = 0) -> dict[str, int]:
        """Delete checkpoints that are older and not among the newest `keep`, and the contents that only they held."""
        return checkpoints.prune(self._ctx, keep, older_than)

    def why(self, id: str) -> Trail:
        """The trail from a memory, an action or a goal down to its evidence."""
        return trail.why(self._ctx, id)

    def log(self, *, limit: int = 50, since: Moment | None = None) -> list[Event]:
        """The journal's newest entries, oldest first."""
        return trail.log(self._ctx, limit, since)

    # The agent as a whole

    @property
    def transcript(self) -> Transcript:
        """The current incarnation's ordered messages."""
        return transcripts.Transcript(self._ctx)

    def conversation(self, name: str) -> Conversation:
        """Ordered messages under a name, for a host that keeps many chats. Each scope has its own."""
        return transcripts.Conversation(self._ctx, name)

    def info(self) -> AgentInfo:
        """Its last save, its incarnations and its jobs."""
        return saved_agents.info(self._ctx)

    def save(self, label: str | None = None, *, memory: str = "none") -> Saved:
        """Commit the identity and a checkpoint, and seal the transcript. `memory` is `extract`, `defer` or `none`."""
        return resume.save(self._ctx, label, memory)

    def open(
        self, *, confirm: str | None = None, budget: int = 2000, project_notes: bool = False
    ) -> Opened | RehydrationOffer:
        """Resume the last save exactly if its seal holds. Otherwise start nothing, and offer to rehydrate."""
        return resume.open_saved(self._ctx, confirm, tokens=budget, project_notes=project_notes)

    def archive(self) -> AgentInfo:
        """Hide the agent from `perdure.agents()`, and keep all that it has."""
        return saved_agents.archive(self._ctx, archived=True)

    def unarchive(self) -> AgentInfo:
        return saved_agents.archive(self._ctx, archived=False)

    def delete(self, *, confirm: str | None = None) -> Deletion:
        """Erase all that the agent owns, given the `confirmation` that a first call returns."""
        return saved_agents.delete(self._ctx, confirm)

    def export(self, path: Folder, *, markdown: bool = False, conversations: bool = False) -> dict[str, Any]:
        """Write a bundle, which may take the `conversations` too; or with `markdown`, a folder of files for people."""
        return exporter.export(self._ctx, path, markdown=markdown, conversations=conversations)

    def import_bundle(self, path: Folder, *, dry_run: bool = False) -> Imported:
        """Merge a bundle of this agent. An agent that has done nothing yet becomes the bundle's."""
        self._ctx, report = importer.into(self._ctx, path, dry_run=dry_run)
        return report

    def backup(self, folder: Folder) -> Path:
        """Copy the whole store, even while it is in use."""
        return saved_agents.backup(self._ctx, folder)

    @property
    def handoff(self) -> Handoffs:
        """Move the agent to another store, and back."""
        return handoffs.Handoffs(self._ctx, lambda arrived: setattr(self, "_ctx", arrived))

    def close(self) -> None:
        """Close the store, for this agent and every scoped view of it."""
        self._ctx.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<perdure.Agent {self.name!r}{f' in scope {self.scope!r}' if self.scope else ''}>"
