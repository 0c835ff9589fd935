"""A model as a proposer. Each reply is recorded before it is acted on, and each of its calls takes one tick.

Its context window is kept as a transcript: messages with a `role` of user, assistant or tool.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from perdure.briefing import budget, memory_text
from perdure.briefing import format as lines
from perdure.briefing import wake as briefing
from perdure.documents import inbox, transcripts, versions
from perdure.errors import BadInput, ModelError
from perdure.goals import proposals
from perdure.loop import narration, prompts
from perdure.loop.base import Proposal, Proposer, Run, Stop, Tick
from perdure.loop.models.base import BUSY_SECONDS, ContextFull, Model, OutOfTime, Prompt, Reply
from perdure.loop.tools.base import Call, labelled
from perdure.loop.tools.toolbox import Toolbox
from perdure.memory import current, recall
from perdure.sharing import intake
from perdure.store.tables import entries, goals, incarnations
from perdure.store.tables.incarnations import EntryRow
from perdure.store.tables.memories import Filter
from perdure.system import ids, limits, values

Message = dict[str, Any]
_FAULTS = {
    "empty": "Your reply was empty. Call a tool.",
    "cut_off": "Your reply was cut off at its length limit, so nothing was done. Do less in one call.",
    "malformed": "Your reply was not a valid call, so nothing was done. Give one tool, with its arguments as JSON.",
    "refused": "The model refused, so nothing in its reply was done.",
}
_MASKED = "This call held what looks like a credential, which is never stored, and was interrupted. Make it again."
_NEARLY_FULL = 0.8
_RECALLED = 5


class _Stopping(Exception):
    """The caller wants no further tick, and the model was only being waited for."""


@dataclass(frozen=True)
class Pending:
    key: str
    reply: Message
    place: int  # among the reply's calls
    call: Message  # to the letter and with no masks, if this process received it


class ContextWindow:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._transcript: str | None = None
        self._rows: list[EntryRow] = []
        self._as_of: object = None
        self._unmasked: dict[str, Message] = {}  # by entry: the replies that could not be stored as they were given
        self._last_calls: dict[str, list[Message]] = {}  # by entry: those of the last reply

    @property
    def messages(self) -> list[Message]:
        return [row.message for row in self._rows]

    def _as_given(self, row: EntryRow) -> Message:
        message: Message = row.message and self._unmasked.get(row.id, row.message)
        return message

    @property
    def for_the_model(self) -> list[Message]:
        """With its own replies as it gave them: a provider refuses a signed thinking block that is changed or gone."""
        return [*map(self._as_given, self._rows)]

    def refresh(self) -> None:
        """Follow the store: another process may have gone on, and the operator may have erased or reopened."""
        ctx, state = self._run.ctx, self._run.row.state
        life = incarnations.current(ctx.store, ctx.space)
        if life and life.mode != "fresh" and life.id != state.get("opened"):
            state |= {"opened": life.id, "transcript": life.transcript}
        self._transcript = state.get("transcript")
        as_of = self._transcript and incarnations.standing(ctx.store, self._transcript)
        if (self._transcript, as_of) != self._as_of:
            self._rows = entries.of(ctx.store, self._transcript) if self._transcript else []
        self._as_of = (self._transcript, as_of)

    def is_whole(self) -> bool:
        """Whether it can be sent: nothing is erased, and all of it is the loop's own."""
        return bool(self._rows) and all(isinstance(one, dict) and "tick" in one for one in self.messages)

    def begin(self) -> None:
        ctx = self._run.ctx
        if self._rows or self._transcript is None:
            self._transcript = transcripts.begin(ctx, "fresh").transcript
        self._run.row.state["transcript"], self._rows, self._as_of = self._transcript, [], None
        self._unmasked = {}

    def add(self, message: Message) -> None:
        """Inside a transaction. The stored copy has its credentials masked, and says so if that changed a call."""
        assert self._transcript is not None
        calls = message.get("calls")
        message = values.plain(message | {"tick": self._run.row.ticks + 1}, "the message")
        masked = transcripts.masked(message)
        is_changed_reply = masked != message and message["role"] == "assistant"
        if is_changed_reply:
            if masked.get("native") != message.get("native"):
                del masked["native"]
            for call, given in zip(masked["calls"], message["calls"], strict=True):
                call |= {"masked": True} if call != given else {}
        self._rows.append(row := transcripts.add(self._run.ctx, self._transcript, masked))
        if calls:
            self._last_calls = {row.id: calls}
        if is_changed_reply:
            self._unmasked[row.id] = message
        self._as_of = (self._transcript, (len(self._rows), len(self._rows)))

    def pending(self) -> Pending | None:
        """The first call of the last reply that has no result."""
        for answered, row in enumerate(reversed(self._rows)):
            message = row.message
            if not isinstance(message, dict) or "tick" not in message or message["role"] == "user":
                return None
            if message["role"] == "assistant":
                calls = self._last_calls.get(row.id) or message["calls"]
                is_open = answered < len(calls)
                return Pending(f"call:{row.id}:{answered}", message, answered, calls[answered]) if is_open else None
        return None

    def tokens(self, before_any_reply: int) -> int:
        """The provider's count at the last reply, and an estimate for what came after it."""
        estimate = 0
        for message in reversed(self.messages):
            if message.get("tokens"):
                return int(message["tokens"]) + estimate
            estimate += budget.quarters(message["content"] + str(message.get("calls", ""))) // 3 + 8
        return before_any_reply + estimate


class Conversation(Proposer):
    default_rounds = 50

    def __init__(self, run: Run, model: Model, toolbox: Toolbox) -> None:
        if run.budget.cost and not (run.budget.prices or model.has_a_price):
            raise BadInput(
                f"`cost` cannot be measured, since {model.name} has no known price; {run.budget.HOW_TO_PRICE}"
            )
        self._run, self.model, self._toolbox, self._window = run, model, toolbox, ContextWindow(run)
        self.name, self.simulated, self.keeps_checkpoints = model.name, model.simulated, run.goal is None
        rules = prompts.FOR_A_TASK if run.goal else prompts.FOR_A_CHAT
        self._instructions = "\n\n".join(filter(None, [rules, run.instructions]))
        self._choose_tools()
        self.heard: str | None = None  # in a chat, the operator's next message

    def _choose_tools(self) -> None:
        self._schemas = self._toolbox.schemas()
        self._prefix_tokens = len(self._instructions + values.dumps(self._schemas)) // 3

    def is_midway(self) -> bool:
        self._window.refresh()
        return self._window.pending() is not None

    # What the model is told

    def recall(self, tick: Tick) -> None:
        if self._window.pending():
            return
        self._choose_tools()
        self.model.prepare(self._run.row.id, resuming=self._window.is_whole())
        state = self._run.row.state
        if not self._window.is_whole() or state.pop("asleep", False):
            self._wake(tick)
        elif self._fullness() >= 1:
            self._sleep(tick)
        else:
            self._tell(tick, self._what_is_new(tick))

    def _fullness(self) -> float:
        return self._window.tokens(self._prefix_tokens) / (self.model.context - self.model.reply_tokens)

    def _sleep(self, tick: Tick) -> None:
        replies = [one for one in self._window.messages if one["role"] == "assistant"]
        if not replies:
            raise ModelError(
                f"the context of {self.name}, {self.model.context:,} tokens, cannot hold even the briefing"
            )
        asked = next((one["heard"] for one in reversed(self._window.messages) if "heard" in one), None)
        words = next((one["content"] for one in reversed(replies) if one["content"]), None)
        note = [labelled("My context filled.", self.simulated), *narration.story(self._run)]
        note += [f"The operator last asked: {asked[:400]}"] if asked and not self.heard else []
        note += [f"I last said: {words[-400:]}"] if words else []
        versions.sleep(self._run.as_model, " ".join(note)[: limits.MESSAGE_CHARS], ())
        self._run.spend(sleeps=1)
        tick.notes.append("The context was full, so the agent slept and woke from a briefing.")
        self._wake(tick)

    def _wake(self, tick: Tick) -> None:
        run, goal = self._run, tick.goal
        about = goal.text if goal else self.heard
        size = min(2000, max(100, (self.model.context - self._prefix_tokens) // 5))
        intake.take_in(run.as_model)  # under the task's policy, since the model may have written a shared file
        woken = briefing.wake(run.ctx, budget=size, about=about, recheck_for=1.0, deliver=False)
        found = proposals.anomalies(run.ctx).values() if self._toolbox.has("propose_goal") else ()
        odd = "\n".join(["Anomalies, for propose_goal:", *(f"- {one}" for one in [*found][:5])]) if found else ""
        self._tell(tick, [woken.text, odd, prompts.assignment(run, goal) if goal else ""], anew=True)

    def _what_is_new(self, tick: Tick) -> list[str]:
        run, goal, told = self._run, tick.goal, []
        is_another_goal = goal is not None and goal.id != run.row.state.get("assigned")
        if is_another_goal and (last := goals.TABLE.get(run.ctx.store, run.row.state.get("assigned") or "")):
            why = "another now scores higher" if last.status == "active" else last.reason
            told.append(lines.note(f"Your last goal is {last.status}{f': {why}' if why else ''}."))
        if about := goal.text if goal and is_another_goal else self.heard:
            known = self.grounds()
            found = recall.find(run.ctx, about, Filter(spaces=run.ctx.readable()), _RECALLED)
            unseen = (
                one
                for one in current.of(run.ctx, found)
                if ids.short(one.id) not in known and (one.changed_from or one.text not in known)  # it may be back
            )
            told += [memory_text.line(one, run.ctx.agent.name) for one in unseen]
        if self._fullness() >= _NEARLY_FULL and self._toolbox.has("sleep"):
            told.append(lines.note("Your context is nearly full. Call sleep to leave a handover."))
        return ["\n".join(told), prompts.assignment(run, goal) if goal and is_another_goal else ""]

    def _tell(self, tick: Tick, parts: list[str], *, anew: bool = False) -> None:
        run = self._run
        text = "\n\n".join(filter(None, [*parts, run.row.state.pop("note", ""), prompts.news(tick), self.heard]))
        if not text:
            return
        with run.ctx.store.transaction():
            if anew:
                self._window.begin()
                if run.goal is None:  # a chat never ends, so there the mark lasts only as long as the context
                    run.row.state.pop("has_read_pages", None)
            self._window.add({"role": "user", "content": text} | ({"heard": self.heard} if self.heard else {}))
            inbox.deliver(run.ctx, tick.mail)
            run.row.state["assigned"] = tick.goal.id if tick.goal else None
            run.save()
        tick.mail, self.heard = [], None

    def grounds(self) -> str:
        told = (
            one["content"] for one in self._window.messages if isinstance(one, dict) and one.get("role") != "assistant"
        )
        return "\n".join([self._instructions, *told])

    def dialogue(self) -> list[Message]:
        """What the operator and the model have said to each other in this context."""
        self._window.refresh()
        said = []
        for one in self._window.messages if self._window.is_whole() else ():
            spoken = [call["arguments"].get("text", "") for call in one.get("calls", ()) if call["tool"] == "say"]
            text = (
                one.get("heard")
                if one["role"] != "assistant"
                else "\n".join([one["content"], *map(str, spoken)]).strip()
            )
            said += [{"role": one["role"], "content": text}] if text else []
        return said

    # What the model says

    def propose(self, tick: Tick) -> Proposal | None:
        if self._window.pending() is None:
            try:
                self._record(self._ask(tick))
            except OutOfTime:
                return Proposal(tool="reply", intent="Ask the model", fault="The time budget ran out.")
            except _Stopping:
                tick.stop = Stop("running")
                return None
            except ModelError:
                self._run.save(ends_tick=True)  # so that what went wrong is counted
                raise
        pending = self._window.pending()
        assert pending is not None
        stored = pending.reply["calls"][pending.place]
        proposal = self._proposal(pending.key, pending.call)
        proposal.key = pending.key
        proposal.call = values.digest([self._run.row.id, stored["tool"], stored["arguments"]])[:16]
        proposal.said = "\n".join(filter(None, [pending.reply["content"] * (not pending.place), proposal.said]))
        row = self._run.action_for(pending.key)  # a function with a key of its own goes by the rules for keys
        # As for any key, an interrupted attempt that left no trace is made again. Any other verdict stands.
        if (
            row
            and row.status != "blocked"
            and not (row.reason == "unchanged" and row.ending is None and proposal.request)
        ):
            proposal.earlier = row
        return proposal

    def _proposal(self, key: str, call: dict[str, Any]) -> Proposal:
        if fault := _FAULTS.get(call.get("fault", "")) or (_MASKED if call.get("masked") else None):
            return Proposal(tool="reply", intent=labelled("A reply that cannot be used", self.simulated), fault=fault)
        return self._toolbox.propose(call["tool"], call["arguments"], Call(self._run, key, self.simulated, self._room))

    @property
    def _room(self) -> int:
        """Characters for one tool's output: about a fifth of the context."""
        return min(limits.RESULT_OUTPUT_BYTES, self.model.context * 3 // 5)

    def _ask(self, tick: Tick) -> Reply:
        run = self._run
        run.progress.working(f"Asking {self.name}")
        while True:
            prompt = Prompt(
                instructions=self._instructions,
                messages=self._window.for_the_model,
                tools=self._schemas,
                futile=("done",) if run.is_judged and run.is_for(tick.goal) else (),
                round=run.usage.rounds,
                seconds=run.seconds_left(),
                count=lambda trouble: run.spend(**{trouble: 1}),
                patience=run.budget.time or BUSY_SECONDS,
                wait=self._wait,
                stream=run.progress.streamed if run.progress.wants_stream else None,
            )
            try:
                return self.model.ask(prompt)
            except ContextFull:
                self._sleep(tick)  # which raises if even a new context is too large

    def _wait(self, seconds: float, why: str) -> None:
        if not self._run.wait(seconds, f"{why}, so the next try waits"):
            raise _Stopping
        self._run.progress.working(f"Asking {self.name}")

    def _record(self, reply: Reply) -> None:
        run = self._run
        # Prose with no call is a claim to be done, or in a chat the answer. No provider sees these as tool calls.
        implied: dict[str, Any] = {"tool": "done" if run.goal else "say", "arguments": {}, "implied": True}
        implied |= {"why": reply.why_refused} if reply.why_refused else {}
        calls = [implied | {"fault": reply.fault}] if reply.fault else reply.calls or [implied]
        message: Message = {"role": "assistant", "content": reply.text, "calls": calls, "model": self.name}
        extras = {
            "tokens": reply.input_tokens + reply.output_tokens,
            "native": reply.native,
            "simulated": self.simulated,
        }
        with run.ctx.store.transaction():
            self._window.add(message | {name: value for name, value in extras.items() if value})
            used: dict[str, float] = {
                name: getattr(reply, name) for name in ("input_tokens", "cached_tokens", "output_tokens")
            }
            used |= {} if reply.cost is None or run.budget.prices else {"cost": reply.cost}
            run.spend(
                rounds=1, thinking=reply.thought, **run.budget.priced(used), **({reply.fault: 1} if reply.fault else {})
            )
            run.save()

    def update(self, tick: Tick) -> None:
        """The same context would be refused again, so the run stops, and whoever resumes it starts from a briefing."""
        if (pending := self._window.pending()) and (call := pending.reply["calls"][0]).get("fault") == "refused":
            why = f": {call['why'].rstrip('.')}" if "why" in call else ""
            tick.stop = Stop("not_met", f"the model {self.name} refused{why}")
            self._run.row.state["asleep"] = True

    def save(self, tick: Tick) -> None:
        if tick.waits or (pending := self._window.pending()) is None:
            return
        call = pending.reply["calls"][pending.place]
        result = {"role": "tool", "tool": call["tool"], "content": prompts.result(tick, self._room)}
        result |= {} if call.get("implied") else {"id": call["id"]}
        self._window.add(result | {"ok": tick.moves[-1:] == ["go_on"]})
        if call["tool"] == "sleep" and not tick.failed:
            self._run.row.state["asleep"] = True
            self._run.spend(sleeps=1)

    def close(self) -> None:
        self._toolbox.close()
        self.model.close()
