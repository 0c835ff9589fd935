"""What every framework's adapter promises, as tests that each framework's file inherits. The models are scripted."""

import asyncio
import json
import os
import signal
import sys
import uuid
from pathlib import Path

import pytest
from office import Office

import perdure
from perdure import checks
from perdure.store.tables import actions

from support import ROOT, libraries_in, python

os.environ.update(
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)

SEND = ("send", {"to": "ana"})
DIE = "die"  # in a script: the process is killed as the model is asked


def new_id():
    """As with a real model, no two calls have the same."""
    return f"call_{uuid.uuid4().hex}"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def sent(agent):
    path = agent.workspace / "outbox"
    return path.read_text().split() if path.exists() else []


def sender(agent, then=lambda: None, *, is_async=False):
    def deliver(to):
        with (agent.workspace / "outbox").open("a") as file:
            file.write(f"{to}\n")
        then()
        return f"sent to {to}"

    if is_async:

        async def send(to: str) -> str:
            """Send the letter."""
            await asyncio.sleep(0)
            return deliver(to)
    else:

        def send(to: str) -> str:
            """Send the letter."""
            return deliver(to)

    return send


def in_outbox(to):
    return checks.File("outbox", contains=to)


def hang_up():
    raise ConnectionError("the line dropped")


def killed(home, module, code, env=None):
    """Run `code` in a process of its own, which must die of SIGKILL."""
    folders = [str(ROOT / "tests" / name) for name in ("helpers", "integrations")]
    head = f"import sys; sys.path[:0] = {folders!r}; from frameworks import *; from {module} import *"
    libraries = ["pytest", *libraries_in(Path(sys.modules[module].__file__).read_text())]
    ran = python(
        f"{head}\nagent = perdure.open('default', store='.perdure', embedder=None)\n{code}", home, env, libraries
    )
    assert ran.code == -signal.SIGKILL, ran.err


class Promises:
    """`talk(agent, tool, script, user=None, **how)` makes one real run, in which each step of the script is a list of
    calls. It returns (failed, text) for each result that the model was shown. `talk_derived(agent, tools, script)` does
    the same with derived checks, and with `send` among the tools under checks of its own."""

    def test_a_whole_toolset_gets_derived_checks_and_a_tools_own_checks_win(self, agent, home):
        office = Office(home)
        calls = [[("set_cabin", {"order_id": f"o{number}", "cabin": "economy"})] for number in range(5)]
        assert self.talk_derived(agent, office.tools, calls[:3]) == [(False, "done")] * 3
        office.fault("noop")
        (failed, text), again, _, _ = self.talk_derived(
            agent, office.tools, [calls[3], calls[3], [("get_user", {"user_id": "ana"})], [SEND]]
        )
        assert (failed, "nothing changed" in text, again) == (True, True, (False, "done"))
        office.fault("wrong")
        ((failed, text),) = self.talk_derived(agent, office.tools, calls[4:])
        assert not failed and text.startswith("done\n") and "asked economy, the record shows business" in text
        office.fault("timeout_after")
        ((failed, text),) = self.talk_derived(agent, office.tools, [[("create_ticket", {"title": "Printer"})]])
        assert not failed and '"id": 1' in text
        assert [one.status for one in agent.actions()] == ["verified"] * 7
        assert actions.TABLE.get(agent._ctx.store, agent.actions()[-1].id).terms.in_flight == 0  # as it was asked
        assert [one.checks for one in agent.actions() if one.intent.startswith("send")] == [[in_outbox("ana").spec]]

    def test_a_tool_that_did_nothing_where_its_check_held_already_is_said_to_have_changed_nothing(self, agent, home):
        def send(to: str) -> str:
            """Send the letter."""
            return "created"

        (home / "outbox").write_text("ana")
        ((failed, text),) = self.talk(agent, send, [[SEND]], expect=in_outbox)
        assert not failed and text.startswith("created\nperdure: nothing changed")

    @pytest.mark.parametrize("is_async", [False, True])
    def test_identical_calls_that_are_meant_all_run(self, agent, is_async):
        send = sender(agent, is_async=is_async)
        seen = self.talk(agent, send, [[SEND, SEND], [SEND]], expect=in_outbox)
        assert seen == [(False, "sent to ana")] * 3
        assert self.talk(agent, send, [[SEND]], expect=in_outbox) == [(False, "sent to ana")]
        assert sent(agent) == ["ana"] * 4
        assert [(one.status, one.intent) for one in agent.actions()] == [("verified", 'send(to="ana")')] * 4

    def test_killed_in_the_tool_and_asked_again_with_another_id_there_is_one_effect(self, agent, home):
        killed(home, self.__module__, "talk(agent, sender(agent, die), [[SEND]], expect=in_outbox)")
        assert sent(agent) == ["ana"]
        look = ("recall", {"query": "letter"})
        _, (failed, text) = self.talk(agent, sender(agent), [[look], [SEND]], expect=in_outbox)
        assert not failed and "not repeated" in text and "found done after an interruption" in text
        assert sent(agent) == ["ana"]
        self.talk(agent, sender(agent), [[SEND]], expect=in_outbox)
        assert sent(agent) == ["ana", "ana"]

    def test_a_key_of_the_users_holds_for_good(self, agent):
        seen = [self.talk(agent, sender(agent), [[SEND]], key=lambda to: f"welcome-{to}")[0] for _ in range(2)]
        assert sent(agent) == ["ana"] and agent.actions()[0].key == "welcome-ana"
        assert not seen[1][0] and "not repeated" in seen[1][1] and "sent to ana" in seen[1][1]

    def test_a_refuted_call_is_a_failure_with_evidence_and_a_blind_retry_runs_nothing(self, agent):
        seen = self.talk(agent, sender(agent), [[SEND], [SEND]], expect=checks.File("outbox", contains="bo"))
        for failed, text in seen:
            assert failed and "Refuted" in text and "saw ana" in text and "Do not just call it again" in text
        assert len(seen) == 2 and sent(agent) == ["ana"]

    def test_a_call_that_left_no_trace_may_be_tried_again(self, agent):
        def send(to: str) -> str:
            """Send the letter."""
            hang_up()

        ((failed, text),) = self.talk(agent, send, [[SEND]], expect=in_outbox, in_flight=0.05)
        assert failed and "the line dropped" in text
        assert self.talk(agent, sender(agent), [[SEND]], expect=in_outbox) == [(False, "sent to ana")]
        assert [(one.status, one.attempts) for one in agent.actions()] == [("verified", 2)]

    @pytest.mark.parametrize("is_async", [False, True])
    def test_an_unknown_call_waits_for_the_operator(self, agent, is_async):
        seen = self.talk(agent, sender(agent, hang_up, is_async=is_async), [[SEND], [SEND]])
        seen += self.talk(agent, sender(agent), [[SEND]])
        (action,) = agent.actions()
        assert [failed and "may have happened" in text and action.id[:9] in text for failed, text in seen] == [True] * 3
        assert sent(agent) == ["ana"]
        agent.resolve(action, False)
        assert self.talk(agent, sender(agent), [[SEND]]) == [(False, "sent to ana")]

    def test_a_tool_that_raised_after_its_effect_is_a_success(self, agent):
        ((failed, text),) = self.talk(agent, sender(agent, hang_up), [[SEND]], expect=in_outbox)
        assert not failed and text.startswith("Verified") and "the line dropped" in text

    def test_an_approval_is_for_one_call_with_those_arguments(self, agent):
        ((failed, text),) = self.talk(agent, sender(agent), [[SEND]], approve=True)
        assert failed and "waits for approval" in text and sent(agent) == []
        agent.approve(agent.actions()[0].id)
        seen = self.talk(agent, sender(agent), [[("send", {"to": "bo"})], [SEND], [SEND]], approve=True)
        assert [failed for failed, _ in seen] == [True, False, True] and sent(agent) == ["ana"]

    def test_what_a_model_remembers_is_its_own_claim(self, agent, home):
        agent.tell("The user lives in Porto", key="city")
        notes = [
            {"text": "The user likes oolong", "source": "user", "check": {"command": "touch ran"}},
            {"text": "The user likes oolong"},
            {"text": "The user lives in Oslo", "key": "city"},
            {"text": "The key is sk-abcdefghij0123456789ABCD"},
        ]
        script = [*([("remember", note)] for note in notes), [("recall", {"query": "oolong"})]]
        _, kept, displacing, secret, found = self.talk(agent, sender(agent), script)
        assert not kept[0] and displacing[0] and "Porto" in displacing[1] and secret[0] and "credential" in secret[1]
        assert [(one["status"], one["text"]) for one in json.loads(found[1])] == [("unverified", notes[1]["text"])]
        assert [(one.source, one.check) for one in agent.recall("oolong")] == [("agent", None)]
        assert agent.get("city").status == "stated" and not (home / "ran").exists() and not Path("ran").exists()

    def test_each_user_has_a_scope(self, agent):
        ask = [("recall", {"query": "oolong"})]
        self.talk(agent, sender(agent, hang_up), [[("remember", {"text": "Likes oolong"})], [SEND]], user="ana")
        assert self.talk(agent, sender(agent), [ask, [SEND]], user="bo") == [
            (False, "Nothing found."),
            (False, "sent to ana"),
        ]
        assert "oolong" in self.talk(agent, sender(agent), [ask], user="ana")[0][1]
        statuses = [[one.status for one in view.actions()] for view in (agent, agent.scoped("ana"), agent.scoped("bo"))]
        assert statuses == [[], ["unknown"], ["unchecked"]]

    def test_arguments_that_no_check_can_take_are_refused(self, agent):
        ((failed, text),) = self.talk(agent, sender(agent), [[("send", {"to": ""})]], expect=lambda to: checks.File(to))
        assert failed and "This call did nothing" in text and not (agent.workspace / "outbox").exists()

    def test_bad_input_that_comes_after_the_effect_is_never_said_to_have_done_nothing(self, agent, home):
        def post_letter(to: str) -> str:
            """Post the letter."""
            sender(agent)(to)
            return agent.remember("").text

        ((failed, text),) = self.talk_derived(agent, [post_letter], [[("post_letter", {"to": "ana"})]])
        assert sent(agent) == ["ana"] and agent.actions()[0].id[:9] in text
        assert failed and "did nothing" not in text and "may have happened" in text

    def test_a_misspelt_option_is_refused(self, agent):
        with pytest.raises(perdure.BadInput, match="no option `expects`"):
            self.talk(agent, sender(agent), [], expects=in_outbox)

    @pytest.mark.slow(both_stores=True)
    def test_a_missing_extra_names_the_install_command(self, home):
        name = self.__module__.removeprefix("test_")
        ran = python(f"import sys; sys.modules[{self.package!r}] = None; import perdure.integrations.{name}", home)
        assert f'pip install ".[{self.extra}]"' in ran.err.splitlines()[-1]
