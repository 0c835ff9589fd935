"""`perdure chat`."""

import contextlib
import signal
import sys
from collections.abc import Callable
from typing import Annotated

from perdure import browser
from perdure.agent import Agent
from perdure.authority.context import Context, open_context
from perdure.cli import inspect, output, render
from perdure.cli import run as run_command
from perdure.cli.arguments import argument
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput, Error, NotFound, StoreError
from perdure.loop import task as task_files
from perdure.loop.base import Tick
from perdure.loop.chat import Chat
from perdure.loop.reports import Progress, TickReport
from perdure.loop.runner import Choices
from perdure.loop.task import Task
from perdure.records import Action, RehydrationOffer
from perdure.review import overview
from perdure.saved_agents import manage as saved_agents
from perdure.system import clock, ids, secrets
from perdure.system.text import count, one_line, suggest

commands = Commands(for_operator=True)
_SHOWN = 10


class _Speaking(Progress):
    """The model's words as they come, and a line for each of its calls."""

    wants_stream = True

    def __init__(self) -> None:
        self._said = ""

    def streamed(self, text: str) -> None:
        self._said += text
        output.write(sys.stdout, "\n".join(one_line(line.expandtabs(4)) for line in text.split("\n")))

    def end_line(self) -> None:
        if self._said:
            output.write(sys.stdout, "\n")
        self._said = ""

    def ticked(self, tick: TickReport) -> None:
        if tick.said and not self._said:
            self.streamed(tick.said)
        self.end_line()
        run_command.show_flags(tick)
        if tick.tool != "say":
            run_command.show_outcome(tick)


def _yes(question: str) -> bool | None:
    """None for an answer that is neither."""
    return {"y": True, "yes": True, "n": False, "no": False}.get(input(f"{question} [y/n] ").strip().lower())


class _Session:
    def __init__(self, call: Invocation, ctx: Context, task: Task | None, choices: Choices) -> None:
        self._call, self._task, self._choices, self._speaking = call, task, choices, _Speaking()
        self._chat = Chat(ctx, task, choices, self._speaking)
        self._commands: dict[str, Callable[[str], None]] = {
            f"/{one.__name__}": one
            for one in (self.save, self.agents, self.memory, self.why, self.status, self.undo, self.help)
        }

    @property
    def _agent(self) -> Agent:
        return Agent(self._chat.ctx)

    def close(self) -> None:
        self._chat.close()

    def _greet(self) -> None:
        proposer = self._chat.proposer
        by = "a simulated model" if proposer.simulated else proposer.name
        output.line(
            (self._agent.name, "bold"), (f"  with {by}, in {self._agent.workspace}. /help lists commands.", "dim")
        )
        for message in proposer.dialogue()[-4:]:
            output.line((("> " if message["role"] == "user" else "") + one_line(message["content"], 300), "dim"))
        with contextlib.suppress(ImportError):
            import readline

            readline.clear_history()
            for line in self._chat.history()[-500:]:
                readline.add_history(line)

    def converse(self) -> None:
        self._greet()
        resuming = self._chat.proposer.is_midway()
        while True:
            try:
                if resuming:
                    resuming = False
                    self._see_through(self._chat.go_on())
                elif (line := input("> ").strip()) in ("/quit", "/exit"):
                    return
                elif line:
                    self._take(line)
            except EOFError:
                output.line()
                return
            except KeyboardInterrupt:
                self._speaking.end_line()
                output.line((" Interrupted. Ctrl-D leaves.", "dim"))
            except StoreError:
                raise
            except Error as error:
                self._speaking.end_line()
                output.line((one_line(secrets.mask(str(error))), "red"))

    def _take(self, line: str) -> None:
        word, _, rest = line.partition(" ")
        if word in self._commands:
            self._commands[word](rest.strip())
        elif word.startswith("/") and word[1:].isalpha():
            raise BadInput(f"there is no command {word}; {suggest(word, [*self._commands, '/quit'])}")
        else:
            self._see_through(self._chat.say(line))

    def _see_through(self, tick: Tick) -> None:
        while tick.waits and tick.action is not None and self._decide(tick.action):
            tick = self._chat.go_on()
        if tick.stop and tick.stop.reason:
            output.line((f"Stopped: {tick.stop.reason}.", "yellow"))

    def _decide(self, action: Action) -> bool:
        if action.status == "blocked":
            for check in action.checks:
                output.line(output.UNDER, f"would check: {render.check(check)}")
            (self._agent.approve if _yes("Allow this once?") else self._agent.deny)(action.id)
        elif action.status == "unknown":
            # A stray Enter must not count as "no", which lets the action run again.
            if (happened := _yes("perdure cannot tell. Look for yourself: did it happen?")) is None:
                output.line(("It stays unknown, and your next message asks again.", "yellow"))
                return False
            self._agent.resolve(action.id, happened)
        return action.status in ("blocked", "unknown")

    def save(self, label: str) -> None:
        """[LABEL]  Save the agent, and offer to have the model pick facts from this chat."""
        if self._chat.proposer.dialogue() and _yes("Have the model pick facts from this chat?"):
            try:
                for memory in self._chat.extract():
                    render.memory(memory)
            except BadInput as error:
                output.line((str(error), "yellow"))
        saved = self._agent.save(label or None).checkpoint
        output.line(f"Saved {self._agent.name}: checkpoint {ids.short(saved.id)}, {count(saved.files, 'file')}.")

    def agents(self, chosen: str) -> None:
        """[NAME]  Pick a saved agent, and open it."""
        listed = saved_agents.listed(self._call.location(), archived=False)
        for number, one in enumerate([] if chosen else listed, 1):
            saved = f"saved {clock.age(one.saved_at.timestamp())}" if one.saved_at else "never saved"
            output.line(f"{number}. {one.name}", (f"  {saved}; {count(one.memories, 'memory', 'memories')}", "dim"))
        if not (chosen := chosen or input("Open which? ").strip()):
            return
        found = next((one for number, one in enumerate(listed, 1) if chosen in (one.name, str(number))), None)
        if found is None:
            raise NotFound(f"there is no agent `{chosen:.80}`; {suggest(chosen, [one.name for one in listed])}")
        now = self._chat.ctx
        ctx = open_context(found.name, self._call.location(), now.workspace, now.role, "auto").scoped(now.scope)
        self._call.closing.callback(ctx.store.close)
        if found.saved and not self._open(Agent(ctx)):
            return
        following = Chat(ctx, self._task, self._choices, self._speaking)
        self._chat.close()
        self._chat = following
        self._greet()

    def _open(self, agent: Agent) -> bool:
        if not isinstance(offer := agent.open(), RehydrationOffer):
            output.line(f"Resumed exactly, with {count(len(offer.messages), 'message')}.")
            return True
        output.line(f"{agent.name} cannot be resumed exactly: {offer.reason}. It would start from this briefing:")
        output.paragraph(offer.briefing.text)
        if accepted := _yes("Rehydrate from it?"):
            agent.open(confirm=offer.confirmation)
        return bool(accepted)

    def memory(self, query: str) -> None:
        """[QUERY]  Search memory, or show the newest facts."""
        found = (
            self._agent.recall(query, limit=_SHOWN, recheck=True)
            if query
            else overview.overview(self._chat.ctx, clock.now()).believes[:_SHOWN]
        )
        self._call.show_each(found, render.memory, "Nothing found.")

    def why(self, record: str) -> None:
        """[ID]  The evidence for a record, or for the last action."""
        if not (record := record or next((one.id for one in overview.overview(self._chat.ctx, 0).did), "")):
            raise NotFound("there is no action yet; give a record's id")
        output.paragraph(str(self._agent.why(record)))

    def status(self, _: str) -> None:
        """What the agent has done, what it believes, and what needs you."""
        inspect.show(self._call, self._chat.ctx, overview.overview(self._chat.ctx, clock.now() - 86_400), "24h")
        output.line((" ".join([*self._chat.story(), run_command.spent(self._chat.run.usage)]), "dim"))

    def undo(self, _: str) -> None:
        """Put back the files that the last turn changed."""
        undone = self._chat.undo()
        assert undone.restored is not None
        output.line(f"Put back: {', '.join(one.path for one in undone.restored.reverted[:_SHOWN]) or 'no file'}.")
        for action in undone.restored.not_reversed:
            output.line((f"Not reversed: {action.intent}", "yellow"))
        output.line((f"To redo:  {self._call.about(self._chat.ctx, 'restore', undone.id)}", "dim"))

    def help(self, _: str) -> None:
        """This list. /quit or Ctrl-D leaves; Ctrl-C stops a turn."""
        for name, command in self._commands.items():
            output.line((name.ljust(9), "bold"), command.__doc__ or "")


@commands
def chat(
    call: Invocation,
    task: Annotated[str | None, argument("[TASK]", "Lends its tools, policy and invariants.")] = None,
    model: run_command.ModelName = None,
    no_sandbox: run_command.NoSandbox = False,
) -> None:
    """Talk with an agent, whose actions are verified as in a task."""
    if call.json:
        raise BadInput("a chat has no JSON form")
    loaded = task_files.load(task, for_chat=True) if task else None
    ctx = (
        call.context(workspace=loaded.workspace, task_agent=loaded.agent, start=loaded.workspace)
        if loaded
        else call.context()
    )
    with contextlib.closing(
        _Session(call, ctx, loaded, Choices(model=model, functions=[browser.Tools], no_sandbox=no_sandbox))
    ) as session:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session.converse()
