"""Three workers and 50 agents act on a real service, while workers are killed and paused and PostgreSQL crashes."""

import signal
import time

import pytest

import perdure

import postgres
import temporal

AGENTS, SLOTS, LEASE = 50, 2, 5


@pytest.mark.slow
def test_nothing_is_doubled_and_what_is_not_done_is_honestly_unknown(home):
    if why := postgres.why_unavailable() or temporal.why_unavailable():
        pytest.skip(why)
    with (
        postgres.Server() as database,
        temporal.Server() as engine,
        temporal.Ledger(seconds_to_answer=0.2) as ledger,
        temporal.Fleet(home, database.new_store(lease=LEASE), engine) as fleet,
    ):
        names = [f"agent-{number}" for number in range(AGENTS)]
        for name in names:
            steps = ledger.step(f"{name}/order") + ledger.step(f"{name}/pay")
            fleet.submit(name, f'done = [{{ http = "{ledger.url}/{name}/pay", at_least = 1 }}]\n{steps}')
        workers = [fleet.start("--slots", SLOTS) for _ in range(3)]
        fleet.ready(*workers)

        def after(effects):
            fleet.until(lambda: ledger.counts.total() >= effects, 240)

        def kill(place):
            workers[place].kill()
            workers[place] = fleet.start("--slots", SLOTS)  # on another host, with an empty folder

        def pause(place):
            workers[place].send_signal(signal.SIGSTOP)
            time.sleep(2 * LEASE)
            workers[place].send_signal(signal.SIGCONT)

        after(8)
        kill(0)
        after(20)
        database.restart()
        after(32)
        kill(1)
        after(44)
        pause(2)

        def settled():
            now = fleet.standings()
            return all(one.state in ("idle", "waiting") for one in now.values()) and now

        fleet.until(lambda: "lost its lease" in workers[2].log() or settled(), 300)

        def late_effects_are_seen():
            now = settled() or {}
            waiting = [one.action for one in now.values() if one.state == "waiting"]
            return not any(ledger.counts[one.intent.removeprefix("Post ")] for one in waiting) and now

        ended = fleet.until(late_effects_are_seen, 300)
        done = [name for name in names if ended[name].status == "done"]
        recovered = 0
        for name in names:
            assert name in done or (ended[name].state, ended[name].action.status) == ("waiting", "unknown")
            with perdure.open(name, store=fleet.url, embedder=None) as agent:
                actions = agent.actions()
            recovered += sum(one.reason in ("recovered", "late") for one in actions)
            assert name not in done or [one.status for one in actions] == ["verified"] * 2
            for action in actions:
                assert action.status == "unknown" or ledger.counts[action.intent.removeprefix("Post ")] == 1
        print(f"{len(done)} done, {AGENTS - len(done)} unknown, {recovered} recovered, {ledger.counts.total()} effects")
        assert max(ledger.counts.values()) == 1
        assert len(done) >= 45
        assert all(worker.poll() is None for worker in workers)

        for name in set(names) - set(done):  # told the truth, the rest finish too
            with perdure.open(name, store=fleet.url, embedder=None) as agent:
                for action in agent.actions("unknown"):
                    agent.resolve(action.id, bool(ledger.counts[action.intent.removeprefix("Post ")]))
        fleet.until(lambda: all(one.status == "done" for one in fleet.standings().values()))
        assert sorted(ledger.counts.values()) == [1] * 2 * AGENTS
