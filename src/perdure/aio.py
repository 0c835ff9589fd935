"""The same calls, awaitable. Each takes its signature from the blocking one, so that the two cannot differ."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from perdure.actions import aio as async_actions
from perdure.actions.tools import Runnable
from perdure.documents.state import State
from perdure.documents.transcripts import Conversation, Transcript
from perdure.facade import Facade
from perdure.records import Action
from perdure.sagas.aio import AsyncSaga
from perdure.sagas.progress import Pauses
from perdure.system.clock import Duration
from perdure.transfer.handoff.calls import Handoffs

B = TypeVar("B")
P = ParamSpec("P")
T = TypeVar("T")


class _View(Generic[B]):
    def __init__(self, blocking: B) -> None:
        self._blocking = blocking


class _Listing(list[T]):
    """An iterator's items, fetched off the loop. It serves `async for` as well."""

    async def __aiter__(self) -> AsyncIterator[T]:
        for item in self:
            yield item


def _awaited(method: Callable[Concatenate[B, P], T]) -> Callable[Concatenate[_View[B], P], Coroutine[Any, Any, T]]:
    async def call(self: _View[B], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await async_actions.in_thread(lambda: method(self._blocking, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


def _listing(method: Callable[Concatenate[B, P], Iterator[T]]) -> Callable[Concatenate[B, P], _Listing[T]]:
    def call(self: B, /, *args: P.args, **kwargs: P.kwargs) -> _Listing[T]:
        return _Listing(method(self, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


def _cancellable(
    act: Callable[Concatenate[Facade, P], Action],
) -> Callable[Concatenate[_View[Facade], P], Coroutine[Any, Any, Action]]:
    """Cancelling it cancels an async tool or ends a command; the checks still give the verdict."""
    signature = inspect.signature(act)

    async def call(self: _View[Facade], /, *args: P.args, **kwargs: P.kwargs) -> Action:
        given = signature.bind(self._blocking, *args, **kwargs).arguments
        return await async_actions.act(given.pop("self")._ctx, **given)

    functools.update_wrapper(call, act)
    return call


class AsyncState(_View[State]):
    """`agent.aio.state`."""

    get = _awaited(State.get)
    document = _awaited(State.document)
    set = _awaited(State.set)
    update = _awaited(State.update)
    delete = _awaited(State.delete)
    history = _awaited(State.history)
    names = _awaited(State.names)


class AsyncTranscript(_View[Transcript]):
    """`agent.aio.transcript`."""

    append = _awaited(Transcript.append)
    entries = _awaited(Transcript.entries)


class AsyncConversation(_View[Conversation]):
    """`agent.aio.conversation(name)`."""

    extend = _awaited(Conversation.extend)
    entries = _awaited(Conversation.entries)
    pop = _awaited(Conversation.pop)
    clear = _awaited(Conversation.clear)


class AsyncHandoffs(_View[Handoffs]):
    """`agent.aio.handoff`."""

    invite = _awaited(Handoffs.invite)
    send = _awaited(Handoffs.send)
    send_back = _awaited(Handoffs.send_back)
    receive = _awaited(Handoffs.receive)
    status = _awaited(Handoffs.status)
    reclaim = _awaited(Handoffs.reclaim)
    keep_local = _awaited(Handoffs.keep_local)


class AsyncAgent(_View[Facade]):
    """`agent.aio`: every call of `Agent`, awaitable. Those that only build a view or a wrapper are not."""

    def __init__(self, agent: Facade) -> None:
        super().__init__(agent)
        self.tool, self.tools, self.on_verdict = agent.tool, agent.tools, agent.on_verdict

    @property
    def name(self) -> str:
        return self._blocking.name

    @property
    def id(self) -> str:
        return self._blocking.id

    @property
    def scope(self) -> str | None:
        return self._blocking.scope

    @property
    def store(self) -> Path | str:
        return self._blocking.store

    @property
    def workspace(self) -> Path:
        return self._blocking.workspace

    @property
    def state(self) -> AsyncState:
        return AsyncState(self._blocking.state)

    @property
    def transcript(self) -> AsyncTranscript:
        return AsyncTranscript(self._blocking.transcript)

    @property
    def handoff(self) -> AsyncHandoffs:
        return AsyncHandoffs(self._blocking.handoff)

    def conversation(self, name: str) -> AsyncConversation:
        return AsyncConversation(self._blocking.conversation(name))

    def scoped(self, scope: str) -> AsyncAgent:
        return AsyncAgent(self._blocking.scoped(scope))

    def saga(self, key: str, *, wait: Duration = 60, pause_on: Pauses = ()) -> AsyncSaga:
        """As `Agent.saga`, for `async with`."""
        return AsyncSaga(self._blocking._ctx, key, wait, pause_on)

    async def restricted(self, tool: str | None = None) -> AsyncAgent:
        return AsyncAgent(await async_actions.in_thread(lambda: self._blocking.restricted(tool)))

    async def undo(self, id: str | Action, run: Runnable) -> Action:
        tool = async_actions.on_loop(run)
        return await async_actions.in_thread(lambda: self._blocking.undo(id, tool))

    act = _cancellable(Facade.act)
    memories = _awaited(_listing(Facade.memories))
    intend = _awaited(Facade.intend)
    settle = _awaited(Facade.settle)
    action = _awaited(Facade.action)
    actions = _awaited(Facade.actions)
    sagas = _awaited(Facade.sagas)
    resolve = _awaited(Facade.resolve)
    approve = _awaited(Facade.approve)
    deny = _awaited(Facade.deny)
    repin = _awaited(Facade.repin)
    remember = _awaited(Facade.remember)
    remember_many = _awaited(Facade.remember_many)
    tell = _awaited(Facade.tell)
    made = _awaited(Facade.made)
    add_messages = _awaited(Facade.add_messages)
    verify = _awaited(Facade.verify)
    recheck = _awaited(Facade.recheck)
    retract = _awaited(Facade.retract)
    forget = _awaited(Facade.forget)
    prune = _awaited(Facade.prune)
    share = _awaited(Facade.share)
    grant = _awaited(Facade.grant)
    revoke = _awaited(Facade.revoke)
    reindex = _awaited(Facade.reindex)
    get = _awaited(Facade.get)
    profile = _awaited(Facade.profile)
    keyed = _awaited(Facade.keyed)
    memory = _awaited(Facade.memory)
    recall = _awaited(Facade.recall)
    wake = _awaited(Facade.wake)
    sleep = _awaited(Facade.sleep)
    identity = _awaited(Facade.identity)
    set_identity = _awaited(Facade.set_identity)
    send = _awaited(Facade.send)
    inbox = _awaited(Facade.inbox)
    goal = _awaited(Facade.goal)
    goals = _awaited(Facade.goals)
    propose_item = _awaited(Facade.propose_item)
    abandon = _awaited(Facade.abandon)
    checkpoint = _awaited(Facade.checkpoint)
    checkpoints = _awaited(Facade.checkpoints)
    diff = _awaited(Facade.diff)
    restore = _awaited(Facade.restore)
    prune_checkpoints = _awaited(Facade.prune_checkpoints)
    why = _awaited(Facade.why)
    log = _awaited(Facade.log)
    info = _awaited(Facade.info)
    save = _awaited(Facade.save)
    open = _awaited(Facade.open)
    archive = _awaited(Facade.archive)
    unarchive = _awaited(Facade.unarchive)
    delete = _awaited(Facade.delete)
    export = _awaited(Facade.export)
    import_bundle = _awaited(Facade.import_bundle)
    backup = _awaited(Facade.backup)
    close = _awaited(Facade.close)

    async def __aenter__(self) -> AsyncAgent:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
