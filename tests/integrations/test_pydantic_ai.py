"""The Pydantic AI capability, in real runs with a scripted model."""

import asyncio

import pytest
from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, ModelRetry, RunContext, TextPart, ToolCallPart
from pydantic_ai.exceptions import ApprovalRequired
from pydantic_ai.models.function import FunctionModel

from perdure.integrations.pydantic_ai import Perdure, Verified

from frameworks import DIE, SEND, Promises, die, hang_up, in_outbox, killed, new_id, sender, sent


def scripted(script, told=None):
    steps = iter(script)

    def respond(messages, info):
        if told is not None:
            told.append(info)
        if (step := next(steps, [])) == DIE:
            die()
        return ModelResponse([ToolCallPart(name, args, new_id()) for name, args in step] or [TextPart("(scripted)")])

    return FunctionModel(respond)


def results(run):
    parts = [part for message in run.new_messages() for part in message.parts if part.part_kind == "tool-return"]
    return [(part.outcome == "failed", part.content) for part in parts]


def talk(agent, function, script, user=None, conversation=None, **how):
    mine = (lambda ctx: agent.scoped(ctx.deps)) if user else agent
    bot = Agent(scripted(script), tools=[function], capabilities=[Perdure(mine, verified={"send": Verified(**how)})])
    return results(asyncio.run(bot.run("Go", deps=user, conversation_id=conversation)))


def talk_derived(agent, functions, script):
    capability = Perdure(agent, verified={"send": Verified(expect=in_outbox)}, derive=True, in_flight=0)
    bot = Agent(scripted(script), tools=[*functions, sender(agent)], capabilities=[capability])
    return results(asyncio.run(bot.run("Go")))


class TestPromises(Promises):
    talk_derived = staticmethod(talk_derived)
    talk, package, extra = staticmethod(talk), "pydantic_ai", "models"


def test_a_run_killed_after_its_calls_starts_over_without_their_effects(agent, home):
    killed(home, __name__, "talk(agent, sender(agent), [[SEND], [SEND], DIE])")
    assert sent(agent) == ["ana"] * 2
    seen = talk(agent, sender(agent), [[SEND], [SEND], [SEND]])
    assert ["not repeated" in text for _, text in seen] == [True, True, False]
    assert sent(agent) == ["ana"] * 3


def test_named_conversations_are_kept_apart(agent):
    talk(agent, sender(agent, hang_up), [[SEND]], conversation="one")
    assert [talk(agent, sender(agent), [[SEND]], conversation=name)[0][0] for name in ("one", "two")] == [True, False]


def test_each_run_gets_one_briefing_of_its_users_scope(agent):
    agent.scoped("ana").tell("Write in Portuguese")
    told = []
    capability = Perdure(lambda ctx: agent.scoped(ctx.deps))
    bot = Agent(scripted([[("remember", {"text": "Likes oolong"})]], told), capabilities=[capability])
    for user in ("ana", "bo", "ana"):
        asyncio.run(bot.run("Any oolong?", deps=user))
    first, second, other, later = (info.instructions for info in told)
    assert first == second and "Portuguese" in first and "Portuguese" not in other and "Likes oolong" in later


def test_the_briefing_and_the_memory_tools_can_be_left_out(agent):
    told = []
    asyncio.run(Agent(scripted([], told), capabilities=[Perdure(agent, budget=None, memory_tools=False)]).run("Go"))
    assert (told[0].instructions, told[0].function_tools) == (None, [])


def test_a_tool_that_asks_for_a_retry_after_its_effect_is_not_retried(agent):
    def retry():
        raise ModelRetry("no receipt")

    seen = talk(agent, sender(agent, retry), [[SEND], [SEND]])
    assert [failed and "no receipt" in text for failed, text in seen] == [True, True] and sent(agent) == ["ana"]


def test_a_tool_may_wait_for_the_frameworks_own_approval(agent):
    def send(ctx: RunContext, to: str):
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return sender(agent)(to)

    capability = Perdure(agent, verified={"send": Verified()})
    bot = Agent(scripted([[SEND]]), tools=[send], capabilities=[capability], output_type=[str, DeferredToolRequests])
    paused = asyncio.run(bot.run("Go"))
    approved = paused.output.build_results(approve_all=True)
    run = asyncio.run(bot.run(message_history=paused.all_messages(), deferred_tool_results=approved))
    assert results(run) == [(False, "sent to ana")] and [one.status for one in agent.actions()] == ["unchecked"]


def test_a_misspelt_tool_is_warned_of(agent):
    bot = Agent(scripted([]), tools=[sender(agent)], capabilities=[Perdure(agent, verified={"snd": Verified()})])
    with pytest.warns(UserWarning, match="snd"):
        asyncio.run(bot.run("Go"))


@pytest.mark.parametrize("by_the_capability", [False, True])
def test_a_read_gets_the_runs_context_and_a_call_is_an_action_once(agent, by_the_capability):
    def get_profile(ctx: RunContext[dict]) -> dict:
        return dict(ctx.deps)

    async def update_profile(ctx: RunContext[dict], city: str) -> str:
        ctx.deps["city"] = city
        return "saved"

    tools = [get_profile, update_profile] if by_the_capability else agent.tools([get_profile, update_profile])
    bot = Agent(
        scripted([[("update_profile", {"city": "Porto"})]]), tools=tools, capabilities=[Perdure(agent, derive=True)]
    )
    asyncio.run(bot.run("Go", deps={"city": "Faro"}))
    assert [(one.status, one.intent) for one in agent.actions()] == [("verified", 'update_profile(city="Porto")')]
