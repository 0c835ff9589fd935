"""A call of a write tool as an action, and its verdict as the result that the client gets."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from perdure.actions.tool_definition import ToolRules
from perdure.authority.context import Context
from perdure.checks import tools as tool_checks
from perdure.checks.mcp_servers import marked_read_only, value_of_a_read
from perdure.errors import BadInput, Error, NotAttempted
from perdure.integrations import model_text
from perdure.integrations.proxy import structured
from perdure.mcp_client import replies, servers
from perdure.mcp_client.link import Message
from perdure.mcp_client.session import Session, Silent
from perdure.records import Action, ActionFailed
from perdure.system import limits, secrets, values
from perdure.system.text import one_line, storable
from perdure.toolsets.calls import Call, Derives, Reply
from perdure.toolsets.open_calls import Run
from perdure.toolsets.pairing import ToolInfo
from perdure.toolsets.plan import Plan
from perdure.toolsets.toolset import Toolset

TOKEN = "PERDURE_URL_TOKEN"  # for the server at --url
_NOTHING_CHANGED = "perdure: a read shows that it did not take effect. Deal with the cause, or tell the user."
_ONLY_IN_FORM = "It is done. This is marked as an error only because the tool's own result is lost."


class _NeedsInput(Exception):
    """The server asks for more before it acts, and the client will call again with that."""


def toolset_of(session: Session, name: str, plan: Plan) -> Toolset:
    def info(tool: Message) -> ToolInfo:
        schema = tool.get("inputSchema")
        return ToolInfo(tool["name"], schema if isinstance(schema, dict) else {}, marked_read_only(tool))

    return Toolset(name, "mcp", [info(one) for one in session.tools() if storable(one["name"]) == one["name"]], plan)


def name_of(session: Session) -> str:
    """As it calls itself, since its command may change between a crash and the call that is made again."""
    own = session.server_info.get("name")
    return one_line(secrets.mask(own.strip()), 60) if isinstance(own, str) and own.strip() else "server"


class Writes:
    def __init__(self, ctx: Context, session: Session, *, name: str | None, plan: Plan, in_flight: float) -> None:
        self._ctx, self._session, self._name, self._plan = ctx, session, name, plan
        self._rules = ToolRules(in_flight=in_flight, wait=max(60, 2 * in_flight))
        self._listed: list[Message] | None = None
        self._toolset: Toolset | None = None
        self._listing, self._delivering = threading.Lock(), threading.Lock()

    def is_known_as_a_read(self, name: str) -> bool:
        """Without asking the server."""
        is_current = self._toolset is not None and self._listed is self._session.listed_tools
        return is_current and self._toolset is not None and name in self._toolset.reads

    def toolset(self, needed: str | None = None) -> Toolset:
        """Of the tools that the server has now."""
        with self._listing:
            listed = self._session.tools()
            if needed is not None and self._listed is listed and self._toolset and needed not in self._toolset.tools:
                listed = self._session.tools(anew=True)
            if self._toolset is None or listed != self._listed:
                store, address = self._ctx.store.folder, self._session.address
                self._name = self._name or servers.free_name(store, name_of(self._session), address)
                toolset = toolset_of(self._session, self._name, self._plan)
                toolset.register(self._ctx)
                if self._toolset is None:
                    keep, reads = self._ctx.role == "operator", [*toolset.reads]
                    servers.offer(store, self._name, address, self._look, reads=reads, token_name=TOKEN, keep=keep)
                    tool_checks.offer(store, self._ctx.agent.name, self._ctx.scope, self._name, self._read)
                self._toolset = toolset
            self._listed = listed
            return self._toolset

    def _look(self, name: str, arguments: Any, seconds: float) -> Message:
        if self._toolset is None or name not in self._toolset.reads:
            raise BadInput(f"`{name!s:.80}` is not one of the server's reads, so no check calls it")
        return self._session.call(name, arguments, seconds=min(seconds, self._session.timeout))

    def _read(self, name: str, arguments: dict[str, Any], seconds: float) -> Any:
        return value_of_a_read(self._look(name, arguments, seconds))

    def make(
        self, request: Message, toolset: Toolset, deliver: Callable[[Message], bool], stop: Callable[[], bool]
    ) -> None:
        """`deliver` says whether the client was there to take the answer. Until one is, the call stays open."""
        params, answers = request["params"], list[Message]()
        was_sent = False

        def attempt() -> Any:
            nonlocal was_sent
            was_sent = True
            try:
                answers.append(answer := self._session.answer(request, must_stop=True))
            except Silent as error:
                was_sent = error.sent
                raise error if error.sent else NotAttempted(str(error)) from None
            if answer.get("result", {}).get("resultType") == "input_required":
                raise _NeedsInput
            return answer.get("result") if is_a_task else replies.value_of(answer)

        is_a_task = "task" in params  # its result only says that the work has begun
        derives = Derives(toolset, self._read, looks=not is_a_task)
        arguments, run = params.get("arguments") or {}, Run()
        call = Call(self._ctx, self._rules, params["name"], arguments, run, toolset.name, (_NeedsInput,), derives)
        with self._delivering:  # an identical call that follows an answer at once must find that one closed
            pass
        try:
            answer = self._of_a_reply(call, call.make(attempt, stop), answers)
        except ActionFailed as error:
            answer = _with_verdict(_error(model_text.failure(error), answers), error.action)
        except (replies.Failed, _NeedsInput):
            answer = _own_error(answers[0], call.action)
        except Error as error:
            answer = _error(_without_a_verdict(error, call.action, was_sent=was_sent))
        with self._delivering:
            if deliver(answer):
                run.kept()

    def _of_a_reply(self, call: Call, reply: Reply, answers: list[Message]) -> Message:
        if call.failed_by_itself:
            return _own_error(answers[0], reply.action)
        tool = next((one for one in self._listed or () if one["name"] == call.name), {})
        schema = tool["outputSchema"] if isinstance(tool.get("outputSchema"), dict) else None
        if not reply.is_stored:
            answer = answers[0]
            if reply.action.differs and reply.remark:
                answer = _with_line(answer, reply.remark)
                if isinstance(own := answer["result"].get("structuredContent"), dict):
                    answer["result"]["structuredContent"] = structured.saying(own, reply.remark, schema or {})
            return _with_verdict(answer, reply.action)
        note = str(reply.for_model)[: limits.RESULT_CHARS]
        if reply.action.replayed and not call.is_keyed:
            note += "\nIf you mean to do it a second time, call it again."
        result: Message = {}
        if schema is not None:
            if (built := structured.rebuilt(schema, reply.value, call.arguments, note)) is None:
                note, result = (
                    f"{_ONLY_IN_FORM} {note}",
                    {"isError": True},
                )  # a client refuses any other that does not fit
            else:
                result = {"structuredContent": built}
        return _with_verdict({"result": result | {"content": [{"type": "text", "text": note}]}}, reply.action)


def _without_a_verdict(error: Error, made: Action | None, *, was_sent: bool) -> str:
    if isinstance(error, BadInput) and not was_sent:
        return model_text.failure(error, made)
    done = "It may have happened: do not do it another way" if was_sent or made is not None else "It was not attempted"
    return f"perdure could not record the call: {secrets.mask(str(error))}. {done}. Tell the user."


def _error(text: str, answers: list[Message] | None = None) -> Message:
    for answer in answers or ():
        said = answer.get("result", {}).get("content")
        if isinstance(said, list) and said and isinstance(said[0], dict) and not answer["result"].get("isError"):
            text += f"\nThe server's own answer was: {one_line(values.as_text(said[0].get('text', '')), 300)}"
    return {"result": {"content": [{"type": "text", "text": text}], "isError": True}}


def _own_error(answer: Message, action: Action | None) -> Message:
    if "error" in answer or action is None or answer["result"].get("resultType") == "input_required":
        return answer
    if action.status == "refuted":
        answer = _with_line(answer | {"result": answer["result"] | {"isError": True}}, _NOTHING_CHANGED)
    return _with_verdict(answer, action)


def _with_line(answer: Message, line: str) -> Message:
    result = answer["result"]
    blocks = [*(result.get("content") or ()), {"type": "text", "text": line}]
    return answer | {"result": result | {"content": blocks}}


def _with_verdict(answer: Message, action: Action) -> Message:
    result = answer["result"]
    meta = result["_meta"] if isinstance(result.get("_meta"), dict) else {}
    verdict = {"id": action.id, "status": action.status, "differs": action.differs}
    return answer | {"result": result | {"_meta": meta | {"perdure": verdict}}}
