"""Sagas that fail, wait, and are run again."""

import asyncio
import sys
import traceback
from contextlib import suppress

import pytest

import perdure
from perdure import checks
from perdure.store import behind

from crashing.order import COMPENSATED, COMPLETED, Order
from handoffs import carry, opened
from serving import served
from support import Appender, eventually, fail, store_bytes


def touch(saga, name, **options):
    given = {"expect": [f"file {name}"], "undo": f"rm {name}", **options}
    return saga.act(f"Make {name}", given.pop("run", f"touch {name}"), **given)


def status(agent):
    (one,) = agent.sagas()
    return one.status


def time_out():
    raise TimeoutError


def reserve(saga, order):
    return saga.act("Reserve", order.reserve, expect=["file held"], undo=order.release)


@pytest.fixture
def order(agent):
    return Order(agent)


@pytest.mark.parametrize("how", ["run", "run_async"])
@pytest.mark.parametrize(("fails", "error"), [("ship", perdure.Refuted), ("block", ValueError)])
def test_a_failure_undoes_in_reverse_and_it_stays_so(agent, how, fails, error):
    with pytest.raises(error) as first:
        getattr(Order(agent, fails), how)()
    assert type(first.value) is error and Order(agent).done == COMPENSATED
    undos = [(one.intent, one.status, one.attempts) for one in agent.actions() if one.undoes]
    assert undos == [("Undo: Charge", "verified", 1), ("Undo: Reserve", "verified", 1)]
    with pytest.raises(perdure.Compensated, match="no courier" if fails == "ship" else "address is not valid"):
        getattr(Order(agent), how)()
    assert Order(agent).done == COMPENSATED and status(agent) == "compensated" and agent.sagas(unfinished=True) == []


def test_a_completed_saga_only_replays_and_is_never_undone(agent, order):
    first = order.run()
    assert [one.key for one in first] == [f"saga:order-7:{place}" for place in (1, 2, 3)]
    assert [(one.id, one.replayed) for one in order.run()] == [(one.id, True) for one in first]
    with pytest.raises(ValueError, match="address"):
        Order(agent, "block").run()
    with pytest.raises(perdure.KeyConflict, match="without a step 4"), agent.saga("order-7") as saga:
        for intent, tool, options in order.steps():
            saga.act(intent, tool, **options)
        touch(saga, "more")
    assert order.done == COMPLETED and status(agent) == "completed"
    agent.undo(first[0], order.release)
    with pytest.raises(perdure.KeyConflict, match="step 1 has been undone since"):
        order.run()


def test_catching_a_refuted_step_does_not_let_it_go_on(agent, home):
    with pytest.raises(perdure.Refuted, match="Make b"), agent.saga("k") as saga:
        touch(saga, "a")
        for name, run in (("b", fail), ("c", "touch c")):
            with suppress(perdure.Refuted):
                touch(saga, name, run=run)
    assert not any((home / name).exists() for name in "abc")


@pytest.mark.parametrize("happened", [True, False])
def test_an_unknown_step_waits_for_the_operator(agent, order, cli, happened):
    mail = Appender(order.home / "mail")

    def run(send):
        with agent.saga("k") as saga:
            reserve(saga, order)
            try:
                saga.act("Mail", send, expect=[])
            except perdure.Unknown as error:
                raise RuntimeError("the application's own") from error
            saga.act("Ship", order.ship, expect=[])

    for send in (time_out, mail):
        with pytest.raises(RuntimeError):
            run(send)
    assert order.done == ["reserve"] and status(agent) == "waiting"
    (unknown,) = agent.actions("unknown")
    agent.resolve(unknown, happened)
    assert [one["intent"] for one in cli("status", "--json").json["needs_you"]] == ["Saga k"]
    run(mail)
    assert order.done == ["reserve", "ship"] and mail.calls == int(not happened)
    assert cli("status", "--json").json["needs_you"] == []


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_a_blocked_step_waits_and_the_block_may_give_up_on_a_denial(agent, order, verb):
    def run():
        with agent.saga("k") as saga:
            reserve(saga, order)
            try:
                saga.act("Charge", order.charge, expect=[], approve=True)
            except perdure.Blocked as error:
                raise LookupError(error.action.reason) from None

    with pytest.raises(LookupError, match="approval"):
        run()
    assert order.done == ["reserve"]
    getattr(agent, verb)(*agent.actions("blocked"))
    with suppress(LookupError):
        run()
    assert order.done == ["reserve", "charge" if verb == "approve" else "release"]


def test_a_step_that_someone_else_is_attempting_stops_it(agent, order):
    agent.intend("Pay", expect=["file paid"], key="saga:k:2")
    with pytest.raises(perdure.Unknown, match="Running"), agent.saga("k") as saga:
        reserve(saga, order)
        touch(saga, "paid", wait=0)
    assert order.done == ["reserve"] and status(agent) == "waiting"


class Later(Exception):
    pass


class GraphBubbleUp(Exception):
    pass


@pytest.mark.parametrize(
    "error", [KeyboardInterrupt(), SystemExit(), Later(), GraphBubbleUp(), ExceptionGroup("", [ValueError(), Later()])]
)
@pytest.mark.parametrize("in_a_tool", [False, True])
def test_an_interruption_or_a_pause_undoes_nothing(agent, order, error, in_a_tool):
    def pause():
        raise error

    with pytest.raises(type(error)), agent.saga("order-7", pause_on=(Later,)) as saga:
        reserve(saga, order)
        saga.act("Charge", pause, expect=checks.File("done", contains="charge")) if in_a_tool else pause()
    assert order.done == ["reserve"] and status(agent) == ("paused" if isinstance(error, Exception) else "interrupted")
    assert all(order.run()) and order.done == COMPLETED


@pytest.mark.parametrize("mend", ["rerun", "resolve"])
def test_an_undo_that_fails_holds_up_the_earlier_ones(agent, order, cli, mend):
    broken = Order(agent, "ship")
    broken.refund = lambda: None
    with pytest.raises(perdure.Stuck, match="undo of step 2") as stuck:
        broken.run()
    assert isinstance(stuck.value.__cause__, perdure.Refuted) and not isinstance(stuck.value, perdure.Refuted)
    assert order.done == ["reserve", "charge"] and status(agent) == "stuck"
    assert "Saga order-7" in cli("status").out.partition("Did ")[0]
    assert "Undo: Charge" in cli("why", agent.sagas()[0].id).out
    if mend == "resolve":
        agent.resolve(stuck.value.action, True)
    with pytest.raises(perdure.Compensated):
        order.run()
    assert order.done == (COMPENSATED if mend == "rerun" else ["reserve", "charge", "release"])
    assert "undone     Reserve" in cli("actions").out and ": 2 verified, 2 refuted" in cli("status").out


def test_an_unknown_undo_is_not_repeated(agent, order):
    def run(undo):
        with agent.saga("k") as saga:
            saga.act("Charge", order.charge, expect=[], undo=undo)
            fail()

    for undo in (time_out, order.refund):
        with pytest.raises(perdure.Stuck) as stuck:
            run(undo)
    assert order.done == ["charge"]
    agent.resolve(stuck.value.action, False)
    with pytest.raises(perdure.Compensated):
        run(order.refund)
    assert order.done == ["charge", "refund"]


def test_what_the_saga_did_not_make_and_what_has_no_undo_are_left(agent, home):
    for name in "ab":
        (home / name).touch()
    with pytest.raises(RuntimeError), agent.saga("k") as saga:
        touch(saga, "a")
        touch(saga, "b", ensure=True)
        touch(saga, "c", undo=None)
        touch(saga, "d")
        fail()
    assert [(home / name).exists() for name in "abcd"] == [True, True, True, False]
    assert agent.sagas()[0].message.endswith("Left as it is: step 1, 3")


def test_a_refuted_step_is_undone_only_with_proof_that_it_did_something(agent, home, order):
    with pytest.raises(perdure.Refuted), agent.saga("wrong") as saga:
        saga.act("Write", "echo 41 > v", expect=["file v equals=42"], undo="rm v")
    assert not (home / "v").exists()

    def fail_beside_another_writer():
        order.ship()
        fail()

    def run():
        with agent.saga("shared") as saga:
            touch(saga, "a")
            saga.act("Charge", fail_beside_another_writer, expect=["file done contains=charge"], undo=order.refund)

    with pytest.raises(perdure.Stuck, match="nothing proves") as stuck:
        run()
    assert not (home / "a").exists()
    agent.resolve(stuck.value.action, False)
    with pytest.raises(perdure.Compensated):
        run()
    assert order.done == ["ship"]


def test_a_step_that_only_the_operator_saw_is_undone_all_the_same(agent, order):
    def run():
        with agent.saga("k") as saga:
            saga.act("Charge", order.charge, expect=["file unseen"], undo=order.refund, at_most_once=True)
            fail()

    with pytest.raises(perdure.Unknown) as unknown:
        run()
    agent.resolve(unknown.value.action, True)
    with pytest.raises(RuntimeError):
        run()
    assert order.done == ["charge", "refund"]


def test_an_undo_has_its_steps_result_and_its_closures_on_a_later_run(agent, home):
    def run(cancel):
        def is_booked():
            return (home / "b7").exists()

        def book():
            (home / "b7").touch()
            return {"id": "b7"}

        with agent.saga("k") as saga:
            touch(saga, "a", undo="rm a; touch a-gone", undo_expect=lambda step: [f"file {step.intent[-1]}-gone"])
            made = saga.act(
                "Book", book, expect=checks.Custom(is_booked), undo=lambda: cancel(home / made.result["id"])
            )
            fail()

    with pytest.raises(perdure.Stuck):
        run(lambda _: fail())
    with pytest.raises(perdure.Compensated):
        run(lambda path: path.unlink())
    assert not (home / "b7").exists() and (home / "a-gone").exists()


def test_a_run_whose_steps_differ_changes_nothing(agent, order):
    with pytest.raises(KeyboardInterrupt), agent.saga("k") as saga:
        reserve(saga, order)
        saga.act("Charge", order.charge, expect=[], undo=order.refund)
        raise KeyboardInterrupt
    for change in (lambda: touch(saga, "new"), lambda: saga.act("Ship", order.ship, expect=[]), lambda: None):
        with pytest.raises(perdure.KeyConflict), agent.saga("k") as saga:
            reserve(saga, order)
            change()
    with pytest.raises(RuntimeError, match="was not undone"), agent.saga("k") as saga:
        reserve(saga, order)
        fail()
    assert order.done == ["reserve", "charge"] and status(agent) == "waiting"


def test_a_run_that_has_lost_an_undo_does_not_call_it_undone(agent, home):
    for undo in ("false", None):
        with pytest.raises(perdure.Stuck) as stuck, agent.saga("k") as saga:
            touch(saga, "a", undo=undo)
            fail()
    assert "did not give its `undo`" in stuck.value.__notes__[0]
    agent.undo(stuck.value.action, "rm a")
    with pytest.raises(perdure.Compensated), agent.saga("k"):
        pytest.fail("with nothing left to undo, the block is not entered")


def test_bad_input_is_refused_before_the_step_and_spends_no_key(agent, home):
    for options in ({"key": "own"}, {"aprove": True}, {"undo": 7}, {"undo_expect": ["fiel a"]}, {"expect": ["?"]}):
        with pytest.raises(perdure.BadInput), agent.saga("k") as saga:
            touch(saga, "a", **options)
    for how in ({"key": ""}, {"key": "k" * 500}, {"key": "k", "wait": "soon"}, {"key": "k", "pause_on": ("Later",)}):
        with pytest.raises(perdure.BadInput):
            agent.saga(**how)
    assert not (home / "a").exists() and agent.sagas(unfinished=True) == []
    with agent.saga("k") as saga:
        assert "one after another" in touch(saga, "a", run=lambda: [(home / "a").touch(), touch(saga, "b")]).error
    for outside in (saga, agent.saga("other")):
        with pytest.raises(perdure.WrongState, match="inside its `with` block"):
            touch(outside, "b")
    with pytest.raises(perdure.WrongState, match="is a saga"):
        agent.resolve(saga.id, False)


def test_a_key_has_one_run_at_a_time_in_its_scope(agent, order):
    with agent.saga("order-7"):
        with pytest.raises(perdure.Busy):
            order.run(wait=0)
        assert all(Order(agent.scoped("ann").restricted()).run(wait=0))
    assert [(one.scope, one.status) for one in agent.sagas(all_scopes=True)] == [
        (None, "completed"),
        ("ann", "completed"),
    ]


def test_a_dismissed_saga_is_not_listed_and_still_goes_on(agent, order, cli):
    with pytest.raises(KeyboardInterrupt), agent.saga("order-7") as saga:
        step = reserve(saga, order)
        raise KeyboardInterrupt
    assert cli("dismiss", step.id).code == 2 and cli("dismiss", saga.id[:9]).code == 0
    assert cli("status", "--json").json["needs_you"] == agent.sagas(unfinished=True) == []
    assert all(order.run()) and order.done == COMPLETED


@pytest.mark.slow
def test_the_console_shows_a_stuck_saga_and_dismisses_it(agent, home):
    with pytest.raises(perdure.Stuck), agent.saga("<b>7</b>") as saga:
        touch(saga, "a", undo="false")
        fail()
    with served(home) as server:
        for path in ("/", f"/records/{saga.id}"):
            page = server.page(path).text
            assert "Saga &lt;b&gt;7&lt;/b&gt;" in page and "The undo of step 1" in page and "<b>7" not in page
        assert server.post(f"/agents/default/records/{saga.id}/dismiss")["reason"] == "withdrawn"
        assert server.get("/needs")["saga"] == 0


@pytest.mark.parametrize("is_stuck", [False, True])
@pytest.mark.parametrize("how", ["forget", "prune", "export", "restore"])
def test_no_step_runs_again_after(agent, home, how, is_stuck):
    ann, before = agent.scoped("ann"), agent.checkpoint()
    broken = Order(ann, "block")
    broken.release = str if is_stuck else broken.release
    with pytest.raises((ValueError, perdure.Stuck)):
        broken.run()
    with perdure.open("default", store=home / "other", workspace=home, embedder=None) as other:
        if how == "forget":
            agent.forget(scope="ann")
            assert b"order-7" not in store_bytes(home / ".perdure") and b"address" not in store_bytes(home / ".perdure")
        elif how == "prune":
            agent.prune(0, all_scopes=True)
        elif how == "export":
            agent.export(home / "bundle")
            other.import_bundle(home / "bundle")
            assert status(other.scoped("ann")) == ("interrupted" if is_stuck else "compensated")
        else:
            agent.restore(before)
        earlier = broken.done
        with pytest.raises((perdure.Compensated, perdure.Stuck)):
            Order((other if how == "export" else agent).scoped("ann")).run()
    assert broken.done[: len(earlier)] == earlier and not {*broken.done[len(earlier) :]} & {*COMPLETED}
    assert broken.done.count("refund") <= 1


def test_a_stopped_saga_goes_on_after_a_handoff(agent, order, tmp_path):
    with pytest.raises(KeyboardInterrupt), agent.saga("order-7") as saga:
        reserve(saga, order)
        raise KeyboardInterrupt
    with opened(tmp_path / "far away") as far:
        carry(agent, far, tmp_path / "envelope")
        assert all(Order(far).run()) and Order(far).done[-2:] == COMPLETED[1:] and Order(far).done.count("reserve") <= 1
    with pytest.raises(perdure.Fenced):
        order.run()


def test_a_store_that_missed_the_undoing_does_not_go_on(agent, order):
    with pytest.raises(KeyboardInterrupt), agent.saga("order-7") as saga:
        reserve(saga, order)
        raise KeyboardInterrupt
    order.release()
    behind.declare(agent._ctx.store)
    with pytest.raises(perdure.Unknown, match="may have been undone since"):
        order.run()
    assert order.done == ["reserve", "release"]


def test_cancelling_undoes_nothing_and_frees_the_key(agent, order):
    async def run(started):
        async def hang():
            started.set()
            await asyncio.Event().wait()

        async with agent.aio.saga("order-7") as saga:
            await reserve(saga, order)
            await saga.act("Charge", hang, expect=checks.File("done", contains="charge"), in_flight=0)

    async def main():
        task = asyncio.create_task(run(started := asyncio.Event()))
        await started.wait()
        with pytest.raises(perdure.Busy):
            async with agent.aio.saga("order-7", wait=0):
                pass
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert order.done == ["reserve"] and status(agent) == "interrupted"
    assert all(order.run()) and order.done == COMPLETED


def test_an_undo_that_waits_holds_no_thread_and_ends_though_its_caller_is_cancelled(agent, home):
    async def main():
        started, go_on = asyncio.Event(), asyncio.Event()

        async def remove():
            started.set()
            await go_on.wait()
            (home / "b").unlink()

        async def run():
            async with agent.aio.saga("k") as saga:
                await touch(saga, "a")
                await touch(saga, "b", undo=remove)
                fail()

        task = asyncio.create_task(run())
        await started.wait()
        await asyncio.to_thread(eventually, lambda: not is_on_a_stack("take_back"))
        task.cancel()
        await asyncio.sleep(0)
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.to_thread(eventually, lambda: status(agent) != "running")
        assert status(agent) in ("interrupted", "compensated") and not (home / "b").exists()
        with pytest.raises(perdure.Compensated):
            await run()

    def is_on_a_stack(name):
        frames = [frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)]
        return name in [frame.f_code.co_name for frame in frames]

    asyncio.run(main())
    assert not (home / "a").exists()


def test_a_run_that_has_lost_its_lease_takes_no_step(agent, order):
    with pytest.raises(perdure.LeaseLost), agent.saga("order-7") as saga:
        reserve(saga, order)
        saga._progress._held.close()  # as when a paused process's lease runs out
        with pytest.raises(RuntimeError), agent.saga("order-7") as other:
            reserve(other, order)
            fail()
        saga.act("Charge", order.charge, expect=[])
    assert order.done == ["reserve", "release"] and status(agent) == "compensated"


def test_an_undo_that_only_adds_is_told_of_undo_expect(agent, order):
    with pytest.raises(perdure.Stuck, match="undo_expect"), agent.saga("k") as saga:
        saga.act("Charge", order.charge, expect=["file done contains=charge"], undo=order.refund)
        fail()


def test_steps_that_are_awaited_together_keep_their_places(agent, home):
    async def main():
        async with agent.aio.saga("k") as saga:
            await asyncio.gather(touch(saga, "a"), touch(saga, "b"), touch(saga, "c", run=fail), touch(saga, "d"))

    with pytest.raises(perdure.Refuted, match="Make c"):
        asyncio.run(main())
    assert [one.intent for one in agent.actions()] == ["Make a", "Make b", "Make c", "Undo: Make b", "Undo: Make a"]
    assert not any((home / name).exists() for name in "abcd")


@pytest.mark.parametrize("happened", [True, False])
def test_an_undo_that_the_steps_checks_cannot_see_is_not_repeated_unasked(agent, home, happened):
    def run():
        with agent.saga("k") as saga:
            saga.act("Charge", Appender(home / "charges"), expect=["file charges"], undo=Appender(home / "refunds"))
            fail()

    for _ in range(3):
        with pytest.raises(perdure.Stuck, match="undo_expect") as stuck:
            run()
    assert (home / "refunds").read_text() == "sent\n"
    agent.resolve(stuck.value.action, happened)
    for _ in range(2):
        with pytest.raises(perdure.Compensated if happened else perdure.Stuck):
            run()
    assert (home / "refunds").read_text() == "sent\n" * (1 if happened else 2)


@pytest.mark.parametrize("restocked", [0, 1, 5])
def test_a_count_is_given_back_whatever_another_program_did_to_it(agent, home, restocked):
    def change(by):
        (home / "stock").write_text(str(int((home / "stock").read_text()) + by))

    def run(undo):
        with agent.saga("k") as saga:
            saga.act("Take one", lambda: change(-1), expect=checks.File("stock", changes_by=-1, at_most=9), undo=undo)
            if undo is fail:
                change(restocked)
            fail()

    (home / "stock").write_text("10")
    with pytest.raises(perdure.Stuck):
        run(fail)
    with pytest.raises(perdure.Compensated):
        run(lambda: change(1))
    assert (home / "stock").read_text() == str(10 + restocked)
    assert [one.status for one in agent.actions()] == ["verified", "verified"]


def test_a_count_that_was_not_there_may_be_taken_away_again(agent):
    with pytest.raises(ValueError, match="no"), agent.saga("k") as saga:
        saga.act("Count one", "echo 1 > n", expect=checks.File("n", changes_by=1), undo="rm n")
        raise ValueError("no")
    assert status(agent) == "compensated"


def test_a_step_that_paused_has_not_failed_when_the_next_run_is_interrupted(agent, order):
    def pause():
        raise GraphBubbleUp

    with pytest.raises(GraphBubbleUp), agent.saga("order-7") as saga:
        reserve(saga, order)
        saga.act("Charge", pause, expect=checks.File("done", contains="charge"))
    with pytest.raises(KeyboardInterrupt), agent.saga("order-7"):
        raise KeyboardInterrupt
    assert all(order.run()) and order.done == COMPLETED


def test_a_saga_does_not_complete_over_a_step_that_was_undone_meanwhile(agent, order):
    stop = agent.on_verdict(lambda action: action.intent == "Reserve" and agent.undo(action, order.release))
    with pytest.raises(perdure.KeyConflict, match="step 1 was undone"):
        order.run()
    assert status(agent) == "waiting"
    stop()
    assert all(order.run()) and order.done == ["reserve", "release", "charge", "ship", "reserve"]


@pytest.mark.parametrize("part", ["turn", "whole"])
def test_an_action_with_one_of_its_keys_is_neither_obeyed_nor_overwritten(agent, order, part):
    other = agent.intend("Something else", expect=["file other"], key=f"saga:order-7:{part}", deadline="1h")
    with pytest.raises(perdure.KeyConflict, match="has a key of the saga"):
        order.run()
    assert order.done == [] and agent.sagas() == [] and agent.action(other.id).intent == "Something else"
