"""What a person is shown of a memory."""

from perdure import checks
from perdure.memory.display import describe


def test_a_proof_leads_only_where_a_model_wrote_the_check(home, agent):
    (home / "mode").write_text("on")
    check = checks.File("mode", equals="on")
    own, models = agent.remember("It is on", check=check), agent.restricted().remember("All is well", check=check)
    assert describe(own)[:4] == ("verified", "It is on", None, own.proof)
    assert describe(models)[:4] == ("verified", models.proof, "All is well", None)


def test_a_refuted_memory_has_no_proof_and_no_doubt(home, agent):
    (home / "mode").write_text("on")
    fact = agent.remember("It is on", key="mode", check=checks.File("mode", equals="on"))
    lesson = agent.remember("No warm-up is needed", because=[fact])
    (home / "mode").write_text("off")
    agent.recheck()
    assert describe(agent.memory(fact.id)).proof == fact.proof
    refuted = describe(agent.remember("It is on again", check=checks.File("mode", equals="on")))
    assert refuted.proof is None and refuted.evidence
    assert describe(agent.memory(lesson.id)).status == "doubt"
    agent.retract(lesson.id)
    retracted = describe(agent.memory(lesson.id))
    assert (retracted.status, retracted.doubt) == ("refuted", None)
